"""Colours for series, and scales that turn matrix entries into shades between -1 and 1."""

from typing import NamedTuple

import numpy as np

from pymc_ig.plots.drawing.axes import number

# Okabe and Ito's colours.
SERIES = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#8C8C8C")
BLUE, RED, GREEN, PINK, ORANGE, _, GREY = SERIES

# Blue to red through a grey that differs from the background, which stands for exact zero.
PALETTE = ("#08306b", "#2f79b5", "#92c5de", "#ececec", "#f4a582", "#c43c39", "#67001f")


class Heatmap(NamedTuple):
    """A square image with row 0 on top, and its colour bar. NaN shades are left blank."""

    values: np.ndarray
    shades: np.ndarray
    ticks: list[float]
    labels: list[str]
    title: str


def linear(values: np.ndarray, title: str) -> Heatmap:
    """Shade values between -1 and 1 as they are."""
    ticks = [-1, -0.5, 0, 0.5, 1]
    shades = np.where(values == 0, np.nan, values.clip(-1, 1))
    return Heatmap(values, shades, ticks, [number(tick) for tick in ticks], title)


def signed_log(values: np.ndarray, title: str) -> Heatmap:
    """Shade by sign and order of magnitude."""
    low, high = _decades(values)
    stride = -(-(high - low) // 4)
    marked = 10.0 ** np.arange(high, low - 1, -stride)[::-1]
    top = high
    if np.isinf(values).any():
        marked, top = np.r_[marked, np.inf], high + stride

    def shade(entries: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore"):
            power = np.log10(np.abs(entries)).clip(low, top)
        return np.sign(entries) * np.interp(power, [low, top], [0.12, 1])

    marked = np.r_[-marked[::-1], 0, marked]
    shades = np.where(values == 0, np.nan, shade(values))
    return Heatmap(values, shades, shade(marked).tolist(), [number(v) for v in marked], title)


def _decades(values: np.ndarray) -> tuple[int, int]:
    """Span the entries, but not the rounding noise far below the smallest diagonal one."""
    size = np.where(np.isfinite(values), np.abs(values), 0)
    if not size.any():
        return 0, 1
    diagonal = size.diagonal()[size.diagonal() > 0]
    least = max(size[size > 0].min(), diagonal.min() / 1e3 if diagonal.size else 0)
    low = int(np.floor(np.log10(least)))
    return low, max(int(np.ceil(np.log10(size.max()))), low + 1)
