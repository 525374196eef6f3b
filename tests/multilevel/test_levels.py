"""`hierarchy`, against closed forms, dense algebra, marginal information and draws."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from arviz_base import from_dict
from numpy.testing import assert_allclose
from scipy.special import polygamma

import pymc_ig as ig
from tests.multilevel.levels import (
    COUNTS,
    GROUP,
    SCHOOL,
    SIGMA,
    TAU,
    X,
    correlated,
    marginal,
    nested,
    one_level,
    same,
    shares,
    simple,
)

POOLED = SIGMA**2 / (SIGMA**2 + COUNTS * TAU**2)
FIGURES = ["data_share", "prior_share", "pooling", "effective_parameters"]


def dense():
    """Return the design, the prior precision and the covariance of (mu, b, a) in `one_level`."""
    design = np.column_stack([0 * X, X, np.eye(8)[GROUP]]) / SIGMA
    residuals = np.column_stack([-np.ones(8), np.zeros(8), np.eye(8)]) / TAU
    prior = residuals.T @ residuals + np.diag([1 / 25, 1 / 4] + [0] * 8)
    return design, residuals, np.linalg.inv(design.T @ design + prior)


def scale_shares():
    """Return the data's share for tau and sigma in `one_level`."""
    return shares(
        marginal([TAU**2 * same(GROUP), SIGMA**2 * np.eye(len(X))], 25 + 4 * np.outer(X, X))
    )


@pytest.mark.parametrize("form", ["centred", "offset", "named", "unnamed", "inline", "matrix"])
def test_the_normal_hierarchy(form):
    found = ig.hierarchy(*one_level(form))
    design, residuals, cov = dense()
    assert found.levels["form"].item() == (
        "centred" if form in ("centred", "offset") else "non-centred"
    )
    assert found.groups.index[1] == ("a[B]" if form in ("centred", "offset", "named") else "z[B]")
    assert_allclose(found.groups["prior_share"], POOLED)
    errors = residuals @ cov @ residuals.T
    assert_allclose(found.groups["pooling"], errors.diagonal())
    assert_allclose(found.levels["pooling"], (errors.trace() - errors.sum() / 8) / 7)
    scale, noise = scale_shares()
    hat = (design @ cov @ design.T).diagonal() + noise / len(X)
    assert_allclose(found.leverage["y"], hat)
    assert_allclose(found.effective_parameters, hat.sum())
    assert_allclose(found.factors["parameters"].sum(), 12)
    assert_allclose(found.parameters["data_share"][["mu", "tau"]], [1 - cov[0, 0] / 25, scale])
    assert found.identifiability()


@pytest.mark.parametrize("form", ["centred", "named"])
def test_contributions(form):
    found, (design, _, cov) = ig.hierarchy(*one_level(form)), dense()
    for label, i in {"mu": 0, "a[C]": 4}.items():
        one = found.contributions(label)
        assert_allclose(one.variance, cov[i, i])
        assert_allclose(one.observations["y"], (design @ cov[i]) ** 2 / cov[i, i], atol=1e-12)
        assert_allclose(one.factors["share"].sum(), 1)
    scale, squares = found.contributions("tau"), (1 - POOLED) ** 2
    share = scale.factors["share"]["y"]
    assert_allclose(scale.factors["share"]["tau"], 1 - scale_shares()[0], rtol=1e-6)
    assert_allclose(np.bincount(GROUP, scale.observations["y"]), squares / squares.sum() * share)
    with pytest.raises(ValueError, match="several elements"):
        found.contributions("a")
    with pytest.raises(ValueError, match="Did you mean"):
        found.contributions("a[Q]")


def horseshoe(form):
    with pm.Model() as model:
        scale = pm.HalfCauchy("tau", 1) * pm.HalfCauchy("lam", 1, shape=8)
        b = pm.Normal("b", 0, scale) if form == "centred" else pm.Normal("b", shape=8) * scale
        pm.Normal("y", b[GROUP] * X, model["tau"], observed=X)
    return model, {"tau": 0.3, "lam": np.linspace(0.1, 2, 8), "b": 0.2}


