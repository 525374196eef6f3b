"""A large zero-sum variable has other coordinates inside. No answer may show it."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import pymc_ig as ig

K = 37
RNG = np.random.default_rng(0)
GROUP = np.append(np.arange(K), RNG.integers(K // 2, size=150))
EFFECT = (lambda a: a - a.mean())(RNG.normal(size=K))
Y = EFFECT[GROUP] + RNG.normal(size=len(GROUP))
AT = {"a": EFFECT, "tau": 0.9, "mu": 0.1}
QUIET = {"random_seed": 0, "progressbar": False}


def hierarchy(centred=True):
    with pm.Model() as model:
        tau = pm.LogNormal("tau", 0, 0.2)
        a = pm.ZeroSumNormal("a", tau if centred else 1, shape=K)
        pm.Normal("y", pm.Normal("mu") + (a if centred else tau * a)[GROUP], 1, observed=Y)
    return model


def linear():
    """Return a Gaussian model, and the exact posterior mean and covariance of its effects."""
    with pm.Model() as model:
        pm.Normal("y", pm.ZeroSumNormal("a", 0.8, shape=K)[GROUP], 1, observed=Y)
    prior, design = 0.64 * (np.eye(K) - 1 / K), np.eye(K)[GROUP]
    gain = np.linalg.solve(design @ prior @ design.T + np.eye(len(Y)), design @ prior).T
    return model, gain @ Y, prior - gain @ design @ prior


def test_bounds_fits_and_diagnoses_match_the_exact_posterior():
    model, mean, covariance = linear()
    variance = covariance.diagonal()
    np.testing.assert_allclose(ig.bayesian_crb(model, **QUIET).variance["a"], variance, rtol=0.03)
    np.testing.assert_allclose(ig.bayesian_information(model).crb().variance["a"], variance)
    fitted = ig.fit(model, draws=4000, **QUIET)
    np.testing.assert_allclose(fitted.posterior["a"].mean(["chain", "draw"]), mean, atol=0.05)
    table = ig.summary(ig.diagnose(fitted, model))
    np.testing.assert_allclose(table["bound"], variance, rtol=1e-6)
    assert set(table["verdict"]) == {"ok"}


@pytest.mark.parametrize("family", [None, "mean_field"])
def test_nuts_starts_in_its_own_coordinates(family):
    model, mean, covariance = linear()
    start = ig.nuts_start(ig.fit(model, family=family, draws=4000, **QUIET), model)
    turn = model.rvs_to_transforms[model["a"]].forward(pt.eye(K)).eval(mode="FAST_COMPILE")
    np.testing.assert_allclose(start["initvals"]["a"], mean, atol=0.02)
    variance = (turn.T @ covariance @ turn).diagonal()
    np.testing.assert_allclose(start["step"].potential._var, variance, rtol=0.12)


def _matrix(call, **more):
    def run(model):
        found = call(model, space="unconstrained", **more)
        assert "a_zerosum__[0]" in found.labels
        return found.matrix.diagonal()

    return run


CALLS = {
    "fisher": _matrix(ig.fisher_information, at=AT),
    "observed": _matrix(ig.observed_information, at=AT),
    "bayesian": _matrix(ig.bayesian_information, draws=100, random_seed=0),
    "marginal": lambda m: ig.fisher_information(m, AT, "a").matrix.toarray(),
    "latents": lambda m: ig.latent_marginals(m, AT, "a")["sd"]["a"],
    "mle": lambda m: ig.find_mle(m, "a").point["tau"],
    "mean field": lambda m: ig.fit(m, family="mean_field", draws=5, **QUIET).fit["sd"],
    "hierarchy": lambda m: ig.hierarchy(m, AT).groups[["data_share", "pooling"]],
    "blanket": lambda m: len(ig.markov_blanket("a[3]", m).members),
}
