import numpy as np
import pymc as pm
import pytest
from scipy import integrate

import pymc_ig as ig
from pymc_ig import geometry as g
from tests.geometry.members import MAKERS, members
from tests.peers import PYTHON

every = pytest.mark.parametrize("name", MAKERS)
CHARTS = {"natural": "potential", "expectation": "dual_potential"}


@every
def test_legendre_duality(name):
    for p in members(name, 4):
        theta, eta, eye = p.natural, p.expectation, np.eye(p.dimension)
        assert p.potential + p.dual_potential == pytest.approx(theta @ eta, abs=1e-11)
        np.testing.assert_allclose(p.metric() @ p.metric("expectation"), eye, atol=1e-8)
        for (chart, potential), dual in zip(
            CHARTS.items(), ["expectation", "natural"], strict=True
        ):
            x = getattr(p, chart)
            np.testing.assert_allclose(getattr(p.at(chart, x), dual), getattr(p, dual), 1e-9, 1e-12)
            h = 1e-4 / np.sqrt(p.metric(chart).diagonal())
            up, down = p.at(chart, x + h * eye), p.at(chart, x - h * eye)
            slope = (getattr(up, potential) - getattr(down, potential)) / (2 * h)
            np.testing.assert_allclose(slope, getattr(p, dual), 1e-5, 1e-5)
            curvature = (getattr(up, dual) - getattr(down, dual)).T / (2 * h)
            np.testing.assert_allclose(curvature, p.metric(chart), 1e-4, 1e-5)


@every
def test_kl_is_the_bregman_divergence_and_to_second_order_the_metric(name):
    rng = np.random.default_rng(1)
    for seed in range(4):
        p, q = members(name, 2, seed)
        gap = p.dual_potential + q.potential - q.natural @ p.expectation
        assert g.kl(p, q) == pytest.approx(gap, rel=1e-9) and g.kl(p, p) == 0
        for chart in CHARTS:
            way = rng.normal(size=p.dimension)
            way *= 1e-8 / np.sqrt(way @ p.metric(chart) @ way)  # plain formulas give noise here
            near = p.at(chart, getattr(p, chart) + way)
            assert 2e16 * g.kl(p, near) == pytest.approx(1, rel=1e-4)
            assert 2e16 * g.kl(near, p) == pytest.approx(1, rel=1e-4)


@pytest.mark.parametrize("name", [n for n in MAKERS if n not in ("MvNormal", "Dirichlet")])
def test_kl_against_a_sum_or_integral(name):
    p, q = members(name, 2, 5)

    def term(x):
        return np.exp(p.logp(x)) * (p.logp(x) - q.logp(x)) if np.isfinite(p.logp(x)) else 0

    if name in ("Bernoulli", "Categorical", "Poisson", "discrete mixture"):
        expected = sum(map(term, range(100)))
    else:
        cuts = [-40, -0.3, 0, 0.3, 1, 10, 500]
        expected = sum(integrate.quad(term, *cuts[i : i + 2], limit=200)[0] for i in range(6))
    assert g.kl(p, q) == pytest.approx(expected, rel=1e-6)


def test_extreme_members_against_high_precision():
    mp = pytest.importorskip("mpmath").mp.clone()
    mp.dps = 80
    rng = np.random.default_rng(0)
    for _ in range(150):
        a = 10 ** rng.uniform(-6, 9, 3)
        b = a * np.exp(rng.normal(size=3) * rng.choice([1e-6, 0.1, 5]))
        x, y = ([mp.mpf(v) for v in z] for z in (a, b))

        def gap(s, t):
            return mp.loggamma(t) - mp.loggamma(s) - (t - s) * mp.digamma(s)

        exact = sum(map(gap, x, y)) - gap(sum(x), sum(y))
        assert g.kl(g.Dirichlet(a), g.Dirichlet(b)) == pytest.approx(float(exact), rel=1e-7, abs=0)
        exact = gap(x[0], y[0]) + y[0] * mp.log(x[1] / y[1]) + x[0] * (y[1] / x[1] - 1)
        assert g.kl(g.Gamma(*a[:2]), g.Gamma(*b[:2])) == pytest.approx(
            float(exact), rel=1e-7, abs=0
        )
    assert g.kl(g.Bernoulli(logit_p=800), g.Bernoulli(logit_p=-800)) == pytest.approx(800)
    far = g.kl(g.Bernoulli(logit_p=50), g.Bernoulli(logit_p=51))
    assert far == pytest.approx(np.exp(-51), rel=1e-12, abs=0)
    assert g.kl(g.Normal(0, 1e-200), g.Normal()) == pytest.approx(200 * np.log(10) - 0.5)


