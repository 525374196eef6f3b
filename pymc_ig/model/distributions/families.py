"""Which closed form belongs to which PyMC distribution."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import singledispatch
from types import SimpleNamespace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.distributions.distribution import DiracDeltaRV, PartialObservedRV
from pymc.distributions.mixture import MixtureRV, _HurdleRV
from pymc.distributions.timeseries import AutoRegressiveRV, RandomWalkRV
from pymc.distributions.truncated import TruncatedRV
from pytensor.graph.basic import Variable
from pytensor.graph.op import Op
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.random.type import RandomType

from pymc_ig.engine.program import evaluate
from pymc_ig.engine.queries import free_inputs, is_copy, is_float, scalar_op
from pymc_ig.engine.rewrite import held
from pymc_ig.model.cache import forget_readings
from pymc_ig.numerics.formulas import fisher
from pymc_ig.numerics.formulas.functions import functions

Form = Callable[..., Sequence[Sequence[Any]]]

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
class Piece:
    """Information Σ ∇φᵢ formᵢⱼ(φ) ∇φⱼᵀ in the `params` φ, summed over the elements of `over`."""

    form: Form
    params: Sequence[Variable]
    over: Variable


@dataclass(frozen=True)
class Family:
    """A closed form in the distribution's parameters, and which of them shift and scale it."""

    form: Form
    location: int | None = None
    scale: int | None = None
    of_log: bool = False  # it is the value's logarithm that is shifted and scaled


FAMILIES: dict[type, Family] = {
    distribution.rv_type: family
    for distribution, family in {
        pm.Normal: Family(fisher.normal, 0, 1),
        pm.LogNormal: Family(fisher.normal, 0, 1, of_log=True),
        pm.StudentT: Family(fisher.student_t, 1, 2),
        pm.Cauchy: Family(fisher.cauchy, 0, 1),
        pm.Laplace: Family(fisher.laplace, 0, 1),
        pm.Logistic: Family(fisher.logistic, 0, 1),
        pm.HalfNormal: Family(fisher.normal, scale=1),
        pm.HalfCauchy: Family(fisher.half_cauchy, scale=0),
        pm.HalfStudentT: Family(fisher.half_student_t, scale=1),
        pm.Gamma: Family(fisher.gamma, scale=1),
        pm.InverseGamma: Family(fisher.inverse_gamma, scale=1),
        pm.Exponential: Family(fisher.exponential, scale=0),
        pm.Weibull: Family(fisher.weibull, scale=1),
        pm.Beta: Family(fisher.beta),
        pm.Poisson: Family(fisher.poisson),
        pm.Geometric: Family(fisher.geometric),
    }.items()
}
REGISTERED: dict[type, Form] = {}


def register_information(distribution: Any, form: Form) -> None:
    """Give a scalar distribution a closed form for its Fisher matrix.

    Parameters
    ----------
    distribution
        A distribution class such as `pm.Gumbel`, or a variable made by `pm.CustomDist`.
    form
        A function of the distribution's parameters, as NumPy arrays in the order that its `logp`
        takes them. It returns the Fisher matrix of one observation as nested lists, a row and a
        column per parameter, with entries that broadcast against the observations.
    """
    owner = getattr(distribution, "owner", None)
    op_type = type(owner.op) if owner else getattr(distribution, "rv_type", None)
    if not (isinstance(op_type, type) and hasattr(op_type, "dist_params") and callable(form)):
        raise TypeError(
            "register_information takes a distribution class such as pm.Gumbel, or a variable made "
            "by pm.CustomDist, and then a function of its parameters."
        )
    REGISTERED[op_type] = form
    forget_readings()


def parameters(rv: Variable) -> list[Variable]:
    """Return a distribution's parameters, in the order of its `logp`."""
    op = rv.owner.op
    if getattr(op, "extended_signature", "") is None:
        return [v for v in rv.owner.inputs[1:] if not isinstance(v.type, RandomType)]
    return list(op.dist_params(rv.owner))


