"""The bound against Bayes risks found by other means."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import pymc_ig as ig
from tests.bayesian import cases, risks


@pytest.mark.slow_except("Hierarchy, 8 groups*", "Poisson*", "Linear*", "Normal mean*")
@pytest.mark.parametrize("name", cases.CASES)
def test_the_bound_is_below_the_risk_and_near_it(name):
    rows = cases.compare(cases.CASES[name](), effort=300, draws=6000)
    allowed = cases.allowance(len(rows)) * rows.error
    assert (rows.ratio <= 1 + allowed).all()
    if name == "Local level":  # only its states are held to a floor
        rows = rows[~rows.scale]
    for _, x in rows.groupby("variable"):
        floor = 0.45 if x.scale.all() else 0.85
        assert x.ratio.mean() >= floor - 2 * x.error.mean()
        assert x.error.mean() < 0.1


def check(model, name, losses, floor, **options):
    row = ig.bayesian_crb(model, name, random_seed=0, **options).summary().iloc[0]
    error = np.hypot(row["mcse"], losses.std() / np.sqrt(len(losses)))
    assert floor * losses.mean() <= row["variance"] <= losses.mean() + 3 * error
    assert row["mcse"] <= 0.03 * row["variance"]


PRIORS = {
    "half normal": (lambda: pm.HalfNormal("t"), stats.halfnorm(), 0.6),
    "exponential": (lambda: pm.Exponential("t", 2), stats.expon(scale=0.5), 0.6),
    "half Cauchy": (lambda: pm.HalfCauchy("t", 1), stats.halfcauchy(), 0.6),
    "Cauchy": (lambda: pm.Cauchy("t", 0, 1), stats.cauchy(), 0.9),
    "Laplace": (lambda: pm.Laplace("t", 0, 1), stats.laplace(), 0.9),
    "Gumbel": (lambda: pm.Gumbel("t", 0, 1), stats.gumbel_r(), 0.9),
    "arcsine": (lambda: pm.Beta("t", 0.5, 0.5), stats.beta(0.5, 0.5), 0.7),
    "beta at its edges": (lambda: pm.Beta("t", 0.1, 0.1), stats.beta(0.1, 0.1), 0.01),
    "truncated": (
        lambda: pm.TruncatedNormal("t", 0, 1, lower=-1, upper=2),
        stats.truncnorm(-1, 2),
        0.7,
    ),
    "cut by a transform": (
        lambda: pm.Normal("t", transform=pm.distributions.transforms.log),
        stats.halfnorm(),
        0.6,
    ),
}


@pytest.mark.parametrize("name", PRIORS)
def test_a_mean_under_priors_with_edges_kinks_and_heavy_tails(name):
    build, prior, floor = PRIORS[name]
    with pm.Model() as model:
        pm.Normal("y", build(), 0.5, observed=0.0)
    losses = risks.normal_mean(prior, 0.5, 4000, np.random.default_rng(0))
    if "Cauchy" in name:  # far out, the grid is coarser than the noise, whose variance is the risk
        losses = np.where((losses < 0.02) | (losses > 0.5), 0.25, losses)
    check(model, "t", losses, floor)


@pytest.mark.parametrize(
    ("function", "array_function", "floor"),
    [
        (lambda t: pt.maximum(t, 0), lambda t: np.maximum(t, 0), 0.1),
        (pt.abs, np.abs, 0.05),
        (lambda t: t**2, np.square, 0.01),
        (pt.exp, np.exp, 0.6),
    ],
)
def test_a_mean_that_is_a_kinked_or_folded_function(function, array_function, floor):
    with pm.Model() as model:
        pm.Normal("y", function(pm.Normal("t")), 0.3, observed=0.0)
    losses = risks.scalar(
        stats.norm(),
        lambda t, rng: rng.normal(array_function(t), 0.3),
        lambda y, t: -(((y - array_function(t)) / 0.3) ** 2) / 2,
        4000,
        np.random.default_rng(0),
    )
    check(model, "t", losses, floor)


def test_likelihoods_with_no_closed_form():
    rng, n = np.random.default_rng(0), 10

    def inflated(y, t):
        counts = y * t - np.exp(t) + np.log(0.7)
        return np.where(y == 0, np.logaddexp(np.log(0.3), counts), counts)

    def censored(y, t):
        return np.where(y < 0.5, -((y - t) ** 2) / 2, special.log_ndtr(t - 0.5))

    for observe, simulate, density in [
        (
            lambda t: pm.ZeroInflatedPoisson("y", 0.7, pt.exp(t), observed=np.zeros(n)),
            lambda t, r: r.poisson(np.exp(t), (n, len(t))).T * (r.random((len(t), n)) < 0.7),
            inflated,
        ),
        (
            lambda t: pm.Censored("y", pm.Normal.dist(t), None, 0.5, observed=np.zeros(n)),
            lambda t, r: np.minimum(r.normal(t, size=(n, len(t))).T, 0.5),
            censored,
        ),
    ]:
        with pm.Model() as model:
            observe(pm.Normal("t"))
        losses = risks.scalar(
            stats.norm(), simulate, lambda y, t, f=density: f(y.mT, t).sum(axis=1), 2000, rng, 400
        )
        check(model, "t", losses, 0.7)


def test_an_observed_autoregression():
    def simulate(rho, rng):
        y = rng.normal(size=(len(rho), 20))
        for i in range(1, 20):
            y[:, i] += rho * y[:, i - 1]
        return np.stack([np.vecdot(y[:, 1:], y[:, :-1]), np.vecdot(y[:, :-1], y[:, :-1])], axis=1)

    with pm.Model() as model:
        pm.AR(
            "y",
            pm.Uniform("rho", -1, 1, shape=1),
            init_dist=pm.Normal.dist(),
            observed=np.zeros(20),
        )
    losses = risks.scalar(
        stats.uniform(-1, 2),
        simulate,
        lambda y, t: y[..., 0] * t - y[..., 1] * t**2 / 2,
        4000,
        np.random.default_rng(0),
    )
    check(model, "rho", losses, 0.6)


def test_a_dirichlet_reaches_its_conjugate_risk():
    a, n = np.array([1.0, 2.0, 4.0]), 12
    with pm.Model() as model:
        pm.Multinomial("y", n, pm.Dirichlet("p", a), observed=[4, 4, 4])
    risk = a * (a.sum() - a) / (a.sum() * (a.sum() + 1) * (a.sum() + n))
    rows = ig.bayesian_crb(model, random_seed=0).summary()
    assert (abs(rows["variance"] - risk) <= 3 * rows["mcse"] + 0.02 * risk).all()


def test_a_support_that_moves_with_its_parent():
    with pm.Model() as model:
        pm.Normal("y", pm.Uniform("t", 0, pm.Gamma("top", 2, 1)), 0.5, observed=0.0)
    # Uniform(0, Gamma(2, 1)) is Exponential(1).
    check(model, "t", risks.normal_mean(stats.expon(), 0.5, 4000, np.random.default_rng(0)), 0.6)


def test_an_ordered_prior_with_no_data_stays_below_its_variance():
    with pm.Model() as model:
        ordered = pm.distributions.transforms.ordered
        pm.Normal("c", pm.Normal("mu"), 1, shape=8, transform=ordered)
    variance = np.sort(np.random.default_rng(0).normal(size=(100_000, 8))).var(axis=0) + 1
    rows = ig.bayesian_crb(model, "c", random_seed=0).summary()
    assert (rows["variance"] <= variance + 3.5 * rows["mcse"]).all()
    assert (rows["variance"] >= 0.85 * variance).all()


def test_a_beta_hierarchy_whose_draws_round_to_one():
    """Given a and b the risk is conjugate, and knowing them can only lower it."""
    with pm.Model() as model:
        p = pm.Beta("p", pm.Exponential("a", 1), pm.Exponential("b", 1), shape=20)
        pm.Binomial("y", 10, p, observed=np.zeros(20))
    a, b = np.random.default_rng(0).exponential(size=(2, 100_000))
    knowing = np.mean(a * b / ((a + b) * (a + b + 1) * (a + b + 10)))
    bound = ig.bayesian_crb(model, "p", draws=5000, random_seed=0)
    assert 0.4 * knowing < bound.variance["p"].mean() < 1.05 * knowing


def test_a_hierarchy_with_no_closed_form_is_bounded_like_its_normal_twin():
    def bound(prior):
        with pm.Model() as model:
            pm.Normal("y", prior(pm.Normal("mu"), pm.HalfNormal("tau")), 0.5, observed=np.zeros(10))
        return float(ig.bayesian_crb(model, "mu", random_seed=0).variance["mu"])

    twin = bound(lambda mu, tau: pm.Normal("a", mu, tau, shape=10))
    skewed = bound(lambda mu, tau: pm.SkewNormal("a", mu=mu, sigma=tau, alpha=0, shape=10))
    assert skewed == pytest.approx(twin, rel=0.1)


@pytest.mark.slow
def test_heavy_tails_are_damped_and_spoil_nothing_else():
    def bound(prior):
        with pm.Model() as model:
            pm.Normal("y", 0, prior(), observed=np.zeros(10))
            pm.Normal("w", pm.Normal("mu"), pm.HalfNormal("s"), observed=np.zeros(10))
        return [ig.bayesian_crb(model, random_seed=seed) for seed in range(8)]

    light = np.mean([b.variance["mu"] for b in bound(lambda: pm.HalfNormal("scale"))])
    for prior in (lambda: pm.HalfCauchy("scale", 1), lambda: pm.LogNormal("scale", 0, 1.5)):
        runs = bound(prior)
        values, errors = (
            np.array([float(getattr(b, k)["scale"]) for b in runs]) for k in ("variance", "mcse")
        )
        assert np.isfinite(values).all()
        assert (errors <= 0.03 * values).all()
        assert all("damped for scale" in " ".join(b.notes) for b in runs)
        assert np.mean([b.variance["mu"] for b in runs]) == pytest.approx(light, rel=0.03)
    # The LogNormal risk is about E[σ²] / 2n.
    assert (values < np.exp(2 * 1.5**2) / 20).all()


@pytest.mark.slow
def test_the_error_is_the_spread_between_seeds():
    model = cases.hierarchy(20, 5, centred=False).model
    runs = [ig.bayesian_crb(model, draws=1000, random_seed=seed).summary() for seed in range(20)]
    spread = np.std([run["variance"] for run in runs], axis=0, ddof=1)
    assert np.mean(spread / np.mean([run["mcse"] for run in runs], axis=0)) == pytest.approx(
        1, abs=0.2
    )


def test_a_hierarchy_whose_prior_has_no_closed_form():
    def logp(x, tau):
        return -((x / tau) ** 2) / 2 - pt.log(tau)

    def random(tau, rng=None, size=None):
        return rng.normal(0, tau, size)

    with pm.Model() as model:
        a = pm.CustomDist("a", pm.HalfNormal("tau"), logp=logp, random=random, shape=1)
        pm.Normal("y", a, 0.5, observed=[0.0])
    rng = np.random.default_rng(0)
    tau, grid = abs(rng.normal(size=4000)), np.linspace(1e-3, 5, 500)
    y = rng.normal(0, np.hypot(tau, 0.5))[:, None]
    weights = stats.norm.pdf(grid) * stats.norm.pdf(y, 0, np.hypot(grid, 0.5))
    weights /= weights.sum(axis=1, keepdims=True)
    shrink = grid**2 / (grid**2 + 0.25)
    mean = (weights * shrink * y).sum(axis=1)
    check(model, "a", (weights * ((shrink * y) ** 2 + shrink / 4)).sum(axis=1) - mean**2, 0.6)


@pytest.mark.slow
@pytest.mark.parametrize("unit", [1.0, 100.0])
def test_ordered_means(unit):
    with pm.Model() as model:
        t = pm.Normal("t", 0, unit, shape=2, transform=pm.distributions.transforms.ordered)
        pm.Normal("y", t, unit / 2, observed=np.zeros(2))
    rng = np.random.default_rng(0)
    y = np.sort(rng.normal(size=(20_000, 2))) + rng.normal(0, 0.5, (20_000, 2))
    # The sum and the difference are independent, and the difference is a truncated Normal.
    gap, sd = 0.8 * (y[:, 1] - y[:, 0]), np.sqrt(0.4)
    losses = (0.4 + stats.truncnorm.var(-gap / sd, np.inf, gap, sd)) / 4
    check(model, "t", unit**2 * losses, 0.85)


def test_a_negative_binomial_whose_metric_is_approximate():
    with pm.Model() as model:
        size = pm.LogNormal("size", 0, 0.5)
        pm.NegativeBinomial("y", mu=4, alpha=size, observed=np.zeros(60, int))
    rng, grid = np.random.default_rng(0), np.linspace(-2.5, 2.5, 120)
    truth = rng.lognormal(0, 0.5, (1500, 1))
    y = rng.negative_binomial(truth, truth / (truth + 4), (1500, 60))
    n = np.exp(grid)
    table = stats.nbinom.logpmf(np.arange(y.max() + 1)[:, None], n, n / (n + 4))
    weights = special.softmax(table[y].sum(axis=1) - 2 * grid**2, axis=1)
    check(model, "size", weights @ n**2 - (weights @ n) ** 2, 0.7)


@pytest.mark.slow
def test_the_reported_error_is_the_spread_between_seeds():
    model = cases.hierarchy(4, 3, centred=False).model
    found = [ig.bayesian_crb(model, draws=2000, random_seed=i).summary() for i in range(25)]
    variance, mcse = (np.array([one[key] for one in found]) for key in ("variance", "mcse"))
    ratio = variance.std(axis=0, ddof=1) / np.sqrt((mcse**2).mean(axis=0))
    assert ((ratio > 0.55) & (ratio < 1.6)).all(), ratio
