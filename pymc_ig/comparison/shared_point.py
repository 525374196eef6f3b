"""One point for two models: the elements that they share get the same values."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pymc_ig.core.errors import listing
from pymc_ig.core.layout import Layout
from pymc_ig.core.matching import LabelError, aligned, is_labelled
from pymc_ig.model.distributions.transforms import constraint
from pymc_ig.model.inputs.points import left_out
from pymc_ig.model.reading import Reading, Var

Known = Mapping[str, pd.Series]  # by variable, the values of its elements by label


def by_label(layout: Layout, value: Any) -> pd.Series:
    """Return an array's elements by label."""
    return pd.Series(np.ravel(value), layout.labels)


def from_dict(at: Mapping[str, Any], readings: Sequence[Reading]) -> Known:
    """Read values by their own labels, or else by those of the first model whose shape they fit."""
    known = {}
    for name, value in at.items():
        layouts = [v.layout for reading in readings for v in reading.free if v.name == name]
        if not layouts:
            continue
        if np.ndim(value) == 0 and not isinstance(value, Mapping):
            labels = list(dict.fromkeys(x for layout in layouts for x in layout.labels))
            known[name] = pd.Series([np.asarray(value)[()]] * len(labels), labels)
            continue
        known[name] = _elements(layouts, value)
    return known


def _elements(layouts: Sequence[Layout], value: Any) -> pd.Series:
    """Return the elements of each layout that the value covers."""
    what, parts, refusals = f"at[{layouts[0].name!r}]", [], []
    for layout in layouts:
        try:
            array = aligned(layout, value, what, subset=True)
        except LabelError as error:
            refusals.append(error)
            continue
        if np.shape(array) == layout.shape:
            parts.append(by_label(layout, array))
    if parts:
        elements = pd.concat([parts[0], *(x[~x.index.isin(parts[0].index)] for x in parts[1:])])
        return elements if is_labelled(value) else parts[0]
    if refusals:
        raise refusals[0]
    raise ValueError(
        f"{what} has shape {np.shape(value)}, and the variable has shape "
        f"{' and '.join(dict.fromkeys(str(x.shape) for x in layouts))}. Give that shape, "
        "one number, or a Series or DataArray with the labels of both models."
    )


def assembled(reading: Reading, known: Sequence[Known], which: str) -> dict[str, np.ndarray]:
    """Give each element the value that the first of `known` has for it."""
    return {
        v.name: _value(v, [some[v.name] for some in known if v.name in some], which)
        for v in reading.free
        if v not in left_out(reading)
    }


def _value(v: Var, known: Sequence[pd.Series], which: str) -> np.ndarray:
    labels, values = pd.Index(v.layout.labels), np.zeros(v.layout.size)
    missing = np.ones(len(labels), bool)
    constrained = v.continuous and constraint(v) is not None
    for some in known:
        if not some.index.equals(labels):
            if constrained and set(some.index) != set(labels) and some.any():
                continue  # part of a simplex is no simplex
            present, some = labels.isin(some.index), some[~some.index.duplicated()].reindex(labels)
        else:
            present = np.ones(len(labels), bool)
        values[missing & present] = some.to_numpy(float)[missing & present]
        missing &= ~present
    if missing.any():
        who = repr(v.name) if missing.all() else listing(labels[missing], 4)
        raise ValueError(
            f"There is no value for {who} of model {which}. Give it in at=, pass (model, idata), "
            "or use bound='bayesian', which needs no point."
        )
    return values.reshape(v.layout.shape)
