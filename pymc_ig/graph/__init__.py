"""Factor graphs, Markov blankets, separation, and a Gibbs sampler built on them."""

from pymc_ig.graph.blanket import Blanket
from pymc_ig.graph.factor_graph import (
    FactorGraph,
    d_separated,
    factor_graph,
    independences,
    load_graph,
    markov_blanket,
)
from pymc_ig.graph.gibbs import BlanketGibbs
from pymc_ig.graph.separation import Independence

__all__ = [
    "Blanket",
    "BlanketGibbs",
    "FactorGraph",
    "Independence",
    "d_separated",
    "factor_graph",
    "independences",
    "load_graph",
    "markov_blanket",
]
