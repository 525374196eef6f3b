"""The ranges of discrete variables, and values at which a model's graphs can be run."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.censored import CensoredRV
from pymc.distributions.truncated import TruncatedRV
from pytensor.graph.basic import Variable
from pytensor.tensor.elemwise import DimShuffle

from pymc_ig.model.cache import per_reading
from pymc_ig.model.engine.program import evaluate
from pymc_ig.model.engine.rewrite import depends, is_copy
from pymc_ig.model.families import parameters
from pymc_ig.model.reading import Reading, Var

Range = tuple[Any, Any]  # the least and greatest values; either may be infinite


@per_reading
def value_range(reading: Reading, v: Var) -> tuple[np.ndarray, np.ndarray]:
    """Return bounds on each element of a discrete variable, whatever the other variables are."""
    rv = reading.distribution(v)
    low, high = _Ranges(reading, v.name).of(rv)
    try:
        return np.broadcast_to(low, v.layout.shape), np.broadcast_to(high, v.layout.shape)
    except ValueError:
        return np.full(v.layout.shape, np.min(low)), np.full(v.layout.shape, np.max(high))


class _Ranges:
    def __init__(self, reading: Reading, name: str) -> None:
        self.reading, self.name = reading, name

    def of(self, rv: Variable) -> Range:
        op, inputs = rv.owner.op, rv.owner.inputs
        kind = type(op).__name__
        if isinstance(op, pm.Bernoulli.rv_type):
            return 0, 1
        if isinstance(op, pm.Categorical.rv_type):
            return 0, self._length(parameters(rv)[0]) - 1
        if kind == "DiscreteMarkovChainRV":
            return 0, self._length(inputs[0]) - 1
        if isinstance(op, pm.Binomial.rv_type | pm.BetaBinomial.rv_type):
            return 0, self._extremes(parameters(rv)[0])[1]
        if isinstance(op, pm.Multinomial.rv_type | pm.DirichletMultinomial.rv_type):
            return 0, np.expand_dims(self._extremes(parameters(rv)[0])[1], -1)
        if isinstance(op, pm.HyperGeometric.rv_type):
            return 0, self._extremes(parameters(rv)[2])[1]
        if isinstance(op, pm.DiscreteUniform.rv_type):
            return self._between(*parameters(rv))
        if isinstance(op, pm.DiracDelta.rv_type):
            return self._extremes(inputs[-1])
        if isinstance(op, CensoredRV):
            low, high = self._between(*inputs[1:3])
            return tuple(np.clip(end, low, high) for end in self.of(inputs[0]))
        if isinstance(op, TruncatedRV):
            return self._between(*[x for x in inputs if hasattr(x.type, "ndim")][-2:])
        if isinstance(op, pm.Mixture.rv_type):
            ranges = [self.of(component) for component in inputs[2:]]
            return min(np.min(r[0]) for r in ranges), max(np.max(r[1]) for r in ranges)
        counts = pm.Poisson.rv_type | pm.NegativeBinomial.rv_type | pm.Geometric.rv_type
        return 0 if isinstance(op, counts) else -np.inf, np.inf

    def _between(self, lower: Variable, upper: Variable) -> Range:
        return self._extremes(lower)[0], self._extremes(upper)[1]

    def _length(self, p: Variable) -> float:
        return p.type.shape[-1] or self._extremes(p.shape[-1])[1]

    def _extremes(self, graph: Variable) -> Range:
        """Return the value of a fixed graph, or the range of a truth value or discrete variable."""
        reading = self.reading
        (x,) = reading.on_values([pt.as_tensor(graph)], self.name)
        if not depends([x], [v.x for v in reading.free]):
            shapes = {v.x: np.zeros(v.layout.shape, v.x.type.dtype) for v in reading.free}
            value = np.asarray(evaluate([x], shapes | reading.data)[0], float)
            return value, value
        while x.type.dtype != "bool" and x.owner and _keeps_range(x):
            x = x.owner.inputs[0]
        for v in reading.free:
            if x is v.x and not v.continuous:
                low, high = value_range(reading, v)
                return low.min(initial=np.inf), high.max(initial=-np.inf)
        return (0, 1) if x.type.dtype == "bool" else (-np.inf, np.inf)


def _keeps_range(x: Variable) -> bool:
    cast = type(getattr(x.owner.op, "scalar_op", None)).__name__ == "Cast"
    return cast or is_copy(x.owner) or isinstance(x.owner.op, DimShuffle)


@per_reading
def example_values(reading: Reading) -> dict[Variable, np.ndarray]:
    """Return values that give every graph its shapes and keep indices in range, and the data."""
    values = {}
    for v in reading.free:
        value = (
            np.full(v.layout.shape, 0.5) if v.continuous else np.clip(0, *value_range(reading, v))
        )
        values[v.x] = np.asarray(value, v.x.type.dtype)
    return values | reading.data
