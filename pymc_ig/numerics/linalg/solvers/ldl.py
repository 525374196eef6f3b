"""Sparse LDLᵀ by qdldl, for large positive definite matrices with little fill."""

from functools import cached_property

import numpy as np
import qdldl
from scipy import sparse

from pymc_ig.core.memory import require_memory
from pymc_ig.numerics.linalg.arrays import Matrix, dense, map_rows, row_lengths
from pymc_ig.numerics.linalg.solvers.protocol import REMEDY, not_definite, selected_variances

BYTES_PER_FILL = 48  # qdldl's factor, our copy and the selected inverse


class SparseLDL:
    """P S Pᵀ = (I + L) D (I + L)ᵀ. Raises LinAlgError unless S is clearly positive definite."""

    def __init__(self, matrix: sparse.csr_array, noise: np.ndarray) -> None:
        if not (matrix.diagonal() > noise).all():
            raise not_definite()
        self._upper = sparse.triu(matrix, format="csc")
        try:
            self._lower, self._pivots, order = self._solver.factors()
        except RuntimeError as error:  # a zero pivot
            raise not_definite() from error
        if not ((self._pivots > noise[order]).all() and self._relative_noise(noise) < 1):
            raise not_definite()
        self._place = np.empty(len(order), dtype=np.int64)
        self._place[order] = np.arange(len(order))
        self.pivots = self._pivots[self._place]  # in the matrix's own order
        self.logdet = float(np.log(self._pivots).sum())
        self.dependent = np.zeros(0, dtype=int)

    @cached_property
    def _solver(self) -> qdldl.Solver:
        return qdldl.Solver(self._upper, upper=True)

    def __getstate__(self) -> dict[str, object]:
        """Leave out the solver, which cannot be pickled. A copy factorises again."""
        return {name: value for name, value in vars(self).items() if name != "_solver"}

    def solve(self, b: np.ndarray) -> np.ndarray:
        x = np.empty(b.shape, order="F")
        for k in range(b.shape[1]):
            x[:, k] = self._solver.solve(np.ascontiguousarray(b[:, k]))
        return x

    def root_times(self, z: np.ndarray) -> np.ndarray:
        from scipy.sparse.linalg import spsolve_triangular

        scaled = (z / np.sqrt(self.pivots)[:, None])[np.argsort(self._place)]
        upper = self._lower.T
        return spsolve_triangular(upper, scaled, lower=False, unit_diagonal=True)[self._place]

    def inverse_diagonal(self) -> np.ndarray:
        return self._selected[-1][self._place]

    def variances(self, G: Matrix) -> np.ndarray:
        G = sparse.csr_array(G)
        short = row_lengths(G) ** 2 < min(len(self._place), 2**16)
        return selected_variances(G, short, self._entries, self._solved_variances)

    def null_space(self) -> np.ndarray:
        return np.zeros((len(self._place), 0))

    def _relative_noise(self, noise: np.ndarray) -> float:
        """Estimate the largest Σ noiseⱼ vⱼ² / vᵀSv by inverse iteration."""
        spread = np.sqrt(noise)
        x = np.random.default_rng(0).random(len(noise)) - 0.25
        for _ in range(2):
            x = spread * self._solver.solve(spread * x / np.linalg.norm(x))
        return float(np.linalg.norm(x))

    @cached_property
    def _selected(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """L's column pointers and rows, Z on that pattern, and diag(Z)."""
        from pymc_ig.numerics.linalg.solvers.takahashi import takahashi

        lower = self._lower
        require_memory(16 * lower.nnz, "The selected inverse", REMEDY)
        lower.sort_indices()
        pattern = lower.indptr.astype(np.int64), lower.indices.astype(np.int32, copy=False)
        return *pattern, *takahashi(*pattern, lower.data, self._pivots)

    def _entries(self, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        from pymc_ig.numerics.linalg.solvers.takahashi import look_up

        n, shape = len(self._place), i.shape
        i, j = i.ravel(), j.ravel()
        values = look_up(*self._selected, self._place[i], self._place[j])
        # One solve serves all the pairs off the pattern that share a column, such as a grand mean.
        missing = np.flatnonzero(np.isnan(values))
        i, j = i[missing], j[missing]
        demand = np.bincount(np.concatenate([i, j]))
        i, j = np.where(demand[i] > demand[j], (j, i), (i, j))
        for column in np.flatnonzero(np.bincount(j) > max(16, shape[1])):
            unit = np.zeros(n)
            unit[column] = 1
            served = j == column
            values[missing[served]] = self._solver.solve(unit)[i[served]]
        return values.reshape(shape)

    def _solved_variances(self, G: sparse.csr_array) -> np.ndarray:
        def forms(rows: Matrix) -> np.ndarray:
            b = dense(rows).T
            return np.einsum("ij,ij->j", b, self.solve(b))

        return map_rows(forms, G, len(self._place))
