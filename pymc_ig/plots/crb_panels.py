"""`plot_crb`'s own figure: a panel of errors and bounds, and a panel of efficiencies."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pymc_ig.plots.drawing.axes import (
    MOST_SEPARATED,
    Axis,
    LogScale,
    band_edges,
    band_ticks,
    rotation,
    spread,
    text_widths,
    uncrowded,
)
from pymc_ig.plots.drawing.canvas import SEPARATOR, Canvas, Mark
from pymc_ig.plots.elements import (
    ALARMS,
    BOUND_MARK,
    CRB_MARK,
    VERDICT_MARKS,
    by_verdict,
    tooltips,
)

PANELS = ("error", "efficiency")
MOST_NAMED_ALARMS = 20  # more labels would cover the points
_BAND_PIXELS = 880  # the width of a panel of bands, against which labels are fitted


class Rows:
    """A labelled row per element, the panels side by side."""

    stacked = False
    bound_mark = BOUND_MARK
    titles = ("√posterior MSE and √bound", "efficiency = bound / posterior MSE (± 2 MCSE)")

    def __init__(self, table: pd.DataFrame) -> None:
        n, labels = len(table), table["label"].tolist()
        self.positions = np.arange(n, dtype=float)
        self.edges = np.r_[0, np.cumsum(_sizes(table))] - 0.5
        self.axis = Axis((n - 0.4, -0.6), self.positions.tolist(), labels)
        self.label_width = text_widths(labels).max()
        self.size = (860 + self.label_width, 110 + n * (28 if n <= 15 else 20))

    def xy(self, position: Any, value: Any) -> tuple[Any, Any]:
        return value, position


class Bands:
    """Elements from left to right, a band per variable, the panels one above the other."""

    stacked = True
    bound_mark = Mark("_", "B1", 9)
    titles = ("√posterior MSE and √bound", "efficiency (± 2 MCSE)")
    label_width = 0
    size = (1000, 620)

    def __init__(self, table: pd.DataFrame) -> None:
        sizes = _sizes(table)
        names = table.drop_duplicates("variable")["name"].tolist()
        self.edges = band_edges(sizes)
        order = np.lexsort((table["posterior_error"], pd.factorize(table["variable"])[0]))
        self.positions = spread(self.edges, sizes)[np.argsort(order)]
        ticks, labels = band_ticks(self.edges, names, _BAND_PIXELS)
        angle = rotation(np.array(ticks) * _BAND_PIXELS, labels)
        title = f"{len(table):,} elements, in order of posterior MSE within each variable"
        self.axis = Axis((-0.01, 1.01), ticks, labels, title, rotation=angle)

    def xy(self, position: Any, value: Any) -> tuple[Any, Any]:
        return position, value


def _sizes(table: pd.DataFrame) -> np.ndarray:
    return table.groupby("variable", sort=False).size().to_numpy()


class _ElementPanel:
    """Draws in terms of an element's position and a value, whichever way the layout runs."""

    def __init__(self, canvas: Canvas, layout: Rows | Bands, name: str, scale: LogScale) -> None:
        self.canvas, self.layout, self.scale = canvas, layout, scale
        self.target = canvas.panel(name)
        self.axis = scale.axis(layout.titles[PANELS.index(name)])

    def points(self, name: str, rows: pd.DataFrame, mark: Mark, hover: bool = False) -> None:
        xy = self.layout.xy(rows["position"], self.scale.place(rows[name].to_numpy()))
        mark = _thinned(mark, len(rows))
        self.canvas.points(name, self.target, *xy, mark, rows["tooltip"].tolist() if hover else ())

    def segments(self, name: str, positions: tuple, values: tuple, **style: Any) -> None:
        self.canvas.segments(name, self.target, *self.layout.xy(positions, values), **style)

    def across(self, name: str, positions: Any, **style: Any) -> None:
        self.segments(name, (positions, positions), self.axis.limits, **style)

    def set_axes(self, labelled: bool) -> None:
        elements = self.layout.axis if labelled else replace(self.layout.axis, labels=(), title="")
        self.canvas.axes(self.target, *self.layout.xy(elements, self.axis))


