"""PyTensor's derivatives, with the Ops repaired for which they are wrong or missing."""

from collections.abc import Callable, Sequence

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.distributions.dist_math import I1e
from pymc.ode import DifferentialEquation
from pytensor import config, gradient
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op
from pytensor.graph.traversal import toposort
from pytensor.graph.utils import MethodNotDefined
from pytensor.scalar import math as psm
from pytensor.scan.op import Scan
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.math import Prod
from pytensor.tensor.subtensor import AdvancedIncSubtensor

from pymc_ig.errors import NotDefinedError
from pymc_ig.model.engine.rewrite import (
    clone,
    depends,
    downstream,
    free_inputs,
    is_float,
    rebuild,
    scalar_op,
)

_SHAPE_ARGUMENTS = {psm.GammaInc: (0,), psm.GammaIncC: (0,), psm.BetaInc: (0, 1)}
_BENT = gradient.DisconnectedGrad | gradient.ZeroGrad | gradient.GradClip | gradient.GradScale
_NO_GRADIENT = (NotImplementedError, MethodNotDefined, gradient.NullTypeGradError)


class NoGradientError(NotDefinedError):
    """An Op between the parameters and a density has no derivative."""


class _Held(gradient.DisconnectedGrad):
    """Marks what our own formulas hold constant."""


held = _Held()


def true_derivatives(node: Apply) -> Sequence[Variable] | None:
    """Undo what a user has done to cut or bend a gradient: information needs the density's own."""
    if not _is_bent(op := node.op):
        return None
    if not isinstance(op, Scan):
        return node.inputs
    loop = Scan(op.inner_inputs, rebuild(op.inner_outputs, visit=true_derivatives), op.info)
    return Apply(loop, node.inputs, [out.clone() for out in node.outputs]).outputs


def _is_bent(op: Op) -> bool:
    if isinstance(op, Scan):
        return op.truncate_gradient != -1 or any(_is_bent(n.op) for n in toposort(op.inner_outputs))
    return isinstance(op, _BENT) and not isinstance(op, _Held)


def _shape_arguments(node: Apply, wrt: Sequence[Variable]) -> list[int]:
    arguments = _SHAPE_ARGUMENTS.get(type(scalar_op(node)), ())
    return [i for i in arguments if depends([node.inputs[i]], wrt)]


def uses_differences(outputs: Sequence[Variable], wrt: Sequence[Variable]) -> bool:
    """Say whether a derivative of the outputs is numerical rather than exact."""
    return any(_shape_arguments(node, wrt) for node in toposort(outputs))


def _interpolate(function: Callable, inputs: list[Variable], arguments: list[int]) -> Variable:
    """Return `function(*inputs)` to second order in each argument, from five nearby points."""
    if not arguments:
        return function(*inputs)
    i, *rest = arguments
    centre = held(inputs[i])
    step = 2e-3 * pt.minimum(centre, pt.sqrt(centre))
    t = (inputs[i] - centre) / step
    offsets = np.arange(-2, 3).reshape(5, *[1] * max(v.ndim for v in inputs))
    near = _interpolate(function, [*inputs[:i], centre + offsets * step, *inputs[i + 1 :]], rest)
    a, b, c, d, e = (near[j] for j in range(5))
    slope = (8 * (d - b) - (e - a)) / 12
    curvature = (16 * (d + b) - (e + a) - 30 * c) / 12
    return c + t * (slope + t * curvature / 2)


def open_special_cases(outputs: Sequence[Variable], wrt: Sequence[Variable]) -> list[Variable]:
    """Take the general branch of `switch(x == c, special, general)` where the two are equal.

    Beta's density has such a case at α = 1: its value is right, and its derivative is lost.
    """

    def visit(node: Apply) -> list[Variable] | None:
        if not isinstance(scalar_op(node), ps.Switch):
            return None
        test, special, general = node.inputs
        if not isinstance(scalar_op(test.owner), ps.EQ) or free_inputs([special]):
            return None
        if not depends([test], wrt):
            return None
        return [node.op(test & pt.neq(special, general), special, general)]

    return rebuild(outputs, visit=visit)


