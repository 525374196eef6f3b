"""Batched sparse LDLᵀ: factorise many positive definite matrices of one pattern at once.

The pattern is planned once, as rounds that each eliminate columns that do not touch each other,
and a dense remainder. A hierarchy takes one round and a chain log n, and every step works on the
whole batch. Arrays have the batch on their last axis.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from pymc_ig.core.memory import require_memory
from pymc_ig.numerics.linalg.solvers.elimination import independent_set
from pymc_ig.numerics.linalg.solvers.protocol import REMEDY

_NARROW = 12  # columns that are eliminated one by one faster than LAPACK is called


def keys(rows: np.ndarray, cols: np.ndarray, n: int) -> np.ndarray:
    """Number the entries of a symmetric matrix, (i, j) like (j, i)."""
    return np.maximum(rows, cols).astype(np.int64) * n + np.minimum(rows, cols)


def _distinct(*parts: np.ndarray) -> np.ndarray:
    """Return the sorted union. NumPy's own hashes first, which is many times slower on keys."""
    x = np.sort(np.concatenate(parts))
    return x[np.append(True, x[1:] != x[:-1])[: len(x)]]


def adder(target: np.ndarray, size: int) -> sparse.csr_array:
    """Return the matrix that adds row i of an array into row `target[i]`."""
    n = len(target)
    return sparse.csr_array((np.ones(n), (target, np.arange(n))), shape=(size, n))


