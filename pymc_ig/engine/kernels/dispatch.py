"""Batch axes, and the loop that runs any Op over them."""

from collections.abc import Iterable, Sequence
from functools import singledispatch
from typing import Any, NamedTuple

import numpy as np
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op
from scipy import sparse

from pymc_ig.engine.kernels.scalars import Kernel

Dims = tuple[int, ...]


class Stream(NamedTuple):
    """The value of every random generator in a graph: each draw gets these batch axes."""

    rng: np.random.Generator
    batch: Dims


class Diverged(ValueError):
    """Members of a batch differ in a shape or in control flow. Those with equal `keys` agree."""

    def __init__(self, keys: Any) -> None:
        super().__init__(
            "A quantity has a different shape at different draws. Keep its shape with pt.where."
        )
        self.keys = np.asarray(keys)


def agreed(x: Any) -> Any:
    """Return the value of a scalar that all members of its batch must share."""
    if not np.ndim(x):
        return x
    if (x != x.flat[0]).any():
        raise Diverged(x)
    return x.flat[0]


def batch_shape(x: Any, v: Variable) -> Dims:
    """Return the axes that `x` has beyond its variable's."""
    if isinstance(x, Stream):
        return x.batch
    return x.shape[: x.ndim - v.type.ndim] if isinstance(x, np.ndarray) else ()


def core_shape(x: Any, v: Variable) -> Dims:
    """Return the shape of one batch member."""
    return np.shape(x)[len(batch_shape(x, v)) :]


def common_batch(xs: Iterable[Any], vs: Iterable[Variable]) -> Dims:
    """Return the batch axes of several values, broadcast."""
    shapes = set(map(batch_shape, xs, vs)) - {()}
    return np.broadcast_shapes(*shapes) if len(shapes) > 1 else next(iter(shapes), ())


def broadcast(x: Any, shape: Dims) -> np.ndarray:
    """Return `np.broadcast_to`, without its cost where there is nothing to do."""
    return x if isinstance(x, np.ndarray) and x.shape == shape else np.broadcast_to(x, shape)


def spread(x: Any, v: Variable, batch: Dims) -> np.ndarray:
    """Broadcast `x` to the given batch axes."""
    return broadcast(x, batch + core_shape(x, v))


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
        if isinstance(results[0], list):
            return [_stack(parts, batch) for parts in zip(*results, strict=True)]
        return _stack(results, batch)

    return run


def _stack(parts: Sequence[Any], batch: Dims) -> Any:
    """Join the results of the members, which must be arrays of one shape."""
    if sparse.issparse(parts[0]):
        if len(parts) > 1:
            raise Diverged(np.arange(len(parts)).reshape(batch))
        return parts[0]
    labels: dict[Dims, int] = {}
    keys = [labels.setdefault(np.shape(x), len(labels)) for x in parts]
    if len(labels) > 1:
        raise Diverged(np.reshape(keys, batch))
    return np.array(parts).reshape(batch + np.shape(parts[0]))


def performed(node: Apply) -> Kernel:
    """Return the Op's own implementation, for one batch member."""

    def run(*args: Any) -> Any:
        storage: list[list[Any]] = [[None] for _ in node.outputs]
        node.op.perform(node, [np.asarray(a) if np.isscalar(a) else a for a in args], storage)
        return storage[0][0] if len(storage) == 1 else [cell[0] for cell in storage]

    return run


def unless_batched(function: Kernel, node: Apply, start: int) -> Kernel:
    """Use `function` where the inputs from `start` on, shapes or slices, have no batch axes."""
    loop = looped(function, node.inputs)
    rest = node.inputs[start:]
    return lambda *args: (loop if any(map(batch_shape, args[start:], rest)) else function)(*args)


@singledispatch
def kernel(op: Op, node: Apply) -> Kernel:
    """Return the node as a function of arrays. Several outputs come back as a list."""
    return looped(performed(node), node.inputs)
