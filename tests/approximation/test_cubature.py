"""Hierarchies too large for an integral at each draw, against quadrature in NumPy."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

from tests.approximation.helpers import assert_moments, fit

SHOWN = 40  # groups whose effects are compared


def effects(groups, centred):
    mu, tau = pm.Normal("mu"), pm.HalfNormal("tau")
    if centred:
        return pm.Normal("a", mu, tau, shape=groups)
    return pm.Deterministic("a", mu + tau * pm.Normal("z", shape=groups))


def logistic(centred=True, scale=0.8):
    rng, x = np.random.default_rng(0), np.repeat([0.0, 1.0], 5)
    y = rng.random((600, 10)) < special.expit(rng.normal(0.3, scale, (600, 1)) - 0.5 * x)
    with pm.Model() as model:
        eta = effects(600, centred)[np.arange(6000) // 10] + pm.Normal("b") * np.tile(x, 600)
        pm.Bernoulli("y", logit_p=eta, observed=y.ravel())
    return model, y


def grid(*ranges):
    return np.array(np.meshgrid(*(np.linspace(*r, 25) for r in ranges))).reshape(3, -1, 1)


def summary(points, log_density, mean, variance):
    """Return the moments of the parameters and the effects, and the log of the grid's sum."""
    weights, theta = special.softmax(log_density), points[..., 0].T
    assert weights[((theta == theta.min(0)) | (theta == theta.max(0))).any(1)].sum() < 1e-3
    values, variance = np.hstack([theta, mean]), np.hstack([0 * theta, variance])
    centre = weights @ values
    evidence = special.logsumexp(log_density) + np.log(np.ptp(theta, axis=0) / 24).sum()
    return centre, np.sqrt(weights @ (variance + (values - centre) ** 2)), evidence


def logistic_reference(y, scales=(0.55, 1.05)):
    mu, tau, b = points = grid((0.0, 0.6), scales, (-0.8, -0.2))
    sums, which, counts = np.unique(
        y.reshape(-1, 2, 5).sum(2), axis=0, return_inverse=True, return_counts=True
    )
    nodes, weights = special.roots_hermitenorm(50)
    a = mu + tau * nodes
    eta = np.stack([a, a + b], axis=-1)
    mass = np.exp(eta @ sums.T - 5 * np.logaddexp(0, eta).sum(-1, keepdims=True))
    m0, m1, m2 = (np.einsum("pn,png->pg", a**k * weights / weights.sum(), mass) for k in range(3))
    prior = stats.norm.logpdf(points).sum(axis=(0, 2)) + np.log(2)
    mean, variance = (x[:, which.ravel()[:SHOWN]] for x in (m1 / m0, m2 / m0 - (m1 / m0) ** 2))
    prior[tau[:, 0] < 0] = -np.inf
    return summary(points, np.log(m0) @ counts + prior, mean, variance)


def linear_reference(y):
    (groups, n), means = y.shape, y.mean(axis=1)
    mu, tau, sigma = points = grid((0.24, 0.36), (0.43, 0.57), (0.97, 1.03))
    total = tau**2 + sigma**2 / n
    between = groups * (np.log(n * total) + (means.var() + (means.mean() - mu) ** 2) / total)
    within = groups * ((n - 1) * np.log(sigma**2) + n * y.var(axis=1).mean() / sigma**2)
    log_density = -(between + within + y.size * np.log(2 * np.pi))[:, 0] / 2
    log_density += stats.norm.logpdf(points).sum(axis=(0, 2)) + np.log(4)
    mean = mu + tau**2 / total * (means[:SHOWN] - mu)
    return summary(points, log_density, mean, 0 * mean + tau**2 * sigma**2 / n / total)


def check(result, third, mean, sd, evidence):
    assert result["fit"].method == "cubature" and "approximation" in result["fit"].reason
    draws = result.posterior
    found = np.dstack([draws["mu"], draws["tau"], draws[third], draws["a"][..., :SHOWN]])
    assert_moments(found, mean, sd, shift=0.05, stretch=0.05)
    assert float(result["fit"]["elbo_trace"][-1]) == pytest.approx(evidence, abs=0.05)
    return evidence - float(result["fit"]["elbo"])


