"""Element-level dependence: push patterns through a graph, with one rule per kind of Op.

A rule may name too many inputs, never too few. An Op without a rule depends on all its inputs.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce, singledispatch
from operator import or_
from typing import Any

import numpy as np
import pytensor.scalar as ps
from pytensor.compile.ops import TypeCastingOp
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op
from pytensor.raise_op import CheckAndRaise
from pytensor.scan.op import Scan
from pytensor.sparse import math as sparse_math
from pytensor.tensor import basic
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.extra_ops import CumOp, Repeat
from pytensor.tensor.math import Dot
from pytensor.tensor.shape import Reshape, SpecifyShape
from pytensor.tensor.subtensor import (
    AdvancedIncSubtensor,
    AdvancedSubtensor,
    IncSubtensor,
    Subtensor,
    unflatten_index_variables,
)
from pytensor.tensor.type import TensorType
from scipy import sparse

from pymc_ig.engine.analysis.pattern import Pattern, Unions, concatenate, share_sets
from pymc_ig.engine.batches import Values, first, only
from pymc_ig.engine.kernels import Failure, positions
from pymc_ig.engine.kernels.scalars import Kernel
from pymc_ig.engine.kernels.scan import scan_kernel
from pymc_ig.engine.program import Program, run_step
from pymc_ig.engine.queries import is_complex, is_float, scalar_op, value_inputs
from pymc_ig.engine.ragged import ragged
from pymc_ig.engine.rewrite import held, rebuild

STEPS = ps.Floor | ps.Ceil | ps.Trunc | ps.Sign | ps.RoundHalfToEven | ps.RoundHalfAwayFromZero


@dataclass
class Call:
    """One node at an example point. A pattern of None is empty; a fixed value never changes."""

    node: Apply
    function: Kernel
    values: list[Any]
    patterns: list[Pattern | None]
    fixed: list[bool]
    shapes: list[tuple[int, ...]]
    smooth: bool

    @property
    def limit(self) -> int:
        """The entries that a recurrence may fill. Derivatives gain little from a triangle."""
        return 5 * 10**6 if self.smooth else 6 * 10**7

    def filled(self, i: int) -> Pattern:
        """Return input `i`'s pattern, an empty one spelled out."""
        n = next(p for p in self.patterns if p).sets.shape[1]
        return self.patterns[i] or Pattern.empty(np.shape(self.values[i]), n)


def dependence(
    outputs: Sequence[Variable], wrt: Sequence[Variable], values: Values, smooth: bool = False
) -> list[Pattern]:
    """Return each output's pattern over the elements of `wrt`, flattened and joined.

    `values` gives shapes only: the result holds for all values of the inputs. With `smooth`, only
    paths that carry a derivative count, not comparisons, rounding or indices.
    """
    program = Program(outputs)
    values = first(only(values, [*program.inputs, *wrt]))
    memory = program.start(values)
    sizes = [np.size(values[v]) for v in wrt]
    n = sum(sizes)
    patterns: dict[int, Pattern] = {
        program.slot[v]: Pattern.of_rows(
            sparse.eye_array(size, n, k=start, dtype=bool, format="csr"), np.shape(values[v])
        )
        for v, size, start in zip(wrt, sizes, np.cumsum([0, *sizes]), strict=False)
        if v in program.slot and size
    }
    varying = set(range(len(program.inputs)))
    resized = {program.slot[v] for v in ragged(program.outputs)}
    for step in program.steps:
        node, function, ins, outs, last_uses = step
        with np.errstate(all="ignore"):
            run_step(step, memory)
        live = [program.slot[v] for v in value_inputs(node)] + [i for i in ins if i in resized]
        if not varying.isdisjoint(live):
            varying.update(outs)
        if any(i in patterns for i in live) and not (smooth and _stops_derivative(node)):
            call = Call(
                node,
                function,
                [memory[i] for i in ins],
                [patterns.get(i) if i in live else None for i in ins],
                [i not in varying for i in ins],
                [np.shape(memory[i]) for i in outs],
                smooth,
            )
            failed = any(isinstance(memory[i], Failure) for i in ins + outs)
            is_regular = resized.isdisjoint(ins + outs) and not failed
            results = rule(node.op, call) if is_regular else _everything(call)
            for i, pattern, shape in zip(outs, results, call.shapes, strict=True):
                if pattern.index.any():
                    # A ragged tensor may be empty at the example, so it keeps one set for all.
                    patterns[i] = pattern if i in resized else pattern.broadcast(shape)
        for i in last_uses:
            memory[i] = None
            patterns.pop(i, None)
    nothing = Pattern.empty((), n)
    return [patterns.get(i, nothing).broadcast(np.shape(memory[i])) for i in program.results]


