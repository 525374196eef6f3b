"""Drawings in DOT and Mermaid. Nodes get generated ids, so users' names are only ever text."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_ig.core.errors import optional
from pymc_ig.graph.export.attributes import edge_roles, factor_kinds
from pymc_ig.graph.network import Network

MAX_SIZE = 1500  # nodes, factors and edges together
SHADE = "#d9d9d9"  # of an observed node
FACTOR = "#333333"
TARGET = "#d55e00"  # of the nodes whose blanket is drawn
MEMBER = "#0072b2"  # of the nodes in that blanket


class TooLargeError(ValueError):
    """The graph is too large to draw."""


@dataclass(frozen=True)
class Node:
    """A variable node or a factor, as drawn."""

    id: str
    label: str
    plate: str
    is_factor: bool = False
    observed: bool = False
    colour: str | None = None


@dataclass(frozen=True)
class Picture:
    """Nodes, and edges as (from, to, has an arrow)."""

    nodes: list[Node]
    edges: list[tuple[str, str, bool]]

    def plates(self) -> dict[str, list[Node]]:
        """Return the nodes by plate; those on none are under ""."""
        plates: dict[str, list[Node]] = {}
        for node in self.nodes:
            plates.setdefault(node.plate, []).append(node)
        return plates


def picture(
    graph: Network,
    factors: np.ndarray,
    marked: tuple[np.ndarray, np.ndarray] | None,
    max_size: int,
) -> Picture:
    """Lay out some factors with their nodes. `marked` is a target and its blanket."""
    if not len(factors):
        raise ValueError("The graph is empty, so there is nothing to draw. Add a random variable.")
    scopes = graph.scopes[factors]
    nodes = np.flatnonzero(np.bincount(scopes.indices))
    if len(nodes) + len(factors) + scopes.nnz > max_size:
        example = graph.labels(nodes[-1:])[0]
        raise TooLargeError(
            f"{len(nodes):,} nodes, {len(factors):,} factors and {scopes.nnz:,} edges are too many "
            f"to draw. Draw one small neighbourhood, as in ig.markov_blanket({example!r})"
            ".to_graphviz(), or whole variables (elements=False), or raise max_size."
        )
    colours: dict[Any, str] = {}
    for part, colour in zip((marked or ())[::-1], (MEMBER, TARGET), strict=False):
        colours |= dict.fromkeys(np.intersect1d(part, nodes).tolist(), colour)
    plates = ["" if graph.elements else " × ".join(v.plates) for v in graph.variables]
    drawn = [
        Node(f"v{i}", label, plates[v], False, graph.variables[v].observed, colours.get(i))
        for i, label, v in zip(nodes, graph.labels(nodes), graph.owners(nodes), strict=True)
    ]
    edges = list(edge_roles(graph, factors))
    own = {f: TARGET for f, v, _ in edges if colours.get(v) == TARGET}
    for f, i, kind in zip(
        factors, graph.source[factors], factor_kinds(graph, factors), strict=True
    ):
        label, plate = (graph.sources[i], "") if i >= len(plates) else (kind, plates[i])
        drawn.append(Node(f"f{f}", label, plate, True, colour=own.get(f)))
    arrows = [
        (f"f{f}", f"v{v}", True) if role == "child" else (f"v{v}", f"f{f}", False)
        for f, v, role in edges
    ]
    return Picture(drawn, arrows)


def _quoted(text: str) -> str:
    escapes = {"\\": "\\\\", '"': '\\"', "&": "&amp;", "\n": "\\n"}
    return '"' + "".join(escapes.get(c, c if c >= " " else "\ufffd") for c in text) + '"'


def _dot_node(node: Node) -> str:
    if node.is_factor:
        shape = "square" if len(node.label) <= 12 else "box"
        style = f'shape={shape}, fillcolor="{node.colour or FACTOR}", color=none, fontcolor=white'
        style += ", fontsize=8, margin=0.03, width=0.4, height=0.4"
    else:
        style = f'shape=ellipse, fillcolor="{SHADE if node.observed else "white"}"'
        style += f', color="{node.colour}", penwidth=3' if node.colour else ""
    return f"{node.id} [{style}, label={_quoted(node.label)}]"


def _dot_lines(drawing: Picture) -> list[str]:
    lines = [
        'graph [fontname="Helvetica", ranksep=0.35]',
        'node [fontname="Helvetica", style=filled]',
    ]
    for i, (plate, nodes) in enumerate(drawing.plates().items()):
        body = list(map(_dot_node, nodes))
        if plate:
            style = f"label={_quoted(plate)} labeljust=r labelloc=b style=rounded fontsize=11"
            body = [f"subgraph cluster_{i} {{", *(f"\t{x}" for x in (style, *body)), "}"]
        lines += body
    lines += [f"{a} -> {b}{'' if arrow else ' [dir=none]'}" for a, b, arrow in drawing.edges]
    return [f"\t{line}\n" for line in lines]


def to_dot(drawing: Picture) -> str:
    """Return the source in Graphviz's language."""
    return f"digraph {{\n{''.join(_dot_lines(drawing))}}}\n"


def to_graphviz(drawing: Picture) -> Any:
    """Return a `graphviz.Digraph`."""
    return optional("graphviz", "graph").Digraph(body=_dot_lines(drawing))


def _entities(text: str) -> str:
    """Quote for Mermaid, which reads HTML and Markdown in labels."""
    return '"' + "".join(c if c.isalnum() or c in " ,×" else f"#{ord(c)};" for c in text) + '"'


def to_mermaid(drawing: Picture) -> str:
    """Return the source of a Mermaid flowchart."""
    lines = []
    for i, (plate, nodes) in enumerate(drawing.plates().items()):
        body = [
            n.id + ("[{}]" if n.is_factor else "(({}))").format(_entities(n.label)) for n in nodes
        ]
        if plate:
            body = [f"subgraph plate{i}[{_entities(plate)}]", *(f"    {x}" for x in body), "end"]
        lines += body
    lines += [f"{a} {'-->' if arrow else '---'} {b}" for a, b, arrow in drawing.edges]
    for node in drawing.nodes:
        style = [f"fill:{SHADE}"] if node.observed else []
        if node.colour:
            style.append(f"stroke:{node.colour},stroke-width:3px")
        if style:
            lines.append(f"style {node.id} {','.join(style)}")
    return "flowchart TB\n" + "".join(f"    {line}\n" for line in lines)