def test_inversion_over_wide_ranges():
    a = 10 ** np.random.default_rng(0).uniform(-6, 7, (2000, 3))
    for p in g.Gamma(*a.T[:2]), g.Beta(*a.T[:2]), g.Dirichlet(a):
        np.testing.assert_allclose(type(p).from_expectation(p.expectation).natural, p.natural, 1e-6)


@every
def test_round_trip_through_pymc(name):
    p, q = members(name, 2)
    for member in p, g.geodesic(p, q, [[0.2, 0.7]], "m"):
        rv = ig.to_pymc(member)
        back = ig.from_pymc(rv)
        assert back.shape == member.shape and np.all(g.kl(member, back) < 1e-24)
    simple = {"MvNormal": [0.3, -1, 2], "Dirichlet": [0.1, 0.2, 0.3, 0.4]}
    discrete = name in ("Bernoulli", "Categorical", "Poisson", "discrete mixture")
    x = np.array(simple.get(name, 1 if discrete else 0.3))
    np.testing.assert_allclose(pm.logp(rv, x).eval(mode=PYTHON), member.logp(x), 1e-9)


@pytest.mark.parametrize("name", ["Bernoulli", "Poisson", "Exponential", "Gamma", "Beta", "Normal"])
def test_metric_is_the_information_of_one_observation(name):
    (p,) = members(name, 1)
    with pm.Model():
        getattr(pm, name)(
            "y", **{k: pm.Flat(k) for k in p.parameters}, observed=1 / (1 + (name == "Beta"))
        )
        expected = ig.fisher_information(at=p.parameters).matrix.toarray()
    np.testing.assert_allclose(p.metric("parameters"), expected, 1e-12)


def test_other_ways_to_write_a_pymc_distribution():
    with pm.Model():
        x = pm.Gamma("x", mu=pm.Data("mean", 2.0), sigma=1, shape=(2, 3))
        np.testing.assert_allclose(ig.from_pymc(x).natural, np.tile([4, -2], (2, 3, 1)))
        with pytest.raises(ig.NotDefinedError, match="depend on 'x'"):
            ig.from_pymc(pm.Normal("y", x))
        assert ig.to_pymc(g.Beta(1, 2), "z", shape=4).name == "z"
    np.testing.assert_allclose(
        ig.from_pymc(pm.MvNormal.dist(0, tau=4 * np.eye(2))).cov, np.eye(2) / 4
    )
    assert ig.from_pymc(pm.Bernoulli.dist(logit_p=60.0)).natural == pytest.approx(60)
    mixture = ig.from_pymc(pm.NormalMixture.dist([0.3, 0.7], [0, 2], sigma=[1, 3], size=4))
    assert mixture.shape == (4,) and mixture.components[1].sigma == 3
    for other in pm.LogNormal.dist(), pm.HalfNormal.dist(), pm.Binomial.dist(3, 0.5):
        with pytest.raises(ig.NotDefinedError, match="not a family"):
            ig.from_pymc(other)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: g.Normal(0, -1), "sigma must be positive"),
        (lambda: g.Poisson(np.nan), "mu must be finite"),
        (lambda: g.Bernoulli(1), "strictly between"),
        (lambda: g.Categorical([0.5, 0.6]), "add up to 1"),
        (lambda: g.MvNormal([0, 0], [[1, 2], [2, 1]]), "positive definite"),
        (lambda: g.MvNormal([0, 0], [[1, 0.5], [0, 1]]), "symmetric"),
        (lambda: g.Normal.from_expectation([2, 3]), "No Normal has these expectation"),
        (lambda: g.Gamma.from_expectation([1, 2]), "less than log E x"),
        (lambda: g.Beta.from_expectation([-0.1, -0.1]), "less than 1"),
        (lambda: g.Poisson.from_natural([1, 2]), "1 coordinate"),
        (lambda: g.kl(g.Normal(), g.Gamma(1, 1)), "not of one family"),
        (lambda: g.Mixture([0.5, 0.5], [g.Normal(), g.Normal()]), "combination of the others"),
        (lambda: g.Mixture([0.5, 0.5], [g.Normal(), g.Poisson(1)]), "share a support"),
        (lambda: g.Mixture([0.5, 0.5], g.Normal([0, 1])).at("natural", 5), "No positive weights"),
    ],
)
def test_points_outside_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    "far",
    [
        [g.Gamma(1e-3, 1), g.Gamma(1e8, 1e-8)],
        [g.Beta(1e-3, 1e3), g.Beta(1e7, 1e7)],
        [g.Normal(0, 1e-6), g.Normal(1e6, 1e3)],
        [g.Poisson(1e-3), g.Poisson(1e7)],
    ],
)
def test_components_that_do_not_overlap_make_a_bernoulli(far):
    p, q = g.Mixture([0.2, 0.8], far), g.Mixture([0.6, 0.4], far)
    assert g.kl(p, q) == pytest.approx(g.kl(g.Bernoulli(0.8), g.Bernoulli(0.4)), rel=1e-9)
