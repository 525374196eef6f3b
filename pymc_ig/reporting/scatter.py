"""The report's scatter plot of bound against posterior MSE, as positions for an SVG."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from pymc_ig.plots.elements import VERDICT_MARKS

SIDE = 340  # pixels
_MOST_NAMED = 100  # elements, up to which each has its own point and tooltip
_GRID = 3  # pixels to which more are rounded, so that the page does not grow with the model
_MOST_LABELS = 12  # variables that are named beside their points


class Scatter(NamedTuple):
    """What the plot draws. Positions are in pixels, from the lower left corner."""

    ticks: list[tuple[int, int]]  # position and power of ten
    half: int  # how far below the diagonal an efficiency of ½ lies
    points: dict[str, list[tuple[int, int, str]]]  # by verdict: x, y and a tooltip
    labels: list[tuple[int, int, str]]
    left_out: int


def colour(verdict: str) -> str:
    return VERDICT_MARKS[verdict].color


def arrange(elements: pd.DataFrame) -> Scatter | None:
    """Place the elements that have a bound. Those that would cover each other are drawn once."""
    values = elements[["posterior_mse", "bound"]]
    shown = elements[(np.isfinite(values) & (values > 0)).all(axis=1)]
    if shown.empty:
        return None
    logs = np.log10(shown[["posterior_mse", "bound"]].to_numpy())
    low, high = int(np.floor(logs.min() - 0.1)), int(np.ceil(logs.max() + 0.1))
    decade, named = SIDE / (high - low), len(shown) <= _MOST_NAMED
    grid = 1 if named else _GRID
    x, y = (grid * np.round((logs - low) * decade / grid)).astype(int).T
    placed = shown.assign(x=x, y=y, tip=shown.index if named else "")
    points = {}
    for verdict in VERDICT_MARKS:
        rows = placed.loc[placed["verdict"] == verdict, ["x", "y", "tip"]].drop_duplicates()
        if len(rows):
            points[verdict] = list(rows.itertuples(index=False, name=None))
    powers = range(low, high + 1, -(-(high - low) // 6))
    ticks = [(round((power - low) * decade), power) for power in powers]
    half = round(decade * np.log10(2))
    return Scatter(ticks, half, points, _labels(placed), len(elements) - len(shown))


def _labels(placed: pd.DataFrame) -> list[tuple[int, int, str]]:
    """Name each variable beside its middle element, where there is room. Alarms go first."""
    labels: list[tuple[int, int, str]] = []
    usual = placed.assign(ok=placed["verdict"] == "ok").sort_values(["ok", "x"])
    for name, rows in usual.groupby("variable", sort=False):
        x, y = rows[["x", "y"]].iloc[len(rows) // 2]
        if len(labels) < _MOST_LABELS and all(abs(y - other) > 12 for _, other, _ in labels):
            labels.append((x, y, name))
    return labels
