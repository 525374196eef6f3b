"""The nodes and weights of every one-dimensional quadrature rule.

Each integrates against dx. Most are the trapezoid rule in some t, after a change of variable x(t).
"""

from functools import cache

import numpy as np
from scipy import special

Rule = tuple[np.ndarray, np.ndarray]


def gauss_legendre(n: int) -> Rule:
    """Return nodes and weights on (0, 1)."""
    nodes, weights = special.roots_legendre(n)
    return (nodes + 1) / 2, weights / 2


@cache
def gauss_hermite(n: int) -> Rule:
    """Return nodes and log weights on the line, for an integrand near the standard normal."""
    nodes, weights = special.roots_hermitenorm(n)
    return nodes, np.log(weights) + nodes**2 / 2


def sinh_trapezoid(n: int, reach: float, scale: float = 1.0, tail: float = 0.0) -> Rule:
    """Return nodes and log weights on the line: x = scale · sinh t, for |t| up to `reach`.

    They are dense in the bulk and reach far. With `tail`, t (1 + tail · t⁶) takes the place of t.
    """
    t, step = np.linspace(-reach, reach, n, retstep=True)
    extra = tail * t**6
    angle = t * (1 + extra)
    return scale * np.sinh(angle), np.log(scale * step * np.cosh(angle) * (1 + 7 * extra))


def log_trapezoid(n: int, reach: float) -> Rule:
    """Return nodes and log weights on the positive half line: x = exp t, for |t| up to `reach`."""
    t, step = np.linspace(-reach, reach, n, retstep=True)
    return np.exp(t), t + np.log(step)


def tanh_sinh(t: np.ndarray, low: np.ndarray, high: np.ndarray) -> Rule:
    """Return x(t) and dx/dt of the double-exponential rule on an interval.

    Points that round onto an end, where an atom may be, get no weight.
    """
    length = high - low
    near = 1 / (1 + np.exp(np.pi * abs(np.sinh(t))))
    x = np.where(t < 0, low + length * near, high - length * near)
    return x, length * (np.pi * np.cosh(t) * near * (1 - near)) * ((low < x) & (x < high))


def exp_sinh(t: np.ndarray, end: np.ndarray, scale: np.ndarray) -> Rule:
    """Return x(t) and |dx/dt| of the double-exponential rule from `end` towards `scale`'s sign."""
    offset = scale * np.exp(np.pi / 2 * np.sinh(t))
    x = end + offset
    return x, abs(offset) * (np.pi / 2 * np.cosh(t)) * (x != end)
