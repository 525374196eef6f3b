"""Monte Carlo means with control variates: quantities drawn alongside whose mean is zero."""

import numpy as np

from pymc_ig.numerics.integration.jackknife import BATCHES

MOST_CONTROLS, DRAWS_EACH = 40, 10


class Tally:
    """Sums by batch of `size` quantities, and of their products with the controls."""

    def __init__(self, size: int, controls: int) -> None:
        self.n, k = 0, 1 + controls * (controls <= MOST_CONTROLS)
        self._gram, self._cross = np.zeros((BATCHES, k, k)), np.zeros((BATCHES, k, size))

    def add(self, values: np.ndarray, controls: np.ndarray) -> None:
        """Deal out some draws, a row each."""
        design = _design(controls)[:, : self._gram.shape[1]]
        for i in range(min(BATCHES, len(values))):
            x, batch = design[i::BATCHES], (self.n + i) % BATCHES
            self._gram[batch] += x.T @ x
            self._cross[batch] += x.T @ values[i::BATCHES]
        self.n += len(values)

    def batches(self) -> np.ndarray:
        """Return each batch's mean. Its slopes come from the other batches, so it is unbiased."""
        sums, gram, cross = self._cross[:, 0].copy(), self._gram.sum(0), self._cross.sum(0)
        for i in range(BATCHES if self.n >= DRAWS_EACH * len(gram) > DRAWS_EACH else 0):
            slopes = _solve(gram - self._gram[i], cross - self._cross[i])[1:]
            sums[i] -= self._gram[i, 0, 1:] @ slopes
        return sums / self._gram[:, 0, :1]


def slopes(values: np.ndarray, controls: np.ndarray) -> np.ndarray:
    """Return the regression of values on controls; zero if the draws are too few to tell."""
    n, k = controls.shape
    if k > MOST_CONTROLS or n < k + 10:
        return np.zeros((k, values.shape[1]))
    x = _design(controls)
    return _solve(x.T @ x, x.T @ values)[1:]


def draws_needed(values: np.ndarray, controls: np.ndarray, tolerance: float) -> float:
    """Return how many draws give every mean to this relative error, with controls if they pay."""

    def needed(x: np.ndarray, fitted: int) -> float:
        spread = x.std(axis=0, ddof=1 + fitted) / np.maximum(abs(x.mean(axis=0)), 1e-300)
        return float(np.nan_to_num(spread / tolerance).clip(max=1e100).max() ** 2)

    k, fit = controls.shape[1], slopes(values, controls)
    left = needed(values - controls @ fit, k) if fit.any() else np.inf
    return min(needed(values, 0), max(left + k, DRAWS_EACH * (k + 1)))


def _design(controls: np.ndarray) -> np.ndarray:
    return np.column_stack([np.ones(len(controls)), controls])


def _solve(gram: np.ndarray, cross: np.ndarray) -> np.ndarray:
    scale = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1))[:, None]
    return np.linalg.pinv(gram / scale / scale.T, 1e-8, hermitian=True) @ (cross / scale) / scale
