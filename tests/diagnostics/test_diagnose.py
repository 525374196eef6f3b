"""The posterior bound against closed forms, and each verdict on draws whose nature is known."""

import copy

import arviz as az
import bambi as bmb
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from pytensor.graph import Op
from scipy import special, stats

import pymc_ig as ig

ALARMS = ["too_narrow", "mismatch"]
N = 4000


def tree(**draws):
    return az.from_dict(
        {"posterior": {k: v.reshape(2, -1, *v.shape[1:]) for k, v in draws.items()}}
    )


def diagnosed(model, draws, **keywords):
    return ig.summary(ig.diagnose(tree(**draws), model, **keywords), reasons=True)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="module")
def gaussian():
    """A regression with correlated predictors and known noise: the model, X, mean, covariance."""
    rng = np.random.default_rng(1)
    X = rng.normal(size=(30, 1)) + 0.3 * rng.normal(size=(30, 3))
    y = X.sum(axis=1) + rng.normal(size=30)
    with pm.Model(coords={"k": ["p", "q", "r"]}) as model:
        b = pm.Normal("b", 0, 2, dims="k")
        pm.Deterministic("total", b.sum())
        pm.Deterministic("positive", b[0] > 1)
        pm.Normal("y", pm.Data("X", X) @ b, 1, observed=y)
    cov = np.linalg.inv(X.T @ X + np.eye(3) / 4)
    return model, X, cov @ X.T @ y, cov


def test_a_gaussian_posterior_attains_its_bound(gaussian, rng):
    model, X, mean, cov = gaussian
    b = rng.multivariate_normal(mean, cov, N)
    table = diagnosed(model, {"b": b}, var_names=["b", "total", "positive"])
    assert table.index.tolist() == ["b[p]", "b[q]", "b[r]", "total", "positive"]
    assert table["verdict"].tolist() == ["ok"] * 4 + ["unchecked"]
    table, standard = table[:4], np.linalg.inv(X.T @ X)
    np.testing.assert_allclose(table["posterior_mse"][:3], b.var(axis=0, ddof=1))
    np.testing.assert_allclose(table["bound"], [*np.diag(cov), cov.sum()])
    np.testing.assert_allclose(table["crb"], [*np.diag(standard), standard.sum()])
    np.testing.assert_allclose(table["data_share"], 1 - table["bound"] / [4, 4, 4, 12])
    np.testing.assert_allclose(table["mcse"], np.sqrt(2 / N), rtol=0.5)


def test_the_error_allows_for_autocorrelation(rng):
    with pm.Model() as model:
        pm.Normal("x", shape=300)
    x = rng.normal(size=(N, 300))
    for t in range(1, N):
        x[t] = 0.9 * x[t - 1] + np.sqrt(1 - 0.9**2) * x[t]
    table = diagnosed(model, {"x": x})
    assert table["mcse"].mean() == pytest.approx(table["efficiency"].std(), rel=0.15)
    assert set(table["verdict"]) == {"ok"}
    assert (table["data_share"] == 0).all()


def test_bounded_parameters_are_bounded_in_their_own_coordinates(rng):
    with pm.Model() as model:
        pm.Poisson("k", pm.Gamma("rate", 2, 1), observed=[1, 0, 2])
        pm.Binomial("w", 9, pm.Uniform("p", 0, 1), observed=6)
        pm.Multinomial("c", 6, pm.Dirichlet("q", np.ones(3)), observed=[1, 2, 3])
    exact = {"rate": stats.gamma(5, scale=1 / 4), "p": stats.beta(7, 4)}
    exact["q"] = stats.dirichlet([2, 3, 4])
    table = diagnosed(model, {k: d.rvs(20_000, random_state=rng) for k, d in exact.items()})
    # Each is a mean parameter of an exponential family in u, and so attains the bound.
    np.testing.assert_allclose(table["bound"], np.hstack([d.var() for d in exact.values()]), 0.02)
    assert set(table["verdict"]) == {"ok"}
    fisher = np.array([3 * 5 / 4, 9 * 28 / 121])
    np.testing.assert_allclose(
        table["data_share"][:2], fisher / (fisher + np.array([2, 1 / 3])), 0.01
    )


