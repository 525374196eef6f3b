"""Maximise many smooth functions at once, by L-BFGS (Nocedal and Wright 2006, algorithm 7.4).

Arrays have a row per problem, so one evaluation serves all that are still running. The diagonal
of the Hessian scales the steps and judges convergence, which makes both free of units.
"""

from collections.abc import Callable

import numpy as np

Objective = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
Curvature = Callable[[np.ndarray, np.ndarray], np.ndarray]

_MEMORY = 12
# Iterations between looks at the curvature. It is costly, so at first one problem's serves all.
_SHARED_ROUNDS, _ROUNDS = (2, 3, 30), (10, 20, 40, 80, 160, 320)
_DONE, _CONVERGED = 1e-10, 1e-6  # in squared standard deviations from the maximum
_BOTTOMLESS = 20  # longest steps, after which a slope that has not eased is a funnel's
_ALIKE = 5.0  # the ratio within which two curvatures are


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
        for iterations in _SHARED_ROUNDS if len(running) else ():
            h = curvature(x[running[:1]], running[:1])
            scale = _scale(h).repeat(len(running), axis=0)
            stretch = _climb(objective, x, f, g, running, scale, longest, iterations)
        if len(running) and (h > 0).all():
            # A problem that is curved like the first and far inside the tolerance needs no look.
            alike = (stretch[running] > 1 / _ALIKE) & (stretch[running] < _ALIKE)
            converged[running] = alike & ((g[running] ** 2 * scale).max(axis=1) < _DONE)
            running = running[~converged[running]]
        for iterations in (*_ROUNDS[:rounds], 0):
            if not len(running):
                break
            h = curvature(x[running], running)
            scale = _scale(h)
            distance = (g[running] ** 2 * scale).max(axis=1)
            converged[running] = (distance < _CONVERGED) & (h >= 0).all(axis=1)
            fallen = (abs(x - start)[running] > _BOTTOMLESS * longest) & (abs(g[running]) > 0.1)
            more = (distance > _DONE) & (gain[running] > 0) & ~fallen.any(axis=1)
            running, before = running[more], f.copy()
            _climb(objective, x, f, g, running, scale[more], longest, iterations)
            gain = f - before
    return x, f, converged


def _scale(h: np.ndarray) -> np.ndarray:
    return 1 / np.where(np.isfinite(h) & (h != 0), abs(h), 1)


def _climb(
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
    stretch = np.zeros(len(x))
    history: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
    for _ in range(iterations if len(which) else 0):
        step = _direction(g[which], scale, history)
        step /= np.maximum(1, (abs(step) / longest).max(axis=1, keepdims=True))
        x0, g0 = x[which], g[which]
        moved = _backtrack(objective, x, f, g, which, step)
        s, y = x[which] - x0, g0 - g[which]
        sy = _dot(s, y)
        history = [*history[1 - _MEMORY :], (s, y, np.where(sy > 0, 1 / sy, 0))]
        stretch[which[moved]] = (sy / _dot(s, s / scale))[moved, 0]
        if not moved.any():
            break
        if not moved.all():
            which, scale = which[moved], scale[moved]
            history = [(s[moved], y[moved], rho[moved]) for s, y, rho in history]
    return stretch


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", a, b)[:, None]


def _direction(
    g: np.ndarray, scale: np.ndarray, history: list[tuple[np.ndarray, np.ndarray, np.ndarray]]
) -> np.ndarray:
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


def _backtrack(
    objective: Objective,
    x: np.ndarray,
    f: np.ndarray,
    g: np.ndarray,
    which: np.ndarray,
    step: np.ndarray,
) -> np.ndarray:
    """Shorten each step until it gains enough, take it, and return which were taken."""
    moved, slope = np.zeros(len(which), bool), _dot(g[which], step)[:, 0]
    trying, length = np.arange(len(which)), 1.0
    for _ in range(40):
        # A gain below the rounding error of f cannot be seen.
        trying = trying[length * slope[trying] > 1e-13 + 1e-15 * abs(f[which[trying]])]
        if not len(trying):
            break
        at = which[trying]
        x1 = x[at] + length * step[trying]
        f1, g1 = objective(x1, at)
        good = f1 - f[at] > 1e-4 * length * slope[trying]
        good &= np.isfinite(f1) & np.isfinite(g1).all(axis=1)
        x[at[good]], f[at[good]], g[at[good]] = x1[good], f1[good], g1[good]
        moved[trying[good]] = True
        trying, length = trying[~good], length * 0.3
    return moved
