"""Kernels for elementwise Ops, reductions and Ops that wrap others."""

from functools import reduce
from math import prod
from typing import Any

import numpy as np
import pytensor.scalar as ps
from pytensor.compile.ops import TypeCastingOp
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.tensor import basic
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, Elemwise
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.shape import SpecifyShape

from pymc_ig.engine.kernels.dispatch import (
    Diverged,
    batch_shape,
    broadcast,
    common_batch,
    core_shape,
    kernel,
    looped,
    performed,
    spread,
)
from pymc_ig.engine.kernels.scalars import Kernel, scalar_kernel, working_dtype

_SHORT = 24  # elements of a last axis, below which NumPy's loops cost more than their arithmetic


@kernel.register(Elemwise)
def _elemwise(op: Elemwise, node: Apply) -> Kernel:
    if not isinstance(op.scalar_op, ps.Second):
        return scalar_kernel(op.scalar_op, node)
    like = node.inputs[0]

    def fill(x: Any, y: Any) -> np.ndarray:  # y in the shape of x, without x's batch axes
        core, shape = core_shape(x, like), np.shape(y)
        same = shape[len(shape) - len(core) :] == core
        return broadcast(y, shape if same else np.broadcast_shapes(core, shape))

    return fill


@kernel.register(TypeCastingOp)
@kernel.register(SpecifyShape)
@kernel.register(basic.ScalarFromTensor)
@kernel.register(basic.TensorFromScalar)
def _unchanged(op: Op, node: Apply) -> Kernel:
    return lambda x, *_: x


@kernel.register(CAReduce)
def _reduce(op: CAReduce, node: Apply) -> Kernel:
    ndim = node.inputs[0].type.ndim
    named = range(ndim) if op.axis is None else op.axis
    axes = tuple(a - ndim for a in named if a < ndim)
    dtype = working_dtype(node.outputs[0].type.dtype)
    if not getattr(op.scalar_op, "nfunc_spec", None):
        return looped(performed(node), node.inputs)
    ufunc = op.ufunc
    start = {"initial": op.initial_value(dtype)} if getattr(op, "initial", False) else {}

    def run(x: np.ndarray) -> np.ndarray:
        if np.size(x) > 2000 and x.dtype == dtype and x.shape[-1] < _SHORT and axes:
            if ufunc is np.add and dtype.kind == "f" and x.flags.c_contiguous:
                return _sum(x, axes)
            if axes == (-1,) and 1 < x.shape[-1] <= 8:
                return reduce(ufunc, np.moveaxis(x, -1, 0))
        return ufunc.reduce(x, axis=axes, dtype=dtype, **start)

    return run


def _sum(x: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    """Sum by BLAS, a run of neighbouring axes at a time."""
    axes = tuple(sorted(a % x.ndim for a in axes))
    n = next((i for i in range(1, len(axes)) if axes[i] > axes[0] + i), len(axes))
    before, after = x.shape[: axes[0]], x.shape[axes[0] + n :]
    x = x.reshape(prod(before), -1, prod(after))
    ones = np.ones(x.shape[1])
    out = (x[..., 0] @ ones if x.shape[2] == 1 else ones @ x).reshape(before + after)
    return _sum(out, tuple(a - n for a in axes[n:])) if axes[n:] else out


@kernel.register(CumOp)
def _cumulative(op: CumOp, node: Apply) -> Kernel:
    function = np.cumsum if op.mode == "add" else np.cumprod
    return lambda x: function(x, axis=op.axis - node.inputs[0].type.ndim)


@kernel.register(Blockwise)
def _blockwise(op: Blockwise, node: Apply) -> Kernel:
    core = op._create_dummy_core_node(node.inputs)
    function = kernel(op.core_op, core)

    def run(*args: np.ndarray) -> Any:
        batch = common_batch(args, core.inputs)
        # Drop batch axes that are all of length one, so that kernels see a shared operand.
        operands = [
            a.reshape(core_shape(a, v)) if prod(batch_shape(a, v)) == 1 else a
            for a, v in zip(args, core.inputs, strict=True)
        ]
        try:
            result = function(*operands)
        except Diverged as diverged:  # the last axes of its keys are the Blockwise's own
            outer = diverged.keys.shape[: -op.batch_ndim(node) or None]
            raise Diverged(diverged.keys.reshape(*outer, -1)[..., 0]) from None
        if len(core.outputs) == 1:
            return spread(result, core.outputs[0], batch)
        return [spread(x, v, batch) for x, v in zip(result, core.outputs, strict=True)]

    return run


kernel.register(ps.ScalarOp, scalar_kernel)
