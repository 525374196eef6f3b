"""The rules of discrete distributions: their Fisher information, and the range of their values."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.tensor.elemwise import DimShuffle

from pymc_ig.engine.queries import is_copy, scalar_op
from pymc_ig.model.distributions.closed_form import ClosedForm, ClosedForms, parameters
from pymc_ig.numerics.formulas import fisher

if TYPE_CHECKING:
    from pymc_ig.model.distributions.ranges import IntervalAnalysis

Range = tuple[Any, Any]  # the least and greatest values; either may be infinite


def bernoulli_fisher(rv: Variable, value: Variable) -> ClosedForms:
    return _trials(pt.constant(1), parameters(rv)[0], value)


def binomial_fisher(rv: Variable, value: Variable) -> ClosedForms:
    n, p = parameters(rv)
    return _trials(n, p, value)


def _trials(n: Variable, p: Variable, value: Variable) -> ClosedForms:
    """Use the logit if p is a sigmoid, since p itself may round to 0 or 1."""
    core = p
    while is_copy(core.owner) or _adds_leading_axes(core):
        core = core.owner.inputs[0]
    if isinstance(scalar_op(core.owner), ps.Sigmoid):
        return [ClosedForm(fisher.binomial_logit, [n, core.owner.inputs[0]], value)]
    return [ClosedForm(fisher.binomial, [n, p], value)]


def _adds_leading_axes(x: Variable) -> bool:
    return bool(x.owner) and isinstance(x.owner.op, DimShuffle) and x.owner.op.is_left_expand_dims


def negative_binomial_fisher(rv: Variable, value: Variable) -> ClosedForms:
    """Return the information in the size and the mean, which are orthogonal."""
    n, p = parameters(rv)
    mean = n * (1 - p) / p
    return [ClosedForm(fisher.negative_binomial, [n, mean], value, _quick_negative_binomial)]


def _quick_negative_binomial(n: np.ndarray, mu: np.ndarray) -> fisher.Matrix:
    """Approximate the size's entry, with the right limits for a large size and a small mean."""
    size = mu / (n + mu) * mu / (n + mu + 1) / (2 * n * n)
    return [[size, 0], [0, fisher.poisson(mu)[0][0] * n / (n + mu)]]


def categorical_fisher(rv: Variable, value: Variable) -> ClosedForms:
    return [ClosedForm(fisher.multinomial, [pt.constant(1), parameters(rv)[0]], value[..., None])]


def multinomial_fisher(rv: Variable, value: Variable) -> ClosedForms:
    n, p = parameters(rv)
    return [ClosedForm(fisher.multinomial, [n[..., None], p], value)]


def count_range(intervals: "IntervalAnalysis", rv: Variable) -> Range:
    return 0, np.inf


def categorical_range(intervals: "IntervalAnalysis", rv: Variable) -> Range:
    return 0, intervals.length(parameters(rv)[0]) - 1


def markov_chain_range(intervals: "IntervalAnalysis", rv: Variable) -> Range:
    return 0, intervals.length(rv.owner.inputs[0]) - 1


def successes_range(intervals: "IntervalAnalysis", rv: Variable, trials: int = 0) -> Range:
    """Return the range up to the number of trials, whose place among the parameters is given."""
    return 0, intervals.of_parameter(parameters(rv)[trials])[1]


def multinomial_range(intervals: "IntervalAnalysis", rv: Variable) -> Range:
    return 0, np.expand_dims(successes_range(intervals, rv)[1], -1)


def constant_range(intervals: "IntervalAnalysis", rv: Variable) -> Range:
    return intervals.of_parameter(rv.owner.inputs[-1])


def censored_range(intervals: "IntervalAnalysis", rv: Variable) -> Range:
    base, lower, upper = rv.owner.inputs[:3]
    low, high = intervals.between(lower, upper)
    return tuple(np.clip(end, low, high) for end in intervals.of_distribution(base))


def bounded_range(intervals: "IntervalAnalysis", rv: Variable) -> Range:
    """Return the range of a distribution whose last two parameters are its ends."""
    *_, lower, upper = (x for x in rv.owner.inputs if hasattr(x.type, "ndim"))
    return intervals.between(lower, upper)


def mixture_range(intervals: "IntervalAnalysis", rv: Variable) -> Range:
    lows, highs = zip(*map(intervals.of_distribution, rv.owner.inputs[2:]), strict=True)
    return min(map(np.min, lows)), max(map(np.max, highs))
