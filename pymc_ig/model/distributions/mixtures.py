"""The information of mixtures, zero-inflated and hurdle models, from that of their components.

Each function is given the rule `of_part` for the information of a component.
"""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import DiracDeltaRV
from pymc.distributions.mixture import _HurdleRV
from pymc.distributions.truncated import TruncatedRV
from pytensor.graph.basic import Variable

from pymc_ig.engine.program import evaluate
from pymc_ig.engine.queries import free_inputs, is_float
from pymc_ig.engine.rewrite import held
from pymc_ig.model.distributions.closed_form import (
    Cells,
    ClosedForm,
    ClosedForms,
    InformationRule,
    is_zero,
)
from pymc_ig.numerics.formulas import fisher


def extra_zeros_fisher(of_part: InformationRule, rv: Variable, value: Variable) -> ClosedForms:
    """Return the information of a zero-inflated or hurdle model; None for any other mixture.

    The density is c · f on the nonzero values, with the rest at zero. The measure c · f has
    information c I + ∇c ∇cᵀ/c, and its own atom at zero makes way for the new one.
    """
    _, weights, *components = rv.owner.inputs
    if len(components) != 2 or not isinstance(components[0].owner.op, DiracDeltaRV):
        return None
    point, base = components[0].owner.inputs[-1], components[1]
    if free_inputs([point]) or np.any(evaluate([point])[0]):
        return None
    is_hurdle = isinstance(rv.owner.op, _HurdleRV)
    truncated = is_hurdle and isinstance(base.owner.op, TruncatedRV) and not is_float(base)
    if truncated:
        base = _untruncated(base)
    forms = of_part(base, value)
    if forms is None or any(form.over is not value for form in forms):
        return None
    log_zero = -np.inf if is_float(base) else pm.logp(base, 0)
    c = weights[..., 1] / -pt.expm1(log_zero) if truncated else weights[..., 1]
    atom = c * pt.exp(log_zero)
    signed_masses = [(1, c), (1, weights[..., 0] + (0 if truncated else atom))]
    if not is_float(base):
        signed_masses.append((-1, atom))
    return [_weighted(form, c, keep_zeros=False) for form in forms] + [
        ClosedForm(fisher.multinomial, [pt.constant(sign), p], value) for sign, p in signed_masses
    ]


def complete_data_fisher(of_part: InformationRule, rv: Variable, value: Variable) -> ClosedForms:
    """Return the information of a mixture of scalars, had the component been seen.

    It is exact for a hurdle, and too large where components overlap.
    """
    if rv.owner.op.ndim_supp:
        return None
    _, weights, *components = rv.owner.inputs
    total = [ClosedForm(fisher.multinomial, [pt.constant(1), weights], value[..., None])]
    for k, component in enumerate(components):
        if isinstance(component.owner.op, DiracDeltaRV):
            continue
        weight, over = (weights[..., k], value) if components[1:] else (weights, value[..., None])
        forms = of_part(_untruncated(component), over)
        if forms is None or any(form.over is not over for form in forms):
            return None
        total += [_weighted(form, weight, keep_zeros=True) for form in forms]
    return total


def _untruncated(rv: Variable) -> Variable:
    if not isinstance(rv.owner.op, TruncatedRV):
        return rv
    base = rv.owner.op.base_rv_op
    n = 2 + len(getattr(base, "ndims_params", ()))
    return base.make_node(*rv.owner.inputs[:n]).default_output() if n > 2 else rv


def _weighted(form: ClosedForm, weight: Variable, keep_zeros: bool) -> ClosedForm:
    """Multiply a closed form by a weight. With `keep_zeros`, orthogonal parameters stay so."""

    def formula(*values: Any) -> Cells:
        *params, w = values
        rows = [
            [x if keep_zeros and is_zero(x) else w * x for x in row]
            for row in form.formula(*params)
        ]
        return [*([*row, 0] for row in rows), [0] * len(values)]

    return ClosedForm(formula, [*form.params, held(weight)], form.over)
