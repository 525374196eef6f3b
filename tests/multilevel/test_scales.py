"""The scales' information in `hierarchy`, against ½ tr(V⁻¹ Vᵢ V⁻¹ Vⱼ) in dense algebra."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from scipy.stats import dirichlet_multinomial

import pymc_ig as ig
from tests.multilevel.levels import GROUP, SCHOOL, SIGMA, TAU, X, marginal, nested, same, shares


def effects(name, scale, shape, centred):
    return (
        pm.Normal(name, 0, scale, shape=shape) if centred else scale * pm.Normal(name, shape=shape)
    )


@pytest.mark.slow_except("30-0.7-*")
@pytest.mark.parametrize("centred", [True, False])
@pytest.mark.parametrize(("n", "tau"), [(30, 0.7), (30, 0.02), (30, 40.0), (20_000, 0.7)])
def test_one_row_per_group_confounds_the_scales(n, tau, centred):
    with pm.Model() as model:
        a = effects("a", pm.HalfNormal("tau"), n, centred)
        pm.Normal("y", pm.Normal("mu") + a, pm.HalfNormal("sigma"), observed=np.zeros(n))
    found = ig.hierarchy(model, {"mu": 0, "tau": tau, "sigma": SIGMA, "a": 0.3})
    total = tau**2 + SIGMA**2
    parts = np.array([tau, SIGMA]) ** 2 / total
    exact = shares(2 * (n - 1 + (1 + n / total) ** -2) * np.outer(parts, parts))
    assert_allclose(found.parameters["data_share"][["tau", "sigma"]], exact, rtol=1e-5, atol=1e-9)
    assert found.identifiability().unidentified == ["tau", "sigma"]
    assert found.identifiability().findings == [f"only tau + {SIGMA / tau:.4g} sigma is determined"]
    assert_allclose(found.factors["parameters"].sum(), n + 3)
    assert_allclose(found.leverage["y"].sum(), found.effective_parameters)
    for name in ("tau", "sigma"):
        one = found.contributions(name)
        assert_allclose(one.factors["share"].sum(), 1)
        assert_allclose(one.observations["y"].sum(), one.factors["share"]["y"])
        assert (one.factors["share"] >= 0).all()


def test_one_repeated_row_tells_the_scales_apart():
    group = np.append(np.arange(2000), 0)
    with pm.Model() as model:
        a = pm.Normal("a", 0, pm.HalfNormal("tau"), shape=2000)
        pm.Normal("y", a[group], pm.HalfNormal("sigma"), observed=0.0 * group)
    assert ig.hierarchy(model, {"tau": TAU, "sigma": SIGMA, "a": 0}).identifiability()


@pytest.mark.parametrize("form", ["centred", "named"])
def test_nested_scales(form):
    parts = [0.9**2 * same(SCHOOL[GROUP]), TAU**2 * same(GROUP), SIGMA**2 * np.eye(len(X))]
    found = ig.hierarchy(*nested(form)).parameters["data_share"]
    assert_allclose(found[["s", "tau"]], shares(marginal(parts, 25)[:2, :2]), rtol=1e-6)


@pytest.mark.parametrize("centred", [True, False])
def test_crossed_scales_and_unequal_noise(centred):
    item, half = np.arange(len(X)) % 5, 1 * (X > 0)
    with pm.Model() as model:
        a = effects("a", pm.HalfNormal("s"), 8, centred)[GROUP]
        b = effects("b", pm.HalfNormal("t"), 5, True)[item]
        noise = pm.HalfNormal("sigma", shape=2)[half]
        pm.LogNormal("y", a + b * X, noise, observed=np.exp(X))
    found = ig.hierarchy(model, {"s": 0.5, "t": 0.8, "sigma": [1.0, 2.0], "a": 0.2, "b": 0.1})
    parts = [0.25 * same(GROUP), 0.64 * same(item) * np.outer(X, X)]
    parts += [np.diag(1.0 - half), np.diag(4.0 * half)]
    assert_allclose(found.parameters["data_share"], shares(marginal(parts)), rtol=1e-6)


def test_two_levels_with_the_same_groups():
    with pm.Model() as model:
        a, b = (effects(n, pm.HalfNormal(f"sd_{n}"), 8, n == "a") for n in "ab")
        pm.Poisson("y", np.exp(a + b)[GROUP], observed=GROUP)
    found = ig.hierarchy(model, {"sd_a": 0.5, "sd_b": 1.0, "a": 0.2, "b": 0.1})
    assert found.identifiability().findings == ["only sd_a + 2 sd_b is determined"]


@pytest.mark.parametrize("visits", [2, 3])
def test_a_growth_curve_needs_three_visits(visits):
    with pm.Model() as model:
        chol, _, _ = pm.LKJCholeskyCov("chol", n=2, eta=2, sd_dist=pm.Exponential.dist(1))
        ab = pm.Normal("z", shape=(20, 2)) @ chol.T
        mean = ab[:, :1] + ab[:, 1:] * np.arange(visits)
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=np.zeros((20, visits)))
    found = ig.hierarchy(model, {"chol": [0.9, 0.2, 0.4], "z": 0.1, "sigma": SIGMA})
    assert found.identifiability().identified == (visits == 3)


@pytest.mark.parametrize("centred", [True, False])
def test_a_gaussian_process(centred):
    x = np.linspace(0, 5, 60)
    gaps = (x[:, None] - x) ** 2
    with pm.Model() as model:
        eta, ell = pm.HalfNormal("eta"), pm.HalfNormal("ell")
        cov = eta**2 * (pm.math.exp(-gaps / 2 / ell**2) + 1e-6 * np.eye(60))
        if centred:
            f = pm.MvNormal("f", 0 * x, cov)
        else:
            f = pt.linalg.cholesky(cov) @ pm.Normal("f", shape=60)
        pm.Normal("y", f, pm.HalfNormal("sigma"), observed=np.sin(x))
    found = ig.hierarchy(model, {"eta": 1, "ell": 0.5, "sigma": 0.3, "f": 0})
    kernel = np.exp(-2 * gaps)
    cov = kernel + (1e-6 + 0.09) * np.eye(60)
    turns = [np.linalg.solve(cov, d) for d in (2 * kernel, 4 * gaps * kernel, 0.18 * np.eye(60))]
    exact = np.array([[np.sum(a * b.T) / 2 for a in turns] for b in turns])
    assert_allclose(found.parameters["data_share"], shares(exact), rtol=1e-3)
    # The data pin down each value, but few of the independent parts.
    assert found.levels["data_share"].item() > 0.9
    assert found.levels["suits"].item() == "non-centred"


def test_a_long_walk():
    n = 4000
    with pm.Model() as model:
        x = pm.GaussianRandomWalk("x", 0, pm.HalfNormal("s"), init_dist=pm.Normal.dist(), shape=n)
        pm.Normal("y", x, pm.HalfNormal("sigma"), observed=np.zeros(n))
    found = ig.hierarchy(model, {"s": 0.02, "sigma": 1, "x": 0})
    signal = 1 / (1 + 2 * (1 - np.cos((np.arange(n) + 0.5) * np.pi / n)) / 0.02**2)  # Whittle's
    parts = np.array([signal, 1 - signal])
    exact = np.linalg.inv(2 * parts @ parts.T + 2 * np.eye(2))
    assert_allclose(found.contributions("s").variance, 0.02**2 * exact[0, 0], rtol=0.05)


@pytest.mark.parametrize("link", [pm.math.sigmoid, pm.math.invprobit])
def test_one_binary_row_per_group_says_nothing_of_the_scale(link):
    with pm.Model() as model:
        a = pm.Normal("a", pm.Normal("mu"), pm.HalfNormal("tau"), shape=len(X))
        b = pm.Normal("b", 0, pm.HalfNormal("s"), shape=8)
        pm.Bernoulli("y", link(a + b[GROUP]), observed=X > 0)
    found = ig.hierarchy(model, {"mu": 0, "tau": 1, "s": 1, "a": X, "b": 0.1})
    assert found.identifiability().unidentified == ["tau"]
    assert_allclose(found.parameters["data_share"]["tau"], 0, atol=1e-12)


def test_binary_pairs_against_their_exact_information():
    """Two rows in a group give one degree of freedom for the spread, and not two."""
    n, tau = 10_000, 0.1
    with pm.Model() as model:
        a = pm.Normal("a", pm.Normal("mu"), pm.HalfNormal("tau"), shape=n)
        pm.Bernoulli("y", logit_p=a, observed=np.zeros((2, n)))
    z, w = np.polynomial.hermite_e.hermegauss(40)
    p, w = expit(tau * z), w / w.sum()
    alike, slope = 2 * w @ p**2, 4 * w @ (p**2 * (1 - p) * tau * z)
    exact = n * slope**2 / (alike * (1 - alike))
    share = ig.hierarchy(model, {"mu": 0, "tau": tau, "a": 0}).parameters["data_share"]["tau"]
    assert_allclose(2 * share / (1 - share), exact, rtol=0.03)


def test_other_noise_is_said_to_be_judged_alone():
    with pm.Model() as model:
        a = pm.Normal("a", 0, pm.HalfNormal("tau"), shape=len(X))
        pm.Logistic("y", a, pm.HalfNormal("s"), observed=X)
    assert "of y are judged" in repr(ig.hierarchy(model, {"tau": 1, "s": 1, "a": 0}))


def test_a_dummy_for_each_group_leaves_nothing_for_the_scale():
    with pm.Model() as model:
        a = pm.Normal("a", 0, pm.HalfNormal("tau"), shape=8) + pm.Flat("b", shape=8)
        pm.Normal("y", a[GROUP], pm.HalfNormal("sigma"), observed=X)
    found = ig.hierarchy(model, {"tau": 1, "sigma": 1, "a": 0, "b": 0})
    assert found.identifiability().unidentified == ["tau"]
    assert_allclose(found.parameters["data_share"][["tau", "sigma"]], [0, 49 / 50], atol=1e-7)


def test_collinear_predictors_do_not_hide_the_confounding():
    design = (2000 + np.arange(40.0)[:, None] / 2) ** [0, 1, 2]
    with pm.Model() as model:
        a = pm.Normal("a", design @ pm.Flat("b", shape=3), pm.HalfFlat("tau"))
        pm.Normal("y", a, pm.HalfFlat("sigma"), observed=np.zeros(40))
    found = ig.hierarchy(model, {"tau": 1, "sigma": 1, "a": 0, "b": 0})
    assert found.identifiability().unidentified == ["tau", "sigma"]


def test_errors_in_variables_have_six_parameters_for_five_moments():
    with pm.Model() as model:
        t = pm.Normal("t", pm.Normal("mu"), pm.HalfNormal("tau"), shape=len(X))
        pm.Normal("w", t, pm.HalfNormal("s"), observed=X)
        pm.Normal("y", pm.Normal("a") + pm.Normal("b") * t, pm.HalfNormal("r"), observed=X)
    found = ig.hierarchy(model, {"mu": 0, "tau": 1, "s": 1, "a": 0, "b": 1, "r": 1, "t": X})
    assert found.identifiability().unidentified == ["tau", "s", "b", "r"]
    slopes = [[[2, 2], [2, 2]], [[2, 0], [0, 0]], [[0, 1], [1, 2]], [[0, 0], [0, 2]]]
    turns = np.linalg.solve([[2, 1], [1, 2]], slopes)
    prior = np.array([2, 2, 1, 2])
    cov = np.linalg.inv(len(X) / 2 * np.einsum("aij,bji->ab", turns, turns) + np.diag(prior))
    assert_allclose(
        found.parameters["data_share"][["tau", "s", "b", "r"]], 1 - cov.diagonal() * prior
    )


def test_a_beta_bernoulli_has_only_a_mean():
    with pm.Model() as model:
        p = pm.Beta("p", pm.Exponential("a", 1), pm.Exponential("b", 1), shape=len(X))
        pm.Bernoulli("y", p, observed=X > 0)
    assert ig.hierarchy(model, {"a": 2, "b": 2, "p": 0.5}).identifiability().unidentified == [
        "a",
        "b",
    ]


def test_a_dirichlet_level_informs_its_concentration():
    mean, counts = np.array([0.2, 0.3, 0.5]), np.tile([8, 12, 20], (30, 1))
    with pm.Model() as model:
        p = pm.Dirichlet("p", mean * pm.HalfFlat("k"), shape=(30, 3))
        pm.Multinomial("y", 40, p, observed=counts)
    found = ig.hierarchy(model, {"k": 20, "p": counts / 40})
    every = np.array([(i, j, 40 - i - j) for i in range(41) for j in range(41 - i)])
    low, mid, high = (dirichlet_multinomial.logpmf(every, mean * k, 40) for k in (19.99, 20, 20.01))
    exact = 30 * np.exp(mid) @ ((high - low) / 0.02) ** 2
    assert found.identifiability()
    assert_allclose(1 / found.contributions("k").variance, exact, rtol=0.15)


@pytest.mark.parametrize("tau", [0.01, 1, 100])
def test_the_scales_above_are_no_part_of_the_confounding(tau):
    with pm.Model() as model:
        b = pm.Normal("b", pm.Normal("mu"), pm.HalfNormal("s"), shape=8)
        a = pm.Normal("a", b[GROUP], pm.HalfNormal("tau"))
        pm.Normal("y", a, pm.HalfNormal("sigma"), observed=X)
    found = ig.hierarchy(model, {"mu": 0, "s": 1, "b": 0, "tau": tau, "a": X, "sigma": 1})
    assert found.identifiability().unidentified == ["tau", "sigma"]
