"""Cholesky factorisation by LAPACK, with pivoting where the matrix is singular."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

from pymc_ig.core.memory import require_memory
from pymc_ig.numerics.linalg.arrays import CHUNK, Matrix, dense, map_rows, row_lengths
from pymc_ig.numerics.linalg.solvers.protocol import (
    INDEFINITE,
    REMEDY,
    indefinite,
    not_definite,
    selected_variances,
)


class Dense:
    """A dense solver. Z = R Rᵀ, with the inverse Cholesky factor in R's independent rows."""

    def __init__(self, matrix: Matrix, noise: np.ndarray, definite: bool) -> None:
        n = len(noise)
        require_memory(40 * n**2, f"Factorising a dense block of {n:,} parameters", REMEDY)
        matrix = dense(matrix)
        basis = _cholesky(matrix, noise, np.arange(n))
        self._null = np.zeros((n, 0))
        if basis is None:
            if definite:
                raise not_definite()
            basis, self._null = _reveal_rank(matrix, noise)
        self._root = basis.root
        self.dependent = basis.dependent
        self.logdet = -2 * float(np.log(basis.root[basis.columns].diagonal()).sum())

    def solve(self, b: np.ndarray) -> np.ndarray:
        return self._root @ (self._root.T @ b)

    def root_times(self, z: np.ndarray) -> np.ndarray:
        return self._root @ z

    def inverse_diagonal(self) -> np.ndarray:
        return _squared_norms(self._root)

    def variances(self, G: Matrix) -> np.ndarray:
        n = len(self._root)
        if isinstance(G, np.ndarray) or G.nnz * n < CHUNK + n**3 / 16:
            return self._whitened_norms(G)
        short = row_lengths(G) < n / 16
        return selected_variances(G, short, lambda i, j: self._inverse[i, j], self._whitened_norms)

    def null_space(self) -> np.ndarray:
        return self._null

    @cached_property
    def _inverse(self) -> np.ndarray:
        return self._root @ self._root.T

    def _whitened_norms(self, G: Matrix) -> np.ndarray:
        def norms(rows: Matrix) -> np.ndarray:
            full = rows.size > 0.1 * rows.shape[0] * rows.shape[1]
            return _squared_norms((dense(rows) if full else rows) @ self._root)

        return map_rows(norms, G, len(self._root))


class _Basis(NamedTuple):
    """Independent columns, with Z = root rootᵀ."""

    columns: np.ndarray
    root: np.ndarray

    @property
    def dependent(self) -> np.ndarray:
        return np.delete(np.arange(len(self.root)), self.columns)

    def relative_noise(self, noise: np.ndarray) -> np.ndarray:
        """Return each pivot's rounding error relative to that pivot."""
        return np.einsum("i,ij,ij->j", noise, self.root, self.root)

    def null_space(self, matrix: np.ndarray) -> np.ndarray:
        dependent = self.dependent
        null = -self.root @ (self.root.T @ matrix[:, dependent])
        null[dependent, np.arange(len(dependent))] = 1
        return null


def _squared_norms(rows: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", rows, rows)


def _invert(lower: np.ndarray, columns: np.ndarray, n: int) -> _Basis:
    root = np.zeros((n, len(columns)))
    if len(columns):
        root[columns] = lapack.dtrtri(lower, lower=True, overwrite_c=True)[0].T
    return _Basis(columns, root)


def _cholesky(matrix: np.ndarray, noise: np.ndarray, columns: np.ndarray) -> _Basis | None:
    """Factorise the block of `columns`, unless one of its pivots is lost in the noise."""
    block = matrix if len(columns) == len(matrix) else matrix[columns][:, columns]
    lower, failed = lapack.dpotrf(block.T, lower=True)
    if failed:
        return None
    basis = _invert(lower, columns, len(matrix))
    return basis if (basis.relative_noise(noise) < 1).all() else None


def _pivoted_cholesky(matrix: np.ndarray, noise: np.ndarray) -> _Basis:
    """Take the pivot that stands highest above its noise, until none does."""
    spread = np.sqrt(noise)
    lower, order, rank, _ = lapack.dpstrf((matrix / spread / spread[:, None]).T, tol=1, lower=True)
    columns = order[:rank] - 1
    basis = _invert(np.tril(lower[:rank, :rank]) * spread[columns, None], columns, len(matrix))
    rank = np.logical_and.accumulate(basis.relative_noise(noise) < 1).sum()
    return _Basis(columns[:rank], np.ascontiguousarray(basis.root[:, :rank]))


def _reveal_rank(matrix: np.ndarray, noise: np.ndarray) -> tuple[_Basis, np.ndarray]:
    """Return independent columns, the earliest that are well conditioned, and the null space."""
    basis = _pivoted_cholesky(matrix, noise)
    null = basis.null_space(matrix)
    spread = np.sqrt(noise @ null**2)
    if not (np.abs(null.T @ (matrix @ null)) <= INDEFINITE * np.outer(spread, spread)).all():
        raise indefinite()

    total_noise = basis.relative_noise(noise).sum()
    error = np.outer(np.sqrt(total_noise * _squared_norms(basis.root)), spread)
    columns = _earliest_columns(basis, np.where(np.abs(null) > error, null, 0))
    if not np.array_equal(columns, np.sort(basis.columns)):
        early = _cholesky(matrix, noise, columns)
        if early is not None and early.relative_noise(noise).sum() < max(1e-5, 10 * total_noise):
            return early, early.null_space(matrix)
    return basis, null


def _earliest_columns(basis: _Basis, null: np.ndarray) -> np.ndarray:
    """Exchange each dependent column for the latest independent one that it clearly involves."""
    columns = basis.columns.copy()
    tableau = np.asfortranarray(null[columns])
    for k, column in enumerate(basis.dependent):
        size = np.abs(tableau[:, k])
        later = np.flatnonzero((columns > column) & (size > 1e-3 * size.max(initial=1)))
        if later.size:
            i = later[columns[later].argmax()]
            row, entering = tableau[i] / tableau[i, k], tableau[:, k].copy()
            tableau = blas.dger(-1.0, entering, row, a=tableau, overwrite_a=True)
            tableau[i], columns[i] = -row, column
    return np.sort(columns)
