"""Fisher and observed information against statsmodels, published values and dense algebra."""

import bambi as bmb
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
import statsmodels.api as sm
from scipy import special, stats

import pymc_ig as ig
from tests import datasets, peers
from tests.breadth import zoo

links = sm.families.links
imputes = pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")


def sd(information, *names):
    return information.crb(list(names) or None).summary()["sd"]


GLMS = {
    "gaussian": (sm.families.Gaussian(), lambda eta, s: pm.Normal.dist(eta, np.sqrt(s))),
    "logit": (sm.families.Binomial(), lambda eta, s: pm.Bernoulli.dist(logit_p=eta)),
    "probit": (
        sm.families.Binomial(links.Probit()),
        lambda eta, s: pm.Bernoulli.dist(pm.math.invprobit(eta)),
    ),
    "cloglog": (
        sm.families.Binomial(links.CLogLog()),
        lambda eta, s: pm.Bernoulli.dist(1 - pt.exp(-pt.exp(eta))),
    ),
    "poisson": (sm.families.Poisson(), lambda eta, s: pm.Poisson.dist(pt.exp(eta))),
    "gamma": (
        sm.families.Gamma(links.Log()),
        lambda eta, s: pm.Gamma.dist(1 / s, pt.exp(-eta) / s),
    ),
}


@pytest.mark.parametrize("name", GLMS)
def test_glm_standard_errors_equal_statsmodels(name):
    family, distribution = GLMS[name]
    X = sm.add_constant(np.random.default_rng(0).normal(size=(300, 3)))
    y = pm.draw(distribution(X @ [0.2, 0.5, -0.4, 0.1], 0.5), random_seed=1, mode=peers.PYTHON)
    fit = sm.GLM(y, X, family).fit(tol=1e-13)
    with pm.Model() as model:
        b = pm.Normal("b", shape=4)
        model.register_rv(distribution(X @ b, fit.scale), "y", observed=y)
    np.testing.assert_allclose(sd(ig.fisher_information(model, {"b": fit.params})), fit.bse, 1e-6)
    hessian = fit.model.hessian(fit.params, scale=fit.scale, observed=True)
    observed = ig.observed_information(model, {"b": fit.params})
    np.testing.assert_allclose(observed.matrix.toarray(), -hessian, 1e-6)


@pytest.mark.parametrize("call", [ig.fisher_information, ig.observed_information])
def test_globe_tossing(call):
    with pm.Model():
        pm.Binomial("w", 9, pm.Uniform("p", 0, 1), observed=6)
        natural, logit = (call(at={"p": 2 / 3}, space=s) for s in ("user", "unconstrained"))
    assert (natural.labels, logit.labels) == (["p"], ["p_interval__"])
    assert logit.matrix[0, 0] == pytest.approx(2)
    np.testing.assert_allclose([sd(natural)["p"], sd(logit)["p"]], 0.15713, atol=5e-6)


def test_radon():
    """Given the counties' levels, the model is a least-squares regression."""
    county, floor, y = datasets.radon()
    with pm.Model() as model:
        a = pm.Normal("a", pm.Normal("mu"), pm.HalfNormal("tau"), shape=85)
        pm.Normal("y", a[county] + pm.Normal("beta") * floor, pm.HalfNormal("sigma"), observed=y)
    at = {"mu": 1.46, "beta": -0.69, "tau": 0.33, "sigma": 0.76, "a": 1.5}
    fisher = ig.fisher_information(model, at)
    X = np.column_stack([floor, np.eye(85)[county]])
    beta, first = 0.76 * np.sqrt(np.linalg.inv(X.T @ X).diagonal()[:2])
    expected = [beta, 0.76 / np.sqrt(2 * 919), first, np.inf, np.inf]
    np.testing.assert_allclose(sd(fisher)[["beta", "sigma", "a[0]", "mu", "tau"]], expected, 1e-8)
    assert "tau reaches the data only through a" in fisher.identifiability().findings


def test_observed_information_is_the_hessian_on_the_users_scale():
    y = np.array([0.5, 2.0, -1.0])
    with pm.Model() as model:
        pm.Normal("y", 0, pm.HalfNormal("s"), observed=y)
    observed = ig.observed_information(model, {"s": 0.7})
    assert observed.matrix[0, 0] == pytest.approx(3 * (y @ y) / 0.7**4 - 3 / 0.7**2)
    with pytest.raises(ig.NotDefinedError, match="curves upward in s.*no maximum"):
        ig.observed_information(model, {"s": 5}).crb()


