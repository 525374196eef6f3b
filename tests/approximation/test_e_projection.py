"""The e-projection against closed forms and quadrature."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import optimize, special, stats

import pymc_ig as ig
from tests.approximation.helpers import assert_moments, fit, gaussian, precision, regression


@pytest.mark.parametrize(
    ("size", "family"), [(1, None), (5, None), (5, "sparse"), (60, None), (60, "dense")]
)
def test_exact_on_a_gaussian(size, family):
    model, mean, exact, evidence = regression(size)
    result = fit(model, family=family)
    np.testing.assert_allclose(gaussian(result)[0], mean, atol=1e-8)
    np.testing.assert_allclose(precision(result), exact, atol=1e-6)
    assert float(result["fit"]["elbo"]) == pytest.approx(evidence)
    assert result["fit"]["pareto_k"] == 0 and result["fit"]["converged"]


@pytest.mark.parametrize("seed", range(6))
def test_units_do_not_matter(seed):
    size = 50 if seed % 2 else 6
    scales = 10 ** np.random.default_rng(seed).uniform(-7, 7, size)
    model, mean, exact, _ = regression(size, seed, scales)
    found, sd = gaussian(fit(model))
    expected = np.sqrt(np.diag(np.linalg.inv(exact * np.outer(scales, scales)))) * scales
    np.testing.assert_allclose((found - mean) / expected, 0, atol=1e-5)
    np.testing.assert_allclose(sd, expected, rtol=1e-5)


def test_a_chain_keeps_its_sparsity():
    n = 1500
    y = np.random.default_rng(0).normal(size=n).cumsum()
    with pm.Model() as model:
        x = pm.GaussianRandomWalk("x", sigma=1, init_dist=pm.Normal.dist(), shape=n)
        pm.Normal("y", x, 1, observed=y)
    steps = np.eye(n) - np.eye(n, k=-1)
    exact, result = steps.T @ steps + np.eye(n), fit(model)
    assert result["fit"].sizes["entry"] == 2 * n - 1
    np.testing.assert_allclose(precision(result), exact, atol=1e-8)
    covariance = np.linalg.inv(exact)
    assert_moments(
        result.posterior["x"], covariance @ y, np.sqrt(covariance.diagonal()), 0.02, 0.08
    )


@pytest.mark.parametrize("size", [2, 110])
@pytest.mark.parametrize("family", ["mean_field", "blocks"])
def test_factorised_families_keep_the_precisions_blocks(family, size):
    with pm.Model() as model:
        a, b = pm.Normal("a", shape=size), pm.Normal("b", shape=size)
        pm.Normal("y", a + a.mean() + b, 0.1, observed=np.ones(size))
    design = np.hstack([np.eye(size) + 1 / size, np.eye(size)])
    exact = 100 * design.T @ design + np.eye(2 * size)
    mask = np.eye(2 * size) if family == "mean_field" else np.kron(np.eye(2), np.ones((size, size)))
    result = fit(model, family=family, verdict="poor")
    np.testing.assert_allclose(precision(result), exact * mask, atol=1e-6)
    np.testing.assert_allclose(
        gaussian(result)[0], np.linalg.solve(exact, 100 * design.sum(0)), atol=1e-6
    )
    assert "the default family" in result["fit"].reason


@pytest.mark.parametrize("shape", [0.7, 3.0])
def test_a_skewed_posterior_matches_the_closed_form(shape):
    with pm.Model() as model:
        pm.Gamma("x", shape, 2)
    (mean,), (sd,) = gaussian(fit(model, verdict=None))
    assert sd == pytest.approx(shape**-0.5, rel=0.015)
    assert mean == pytest.approx(np.log(shape / 2) - 0.5 / shape, abs=0.01)


def test_a_skewed_posterior_matches_quadrature():
    with pm.Model() as model:
        pm.SkewNormal("x", mu=0, sigma=1, alpha=4)
    z, w = special.roots_hermitenorm(120)

    def divergence(p):
        return -p[1] - w @ stats.skewnorm.logpdf(p[0] + np.exp(p[1]) * z, 4) / w.sum()

    best = optimize.minimize(divergence, [0.5, -0.5]).x
    np.testing.assert_allclose(
        np.ravel(gaussian(fit(model))), [best[0], np.exp(best[1])], rtol=0.01
    )


@pytest.mark.parametrize("size", [1, 60, 300])
def test_a_kink_has_curvature(size):
    with pm.Model() as model:
        pm.Laplace("x", 0, 0.1, shape=size)
    mean, sd = gaussian(fit(model, verdict=None))
    np.testing.assert_allclose(sd, 0.1 * np.sqrt(np.pi / 2), rtol=0.06)
    np.testing.assert_allclose(mean, 0, atol=0.01)


@pytest.mark.parametrize("marginalize", [None, []])
def test_seven_points_far_from_the_start(marginalize):
    x = np.arange(7.0)
    y = 50 + 0.5 * x + np.array([0.3, -0.5, 0.1, 0.9, -0.7, 0.2, -0.1])
    with pm.Model() as model:
        mean = pm.Normal("a", 0, 100) + pm.Normal("b", 0, 100) * x
        pm.Normal("y", mean, pm.HalfNormal("s", 100), observed=y)
    result = fit(model, marginalize=marginalize, verdict="ok" if marginalize is None else None)
    assert result["fit"]["converged"]
    found = [result.posterior[name].median() for name in "ba"]
    np.testing.assert_allclose(found, np.polyfit(x, y, 1), atol=0.05)


def test_overflow_on_the_way():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 1e5, 200)
    y = rng.poisson(np.exp(9 + 3e-5 * x))
    with pm.Model() as model:
        pm.Poisson("y", pt.exp(pm.Flat("a") + pm.Flat("b") * x), observed=y)
    mean, sd = gaussian(fit(model))
    X = np.column_stack([np.ones(200), x])
    rate = np.exp(X @ mean)
    covariance = np.linalg.inv(X.T * rate @ X)
    np.testing.assert_allclose(covariance @ X.T @ (y - rate) / sd, 0, atol=0.01)
    np.testing.assert_allclose(sd, np.sqrt(covariance.diagonal()), rtol=0.01)


def test_a_start_on_a_saddle():
    rng = np.random.default_rng(0)
    y = np.append(rng.normal(-3, 1, 100), rng.normal(3, 1, 100))
    with pm.Model() as model:
        pm.NormalMixture("y", w=[0.5, 0.5], mu=pm.Normal("mu", 0, 10, shape=2), sigma=1, observed=y)
    result = fit(model, verdict="poor")
    mean, sd = gaussian(result)
    assert result["fit"]["converged"] and "second mode" in result["fit"].reason
    np.testing.assert_allclose(np.sort(mean), [y[:100].mean(), y[100:].mean()], atol=0.05)
    np.testing.assert_allclose(sd, 0.1, rtol=0.05)


def test_draws_stay_inside_a_wall():
    with pm.Model() as model:
        x = pm.Normal("x", initval=-1.0)
        pm.Potential("wall", pt.switch(x > 0, 0, -np.inf))
    result = fit(model)
    assert result.posterior["x"].min() > 0 and "cut" in result["fit"].reason
    assert_moments(result.posterior["x"], stats.halfnorm.mean(), stats.halfnorm.std())


def test_a_hierarchy_does_not_stick_in_its_funnel():
    rng = np.random.default_rng(0)
    y = rng.normal(0, 0.6, 3000) + rng.normal(size=3000)
    with pm.Model() as model:
        tau = pm.HalfNormal("tau", initval=0.1)
        pm.Normal("y", pm.Normal("a", 0, tau, shape=3000), 1, observed=y)
    result = fit(model, marginalize=[], verdict="poor")
    assert result["fit"]["converged"] and "tau" in result["fit"].reason
    assert result.posterior["tau"].mean() == pytest.approx(np.sqrt(np.mean(y**2) - 1), abs=0.015)


@pytest.mark.parametrize("size", [1, 50])
def test_an_improper_posterior_is_not_passed(size):
    with pm.Model() as model:
        a, b = pm.Flat("a", shape=size), pm.Flat("b")
        pm.Normal("y", a + b, 1, observed=np.zeros(size))
    result = fit(model, verdict="poor")
    assert not result["fit"]["converged"] and "proper" in result["fit"].reason


def test_impossible_data_are_named():
    with pm.Model() as model:
        pm.Gamma("y", 2, pm.HalfNormal("rate"), observed=[1.0, -1.0])
    with pytest.raises(ig.NotDefinedError, match="'y'"):
        fit(model)


def test_the_better_of_two_modes_is_kept():
    with pm.Model() as model:
        x = pm.Normal("x", 0, 3, initval=-0.5)
        pm.Normal("y", pt.stack([x**2, x]), [0.2, 0.5], observed=[4, 2])
    assert gaussian(fit(model))[0] == pytest.approx(2, abs=0.02)


@pytest.mark.parametrize("shape", [(), (60,)])
def test_a_slab_beneath_a_spike_is_not_passed_over(shape):
    """The true sd is 0.45, and the Gaussian in the spike has 0.001."""
    with pm.Model() as model:
        x = pm.NormalMixture("x", [0.7, 0.3], 0, [0.001, 2], shape=shape)
        pm.Normal("y", x, observed=np.full(shape, 0.7))
    with pytest.warns(ig.PoorFitWarning, match="far beyond the draws"):
        result = ig.fit(model, random_seed=0, progressbar=False)
    table = ig.compare({"m": (model, result)}, criteria="log_evidence", progressbar=False)
    assert "far beyond" in table.attrs["reasons"]["m"]["log_evidence"]


def test_a_jump_that_no_score_shows_moves_the_mean():
    with pm.Model() as model:
        pm.Mixture("x", [0.5, 0.5], [pm.HalfNormal.dist(1), pm.Normal.dist(0, 1)])
    with pytest.warns(ig.PoorFitWarning, match="mean of x is off by about 0.4"):
        ig.fit(model, random_seed=0, progressbar=False)


def test_the_next_turn_of_a_periodic_likelihood_is_a_second_mode():
    with pm.Model() as model:
        pm.VonMises("y", pm.Normal("mu", 0, 10), 4, observed=[0.1, -0.3, 0.4, 0.2])
    with pytest.warns(ig.PoorFitWarning, match="second mode"):
        ig.fit(model, random_seed=0, progressbar=False)


@pytest.mark.filterwarnings("error::pymc_ig.PoorFitWarning")
def test_the_lower_tail_of_a_logarithm_is_no_far_mass():
    with pm.Model() as model:
        folded = {"dist": lambda size: abs(pm.Normal.dist(1, 1, size=size)), "initval": 1}
        x = pm.CustomDist("x", **folded, transform=pm.distributions.transforms.log)
        pm.Normal("y", x, 1, observed=0.7)
    draws = ig.fit(model, random_seed=0, progressbar=False).posterior["x"]
    assert [draws.mean(), draws.std()] == pytest.approx([0.912, 0.589], abs=0.03)
