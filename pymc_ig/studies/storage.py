"""The DataTree of a study or a sweep: its format, and reading and writing it."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr

from pymc_ig.core.layout import Layout
from pymc_ig.core.selection import select_coords, select_names
from pymc_ig.core.storable import restored, storable

FORMAT_VERSION = 1
COLUMNS = (
    *("bias", "bias_mcse", "variance", "variance_mcse", "mse", "mse_mcse"),
    *("bound", "bound_mcse", "efficiency", "efficiency_mcse", "verdict"),
)
Groups = dict[str, xr.Dataset]


def free_name(name: str, taken: Collection[Any]) -> str:
    """Return a name for a dim of ours that the model does not use."""
    return free_name(f"{name}_", taken) if name in taken else name


def write_tree(groups: Groups, notes: Sequence[str], **attrs: Any) -> xr.DataTree:
    """Return the tree. Its attributes are strings and numbers, which netCDF can store."""
    attrs |= {"format_version": FORMAT_VERSION, "notes": "\n".join(dict.fromkeys(notes))}
    children = {name: xr.DataTree(storable(data)) for name, data in groups.items()}
    return xr.DataTree(xr.Dataset(attrs=attrs), children=children)


def is_study(tree: Any) -> bool:
    """Say whether this came from `mse_study`, `sweep` or `sample_size`."""
    return isinstance(tree, xr.DataTree) and {"bound", "bound_mcse"} <= set(tree.children)


def swept(tree: xr.DataTree) -> list[str]:
    """Return the dims along which the settings vary."""
    return str(tree.attrs.get("swept", "")).splitlines()


def read_tree(
    tree: xr.DataTree,
    var_names: str | Sequence[str] | None = None,
    filter_vars: Literal["like", "regex"] | None = None,
    coords: Mapping[str, Any] | None = None,
) -> Groups:
    """Return the statistics and the counts of failures, selected as ArviZ selects."""
    if not is_study(tree):
        raise TypeError("Expected the result of ig.mse_study, ig.sweep or ig.sample_size.")
    version = tree.attrs.get("format_version")
    if version != FORMAT_VERSION:
        raise ValueError(
            f"The study has format version {version}, and this release reads version "
            f"{FORMAT_VERSION}. Upgrade pymc_ig, or run the study again."
        )
    names = select_names(restored(tree.children["bound"]), var_names, filter_vars)
    groups = {name: restored(tree.children[name]) for name in COLUMNS if name in tree.children}
    chosen = {name: data[names] for name, data in groups.items()}
    chosen |= {n: restored(tree.children[n]) for n in ("counts", "settings") if n in tree.children}
    return select_coords(chosen, coords, groups)


def summarise(
    tree: xr.DataTree,
    var_names: str | Sequence[str] | None = None,
    filter_vars: Literal["like", "regex"] | None = None,
    coords: Mapping[str, Any] | None = None,
) -> pd.DataFrame:
    """Return a row per setting, estimator and element."""
    groups = read_tree(tree, var_names, filter_vars, coords)
    counts, settings = groups.pop("counts", xr.Dataset()), groups.pop("settings")
    leading = swept(tree) + ([tree.attrs["estimator_dim"]] if "mse" in groups else [])
    grid = {dim: (counts if counts else settings).get_index(dim) for dim in leading}
    element = free_name("element", leading)
    parts = []
    for name, array in groups["bound"].items():
        own = {str(dim): array.get_index(dim) for dim in array.dims if dim not in leading}
        columns = [data[name] for data in groups.values()] + list(counts.values())
        arrays = [x.transpose(*leading, *own).to_numpy() for x in xr.broadcast(*columns)]
        shape = (*map(len, grid.values()), int(np.prod([len(i) for i in own.values()])))
        parts.append((Layout(str(name), own).labels, [x.reshape(shape) for x in arrays]))
    labels = [label for some, _ in parts for label in some]
    if not labels:
        raise ValueError("var_names and coords select no element. Widen the selection.")
    joined = (np.concatenate(x, axis=-1).ravel() for x in zip(*(x for _, x in parts), strict=True))
    index = pd.MultiIndex.from_product([*grid.values(), labels], names=[*leading, element])
    table = pd.DataFrame(dict(zip([*groups, *counts], joined, strict=True)), index)
    absent = table["verdict"] == "" if "verdict" in table else table["bound_mcse"].isna()
    return table[~absent]
