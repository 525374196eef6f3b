"""Drawing on a PlotCollection, a whole array at a time, whatever its backend."""

from __future__ import annotations

import textwrap
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from itertools import cycle
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import xarray as xr

from pymc_ig.core.errors import unknown_name
from pymc_ig.plots.drawing.axes import Axis
from pymc_ig.plots.drawing.colors import SERIES

if TYPE_CHECKING:
    from arviz_plots import PlotCollection

BACKENDS = ("matplotlib", "plotly", "bokeh")

type Visuals = Mapping[str, Mapping[str, Any] | bool]


class Mark(NamedTuple):
    """The look of a point. Colours may be ArviZ's aliases, such as "B1" for the foreground."""

    shape: str
    color: str
    size: float
    edge: str | None = None
    alpha: float = 1.0


SEPARATOR: dict[str, Any] = {"color": "B3", "width": 0.6, "alpha": 0.5}
CROSS = Mark("x", "B1", 12)  # laid over a point that is in doubt


def series_marks(names: Iterable[str], size: float) -> dict[str, Mark]:
    """Give each series a shape and a colour of its own."""
    looks = zip(names, cycle(("circle", "square", "diamond", "triangle")), cycle(SERIES))
    return {name: Mark(shape, color, size) for name, shape, color in looks}


