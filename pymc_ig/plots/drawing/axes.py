"""Where values, elements and their labels go on an axis."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

CHAR_WIDTH = 7.5  # pixels, on average
LINE_HEIGHT = 17  # pixels
MOST_SEPARATED = 50  # with more variables, lines between them would hide the data
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


@dataclass(frozen=True)
class Axis:
    """Limits, ticks and title. Without `labels` the ticks are bare."""

    limits: tuple[float, float]
    ticks: Sequence[float] = ()
    labels: Sequence[str] = ()
    title: str = ""
    log: bool = False
    grid: bool = False
    rotation: int = 0


class LogScale:
    """A log axis with a labelled slot beyond its ends for each kind of value it cannot hold.

    It spans `cover`, and those of `values` that lie `within` the given limits.
    """

    def __init__(
        self,
        values: np.ndarray,
        within: tuple[float, float] = (0, np.inf),
        cover: Sequence[float] = (),
    ) -> None:
        self._within = within
        below, above, missing = self._off_scale(values)
        held = np.log10(np.r_[values[~(below | above | missing)], cover])
        low, high = (held.min(), held.max()) if held.size else (0.0, 0.0)
        pad = max(0.04 * (high - low), (0.5 - (high - low)) / 2)
        self.low, self.high = 10 ** (low - pad), 10 ** (high + pad)
        self._step = (self.high / self.low) ** 0.13  # a slot is this part of the axis from its end
        self._below = self.low / self._step
        self._above = self.high * self._step
        self._missing = self._below / self._step if below.any() else self._below
        self._slots = {}
        if missing.any():
            self._slots[self._missing] = "n/a"
        if below.any():
            self._slots[self._below] = f"<{number(within[0])}" if values[below].any() else "0"
        if above.any():
            finite = np.isfinite(values[above]).any()
            self._slots[self._above] = f">{number(within[1])}" if finite else "∞"

    def _off_scale(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        least, most = self._within
        return (
            (values <= 0) | (values < least),
            np.isinf(values) | (values > most),
            np.isnan(values),
        )

    def place(self, values: np.ndarray) -> np.ndarray:
        """Return where the values are drawn."""
        return np.select(self._off_scale(values), [self._below, self._above, self._missing], values)

    def axis(self, title: str) -> Axis:
        ticks = {tick: number(tick) for tick in _log_ticks(self.low, self.high)} | self._slots
        margin = self._step**0.5
        low = min([self.low, *(slot / margin for slot in self._slots)])
        high = max([self.high, *(slot * margin for slot in self._slots)])
        at = sorted(ticks)
        return Axis((low, high), at, [ticks[tick] for tick in at], title, log=True, grid=True)


def linear_axis(low: float, high: float, title: str, most: float = 7) -> Axis:
    """Return an axis with round ticks, which divide it into about `most` steps or fewer."""
    power = 10 ** np.floor(np.log10((high - low) / most))
    step = next(d * power for d in (1, 2, 5, 10) if (high - low) / (d * power) <= most)
    ticks = np.arange(np.ceil(low / step), np.floor(high / step) + 1) * step + 0.0  # no −0
    labels = [f"{tick:,.10g}".replace("-", "−") for tick in ticks]
    return Axis((low, high), ticks.tolist(), labels, title, grid=True)


def _log_ticks(low: float, high: float, most: int = 7) -> list[float]:
    powers = range(int(np.floor(np.log10(low))), int(np.ceil(np.log10(high))) + 1)
    for digits in ((1, 2, 3, 5), (1, 2, 5), (1, 3), (1,)):
        ticks = [float(f"{digit}e{power}") for power in powers for digit in digits]
        ticks = [tick for tick in ticks if low <= tick <= high]
        if len(ticks) <= most:
            return ticks
    stride = -(-len(ticks) // most)
    return [tick for tick in ticks if round(np.log10(tick)) % stride == 0]


def number(value: float) -> str:
    """Format to three digits, with a power of ten for what is very large or small."""
    if np.isnan(value):
        return "n/a"
    if np.isinf(value):
        text = "∞"
    elif value == 0 or 1e-3 <= abs(value) < 1e4:
        text = f"{float(f'{abs(value):.3g}'):g}"
    else:
        digits, power = f"{abs(value):.1e}".split("e")
        text = f"{float(digits):g}×".removeprefix("1×") + "10"
        text += str(int(power)).translate(_SUPERSCRIPTS)
    return "−" + text if value < 0 else text


def band_edges(sizes: np.ndarray) -> np.ndarray:
    """Divide [0, 1] among variables by their sizes, widening those too small to see."""
    widths = np.maximum(sizes / sizes.sum(), min(0.05, 1 / len(sizes)))
    return np.r_[0, np.cumsum(widths)] / widths.sum()


def spread(edges: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return the middle of each element, those of a variable sharing its band evenly."""
    return np.interp(np.arange(sizes.sum()) + 0.5, np.r_[0, np.cumsum(sizes)], edges)


def middles(edges: np.ndarray) -> np.ndarray:
    return (edges[:-1] + edges[1:]) / 2


def band_ticks(
    edges: np.ndarray, names: Sequence[str], pixels: float
) -> tuple[list[float], list[str]]:
    """Name the bands on an axis `pixels` long. Where names would collide, wide bands win."""
    at = middles(edges)
    widest = np.argsort(-np.diff(edges).round(9), kind="stable")
    kept = np.sort(widest[uncrowded(at[widest] * pixels / np.ptp(edges), LINE_HEIGHT)])
    return at[kept].tolist(), [names[i] for i in kept]


def rotation(centres: np.ndarray, labels: Sequence[str]) -> int:
    """Return the least angle at which labels along the x axis, centred in pixels, stay apart."""
    for angle, widths in ((0, text_widths(labels) + 8), (45, 24)):
        if len(uncrowded(centres, widths)) == len(labels):
            return angle
    return 90


def uncrowded(centres: np.ndarray, widths: np.ndarray | float) -> np.ndarray:
    """Return the indices of labels that do not overlap, preferring earlier ones."""
    half = np.broadcast_to(widths, centres.shape) / 2
    kept: list[int] = []
    for i, centre in enumerate(centres):
        if np.all(np.abs(centres[kept] - centre) >= half[kept] + half[i]):
            kept.append(i)
    return np.array(kept, dtype=int)


def text_widths(labels: Sequence[str]) -> np.ndarray:
    return CHAR_WIDTH * np.array([len(label) for label in labels])


def legend_shape(labels: Sequence[str], width: float) -> tuple[int, int]:
    """Return the rows and columns of the flattest legend that fits, filled column by column."""
    widths = text_widths(labels) + 35
    for rows in range(1, len(labels)):
        columns = np.maximum.reduceat(widths, np.arange(0, len(labels), rows))
        if columns.sum() <= width:
            return rows, len(columns)
    return len(labels), 1
