"""The DataTree group `information`: its format, and reading and writing it."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr

from pymc_ig.errors import unknown_name
from pymc_ig.model.arguments import as_fit
from pymc_ig.model.layout import listed
from pymc_ig.model.storable import as_stored, restored, storable

FORMAT_VERSION = 1
VERDICTS = ("ok", "non_gaussian", "mismatch", "too_narrow", "unchecked")


Diagnosis = dict[str, xr.Dataset]  # by column, a Dataset with the model's variables


def write_group(idata: xr.DataTree, diagnosis: Diagnosis) -> None:
    """Store the diagnosis in `idata`, in place of any earlier one."""
    idata["information"] = xr.DataTree(
        xr.Dataset(attrs={"format_version": FORMAT_VERSION}),
        children={column: xr.DataTree(storable(data)) for column, data in diagnosis.items()},
    )


def read_group(
    idata: xr.DataTree,
    var_names: str | Sequence[str] | None = None,
    filter_vars: Literal["like", "regex"] | None = None,
    coords: Mapping[str, Any] | None = None,
) -> Diagnosis:
    """Return the stored diagnosis, selected as ArviZ selects."""
    idata = as_fit(idata)
    if not isinstance(idata, xr.DataTree):
        raise TypeError(
            f"Expected the result of ig.diagnose or of a study, got {type(idata).__name__}. The "
            "table of an Information is .crb().summary(); that of a Bound or an Estimate, "
            ".summary()."
        )
    if "information" not in idata.children:
        raise ValueError("There is no group 'information'. Call ig.diagnose(idata, model) first.")
    group = idata["information"]
    version = group.attrs.get("format_version")
    if version != FORMAT_VERSION:
        raise ValueError(
            f"The group 'information' has format version {version}, and this release reads "
            f"version {FORMAT_VERSION}. Upgrade pymc_ig, or call ig.diagnose again."
        )
    parts = {column: restored(node) for column, node in group.children.items()}
    names = select_names(parts["verdict"], var_names, filter_vars)
    return select_coords({column: part[names] for column, part in parts.items()}, coords, parts)


def select_coords(
    groups: Diagnosis, coords: Mapping[str, Any] | None, whole: Diagnosis
) -> Diagnosis:
    """Select labels in each group that has their dim. `whole` holds every variable."""
    indexes = {str(dim): data.get_index(dim) for data in whole.values() for dim in data.dims}
    chosen = {}
    for dim, given in (coords or {}).items():
        if dim not in indexes:
            raise unknown_name(dim, indexes, "coords")
        chosen[dim] = as_stored(given, indexes[dim])
        for label in [] if isinstance(given, slice) else np.asarray(chosen[dim], object).tolist():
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
    for name in names if filter_vars is None else ():
        if name not in known and name.removeprefix("~") not in known:
            raise unknown_name(name, known, "var_names")
    return list(map(str, _var_names(names, data, filter_vars) or ()))
