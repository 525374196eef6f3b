"""A Gaussian stored by its precision, and standard normal points of low variance."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse, special

from pymc_ig.numerics.formulas.functions import log_density
from pymc_ig.numerics.linalg import Factorisation, factorise

type Matrix = np.ndarray | sparse.csr_array

DENSE = 200  # coordinates up to which dense matrices cost less than sparse ones


@dataclass(frozen=True)
class Gaussian:
    """N(mean, precision⁻¹). Arrays of points have a row each."""

    mean: np.ndarray
    precision: Matrix
    factor: Factorisation

    @classmethod
    def of(cls, mean: np.ndarray, precision: Matrix) -> "Gaussian":
        """Raises LinAlgError unless the precision is positive definite."""
        precision = dense_if_small(precision)
        return cls(mean, precision, factorise(precision))

    @classmethod
    def of_covariance(cls, mean: np.ndarray, covariance: np.ndarray) -> "Gaussian":
        inverse = factorise((covariance + covariance.T) / 2).solve(np.eye(len(mean)))
        return cls.of(mean, (inverse + inverse.T) / 2)

    @cached_property
    def sd(self) -> np.ndarray:
        return np.sqrt(self.factor.inverse_diagonal())

    def covariance(self) -> np.ndarray:
        return self.factor.solve(np.eye(len(self.mean)))

    def offsets(self, z: np.ndarray) -> np.ndarray:
        """Turn standard normal points into this Gaussian's, less its mean."""
        return np.ascontiguousarray(self.factor.root_times(z.T).T)

    def log_density(self, squares: np.ndarray) -> np.ndarray:
        """Return log q at the given squared Mahalanobis distances."""
        return log_density(self.factor.logdet, len(self.mean), squares)

    def squared_distance(self, u: np.ndarray) -> np.ndarray:
        """Return the squared Mahalanobis distances of points from the mean."""
        offsets = u - self.mean
        return np.vecdot(offsets, offsets @ self.precision)

    def logp(self, u: np.ndarray) -> np.ndarray:
        return self.log_density(self.squared_distance(u))

    def sample(self, n: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return draws and their log densities."""
        z = stratified(n, len(self.mean), rng)
        return self.mean + self.offsets(z), self.log_density(np.vecdot(z, z))


def dense_if_small(matrix: Matrix) -> Matrix:
    return matrix if isinstance(matrix, np.ndarray) or matrix.shape[0] > DENSE else matrix.toarray()


def diagonal(values: np.ndarray) -> Matrix:
    return dense_if_small(sparse.diags_array(values, format="csr"))


def within(matrix: Matrix, groups: np.ndarray) -> Matrix:
    """Drop the entries that join coordinates of different groups."""
    if isinstance(matrix, np.ndarray):
        return matrix * (groups[:, None] == groups)
    entries = matrix.tocoo()
    keep = groups[entries.row] == groups[entries.col]
    kept = entries.data[keep], (entries.row[keep], entries.col[keep])
    return sparse.csr_array(kept, shape=matrix.shape)


def stratified(n: int, size: int, rng: np.random.Generator) -> np.ndarray:
    """Return a Latin hypercube: each row is standard normal, and means have little error."""
    cells = np.arange(n) + rng.random((size, n))
    return special.ndtri(rng.permuted(cells, axis=1, out=cells).clip(1e-12) / n).T


def balanced(pairs: int, size: int, rng: np.random.Generator) -> np.ndarray:
    """Return antithetic, stratified points with unit variances; uncorrelated if there is room."""
    radii = np.tile(special.ndtri(0.5 + (np.arange(pairs) + 0.5) / (2 * pairs)), (size, 1))
    z = (rng.permuted(radii, axis=1) * rng.choice([-1.0, 1.0], radii.shape)).T
    z /= np.sqrt((radii[0] ** 2).mean())
    if pairs >= 2 * size:
        values, vectors = np.linalg.eigh(z.T @ z / pairs)
        z = z @ (vectors / np.sqrt(values) @ vectors.T)
    return np.vstack([z, -z])
