"""`fit`: a posterior projected onto a Gaussian. `ladder.py` chooses; `verdict.py` judges."""
