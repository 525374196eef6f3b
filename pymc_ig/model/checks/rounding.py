"""Detect derivatives that are only rounding error, such as those in a parameter that cancels."""

from collections.abc import Callable, Sequence

import numpy as np
from pytensor.graph.basic import Variable

from pymc_ig.engine.batches import Values

_NUDGES = (1.1e-13, -0.7e-13, 2.3e-13)  # relative; they change a value's last digits only


def only_rounding(
    sizes: np.ndarray,
    at: Callable[[Values], np.ndarray | None],
    point: Values,
    wrt: Sequence[Variable],
    below: float,
) -> np.ndarray:
    """Mark the nonzero `sizes` that are `below` a limit, and that a nudge of `wrt` reshuffles.

    `at` gives the sizes at another point, if it can. It is called only if some are that small.
    """
    tiny, moved = (sizes > 0) & (sizes < below), np.zeros(len(sizes), bool)
    if not tiny.any():
        return tiny
    for nudge in _NUDGES:
        steps = {x: nudge * np.where(point[x] == 0, 0.1, point[x]) for x in wrt}
        near = at({**point, **{x: point[x] + step for x, step in steps.items()}})
        if near is not None:
            moved |= abs(near - sizes) > 1e-3 * sizes
    return tiny & moved
