"""A factor graph as sparse arrays. Variable nodes and factors are numbered separately."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import sparse

from pymc_ig.core.errors import unknown_name
from pymc_ig.core.layout import Layout, listed
from pymc_ig.core.memory import require_memory
from pymc_ig.graph.names import Elements, Labels, stems
from pymc_ig.model.reading import Reading
from pymc_ig.model.structure.directions import UNDIRECTED, deterministic


@dataclass(frozen=True, eq=False)
class Variable:
    """A random variable. If not `normalised`, its density's mass varies with its parents."""

    layout: Layout
    distribution: str
    observed: bool
    normalised: bool

    @property
    def name(self) -> str:
        return self.layout.name

    @property
    def plates(self) -> tuple[str, ...]:
        """Each axis as `dim (length)`, or as its length where the model names no dim."""
        return tuple(
            str(n) if dim == f"{self.name}_dim_{i}" else f"{dim} ({n})"
            for i, (dim, n) in enumerate(zip(self.layout.dims, self.layout.shape, strict=True))
        )

    @cached_property
    def elements(self) -> Elements:
        return Elements(self.layout)


@dataclass(frozen=True, eq=False)
class Network:
    """Nodes are whole variables or, with `elements`, their elements in order.

    Attributes
    ----------
    scopes
        A row for each factor, true at the nodes that it touches.
    sources, source
        The names of random variables and Potentials, and the one from which each factor comes.
    groups, heads
        Nodes with one joint density share a group, known by one of them. A factor is part of the
        density of the group that is its head; Potentials and constraints have none.
    reading
        The model, unless the graph was loaded from a file.
    """

    variables: Sequence[Variable]
    elements: bool
    scopes: sparse.csr_array
    sources: Sequence[str]
    source: np.ndarray
    groups: np.ndarray
    heads: np.ndarray
    reading: Reading | None = field(default=None, repr=False)

    @cached_property
    def starts(self) -> np.ndarray:
        """The first node of each variable, and the number of nodes."""
        return np.cumsum([0, *(v.layout.size if self.elements else 1 for v in self.variables)])

    @cached_property
    def numbers(self) -> dict[str, int]:
        """The place of each variable in `variables`."""
        return {v.name: i for i, v in enumerate(self.variables)}

    @cached_property
    def touching(self) -> sparse.csr_array:
        """A row for each node, true at the factors that touch it."""
        return self.scopes.T.tocsr()

    def owners(self, nodes: np.ndarray) -> np.ndarray:
        """Return the variable to which each node belongs."""
        return np.searchsorted(self.starts, nodes, "right") - 1

    def labels(self, nodes: np.ndarray) -> list[str]:
        """Return the labels of nodes, which must be in ascending order."""
        owners, firsts = np.unique(self.owners(nodes), return_index=True)
        if not self.elements:
            return [self.variables[i].name for i in owners]
        return [
            label
            for i, part in zip(owners, np.split(nodes, firsts[1:]), strict=False)
            for label in self.variables[i].elements.labels(part - self.starts[i])
        ]

    def find(self, labels: Labels, where: str, computed: bool = False) -> np.ndarray:
        """Return the nodes with these labels. With `computed`, a Deterministic means its inputs."""
        chosen = [np.zeros(0, int)]
        for label in listed(labels, where):
            nodes, is_node = self.lookup(label, where)
            if not (is_node or computed):
                raise ValueError(
                    f"{label!r} is a Deterministic, which is no node of the graph. Ask about the "
                    f"random variables behind it: {self.mention(nodes)}."
                )
            chosen.append(nodes)
        return np.unique(np.concatenate(chosen))

    def mention(self, nodes: np.ndarray) -> str:
        """Name a few of the nodes for a message."""
        more = f" and {len(nodes) - 5:,} more" if len(nodes) > 5 else ""
        return ", ".join(self.labels(nodes[:5])) + more or "none"

    def lookup(self, label: str, where: str) -> tuple[np.ndarray, bool]:
        """Return a label's nodes and True; for a Deterministic, its inputs and False."""
        computed = self.reading.deterministics if self.reading else {}
        name = next((s for s in [label, *stems(label)] if s in self.numbers or s in computed), None)
        if name is None:
            if label in self.sources:
                raise ValueError(f"{label!r} is a Potential: a factor, not a random variable.")
            raise unknown_name(label, [*self.numbers, *computed], where)
        if name not in self.numbers:
            return self._inputs(name, label), False
        i = self.numbers[name]
        if name == label:
            return np.arange(*self.starts[i : i + 2]), True
        if not self.elements:
            raise ValueError(f"{label!r} is an element. Use factor_graph(model, elements=True).")
        return np.array([self.starts[i] + _position(self.variables[i].elements, label)]), True

    def _inputs(self, name: str, label: str) -> np.ndarray:
        assert self.reading is not None
        layout, pattern = deterministic(self.reading, name)
        rows = pattern.index.ravel()
        if label != name:
            rows = rows[[_position(Elements(layout), label)]]
        inputs = np.unique(pattern.sets[np.unique(rows)].indices)
        if self.elements:
            return inputs
        ends = np.cumsum([v.layout.size for v in self.variables])
        return np.unique(np.searchsorted(ends, inputs, "right"))

    def edges(self, factors: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return factor and node of these factors' edges, and whether the node is in the head."""
        rows = self.scopes[factors]
        factor = np.repeat(factors, np.diff(rows.indptr))
        return factor, rows.indices, self.groups[rows.indices] == self.heads[factor]

    def parents(self) -> sparse.csr_array:
        """Return the DAG, true at (parent, child). Undirected factors play no part in it."""
        factor, node, is_head = self.edges(np.flatnonzero(self.heads != UNDIRECTED))
        tails, heads = (
            pairs(factor[at], node[at], self.scopes.shape) for at in (~is_head, is_head)
        )
        return _joined(tails, heads)

    def moral(self) -> sparse.csr_array:
        """Return the moral graph, true above the diagonal where two nodes share a factor."""
        return sparse.triu(_joined(self.scopes, self.scopes), 1, format="csr")


def _position(elements: Elements, label: str) -> int:
    at = elements.find(label)
    if at is None:
        raise elements.unknown(label)
    return at


def _joined(a: sparse.csr_array, b: sparse.csr_array) -> sparse.csr_array:
    entries = min(np.diff(a.indptr).astype(float) @ np.diff(b.indptr), float(a.shape[1]) ** 2)
    require_memory(30 * entries, f"A graph of up to {entries:,.0f} edges", "Use elements=False.")
    return (a.T @ b).tocsr()


def pairs(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    """Return the matrix that is true at these places."""
    return sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), shape=shape)
