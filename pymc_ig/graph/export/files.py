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

from pymc_ig.core.errors import listing
from pymc_ig.core.layout import Layout
from pymc_ig.core.writing import write_atomically
from pymc_ig.graph.export.attributes import Attributes, bipartite, for_xml
from pymc_ig.graph.export.dot import Picture, to_dot, to_mermaid
from pymc_ig.graph.export.svg import to_svg
from pymc_ig.graph.network import Network, Variable

FORMAT = "pymc-ig factor graph"
VERSION = 1
# What each entry of the JSON holds: a type, a list of such, an object, or (None, either).
_VARIABLE = {
    "name": str,
    "distribution": str,
    "observed": bool,
    "normalised": bool,
    "shape": [int],
    "dims": [str],
    "coords": [(None, [str])],
}
_SCHEMA = {
    "elements": bool,
    "variables": [_VARIABLE],
    "sources": [str],
    "groups": [int],
    "factors": {"source": [int], "head": [int], "indptr": [int], "indices": [int]},
}
_JSON_TYPES = {str: "text", bool: "true or false", int: "a whole number"}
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
        write_atomically(path, "".join(writers[suffix](graph)))
    else:
        save_picture(path, picture)


def save_picture(path: str | PathLike[str], picture: Callable[[], Picture]) -> None:
    """Write a picture as SVG, DOT or Mermaid."""
    render = _PICTURES[_suffix(path, list(_PICTURES))]
    write_atomically(path, render(picture()))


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
        content = json.loads(Path(path).read_bytes())  # UTF-8, 16 or 32, with or without a BOM
    except UnicodeDecodeError as error:
        raise ValueError(
            f"{name!r} is not a factor graph in UTF-8, at byte {error.start:,}. If an editor "
            "changed its encoding, save it there as UTF-8."
        ) from error
    except (ValueError, RecursionError) as error:
        raise ValueError(
            f"{name!r} is not a factor graph in valid JSON ({error}). Mend it, or save the graph "
            "again with .save('graph.json')."
        ) from error
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise ValueError(f"{name!r} is not a factor graph saved as JSON. Use .save('graph.json').")
    if content.get("version") != VERSION:
        raise ValueError(
            f"{name!r} has format version {content.get('version')!r}, and this release reads "
            f"version {VERSION}. Upgrade pymc-ig, or save the graph again."
        )
    try:
        _check(content, _SCHEMA, "graph")
        return _network(content)
    except (ValueError, OverflowError) as error:
        raise ValueError(f"{name!r} is damaged ({error}). Save the graph again.") from error


def _check(value: Any, schema: Any, where: str) -> None:
    """Name the first entry that is missing or has the wrong type."""
    if isinstance(schema, tuple):
        if value is not None:
            _check(value, schema[1], where)
    elif isinstance(schema, dict):
        for key, inner in schema.items():
            if not isinstance(value, dict) or key not in value:
                raise ValueError(f"{where} has no {key!r}")
            _check(value[key], inner, f"{where}.{key}")
    elif isinstance(schema, list):
        if not isinstance(value, list):
            raise ValueError(f"{where} must be a list")
        for i, item in enumerate(value):
            if type(item) is not schema[0]:
                _check(item, schema[0], f"{where}[{i}]")
    elif type(value) is not schema:
        raise ValueError(f"{where} must be {_JSON_TYPES[schema]}")


def _variable(entry: dict[str, Any]) -> Variable:
    name, dims, shape, coords = (entry[key] for key in ("name", "dims", "shape", "coords"))
    axes = {
        dim: pd.Index(texts or range(n)) for dim, n, texts in zip(dims, shape, coords, strict=False)
    }
    layout = Layout(name, axes)
    if layout.shape != tuple(shape) or not len(dims) == len(coords) == len(shape):
        raise ValueError(f"the shape, dims and coords of {name!r} disagree")
    if not all(index.is_unique for index in axes.values()):
        raise ValueError(f"a label of {name!r} is repeated")
    return Variable(layout, entry["distribution"], entry["observed"], entry["normalised"])


def _network(content: dict[str, Any]) -> Network:
    variables = [_variable(entry) for entry in content["variables"]]
    names, sources = [v.name for v in variables], content["sources"]
    if sources[: len(names)] != names or len(set(sources)) < len(sources):
        raise ValueError("graph.sources must start with the variables' names, and repeat none")
    source, heads, indptr, indices = (
        np.array(content["factors"][key], int) for key in ("source", "head", "indptr", "indices")
    )
    groups = np.array(content["groups"], int)
    n = len(groups)
    scopes = sparse.csr_array((np.ones(len(indices), bool), indices, indptr), shape=(len(heads), n))
    scopes.check_format()
    graph = Network(variables, content["elements"], scopes, sources, source, groups, heads)
    ranges = [(groups, 0, n), (heads, -1, n), (source, 0, len(sources))]
    inside = all(np.all((low <= x) & (x < high)) for x, low, high in ranges)
    counted = graph.starts[-1] == n and len(source) == len(heads) and indptr[-1] == len(indices)
    if not (inside and counted):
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
