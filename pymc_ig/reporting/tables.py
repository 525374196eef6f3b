"""The report's tables as text, shortened to a length that can be read."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pymc_ig.core.errors import listing
from pymc_ig.diagnostics.storage import VERDICTS
from pymc_ig.multilevel.hierarchy import Hierarchy

MOST_ROWS = 25  # of a table that is shown whole: about a screen
FEW_ROWS = 10  # of a table that shows only the extremes
EMPTY = "–"
_SEVERITY = {"too_narrow": 0, "mismatch": 1, "non_gaussian": 2, "ok": 3, "unchecked": 4}
_CRITERIA = [  # heading, column, column of its error
    ("LOO (elpd)", "elpd", "se"),
    ("LOO less the best", "elpd_diff", "dse"),
    ("Stacking weight", "weight", None),
    ("Log evidence", "log_evidence", "log_evidence_mcse"),
    ("Laplace evidence (approximate) *", "laplace_evidence", None),
    ("ELBO", "elbo", "elbo_mcse"),
    ("Gap from ELBO to evidence", "elbo_gap", "elbo_gap_mcse"),
    ("BIC *", "bic", None),
    ("Takeuchi's criterion *", "tic", None),
    ("Effective parameters *", "p_eff", None),
    ("Effective parameters by LOO", "p", None),
]


class Cell(NamedTuple):
    """A cell of a table. `share` draws a bar behind the text, and `verdict` a dot before it."""

    text: str
    share: float | None = None
    verdict: str = ""


class Table(NamedTuple):
    """A table for the template. Each row is its heading and its cells."""

    caption: str
    headings: Sequence[str]
    rows: list[tuple[str, list[Cell]]]


def number(x: float, error: float = np.nan) -> str:
    """Round to three digits, or to the second digit of the error, which shows as 0.001 or more."""
    if not np.isfinite(x):
        return EMPTY if np.isnan(x) else "∞" if x > 0 else "−∞"
    if 0 < error < np.inf:
        places = int(np.clip(1 - np.floor(np.log10(error)), 0, 3))
        text = f"{x:z,.{places}f} ± {max(error, 0.001):,.{places}f}"
    else:
        text = f"{x:,.1f}" if 100 <= abs(x) < 1e7 else f"{x:z#.3g}" if x else "0"
    return text.replace("-", "−")


def share(x: float) -> Cell:
    """Return a fraction as a percentage with a bar."""
    return Cell(EMPTY) if np.isnan(x) else Cell(f"{x:z.0%}", float(np.clip(x, 0, 1)))


def comparison(table: pd.DataFrame) -> Table:
    """Return a row per criterion that some model has, and a column per model."""
    rows = [
        (heading, [_criterion(row, x, error) for _, row in table.iterrows()])
        for heading, x, error in _CRITERIA
        if table[x].notna().any() and (len(table) > 1 or x not in ("elpd_diff", "weight"))
    ]
    if table["marginalized"].any():
        names = [Cell(x or EMPTY) for x in table["marginalized"]]
        rows.append(("Integrated out of the rows marked *", names))
    else:
        rows = [(heading.removesuffix(" *"), cells) for heading, cells in rows]
    return Table("", ["", *map(str, table.index)], rows)


def _criterion(row: pd.Series, column: str, error: str | None) -> Cell:
    x = row[column]
    return share(x) if column == "weight" else Cell(number(x, row.get(error, np.nan)))


def comparison_notes(table: pd.DataFrame) -> list[tuple[str, str]]:
    """Return what qualifies the figures, and why cells are empty, each with its models."""
    shown = {x: heading.removesuffix(" *") for heading, x, _ in _CRITERIA}
    notes = []
    for name in table.index:
        reasons = [(why, shown[x]) for x, why in table.attrs["reasons"][name].items() if x in shown]
        said = [f"{listing(headings, 9)}: {why}" for why, headings in _gathered(reasons).items()]
        notes += [(note, str(name)) for note in said + table.attrs["notes"][name]]
    return [(listing(names) if len(table) > 1 else "", x) for x, names in _gathered(notes).items()]


def _gathered(pairs: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for key, item in pairs:
        groups.setdefault(key, []).append(item)
    return groups


def _worst_first(elements: pd.DataFrame) -> pd.DataFrame:
    distance = -abs(np.log(elements["efficiency"].clip(lower=1e-300)))
    return elements.iloc[np.lexsort((distance, elements["verdict"].map(_SEVERITY)))]


def diagnosis(elements: pd.DataFrame) -> list[Table]:
    """Return every element; or a row per variable, and the elements that most need a look."""
    if len(elements) <= MOST_ROWS:
        return [_by_element(elements, "")]
    worst = _worst_first(elements)
    names = worst["variable"].unique()
    some = elements[elements["variable"].isin(names[:MOST_ROWS])]
    caption = "By variable: the median over its elements"
    if len(names) > MOST_ROWS:
        caption += f". The {MOST_ROWS} of {len(names):,} variables that most need a look"
    rows = [(str(name), _variable(part)) for name, part in some.groupby("variable", sort=False)]
    headings = ["Elements", "Posterior MSE", "Bound", "Efficiency", "Data's share", "Verdicts"]
    return [
        Table(caption, ["", *headings], rows),
        _by_element(
            worst[:FEW_ROWS], f"The {FEW_ROWS} of {len(elements):,} elements that most need a look"
        ),
    ]


def _variable(part: pd.DataFrame) -> list[Cell]:
    middle = part[["posterior_mse", "bound", "efficiency", "mcse", "data_share"]].median()
    counts = part["verdict"].value_counts()
    said = [f"{counts[v]:,} {v}" if len(counts) > 1 else v for v in VERDICTS if v in counts]
    return [
        Cell(f"{len(part):,}"),
        *_figures(middle),
        Cell(", ".join(said), verdict=min(counts.index, key=_SEVERITY.__getitem__)),
    ]


def _figures(row: Any) -> list[Cell]:
    return [
        Cell(number(row["posterior_mse"])),
        Cell(number(row["bound"])),
        Cell(number(row["efficiency"], row["mcse"])),
        share(row["data_share"]),
    ]


def _by_element(elements: pd.DataFrame, caption: str) -> Table:
    rows = [
        (str(label), [Cell(number(row["mean"])), *_figures(row), Cell(v, verdict=v)])
        for (label, row), v in zip(elements.iterrows(), elements["verdict"], strict=True)
    ]
    headings = ["Mean", "Posterior MSE", "Bound", "Efficiency", "Data's share", "Verdict"]
    return Table(caption, ["", *headings], rows)


def diagnosis_notes(elements: pd.DataFrame) -> list[tuple[str, str]]:
    """Return the weightiest reasons for verdicts and for empty cells, each with its elements."""
    worst = _worst_first(elements)
    told = (worst["verdict"] != "ok") | worst["data_share"].isna()
    reasons = _gathered(zip(worst["reason"][told], worst.index[told], strict=True))
    return [(listing(labels, 4), why) for why, labels in reasons.items() if why][:5]


def hierarchy(result: Hierarchy) -> list[Table]:
    """Return the levels, the groups at the extremes of pooling, and the largest factors."""
    levels = [
        (
            str(name),
            [
                Cell(f"{row['groups']:,}"),
                share(row["data_share"]),
                share(row["pooling"]),
                Cell(number(row["effective_parameters"])),
                Cell(row["form"]),
                Cell(row["suits"]),
            ],
        )
        for name, row in result.levels[:MOST_ROWS].iterrows()
    ]
    headings = ["Groups", "From own data", "Pooling", "Effective parameters", "Written", "Suits"]
    groups, caption = result.groups.sort_values("data_share", kind="stable"), "Groups"
    if len(groups) > FEW_ROWS:
        caption = f"The most and the least pooled of {len(groups):,} elements"
        groups = groups.iloc[np.r_[: FEW_ROWS // 2, -FEW_ROWS // 2 : 0]]
    shares = ["data_share", "prior_share", "pooling"]
    factors = result.factors.sort_values("parameters", ascending=False)[:FEW_ROWS]
    tables = [
        Table(_caption("Levels", len(levels), len(result.levels)), ["", *headings], levels),
        Table(
            caption,
            ["", "From own data", "From the level above", "Pooling"],
            [(str(label), list(map(share, row[shares]))) for label, row in groups.iterrows()],
        ),
        Table(
            _caption("Factors", len(factors), len(result.factors)),
            ["", "Role", "Parameters that it determines"],
            [(str(k), [Cell(role), Cell(f"{n:z,.2f}")]) for k, role, n in factors.itertuples()],
        ),
    ]
    return [table for table in tables if table.rows]


def _caption(what: str, shown: int, total: int) -> str:
    return what if shown == total else f"{what}: {shown} of {total:,}"
