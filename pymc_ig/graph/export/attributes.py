"""Nodes and edges with their attributes, as networkx and GraphML take them."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from pymc_ig.core.errors import optional
from pymc_ig.core.memory import require_memory
from pymc_ig.graph.network import Network
from pymc_ig.model.structure.directions import UNDIRECTED

Attributes = dict[str, Any]
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def for_xml(text: str) -> str:
    """Spell out the characters that XML cannot hold."""
    return _NOT_XML.sub(lambda match: ascii(match[0])[1:-1], text)


def variable_nodes(graph: Network) -> list[tuple[str, Attributes]]:
    """Return each variable node's label and attributes."""
    described = [
        {
            "kind": "variable",
            "bipartite": 0,
            "variable": v.name,
            "distribution": v.distribution,
            "observed": v.observed,
            "shape": v.layout.shape,
            "plates": v.plates,
        }
        for v in graph.variables
    ]
    nodes = np.arange(graph.starts[-1])
    labels = _distinct(graph.labels(nodes), set())
    return [(x, described[i]) for x, i in zip(labels, graph.owners(nodes).tolist(), strict=True)]


def factor_kinds(graph: Network, factors: np.ndarray) -> list[str]:
    """Return each factor's distribution, or else "Potential" or "Constraint"."""
    n, undirected = len(graph.variables), graph.heads[factors] == UNDIRECTED
    return [
        "Potential" if i >= n else "Constraint" if loose else graph.variables[i].distribution
        for i, loose in zip(graph.source[factors].tolist(), undirected.tolist(), strict=True)
    ]


def factor_nodes(graph: Network, labels: list[str]) -> list[tuple[str, Attributes]]:
    """Return each factor's label and attributes, given the variable nodes' labels.

    The density of one node is `p(node)`. Other factors are numbered within their source.
    """
    n, source, heads = len(graph.variables), graph.source, graph.heads
    factors = np.arange(len(source))
    per_head = np.bincount(heads + 1, minlength=len(labels) + 1)[heads + 1]
    single = (heads != UNDIRECTED) & (per_head == 1)
    single[single] = np.bincount(graph.groups)[heads[single]] == 1
    ranks, several = factors - np.searchsorted(source, source), np.bincount(source)[source] > 1
    stems = [f"p({name})" if i < n else name for i, name in enumerate(graph.sources)]
    names = [
        f"p({labels[head]})" if one else f"{stems[i]}[{rank}]" if many else stems[i]
        for i, head, one, rank, many in zip(
            *(x.tolist() for x in (source, heads, single, ranks, several)), strict=True
        )
    ]
    return [
        (name, {"kind": "factor", "bipartite": 1, "source": graph.sources[i], "distribution": kind})
        for name, i, kind in zip(
            _distinct(names, set(labels)), source, factor_kinds(graph, factors), strict=True
        )
    ]


def _distinct(labels: list[str], taken: set[str]) -> list[str]:
    """Add primes to labels that are in use already."""
    for i, label in enumerate(labels):
        while label in taken:
            label += "'"
        labels[i] = label
        taken.add(label)
    return labels


def edge_roles(graph: Network, factors: np.ndarray) -> Iterator[tuple[int, int, str]]:
    """Yield factor, node, and what the node is to the factor: parent, child or neighbour."""
    factor, node, is_head = graph.edges(factors)
    codes = np.where(graph.heads[factor] == UNDIRECTED, 2, is_head)
    roles = (("parent", "child", "neighbour")[code] for code in codes.tolist())
    return zip(factor.tolist(), node.tolist(), roles, strict=True)


def bipartite(
    graph: Network,
) -> tuple[list[tuple[str, Attributes]], Iterator[tuple[str, str, Any]]]:
    """Return all nodes, and the edges from variable nodes to factors."""
    _require_room(sum(graph.scopes.shape) + graph.scopes.nnz)
    nodes = variable_nodes(graph)
    factors = factor_nodes(graph, [label for label, _ in nodes])
    edges = edge_roles(graph, np.arange(len(factors)))
    return nodes + factors, ((nodes[v][0], factors[f][0], {"role": role}) for f, v, role in edges)


def to_networkx(graph: Network) -> Any:
    """Return the bipartite graph."""
    result, (nodes, edges) = optional("networkx", "graph").Graph(), bipartite(graph)
    result.add_nodes_from(nodes)
    result.add_edges_from(edges)
    return result


def on_variables(graph: Network, adjacency: sparse.csr_array, directed: bool) -> Any:
    """Return a networkx graph of the variable nodes alone."""
    _require_room(adjacency.shape[0] + adjacency.nnz)
    networkx, nodes = optional("networkx", "graph"), variable_nodes(graph)
    result = networkx.DiGraph() if directed else networkx.Graph()
    result.add_nodes_from(nodes)
    result.add_edges_from((nodes[a][0], nodes[b][0]) for a, b in np.transpose(adjacency.nonzero()))
    return result


def _require_room(size: int) -> None:
    require_memory(600 * size, f"Listing {size:,} nodes and edges", "Use .incidence, or save JSON.")