def pieces(rv: Variable, value: Variable) -> list[Piece] | None:
    """Return the information of `rv` at `value` in closed form, or None if there is none."""
    parts = split(rv.owner.op, rv, value)
    found = [_pieces(part.owner.op, part, x) for part, x in parts]
    return None if None in found else [piece for some in found for piece in some or ()]


@singledispatch
def split(op: Op, rv: Variable, value: Variable) -> list[tuple[Variable, Variable]]:
    """Return simple distributions and their values, whose densities multiply to that of `rv`."""
    return [(rv, value)]


@split.register(AutoRegressiveRV)
def _autoregression(op: Op, rv: Variable, value: Variable) -> list[tuple[Variable, Variable]]:
    rho, sigma, start, *_ = rv.owner.inputs
    order, first = op.ar_order, int(op.constant_term)
    mean = rho[..., :1] * first + pt.add(
        *(rho[..., first + i, None] * value[..., order - i - 1 : -i - 1] for i in range(order))
    )
    step = pm.Normal.dist(mean, sigma[..., None])
    return [(start, value[..., :order]), (step, value[..., order:])]


@split.register(RandomWalkRV)
def _random_walk(op: Op, rv: Variable, value: Variable) -> list[tuple[Variable, Variable]]:
    start, step, _ = rv.owner.inputs
    path = pt.moveaxis(value, -op.ndim_supp, 0)
    return [(start, path[:1]), (step, path[1:] - path[:-1])]


@singledispatch
def _pieces(op: Op, rv: Variable, value: Variable) -> list[Piece] | None:
    family = FAMILIES.get(type(op))
    form = REGISTERED.get(type(op)) or (family and family.form)
    if not form or op.ndim_supp:
        return None
    params = parameters(rv)
    if form in (fisher.gamma, fisher.inverse_gamma):
        shape, scale = params
        log_mean = pt.log(shape * scale if form is fisher.gamma else shape / scale)
        form, params = fisher.gamma_by_mean, [shape, log_mean]
    elif form is fisher.beta:
        form, params = fisher.beta_by_mean, [*params, pt.log(params[0] / params[1])]
    return [Piece(form, params, value)]


def _trials(n: Variable, p: Variable, value: Variable) -> list[Piece]:
    core = p
    while core.owner and (is_copy(core.owner) or isinstance(core.owner.op, DimShuffle)):
        if not (is_copy(core.owner) or core.owner.op.is_left_expand_dims):
            break
        core = core.owner.inputs[0]
    if isinstance(scalar_op(core.owner), ps.Sigmoid):
        return [Piece(fisher.binomial_logit, [n, core.owner.inputs[0]], value)]
    return [Piece(fisher.binomial, [n, p], value)]


@_pieces.register(pm.Bernoulli.rv_type)
def _bernoulli(op: Op, rv: Variable, value: Variable) -> list[Piece]:
    return _trials(pt.constant(1), parameters(rv)[0], value)


@_pieces.register(pm.Binomial.rv_type)
def _binomial(op: Op, rv: Variable, value: Variable) -> list[Piece]:
    n, p = parameters(rv)
    return _trials(n, p, value)


@_pieces.register(pm.NegativeBinomial.rv_type)
def _negative_binomial(op: Op, rv: Variable, value: Variable) -> list[Piece]:
    n, p = parameters(rv)
    return [Piece(fisher.negative_binomial, [n, n * (1 - p) / p], value)]


@_pieces.register(pm.Categorical.rv_type)
def _categorical(op: Op, rv: Variable, value: Variable) -> list[Piece]:
    return [Piece(fisher.multinomial, [pt.constant(1), parameters(rv)[0]], value[..., None])]


@_pieces.register(pm.Multinomial.rv_type)
def _multinomial(op: Op, rv: Variable, value: Variable) -> list[Piece]:
    n, p = parameters(rv)
    return [Piece(fisher.multinomial, [n[..., None], p], value)]


@_pieces.register(pm.Dirichlet.rv_type)
def _dirichlet(op: Op, rv: Variable, value: Variable) -> list[Piece]:
    (a,) = parameters(rv)
    return [Piece(fisher.dirichlet, [a, a.sum(axis=-1, keepdims=True)], value)]


