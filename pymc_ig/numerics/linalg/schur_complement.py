"""The Schur complement of a positive semidefinite matrix onto its first rows, and its inverse."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy import sparse

from pymc_ig.core.memory import require_memory
from pymc_ig.numerics.linalg.arrays import CHUNK
from pymc_ig.numerics.linalg.colouring import colour_columns
from pymc_ig.numerics.linalg.gram import GramBlock, Inverse, Rooted

_FEW = 64  # rows, up to which the complement is measured in the roots
_REMEDY = "Keep fewer parameters, or use .crb(), which forms no such matrix."


def complement(whole: Rooted, n: int, skipped: np.ndarray) -> sparse.csr_array:
    """Return A − B C⁻ Bᵀ, where A is the first `n` rows' block. The `skipped` rows are not in C."""
    matrix = whole.matrix
    rest = n + np.flatnonzero(~skipped[n:])
    kept, cross = matrix[:n, :n], matrix[rest][:, :n]
    if not cross.nnz:
        return kept
    block = GramBlock(whole, rest)
    part = sparse.csgraph.connected_components(block.matrix, directed=False)[1]
    members = sparse.csr_array((np.ones(len(rest)), (np.arange(len(rest)), part)))
    touched = sparse.csr_array(members.T @ abs(cross) > 0)  # (component, kept row)
    counts, used = np.diff(touched.indptr).astype(float), len(np.unique(touched.indices))
    require_memory(
        56 * min(counts @ counts, float(used) ** 2),
        f"The marginal information, which ties {used:,} parameters to each other,",
        _REMEDY,
    )
    inverse = Inverse(block)
    if n <= _FEW and n * len(rest) <= 4 * CHUNK:
        basis = np.eye(matrix.shape[0], n)
        basis[rest] = -inverse.solve(cross.toarray())
        basis[rest] -= inverse.solve(whole.along(basis)[0][rest])  # one step of refinement
        result = sparse.csr_array(whole.along(basis)[1])
    elif counts.max() > used / 2:
        columns = np.unique(touched.indices)
        parts = [
            sparse.csc_array(cross.T @ inverse.solve(cross[:, some].toarray()))
            for some in np.array_split(columns, min(1 + used * len(rest) // CHUNK, used))
        ]
        result = kept - sparse.hstack(parts) @ sparse.eye_array(n, format="csr")[columns]
    else:
        result = kept
        for solved in _coloured_solves(inverse, cross, members, touched):
            result = result - cross.T @ solved
    return sparse.csr_array(result + result.T) / 2


def _coloured_solves(
    inverse: Inverse, cross: sparse.csr_array, members: sparse.csr_array, touched: sparse.csr_array
) -> Iterator[sparse.csr_array]:
    """Yield parts of C⁻ Bᵀ. Columns that touch no common component of C share a solve."""
    colours, step = colour_columns(touched), max(CHUNK // cross.shape[0], 1)
    for start in range(0, colours.max() + 1, step):
        (some,) = np.nonzero((start <= colours) & (colours < start + step))
        seeds = sparse.csr_array(
            (np.ones(len(some)), (np.arange(len(some)), colours[some] - start))
        )
        solved = inverse.solve((cross[:, some] @ seeds).toarray())
        rows, cols = (members @ touched[:, some]).tocoo().coords
        values = solved[rows, colours[some[cols]] - start]
        yield sparse.csr_array((values, (rows, some[cols])), cross.shape)


class ComplementRank:
    """The rank and null space of a Schur complement, read from those of the whole matrix.

    The complement is a difference, whose rounding could pass for information.
    """

    def __init__(self, whole: Inverse, n: int) -> None:
        self._whole, self._n = whole, n

    @cached_property
    def _echelon(self) -> tuple[sparse.csc_array, np.ndarray]:
        null = sparse.csc_array(self._whole.null_space[: self._n])
        null.eliminate_zeros()
        pivots = self._whole.dependent
        own = pivots < self._n
        basis, others = null[:, own], null[:, ~own & (np.diff(null.indptr) > 0)]
        pivots = pivots[own]
        if others.shape[1]:
            # These are zero at the present pivots, so only they need reducing.
            reduced, rows = _reduced(others)
            basis = sparse.hstack([basis - reduced @ basis[rows], reduced], format="csc")
            pivots = np.append(pivots, rows)
        order = np.argsort(pivots)
        return sparse.csc_array(basis[:, order]), pivots[order]

    @property
    def null_space(self) -> sparse.csc_array:
        """A basis in which column j is 1 at `dependent[j]` and 0 at the other dependent rows."""
        return self._echelon[0]

    @property
    def dependent(self) -> np.ndarray:
        return self._echelon[1]

    @property
    def rank(self) -> int:
        return self._n - len(self.dependent)


def _reduced(vectors: sparse.csc_array) -> tuple[sparse.csc_array, np.ndarray]:
    """Return a basis of the columns' span that is the identity in some rows, and those rows."""
    from scipy.linalg import qr

    alone = np.unique(vectors[:, np.diff(vectors.indptr) == 1].indices)
    identity = sparse.eye_array(vectors.shape[0], format="csc")
    rows = np.setdiff1d(vectors.indices, alone)
    block = vectors[rows]
    block = block[:, np.diff(block.indptr) > 0]
    if not len(rows):
        return identity[:, alone], alone
    require_memory(32 * block.shape[0] * block.shape[1], "The marginal's null space", _REMEDY)
    dense = block.toarray()
    dense /= abs(dense).max(axis=0)
    scale = abs(dense).max(axis=1)
    _, upper, order = qr((dense / scale[:, None]).T, mode="economic", pivoting=True)
    rank = np.count_nonzero(abs(upper.diagonal()) > 1e-8)
    reduced = np.linalg.solve(upper[:rank, :rank], upper[:rank])
    reduced = np.where(abs(reduced) > 1e-10, reduced, 0) * scale[order] / scale[order[:rank], None]
    basis = identity[:, rows[order]] @ sparse.csc_array(reduced.T)
    return sparse.hstack([identity[:, alone], basis], "csc"), np.append(alone, rows[order[:rank]])
