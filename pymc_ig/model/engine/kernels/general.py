"""Kernels for elementwise Ops, reductions and Ops that wrap others."""

from typing import Any

import numpy as np
import pytensor.scalar as ps
from pytensor.compile.ops import TypeCastingOp
from pytensor.conditional.op import IfElse
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor import basic
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, Elemwise
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.shape import SpecifyShape

from pymc_ig.model.engine.kernels.batch import (
    batch_shape,
    common_batch,
    core_shape,
    kernel,
    looped,
    performed,
    spread,
)
from pymc_ig.model.engine.scalars import Kernel, scalar_kernel, working_dtype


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


@kernel.register(IfElse)
def _if_else(op: IfElse, node: Apply) -> Kernel:
    def run(condition: np.ndarray, *branches: np.ndarray) -> Any:
        taken = list(branches[: op.n_outs] if condition else branches[op.n_outs :])
        return taken if op.n_outs > 1 else taken[0]

    loop = looped(run, node.inputs)
    return lambda condition, *branches: (loop if np.ndim(condition) else run)(condition, *branches)


@kernel.register(CAReduce)
def _reduce(op: CAReduce, node: Apply) -> Kernel:
    ndim = node.inputs[0].type.ndim
    axes = tuple(a - ndim for a in (range(ndim) if op.axis is None else op.axis) if a < ndim)
    dtype = working_dtype(node.outputs[0].type.dtype)
    if not getattr(op.scalar_op, "nfunc_spec", None):
        return looped(performed(node), node.inputs)
    return lambda x: op.ufunc.reduce(x, axis=axes, dtype=dtype)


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


kernel.register(ps.ScalarOp, scalar_kernel)
