"""The e-, m- and Fisher-Rao geodesics between two distributions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from pymc_ig.core.errors import unknown_name
from pymc_ig.geometry import Distribution, Mixture, MvNormal, fisher_rao, geodesic, kl
from pymc_ig.geometry.distribution import OutsideError, check_chart, require_one_family
from pymc_ig.geometry.geodesics import KINDS
from pymc_ig.plots.drawing.axes import Axis, linear_axis, number
from pymc_ig.plots.drawing.canvas import Canvas, Mark, Visuals, series_marks, with_defaults

if TYPE_CHECKING:
    from arviz_plots import PlotCollection

VISUALS = dict.fromkeys(["path", "step", "end", "label", "caption", "legend"], True)
_NAMES = {"e": "e-geodesic", "m": "m-geodesic", "fisher-rao": "Fisher-Rao geodesic"}
_T = (1 - np.cos(np.linspace(0, np.pi, 201))) / 2  # dense at the ends, where paths move fastest
_T = np.unique(np.r_[_T, np.linspace(0, 1, 11)].round(12))
_STEPS = np.isin(_T, np.linspace(0.1, 0.9, 9).round(12))


def plot_geodesics(
    p: Distribution,
    q: Distribution,
    *,
    kinds: str | Sequence[str] = KINDS,
    charts: str | Sequence[str] = ("parameters", "natural", "expectation"),
    coordinates: Sequence[int] | None = None,
    backend: str | None = None,
    visuals: Visuals | None = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Plot the geodesics from p to q, in a panel for each system of coordinates.

    Parameters
    ----------
    p, q : distributions of `ig.geometry`
        Two members of one family.
    kinds : "e", "m", "fisher-rao", or a list of them
    charts : "parameters", "natural", "expectation", or a list of them
    coordinates : one or two integers, optional
        Which coordinates to show; by default the first two. One alone is drawn against t.
    backend : {"matplotlib", "plotly", "bokeh"}, optional
    visuals : mapping, optional
        False, True or keywords for "path", "step", "end", "label" and "legend"; False for
        "caption".
    **pc_kwargs
        `figure_kwargs`, as in `PlotCollection.wrap`.

    Returns
    -------
    PlotCollection
        Its `data` holds every coordinate of each path, by `kind` and `t`.
    """
    require_one_family([p, q], single=True)
    kinds, charts = ([x] if isinstance(x, str) else list(dict.fromkeys(x)) for x in (kinds, charts))
    if not kinds or not charts:
        raise ValueError("kinds and charts each need at least one name.")
    for chart in charts:
        check_chart(chart, "parameters")
    shown = list(range(min(p.dimension, 2)) if coordinates is None else np.atleast_1d(coordinates))
    if len(shown) not in (1, 2) or not set(shown) <= set(range(p.dimension)):
        raise ValueError(f"coordinates must be one or two integers from 0 to {p.dimension - 1}.")
    paths, notes = _paths(p, q, kinds)
    data = xr.Dataset(coords={"kind": list(paths), "t": _T})
    for chart in charts:
        values = np.stack([_coordinates(path, chart) for path in paths.values()])
        data[chart] = ("kind", "t", f"{chart}_dim"), values
        data.coords[f"{chart}_dim"] = _labels(p, chart)
    size = (max(370 * len(charts), 620), 440)
    visuals = with_defaults(visuals, VISUALS)
    canvas = Canvas.create(data, visuals, backend, size, pc_kwargs, charts, columns=len(charts))
    marks = series_marks(KINDS, 6)
    for chart in charts:
        _panel(canvas, canvas.panel(chart), data[chart], shown, marks)
    key = {_NAMES[kind]: ("step", marks[kind]) for kind in paths}
    canvas.legend(key, " ".join([_figures(p, q, "fisher-rao" in paths), *notes]))
    return canvas.collection


def _paths(p: Any, q: Any, kinds: Sequence[Any]) -> tuple[dict[str, Distribution], list[str]]:
    paths, notes = {}, ["Marks are at steps of 0.1 in t."]
    for kind in kinds:
        if kind not in KINDS:
            raise unknown_name(kind, KINDS, "kinds")
        try:
            paths[kind] = geodesic(p, q, _T, kind)
        except OutsideError:
            if not isinstance(p, Mixture) or len(kinds) == 1:
                raise
            notes.append(f"The {_NAMES[kind]} leaves the family and is not drawn.")
    return paths, notes


def _figures(p: Distribution, q: Distribution, with_distance: bool) -> str:
    text = f"KL(p ‖ q) = {number(float(kl(p, q)))}, KL(q ‖ p) = {number(float(kl(q, p)))}"
    if with_distance:
        distance = fisher_rao(p, q)
        text += f", Fisher-Rao distance {number(float(distance))} ({distance.method})"
    return text + "."


def _coordinates(path: Distribution, chart: str) -> np.ndarray:
    if chart != "parameters":
        return getattr(path, chart)
    if isinstance(path, MvNormal):
        return np.c_[path.mu, path.cov[:, *np.tril_indices(path.mu.shape[-1])]]
    return np.column_stack(list(path.parameters.values()))[:, -path.dimension :]


def _labels(p: Distribution, chart: str) -> list[str]:
    if chart != "parameters":
        symbol = "θ" if chart == "natural" else "η"
        return [f"{chart} {symbol}[{i}]" for i in range(p.dimension)]
    return [
        f"{name}{list(index) if index else ''}"
        for name, value in p.parameters.items()
        for index in np.ndindex(value.shape)
        if len(index) < 2 or index[0] >= index[1]
    ][-p.dimension :]


def _panel(
    canvas: Canvas, target: Any, paths: xr.DataArray, shown: list[int], marks: dict[str, Mark]
) -> None:
    series = [(paths.values[..., i], str(paths[paths.dims[-1]].values[i])) for i in shown]
    (x, x_title), (y, y_title) = [(np.tile(_T, (len(paths), 1)), "t"), *series][-2:]
    for kind, xs, ys in zip(paths["kind"].values, x, y, strict=True):
        canvas.line("path", target, xs, ys, color=marks[kind].color, width=1.5)
        tips = [f"{_NAMES[kind]}, t = {t:.1f}" for t in _T[_STEPS]]
        canvas.points("step", target, xs[_STEPS], ys[_STEPS], marks[kind], tips)
    x_axis, y_axis = _axis(x, x_title), _axis(y, y_title)
    canvas.points("end", target, x[0, [0, -1]], y[0, [0, -1]], Mark("circle", "B1", 9), ["p", "q"])
    for i, name in (0, "p"), (-1, "q"):
        side = 1 if (x[0, i], i) > (x[0, -1 - i], -1 - i) else -1
        canvas.text("label", target, x[0, i] + side * 0.05 * np.ptp(x_axis.limits), y[0, i], name)
    canvas.axes(target, x_axis, y_axis)


def _axis(values: np.ndarray, title: str) -> Axis:
    """Return an axis with room around the values, even if they are all the same."""
    low, high = values.min(), values.max()
    flat = high - low <= 1e-9 * max(abs(low), abs(high), 1e-6)
    pad = 0.1 * ((abs(high) > 1e-12) * abs(high) or 1) if flat else 0.12 * (high - low)
    return linear_axis(low - pad, high + pad, title)
