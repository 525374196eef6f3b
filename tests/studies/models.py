"""Small models whose risks have closed forms."""

import numpy as np
import pymc as pm

import pymc_ig as ig


def gaussian_mean(n=5, tau=2.0, sigma=1.5):
    with pm.Model() as model:
        mu = pm.Normal("mu", 0, tau)
        pm.Normal("y", mu, sigma, observed=np.zeros(n))
    return model


def location_scale(n=12):
    with pm.Model() as model:
        mu, sigma = pm.Normal("mu", 0, 2), pm.HalfNormal("sigma", 2)
        pm.Deterministic("v", sigma**2)
        pm.Normal("y", mu, sigma, observed=np.zeros(n))
    return model


def beta_binomial():
    with pm.Model() as model:
        p = pm.Beta("p", 3, 3)
        pm.Deterministic("square", p**2)
        pm.Binomial("y", 10, p, observed=4)
    return model


def mean(data):
    return {"mu": data["y"].mean()}


def study(model, estimator=mean, at=None, replicates=200, **options):
    options = {"random_seed": 1, "progressbar": False} | options
    return ig.mse_study(model, estimator, at, replicates, **options)


def agrees(tree, statistic, name, expected, **sel):
    """Say whether a statistic is within 3.5 of its standard errors of the expected value."""
    value, error = (tree[group][name].sel(sel) for group in (statistic, f"{statistic}_mcse"))
    return bool((abs(value - expected) < 3.5 * error).all())
