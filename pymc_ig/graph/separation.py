"""Separation in the factor graph of the ancestors, which for a DAG is d-separation.

Summing out what is no ancestor of a query removes its factors, for they integrate to one. That
fails for Potentials, constraints and unnormalised densities, so these always stay, with their own
ancestors. What is left is a product of factors, in which separation implies independence.
"""

from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order, connected_components

from pymc_ig.core.errors import NotDefinedError
from pymc_ig.core.layout import listed
from pymc_ig.graph.names import Labels
from pymc_ig.graph.network import Network, pairs
from pymc_ig.model.structure.directions import UNDIRECTED

MOST_NODES = 200  # whose pairs `independences` lists; each pair takes two searches of the graph


class Independence(NamedTuple):
    """`a` and `b` are independent once the nodes in `given` are known."""

    a: str
    b: str
    given: tuple[str, ...]

    def __str__(self) -> str:
        given = f" | {', '.join(self.given)}" if self.given else ""
        return f"{self.a} ⟂ {self.b}{given}"


class Separation:
    """Searches over one numbering of the variable nodes and, after them, the factors."""

    def __init__(self, network: Network) -> None:
        self.network, self.n = network, network.scopes.shape[1]
        self.size = sum(network.scopes.shape)

    @cached_property
    def _links(self) -> sparse.csr_array:
        net = self.network
        return sparse.block_array([[None, net.touching], [net.scopes, None]], format="csr")

    @cached_property
    def _upward(self) -> sparse.csr_array:
        """Steps from a node to its group, from there to its factors, and on to their nodes."""
        net, n = self.network, self.n
        factor, node = net.scopes.tocoo().coords
        (directed,) = np.nonzero(net.heads != UNDIRECTED)
        origins = np.concatenate([np.arange(n), net.heads[directed], n + factor])
        return pairs(origins, np.concatenate([net.groups, n + directed, node]), (self.size,) * 2)

    @cached_property
    def _always_kept(self) -> np.ndarray:
        net = self.network
        unnormalised = np.repeat([not v.normalised for v in net.variables], np.diff(net.starts))
        return np.flatnonzero(np.append(unnormalised, net.heads == UNDIRECTED))

    def _ancestral(self, nodes: np.ndarray) -> np.ndarray:
        return _reach(self._upward, np.append(nodes, self._always_kept), np.ones(self.size, bool))

    def _spread(self, start: np.ndarray, inside: np.ndarray, given: np.ndarray) -> np.ndarray:
        """Mark what paths from `start` reach. They stay `inside` and end at given nodes."""
        passable = inside.copy()
        passable[given] = False
        return _reach(self._links, start, passable) & inside

    def separated(self, a: Labels, b: Labels, given: Labels) -> bool:
        """Say whether the graph implies that `a` and `b` are independent given `given`."""
        if not (listed(a, "a") and listed(b, "b")):
            raise ValueError("Name at least one variable or element in each of a and b.")
        known = self._known(given)
        left, right = (
            np.setdiff1d(self.network.find(side, where, computed=True), known)
            for side, where in ((a, "a"), (b, "b"))
        )
        inside = self._ancestral(np.concatenate([left, right, known]))
        return not self._spread(left, inside, known)[right].any()

    def _known(self, given: Labels) -> np.ndarray:
        """Return the given nodes. A Deterministic may be given only where it adds nothing."""
        looked_up = {
            label: self.network.lookup(label, "given=") for label in listed(given, "given=")
        }
        known = np.concatenate(
            [np.zeros(0, int), *(x for x, is_node in looked_up.values() if is_node)]
        )
        for label, (nodes, is_node) in looked_up.items():
            missing = np.setdiff1d(nodes, known)
            if not is_node and len(missing):
                raise NotDefinedError(
                    f"{label!r} is a Deterministic, and the graph cannot tell what knowing it "
                    f"reveals. Give the variables behind it: {self.network.mention(missing)}."
                )
        return known

    def independences(self, among: Labels) -> list[Independence]:
        """Return each pair that some set separates, with a set from which nothing can be cut."""
        net = self.network
        nodes = np.arange(self.n) if among is None else net.find(among, "among=")
        if len(nodes) > MOST_NODES:
            raise ValueError(
                f"{len(nodes):,} nodes make too many pairs to list. Name at most {MOST_NODES} in "
                "among=, use elements=False, or test one statement with d_separated."
            )
        labels, statements = dict(zip(nodes, net.labels(nodes), strict=True)), []
        for a, b in combinations(nodes, 2):
            inside = self._ancestral(np.array([a, b]))
            factors = net.touching[[b]].indices
            neighbours = np.setdiff1d(net.scopes[factors[inside[self.n + factors]]].indices, [b])
            if a not in neighbours:
                given = neighbours[self._spread(np.array([a]), inside, neighbours)[neighbours]]
                statements.append(Independence(labels[a], labels[b], tuple(net.labels(given))))
        return statements

    def count_components_and_loops(self) -> tuple[int, int]:
        count = connected_components(self._links, directed=False)[0] if self.size else 0
        return count, self.network.scopes.nnz - self.size + count


def _reach(steps: sparse.csr_array, start: np.ndarray, passable: np.ndarray) -> np.ndarray:
    """Mark what can be reached from `start` by steps out of passable places."""
    n, lengths = len(passable), np.diff(steps.indptr)
    indices = np.append(steps.indices[np.repeat(passable, lengths)], start).astype(np.int32)
    indptr = np.cumsum(np.concatenate([[0], lengths * passable, [len(start)]]), dtype=np.int32)
    graph = sparse.csr_array((np.ones(len(indices)), indices, indptr), shape=(n + 1, n + 1))
    reached = np.zeros(n + 1, bool)
    reached[breadth_first_order(graph, n, return_predecessors=False)] = True
    return reached[:n]