@_pieces.register(MixtureRV)
@_pieces.register(_HurdleRV)
def _extra_zeros(op: Op, rv: Variable, value: Variable) -> list[Piece] | None:
    """Zero-inflated and hurdle models: c · f on the nonzero values, and the rest at zero.

    The measure c · f has information c I + ∇c ∇cᵀ/c. Its own atom at zero makes way for the new.
    """
    _, weights, *components = rv.owner.inputs
    if len(components) != 2 or not isinstance(components[0].owner.op, DiracDeltaRV):
        return None
    point, base = components[0].owner.inputs[-1], components[1]
    if free_inputs([point]) or np.any(evaluate([point])[0]):
        return None
    truncated = isinstance(op, _HurdleRV) and isinstance(base.owner.op, TruncatedRV)
    if truncated := truncated and not is_float(base):
        base = base.owner.op.base_rv_op.make_node(*base.owner.inputs[:-2]).default_output()
    found = _pieces(base.owner.op, base, value)
    if found is None or any(piece.over is not value for piece in found):
        return None
    log_zero = -np.inf if is_float(base) else pm.logp(base, 0)
    c = weights[..., 1] / -pt.expm1(log_zero) if truncated else weights[..., 1]
    atom = c * pt.exp(log_zero)

    def scaled(piece: Piece) -> Piece:
        def form(*params: Any) -> list[list[Any]]:
            rows = [[params[-1] * x for x in row] + [0] for row in piece.form(*params[:-1])]
            return [*rows, [0] * len(params)]

        return Piece(form, [*piece.params, held(c)], value)

    cells = [(1, c), (1, weights[..., 0] + (0 if truncated else atom))]
    cells += [] if is_float(base) else [(-1, atom)]
    return [*map(scaled, found)] + [
        Piece(fisher.multinomial, [pt.constant(sign), p], value) for sign, p in cells
    ]


@_pieces.register(PartialObservedRV)
def _part(op: Op, rv: Variable, value: Variable) -> list[Piece] | None:
    """The observed elements of a scalar distribution, or the missing ones."""
    whole, missing = rv.owner.inputs
    chosen = missing if rv.index else ~missing
    filled = pt.zeros(chosen.shape, value.dtype)[chosen].set(value)
    every = None if op.ndim_supp else _pieces(whole.owner.op, whole, filled)
    if every is None or any(piece.over is not filled for piece in every):
        return None
    return [
        Piece(piece.form, [pt.broadcast_to(p, chosen.shape)[chosen] for p in piece.params], value)
        for piece in every
    ]


def squares(weight: float, graph: Variable, over: Variable) -> Piece:
    """Return the information `weight` · Σ ∇graph ∇graphᵀ."""
    return Piece(lambda _: [[weight]], [graph], over)


def from_lower_triangle(matrix: Variable) -> Variable:
    """Return the symmetric matrix that a density sees through its Cholesky factor."""
    index = pt.arange(matrix.shape[-1])
    return pt.where(index[:, None] >= index, matrix, matrix.mT)


def whiten(root: Variable, x: Variable, ndim: int) -> Variable:
    """Return root⁻¹ x for a lower triangular root."""
    return pt.linalg.solve_triangular(root, x, lower=True, b_ndim=ndim)


@_pieces.register(pm.MvNormal.rv_type)
def _multivariate_normal(op: Op, rv: Variable, value: Variable) -> list[Piece]:
    """∂μᵀ Σ⁻¹ ∂μ + ½ tr(Σ⁻¹ ∂Σ Σ⁻¹ ∂Σ), as squares after whitening by a fixed root of Σ."""
    mean, cov = parameters(rv)
    cov = from_lower_triangle(cov)
    root = held(pt.linalg.cholesky(cov))
    mean = mean + pt.zeros(cov.shape[-1:])
    return [
        squares(1.0, whiten(root, mean, 1), value),
        squares(0.5, whiten(root, whiten(root, cov, 2).mT, 2), value[..., None]),
    ]
