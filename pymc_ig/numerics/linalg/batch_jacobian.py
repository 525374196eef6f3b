"""Batches of sparse Jacobians D, and the sums Dᵀ W D that information is made of."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from pymc_ig.core.memory import require_memory


class Entries(NamedTuple):
    """A batch of sparse matrices with one pattern. `values` is (batch, entry); repeats add."""

    rows: np.ndarray
    cols: np.ndarray
    values: np.ndarray
    shape: tuple[int, int]

    @classmethod
    def join(cls, parts: Sequence[tuple[np.ndarray, np.ndarray, np.ndarray]], n: int) -> "Entries":
        """Add up parts (rows, cols, values) of n × n matrices."""
        empty = np.zeros(0, int), np.zeros(0, int), np.zeros((1, 0))
        rows, cols, values = zip(empty, *parts, strict=True)
        batch = max(map(len, values))
        joined = np.hstack([np.broadcast_to(v, (batch, v.shape[1])) for v in values])
        return cls(np.concatenate(rows), np.concatenate(cols), joined, (n, n))

    def members(self, at: slice) -> "Entries":
        """Return a part of the batch. A batch of one stands for all."""
        return self._replace(values=self.values[at]) if len(self.values) > 1 else self

    def negative(self) -> "Entries":
        return self._replace(values=-self.values)

    def mean(self) -> sparse.csr_array:
        """Return the mean over the batch."""
        return sparse.csr_array((self.values.mean(axis=0), (self.rows, self.cols)), self.shape)

    def stacked(self, n: int, diagonal: bool) -> sparse.csr_array:
        """Return `n` batch members one below the other, or along a block diagonal."""
        if n == 1:
            return self.mean()
        (n_rows, width), member = self.shape, np.arange(n)[:, None]
        rows, cols = self.rows + member * n_rows, self.cols + member * width * diagonal
        values = np.broadcast_to(self.values, rows.shape)
        shape = (n * n_rows, n * width if diagonal else width)
        return sparse.csr_array((values.ravel(), (rows.ravel(), cols.ravel())), shape)


class BatchJacobian(NamedTuple):
    """A batch of matrices: the columns `columns` in `dense` (batch, row, k), and the `rest`."""

    dense: np.ndarray
    columns: np.ndarray
    rest: Entries

    def _place(self, block: np.ndarray) -> sparse.csr_array:
        """Spread the k columns of `block` to their places among all columns."""
        starts = np.arange(len(block) + 1) * len(self.columns)
        entries = (block.ravel(), np.tile(self.columns, len(block)), starts)
        return sparse.csr_array(entries, (len(block), self.rest.shape[1]))

    def members(self, at: slice) -> "BatchJacobian":
        """Return a part of the batch. A batch of one stands for all."""
        return BatchJacobian(
            self.dense[at] if len(self.dense) > 1 else self.dense,
            self.columns,
            self.rest.members(at),
        )

    def mean(self) -> sparse.csr_array:
        """Return the mean over the batch."""
        return self._place(self.dense.mean(axis=0)) + self.rest.mean()

    def column_norms(self) -> np.ndarray:
        """Return the length of each column of a batch of one."""
        squares = np.bincount(self.rest.cols, self.rest.values[0] ** 2, self.rest.shape[1]) + 0.0
        squares[self.columns] = np.einsum("ij,ij->j", self.dense[0], self.dense[0])
        return np.sqrt(squares)

    def keeping(self, columns: np.ndarray) -> "BatchJacobian":
        """Set to zero the columns that are not marked."""
        rest = self.rest._replace(values=self.rest.values * columns[self.rest.cols])
        return BatchJacobian(self.dense * columns[self.columns], self.columns, rest)

    def times(self, x: np.ndarray) -> np.ndarray:
        """Return D x for a batch of one."""
        return self.dense[0] @ x[self.columns] + self.rest.mean() @ x

    def transposed_times(self, y: np.ndarray) -> np.ndarray:
        """Return Dᵀ y for a batch of one."""
        out = self.rest.mean().T @ y
        out[self.columns] += self.dense[0].T @ y
        return out

    def gram(self, weights: Entries) -> sparse.csr_array:
        """Return the mean over the batch of Dᵀ W D, for symmetric W."""
        n, n_rows, k = self.dense.shape
        require_memory(
            48 * min(k + np.bincount(self.rest.rows).max(initial=0), self.rest.shape[1]) ** 2,
            "An information matrix this dense",
            "Use fewer parameters that reach the same observation.",
        )
        w, rest = weights.stacked(n, diagonal=True), self.rest.stacked(n, diagonal=False)
        total = rest.T.tocsr() @ (w @ rest)
        if k:
            dense = self.dense.reshape(n * n_rows, k)
            weighted = w @ dense
            half = rest.T @ weighted
            half[self.columns] = dense.T @ weighted / 2
            side = self._place(half)
            total += side + side.T
        return total / n if n > 1 else total
