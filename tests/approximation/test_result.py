"""What `fit` returns, and what takes it."""

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import pymc_ig as ig
from tests.approximation.helpers import (
    EFFECTS,
    ERRORS,
    assert_moments,
    fit,
    gaussian,
    regression,
    schools,
)


@pytest.fixture(scope="module")
def fitted():
    model = schools(centred=False)
    return model, fit(model)


def test_it_is_shaped_like_pm_samples(fitted):
    _, result = fitted
    draws = result.posterior
    assert draws["theta"].dims == ("chain", "draw", "school") and draws["theta"].shape == (
        1,
        1000,
        8,
    )
    assert list(draws["school"].values) == list("ABCDEFGH")
    np.testing.assert_allclose(draws["theta"], draws["mu"] + draws["tau"] * draws["z"])
    np.testing.assert_array_equal(result.observed_data["y"], EFFECTS)
    np.testing.assert_array_equal(result.constant_data["se"], ERRORS)


def test_arviz_pymc_and_diagnose_take_it(fitted):
    import arviz as az

    model, result = fitted[0], fitted[1].copy()
    assert "theta[A]" in az.summary(result, kind="stats").index
    assert set(az.plot_dist(result, var_names=["mu", "tau"], backend="none").data) == {"mu", "tau"}
    predicted = pm.sample_posterior_predictive(result, model, random_seed=0, progressbar=False)
    assert predicted.posterior_predictive["y"].shape == (1, 1000, 8)
    assert set(ig.summary(ig.diagnose(result, model))["verdict"]) <= {"ok", "non_gaussian"}


def test_it_survives_netcdf(fitted, tmp_path):
    pytest.importorskip("h5netcdf")
    fitted[1].to_netcdf(tmp_path / "fit.nc")
    with xr.open_datatree(tmp_path / "fit.nc") as back:
        xr.testing.assert_identical(back.load(), fitted[1])
        assert back["fit"].format_version == 1


def test_seeds(fitted):
    model, result = fitted
    xr.testing.assert_identical(fit(model), result)
    assert not fit(model, random_seed=1).posterior["mu"].equals(result.posterior["mu"])


def test_log_p_and_log_q():
    with pm.Model() as model:
        pm.Gamma("x", 20, 2)
    result = fit(model, draws=7)
    x, (mean, sd) = result.posterior["x"], gaussian(result)
    assert x.shape == (1, 7)
    log_p = stats.gamma.logpdf(x, 20, scale=0.5) + np.log(x)
    np.testing.assert_allclose(result.sample_stats["log_p"], log_p)
    np.testing.assert_allclose(result.sample_stats["log_q"], stats.norm.logpdf(np.log(x), mean, sd))


def test_new_data_and_var_names():
    with pm.Model() as model:
        x = pm.Normal("x")
        pm.Deterministic("twice", 2 * x)
        pm.Normal("y", x, observed=pm.Data("data", [1.0]))
        assert gaussian(fit(None))[0] == pytest.approx(0.5)
        pm.set_data({"data": [3.0, 3.0]})
    result = fit(model, var_names="twice")
    assert list(result.posterior.data_vars) == ["twice"] and "constant_data" not in result
    assert result.posterior["twice"].mean() == pytest.approx(4, abs=0.01)


def test_nuts_starts_from_it():
    scales = np.array([1e-3, 1, 1e3, 10])
    model, mean, exact, _ = regression(scales=scales)
    with model:
        start = ig.nuts_start(fit(model))
        variance = np.linalg.inv(exact).diagonal()
        np.testing.assert_allclose(start["initvals"]["b"], mean, rtol=1e-6)
        np.testing.assert_allclose(
            start["step"].potential.velocity(np.ones(4)), variance, rtol=1e-6
        )
        trace = pm.sample(**start, draws=600, tune=60, chains=1, random_seed=0, progressbar=False)
    assert_moments(trace.posterior["b"], mean, np.sqrt(variance), 0.25)
    with pytest.raises(ValueError, match="another model"):
        ig.nuts_start(fit(model), schools())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"projection": "x"}, "projection="),
        ({"family": "meanfield"}, "mean_field"),
        ({"method": "ep"}, "projection='m'"),
        ({"draws": 0}, "draws="),
        ({"marginalize": ["thetas"]}, "Did you mean 'theta'"),
        ({"var_names": ["taus"]}, "Did you mean 'tau'"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        fit(schools(), **options)


def test_too_many_draws_are_refused():
    with pytest.raises(MemoryError, match="fewer draws"):
        fit(schools(), draws=10**11)
