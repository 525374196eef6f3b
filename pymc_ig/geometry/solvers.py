"""The searches behind projections and geodesics: Newton's method if convex, else BFGS."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np
from scipy import linalg

from pymc_ig.geometry.distribution import DUAL, Chart, Distribution, OutsideError
from pymc_ig.numerics.optimize.damping import Solve, least_ridge
from pymc_ig.numerics.optimize.line_search import backtrack

type Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]

_RIDGES = 10.0 ** np.arange(-15, 4, 2)  # at unit diagonal, from rounding error up
_HALVINGS = 1075  # after which a length of 1 underflows


def solver(matrix: np.ndarray) -> Solve:
    """Factorise a positive semidefinite matrix, with the least ridge that it takes."""
    scale = np.maximum(matrix.diagonal(), 1e-300) ** -0.5
    unit = matrix * scale * scale[:, None]

    def cholesky(ridge: float) -> tuple[np.ndarray, bool]:
        np.fill_diagonal(unit, 1 + ridge)
        return linalg.cho_factor(unit)

    try:
        factor, _ = least_ridge(cholesky, _RIDGES)
    except ValueError:  # not finite, or a LinAlgError
        raise OutsideError("The metric overflows.") from None
    return lambda b: (scale * linalg.cho_solve(factor, (scale * b.T).T, check_finite=False).T).T


def divergence(chart: Chart, new: Distribution, old: Distribution) -> float:
    """Return the Bregman divergence of the chart's potential, which is convex in `new`."""
    return float(old._kl(new) if chart == "natural" else new._kl(old))


def match[T: Distribution](start: T, chart: Chart, directions: np.ndarray, target: np.ndarray) -> T:
    """Move from `start` along `directions` (rows) until directions · dual coordinates = target.

    That minimises a convex function, whose change is a KL plus a linear term and does not cancel.
    """
    if not len(directions):
        return start
    point, x, before = start, getattr(start, chart), np.inf
    for _ in range(500):
        with np.errstate(all="ignore"):
            residual = target - directions @ getattr(point, DUAL[chart])
            weights = solver(directions @ point.metric(chart) @ directions.T)(residual)
            gain, step = residual @ weights, weights @ directions
            # Towards an edge the gain vanishes while the steps stay long.
            short = np.all(abs(step) <= 1e-4 * (1 + abs(x)))
            settled = gain < 1e-28 and np.all(abs(step) <= 1e-12 * (1 + abs(x)))
            if settled or (short and before / 4 <= gain < 1e-15):
                return point
            spent = not short and np.all(abs(residual) <= 1e-14 * abs(target))
            moved = None if spent else _step(point, x, chart, step, gain)
        if moved is None:
            if short and gain < 1e-12:
                return point
            break
        (point, x), before = moved, gain
    raise OutsideError("The search ran towards the family's edge.")


def _step[T: Distribution](
    point: T, x: np.ndarray, chart: Chart, step: np.ndarray, gain: float
) -> tuple[T, np.ndarray] | None:
    """Return the next point and its coordinates, or None if no length that moves x will do."""

    def trial(length: float) -> tuple[float, tuple[T, np.ndarray]]:
        moved = x + length * step
        if np.any(moved != x):
            with suppress(OutsideError):
                new = point.at(chart, moved)
                return length * gain - divergence(chart, new, point), (new, moved)
        return -np.inf, (point, x)

    if not np.isfinite(step).all():
        return None
    return backtrack(trial, gain, sufficient=0.25, shrink=0.5, tries=_HALVINGS)[0]


def minimise(
    objective: Objective, x: np.ndarray, metric: Callable[[np.ndarray], np.ndarray] | None = None
) -> tuple[np.ndarray, float, float]:
    """Return a local minimum of a positive function, its value, and how much may be left to gain.

    BFGS starts, and starts again, from `metric`. The objective is infinite outside its domain.
    """
    value, gradient = objective(x)

    def trial(step: np.ndarray, length: float) -> tuple[float, tuple[float, np.ndarray]]:
        new = objective(x + length * step)
        return value - new[0], new

    for _ in range(40):
        solve, first = solver(metric(x)) if metric else np.copy, value
        pairs: list[tuple[np.ndarray, np.ndarray]] = []
        for _ in range(25):
            step = -_inverse_times(gradient, pairs, solve)
            left = abs(gradient @ step)
            if left <= 1e-15 * value:
                break
            tries = 25 if left > 1e-12 * value else 2
            reached, size = backtrack(
                partial(trial, step), left, sufficient=1e-4, shrink=0.3, tries=tries
            )
            if reached is None:
                break
            new, slope = reached
            if step @ (slope - gradient) > 0:
                pairs.append((size * step, slope - gradient))
            x, value, gradient = x + size * step, new, slope
        if first - value <= 1e-12 * value:
            break
    # A search that was still gaining may go on doing so for long.
    return x, value, left + 100 * (first - value)


def _inverse_times(
    v: np.ndarray, pairs: list[tuple[np.ndarray, np.ndarray]], solve: Solve
) -> np.ndarray:
    """Apply BFGS's inverse Hessian by the two-loop recursion."""
    alphas = []
    for s, y in reversed(pairs):
        alphas.append(s @ v / (s @ y))
        v = v - alphas[-1] * y
    v = solve(v)
    if pairs:
        s, y = pairs[-1]
        v = v * (s @ y) / (y @ solve(y))
    for s, y in pairs:
        v = v + (alphas.pop() - y @ v / (s @ y)) * s
    return v