def _groups(table: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """Split by verdict, keeping small variables apart from the crowd so that they stay legible."""
    for verdict, rows in by_verdict(table):
        small = rows.groupby("variable")["label"].transform("size") <= 10
        yield from ((verdict, part) for part in (rows[~small], rows[small]) if len(part))


def _thinned(mark: Mark, count: int) -> Mark:
    """Shrink the marks of a crowd, so that what is rare stands out."""
    crowding = float(np.interp(np.log10(max(count, 1)), [1.7, 3.3], [0, 1]))
    edge = None if crowding > 0.3 and mark != CRB_MARK else mark.edge
    return mark._replace(size=mark.size * (1 - 0.6 * crowding), alpha=1 - crowding / 2, edge=edge)


def draw_panels(canvas: Canvas, layout: Rows | Bands, table: pd.DataFrame) -> None:
    table = table.assign(position=layout.positions, tooltip=tooltips(table))
    errors = _ElementPanel(canvas, layout, "error", _error_scale(table, canvas.shows("crb")))
    efficiencies = _ElementPanel(canvas, layout, "efficiency", _efficiency_scale(table))
    alarms = table[table["verdict"].isin(ALARMS)]
    if layout.stacked and 0 < len(alarms) <= MOST_NAMED_ALARMS:
        _point_out(alarms, errors, efficiencies)
    for panel in (errors, efficiencies):
        if len(layout.edges) - 1 <= MOST_SEPARATED:
            panel.across("separator", layout.edges[1:-1], **SEPARATOR)
    _draw_errors(errors, table)
    _draw_efficiencies(efficiencies, table)
    errors.set_axes(labelled=not layout.stacked)
    efficiencies.set_axes(labelled=layout.stacked)
    canvas.native.arrange(canvas.figure, [errors.target, efficiencies.target], layout.label_width)
    visual = "posterior_error" if canvas.shows("posterior_error") else "efficiency"
    canvas.legend(
        {f"{v} ({len(rows):,})": (visual, VERDICT_MARKS[v]) for v, rows in by_verdict(table)}
        | {"√bound": ("bound", layout.bound_mark), "√CRB": ("crb", CRB_MARK)}
    )


def _error_scale(table: pd.DataFrame, with_crb: bool) -> LogScale:
    errors = table["posterior_error"].to_numpy()
    bounds = table[["bound", "crb"] if with_crb else ["bound"]].to_numpy()
    powers = np.log10(errors[np.isfinite(errors) & (errors > 0)])
    within = (0, np.inf)
    if powers.size:
        within = 10 ** np.floor(powers.min() - 2), 10 ** np.ceil(powers.max() + 3)
    return LogScale(np.r_[errors, bounds[~np.isnan(bounds)]], within)


def _efficiency_scale(table: pd.DataFrame) -> LogScale:
    efficiency, within = table["efficiency"].to_numpy(), (1e-3, 1e3)
    low, high = _error_bars(table)
    # A bar that reaches zero would stretch the axis without end.
    ends = np.r_[np.maximum(low, efficiency / 2), high]
    ends = ends[(ends >= within[0]) & (ends <= within[1])]
    return LogScale(efficiency, within, cover=np.r_[0.5, 2, ends].tolist())


def _error_bars(rows: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    efficiency, mcse = rows["efficiency"], rows["mcse"]
    return (efficiency - 2 * mcse).to_numpy(), (efficiency + 2 * mcse).to_numpy()


def _line_style(verdict: str, count: int) -> dict[str, Any]:
    crowded = count > 50
    alpha = float(np.clip(300 / count, 0.15, 0.5)) if crowded else 1
    return {"color": VERDICT_MARKS[verdict].color, "width": 0.6 if crowded else 1.5, "alpha": alpha}


def _draw_errors(panel: _ElementPanel, table: pd.DataFrame) -> None:
    for verdict, rows in _groups(table.dropna(subset=["bound", "posterior_error"])):
        ends = tuple(
            panel.scale.place(rows[end].to_numpy()) for end in ("bound", "posterior_error")
        )
        panel.segments("link", (rows["position"],) * 2, ends, **_line_style(verdict, len(rows)))
    panel.points("crb", table.dropna(subset="crb"), CRB_MARK)
    for _, rows in _groups(table.dropna(subset="bound")):
        panel.points("bound", rows, panel.layout.bound_mark)
    for verdict, rows in _groups(table):
        panel.points("posterior_error", rows, VERDICT_MARKS[verdict], hover=True)


def _draw_efficiencies(panel: _ElementPanel, table: pd.DataFrame) -> None:
    on_scale = table["efficiency"].between(panel.scale.low, panel.scale.high)
    for verdict, rows in _groups(table[on_scale & table["mcse"].notna()]):
        ends = tuple(np.clip(_error_bars(rows), panel.scale.low, panel.scale.high))
        style = _line_style(verdict, len(rows))
        panel.segments("error_bar", (rows["position"],) * 2, ends, **style)
    panel.segments("reference", panel.layout.axis.limits, (1, 1), color="B1", width=1)
    for verdict, rows in _groups(table):
        panel.points("efficiency", rows, VERDICT_MARKS[verdict], hover=True)


def _point_out(alarms: pd.DataFrame, errors: _ElementPanel, efficiencies: _ElementPanel) -> None:
    """Rule a line through both panels at each alarm, and name it in a strip on top."""
    low, high = errors.axis.limits
    top = high * (high / low) ** 0.04
    for verdict, rows in by_verdict(alarms):
        for panel in (errors, efficiencies):
            color = VERDICT_MARKS[verdict].color
            panel.across("alarm_line", rows["position"], color=color, width=0.8, alpha=0.7)
    errors.axis = replace(errors.axis, limits=(low, high * (high / low) ** 0.1))
    alarms = alarms.sort_values("efficiency", ascending=False)
    labels = alarms["label"].tolist()
    widths = (text_widths(labels) + 8) / _BAND_PIXELS
    centres = alarms["position"].to_numpy().clip(widths / 2, 1 - widths / 2)
    for i in uncrowded(centres, widths):
        errors.canvas.text("alarm_label", errors.target, centres[i], top, labels[i])
