"""From labels to the numbers of nodes and back, without listing every label."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pymc_ig.core.layout import Layout

Labels = Any  # a label or a model's variable, or a collection of them


class DimLabels:
    """The labels along one dim. Coords that repeat give way to positions."""

    def __init__(self, index: pd.Index) -> None:
        self.size = len(index)
        plain = isinstance(index, pd.RangeIndex) and index.equals(pd.RangeIndex(self.size))
        self._places = {} if plain else {str(x): i for i, x in enumerate(index.to_numpy())}
        if len(self._places) < self.size:
            self._places = {}
        self.texts = list(self._places)  # empty for positions

    def find(self, text: str) -> int | None:
        """Return the position with this label."""
        if self.texts:
            return self._places.get(text)
        return int(text) if text.isdecimal() and int(text) < self.size else None

    def label(self, positions: np.ndarray) -> list[str]:
        """Return the labels at these positions."""
        return [self.texts[i] if self.texts else str(i) for i in positions.tolist()]


class Elements:
    """The elements of one variable, labelled as `az.summary` labels them."""

    def __init__(self, layout: Layout) -> None:
        self.name, self.shape = layout.name, layout.shape
        self.axes = [DimLabels(index) for index in layout.coords.values()]

    def labels(self, flat: np.ndarray) -> list[str]:
        """Return the labels of elements given by flat position."""
        if not self.axes or not len(flat):
            return [self.name] * len(flat)
        parts = map(DimLabels.label, self.axes, np.unravel_index(flat, self.shape))
        return [f"{self.name}[{', '.join(texts)}]" for texts in zip(*parts, strict=True)]

    def find(self, label: str) -> int | None:
        """Return the flat position of the element with this label, if there is one."""
        if not (self.axes and label.endswith("]")):
            return None
        at = next(_matches(label[len(self.name) + 1 : -1], self.axes), None)
        return None if at is None else int(np.ravel_multi_index(at, self.shape))

    def unknown(self, label: str) -> ValueError:
        """Return the error for a label that starts with this variable's name."""
        size = int(np.prod(self.shape))
        if not (self.axes and size):
            return ValueError(f"No element {label!r}: {self.name!r} has none to index.")
        first, last = self.labels(np.array([0, size - 1]))
        return ValueError(f"No element {label!r}. The labels run from {first!r} to {last!r}.")


def _matches(text: str, axes: Sequence[DimLabels]) -> Iterator[tuple[int, ...]]:
    """Yield the ways to read `text` as one label for each axis. A label may hold commas."""
    cuts = [i for i, c in enumerate(text) if c == ","] if len(axes) > 1 else [len(text)]
    for cut in cuts:
        for head in dict.fromkeys([text[:cut], text[:cut].strip()]):
            at = axes[0].find(head)
            if at is not None:
                tail = text[cut + 1 :].removeprefix(" ")
                endings = _matches(tail, axes[1:]) if axes[1:] else [()]
                yield from ((at, *rest) for rest in endings)


def stems(label: str) -> list[str]:
    """Return the names of which `label` could be an element, longest first."""
    return [label[:i] for i, c in enumerate(label) if c == "["][::-1]
