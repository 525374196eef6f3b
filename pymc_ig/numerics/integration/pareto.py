"""Heavy tails of Monte Carlo draws: the Pareto shape k̂, and Pareto-smoothed weights (PSIS)."""

import numpy as np
from scipy import special


def _tail_size(n: int, efficiency: float = 1.0) -> int:
    return int(3 * np.sqrt(n / efficiency) if n * efficiency > 225 else n / 5)


def _pareto_fit(excess: np.ndarray, points: int) -> tuple[np.ndarray, np.ndarray]:
    """Return shape and scale for sorted rows, by the method of Zhang and Stephens (2009)."""
    n, x = excess.shape[1], excess / excess[:, -1:]
    quartile = np.maximum(x[:, int(n / 4 - 0.5)], 1e-100)
    grid = 1 + (1 - np.sqrt(points / (np.arange(points)[:, None] + 0.5))) / (3 * quartile)
    shapes = np.array([np.log1p(-b[:, None] * x).mean(axis=1) for b in grid])
    fit = np.nan_to_num(n * (np.log(-grid / shapes) - shapes), nan=-np.inf)
    weights = np.exp(fit - fit.max(axis=0, initial=-np.inf))
    best = (weights * grid).sum(axis=0) / weights.sum(axis=0)
    k = np.log1p(-best[:, None] * x).mean(axis=1)
    return k, -k / best * excess[:, -1]


@np.errstate(all="ignore")
def pareto_shape(draws: np.ndarray) -> np.ndarray:
    """Return k̂ for the upper tail of each row.

    Moments of order 1/k and above are infinite. A row whose tail is too slight to move its mean
    gets 0, whatever its shape.
    """
    n, k = draws.shape[1], np.zeros(len(draws))
    size = _tail_size(n)
    if size < 4:
        return k
    top = np.sort(np.partition(draws, n - size - 1, axis=1)[:, -size - 1 :], axis=1)
    excess = top[:, 1:] - top[:, :1]
    varies = excess[:, -1] > 5 * abs(draws.mean(axis=1))
    k[varies] = _pareto_fit(excess[varies], points=16)[0]
    return k


def shape_error(draws: int) -> float:
    """Return the standard error of k̂ from so many draws, where k is 1."""
    return 2 / max(_tail_size(draws), 1) ** 0.5


@np.errstate(all="ignore")
def pareto_smooth(log_ratios: np.ndarray, efficiency: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's smoothed importance weights, at most 1, and k̂ (Vehtari et al. 2024).

    The figures are those of ArviZ's `psislw`, which takes one row at a time and refuses equal
    ratios. Here a tail of ties has k̂ = 0, or ∞ if one draw holds most of the weight.
    """
    size = _tail_size(log_ratios.shape[1], efficiency)
    weights = np.exp(log_ratios - log_ratios.max(axis=1, keepdims=True))
    top = np.argpartition(log_ratios, -size - 1, axis=1)[:, -size - 1 :]
    top = np.take_along_axis(top, np.take_along_axis(log_ratios, top, 1).argsort(axis=1), 1)
    threshold, tail = np.split(np.take_along_axis(weights, top, 1), [1], axis=1)
    k, scale = _pareto_fit(tail - threshold, points=30 + int(np.sqrt(size)))
    k = (size * k + 5) / (size + 10)  # the paper's weak prior
    depth = -np.log1p(-(np.arange(size) + 0.5) / size)
    smooth = threshold + scale[:, None] * depth * special.exprel(k[:, None] * depth)
    fitted = np.isfinite(k) & (tail[:, int(size / 4 - 0.5)] > tail[:, 0])
    np.put_along_axis(weights, top[:, 1:], np.where(fitted[:, None], smooth.clip(max=1), tail), 1)
    return weights, np.where(fitted, k, np.where(weights.sum(axis=1) >= 2, 0, np.inf))
