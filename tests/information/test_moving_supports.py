"""A support may move with a parameter if the density falls gently to zero at its edge."""

import numpy as np
import pymc as pm
import pytest
from scipy import integrate, optimize, special, stats

import pymc_ig as ig
from tests import peers


def shifted(distribution, y):
    def dist(shift, a, size):
        return shift + distribution(a, size)

    with pm.Model() as model:
        pm.CustomDist("y", pm.Normal("shift"), pm.HalfNormal("a"), dist=dist, observed=y)
    return model


def gamma(shape, size):
    return pm.Gamma.dist(shape, 1, size=size)


def test_shifted_lognormal():
    model = shifted(lambda s, size: pm.LogNormal.dist(0, s, size=size), np.ones(7))
    s = 0.6
    cross = -2 * np.exp(s**2 / 2) / s
    expected = [[np.exp(2 * s**2) * (1 + s**-2), cross], [cross, 2 / s**2]]
    found = ig.fisher_information(model, {"shift": 0.3, "a": s}).matrix.toarray()
    np.testing.assert_allclose(found, 7 * np.array(expected), rtol=1e-5)


@pytest.mark.parametrize("shape", [2.8, 3, 8])
def test_shifted_gamma_is_regular_above_a_shape_of_two(shape):
    model = shifted(gamma, [5.0])
    expected = [[1 / (shape - 2), 1 / (shape - 1)], [1 / (shape - 1), special.polygamma(1, shape)]]
    found = ig.fisher_information(model, {"shift": 1, "a": shape}).matrix.toarray()
    np.testing.assert_allclose(found, expected, rtol=1e-5)
    ig.observed_information(model, {"shift": 1, "a": shape})
    for call in (ig.fisher_information, ig.observed_information):
        for irregular in (0.5, 1, 2):
            with pytest.raises(ig.NotDefinedError, match="support of 'y' moves with shift"):
                call(model, {"shift": 1, "a": irregular})


def test_a_shifted_lognormal_with_random_effects():
    y = 0.3 + np.random.default_rng(0).lognormal(0, 0.5, (4, 6))
    with pm.Model() as model:
        shift, mu = pm.Normal("shift"), pm.Normal("mu", 0, pm.HalfNormal("tau"), shape=6)
        pm.CustomDist(
            "y",
            shift,
            mu,
            dist=lambda s, m, size: s + pm.LogNormal.dist(m, 0.5, size=size),
            observed=y,
        )

    def log_likelihood(theta):
        z = np.log(y - theta[0])
        return (
            stats.multivariate_normal(cov=theta[1] ** 2 + np.eye(4) / 4).logpdf(z.T).sum() - z.sum()
        )

    found = ig.observed_information(model, {"shift": 0.3, "tau": 0.4}, "mu").matrix.toarray()
    np.testing.assert_allclose(
        found, -peers.hessian(log_likelihood, np.array([0.3, 0.4])), rtol=1e-4
    )


def extremes(y):
    from pymc_extras.distributions import GenExtreme

    with pm.Model() as model:
        xi = pm.Uniform("xi", -0.9, 0.9)
        GenExtreme("y", pm.Normal("mu"), pm.HalfNormal("sigma"), xi, observed=y)
    return model


@pytest.mark.parametrize("xi", [-0.3, -0.05, 0.1, 0.5])
def test_generalised_extreme_values(xi):
    theta = np.array([xi, 0.2, 1.5])

    def squared_score(p):
        y = stats.genextreme.ppf(p, -xi, *theta[1:])
        s = peers.differences(lambda t: stats.genextreme.logpdf(y, -t[0], *t[1:]), theta, 1e-7)
        return s.T @ s

    t = np.linspace(-4, 3, 57)  # log −log p, in which the integrand is smooth
    t = np.r_[np.linspace(-26, -4.5, 44), t[::4]]
    weights = np.exp(t - np.exp(t))[:, None, None]
    expected = integrate.trapezoid(
        weights * [squared_score(np.exp(-np.exp(x))) for x in t], t, axis=0
    )
    at = dict(zip(["xi", "mu", "sigma"], theta, strict=True))
    found = ig.fisher_information(extremes([0.0]), at).matrix.toarray()
    np.testing.assert_allclose(found, expected, rtol=2e-3, atol=1e-4)


def test_generalised_extreme_values_where_there_is_no_answer():
    model = extremes([0.0])
    with pytest.raises(ig.NotDefinedError, match="support of 'y' moves"):
        ig.fisher_information(model, {"xi": -0.6, "mu": 0, "sigma": 1})
    with pytest.raises(ig.NotDefinedError, match="'xi' the model is 0/0"):
        ig.fisher_information(model, {"xi": 0, "mu": 0, "sigma": 1})


