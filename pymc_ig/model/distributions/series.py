"""Time series, split into their start and their independent innovations."""

import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

Parts = list[tuple[Variable, Variable]]  # distributions, each with its value


def split_autoregression(rv: Variable, value: Variable) -> Parts:
    rho, sigma, start, *_ = rv.owner.inputs
    order, first = rv.owner.op.ar_order, int(rv.owner.op.constant_term)
    lagged = [rho[..., first + i, None] * value[..., order - i - 1 : -i - 1] for i in range(order)]
    step = pm.Normal.dist(rho[..., :1] * first + pt.add(*lagged), sigma[..., None])
    return [(start, value[..., :order]), (step, value[..., order:])]


def split_random_walk(rv: Variable, value: Variable) -> Parts:
    start, step, _ = rv.owner.inputs
    path = pt.moveaxis(value, -rv.owner.op.ndim_supp, 0)
    return [(start, path[:1]), (step, path[1:] - path[:-1])]