def _stops_derivative(node: Apply) -> bool:
    return (
        not any(is_float(v) or is_complex(v) for v in node.outputs)
        or node.op == held
        or isinstance(scalar_op(node), STEPS)
    )


def _whole(pattern: Pattern) -> Pattern:
    united = pattern.reduce(range(pattern.index.ndim))
    return united.moved(united.index.reshape(()))


def _everything(call: Call) -> list[Pattern]:
    return [reduce(or_, [_whole(p) for p in call.patterns if p])] * len(call.shapes)


@singledispatch
def rule(op: Op, call: Call) -> list[Pattern]:
    """Return a pattern per output, which may be smaller than the output if it broadcasts."""
    return _everything(call)


@rule.register(Elemwise)
def _elemwise(op: Elemwise, call: Call) -> list[Pattern]:
    """Each element depends on its counterparts, except through a fixed zero or a fixed switch."""
    masks: list[Any] = [True] * len(call.values)
    if isinstance(op.scalar_op, ps.Mul):
        nonzero = [x != 0 for x, fixed in zip(call.values, call.fixed, strict=True) if fixed]
        masks = [reduce(np.logical_and, nonzero, True)] * len(masks)
    elif isinstance(op.scalar_op, ps.Switch) and call.fixed[0]:
        masks = [True, call.values[0] != 0, call.values[0] == 0]
    parts = [
        p if np.all(mask) else p.moved(p.index * mask)
        for p, mask in zip(call.patterns, masks, strict=True)
        if p
    ]
    return [reduce(or_, parts)] * len(call.shapes)


def reduced_axes(op: CAReduce, ndim: int) -> tuple[int, ...]:
    """Return the axes of a reduction. PyTensor lets one name axis 0 of a scalar."""
    return tuple(a for a in range(ndim) if op.axis is None or a in op.axis)


@rule.register(CAReduce)
def _reduction(op: CAReduce, call: Call) -> list[Pattern]:
    pattern = call.filled(0)
    united = pattern.reduce(reduced_axes(op, pattern.index.ndim))
    return [united.moved(united.index.reshape(call.shapes[0]))]


@rule.register(CumOp)
def _cumulative(op: CumOp, call: Call) -> list[Pattern]:
    """Each element depends on those before it; on a very long axis, on the whole axis."""
    return [call.filled(0).accumulate(op.axis, call.limit)]


class _TooLongError(Exception):
    """A loop has filled more entries than it may."""


