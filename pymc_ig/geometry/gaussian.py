"""The Normal and multivariate Normal families."""

from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from pymc_ig.geometry.distribution import (
    ExponentialFamily,
    OutsideError,
    carried,
    matrix,
    positive,
    real,
    require,
    stack,
)
from pymc_ig.numerics.formulas import fisher
from pymc_ig.numerics.formulas.functions import log_density
from pymc_ig.numerics.formulas.special import log_gap


def _scale_kl(p: np.ndarray, q: np.ndarray) -> np.ndarray:
    """Return the KL between Normals of one mean, with these standard deviations."""
    return log_gap((p - q) / q * ((p + q) / q), 2 * (np.log(p) - np.log(q))) / 2


class Normal(ExponentialFamily):
    """The mean `mu` and standard deviation `sigma`. θ = (μ/σ², −1/2σ²) and η = (E x, E x²)."""

    event_axes: ClassVar = {"mu": 0, "sigma": 0}
    size = 2

    def __init__(self, mu: ArrayLike = 0, sigma: ArrayLike = 1) -> None:
        self.mu, self.sigma = np.broadcast_arrays(real(mu, "mu"), positive(sigma, "sigma"))

    @classmethod
    def _from_natural(cls, theta: np.ndarray) -> Self:
        require(theta[..., 1] < 0, "The second must be negative.")
        variance = -0.5 / theta[..., 1]
        return cls(theta[..., 0] * variance, np.sqrt(variance))

    @classmethod
    def _from_expectation(cls, eta: np.ndarray) -> Self:
        variance = eta[..., 1] - eta[..., 0] ** 2
        require(variance > 0, "E x² must exceed (E x)².")
        return cls(eta[..., 0], np.sqrt(variance))

    @property
    def natural(self) -> np.ndarray:
        return stack(self.mu, -0.5) / self.sigma[..., None] ** 2

    @property
    def expectation(self) -> np.ndarray:
        return stack(self.mu, self.mu**2 + self.sigma**2)

    @property
    def potential(self) -> np.ndarray:
        return -self.logp(0)

    @property
    def dual_potential(self) -> np.ndarray:
        return self.logp(self.mu) - 0.5

    def logp(self, x: ArrayLike) -> np.ndarray:
        return log_density(-2 * np.log(self.sigma), 1, ((x - self.mu) / self.sigma) ** 2)

    def _metric(self, chart: str) -> np.ndarray:
        mu, sigma = self.mu, self.sigma
        slopes: dict[str, fisher.Matrix] = {
            "parameters": [[1, 0], [0, 1]],
            "natural": [[sigma**2, 2 * mu * sigma**2], [0, sigma**3]],
            "expectation": [[1, 0], [-mu / sigma, 0.5 / sigma]],
        }
        return carried(matrix(fisher.normal(mu, sigma)), matrix(slopes[chart]))

    def _kl(self, q: Self) -> np.ndarray:
        return ((self.mu - q.mu) / q.sigma) ** 2 / 2 + _scale_kl(self.sigma, q.sigma)