@pytest.mark.slow_except("True")
@pytest.mark.parametrize("centred", [True, False])
def test_a_logistic_hierarchy(centred):
    model, y = logistic(centred)
    # The ELBO falls short by what 600 Gaussians lack of the conditionals.
    assert 0 < check(fit(model), "b", *logistic_reference(y)) < 1


@pytest.mark.slow
@pytest.mark.parametrize("centred", [True, False])
def test_a_linear_hierarchy(centred):
    rng = np.random.default_rng(0)
    y = rng.normal(rng.normal(0.3, 0.5, (5000, 1)), 1, (5000, 8))
    with pm.Model() as model:
        mean = effects(5000, centred)[np.arange(y.size) // 8]
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=y.ravel())
    assert abs(check(fit(model, draws=500), "sigma", *linear_reference(y))) < 0.1


@pytest.mark.slow
def test_a_scale_that_may_be_zero_is_right_with_an_integral_for_each_draw():
    model, y = logistic(centred=False, scale=0.3)
    draws = fit(model).posterior
    mean, sd, _ = logistic_reference(y, (-0.01, 0.47))
    assert_moments(np.dstack([draws[name] for name in ("mu", "tau", "b")]), mean[:3], sd[:3])


@pytest.mark.slow
def test_nested_effects_lose_the_bias_of_laplaces_integral():
    rng = np.random.default_rng(0)
    eta = rng.normal(rng.normal(0.3, 0.6, (100, 1)), 0.8, (100, 12))
    y = rng.random((100, 12, 5)) < special.expit(eta[..., None])
    with pm.Model() as model:
        top = pm.Normal("top", pm.Normal("mu"), pm.HalfNormal("between"), shape=100)
        a = pm.Normal("a", top[np.arange(1200) // 12], pm.HalfNormal("within"))
        pm.Bernoulli("y", logit_p=a[np.arange(6000) // 5], observed=y.ravel())

    mu, between, within = points = grid((-0.1, 0.7), (0.35, 0.9), (0.55, 1.1))
    (nodes, weights), c = special.roots_hermitenorm(40), np.linspace(-3, 3.5, 66)
    scales, which = np.unique(within, return_inverse=True)
    p = special.expit(c[:, None] + scales[:, None, None] * nodes)
    inner = np.log(stats.binom.pmf(np.arange(6), 5, p[..., None]).swapaxes(2, 3) @ weights)
    each = np.exp(inner[..., y.sum(axis=2)].sum(axis=-1))  # (scale, c, top)
    prior, log_density = stats.norm.pdf(c, mu, between), stats.norm.logpdf(points).sum(axis=(0, 2))
    for i, likelihood in enumerate(each):
        at = which.ravel() == i
        log_density[at] += np.log(prior[at] @ likelihood).sum(axis=1)
    mean, sd, _ = summary(points, log_density, *np.zeros((2, len(mu), 0)))

    result = fit(model)
    assert (result["fit"].method, result["fit"].latent_method) == ("cubature", "laplace")
    found = np.dstack([result.posterior[name] for name in ("mu", "between", "within")])
    assert_moments(found, mean, sd, shift=0.1, stretch=0.08)


@pytest.mark.slow
def test_a_small_hierarchy_that_a_few_integrals_miss_is_resampled():
    rng = np.random.default_rng(0)
    x, group = rng.normal(size=64), np.arange(64) // 8
    with pm.Model() as model:
        ab = (pm.Normal("z", shape=(8, 2)) * pm.HalfNormal("tau", shape=2))[group]
        rate = pm.math.exp(pm.Normal("mu") + ab[:, 0] + (pm.Normal("b") + ab[:, 1]) * x)
        pm.NegativeBinomial("y", rate, pm.Gamma("k", 9, 1), observed=rng.poisson(3, 64))
    result = fit(model, draws=500)
    assert result["fit"].method == "cubature" and result["fit"]["resampled"]
    exact = fit(model, marginalize="z", draws=500).posterior["tau"][0].to_numpy()
    assert_moments(result.posterior["tau"], exact.mean(axis=0), exact.std(axis=0), shift=0.2)