def walk(form):
    with pm.Model() as model:
        s = pm.HalfNormal("s")
        if form == "centred":
            x = pm.GaussianRandomWalk("x", 0, s, init_dist=pm.Normal.dist(0, s), shape=len(X))
        else:
            x = s * pt.cumsum(pm.Normal("x", shape=len(X)))
        pm.Normal("y", x, 1, observed=X)
    return model, {"s": 0.3, "x": 0.1}


@pytest.mark.slow_except("one_level-*", "simple-*")
@pytest.mark.parametrize(
    ("build", "form", "more"),
    [
        (one_level, "named", ["poisson"]),
        (one_level, "inline", ["gumbel"]),
        (correlated, "named", []),
        (correlated, "unnamed", []),
        (correlated, "indexed", []),
        (nested, "named", []),
        (horseshoe, "standard", []),
        (walk, "standard", []),
        *((simple, "standard", [kind]) for kind in ("known", "zero-sum", "student")),
    ],
)
def test_both_forms_give_the_same_figures(build, form, more):
    one, other = (ig.hierarchy(*build(name, *more)) for name in ("centred", form))
    assert set(one.levels["form"]) == {"centred"}
    assert set(other.levels["form"]) == {"non-centred"}
    assert_allclose(one.levels[FIGURES], other.levels[FIGURES], rtol=1e-6)
    assert_allclose(one.groups[FIGURES[:3]], other.groups[FIGURES[:3]], rtol=1e-6)
    assert_allclose(one.parameters["data_share"], other.parameters["data_share"], rtol=1e-6)
    assert_allclose(one.leverage["y"], other.leverage["y"], rtol=1e-6)
    assert_allclose(one.factors["parameters"].sum(), one.n_parameters)


def test_an_upper_level_learns_through_the_lower():
    found = ig.hierarchy(*nested("centred"))
    data = np.bincount(SCHOOL, 1 / (TAU**2 + SIGMA**2 / COUNTS))
    assert_allclose(found.groups["data_share"][:3], data / (data + 0.9**-2))
    assert_allclose(found.groups["prior_share"][3:], POOLED)


def test_correlated_effects():
    found, root = ig.hierarchy(*correlated("named")), np.array([[0.9, 0], [0.2, 0.4]])
    cov, design = root @ root.T, np.column_stack([1 + 0 * X, X]) / SIGMA
    after = [
        np.linalg.inv(np.linalg.inv(cov) + design[j == GROUP].T @ design[j == GROUP])
        for j in range(8)
    ]
    assert_allclose(
        found.groups["prior_share"], np.ravel([c.diagonal() / cov.diagonal() for c in after])
    )
    slopes = [np.diag([0.9, 0]), np.eye(2, k=-1), np.diag([0, 0.4])]  # of the root, unconstrained
    parts = [same(GROUP) * (design @ (d @ root.T + root @ d.T) @ design.T) / 2 for d in slopes]
    rest = np.eye(len(X)) + 25 * design @ design.T + same(GROUP) * (design @ cov @ design.T)
    exact = marginal(parts, rest - sum(parts))
    assert_allclose(found._approximation.about_scales["z"][2:5, 2:5].toarray(), exact, rtol=1e-5)


def test_a_walks_scale_gets_its_marginal_information():
    model, at = walk("centred")
    information = ig.fisher_information(model, at, "x", space="unconstrained").matrix[0, 0]
    assert_allclose(
        ig.hierarchy(model, at).parameters["data_share"], information / (information + 2)
    )