@pytest.mark.parametrize(
    ("spoil", "verdict"),
    [
        (lambda mean, cov: (mean, np.diag(1 / np.diag(np.linalg.inv(cov)))), "too_narrow"),
        (lambda mean, cov: (mean, cov / 2), "too_narrow"),
        (lambda mean, cov: (mean, 0 * cov), "too_narrow"),
        (lambda mean, cov: (mean, cov * 3), "mismatch"),
        (lambda mean, cov: (mean + 0.1, cov), "mismatch"),
    ],
)
def test_wrong_draws_raise_alarms(gaussian, rng, spoil, verdict):
    model, _, mean, cov = gaussian
    table = diagnosed(model, {"b": rng.multivariate_normal(*spoil(mean, cov), N)})
    assert set(table["verdict"]) == {verdict}


def test_a_fit_that_is_known_to_be_poor_is_not_ok(gaussian, rng):
    model, _, mean, cov = gaussian
    idata = tree(b=rng.multivariate_normal(mean, cov, N))
    idata["fit"] = xr.Dataset(attrs={"verdict": "poor", "reason": "A second mode was found."})
    table = ig.summary(ig.diagnose(idata, model), reasons=True)
    assert set(table["verdict"]) == {"mismatch"}
    assert set(table["reason"]) == {"A second mode was found."}


def test_a_funnel_is_non_gaussian(rng):
    with pm.Model() as model:
        pm.Normal("x", 0, pt.exp(pm.Normal("v", 0, 0.7)), shape=5)
    v = 0.7 * rng.normal(size=N)
    table = diagnosed(model, {"v": v, "x": np.exp(v)[:, None] * rng.normal(size=(N, 5))})
    assert set(table["verdict"]) == {"non_gaussian"}
    assert abs(table["efficiency"]["v"] - 1 / (1 + 10 * 0.49)) < 4 * table["mcse"]["v"]


@pytest.mark.parametrize("size", [2, 400])
def test_a_kink_is_not_an_alarm(rng, size):
    with pm.Model() as model:
        pm.Laplace("x", 0, 3, shape=size)
    table = diagnosed(model, {"x": rng.laplace(0, 3, (N, size))})
    assert not table["verdict"].isin(ALARMS).any()
    assert table["bound"].mean() == pytest.approx(9, rel=0.01)


@pytest.mark.parametrize(
    "limit",
    [
        lambda: pm.Potential("wall", pt.switch(pm.Normal("x") > 0, 0, -np.inf)),
        lambda: pm.Potential("wall", pt.log(pm.Normal("x") >= 0)),
        lambda: pm.HalfNormal("x", default_transform=None),
        lambda: pm.Uniform("y", -pm.Normal("x"), 1e6, observed=0.0),
        lambda: pm.Potential("jump", 30 * pt.sign(pm.Normal("x"))),
    ],
)
def test_walls_and_jumps_are_unchecked_and_spare_the_rest(rng, limit):
    with pm.Model() as model:
        limit()
        pm.Normal("free", 0, 2)
    table = diagnosed(model, {"x": abs(rng.normal(size=N)), "free": 2 * rng.normal(size=N)})
    assert table["verdict"].tolist() == ["unchecked", "ok"]
    np.testing.assert_allclose(table["bound"], [np.nan, 4])
    assert "drops to zero" in table["reason"]["x"] or "no transform" in table["reason"]["x"]


def test_a_continuous_switchpoint_is_unchecked(rng):
    with pm.Model() as model:
        pm.Normal("y", pt.switch(np.arange(4) > pm.Uniform("t", 0, 3), 1, 0), observed=[0, 0, 1, 1])
    table = diagnosed(model, {"t": rng.uniform(0, 3, N)})
    assert table["verdict"]["t"] == "unchecked"
    assert "step function" in table["reason"]["t"]


def test_a_deterministic_with_nan_draws_is_unchecked(rng):
    with pm.Model() as model:
        pm.Deterministic("log", pt.log(pm.Normal("a", 3)))
    table = diagnosed(model, {"a": 3 + rng.normal(size=N)}, var_names=["a", "log"])
    assert table["verdict"].tolist() == ["ok", "unchecked"]


def test_variables_may_be_named_like_columns(rng):
    names = ["reason", "verdict", "bound"]
    with pm.Model() as model:
        [pm.Normal(name) for name in names]
    table = diagnosed(model, {name: rng.normal(size=100) for name in names})
    assert table["bound"].to_dict() == pytest.approx(dict.fromkeys(names, 1))


def test_smooth_potentials_get_a_posterior_bound(rng):
    with pm.Model() as model:
        pm.Potential("lik", pm.logp(pm.Poisson.dist(pm.HalfFlat("rate")), [1, 3]))
    draws = {"rate": rng.gamma(5, 1 / 2, N)}
    table = diagnosed(model, draws)
    assert table["verdict"]["rate"] == "ok"
    assert table["bound"]["rate"] == pytest.approx(5 / 4, rel=0.05)
    assert np.isnan(table["crb"]["rate"])
    assert "potentials={'lik'" in table["reason"]["rate"]


