"""Finish a search among corners, as Laplace densities have, by a proximal bundle (Kiwiel 1990).

No one gradient vanishes at a corner, but a mean of those around it does.
"""

from collections.abc import Callable

import numpy as np

from pymc_ig.estimation.line_search import STRIDE, height, solver
from pymc_ig.estimation.objective import State

MOST_COORDINATES = 200
_SETTLED = 1e-7  # the gain that the bundle still allows


def round_corners(state: State, add: Callable[[State], None], iterations: int) -> bool:
    """Pass each higher point to `add`, and say whether the last is a maximum."""
    bundle, allowed, reach = [(state.u, state.value, state.gradient)], 1.0, 1.0
    metric = state.metric
    solve = solver(metric, 1e-10)[0]
    for _ in range(iterations):
        points, values, gradients = map(np.array, zip(*bundle, strict=True))
        offsets = state.u - points
        # How far each plane misses here. Distance counts too, as the objective need not be concave.
        errors = abs(values + (gradients * offsets).sum(axis=1) - state.value)
        errors = np.maximum(errors, 0.01 * (offsets * (offsets @ metric)).sum(axis=1))
        steps = reach * solve(gradients.T).T
        gram = gradients @ steps.T
        if not (abs(gram).max() < 1e100 and errors.max() < 1e100 and allowed < 1e100):
            return False
        weights = _weights(gram, errors, 10 * allowed)
        step = weights @ steps
        allowed = float(weights @ gradients @ step + weights @ errors)
        if allowed < _SETTLED * reach:
            return True
        trial = state.at(
            state.u + step / max(1, abs(step[state.coordinates.bent]).max(initial=0) / STRIDE)
        )
        if not (height(trial) > -np.inf and np.isfinite(trial.gradient).all()):
            if (reach := reach / 4) < 1e-3:
                return False
            continue
        recent = np.arange(len(bundle)) >= len(bundle) - 10
        bundle = [one for one, keep in zip(bundle, recent | (weights > 0), strict=True) if keep]
        bundle.append((trial.u, trial.value, trial.gradient))
        if trial.value - state.value > 0.05 * allowed:
            add(state := trial)
    return False


def _weights(gram: np.ndarray, errors: np.ndarray, large: float) -> np.ndarray:
    """Minimise ½ wᵀ gram w + errorsᵀ w on the simplex, if the last term is ≪ `large`."""
    values, vectors = np.linalg.eigh((gram + gram.T) / (2 * large))
    rows = np.vstack([(vectors * values.clip(0) ** 0.5).T, 1 + errors / large, np.ones(len(gram))])
    from scipy.optimize import nnls

    weights = nnls(rows, np.arange(len(rows)) == len(rows) - 1, maxiter=100 * len(rows))[0]
    return weights / weights.sum()
