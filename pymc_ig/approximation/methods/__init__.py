"""The projections among which `fit` chooses."""