def _repair(outputs: Sequence[Variable], wrt: Sequence[Variable]) -> list[Variable]:
    def visit(node: Apply) -> list[Variable] | None:
        op = node.op
        if arguments := _shape_arguments(node, wrt):
            # PyTensor's series for these are slow and have no second derivative.
            return [_interpolate(op, list(node.inputs), arguments)]
        if not is_float(node.outputs[0]):
            return None
        if isinstance(scalar_op(node), I1e):  # in the score of VonMises and Rice
            return [pt.ive(1, node.inputs[0])]
        if isinstance(op, DifferentialEquation):  # its gradient ignores its sensitivities' own
            return [node.outputs[0], gradient.undefined_grad(clone(node, node.inputs).outputs[1])]
        if isinstance(op, AdvancedIncSubtensor) and op.set_instead_of_inc:
            # PyTensor credits overwritten values; a gather credits the last one only.
            x, y, *indices = node.inputs
            labels = [pt.arange(v.size).reshape(v.shape, ndim=v.ndim) for v in (x, y)]
            source = op(labels[0], labels[1] + x.size, *indices)
            out = pt.concatenate([x.ravel(), y.ravel().astype(x.dtype)])[source]
            return [pt.specify_shape(out, node.outputs[0].type.shape)]
        if isinstance(op, Prod) or (isinstance(op, CumOp) and op.mode == "mul"):
            # Their derivatives divide by each factor, and Prod's way round a zero has no second.
            (x,) = node.inputs
            plain = Prod(axis=op.axis, no_zeros_in_input=True) if isinstance(op, Prod) else op
            return [plain(x + 1e-9 * pt.eq(x, 0))]
        return None

    # Without the copies, PyTensor drops terms where one output depends on another.
    return [out.copy() for out in rebuild(outputs, visit=visit)]


def _culprit(outputs: Sequence[Variable], wrt: Sequence[Variable]) -> str:
    varying = downstream(outputs, wrt)
    for node in toposort(outputs):
        if varying.isdisjoint(node.inputs) or not is_float(node.outputs[0]):
            continue
        inputs = {v: v.type() for v in node.inputs if v in varying and is_float(v)}
        try:
            total = rebuild(node.outputs[:1], inputs)[0].sum()
            gradient.grad(total, list(inputs.values()), disconnected_inputs="ignore")
        except _NO_GRADIENT:
            sources = [str(v.name) for v in wrt if v.name and depends(node.inputs, [v])]
            return f"The Op {node.op}" + (f", applied to {', '.join(sources)}," if sources else "")
    return "An Op in the model"


def pullback(
    outputs: Sequence[Variable], wrt: Sequence[Variable], cotangents: Sequence[Variable]
) -> list[Variable]:
    """Return the gradient of Σ cotangent · output, the cotangents held constant."""
    varying = downstream(outputs, wrt)
    live = [i for i, out in enumerate(outputs) if out in varying and is_float(out)]
    if not live:
        return [pt.zeros_like(v) for v in wrt]
    try:
        with config.change_flags(traceback__limit=0):  # a tenth of the time
            return gradient.pullback(
                _repair([outputs[i] for i in live], wrt),
                list(wrt),
                [cotangents[i] for i in live],
                disconnected_inputs="ignore",
            )
    except _NO_GRADIENT as error:
        raise NoGradientError(
            f"{_culprit(outputs, wrt)} has no gradient, and information is made of gradients. "
            "Give the Op a `pullback` method, or write that step with PyTensor operations."
        ) from error


def grad(terms: Sequence[Variable], wrt: Sequence[Variable]) -> list[Variable]:
    """Return the gradient of the sum of all elements of the terms."""
    return pullback(terms, wrt, [held(pt.ones_like(t)) for t in terms])


def pushforward(
    outputs: Sequence[Variable], wrt: Sequence[Variable], tangents: Sequence[Variable]
) -> list[Variable]:
    """Return the outputs' derivatives along the tangents, by transposing the pullback."""
    cotangents = [pt.tensor(dtype="float64", shape=out.type.shape) for out in outputs]
    results = pullback(pullback(outputs, wrt, cotangents), cotangents, tangents)
    zeros = [pt.zeros_like(out, dtype="float64") for out in outputs]
    return rebuild(results, dict(zip(cotangents, zeros, strict=True)))
