"""A diagnosis as a table with a row per element, and the marks that stand for its columns."""

from collections.abc import Collection, Iterator
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_ig.core.selection import Groups
from pymc_ig.plots.drawing.canvas import Mark
from pymc_ig.plots.drawing.colors import BLUE, GREY, ORANGE, PINK, RED

ALARMS = ("mismatch", "too_narrow")

# In drawing order: alarms go on top.
VERDICT_MARKS = {
    "ok": Mark("circle", BLUE, 8),
    "unchecked": Mark("x", GREY, 8),
    "non_gaussian": Mark("square", ORANGE, 8),
    "mismatch": Mark("diamond", PINK, 10, edge="B1"),
    "too_narrow": Mark("triangle", RED, 12, edge="B1"),
}
BOUND_MARK = Mark("|", "B1", 14)
CRB_MARK = Mark("ring", "B0", 7, edge="B2")


def tabulate(diagnosis: Groups, labeller: Any) -> pd.DataFrame:
    """Flatten the diagnosis. `posterior_error`, `bound` and `crb` are on the root scale."""
    rows = [row for part in diagnosis["verdict"].values() for row in identify(part, labeller)]
    if not rows:
        raise ValueError("var_names and coords select no element. Widen the selection.")
    table = pd.DataFrame(rows, columns=["variable", "name", "sel", "label"])
    for column, data in diagnosis.items():
        table[column] = np.concatenate([part.values.ravel() for part in data.values()])
    roots = np.sqrt(table[["posterior_mse", "bound", "crb"]].clip(lower=0).to_numpy())
    table[["posterior_error", "bound", "crb"]] = roots
    return table


def identify(
    variable: xr.DataArray, labeller: Any, skip: Collection[str] = ()
) -> Iterator[tuple[Any, str, dict, str]]:
    """Yield each element's variable, that variable's label, its coords and its own label."""
    name = str(labeller.var_name_to_str(variable.name) or "")
    dims = [dim for dim in variable.dims if dim not in skip]
    for index in product(*(enumerate(variable[dim].values) for dim in dims)):
        isel = {dim: i for dim, (i, _) in zip(dims, index, strict=True)}
        sel = {dim: coord for dim, (_, coord) in zip(dims, index, strict=True)}
        yield variable.name, name, sel, str(labeller.make_label_flat(variable.name, sel, isel))


def by_verdict(table: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield the verdicts that occur, in drawing order, each with its rows."""
    for verdict in VERDICT_MARKS:
        rows = table[table["verdict"] == verdict]
        if len(rows):
            yield verdict, rows


def tooltips(table: pd.DataFrame) -> list[str]:
    return [
        f"{row.label}: {row.verdict}\n"
        f"√posterior MSE {row.posterior_error:.3g}, √bound {row.bound:.3g}\n"
        f"efficiency {row.efficiency:.3g}, MCSE {row.mcse:.2g}\n{row.reason}".strip()
        for row in table.itertuples()
    ]
