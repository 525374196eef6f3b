"""Ops as NumPy functions that accept leading batch axes.

An array may have more axes than its variable. The extra ones come first and broadcast, so one
pass serves many draws and many tangents. An Op without a kernel runs its own `perform` in a loop.
"""

from collections.abc import Iterable, Sequence
from functools import singledispatch
from typing import Any, NamedTuple

import numpy as np
import pytensor.scalar as ps
from pytensor.compile.ops import TypeCastingOp
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor import basic
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.linalg.decomposition.cholesky import Cholesky
from pytensor.tensor.linalg.solvers.core import SolveBase
from pytensor.tensor.linalg.solvers.triangular import SolveTriangular
from pytensor.tensor.math import Dot
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape
from pytensor.tensor.subtensor import (
    AdvancedIncSubtensor,
    AdvancedSubtensor,
    IncSubtensor,
    Subtensor,
    unflatten_index_variables,
)

from pymc_ig.model.engine.scalars import Kernel, scalar_kernel, working_dtype

Shape_ = tuple[int, ...]


class Stream(NamedTuple):
    """The value of every random generator in a graph: each draw gets these batch axes."""

    rng: np.random.Generator
    batch: Shape_


def batch_shape(x: Any, v: Variable) -> Shape_:
    """Return the axes that `x` has beyond its variable's."""
    if isinstance(x, Stream):
        return x.batch
    return x.shape[: x.ndim - v.type.ndim] if isinstance(x, np.ndarray) else ()


def core_shape(x: Any, v: Variable) -> Shape_:
    """Return the shape of one batch member."""
    return np.shape(x)[len(batch_shape(x, v)) :]


def common_batch(xs: Iterable[Any], vs: Iterable[Variable]) -> Shape_:
    """Return the batch axes of several values, broadcast."""
    return np.broadcast_shapes(*map(batch_shape, xs, vs))


def spread(x: Any, v: Variable, batch: Shape_) -> np.ndarray:
    """Broadcast `x` to the given batch axes."""
    return np.broadcast_to(x, batch + core_shape(x, v))


def looped(function: Kernel, inputs: Sequence[Variable]) -> Kernel:
    """Lift a function of one batch member to batches."""

    def run(*args: Any) -> Any:
        batch = common_batch(args, inputs)
        if not batch:
            return function(*args)
        full = {
            i: spread(a, v, batch)
            for i, (a, v) in enumerate(zip(args, inputs, strict=True))
            if isinstance(a, np.ndarray) and batch_shape(a, v)
        }
        results = [
            function(*(full[i][(*at, ...)] if i in full else a for i, a in enumerate(args)))
            for at in np.ndindex(batch)
        ]

        def stack(parts: Sequence[Any]) -> np.ndarray:
            return np.array(parts).reshape(batch + np.shape(parts[0]))

        if isinstance(results[0], list):
            return [stack(parts) for parts in zip(*results, strict=True)]
        return stack(results)

    return run


def _performed(node: Apply) -> Kernel:
    def run(*args: Any) -> Any:
        storage: list[list[Any]] = [[None] for _ in node.outputs]
        node.op.perform(node, [np.asarray(a) if np.isscalar(a) else a for a in args], storage)
        return storage[0][0] if len(storage) == 1 else [cell[0] for cell in storage]

    return run


def _unless_batched(function: Kernel, node: Apply, start: int) -> Kernel:
    """Use `function` where the inputs from `start` on, shapes or slices, have no batch axes."""
    loop = looped(function, node.inputs)
    rest = node.inputs[start:]
    return lambda *args: (loop if any(map(batch_shape, args[start:], rest)) else function)(*args)


@singledispatch
def kernel(op: Op, node: Apply) -> Kernel:
    """Return the node as a function of arrays. Several outputs come back as a list."""
    return looped(_performed(node), node.inputs)


kernel.register(ps.ScalarOp, scalar_kernel)


@kernel.register(Elemwise)
def _elemwise(op: Elemwise, node: Apply) -> Kernel:
    if not isinstance(op.scalar_op, ps.Second):
        return scalar_kernel(op.scalar_op, node)
    like = node.inputs[0]
    return lambda x, y: np.broadcast_to(y, np.broadcast_shapes(core_shape(x, like), np.shape(y)))


