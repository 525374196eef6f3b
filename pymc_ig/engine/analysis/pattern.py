"""For each element of a tensor, the set of input elements on which it depends."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from pymc_ig.core.memory import require_memory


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

    def placed(self, columns: np.ndarray, n: int) -> "Pattern":
        """Make the input elements these increasing `columns`, out of `n`."""
        if len(columns) == n:
            return self
        parts = self.sets.data, columns[self.sets.indices], self.sets.indptr
        return Pattern(sparse.csr_array(parts, shape=(self.sets.shape[0], n)), self.index)

    def counts(self) -> np.ndarray:
        """Return on how many input elements each element depends."""
        return np.asarray(np.diff(self.sets.indptr)[self.index])

    def matrix(self) -> sparse.csr_array:
        """Return the boolean matrix with a row per element."""
        _require_room(40, self.counts().sum())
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

    def accumulate(self, axis: int, limit: int) -> "Pattern":
        """Unite each element with those before it, or past `limit` entries with its whole axis."""
        index = np.moveaxis(self.index, axis, -1)
        if self.counts().sum() > limit or not index.size:
            return self.reduce([axis])
        n, columns = index.shape[-1], self.sets[index.ravel()].tocsc()
        column = np.repeat(np.arange(columns.shape[1]), np.diff(columns.indptr))
        new = np.diff(column * index.size + columns.indices // n, prepend=-1) != 0
        # From its first appearance along the axis, an input element stays to the end.
        start = columns.indices[new]
        length = n - start % n
        if length.sum() > limit:
            return self.reduce([axis])
        ends = np.append(0, np.cumsum(length)).astype(np.int32)
        rows = np.arange(ends[-1], dtype=np.int32)
        rows += np.repeat((start - ends[:-1]).astype(np.int32), length)
        indptr = ends[np.searchsorted(column[new], np.arange(columns.shape[1] + 1))]
        sets = sparse.csc_array((np.ones(len(rows), bool), rows, indptr), shape=columns.shape)
        united = Pattern.of_rows(sets.tocsr(), index.shape)
        return united.moved(np.moveaxis(united.index, -1, axis))

    def broadcast(self, shape: tuple[int, ...]) -> "Pattern":
        """Repeat to a larger shape."""
        return self.moved(np.broadcast_to(self.index, shape))

    def __or__(self, other: "Pattern") -> "Pattern":
        if self.sets is other.sets and np.array_equal(self.index, other.index):
            return self
        left, right, index, entries = self._paired(other)
        if entries > 10**7:
            other = other._beyond(self)
            left, right, index, entries = self._beyond(other)._paired(other)
            _require_room(25, entries)
        return Pattern(self.sets[left] + other.sets[right], index)

    def _paired(self, other: "Pattern") -> tuple[np.ndarray, np.ndarray, np.ndarray, int]:
        """Return the distinct pairs of rows, each element's pair, and a bound on their entries."""
        n = other.sets.shape[0]
        pairs, index = _distinct(self.index * n + other.index, self.sets.shape[0] * n)
        left, right = np.divmod(pairs, n)
        return (
            left,
            right,
            index,
            self.moved(left).counts().sum() + other.moved(right).counts().sum(),
        )

    def _beyond(self, other: "Pattern") -> "Pattern":
        """Empty the sets that add nothing to the other's largest, so that it stays shared."""
        largest = np.argmax(np.diff(other.sets.indptr))
        adds = self.sets @ ~other.sets[[largest]].toarray()[0]
        return self.moved(np.where((other.index == largest) & ~adds[self.index], 0, self.index))


class Unions:
    """A table of sets that grows by one union at a time, for loops. It starts as `sets`."""

    def __init__(self, sets: sparse.csr_array) -> None:
        self.base, self.entries = sets, 0
        self._added: list[np.ndarray] = []
        self._by_rows: dict[frozenset[int], int] = {}
        self._by_content: dict[bytes, int] = {}

    def _row(self, i: int) -> np.ndarray:
        if i >= self.base.shape[0]:
            return self._added[i - self.base.shape[0]]
        return self.base.indices[self.base.indptr[i] : self.base.indptr[i + 1]]

    def unite(self, rows: Sequence[int]) -> int:
        """Return the row that holds the union of these rows."""
        key = frozenset(rows) - {0}
        if len(key) < 2:
            return max(key, default=0)
        if key not in self._by_rows:
            united = np.sort(np.concatenate([self._row(i) for i in key]), kind="stable")
            content = united[np.append(True, united[1:] != united[:-1])[: len(united)]].tobytes()
            if content not in self._by_content:
                self._by_content[content] = self.base.shape[0] + len(self._added)
                self._added.append(np.frombuffer(content, united.dtype))
                self.entries += len(self._added[-1])
            self._by_rows[key] = self._by_content[content]
        return self._by_rows[key]

    def sets(self) -> sparse.csr_array:
        """Return the whole table."""
        ends = self.base.nnz + np.cumsum([len(row) for row in self._added], dtype=int)
        indices = np.concatenate([self.base.indices, *self._added])
        return sparse.csr_array(
            (np.ones(len(indices), bool), indices, np.append(self.base.indptr, ends)),
            shape=(self.base.shape[0] + len(ends), self.base.shape[1]),
        )


def _require_room(bytes_each: int, entries: int) -> None:
    job = f"A pattern of {entries:,} dependences"
    require_memory(bytes_each * entries, job, "Use a smaller model.")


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
