"""The parts of a model that are independent given the parameters: rows, groups or sequences."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy import sparse

from pymc_ig.engine.analysis.pattern import Pattern
from pymc_ig.numerics.linalg.batched_ldl import adder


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
        sets, (n_sets, n) = touched.sets, touched.sets.shape
        n_latent, loose = n - size["data"], touched.counts() == 0
        # The graph's nodes are the sets, the elements, and the terms that touch none of those.
        node = np.where(loose, n_sets + n + np.cumsum(loose) - 1, touched.index)
        total = n_sets + n + int(loose.sum())
        ends = np.append(sets.indptr, np.full(total - n_sets, sets.nnz))
        graph = sparse.csr_array((np.ones(sets.nnz), sets.indices + n_sets, ends), (total, total))
        # A normaliser that was split from its density goes with it, and if it varies, with all.
        for name in dict.fromkeys(filter(None, factors)) if loose.any() else ():
            mine = np.repeat([factor == name for factor in factors], np.diff(starts))
            whole = (mine & loose & np.repeat(varies, np.diff(starts))).any()
            joined, anchors = node[mine & (loose | whole)], node[mine & ~loose]
            if len(anchors) and len(joined):
                links = np.ones(len(joined)), (joined, np.full(len(joined), anchors[0]))
                graph = graph + sparse.csr_array(links, graph.shape)
        self._adders, self._places = dict[str, sparse.csr_array](), dict[str, np.ndarray]()
        n_labels, labels = sparse.csgraph.connected_components(graph, directed=False)
        elements = labels[n_sets : n_sets + n]
        ordered = np.concatenate([elements[n_latent:], elements[:n_latent], labels[node]])
        first = np.full(n_labels, len(ordered))
        np.minimum.at(first, ordered, np.arange(len(ordered)))
        numbers, self.n = np.argsort(np.argsort(first))[ordered], int((first < len(ordered)).sum())
        splits = np.cumsum([size["data"], size["continuous"], size["discrete"]])
        self.data, self.continuous, self.discrete, self.terms = np.split(numbers, splits)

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
        if group not in self._places:
            unit, counts = getattr(self, group), self.counts(group)
            ranks = np.argsort(np.argsort(unit, kind="stable"))
            self._places[group] = ranks - (np.cumsum(counts) - counts)[unit]
        return self._places[group]