@kernel.register(TypeCastingOp)
@kernel.register(SpecifyShape)
@kernel.register(basic.ScalarFromTensor)
@kernel.register(basic.TensorFromScalar)
@kernel.register(CheckAndRaise)
def _unchanged(op: Op, node: Apply) -> Kernel:
    return lambda x, *_: x


@kernel.register(Shape)
def _shape(op: Shape, node: Apply) -> Kernel:
    return lambda x: np.array(core_shape(x, node.inputs[0]), dtype="int64")


@kernel.register(Shape_i)
def _shape_i(op: Shape_i, node: Apply) -> Kernel:
    return lambda x: np.array(core_shape(x, node.inputs[0])[op.i], dtype="int64")


@kernel.register(DimShuffle)
def _dimshuffle(op: DimShuffle, node: Apply) -> Kernel:
    order = [*op.shuffle, *op.drop]
    index = (..., *(None if i == "x" else slice(None) for i in op.new_order), *[0] * len(op.drop))

    def run(x: np.ndarray) -> np.ndarray:
        extra = np.ndim(x) - len(order)
        return np.asarray(x).transpose([*range(extra), *(extra + i for i in order)])[index]

    return run


@kernel.register(CAReduce)
def _reduce(op: CAReduce, node: Apply) -> Kernel:
    ndim = node.inputs[0].type.ndim
    axes = tuple(a - ndim for a in (range(ndim) if op.axis is None else op.axis) if a < ndim)
    dtype = working_dtype(node.outputs[0].type.dtype)
    if not getattr(op.scalar_op, "nfunc_spec", None):
        return looped(_performed(node), node.inputs)
    return lambda x: op.ufunc.reduce(x, axis=axes, dtype=dtype)


@kernel.register(CumOp)
def _cumulative(op: CumOp, node: Apply) -> Kernel:
    function = np.cumsum if op.mode == "add" else np.cumprod
    return lambda x: function(x, axis=op.axis - node.inputs[0].type.ndim)


@kernel.register(Reshape)
def _reshape(op: Reshape, node: Apply) -> Kernel:
    def run(x: np.ndarray, shape: np.ndarray) -> np.ndarray:
        return np.reshape(x, (*batch_shape(x, node.inputs[0]), *shape))

    return _unless_batched(run, node, 1)


@kernel.register(basic.Alloc)
def _alloc(op: basic.Alloc, node: Apply) -> Kernel:
    def run(x: np.ndarray, *shape: np.ndarray) -> np.ndarray:
        batch, core = batch_shape(x, node.inputs[0]), core_shape(x, node.inputs[0])
        x = np.reshape(x, batch + (1,) * (len(shape) - len(core)) + core)
        return np.broadcast_to(x, (*batch, *map(int, shape)))

    return _unless_batched(run, node, 1)


@kernel.register(basic.AllocEmpty)
def _empty(op: basic.AllocEmpty, node: Apply) -> Kernel:
    dtype = working_dtype(op.dtype)
    return _unless_batched(lambda *shape: np.zeros(tuple(map(int, shape)), dtype), node, 0)


@kernel.register(basic.Join)
@kernel.register(basic.MakeVector)
def _join(op: Op, node: Apply) -> Kernel:
    def run(*parts: np.ndarray) -> np.ndarray:
        batch = common_batch(parts, node.inputs)
        full = [spread(x, v, batch) for x, v in zip(parts, node.inputs, strict=True)]
        if isinstance(op, basic.Join):
            return np.concatenate(full, axis=len(batch) + op.axis)
        return np.stack(full, axis=-1) if full else np.zeros(0, op.dtype)

    return run


@kernel.register(basic.Split)
def _split(op: basic.Split, node: Apply) -> Kernel:
    def run(x: np.ndarray, sizes: np.ndarray) -> Any:
        parts = np.split(x, np.cumsum(sizes[:-1]), axis=op.axis - node.inputs[0].type.ndim)
        return parts if len(parts) > 1 else parts[0]

    return _unless_batched(run, node, 1)


