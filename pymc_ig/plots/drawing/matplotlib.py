"""Matplotlib."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from arviz_plots.backend import matplotlib as arviz
from matplotlib import rcParams
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.layout_engine import ConstrainedLayoutEngine

from pymc_ig.plots.drawing.axes import Axis, legend_shape
from pymc_ig.plots.drawing.colors import PALETTE, Heatmap

MARKERS = {"circle": "o", "square": "s", "diamond": "D", "triangle": "^", "ring": "o"}
MARKERS |= {"x": "x", "|": "|", "_": "_"}
LINE = {"zorder": 1.8}
TEXT = {"usetex": False}


def _zoom() -> float:
    """Styles with large type get a large figure."""
    return max(1, FontProperties(size=rcParams["ytick.labelsize"]).get_size_in_points() / 10)


def font_size(pixels: float) -> float:
    return 0.75 * pixels * _zoom()


def marker_size(pixels: float, shape: str) -> float:
    return ((0.62 if shape == "diamond" else 0.72) * pixels * _zoom()) ** 2


def literal(text: str) -> str:
    return text.replace("$", r"\$") if rcParams["text.parse_math"] else text


def figure_defaults(size: tuple[float, float]) -> dict[str, Any]:
    inches = tuple(_zoom() * side / 100 for side in size)
    return {"figsize": inches, "figsize_units": "inches", "layout": "constrained"}


def spacing(rows: int, columns: int, size: tuple[float, float]) -> dict[str, Any]:
    return {}


def arrange(figure: Any, targets: Sequence[Any], label_width: float) -> None:
    figure.align_ylabels(targets)


def set_axis(target: Any, which: str, axis: Axis) -> None:
    if axis.log:
        getattr(target, f"set_{which}scale")("log")
    getattr(target, f"set_{which}lim")(axis.limits)
    native = getattr(target, f"{which}axis")
    native.minorticks_off()
    native.set_label_text(axis.title, **TEXT)
    if axis.labels:
        slant = {"ha": "right", "rotation_mode": "anchor"} if axis.rotation == 45 else {}
        native.set_ticks(axis.ticks, axis.labels, rotation=axis.rotation, **TEXT, **slant)
    else:
        native.set_tick_params(label1On=False, length=0)
    target.grid(False, axis=which)
    if axis.grid:
        target.grid(True, axis=which, color="0.5", alpha=0.18, linewidth=0.6)
    target.set_axisbelow(True)
    target.spines[["top", "right"]].set_visible(False)


def points(
    target: Any, x: np.ndarray, y: np.ndarray, hover: Sequence[str], style: dict[str, Any]
) -> Any:
    return arviz.scatter(x, y, target, **({"rasterized": len(x) > 10_000} | style))


def highest(target: Any) -> float:
    return target.dataLim.y1


def legend(
    figure: Any,
    styles: Mapping[str, dict[str, Any]],
    caption: Sequence[str],
    keywords: dict[str, Any],
) -> tuple[Any, Any]:
    scratch = Figure().add_subplot()  # drawing in the user's panels would rescale them
    handles = [arviz.scatter([], [], scratch, **style) for style in styles.values()]
    width, height = figure.get_size_inches()
    rows, columns = legend_shape(list(styles), 100 * width / _zoom())
    extra = (0.22 * rows + 0.17 * len(caption) + 0.15) * _zoom()
    figure.set_size_inches(width, height + extra)
    if not isinstance(figure.get_layout_engine(), ConstrainedLayoutEngine):
        bottom, top = figure.subplotpars.bottom, figure.subplotpars.top
        bottom, top = (np.array([bottom, top]) * height + extra) / (height + extra)
        figure.subplots_adjust(bottom=bottom, top=top)
    defaults = {"loc": "outside lower center", "ncols": columns, "frameon": False}
    defaults |= {"fontsize": font_size(13), "handletextpad": 0.1, "columnspacing": 1.0}
    if caption:
        defaults |= {"title": "\n".join(caption), "title_fontsize": font_size(12)}
    key = figure.legend(handles, list(styles), **(defaults | keywords))
    for text in (key.get_title(), *key.get_texts()):
        text.set(**TEXT)
    return figure, key


def heatmap(target: Any, image: Heatmap, aspect: float, keywords: dict[str, Any]) -> Any:
    n = len(image.shades)
    defaults = {"cmap": LinearSegmentedColormap.from_list("signed", PALETTE), "vmin": -1, "vmax": 1}
    defaults |= {"extent": (0, n, n, 0), "origin": "upper", "interpolation": "none"}
    defaults |= {"aspect": "auto"}  # a fixed aspect lets the layout push labels off the figure
    artist = target.imshow(image.shades, **(defaults | keywords))
    target.spines[:].set_visible(False)
    bar = target.figure.colorbar(artist, cax=target.inset_axes((1.03, 0, 0.035 / aspect, 1)))
    bar.set_ticks(image.ticks, labels=image.labels, **TEXT)
    bar.set_label(literal(image.title), **TEXT)
    bar.outline.set_visible(False)
    return artist
