"""Updates of many conditionally independent units at once. Each leaves the posterior invariant."""

from collections.abc import Callable

import numpy as np

from pymc_ig.core.memory import require_memory

UnitLogp = Callable[[np.ndarray], np.ndarray]  # (batch, element) to (batch, unit)

_STEPS_OUT = 16  # the most widths by which a slice's interval grows (Neal 2003, m)
_SHRINKS = 200  # far more than it takes to shrink an interval to rounding


class Enumeration:
    """Exact draws of units with few states. `units` is ascending, and numbers each element's."""

    def __init__(self, units: np.ndarray, low: np.ndarray, high: np.ndarray) -> None:
        sizes, strides = (high - low + 1).astype(int), np.ones(len(units), int)
        for i in np.flatnonzero(units[1:] == units[:-1]):
            strides[i + 1] = strides[i] * sizes[i]
        n_states = (strides * sizes)[np.append(units[1:] != units[:-1], True)]
        most = n_states.max()
        require_memory(
            40 * most * len(units),
            f"Listing {most:,} states for each of {len(units):,} elements",
            "Give these variables another step method.",
        )
        number = np.arange(most)[:, None]
        self.units, self.states = units, low.astype(int) + number // strides % sizes
        self.excess = number >= n_states if n_states.min() < most else None
        self._columns = np.arange(len(units))

    def draw(self, logp: np.ndarray, current: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw from the log densities (state, unit). A unit with no possible state stays put."""
        if self.excess is not None:
            logp[self.excess] = -np.inf
        top = logp.max(axis=0)
        finite = np.isfinite(top)
        if not finite.all():
            logp[:, ~finite], top[~finite] = 0, 0
        weights = np.exp(logp - top)
        for row, before in zip(weights[1:], weights, strict=False):
            row += before
        chosen = (weights[:-1] <= rng.random(len(top)) * weights[-1]).sum(axis=0)
        return np.where(finite[self.units], self.states[chosen[self.units], self._columns], current)


def slice_draw(
    logp: UnitLogp, x: np.ndarray, widths: np.ndarray, ahead: int, rng: np.random.Generator
) -> np.ndarray:
    """Take one slice-sampling step in every element, by stepping out and shrinking (Neal 2003).

    The points that would follow a failure are known beforehand, so each call of `logp` tries
    `ahead` of them. That changes the number of calls, and not the distribution.
    """
    n, outward = len(x), np.array([-widths, widths])
    ends = x - widths * rng.random(n) + np.array([0 * widths, widths])
    to_left = rng.integers(_STEPS_OUT, size=n)
    steps = np.array([to_left, _STEPS_OUT - 1 - to_left])
    further = np.arange(max(ahead // 2, 1))[:, None, None]
    values = logp(np.vstack([x, *(ends + further * outward)]))
    level, values = values[0] - rng.standard_exponential(n), values[1:]
    while True:
        inside = np.logical_and.accumulate(values.reshape(-1, 2, n) > level)
        taken = np.minimum(inside.sum(axis=0), steps)
        ends, steps = ends + taken * outward, (steps - taken) * inside[-1]
        if not steps.any():
            break
        values = logp((ends + further * outward).reshape(-1, n))
    (left, right), new, waiting = ends, x, np.ones(n, bool)
    for _ in range(_SHRINKS // ahead):
        trials = rng.random((ahead, n))
        for trial in trials:
            trial[:] = left + trial * (right - left)
            below = trial < x
            left, right = np.where(below, trial, left), np.where(below, right, trial)
        accepted = (logp(np.where(waiting, trials, new)) > level) & waiting
        moved = accepted.any(axis=0)
        new = np.where(moved, trials[accepted.argmax(axis=0), np.arange(n)], new)
        waiting = waiting & ~moved
        if not waiting.any():
            break
    return new
