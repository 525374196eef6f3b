"""Fits with latents integrated out, and the reference posteriors."""

import itertools

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

from tests import datasets
from tests.approximation import posteriors
from tests.approximation.helpers import EFFECTS, ERRORS, assert_moments, fit, grid_moments, schools


def school_scale():
    tau = np.linspace(1e-3, 100, 4000)
    covariances = (25 + np.diag(ERRORS**2 + t**2) for t in tau)
    likelihood = [stats.multivariate_normal.logpdf(EFFECTS, cov=c) for c in covariances]
    return grid_moments(tau, likelihood + stats.halfcauchy.logpdf(tau, scale=5))


@pytest.mark.parametrize(("centred", "names"), [(True, None), (False, None), (True, ["theta"])])
def test_through_the_funnel(centred, names):
    result = fit(schools(centred), marginalize=names)
    assert result["fit"].latent_method == "gaussian"
    assert_moments(result.posterior["tau"], *school_scale(), stretch=0.15)


@pytest.mark.parametrize("seed", range(3))
def test_a_plain_gaussian_in_the_funnel_is_poor(seed):
    result = fit(schools(), marginalize=[], verdict="poor", random_seed=seed)
    assert "tau" in result["fit"].reason and "marginalize=['theta', 'mu']" in result["fit"].reason


def test_the_stored_densities_are_those_of_the_draws():
    result = fit(schools(), marginalize="theta", resample=False, verdict=None)
    mu, tau, theta = (result.posterior[name].values[0].T for name in ("mu", "tau", "theta"))
    log_p = stats.norm.logpdf(mu, 0, 5) + stats.halfcauchy.logpdf(tau, scale=5) + np.log(tau)
    log_p += stats.norm.logpdf(theta, mu, tau).sum(0)
    log_p += stats.norm.logpdf(EFFECTS, theta.T, ERRORS).sum(1)
    np.testing.assert_allclose(result.sample_stats["log_p"][0], log_p)
    variance = 1 / (tau**-2 + ERRORS[:, None] ** -2)
    mean = variance * (mu / tau**2 + (EFFECTS / ERRORS**2)[:, None])
    a, b, c = result["fit"]["precision"].values
    q = stats.multivariate_normal(result["fit"]["mean"][:2], np.linalg.inv([[a, b], [b, c]]))
    log_q = q.logpdf(np.column_stack([mu, np.log(tau)]))
    log_q += stats.norm.logpdf(theta, mean, np.sqrt(variance)).sum(0)
    np.testing.assert_allclose(result.sample_stats["log_q"][0], log_q)


def test_the_laplace_density_is_normalised():
    rng = np.random.default_rng(0)
    root, y = np.tril(rng.normal(size=(6, 6))) / 3, np.array([30, 20, 45, 25, 33, 28])
    with pm.Model() as model:
        f = 3.3 + pm.LogNormal("scale", -1, 0.2) * (root @ pm.Normal("z", shape=6))
        pm.Poisson("y", pm.math.exp(f), observed=y)
    result = fit(model, marginalize="z", resample=False)
    assert result["fit"].latent_method == "laplace"
    f = 3.3 + rng.lognormal(-1, 0.2, (400_000, 1)) * (rng.normal(size=(400_000, 6)) @ root.T)
    evidence = np.log(stats.poisson.pmf(y, np.exp(f)).prod(axis=1).mean())
    assert float(result["fit"]["elbo"]) == pytest.approx(evidence, abs=0.05)


def test_a_switchpoint_against_enumeration():
    y, time = np.array([4, 5, 3, 6, 4, 1, 2, 0, 1, 1]), np.arange(10)
    with pm.Model() as model:
        rates = pm.Gamma("rates", 2, 1, shape=2)
        pm.Poisson("y", rates[1 * (time > pm.DiscreteUniform("k", 0, 9))], observed=y)
    shape = 2 + np.array([y.cumsum(), y.sum() - y.cumsum()])
    rate = 1 + np.array([time + 1, 9 - time])
    exact = special.softmax((special.gammaln(shape) - shape * np.log(rate)).sum(axis=0))
    draws = fit(model, draws=4000).posterior
    assert draws["k"].dtype.kind == "i"
    np.testing.assert_allclose(np.bincount(draws["k"][0], minlength=10) / 4000, exact, atol=0.025)
    mean = shape / rate @ exact
    assert_moments(
        draws["rates"], mean, np.sqrt(shape * (shape + 1) / rate**2 @ exact - mean**2), 0.07, 0.1
    )


