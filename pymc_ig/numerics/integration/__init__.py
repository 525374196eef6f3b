"""Means and integrals, with their errors."""
