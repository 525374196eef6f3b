"""The m-projection against closed forms, quadrature and long runs of a sampler."""

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import special, stats

import pymc_ig as ig
from tests.approximation.helpers import fit, gaussian, grid_moments, precision, regression, schools


@pytest.mark.parametrize(("size", "method"), [(4, None), (4, "ep"), (30, "importance"), (70, None)])
def test_exact_on_a_gaussian(size, method):
    model, mean, exact, _ = regression(size)
    result = fit(model, "m", method=method)
    np.testing.assert_allclose(gaussian(result)[0], mean, atol=1e-6)
    np.testing.assert_allclose(precision(result), exact, atol=1e-5)


@pytest.mark.parametrize("method", ["importance", "ep"])
def test_mean_field_keeps_the_marginal_variances(method):
    model, _, exact, _ = regression()
    result = fit(model, "m", method=method, family="mean_field")
    np.testing.assert_allclose(
        precision(result), np.diag(1 / np.linalg.inv(exact).diagonal()), atol=1e-6
    )


@pytest.mark.parametrize("method", ["importance", "ep"])
@pytest.mark.parametrize("shape", [1.0, 3.0])
def test_a_skewed_posterior_matches_its_moments(shape, method):
    with pm.Model() as model:
        pm.Gamma("x", shape, 2)
    (mean,), (sd,) = gaussian(fit(model, "m", method=method, verdict=None))
    assert mean == pytest.approx(special.digamma(shape) - np.log(2), abs=0.015)
    assert sd == pytest.approx(np.sqrt(special.polygamma(1, shape)), rel=0.015)


def test_ep_is_exact_with_one_site():
    with pm.Model() as model:
        pm.Bernoulli("y", pm.math.invprobit(pm.Normal("x", 0, 3)), observed=[1, 1])
    x = np.linspace(-20, 20, 4001)
    expected = grid_moments(x, -(x**2) / 18 + 2 * special.log_ndtr(x))
    np.testing.assert_allclose(
        np.ravel(gaussian(fit(model, "m", method="ep"))), expected, rtol=2e-3
    )


def probit_data():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 5)) + 0.5 * rng.normal(size=(40, 1))
    return X, X @ rng.normal(size=5) + rng.normal(size=40) > 0


def probit():
    X, y = probit_data()
    with pm.Model() as model:
        pm.Bernoulli("y", pm.math.invprobit(X @ pm.Normal("b", 0, 2, shape=5)), observed=y)
    return model, "b"


def test_ep_agrees_with_sequential_updates_in_closed_form():
    X, y = probit_data()
    A, tau, nu = X * (2 * y - 1)[:, None], np.zeros(40), np.zeros(40)
    for i in np.tile(np.arange(40), 30):
        tau[i] = nu[i] = 0
        cavity = np.linalg.inv(np.eye(5) / 4 + A.T * tau @ A)
        m, v = A[i] @ cavity @ A.T @ nu, A[i] @ cavity @ A[i]
        z = m / np.sqrt(1 + v)
        ratio = stats.norm.pdf(z) / special.ndtr(z)
        mean, variance = m + v * ratio / np.sqrt(1 + v), v - v**2 * ratio * (z + ratio) / (1 + v)
        tau[i], nu[i] = 1 / variance - 1 / v, mean / variance - m / v
    expected, result = np.eye(5) / 4 + A.T * tau @ A, fit(probit()[0], "m", method="ep")
    np.testing.assert_allclose(precision(result), expected, atol=2e-3)
    np.testing.assert_allclose(gaussian(result)[0], np.linalg.solve(expected, A.T @ nu), atol=1e-3)


def classification():
    rng = np.random.default_rng(0)
    x = np.linspace(0, 6, 60)
    y = 2 * np.sin(2 * x) + rng.normal(size=60) > 0
    with pm.Model() as model:
        f = pm.gp.Latent(cov_func=4 * pm.gp.cov.Matern32(1, ls=1)).prior("f", x[:, None])
        pm.Bernoulli("y", pm.math.invprobit(f), observed=y)
    return model, "f"


@pytest.mark.slow
@pytest.mark.parametrize("build", [probit, classification])
def test_ep_matches_a_long_run_of_nuts(build):
    pytest.importorskip("nutpie")
    model, name = build()
    long = pm.sample(20_000, chains=1, model=model, random_seed=0, progressbar=False).posterior[
        name
    ][0]
    result = fit(model, "m", method="ep", draws=20_000)
    draws = result.posterior[name][0]
    assert result["fit"].method == "ep"
    assert abs((draws.mean("draw") - long.mean("draw")) / long.std("draw")).max() < 0.05
    # These posteriors are skewed, and EP's own fixed point is up to 9% too narrow.
    assert abs(draws.std("draw") / long.std("draw") - 1).max() < 0.12


def test_ep_is_chosen_for_a_large_latent_gaussian_model():
    y = np.arange(2000) % 3
    with pm.Model() as model:
        pm.Poisson("y", pm.math.exp(pm.Normal("x", shape=2000)), observed=y)
    result, x = fit(model, "m"), np.linspace(-12, 6, 4001)
    expected = np.array([grid_moments(x, -(x**2) / 2 + k * x - np.exp(x)) for k in range(3)])
    assert result["fit"].method == "ep"
    np.testing.assert_allclose(np.transpose(gaussian(result)), expected[y], atol=1e-3)


def test_ep_names_the_factor_it_cannot_take():
    with pytest.raises(ig.NotDefinedError, match=r"'theta'.*marginalize="):
        fit(schools(), "m", method="ep")


def as_tree(**draws):
    variables = {
        k: (["chain", "draw", f"{k}_dim_0"][: x.ndim + 1], x[None]) for k, x in draws.items()
    }
    return xr.DataTree.from_dict({"posterior": xr.Dataset(variables)})


def test_from_draws_in_the_unconstrained_coordinates():
    rng = np.random.default_rng(0)
    u = rng.normal(size=(2000, 3)) @ rng.normal(size=(3, 3)) / 5
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("b", shape=2), pm.HalfNormal("s"), observed=[0, 1])
    result = fit(model, "m", idata=as_tree(b=u[:, :2], s=np.exp(u[:, 2])))
    np.testing.assert_allclose(gaussian(result)[0], u.mean(axis=0))
    np.testing.assert_allclose(np.linalg.inv(precision(result)), np.cov(u.T))


def test_from_fewer_draws_than_coordinates():
    u = np.random.default_rng(0).normal(size=(200, 400)).cumsum(axis=1)
    with pm.Model() as model:
        pm.GaussianRandomWalk("x", sigma=1, init_dist=pm.Normal.dist(), shape=400)
    found = precision(fit(model, "m", idata=as_tree(x=u)))
    band = abs(np.subtract.outer(np.arange(400), np.arange(400))) <= 1
    assert not found[~band].any()
    np.testing.assert_allclose(np.linalg.inv(found)[band], np.cov(u.T)[band])
    with pytest.raises(ig.NotDefinedError, match="more draws"):
        fit(model, "m", idata=as_tree(x=u), family="dense")