def test_a_special_case_in_a_density_keeps_its_derivative():
    with pm.Model() as model:
        pm.Beta("y", 2, pm.HalfNormal("b"), observed=0.3)
    observed = ig.observed_information(model, {"b": 1}, space="unconstrained")
    slope = np.log(0.7) + special.digamma(3) - special.digamma(1)
    assert observed.matrix[0, 0] == pytest.approx(1 + 1 / 4 - slope)


def test_saturated_probabilities():
    x = np.array([-45.0, -1, 1, 45])
    for probit in (False, True):
        with pm.Model() as model:
            eta = pm.Flat("b") * x
            pm.Bernoulli(
                "y", (pm.math.invprobit if probit else pm.math.sigmoid)(eta), observed=x > 0
            )
        weight = stats.norm.pdf(1) ** 2 / stats.norm.cdf(1) / stats.norm.cdf(-1)
        weight = weight if probit else special.expit(1) * special.expit(-1)
        assert ig.fisher_information(model, {"b": 1}).matrix[0, 0] == pytest.approx(2 * weight)
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=pm.Flat("b"), observed=1)
    assert np.log(ig.fisher_information(model, {"b": 45}).matrix[0, 0]) == pytest.approx(-45)


@pytest.mark.parametrize("space", ["user", "unconstrained"])
def test_constrained_variables_answer_in_all_their_elements(space):
    p, groups = np.array([0.2, 0.3, 0.5]), np.repeat(np.arange(6), 4)
    with pm.Model(coords={"k": list("abc")}) as model:
        pm.Multinomial("counts", 20, pm.Dirichlet("p", np.ones(3), dims="k"), observed=[4, 6, 10])
        a = pm.ZeroSumNormal("a", n_zerosum_axes=2, shape=(2, 3))
        pm.Normal("y", a.ravel()[groups], 1, observed=np.zeros(24))
    for call in (ig.fisher_information, ig.observed_information):
        information = call(model, {"p": p, "a": 0}, space=space)
        bound = information.crb()
        np.testing.assert_allclose(bound.variance["p"].sel(k=list("abc")), p * (1 - p) / 20)
        np.testing.assert_allclose(bound.variance["a"], np.full((2, 3), (1 / 2) * (2 / 3) / 4))
        assert space != "user" or information.labels == ["p[a]", "p[b]", "a[0, 0]", "a[0, 1]"]


@pytest.mark.parametrize("space", ["user", "unconstrained"])
@pytest.mark.parametrize("prior", ["corr", "cov", "wishart"])
def test_correlation_and_covariance_priors(prior, space):
    rho, n = 0.6, 50
    root = np.linalg.cholesky([[1, rho], [rho, 1]])
    with pm.Model() as model:
        if prior == "corr":
            L, at = pm.LKJCorr("L", n=2, eta=2), root
            cov = L @ L.T
        elif prior == "cov":
            L, *_ = pm.LKJCholeskyCov("L", n=2, eta=2, sd_dist=pm.Exponential.dist(1, shape=2))
            cov, at = L @ L.T, root[np.tril_indices(2)]
        else:
            cov, at = pm.Wishart("L", nu=4, V=np.eye(2)), root @ root.T
        pm.Deterministic("rho", cov[0, 1] / pt.sqrt(cov[0, 0] * cov[1, 1]))
        pm.MvNormal("y", np.zeros(2), cov=cov, observed=np.zeros((n, 2)))
    expected = (1 - rho**2) ** 2 / n / (1 + rho**2 if prior == "corr" else 1)
    bound = ig.fisher_information(model, {"L": at}, space=space).crb("rho")
    assert bound.variance["rho"] == pytest.approx(expected)


def test_observed_autoregression_averages_over_simulated_data():
    n, rho = 30, 0.7
    with pm.Model() as model:
        start = pm.Normal.dist(0, (1 - rho**2) ** -0.5)
        pm.AR("y", pm.Flat("rho", shape=1), pm.HalfFlat("s"), init_dist=start, observed=np.ones(n))
    fisher, again = (
        ig.fisher_information(model, {"rho": rho, "s": 1}, random_seed=3) for _ in "ab"
    )
    assert (fisher.matrix != again.matrix).nnz == 0
    bound = fisher.crb().summary()
    assert bound.loc["s", "variance"] == pytest.approx(1 / (2 * (n - 1)))
    variance, error = bound.loc["rho[0]", ["variance", "mcse"]]
    assert abs(variance - (1 - rho**2) / (n - 1)) < 4 * error < 0.06 * variance
    assert "Monte Carlo" in repr(fisher.crb())


def test_car_is_simulated_from_its_density():
    W = np.eye(6, k=1) + np.eye(6, k=-1)
    with pm.Model() as model:
        pm.CAR("y", pm.Flat("m") * np.ones(6), W, 0.7, pm.HalfFlat("tau"), observed=np.zeros(6))
    fisher = ig.fisher_information(model, {"m": 0, "tau": 2}, random_seed=0)
    expected = np.diag([2 * 0.3 * W.sum(), 6 / 8])
    assert np.all(abs(fisher.matrix - expected) < 4 * fisher.mcse.toarray())


