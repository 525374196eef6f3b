"""The marginal density of what was observed of a multivariate variable with missing values."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import PartialObservedRV
from pymc.distributions.multivariate import quaddist_chol
from pytensor.graph.basic import Variable

from pymc_ig.core.errors import NotDefinedError
from pymc_ig.engine.program import evaluate
from pymc_ig.model.distributions.families import parameters
from pymc_ig.model.reading import Reading, Var


def observed_part(rv: Variable, value: Variable) -> tuple[Variable, Variable] | None:
    """Return the marginal of a partly observed MvNormal and its value."""
    if not isinstance(rv.owner.op, PartialObservedRV):
        return None
    whole, missing = rv.owner.inputs
    if not isinstance(whole.owner.op, pm.MvNormal.rv_type):
        return None
    filled, mean, cov = _standing_in(value, *parameters(whole), missing=missing)
    return pm.MvNormal.dist(mean, cov), filled


def observed_logp(reading: Reading, v: Var) -> Variable:
    """Return the log likelihood of an observed variable, its missing part left out."""
    op = v.rv.owner.op
    if not (isinstance(op, PartialObservedRV) and op.ndim_supp):
        return reading.factors[v.name].logp
    whole, missing = v.rv.owner.inputs
    if marginal := observed_part(v.rv, v.x):
        stand_ins = missing.sum(axis=-1) * (-0.5 * np.log(2 * np.pi))
        return reading.density(v.name, pm.logp(*marginal) - stand_ins).logp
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


def _standing_in(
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
    distance, half_logdet, _ = quaddist_chol(*_standing_in(value, mean, scale, missing=missing))
    k = (~missing).sum(axis=-1)
    constant = pt.gammaln((nu + k) / 2) - pt.gammaln(nu / 2) - k / 2 * pt.log(nu * np.pi)
    return constant - half_logdet - (nu + k) / 2 * pt.log1p(distance / nu)
