"""Information matrices, Cramér-Rao bounds and posterior diagnostics for PyMC models."""

from pymc_ig.diagnostics.diagnose import diagnose, summary
from pymc_ig.diagnostics.study import mse_study
from pymc_ig.diagnostics.sweep import sample_size, sweep
from pymc_ig.errors import NotDefinedError
from pymc_ig.fitting.em import em
from pymc_ig.fitting.estimate import Estimate
from pymc_ig.fitting.fit import PoorFitWarning, fit
from pymc_ig.fitting.mle import find_mle
from pymc_ig.fitting.result import nuts_start
from pymc_ig.graph import (
    Blanket,
    BlanketGibbs,
    FactorGraph,
    Independence,
    d_separated,
    factor_graph,
    independences,
    load_graph,
    markov_blanket,
)
from pymc_ig.information.bayesian import bayesian_information, hybrid_information
from pymc_ig.information.bound import Bound
from pymc_ig.information.fisher import fisher_information, observed_information
from pymc_ig.information.identifiability import Identifiability
from pymc_ig.information.kernel import FisherKernel
from pymc_ig.information.matrix import Information
from pymc_ig.information.weighted import bayesian_crb
from pymc_ig.latent import latent_marginals
from pymc_ig.model.families import register_information
from pymc_ig.plots import plot_convergence, plot_crb, plot_information, plot_mse

__all__ = [
    "Blanket",
    "BlanketGibbs",
    "Bound",
    "Estimate",
    "FactorGraph",
    "FisherKernel",
    "Identifiability",
    "Independence",
    "Information",
    "NotDefinedError",
    "PoorFitWarning",
    "bayesian_crb",
    "bayesian_information",
    "d_separated",
    "diagnose",
    "em",
    "factor_graph",
    "find_mle",
    "fisher_information",
    "fit",
    "hybrid_information",
    "independences",
    "latent_marginals",
    "load_graph",
    "markov_blanket",
    "mse_study",
    "nuts_start",
    "observed_information",
    "plot_convergence",
    "plot_crb",
    "plot_information",
    "plot_mse",
    "register_information",
    "sample_size",
    "summary",
    "sweep",
]
