"""What the methods share: scores of many parameters, simulated matrices, and refusals."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import pymc_ig as ig
from tests.latent.cases import curvature, item_response, item_response_units, slopes


def test_items_are_differentiated_together():
    rng = np.random.default_rng(0)
    y, a, b = rng.integers(2, size=(15, 7)), rng.uniform(0.5, 2, 7), rng.normal(size=7)
    model, at, theta = item_response(y), {"a": a, "b": b}, np.r_[a, b]
    scores = slopes(lambda t: item_response_units(t, y), theta).T
    assert_allclose(ig.FisherKernel(model, at, "z").scores(), scores, atol=2e-5)
    exact = curvature(lambda t: item_response_units(t, y).sum(), theta)
    assert_allclose(ig.observed_information(model, at, "z").matrix.toarray(), exact, atol=1e-3)


def test_a_shared_parameter_among_many_local_ones():
    rng = np.random.default_rng(0)
    y, mu = rng.normal(size=(5, 12)), rng.normal(size=12)
    with pm.Model() as model:
        level, sigma = pm.Normal("mu", shape=12), pm.HalfNormal("sigma")
        pm.Normal("y", level + pm.Normal("z", shape=(5, 1)), sigma, observed=y)

    def units(t):
        return stats.multivariate_normal.logpdf(y, t[:12], 1 + t[12] ** 2 * np.eye(12))

    at, theta = {"mu": mu, "sigma": 0.7}, np.r_[mu, 0.7]
    assert_allclose(ig.FisherKernel(model, at, "z").scores(), slopes(units, theta).T, atol=1e-6)
    exact = curvature(lambda t: units(t).sum(), theta)
    assert_allclose(ig.observed_information(model, at, "z").matrix.toarray(), exact, atol=5e-3)


def test_simulated_errors_are_calibrated():
    with pm.Model() as model:
        k = pm.HalfNormal("k")
        rate = pm.Gamma("z", k, k, shape=(6, 1)) * pm.HalfNormal("r")
        pm.Poisson("y", rate, observed=np.ones((6, 8), int))

    def totals(t):  # a group's total is sufficient
        return stats.nbinom.logpmf(np.arange(600), t[0], t[0] / (t[0] + 8 * t[1]))

    scores = slopes(totals, [3, 1.2])
    exact = 6 * scores**2 @ np.exp(totals([3, 1.2]))
    runs = [ig.fisher_information(model, {"k": 3, "r": 1.2}, "z", random_seed=i) for i in range(8)]
    found, mcse = np.array([(x.matrix.diagonal(), x.mcse.diagonal()) for x in runs]).swapaxes(0, 1)
    assert (mcse < 0.016 * exact).all()
    assert (np.mean(((found - exact) / mcse) ** 2, axis=0) < 3.5).all()


@pytest.mark.parametrize("method", [None, "sampling"])
def test_a_mirrored_mode_is_not_missed(method):
    with pm.Model() as model:
        z = pm.Normal("z", pm.Normal("mu"), shape=2)
        pm.Normal("y", z[0] * z[1], 0.3, observed=25.0)
    with pytest.raises(ig.NotDefinedError, match="modes"):
        ig.latent_marginals(model, {"mu": 0.1}, method=method, random_seed=0)


def test_a_special_case_that_hides_the_derivative():
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 9, (5, 4))
    y = 2 * (x**0.5 - 1) + rng.normal(size=x.shape)
    with pm.Model() as model:
        power = pm.Normal("power")
        curve = pt.switch(pt.eq(power, 0), np.log(x), (x**power - 1) / power)
        pm.Normal("y", pm.Normal("a", shape=4) + curve, observed=y)
    for call in ig.fisher_information, ig.observed_information, ig.FisherKernel:
        with pytest.raises(ig.NotDefinedError, match="0/0"):
            call(model, {"power": 0}, "a")
    grid = np.linspace(0.01, 1, 991)[:, None, None]
    values = stats.multivariate_normal(cov=1 + np.eye(5)).logpdf((y - (x**grid - 1) / grid).mT)
    best = grid.ravel()[values.sum(axis=1).argmax()]
    assert_allclose(ig.find_mle(model, "a").point["power"], best, atol=1e-3)
