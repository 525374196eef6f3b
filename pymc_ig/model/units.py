"""The parts of a model that are independent given the parameters: rows, groups or sequences."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from pymc_ig.linalg.batched import adder
from pymc_ig.model.engine.pattern import Pattern


class Units:
    """The unit of each term `w`, latent `z` and `k`, and datum `y`, in the order of the data.

    `touched` gives the terms' elements among z, k and y. For each tensor of terms, `starts` has its
    first term, `factors` its random variable, and `varies` whether it depends on a parameter.
    """

    def __init__(
        self,
        touched: Pattern,
        size: Mapping[str, int],
        starts: np.ndarray,
        factors: Sequence[str | None],
        varies: Sequence[bool],
    ) -> None:
        sets, (n_sets, n) = touched.sets.tocoo(), touched.sets.shape
        n_latent, first_term, loose = n - size["y"], n + n_sets, touched.counts() == 0
        edges = [
            (sets.col, n + sets.row),
            (n + touched.index[~loose], first_term + np.flatnonzero(~loose)),
        ]
        # A normaliser that was split from its density goes with it, and if it varies, with all.
        for name in dict.fromkeys(filter(None, factors)) if loose.any() else ():
            mine = np.repeat([factor == name for factor in factors], np.diff(starts))
            whole = (mine & loose & np.repeat(varies, np.diff(starts))).any()
            joined, anchors = np.flatnonzero(mine & (loose | whole)), np.flatnonzero(mine & ~loose)
            if len(anchors):
                edges.append((first_term + joined, np.full(len(joined), first_term + anchors[0])))
        rows, cols = map(np.concatenate, zip(*edges, strict=True))
        total = first_term + size["w"]
        graph = sparse.coo_array((np.ones(len(rows), bool), (rows, cols)), (total, total))
        self.n, self._adders = 0, dict[str, sparse.csr_array]()
        n_labels, labels = csgraph.connected_components(graph, directed=False)
        ordered = np.concatenate([labels[n_latent:n], labels[:n_latent], labels[first_term:]])
        first = np.full(n_labels, len(ordered))
        np.minimum.at(first, ordered, np.arange(len(ordered)))
        numbers, self.n = np.argsort(np.argsort(first))[ordered], int((first < len(ordered)).sum())
        self.y, self.z, self.k, self.w = np.split(numbers, np.cumsum([size[key] for key in "yzk"]))

    def sum(self, group: str, x: np.ndarray) -> np.ndarray:
        """Add up the last axis, which runs over a group's elements, within each unit."""
        if self.n == 1:
            return x.sum(axis=-1, keepdims=True)
        if group not in self._adders:
            self._adders[group] = adder(getattr(self, group), self.n)
        flat = x.reshape(np.prod(x.shape[:-1], dtype=int), x.shape[-1])
        return (self._adders[group] @ flat.T).T.reshape(*x.shape[:-1], self.n)

    def counts(self, group: str) -> np.ndarray:
        """Return how many of a group's elements each unit has."""
        return np.bincount(getattr(self, group), minlength=self.n)

    def places(self, group: str) -> np.ndarray:
        """Return each element's place among those of its group in its unit."""
        unit, counts = getattr(self, group), self.counts(group)
        return np.argsort(np.argsort(unit, kind="stable")) - (np.cumsum(counts) - counts)[unit]
