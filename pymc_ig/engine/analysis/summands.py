"""Split a summed log density into local terms: the steps of a series, the edges of a field.

The sum is opened from the top, carrying a weight, for as long as its steps are linear and the
pieces touch fewer elements than the whole.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import toposort, walk
from pytensor.sparse import math as sparse_math
from pytensor.tensor.basic import Alloc, Join, MakeVector
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import Dot, Sum
from pytensor.tensor.shape import Reshape, SpecifyShape
from scipy import sparse

from pymc_ig.engine.analysis.dependence import dependence, reduced_axes
from pymc_ig.engine.batches import Values
from pymc_ig.engine.program import Program
from pymc_ig.engine.queries import depends, free_inputs, is_copy, is_float, scalar_op
from pymc_ig.engine.ragged import ragged
from pymc_ig.engine.rewrite import rebuild

Weighted = tuple[Variable, Variable]  # (v, w) stands for (w * v).sum()


def split(total: Variable, example: Values) -> list[Variable]:
    """Return tensors whose elements add up to `total.sum()`; `[total]` where that is finest."""
    (opened,) = rebuild([total], visit=_as_sums)
    resized = ragged([opened])
    nodes = list(walk([opened], lambda v: _operands(v) if v not in resized else ()))
    patterns = dependence(nodes, list(example), example)
    counts = {v: p.counts() for v, p in zip(nodes, patterns, strict=True)}
    through: dict[Variable, list[int]] = {}  # the inputs by which a variable is opened
    for node in toposort([opened]):
        v, operands = node.outputs[0], _operands(node.outputs[0])
        usable = v in counts and operands and resized.isdisjoint([v, *operands])
        places = _worth_opening(node, counts, through) if usable and counts[v].any() else []
        if places:
            through[v] = places
    if opened not in through:
        return [total]
    parts, stack = [], [(opened, pt.constant(np.ones((1,) * opened.type.ndim)))]
    while stack:
        v, w = stack.pop()
        narrowed = _narrow(v, w) if v in through else None
        if narrowed is None:
            parts.append(w * v)
        elif _is_product(v.owner):
            parts.append(_entries(v.owner, narrowed, counts[v].shape, through[v][0]))
        else:
            stack += reversed(list(_open(v.owner, narrowed, through[v], counts)))
    return parts


def _is_product(node: Apply) -> bool:
    op = getattr(node.op, "core_op", node.op)
    matrices = all(getattr(v.type, "ndim", 0) == 2 for v in node.inputs)
    return matrices and isinstance(op, Dot | sparse_math.Dot | sparse_math.StructuredDot)


def _is_fixed(v: Variable) -> bool:
    return not depends([v], free_inputs([v]))


def _as_sums(node: Apply) -> list[Variable] | None:
    """Write a broadcast, or the product of a varying row and a varying column, with sums."""
    if isinstance(node.op, Alloc) and is_float(node.outputs[0]) and node.inputs[0].owner:
        return [node.inputs[0] + pt.zeros(node.inputs[1:])]
    if _is_product(node) and all(node.outputs[0].type.broadcastable):
        row, column = node.inputs
        if not (_is_fixed(row) or _is_fixed(column)):
            return [(row * column.T).sum(keepdims=True)]
    return None


def _operands(v: Variable) -> Sequence[Variable]:
    """Return the inputs of a step that is linear in some of them."""
    node, op = v.owner, scalar_op(v.owner)
    if node is None or getattr(v.type, "dtype", "bool") == "bool":
        return ()
    if isinstance(op, ps.Add | ps.Sub | ps.Neg | ps.Mul | ps.TrueDiv):
        return node.inputs
    if isinstance(node.op, Join | MakeVector):
        return node.inputs
    if _is_product(node):
        varying = [x for x in node.inputs if not _is_fixed(x)]
        return varying if len(varying) == 1 else ()
    same = is_copy(node) or (isinstance(op, ps.Cast) and is_float(v))
    moves = isinstance(node.op, Sum | DimShuffle | Reshape | SpecifyShape)
    return node.inputs[:1] if same or moves else ()


def _worth_opening(
    node: Apply, counts: dict[Variable, np.ndarray], through: dict[Variable, list[int]]
) -> list[int]:
    """Return the inputs to descend into; none if a piece would touch as much as the whole."""
    op, total = scalar_op(node), counts[node.outputs[0]]
    operands = _operands(node.outputs[0])
    if _is_product(node):
        finer = operands[0] in through or counts[operands[0]].max(initial=0) < total.max()
        return [node.inputs.index(operands[0])] if finer else []
    if isinstance(node.op, Sum):
        widest = counts[operands[0]].max(reduced_axes(node.op, operands[0].type.ndim), initial=0)
        return [0] if operands[0] in through or np.any(widest < total) else []
    if isinstance(op, ps.Add | ps.Sub):
        whole = any(v not in through and np.all(counts[v] == total) for v in operands)
        return [] if whole else list(range(len(operands)))
    if isinstance(op, ps.Mul | ps.TrueDiv):
        linear = range(1 if isinstance(op, ps.TrueDiv) else len(operands))
        full = {i for i, v in enumerate(operands) if np.all(counts[v] == total)}
        choices = [i for i in linear if operands[i] in through and full <= {i}]
        return sorted(choices, key=lambda i: counts[operands[i]].max())[-1:]
    return list(range(len(operands))) if any(v in through for v in operands) else []


def _narrow(v: Variable, w: Variable) -> Variable | None:
    """Return a weight that the step can pass on, or None where it would tie elements together."""
    if isinstance(v.owner.op, Elemwise):
        return w
    pairs = zip(v.type.broadcastable, w.type.broadcastable, strict=True)
    wider = [axis for axis, (single, also) in enumerate(pairs) if single and not also]
    if wider and not _is_fixed(w):
        return None
    return w.sum(wider, keepdims=True) if wider else w


def _open(
    node: Apply, w: Variable, inputs: list[int], counts: dict[Variable, np.ndarray]
) -> Iterator[Weighted]:
    """Yield the inputs of a linear step, each with the weight that it has in the sum."""
    op, scalar, x = node.op, scalar_op(node), node.inputs[inputs[0]]
    shape = counts[node.outputs[0]].shape
    if isinstance(scalar, ps.Add | ps.Sub | ps.Neg):
        for i, v in enumerate(node.inputs):
            negative = isinstance(scalar, ps.Neg) or (i and isinstance(scalar, ps.Sub))
            axes = zip(shape, v.type.broadcastable, w.type.broadcastable, strict=True)
            times = np.prod([n for n, a, b in axes if a and b]) * (-1.0 if negative else 1.0)
            yield v, w if times == 1 else w * times
    elif isinstance(scalar, ps.Mul):
        yield x, pt.mul(w, *node.inputs[: inputs[0]], *node.inputs[inputs[0] + 1 :])
    elif isinstance(scalar, ps.TrueDiv):
        yield x, w / node.inputs[1]
    elif isinstance(op, Sum):
        yield x, pt.expand_dims(w, reduced_axes(op, x.type.ndim))
    elif isinstance(op, DimShuffle):
        order = [op.new_order.index(a) if a in op.new_order else "x" for a in range(x.type.ndim)]
        yield x, w.dimshuffle(order)
    elif isinstance(op, Reshape):
        yield x, pt.broadcast_to(w, shape).reshape(counts[x].shape)
    elif isinstance(op, MakeVector):
        yield from ((v, w[0 if w.type.broadcastable[0] else i]) for i, v in enumerate(node.inputs))
    elif isinstance(op, Join):
        ends = np.cumsum([0, *(counts[v].shape[op.axis] for v in node.inputs)]).tolist()
        for i, v in enumerate(node.inputs):
            part = (*[slice(None)] * op.axis, slice(*ends[i : i + 2]))
            yield v, w if w.type.broadcastable[op.axis] else w[part]
    else:
        yield x, w


def _entries(node: Apply, w: Variable, shape: tuple[int, ...], varying: int) -> Variable:
    """Return a term for each nonzero entry of the fixed factor of a matrix product."""
    (matrix,) = Program([node.inputs[1 - varying]]).run({})
    x, w = node.inputs[varying], pt.broadcast_to(w, shape)
    if varying:
        x, w, matrix = x.T, w.T, matrix.T
    entries = sparse.coo_array(matrix.astype(float))
    entries.eliminate_zeros()
    return w[:, entries.col] * x[:, entries.row] * entries.data
