"""The ranges of discrete variables, and values at which a model's graphs can be run."""

from itertools import product
from typing import Any

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.subtensor import BaseSubtensor

from pymc_ig.engine.program import evaluate
from pymc_ig.engine.queries import depends, free_inputs, is_copy, scalar_op
from pymc_ig.model.cache import per_reading
from pymc_ig.model.distributions.discrete import Range
from pymc_ig.model.distributions.registry import rules
from pymc_ig.model.reading import Reading, Var

_ANY: Range = (-np.inf, np.inf)


@per_reading
def value_range(reading: Reading, v: Var) -> tuple[np.ndarray, np.ndarray]:
    """Return bounds on each element of a discrete variable, whatever the other variables are."""
    rv = reading.distribution(v)
    low, high = IntervalAnalysis(reading, v.name).of_distribution(rv)
    low, high = np.floor(low), np.ceil(high)
    try:
        return np.broadcast_to(low, v.layout.shape), np.broadcast_to(high, v.layout.shape)
    except ValueError:
        return np.full(v.layout.shape, np.min(low)), np.full(v.layout.shape, np.max(high))


def element_ranges(
    reading: Reading, starts: np.ndarray, elements: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return which of some ascending elements are integers, and their least and greatest values.

    `starts` numbers the first element of each variable, the free ones first.
    """
    whole, high = np.zeros(len(elements), bool), np.full(len(elements), np.inf)
    low, firsts = -high, np.searchsorted(elements, starts)
    for v, start, i, j in zip(
        reading.free + reading.observed, starts, firsts, firsts[1:], strict=False
    ):
        if i < j and not v.continuous:
            whole[i:j] = True
            low[i:j], high[i:j] = (x.flat[elements[i:j] - start] for x in value_range(reading, v))
    return whole, low, np.maximum(low, high)


class IntervalAnalysis:
    """Bounds on the variable `name` and its parameters, by interval arithmetic."""

    def __init__(self, reading: Reading, name: str) -> None:
        self.reading, self.name = reading, name

    def of_distribution(self, rv: Variable) -> Range:
        rule = rules(rv).value_range
        return rule(self, rv) if rule else _ANY

    def between(self, lower: Variable, upper: Variable) -> Range:
        return self.of_parameter(lower)[0], self.of_parameter(upper)[1]

    def length(self, p: Variable) -> float:
        """Return the greatest length of the last axis."""
        return p.type.shape[-1] or self.of_parameter(p.shape[-1])[1]

    def of_parameter(self, graph: Variable) -> Range:
        return self._interval(self.reading.on_values([pt.as_tensor(graph)], self.name)[0])

    def _interval(self, x: Variable) -> Range:
        """Return a fixed graph's value twice, or bounds on all elements of a varying one."""
        reading, op = self.reading, scalar_op(x.owner)
        free = {v.x: v for v in reading.free}
        if not depends([x], free):
            shapes = {
                s: np.zeros(free[s].layout.shape, s.type.dtype)
                for s in free_inputs([x])
                if s in free
            }
            return (np.asarray(evaluate([x], shapes | reading.data)[0], float),) * 2
        if x in free:
            return _ANY if free[x].continuous else _hull(value_range(reading, free[x]))
        if x.type.dtype == "bool":
            return 0, 1
        inputs = x.owner.inputs
        if is_copy(x.owner) or isinstance(x.owner.op, DimShuffle | BaseSubtensor):
            return _hull(self._interval(inputs[0]))
        if isinstance(op, ps.Cast | ps.Switch | ps.Maximum | ps.Minimum):
            low, high = _hull([end for v in inputs[-2:] for end in self._interval(v)])
            return np.floor(low), np.ceil(high)
        if isinstance(op, ps.Add | ps.Sub | ps.Mul | ps.AND | ps.OR | ps.XOR):
            ranges = np.array([_hull(self._interval(v)) for v in inputs], float)
            if isinstance(op, ps.AND | ps.OR | ps.XOR):
                return (0, 1) if np.isin(ranges, [0, 1]).all() else _ANY
            if np.isfinite(ranges).all():
                return _hull([op.impl(*corner) for corner in product(*ranges)])
        return _ANY


def _hull(values: Any) -> Range:
    flat = np.concatenate([np.ravel(x) for x in values])
    return (flat.min(), flat.max()) if len(flat) else (0, 0)


@per_reading
def example_values(reading: Reading) -> dict[Variable, np.ndarray]:
    """Return values that give every graph its shapes and keep indices in range, and the data."""
    values: dict[Variable, Any] = {}
    for v in reading.free:
        value = (
            np.full(v.layout.shape, 0.5) if v.continuous else np.clip(0, *value_range(reading, v))
        )
        values[v.x] = np.asarray(value, v.x.type.dtype)
    values.update(reading.data)
    return values
