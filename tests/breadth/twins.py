"""Cases written again by hand, where PyMC's own density or simulator is no reference.

A twin has the case's variables and data, and the same joint distribution.
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from tests.breadth import zoo
from tests.peers import PYTHON


def _seen(model):
    return model.rvs_to_values[model.observed_RVs[0]].eval(mode=PYTHON)


def customdist_logp(model):
    """An exponential density that has no `random`."""
    with pm.Model() as twin:
        eta = pm.Normal("a", 0, 2) + zoo.X @ pm.Normal("b", shape=2)
        pm.Exponential("y", pt.exp(eta), observed=_seen(model))
    return twin


def minibatch(model):
    """The regression on all its rows."""
    with pm.Model() as twin:
        pm.Normal("y", pm.Normal("b") * zoo.x, pm.HalfNormal("s"), observed=zoo.y)
    return twin


def missing_mvnormal(model):
    """PyMC's term for the observed part is the joint density. Here it is the marginal."""
    cov, column = np.kron(np.eye(3), [[1, 0.5], [0.5, 1]]), np.tile([0, 1], 3)
    seen = np.array([0, 1, 3, 4, 5])
    with pm.Model() as twin:
        mu = pm.Normal("mu", shape=2)
        y = pm.MvNormal("y_observed", mu[column[seen]], cov[seen][:, seen], observed=_seen(model))
        rest = pm.Normal("y_unobserved", mu[0] + 0.5 * (y[2] - mu[1]), 0.75**0.5, shape=1)
        pm.Deterministic("y", pt.concatenate([y[:2], rest, y[2:]]).reshape((3, 2)))
    return twin


def statespace(model):
    """A local level as one MvNormal. The filter's term does not follow simulated data."""
    y = _seen(model).ravel()
    steps = np.minimum.outer(*[np.arange(len(y))] * 2)
    with pm.Model() as twin:
        start = pm.Deterministic("P0", pt.eye(1))
        level = pm.Normal("initial_level_trend", shape=1)
        walk, noise = pm.HalfNormal("sigma_level_trend", shape=1), pm.HalfNormal("sigma_obs")
        cov = start + walk**2 * steps + (noise**2 + 1e-8) * np.eye(len(y))  # the filter's jitter
        pm.MvNormal("obs", level * np.ones(len(y)), cov, observed=y)
    return twin


TWINS = {f.__name__: f for f in (customdist_logp, minibatch, missing_mvnormal, statespace)}
