import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

import pymc_ig as ig
from tests.studies.models import agrees, beta_binomial, gaussian_mean, location_scale, mean, study


def test_the_sample_mean_and_variance_have_their_textbook_risks():
    n, v = 12, 1.3**2
    both = {"mle": lambda d: mean(d) | {"v": d["y"].var()}}
    found = study(location_scale(n), both, {"mu": 1, "sigma": 1.3}, 4000)
    assert found.attrs["bound_kind"] == "standard"
    assert list(found["mse"].data_vars) == ["mu", "v"]
    assert found["bound"]["mu"] == pytest.approx(v / n)
    assert found["bound"]["v"] == pytest.approx(2 * v**2 / n)
    assert agrees(found, "mse", "mu", v / n) and agrees(found, "efficiency", "mu", 1)
    assert agrees(found, "bias", "v", -v / n)
    assert agrees(found, "variance", "v", 2 * v**2 * (n - 1) / n**2)
    assert found["mse_mcse"]["mu"].item() == pytest.approx(v / n * np.sqrt(2 / 4000), rel=0.1)


def test_errors_are_calibrated_and_an_efficient_estimator_raises_no_alarm():
    with pm.Model() as model:  # 1,000 independent studies
        pm.Normal("y", pm.Normal("mu", shape=1000), observed=np.zeros(1000))
    for replicates in (3, 10, 300):
        table = ig.summary(study(model, lambda d: d["y"], {"mu": 0}, replicates))
        assert set(table["verdict"]) == {"ok"}
    for name in ("bias", "variance", "mse", "efficiency"):
        assert table[name].std() == pytest.approx(table[f"{name}_mcse"].mean(), rel=0.08)


def test_beating_the_standard_bound_is_explained_as_bias():
    found = study(gaussian_mean(tau=0.5), [mean, "map"], {"mu": 0}, 500)
    assert found["verdict"]["mu"].values.tolist() == ["ok", "below_by_bias"]
    assert "map: the MSE of mu is below the bound through bias" in found.attrs["notes"]


def test_bayesian_study_of_the_gaussian_mean():
    least = 1 / (5 / 1.5**2 + 1 / 4)
    found = study(gaussian_mean(), ["map", mean], replicates=4000)
    assert found.attrs["bound_kind"] == "bayesian"
    assert found["truth"]["mu"].std() == pytest.approx(2, rel=0.05)
    assert found["bound"]["mu"] == pytest.approx(least, rel=0.1)
    assert agrees(found, "mse", "mu", least, estimator="map")
    assert agrees(found, "mse", "mu", 1.5**2 / 5, estimator="mean")


def test_bayesian_study_of_the_beta_binomial():
    found = study(beta_binomial(), lambda d: (d["y"] + 3) / 16, replicates=5000)
    assert agrees(found, "mse", "p", 0.0133929)
    assert found["bound"]["p"] == pytest.approx(0.0133929, rel=0.1)
    assert found["verdict"]["p"] == "ok"


def hierarchy(k=6):
    with pm.Model() as model:
        mu = pm.Normal("mu", 0, 0.2)
        pm.Normal("y", pm.Normal("a", mu, 1, shape=k), 1, observed=np.zeros(k))
    return model


def test_hybrid_study_has_the_closed_form_and_states_its_condition():
    def blup(data):
        return mean(data) | {"a": (data["y"] + data["y"].mean()) / 2}

    found = study(hierarchy(), [blup, "map"], {"mu": 0.0}, 2000)
    assert found.attrs["bound_kind"] == "hybrid"
    assert found["bound"]["mu"] == pytest.approx(2 / 6, rel=0.05)
    assert found["bound"]["a"].values == pytest.approx(1 / 2 + 1 / 12, rel=0.05)
    assert agrees(found, "mse", "a", 1 / 2 + 1 / 12, estimator="blup")
    assert found["verdict"]["mu"].values.tolist() == ["ok", "below_by_bias"]
    assert "mean error does not vary with the fixed values" in found.attrs["notes"]


def test_a_fixed_variable_cuts_its_random_parents_off():
    found = study(hierarchy(), "map", {"a": np.arange(6.0)}, 20)
    assert list(found["mse"].data_vars) == ["a"]
    assert (found["truth"]["a"] == np.arange(6)).all()
    assert found["bound"]["a"].values == pytest.approx(1, rel=0.05)
    assert "The data then say nothing of mu" in found.attrs["notes"]


def test_a_fitted_tree_fixes_the_truth_at_its_mean():
    draws = xr.Dataset({"mu": (("chain", "draw"), [[1.0, 2.0, 6.0]])})
    found = study(gaussian_mean(), at=xr.DataTree.from_dict({"posterior": draws}), replicates=5)
    assert (found["truth"]["mu"] == 3).all() and found.attrs["bound_kind"] == "standard"


