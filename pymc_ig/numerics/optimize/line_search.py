"""Backtracking line search with Armijo's condition (Nocedal and Wright 2006, section 3.5).

A step is accepted once the objective rises by the fraction `sufficient` of what its `slope`, the
derivative with respect to the step's length, predicts.
"""

from collections.abc import Callable

import numpy as np


def backtrack[T](
    trial: Callable[[float], tuple[float, T]],
    slope: float,
    *,
    sufficient: float,
    shrink: float | None = None,
    length: float = 1.0,
    noise: float = 0.0,
    tries: int = 60,
) -> tuple[T | None, float]:
    """Return the first point that rises enough and the length of its step, or None and 0.

    `trial(length)` returns the objective's rise and the point reached. A length that fails is
    multiplied by `shrink`, or by default cut by quadratic interpolation. `noise` is the objective's
    rounding error.
    """
    for attempt in range(tries):
        rise, point = trial(length)
        expected = length * slope
        # A first step that promises less than rounding cannot be judged, and is trusted.
        trusted = attempt == 0 and expected < 100 * noise
        if rise >= (-noise if trusted else sufficient * expected):
            return point, length
        if expected < noise:
            break
        length *= shrink or _interpolated(rise, expected, least=0.1 if attempt < 10 else 1e-3)
    return None, 0.0


def _interpolated(rise: float, expected: float, least: float) -> float:
    """Return the fraction of a step at which its parabola peaks, between `least` and a half."""
    peak = expected / (2 * (expected - rise)) if rise < expected else 0.5
    return min(max(peak, least), 0.5)


def backtrack_batch(
    rises: Callable[[np.ndarray, np.ndarray], np.ndarray],
    slope: np.ndarray,
    length: np.ndarray,
    *,
    sufficient: float,
    shrink: float,
    noise: np.ndarray | float = -np.inf,
    tries: int = 60,
) -> np.ndarray:
    """Search many lines at once. Return the accepted lengths, with 0 where there is none.

    `rises(length, trying)` returns the rises of the problems that `trying` marks, so that one
    evaluation serves them all. A problem is given up once it promises no more than `noise`.
    """
    length, accepted, trying = length.copy(), np.zeros(length.shape, bool), length > 0
    for _ in range(tries):
        trying &= length * slope > noise
        if not trying.any():
            break
        accepted[trying] = rises(length, trying) >= (sufficient * length * slope)[trying]
        trying &= ~accepted
        length[trying] *= shrink
    return np.where(accepted, length, 0.0)