@kernel.register(basic.ExtractDiag)
def _diagonal(op: basic.ExtractDiag, node: Apply) -> Kernel:
    ndim = node.inputs[0].type.ndim
    return lambda x: x.diagonal(op.offset, op.axis1 - ndim, op.axis2 - ndim)


def _basic_index(op: Op, batch: Shape_, indices: Sequence[Any]) -> tuple[Any, ...]:
    index = unflatten_index_variables([int(i) for i in indices], op.idx_list)
    return (*[slice(None)] * len(batch), *index, ...)


@kernel.register(Subtensor)
def _subtensor(op: Subtensor, node: Apply) -> Kernel:
    def run(x: np.ndarray, *indices: Any) -> np.ndarray:
        return x[_basic_index(op, batch_shape(x, node.inputs[0]), indices)]

    return _unless_batched(run, node, 1)


def _align(y: Any, v: Variable, ndim: int) -> np.ndarray:
    """Pad the core axes of `y` on the left to `ndim`, behind its batch axes."""
    return np.reshape(y, batch_shape(y, v) + (1,) * (ndim - v.type.ndim) + core_shape(y, v))


@kernel.register(IncSubtensor)
def _inc_subtensor(op: IncSubtensor, node: Apply) -> Kernel:
    dtype = working_dtype(node.outputs[0].type.dtype)

    def run(x: np.ndarray, y: np.ndarray, *indices: Any) -> np.ndarray:
        batch = common_batch((x, y), node.inputs)
        out = spread(x, node.inputs[0], batch).astype(dtype, order="C")
        view = out[_basic_index(op, batch, indices)]
        y = _align(y, node.inputs[1], view.ndim - len(batch))
        view[...] = y if op.set_instead_of_inc else view + y
        return out

    return _unless_batched(run, node, 2)


def positions(op: Op, shape: Shape_, indices: Sequence[Any], vs: Sequence[Variable]) -> np.ndarray:
    """Return the flat positions that an advanced index selects, with the index's batch axes."""
    grid = np.arange(np.prod(shape, dtype=int)).reshape(shape)

    def select(*flat: Any) -> np.ndarray:
        return grid[unflatten_index_variables(flat, op.idx_list)]

    only_integers = not any(isinstance(i, slice) for i in op.idx_list) and all(
        v.type.dtype != "bool" for v in vs
    )
    if not only_integers:
        return looped(select, vs)(*indices)
    ndim = max(v.type.ndim for v in vs)
    return select(*(_align(i, v, ndim) for i, v in zip(indices, vs, strict=True)))


def _flat_offsets(batch: Shape_, size: int, ndim: int) -> np.ndarray:
    return size * np.arange(np.prod(batch, dtype=int)).reshape(batch + (1,) * ndim)


@kernel.register(AdvancedSubtensor)
def _gather(op: AdvancedSubtensor, node: Apply) -> Kernel:
    source, *vs = node.inputs
    ndim = node.outputs[0].type.ndim

    def run(x: np.ndarray, *indices: Any) -> np.ndarray:
        batch, core = batch_shape(x, source), core_shape(x, source)
        at = positions(op, core, indices, vs)
        flat = x.reshape(*batch, np.prod(core, dtype=int))
        if np.ndim(at) == ndim:
            return flat.take(at, axis=-1)
        return flat.take(at + _flat_offsets(batch, flat.shape[-1], ndim))

    return run


@kernel.register(AdvancedIncSubtensor)
def _scatter(op: AdvancedIncSubtensor, node: Apply) -> Kernel:
    target, update, *vs = node.inputs
    dtype = working_dtype(target.type.dtype)

    def run(x: np.ndarray, y: np.ndarray, *indices: Any) -> np.ndarray:
        batch, core = common_batch((x, y, *indices), node.inputs), core_shape(x, target)
        at = positions(op, core, indices, vs)
        ndim = np.ndim(at) - len(common_batch(indices, vs))
        at = at + _flat_offsets(batch, np.prod(core, dtype=int), ndim)
        y = np.broadcast_to(_align(y, update, ndim), at.shape)
        out = spread(x, target, batch).astype(dtype, order="C")
        if op.set_instead_of_inc:
            out.reshape(-1)[at] = y
        elif op.ignore_duplicates:
            out.reshape(-1)[at] += y
        else:
            np.add.at(out.reshape(-1), at.ravel(), y.ravel().astype(dtype, copy=False))
        return out

    return run


