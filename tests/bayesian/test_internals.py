"""The simulated scores and the fitted metric beneath the Bayesian bounds, which no call returns."""

import numpy as np
import pymc as pm
import pytest

import pymc_ig as ig
from pymc_ig.bayesian.metric_network import MetricNetwork
from pymc_ig.model.cache import read
from pymc_ig.model.local.prior_predictive import prior_predictive
from tests.bayesian.test_information import MODELS


@pytest.mark.slow_except("Normal", "StudentT", "Dirichlet", "AR")
@pytest.mark.parametrize("name", MODELS)
def test_the_matrix_is_the_covariance_of_the_score(name):
    with pm.Model() as model:
        MODELS[name]()
    source = prior_predictive(read(model))
    draws = source.draw(40_000, np.random.default_rng(1))
    score = source.score(draws) + source.data_noise(draws, np.random.default_rng(2), 1)[:, 0]
    products = score[:, None] * score
    information = ig.bayesian_information(model, space="unconstrained", draws=10_000, random_seed=0)
    error = np.hypot(information.mcse.toarray(), products.std(axis=2) / 200)
    assert (abs(information.matrix.toarray() - products.mean(axis=2)) <= 4.5 * error + 1e-12).all()


def test_the_score_is_the_gradient_of_pymcs_density():
    with pm.Model() as model:
        top = pm.Gamma("top", 3, 1)
        p = pm.Dirichlet("p", [1, 2, 3])
        pm.Gumbel("y", pm.Uniform("x", 0, top) + p, 1, observed=pm.Data("data", np.zeros(3)))
    reading = read(model)
    draws = prior_predictive(reading).draw(1, np.random.default_rng(0))
    score = prior_predictive(reading).score(draws)[:, 0]
    pm.set_data({"data": draws[reading.observed[0].x][0]}, model=model)
    point = {v.u.name: draws[v.u][0] for v in reading.parameters}
    np.testing.assert_allclose(score, model.compile_dlogp(mode="FAST_COMPILE")(point))


@pytest.mark.parametrize("kind", [pm.Gamma, pm.Beta, pm.Normal, pm.NegativeBinomial])
def test_the_stand_in_for_the_data_score_has_the_fisher_covariance(kind):
    with pm.Model() as model:
        a, b = pm.LogNormal("a", shape=3), pm.LogNormal("b")
        kind("y", a, b, observed=np.full((2, 3), 1 if kind is pm.NegativeBinomial else 0.5))
    source, rng = prior_predictive(read(model)), np.random.default_rng(0)
    draws = source.draw(1, rng)
    at = {name: np.exp(draws[u][0]) for name, u in zip("ab", source.wrt, strict=True)}
    exact = ig.fisher_information(model, at, space="unconstrained").matrix.toarray()
    noise = source.data_noise(draws, rng, 100_000)[..., 0] / np.sqrt(exact.diagonal())[:, None]
    np.testing.assert_allclose(
        np.cov(noise), exact / np.sqrt(np.outer(*[exact.diagonal()] * 2)), atol=0.02
    )


def test_a_matrix_function_is_recovered_from_single_outer_products():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(6000, 2))
    root = np.zeros((len(x), 2, 2))
    root[:, 0, 0], root[:, 1, 0], root[:, 1, 1] = np.exp(x[:, 0]), np.tanh(x[:, 1]), 1
    s, base = root @ rng.normal(size=(len(x), 2, 1)), np.tile(0.1 * np.eye(2), (len(x), 1, 1))
    fitted = base + MetricNetwork(x, s @ s.mT, base, rng)(x)
    ratios = np.linalg.eigvals(np.linalg.solve(fitted, base + root @ root.mT)).real
    assert np.quantile(abs(np.log(ratios)), 0.9) < 0.25
