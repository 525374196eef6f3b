"""Rank-revealing factorisation of a positive semidefinite matrix, with its null space."""

from functools import cached_property

import numpy as np
from scipy import sparse

from pymc_ig.numerics.linalg.arrays import Matrix, row_lengths
from pymc_ig.numerics.linalg.solvers.choose import choose_solver
from pymc_ig.numerics.linalg.solvers.null_space import NullSpace
from pymc_ig.numerics.linalg.solvers.protocol import Solver
from pymc_ig.numerics.linalg.solvers.scaling import scale_columns, unit_diagonal

NOISE = 3e-13  # the relative rounding error to expect in any column
NOISE_PER_ENTRY = 7e-15  # a column that meets many others was summed from many terms
NOISE_CAP = 2e-11  # below 5e-11, the least eigenvalue of a quadratic in the years 1990 to 2020


class Semidefinite:
    """A factorised positive semidefinite matrix A.

    `dependent` lists, in order, the columns that are combinations of the `rank` others.
    """

    def __init__(self, solver: Solver, scale: np.ndarray, noise: np.ndarray) -> None:
        self._solver = solver
        self._scale = scale
        self._noise = noise
        self.dependent = np.sort(solver.dependent)
        self.rank = len(scale) - len(self.dependent)

    @cached_property
    def null_space(self) -> sparse.csc_array:
        """An n × k basis in A's units. Column j is 1 at `dependent[j]` and 0 at the other ones."""
        return self._null.echelon(self._scale)

    @cached_property
    def inflation(self) -> np.ndarray:
        """The variance inflation factor of each independent column, and 0 for the others."""
        return self._solver.inverse_diagonal()

    @property
    def condition(self) -> float:
        """The largest variance inflation factor among the independent columns.

        It bounds their condition number at unit diagonal from below: expect to lose about its log₁₀
        in digits, and more where the weak direction is spread over many columns.
        """
        return float(self.inflation.max(initial=1))

    def solve(self, b: np.ndarray) -> np.ndarray:
        """Solve the independent rows for a matrix `b`; the dependent unknowns are 0."""
        return self._scale[:, None] * self._solver.solve(self._scale[:, None] * b)

    def variances(self, G: Matrix) -> np.ndarray:
        """Return diag(G A⁻ Gᵀ), with `inf` for rows that are not orthogonal to the null space."""
        G = scale_columns(G, self._scale)
        variances = self._solver.variances(G)
        if self.dependent.size:
            variances[self._null.touches(G)] = np.inf
        return variances

    def forms(self, G: Matrix) -> np.ndarray:
        """Return diag(G A⁻ Gᵀ) for the A⁻ that `solve` applies, which is finite for every row."""
        return self._solver.variances(scale_columns(G, self._scale))

    @cached_property
    def _null(self) -> NullSpace:
        return NullSpace(self._solver, self._noise)


def factorise_semidefinite(matrix: Matrix, *, rounding: float | np.ndarray = NOISE) -> Semidefinite:
    """Factorise a symmetric matrix, sparse or dense, that may be singular.

    At unit diagonal, a direction is null if its curvature is within the entries' relative error.
    That is `rounding`, for all columns or for each, plus an allowance for those with many entries.
    Raises `numpy.linalg.LinAlgError` if the matrix is not finite or is clearly indefinite.
    """
    if not np.all((rounding > 0) & (rounding < 1)):
        raise ValueError(f"rounding must lie between 0 and 1, got {rounding}.")
    scaled, scale = unit_diagonal(matrix)
    entries = (scaled != 0).sum(axis=1) if isinstance(scaled, np.ndarray) else row_lengths(scaled)
    noise = rounding + np.minimum(NOISE_PER_ENTRY * entries, NOISE_CAP)
    return Semidefinite(choose_solver(scaled, noise, definite=False), scale, noise)
