"""Forward derivatives without the backward pass from which they were transposed."""

from collections.abc import Sequence

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import toposort

from pymc_ig.engine.batches import Values
from pymc_ig.engine.program import evaluate
from pymc_ig.engine.queries import downstream, is_float
from pymc_ig.engine.ragged import ragged
from pymc_ig.engine.rewrite import rebuild


def without_cotangents(
    outputs: Sequence[Variable],
    cotangents: Sequence[Variable],
    tangents: Sequence[Variable],
    example: Values,
) -> list[Variable]:
    """Return a pullback of a pullback with zeros for the inner one, of which only shapes matter.

    A step of the inner one that is not 0 with its cotangents stays, as in a matrix exponential.
    """
    idle = downstream(outputs, cotangents) - downstream(outputs, tangents) - ragged(outputs)
    used = {v: None for n in toposort(outputs) if idle.isdisjoint(n.outputs) for v in n.inputs}
    values, zeros = _generic(example, cotangents), dict[Variable, Variable]()
    while used:
        tensors = [v for v in used if v in idle and isinstance(v.type, pt.TensorType)]
        edge, used = [v for v in tensors if is_float(v) and v not in zeros], {}
        for v, x in zip(edge, evaluate(edge, values), strict=True):
            if (abs(x) > 0).any():
                used |= dict.fromkeys(v.owner.inputs)
            else:
                zeros[v] = pt.specify_shape(pt.zeros(x.shape, v.type.dtype), v.type.shape)
    return rebuild(outputs, zeros)


def _generic(example: Values, cotangents: Sequence[Variable]) -> Values:
    """Return zero cotangents, and other real values that differ, so that none cancel by chance."""
    rng, values = np.random.default_rng(0), dict(example)
    for v, x in example.items():
        if v in cotangents:
            values[v] = np.broadcast_to(0.0, np.shape(x))
        elif is_float(v):
            values[v] = x * rng.uniform(0.9, 1, np.shape(x))
    return values
