"""Simulation follows the log density, and never drops a draw unseen."""

import warnings

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import pymc_ig as ig

PATH = np.eye(5, k=1, dtype=int) + np.eye(5, k=-1, dtype=int)


def draws(model, n):
    """Return what a study simulates: the true values of the free variables, and the data."""
    names, seen = [v.name for v in model.free_RVs], []
    with model:  # a study needs something to estimate, and data to do it from
        pm.Normal("reading", pm.Normal("level"), observed=0.0)

    def estimator(data):
        seen.append(data)
        return {"level": 0.0}

    options = {"var_names": [*names, "level"], "draws": 100, "random_seed": 0}
    with warnings.catch_warnings(action="ignore"):  # few of these priors give a bound
        study = ig.mse_study(model, estimator, replicates=n, progressbar=False, **options)
    data = {name: np.array([one[name] for one in seen]) for name in seen[0]}
    return data | {name: study["truth"][name].values for name in names}


@pytest.mark.filterwarnings("ignore")
def test_cuts_of_variables_with_dims():
    import pymc.dims as pmd
    from pymc.dims.distributions.transforms import IntervalTransform, log_transform

    with pm.Model(coords={"k": range(3)}) as model:
        pmd.HalfNormal("half", dims="k")
        pmd.Uniform("uniform", -1, 2, dims="k")
        pmd.Beta("beta", 2, 2)
        pmd.Pareto("pareto", 3, 1)
        pmd.ZeroSumNormal("zero_sum", core_dims="k")
        pmd.Dirichlet("simplex", pmd.as_xtensor(np.ones(3), dims="k"), core_dims="k")
        pmd.Normal("cut_normal", default_transform=log_transform)
        pmd.Uniform("cut_uniform", 0, 2, default_transform=IntervalTransform(0.0, 1.0))
    found = draws(model, 4000)
    assert stats.kstest(found["half"][:, 0], "halfnorm").pvalue > 1e-3
    assert stats.kstest(found["uniform"][:, 0], stats.uniform(-1, 3).cdf).pvalue > 1e-3
    assert stats.kstest(found["beta"], stats.beta(2, 2).cdf).pvalue > 1e-3
    assert stats.kstest(found["pareto"], stats.pareto(3).cdf).pvalue > 1e-3
    assert stats.kstest(found["zero_sum"][:, 0], stats.norm(0, (2 / 3) ** 0.5).cdf).pvalue > 1e-3
    assert stats.kstest(found["simplex"][:, 0], stats.beta(1, 2).cdf).pvalue > 1e-3
    assert stats.kstest(found["cut_normal"], "halfnorm").pvalue > 1e-3
    assert stats.kstest(found["cut_uniform"], "uniform").pvalue > 1e-3


def test_an_icar_is_the_gaussian_that_its_density_describes():
    with pm.Model() as model:
        pm.Normal("y", pm.ICAR("x", PATH, sigma=0.7, zero_sum_stdev=0.3), 2, observed=np.zeros(5))
    precision = (np.diag(PATH.sum(0)) - PATH) / 0.7**2 + 1 / (0.3 * 5) ** 2
    np.testing.assert_allclose(
        np.cov(draws(model, 40_000)["x"].T), np.linalg.inv(precision), atol=0.02
    )
    risk = np.linalg.inv(precision + np.eye(5) / 4).diagonal()
    np.testing.assert_allclose(ig.bayesian_crb(model).variance["x"], risk)


@pytest.mark.parametrize(
    ("field", "remedy"),
    [
        (lambda: pm.ICAR("x", PATH, pm.HalfNormal("s")), "sigma=1"),
        (lambda: pm.ICAR("x", np.kron(np.eye(2, dtype=int), PATH)), "each connected part"),
    ],
)
def test_an_icar_with_no_joint_distribution_is_refused(field, remedy):
    with pm.Model() as model:
        pm.Normal("y", field()[0], observed=0.0)
    with pytest.raises(ig.NotDefinedError, match=remedy):
        ig.bayesian_crb(model)


