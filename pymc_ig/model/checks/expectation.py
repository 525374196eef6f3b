"""Refuse a variable whose density describes no distribution to take an expectation over."""

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors, toposort

from pymc_ig.core.errors import NotDefinedError
from pymc_ig.engine.program import evaluate
from pymc_ig.engine.queries import (
    free_inputs,
    scalar_op,
)
from pymc_ig.model.cache import per_reading
from pymc_ig.model.distributions.custom import parts
from pymc_ig.model.distributions.registry import rules
from pymc_ig.model.reading import Reading, Var

# Asymmetry that inverting an ill-conditioned matrix may leave, relative to the entry and to the
# diagonal.
_ROUNDING_OF_ENTRY = 1e-3
_ROUNDING_OF_DIAGONAL = 1e-6


def require_expectation_exists(reading: Reading, v: Var) -> None:
    """Refuse a variable over whose values no expectation can be taken."""
    if v.data is not None:
        _require_known_censoring(reading, v)
    require_symmetric_precision(reading, v)


def require_symmetric_precision(reading: Reading, v: Var) -> None:
    """Refuse an MvNormal whose `tau` is not symmetric.

    PyMC takes the quadratic form from the whole matrix, and the determinant from one triangle.
    """
    asymmetric = _with_asymmetric_precision(reading.native)
    if asymmetric and not asymmetric.isdisjoint(parts(reading.native, v)):
        raise NotDefinedError(
            f"The precision matrix (tau) of {v.name!r} is not symmetric, so its density is not "
            "that of a normal distribution with this precision, and need not integrate to 1. Fill "
            "both triangles, as in tau + pt.tril(tau, -1).T for a lower one."
        )


@per_reading
def _with_asymmetric_precision(reading: Reading) -> set[Variable]:
    """Return the model's distributions whose precision is not symmetric at a generic point."""
    asymmetric = set()
    for rv in ancestors([v.rv for v in (*reading.free, *reading.observed)]):
        rule = rules(rv).precision if rv.owner and isinstance(rv, pt.TensorVariable) else None
        graph = rule(rv) if rule else None
        if graph is None:
            continue
        (tau,) = evaluate(reading.on_values([graph], str(rv.name)), reading.trial_values[-1])
        root = np.sqrt(abs(np.diagonal(tau, axis1=-2, axis2=-1)))
        diagonal = root[..., None] * root[..., None, :]
        rounding = _ROUNDING_OF_ENTRY * abs(tau) + _ROUNDING_OF_DIAGONAL * diagonal
        if np.any(abs(tau - tau.mT) > rounding):
            asymmetric.add(rv)
    return asymmetric


def _require_known_censoring(reading: Reading, v: Var) -> None:
    """Refuse limits that were copied from the outcomes: they do not describe other data sets."""
    for node in toposort([reading.factors[v.name].logp]):
        if not (isinstance(scalar_op(node), ps.EQ) and node.inputs[0] is v.x):
            continue
        if free_inputs(node.inputs[1:]):
            continue
        limit, y = np.broadcast_arrays(evaluate(node.inputs[1:])[0], np.asarray(v.data))
        finite = np.isfinite(limit)
        if finite.any() and not finite.all() and np.all(limit[finite] == y[finite]):
            raise NotDefinedError(
                f"{v.name!r} has censoring limits only where it was censored, so when the other "
                "rows would have been is unknown, and so is the expected information. Give every "
                "row its limit, or use ig.observed_information."
            )
