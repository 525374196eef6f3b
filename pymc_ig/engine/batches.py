"""The values of a graph's inputs, which may have batch axes."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from pytensor.graph.basic import Variable

from pymc_ig.engine.kernels import batch_shape

Values = Mapping[Variable, Any]


def count(values: Values) -> int:
    """Return the length of the single batch axis; 1 where there is none."""
    return max((len(x) for v, x in values.items() if batch_shape(x, v)), default=1)


def select(values: Values, index: Any) -> dict[Variable, Any]:
    """Index the batch axis of the values that have one."""
    return {v: x[index, ...] if batch_shape(x, v) else x for v, x in values.items()}


def thinned(values: Values, most: int) -> Values:
    """Return up to `most` evenly spaced draws."""
    n = count(values)
    return values if n <= most else select(values, np.linspace(0, n - 1, most).round().astype(int))


def only(values: Values, variables: Iterable[Variable]) -> dict[Variable, Any]:
    """Return the values that belong to these variables."""
    return {v: values[v] for v in variables if v in values}


def first(values: Values) -> dict[Variable, Any]:
    """Return the first batch member."""
    return {v: x[(*[0] * len(batch_shape(x, v)), ...)] for v, x in values.items()}
