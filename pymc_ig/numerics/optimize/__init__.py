"""Maximise a function of arrays."""
