"""Judge Monte Carlo means: how heavy their tails are, and whether they can be zero."""

import numpy as np


def pareto_shape(draws: np.ndarray) -> np.ndarray:
    """Return k̂ for the upper tail of each row, by the method of Zhang and Stephens (2009).

    Moments of order 1/k and above are infinite. A row whose tail is too slight to move its mean
    gets 0, whatever its shape.
    """
    n = draws.shape[1]
    size = int(min(n / 5, 3 * np.sqrt(n)))
    if size < 4:
        return np.zeros(len(draws))
    top = np.sort(np.partition(draws, n - size - 1, axis=1)[:, -size - 1 :], axis=1)
    excess = top[:, 1:] - top[:, :1]
    varies = excess[:, -1] > 5 * abs(draws.mean(axis=1))
    x = excess[varies] / excess[varies, -1:]
    quartile = np.maximum(x[:, size // 4], 1e-100)
    grid = 1 + (1 - np.sqrt(16 / (np.arange(16)[:, None] + 0.5))) / (3 * quartile)
    with np.errstate(all="ignore"):
        shapes = np.array([np.log1p(-b[:, None] * x).mean(axis=1) for b in grid])
        fit = np.nan_to_num(size * (np.log(-grid / shapes) - shapes), nan=-np.inf)
    weights = np.exp(fit - fit.max(axis=0, initial=-np.inf))
    best = (weights * grid).sum(axis=0) / weights.sum(axis=0)
    k = np.zeros(len(draws))
    k[varies] = np.log1p(-best[:, None] * x).mean(axis=1)
    return k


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
