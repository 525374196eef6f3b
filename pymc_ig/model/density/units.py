"""The parts of a model that are independent given the parameters: rows, groups or sequences."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from pymc_ig.engine.analysis.pattern import Pattern
from pymc_ig.numerics.linalg.batched_ldl import adder


class Units:
    """The connected components of the graph of terms, latents and data, in the data's order.

    `data`, `continuous`, `discrete` and `terms` give the unit of each element of that group.

    `touched` gives each term's elements among the continuous latents, the discrete ones and the
    data, of which there are `sizes`. For each tensor of terms, `lengths` has its size, `factors`
    its random variable, and `varies` whether it depends on a parameter.
    """

    def __init__(
        self,
        touched: Pattern,
        sizes: tuple[int, int, int],
        lengths: np.ndarray,
        factors: Sequence[str | None],
        varies: Sequence[bool],
    ) -> None:
        n_continuous, n_discrete, n_data = sizes
        n_sets, n_elements = touched.sets.shape
        graph, node_of_term = _term_graph(touched, lengths, factors, varies)
        n_labels, labels = sparse.csgraph.connected_components(graph, directed=False)
        latents, data = np.split(labels[n_sets : n_sets + n_elements], [n_continuous + n_discrete])
        # Number the components by their first appearance, the data coming first.
        ordered = np.concatenate([data, latents, labels[node_of_term]])
        first = np.full(n_labels, len(ordered))
        np.minimum.at(first, ordered, np.arange(len(ordered)))
        numbers = np.argsort(np.argsort(first))[ordered]
        self.n = int((first < len(ordered)).sum())
        splits = np.cumsum([n_data, n_continuous, n_discrete])
        self.data, self.continuous, self.discrete, self.terms = np.split(numbers, splits)
        self._adders: dict[str, sparse.csr_array] = {}
        self._places: dict[str, np.ndarray] = {}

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


def _term_graph(
    touched: Pattern, lengths: np.ndarray, factors: Sequence[str | None], varies: Sequence[bool]
) -> tuple[sparse.csr_array, np.ndarray]:
    """Return the graph that joins terms to their elements, and each term's node in it.

    Its nodes are the distinct sets of elements, the elements, and the terms that touch none.
    """
    sets, (n_sets, n_elements) = touched.sets, touched.sets.shape
    isolated = touched.counts() == 0
    node = np.where(isolated, n_sets + n_elements + np.cumsum(isolated) - 1, touched.index)
    total = n_sets + n_elements + int(isolated.sum())
    ends = np.append(sets.indptr, np.full(total - n_sets, sets.nnz))
    graph = sparse.csr_array((np.ones(sets.nnz), sets.indices + n_sets, ends), (total, total))
    if not isolated.any():
        return graph, node
    # A normaliser that was split from its density goes with it, and if it varies, with all of it.
    for name in dict.fromkeys(filter(None, factors)):
        own = np.repeat([factor == name for factor in factors], lengths)
        whole = (own & isolated & np.repeat(varies, lengths)).any()
        joined, anchors = node[own & (isolated | whole)], node[own & ~isolated]
        if len(anchors) and len(joined):
            links = np.ones(len(joined)), (joined, np.full(len(joined), anchors[0]))
            graph = graph + sparse.csr_array(links, graph.shape)
    return graph, node
