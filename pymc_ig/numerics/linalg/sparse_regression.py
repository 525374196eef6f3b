"""Sparse symmetric matrices from one small regression per column, on its later neighbours."""

from collections.abc import Callable, Iterator

import numpy as np
import qdldl
from scipy import sparse

from pymc_ig.numerics.linalg.arrays import CHUNK, row_lengths

Blocks = Callable[[np.ndarray], np.ndarray]  # from indices (set, k) to covariances (set, k, k)


def _by_length(sets: sparse.csr_array, width: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield rows of equal length, some at a time, and their columns (row, k)."""
    lengths = row_lengths(sets)
    for k in np.unique(lengths):
        rows = np.flatnonzero(lengths == k)
        step = max(1, CHUNK // ((k + 1) * max(k + 1, width)))
        for part in np.split(rows, np.arange(step, len(rows), step)):
            yield part, sets.indices[sets.indptr[part, None] + np.arange(k)]


def later_neighbours(pattern: sparse.csr_array) -> sparse.csr_array:
    """Return, for each column, those it touches when it is eliminated in a sparse order."""
    links = sparse.csr_array(pattern != 0, dtype=float)
    dominant = sparse.diags_array(links.sum(axis=1) + 2) - links
    lower, _, order = qdldl.Solver(sparse.triu(dominant, format="csc"), upper=True).factors()
    cols = np.repeat(order, np.diff(lower.indptr))
    return sparse.csr_array((np.ones(len(cols)), (cols, order[lower.indices])), pattern.shape)


def matching_precision(later: sparse.csr_array, blocks: Blocks, width: int) -> sparse.csr_array:
    """Return the precision on a chordal pattern whose inverse has the given entries there.

    It minimises KL(p ‖ q) on that pattern (Schäfer, Katzfuss and Owhadi 2021). `width` is the
    memory that `blocks` needs for each index.
    """
    parts = []
    for rows, others in _by_length(later, width):
        index = np.column_stack([others, rows])
        lower = np.linalg.cholesky(blocks(index))
        last = np.broadcast_to(np.eye(index.shape[1])[:, -1:], (*index.shape, 1))
        values = np.linalg.solve(lower.mT, last)
        parts.append((values.ravel(), np.repeat(rows, index.shape[1]), index.ravel()))
    values, rows, cols = map(np.concatenate, zip(*parts, strict=True))
    root = sparse.csr_array((values, (rows, cols)), later.shape)
    return sparse.csr_array(root.T @ root)


def _unknown(pattern: sparse.csr_array) -> tuple[np.ndarray, sparse.csr_array]:
    """Rank rows by length, and return the entries that no shorter row gives."""
    level = np.ceil(np.log2(row_lengths(pattern) + 1) / 2)
    rows, cols = pattern.tocoo().coords
    keep = level[cols] >= level[rows]
    return level, sparse.csr_array((np.ones(keep.sum()), (rows[keep], cols[keep])), pattern.shape)


def most_slopes(pattern: sparse.csr_array) -> int:
    """Return the size of the largest regression in `symmetric_slopes`."""
    return int(row_lengths(_unknown(pattern)[1]).max())


def symmetric_slopes(pattern: sparse.csr_array, x: np.ndarray, y: np.ndarray) -> sparse.csr_array:
    """Fit y ≈ x S + constant with S symmetric and on the pattern; x and y have a row per draw.

    Short rows go first, and lend their entries to long ones, which would need more draws.
    """
    n, size = x.shape
    x, y = x - x.mean(axis=0), y - y.mean(axis=0)
    unit = np.maximum(x.std(axis=0), 1e-300)
    (level, unknown), total = _unknown(pattern), sparse.csr_array((size, size))
    for now in np.unique(level[level > 0]):
        (rows,) = np.nonzero(level == now)
        rest, parts = y - x @ total, []
        for some, others in _by_length(unknown[rows], n):
            some = rows[some]
            design = np.moveaxis(x[:, others] / unit[others], 0, -1)
            gram = design @ design.mT + 1e-9 * n * np.eye(others.shape[1])
            slopes = np.linalg.solve(gram, design @ rest.T[some, :, None])[..., 0] / unit[others]
            weight = np.where(level[others] == now, 0.5, 1)
            parts.append(
                ((slopes * weight).ravel(), np.repeat(some, others.shape[1]), others.ravel())
            )
        values, i, j = map(np.concatenate, zip(*parts, strict=True))
        half = sparse.csr_array((values, (i, j)), (size, size))
        total = total + half + half.T
    return sparse.csr_array(total)