def test_single_precision_models_are_evaluated_in_double(capfd):
    with pytensor.config.change_flags(floatX="float32"), pm.Model():
        pm.Gamma("y", 2, pm.HalfNormal("rate"), observed=[1, 2])
        for call in (ig.fisher_information, ig.observed_information):
            assert sd(call(at={"rate": 0.1}))["rate"] == pytest.approx(0.05, rel=1e-12)
    assert not capfd.readouterr().err


def test_observed_random_walk():
    with pm.Model() as model:
        mu, s, start = pm.Flat("mu", shape=2), pm.HalfFlat("s"), pm.Normal.dist(0, 1)
        pm.GaussianRandomWalk("y", mu, s, init_dist=start, observed=np.ones((2, 11)))
    fisher = ig.fisher_information(model, {"mu": 0, "s": 2})
    np.testing.assert_allclose(fisher.matrix.toarray(), np.diag([10, 10, 40]) / 4)


@pytest.mark.slow
def test_state_space_model_equals_the_dense_gaussian():
    model = zoo.statespace()
    at = peers.some_point(model)[1]
    _, step, noise = (np.ravel(at[v.name])[0] for v in model.free_RVs)
    fisher = ig.fisher_information(model, at, draws=3000, random_seed=0)
    walk = np.minimum.outer(np.arange(5), np.arange(5))
    precision = np.linalg.inv(1 + step**2 * walk + noise**2 * np.eye(5))
    slopes = [precision @ (2 * step * walk), precision * 2 * noise]
    expected = np.diag([precision.sum(), 0, 0])
    expected[1:, 1:] = [[np.trace(a @ b) / 2 for a in slopes] for b in slopes]
    assert np.all(abs(fisher.matrix - expected) < 4 * fisher.mcse.toarray())


@imputes
@pytest.mark.parametrize("call", [ig.fisher_information, ig.observed_information])
def test_imputed_values_carry_no_information(call):
    cov = np.array([[1, 0.5], [0.5, 1]])
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a"), 1, observed=[1, np.nan, 2])
        pm.Poisson("k", pm.HalfNormal("rate"), observed=[2, np.nan, 2])
        pm.Weibull("w", 1, pm.HalfNormal("scale"), observed=[np.nan, 2])
        pm.MvNormal("v", pm.Normal("mu", shape=2), cov, observed=[[0, 1], [np.nan, 1], [1, 1]])
    information = call(model, {"a": 0, "rate": 2, "scale": 2, "mu": 0})
    joint = np.linalg.inv(2 * np.linalg.inv(cov) + np.diag([0, 1]))
    variance = sd(information) ** 2
    np.testing.assert_allclose(variance[["a", "rate", "scale"]], [1 / 2, 1, 4])
    np.testing.assert_allclose(variance[["mu[0]", "mu[1]"]], np.diag(joint))
    assert "y_unobserved is imputed" in repr(information.identifiability())


def test_potentials_have_the_role_that_the_user_gives():
    with pm.Model() as model:
        a = pm.Normal("a")
        pm.Normal("y", a, 1, observed=[0.0, 1.0])
        pm.Potential("extra", -1.5 * (a - 1) ** 2)
    prior, likelihood = {"extra": "prior"}, {"extra": "likelihood"}
    assert ig.fisher_information(model, {"a": 0}, potentials=prior).matrix[0, 0] == 2
    assert ig.observed_information(model, {"a": 0}, potentials=prior).matrix[0, 0] == 2
    assert ig.observed_information(model, {"a": 0}, potentials=likelihood).matrix[0, 0] == 5
    with pytest.raises(ig.NotDefinedError, match="'extra'.*observed_information"):
        ig.fisher_information(model, {"a": 0}, potentials=likelihood)
    with pytest.raises(ValueError, match="Did you mean 'extra'"):
        ig.fisher_information(model, {"a": 0}, potentials={"extr": "prior"})


def test_bambi_model_answers_for_the_intercept_that_bambi_reports():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": 50 + rng.normal(size=80), "g": rng.choice(list("abc"), 80)})
    data["y"] = rng.poisson(2, 80)
    fit = sm.formula.glm("y ~ x + g", data, family=sm.families.Poisson()).fit(tol=1e-13)
    model = bmb.Model("y ~ x + g", data, family="poisson")
    with pytest.raises(ValueError, match="build"):
        ig.fisher_information(model, {})
    model.build()
    at = {
        "Intercept": fit.params["Intercept"],
        "x": fit.params["x"],
        "g": fit.params.iloc[1:3].values,
    }
    for space in ("user", "unconstrained"):
        ours = sd(ig.fisher_information(model, at, space=space))
        np.testing.assert_allclose(ours[["Intercept", "g[b]", "g[c]", "x"]], fit.bse, 1e-6)


