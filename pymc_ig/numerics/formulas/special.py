"""Differences of logarithms and of gamma functions, in forms that do not cancel.

R(a) = log Γ(a) − a log a + a is what is left of log Γ after its leading terms. It is convex.
"""

from typing import Any

import numpy as np
from numpy.polynomial.polynomial import polyval
from scipy import special

from pymc_ig.numerics.integration.rules import gauss_legendre

# The Bernoulli numbers of Stirling's series, and their indices.
_BERNOULLI = np.array([1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6])
_EVEN = 2 * np.arange(1, 8)
_LARGE = 12  # from here on Stirling's series is exact to rounding
_NODES, _WEIGHTS = gauss_legendre(12)  # exact to rounding for R″ within 30% of a point


def log_gap(x: Any, log: Any) -> np.ndarray:
    """Return x − log(1 + x), given x and, for where it is not small, that logarithm."""
    near = np.clip(x, -0.1, 0.1)
    series = near**2 * polyval(-near, 1 / np.arange(2, 19))
    return np.where(abs(x) < 0.1, series, x - log)


def ratio_gap(a: Any, b: Any) -> np.ndarray:
    """Return a/b − 1 − log(a/b)."""
    return log_gap((a - b) / b, np.log(a) - np.log(b))


def mass_kl(p: Any, change: Any, log_ratio: Any) -> np.ndarray:
    """Return p log(p/q) + q − p, given q − p and log(q/p). It is never negative."""
    near = abs(change) < 0.1 * p
    x = np.where(near, change, 0) / np.where(near, p, 1)
    return np.where(near, p * log_gap(x, 0), change - p * np.where(p > 0, log_ratio, 0))


def simplex_change(p: np.ndarray, q: np.ndarray) -> np.ndarray:
    """Return q − p. The largest cell, which rounding hits hardest, is read from the others."""
    largest = np.arange(p.shape[-1]) == (p + q).argmax(axis=-1)[..., None]
    change = np.where(largest, 0, q - p)
    return np.where(largest, -change.sum(axis=-1, keepdims=True), change)


def others(a: np.ndarray) -> np.ndarray:
    """Return, for each positive element along the last axis, the sum of the others."""
    largest = np.arange(a.shape[-1]) == a.argmax(axis=-1)[..., None]
    rest = np.where(largest, 0, a).sum(axis=-1, keepdims=True)
    return np.where(largest, rest, a.sum(axis=-1, keepdims=True) - a)


def remainder(a: Any, derivative: int = 0) -> np.ndarray:
    """Return R(a), R′(a) = ψ(a) − log a or R″(a) = ψ′(a) − 1/a."""
    small, x = np.minimum(a, _LARGE), 1 / np.maximum(a, _LARGE)
    if derivative == 0:
        direct = special.gammaln(small) - small * np.log(small) + small
        series = np.log(2 * np.pi * x) / 2 + x * polyval(x * x, _BERNOULLI / (_EVEN * (_EVEN - 1)))
    elif derivative == 1:
        direct = special.digamma(small) - np.log(small)
        series = -x / 2 - x * x * polyval(x * x, _BERNOULLI / _EVEN)
    else:
        direct = special.zeta(2, small) - 1 / small
        series = x * x * (0.5 + x * polyval(x * x, _BERNOULLI))
    return np.where(a < _LARGE, direct, series)


def remainder_gap(b: Any, a: Any) -> np.ndarray:
    """Return R(b) − R(a) − R′(a)(b − a): for near arguments, as an integral of R″."""
    a, b = np.broadcast_arrays(a, b)
    change = b - a
    gap = np.array(remainder(b) - remainder(a) - remainder(a, 1) * change)
    near = abs(change) < 0.3 * a
    curvature = remainder(a[near][:, None] + change[near][:, None] * _NODES, 2)
    gap[near] = change[near] ** 2 * (curvature @ (_WEIGHTS * (1 - _NODES)))
    return gap


def digamma_rise(a: np.ndarray, step: np.ndarray) -> np.ndarray:
    """Return ψ(a + step) − ψ(a)."""
    rise = np.array(remainder(a + step, 1) - remainder(a, 1))
    near = step < 0.01 * a
    rise[near] = step[near] * (
        remainder(a[near][:, None] + step[near][:, None] * _NODES, 2) @ _WEIGHTS
    )
    return rise + np.log1p(step / a)


def inverse_digamma(y: np.ndarray) -> np.ndarray:
    """Newton's method from Minka's start (Estimating a Dirichlet distribution, 2000)."""
    x = np.where(y >= -2.22, np.exp(y) + 0.5, -1 / (np.minimum(y, -2.22) + np.euler_gamma))
    for _ in range(6):
        x = x - (special.digamma(x) - y) / special.zeta(2, x)
    return x


def trigamma_series(x: Any) -> Any:
    """Return ψ′(x) by arithmetic alone, for symbolic tensors."""
    y, tail = 1 / (x + 8), 0
    for coefficient in _BERNOULLI[::-1]:
        tail = (tail + coefficient) * y * y
    return sum(1 / (x + i) ** 2 for i in range(8)) + y * (1 + y / 2 + tail)