def test_maximum_likelihood_of_extremes_is_scipys():
    y = stats.genextreme.rvs(-0.15, 0.5, 1.2, size=200, random_state=0)
    c, mu, sigma = stats.genextreme.fit(y)
    point = ig.find_mle(extremes(y)).point
    np.testing.assert_allclose(
        [point[k] for k in ("xi", "mu", "sigma")], [-c, mu, sigma], atol=2e-3
    )


def test_a_hill_curve_at_a_zero_dose():
    dose = np.array([0.0, 0.5, 1, 3, 9])

    def information(curve):
        with pm.Model():
            response = curve(pm.LogNormal("ec50"), pm.LogNormal("hill"))
            pm.Normal("y", pm.Normal("base") + response, observed=np.zeros(5))
            return ig.fisher_information(at={"ec50": 2, "hill": 1.5, "base": 0}).matrix.toarray()

    slopes = peers.differences(
        lambda t: t[2] + dose ** t[1] / (t[0] ** t[1] + dose ** t[1]), np.array([2, 1.5, 0])
    )
    for curve in (
        lambda a, b: 1 / (1 + (a / dose) ** b),
        lambda a, b: 1 - 1 / (1 + (dose / a) ** b),
    ):
        np.testing.assert_allclose(information(curve), slopes.T @ slopes, rtol=1e-6)


def generalized_poisson(y, least=0):
    extras = pytest.importorskip("pymc_extras.distributions")
    with pm.Model() as model:
        lam = pm.Beta("lam", 4, 8) if least == 0 else pm.Uniform("lam", least, 1)
        extras.GeneralizedPoisson("y", pm.Gamma("mu", 40, 8), lam, observed=y)
    return model


def generalized_poisson_logp(k, mu, lam):
    return np.log(mu) + (k - 1) * np.log(mu + lam * k) - mu - lam * k - special.gammaln(k + 1)


@pytest.mark.parametrize(("mu", "lam"), [(2.3, 0.2), (2.3, 0.0), (6.1, -0.2)])
def test_counts_whose_edge_is_idle_or_gentle(mu, lam):
    y, at = np.array([1, 4, 2]), {"mu": mu, "lam": lam}
    model = generalized_poisson(y, least=-1)
    k = np.arange(300.0)[mu + lam * np.arange(300) > 0]
    score = np.array([1 / mu + (k - 1) / (mu + lam * k) - 1, k * (k - 1) / (mu + lam * k) - k])
    expected = 3 * (score * np.exp(generalized_poisson_logp(k, mu, lam))) @ score.T
    fisher = ig.fisher_information(model, at).to_xarray().loc[list(at), list(at)]
    np.testing.assert_allclose(fisher, expected, rtol=1e-5)
    slopes = np.array([np.ones(3), y]) / (mu + lam * y)
    curvature = (slopes * (y - 1)) @ slopes.T + np.diag([3 / mu**2, 0])
    observed = ig.observed_information(model, at).to_xarray().loc[list(at), list(at)]
    np.testing.assert_allclose(observed, curvature, rtol=1e-6)


def test_the_estimate_of_counts_with_an_idle_edge():
    y = np.array([0, 1, 4, 2, 9, 0, 3, 6, 1, 2])
    best = optimize.minimize(
        lambda p: -generalized_poisson_logp(y, *p).sum(), [2, 0.3], bounds=[(0.1, 9), (0, 0.9)]
    )
    point = ig.find_mle(generalized_poisson(y)).point
    np.testing.assert_allclose([point["mu"], point["lam"]], best.x, rtol=1e-3)


def test_a_bayesian_bound_needs_the_edge_idle_wherever_the_prior_goes():
    bound = ig.bayesian_information(generalized_poisson([1, 4, 2]), random_seed=1).crb()
    assert 0 < bound.variance["mu"] < 40 / 8**2
    with pytest.raises(ig.NotDefinedError, match="support of 'y' moves"):
        ig.bayesian_information(generalized_poisson([1, 4, 2], least=-0.2), random_seed=1)


def test_counts_with_an_abrupt_edge_are_refused():
    with pm.Model() as model:
        pm.Truncated("y", pm.Poisson.dist(3), upper=pm.HalfNormal("top", 9), observed=[1, 4, 2])
    with pytest.raises(ig.NotDefinedError, match="support of 'y' moves with top"):
        ig.observed_information(model, {"top": 5.5})
