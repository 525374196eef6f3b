"""Plotly."""

import html
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import plotly.graph_objects as go
from arviz_plots.backend import plotly as arviz

from pymc_ig.plots.drawing.axes import Axis, legend_shape
from pymc_ig.plots.drawing.colors import PALETTE, Heatmap

MARKERS = {"circle": "circle", "square": "square", "diamond": "diamond", "triangle": "triangle-up"}
MARKERS |= {"ring": "circle", "x": "x-thin", "|": "line-ns", "_": "line-ew"}
LINE = {"hoverinfo": "skip"}
TEXT = {"hoverinfo": "skip"}


def font_size(pixels: float) -> float:
    return pixels


def marker_size(pixels: float, shape: str) -> float:
    return (0.9 * pixels) ** 2


def literal(text: str) -> str:
    return html.escape(text, quote=False).replace("$", "&#36;")


def figure_defaults(size: tuple[float, float]) -> dict[str, Any]:
    return {"figsize": size, "figsize_units": "dots", "plot_hspace": 0.04, "vertical_spacing": 0.04}


def spacing(rows: int, columns: int, size: tuple[float, float]) -> dict[str, Any]:
    return {
        "plot_hspace": min(95 / size[0], 1 / columns),
        "vertical_spacing": min(75 / size[1], 1 / rows),
    }


def arrange(figure: Any, targets: Sequence[Any], label_width: float) -> None:
    figure.update_layout(margin={"l": 20, "r": 20, "t": 40, "b": 55})


def set_axis(target: Any, which: str, axis: Axis) -> None:
    getattr(target, f"update_{which}axes")(
        type="log" if axis.log else "linear",
        range=np.log10(axis.limits) if axis.log else axis.limits,
        tickvals=list(axis.ticks),
        ticktext=list(axis.labels),
        showticklabels=bool(axis.labels),
        tickangle=-axis.rotation,
        title={"text": axis.title, "standoff": 8},
        showgrid=axis.grid,
        zeroline=False,
        automargin=True,
    )


def points(
    target: Any, x: np.ndarray, y: np.ndarray, hover: Sequence[str], style: dict[str, Any]
) -> Any:
    text = np.array([_tooltip(text) for text in hover], dtype=object)
    tips = {"hovertext": text, "hoverinfo": "text"} if len(text) else {"hoverinfo": "skip"}
    arviz.scatter(x, y, target, **(tips | style))
    return target.figure.data[-1]


def _tooltip(text: str) -> str:
    lines = text.split("\n")
    parts = (textwrap.wrap(line, 70) if len(line) > 70 else [line] for line in lines)
    return "<br>".join(literal(line) for part in parts for line in part)


def highest(target: Any) -> float:
    return max(np.nanmax(trace.y) for trace in target.select_traces())


def legend(
    figure: Any,
    styles: Mapping[str, dict[str, Any]],
    caption: Sequence[str],
    keywords: dict[str, Any],
) -> tuple[Any, Any]:
    for label, style in styles.items():
        # ArviZ numbers its own legends from 1 to 3.
        entry = {"name": label, "showlegend": True, "legend": "legend4"}
        arviz.scatter([None], [None], figure, **(style | entry))
    rows, _ = legend_shape(list(styles), figure.layout.width or 700)
    defaults = {"orientation": "h", "x": 0.5, "xanchor": "center", "xref": "container"}
    defaults |= {"y": 0, "yanchor": "bottom", "yref": "container"}
    defaults |= {"itemclick": False, "itemdoubleclick": False}
    if caption:
        defaults["title"] = {"text": "<br>".join(caption), "side": "top center", "font_size": 12}
    extra = 22 * rows + 16 * len(caption) + 10
    figure.update_layout(
        legend4=defaults | keywords,
        showlegend=True,
        height=(figure.layout.height or 450) + extra,
        margin_b=(figure.layout.margin.b or 40) + extra,
    )
    return figure, figure.layout.legend4


def heatmap(target: Any, image: Heatmap, aspect: float, keywords: dict[str, Any]) -> Any:
    bar = {"tickvals": image.ticks, "ticktext": image.labels, "thickness": 18, "outlinewidth": 0}
    trace = go.Heatmap(
        z=image.shades,
        x0=0.5,
        y0=0.5,
        zmin=-1,
        zmax=1,
        colorscale=PALETTE,
        colorbar=bar | {"title": {"text": literal(image.title), "side": "right"}},
        customdata=image.values,
        hovertemplate="%{customdata:.4~g}<extra></extra>",
        hoverongaps=False,
    )
    target.add_trace(trace.update(keywords))
    artist = target.figure.data[-1]
    target.update_xaxes(constrain="domain", showline=False)
    target.update_yaxes(constrain="domain", showline=False, scaleanchor=artist.xaxis)
    target.figure.update_layout(plot_bgcolor="rgba(0,0,0,0)")
    return artist
