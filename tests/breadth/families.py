"""Textbook information matrices, to average over a prior whose simulated data would overflow.

Each function returns a likelihood's parameters, and its Fisher matrix in them as nested lists.
"""

import numpy as np
import pytensor.tensor as pt
from scipy.special import polygamma


def _params(rv):
    return rv.owner.op.dist_params(rv.owner)


def poisson(rv):
    return [pt.log(*_params(rv))], lambda log_mean: [[np.exp(log_mean)]]


def gamma(rv):
    def matrix(log_shape, log_mean):
        a = np.exp(log_shape)
        own = np.where(a > 1e4, 0.5 + 1 / (6 * a), a**2 * polygamma(1, a) - a)
        return [[own, 0], [0, a]]

    shape, scale = _params(rv)
    return [pt.log(shape), pt.log(shape * scale)], matrix


def beta(rv):
    def matrix(log_a, log_b):
        a, b = np.exp(log_a), np.exp(log_b)
        own, both = [x**2 * polygamma(1, x) for x in (a, b)], polygamma(1, a + b)
        return [[own[0] - a * a * both, -a * b * both], [-a * b * both, own[1] - b * b * both]]

    return [pt.log(x) for x in _params(rv)], matrix


def hurdle(rv):
    _, weights, _, positive = rv.owner.inputs
    params, inner = FAMILIES[positive.owner.op.name](positive)

    def matrix(p, *rest):
        rows = [[0, *(p * x for x in row)] for row in inner(*rest)]
        return [[1 / (p * (1 - p)), *[0] * len(rest)], *rows]

    return [weights[..., 1], *params], matrix


FAMILIES = {"poisson": poisson, "gamma": gamma, "beta": beta, "hurdle": hurdle}


def family(rv):
    """Return the function for an observed variable, if there is one."""
    op = rv.owner.op
    return FAMILIES.get("hurdle" if "Hurdle" in type(op).__name__ else getattr(op, "name", None))
