"""One panel of `plot_mse`: settings or elements along x, and MSE and bound on a log y axis."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pymc_ig.plots.drawing.axes import (
    MOST_SEPARATED,
    Axis,
    LogScale,
    band_edges,
    band_ticks,
    number,
    rotation,
    spread,
    text_widths,
    uncrowded,
)
from pymc_ig.plots.drawing.canvas import CROSS, SEPARATOR, Canvas, Mark
from pymc_ig.plots.drawing.colors import RED

MOST_LABELLED = 40  # positions along x whose labels can be read
FLAGS = {
    "biased": ("below the bound through bias", Mark("ring", "B0", 16, edge="B1")),
    "below": ("below the bound: see the notes", Mark("diamond", "B0", 20, edge="B1")),
    "trouble": ("has failed or unconverged fits", CROSS),
}


class Panel(NamedTuple):
    """`arrays` have the axes (estimator, x). `sizes` groups elements along x by variable."""

    title: str
    setting: str
    along: pd.Index
    arrays: dict[str, np.ndarray]
    sizes: dict[str, int]
    target: float = np.nan


class _Positions(NamedTuple):
    x: np.ndarray
    axis: Axis
    curve: bool  # whether neighbours are joined
    gap: float  # between estimators at one position, as a share of the axis
    edges: Sequence[float] = ()  # between the bands of variables


def _positions(panel: Panel, pixels: float) -> _Positions:
    n = len(panel.along)
    if panel.along.dtype.kind in "iuf" and n > 1 and np.isfinite(panel.along).all():
        return _numbers(panel.along.to_numpy(float), panel.setting, pixels)
    if n > MOST_LABELLED and panel.sizes:
        sizes = np.array(list(panel.sizes.values()))
        edges, variable = band_edges(sizes), np.repeat(np.arange(len(sizes)), sizes)
        x = spread(edges, sizes)[np.argsort(np.lexsort((panel.arrays["bound"][0], variable)))]
        ticks, labels = band_ticks(edges, list(panel.sizes), pixels)
        title = f"{n:,} elements, in order of the bound within each variable"
        angle = rotation(np.array(ticks) * pixels, labels)
        axis = Axis((-0.01, 1.01), ticks, labels, title, rotation=angle)
        return _Positions(x, axis, False, 0, edges[1:-1].tolist() * (len(sizes) <= MOST_SEPARATED))
    x, labels = np.arange(n, dtype=float), list(map(str, panel.along))
    angle = rotation(x * pixels / n, labels)
    axis = Axis((-0.5, n - 0.5), x.tolist(), labels, panel.setting, rotation=angle)
    return _Positions(x, axis, False, min(0.03, 0.15 / n))


def _numbers(x: np.ndarray, title: str, pixels: float) -> _Positions:
    """A log axis where the values allow one, with ticks at the values if they fit."""
    log = bool(np.all(x > 0))
    t = np.log(x) if log else x
    ends = np.array([t.min(), t.max()]) + 0.07 * np.ptp(t) * np.array([-1, 1])
    labels = [f"{v:,.0f}" if v.is_integer() and abs(v) < 1e7 else number(v) for v in x]
    centres = (t - ends[0]) / np.ptp(ends) * pixels
    kept = sorted(uncrowded(centres, text_widths(labels) + 10), key=x.__getitem__)
    low, high = np.exp(ends) if log else ends
    axis = Axis((low, high), x[kept].tolist(), [labels[i] for i in kept], title, log)
    if log and len(kept) < len(x) and x.max() > 10 * x.min():
        axis = replace(LogScale(x).axis(title), grid=False)
    return _Positions(x, axis, True, 0.012)


def _shifted(at: _Positions, share: float) -> np.ndarray:
    low, high = at.axis.limits
    return at.x * (high / low) ** share if at.axis.log else at.x + share * (high - low)


def _scale(panel: Panel) -> LogScale:
    arrays = panel.arrays
    values = np.concatenate([arrays[key].ravel() for key in ("bound", "mse") if key in arrays])
    ends = [np.array([panel.target])]
    for key in {"bound", "mse"} & set(arrays):
        value, error = arrays[key].ravel(), 2 * arrays[f"{key}_mcse"].ravel()
        # A bar that reaches zero would stretch the axis without end.
        with np.errstate(invalid="ignore"):
            ends += [np.maximum(value - error, value / 3), value + error]
    cover = np.concatenate(ends)
    return LogScale(values[~np.isnan(values)], cover=cover[(cover > 0) & (cover < np.inf)].tolist())


def draw_panel(
    canvas: Canvas, target: Any, panel: Panel, marks: dict[str, Mark], pixels: float
) -> dict[str, tuple[str, Mark]]:
    """Draw the panel, and return the legend's entries for the flags that it used."""
    at, scale, arrays = _positions(panel, pixels), _scale(panel), panel.arrays
    order, crowded = np.argsort(at.x), len(at.x) > MOST_LABELLED

    def bars(name: str, x: np.ndarray, key: str, row: int, **style: Any) -> None:
        value, error = arrays[key][row], 2 * arrays[f"{key}_mcse"][row]
        on = np.isfinite(value) & (value > 0) & (error > 0)
        ends = np.clip([value[on] - error[on], value[on] + error[on]], scale.low, scale.high)
        canvas.segments(name, target, (x[on], x[on]), ends, **style)

    def curve(name: str, x: np.ndarray, y: np.ndarray, **style: Any) -> None:
        if at.curve:
            y = np.where((y > 0) & (y < np.inf), y, np.nan)
            canvas.line(name, target, x[order], y[order], **style)

    bound, key, y_axis = arrays["bound"][0], {}, scale.axis(panel.title)
    canvas.segments("separator", target, (at.edges, at.edges), y_axis.limits, **SEPARATOR)
    if np.isfinite(panel.target):
        canvas.segments("target", target, at.axis.limits, [panel.target] * 2, color=RED)
        key["target"] = ("target", Mark("_", RED, 14))
    bars("bound_error", at.x, "bound", 0, color="B2", width=2 if crowded else 7, alpha=0.35)
    curve("bound", at.x, bound, color="B1", width=1.5)
    known = ~np.isnan(bound)
    length = 10 if at.curve else float(np.clip(0.7 * pixels / len(at.x), 4, 70))
    canvas.points("bound", target, at.x[known], scale.place(bound[known]), Mark("_", "B1", length))
    for row, (name, mark) in enumerate(marks.items()):
        x, mse = _shifted(at, (row - (len(marks) - 1) / 2) * at.gap), arrays["mse"][row]
        y, known, verdict = scale.place(mse), ~np.isnan(mse), arrays["verdict"][row]
        zoom = 0.5 if crowded else 1
        flagged = {"biased": verdict == "below_by_bias", "below": verdict == "below"}
        for flag, on in flagged.items():
            label, look = FLAGS[flag]
            canvas.points(flag, target, x[on], y[on], look._replace(size=look.size * zoom))
            key |= {label: (flag, look)} if on.any() else {}
        curve("link", x, mse, color=mark.color, width=1, alpha=0.5)
        bars("error_bar", x, "mse", row, color=mark.color, width=1.5 * zoom, alpha=zoom)
        tips = [
            f"{name}, {panel.setting} {panel.along[i]}: {verdict[i]}\n"
            f"MSE {mse[i]:.3g}, MCSE {arrays['mse_mcse'][row, i]:.2g}, bound {bound[i]:.3g}"
            for i in np.flatnonzero(known)
        ]
        canvas.points("mse", target, x[known], y[known], mark._replace(size=mark.size * zoom), tips)
        # In a single study every element shares the fits, so the caption says it all.
        on = arrays["trouble"][row] & known
        if on.any() and not panel.sizes:
            label, look = FLAGS["trouble"]
            canvas.points("trouble", target, x[on], y[on], look)
            key[label] = ("trouble", look)
    canvas.axes(target, at.axis, y_axis)
    return key
