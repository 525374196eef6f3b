"""Forward derivatives without the backward pass from which they were transposed."""

from collections.abc import Sequence

import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import toposort

from pymc_ig.model.engine.program import Values, evaluate
from pymc_ig.model.engine.ragged import ragged
from pymc_ig.model.engine.rewrite import downstream, is_float, rebuild


def without_cotangents(
    outputs: Sequence[Variable],
    cotangents: Sequence[Variable],
    tangents: Sequence[Variable],
    example: Values,
) -> list[Variable]:
    """Return a pullback of a pullback with zeros for the inner one, of which only shapes matter."""
    idle = downstream(outputs, cotangents) - downstream(outputs, tangents) - ragged(outputs)
    used = {v: None for n in toposort(outputs) if idle.isdisjoint(n.outputs) for v in n.inputs}
    edge = [v for v in used if v in idle and is_float(v) and isinstance(v.type, pt.TensorType)]
    zeros = {
        v: pt.specify_shape(pt.zeros(x.shape, v.type.dtype), v.type.shape)
        for v, x in zip(edge, evaluate(edge, example), strict=True)
    }
    return rebuild(outputs, zeros)
