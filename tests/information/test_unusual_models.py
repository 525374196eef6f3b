"""Models that are written in unusual ways."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc.ode import DifferentialEquation
from scipy import special, stats

import pymc_ig as ig
from tests import peers


@pytest.mark.parametrize("space", ["user", "unconstrained"])
@pytest.mark.parametrize("call", [ig.fisher_information, ig.observed_information])
@pytest.mark.parametrize("at", [(0.3, 1.0, 2e-5), (0.0, 0.0, 0.0)])
def test_terms_that_cancel_in_a_softmax(call, space, at):
    rng = np.random.default_rng(0)
    x, income = rng.normal(size=(60, 3)), 5e4 * rng.lognormal(size=(60, 1))
    with pm.Model() as model:
        common = pm.Normal("a") + pm.HalfNormal("c") + pm.Normal("g") * income
        pm.Categorical("y", logit_p=common + pm.Normal("b") * x, observed=rng.integers(3, size=60))
    found = call(model, dict(zip("abg", at, strict=True), c=0.7), space=space).crb().variance
    p = special.softmax(at[1] * x, axis=1)
    assert found["b"] == pytest.approx(1 / np.sum((p * x**2).sum(1) - (p * x).sum(1) ** 2))
    assert found["a"] == found["c"] == found["g"] == np.inf


def test_small_information_is_not_taken_for_rounding():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), pm.HalfNormal("sigma"), observed=[-1e8, 1e8])
    found = ig.observed_information(model, {"mu": 0, "sigma": 1e8}).matrix.diagonal()
    np.testing.assert_allclose(found, [2e-16, 4e-16])
    with pm.Model() as model:
        pm.Gumbel("y", pm.Normal("seconds"), 600, observed=[1.7e9])
    found = ig.observed_information(model, {"seconds": 1.7e9}).matrix.diagonal()
    np.testing.assert_allclose(found, [600.0**-2])


def test_the_concentration_of_angles():
    y = np.random.default_rng(0).vonmises(1, 2, 30)
    with pm.Model() as model:
        pm.VonMises("y", pm.Normal("mu"), pm.HalfNormal("kappa"), observed=y)
    found = ig.find_mle(model)
    kappa = stats.vonmises.fit(y, fscale=1)[0]
    a = special.i1(kappa) / special.i0(kappa)
    assert found.point["kappa"] == pytest.approx(kappa, rel=1e-4)
    assert found.se["kappa"] == pytest.approx((30 * (1 - a / kappa - a**2)) ** -0.5, rel=1e-4)


@pytest.mark.parametrize("shift", [0.0, 1e-13, 0.3])
def test_an_op_with_only_a_first_derivative(shift):
    t, y = np.arange(1, 6) / 2, np.array([0.9, 0.2, 0.4, 0.0, 0.3])
    ode = DifferentialEquation(lambda x, t, p: -p[0] * x[0], t, n_states=1, n_theta=1)
    with pm.Model() as model:
        path = ode(y0=[1.0], theta=[pm.LogNormal("k")])[:, 0]
        pm.Normal("y", path + pm.Normal("shift"), 0.1, observed=y)

    def logp(p):
        return stats.norm.logpdf(y, np.exp(-p[0] * t) + p[1], 0.1).sum()

    found = ig.observed_information(model, {"k": 1.2, "shift": shift})
    expected = -peers.hessian(logp, np.array([1.2, shift]))
    np.testing.assert_allclose(found.matrix.toarray(), expected, rtol=1e-3)
    assert "differences" in found.notes[-1]


@pytest.mark.parametrize("follows", [True, False])
def test_covariates_set_without_the_observed_values(follows):
    with pm.Model() as model:
        x, y = pm.Data("x", np.ones(3)), pm.Data("seen", np.ones(3))
        pm.Normal("y", pm.Normal("b") * x, observed=y, shape=x.shape if follows else None)
        pm.set_data({"x": np.arange(5.0)})
        for call in (ig.bayesian_crb, ig.find_mle, ig.fit):
            with pytest.raises(ValueError, match=r"'y' .* shape \(3,\).* x \(5,\)"):
                call(model)
        pm.set_data({"seen": np.zeros(5)})
    assert ig.fisher_information(model, {"b": 0}).matrix[0, 0] == pytest.approx(30)


def test_the_likelihood_of_a_partly_observed_mvnormal():
    y, cov = np.random.default_rng(0).normal(size=(12, 3)), np.eye(3) + 0.5
    y[1, 0] = y[4, 1:] = np.nan
    with pm.Model() as model, pytest.warns(pm.exceptions.ImputationWarning):
        pm.MvNormal("y", pm.Normal("mu", shape=3), cov, observed=y)
    found, seen = ig.find_mle(model), ~np.isnan(y.ravel())
    mean, whole = np.tile(found.point["mu"], 12)[seen], np.kron(np.eye(12), cov)[seen][:, seen]
    expected = stats.multivariate_normal(mean, whole).logpdf(y.ravel()[seen])
    assert found.log_likelihood == pytest.approx(expected)


@pytest.mark.parametrize("distribution", [pm.Gamma, pm.InverseGamma, pm.Beta])
def test_a_narrow_distribution_informs_as_a_normal_does(distribution):
    with pm.Model() as model:
        distribution("y", mu=pm.Uniform("mu"), sigma=pm.Uniform("sd", 0, 0.1), observed=0.3)
    found = ig.fisher_information(model, {"mu": 0.3, "sd": 1e-9}).matrix.diagonal()
    np.testing.assert_allclose(found, [1e18, 2e18], rtol=1e-5)


@pytest.mark.parametrize("seen", [np.ones(8), None], ids=["observed", "latent"])
def test_the_mean_information_in_a_gammas_sd_is_finite(seen):
    with pm.Model() as model:
        pm.Gamma("y", mu=1, sigma=pm.HalfNormal("sd"), shape=8, observed=seen)
    found = ig.bayesian_information(model, space="unconstrained", random_seed=0)
    a = stats.halfnorm.ppf(np.arange(0.5, 2000) / 2000) ** -2
    expected = 2 + 8 * 4 * np.mean(a**2 * special.polygamma(1, a) - a)
    assert found.matrix[0, 0] == pytest.approx(expected, rel=0.03)


def test_scores_through_a_matrix_exponential():
    t, y = np.array([0.5, 1, 2]), np.array([0.9, 0.6, 0.8])
    with pm.Model() as model:
        a, b = pm.LogNormal("a"), pm.LogNormal("b")
        rates = pt.stack([pt.stack([-a, a]), pt.stack([b, -b])])
        pm.Normal("y", pt.linalg.expm(rates * t[:, None, None])[:, 0, 0], 0.1, observed=y)

    def logp(p):
        return stats.norm.logpdf(y, (p[1] + p[0] * np.exp(-p.sum() * t)) / p.sum(), 0.1)

    found = ig.FisherKernel(model, {"a": 0.4, "b": 1.1}).scores()
    np.testing.assert_allclose(found, peers.differences(logp, np.array([0.4, 1.1])), rtol=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_a_start_at_which_the_link_saturates(seed):
    year = np.linspace(1990, 2020, 60)
    y = np.random.default_rng(seed).random(60) < special.expit(0.2 * (year - 2005))
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=pm.Normal("a", 1) + pm.Normal("b", 1) * year, observed=y)
    found = ig.find_mle(model)
    residuals = y - special.expit(found.point["a"] + found.point["b"] * year)
    assert found.converged
    np.testing.assert_allclose([residuals.sum(), residuals @ (year - 2005)], 0, atol=1e-3)


def test_total_size_without_a_minibatch():
    def model(total_size):
        with pm.Model() as model:
            pm.Normal("y", pm.Normal("a"), observed=np.zeros(5), total_size=total_size)
        return model

    assert ig.fisher_information(model(5), {"a": 0}).matrix[0, 0] == pytest.approx(5)
    with pytest.raises(ig.NotDefinedError, match="total_size weights .* 'y' by 10"):
        ig.fisher_information(model(50), {"a": 0})
