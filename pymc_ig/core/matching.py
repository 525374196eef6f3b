"""Match a Series, DataFrame or DataArray to a variable's elements by label, or refuse it."""

from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from itertools import permutations
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_ig.core.errors import listing
from pymc_ig.core.layout import Layout


class LabelError(ValueError):
    """The labels of a value are not those of its variable."""


def as_frame(table: Any) -> Any:
    """Return a polars or Arrow table, or a record array, as a DataFrame; anything else as it is."""
    if isinstance(table, pd.DataFrame | pd.Series | xr.DataArray | Mapping):
        return table
    if isinstance(table, np.ndarray):
        names = table.dtype.names
    else:
        names = getattr(table, "column_names", None) or getattr(table, "columns", None)
    if names is None:
        return table
    return pd.DataFrame({name: np.asarray(table[name]) for name in names})


def is_labelled(value: Any) -> bool:
    """Say whether `aligned` reads this value by label."""
    return isinstance(as_frame(value), Mapping | pd.Series | pd.DataFrame | xr.DataArray)


def aligned(
    layout: Layout, value: Any, what: str, subset: bool = False, leading: bool = False
) -> Any:
    """Return a labelled value as an array in the layout's order, and any other value as it is.

    `what` names the value in a refusal. With `subset`, labels that the layout lacks are dropped.
    With `leading`, the value may have one more dim, which comes first in the result.
    """
    if not is_labelled(value):
        return value
    value = pd.Series(value) if isinstance(value, Mapping) else as_frame(value)
    if not value.ndim or (not layout.dims and value.size == 1):
        return value.to_numpy().reshape(())
    with _naming(what):
        return _matched(layout, value, subset, leading)


def _matched(layout: Layout, value: Any, subset: bool, leading: bool) -> np.ndarray:
    if isinstance(value, pd.Series) and _has_element_labels(layout, value):
        places = positions(pd.Index(layout.labels), value.index, layout.name, subset)
        return value.to_numpy()[places].reshape(layout.shape)
    array = _as_data_array(layout, value)
    if not 0 <= array.ndim - len(layout.dims) <= leading:
        raise LabelError(
            f"It has shape {array.shape}, and the variable has shape {layout.shape}, with the "
            f"dims {listing(layout.dims)}."
        )
    return in_order(layout, array, subset).to_numpy()


def aligned_data(layout: Layout, value: Any, what: str, new_rows: bool = False) -> Any:
    """Return new values for a model's data, by label along each dim that both sides label.

    A dim that either side only numbers, or that changes length, holds new rows. So does the first,
    with `new_rows`.
    """
    value = as_frame(value)
    if not isinstance(value, pd.Series | pd.DataFrame | xr.DataArray):
        return value
    array = _as_data_array(layout, value)
    if array.ndim < len(layout.dims):
        return array.to_numpy()
    for dim, ours in paired_labels(layout, array).items():
        theirs = array.get_index(dim)
        is_new = len(ours) != len(theirs) or (new_rows and dim == array.dims[0])
        if is_new or is_numbering(ours) or is_numbering(theirs):
            array = unlabelled(array, dim)
    with _naming(what):
        return in_order(layout, array).to_numpy()


@contextmanager
def _naming(what: str) -> Iterator[None]:
    try:
        yield
    except LabelError as error:
        raise LabelError(
            f"{what} does not match the variable. {error} Use the model's coords, or a plain "
            "array in their order."
        ) from None


def paired_labels(layout: Layout, array: xr.DataArray) -> dict[Hashable, pd.Index]:
    """Return the layout's labels for each of an array's last dims: by name, or else by place."""
    own = zip(array.dims[array.ndim - len(layout.dims) :], layout.coords.values(), strict=True)
    return {dim: layout.coords.get(str(dim), labels) for dim, labels in own}


def is_numbering(labels: pd.Index) -> bool:
    """Say whether labels are 0, 1, 2 and so on, as pandas and ArviZ fill in for missing ones."""
    return labels.equals(pd.RangeIndex(len(labels)))


def unlabelled(array: xr.DataArray, dim: Hashable) -> xr.DataArray:
    """Drop the labels of one dim."""
    return array.drop_vars([name for name, x in array.coords.items() if dim in x.dims])


