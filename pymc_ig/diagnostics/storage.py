"""The DataTree group `information`: its format, and reading and writing it."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import xarray as xr

from pymc_ig.core.selection import Groups, select_coords, select_names
from pymc_ig.core.storable import restored, storable
from pymc_ig.model.inputs.arguments import as_fit

FORMAT_VERSION = 1
VERDICTS = ("ok", "non_gaussian", "mismatch", "too_narrow", "unchecked")


def write_group(idata: xr.DataTree, diagnosis: Groups) -> None:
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
) -> Groups:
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
