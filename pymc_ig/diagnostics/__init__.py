"""`diagnose` and `summary`: posterior draws against their bound.

`posterior_moments` averages over the draws, `efficiency` turns those means into figures with
errors, and `verdicts` judges the figures. `standard_bound` adds the columns `crb` and `data_share`.
"""
