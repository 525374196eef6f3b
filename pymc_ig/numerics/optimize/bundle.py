"""Maximise a function with kinks by the proximal bundle method (Kiwiel 1990).

No one gradient vanishes at a kink, but a weighted mean of those around it does.
"""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from pymc_ig.numerics.linalg.arrays import Matrix
from pymc_ig.numerics.optimize.damping import damped_solver

_TOLERANCE = 1e-7  # on the gain that the bundle predicts
_RECENT = 10  # points that stay in the bundle even with no weight


class Evaluated(Protocol):
    """A point `u`, with the function's value and gradient there."""

    @property
    def u(self) -> np.ndarray: ...
    @property
    def value(self) -> float: ...
    @property
    def gradient(self) -> np.ndarray: ...


def proximal_bundle[P: Evaluated](
    move: Callable[[P, np.ndarray], P | None],
    accept: Callable[[P], None],
    start: P,
    metric: Matrix,
    iterations: int,
) -> bool:
    """Pass each higher point to `accept`, and say whether the last is a maximum.

    `move(point, step)` evaluates the function a step away, or less far; None where it cannot.
    """
    best = start
    bundle = [(best.u, best.value, best.gradient)]
    predicted, step_size = 1.0, 1.0
    solve, _ = damped_solver(metric, 1e-10)
    for _ in range(iterations):
        points, values, gradients = map(np.array, zip(*bundle, strict=True))
        offsets = best.u - points
        # The linearisation errors. Distance counts too, as the function need not be concave.
        errors = abs(values + (gradients * offsets).sum(axis=1) - best.value)
        errors = np.maximum(errors, 0.01 * (offsets * (offsets @ metric)).sum(axis=1))
        steps = step_size * solve(gradients.T).T
        gram = gradients @ steps.T
        if not (abs(gram).max() < 1e100 and errors.max() < 1e100 and predicted < 1e100):
            break
        weights = _weights(gram, errors, 10 * predicted)
        step = weights @ steps
        predicted = float(weights @ gradients @ step + weights @ errors)
        if predicted < _TOLERANCE * step_size:
            return True
        trial = move(best, step)
        if trial is None:
            step_size /= 4
            if step_size < 1e-3:
                break
            continue
        recent = np.arange(len(bundle)) >= len(bundle) - _RECENT
        bundle = [one for one, keep in zip(bundle, recent | (weights > 0), strict=True) if keep]
        bundle.append((trial.u, trial.value, trial.gradient))
        if trial.value - best.value > 0.05 * predicted:
            best = trial
            accept(best)
    return False


def _weights(gram: np.ndarray, errors: np.ndarray, large: float) -> np.ndarray:
    """Minimise ½ wᵀ gram w + errorsᵀ w on the simplex, if the last term is ≪ `large`."""
    from scipy.optimize import nnls

    values, vectors = np.linalg.eigh((gram + gram.T) / (2 * large))
    rows = np.vstack([(vectors * values.clip(0) ** 0.5).T, 1 + errors / large, np.ones(len(gram))])
    weights = nnls(rows, np.arange(len(rows)) == len(rows) - 1, maxiter=100 * len(rows))[0]
    return weights / weights.sum()
