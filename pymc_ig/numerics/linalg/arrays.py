"""Small operations on CSR and dense arrays, with less overhead than SciPy's own."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

type Matrix = np.ndarray | sparse.csr_array

CHUNK = 2**21  # elements in a temporary array


def dense(matrix: Matrix) -> np.ndarray:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def canonical(matrix: Matrix) -> sparse.csr_array:
    """Return a float CSR array with sorted, unique indices. It may share the input's memory."""
    if not (isinstance(matrix, sparse.csr_array) and matrix.dtype == float):
        matrix = sparse.csr_array(matrix, dtype=float)
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return matrix


def with_data(matrix: sparse.csr_array, data: np.ndarray) -> sparse.csr_array:
    """Put new values on a pattern. The indices are shared, so neither array may be sorted later."""
    return sparse.csr_array((data, matrix.indices, matrix.indptr), shape=matrix.shape)


def plus_diagonal(matrix: Matrix, diagonal: np.ndarray) -> Matrix:
    if isinstance(matrix, np.ndarray):
        return matrix + np.diag(diagonal)
    return sparse.csr_array(matrix + sparse.diags_array(diagonal))


def without(matrix: Matrix, marked: np.ndarray) -> Matrix:
    """Set the marked rows and columns to zero."""
    if not marked.any():
        return matrix
    if isinstance(matrix, np.ndarray):
        return matrix * np.outer(~marked, ~marked)
    kept = sparse.diags_array((~marked).astype(float))
    return kept @ matrix @ kept


def squared(matrix: Matrix) -> Matrix:
    return matrix**2 if isinstance(matrix, np.ndarray) else with_data(matrix, matrix.data**2)


def per_entry(matrix: sparse.csr_array, per_row: np.ndarray) -> np.ndarray:
    """Repeat each row's value for each of its stored entries."""
    return np.repeat(per_row, np.diff(matrix.indptr))


def row_lengths(matrix: Matrix) -> np.ndarray:
    if isinstance(matrix, np.ndarray):
        return np.full(len(matrix), matrix.shape[1])
    return np.diff(matrix.indptr).astype(np.int64)


def product_lengths(left: sparse.csr_array, right: Matrix) -> np.ndarray:
    """Bound the number of entries in each row of `left @ right`."""
    if isinstance(right, np.ndarray):
        return np.full(left.shape[0], right.shape[1])
    total = np.concatenate([[0], np.cumsum(row_lengths(right)[left.indices])])
    return np.minimum(np.diff(total[left.indptr]), right.shape[1])


def map_rows(
    function: Callable[[Matrix], np.ndarray], rows: Matrix, cost: np.ndarray | int
) -> np.ndarray:
    """Apply `function` to blocks of rows, given the temporary elements that each row costs."""
    m = rows.shape[0]
    if (cost.sum() if isinstance(cost, np.ndarray) else cost * m) <= CHUNK:
        return function(rows)
    block = np.cumsum(np.broadcast_to(cost, m)) // CHUNK
    starts = np.flatnonzero(np.diff(block, prepend=-1))
    stops = [*starts[1:], m]
    return np.concatenate([function(rows[a:b]) for a, b in zip(starts, stops, strict=True)])
