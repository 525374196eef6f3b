"""PyMC's samplers, their starting points and their output."""
