"""Reads a `pm.Model` once, and gives its densities, structure and information as arrays."""