def matches(left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return all pairs (i, j) with left[i] == right[j]."""
    order = np.argsort(right, kind="stable")
    first = np.searchsorted(right[order], left)
    counts = np.searchsorted(right[order], left, side="right") - first
    require_memory(80 * counts.sum(), "An information matrix this dense", REMEDY)
    i = np.repeat(np.arange(len(left)), counts)
    return i, order[np.arange(len(i)) + (first - np.cumsum(counts) + counts)[i]]


@dataclass
class _PivotRound:
    """Pivots, their edges to the columns that remain, and the pairs of edges that share a pivot."""

    pivots: np.ndarray
    owner: np.ndarray  # each edge's place among the pivots
    other: np.ndarray  # and its other column
    edges: np.ndarray  # and its slot
    a: np.ndarray
    b: np.ndarray
    between: np.ndarray  # the slot that joins the other ends of edges a and b

    def __post_init__(self) -> None:
        self.to_pivot = adder(self.owner, len(self.pivots))
        self.to_edge = adder(self.a, len(self.edges))
        self.reached, place = np.unique(self.other, return_inverse=True)
        self.to_other = adder(place, len(self.reached))
        once = self.a >= self.b
        self.left, self.right = self.a[once], self.b[once]
        self.updated, place = np.unique(self.between[once], return_inverse=True)
        self.to_slot = adder(place, len(self.updated))


class Elimination:
    """The symbolic factorisation of a pattern: the order of elimination, and the fill.

    `pattern` holds the entries' `keys`. Each entry has a slot in the work array, slot i < n being
    diagonal entry i. The inverse is computed on the pattern, and `also` at these keys. The last
    `dense` columns go to LAPACK in any case, which saves planning where the batch is small.
    """

    def __init__(self, pattern: np.ndarray, n: int, also: np.ndarray, dense: int = 0) -> None:
        self.n = n
        self._keys, self._slots = np.arange(n) * (n + 1), np.arange(n)
        self._given = self.slots(pattern)
        self.rounds: list[_PivotRound] = []
        self.rest, live = np.arange(n), _distinct(pattern, also)
        live = live[live % (n + 1) > 0]
        while len(self.rest) > dense:
            chosen = self._choose(live)
            if not len(chosen):
                break
            live = self._eliminate(chosen, live)
        k = len(self.rest)
        require_memory(80 * k * k, f"A dense factorisation of {k:,} columns", REMEDY)
        self.block = self.slots(keys(self.rest[:, None], self.rest, n))
        self.width = max([len(self._keys), 2 * k * k, *(len(r.a) for r in self.rounds)])

    def slots(self, wanted: np.ndarray) -> np.ndarray:
        """Return the slots of these keys, making any that are new."""
        at = np.searchsorted(self._keys, wanted).clip(max=len(self._keys) - 1)
        new = _distinct(wanted[self._keys[at] != wanted])
        if len(new):
            at = np.searchsorted(self._keys, new)
            self._slots = np.insert(self._slots, at, len(self._keys) + np.arange(len(new)))
            self._keys = np.insert(self._keys, at, new)
            at = np.searchsorted(self._keys, wanted)
        return self._slots[at]

    def _choose(self, live: np.ndarray) -> np.ndarray:
        """Return the pivots of the next round; none if a dense factorisation costs less."""
        k = len(self.rest)
        if not k:
            return self.rest
        i, j = (np.searchsorted(self.rest, x) for x in np.divmod(live, self.n))
        half = sparse.csr_array((np.ones(len(i)), (i, j)), shape=(k, k))
        graph = sparse.csr_array(half + half.T + sparse.eye_array(k))
        chosen = independent_set(graph, np.full(k, 1e-9))
        # A pair of edges costs here about as much as 30 operations of the dense factorisation.
        cost = 30 * (np.diff(graph.indptr)[chosen] ** 2.0).sum()
        saving = k**3 - (k - chosen.sum()) ** 3.0
        worth = k <= _NARROW or (cost < saving and chosen.sum() > 0.01 * k)
        return self.rest[chosen & worth]

    def _eliminate(self, pivots: np.ndarray, live: np.ndarray) -> np.ndarray:
        """Plan one round, and return the keys of the off-diagonal entries that remain."""
        place = np.full(self.n, -1)
        place[pivots] = np.arange(len(pivots))
        i, j = np.divmod(live, self.n)
        owner, other = np.maximum(place[i], place[j]), np.where(place[i] < 0, i, j)
        edge = owner >= 0
        owner, other = owner[edge], other[edge]
        a, b = matches(owner, owner)
        fill = keys(other[a], other[b], self.n)
        self.rounds.append(
            _PivotRound(pivots, owner, other, self.slots(live[edge]), a, b, self.slots(fill))
        )
        self.rest = self.rest[place[self.rest] < 0]
        return _distinct(live[~edge], fill[a > b])

    def factorise(self, values: np.ndarray, ridge: float = 0.0) -> "Factors":
        """Factorise (entry, batch) values, with their diagonals multiplied by 1 + `ridge`."""
        work = np.zeros((len(self._keys), values.shape[1]))
        work[self._given] = values
        work[: self.n] *= 1 + ridge
        return Factors(self, work)


class Factors:
    """L D Lᵀ of each matrix. One that is not positive definite gives NaN."""

    def __init__(self, plan: Elimination, work: np.ndarray) -> None:
        self._plan, self._shape = plan, work.shape
        self._steps: list[tuple[_PivotRound, np.ndarray, np.ndarray]] = []
        for r in plan.rounds:
            pivots, edges = work[r.pivots], work[r.edges]
            reciprocal = 1 / np.where(pivots > 0, pivots, np.nan)
            lower = edges * reciprocal[r.owner]
            work[r.updated] -= r.to_slot @ (lower[r.left] * edges[r.right])
            self._steps.append((r, reciprocal, lower))
        self._root = _inverse_root(np.moveaxis(work[plan.block], -1, 0))

    def solve(self, b: np.ndarray) -> np.ndarray:
        """Return A⁻¹ b for b of shape (row, column, batch)."""
        shape = np.broadcast_shapes(b.shape, self._shape[1:])
        x = np.array(np.broadcast_to(b, shape), float, order="C")
        for r, _, lower in self._steps:
            x[r.reached] -= apply(r.to_other, lower[:, None] * x[r.pivots[r.owner]])
        rest = self._plan.rest
        if len(rest):
            half = self._root @ np.ascontiguousarray(np.moveaxis(x[rest], -1, 0))
            x[rest] = np.moveaxis(self._root.mT @ half, 0, -1)
        for r, reciprocal, lower in reversed(self._steps):
            known = apply(r.to_pivot, lower[:, None] * x[r.other])
            x[r.pivots] = x[r.pivots] * reciprocal[:, None] - known
        return x

    @cached_property
    def inverse(self) -> np.ndarray:
        """The entries of A⁻¹ at the plan's slots, by Takahashi's recursion."""
        z = np.empty(self._shape)
        z[self._plan.block] = np.moveaxis(self._root.mT @ self._root, 0, -1)
        for r, reciprocal, lower in reversed(self._steps):
            z[r.edges] = edges = -(r.to_edge @ (z[r.between] * lower[r.b]))
            z[r.pivots] = reciprocal - r.to_pivot @ (lower * edges)
        return z


def apply(matrix: sparse.csr_array, x: np.ndarray) -> np.ndarray:
    """Multiply along the first axis of `x`."""
    flat = x.reshape(len(x), np.prod(x.shape[1:], dtype=int))
    return (matrix @ flat).reshape(matrix.shape[0], *x.shape[1:])


def _inverse_root(a: np.ndarray) -> np.ndarray:
    """Return L⁻¹ for each matrix L Lᵀ in (batch, row, column)."""
    roots = np.empty(a.shape)
    if not a.size:
        return roots
    for root, matrix in zip(roots, a, strict=True):
        lower, failed = lapack.dpotrf(matrix, lower=True)
        root[:] = np.nan if failed else lapack.dtrtri(lower, lower=True, overwrite_c=True)[0]
    return roots
