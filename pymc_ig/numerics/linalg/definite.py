"""Factorise a positive definite matrix."""

import numpy as np

from pymc_ig.numerics.linalg.arrays import Matrix, dense
from pymc_ig.numerics.linalg.solvers.choose import choose_solver
from pymc_ig.numerics.linalg.solvers.protocol import Solver
from pymc_ig.numerics.linalg.solvers.scaling import scale_columns, unit_diagonal

NOISE = 1e-15  # an eigenvalue of the unit-diagonal matrix below this has no correct digit


class Factorisation:
    """A factorised positive definite matrix A."""

    def __init__(self, solver: Solver, scale: np.ndarray) -> None:
        self._solver = solver
        self._scale = scale

    @property
    def logdet(self) -> float:
        """log det A."""
        return self._solver.logdet - 2 * float(np.log(self._scale).sum())

    def solve(self, b: Matrix) -> np.ndarray:
        """Return A⁻¹ b for a vector or a matrix b."""
        b, scale = dense(b), self._scale[:, None]
        if b.ndim not in (1, 2) or len(b) != len(scale):
            raise ValueError(f"Expected an array with {len(scale)} rows, got shape {b.shape}.")
        columns = b[:, None] if b.ndim == 1 else b
        return (scale * self._solver.solve(scale * columns)).reshape(b.shape)

    def root_times(self, z: np.ndarray) -> np.ndarray:
        """Return R z for a matrix z, where R is square and R Rᵀ = A⁻¹."""
        return self._scale[:, None] * self._solver.root_times(z)

    def inverse_diagonal(self) -> np.ndarray:
        """Return diag(A⁻¹)."""
        return self._solver.inverse_diagonal() * self._scale**2

    def variances(self, G: Matrix) -> np.ndarray:
        """Return diag(G A⁻¹ Gᵀ)."""
        return self._solver.variances(scale_columns(G, self._scale))


def factorise(matrix: Matrix) -> Factorisation:
    """Factorise a symmetric matrix, sparse or dense.

    Raises `numpy.linalg.LinAlgError` unless it is finite and positive definite to working
    precision.
    """
    scaled, scale = unit_diagonal(matrix)
    return Factorisation(choose_solver(scaled, np.full(len(scale), NOISE), definite=True), scale)
