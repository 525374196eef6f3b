"""A free variable's local information, E[t tᵀ | parents], in closed form.

t is the gradient of its log density in `u`, both its own and its parents'. In a location family,
moving the value is moving the location the other way; in a scale family the same holds for their
logarithms. So the Fisher matrix serves, with a difference for one of its parameters.
"""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.multivariate import ICARRV, ZeroSumNormalRV
from pytensor.graph.basic import Variable

from pymc_ig.engine.program import evaluate
from pymc_ig.engine.queries import free_inputs
from pymc_ig.engine.rewrite import held
from pymc_ig.model.distributions import families
from pymc_ig.model.distributions.families import Family, Piece
from pymc_ig.model.reading import Reading, Var
from pymc_ig.model.simulate import has_custom_transform
from pymc_ig.numerics.formulas import fisher


def own_pieces(reading: Reading, v: Var) -> list[Piece] | None:
    """Return the information in the factor of `v`, or None if it has no closed form."""
    if has_custom_transform(v):
        return None
    rv = reading.distribution(v)
    if isinstance(rv.owner.op, ICARRV):
        return _icar(reading, v)
    if v.transform is not None:
        return _transformed(rv, v.u, labelled=rv is not v.rv)
    found = [_unbounded(*part) for part in families.split(rv.owner.op, rv, v.u)]
    return None if None in found else [piece for some in found for piece in some or ()]


def _icar(reading: Reading, v: Var) -> list[Piece] | None:
    """Independent Normal differences between neighbours and a Normal sum, with fixed scales."""
    adjacency, sigma, sum_sd = params = reading.on_values(families.parameters(v.rv), v.name)
    if free_inputs(params) or v.u.ndim != 1:
        return None
    i, j = np.nonzero(np.tril(evaluate([adjacency])[0]))
    terms = (v.u[i] - v.u[j]) / sigma, v.u.mean(keepdims=True) / sum_sd
    return [families.squares(1.0, term, term) for term in terms]


def _unbounded(rv: Variable, u: Variable) -> list[Piece] | None:
    family = families.FAMILIES.get(type(rv.owner.op))
    if isinstance(rv.owner.op, pm.MvNormal.rv_type):
        mean, cov = families.parameters(rv)
        return families.pieces(pm.MvNormal.dist(mean - u, cov), u)
    if family is None or family.location is None or family.of_log:
        return None
    return [_shifted(family, families.parameters(rv), u)]


def _transformed(rv: Variable, u: Variable, labelled: bool) -> list[Piece] | None:
    op = rv.owner.op
    family = families.FAMILIES.get(type(op))
    if family and family.of_log:
        return [_shifted(family, families.parameters(rv), u)]
    if family and family.form in (fisher.gamma, fisher.inverse_gamma):
        shape, scale = (pt.cast(p, "float64") for p in families.parameters(rv))
        sign = 1 if family.form is fisher.gamma else -1  # of the Gamma variable's logarithm
        return [Piece(fisher.gamma_by_mean, [shape, pt.log(shape * scale**sign) - sign * u], u)]
    if family and family.scale is not None and family.location is None:
        return [_scaled(family, families.parameters(rv), u)]
    if isinstance(op, pm.Uniform.rv_type):  # u is standard logistic, wherever the ends are
        return [families.squares(1 / 3, u, u)]
    if isinstance(op, pm.Beta.rv_type):
        return [
            Piece(
                logit_beta, [u, *(pt.atleast_Nd(p, n=u.ndim) for p in families.parameters(rv))], u
            )
        ]
    if labelled:
        return None
    if isinstance(op, ZeroSumNormalRV):  # u is Normal, with the same scale
        return [Piece(fisher.normal, [-u, families.parameters(rv)[0]], u)]
    if isinstance(op, pm.Dirichlet.rv_type):
        logs = pt.concatenate([u, -u.sum(axis=-1, keepdims=True)], axis=-1)
        (a,) = families.parameters(rv)
        total = a.sum(axis=-1, keepdims=True)
        centred = logs - (held(a / total) * logs).sum(axis=-1, keepdims=True)
        return [Piece(_log_dirichlet, [centred, a, total], logs)]
    return None


def _shifted(family: Family, params: list[Variable], u: Variable) -> Piece:
    return Piece(
        family.form, [p - u if i == family.location else p for i, p in enumerate(params)], u
    )


def _scaled(family: Family, params: list[Variable], u: Variable) -> Piece:
    def form(*values: np.ndarray) -> Any:
        return family.form(*(1.0 if i == family.scale else x for i, x in enumerate(values)))

    logs = [
        pt.log(pt.cast(p, "float64")) - u if i == family.scale else p for i, p in enumerate(params)
    ]
    return Piece(form, logs, u)


def beta_tails(u: np.ndarray, a: np.ndarray, b: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw anew the logits that lost their digits on the way to 0 or 1.

    Beyond ±30 a Beta's logit is exponential, with rate a below and b above.
    """
    far = abs(u) > 30
    if not far.any():
        return u
    return np.where(
        far, np.sign(u) * (30 + rng.exponential(size=u.shape) / np.where(u < 0, a, b)), u
    )


def logit_beta_logp(u: Variable, a: Variable, b: Variable) -> Variable:
    """Return the log density of a Beta's logit. PyMC's is −inf once the value rounds to 1."""
    normaliser = pt.gammaln(a) + pt.gammaln(b) - pt.gammaln(a + b)
    return -a * pt.softplus(-u) - b * pt.softplus(u) - normaliser


def logit_beta(u: np.ndarray, a: np.ndarray, b: np.ndarray) -> fisher.Matrix:
    """A Beta's information in its own logit and its two shapes."""
    cross = [-b / (a + b), a / (a + b)]
    shapes = [[c, *row] for c, row in zip(cross, fisher.beta(a, b), strict=True)]
    return [[a * b / (a + b + 1), *cross], *shapes]


def _log_dirichlet(centred: np.ndarray, a: np.ndarray, total: np.ndarray) -> fisher.Matrix:
    (own, _), (_, shared) = fisher.dirichlet(a, total)
    return [[a * total / (total + 1), -1.0, 0], [-1.0, own, 0], [0, 0, shared]]
