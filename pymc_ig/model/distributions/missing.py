"""Variables with missing values: the density and the information of the part that was observed."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import PartialObservedRV
from pymc.distributions.multivariate import quaddist_chol
from pytensor.graph.basic import Variable

from pymc_ig.core.errors import NotDefinedError
from pymc_ig.engine.program import evaluate
from pymc_ig.model.distributions.closed_form import ClosedForms, InformationRule, parameters
from pymc_ig.model.reading import Reading, Var


def partial_fisher(of_part: InformationRule, rv: Variable, value: Variable) -> ClosedForms:
    """Return the information in one part, observed or missing, of a partly observed scalar RV."""
    whole, missing = rv.owner.inputs
    chosen = missing if rv.index else ~missing
    filled = pt.zeros(chosen.shape, value.dtype)[chosen].set(value)
    forms = None if rv.owner.op.ndim_supp else of_part(whole, filled)
    if forms is None or any(form.over is not filled for form in forms):
        return None

    def select(params: Sequence[Variable]) -> list[Variable]:
        return [pt.broadcast_to(p, chosen.shape)[chosen] for p in params]

    return [replace(form, params=select(form.params), over=value) for form in forms]


def observed_part(rv: Variable, value: Variable) -> tuple[Variable, Variable] | None:
    """Return the marginal of a partly observed MvNormal and its value."""
    if not isinstance(rv.owner.op, PartialObservedRV):
        return None
    whole, missing = rv.owner.inputs
    if not isinstance(whole.owner.op, pm.MvNormal.rv_type):
        return None
    filled, mean, cov = _filled(value, *parameters(whole), missing=missing)
    return pm.MvNormal.dist(mean, cov), filled


def observed_logp(reading: Reading, v: Var) -> Variable:
    """Return the log likelihood of an observed variable, its missing part left out."""
    op = v.rv.owner.op
    if not (isinstance(op, PartialObservedRV) and op.ndim_supp):
        return reading.factors[v.name].logp
    whole, missing = v.rv.owner.inputs
    marginal = observed_part(v.rv, v.x)
    if marginal:
        filled_logp = missing.sum(axis=-1) * (-0.5 * np.log(2 * np.pi))  # N(0, 1) at 0, for each
        return reading.density(v.name, pm.logp(*marginal) - filled_logp).logp
    (mask,) = evaluate(reading.freeze([missing]))
    events = mask.reshape(*mask.shape[: mask.ndim - op.ndim_supp], -1)
    if np.array_equal(events.any(axis=-1), events.all(axis=-1)):
        return reading.factors[v.name].logp[np.flatnonzero(~events.all(axis=-1))]
    if isinstance(whole.owner.op, pm.MvStudentT.rv_type):
        return reading.density(v.name, _student_logp(v.x, *parameters(whole), missing=missing)).logp
    imputed = v.name.removesuffix("observed") + "unobserved"
    raise NotDefinedError(
        f"{v.name!r} is the observed part of a joint distribution whose marginal is not known, "
        f"and imputed values must not count as data. Pass marginalize=[{imputed!r}] where the "
        "call takes it, or write the density of the observed part."
    )


def _filled(
    value: Variable, mean: Variable, scale: Variable, *, missing: Variable
) -> tuple[Variable, Variable, Variable]:
    """Make the missing elements uncorrelated, of unit scale and at their mean of 0."""
    seen = ~missing
    both = seen[..., None] & seen[..., None, :]
    scale = scale * both + missing[..., None] * pt.eye(seen.shape[-1])
    return pt.zeros(seen.shape)[seen].set(value), mean * seen, scale


def _student_logp(
    value: Variable, nu: Variable, mean: Variable, scale: Variable, *, missing: Variable
) -> Variable:
    """Some elements of a multivariate t are a multivariate t with the same degrees of freedom."""
    distance, half_logdet, _ = quaddist_chol(*_filled(value, mean, scale, missing=missing))
    k = (~missing).sum(axis=-1)
    constant = pt.gammaln((nu + k) / 2) - pt.gammaln(nu / 2) - k / 2 * pt.log(nu * np.pi)
    return constant - half_logdet - (nu + k) / 2 * pt.log1p(distance / nu)
