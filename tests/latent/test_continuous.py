"""Quadrature, Laplace and sampling, against fine fixed grids."""

from itertools import product

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import pymc_ig as ig
from tests.latent.cases import curvature, glmm, glmm_units, latent_draws, slopes


@pytest.mark.parametrize(("tau", "centred"), [(0.3, True), (2.0, False), (8.0, True)])
def test_bernoulli_pairs_are_exact_by_default(tau, centred):
    model, at, x, y = glmm(25, 2, "bernoulli", tau, centred=centred)
    theta = np.array([-0.5, 0.7, tau])
    exact = np.zeros((3, 3))
    for pair in product([0, 1], repeat=2):
        scores = slopes(lambda t, pair=pair: glmm_units(t, x, np.array(pair), "bernoulli"), theta)
        exact += scores * np.exp(glmm_units(theta, x, np.array(pair), "bernoulli")) @ scores.T
    info = ig.fisher_information(model, at, "a", random_seed=0)
    assert info.mcse.nnz == 0
    assert_allclose(info.matrix.toarray(), exact, rtol=1e-4, atol=1e-5)
    observed = curvature(lambda t: glmm_units(t, x, y, "bernoulli").sum(), theta)
    assert_allclose(ig.observed_information(model, at, "a").matrix.toarray(), observed, atol=1e-3)


def test_laplace_differentiates_its_own_likelihood():
    model, at, x, y = glmm(15, 3, "poisson")

    def laplace(theta):
        a = np.zeros(15)
        for _ in range(60):
            mean = np.exp(a[:, None] + theta[1] * x)
            precision = mean.sum(1) + theta[2] ** -2
            a += (((y - mean).sum(1) - (a - theta[0]) / theta[2] ** 2) / precision).clip(-1, 1)
        peak = stats.poisson.logpmf(y, mean).sum(1) + stats.norm.logpdf(a, theta[0], theta[2])
        return peak + np.log(2 * np.pi / precision) / 2

    theta, options = [-0.5, 0.7, 1.0], {"marginalize": "a", "method": "laplace"}
    marginals = ig.latent_marginals(model, at, **options)
    assert not marginals.attrs["exact"]
    assert_allclose(marginals["log_likelihood"], laplace(theta).sum(), rtol=0, atol=1e-7)
    scores = ig.FisherKernel(model, at, metric="identity", **options).scores()
    assert_allclose(scores.T, slopes(laplace, theta), atol=1e-5)
    observed = ig.observed_information(model, at, **options).matrix.toarray()
    assert_allclose(observed, curvature(lambda t: laplace(t).sum(), theta), atol=1e-3)


def tied(size, family, tau):
    """A GLMM whose groups look joined in the graph, so that quadrature does not apply."""
    _, at, x, y = glmm(30, size, family, tau)
    with pm.Model() as model:
        b, scale = pm.Normal("b", shape=2), pm.HalfNormal("tau")
        a = pm.MvNormal("a", b[0] * pt.ones(30), scale**2 * np.eye(30))
        if family == "poisson":
            pm.Poisson("y", pt.exp(a[:, None] + b[1] * x), observed=y)
        else:
            pm.Bernoulli("y", logit_p=a[:, None] + b[1] * x, observed=y)
    return model, at, lambda t: glmm_units(t, x, y, family).sum()


def test_a_field_is_sampled_where_laplace_is_wrong():
    model, at, log_likelihood = tied(2, "bernoulli", 2.0)
    theta = [-0.5, 0.7, 2.0]
    info = ig.observed_information(model, at, "a", random_seed=0)
    assert "'laplace' was not accurate" in " ".join(info.notes)
    gap = abs(info.matrix.toarray() - curvature(log_likelihood, theta))
    assert (gap < 4 * info.mcse.toarray()).all()
    found = ig.latent_marginals(model, at, random_seed=0)
    assert found.attrs["method"] == "sampling"
    assert abs(found["log_likelihood"] - log_likelihood(theta)) < 4 * found["log_likelihood_mcse"]
    assert found.identical(ig.latent_marginals(model, at, random_seed=0))