def test_failures_are_counted_and_shown():
    def fragile(data):
        if data["y"][0] > 1.5:
            raise RuntimeError("too large")
        return np.nan if data["y"][0] < -1.5 else data["y"].mean()

    with pytest.warns(UserWarning, match=r"fragile: \d+ of 200 replicates failed"):
        found = study(gaussian_mean(), {"fragile": fragile, "y0": lambda d: d["y"][0]}, {"mu": 0})
    y0, estimate = (found["estimate"]["mu"].sel(estimator=e).values for e in ("y0", "fragile"))
    reason = found["replicates"]["reason"].sel(estimator="fragile").values
    assert np.array_equal(reason == "RuntimeError: too large", y0 > 1.5)
    assert np.array_equal(np.isnan(estimate), abs(y0) > 1.5)
    table = ig.summary(found)
    assert table["failed"].tolist() == [(abs(y0) > 1.5).sum(), 0]
    assert (table["used"] + table["failed"] == 200).all()
    assert table["mse"].iloc[0] == pytest.approx(np.nanmean(estimate**2))


def test_an_estimator_that_always_fails_says_why():
    with pytest.warns(UserWarning, match="5 of 5 replicates failed .5 because KeyError: 'z'"):
        found = study(gaussian_mean(), lambda d: d["z"], {"mu": 0}, 5)
    assert found["verdict"]["mu"] == "not_estimated"


def test_draws_that_overflow_fail_alone():
    with pm.Model() as model:
        pm.Poisson("y", pm.math.exp(pm.Normal("mu", 0, 40)), observed=0)
    with pytest.warns(UserWarning, match="simulation overflowed"):
        found = study(model, lambda d: np.log(d["y"] + 0.5), draws=100)
    failed = found["counts"]["failed"].item()
    assert 10 < failed < 50 and found["truth"]["mu"].isnull().sum() == failed


def test_a_study_runs_where_there_is_no_bound():
    with pm.Model() as model:
        pm.Uniform("y", 0, pm.HalfNormal("top"), observed=np.full(8, 0.1))
    with pytest.warns(UserWarning, match="No bound: The support of 'y' moves"):
        found = study(model, lambda d: d["y"].max(), {"top": 2}, 2000)
    assert agrees(found, "mse", "top", 2 * 4 / (9 * 10))
    assert found["verdict"]["top"] == "no_bound"


def test_a_quantity_without_a_bound_does_not_spoil_the_others():
    with gaussian_mean() as model:
        pm.Deterministic("positive", model["mu"] > 0)
    with pytest.warns(UserWarning, match="'positive' is discrete"):
        found = study(model, at={"mu": 0.1}, var_names=["mu", "positive"])
    assert found["bound"]["mu"] == pytest.approx(0.45) and found["bound"]["positive"].isnull()
    assert found["mse"]["positive"].item() == (found["estimate"]["mu"] <= 0).mean()


def test_heavy_tails_are_pointed_out():
    found = study(gaussian_mean(), lambda d: 1 / d["y"].mean() ** 2, {"mu": 0})
    assert "heavy tails" in found.attrs["notes"]


def test_a_function_sees_the_design_and_cannot_harm_it():
    x = np.linspace(-1, 1, 9)
    with pm.Model() as model:
        b = pm.Normal("b")
        pm.Normal("y", b * pm.Data("x", x), observed=pm.Data("seen", np.zeros(9)))

    def slope(data):
        assert set(data) == {"x", "y", "seen"} and not data["x"].flags.writeable
        estimate = data["x"] @ data["seen"] / (x @ x)
        data["y"][:] = 0
        return estimate

    found = study(model, {"first": slope, "second": slope}, {"b": 2}, 500)
    assert agrees(found, "mse", "b", 1 / (x @ x))
    assert not model["seen"].get_value().any() and np.array_equal(model["x"].get_value(), x)


def test_data_that_are_observed_and_reused_stay_fixed_in_the_design():
    values = np.array([1.0, -2, 0.5, 3])
    with pm.Model() as model:
        series = pm.Data("series", values)
        pm.Normal("y", pm.Flat("b") * series[:-1], observed=series[1:])

    def slope(data):
        assert "series" not in data
        return values[:-1] @ data["y"] / 5.25

    found = study(model, [slope, "map"], {"b": 0.5}, 500)
    assert np.allclose(*found["estimate"]["b"].values, atol=1e-5)
    assert found["bound"]["b"] == pytest.approx(1 / 5.25) and agrees(found, "mse", "b", 1 / 5.25)
    assert "series: observed, and also used elsewhere" in found.attrs["notes"]


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
@pytest.mark.parametrize("family", ["normal", "poisson", "mvnormal"])
def test_missing_values_stay_missing(family):
    y = np.array([[1, np.nan], [2, 3], [np.nan, 1]])
    with pm.Model() as model:
        mu = pm.HalfFlat("mu")
        if family == "mvnormal":
            pm.MvNormal("y", mu * np.ones(2), 20 * np.eye(2), observed=y)
        elif family == "normal":
            pm.Normal("y", mu, 20**0.5, observed=y)
        else:
            pm.Poisson("y", mu, observed=y)

    def available(data):
        assert np.array_equal(np.isnan(data["y"]), np.isnan(y))
        return np.nanmean(data["y"])

    found = study(model, [available, "map"], {"mu": 20}, 300)
    assert found.attrs["bound_kind"] == "standard" and found["bound"]["mu"] == pytest.approx(5)
    assert np.allclose(*found["estimate"]["mu"].values, atol=1e-4)
    assert agrees(found, "mse", "mu", 5)


