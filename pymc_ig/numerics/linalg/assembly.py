"""Dᵀ W D for each member of a batch, on a pattern that is planned once.

Results have the batch on their last axis, as `batched_ldl` takes them.
"""

import numpy as np
from scipy import sparse

from pymc_ig.core.memory import require_memory
from pymc_ig.numerics.linalg.batch_jacobian import BatchJacobian, Entries
from pymc_ig.numerics.linalg.batched_ldl import adder, apply, keys, matches
from pymc_ig.numerics.linalg.solvers.protocol import REMEDY

_MOST_TERMS = 2**22  # products that are worth storing where D does not vary
_MOST_RUNS = 16  # slices of W, beyond which one sparse product is the faster


class Assembly:
    """The plan for Jacobians and symmetric weights with the patterns of these examples.

    `keys` numbers the entries of the result. If `constant`, the Jacobian never changes.
    """

    def __init__(self, jacobian: BatchJacobian, weights: Entries, constant: bool) -> None:
        (n_rows, n), k = jacobian.rest.shape, len(jacobian.columns)
        require_memory(80 * k * k, "An information matrix this dense", REMEDY)
        self._linear: sparse.csr_array | None = None
        per_row = k + np.bincount(jacobian.rest.rows, minlength=n_rows)
        small = per_row[weights.rows] @ per_row[weights.cols] < _MOST_TERMS
        if constant and (k < 4 or (small and k < 12)):
            entries = flat(jacobian)
            self.keys, place = np.unique(self._plan_products(entries, weights), return_inverse=True)
            products = entries.values[0, self._a] * entries.values[0, self._b]
            shape = (len(self.keys), len(weights.rows))
            self._linear = sparse.csr_array((products, (place, self._w)), shape)
            self.width = max(shape)
            return
        rest, columns = jacobian.rest, jacobian.columns
        self._used, place = np.unique(rest.cols, return_inverse=True)
        self._to_column, self._lower = adder(place, len(self._used)), np.tril_indices(k)
        self._to_row = adder(weights.rows, n_rows)
        self._runs = _runs(weights.rows, weights.cols)
        parts = [
            self._plan_products(rest, weights),
            keys(self._used[:, None], columns, n).ravel(),
            keys(columns[self._lower[0]], columns[self._lower[1]], n),
        ]
        self.keys, place = np.unique(np.concatenate(parts), return_inverse=True)
        self._to_key = adder(place, len(self.keys))
        self.width = max(len(place), k * max(len(weights.rows), len(rest.rows)))

    def _plan_products(self, d: Entries, weights: Entries) -> np.ndarray:
        """List the products Dₐ W D_b that fall in the lower triangle, and return their keys."""
        w, a = matches(weights.rows, d.rows)
        at, b = matches(weights.cols[w], d.rows)
        lower = d.cols[a[at]] >= d.cols[b]
        self._w, self._a, self._b = w[at][lower], a[at][lower], b[lower]
        return keys(d.cols[self._a], d.cols[self._b], d.shape[1])

    def __call__(self, jacobian: BatchJacobian, weights: Entries) -> np.ndarray:
        """Return the entries, (entry, batch)."""
        if self._linear is not None:
            return self._linear @ weights.values.T
        dense, w = jacobian.dense, weights.values
        rest = np.ascontiguousarray(jacobian.rest.values.T)
        parts = [rest[self._a] * rest[self._b] * np.ascontiguousarray(w.T)[self._w]]
        if len(jacobian.columns):
            weighted = self._weigh(dense, weights)
            side = np.moveaxis(weighted, 0, -1)[jacobian.rest.rows] * rest[:, None]
            parts.append(apply(self._to_column, side).reshape(-1, len(weighted)))
            parts.append((dense.mT @ weighted)[:, *self._lower].T)
        return self._to_key @ np.concatenate(parts)

    def _weigh(self, dense: np.ndarray, weights: Entries) -> np.ndarray:
        """Return W D for the dense columns: (batch, row, column)."""
        w, whole = weights.values[..., None], slice(0, dense.shape[1])
        if self._runs == [(whole, whole, whole)]:
            return dense * w
        if self._runs is None:
            return apply(self._to_row, (dense[:, weights.cols] * w).swapaxes(0, 1)).swapaxes(0, 1)
        out = np.zeros((max(len(dense), len(w)), *dense.shape[1:]))
        for part, rows, cols in self._runs:
            one_row = rows.stop - rows.start < part.stop - part.start
            out[:, rows] += (
                w[:, part].mT @ dense[:, cols] if one_row else w[:, part] * dense[:, cols]
            )
        return out


def _runs(rows: np.ndarray, cols: np.ndarray) -> list[tuple[slice, slice, slice]] | None:
    """Split entries into a few runs along a diagonal, a row or a column, if they can be.

    Each is a slice of the entries, of the rows and of the columns.
    """
    steps, start = np.diff([rows, cols], append=-2).T, 0
    runs: list[tuple[slice, slice, slice]] = []
    while start < len(rows) and len(runs) < _MOST_RUNS:
        straight = steps[start].tolist() in ([1, 1], [0, 1], [1, 0])
        end = start + straight * int((steps[start:] != steps[start]).any(axis=1).argmax())
        spans = (slice(x[start], x[end] + 1) for x in (rows, cols))
        runs.append((slice(start, end + 1), next(spans), next(spans)))
        start = end + 1
    return runs if start == len(rows) else None


def flat(jacobian: BatchJacobian) -> Entries:
    """Return the dense columns and the rest as one list of entries."""
    (batch, n_rows, k), rest = jacobian.dense.shape, jacobian.rest
    return Entries(
        np.concatenate([rest.rows, np.repeat(np.arange(n_rows), k)]),
        np.concatenate([rest.cols, np.tile(jacobian.columns, n_rows)]),
        np.hstack([rest.values, jacobian.dense.reshape(batch, -1)]),
        rest.shape,
    )


def add_transposed(jacobian: BatchJacobian, y: np.ndarray, out: np.ndarray) -> None:
    """Add Dᵀ y to `out`, for y of shape (row, column, batch)."""
    rest, (n_rows, n) = jacobian.rest, jacobian.rest.shape
    if len(jacobian.dense) == 1:
        out[jacobian.columns] += np.tensordot(jacobian.dense[0], y, (0, 0))
        if len(rest.rows):
            out += apply(sparse.coo_array((rest.values[0], (rest.cols, rest.rows)), (n, n_rows)), y)
        return
    product = jacobian.dense.mT @ np.ascontiguousarray(np.moveaxis(y, -1, 0))
    out[jacobian.columns] += np.moveaxis(product, 0, -1)
    if len(rest.rows):
        out += apply(adder(rest.cols, n), rest.values.T[:, None] * y[rest.rows])
