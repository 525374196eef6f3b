"""A Fisher matrix in closed form: its formula, and the graphs of the parameters that it takes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.tensor.random.type import RandomType

from pymc_ig.numerics.formulas.functions import functions

Cells = Sequence[Sequence[Any]]  # a matrix as nested lists, whose entries broadcast together
MatrixFormula = Callable[..., Cells]

# With this, the formulas of `numerics/formulas` take tensors as well as arrays.
functions.register(Variable)(
    lambda x: SimpleNamespace(
        exp=pt.exp,
        expm1=pt.expm1,
        log=pt.log,
        log1p=pt.log1p,
        sigmoid=pt.sigmoid,
        where=pt.where,
        trigamma=pt.tri_gamma,
        series=lambda term, n, like: term(np.arange(n * 1.0).reshape(n, *[1] * like.ndim)).sum(0),
    )
)


@dataclass
class ClosedForm:
    """Information Σ ∇φᵢ formulaᵢⱼ(φ) ∇φⱼᵀ in the `params` φ, summed over the elements of `over`."""

    formula: MatrixFormula
    params: Sequence[Variable]
    over: Variable
    quick_formula: MatrixFormula | None = None  # approximates a slow one, with the same zeros


ClosedForms = list[ClosedForm] | None  # terms that add up; None if there is no closed form
InformationRule = Callable[[Variable, Variable], ClosedForms]  # of a distribution and its value


def parameters(rv: Variable) -> list[Variable]:
    """Return a distribution's parameters, in the order of its `logp`."""
    op = rv.owner.op
    if getattr(op, "extended_signature", "") is None:
        return [v for v in rv.owner.inputs[1:] if not isinstance(v.type, RandomType)]
    return list(op.dist_params(rv.owner))


def squares(weight: float, graph: Variable, over: Variable) -> ClosedForm:
    """Return the information `weight` · Σ ∇graph ∇graphᵀ."""
    return ClosedForm(lambda _: [[weight]], [graph], over)


def joined(parts: Sequence[ClosedForms]) -> ClosedForms:
    """Return the terms of all parts, or None if a part has no closed form."""
    if None in parts:
        return None
    return [form for part in parts for form in part or ()]


def is_zero(entry: Any) -> bool:
    """Say whether an entry of a formula is zero whatever the parameters are."""
    return isinstance(entry, int) and entry == 0
