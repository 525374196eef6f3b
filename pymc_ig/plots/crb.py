"""The posterior's error beside its bound, element by element."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import xarray as xr

from pymc_ig.diagnostics.storage import read_group
from pymc_ig.plots.crb_overlay import overlay
from pymc_ig.plots.crb_panels import PANELS, Bands, Rows, draw_panels
from pymc_ig.plots.drawing.canvas import Canvas, Visuals, with_defaults
from pymc_ig.plots.elements import tabulate

if TYPE_CHECKING:
    from arviz_base.labels import Labeller
    from arviz_plots import PlotCollection

MOST_ROWS = 50  # elements that each get a labelled row
VISUALS = {
    "posterior_error": True,
    "bound": True,
    "crb": False,
    "link": True,
    "efficiency": True,
    "error_bar": True,
    "reference": True,
    "separator": True,
    "alarm_line": True,
    "alarm_label": True,
    "legend": True,
}


def plot_crb(
    idata: xr.DataTree,
    *,
    var_names: str | Sequence[str] | None = None,
    filter_vars: Literal["like", "regex"] | None = None,
    coords: Mapping[str, Any] | None = None,
    plot_collection: PlotCollection | None = None,
    backend: str | None = None,
    labeller: Labeller | None = None,
    visuals: Visuals | None = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Plot each element's posterior error beside its bound, with its efficiency and verdict.

    Up to 50 elements get a row each. More run along the x axis, in one band per variable.

    Parameters
    ----------
    idata : DataTree
        A fit that has been through `diagnose`.
    var_names, filter_vars, coords : optional
        Select elements, as in ArviZ.
    plot_collection : PlotCollection, optional
        The result of `az.plot_forest` or `az.plot_dist`. Beneath each of its elements, draw
        the posterior mean ± √posterior MSE and ± √bound. If it shows several models, say which
        one `idata` is with ``coords={"model": name}``.
    backend : {"matplotlib", "plotly", "bokeh"}, optional
    labeller : Labeller, optional
    visuals : mapping, optional
        False, True or keywords for "posterior_error", "bound", "crb" (off by default),
        "link", "efficiency", "error_bar", "reference", "separator", "alarm_line",
        "alarm_label" and "legend".
    **pc_kwargs
        `figure_kwargs`, as in `PlotCollection.grid`.

    Returns
    -------
    PlotCollection
    """
    from arviz_base.labels import BaseLabeller

    visuals = with_defaults(visuals, VISUALS)
    labeller = labeller or BaseLabeller()
    coords = dict(coords or {})
    compares_models = plot_collection is not None and "model" in plot_collection.data.dims
    model = coords.pop("model", None) if compares_models else None
    diagnosis = read_group(idata, var_names, filter_vars, coords)
    if plot_collection is not None:
        canvas = Canvas.over(plot_collection, visuals, backend, pc_kwargs)
        overlay(canvas, diagnosis, labeller, model)
        return plot_collection
    table = tabulate(diagnosis, labeller)
    layout = Rows(table) if len(table) <= MOST_ROWS else Bands(table)
    canvas = Canvas.create(
        diagnosis["bound"], visuals, backend, layout.size, pc_kwargs, PANELS, layout.stacked
    )
    draw_panels(canvas, layout, table)
    return canvas.collection
