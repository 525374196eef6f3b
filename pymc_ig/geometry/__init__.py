"""The mathematics of distributions, on arrays. Knows nothing of PyMC."""