@pytest.mark.slow
def test_a_field_keeps_laplace_where_it_is_right():
    model, at, log_likelihood = tied(60, "poisson", 0.5)
    info = ig.observed_information(model, at, "a", random_seed=0)
    assert "Laplace approximation" in " ".join(info.notes)
    exact = curvature(log_likelihood, [-0.5, 0.7, 0.5])
    assert_allclose(info.matrix.diagonal(), exact.diagonal(), rtol=0.01)


def test_sampled_scores_are_not_squared():
    model, at, _, _ = glmm(10, 2, "bernoulli", 2.0)
    exact = ig.fisher_information(model, at, "a").matrix.toarray()
    info = ig.fisher_information(model, at, "a", method="sampling", draws=1500, random_seed=0)
    assert (abs(info.matrix.toarray() - exact) < 4 * info.mcse.toarray()).all()


@pytest.mark.parametrize("labelled", [True, False])
@pytest.mark.parametrize("gap", [2.0, 40.0])
def test_a_covariate_from_a_mixture(gap, labelled):
    w, y, means = np.array([-0.3, 1.0, 0.2]) * gap, np.array([0, 1, 1]), np.array([-gap, gap])
    with pm.Model() as model:
        b = pm.Normal("b")
        if labelled:
            x = pm.Normal("x", pt.as_tensor(means)[pm.Categorical("k", [0.4, 0.6], shape=3)], 0.5)
        else:
            x = pm.NormalMixture("x", [0.4, 0.6], means, 0.5, shape=3)
        pm.Normal("w", x, gap, observed=w)
        pm.Bernoulli("y", logit_p=b * x / gap, observed=y)
    grid, h = np.linspace(-gap - 6, gap + 6, 4001, retstep=True)
    prior = stats.norm.pdf(grid[:, None], means, 0.5) @ [0.4, 0.6]
    joint = h * prior * stats.norm.pdf(w[:, None], grid, gap)
    joint *= special.expit((2 * y[:, None] - 1) * 0.8 * grid / gap)
    found = ig.latent_marginals(model, {"b": 0.8})
    assert found.attrs["method"] == "quadrature"
    assert found["log_likelihood"] == pytest.approx(np.log(joint.sum(1)).sum(), abs=1e-5)
    assert_allclose(found["mean"]["x"], joint @ grid / joint.sum(1), rtol=1e-4)


def test_gamma_frailty_gives_the_negative_binomial():
    y, at = np.array([0, 3, 1, 12, 0]), {"shape": 0.6, "mean": 2.5}
    with pm.Model() as model:
        shape, mean = pm.HalfNormal("shape"), pm.HalfNormal("mean")
        pm.Poisson("y", pm.Gamma("g", shape, shape / mean, shape=5), observed=y)
    with pm.Model() as direct:
        shape, mean = pm.HalfNormal("shape"), pm.HalfNormal("mean")
        pm.NegativeBinomial("y", mu=mean, alpha=shape, observed=y)
    for call in (ig.observed_information, ig.fisher_information):
        found, exact = call(model, at, "g", random_seed=0), call(direct, at).matrix.toarray()
        assert (abs(found.matrix.toarray() - exact) < 1e-3 + 4 * found.mcse.toarray()).all()
    found, rate = ig.latent_marginals(model, at), 0.6 / 2.5 + 1
    assert_allclose(found["mean"]["g"], (0.6 + y) / rate, rtol=1e-6)
    assert_allclose(found["sd"]["g"], np.sqrt(0.6 + y) / rate, rtol=1e-6)
    draws = latent_draws(model, at, "g", 4000)["g"][:, 1]
    assert stats.kstest(draws, stats.gamma(3.6, scale=1 / rate).cdf).pvalue > 1e-3


def test_blocks_of_unequal_size():
    y = np.array([1, 4, 0, 2])
    with pm.Model() as model:
        z = pm.Normal("z", 0, pm.HalfNormal("s"), shape=3)
        pm.Poisson("y", pt.exp(pt.stack([z[0], z[0] + z[1], z[1], z[2]])), observed=y)
    g, h = np.linspace(-7, 7, 281, retstep=True)
    p = [stats.poisson.pmf(k, np.exp(x)) for k, x in zip(y, [g, g + g[:, None], g, g], strict=True)]
    w = stats.norm.pdf(g, 0, 0.9) * h
    exact = np.log((w * p[0]) @ p[1] @ (w * p[2]) * (w @ p[3]))
    assert ig.latent_marginals(model, {"s": 0.9})["log_likelihood"] == pytest.approx(
        exact, abs=1e-6
    )


