"""Choose rows by name, and join the rows of two matrices by label."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from pymc_ig.core.errors import NotDefinedError, unknown_name
from pymc_ig.core.layout import Layout, blocks, labels

Names = str | Iterable[str]


def elements(layout: Layout) -> np.ndarray:
    """Return the flat positions of the elements that a layout lists."""
    return np.arange(layout.size) if layout.kept is None else layout.kept


def marked(
    layouts: Sequence[Layout], aliases: Mapping[str, str], names: Sequence[str], where: str
) -> np.ndarray:
    """Mark the rows of these variables and elements. `aliases` maps sigma to sigma_log__."""
    spans, mask = blocks(layouts), np.zeros(sum(layout.size for layout in layouts), bool)
    spans |= {name: spans[own] for name, own in aliases.items() if own in spans}
    rows: dict[str, list[int]] = {}
    if not spans.keys() >= set(names):
        for i, label in enumerate(labels(layouts)):
            rows.setdefault(label, []).append(i)
    for name in names:
        variable, bracket, index = name.partition("[")
        places = spans.get(name) or rows.get(name)
        places = places or rows.get(aliases.get(variable, variable) + bracket + index)
        if places is None:
            raise unknown_name(name, [*spans, *list(rows)[:10_000]], where)
        mask[places] = True
    return mask


def restricted(layouts: Sequence[Layout], mask: np.ndarray) -> list[Layout]:
    """Return the layouts of the marked rows."""
    return [
        layout if mask[block].all() else replace(layout, kept=elements(layout)[mask[block]])
        for layout, block in zip(layouts, blocks(layouts).values(), strict=True)
        if mask[block].any()
    ]


def united(a: Layout, b: Layout) -> tuple[Layout, np.ndarray, np.ndarray]:
    """Return the layout of both's elements, and where the elements of each lie in it."""
    if len(a.shape) != len(b.shape):
        raise NotDefinedError(
            f"{a.name!r} has shape {a.shape} in one matrix and {b.shape} in the other, so its "
            "elements cannot be matched. Rename it in one model."
        )
    coords, places = {}, []
    for (dim, first), second in zip(a.coords.items(), b.coords.values(), strict=True):
        coords[dim], place = _united_axis(a.name, first, second)
        places.append(place)
    whole = Layout(a.name, coords)
    grid = np.arange(whole.size).reshape(whole.shape)
    own = grid[tuple(map(slice, a.shape))].ravel()[elements(a)]
    other = grid[np.ix_(*places)].ravel()[elements(b)]
    kept = np.union1d(own, other)
    layout = whole if len(kept) == whole.size else replace(whole, kept=kept)
    return layout, np.searchsorted(kept, own), np.searchsorted(kept, other)


def _united_axis(name: str, first: pd.Index, second: pd.Index) -> tuple[pd.Index, np.ndarray]:
    if first.equals(second):
        return first, np.arange(len(first))
    words, others = (pd.Index(list(map(str, index.to_numpy()))) for index in (first, second))
    if not (words.is_unique and others.is_unique):
        raise NotDefinedError(
            f"The coords of {name!r} differ and repeat a label, so its elements cannot be matched. "
            "Give each element its own label."
        )
    place = words.get_indexer(others)
    new = place < 0
    place[new] = len(first) + np.arange(new.sum())
    return first.append(second[new]), place
