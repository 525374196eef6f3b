"""`mse_study`, `sweep` and `sample_size`: simulation studies of estimators against their bound.

`plan` runs one study: `execution` simulates and fits the replicates into `records`, `risk` gives
their statistics, `verdicts` judges those against the bound, and `assessment` gathers the result.
"""
