from . import geometry
from .diagnostics.compare import compare
from .diagnostics.diagnose import diagnose, summary
from .diagnostics.diff import Diff, diff
from .diagnostics.study import mse_study
from .diagnostics.sweep import sample_size, sweep
from .errors import NotDefinedError
from .fitting.em import em
from .fitting.estimate import Estimate
from .fitting.fit import PoorFitWarning, fit
from .fitting.mle import find_mle
from .fitting.result import nuts_start
from .graph import (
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
from .information.bayesian import bayesian_information, hybrid_information
from .information.bound import Bound
from .information.fisher import fisher_information, observed_information
from .information.hierarchy import Hierarchy, hierarchy
from .information.identifiability import Identifiability
from .information.jeffreys import jeffreys_prior
from .information.kernel import FisherKernel
from .information.matrix import Information
from .information.weighted import bayesian_crb
from .latent import latent_marginals
from .model.distributions import from_pymc, to_pymc
from .model.families import register_information
from .plots.compare import plot_compare
from .plots.convergence import plot_convergence
from .plots.crb import plot_crb
from .plots.geodesics import plot_geodesics
from .plots.information import plot_information
from .plots.mse import plot_mse
from .reporting.report import report
