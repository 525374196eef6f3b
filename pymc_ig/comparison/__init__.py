"""`compare` and `diff`: models side by side.

`compare` fills a `scorecard` for each `fitted_model` from `loo`, `evidence` and `criteria`, once
`same_data` has passed them; `ranking` orders them. `diff` uses `model_changes` and `shared_point`.
"""
