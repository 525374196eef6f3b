"""Information matrices, Cramér-Rao bounds and posterior diagnostics for PyMC models."""

from pymc_ig.diagnostics.diagnose import diagnose, summary
from pymc_ig.errors import NotDefinedError
from pymc_ig.information.bound import Bound
from pymc_ig.information.fisher import fisher_information, observed_information
from pymc_ig.information.identifiability import Identifiability
from pymc_ig.information.matrix import Information
from pymc_ig.model.families import register_information
from pymc_ig.plots import plot_crb, plot_information

__all__ = [
    "Bound",
    "Identifiability",
    "Information",
    "NotDefinedError",
    "diagnose",
    "fisher_information",
    "observed_information",
    "plot_crb",
    "plot_information",
    "register_information",
    "summary",
]
