"""What the solvers have in common.

Each factorises a positive semidefinite S whose diagonal was 1 before any elimination, and is given
`noise`, the rounding error to expect in each column. A direction v is null where
vᵀSv ≤ Σ noiseⱼ vⱼ². Z is the inverse of the independent columns' block, and zero elsewhere.
"""

from collections.abc import Callable
from typing import Protocol

import numpy as np
from scipy import sparse

from pymc_ig.numerics.linalg.arrays import Matrix, map_rows, row_lengths

INDEFINITE = 1e5  # negative curvature beyond this multiple of the noise is not rounding
CANCELLATION = 1e-9  # a sum this much smaller than its terms has too few digits left
REMEDY = "Use fewer parameters, or a model in which fewer of them interact."


class Solver(Protocol):
    """A factorised matrix S. `dependent` lists the columns that are combinations of others."""

    logdet: float  # of the independent block
    dependent: np.ndarray

    def solve(self, b: np.ndarray) -> np.ndarray:
        """Return Z b for a matrix b."""

    def root_times(self, z: np.ndarray) -> np.ndarray:
        """Return R z for a matrix z, where R is square and R Rᵀ = Z. S must be definite."""

    def inverse_diagonal(self) -> np.ndarray:
        """Return diag(Z)."""

    def variances(self, G: Matrix) -> np.ndarray:
        """Return diag(G Z Gᵀ)."""

    def null_space(self) -> Matrix:
        """Return a null vector for each of `dependent`, with 1 there and 0 at the others."""


def not_definite() -> np.linalg.LinAlgError:
    return np.linalg.LinAlgError("The matrix is not positive definite.")


def indefinite() -> np.linalg.LinAlgError:
    return np.linalg.LinAlgError("The matrix has a negative eigenvalue beyond rounding error.")


def selected_variances(
    G: sparse.csr_array,
    short: np.ndarray,
    entries: Callable[[np.ndarray, np.ndarray], np.ndarray],
    fallback: Callable[[sparse.csr_array], np.ndarray],
) -> np.ndarray:
    """Return diag(G Z Gᵀ), summing gᵢ gⱼ Zᵢⱼ over the pairs in each row marked `short`.

    `entries(i, j)` gives Zᵢⱼ, or NaN where it is not at hand. Rows that meet a NaN, rows whose sum
    cancels and rows that are not short go to `fallback`.
    """

    def sum_pairs(starts: np.ndarray) -> np.ndarray:
        at = starts[:, None] + np.arange(length)
        columns, values = G.indices[at], G.data[at]
        terms = entries(columns[:, a], columns[:, b]) * values[:, a] * values[:, b]
        count = np.where(a == b, 1.0, 2.0)
        total = terms @ count
        return np.where(total >= CANCELLATION * (np.abs(terms) @ count), total, np.nan)

    lengths = row_lengths(G)
    result = np.where(lengths == 0, 0.0, np.nan)
    for length in np.flatnonzero(np.bincount(lengths[short & (lengths > 0)])):
        rows = np.flatnonzero(short & (lengths == length))
        a, b = np.triu_indices(length)
        result[rows] = map_rows(sum_pairs, G.indptr[rows], 4 * len(a))
    left = np.flatnonzero(np.isnan(result))
    if left.size:
        result[left] = fallback(G[left])
    return result