@rule.register(Scan)
def _loop(op: Scan, call: Call) -> list[Pattern]:
    """Find the pattern of one step, then run the loop on rows of a table in place of values."""
    everything, node = _everything(call), call.node
    tensors = all(isinstance(v.type, TensorType) for v in (*op.inner_inputs, *node.outputs))
    few_colours = call.smooth and everything[0].counts() <= 16
    if op.info.as_while or not (tensors and call.fixed[0] and call.values[0]) or few_colours:
        return everything
    inner = _step_patterns(op, call)
    one_step = concatenate(inner)
    if int(call.values[0]) * one_step.sets.nnz > call.limit // 10:
        return everything
    reads = np.split(one_step.sets.indices, one_step.sets.indptr[1:-1])
    ends = np.cumsum([p.index.size for p in inner])[:-1]
    shared = share_sets([call.filled(i) for i in range(len(call.values))])
    table = Unions(shared[0].sets)

    def step(*indices: np.ndarray) -> list[np.ndarray]:
        if table.entries > call.limit:
            raise _TooLongError
        flat = np.concatenate([np.ravel(index) for index in indices])
        rows = np.array([table.unite(flat[read].tolist()) for read in reads])[one_step.index]
        return [x.reshape(p.index.shape) for x, p in zip(np.split(rows, ends), inner, strict=True)]

    args = [np.asarray(p.index) for p in shared]
    last = len(args) - op.info.n_non_seqs
    for i in (0, *range(last - op.info.n_nit_sot, last)):  # the numbers of steps
        args[i] = call.values[i]
    on_rows = Apply(op, node.inputs, [v.type.clone(dtype="int64")() for v in node.outputs])
    try:
        result = scan_kernel(on_rows, step)(*args)
    except _TooLongError:
        return everything
    sets = table.sets()
    indices = result if len(call.shapes) > 1 else [result]
    return [Pattern(sets, index) for index in indices]


def _step_patterns(op: Scan, call: Call) -> list[Pattern]:
    """Return the patterns of a loop's inner outputs over its inner inputs."""
    info, n = op.info, len(call.values)
    taps = [1] * info.n_seqs + [len(t) for t in info.tap_array]
    example = [x[0] for x, k in zip(call.values[1:], taps, strict=False) for _ in range(k)]
    example += call.values[1 + len(taps) :][: info.n_untraced_sit_sot]
    example += call.values[n - info.n_non_seqs :]
    values = dict(zip(op.inner_inputs, map(np.asarray, example), strict=True))
    others = zip(op.inner_inputs[::-1][: info.n_non_seqs], call.fixed[::-1], strict=False)
    known = {v: basic.constant(values[v], dtype=v.type.dtype) for v, fixed in others if fixed}
    return dependence(rebuild(op.inner_outputs, known), op.inner_inputs, values, call.smooth)


def _combine(pattern: Pattern, weights: Any) -> Pattern:
    """Return the pattern of `x @ weights.T` for fixed weights, dense or sparse."""
    rows, cols = weights.nonzero()
    shape = (*pattern.index.shape[:-1], weights.shape[0])
    target = np.arange(np.prod(shape, dtype=int)).reshape(shape)[..., rows]
    return pattern.moved(pattern.index[..., cols]).collect(target, shape)


def _left_factor(pattern: Pattern, right: Any, fixed: bool) -> Pattern:
    if fixed and sparse.issparse(right):
        return _combine(pattern, right.T)
    if fixed and not np.all(right) and np.prod(right.shape[:-2]) == 1:
        return _combine(pattern, right.reshape(right.shape[-2:]).T)
    return pattern.reduce([-1])


@rule.register(Dot)
@rule.register(sparse_math.Dot)
@rule.register(sparse_math.StructuredDot)
def _product(op: Op, call: Call) -> list[Pattern]:
    """A row of the left factor and a column of the right, except through fixed zeros."""
    (a, b), (left, right) = call.values, call.patterns
    if min(a.ndim, b.ndim) < 2:
        return _everything(call)
    parts = [_left_factor(left, b, call.fixed[1])] if left else []
    if right:
        transposed = a.T if a.ndim == 2 else a.mT
        part = _left_factor(right.moved(right.index.mT), transposed, call.fixed[0])
        parts.append(part.moved(part.index.mT))
    return [reduce(or_, parts)]


@rule.register(Blockwise)
def _blockwise(op: Blockwise, call: Call) -> list[Pattern]:
    """Each block depends on the whole of its own input blocks."""
    if isinstance(op.core_op, Dot):
        return _product(op, call)
    n = op.batch_ndim(call.node)
    blocks = [p.reduce(range(n, p.index.ndim)) for p in call.patterns if p]
    united = reduce(or_, [p.moved(p.index.reshape(p.index.shape[:n])) for p in blocks])
    return [united.moved(united.index[(..., *[None] * (len(s) - n))]) for s in call.shapes]


