"""find_mle against closed forms and statsmodels, inside the range and at its edges."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import pymc_ig as ig
from tests.estimation import cases
from tests.latent.cases import glmm, glmm_units, item_response, item_response_units

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")


def design(n=80, seed=0):
    rng = np.random.default_rng(seed)
    return np.c_[np.ones(n), rng.normal(size=n), np.arange(n) < 5], rng


@pytest.mark.parametrize("metric", ["fisher", "block", "diagonal", "identity"])
def test_logistic_regression(metric):
    X, rng = design()
    y = rng.random(80) < 0.4
    y[:2] = 0, 1
    found, peer = ig.find_mle(cases.logistic(X, y), metric=metric), sm.Logit(y, X).fit(disp=0)
    assert_allclose(found.point["b"], peer.params, atol=2e-5)
    assert_allclose(found.se["b"], peer.bse, rtol=1e-4)
    assert_allclose(found.information.crb().variance["b"], peer.bse**2, rtol=1e-4)
    assert found.log_likelihood == pytest.approx(peer.llf)
    assert_allclose(found.path["b"][[0, -1]], [np.zeros(3), found.point["b"]])


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_units_and_a_quadratic_in_the_year(scale):
    year = np.arange(1990.0, 2021)
    X, y = year[:, None] ** [0, 1, 2], scale * (5 + np.random.default_rng(0).normal(size=31))
    with pm.Model():
        pm.Normal("y", X @ pm.Normal("b", shape=3), pm.HalfNormal("sigma"), observed=y)
        found = ig.find_mle()
    peer = sm.OLS(y, (year[:, None] - 2005) ** [0, 1, 2]).fit()
    assert found.point["b"][2] == pytest.approx(peer.params[2], abs=1e-3 * peer.bse[2])
    assert found.point["sigma"] == pytest.approx((peer.ssr / 31) ** 0.5, rel=1e-6)
    assert found.se["b"][2] == pytest.approx(peer.bse[2] * (28 / 31) ** 0.5, rel=1e-3)


@pytest.mark.parametrize("seed", range(12))
def test_a_variance_inside_or_on_its_boundary(seed):
    rng = np.random.default_rng(seed)
    y = 10.0 ** rng.integers(-4, 5) * (3 + rng.normal(size=(8, 4)) + 0.2 * rng.normal(size=(8, 1)))
    exact, model = cases.one_way_mle(y), cases.one_way(y, centred=seed % 2)
    fit = ig.em if seed % 3 == 0 else ig.find_mle
    if exact["tau"]:
        found = fit(model, "a")
    else:
        with pytest.warns(UserWarning, match="on the boundary for tau"):
            found = fit(model, "a")
        assert np.isnan(found.se["tau"]) and np.isinf(found.information.crb().variance["tau"])
        assert found.se["mu"] == pytest.approx(y.std() / 32**0.5, rel=1e-4)
    assert found.converged and found.boundary == ["tau"] * (not exact["tau"])
    assert_allclose(found.summary()["estimate"], list(exact.values()), rtol=2e-4)


def test_a_start_on_the_edge():
    y = np.random.default_rng(0).normal(size=(8, 4))
    inner = y + np.arange(8)[:, None]
    found = ig.find_mle(cases.one_way(inner, False), "a", start={"tau": 1e-8})
    assert found.point["tau"] == pytest.approx(cases.one_way_mle(inner)["tau"], rel=1e-5)
    model = cases.one_way(y - y.mean(axis=1, keepdims=True))
    with pytest.warns(UserWarning, match="boundary"):
        assert ig.find_mle(model, "a", start=ig.find_mle(model, "a").point).boundary == ["tau"]


@pytest.mark.parametrize("n", [100, 3000])
def test_a_random_walk_that_stands_still(n):
    y = np.cos(2.0 * np.arange(n))
    with pytest.warns(UserWarning, match="boundary for step"):
        found = ig.find_mle(cases.local_level(y), "x")
    assert found.point["noise"] == pytest.approx(y.var(ddof=1), rel=1e-3)


def test_probabilities_of_zero_and_one():
    with pm.Model(coords={"kind": list("abc")}) as model:
        pm.Binomial("k", 10, pm.Uniform("p", shape=3), observed=[0, 4, 10])
        pm.Multinomial("y", 10, pm.Dirichlet("w", np.ones(3), dims="kind"), observed=[3, 7, 0])
    with pytest.warns(UserWarning, match="boundary"):
        found = ig.find_mle(model)
    assert found.boundary == ["p[0]", "p[2]", "w[c]"]
    assert_allclose(found.summary()["estimate"], [0, 0.4, 1, 0.3, 0.7, 0], atol=1e-5)
    assert_allclose(found.summary()["se"][["p[1]", "w[a]"]], [0.024**0.5, 0.021**0.5], rtol=1e-4)


def test_separation():
    X, rng = design()
    with pytest.warns(UserWarning, match="at infinity"):
        found = ig.find_mle(cases.logistic(X[:, :2], X[:, 1] > 0.3))
    assert found.summary()["estimate"].tolist() == [-np.inf, np.inf]
    y = (rng.random(80) < 0.4) | (X[:, 2] > 0)
    with pytest.warns(UserWarning, match=r"at infinity for b\[2\],"):
        found = ig.find_mle(cases.logistic(X, y))
    rest = sm.Logit(y[5:], X[5:, :2]).fit(disp=0)
    assert_allclose(found.summary()[["estimate", "se"]][:2].T, [rest.params, rest.bse], atol=1e-5)
    assert not ig.find_mle(cases.logistic(X, y), priors=True).infinite


def test_a_dispersion_at_infinity():
    with pm.Model() as model:
        pm.NegativeBinomial(
            "y", pm.HalfNormal("mu"), pm.HalfNormal("alpha"), observed=[3, 4, 5] * 9
        )
    with pytest.warns(UserWarning, match="at infinity for alpha"):
        assert ig.find_mle(model).point["mu"] == pytest.approx(4, rel=1e-4)


@pytest.mark.parametrize("centre", [0.0, 3.3])
def test_an_unbounded_likelihood(centre):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), pm.HalfNormal("sigma"), observed=np.full(4, centre))
    with pytest.warns(UserWarning, match="without limit as sigma"):
        found = ig.find_mle(model)
    assert not found.converged and found.summary()["se"].isna().all()


@pytest.mark.parametrize("combine", [pt.add, pt.mul])
def test_what_is_not_identified(combine):
    X, rng = design()
    y = X @ [2, 1, 0] + rng.normal(size=80)
    with pm.Model() as model:
        pm.Normal("unused")
        pm.Normal(
            "y", combine(pm.Normal("a"), pm.Normal("b")) + pm.Normal("c") * X[:, 1], observed=y
        )
    table, peer = ig.find_mle(model).summary(), sm.OLS(y, X[:, :2]).fit()
    assert table["status"].tolist() == ["not_identified"] * 3 + ["ok"]
    assert_allclose(
        table.loc["c", ["estimate", "se"]].tolist(),
        [peer.params[1], peer.bse[1] / peer.scale**0.5],
        rtol=1e-4,
    )


def test_the_posterior_mode_is_on_the_users_scale():
    with pm.Model() as model:
        pm.Multinomial("y", 10, pm.Dirichlet("w", [3, 3]), observed=[3, 7])
    found = ig.find_mle(model, priors=True)
    assert found.point["w"][0] == pytest.approx(5 / 14)
    assert found.se["w"][0] == pytest.approx((5 * 9 / 14**3) ** 0.5)
    assert found.log_likelihood == pytest.approx(stats.binom.logpmf(3, 10, 5 / 14))
    assert found.log_posterior - found.log_likelihood == pytest.approx(
        stats.beta.logpdf(5 / 14, 3, 3)
    )


@pytest.mark.parametrize("fit", ["find_mle", "em"])
def test_priors_with_latents(fit):
    y = np.random.default_rng(1).normal(size=(6, 3)) + np.arange(6)[:, None]

    def minus(t):
        cov = t[1] ** 2 + t[2] ** 2 * np.eye(3)
        return t @ t / 2 - stats.multivariate_normal.logpdf(y, [t[0]] * 3, cov).sum()

    found = getattr(ig, fit)(cases.one_way(y), "a", priors=True)
    assert_allclose(found.summary()["estimate"], optimize.minimize(minus, np.ones(3)).x, atol=1e-4)


@pytest.mark.parametrize("fit", ["find_mle", "em"])
def test_bernoulli_groups_of_two(fit):
    model, _, x, y = glmm(150, 2, "bernoulli", tau=2.0)
    best = optimize.minimize(lambda t: -glmm_units(t, x, y, "bernoulli").sum(), [0, 0, 1.0])
    found = getattr(ig, fit)(model, "a")
    assert_allclose(found.summary()["estimate"], best.x, atol=1e-3)


def test_sampled_latents_are_within_their_monte_carlo_error():
    model = glmm(30, 3, "poisson")[0]
    exact, sampled = (ig.find_mle(model, "a", method=m).summary() for m in (None, "sampling"))
    assert (abs(sampled["estimate"] - exact["estimate"]) < 5 * sampled["mcse"]).all()
    assert_allclose(sampled["se"], exact["se"], rtol=0.05)
    assert (abs(sampled["se"] - exact["se"]) < 5 * sampled["se_mcse"]).all()


@pytest.mark.slow
def test_random_slopes_in_many_groups():
    rng = np.random.default_rng(0)
    x = np.linspace(-1, 1, 4)
    y = rng.normal(size=(1500, 2)) @ [[1, 0.5], [0, 2]] @ [np.ones(4), x] + rng.normal(
        size=(1500, 4)
    )
    with pm.Model():
        chol = pm.LKJCholeskyCov("L", n=2, eta=1, sd_dist=pm.HalfNormal.dist(shape=2))[0]
        ab = pm.MvNormal("ab", pm.Normal("b", shape=2), chol=chol, shape=(1500, 2))
        pm.Normal("y", ab[:, :1] + ab[:, 1:] * x, pm.HalfNormal("sigma"), observed=y)
        found = ig.find_mle(marginalize="ab")
    lines, residual = np.polynomial.polynomial.polyfit(x, y.T, 1, full=True)  # balanced, so exact
    assert_allclose(found.point["b"], lines.mean(axis=1), atol=1e-5)
    assert_allclose(found.se["b"], lines.std(axis=1) / 1500**0.5, rtol=1e-4)
    assert found.point["sigma"] == pytest.approx((residual[0].mean() / 2) ** 0.5, rel=1e-5)


def test_natural_gradient_needs_a_tenth_of_the_iterations():
    model = cases.ar_in_noise(cases.ar_data(300))
    natural = ig.find_mle(model, "x")
    with pytest.warns(UserWarning, match="Not converged after"):
        plain = ig.find_mle(model, "x", metric="identity", max_iter=10 * natural.iterations)
    assert natural.log_likelihood > plain.log_likelihood + 1e-6
    peer = sm.tsa.SARIMAX(
        model.rvs_to_values[model["y"]].data, order=(2, 0, 0), measurement_error=True
    )
    peer.initialize_known([0, 0], np.diag([natural.point["su"], 0]))
    at = [*natural.point["a"], natural.point["sw"], natural.point["su"]]
    assert natural.log_likelihood == pytest.approx(peer.loglike(at), abs=1e-6)


def test_a_potential_missing_values_and_new_data():
    with pm.Model() as model, pytest.warns(UserWarning, match="missing values"):
        mu, more = pm.Normal("mu"), pm.Data("more", [4.0])
        pm.Normal("y", mu, observed=np.array([1, np.nan, 4]))
        pm.Potential("rest", -((more - mu) ** 2) / 2)
    with pytest.raises(ig.NotDefinedError, match="may be a prior or a likelihood"):
        ig.find_mle(model)
    assert ig.find_mle(model, potentials={"rest": "prior"}).point == {"mu": pytest.approx(2.5)}
    pm.set_data({"more": [7.0]}, model=model)
    found = ig.find_mle(model, potentials={"rest": "likelihood"})
    assert_allclose([found.point["mu"], found.se["mu"]], [4, 3**-0.5])


def test_least_absolute_deviations():
    X, rng = design()
    y = X @ [1, 2, 0] + rng.laplace(size=80)
    with pm.Model():
        pm.Laplace("y", X @ pm.Normal("b", shape=3), pm.HalfNormal("scale"), observed=y)
        found = ig.find_mle()
    least = -optimize.linprog(-y, A_eq=X.T, b_eq=np.zeros(3), bounds=(-1, 1)).fun / 80
    assert found.log_likelihood == pytest.approx(-80 * (1 + np.log(2 * least)), abs=1e-5)
    assert_allclose(found.se["b"], least * np.linalg.inv(X.T @ X).diagonal() ** 0.5, rtol=1e-3)


def test_the_lasso():
    y = np.array([0.3, -2.5, 1.7, -0.9, 4])
    with pm.Model():
        pm.Normal("y", pm.Laplace("b", 0, 1, shape=5), observed=y)
        found = ig.find_mle(priors=True)
    assert_allclose(found.point["b"], np.sign(y) * (abs(y) - 1).clip(0), atol=1e-3)
    assert "corner" in found.notes[0]


def test_a_handwritten_density():
    with pm.Model():
        pm.CustomDist(
            "y", pm.HalfNormal("rate"), logp=lambda y, r: pt.log(r) - r * y, observed=[1.0, 4]
        )
        found = ig.find_mle()
    assert_allclose([found.point["rate"], found.se["rate"]], [0.4, 0.4 / 2**0.5], rtol=1e-5)


def test_refusals():
    model = cases.mixture(np.arange(5.0))
    for options, message in [
        ({"marginalize": None}, r"Sum it out with marginalize=\['z'\]"),
        ({"metric": "fischer"}, "Did you mean 'fisher'"),
        ({"max_iter": 0}, "max_iter"),
        ({"tolerance": np.nan}, "tolerance"),
        ({"start": {"sd": -1}}, r"start\['sd'\] is outside"),
        ({"start": {"sigma": 1}}, "Unknown name 'sigma' in start="),
    ]:
        with pytest.raises(ValueError, match=message):
            ig.find_mle(model, **{"marginalize": "z"} | options)
    with pm.Model(), pytest.raises(ig.NotDefinedError, match="zero or has no gradient"):
        pm.Poisson("y", pm.HalfNormal("rate"), observed=[-1, 2])
        ig.find_mle()
    with pm.Model(), pytest.raises(ig.NotDefinedError, match="support of 'y' moves"):
        pm.Uniform("y", 0, pm.HalfNormal("top"), observed=[0.1, 0.2])
        ig.find_mle()


def test_a_curved_valley_is_followed_to_its_edge():
    # The slope would be negative, so a → 0 and b → ∞ with a b at the mean's logit.
    rng = np.random.default_rng(0)
    x = rng.normal(size=100)
    y = rng.random(100) < special.expit(-1 - x)
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=pm.HalfNormal("a") * (x - pm.Normal("b")), observed=y)
    with pytest.warns(UserWarning, match="boundary|infinity"):
        found = ig.find_mle(model)
    assert (found.boundary, found.infinite) == (["a"], ["b"]) and found.iterations < 50
    assert_allclose(found.log_likelihood, stats.bernoulli.logpmf(y, y.mean()).sum(), atol=1e-4)


@pytest.mark.parametrize("fit", [ig.find_mle, ig.em])
def test_small_item_response_sample_with_optima_at_infinity(fit):
    rng = np.random.default_rng(5)
    y = rng.binomial(1, special.expit(rng.normal(size=(30, 1)) - np.linspace(-1, 1, 5)))
    with pytest.warns(UserWarning, match="boundary|infinity"):
        found = fit(item_response(y), "z")
    assert (found.boundary, found.infinite) == (["a[1]"], ["a[4]", "b[1]"])

    def loss(t):  # in slopes and intercepts, the edges are ordinary bounds
        return -item_response_units(np.r_[t[:5], t[5:] / t[:5]], y).sum()

    start = np.r_[found.point["a"].clip(max=80), found.point["a"].clip(max=80) * found.point["b"]]
    best = optimize.minimize(loss, start, bounds=[(1e-9, 80)] * 5 + [(None, None)] * 5)
    assert abs(found.log_likelihood + best.fun) < 0.01


def assert_a_vanishing_scale_is_found(sampled):
    y = np.tile([3, 4], 6)  # less spread than a Poisson's
    with pm.Model() as model:
        mu, s = pm.Normal("mu"), pm.HalfNormal("s")
        z = pm.MvNormal("z", mu + np.zeros(12), s**2 * 0.5 ** abs(np.arange(12) - np.c_[:12]))
        pm.Poisson("y", pt.exp(z), observed=y)
    with pytest.warns(UserWarning, match="boundary"):
        found = ig.find_mle(model, "z")
    assert found.boundary == ["s"] and ("mcse" in found.summary()) == sampled
    assert_allclose([found.point["mu"], found.se["mu"]], [np.log(3.5), 42**-0.5], rtol=0.01)


def test_a_field_whose_scale_vanishes():
    assert_a_vanishing_scale_is_found(sampled=False)


@pytest.mark.parametrize("call", [ig.find_mle, ig.em])
@pytest.mark.parametrize("seed", range(4))
def test_two_variances_of_which_only_the_sum_is_seen(call, seed):
    y = 2 * np.random.default_rng(seed).normal(size=30)
    with pm.Model() as model:
        u = pm.Normal("u", pm.Normal("mu"), pm.LogNormal("tau"), shape=30)
        pm.Normal("y", u, pm.LogNormal("sigma"), observed=y)
    table = call(model, "u").summary()
    assert table["status"].tolist() == ["ok", "not_identified", "not_identified"]
    assert table.loc["mu", "se"] == pytest.approx(y.std() / 30**0.5, rel=1e-3)


@pytest.mark.parametrize("latents", [None, "u"])
def test_a_parameter_that_cancels_is_left_alone(latents):
    rng = np.random.default_rng(0)
    group, x = np.repeat(np.arange(12), 5), rng.normal(size=(60, 3))
    y = (x * rng.normal(1, 1.5, 12)[group, None] + rng.gumbel(size=x.shape)).argmax(axis=1)

    def build(shifted):
        with pm.Model() as model:
            b = pm.Normal("b")
            slope = pm.Normal("u", b, shape=12)[group, None] if latents else b
            shift = pm.Normal("a") * x[:, :1] if shifted else 0
            pm.Categorical("y", logit_p=shift + slope * x, observed=y)
        return model

    found, plain = (ig.find_mle(build(shifted), latents).summary() for shifted in (True, False))
    assert found.loc["a", ["estimate", "status"]].tolist() == [0, "not_identified"]
    assert_allclose(found[["estimate", "se"]][:1], plain[["estimate", "se"]], rtol=1e-4)
    for call in (ig.fisher_information, ig.observed_information):
        bound = call(build(True), {"a": 0.3, "b": 1.0}, latents).crb().variance
        assert np.isinf(bound["a"]) and np.isfinite(bound["b"])


def test_a_likelihood_that_rounding_has_made_jagged_has_not_converged():
    x = np.random.default_rng(0).normal(size=(3, 3))
    with pm.Model() as model:
        mu = pm.math.exp(x @ pm.Normal("b", shape=3))
        pm.Gamma("y", mu=mu, sigma=pm.HalfNormal("s"), observed=[0.45, 1.0, 2.25])
    with pytest.warns(UserWarning, match="Not converged|no maximum"):
        found = ig.find_mle(model)
    assert not found.converged and found.iterations < 500


def test_a_product_of_two_parameters_has_no_errors():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a") * pm.Normal("b"), 0.3, observed=2.0)
    assert set(ig.find_mle(model).summary()["status"]) == {"not_identified"}


def test_a_tie_in_an_ordered_vector_leaves_the_rest_their_errors():
    with pm.Model() as model:
        a = pm.Normal(
            "a", shape=3, transform=pm.distributions.transforms.ordered, initval=[0, 1, 2]
        )
        pm.Normal("y", a, observed=[[1.0, 0, 3]] * 2)
    with pytest.warns(UserWarning, match="boundary for a.1., which"):
        table = ig.find_mle(model).summary()
    assert_allclose(table["se"], [0.5, np.nan, 0.5**0.5], rtol=1e-4)


@pytest.mark.parametrize("seed", range(6))
def test_a_long_way_from_the_start_is_no_edge(seed):
    t = np.linspace(-10, 20, 30)
    y = 3e6 * np.exp(0.02 * t) + np.random.default_rng(seed).normal(0, 1e5, 30)
    with pm.Model() as model:
        mean = pm.math.exp(pm.Normal("a") + pm.Normal("b") * t)
        pm.Normal("y", mean, pm.LogNormal("s"), observed=y)
    table = ig.find_mle(model).summary()
    assert set(table["status"]) == {"ok"}
    assert table.loc["s", "se"] == pytest.approx(table.loc["s", "estimate"] / 60**0.5, rel=1e-4)


def test_a_density_without_its_constant_is_noted():
    ring = np.roll(np.eye(8), 1, 0) + np.roll(np.eye(8), -1, 0)
    y = np.random.default_rng(0).normal(size=8)
    with pm.Model() as model:
        pm.CAR("y", np.zeros(8), ring, 0.5, pm.LogNormal("tau"), observed=y)
    found = ig.find_mle(model)
    assert found.point["tau"] == pytest.approx(8 / (y @ (2 * np.eye(8) - ring / 2) @ y), rel=1e-4)
    assert any("lacks the terms" in note for note in found.notes)