def test_discrete_latents_are_summed_out(rng):
    """Each label is seen through noise, so the posterior of the weight is known on a grid."""
    y, grid = rng.normal(1.0 * (rng.random(80) < 0.4)), np.linspace(0.0005, 0.9995, 1000)
    with pm.Model() as model:
        pm.Normal("y", pm.Bernoulli("z", pm.Beta("w", 2, 2), shape=80), observed=y)
    with pm.Model() as summed:
        w = pm.Beta("w", 2, 2)
        pm.NormalMixture("y", pt.stack([1 - w, w]), [0, 1], observed=y)
    ratio = np.exp(y - 0.5)
    weights = grid * (1 - grid) * np.prod(1 + np.outer(grid, ratio - 1), axis=1)
    w = rng.choice(grid, N, p=weights / weights.sum())
    z = rng.random((N, 80)) < w[:, None] * ratio / (1 + np.outer(w, ratio - 1))
    table, same = diagnosed(model, {"w": w, "z": z.astype(int)}), diagnosed(summed, {"w": w})
    assert table["verdict"].tolist() == ["ok"] + ["unchecked"] * 80
    assert 0.85 < table["efficiency"]["w"] < 1.05
    for column in ("bound", "crb", "data_share"):
        assert table[column]["w"] == pytest.approx(same[column]["w"], rel=0.08)
    assert "loose" not in table["reason"]["w"]


def test_discrete_latents_too_wide_to_sum_leave_a_loose_bound(rng):
    with pm.Model() as model:
        z = pm.Bernoulli("z", pm.Beta("w", 2, 2), shape=40)
        pm.Normal("y", 1e-9 * z.sum(), observed=0.0)
    w = rng.beta(2, 2, N)
    table = diagnosed(model, {"w": w, "z": (rng.random((N, 40)) < w[:, None]).astype(int)})
    assert table["verdict"].tolist() == ["ok"] + ["unchecked"] * 40
    assert table["bound"]["w"] == pytest.approx(0.2 / 44, rel=0.03)
    assert "loose" in table["reason"]["w"]


class Slope(Op):
    itypes, otypes = [pt.dvector], [pt.dvector]

    def perform(self, node, inputs, outputs):
        outputs[0][0] = -inputs[0] / 4


class Foreign(Op):
    """A log density with a gradient that has none itself."""

    itypes, otypes = [pt.dvector], [pt.dscalar]

    def perform(self, node, inputs, outputs):
        outputs[0][0] = np.asarray(-(inputs[0] ** 2).sum() / 8)

    def pullback(self, inputs, outputs, cotangents):
        return [cotangents[0] * Slope()(inputs[0])]


def test_first_derivatives_are_enough(rng):
    with pm.Model() as model:
        pm.Potential("foreign", Foreign()(pt.specify_shape(pm.Flat("x", shape=2), None)))
    table = diagnosed(model, {"x": 2 * rng.normal(size=(N, 2))})
    assert set(table["verdict"]) == {"ok"}
    assert np.all(abs(table["efficiency"] - 1) < 4 * table["mcse"])


def test_data_share_is_the_same_centred_and_non_centred(rng):
    y, shares = rng.normal(size=(5, 6)) + np.arange(6), []
    at = {"mu": 2.0, "tau": 1.5, "a": y.mean(axis=0)}
    at["z"] = (at["a"] - 2) / 1.5
    noise = np.linspace(-1e-6, 1e-6, 100)
    for centred in (True, False):
        with pm.Model() as model:
            mu, tau = pm.Flat("mu"), pm.HalfNormal("tau")
            if centred:
                a = pm.Normal("a", mu, tau, shape=6)
            else:
                a = pm.Deterministic("a", mu + tau * pm.Normal("z", shape=6))
            pm.Normal("y", a, 1, observed=y)
        draws = {k: np.add.outer(noise, v) for k, v in at.items()}
        shares.append(diagnosed(model, draws, var_names=["mu", "tau", "a"])["data_share"])
    np.testing.assert_allclose(*shares)
    spread = 2 * 5 * (1.5**2 / (1.5**2 + 1 / 5)) ** 2  # about log τ, in 5 contrasts of the means
    np.testing.assert_allclose(shares[0][:2], [1, spread / (spread + 2)])


