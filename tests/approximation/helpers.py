"""Small models, and ways to read a fit."""

import warnings

import numpy as np
import pymc as pm
from scipy import sparse

import pymc_ig as ig
from tests import datasets

EFFECTS, ERRORS = datasets.SCHOOL_EFFECTS, datasets.SCHOOL_ERRORS


def fit(model, projection="e", **options):
    """Fit quietly. Unless told otherwise, require the verdict "ok"; a warning must match it."""
    verdict = options.pop("verdict", "ok")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("error")
        warnings.simplefilter("always", ig.PoorFitWarning)
        result = ig.fit(model, projection, **{"random_seed": 0, "progressbar": False} | options)
    assert bool(caught) == (result["fit"].verdict == "poor")
    assert verdict in (None, result["fit"].verdict), result["fit"].reason
    return result


def precision(result):
    group = result["fit"]
    at = group["precision_row"].values, group["precision_column"].values
    upper = sparse.csr_array((group["precision"].values, at), (group.sizes["coordinate"],) * 2)
    return (upper + sparse.triu(upper, 1).T).toarray()


def gaussian(result):
    return result["fit"]["mean"].values, result["fit"]["sd"].values


def assert_moments(draws, mean, sd, shift=0.15, stretch=0.2):
    draws = np.asarray(draws)[0]
    assert np.max(abs(draws.mean(axis=0) - mean) / sd) < shift
    assert np.max(abs(draws.std(axis=0) / sd - 1)) < stretch


def regression(size=4, seed=0, scales=1.0):
    """Return a linear model with known noise, and its posterior's mean, precision and evidence."""
    rng = np.random.default_rng(seed)
    X, y = (
        rng.normal(size=(3 * size, size)) + rng.normal(size=(3 * size, 1)),
        rng.normal(size=3 * size),
    )
    with pm.Model() as model:
        pm.Normal("y", (X / scales) @ pm.Normal("b", 0, scales, shape=size), 1, observed=y)
    exact, marginal = X.T @ X + np.eye(size), X @ X.T + np.eye(len(y))
    evidence = -(y @ np.linalg.solve(marginal, y) + np.linalg.slogdet(2 * np.pi * marginal)[1]) / 2
    mean = np.linalg.solve(exact, X.T @ y) * scales
    return model, mean, exact / np.outer(scales, scales), evidence


def schools(centred=True):
    with pm.Model(coords={"school": list("ABCDEFGH")}) as model:
        mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
        if centred:
            theta = pm.Normal("theta", mu, tau, dims="school")
        else:
            theta = pm.Deterministic(
                "theta", mu + tau * pm.Normal("z", dims="school"), dims="school"
            )
        pm.Normal("y", theta, pm.Data("se", ERRORS, dims="school"), observed=EFFECTS, dims="school")
    return model


def grid_moments(x, log_density):
    weights = np.exp(log_density - log_density.max())
    mean = np.average(x, weights=weights)
    return mean, np.sqrt(np.average((x - mean) ** 2, weights=weights))