def test_moments_in_the_tails():
    with pm.Model() as model:
        pm.HalfCauchy("heavy", 1)
        pm.LogNormal("wide", 0, 3)
        pm.StudentT("t", nu=2)
    found = ig.latent_marginals(model)
    assert found["log_likelihood"] == pytest.approx(0, abs=1e-5)
    assert found["mean"]["heavy"] == found["sd"]["heavy"] == found["sd"]["t"] == np.inf
    assert found["sd"]["wide"] == pytest.approx(stats.lognorm(3).std(), rel=1e-5)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("offset", [-2000, 300, 2000])
def test_latents_far_from_the_origin(offset):
    _, _, x, y = glmm(6, 3, "poisson")
    with pm.Model() as model:
        a = pm.Normal("a", -0.5 - offset, pm.HalfNormal("tau"), shape=(6, 1))
        pm.Poisson("y", pt.exp(a + offset + 0.7 * x), observed=y)
    exact = glmm_units([-0.5, 0.7, 1.0], x, y, "poisson").sum()
    assert ig.latent_marginals(model, {"tau": 1})["log_likelihood"] == pytest.approx(exact)


def test_a_fit_stands_for_the_point():
    import xarray as xr

    model, at, _, _ = glmm(6, 3, "poisson")
    draws = {
        "b": (("chain", "draw", "b_dim_0"), np.tile(at["b"], (2, 50, 1))),
        "tau": (("chain", "draw"), np.linspace(0.5, 1.5, 100).reshape(2, 50)),
    }
    fit = xr.DataTree.from_dict({"posterior": xr.Dataset(draws)})
    found, exact = (ig.observed_information(model, point, "a").matrix for point in (fit, at))
    assert_allclose(found.toarray(), exact.toarray())


def test_laplace_where_nearly_all_information_is_missing():
    y = np.tile([3, 4], 4)
    with pm.Model() as model:
        z = pm.Normal("z", pm.Normal("mu"), pm.HalfNormal("s"), shape=8)
        pm.Poisson("y", pt.exp(z), observed=y)
    info = ig.observed_information(model, {"mu": 1.2, "s": 3e-4}, "z", method="laplace")
    assert_allclose(info.matrix[0, 0], 8 * np.exp(1.2), rtol=0.01)


@pytest.mark.parametrize("a", [0.03, 0.2])
def test_a_beta_latent_keeps_the_mass_that_rounds_to_one(a):
    y = np.array([0, 0, 10, 10, 10, 3])
    with pm.Model() as model:
        u = pm.Beta("u", pm.LogNormal("a"), pm.LogNormal("b"), shape=6)
        pm.Binomial("y", 10, u, observed=y)
    found = ig.latent_marginals(model, {"a": a, "b": a})["log_likelihood"]
    assert found == pytest.approx(stats.betabinom.logpmf(y, 10, a, a).sum(), abs=1e-6)


def test_mass_that_is_lost_to_rounding_is_refused():
    with pm.Model() as model:
        u = pm.Kumaraswamy("u", 2, pm.LogNormal("b"), shape=2)
        pm.Normal("y", u, 0.3, observed=[0.9, 1.1])
    with pytest.raises(ig.NotDefinedError, match="rounds onto it"):
        ig.latent_marginals(model, {"b": 0.03})
    assert np.isfinite(ig.latent_marginals(model, {"b": 1.0})["log_likelihood"])


def test_an_angle_is_integrated_round_the_circle_once():
    def log_likelihood(**options):
        with pm.Model():
            u = pm.VonMises("u", pm.Normal("mu"), 2, shape=3, **options)
            pm.VonMises("y", u, 3, observed=y)
            return ig.latent_marginals(at={"mu": 3.0})["log_likelihood"]

    y, once = np.array([3, -2.0, 0.1]), pm.distributions.transforms.Interval(-np.pi, np.pi)
    with pytest.raises(ig.NotDefinedError, match="default_transform"):
        log_likelihood()
    exact = special.i0(abs(2 * np.exp(3j) + 3 * np.exp(1j * y)))
    exact /= 2 * np.pi * special.i0(2) * special.i0(3)
    assert log_likelihood(default_transform=once) == pytest.approx(np.log(exact).sum(), abs=1e-6)
