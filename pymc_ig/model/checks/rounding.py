"""Tell the derivatives that are only rounding error, as those in a parameter that cancels are."""

from collections.abc import Callable, Sequence

import numpy as np
from pytensor.graph.basic import Variable

from pymc_ig.engine.batches import Values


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
    for nudge in (1.1e-13, -0.7e-13, 2.3e-13) if tiny.any() else ():
        steps = {x: nudge * np.where(point[x] == 0, 0.1, point[x]) for x in wrt}
        near = at({**point, **{x: point[x] + step for x, step in steps.items()}})
        if near is not None:
            moved |= abs(near - sizes) > 1e-3 * sizes
    return tiny & moved