class MvNormal(ExponentialFamily):
    """The mean `mu` and covariance `cov`. T(x) is x, then xᵢxⱼ for i ≥ j, row by row."""

    event_axes: ClassVar = {"mu": 1, "cov": 2}

    def __init__(self, mu: ArrayLike, cov: ArrayLike) -> None:
        mu, cov = np.atleast_1d(real(mu, "mu")), real(cov, "cov", 2)
        d = cov.shape[-1]
        if cov.shape[-2] != d or mu.shape[-1] not in (1, d):
            raise ValueError(f"mu of shape {mu.shape} does not go with cov of shape {cov.shape}.")
        root = _root(cov, "cov must be positive definite.")
        sd = np.linalg.norm(root, axis=-1, keepdims=True)
        require(abs(cov - cov.mT) <= 1e-6 * sd * sd.mT, "cov must be symmetric.")
        shape = np.broadcast_shapes(mu.shape[:-1], cov.shape[:-2])
        self.mu = np.broadcast_to(mu, (*shape, d))
        self.cov = np.broadcast_to(np.tril(cov) + np.tril(cov, -1).mT, (*shape, d, d))
        self.chol = np.broadcast_to(root, (*shape, d, d))

    @classmethod
    def _from_natural(cls, theta: np.ndarray) -> Self:
        shift, square = _unpack(theta)
        precision = -square * (1 + np.eye(shift.shape[-1]))
        cov = _inverse(_root(precision, "The precision must be positive definite."))
        return cls((cov @ shift[..., None])[..., 0], cov)

    @classmethod
    def _from_expectation(cls, eta: np.ndarray) -> Self:
        mu, square = _unpack(eta)
        return cls(mu, square - mu[..., None] * mu[..., None, :])

    @property
    def precision(self) -> np.ndarray:
        return _inverse(self.chol)

    @property
    def natural(self) -> np.ndarray:
        precision = self.precision
        shift = (precision @ self.mu[..., None])[..., 0]
        return _pack(shift, -precision / (1 + np.eye(self.mu.shape[-1])))

    @property
    def expectation(self) -> np.ndarray:
        return _pack(self.mu, self.cov + self.mu[..., None] * self.mu[..., None, :])

    @property
    def potential(self) -> np.ndarray:
        return -self.logp(np.zeros_like(self.mu))

    @property
    def dual_potential(self) -> np.ndarray:
        return self.logp(self.mu) - self.mu.shape[-1] / 2

    def whiten(self, x: np.ndarray) -> np.ndarray:
        """Return L⁻¹x for columns x, L being the Cholesky factor of the covariance."""
        return np.linalg.solve(self.chol, x)

    def logp(self, x: ArrayLike) -> np.ndarray:
        squares = (self.whiten((x - self.mu)[..., None]) ** 2).sum(axis=(-2, -1))
        log_det = -2 * np.log(np.linalg.diagonal(self.chol)).sum(axis=-1)
        return log_density(log_det, self.mu.shape[-1], squares)

    def _metric(self, chart: str) -> np.ndarray:
        """At mean 0 it is block diagonal, in x and in xᵢxⱼ. A linear map carries that to `mu`."""
        d, n = self.mu.shape[-1], self.dimension
        i, j = np.tril_indices(d)
        s = self.cov if chart == "natural" else self.precision
        pairs = s[..., i[:, None], i] * s[..., j[:, None], j]
        pairs += s[..., i[:, None], j] * s[..., j[:, None], i]
        halves = np.ones(len(i)) if chart == "natural" else np.where(i == j, 0.5, 1)
        centred = np.zeros((*self.shape, n, n))
        centred[..., :d, :d], centred[..., d:, d:] = s, pairs * np.outer(halves, halves)
        if chart == "parameters":
            return centred
        shift = np.zeros_like(centred)
        shift[..., d:, :d] = (
            self.mu[..., i, None] * np.eye(d)[j] + self.mu[..., j, None] * np.eye(d)[i]
        )
        return carried(centred, np.eye(n) + (shift.mT if chart == "natural" else -shift))

    def _kl(self, q: Self) -> np.ndarray:
        shear = np.tril(q.whiten(self.chol - q.chol), -1)
        shift = q.whiten((self.mu - q.mu)[..., None])
        scales = _scale_kl(np.linalg.diagonal(self.chol), np.linalg.diagonal(q.chol))
        return ((shear**2).sum((-2, -1)) + (shift**2).sum((-2, -1))) / 2 + scales.sum(axis=-1)


def _root(square: np.ndarray, message: str) -> np.ndarray:
    try:
        return np.linalg.cholesky(square)
    except np.linalg.LinAlgError:
        raise OutsideError(message) from None


def _inverse(root: np.ndarray) -> np.ndarray:
    inverse = np.linalg.inv(root)
    return inverse.mT @ inverse


def _pack(vector: np.ndarray, square: np.ndarray) -> np.ndarray:
    return np.concatenate([vector, square[..., *np.tril_indices(vector.shape[-1])]], axis=-1)


def _unpack(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    d = round((np.sqrt(9 + 8 * x.shape[-1]) - 3) / 2)
    require(d * (d + 3) // 2 == x.shape[-1], "In d dimensions there are d(d + 3)/2 of them.")
    i, j = np.tril_indices(d)
    square = np.empty((*x.shape[:-1], d, d))
    square[..., i, j] = square[..., j, i] = x[..., d:]
    return x[..., :d], square
