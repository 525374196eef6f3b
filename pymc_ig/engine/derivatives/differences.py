"""Central differences, as a check on a derivative and in the place of a wrong one."""

from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np

# A function of the step h, which gives its values at +h and at −h.
Line = Callable[[float], tuple[np.ndarray, np.ndarray]]

_ACCURACY = 1e-6  # relative error at which a difference has converged
_GOOD_ENOUGH = 1e-8  # relative error below which a smaller step gains nothing
_AGREEMENT = 1e-4  # relative gap beyond which a derivative is wrong: far above that error
_ROUNDING = 8 * np.finfo(float).eps  # relative error of a computed value
SCREENING_STEP = 2.0**-17  # near the cube root of the precision, the best for one difference
_STEPS = 2.0 ** -np.arange(5, 70, 2)  # each a quarter of the last, down to any unit in use
_RELATIVE_STEPS = _STEPS[_STEPS > 1e-12]  # smaller parts of a value are lost in rounding


def magnitudes(x: np.ndarray) -> np.ndarray:
    """Return the size of each element. A zero takes that of the largest, or else 1."""
    return np.where(x == 0, abs(x).max(initial=0) or 1.0, abs(x))


def agrees_closely(ends: np.ndarray, slopes: np.ndarray) -> bool:
    """Say whether the values a screening step ahead and behind leave no doubt of any slope."""
    with np.errstate(all="ignore"):
        gaps = abs(np.subtract(*ends, dtype=float) / (2 * SCREENING_STEP) - slopes)
        return not slopes.size or gaps.max() <= _GOOD_ENOUGH * abs(slopes).mean() < np.inf


def disagrees(line: Line, slopes: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Mark the slopes that differences show to be wrong, beyond a small part of `scale`.

    A step of 1 must move each element by about its own size. At a kink or a jump,
    and in noise, differences show nothing.
    """
    with np.errstate(all="ignore"):
        above, below = line(SCREENING_STEP)
        gap = abs((above - below) / (2 * SCREENING_STEP) - slopes)
        rounding = _ROUNDING * abs(above) / SCREENING_STEP
        doubted = ~(gap <= _AGREEMENT * scale + rounding) | ~np.isfinite(slopes)
        if not doubted.any():
            return doubted
        wrong = np.zeros(doubted.shape, bool)
        for _, estimate, error, went_flat in _extrapolated(line, _RELATIVE_STEPS):
            size = np.fmax(_size(estimate, axes=(-1,)), scale)
            gap = abs(estimate - slopes)
            # Noise may hide a small slope at every step, and shorter ones only make that worse.
            within_noise = (gap <= 3 * error) & (
                error <= _AGREEMENT * scale.mean(-1, keepdims=True)
            )
            doubted &= ~((gap <= _AGREEMENT * size) | within_noise)
            wrong |= ~went_flat & (
                error <= np.fmax(_ACCURACY * size, _AGREEMENT * np.fmin(gap, size))
            )
            if not doubted.any():
                break
    return doubted & wrong


def differenced(
    line: Line, wanted: np.ndarray, smallest: float, largest: np.ndarray, finest: float
) -> tuple[np.ndarray, float]:
    """Return the slopes (..., direction, row), and the worst relative error of those `wanted`.

    `smallest` and `largest` are the sizes of the elements that move, in steps of 1; the latter by
    direction. `finest` is the least of their `magnitudes`. A slope whose differences do not settle
    is NaN.
    """
    best, least = np.full(1, np.nan), np.full(1, np.inf)
    with np.errstate(all="ignore"):
        for step, estimate, error, went_flat in _extrapolated(line, _STEPS):
            size = _size(estimate, axes=(-2, -1))
            relative = np.where(error == 0, 0, error / size)
            # A step that is long beside an element may converge too, on the slope far away.
            overrules = (relative <= _ACCURACY) & (abs(estimate - best) > _AGREEMENT * size)
            improves = (relative < least) & (least > _GOOD_ENOUGH)
            is_lost = went_flat & (step < SCREENING_STEP * largest)
            # Once 1 + step rounds to 1, part of a function stands still, and the rest converges.
            is_lost = is_lost | ((least <= _ACCURACY) & (step < _RELATIVE_STEPS[-1] * finest))
            taken = (overrules | improves) & ~is_lost
            best, least = np.where(taken, estimate, best), np.where(taken, relative, least)
            if step <= _STEPS[2] * smallest and np.all((least <= _GOOD_ENOUGH) | ~wanted):
                break
    settled = least <= _AGREEMENT
    return np.where(settled, best, np.nan), np.where(wanted & settled, least, 0).max(initial=0)


def _size(slopes: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    """Return what an error is relative to. A slope near 0 is judged beside the others."""
    typical = np.nan_to_num(abs(slopes), posinf=0).mean(axes, keepdims=True)
    return np.fmax(abs(slopes), 1e-4 * typical)


def _extrapolated(
    line: Line, steps: np.ndarray
) -> Iterator[tuple[float, np.ndarray, np.ndarray, np.ndarray]]:
    """Yield ever smaller steps, with Richardson's estimate of the slope and its error.

    The error includes half the gap between the left and right slopes. The last array marks
    where the values have stopped changing, as they do once the step is lost in rounding.
    """
    samples: list[tuple[float, np.ndarray, np.ndarray]] = []
    has_changed = np.zeros((), bool)
    for step in steps:
        above, below = line(step)
        samples = [*samples[-2:], (step, (above - below) / (2 * step), (above + below) / 2)]
        is_flat = above == below
        has_changed = has_changed | (abs(above - below) > 0)
        if len(samples) < 3:
            continue
        coarse, fine = ((16 * b[1] - a[1]) / 15 for a, b in pairwise(samples))
        bends = [(a[2] - b[2]) / (a[0] - b[0]) for a, b in pairwise(samples)]
        kink = (4 * bends[1] - bends[0]) / 3
        rounding = _ROUNDING * abs(above) / step
        yield step, fine, abs(fine - coarse) + abs(kink) + rounding, is_flat & has_changed
