"""Write graphs by the file's suffix, and read JSON back."""

import json
from collections.abc import Callable, Iterator
from os import PathLike
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape, quoteattr

import numpy as np
import pandas as pd
from scipy import sparse

from pymc_ig.errors import listing
from pymc_ig.graph.drawing import Picture, to_dot, to_mermaid
from pymc_ig.graph.export import Attributes, bipartite, for_xml
from pymc_ig.graph.network import Network, Variable
from pymc_ig.graph.svg import to_svg
from pymc_ig.model.layout import Layout

FORMAT, VERSION = "pymc-ig factor graph", 1
_PICTURES = {
    ".svg": to_svg,
    ".dot": to_dot,
    ".gv": to_dot,
    ".mmd": to_mermaid,
    ".mermaid": to_mermaid,
}


def save(graph: Network, path: str | PathLike[str], picture: Callable[[], Picture]) -> None:
    """Write the graph itself, or the picture of it."""
    writers = {".json": _json, ".graphml": _graphml}
    suffix = _suffix(path, [*writers, *_PICTURES])
    if suffix in writers:
        Path(path).write_text("".join(writers[suffix](graph)), encoding="utf-8")
    else:
        save_picture(path, picture)


def save_picture(path: str | PathLike[str], picture: Callable[[], Picture]) -> None:
    """Write a picture as SVG, DOT or Mermaid."""
    Path(path).write_text(_PICTURES[_suffix(path, list(_PICTURES))](picture()), encoding="utf-8")


def _suffix(path: str | PathLike[str], known: list[str]) -> str:
    suffix = Path(path).suffix.lower()
    if suffix not in known:
        raise ValueError(
            f"Cannot tell the format of {Path(path).name!r}. The suffixes are {listing(known)}. "
            "For another kind of image, use .to_graphviz().render(outfile=...)."
        )
    return suffix


def _json(graph: Network) -> Iterator[str]:
    variables = [
        {
            "name": v.name,
            "distribution": v.distribution,
            "observed": v.observed,
            "normalised": v.normalised,
            "shape": v.layout.shape,
            "dims": v.layout.dims,
            "coords": [axis.texts or None for axis in v.elements.axes],
        }
        for v in graph.variables
    ]
    content = {
        "format": FORMAT,
        "version": VERSION,
        "elements": graph.elements,
        "variables": variables,
        "sources": graph.sources,
        "groups": graph.groups,
        "factors": {
            "source": graph.source,
            "head": graph.heads,
            "indptr": graph.scopes.indptr,
            "indices": graph.scopes.indices,
        },
    }
    yield json.dumps(content, ensure_ascii=False, default=np.ndarray.tolist) + "\n"


def load(path: str | PathLike[str]) -> Network:
    """Read a graph that `save` wrote as JSON."""
    name = Path(path).name
    try:
        content = json.loads(Path(path).read_text(encoding="utf-8"))
    except ValueError:
        content = None
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise ValueError(f"{name!r} is not a factor graph saved as JSON. Use .save('graph.json').")
    if content.get("version") != VERSION:
        raise ValueError(
            f"{name!r} has format version {content.get('version')!r}, and this release reads "
            f"version {VERSION}. Upgrade pymc-ig, or save the graph again."
        )
    try:
        return _network(content)
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{name!r} is damaged ({error!r}). Save the graph again.") from error


def _network(content: dict[str, Any]) -> Network:
    variables = []
    for v in content["variables"]:
        axes = zip(v["dims"], v["shape"], v["coords"], strict=True)
        layout = Layout(v["name"], {dim: pd.Index(texts or range(n)) for dim, n, texts in axes})
        variables.append(Variable(layout, v["distribution"], v["observed"], v["normalised"]))
    source, heads, indptr, indices = (
        np.array(content["factors"][key], int) for key in ("source", "head", "indptr", "indices")
    )
    groups, sources = np.array(content["groups"], int), list(content["sources"])
    n = len(groups)
    scopes = sparse.csr_array((np.ones(len(indices), bool), indices, indptr), shape=(len(heads), n))
    scopes.check_format()
    graph = Network(variables, bool(content["elements"]), scopes, sources, source, groups, heads)
    ranges = [(groups, 0, n), (heads, -1, n), (source, 0, len(sources))]
    inside = all(np.all((low <= x) & (x < high)) for x, low, high in ranges)
    if not (inside and graph.starts[-1] == n and len(source) == len(heads)):
        raise ValueError("its arrays do not fit together")
    return graph


def _graphml(graph: Network) -> Iterator[str]:
    nodes, edges = bipartite(graph)
    yield '<?xml version="1.0" encoding="utf-8"?>\n'
    yield '<graphml xmlns="http://graphml.graphdrawing.org/xmlns">\n'
    keys = (
        "kind",
        "bipartite",
        "variable",
        "source",
        "distribution",
        "observed",
        "shape",
        "plates",
    )
    for key in (*keys, "role"):
        kind = {"bipartite": "int", "observed": "boolean"}.get(key, "string")
        owner = "edge" if key == "role" else "node"
        yield f'<key id="{key}" for="{owner}" attr.name="{key}" attr.type="{kind}"/>\n'
    yield '<graph edgedefault="undirected">\n'
    for label, attributes in nodes:
        yield f"<node id={quoteattr(for_xml(label))}>{_data(attributes)}</node>\n"
    for a, b, attributes in edges:
        ends = f"source={quoteattr(for_xml(a))} target={quoteattr(for_xml(b))}"
        yield f"<edge {ends}>{_data(attributes)}</edge>\n"
    yield "</graph>\n</graphml>\n"


def _data(attributes: Attributes) -> str:
    texts = (
        x if isinstance(x, str) else json.dumps(x, ensure_ascii=False) for x in attributes.values()
    )
    return "".join(
        f'<data key="{key}">{escape(for_xml(text))}</data>'
        for key, text in zip(attributes, texts, strict=True)
    )