def _by_columns(function: Kernel, b: np.ndarray) -> np.ndarray:
    """Apply a linear map of columns to a batch of matrices in one call."""
    rows = np.swapaxes(b, -1, -2)
    flat = rows.reshape(np.prod(rows.shape[:-1], dtype=int), rows.shape[-1])
    out = function(flat)
    return np.swapaxes(out.reshape(*rows.shape[:-1], out.shape[-1]), -1, -2)


@kernel.register(Dot)
def _dot(op: Dot, node: Apply) -> Kernel:
    dtype = working_dtype(node.outputs[0].type.dtype)

    def run(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        a, b = np.asarray(a, dtype), np.asarray(b, dtype)
        if a.ndim == 2 and b.ndim > 2:
            return _by_columns(lambda rows: rows @ a.T, b)
        if b.ndim == 2 and a.ndim > 2:
            return _by_columns(lambda rows: rows @ b, a.mT).mT
        return a @ b

    return run


@kernel.register(Cholesky)
def _cholesky(op: Cholesky, node: Apply) -> Kernel:
    def run(a: np.ndarray) -> np.ndarray:
        try:
            return np.linalg.cholesky(np.asarray(a, float), upper=not op.lower)
        except np.linalg.LinAlgError:
            return looped(run, node.inputs)(a) if a.ndim > 2 else np.full(a.shape, np.nan)

    return run


@kernel.register(SolveBase)
def _solve(op: SolveBase, node: Apply) -> Kernel:
    solve = _performed(node)

    def inverse(a: np.ndarray) -> np.ndarray:
        eye = np.eye(a.shape[-1])
        if not isinstance(op, SolveTriangular) or op.unit_diagonal or len(eye) > 32:
            return looped(lambda one: solve(one, eye), node.inputs[:1])(a)
        out = np.zeros(a.shape)
        for i in range(len(eye))[:: 1 if op.lower else -1]:
            known = (a[..., i, None, :] @ out)[..., 0, :]
            out[..., i, :] = (eye[i] - known) / a[..., i, i, None]
        return out

    def run(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        a, b = np.asarray(a, float), np.asarray(b, float)
        b = b[..., None] if op.b_ndim == 1 else b
        if a.size == a.shape[-1] ** 2:
            out = _by_columns(lambda rows: solve(a.reshape(a.shape[-2:]), rows.T).T, b)
            out = out.reshape((1,) * (a.ndim - out.ndim) + out.shape)
        else:
            out = inverse(a) @ b
        return out[..., 0] if op.b_ndim == 1 else out

    return run


@kernel.register(Blockwise)
def _blockwise(op: Blockwise, node: Apply) -> Kernel:
    core = op._create_dummy_core_node(node.inputs)
    function = kernel(op.core_op, core)

    def run(*args: np.ndarray) -> Any:
        batch = common_batch(args, core.inputs)
        # Drop batch axes that are all of length one, so that kernels see a shared operand.
        result = function(
            *(
                a.reshape(core_shape(a, v)) if np.prod(batch_shape(a, v)) == 1 else a
                for a, v in zip(args, core.inputs, strict=True)
            )
        )
        if len(core.outputs) == 1:
            return spread(result, core.outputs[0], batch)
        return [spread(x, v, batch) for x, v in zip(result, core.outputs, strict=True)]

    return run


@kernel.register(RandomVariable)
def _random(op: RandomVariable, node: Apply) -> Kernel:
    def run(stream: Stream, size: Any, *params: np.ndarray) -> list[Any]:
        if size is None:
            shapes = map(core_shape, params, node.inputs[2:])
            size = np.broadcast_shapes(
                *(s[: len(s) - n] for s, n in zip(shapes, op.ndims_params, strict=True))
            )
        draws = op.rng_fn(stream.rng, *params, (*stream.batch, *map(int, size)))
        return [stream, np.asarray(draws, working_dtype(op.dtype))]

    return run
