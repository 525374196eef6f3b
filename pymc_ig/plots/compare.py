"""The criteria of a comparison, side by side."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from pymc_ig.core.errors import listing
from pymc_ig.plots.drawing.axes import Axis, linear_axis, text_widths
from pymc_ig.plots.drawing.canvas import CROSS, SEPARATOR, Canvas, Mark, Visuals, with_defaults
from pymc_ig.plots.drawing.colors import BLUE, GREEN, PINK, RED

if TYPE_CHECKING:
    from arviz_plots import PlotCollection

VISUALS = dict.fromkeys(
    ["estimate", "error", "reference", "separator", "missing", "caption", "legend"], True
)
_LONGEST_NAME = 32  # characters that fit beside a panel


class _Series(NamedTuple):
    column: str
    label: str
    mark: Mark
    error: str | None = None
    factor: float = 1.0  # that makes it nats, with higher better


_PANELS = {
    "elpd − best": [_Series("elpd", "LOO", Mark("circle", BLUE, 9), "dse")],
    "log evidence − best": [
        _Series("log_evidence", "evidence", Mark("circle", RED, 9), "log_evidence_mcse"),
        _Series("laplace_evidence", "Laplace", Mark("diamond", RED, 7, alpha=0.6)),
        _Series("elbo", "ELBO", Mark("triangle", RED, 7, alpha=0.6), "elbo_mcse"),
    ],
    "(best − criterion) / 2": [
        _Series("bic", "BIC", Mark("square", GREEN, 8), factor=-0.5),
        _Series("tic", "Takeuchi", Mark("diamond", GREEN, 8), factor=-0.5),
    ],
    "parameters": [
        _Series("p", "p (LOO)", Mark("circle", PINK, 8)),
        _Series("p_eff", "p_eff", Mark("diamond", PINK, 8)),
        _Series("n_parameters", "counted by BIC", Mark("square", PINK, 7, alpha=0.6)),
    ],
}


def plot_compare(
    table: pd.DataFrame,
    *,
    backend: str | None = None,
    visuals: Visuals | None = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Plot each model's LOO, evidence and information criteria against the best, and its size.

    The criteria are all in nats, and further right is better. A bar is two standard errors.
    A criterion that only one of several models has is left out, and named in the caption.

    Parameters
    ----------
    table : DataFrame
        What `ig.compare` returned, or some of its rows.
    backend : {"matplotlib", "plotly", "bokeh"}, optional
    visuals : mapping, optional
        False, True or keywords for "estimate", "error", "reference", "separator", "missing" and
        "legend"; False for "caption".
    **pc_kwargs
        `figure_kwargs`, as in `PlotCollection.grid`.

    Returns
    -------
    PlotCollection
    """
    if not isinstance(table, pd.DataFrame) or table.empty or "notes" not in table:
        raise TypeError("Expected the table that ig.compare returns.")
    columns = [s.column for series in _PANELS.values() for s in series if s.column in table]
    filled = [c for c in columns if np.isfinite(table[c].to_numpy(float)).any()]
    # Where one model of several has a criterion, it is the best of nothing.
    alone = [c for c in filled if len(table) > 1 and table[c].count() == 1]
    panels, left_out = _panels(filled, alone)
    if not panels:
        raise ValueError(
            "Every criterion in this table is empty, or known for one model only. Its column "
            "`notes` says why."
        )
    names = [_shortened(str(name)) for name in table.index]
    data = xr.Dataset({c: ("model", table[c].to_numpy(float)) for c in columns})
    width = max(700, 60 + text_widths(names).max() + 210 * len(panels))
    size = (width, 110 + max(16, min(48, 900 // len(names))) * max(len(names), 2))
    visuals = with_defaults(visuals, VISUALS)
    data = data.assign_coords(model=list(map(str, table.index)))
    canvas = Canvas.create(data, visuals, backend, size, pc_kwargs, list(panels))
    key: dict[str, tuple[str, Mark]] = {}
    for i, (title, series) in enumerate(panels.items()):
        target = canvas.panel(title)
        x_axis = _panel(canvas, target, table, title, series, key)
        rows = list(range(0, -len(names), -1))
        between = np.array(rows[1:]) + 0.5
        canvas.segments("separator", target, x_axis.limits, (between, between), **SEPARATOR)
        canvas.axes(target, x_axis, Axis((0.4 - len(names), 0.6), rows, [] if i else names))
    caption = "Criteria are in nats, and further right is better. Bars are two standard errors."
    if left_out:
        caption += f" Not drawn, as only one model has it: {listing(left_out)}."
    canvas.legend(key, caption)
    return canvas.collection


def _panels(filled: list[str], alone: list[str]) -> tuple[dict[str, list[_Series]], list[str]]:
    """Return what each panel draws, and the labels of the criteria that compare nothing."""
    panels, left_out = {}, []
    for title, series in _PANELS.items():
        shown = [s for s in series if s.column in filled]
        if title != "parameters":
            left_out += [s.label for s in shown if s.column in alone]
            shown = [s for s in shown if s.column not in alone]
        if shown:
            panels[title] = shown
    return panels, left_out


def _shortened(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else f"{name[:18]}…{name[-13:]}"


def _panel(
    canvas: Canvas,
    target: Any,
    table: pd.DataFrame,
    title: str,
    series: list[_Series],
    key: dict[str, tuple[str, Mark]],
) -> Axis:
    """Draw one panel, add to the key, and return its x axis."""
    rows, ends, drawn = -np.arange(len(table)), [np.zeros(1)], np.zeros(len(table), bool)
    canvas.segments("reference", target, (0, 0), (0.4 - len(table), 0.6), color="B3", width=1)
    for i, s in enumerate(series):
        values = table[s.column].to_numpy(float)
        # The evidence and its approximations share an origin, so that their gaps show.
        origin = s if s.factor < 0 else series[0]
        best = 0 if title == "parameters" else (table[origin.column] * s.factor).max()
        x, y = values * s.factor - best, rows - 0.2 * (i - (len(series) - 1) / 2)
        has = np.isfinite(x)
        error = 2 * np.nan_to_num(table[s.error].to_numpy(float)) if s.error else 0 * x
        x, y, error = x[has], y[has], error[has]
        if s.error:
            canvas.segments("error", target, (x - error, x + error), (y, y), color=s.mark.color)
        tips = [
            f"{n}: {s.column} {v:.6g}" for n, v in zip(table.index[has], values[has], strict=True)
        ]
        canvas.points("estimate", target, x, y, s.mark, tips)
        key[s.label] = ("estimate", s.mark)
        flagged = table["diag_elpd"].to_numpy()[has] != "" if s.column == "elpd" else np.False_
        if flagged.any():
            canvas.points("estimate", target, x[flagged], y[flagged], CROSS)
            key["LOO in doubt"] = ("estimate", CROSS)
        ends += [x - error, x + error]
        drawn |= has
    low, high = np.concatenate(ends).min(), np.concatenate(ends).max()
    low = min(low, high - 1) if title != "parameters" else low
    pad = 0.08 * (high - low) or 1.0
    for row in rows[~drawn]:
        canvas.text("missing", target, (low + high) / 2, row, "n/a", color="B2")
    return linear_axis(low - pad, high + pad, title, most=4.5)
