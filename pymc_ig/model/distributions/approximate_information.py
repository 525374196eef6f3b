"""Closed forms that are near the information of distributions that have none.

Only the metric of the weighted bound uses them, and any metric gives a valid bound.
"""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import DiracDeltaRV
from pymc.distributions.mixture import _BaseMixtureRV
from pymc.distributions.transforms import Ordered
from pymc.distributions.truncated import TruncatedRV
from pytensor.graph.basic import Variable

from pymc_ig.engine.rewrite import held
from pymc_ig.model.distributions import families
from pymc_ig.model.distributions.families import Form, Piece
from pymc_ig.numerics.formulas import fisher

_LOCATION = {  # the place of the location among the parameters; the scale follows it
    **{d.rv_type: 0 for d in (pm.Gumbel, pm.Moyal, pm.SkewNormal, pm.TruncatedNormal)},
    pm.SkewStudentT.rv_type: 2,
    pm.MvStudentT.rv_type: 1,
}


def _negative_binomial(n: np.ndarray, mu: np.ndarray) -> fisher.Matrix:
    """The size's entry has the right limits for a large size and for a small mean."""
    share = mu / (n + mu)
    size = share * mu / (n + mu + 1) / (2 * n * n)
    return [[size, 0], [0, fisher.poisson(mu)[0][0] * n / (n + mu)]]


QUICK: dict[Form, Form] = {fisher.negative_binomial: _negative_binomial}  # for those that are slow


def normal_pieces(rv: Variable, x: Variable, u: Variable) -> list[Piece] | None:
    """Return a free variable's information as if it were Normal, if it has a location and scale."""
    if (i := _LOCATION.get(type(rv.owner.op))) is None:
        return None
    location, scale = families.parameters(rv)[i : i + 2]
    if rv.owner.op.ndim_supp:
        return families.pieces(pm.MvNormal.dist(location - x, scale), x)
    edges = [] if u is x else [families.squares(1 / 3, u, u)]
    return [Piece(fisher.normal, [location - x, scale], x), *edges]


def ordered_pieces(rv: Variable, x: Variable, u: Variable, transform: Any) -> list[Piece] | None:
    """Return an ordered variable's information as if it were not, with a floor for its log gaps."""
    family = families.FAMILIES.get(type(rv.owner.op))
    if not isinstance(transform, Ordered) or transform.positive or not transform.ascending:
        return None
    if family is None or family.location is None or family.of_log:
        return None
    params = [p - x if i == family.location else p for i, p in enumerate(families.parameters(rv))]
    return [Piece(family.form, params, x), families.squares(1 / 3, u[..., 1:], u[..., 1:])]


def complete_pieces(rv: Variable, value: Variable) -> list[Piece] | None:
    """Return the information of a mixture of scalars, had the component been seen.

    It is exact for a hurdle, and too large where components overlap.
    """
    if not isinstance(rv.owner.op, _BaseMixtureRV) or rv.owner.op.ndim_supp:
        return None
    _, weights, *components = rv.owner.inputs
    found = [Piece(fisher.multinomial, [pt.constant(1), weights], value[..., None])]
    for k, component in enumerate(components):
        if isinstance(component.owner.op, DiracDeltaRV):
            continue
        weight, over = (weights[..., k], value) if components[1:] else (weights, value[..., None])
        pieces = families.pieces(_untruncated(component), over)
        if pieces is None or any(piece.over is not over for piece in pieces):
            return None
        found += [_weighted(piece, weight) for piece in pieces]
    return found


def _untruncated(rv: Variable) -> Variable:
    if not isinstance(rv.owner.op, TruncatedRV):
        return rv
    base = rv.owner.op.base_rv_op
    n = 2 + len(getattr(base, "ndims_params", ()))
    return base.make_node(*rv.owner.inputs[:n]).default_output() if n > 2 else rv


def _weighted(piece: Piece, weight: Variable) -> Piece:
    def form(*values: np.ndarray) -> list[list[Any]]:
        *params, w = values
        matrix = [
            [x if isinstance(x, int) and x == 0 else w * x for x in row]
            for row in piece.form(*params)
        ]
        return [*([*row, 0] for row in matrix), [0] * len(values)]

    return Piece(form, [*piece.params, held(weight)], piece.over)
