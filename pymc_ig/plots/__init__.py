"""Plots of results, on ArviZ's backends. They draw, and compute nothing statistical."""
