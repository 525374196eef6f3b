"""One parser for each argument that the public calls share: names, draws and points."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import pandas as pd
import xarray as xr

from pymc_ig.core.errors import unknown_name
from pymc_ig.core.layout import listed
from pymc_ig.model.reading import Reading


def by_name(given: Mapping[Any, Any], where: str) -> dict[Any, Any]:
    """Return a dict in which a model's variable, as a key, has given way to its name."""
    named = {}
    for key, value in given.items():
        name = listed(key, where)[0] if hasattr(key, "owner") else key
        if name in named:
            raise ValueError(f"{where} has {name!r} twice. Give it once.")
        named[name] = value
    return named


def known_names(reading: Reading) -> list[str]:
    """Return the names of the model's free variables, marginalised or not, and Deterministics."""
    return [*(v.name for v in reading.native.free), *reading.deterministics]


def selected(var_names: Any, default: Iterable[str], known: Collection[str]) -> list[str]:
    """Return the names that `var_names` selects. As in ArviZ, "~name" leaves one out."""
    names = listed(var_names, "var_names")
    negated = [name for name in names if name.startswith("~") and name not in known]
    for name in negated:
        if name[1:] not in known:
            raise unknown_name(name[1:], known, "var_names")
    wanted = [name for name in names if name not in negated] or default
    kept = [name for name in dict.fromkeys(wanted) if f"~{name}" not in negated]
    if negated and not kept:
        raise ValueError("var_names leaves out every variable. Keep at least one.")
    return kept


def as_fit(given: Any) -> Any:
    """Return a group of draws, such as `idata.posterior`, as a DataTree with that posterior.

    Anything else is returned as it is.
    """
    if isinstance(given, xr.DataTree):
        if given.children:
            return given
        if given.name == "posterior" and given.parent is not None:
            return given.parent
        given = given.to_dataset() if given.has_data else given
    if not isinstance(given, xr.Dataset):
        return given
    if "sample" in given.dims and "draw" in given.coords:  # stacked, as by az.extract
        given = given.drop_vars(["sample", "chain", "draw"], errors="ignore").rename(sample="draw")
    if "draw" not in given.dims:
        return given
    posterior = given if "chain" in given.dims else given.expand_dims("chain")
    return xr.DataTree.from_dict({"posterior": posterior})


def as_point(at: Any, where: str = "at=") -> Any:
    """Return `at=` or `start=` as a fitted DataTree, or as a dict by name.

    What can be neither is returned as it is, for the caller to say what it takes.
    """
    at = as_fit(at)
    if isinstance(at, xr.DataTree):
        return at
    if isinstance(at, pd.Series):
        return _by_variable(at)
    at = getattr(at, "point", at) if not isinstance(at, Mapping) else at  # an Estimate has one
    return by_name(at, where) if isinstance(at, Mapping) else at


def _by_variable(elements: pd.Series) -> dict[str, Any]:
    """Split a Series with labels such as `mu` and `b[0]`, as `az.summary` gives, by variable."""
    names = [str(label).partition("[")[0] for label in elements.index]
    return {
        str(name): part.iloc[0] if list(part.index) == [name] else part
        for name, part in elements.groupby(pd.Index(names), sort=False)
    }
