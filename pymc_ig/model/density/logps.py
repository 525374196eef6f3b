"""PyMC's log density of each random variable, in time proportional to their number."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np
from pymc.logprob.basic import conditional_logp
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import graph_inputs, toposort
from pytensor.tensor.random.type import RandomType
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from pymc_ig.engine.derivatives.repairs import true_derivatives
from pymc_ig.engine.rewrite import clone

_TOGETHER = 32  # groups for one call of PyMC, whose time has a fixed part and a quadratic one


def log_densities(symbols: Mapping[Variable, Variable]) -> dict[Variable, Variable]:
    """Return the conditional log densities by symbol, given a symbol for each random variable."""
    detached = _detached(symbols)
    calls = defaultdict[int, dict[Variable, Variable]](dict)
    for (rv, symbol), group in zip(detached.items(), _groups(list(detached)), strict=True):
        calls[group // _TOGETHER][rv] = symbol
    logps = {}
    for some in calls.values():
        logps.update(conditional_logp(some, warn_rvs=False))
    return logps


def _detached(symbols: Mapping[Variable, Variable]) -> dict[Variable, Variable]:
    """Key the symbols by copies of their random variables, whose parents are symbols."""
    copies: dict[Variable, Variable] = {}
    for node in toposort(list(symbols)):
        inputs = [symbols.get(v, copies.get(v, v)) for v in node.inputs]
        copy = clone(node, inputs)
        repaired = true_derivatives(copy)  # before PyMC's rewrites see the node
        copies.update(zip(node.outputs, repaired or copy.outputs, strict=True))
    return {copies[rv]: symbol for rv, symbol in symbols.items()}


def _groups(rvs: list[Variable]) -> np.ndarray:
    """Number the sets of variables that share a node or a random stream, as imputed parts do."""
    first_user: dict[object, int] = {}
    links = sparse.dok_array((len(rvs), len(rvs)), dtype=bool)
    for i, rv in enumerate(rvs):
        streams = [v for v in graph_inputs([rv]) if isinstance(v.type, RandomType)]
        for shared in (rv.owner, *streams):
            links[i, first_user.setdefault(shared, i)] = True
    return connected_components(links, directed=False)[1]
