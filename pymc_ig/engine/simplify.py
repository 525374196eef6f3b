"""Rewrites of common densities that PyTensor misses, for speed or for accuracy."""

from collections.abc import Callable, Sequence

import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Constant, Variable

from pymc_ig.engine.queries import free_inputs, scalar_op
from pymc_ig.engine.rewrite import rebuild


def _shared_branches(test: Variable, a: Variable, b: Variable) -> Variable | None:
    """Turn a Bernoulli's switch(c, f(a), f(b)) into f(switch(c, a, b))."""
    op = scalar_op(a.owner)
    if isinstance(op, ps.Neg) and a.owner.inputs[0] is b and not free_inputs([test]):
        return b * pt.switch(test, -1, 1).astype(b.type.dtype)
    if not (isinstance(op, ps.Neg | ps.Softplus) and op == scalar_op(b.owner)):
        return None
    (x,), (y,) = a.owner.inputs, b.owner.inputs
    inner = _shared_branches(test, x, y)
    return a.owner.op(pt.switch(test, x, y) if inner is None else inner)


def _twice(x: Variable) -> Variable | None:
    """In a censored density two log1mexp undo each other."""
    return x.owner.inputs[0] if isinstance(scalar_op(x.owner), ps.Log1mexp) else None


def _log_of_rest(x: Variable) -> Variable | None:
    """Take log1p(−sigmoid(u)) from u, since the sigmoid rounds to 1."""
    if not isinstance(scalar_op(x.owner), ps.Neg | ps.Mul):
        return None
    *factors, last = x.owner.inputs
    minus = all(isinstance(c, Constant) and (c.data == -1).all() for c in factors)
    negated = minus and len(factors) == isinstance(scalar_op(x.owner), ps.Mul)
    if negated and isinstance(scalar_op(last.owner), ps.Sigmoid):
        return -pt.softplus(last.owner.inputs[0])
    return None


_RULES: dict[type, Callable[..., Variable | None]] = {
    ps.Switch: _shared_branches,
    ps.Log1mexp: _twice,
    ps.Log1p: _log_of_rest,
}


def simplify(outputs: Sequence[Variable]) -> list[Variable]:
    """Apply these rules throughout."""

    def visit(node: Apply) -> list[Variable] | None:
        rule, out = _RULES.get(type(scalar_op(node))), node.outputs[0]
        simpler = rule(*node.inputs) if rule else None
        if simpler is None or simpler.type.dtype != out.type.dtype:
            return None
        return (
            [out.type.filter_variable(simpler)]
            if simpler.broadcastable == out.broadcastable
            else None
        )

    return rebuild(outputs, visit=visit)