def test_gamma_and_beta_levels():
    with pm.Model() as model:
        rate = pm.Gamma("rate", pm.Exponential("alpha", 1), pm.Exponential("beta", 1), shape=8)
        pm.Poisson("y", COUNTS * rate, observed=COUNTS)
        p = pm.Beta("p", pm.Exponential("a", 1), pm.Exponential("b", 1), shape=8)
        pm.Binomial("k", COUNTS, p, observed=COUNTS // 2)
    found = ig.hierarchy(model, {"alpha": 3, "beta": 2, "rate": 1.5, "a": 4, "b": 6, "p": 0.4})
    assert_allclose(found.groups["prior_share"][:8], 2 / (2 + COUNTS))
    size = 10 * 10 / 11  # the Beta's information in its logit, in trials
    assert_allclose(found.groups["prior_share"][8:], size / (size + COUNTS))
    assert (found.parameters["data_share"] > 0.3).all()
    assert "no non-centred form" in found.levels.loc["p", "advice"]


def test_a_level_without_a_closed_form():
    with pm.Model() as model:
        a = pm.TruncatedNormal("a", pm.Normal("mu"), pm.HalfNormal("tau"), lower=0, shape=8)
        pm.Normal("y", a[GROUP], SIGMA, observed=X)
    found = ig.hierarchy(model, {"mu": 50, "tau": TAU, "a": 50})
    assert_allclose(found.groups["prior_share"], POOLED, rtol=0.01)


def test_a_model_without_levels():
    design = np.column_stack([1 + 0 * X, X, X**2])
    with pm.Model() as model:
        pm.Gamma("y", 3, 3 / pt.exp(design @ pm.Flat("b", shape=3)), observed=1 + X**2)
        pm.Gamma("w", pm.HalfFlat("k"), 1, observed=[1.0, 2.0])
    found = ig.hierarchy(model, {"b": 0.1, "k": 2})
    assert found.levels.empty
    assert found.groups.empty
    assert_allclose(found.leverage["y"], (design @ np.linalg.pinv(design)).diagonal())
    assert_allclose(found.contributions("k").variance, 1 / (2 * polygamma(1, 2)))
    assert "without levels" in repr(found)


def test_slopes_and_loadings_are_no_levels():
    with pm.Model() as model:
        ability, hard = pm.Normal("ability", shape=(9, 1)), pm.Normal("hard", 0, 3, shape=3)
        logit = pm.LogNormal("d", shape=3) * ability + hard + pm.Normal("mu")
        pm.Bernoulli("y", logit_p=logit, observed=np.zeros((9, 3)))
    assert ig.hierarchy(model, {"ability": 0.5, "hard": 0, "d": 1, "mu": 0}).levels.empty


def test_two_intercepts_are_not_identified():
    with pm.Model() as model:
        a = pm.Normal("a", pm.Normal("mu"), pm.HalfNormal("tau"), shape=8)
        pm.Normal("y", a[GROUP] + pm.Normal("c"), 1, observed=X)
    found = ig.hierarchy(model, {"a": 0, "mu": 0, "tau": 1, "c": 0}).identifiability()
    assert {"mu", "c"} <= set(found.unidentified)
    assert "tau" not in found.unidentified


def test_a_scale_at_zero_pools_completely():
    model, at = one_level("centred")
    found = ig.hierarchy(model, at | {"tau": 1e-8, "a": 0.3})
    design = np.column_stack([1 + 0 * X, X]) / SIGMA
    cov = np.linalg.inv(design.T @ design + np.diag([1 / 25, 1 / 4]))
    assert_allclose(found.contributions("mu").variance, cov[0, 0], rtol=1e-4)
    assert_allclose(found.levels["pooling"], 1, rtol=1e-4)
    hat = (design @ cov @ design.T).diagonal() + 55 / 56 / 57  # sigma has 55 degrees of freedom
    assert_allclose(found.leverage["y"], hat, rtol=2e-4)


def test_a_marginal_estimate_is_a_point():
    figures = []
    for form, latent in (("centred", "a"), ("named", "z")):
        model, _ = one_level(form, "poisson")
        figures.append(
            ig.hierarchy(model, ig.find_mle(model, marginalize=latent).point).levels[FIGURES]
        )
    assert_allclose(*figures, rtol=1e-3)


@pytest.mark.parametrize(("noise", "form"), [(3.0, "non-centred"), (0.2, "centred")])
def test_against_the_exact_posterior(noise, form):
    """Draw from a posterior with unknown scale by a grid, and apply Gelman and Pardoe's formula."""
    rng, n = np.random.default_rng(0), 200
    y = rng.normal(size=n) * np.hypot(1.5, noise)
    grid = np.linspace(0.01, 4, 800)
    total = grid**2 + noise**2
    logp = -(grid**2) / 8 - (n - 1) / 2 * np.log(total) - n * y.var() / 2 / total
    tau = rng.choice(grid, (2000, 1), p=(w := np.exp(logp - logp.max())) / w.sum())
    mu, share = rng.normal(y.mean(), np.hypot(tau, noise) / n**0.5), tau**2 / (tau**2 + noise**2)
    errors = rng.normal(share * (y - mu), noise * share**0.5)
    with pm.Model() as model:
        a = pm.Normal("a", pm.Flat("mu"), pm.HalfNormal("tau", 2), shape=n)
        pm.Normal("y", a, noise, observed=y)
    found = ig.hierarchy(model, {"mu": mu.mean(), "tau": tau.mean(), "a": y})
    pooling = 1 - errors.mean(axis=0).var() / errors.var(axis=1).mean()
    assert_allclose(found.levels["pooling"], pooling, rtol=0.05)
    assert_allclose(
        found.effective_parameters,
        (errors + mu).var(axis=0).sum() / noise**2,
        rtol=0.2 if noise > 1 else 0.01,
    )
    assert found.levels["suits"].item() == form


def test_bambi():
    bambi, pandas = pytest.importorskip("bambi"), pytest.importorskip("pandas")
    data = pandas.DataFrame({"y": np.cos(X), "x": X, "g": GROUP})
    figures = []
    for noncentered in (True, False):
        model = bambi.Model("y ~ x + (1 | g)", data, noncentered=noncentered)
        model.build()
        at = {"sigma": SIGMA, "Intercept": 0, "x": 1, "1|g_sigma": TAU}
        found = ig.hierarchy(model, at | {"1|g_offset" if noncentered else "1|g": 0.1})
        assert list(found.levels.index) == ["1|g"]
        assert_allclose(found.groups["prior_share"], POOLED)
        assert found.identifiability()
        figures.append(found.leverage["y"])
    assert_allclose(*figures)


def test_the_lkj_prior_has_the_information_of_its_independent_parts():
    with pm.Model() as model:
        pm.LKJCholeskyCov("chol", n=3, eta=2, sd_dist=pm.LogNormal.dist(0, 0.5))
    found = ig.hierarchy(model, {"chol": [1.0, 0.0, 2.0, 0.0, 0.0, 3.0]})
    assert_allclose(found.contributions("chol_stds[1]").variance, (2 * 0.5) ** 2)
    # A correlation is 2 Beta(2.5, 2.5) - 1, whose logit has the information 2.5² / 6.
    assert_allclose(found.contributions("chol_corr[0, 1]").variance, 6 / 2.5**2 / 4)


def test_a_held_discrete_variable_is_data():
    with pm.Model() as model:
        k = pm.Bernoulli("k", pm.Beta("w", 1, 1), shape=6)
        pm.Normal("y", k, 1, observed=np.zeros(6))
    found = ig.hierarchy(model, {"w": 0.5, "k": 1})
    assert_allclose(found.parameters["data_share"], 1.5 / (1.5 + 1 / 3), rtol=1e-5)


@pytest.mark.slow_except("True")
@pytest.mark.parametrize("centred", [True, False])
def test_discrete_latents_are_summed_out_as_in_the_model_written_without_them(centred):
    site, y = np.arange(40) % 5, np.arange(40) % 3

    def build(latent):
        with pm.Model() as model:
            psi, mu, tau = pm.Beta("psi", 2, 2), pm.Normal("mu"), pm.HalfNormal("tau")
            a = pm.Normal("a", *((mu, tau) if centred else (0, 1)), shape=5)
            p = pm.math.sigmoid(a if centred else mu + tau * a)[site]
            if latent:
                pm.Binomial("y", 4, p * pm.Bernoulli("z", psi, shape=40), observed=y)
            else:
                pm.ZeroInflatedBinomial("y", psi, 4, p, observed=y)
        return model

    at = {"psi": 0.7, "mu": 0.2, "tau": 0.8, "a": np.linspace(-1, 1, 5)}
    values = at | {"z": np.ones(40, int)}
    draws = from_dict(
        {"posterior": {k: np.full((2, 9, *np.shape(x)), x) for k, x in values.items()}}
    )
    expected = ig.hierarchy(build(False), at)
    for found in ig.hierarchy(build(True), at), ig.hierarchy(build(True), draws):
        assert_allclose(found.effective_parameters, expected.effective_parameters, rtol=1e-3)
        for table in ("groups", "parameters"):
            shares = [getattr(x, table)["data_share"] for x in (found, expected)]
            assert_allclose(*shares, rtol=1e-3)
        assert found.identifiability()
        assert_allclose(found.contributions("mu").factors["share"].sum(), 1)


def test_a_prior_that_depends_on_a_discrete_latent_needs_its_value():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a", pm.Bernoulli("k", pm.Beta("w", 1, 1))), observed=0.0)
    with pytest.raises(ig.NotDefinedError, match=r"'a' depends on the discrete 'k'.*pm\.Mixture"):
        ig.hierarchy(model, {"w": 0.5, "a": 0})


@pytest.mark.parametrize("form", ["centred", "standard", "correlated"])
def test_fewer_groups_than_effects_in_each(form):
    with pm.Model() as model:
        mu, tau = pm.Normal("mu", 0, 5, shape=6), pm.HalfNormal("tau", shape=6)
        a = {
            "centred": lambda: pm.Normal("a", mu, tau, shape=(4, 6)),
            "standard": lambda: mu + tau * pm.Normal("a", shape=(4, 6)),
            "correlated": lambda: pm.MvNormal("a", mu, pt.diag(tau**2), shape=(4, 6)),
        }[form]()
        pm.Normal("y", a, 2, observed=np.zeros((4, 6)))
    found = ig.hierarchy(model, {"mu": 0, "tau": 1, "a": 0.1}).levels
    assert found["groups"].item() == 4
    assert_allclose(found["pooling"], 4 / 5)


def test_contributions_with_a_cubic_in_the_year():
    design = (2000 + np.arange(40.0)[:, None] / 2) ** [0, 1, 2, 3]
    with pm.Model() as model:
        pm.Normal("y", design @ pm.Flat("b", shape=4), 1, observed=np.zeros(40))
    found = ig.hierarchy(model, {"b": 0}).contributions("b[3]")
    assert_allclose(found.factors["share"], [0, 1], rtol=1e-4)


def test_a_penalty_with_a_free_scale_costs_only_its_own_shares():
    with pm.Model() as model:
        w, tau = pm.Flat("w", shape=8), pm.HalfNormal("tau")
        pm.Potential("penalty", pm.logp(pm.Normal.dist(0, tau), pt.diff(w)).sum())
        pm.Normal("y", w[GROUP], pm.HalfNormal("sigma"), observed=X)
    at = {"w": np.arange(8) % 2, "tau": 1, "sigma": 0.3}
    found = ig.hierarchy(model, at, potentials={"penalty": "prior"})
    assert_allclose(found.parameters["data_share"], [np.nan] * 9 + [57 / 58])
    assert "No data_share for w and tau" in found.notes[-1]
