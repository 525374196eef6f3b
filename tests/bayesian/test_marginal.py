"""The Bayesian bounds with latents marginalised, against closed forms and Bayes risks."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import pymc_ig as ig
from tests.bayesian import cases, risks


def bound(model, latents, names=None, **options):
    options = {"random_seed": 0, "progressbar": False} | options
    return ig.bayesian_crb(model, names, marginalize=latents, **options)


def check(found, name, losses, floor):
    value, mcse = (x[name].to_numpy().mean() for x in (found.variance, found.mcse))
    losses = losses.mean(axis=1)
    error = np.hypot(mcse, losses.std() / np.sqrt(len(losses)))
    assert floor * losses.mean() <= value <= losses.mean() + 3 * error
    assert error < 0.1 * losses.mean()


def test_both_scales_of_a_local_level():
    model, losses, _ = cases.local_level()
    found, losses = bound(model, ["x"]), losses(400, np.random.default_rng(0))
    for name in ("tau", "sigma"):
        check(found, name, losses[name], 0.7)
    assert "exactly" in found.notes[0]


@pytest.mark.parametrize("centred", [True, False])
def test_a_hierarchy_however_it_is_written(centred):
    model, losses, _ = cases.hierarchy(8, 5, centred)
    found, losses = bound(model, "a" if centred else "z"), losses(400, np.random.default_rng(0))
    for name, floor in {"mu": 0.85, "tau": 0.65, "sigma": 0.85}.items():
        check(found, name, losses[name], floor)


def linear_gaussian():
    x = cases.design(12, 3) + np.array([0, 1, 1])
    with pm.Model() as model:
        b = pm.Normal("b", 0, 2, shape=3)
        pm.Deterministic("total", b.sum())
        pm.Normal("y", pm.Normal("a", x @ b, 0.6), 0.8, observed=np.zeros(12))
    return model, x.T @ x + np.eye(3) / 4


def test_a_linear_gaussian_model_attains_its_posterior_variance():
    model, exact = linear_gaussian()
    information = ig.bayesian_information(model, marginalize="a", random_seed=0)
    assert information.labels == ["b[0]", "b[1]", "b[2]"]
    np.testing.assert_allclose(information.matrix.toarray(), exact, atol=0.03 * exact.max())
    found, covariance = bound(model, "a", ["b", "total"]).summary(), np.linalg.inv(exact)
    expected = np.append(covariance.diagonal(), covariance.sum())
    assert (abs(found["variance"] - expected) < 3 * found["mcse"] + 0.03 * expected).all()


def test_the_information_about_a_scale_has_its_closed_form():
    with pm.Model() as model:
        a = pm.Normal("a", 0, pm.LogNormal("tau", 0, 0.5), shape=10)
        pm.Normal("y", a, 1, observed=np.zeros(10))
    found = ig.bayesian_information(model, marginalize="a", space="unconstrained", random_seed=0)
    exact = 4 + stats.norm(0, 0.5).expect(lambda u: 20 * special.expit(2 * u) ** 2)
    assert found.matrix[0, 0] == pytest.approx(exact, rel=0.03)


def test_infinite_marginal_information_is_reported():
    with pm.Model() as model:
        sigma = pm.HalfNormal("sigma")
        a = pm.Normal("a", pm.Normal("mu"), sigma, shape=6)
        pm.Normal("y", a, sigma, observed=np.zeros(6))
    found = ig.bayesian_information(model, marginalize="a", random_seed=0)
    diagonal = dict(zip(found.labels, found.matrix.diagonal(), strict=True))
    assert diagonal["mu"] == np.inf
    assert np.isfinite(diagonal["sigma"])


def mixture(n=30):
    with pm.Model() as model:
        z = pm.Bernoulli("z", pm.Beta("w", 2, 2), shape=n)
        pm.Normal("y", 2.0 * z, 1, observed=np.zeros(n))
    return model


def test_mixture_labels():
    def simulate(w, rng):
        return rng.normal(2.0 * (rng.random((len(w), 30)) < w[:, None]))

    def log_likelihood(y, w):
        return np.log1p(w[:, None] * np.expm1(2 * y - 2)).sum(axis=-1)

    losses = risks.scalar(
        stats.beta(2, 2), simulate, log_likelihood, 2000, np.random.default_rng(0), 200
    )
    check(bound(mixture(), ["z"]), "w", losses, 0.85)


def test_the_joint_bound_points_to_marginalize():
    with pytest.raises(ig.NotDefinedError, match=r"'z' is discrete.*marginalize=\['z'\]"):
        ig.bayesian_crb(mixture())


def test_a_hidden_markov_chain():
    extras, steps = pytest.importorskip("pymc_extras"), 40
    with pm.Model() as model:
        stay = pm.Beta("stay", 4, 2)
        moves = stay * np.eye(2) + (1 - stay) * (1 - np.eye(2))
        start = pm.Categorical.dist([0.5, 0.5])
        z = extras.DiscreteMarkovChain("z", P=moves, init_dist=start, shape=steps)
        pm.Normal("y", 2.0 * z, 1, observed=np.zeros(steps))

    def simulate(stay, rng):
        flips = rng.random((len(stay), steps)) > stay[:, None]
        flips[:, 0] = rng.random(len(stay)) < 0.5
        return rng.normal(2.0 * (flips.cumsum(axis=1) % 2))

    def log_likelihood(y, stay):
        p, total = 0.5, 0.0
        for ratio in np.moveaxis(np.exp(2 * y - 2), -1, 0):
            mass = p * ratio + 1 - p
            p, total = 1 - stay + p * ratio / mass * (2 * stay - 1), total + np.log(mass)
        return total

    losses = risks.scalar(
        stats.beta(4, 2), simulate, log_likelihood, 2000, np.random.default_rng(0), 200
    )
    check(bound(model, "z"), "stay", losses, 0.8)


def test_bernoulli_pairs():
    groups, (z, weights) = 30, special.roots_hermitenorm(60)
    with pm.Model() as model:
        logit = pm.HalfNormal("tau", 2) * pm.Normal("z", shape=groups)
        pm.Binomial("y", 2, logit_p=logit, observed=np.zeros(groups))

    def split(tau):  # the chance that a pair disagrees; how many do is sufficient
        p = special.expit(np.outer(tau, z))
        return 2 * p * (1 - p) @ weights / weights.sum()

    losses = risks.scalar(
        stats.halfnorm(scale=2),
        lambda tau, rng: rng.binomial(groups, split(tau)),
        lambda k, tau: stats.binom.logpmf(k, groups, split(tau)),
        4000,
        np.random.default_rng(0),
        400,
    )
    found = bound(model, "z", draws=2000)
    check(found, "tau", losses, 0.6)
    assert "a test found" in found.notes[0]


@pytest.mark.slow
def test_counts_on_a_random_walk_by_sampling():
    steps, rng = 6, np.random.default_rng(0)
    with pm.Model() as model:
        start = pm.Normal.dist(pm.Normal("mu"), 0.5)
        x = pm.GaussianRandomWalk("x", sigma=0.4, init_dist=start, shape=steps)
        pm.Poisson("y", pt.exp(x), observed=np.zeros(steps))

    def prior(n):
        mu = rng.normal(size=n)
        return mu, mu[:, None] + rng.normal(0, [0.5] + [0.4] * (steps - 1), (n, steps)).cumsum(1)

    (mu, x), y = prior(20_000), rng.poisson(np.exp(prior(600)[1]))
    w = special.softmax(y @ x.T - np.exp(x).sum(axis=1), axis=1)
    found = bound(model, "x", draws=2000)
    check(
        found,
        "mu",
        ((w @ mu**2 - (w @ mu) ** 2) / (1 - (w**2).sum(axis=1)).clip(0.5))[:, None],
        0.8,
    )
    assert "Markov chains" in found.notes[0]


@pytest.mark.slow
def test_a_covariance_under_an_lkj_prior():
    groups, rng = 8, np.random.default_rng(0)
    with pm.Model() as model:
        sd = pm.HalfNormal.dist(shape=2)
        chol, _, _ = pm.LKJCholeskyCov("L", n=2, eta=2, sd_dist=sd)
        z = pm.MvNormal("z", np.zeros(2), chol=chol, shape=(groups, 2))
        pm.Normal("y", z, 0.5, observed=np.zeros((groups, 2)))

    def prior(n):
        (a, b), r = abs(rng.normal(size=(2, n))), 2 * rng.beta(2, 2, n) - 1
        root = np.column_stack([a, 0 * a, b * r, b * np.sqrt(1 - r**2)]).reshape(n, 2, 2)
        return root[:, *np.tril_indices(2)], root @ root.mT + np.eye(2) / 4

    (packed, covariance), truth = prior(5000), prior(1000)[1]
    y = np.linalg.cholesky(truth) @ rng.normal(size=(len(truth), 2, groups))
    squares = (y @ y.mT).reshape(-1, 4) @ np.linalg.inv(covariance).reshape(-1, 4).T
    w = special.softmax(-(squares + groups * np.linalg.slogdet(covariance)[1]) / 2, axis=1)
    found = bound(model, "z", draws=5000)
    check(found, "L", w @ packed**2 - (w @ packed) ** 2, 0.6)
    assert (found.variance["L"] > 0.02).all()


def test_the_same_seed_gives_the_same_bound():
    model = mixture(5)
    one, two, three = (bound(m, "z", draws=200).summary() for m in (model, model, mixture(5)))
    assert one.equals(two)
    assert one.equals(three)


def observe(mean):
    pm.Normal("y", mean, 1, observed=np.zeros(3))


def jump():
    t = pm.Normal("t")
    observe(pm.Normal("z", t + (t > 0.3), shape=3))


def tilted():
    z = pm.Normal("z", pm.Normal("t"), shape=3)
    pm.Potential("tilt", -(z**2).sum())
    observe(z)


def untrue():
    def random(t, rng=None, size=None):
        return rng.normal(t + 1, 1, size)

    def logp(x, t):
        return -((x - t) ** 2) / 2

    observe(pm.CustomDist("z", pm.Normal("t"), logp=logp, random=random, shape=3))


REFUSED = {
    "'z' jumps": jump,
    "Potential": tilted,
    "do not follow": untrue,
    "flat prior": lambda: observe(pm.Normal("z", pm.Flat("t"), shape=3)),
    "prior of 't' depends on 'z'": lambda: observe(pm.Normal("t", pm.Normal("z"))),
    "'k' is discrete": lambda: observe(pm.Normal("z", pm.Normal("t")) * pm.Bernoulli("k", 0.5)),
    "range": lambda: observe(pm.Normal("z", 0, pm.Normal("t"), shape=3)),
    "no continuous variable": lambda: observe(pm.Normal("z")),
    "normaliser": lambda: observe(
        pm.Normal("z", pm.Normal("t"), shape=3, transform=pm.distributions.transforms.log)
    ),
}


@pytest.mark.parametrize("message", REFUSED)
def test_refusals(message):
    with pm.Model() as model:
        REFUSED[message]()
    with pytest.raises(ig.NotDefinedError, match=message):
        bound(model, "z")


def test_a_marginalised_variable_has_no_bound():
    with pytest.raises(ig.NotDefinedError, match="Leave it out of var_names"):
        bound(linear_gaussian()[0], "a", "a")


def test_the_joint_bound_is_given_where_it_is_larger():
    """The marginal metric, a smooth fit, cannot follow information that oscillates."""
    with pm.Model() as model:
        t = pm.Normal("t")
        pm.Normal("y", t + 0.15 * pt.sin(5 * t), 0.02, observed=0.0)
        pm.Normal("other", pm.Normal("z", t, 3), observed=0.0)
    found, joint = bound(model, "z"), bound(model, None, "t")
    assert "joint model's bound is no smaller for t" in found.notes[1]
    error = np.hypot(found.mcse["t"], joint.mcse["t"])
    assert abs(found.variance["t"] - joint.variance["t"]) < 4 * error


def test_an_icar_with_a_fixed_scale_can_be_marginalised():
    path = np.eye(4, k=1, dtype=int) + np.eye(4, k=-1, dtype=int)
    x = np.arange(4.0)
    with pm.Model() as model:
        mean = pm.Normal("b") * x + pm.ICAR("field", path, zero_sum_stdev=0.2)
        pm.Normal("y", mean, 1, observed=np.zeros(4))
    covariance = np.linalg.inv(np.diag(path.sum(0)) - path + 1 / 0.8**2) + np.eye(4)
    found = bound(model, "field")
    risk = 1 / (1 + x @ np.linalg.solve(covariance, x))
    assert abs(found.variance["b"] - risk) < 3 * found.mcse["b"] + 1e-9


def test_chains_give_the_information_of_bernoulli_pairs():
    groups, (z, weights) = 30, special.roots_hermitenorm(60)
    with pm.Model() as model:
        logit = pm.LogNormal("tau", 0.5, 0.3) * pm.Normal("z", shape=groups)
        pm.Binomial("y", 2, logit_p=logit, observed=np.zeros(groups))

    def split(u):
        p = special.expit(np.outer(np.exp(u), z))
        return 2 * p * (1 - p) @ weights / weights.sum()

    u = 0.5 + 0.3 * z[20:40]
    fisher = ((split(u + 1e-4) - split(u - 1e-4)) / 2e-4) ** 2 / split(u) / (1 - split(u))
    exact = groups * fisher @ weights[20:40] / weights.sum()
    found = ig.bayesian_information(
        model, marginalize="z", space="unconstrained", draws=4000, random_seed=0
    )
    assert "Markov chains" in found.notes[0]
    assert abs(found.matrix[0, 0] - 1 / 0.09 - exact) < 3 * found.mcse[0, 0] < 0.03 * exact


def test_huge_counts_show_their_latents_exactly():
    with pm.Model() as model:
        eta = pm.Normal("mu", 20, 1) + pm.Normal("z", shape=5)
        pm.Poisson("y", pt.exp(eta), observed=np.zeros(5))
    found = bound(model, "z")
    assert abs(found.variance["mu"] - 1 / 6) < 3 * found.mcse["mu"] + 0.002


@pytest.mark.slow
def test_chains_that_never_mix_leave_the_bound_valid():
    """The data give |z| alone, and no chain changes its sign."""
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("z", pm.Normal("mu"), shape=10) ** 2, 0.01, observed=np.zeros(10))
    found = bound(model, "z", draws=1000)
    assert "mix slowly" in found.notes[0]
    assert 0 < found.variance["mu"] < 1  # by symmetry the posterior mean is 0, and the risk 1
    with pytest.raises(ig.NotDefinedError, match="do not mix"):
        ig.bayesian_information(model, marginalize="z")


def test_latents_that_round_onto_an_edge_go_to_quadrature():
    with pm.Model() as model:
        p = pm.Beta("p", pm.LogNormal("a", 0, 0.5), 0.1, shape=6)
        pm.Binomial("y", 3, p, observed=np.zeros(6))
    losses = risks.scalar(
        stats.lognorm(0.5),
        lambda a, rng: stats.betabinom(3, a[:, None], 0.1).rvs((len(a), 6), rng),
        lambda y, a: stats.betabinom.logpmf(y, 3, a[:, None], 0.1).sum(axis=-1),
        1000,
        np.random.default_rng(0),
        100,
    )
    found = bound(model, "p", draws=1000)
    assert "quadrature" in found.notes[0]
    check(found, "a", losses, 0.6)


def test_counts_that_overflow_leave_the_joint_bound():
    with pm.Model() as model:
        eta = pm.Normal("mu", 0, 15) + pm.Normal("z", shape=4)
        pm.Poisson("y", pt.exp(eta), observed=np.zeros(4))
    found, joint = bound(model, "z"), bound(model, None, "mu")
    assert "joint model's bound is given" in found.notes[0]
    assert abs(found.variance["mu"] - joint.variance["mu"]) < 6 * joint.mcse["mu"]
    with pytest.raises(ig.NotDefinedError, match="'y'.*too large.*Narrow the priors"):
        ig.bayesian_information(model, marginalize="z")
