"""Gaussian latents, however they are written, against the dense marginal of the data."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, stats

import pymc_ig as ig
from tests.latent.cases import curvature, gaussian_fisher, latent_draws, slopes

N = 12
RNG = np.random.default_rng(0)
Y, X, T = RNG.normal(size=N), RNG.normal(size=N), np.sort(RNG.uniform(0, 4, N))
G, H = np.arange(N) % 4, np.arange(N) // 5
RING = np.roll(np.eye(N, dtype=int), 1, 0) + np.roll(np.eye(N, dtype=int), -1, 0)
THETA = np.array([0.3, 0.6, 0.8, 0.5])  # a mean, a shape, a scale and the noise
AT = dict(zip(["m", "r", "s", "noise"], THETA, strict=True))


def same(g):
    return (g[:, None] == g) * 1.0


def ar_cov(r, s):
    root = np.tril(r ** abs(np.subtract.outer(np.arange(N), np.arange(N))))
    return s**2 * root @ root.T


def scanned(r, s):
    return pytensor.scan(
        lambda u, before, r, s: r * before + s * u,
        sequences=[pm.Normal("z", shape=N)],
        outputs_info=[pt.zeros(())],
        non_sequences=[r, s],
        return_updates=False,
    )


def by_hand(r, s):
    def logp(x, r, s):
        return -0.5 * ((x - r) / s) * ((x - r) / s) - pt.log(s) - 0.5 * np.log(2 * np.pi)

    return pm.CustomDist("z", 0.0, s * r, logp=logp, shape=4)[G]


def gp(r, s):
    return pm.gp.Latent(cov_func=s**2 * pm.gp.cov.Exponential(1, r)).prior("z", T[:, None])


def icar_cov(r, s):
    return r**2 * np.linalg.inv((2 * np.eye(N) - RING) / s**2 + 1 / (0.1 * N) ** 2)


# How each is written, and its covariance.
CASES = {
    "ar": (lambda r, s: pm.AR("z", [r], s, init_dist=pm.Normal.dist(0, s), shape=N), ar_cov),
    "scan": (scanned, ar_cov),
    "cumsum": (
        lambda r, s: s * r * pm.Normal("z", shape=N).cumsum(),
        lambda r, s: ar_cov(1.0, s * r),
    ),
    "by hand": (by_hand, lambda r, s: (r * s) ** 2 * same(G)),
    "crossed": (
        lambda r, s: pm.Normal("z", 0, r, shape=4)[G] + s * X * pm.Normal("v", shape=3)[H],
        lambda r, s: r**2 * same(G) + s**2 * np.outer(X, X) * same(H),
    ),
    "zero sum": (
        lambda r, s: pm.ZeroSumNormal("z", s + r**2, shape=4)[G],
        lambda r, s: (s + r**2) ** 2 * (same(G) - 1 / 4),
    ),
    "car": (
        lambda r, s: pm.CAR("z", np.zeros(N), RING, r, s, shape=N),
        lambda r, s: np.linalg.inv(s * (2 * np.eye(N) - r * RING)),
    ),
    "icar": (lambda r, s: r * pm.ICAR("z", RING, s, zero_sum_stdev=0.1), icar_cov),
    "gp": (gp, lambda r, s: s**2 * np.exp(-abs(T[:, None] - T) / (2 * r)) + 1e-6 * np.eye(N)),
}


def build(case):
    with pm.Model() as model:
        m, r, s = pm.Normal("m"), pm.Uniform("r"), pm.HalfNormal("s")
        noise = pm.HalfNormal("noise")
        pm.Normal("y", m * X + CASES[case][0](r, s), noise, observed=Y)
    return model, [v.name for v in model.free_RVs if v.name not in AT]


@pytest.mark.parametrize("case", CASES)
def test_against_the_dense_marginal(case):
    def cov(theta):
        return CASES[case][1](*theta[1:3]) + theta[3] ** 2 * np.eye(N)

    def log_likelihood(theta):
        return stats.multivariate_normal.logpdf(Y, theta[0] * X, cov(theta))

    model, names = build(case)
    found = ig.latent_marginals(model, AT)
    assert (found.attrs["method"], found.attrs["exact"]) == ("gaussian", 1)
    assert found["log_likelihood"] == pytest.approx(log_likelihood(THETA), abs=1e-5)
    expected = ig.fisher_information(model, AT, names)
    exact = gaussian_fisher(lambda theta: theta[0] * X, cov, THETA)
    assert_allclose(expected.matrix.toarray(), exact, rtol=1e-5, atol=1e-5)
    assert expected.mcse.nnz == 0
    observed = ig.observed_information(model, AT, names).matrix.toarray()
    assert_allclose(observed, curvature(log_likelihood, THETA), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("case", ["ar", "zero sum"])
def test_marginals_and_draws(case):
    model, names = build(case)
    prior, index = CASES[case][1](*THETA[1:3]), slice(None) if case == "ar" else slice(4)
    gain = linalg.solve(prior + THETA[3] ** 2 * np.eye(N), prior).T
    mean, cov = (gain @ (Y - THETA[0] * X))[index], (prior - gain @ prior)[index, index]
    found = ig.latent_marginals(model, AT)
    assert_allclose(found["mean"]["z"], mean, atol=1e-9)
    assert_allclose(found["sd"]["z"], np.sqrt(cov.diagonal()), atol=1e-9)
    draws = latent_draws(model, AT, names, 20_000)["z"]
    assert_allclose(np.cov(draws.T), cov, atol=0.01)


def one_way(groups, size, centred=True):
    with pm.Model() as model:
        mu, tau, sigma = pm.Normal("mu"), pm.HalfNormal("tau"), pm.HalfNormal("sigma")
        if centred:
            a = pm.Normal("a", mu, tau, shape=groups)
        else:
            a = mu + tau * pm.Normal("a", shape=groups)
        pm.Normal("y", a, sigma, observed=np.ones((size, groups)))
    return model


@pytest.mark.parametrize("centred", [True, False])
@pytest.mark.parametrize(
    ("mu", "tau", "sigma"),
    [
        (0, 1e-2, 1),
        (0, 1e-3, 1),
        (0, 1e-5, 1),
        (0, 1, 1e-4),
        (0, 1, 1e-6),
        (1e7, 2, 1),
        (0, 1e-8, 2e-8),
    ],
)
def test_scales_far_apart(mu, tau, sigma, centred):
    at = {"mu": mu, "tau": tau, "sigma": sigma}
    info = ig.fisher_information(one_way(30, 4, centred), at, "a", random_seed=0)
    total = sigma**2 + 4 * tau**2
    exact = 30 * np.array(
        [4 / total, 32 * tau**2 / total**2, 6 / sigma**2 + 2 * sigma**2 / total**2]
    )
    assert (abs(info.matrix.diagonal() - exact) <= 1e-4 * exact + 4 * info.mcse.diagonal()).all()


def test_scales_that_the_data_cannot_separate():
    at = {"mu": 0.2, "tau": 0.7, "sigma": 1.3}
    variance = ig.fisher_information(one_way(50, 1), at, "a").crb().variance
    assert variance["mu"] == pytest.approx((0.7**2 + 1.3**2) / 50)
    assert variance["tau"] == variance["sigma"] == np.inf


def test_the_bound_does_not_depend_on_the_chart():
    model, names = build("crossed")
    user, free = (
        ig.fisher_information(model, AT, names, space=s) for s in ("user", "unconstrained")
    )
    assert free.labels == ["m", "r_interval__", "s_log__", "noise_log__"]
    assert_allclose(free.crb().summary(), user.crb().summary(), rtol=1e-8)


def test_a_process_whose_factor_is_differentiated_once():
    t = np.linspace(0, 5, 40)
    with pm.Model() as model:
        scale, length = pm.HalfNormal("scale"), pm.HalfNormal("length")
        f = pm.gp.Latent(cov_func=scale * pm.gp.cov.ExpQuad(1, length)).prior("f", t[:, None])
        pm.Normal("y", f, 0.5, observed=np.sin(t))

    def log_likelihood(theta):
        cov = theta[0] * np.exp(-((t[:, None] - t) ** 2) / 2 / theta[1] ** 2)
        return stats.multivariate_normal.logpdf(np.sin(t), cov=cov + 0.250001 * np.eye(40))

    given = model, {"scale": 1.2, "length": 0.3}, "f_rotated_"
    score = ig.FisherKernel(*given, metric="identity").scores().sum(axis=0)
    assert_allclose(score, slopes(log_likelihood, [1.2, 0.3]), rtol=1e-5)
    exact = curvature(log_likelihood, [1.2, 0.3])
    assert_allclose(ig.observed_information(*given).matrix.toarray(), exact, rtol=1e-4)
    sampled = ig.observed_information(*given, method="sampling", random_seed=0)
    assert (abs(sampled.matrix.toarray() - exact) < 4 * sampled.mcse.toarray()).all()


def test_a_product_of_latents_is_not_gaussian():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("u", pm.Normal("m")) * pm.Normal("v"), observed=1.0)
    assert ig.latent_marginals(model, {"m": 0.5}).attrs["method"] == "quadrature"
    assert ig.latent_marginals(model, {"m": 0.5, "v": 1.0}).attrs["method"] == "gaussian"
