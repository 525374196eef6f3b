"""Shortest paths by numerical search: in any metric, and between multivariate Normals."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.polynomial.legendre import legvander
from scipy import special

from pymc_ig.core.memory import require_memory
from pymc_ig.geometry.solvers import minimise
from pymc_ig.numerics.integration.rules import gauss_legendre

type Speed = Callable[[np.ndarray, np.ndarray], np.ndarray]

_MOST_UNKNOWNS = 1300  # coefficients of a path, whose Hessian is dense
_MOST_GAUSSIAN = 60  # dimensions up to which the search is preconditioned
_STEP = 1e-5  # of central differences: about the cube root of the rounding error


class Path(NamedTuple):
    """A length, an estimate of its error, and the point at any fractions of the way."""

    length: float
    error: float
    at: Callable


def _basis(t: np.ndarray, degree: int) -> tuple[np.ndarray, np.ndarray]:
    """Return integrals of Legendre polynomials, which vanish at 0 and 1, and their derivatives."""
    legendre = legvander(2 * t - 1, degree + 1).reshape(*t.shape, -1)
    values = (legendre[..., 2:] - legendre[..., :-2]) / (4 * np.arange(1, degree + 1) + 2)
    return values, legendre[..., 1:-1]


class _Energy:
    """∫ speed² dt of the straight line from a to b plus a polynomial, by Gauss's rule."""

    def __init__(self, squared_speed: Speed, a: np.ndarray, b: np.ndarray, degree: int) -> None:
        t, self.weights = gauss_legendre(2 * degree + 8)
        self.values, self.slopes = _basis(t, degree)
        self.speed, self.line, self.chord = squared_speed, a + t[:, None] * (b - a), b - a

    def _motion(self, c: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        c = c.reshape(-1, len(self.chord))
        return self.line + self.values @ c, self.chord + self.slopes @ c

    def length(self, c: np.ndarray) -> float:
        return float(self.weights @ np.sqrt(self.speed(*self._motion(c))))

    def __call__(self, c: np.ndarray) -> tuple[float, np.ndarray]:
        (z, v), eye = self._motion(c), np.eye(len(self.chord))[:, None]
        value = self.weights @ self.speed(z, v)
        if not 0 <= value < np.inf:
            return np.inf, c
        h = 1e-3 * abs(self.chord).max()  # exact for any h: the squared speed is quadratic in v
        by_z = (self.speed(z + _STEP * eye, v) - self.speed(z - _STEP * eye, v)) / (2 * _STEP)
        by_v = (self.speed(z, v + h * eye) - self.speed(z, v - h * eye)) / (2 * h)
        gradient = by_z * self.weights @ self.values + by_v * self.weights @ self.slopes
        return float(value), gradient.T.ravel()

    def metric(self, c: np.ndarray) -> np.ndarray:
        """Return the Hessian with the metric fixed along the path."""
        z, eye = self._motion(c)[0], np.eye(len(self.chord))[:, None]
        twice = np.array([self.speed(z, eye + e) - self.speed(z, eye - e) for e in eye]) / 2
        weighted = self.slopes * self.weights[:, None]
        hessian = np.einsum("ta,tb,ijt->aibj", weighted, self.slopes, twice, optimize=True)
        return hessian.reshape(len(c), len(c))


def shortest_path(squared_speed: Speed, a: np.ndarray, b: np.ndarray) -> Path:
    """Minimise the energy over polynomial paths, doubling their degree until the length settles.

    `squared_speed(z, v)` is vᵀG(z)v along the last axis. The error adds the last change, what the
    search may have left, and the unevenness of the speed, which is constant on a geodesic.
    """
    n = len(a)
    require_memory(3000.0 * n * n, f"A geodesic in {n:,} dimensions", "Use KL instead.")
    c, length, error, degree = np.zeros(0), np.inf, 0.0, 2
    while np.any(a != b):
        degree *= 2
        energy = _Energy(squared_speed, a, b, degree)
        c = np.r_[c, np.zeros(degree * n - len(c))]
        with np.errstate(all="ignore"):
            if energy(c)[0] == np.inf:  # the last path overflows between its own nodes
                c = 0 * c
            c, value, left = minimise(energy, c, energy.metric)
            before, length = length, energy.length(c)
        error = abs(before - length) + abs(np.sqrt(value) - length) + left / length
        if error < 1e-7 * length or degree >= 128 or (degree > 4 and 2 * len(c) > _MOST_UNKNOWNS):
            break

    def at(t: np.ndarray) -> np.ndarray:
        return a + t[..., None] * (b - a) + _basis(t, len(c) // n)[0] @ c.reshape(-1, n)

    rounding = 1e-12 + 1e-15 * abs(a).max() / max(abs(b - a).max(), 1e-300)
    return Path(length, error + rounding * length, at) if len(c) else Path(0.0, 0.0, at)


def gaussian_path(mu: np.ndarray, sd: np.ndarray) -> Path:
    """Return the path from N(0, I) to N(μ, diag(sd²)), as means and covariances.

    Normals are a quotient of a symmetric space of matrices of order 2d + 1, whose geodesics are
    matrix powers (Eriksen 1987; Kobayashi 2023). What is searched for is the skew-symmetric block
    that picks the nearest matrix standing for the end point.
    """
    d, below = len(mu), np.tril_indices(len(mu), -1)
    units = np.sqrt(special.exprel(2 * np.log(np.outer(sd, sd))))[below]

    def lifted(k: np.ndarray) -> np.ndarray:
        skew, m = np.zeros((d, d)), np.eye(2 * d + 1)
        skew[below] = k * units
        m[d, :d], m[d + 1 :, d], m[d + 1 :, :d] = mu, -mu, skew - skew.T - np.outer(mu, mu) / 2
        return m * np.r_[1 / sd, 1, sd]

    def squared_length(k: np.ndarray) -> tuple[float, np.ndarray]:
        u, s, vt = np.linalg.svd(lifted(k))
        logs = np.log(s[:d])  # the others are 1 and their reciprocals
        slope = (u[d + 1 :, :d] * (4 * logs / s[:d])) @ vt[:d, :d] / sd
        return 2 * logs @ logs, (slope - slope.T)[below] * units

    def curvature(k: np.ndarray) -> np.ndarray:
        """The Hessian in the singular vectors, less the terms that join mirrored entries."""
        u, s, vt = np.linalg.svd(lifted(k))
        s = np.r_[s[:d], 1, 1 / s[:d][::-1]]
        weights = 1 / (s**2 * special.exprel(2 * np.log(s[:, None] / s)))
        a, b = ((x[:, None] * x).reshape(d * d, -1) for x in (u[d + 1 :], vt.T[:d] / sd[:, None]))
        full = (a @ weights @ b.T).reshape(d, d, d, d).transpose(0, 2, 1, 3)
        half = full[below] - full[below[::-1]]
        return (half[:, *below] - half[:, *below[::-1]]) * np.outer(units, units)

    metric = curvature if 1 < d <= _MOST_GAUSSIAN else None
    k, value, left = minimise(squared_length, np.zeros(len(units)), metric)
    u, s, _ = np.linalg.svd(lifted(k))
    # Reversing the blocks turns each leading vector into that of the reciprocal value.
    flipped = u[np.r_[d + 1 : 2 * d + 1, d, :d], :d]
    # Where values of 1 repeat, their vectors are arbitrary and need not be orthogonal to those.
    paired = np.stack([u[:, :d], flipped], axis=-1).reshape(-1, 2 * d)
    vectors = np.linalg.qr(paired, "complete")[0]
    logs = np.r_[np.outer(np.log(s[:d]), [1, -1]).ravel(), 0]

    def at(t: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        root = vectors[: d + 1] * np.exp(t[..., None, None] * logs)
        inverse = np.linalg.pinv(root[..., :d, :], rtol=0)
        return (root[..., d:, :] @ inverse)[..., 0, :], inverse.mT @ inverse

    length = np.sqrt(value)
    return Path(
        length, left / max(length, 1e-300) + 1e-15 * d * s[0] / s[d - 1] + 1e-12 * length, at
    )
