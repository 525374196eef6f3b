"""A drawing as SVG, from left to right. It needs no Graphviz."""

from abc import ABC, abstractmethod
from itertools import pairwise
from typing import Any
from xml.sax.saxutils import escape

import numpy as np

from pymc_ig.core.pickling import Picklable
from pymc_ig.graph.export.attributes import for_xml
from pymc_ig.graph.export.dot import FACTOR, SHADE, Node, Picture, TooLargeError
from pymc_ig.graph.export.layout import place

# In pixels.
_GAP = 34  # between layers
_MARGIN = 8  # around the drawing
_ROW = 46  # the height that a node takes in its layer
_BEND = 10  # and that an edge takes in passing through
_LONGEST = 40  # characters; the whole name is in the tooltip
_ARROWHEAD = "m-7 -4l7 4l-7 4"  # as an SVG path from its tip


class Drawable(Picklable, ABC):
    """Something that a notebook shows as a drawing, unless it is too large."""

    @abstractmethod
    def to_svg(self) -> str: ...

    def _repr_mimebundle_(self, include: Any = None, exclude: Any = None) -> dict[str, str]:
        try:
            return {"text/plain": repr(self), "image/svg+xml": self.to_svg()}
        except TooLargeError as error:
            return {"text/plain": f"{self!r}\n{error}"}


def to_svg(drawing: Picture) -> str:
    """Return an `svg` element. A node's plates stand under its name."""
    number = {node.id: i for i, node in enumerate(drawing.nodes)}
    edges = [(number[a], number[b]) for a, b, _ in drawing.edges]
    layer, y, paths = place([_ROW] * len(number), edges, _BEND)
    width = np.zeros(len(layer))
    width[: len(number)] = list(map(_width, drawing.nodes))
    columns = np.zeros(layer.max() + 1)
    np.maximum.at(columns, layer, width)
    x, y = (np.cumsum(columns + _GAP) - _GAP - columns / 2)[layer] + _MARGIN, y + _MARGIN
    half = columns[layer] / 2

    parts = []
    for path, (_, _, arrow) in zip(paths, drawing.edges, strict=True):
        # Edges turn only between the columns, so they never cross a node.
        d = f"M{x[path[0]]:.0f} {y[path[0]]:.0f}"
        for a, b in pairwise(path):
            start, end = x[a] + half[a], x[b] - half[b]
            middle = (start + end) / 2
            d += f"H{start:.0f}C{middle:.0f} {y[a]:.0f} {middle:.0f} {y[b]:.0f} "
            d += f"{end:.0f} {y[b]:.0f}"
        tip = x[path[-1]] - width[path[-1]] / 2
        d += f"H{tip:.0f}{_ARROWHEAD if arrow else ''}"
        parts.append(f'<path d="{d}" fill="none" stroke="#666"/>')
    parts += map(_node, drawing.nodes, x, y, width)
    w, h = (x + half).max() + _MARGIN, y.max() + _ROW / 2 + _MARGIN
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{w:.0f}" height="{h:.0f}" '
        f'viewBox="0 0 {w:.0f} {h:.0f}" font-family="Helvetica, Arial, sans-serif" '
        f'text-anchor="middle" role="img" aria-label="Factor graph">{"".join(parts)}</svg>'
    )


def _lines(node: Node) -> list[tuple[str, int]]:
    """Return the node's lines of text, each with its font size."""
    if node.is_factor:
        return [(_shortened(node.label), 10)]
    label = (_shortened(node.label), 13)
    return [label, (_shortened(node.plate), 10)] if node.plate else [label]


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST else text[: _LONGEST - 1] + "…"


def _width(node: Node) -> float:
    text = max(0.6 * size * len(line) for line, size in _lines(node))
    return text + 10 if node.is_factor else max(text + 22, 38)


def _node(node: Node, x: float, y: float, width: float) -> str:
    if node.is_factor:
        height, ink, style = 22, "white", f'fill="{node.colour or FACTOR}"'
    else:
        height, ink = 38, "black"
        style = f'rx="19" fill="{SHADE if node.observed else "white"}" '
        style += f'stroke="{node.colour or "black"}" stroke-width="{3 if node.colour else 1}"'
    lines = _lines(node)
    text = "".join(
        f'<text x="{x:.0f}" y="{y + 4 + 13 * i - 6 * (len(lines) - 1):.0f}" font-size="{size}" '
        f'fill="{ink}">{escape(for_xml(line))}</text>'
        for i, (line, size) in enumerate(lines)
    )
    return (
        f"<g><title>{escape(for_xml(node.label))}</title>"
        f'<rect x="{x - width / 2:.0f}" y="{y - height / 2:.0f}" width="{width:.0f}" '
        f'height="{height}" {style}/>{text}</g>'
    )
