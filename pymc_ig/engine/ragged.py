"""Which shapes in a graph follow from the inputs' shapes, and which from their values."""

from collections.abc import Sequence

from pytensor.conditional.op import IfElse
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import toposort
from pytensor.scan.op import ScanInfo
from pytensor.tensor import basic
from pytensor.tensor.extra_ops import Repeat, Unique
from pytensor.tensor.shape import Reshape
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor, unflatten_index_variables

from pymc_ig.engine.queries import free_inputs, value_inputs


def ragged(outputs: Sequence[Variable]) -> set[Variable]:
    """Return the variables whose shapes change with the inputs' values, as `x[x > 0]` does."""
    varying, resized = set(free_inputs(outputs)), set[Variable]()
    for node in toposort(outputs):
        inherits = not resized.isdisjoint(node.inputs)
        if inherits or not varying.isdisjoint(value_inputs(node)):
            varying.update(node.outputs)
            if inherits or not varying.isdisjoint(_sizes(node)):
                resized.update(v for v in node.outputs if None in getattr(v.type, "shape", ()))
    return resized


def is_ragged(v: Variable) -> bool:
    """Say whether this one tensor's shape changes with the inputs' values."""
    return None in v.type.shape and v in ragged([v])


def _sizes(node: Apply) -> Sequence[Variable]:
    """Return the inputs whose values set the shape of the output."""
    op = node.op
    if isinstance(op, Subtensor | AdvancedSubtensor):
        entries = unflatten_index_variables(node.inputs[1:], op.idx_list)
        ends = [v for s in entries if isinstance(s, slice) for v in (s.start, s.stop, s.step)]
        return ends + [v for v in node.inputs[1:] if v.type.dtype == "bool"]
    if isinstance(op, basic.Alloc | basic.Split | Reshape | Repeat):
        return node.inputs[1:]
    if isinstance(getattr(op, "info", None), ScanInfo):
        return node.inputs if op.info.as_while else node.inputs[:1]
    if isinstance(op, IfElse):
        return node.inputs[:1]
    sized = basic.ARange | basic.AllocEmpty | basic.Eye | basic.Nonzero | Unique
    return node.inputs if isinstance(op, sized) else ()
