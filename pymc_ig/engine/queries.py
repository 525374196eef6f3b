"""Questions about a graph and its nodes: inputs, dependence, linearity and types."""

from collections.abc import Iterable, Sequence

import numpy as np
import pytensor.scalar as ps
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import TypeCastingOp
from pytensor.conditional.op import IfElse
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import graph_inputs, toposort, walk
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.shape import Shape, Shape_i, SpecifyShape
from pytensor.tensor.subtensor import BaseSubtensor


def has_own_pullback(op: OpFromGraph) -> bool:
    """Say whether the derivative is given, and does not follow from the inner graph."""
    return op.pullback_overrides is not None or type(op).pullback is not OpFromGraph.pullback


def is_foreign(node: Apply) -> bool:
    """Say whether the node's derivative was written outside PyTensor, PyMC and this library."""
    op = scalar_op(node) or getattr(node.op, "core_op", node.op)
    if type(op) is OpFromGraph:
        return has_own_pullback(op)
    return type(op).__module__.partition(".")[0] not in ("pytensor", "pymc", "pymc_ig")


def free_inputs(outputs: Sequence[Variable]) -> list[Variable]:
    """Return the inputs that are not constants."""
    return [v for v in graph_inputs(outputs) if not isinstance(v, Constant)]


def always_needed(outputs: Sequence[Variable]) -> set[Variable]:
    """Return the variables that the outputs need whichever branch each `ifelse` takes."""

    def needs(v: Variable) -> Sequence[Variable]:
        if v.owner is None:
            return []
        return v.owner.inputs[:1] if isinstance(v.owner.op, IfElse) else v.owner.inputs

    return set(walk(outputs, needs))


def scalar_op(node: Apply | None) -> ps.ScalarOp | None:
    """Return the scalar Op of an elementwise node."""
    return node.op.scalar_op if node is not None and isinstance(node.op, Elemwise) else None


def value_inputs(node: Apply) -> Sequence[Variable]:
    """Return the inputs whose values matter, not only their shapes."""
    if isinstance(node.op, Shape | Shape_i):
        return []
    return node.inputs[1:] if isinstance(scalar_op(node), ps.Second) else node.inputs


def downstream(outputs: Sequence[Variable], sources: Iterable[Variable]) -> set[Variable]:
    """Return the variables in the graph whose values depend on a source, and the sources."""
    reached = set(sources)
    for node in toposort(outputs):
        if not reached.isdisjoint(value_inputs(node)):
            reached.update(node.outputs)
    return reached


def depends(outputs: Sequence[Variable], sources: Iterable[Variable]) -> bool:
    """Say whether the value of any output depends on a source."""
    return not downstream(outputs, sources).isdisjoint(outputs)


def is_linear(node: Apply, varying: set[Variable]) -> bool:
    """Say whether an elementwise or broadcasting node is affine in its varying inputs."""
    op, moving = scalar_op(node), [v in varying for v in node.inputs]
    if isinstance(op, ps.Mul | ps.TrueDiv):
        return sum(moving) == 1 and (moving[0] or isinstance(op, ps.Mul))
    if isinstance(op, ps.Cast):
        return is_float(node.outputs[0])
    return isinstance(node.op, DimShuffle) or isinstance(op, ps.Add | ps.Sub | ps.Neg | ps.Identity)


def affine(outputs: Sequence[Variable], sources: Sequence[Variable]) -> set[Variable]:
    """Return the variables that the sources reach by affine steps and moves of data alone."""
    varying, reached = downstream(outputs, sources), set(sources)
    for node in toposort(outputs):
        moving = [v for v in value_inputs(node) if v in varying]
        moves = isinstance(node.op, BaseSubtensor | SpecifyShape) and is_float(node.outputs[0])
        if moving and reached.issuperset(moving) and (moves or is_linear(node, varying)):
            reached.update(node.outputs)
    return reached


def is_float(v: Variable) -> bool:
    """Say whether the variable holds real numbers."""
    return getattr(v.type, "dtype", "").startswith("float")


def is_complex(v: Variable) -> bool:
    """Say whether the variable holds complex numbers."""
    return getattr(v.type, "dtype", "").startswith("complex")


def is_copy(node: Apply | None) -> bool:
    """Say whether the node returns its first input unchanged."""
    return node is not None and (
        isinstance(node.op, TypeCastingOp) or isinstance(scalar_op(node), ps.Identity)
    )


INEQUALITIES = ps.LT | ps.GT | ps.LE | ps.GE


def is_impossible(v: Variable) -> bool:
    """Say whether this is a constant −inf or NaN, however it is broadcast."""
    while (
        v.owner and len(value_inputs(v.owner)) == 1 and not isinstance(scalar_op(v.owner), ps.Neg)
    ):
        (v,) = value_inputs(v.owner)
    return isinstance(v, Constant) and is_float(v) and not np.any(v.data > -np.inf)
