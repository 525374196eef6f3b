"""`compare` and `diff`: models side by side.

`compare` fills a `scorecard` for each `fitted_model` from `loo`, `evidence`, `elbo` and `criteria`.
`same_data` checks that the models can be compared, and `ranking` orders them.
`diff` uses `model_changes` and `shared_point`.
"""
