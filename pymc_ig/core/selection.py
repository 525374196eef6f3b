"""Select variables and elements of a stored result, as `var_names=` and `coords=` ask."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr

from pymc_ig.core.errors import unknown_name
from pymc_ig.core.layout import listed
from pymc_ig.core.storable import as_stored

Groups = dict[str, xr.Dataset]  # by column, a Dataset with the model's variables


def select_coords(groups: Groups, coords: Mapping[str, Any] | None, whole: Groups) -> Groups:
    """Select labels in each group that has their dim. `whole` holds every variable."""
    indexes = {str(dim): data.get_index(dim) for data in whole.values() for dim in data.dims}
    chosen = {}
    for dim, given in (coords or {}).items():
        if dim not in indexes:
            raise unknown_name(dim, indexes, "coords")
        chosen[dim] = as_stored(given, indexes[dim])
        if isinstance(given, slice):
            continue
        for label in np.asarray(chosen[dim], object).tolist():
            is_label = pd.api.types.is_scalar(label) and not isinstance(label, bool)
            if is_label and label not in indexes[dim]:
                raise unknown_name(label, map(str, indexes[dim]), f"coords[{dim!r}]")
    return {
        name: data.sel({dim: labels for dim, labels in chosen.items() if dim in data.dims})
        for name, data in groups.items()
    }


def select_names(
    data: xr.Dataset,
    var_names: str | Sequence[str] | None,
    filter_vars: Literal["like", "regex"] | None,
) -> list[str]:
    """Return the variables that ArviZ's `var_names` and `filter_vars` select."""
    known = [str(name) for name in data.data_vars]
    if var_names is None:
        return known
    from arviz_base.utils import _var_names

    names = listed(var_names, "var_names")
    for name in names:
        if filter_vars is None and name not in known and name.removeprefix("~") not in known:
            raise unknown_name(name, known, "var_names")
    return list(map(str, _var_names(names, data, filter_vars) or ()))
