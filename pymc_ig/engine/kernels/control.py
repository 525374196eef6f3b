"""Kernels for branches and assertions."""

from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np
from pymc.logprob.utils import CheckParameterValue
from pytensor.conditional.op import IfElse
from pytensor.graph.basic import Apply
from pytensor.raise_op import CheckAndRaise

from pymc_ig.engine.kernels.dispatch import Diverged, agreed, core_shape, kernel
from pymc_ig.engine.kernels.scalars import Kernel
from pymc_ig.engine.queries import is_float

# Set while a graph runs at a point that the user gave, and not at one that a search tries.
at_users_point: ContextVar[bool] = ContextVar("at_users_point", default=False)


class FailedAssertionError(ValueError):
    """An `Assert` in the model is false."""


@dataclass
class Failure:
    """The value of a step that raised inside a branch. It matters only if that branch is taken."""

    error: Exception


def deferring(function: Kernel, node: Apply) -> Kernel:
    """Wrap a kernel inside a branch, so that it returns a `Failure` where it would raise."""

    def failed(failure: Failure) -> Any:
        return failure if len(node.outputs) == 1 else [failure] * len(node.outputs)

    def run(*args: Any) -> Any:
        needed = args[:1] if isinstance(node.op, IfElse) else args
        for x in needed:
            if isinstance(x, Failure):
                return failed(x)
        try:
            return function(*args)
        except Diverged:
            raise
        except Exception as error:
            return failed(Failure(error))

    return run


@kernel.register(IfElse)
def _if_else(op: IfElse, node: Apply) -> Kernel:
    def choose(condition: np.ndarray, x: Any, y: Any, v: Any) -> Any:
        arrays = all(isinstance(side, np.ndarray | np.generic) for side in (x, y))
        if condition.ndim and arrays and core_shape(x, v) == core_shape(y, v):
            return np.where(condition[(..., *[None] * v.type.ndim)], x, y)
        taken = x if agreed(condition) else y
        if isinstance(taken, Failure):
            raise taken.error
        return taken

    def run(condition: Any, *branches: Any) -> Any:
        sides = zip(branches[: op.n_outs], branches[op.n_outs :], node.outputs, strict=True)
        taken = [choose(np.asarray(condition, bool), *side) for side in sides]
        return taken if op.n_outs > 1 else taken[0]

    return run


@kernel.register(CheckAndRaise)
def _assertion(op: CheckAndRaise, node: Apply) -> Kernel:
    """Raise at the user's point. Elsewhere give NaN, so that a search or a draw steps back."""
    (out,) = node.outputs

    def run(x: Any, *conditions: Any) -> Any:
        holds = np.logical_and.reduce(np.broadcast_arrays(*conditions))
        if holds.all():
            return x
        if is_float(out) and (holds.ndim or not at_users_point.get()):
            return np.where(holds[(..., *[None] * out.type.ndim)], x, np.nan)
        raise FailedAssertionError(
            f"An assertion in the model fails at this point: {op.msg.strip()!r}. "
            "Choose values at which it holds."
        )

    return run


@kernel.register(CheckParameterValue)
def _parameter_check(op: CheckParameterValue, node: Apply) -> Kernel:
    """Skip the check: the reading keeps it in the factor's `checks`, element by element."""
    return lambda x, *_: x