def test_labelled_estimates_are_aligned():
    with pm.Model(coords={"g": ["z", "a"]}) as model:
        pm.Normal("y", pm.Normal("mu", dims="g"), 0.01, observed=np.zeros(2))
    found = study(model, lambda d: pd.Series(d["y"], ["z", "a"]).sort_index(), {"mu": [1, 5]}, 5)
    assert (found["mse"]["mu"] < 1e-3).all()


def test_seeds():
    def noisy(data, rng):
        return data["y"].mean() + rng.normal()

    def run(estimator, replicates=30, seed=1):
        found = study(gaussian_mean(), estimator, {"mu": 0}, replicates, random_seed=seed)
        return found["estimate"]["mu"].values[-1], found.attrs["random_seed"]

    first, seed = run(noisy, seed=None)
    assert np.array_equal(first, run(["map", noisy], 300, seed)[0][:30])
    assert len(set(first)) == 30 and not np.array_equal(first, run(noisy)[0])


@pytest.mark.parametrize(
    "labels",
    [["$a$", "<b>"], [(0, 1), (1, 0)], pd.date_range("2020", periods=2), [1, "a"], [0.5, 1]],
    ids=["text", "tuples", "dates", "mixed", "numbers"],
)
def test_round_trip_with_names_that_clash(labels, tmp_path):
    with pm.Model(coords={"replicate": labels}) as model:
        mu = pm.Normal("estimator", dims="replicate")
        pm.Normal("y", mu, observed=np.zeros(2))
    found = study(model, ["map", lambda d: d["y"]], {"estimator": 0}, 4)
    assert found["estimate"]["estimator"].dims == ("estimator_", "replicate_", "replicate")
    found.to_netcdf(tmp_path / "study.nc")
    stored = xr.load_datatree(tmp_path / "study.nc")
    xr.testing.assert_identical(stored, found)
    assert ig.summary(stored).values.tolist() == ig.summary(found).values.tolist()
    stored.attrs["format_version"] = 99
    with pytest.raises(ValueError, match="format version 99"):
        ig.summary(stored)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"estimator": "MAP"}, ValueError, "Did you mean 'map'"),
        ({"estimator": 3}, TypeError, "a name or a function"),
        ({"estimator": []}, ValueError, "is empty"),
        ({"estimator": [lambda d: 0, lambda d: 1]}, ValueError, "same name"),
        ({"estimator": lambda d: {"mew": 0}}, ValueError, "Unknown name 'mew'"),
        ({"estimator": lambda d: {"mu": d["y"]}}, ValueError, r"shape \(12,\)"),
        ({"estimator": lambda d: {"mu": "a"}}, TypeError, "no number"),
        ({"estimator": lambda d: 0.0}, TypeError, "Return a dict"),
        ({"replicates": 1}, ValueError, "2 or more"),
        ({"replicates": 10**13}, MemoryError, "fewer replicates"),
        ({"at": {"sigma": -1}}, ValueError, "outside the support"),
        ({"at": {"sigma_log__": 0}}, ValueError, "user's scale"),
        ({"at": {"v": 1}}, ValueError, "cannot fix the Deterministic"),
        ({"var_names": "sigmaa"}, ValueError, "Did you mean 'sigma'"),
        ({"executor": 4}, TypeError, "concurrent.futures.Executor"),
        ({"sample_kwargs": {"draw": 5}}, ValueError, "Did you mean 'draws'"),
    ],
)
def test_bad_arguments(options, error, message):
    with pytest.raises(error, match=message):
        study(location_scale(), **options)


def test_models_that_cannot_be_studied():
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("mu") + pm.Bernoulli("k", 0.5), observed=np.zeros(3))
    with pytest.raises(ig.NotDefinedError, match=r"'mu' has a flat prior.*hybrid"):
        study(model)
    with pytest.raises(ig.NotDefinedError, match=r"'k' is discrete.*Sum it out"):
        study(model, "map", {"mu": 0})
    known = study(model, ["map", mean], {"mu": 0, "k": 1}, 5)["estimate"]["mu"].values
    assert np.allclose(known[0], known[1] - 1, atol=1e-5)
    with pm.Model():
        pm.Normal("mu")
        with pytest.raises(ig.NotDefinedError, match="no observed variable"):
            study(None)
    with gaussian_mean() as model:
        pm.Deterministic("residual", model["y"] - model["mu"])
    with pytest.raises(ig.NotDefinedError, match="function of the data"):
        study(model, var_names="residual")
