"""Stein's identity as a test: whether draws follow the density whose score is given."""

import numpy as np


def centre_and_spread(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's median, and a spread that heavy tails leave alone; 1 if it is constant."""
    low, middle, high = np.quantile(draws, [0.16, 0.5, 0.84], axis=1)
    return middle, np.where(high > low, (high - low) / 2, 1.0)


def stein_terms(
    score: np.ndarray,
    slope: np.ndarray | float,
    x: np.ndarray,
    centre: np.ndarray,
    unit: np.ndarray,
) -> np.ndarray:
    """Return score · t + slope · t′ for t = 1 and a bounded t(x): (test, row, draw).

    By parts, both have mean zero where `score` is div(c p)/p and `slope` is c·∇x.
    """
    z = ((x - centre[:, None]) / unit[:, None]).clip(-1e100, 1e100)
    return np.stack([score, score * np.arctan(z) + slope / unit[:, None] / (1 + z * z)])


def off_zero(total: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """Say which rows' `stein_terms`, given their sums and sums of squares, rule out mean zero."""
    return (total**2 > (30 + 2 * np.log(total.size + 1)) * squares).any(axis=0)
