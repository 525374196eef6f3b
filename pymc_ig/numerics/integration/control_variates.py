"""Control variates: quantities of mean zero, drawn alongside, that explain part of the noise."""

import numpy as np

MOST_CONTROLS = 40  # beyond which the regression costs more than it saves
DRAWS_PER_CONTROL = 10  # below which the slopes add more noise than they remove


def slopes(values: np.ndarray, controls: np.ndarray) -> np.ndarray:
    """Return the regression of values on controls; zero if the draws are too few to tell."""
    n, k = controls.shape
    if k > MOST_CONTROLS or n < k + 10:
        return np.zeros((k, values.shape[1]))
    x = design_matrix(controls)
    return solve_normal_equations(x.T @ x, x.T @ values)[1:]


def draws_needed(values: np.ndarray, controls: np.ndarray, tolerance: float) -> float:
    """Return how many draws give every mean to this relative error, with controls if they pay."""

    def needed(x: np.ndarray, fitted: int) -> float:
        spread = x.std(axis=0, ddof=1 + fitted) / np.maximum(abs(x.mean(axis=0)), 1e-300)
        return float(np.nan_to_num(spread / tolerance).clip(max=1e100).max() ** 2)

    k, fit = controls.shape[1], slopes(values, controls)
    left = needed(values - controls @ fit, k) if fit.any() else np.inf
    return min(needed(values, 0), max(left + k, DRAWS_PER_CONTROL * (k + 1)))


def design_matrix(controls: np.ndarray) -> np.ndarray:
    """Return the controls behind a column of ones."""
    return np.column_stack([np.ones(len(controls)), controls])


def solve_normal_equations(gram: np.ndarray, cross: np.ndarray) -> np.ndarray:
    """Return the coefficients from XᵀX and Xᵀy. Collinear controls do no harm."""
    scale = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1))[:, None]
    return np.linalg.pinv(gram / scale / scale.T, 1e-8, hermitian=True) @ (cross / scale) / scale
