"""For each element of a tensor, the set of input elements on which it depends."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from pymc_ig.errors import require_memory


@dataclass(frozen=True)
class Pattern:
    """Element `i` depends on the columns in row `index[i]` of `sets`. Row 0 is the empty set.

    Elements that depend on the same inputs share a row, so broadcasting a sum over a million
    observations stores that sum's inputs once.
    """

    sets: sparse.csr_array
    index: np.ndarray

    @classmethod
    def of_rows(cls, rows: sparse.csr_array, shape: tuple[int, ...]) -> "Pattern":
        """Give each element its own row of `rows`."""
        sets = sparse.csr_array(
            (rows.data, rows.indices, np.insert(rows.indptr, 0, 0)),
            shape=(rows.shape[0] + 1, rows.shape[1]),
        )
        return cls(sets, np.arange(1, rows.shape[0] + 1).reshape(shape))

    @classmethod
    def empty(cls, shape: tuple[int, ...], n: int) -> "Pattern":
        """Depend on none of the `n` input elements."""
        return cls(sparse.csr_array((1, n), dtype=bool), np.broadcast_to(0, shape))

    def moved(self, index: np.ndarray) -> "Pattern":
        """Arrange the same sets in another way."""
        return Pattern(self.sets, np.asarray(index))

    def matrix(self) -> sparse.csr_array:
        """Return the boolean matrix with a row per element."""
        entries = np.diff(self.sets.indptr)[self.index].sum()
        require_memory(
            40 * entries, f"A pattern of {entries:,} dependences", "Use a smaller model."
        )
        return self.sets[self.index.ravel()]

    def column_counts(self) -> np.ndarray:
        """Return how many elements depend on each input element."""
        return np.bincount(self.index.ravel(), minlength=self.sets.shape[0]) @ self.sets

    def collect(self, target: np.ndarray, shape: tuple[int, ...]) -> "Pattern":
        """Return the pattern in which each flat position unites the elements aimed at it."""
        target, index = (x.ravel() for x in np.broadcast_arrays(target, self.index))
        size = (int(np.prod(shape)), self.sets.shape[0])
        incidence = sparse.csr_array((np.ones(len(index), bool), (target, index)), shape=size)
        return Pattern.of_rows(incidence @ self.sets, shape)

    def reduce(self, axes: Sequence[int]) -> "Pattern":
        """Unite along axes, which stay with length one."""
        axes = [a % self.index.ndim for a in axes]
        shape = tuple(1 if a in axes else n for a, n in enumerate(self.index.shape))
        if shape == self.index.shape:
            return self
        # Along an axis that is only broadcast, one slice stands for all.
        keep = tuple(slice(0, 1) if s == 0 else slice(None) for s in self.index.strides)
        index = self.index[keep]
        small = tuple(1 if a in axes else n for a, n in enumerate(index.shape))
        target = np.arange(np.prod(small, dtype=int)).reshape(small)
        return self.moved(index).collect(target, small).broadcast(shape)

    def broadcast(self, shape: tuple[int, ...]) -> "Pattern":
        """Repeat to a larger shape."""
        return self.moved(np.broadcast_to(self.index, shape))

    def __or__(self, other: "Pattern") -> "Pattern":
        if self.sets is other.sets and np.array_equal(self.index, other.index):
            return self
        n = other.sets.shape[0]
        pairs, index = _distinct(self.index * n + other.index, self.sets.shape[0] * n)
        return Pattern(self.sets[pairs // n] + other.sets[pairs % n], index)


def _distinct(keys: np.ndarray, limit: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct keys, 0 always among them, and each key's place in that list."""
    if limit > 8 * np.size(keys):
        distinct, place = np.unique(np.append(keys, 0), return_inverse=True)
        return distinct, place[:-1].reshape(np.shape(keys))
    present = np.zeros(limit, bool)
    present[0] = present[keys] = True
    return np.flatnonzero(present), np.asarray((np.cumsum(present) - 1)[keys])


def share_sets(patterns: Sequence[Pattern]) -> list[Pattern]:
    """Return the same patterns over one table of sets."""
    tables = {id(p.sets): p.sets for p in patterns}
    if len(tables) == 1:
        return list(patterns)
    starts = dict(zip(tables, np.cumsum([0, *(t.shape[0] for t in tables.values())]), strict=False))
    sets = sparse.vstack(list(tables.values()), format="csr")
    return [Pattern(sets, np.where(p.index, p.index + starts[id(p.sets)], 0)) for p in patterns]


def concatenate(patterns: Sequence[Pattern]) -> Pattern:
    """Flatten and join patterns, keeping only the sets in use."""
    shared = share_sets(patterns)
    sets = shared[0].sets
    used, index = _distinct(np.concatenate([p.index.ravel() for p in shared]), sets.shape[0])
    return Pattern(sets[used], index)
