"""Kernels for Ops that read or change shapes."""

from typing import Any

import numpy as np
from pytensor.graph.basic import Apply
from pytensor.tensor import basic
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.shape import Reshape, Shape, Shape_i

from pymc_ig.engine.kernels.dispatch import (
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

    if order == sorted(order) and not op.drop:
        return lambda x: np.asarray(x)[index]

    def run(x: np.ndarray) -> np.ndarray:
        extra = np.ndim(x) - len(order)
        return np.asarray(x).transpose([*range(extra), *(extra + i for i in order)])[index]

    return run


@kernel.register(Reshape)
def _reshape(op: Reshape, node: Apply) -> Kernel:
    def run(x: np.ndarray, shape: np.ndarray) -> np.ndarray:
        return np.reshape(x, (*batch_shape(x, node.inputs[0]), *shape))

    return unless_batched(run, node, 1)


@kernel.register(basic.Alloc)
def _alloc(op: basic.Alloc, node: Apply) -> Kernel:
    def run(x: np.ndarray, *shape: np.ndarray) -> np.ndarray:
        batch, core = batch_shape(x, node.inputs[0]), core_shape(x, node.inputs[0])
        x = np.reshape(x, batch + (1,) * (len(shape) - len(core)) + core)
        return broadcast(x, (*batch, *map(int, shape)))

    return unless_batched(run, node, 1)


@kernel.register(basic.AllocEmpty)
def _empty(op: basic.AllocEmpty, node: Apply) -> Kernel:
    dtype = working_dtype(op.dtype)
    return unless_batched(lambda *shape: np.zeros(tuple(map(int, shape)), dtype), node, 0)


@kernel.register(basic.ARange)
def _arange(op: basic.ARange, node: Apply) -> Kernel:
    def one(*ends: Any) -> np.ndarray:
        return np.arange(*(np.ravel(x)[0] for x in ends), dtype=working_dtype(op.dtype))

    loop = looped(one, node.inputs)
    return lambda *ends: (loop if any(np.ptp(x) for x in ends) else one)(*ends)


@kernel.register(basic.MakeVector)
def _vector(op: basic.MakeVector, node: Apply) -> Kernel:
    dtype = working_dtype(op.dtype)

    def run(*parts: np.ndarray) -> np.ndarray:
        out = np.empty((*common_batch(parts, node.inputs), len(parts)), dtype)
        for i, x in enumerate(parts):
            out[..., i] = x
        return out

    return run


@kernel.register(basic.Join)
def _join(op: basic.Join, node: Apply) -> Kernel:
    def run(*parts: np.ndarray) -> np.ndarray:
        batch = common_batch(parts, node.inputs)
        full = [spread(x, v, batch) for x, v in zip(parts, node.inputs, strict=True)]
        return np.concatenate(full, axis=len(batch) + op.axis)

    return run


@kernel.register(basic.Split)
def _split(op: basic.Split, node: Apply) -> Kernel:
    def run(x: np.ndarray, sizes: np.ndarray) -> Any:
        parts = np.split(x, np.cumsum(sizes[:-1]), axis=op.axis - node.inputs[0].type.ndim)
        return parts if len(parts) > 1 else parts[0]

    return unless_batched(run, node, 1)


@kernel.register(basic.ExtractDiag)
def _diagonal(op: basic.ExtractDiag, node: Apply) -> Kernel:
    ndim = node.inputs[0].type.ndim
    return lambda x: x.diagonal(op.offset, op.axis1 - ndim, op.axis2 - ndim)
