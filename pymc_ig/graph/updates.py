"""Updates of many conditionally independent units at once. Each leaves the posterior invariant."""

from collections.abc import Callable

import numpy as np

from pymc_ig.errors import require_memory

LogDensity = Callable[[np.ndarray], np.ndarray]  # (batch, element) to (batch, unit)

_STEPS_OUT = 16
_SHRINKS = 200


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
        if not (finite := np.isfinite(top)).all():
            logp[:, ~finite], top[~finite] = 0, 0
        weights = np.exp(logp - top)
        for row, before in zip(weights[1:], weights, strict=False):
            row += before
        chosen = (weights[:-1] <= rng.random(len(top)) * weights[-1]).sum(axis=0)
        return np.where(finite[self.units], self.states[chosen[self.units], self._columns], current)


def slice_draw(
    logp: LogDensity, x: np.ndarray, widths: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Take one slice-sampling step in every element, by stepping out and shrinking.

    Neal (2003), "Slice sampling", Annals of Statistics 31.
    """
    n, outward = len(x), np.array([-widths, widths])
    left = x - widths * rng.random(n)
    ends = np.array([left, left + widths])
    values = logp(np.vstack([x, ends]))
    level = values[0] - rng.standard_exponential(n)
    to_left = rng.integers(_STEPS_OUT, size=n)
    steps = np.array([to_left, _STEPS_OUT - 1 - to_left])
    growing = (values[1:] > level) & (steps > 0)
    while growing.any():
        ends += outward * growing
        steps -= growing
        growing &= (logp(ends) > level) & (steps > 0)
    new, waiting = x, np.ones(n, bool)
    for _ in range(_SHRINKS):
        trial = np.where(waiting, ends[0] + rng.random(n) * (ends[1] - ends[0]), new)
        accepted = waiting & (logp(trial[None])[0] > level)
        new, waiting = np.where(accepted, trial, new), waiting & ~accepted
        if not waiting.any():
            break
        ends = np.where([trial < x, trial >= x], trial, ends)
    return new
