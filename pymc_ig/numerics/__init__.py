"""Numerical methods on plain arrays. They know nothing of models."""
