"""Plots of results, on ArviZ's backends. They draw, and compute nothing statistical."""

from pymc_ig.plots.convergence import plot_convergence
from pymc_ig.plots.crb import plot_crb
from pymc_ig.plots.information import plot_information
from pymc_ig.plots.mse import plot_mse

__all__ = ["plot_convergence", "plot_crb", "plot_information", "plot_mse"]