@pytest.mark.slow
@pytest.mark.parametrize("draws", [400, N])
def test_exact_draws_of_1000_skewed_parameters_seldom_raise_an_alarm(rng, draws):
    with pm.Model() as model:
        pm.Gamma("g", np.linspace(0.3, 3, 500), 1)
        pm.StudentT("t", 3, shape=500)
    alarms = [
        diagnosed(
            model,
            {
                "g": rng.gamma(np.linspace(0.3, 3, 500), size=(draws, 500)),
                "t": rng.standard_t(3, (draws, 500)),
            },
        )["verdict"]
        .isin(ALARMS)
        .any()
        for _ in range(20 if draws == 400 else 3)
    ]
    assert np.mean(alarms) <= 0.05


def test_existing_groups_stay_and_the_new_one_survives_netcdf(gaussian, rng, tmp_path):
    model, _, mean, cov = gaussian
    idata = tree(b=rng.multivariate_normal(mean, cov, 200))
    idata.to_netcdf(tmp_path / "before.nc")
    posterior = copy.deepcopy(idata["posterior"].to_dataset())
    with model:
        assert ig.diagnose(idata) is idata
    xr.testing.assert_identical(idata["posterior"].to_dataset(), posterior)
    assert idata["information"].attrs["format_version"] == 1
    idata.to_netcdf(tmp_path / "after.nc")
    table = ig.summary(idata, reasons=True)
    with xr.open_datatree(tmp_path / "after.nc") as after:
        pd.testing.assert_frame_equal(ig.summary(after, reasons=True), table)
        after["information"].attrs["format_version"] = 2
        with pytest.raises(ValueError, match="format version 2"):
            ig.summary(after)
    with xr.open_datatree(tmp_path / "before.nc") as before:
        pd.testing.assert_frame_equal(ig.summary(ig.diagnose(before, model), reasons=True), table)
    columns = ["posterior_mse", "bound", "efficiency", "mcse", "crb", "data_share", "verdict"]
    assert ig.summary(idata).columns.tolist() == columns
    assert ig.summary(idata, coords={"k": ["r"]}).index.tolist() == ["b[r]"]
    assert ig.summary(idata, coords={"k": "r"}).index.tolist() == ["b[r]"]


def test_draws_of_another_model_are_refused(gaussian, rng):
    model, X, *_ = gaussian
    good = rng.normal(size=(100, 3))
    with pytest.raises(ValueError, match="no draws of 'b'.*another model"):
        ig.diagnose(tree(c=good), model)
    with pytest.raises(ValueError, match=r"'b' have shape \(2,\).*another model"):
        ig.diagnose(tree(b=good[:, :2]), model)
    with pytest.raises(ValueError, match="at least 40 draws"):
        ig.diagnose(tree(b=good[:10]), model)
    with pytest.raises(ValueError, match="Did you mean 'total'"):
        ig.diagnose(tree(b=good), model, var_names="totl")
    with pytest.raises(ValueError, match="Call ig.diagnose"):
        ig.summary(tree(b=good))
    idata = tree(b=good)
    idata["constant_data"] = xr.Dataset({"X": (("i", "j"), X + 1)})
    with pytest.raises(ValueError, match="data 'X' differ.*set_data"):
        ig.diagnose(idata, model)
    idata = tree(b=good)
    idata["posterior"] = (
        idata["posterior"].to_dataset().rename(b_dim_0="k").assign_coords(k=list("xyz"))
    )
    with pytest.raises(ValueError, match="labels of 'k'.*another model"):
        ig.diagnose(idata, model)
    with pm.Model() as positive:
        pm.HalfNormal("b", shape=3)
    with pytest.raises(ValueError, match="outside the support of 'b'"):
        ig.diagnose(tree(b=good), positive)


def test_bambi_fit(rng):
    data = pd.DataFrame({"x": 50 + rng.normal(size=200), "g": rng.choice(list("abcdefgh"), 200)})
    data["y"] = rng.binomial(1, special.expit(data["x"] - 50))
    model = bmb.Model("y ~ x + (1 | g)", data, family="bernoulli")
    idata = model.fit(draws=500, chains=2, cores=1, random_seed=0, progressbar=False)
    table = ig.summary(ig.diagnose(idata, model, var_names=["Intercept", "x", "1|g", "1|g_offset"]))
    assert not table["verdict"].isin(ALARMS).any()
    variance = idata.posterior["Intercept"].var(ddof=1).item()
    assert table["posterior_mse"]["Intercept"] == pytest.approx(variance)
    assert table["efficiency"]["Intercept"] == pytest.approx(1, abs=0.25)
    assert table["data_share"]["x"] > 0.9
    with pytest.raises(ValueError, match="Pass the Bambi model itself"):
        ig.diagnose(idata, model.backend.model)