@pytest.mark.parametrize("seed", range(4))
def test_random_mixed_models_equal_dense_algebra(seed):
    rng = np.random.default_rng(seed)
    n, levels = 900, rng.integers(20, 150, 2).tolist()
    X, (g, h) = rng.normal(size=(n, 3)), [rng.permutation(np.arange(n) % k) for k in levels]
    at = {"b": rng.normal(size=3) / 3, "u": rng.normal(size=levels[0]) / 3, "v": 0.1}
    with pm.Model() as model:
        b, u, v = (pm.Normal(name, shape=k) for name, k in zip("buv", [3, *levels], strict=True))
        eta = pm.Deterministic("eta", X @ b + u[g] + v[h] * X[:, 0] ** 2)
        pm.Poisson("y", pt.exp(eta), observed=np.ones(n, int))
    D = np.hstack([X, np.eye(levels[0])[g], np.eye(levels[1])[h] * X[:, :1] ** 2])
    theta = np.concatenate([at["b"], at["u"], np.full(levels[1], 0.1)])
    expected = D.T @ (D * np.exp(D @ theta)[:, None])
    for call in (ig.fisher_information, ig.observed_information):
        information = call(model, at)
        np.testing.assert_allclose(information.to_xarray(), expected, atol=1e-9)
        np.testing.assert_allclose(sd(information) ** 2, np.diag(np.linalg.inv(expected)), 1e-8)
    leverage = np.einsum("ij,ji->i", D, np.linalg.solve(expected, D.T))
    np.testing.assert_allclose(sd(information, "eta") ** 2, leverage, 1e-8)


def test_a_compiled_backend_gives_the_same_matrix():
    with pm.Model() as model:
        pm.Poisson("y", pt.exp(pm.Normal("a", shape=2)[[0, 1, 1]]), observed=[1, 2, 3])
    compiled = ig.fisher_information(model, {"a": [0, 1]}, backend="numba")
    np.testing.assert_allclose(compiled.matrix.toarray(), np.diag([1, 2 * np.e]))


def test_weights_count_as_frequencies():
    data = pd.DataFrame({"k": [0, 3, 1], "w": [1.0, 4.0, 2.5]})
    model = bmb.Model("weighted(k, w) ~ 1", data, family="poisson")
    model.build()
    fisher = ig.fisher_information(model, {"Intercept": 0.5})
    assert fisher.matrix[0, 0] == pytest.approx(7.5 * np.exp(0.5))


def test_censoring_needs_every_rows_limit():
    y = np.array([0.1, 0.5, 0.3, 0.5])

    def censored(upper):
        with pm.Model() as model:
            pm.Censored("y", pm.Exponential.dist(pm.HalfNormal("r")), None, upper, observed=y)
        return model

    fisher = ig.fisher_information(censored(np.full(4, 0.5)), {"r": 1})
    assert fisher.matrix[0, 0] == pytest.approx(4 * (1 - np.exp(-0.5)))
    copied = censored(np.where(y == 0.5, y, np.inf))
    assert ig.observed_information(copied, {"r": 1}).matrix[0, 0] == pytest.approx(2)
    with pytest.raises(ig.NotDefinedError, match="limits only where it was censored"):
        ig.fisher_information(copied, {"r": 1})


def test_a_parameter_that_cancels_has_no_bound():
    x = np.linspace(0.3, 2, 7)
    with pm.Model() as model:
        k, a = pm.HalfNormal("k"), pm.Normal("a")
        pm.Normal("y", a * x * k / (k * x + k) + 1e-12 * pm.Normal("faint"), observed=x)
    fisher = ig.fisher_information(model, {"k": 0.7, "a": 1.3, "faint": 1})
    assert fisher.identifiability().unidentified == ["k"]


@pytest.mark.parametrize("call", [ig.fisher_information, ig.observed_information])
def test_a_special_case_for_zero_over_zero_is_refused(call):
    with pm.Model() as model:
        power = pm.Normal("power")
        mean = pt.switch(pt.eq(power, 0), np.log(3), (3.0**power - 1) / power)
        pm.Normal("y", mean, observed=np.log(3))
    with pytest.raises(ig.NotDefinedError, match="'power' the model is 0/0"):
        call(model, {"power": 0})
    assert call(model, {"power": 1e-5}).matrix[0, 0] == pytest.approx(np.log(3) ** 4 / 4, 1e-3)
