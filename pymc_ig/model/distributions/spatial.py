"""The rules of the CAR and ICAR fields, whose densities PyMC writes without their normalisers."""

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from scipy import sparse
from scipy.sparse import csgraph

from pymc_ig.core.errors import NotDefinedError, listing
from pymc_ig.engine.program import evaluate
from pymc_ig.engine.queries import free_inputs
from pymc_ig.model.distributions.closed_form import ClosedForms, parameters, squares
from pymc_ig.model.reading import Reading, Var
from pymc_ig.model.structure.dag import sources
from pymc_ig.numerics.linalg import factorise


def icar_prior(reading: Reading, v: Var) -> ClosedForms:
    """Return the information of Normal differences between neighbours, and of a Normal sum."""
    params = reading.on_values(parameters(v.rv), v.name)
    if free_inputs(params) or v.u.ndim != 1:
        return None
    adjacency, sigma, sum_sd = params
    i, j = np.nonzero(np.tril(evaluate([adjacency])[0]))
    terms = (v.u[i] - v.u[j]) / sigma, v.u.mean(keepdims=True) / sum_sd
    return [squares(1.0, term, term) for term in terms]


def icar_log_normaliser(reading: Reading, v: Var) -> Variable:
    """Return the part of the log normaliser that changes with sigma."""
    (sigma,) = reading.on_values([parameters(v.rv)[1]], v.name)
    return (v.layout.shape[-1] - 1) * pt.log(sigma)


def icar_log_mass(reading: Reading, v: Var) -> float:
    n = v.layout.shape[-1]
    adjacency, sigma = _constants(reading, v, parameters(v.rv)[:2])
    links = sparse.csr_array(adjacency.reshape(n, n), dtype=float)
    if v.layout.size > n or csgraph.connected_components(links)[0] > 1:
        raise _several_fields(v)
    # The Laplacian's nonzero eigenvalues multiply to n times any minor; the soft sum gives 1/√n.
    minor = factorise(sparse.csr_array(csgraph.laplacian(links))[1:, 1:]).logdet
    return float((n - 1) * np.log(2 * np.pi * sigma.item() ** 2) - minor) / 2 - np.log(n)


def car_log_mass(reading: Reading, v: Var) -> float:
    n = v.layout.shape[-1]
    (adjacency,) = _constants(reading, v, parameters(v.rv)[1:2])
    links = sparse.csr_array(adjacency.reshape(n, n), dtype=float)
    if v.layout.size > n:
        raise _several_fields(v)
    return float(n * np.log(2 * np.pi) - np.log(links.sum(axis=0)).sum()) / 2


def _constants(reading: Reading, v: Var, params: list[Variable]) -> list[np.ndarray]:
    """Evaluate the parameters on which the normaliser depends, or refuse if they vary."""
    graphs = reading.on_values(params, v.name)
    parents = sources(reading, graphs, reading.free)
    if parents:
        raise NotDefinedError(
            f"PyMC leaves out the normaliser of {v.name!r}, which changes with "
            f"{listing(repr(w.name) for w in parents)}, so the prior is not the one written. Give "
            "the ICAR sigma=1 and multiply it by the scale."
        )
    return evaluate(graphs)


def _several_fields(v: Var) -> NotDefinedError:
    return NotDefinedError(
        f"{v.name!r} is several fields that no edge joins, so its density is improper or has "
        "no known normaliser. Give each connected part its own variable."
    )
