"""Bounds on the user's own `az.plot_forest` or `az.plot_dist`.

A credible interval is not what the bound limits: the variance is. So each element gets a pair
that does compare, mean ± √posterior MSE and mean ± √bound, just beneath what ArviZ drew.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_ig.core.errors import listing, unknown_name
from pymc_ig.core.selection import Groups
from pymc_ig.plots.drawing.canvas import Canvas, Mark
from pymc_ig.plots.elements import (
    BOUND_MARK,
    CRB_MARK,
    VERDICT_MARKS,
    by_verdict,
    tabulate,
    tooltips,
)

if TYPE_CHECKING:
    from arviz_plots import PlotCollection


def overlay(canvas: Canvas, diagnosis: Groups, labeller: Any, model: Hashable | None) -> None:
    collection = canvas.collection
    forest = _is_forest(collection)
    table = _with_labels_of(collection.data, tabulate(diagnosis, labeller))
    table = _shown(collection, table, diagnosis["verdict"])
    chosen = _model_selection(collection, model)
    table = table.assign(sel=[chosen | sel for sel in table["sel"]], tooltip=tooltips(table))
    first_overlay = "verdict_legend" not in collection.viz
    for target, rows in (_forest_rows if forest else _dist_rows)(canvas, table):
        _draw(canvas, target, rows)
    if first_overlay:
        # Every verdict is listed, so that the key also serves the overlay of a second model.
        canvas.legend(
            {"mean ± √bound": ("bound", BOUND_MARK), "mean ± √CRB": ("crb", CRB_MARK)}
            | {"mean ± √MSE": ("posterior_error", Mark("_", "B2", 14))}
            | {v: ("posterior_error", _small(mark)) for v, mark in VERDICT_MARKS.items()}
        )


def _with_labels_of(data: xr.Dataset, table: pd.DataFrame) -> pd.DataFrame:
    """Select by the plot's own labels, which the diagnosis may hold as text."""
    own = {(dim, str(x)): x for dim in data.coords for x in np.ravel(data[dim].values)}
    sels = [{dim: own.get((dim, str(at)), at) for dim, at in sel.items()} for sel in table["sel"]]
    return table.assign(sel=sels)


def _is_forest(collection: PlotCollection) -> bool:
    facets = collection.facet_dims
    if "column" in facets and "forest" in collection.viz["plot"]["column"]:
        return True
    drawn = {"dist", "face", "credible_interval"} & set(collection.viz.children)
    if drawn and not facets & {"column", "row_index"}:
        return False
    raise ValueError(
        "plot_crb can overlay only the result of az.plot_forest or az.plot_dist. "
        "Pass one of those as plot_collection, or leave it out."
    )


def _model_selection(collection: PlotCollection, model: Hashable | None) -> dict[str, Any]:
    if "model" not in collection.data.dims:
        return {}
    models = collection.data["model"].values.tolist()
    if model is None and len(models) > 1:
        raise ValueError(
            f"plot_collection shows the models {listing(map(str, models))}. Say which one idata "
            f"is, as in coords={{'model': {models[0]!r}}}."
        )
    if model is not None and model not in models:
        raise unknown_name(model, map(str, models), "coords['model']")
    return {"model": models[0] if model is None else model}


def _shown(collection: PlotCollection, table: pd.DataFrame, selected: xr.Dataset) -> pd.DataFrame:
    """Keep the elements that the plot shows one by one, not pooled with others."""
    data = collection.data
    _, apart = collection.update_aes()

    def shows(variable: Hashable, sel: Mapping[Hashable, Any]) -> bool:
        if variable not in data.data_vars:
            return False
        draws = data[variable]
        # coords={"school": "Choate"} leaves a scalar coordinate in place of the dim.
        usable = (set(draws.dims) & apart) | (set(draws.coords) - set(draws.dims))
        return all(dim in usable and at in draws[dim].values for dim, at in sel.items())

    table = table[list(map(shows, table["variable"], table["sel"]))]
    if table.empty:
        raise ValueError(
            f"plot_collection shows {listing(map(str, data.data_vars))}, but none of the selected "
            f"elements of {listing(map(str, selected.data_vars))} on its own. Check var_names "
            "and coords in both calls."
        )
    return table


def _pick(array: Any, sel: Mapping[Hashable, Any]) -> np.ndarray:
    return array.sel({dim: at for dim, at in sel.items() if dim in array.dims}).values.ravel()


def _forest_rows(canvas: Canvas, table: pd.DataFrame) -> Iterator[tuple[Any, pd.DataFrame]]:
    """Go beneath the element's lowest chain. Rows are 1 apart, and chains and models share 0.4."""
    heights = canvas.collection.get_aes_as_dataset("y")
    drop = 0.12 if "model" in heights.dims else 0.2 if "chain" in heights.dims else 0.3
    y = [_pick(heights[row.variable], row.sel).min() - drop for row in table.itertuples()]
    yield canvas.collection.get_viz("plot", column="forest"), table.assign(y=y)


def _dist_rows(canvas: Canvas, table: pd.DataFrame) -> Iterator[tuple[Any, pd.DataFrame]]:
    """Go beneath the baseline, stacking the elements, and the models, that share a panel."""
    plots, data = canvas.collection.viz["plot"], canvas.collection.data
    panels: dict[int, tuple[Any, list[Hashable]]] = {}
    for row in table.itertuples():
        facets = plots[row.variable] if isinstance(plots, xr.DataTree) else plots
        for target in _pick(facets, row.sel):
            panels.setdefault(id(target), (target, []))[1].append(row.Index)
    models = data["model"].values.tolist() if "model" in data.dims else [None]
    # ArviZ puts the first model's interval lowest.
    above = models[::-1].index(table["sel"].iloc[0].get("model"))
    for target, index in panels.values():
        level = 1 + above * len(index) + np.arange(len(index))
        step = 0.15 * (canvas.native.highest(target) or 1)
        yield target, table.loc[index].assign(y=-step * level)


def _small(mark: Mark) -> Mark:
    return mark._replace(size=0.8 * mark.size)


def _draw(canvas: Canvas, target: Any, table: pd.DataFrame) -> None:
    for verdict, rows in by_verdict(_finite(table, "posterior_error")):
        color, y = VERDICT_MARKS[verdict].color, rows["y"]
        ends = _ends(rows, "posterior_error")
        canvas.segments("link", target, ends, (y, y), color=color, width=1)
        _pairs(canvas, target, "posterior_error", rows, _small(VERDICT_MARKS[verdict]))
    _pairs(canvas, target, "crb", _finite(table, "crb"), CRB_MARK)
    _pairs(canvas, target, "bound", _finite(table, "bound"), BOUND_MARK._replace(size=11))


def _finite(table: pd.DataFrame, name: str) -> pd.DataFrame:
    return table[np.isfinite(table[name])]


def _ends(rows: pd.DataFrame, name: str) -> tuple[pd.Series, pd.Series]:
    return rows["posterior_mean"] - rows[name], rows["posterior_mean"] + rows[name]


def _pairs(canvas: Canvas, target: Any, name: str, rows: pd.DataFrame, mark: Mark) -> None:
    x, y = np.concatenate(_ends(rows, name)), np.tile(rows["y"], 2)
    hover = 2 * rows["tooltip"].tolist() if name == "posterior_error" else ()
    canvas.points(name, target, x, y, mark, hover)