def in_order(layout: Layout, array: xr.DataArray, subset: bool = False) -> xr.DataArray:
    """Sort an array's last dims, and the labels along them, as the layout's are.

    Dims are paired by name. Those with other names are paired so that their labels match.
    """
    if set(layout.dims) <= set(array.dims):
        array = array.transpose(..., *layout.dims)
    own = array.dims[array.ndim - len(layout.dims) :]
    unpaired = [dim for dim in layout.dims if dim not in own]
    refusals = []
    for others in permutations(dim for dim in own if dim not in layout.dims):
        partners = dict(zip(unpaired, others, strict=True))
        pairs = {partners.get(dim, dim): dim for dim in layout.dims}
        try:
            places = {
                theirs: positions(layout.coords[ours], array.indexes[theirs], ours, subset)
                for theirs, ours in pairs.items()
                if theirs in array.indexes
            }
        except LabelError as error:
            refusals.append(error)
        else:
            return array.isel(places).transpose(..., *pairs)
    raise refusals[0]


def positions(
    wanted: pd.Index, given: pd.Index, dim: str, subset: bool = False
) -> np.ndarray | slice:
    """Return where each wanted label is among the given: as it is, or else as text."""
    if given.equals(wanted):
        return slice(None)
    refusals = []
    for form in _objects, _texts, _short_texts, _stored_texts:
        ours, theirs = form(wanted), form(given)
        if theirs.equals(ours):
            return slice(None)
        if not (ours.is_unique and theirs.is_unique):
            repeated = ours[ours.duplicated()].append(theirs[theirs.duplicated()])
            refusals.append(f"The labels of {dim!r} repeat {repeated[0]!r}.")
            continue
        places = theirs.get_indexer(ours)
        if (places >= 0).all() and (subset or len(ours) == len(theirs)):
            return places
        refusals.append(_mismatch(ours, theirs, dim))
    raise LabelError(refusals[0])


def _mismatch(ours: pd.Index, theirs: pd.Index, dim: str) -> str:
    differences = {"missing": ours[~ours.isin(theirs)], "unknown": theirs[~theirs.isin(ours)]}
    parts = [f"{kind}: {listing(map(repr, x), 4)}" for kind, x in differences.items() if len(x)]
    return f"The labels of {dim!r} differ from the model's ({'; '.join(parts)})."


def _objects(index: pd.Index) -> pd.Index:
    return pd.Index(index.to_flat_index().astype(object), dtype=object, tupleize_cols=False)


def _texts(index: pd.Index | np.ndarray) -> pd.Index:
    return pd.Index(list(map(str, index)), dtype=object)


def _short_texts(index: pd.Index) -> pd.Index:
    """Return labels as pandas prints them: a date has no time of day."""
    return _objects(pd.Index(list(index), tupleize_cols=False).astype(str))


def _stored_texts(index: pd.Index) -> pd.Index:
    """Return labels as a file holds them: a date is NumPy's text, and a missing label is empty."""
    flat = index.to_flat_index()
    return _texts(flat.to_numpy()).where(flat.notna(), "")


def _has_element_labels(layout: Layout, series: pd.Series) -> bool:
    """Say whether a Series has labels such as `b[0]`, as a column of `az.summary` has."""
    return not series.empty and str(series.index[0]).startswith(f"{layout.name}[")


def _as_data_array(layout: Layout, value: Any) -> xr.DataArray:
    """Give a value a dim for each axis, and an index wherever it has labels."""
    if isinstance(value, xr.DataArray):
        for name, labels in value.coords.items():
            if name in layout.dims and labels.ndim == 1 and labels.dims[0] not in layout.dims:
                value = value.swap_dims({labels.dims[0]: name})
        return value
    if value.ndim == 1 and value.index.nlevels == len(layout.dims) > 1:
        combinations = np.prod(value.index.remove_unused_levels().levshape)
        if not value.index.is_unique or value.size < combinations:
            raise LabelError("It repeats or lacks a combination of labels.")
        return xr.DataArray.from_series(value)
    names = [axis.name for axis in value.axes]
    dims = [
        name if name in layout.dims and names.count(name) == 1 else f"axis {i}"
        for i, name in enumerate(names)
    ]
    coords = {dim: (dim, axis.to_flat_index()) for dim, axis in zip(dims, value.axes, strict=True)}
    return xr.DataArray(value.to_numpy(), coords, dims)
