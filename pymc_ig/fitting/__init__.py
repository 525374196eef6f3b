"""Optimisers and projections."""