class Canvas:
    """Draws named visuals, applies the user's keywords to them and files the artists in `viz`."""

    def __init__(self, collection: PlotCollection, visuals: Visuals, width: float = 700) -> None:
        self.collection, self._width = collection, width
        self.native = _native(collection.backend)
        self._arviz = import_module(f"arviz_plots.backend.{collection.backend}")
        self._visuals = visuals

    @classmethod
    def create(
        cls,
        data: xr.Dataset,
        visuals: Visuals,
        backend: str | None,
        size: tuple[float, float],
        pc_kwargs: Mapping[str, Any],
        panels: Sequence[str] = (),
        stacked: bool = False,
        columns: int | None = None,
    ) -> Canvas:
        """Start a figure: one panel, or named panels that share the axis along which they touch.

        Panels that wrap after some `columns` share none.
        """
        from arviz_base import rcParams
        from arviz_plots import PlotCollection

        _require_known(pc_kwargs, ["figure_kwargs"], "the keyword arguments")
        backend = backend or rcParams["plot.backend"]
        native = _native(backend)
        given = pc_kwargs.get("figure_kwargs", {})
        defaults = native.figure_defaults(size)
        if "figsize" in given:
            del defaults["figsize_units"]
        facets = xr.Dataset(coords={"panel": list(panels)})
        if columns:
            defaults |= native.spacing(-(-len(panels) // columns), columns, size)
            start = partial(PlotCollection.wrap, cols=["panel"], col_wrap=columns)
        else:
            defaults["sharex" if stacked else "sharey"] = True
            along = {"rows" if stacked else "cols": ["panel"] if panels else []}
            start = partial(PlotCollection.grid, **along)
        collection = start(facets, backend=backend, figure_kwargs=defaults | given)
        collection.data = data
        return cls(collection, visuals, size[0])

    @classmethod
    def over(
        cls,
        collection: PlotCollection,
        visuals: Visuals,
        backend: str | None,
        pc_kwargs: Mapping[str, Any],
    ) -> Canvas:
        """Continue the user's figure."""
        if backend not in (None, collection.backend):
            raise ValueError(
                f"backend is {backend!r}, but plot_collection was drawn with "
                f"{collection.backend!r}. Leave backend out."
            )
        if pc_kwargs:
            raise ValueError(
                f"{next(iter(pc_kwargs))!r} sets up a new figure, and plot_collection has one "
                "already. Pass it to the call that made plot_collection."
            )
        return cls(collection, visuals)

    def shows(self, name: str) -> bool:
        return self._visuals[name] is not False

    def keywords(self, name: str) -> dict[str, Any]:
        """Return the user's keywords for a visual."""
        given = self._visuals[name]
        return {} if isinstance(given, bool) else dict(given)

    @property
    def figure(self) -> Any:
        return self.collection.get_viz("figure")

    def panel(self, name: str) -> Any:
        """Return the target to draw a named panel in."""
        return self.collection.get_viz("plot", panel=name)

    def keep(self, name: str, artist: Any) -> None:
        """Add to the list `collection.get_viz(name)`."""
        viz = self.collection.viz
        if name not in viz.data_vars:
            viz[name] = _boxed([])
        viz[name].item().append(artist)

    def points(
        self, name: str, target: Any, x: Any, y: Any, mark: Mark, hover: Sequence[str] = ()
    ) -> None:
        if self.shows(name) and len(x):
            style = self._style(name, mark)
            self.keep(name, self.native.points(target, np.asarray(x), np.asarray(y), hover, style))

    def segments(self, name: str, target: Any, x: Any, y: Any, **style: Any) -> None:
        """Join (x[0], y[0]) to (x[1], y[1]), each an array or a number, as one broken line."""
        x0, x1, y0, y1 = np.broadcast_arrays(*map(np.atleast_1d, (*x, *y)))
        if self.shows(name) and x0.size:
            gap = np.full(x0.shape, np.nan)
            path = np.c_[x0, x1, gap].ravel(), np.c_[y0, y1, gap].ravel()
            self.line(name, target, *path, **style)

    def line(self, name: str, target: Any, x: np.ndarray, y: np.ndarray, **style: Any) -> None:
        """Draw a line, with a gap at each NaN."""
        if self.shows(name):
            style = self.native.LINE | style | self.keywords(name)
            self.keep(name, self._arviz.line(x, y, target, **style))

    def text(self, name: str, target: Any, x: float, y: float, text: str, **style: Any) -> None:
        if self.shows(name):
            defaults = self.native.TEXT | {"color": "B1", "size": self.native.font_size(12)}
            style = defaults | style | self.keywords(name)
            self.keep(name, self._arviz.text(x, y, self.native.literal(text), target, **style))

    def axes(self, target: Any, x: Axis, y: Axis) -> None:
        for which, axis in (("x", x), ("y", y)):
            labels = [self.native.literal(label) for label in axis.labels]
            title = self.native.literal(axis.title)
            self.native.set_axis(target, which, replace(axis, labels=labels, title=title))

    def legend(self, entries: Mapping[str, tuple[str, Mark]], caption: str = "") -> None:
        """Put a key, under a caption, below the figure.

        `entries` maps a label to a visual and its mark.
        """
        styles = {
            self.native.literal(label): self._style(name, mark)
            for label, (name, mark) in entries.items()
            if self.shows(name)
        }
        if self.shows("legend") and styles:
            lines = textwrap.wrap(caption, int(self._width / 7)) if caption else []
            lines = [self.native.literal(line) for line in lines if self.shows("caption")]
            figure, legend = self.native.legend(self.figure, styles, lines, self.keywords("legend"))
            self.collection.viz["figure"] = _boxed(figure)
            self.keep("verdict_legend", legend)

    def _style(self, name: str, mark: Mark) -> dict[str, Any]:
        stroke = mark.shape in ("|", "_", "x")
        style = {
            "color": mark.color,
            "size": self.native.marker_size(mark.size, mark.shape),
            "alpha": mark.alpha,
            "width": 1.4 if stroke else 0.8 if mark.edge else 0,
            "marker": self.native.MARKERS[mark.shape],
        }
        return style | ({"edgecolor": mark.edge} if mark.edge else {}) | self.keywords(name)


def with_defaults(visuals: Visuals | None, defaults: Mapping[str, bool]) -> Visuals:
    """Complete the user's `visuals`."""
    _require_known(visuals or {}, defaults, "visuals")
    return {**defaults, **(visuals or {})}


def _require_known(names: Collection[str], known: Collection[str], where: str) -> None:
    for name in names:
        if name not in known:
            raise unknown_name(name, known, where)


def _native(backend: str) -> ModuleType:
    if backend == "none":
        raise ValueError(
            "The backend 'none' cannot draw this plot. Pass matplotlib, plotly or bokeh as backend."
        )
    _require_known([backend], BACKENDS, "backend")
    return import_module(f"pymc_ig.plots.drawing.{backend}")


def _boxed(item: Any) -> xr.DataArray:
    box = np.empty((), dtype=object)
    box[()] = item
    return xr.DataArray(box)
