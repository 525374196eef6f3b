"""A grid of settings: the model and the true values at each, and results joined along it."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_ig.core.calls import building
from pymc_ig.core.errors import listing, unknown_name
from pymc_ig.model.cache import read
from pymc_ig.model.inputs.arguments import as_point, by_name
from pymc_ig.model.inputs.data import with_data
from pymc_ig.model.inputs.points import At
from pymc_ig.studies.storage import Groups

Grid = Mapping[str, Iterable[Any] | Mapping[Any, Any]]
Truth = At | Callable[..., At | None] | None


def read_grid(over: Grid) -> dict[str, dict[Any, Any]]:
    """Return, for each setting, its values by their labels."""
    if not isinstance(over, Mapping) or not over:
        raise TypeError("over= must be a dict of settings to vary, such as {'n': [10, 100]}.")
    grid = {}
    for key, given in by_name(over, "over=").items():
        if isinstance(given, str) or not isinstance(given, Iterable):
            raise TypeError(f"over[{key!r}] must be a list of values, or a dict of named ones.")
        is_array = hasattr(given, "__array__") and np.asarray(given).ndim == 1
        given = np.asarray(given) if is_array else given
        names = list(given)
        if not all(isinstance(name, str | int | float | np.generic) for name in names):
            raise TypeError(
                f"over[{key!r}] holds values that cannot label an axis. Name them, as in "
                "{'narrow': x1, 'wide': x2}."
            )
        values = list(given.values()) if isinstance(given, Mapping) else names
        grid[key] = dict(zip(np.array(names).tolist(), values, strict=True))
        if not names or len(grid[key]) < len(names):
            raise ValueError(f"over[{key!r}] is empty or repeats a value. Give each value once.")
    return grid


def points(grid: Mapping[str, Mapping[Any, Any]]) -> list[dict[str, Any]]:
    """Return every combination of labels."""
    return [dict(zip(grid, labels, strict=True)) for labels in product(*grid.values())]


def describe(point: Mapping[str, Any]) -> str:
    """Word a point of the grid, as in "n = 10, sigma = 2"."""
    return ", ".join(f"{key} = {label}" for key, label in point.items())


def _keywords(function: Any, setting: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings that a function takes; none if it is no function."""
    if not callable(function):
        return {}
    parameters = inspect.signature(function).parameters
    takes_all = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    return {key: value for key, value in setting.items() if takes_all or key in parameters}


def realise(model: Any, at: Truth, setting: Mapping[str, Any]) -> tuple[Any, At | None]:
    """Return the model and `at=` for one setting.

    A setting goes to `model` and `at` if they are functions that take it. Otherwise it names a
    pm.Data to replace in a copy of the model, or a free variable to fix.
    """
    for_model, for_at = _keywords(model, setting), _keywords(at, setting)
    if callable(model) and not hasattr(model, "free_RVs"):
        model = require_returned(model(**for_model))
    else:
        for_model = {}
    truth = as_point(at(**for_at) if callable(at) else at)
    rest = {key: x for key, x in setting.items() if key not in for_model | for_at}
    if not rest:
        return model, truth
    reading = read(model)
    free = [v.name for v in reading.free]
    for key in rest:
        if key not in (*free, *reading.data_vars):
            error = unknown_name(key, [*free, *reading.data_vars], "over=")
            raise ValueError(f"{error} Or pass, as the model, a function with that parameter.")
    data = {key: x for key, x in rest.items() if key not in free}
    fixed = {key: x for key, x in rest.items() if key in free}
    if data:
        model = with_data(model, data)
    if fixed:
        if isinstance(truth, xr.DataTree):
            raise TypeError(f"To vary the true value of {listing(fixed)}, pass at= as a dict.")
        truth = {**(truth or {}), **fixed}
    return model, truth


def require_returned(model: Any) -> Any:
    """Refuse a function that forgot to return its model."""
    if model is None:
        raise TypeError("The function that builds the model returned None. Return the model.")
    return model


@building()
def join(results: Sequence[tuple[Sequence[Any], Groups]], dims: Sequence[str]) -> Groups:
    """Join groups along new leading dims, given each result's labels. Gaps are NaN, or ""."""
    names = dict.fromkeys(name for _, groups in results for name in groups)
    return {name: _join([(at, groups[name]) for at, groups in results], dims) for name in names}


def _join(parts: Sequence[tuple[Sequence[Any], xr.Dataset]], dims: Sequence[str]) -> xr.Dataset:
    if not dims:
        return parts[0][1]
    labels = list(dict.fromkeys(at[0] for at, _ in parts))
    inner = [_join([(at[1:], x) for at, x in parts if at[0] == one], dims[1:]) for one in labels]
    # xarray would sort the union of unequal coords; keep the order of first appearance.
    union: dict[Any, pd.Index] = {}
    for data in inner:
        for dim, index in data.indexes.items():
            same = union.setdefault(dim, index).equals(index)
            union[dim] = union[dim] if same else union[dim].append(index).unique()
    gap = {k: "" if x.dtype.kind in "UO" else np.nan for data in inner for k, x in data.items()}
    inner = [
        data.reindex(
            {d: union[d] for d, index in data.indexes.items() if not index.equals(union[d])},
            fill_value=gap,
        )
        for data in inner
    ]
    along = xr.DataArray(labels, dims=dims[0], name=dims[0])
    return xr.concat(inner, along, data_vars="all", join="exact", fill_value=gap)
