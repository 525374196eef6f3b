"""Gradients, pullbacks and pushforwards, from PyTensor's rules on a repaired graph."""

from collections.abc import Sequence

import pytensor.tensor as pt
from pytensor import gradient
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import toposort
from pytensor.graph.utils import MethodNotDefined

from pymc_ig.core.errors import NotDefinedError
from pymc_ig.engine.derivatives.repairs import repaired
from pymc_ig.engine.queries import depends, downstream, is_complex, is_float
from pymc_ig.engine.rewrite import held, rebuild

_NO_GRADIENT = (NotImplementedError, MethodNotDefined, gradient.NullTypeGradError)


class NoGradientError(NotDefinedError):
    """An Op between the parameters and a density has no derivative."""


def described(node: Apply, wrt: Sequence[Variable]) -> str:
    """Name an Op and the variables to which it is applied, as the subject of a sentence."""
    sources = [str(v.name) for v in wrt if v.name and depends(node.inputs, [v])]
    return f"The Op {node.op}" + (f", applied to {', '.join(sources)}," if sources else "")


def require_real(
    outputs: Sequence[Variable], wrt: Sequence[Variable], varying: set[Variable]
) -> None:
    """Refuse to differentiate through complex numbers, for which PyTensor's rules are unsound."""
    if any(map(is_complex, varying)):
        node = next(
            n for n in toposort(outputs) if n.outputs[0] in varying and is_complex(n.outputs[0])
        )
        raise NoGradientError(
            f"{described(node, wrt)} gives complex values, and PyTensor has no reliable gradient "
            "through them. Write the real and imaginary parts as two real arrays."
        )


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
            return described(node, wrt)
    return "An Op in the model"


def pullback(
    outputs: Sequence[Variable], wrt: Sequence[Variable], cotangents: Sequence[Variable]
) -> list[Variable]:
    """Return the gradient of Σ cotangent · output, the cotangents held constant."""
    varying = downstream(outputs, wrt)
    require_real(outputs, wrt, varying)
    live = [i for i, out in enumerate(outputs) if out in varying and is_float(out)]
    if not live:
        return [pt.zeros_like(v) for v in wrt]
    try:
        return gradient.pullback(
            # Without the copies, PyTensor drops terms where one output depends on another.
            [out.copy() for out in repaired([outputs[i] for i in live], wrt)],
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
