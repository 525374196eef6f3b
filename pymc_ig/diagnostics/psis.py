"""Leave-one-out densities by Pareto-smoothed importance sampling (Vehtari et al. 2024).

The figures are ArviZ's. It takes one observation at a time and refuses equal ratios; this takes
many at once.
"""

import numpy as np
from scipy import special

from pymc_ig.model.engine.program import passes


def _pareto(excess: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return shape and scale for sorted rows: Zhang and Stephens (2009), with the weak prior."""
    n = excess.shape[1]
    m = 30 + int(np.sqrt(n))
    grid = (1 - np.sqrt(m / (np.arange(m)[:, None] + 0.5))) / (3 * excess[:, int(n / 4 - 0.5)])
    grid += 1 / excess[:, -1]
    shapes = np.array([np.log1p(-b[:, None] * excess).mean(axis=1) for b in grid])
    best = (special.softmax(n * (np.log(-grid / shapes) - shapes - 1), axis=0) * grid).sum(axis=0)
    k = np.log1p(-best[:, None] * excess).mean(axis=1)
    return (n * k + 5) / (n + 10), -k / best


def _rows(log_lik: np.ndarray, log_ratios: np.ndarray | float, size: int) -> np.ndarray:
    log = log_ratios - log_lik
    weights = np.exp(log - log.max(axis=1, keepdims=True))
    top = np.argpartition(log, -size - 1, axis=1)[:, -size - 1 :]
    top = np.take_along_axis(top, np.take_along_axis(log, top, 1).argsort(axis=1), 1)
    tail = np.take_along_axis(weights, top, 1)
    k, scale = _pareto(tail[:, 1:] - tail[:, :1])
    depth = -np.log1p(-(np.arange(size) + 0.5) / size)
    smooth = tail[:, :1] + scale[:, None] * depth * special.exprel(k[:, None] * depth)
    tied = tail[:, 1 + int(size / 4 - 0.5)] <= tail[:, 1]
    smooth = np.where((np.isfinite(k) & ~tied)[:, None], smooth.clip(max=1), tail[:, 1:])
    np.put_along_axis(weights, top[:, 1:], smooth, 1)
    peak = log_lik.max(axis=1)
    likelihood = np.exp(log_lik - peak[:, None])
    elpd = np.log(np.vecdot(weights, likelihood) / weights.sum(axis=1)) + peak
    for i in np.flatnonzero(~(elpd - peak > -600)):  # the product underflows
        elpd[i] = special.logsumexp(log_lik[i], b=weights[i] / weights[i].sum())
    one_draw = weights.max(axis=1) > 0.5 * weights.sum(axis=1)
    k = np.where(tied | np.isnan(k), np.where(one_draw, np.inf, 0), k)
    if np.ndim(log_ratios):  # nearly equal weights can have any shape of tail, and it is harmless
        even = weights.sum(axis=1) ** 2 > 0.7 * weights.shape[1] * np.vecdot(weights, weights)
        k = np.where(even, k.clip(max=0.5), k)
    return np.stack([elpd, np.log(likelihood.mean(axis=1)) + peak - elpd, k])


def leave_one_out(
    log_lik: np.ndarray, log_ratios: np.ndarray | float = 0.0, efficiency: float = 1.0
) -> np.ndarray:
    """Return elpd, p and k̂ for each row. `log_ratios` is log p − log q, by column."""
    n = log_lik.shape[1]
    size = int(3 * np.sqrt(n / efficiency) if n * efficiency > 225 else n / 5)
    parts = passes(len(log_lik), n)
    return np.hstack([_rows(np.ascontiguousarray(log_lik[at]), log_ratios, size) for at in parts])
