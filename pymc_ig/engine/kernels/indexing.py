"""Kernels for reading and writing at indices."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op
from pytensor.tensor.subtensor import (
    AdvancedIncSubtensor,
    AdvancedSubtensor,
    IncSubtensor,
    Subtensor,
    unflatten_index_variables,
)

from pymc_ig.engine.kernels.dispatch import (
    Dims,
    batch_shape,
    broadcast,
    common_batch,
    core_shape,
    kernel,
    looped,
    spread,
    unless_batched,
)
from pymc_ig.engine.kernels.scalars import Kernel, working_dtype
from pymc_ig.engine.queries import free_inputs


def _basic_index(op: Op, batch: Dims, indices: Sequence[Any]) -> tuple[Any, ...]:
    index = unflatten_index_variables([int(i) for i in indices], op.idx_list)
    return (*[slice(None)] * len(batch), *index, ...)


@kernel.register(Subtensor)
def _subtensor(op: Subtensor, node: Apply) -> Kernel:
    def run(x: np.ndarray, *indices: Any) -> np.ndarray:
        return x[_basic_index(op, batch_shape(x, node.inputs[0]), indices)]

    return unless_batched(run, node, 1)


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

    return unless_batched(run, node, 2)


def positions(op: Op, shape: Dims, indices: Sequence[Any], vs: Sequence[Variable]) -> np.ndarray:
    """Return the flat positions that an advanced index selects, with the index's batch axes."""
    grid = np.arange(prod(shape)).reshape(shape)

    def select(*flat: Any) -> np.ndarray:
        return grid[unflatten_index_variables(flat, op.idx_list)]

    only_integers = not any(isinstance(i, slice) for i in op.idx_list) and all(
        v.type.dtype != "bool" for v in vs
    )
    if not only_integers:
        return looped(select, vs)(*indices)
    ndim = max((v.type.ndim for v in vs), default=0)
    return select(*(_align(i, v, ndim) for i, v in zip(indices, vs, strict=True)))


def _locator(op: Op, vs: Sequence[Variable]) -> Kernel:
    """Return `positions` for one node, computed only once where the indices are constant."""
    constant, known = not free_inputs(vs), dict[Dims, np.ndarray]()

    def locate(shape: Dims, indices: Sequence[Any]) -> np.ndarray:
        if not constant:
            return positions(op, shape, indices, vs)
        if shape not in known:
            known[shape] = positions(op, shape, indices, vs)
        return known[shape]

    return locate


def _flat_offsets(batch: Dims, size: int, ndim: int) -> np.ndarray:
    return size * np.arange(prod(batch)).reshape(batch + (1,) * ndim)


@kernel.register(AdvancedSubtensor)
def _gather(op: AdvancedSubtensor, node: Apply) -> Kernel:
    source, *vs = node.inputs
    locate = _locator(op, vs)
    ndim = node.outputs[0].type.ndim

    def run(x: np.ndarray, *indices: Any) -> np.ndarray:
        batch, core = batch_shape(x, source), core_shape(x, source)
        at = locate(core, indices)
        flat = x.reshape(*batch, prod(core))
        if np.ndim(at) == ndim:
            return flat.take(at, axis=-1)
        return flat.take(at + _flat_offsets(batch, flat.shape[-1], ndim))

    return run


@kernel.register(AdvancedIncSubtensor)
def _scatter(op: AdvancedIncSubtensor, node: Apply) -> Kernel:
    target, update, *vs = node.inputs
    locate = _locator(op, vs)
    dtype = working_dtype(target.type.dtype)

    def run(x: np.ndarray, y: np.ndarray, *indices: Any) -> np.ndarray:
        batch, core = common_batch((x, y, *indices), node.inputs), core_shape(x, target)
        at = locate(core, indices)
        ndim = np.ndim(at) - len(common_batch(indices, vs))
        at = at + _flat_offsets(batch, prod(core), ndim)
        y = broadcast(_align(y, update, ndim), at.shape)
        out = spread(x, target, batch).astype(dtype, order="C")
        if op.set_instead_of_inc:
            out.reshape(-1)[at] = y
        elif op.ignore_duplicates:
            out.reshape(-1)[at] += y
        else:
            np.add.at(out.reshape(-1), at.ravel(), y.ravel().astype(dtype, copy=False))
        return out

    return run