def test_nothing_left_to_project():
    with pm.Model() as model:
        causes = pm.Bernoulli("causes", [0.2, 0.5], shape=2)
        pm.Normal("y", causes.sum(), 0.5, observed=1.2)
    states = np.array(list(itertools.product([0, 1], repeat=2)))
    joint = stats.bernoulli.pmf(states, [0.2, 0.5]).prod(1) * stats.norm.pdf(
        1.2, states.sum(1), 0.5
    )
    result = fit(model, draws=4000)
    np.testing.assert_allclose(
        result.posterior["causes"][0].mean("draw"), joint @ states / joint.sum(), atol=0.03
    )
    assert float(result["fit"]["elbo"]) == pytest.approx(np.log(joint.sum()))


@pytest.mark.filterwarnings("ignore:Data in y contains missing")
def test_missing_counts_are_predicted():
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", 2, 1), observed=[7, np.nan, 9, 8])
    draws = fit(model).posterior
    assert_moments(draws["rate"], 26 / 4, np.sqrt(26) / 4)
    assert_moments(draws["y_unobserved"], 26 / 4, np.sqrt(26 / 4 + 26 / 16))


def test_resampling_corrects_a_plain_fit():
    with pm.Model() as model:
        pm.Gamma("x", 0.5, 1)
    assert "resample=True" in fit(model, verdict="poor")["fit"].reason
    assert_moments(fit(model, resample=True).posterior["x"], 0.5, np.sqrt(0.5), 0.05, 0.1)


@pytest.mark.slow
@pytest.mark.parametrize("name", posteriors.MODELS)
def test_posteriors_against_nuts(name):
    model = posteriors.MODELS[name]()
    draws = fit(model).posterior
    for variable, moments in posteriors.reference(model, 4000).items():
        assert_moments(draws[variable], **moments)


@pytest.mark.slow_except("True")
@pytest.mark.parametrize("centred", [True, False])
def test_radon_against_quadrature(centred):
    county, floor, y = datasets.radon()
    # Given both scales, (mu, beta, a − mu) is Gaussian.
    X = np.column_stack([np.ones(len(y)), floor, np.eye(85)[county]])
    gram, report = X.T @ X, np.eye(87) + np.outer(np.arange(87) > 1, np.arange(87) == 0)
    log_weights, means, variances = [], [], []
    for t, s in itertools.product(np.linspace(0.1, 0.6, 26), np.linspace(0.68, 0.84, 17)):
        prior = np.append([1e-2, 1e-2], np.full(85, t**-2))
        covariance, shift = np.linalg.inv(gram / s**2 + np.diag(prior)), X.T @ y / s**2
        twice = shift @ covariance @ shift - y @ y / s**2 + np.linalg.slogdet(covariance)[1]
        log_weights.append((twice - t**2 - s**2) / 2 - 85 * np.log(t) - len(y) * np.log(s))
        means.append([t, s, *report @ covariance @ shift])
        variances.append([0, 0, *(report @ covariance @ report.T).diagonal()])
    weights = special.softmax(log_weights)
    mean = weights @ means
    sd = np.sqrt(weights @ (variances + (means - mean) ** 2))
    draws = fit(posteriors.radon(centred)).posterior
    assert_moments(np.dstack([draws[n] for n in ("tau", "sigma", "mu", "beta", "a")]), mean, sd)


def test_a_long_vector_of_nuisances_goes_with_the_effects():
    """Each trial's two arms tell only their difference, whose variance is τ² + 2."""
    y = np.random.default_rng(0).normal([0, 0.4], [1, 1.1], (150, 2))
    with pm.Model() as model:
        base = pm.StudentT("base", 30, mu=0, sigma=20, shape=150)
        effect = pm.Normal("effect", pm.Normal("d", 0, 10), pm.HalfNormal("tau"), shape=150)
        pm.Normal("control", base, 1, observed=y[:, 0])
        pm.Normal("treated", base + effect, 1, observed=y[:, 1])
    result = fit(model)
    assert set(result["fit"].marginalized.split(", ")) == {"base", "d", "effect"}
    tau, gaps = np.linspace(1e-3, 2, 400), np.diff(y).ravel()
    total = tau**2 + 2
    marginal = -149 / 2 * np.log(total) - 75 * gaps.var() / total - tau**2 / 2
    assert_moments(result.posterior["tau"], *grid_moments(tau, marginal), stretch=0.15)
