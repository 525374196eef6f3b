"""Rewrites that return new graphs and leave the given ones as they were."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.gradient import DisconnectedGrad
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.traversal import toposort
from pytensor.scan.op import Scan
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import Sum
from pytensor.tensor.random.type import RandomType

from pymc_ig.engine.queries import has_own_pullback, is_copy, scalar_op
from pymc_ig.engine.ragged import is_ragged

Visit = Callable[[Apply], Sequence[Variable] | None]
# Takes the outputs and the inputs of a graph, and returns new outputs.
Rewrite = Callable[[list[Variable], list[Variable]], list[Variable]]


class _Held(DisconnectedGrad):
    """Marks what our own formulas hold constant in a derivative."""


held = _Held()


def clone(node: Apply, inputs: Sequence[Variable]) -> Apply:
    """Apply the node's Op to other inputs, keeping its output types."""
    return Apply(node.op, inputs, [out.clone() for out in node.outputs])


def rebuild(
    outputs: Sequence[Variable],
    replace: Mapping[Variable, Variable] | None = None,
    visit: Visit | None = None,
    share: bool = False,
) -> list[Variable]:
    """Copy a graph with variables replaced. `visit` may give other outputs for each new node.

    With `share`, the parts that nothing changes are not copied.
    """
    new = dict(replace or {})
    for node in toposort(outputs, blockers=list(new)):
        inputs = [new.get(v, v) for v in node.inputs]
        copy = node if share and inputs == list(node.inputs) else clone(node, inputs)
        for old, out in zip(node.outputs, (visit and visit(copy)) or copy.outputs, strict=True):
            new.setdefault(old, out)
    return [new.get(v, v) for v in outputs]


def within(node: Apply, rewrite: Rewrite) -> Sequence[Variable] | None:
    """Return the node's outputs with its inner graph rewritten; None if it has none or is the same.

    An OpFromGraph that changes is opened. Not so a random variable, or one with its own derivative.
    """
    op = node.op
    if not isinstance(op, Scan) and any(isinstance(v.type, RandomType) for v in node.inputs):
        return None
    if isinstance(op, Blockwise):
        core = op._create_dummy_core_node(node.inputs)
        inputs, outputs = list(core.inputs), list(core.outputs)
    elif isinstance(op, Scan) or (isinstance(op, OpFromGraph) and not has_own_pullback(op)):
        # A copy, since PyTensor cannot infer shapes through the frozen nodes of an inner graph.
        inputs, outputs = list(op.inner_inputs), rebuild(op.inner_outputs)
    else:
        return None
    new = rewrite(outputs, inputs)
    if new == outputs:
        return None
    if isinstance(op, Scan):
        return with_step(node, new)
    outer = dict(zip(inputs, node.inputs, strict=True))
    return vectorize_graph(new, outer) if isinstance(op, Blockwise) else rebuild(new, outer)


def with_step(node: Apply, inner_outputs: Sequence[Variable]) -> Sequence[Variable]:
    """Return the outputs of a Scan with another inner graph, whose gradient is not truncated."""
    loop = Scan(node.op.inner_inputs, rebuild(inner_outputs), node.op.info)
    return Apply(loop, node.inputs, [out.clone() for out in node.outputs]).outputs


def inline(outputs: Sequence[Variable]) -> list[Variable]:
    """Open every OpFromGraph."""

    def visit(node: Apply) -> list[Variable] | None:
        if not isinstance(node.op, OpFromGraph):
            return None
        inner = dict(zip(node.op.inner_inputs, node.inputs, strict=True))
        return rebuild(node.op.inner_outputs, inner, visit)

    return rebuild(outputs, visit=visit)


def summands(total: Variable) -> list[Variable]:
    """Split `total.sum()` into tensors whose elements add up to it, as finely as sums allow."""
    node = total.owner
    op = scalar_op(node)
    if node is None:
        return [total]
    if isinstance(node.op, Sum) and is_ragged(node.inputs[0]):
        return [total]
    if isinstance(node.op, Sum | DimShuffle) or (op is not None and is_copy(node)):
        return summands(node.inputs[0])
    if isinstance(op, ps.Neg):
        return [-part for part in summands(node.inputs[0])]
    if op is None:
        return [total]
    single = [all(v.type.broadcastable) for v in node.inputs]
    if isinstance(op, ps.Add | ps.Sub) and all(single):
        signs = [1, -1] if isinstance(op, ps.Sub) else [1] * len(single)
        return [
            part if sign > 0 else -part
            for sign, v in zip(signs, node.inputs, strict=True)
            for part in summands(v)
        ]
    if isinstance(op, ps.Mul | ps.TrueDiv) and all(single):
        # A scalar times a sum: carry the scalar into the sum.
        for i, v in enumerate(node.inputs[:1] if isinstance(op, ps.TrueDiv) else node.inputs):
            parts = summands(v)
            if not all(np.all(part.type.broadcastable) for part in parts):
                scalars = [pt.squeeze(other) for other in node.inputs]
                return [node.op(*scalars[:i], part, *scalars[i + 1 :]) for part in parts]
    return [total]