@pytest.mark.slow
def test_dirichlet_multinomial_moments():
    a, n = np.array([0.02, 0.5, 2.0]), np.array([3, 40])
    with pm.Model() as model:
        pm.DirichletMultinomial("y", n, a, observed=[[3, 0, 0], [40, 0, 0]])
    y, known = draws(model, 100_000)["y"], stats.dirichlet_multinomial(a, n)
    np.testing.assert_allclose(y.mean(axis=0), known.mean(), rtol=0.06)
    np.testing.assert_allclose(y.var(axis=0), known.var(), rtol=0.12)


def test_a_study_counts_every_overflow():
    with pm.Model() as model:
        pm.Poisson("y", pm.math.exp(pm.Normal("mu", 0, 16)), observed=0)
    with pytest.warns(UserWarning, match="simulation overflowed"):
        found = ig.mse_study(
            model, lambda d: 0.0, replicates=20_000, draws=100, random_seed=0, progressbar=False
        )
    expected = 20_000 * stats.norm.sf(np.log(2.0**63), 0, 16)
    assert abs(found["counts"]["failed"].item() - expected) < 3 * np.sqrt(expected)


@pytest.mark.slow_except("*known[05]")
@pytest.mark.parametrize(
    ("make", "known"),
    [
        (lambda: pm.HalfNormal("x", 3), stats.halfnorm(0, 3)),
        (lambda: pm.InverseGamma("x", 3, 2), stats.invgamma(3, scale=2)),
        (lambda: pm.StudentT("x", 2.5, mu=1, sigma=2), stats.t(2.5, 1, 2)),
        (lambda: pm.Cauchy("x", 1, 2), stats.cauchy(1, 2)),
        (lambda: pm.Bernoulli("x", 0.3), stats.bernoulli(0.3)),
        (lambda: pm.NegativeBinomial("x", n=2.5, p=0.3), stats.nbinom(2.5, 0.3)),
    ],
)
def test_draws_follow_scipy(make, known):
    with pm.Model() as model:
        make()
    points = known.ppf([0.02, 0.25, 0.5, 0.9])
    found = (draws(model, 40_000)["x"][:, None] <= points).mean(axis=0)
    np.testing.assert_allclose(found, known.cdf(points), atol=0.01)


@pytest.mark.slow
def test_bambis_intercept_is_drawn_as_it_is_reported():
    """Its prior is on the intercept of the centred predictors."""
    bmb = pytest.importorskip("bambi")
    x = np.linspace(2, 4, 12)
    priors = {name: bmb.Prior("Normal", mu=0, sigma=1) for name in ("Intercept", "x")}
    model = bmb.Model("y ~ x", pd.DataFrame({"x": x, "y": np.sin(x)}), priors=priors | {"sigma": 1})
    model.build()
    design, to_centred = np.column_stack([np.ones(12), x]), np.array([[1, 3], [0, 1]])
    risk = np.linalg.inv(design.T @ design + to_centred.T @ to_centred).diagonal()
    options = {"replicates": 3000, "random_seed": 0, "progressbar": False}

    table = ig.summary(ig.mse_study(model, "map", **options))
    np.testing.assert_allclose(table["bound"], risk)
    np.testing.assert_allclose(table["mse"], risk, rtol=0.1)

    for at in ({"x": 2.0}, {"Intercept": 2.0}):
        with warnings.catch_warnings(action="ignore"):  # a fixed intercept has no bound here
            study = ig.mse_study(model, lambda d: d["y"].mean(), at, var_names="x", **options)
            both = ig.mse_study(model, lambda d: {"Intercept": 0, "x": 0}, at, **options)["truth"]
        noise = study["estimate"]["x"] - both["Intercept"] - 3 * both["x"]
        assert (noise**2).mean().item() == pytest.approx(1 / 12, rel=0.1)
