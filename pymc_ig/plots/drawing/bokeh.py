"""Bokeh."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from arviz_plots.backend import bokeh as arviz
from bokeh import models
from bokeh.layouts import column
from bokeh.models.annotations.legends import ColorBar, Legend
from bokeh.models.widgets.markups import Paragraph
from bokeh.palettes import interp_palette
from bokeh.plotting import figure as new_plot

from pymc_ig.plots.drawing.axes import Axis, legend_shape
from pymc_ig.plots.drawing.colors import PALETTE, Heatmap

MARKERS = {"circle": "circle", "square": "square", "diamond": "diamond", "triangle": "triangle"}
MARKERS |= {"ring": "circle", "x": "x", "|": "|", "_": "dash"}
LINE: dict[str, Any] = {}
TEXT: dict[str, Any] = {}


def font_size(pixels: float) -> float:
    return pixels


def marker_size(pixels: float, shape: str) -> float:
    return 1.4 * pixels if shape == "diamond" else pixels


def literal(text: str) -> str:
    """Text glyphs and tooltips are plain already, and `_plain` guards the axes."""
    return text


def _plain(ticks: Sequence[float], labels: Sequence[str]) -> dict[Any, Any]:
    return {float(at): models.PlainText(text=text) for at, text in zip(ticks, labels, strict=True)}


def figure_defaults(size: tuple[float, float]) -> dict[str, Any]:
    return {"figsize": size, "figsize_units": "dots"}


def spacing(rows: int, columns: int, size: tuple[float, float]) -> dict[str, Any]:
    return {}


def arrange(figure: Any, targets: Sequence[Any], label_width: float) -> None:
    """Give the first of two panels in a row the room that its labels take."""
    if label_width:
        shift = int(min(label_width, targets[1].width) / 2)
        targets[0].width += shift
        targets[1].width -= shift
    for target in targets:
        target.min_border_right = 15


def set_axis(target: Any, which: str, axis: Axis) -> None:
    if axis.log:
        setattr(target, f"{which}_scale", models.LogScale())
    getattr(target, f"{which}_range").update(start=axis.limits[0], end=axis.limits[1])
    getattr(target, f"{which}grid").visible = axis.grid
    native = getattr(target, f"{which}axis")[0]
    native.update(
        ticker=models.FixedTicker(ticks=list(axis.ticks) if axis.labels else []),
        major_label_overrides=_plain(axis.ticks, axis.labels) if axis.labels else {},
        major_label_orientation=np.radians(axis.rotation) if axis.rotation else "horizontal",
        major_label_text_font_size="12px",
        axis_label=models.PlainText(text=axis.title) if axis.title else None,
        axis_label_text_font_style="normal",
    )


def points(
    target: Any, x: np.ndarray, y: np.ndarray, hover: Sequence[str], style: dict[str, Any]
) -> Any:
    renderer = arviz.scatter(x, y, target, **style)
    if len(hover):
        renderer.data_source.data["tip"] = list(hover)
        _hover(target, renderer, '<div style="white-space: pre-line; max-width: 32em">@tip</div>')
    return renderer


def _hover(target: Any, renderer: Any, tooltips: Any) -> None:
    target.add_tools(models.HoverTool(renderers=[renderer], tooltips=tooltips, visible=False))


def highest(target: Any) -> float:
    sources = [renderer.data_source.data for renderer in target.renderers]
    return max(np.nanmax(data[y]) for data in sources for y in ("y", "y2", "top") if y in data)


def legend(
    figure: Any,
    styles: Mapping[str, dict[str, Any]],
    caption: Sequence[str],
    keywords: dict[str, Any],
) -> tuple[Any, Any]:
    """A legend belongs to one plot, so one that spans the figure gets an empty plot of its own."""
    cells = figure.select_one({"type": models.GridPlot}).children
    width = sum(plot.width for plot, row, *_ in cells if row == 0)
    rows, columns = legend_shape(list(styles), width)
    unit = models.Range1d(start=0, end=1)
    strip = new_plot(width=width, height=24 * rows + 16, x_range=unit, y_range=unit, tools="")
    strip.update(toolbar_location=None, outline_line_color=None, min_border=0)
    strip.axis.visible = strip.grid.visible = False
    items = [_legend_item(strip, label, style) for label, style in styles.items()]
    defaults: dict[str, Any] = {"location": "center", "ncols": columns, "border_line_color": None}
    defaults |= {"items": items, "padding": 0, "margin": 0, "spacing": 6, "label_standoff": 0}
    key = Legend(**(defaults | keywords))
    strip.add_layout(key)
    text = [Paragraph(text=" ".join(caption), width=width - 20, disable_math=True)]
    return column(figure, strip, *text[: len(caption)]), key


def _legend_item(strip: Any, label: str, style: dict[str, Any]) -> tuple[str, list[Any]]:
    if style["marker"] == "|":  # a rotated dash, and legends ignore the rotation
        label, style = f"|  {label}", style | {"alpha": 0}
    return label, [arviz.scatter([-1], [-1], strip, **style)]


def heatmap(target: Any, image: Heatmap, aspect: float, keywords: dict[str, Any]) -> Any:
    n = len(image.shades)
    palette = interp_palette(PALETTE, 255)
    mapper = models.LinearColorMapper(palette=palette, low=-1, high=1, nan_color=(0, 0, 0, 0))
    source = models.ColumnDataSource({"image": [image.shades], "value": [image.values]})
    defaults = {"x": 0, "y": 0, "dw": n, "dh": n, "color_mapper": mapper}
    renderer = target.image("image", source=source, **(defaults | keywords))
    _hover(target, renderer, [("value", "@value")])
    bar = ColorBar(
        color_mapper=renderer.glyph.color_mapper,
        ticker=models.FixedTicker(ticks=image.ticks),
        major_label_overrides=_plain(image.ticks, image.labels),
        title=models.PlainText(text=image.title),
        title_text_font_style="normal",
        width=18,
    )
    target.add_layout(bar, "right")
    side = int(0.8 * min(target.height, target.width / aspect))
    target.update(frame_height=side, frame_width=int(side * aspect), width=None, height=None)
    target.outline_line_color = target.axis.axis_line_color = None
    return renderer
