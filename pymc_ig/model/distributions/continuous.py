"""The rules of continuous scalar distributions that need more than a formula."""

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pymc_ig.model.distributions.closed_form import ClosedForm, ClosedForms, parameters, squares
from pymc_ig.model.reading import Reading, Var
from pymc_ig.numerics.formulas import fisher

LOGISTIC_INFORMATION = 1 / 3  # of a standard logistic variable about its location
_EXPONENTIAL_TAIL = 30  # beyond which a Beta's logit is exponential, and has lost its digits


def gamma_fisher(rv: Variable, value: Variable, sign: int = 1) -> list[ClosedForm]:
    """Return the information of a variable whose power `sign` is Gamma distributed.

    It is written in the shape and the log mean, which are orthogonal.
    """
    shape, scale = (pt.cast(p, "float64") for p in parameters(rv))
    return [ClosedForm(fisher.gamma_by_mean, [shape, pt.log(shape * scale**sign)], value)]


def gamma_prior(reading: Reading, v: Var, sign: int = 1) -> ClosedForms:
    """Return the same as a prior: moving u moves the log mean the other way."""
    (form,) = gamma_fisher(reading.distribution(v), v.u, sign)
    shape, log_mean = form.params
    return [ClosedForm(form.formula, [shape, log_mean - sign * v.u], v.u)]


def uniform_prior(reading: Reading, v: Var) -> ClosedForms:
    """Return the information of u, which is standard logistic wherever the ends are."""
    return [squares(LOGISTIC_INFORMATION, v.u, v.u)]


def beta_fisher(rv: Variable, value: Variable) -> ClosedForms:
    """Return the information in the two shapes and the logit of the mean."""
    a, b = parameters(rv)
    return [ClosedForm(fisher.beta_by_mean, [a, b, pt.log(a / b)], value)]


def beta_prior(reading: Reading, v: Var) -> ClosedForms:
    """Return a Beta's information in its own logit and its two shapes."""

    def formula(u: np.ndarray, a: np.ndarray, b: np.ndarray) -> fisher.Matrix:
        cross = [-b / (a + b), a / (a + b)]
        shapes = [[c, *row] for c, row in zip(cross, fisher.beta(a, b), strict=True)]
        return [[a * b / (a + b + 1), *cross], *shapes]

    shapes = [pt.atleast_Nd(p, n=v.u.ndim) for p in parameters(reading.distribution(v))]
    return [ClosedForm(formula, [v.u, *shapes], v.u)]


def logit_beta_logp(u: Variable, a: Variable, b: Variable) -> Variable:
    """Return the log density of a Beta's logit. PyMC's is −inf once the value rounds to 1."""
    normaliser = pt.gammaln(a) + pt.gammaln(b) - pt.gammaln(a + b)
    return -a * pt.softplus(-u) - b * pt.softplus(u) - normaliser


def redraw_beta_tails(
    rng: np.random.Generator, u: np.ndarray, a: np.ndarray, b: np.ndarray
) -> np.ndarray:
    """Draw anew the logits in the far tails, which are exponential with rates a and b."""
    far = abs(u) > _EXPONENTIAL_TAIL
    if not far.any():
        return u
    excess = rng.exponential(size=u.shape) / np.where(u < 0, a, b)
    return np.where(far, np.sign(u) * (_EXPONENTIAL_TAIL + excess), u)
