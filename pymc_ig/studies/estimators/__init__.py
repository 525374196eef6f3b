"""The estimators that a study can run. `registry.py` lists them."""
