"""One factorisation a file. `choose.py` picks among them."""
