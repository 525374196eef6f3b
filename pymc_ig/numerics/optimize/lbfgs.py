"""Maximise many smooth functions at once, by L-BFGS (Nocedal and Wright 2006, algorithm 7.4).

Arrays have a row per problem, so one evaluation serves all that are still running. The diagonal
of the Hessian scales the steps and judges convergence, which makes both free of units.
"""

from collections.abc import Callable

import numpy as np

from pymc_ig.numerics.optimize.line_search import backtrack_batch

Objective = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
Curvature = Callable[[np.ndarray, np.ndarray], np.ndarray]

_MEMORY = 12  # pairs of a step and its change in gradient; 3 to 20 is usual
# Iterations between evaluations of the curvature, which is costly. At first one serves all.
_SHARED_ROUNDS = (2, 3, 30)
_ROUNDS = (10, 20, 40, 80, 160, 320)
_DONE = 1e-10  # the squared distance from the maximum, in sds, at which a search stops
_CONVERGED = 1e-6  # and within which it counts as converged if it stops sooner
_UNBOUNDED = 20  # longest steps, after which a slope that is still steep is a funnel's
_ALIKE = 5.0  # the ratio within which two curvatures count as the same


def maximise(
    objective: Objective,
    curvature: Curvature,
    start: np.ndarray,
    longest: np.ndarray,
    rounds: int = len(_ROUNDS),
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the points, their values, and whether each is a maximum.

    `objective(x, which)` gives the values and gradients of the problems `which`, and `curvature`
    the diagonals of minus their Hessians. No step moves a coordinate by more than `longest`.
    Each of the `rounds` has twice the iterations of the last.
    """
    x, running = start.copy(), np.arange(len(start))
    with np.errstate(all="ignore"):
        f, g = map(np.array, objective(x, running))
        running = running[np.isfinite(f) & np.isfinite(g).all(axis=1)]
        converged = np.zeros(len(x), bool)
        gain = np.full(len(x), np.inf)
        if not len(running):
            return x, f, converged
        for iterations in _SHARED_ROUNDS:
            h = curvature(x[running[:1]], running[:1])
            scale = _scale(h).repeat(len(running), axis=0)
            ratio = _iterate(objective, x, f, g, running, scale, longest, iterations)
        if (h > 0).all():
            # A problem that is curved like the first and far inside the tolerance is done.
            alike = (ratio[running] > 1 / _ALIKE) & (ratio[running] < _ALIKE)
            converged[running] = alike & ((g[running] ** 2 * scale).max(axis=1) < _DONE)
            running = running[~converged[running]]
        for iterations in (*_ROUNDS[:rounds], 0):
            if not len(running):
                break
            h = curvature(x[running], running)
            scale = _scale(h)
            distance = (g[running] ** 2 * scale).max(axis=1)
            converged[running] = (distance < _CONVERGED) & (h >= 0).all(axis=1)
            unbounded = (abs(x - start)[running] > _UNBOUNDED * longest) & (abs(g[running]) > 0.1)
            more = (distance > _DONE) & (gain[running] > 0) & ~unbounded.any(axis=1)
            running, before = running[more], f.copy()
            _iterate(objective, x, f, g, running, scale[more], longest, iterations)
            gain = f - before
    return x, f, converged


def _scale(h: np.ndarray) -> np.ndarray:
    return 1 / np.where(np.isfinite(h) & (h != 0), abs(h), 1)


def _iterate(
    objective: Objective,
    x: np.ndarray,
    f: np.ndarray,
    g: np.ndarray,
    which: np.ndarray,
    scale: np.ndarray,
    longest: np.ndarray,
    iterations: int,
) -> np.ndarray:
    """Update `x`, `f` and `g` in place. A problem drops out when no step improves it.

    Return the curvature along each problem's last step, over what `scale` expects; 0 with no step.
    """
    ratio = np.zeros(len(x))
    history: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
    for _ in range(iterations if len(which) else 0):
        step = _direction(g[which], scale, history)
        step /= np.maximum(1, (abs(step) / longest).max(axis=1, keepdims=True))
        x0, g0 = x[which], g[which]
        moved = _take_steps(objective, x, f, g, which, step)
        s, y = x[which] - x0, g0 - g[which]
        sy = _dot(s, y)
        history = [*history[1 - _MEMORY :], (s, y, np.where(sy > 0, 1 / sy, 0))]
        ratio[which[moved]] = (sy / _dot(s, s / scale))[moved, 0]
        if not moved.any():
            break
        if not moved.all():
            which, scale = which[moved], scale[moved]
            history = [(s[moved], y[moved], rho[moved]) for s, y, rho in history]
    return ratio


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", a, b)[:, None]


def _direction(
    g: np.ndarray, scale: np.ndarray, history: list[tuple[np.ndarray, np.ndarray, np.ndarray]]
) -> np.ndarray:
    """Multiply the gradient by the inverse Hessian's estimate, by the two-loop recursion."""
    q, alphas = g.copy(), []
    for s, y, rho in reversed(history):
        alphas.append(rho * _dot(s, q))
        q -= alphas[-1] * y
    q *= scale
    if history:
        _, y, rho = history[-1]
        q *= np.where(rho > 0, 1 / (rho * _dot(y, scale * y)), 1)
    for (s, y, rho), alpha in zip(history, reversed(alphas), strict=True):
        q += s * (alpha - rho * _dot(y, q))
    return q


def _take_steps(
    objective: Objective,
    x: np.ndarray,
    f: np.ndarray,
    g: np.ndarray,
    which: np.ndarray,
    step: np.ndarray,
) -> np.ndarray:
    """Shorten each step until it gains enough, take it, and return which were taken."""
    x1, f1, g1 = x[which], f[which], g[which]

    def rises(length: np.ndarray, trying: np.ndarray) -> np.ndarray:
        at = which[trying]
        x1[trying] = x[at] + length[trying, None] * step[trying]
        f1[trying], g1[trying] = objective(x1[trying], at)
        finite = np.isfinite(f1[trying]) & np.isfinite(g1[trying]).all(axis=1)
        return np.where(finite, f1[trying] - f[at], -np.inf)

    slope, noise = _dot(g1, step)[:, 0], 1e-13 + 1e-15 * abs(f1)
    length = backtrack_batch(
        rises, slope, np.ones(len(which)), sufficient=1e-4, shrink=0.3, noise=noise, tries=40
    )
    moved = length > 0
    x[which[moved]], f[which[moved]], g[which[moved]] = x1[moved], f1[moved], g1[moved]
    return moved
