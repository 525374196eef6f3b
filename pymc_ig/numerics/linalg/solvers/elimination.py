"""Eliminate many columns that do not touch each other at once, and pass on the Schur complement.

With D their diagonal block and B their coupling to the rest, let T = [−D⁻¹B; I]. The complement is
Tᵀ S T, and Z = D⁻¹ + T Z_rest Tᵀ.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy import sparse

from pymc_ig.core.memory import require_memory
from pymc_ig.numerics.linalg.arrays import (
    CHUNK,
    Matrix,
    dense,
    map_rows,
    per_entry,
    product_lengths,
    row_lengths,
    squared,
)
from pymc_ig.numerics.linalg.solvers.protocol import (
    INDEFINITE,
    REMEDY,
    Solver,
    indefinite,
    not_definite,
    selected_variances,
)


class Schur:
    """One round of elimination. `factorise_rest(complement, noise)` solves what is left."""

    def __init__(
        self,
        matrix: sparse.csr_array,
        noise: np.ndarray,
        definite: bool,
        chosen: np.ndarray,
        factorise_rest: Callable[[Matrix, np.ndarray], Solver],
    ) -> None:
        diagonal = matrix.diagonal()
        null = ~(diagonal > noise)
        self._null = np.flatnonzero(null)
        if self._null.size:
            if definite:
                raise not_definite()
            _require_negligible(matrix, diagonal, noise, self._null)
        pivots = chosen & ~null
        self._kept = np.flatnonzero(~chosen & ~null)
        self._weights = np.divide(1, diagonal, out=np.zeros(len(noise)), where=pivots)
        self._T, complement = _complement(matrix, self._weights, self._kept)
        self._rest = factorise_rest(complement, noise @ squared(self._T))
        self.logdet = float(np.log(diagonal[pivots]).sum()) + self._rest.logdet
        self.dependent = np.concatenate([self._null, self._kept[self._rest.dependent]])

    def solve(self, b: np.ndarray) -> np.ndarray:
        return self._weights[:, None] * b + self._T @ self._rest.solve(self._T.T @ b)

    def root_times(self, z: np.ndarray) -> np.ndarray:
        rest = self._rest.root_times(z[self._kept])
        return np.sqrt(self._weights)[:, None] * z + self._T @ rest

    def inverse_diagonal(self) -> np.ndarray:
        return self._weights + self._rest.variances(self._T)

    def variances(self, G: Matrix) -> np.ndarray:
        G = sparse.csr_array(G) if isinstance(G, np.ndarray) else G
        n, kept = self._T.shape
        if G.shape[0] > n and 32 < kept <= 32 * CHUNK / n:
            # Where many rows would grow long in G T, the selected inverse is cheaper.
            grown = product_lengths(G, self._T)
            short = grown > 2 * row_lengths(G)
            if (grown[short] ** 2).sum() > 4 * n * kept:
                return selected_variances(G, short, self._entries, self._reduced_variances)
        return self._reduced_variances(G)

    def null_space(self) -> Matrix:
        inner = self._rest.null_space()
        if not isinstance(self._T, np.ndarray):
            inner = sparse.csr_array(inner)
            _require_product(self._T, inner, "The null space")
        lifted = self._T @ inner
        k = len(self._null)
        if not k:
            return lifted
        units = sparse.csr_array((np.ones(k), (self._null, np.arange(k))), (lifted.shape[0], k))
        return sparse.hstack([units, sparse.csr_array(lifted)], format="csr")

    def _reduced_variances(self, G: sparse.csr_array) -> np.ndarray:
        cost = product_lengths(G, self._T)
        rest = map_rows(lambda rows: self._rest.variances(rows @ self._T), G, cost)
        return squared(G) @ self._weights + rest

    @cached_property
    def _selected(self) -> tuple[np.ndarray, np.ndarray]:
        """diag(Z), and the kept columns of Z."""
        n, kept = self._T.shape
        require_memory(16 * n * kept, "The selected inverse", REMEDY)
        columns = map_rows(lambda rows: self._rest.solve(dense(rows).T).T, self._T, kept)
        return self.inverse_diagonal(), columns

    def _entries(self, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        diagonal, columns = self._selected
        place = _places(self._kept, len(diagonal))
        i, j = np.where(place[j] < 0, (j, i), (i, j))
        return np.where(i == j, diagonal[i], np.where(place[j] < 0, np.nan, columns[i, place[j]]))


def independent_set(matrix: sparse.csr_array, noise: np.ndarray) -> np.ndarray:
    """Mark columns of low degree, no two of them adjacent, by rounds of Luby's algorithm."""
    n = len(noise)
    degree = row_lengths(matrix)
    clearance = matrix.diagonal() / noise
    # Lower degree goes first, then a much clearer pivot; the golden ratio scatters ties.
    priority = 16 * degree - np.log10(clearance.clip(1, 1e15)) // 2 + np.arange(n) * 0.618034 % 1
    free = (degree <= 2 * np.partition(degree, n // 2)[n // 2]) & (clearance > 1)
    chosen = np.zeros(n, dtype=bool)
    for _ in range(3):
        candidates = np.flatnonzero(free)
        if not candidates.size:
            break
        rows = matrix[candidates]  # each holds its diagonal entry, so none is empty
        neighbours = np.where(free, priority, np.inf)[rows.indices]
        best = np.minimum.reduceat(neighbours, rows.indptr[:-1])
        tied = np.add.reduceat(neighbours == per_entry(rows, best), rows.indptr[:-1]) > 1
        wins = (priority[candidates] == best) & ~tied
        chosen[candidates[wins]] = True
        free[rows.indices[per_entry(rows, wins)]] = False
    return chosen


def _places(kept: np.ndarray, n: int) -> np.ndarray:
    """Return each column's position in `kept`, or −1."""
    place = np.full(n, -1, dtype=np.int32)
    place[kept] = np.arange(len(kept))
    return place


def _complement(
    matrix: sparse.csr_array, weights: np.ndarray, kept: np.ndarray
) -> tuple[Matrix, Matrix]:
    """Return T and Tᵀ S T, as dense arrays where the kept rows are mostly full."""
    n, r = len(weights), len(kept)
    border = matrix[kept]
    if n * r <= 4 * border.nnz:
        require_memory(24 * n * r, f"Eliminating into {r:,} dense columns", REMEDY)
        border = border.toarray()
        T = np.multiply(border.T, -weights[:, None], order="C")
        T[kept, np.arange(r)] = 1
        return T, border @ T
    identity = sparse.csr_array((np.ones(r), (kept, np.arange(r))), shape=(n, r))
    T = border.T.tocsr()
    T.data *= per_entry(T, -weights)
    T = T + identity  # the sum drops the zeros
    _require_product(border, T, "The fill of the sparse factorisation")
    return T, border @ T


def _require_product(left: sparse.csr_array, right: sparse.csr_array, job: str) -> None:
    if left.shape[0] * right.shape[1] > CHUNK:
        require_memory(32 * product_lengths(left, right).sum(), job, REMEDY)


def _require_negligible(
    matrix: sparse.csr_array, diagonal: np.ndarray, noise: np.ndarray, null: np.ndarray
) -> None:
    """Check that rows with no pivot vanish, as Sᵢⱼ² ≤ Sᵢᵢ Sⱼⱼ demands."""
    rows = matrix[null]
    ceiling = diagonal.clip(0) + INDEFINITE * noise
    if not (rows.data**2 <= per_entry(rows, ceiling[null]) * ceiling[rows.indices]).all():
        raise indefinite()