def _move(call: Call, data: Sequence[Pattern]) -> list[Pattern]:
    """Run an Op that only moves data on the indices of its first inputs."""
    if not all(call.fixed[len(data) :]):
        return _everything(call)
    shared = share_sets(data)
    result = call.function(*(p.index for p in shared), *call.values[len(data) :])
    results = result if len(call.shapes) > 1 else [result]
    return [shared[0].moved(np.asarray(index, np.intp)) for index in results]


@rule.register(DimShuffle)
@rule.register(Reshape)
@rule.register(SpecifyShape)
@rule.register(Repeat)
@rule.register(TypeCastingOp)
@rule.register(basic.Alloc)
@rule.register(basic.ExtractDiag)
@rule.register(basic.ScalarFromTensor)
@rule.register(basic.Split)
@rule.register(basic.TensorFromScalar)
def _move_first(op: Op, call: Call) -> list[Pattern]:
    return _move(call, [call.filled(0)])


@rule.register(basic.Join)
@rule.register(basic.MakeVector)
def _move_all(op: Op, call: Call) -> list[Pattern]:
    return _move(call, [call.filled(i) for i in range(len(call.values))])


@rule.register(CheckAndRaise)
def _checked(op: Op, call: Call) -> list[Pattern]:
    return [call.filled(0)]


def _varying_axes(op: Op, call: Call, start: int) -> list[int] | None:
    """Return the axes indexed by varying integers, or None for other varying indices."""
    entries = unflatten_index_variables(range(start, len(call.values)), op.idx_list)
    varying = {i for i in range(start, len(call.values)) if not call.fixed[i]}
    axes = [a for a, i in enumerate(entries) if not isinstance(i, slice) and i in varying]
    masked = any(np.asarray(x).dtype == bool for x in call.values[start:])
    return None if varying and (masked or len(axes) < len(varying)) else axes


@rule.register(AdvancedSubtensor)
def _gather(op: AdvancedSubtensor, call: Call) -> list[Pattern]:
    """A varying index reaches its whole axis, and its own dependence comes along."""
    axes = _varying_axes(op, call, 1)
    if axes is None:
        return _everything(call)
    source = call.filled(0).reduce(axes).broadcast(call.values[0].shape)
    parts = [source.moved(call.function(source.index, *call.values[1:]))]
    advanced = [a for a, i in enumerate(op.idx_list) if not isinstance(i, slice)]
    for pattern in filter(None, call.patterns[1:]):
        if pattern.index.ndim and advanced[-1] - advanced[0] >= len(advanced):
            return _everything(call)
        trailing = source.index.ndim - 1 - advanced[-1] if pattern.index.ndim else 0
        parts.append(pattern.moved(pattern.index[(..., *[None] * trailing)]))
    return [reduce(or_, parts)]


@rule.register(Subtensor)
def _index(op: Subtensor, call: Call) -> list[Pattern]:
    return _move_first(op, call) if all(call.fixed[1:]) else _gather(op, call)


@rule.register(IncSubtensor)
@rule.register(AdvancedIncSubtensor)
def _scatter(op: Op, call: Call) -> list[Pattern]:
    """An element depends on every update that can land on it."""
    target, update = call.filled(0), call.filled(1)
    if op.set_instead_of_inc and all(call.fixed[2:]):
        return _move(call, [target, update])
    axes = _varying_axes(op, call, 2)
    if axes is None:
        return _everything(call)
    at = positions(op, call.shapes[0], call.values[2:], call.node.inputs[2:])
    landed = update.collect(at, call.shapes[0]).reduce(axes)
    return [reduce(or_, [landed, *map(_whole, filter(None, call.patterns[2:]))], target)]
