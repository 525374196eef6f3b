"""Run a batch in parts where its members differ in a shape or in control flow."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pytensor.graph.basic import Variable

from pymc_ig.engine.kernels import Diverged, Stream, batch_shape, core_shape
from pymc_ig.engine.kernels.scalars import Kernel


def run_apart(
    function: Kernel,
    args: Sequence[Any],
    inputs: Sequence[Variable],
    outputs: Sequence[Variable],
    diverged: Diverged,
) -> list[Any]:
    """Call `function` on each group of members that agreed, and join the results.

    The batch is split along one axis. `function` splits a group again if that diverges.
    """
    keys = diverged.keys
    axes = [a for a in range(-keys.ndim, 0) if (keys != keys.take([0], axis=a)).any()]
    # To draw again would favour the draws that agree, so the caller must start afresh.
    if not axes or any(isinstance(x, Stream) for x in args):
        raise diverged
    axis, size = axes[0], keys.shape[axes[0]]
    labels = np.unique(np.moveaxis(keys, axis, 0).reshape(size, -1), axis=0, return_inverse=True)[1]
    order = np.argsort(labels, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)
    results = [
        function(*(_take(x, v, group, axis) for x, v in zip(args, inputs, strict=True)))
        for group in groups
    ]
    return [
        _join(parts, v, groups, labels, axis)
        for parts, v in zip(zip(*results, strict=True), outputs, strict=True)
    ]


def _take(x: Any, v: Variable, group: np.ndarray, axis: int) -> Any:
    """Select members along a batch axis, which is counted from the last."""
    batch = batch_shape(x, v)
    is_shared = len(batch) < -axis or batch[axis] == 1
    return x if is_shared else x.take(group, axis=len(batch) + axis)


def _join(
    parts: Sequence[Any], v: Variable, groups: list[np.ndarray], labels: np.ndarray, axis: int
) -> np.ndarray:
    """Put the groups' results back in the order of the batch. `labels` has each member's group."""
    size = len(labels)
    cores = [core_shape(x, v) for x in parts]
    if len(set(cores)) > 1 or not isinstance(parts[0], np.ndarray | np.generic):
        raise Diverged(labels.reshape(size, *[1] * (-axis - 1)))
    batch = [1] * -axis
    for x in parts:
        own = [1] * (-axis - len(batch_shape(x, v))) + list(batch_shape(x, v))
        own[axis] = 1
        batch = list(np.broadcast_shapes(batch, own))
    batch[axis] = size
    out = np.empty((*batch, *cores[0]), np.result_type(*{x.dtype for x in parts}))
    leading: list[Any] = [slice(None)] * (len(batch) + axis)
    for x, group in zip(parts, groups, strict=True):
        out[(*leading, group)] = x
    return out
