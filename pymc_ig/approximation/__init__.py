"""`fit`: a posterior projected onto a Gaussian. `choose.py` picks a method; `verdict.py` judges."""
