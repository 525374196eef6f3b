"""`mse_study`, `sweep` and `sample_size`: simulate, estimate, and compare with the bound."""
