"""Datasets that netCDF and zarr can store, and that come back with the same rows."""

import json
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

# Attributes that hold what a file forgets
_ORDER = "variable_order"  # zarr sorts variables
_UNIT = "time_unit"  # dates are read in nanoseconds


def storable(data: xr.Dataset) -> xr.Dataset:
    """Return the data ready to store. Labels for which a file has no type become text."""
    coords = {}
    for dim, index in data.indexes.items():
        if _is_plain_time(index):
            coords[dim] = (dim, index.to_numpy(), {_UNIT: index.unit})
        elif not (_is_number(index) or _is_text(index)):
            coords[dim] = (dim, np.array(list(map(str, index.to_numpy())), str), {})
    return data.assign_coords(coords).assign_attrs({_ORDER: json.dumps(list(data.data_vars))})


def restored(group: xr.DataTree) -> xr.Dataset:
    """Return a group as it was before it was stored: the order of variables, and their types."""
    data = group.to_dataset()
    for dim, index in data.indexes.items():
        if _UNIT in data[dim].attrs and _is_plain_time(index):
            data = data.assign_coords({dim: index.as_unit(data[dim].attrs[_UNIT])})
    data = data.assign({name: x.astype(object) for name, x in data.items() if x.dtype.kind == "T"})
    order = [name for name in json.loads(data.attrs.get(_ORDER, "[]")) if name in data]
    return data[list(dict.fromkeys([*order, *data.data_vars]))].assign_coords(data.coords)


def as_stored(labels: Any, index: pd.Index) -> Any:
    """Return the model's labels, or their text, in the form that selects from a stored index.

    A single label becomes a list, so that its dim is kept.
    """
    if isinstance(labels, slice):
        return labels
    is_one_tuple = isinstance(labels, tuple) and _is_text(index) and str(labels) in index
    if is_one_tuple or not pd.api.types.is_list_like(labels):
        labels = [labels]
    if isinstance(labels, xr.DataArray):
        labels = labels.to_numpy()
    if index.dtype == bool:  # xarray would take such labels for a mask
        return index.isin(labels)
    is_mask = all(isinstance(label, bool | np.bool_) for label in labels)
    return list(map(str, labels)) if _is_text(index) and not is_mask else labels


def _is_number(index: pd.Index) -> bool:
    return isinstance(index.dtype, np.dtype) and index.dtype.kind in "biuf"


def _is_text(index: pd.Index) -> bool:
    return index.inferred_type == "string" and not index.hasnans and not index.empty


def _is_plain_time(index: pd.Index) -> bool:
    """Say whether these are durations, or dates with no time zone, that nanoseconds can count."""
    if not (isinstance(index.dtype, np.dtype) and index.dtype.kind in "mM"):
        return False
    limits = pd.Timestamp if index.dtype.kind == "M" else pd.Timedelta
    return bool(limits.min <= index.min() and index.max() <= limits.max)
