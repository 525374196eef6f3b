import numpy as np
import pymc as pm
import pytest
import xarray as xr

import pymc_ig as ig
from tests.studies.models import gaussian_mean, location_scale, mean, study

QUIET = {"progressbar": False, "random_seed": 1}


def test_bounds_over_sample_size_and_noise():
    n, sigma = np.array([20, 5]), np.array([0.5, 1, 2])
    found = ig.sweep(location_scale, {"n": n, "sigma": sigma}, at={"mu": 0}, **QUIET)
    assert found["bound"]["mu"].dims == ("n", "sigma_")
    assert found["bound"]["mu"].values == pytest.approx(sigma**2 / n[:, None])
    assert ig.summary(found).loc[(5, 2.0, "sigma"), "bound"] == pytest.approx(4 / 10)


def test_each_point_is_the_study_with_that_seed(tmp_path):
    found = ig.sweep(gaussian_mean, {"n": [3, 9]}, estimator=mean, at=lambda n: {"mu": n}, **QUIET)
    alone = study(gaussian_mean(9), at={"mu": 9})
    for name, group in alone.children.items():
        xr.testing.assert_equal(found[name].to_dataset().sel(n=9, drop=True), group.to_dataset())
    found.to_netcdf(tmp_path / "sweep.nc")
    xr.testing.assert_identical(xr.load_datatree(tmp_path / "sweep.nc"), found)


def test_bayesian_bounds_by_default():
    found = ig.sweep(gaussian_mean, {"n": [1, 30]}, **QUIET)
    assert found.attrs["bound_kind"] == "bayesian"
    assert found["bound"]["mu"].values == pytest.approx(1 / (np.r_[1, 30] / 2.25 + 0.25), rel=0.1)


def test_named_designs_replace_data_in_a_copy():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("b") * pm.Data("x", np.ones(4)), observed=np.zeros(4))
    designs = {"wide": np.r_[-2.0, -2, 2, 2], "narrow": np.r_[-1.0, 0, 0, 1]}
    found = ig.sweep(model, {"x": designs}, at={"b": 1}, **QUIET)
    assert found["bound"]["b"].to_series().to_dict() == pytest.approx(
        {"wide": 1 / 16, "narrow": 0.5}
    )
    assert (model["x"].get_value() == 1).all()


def test_variables_may_grow_or_appear(tmp_path):
    def build(k):
        with pm.Model(coords={"g": list("zyx")[:k]}) as model:
            sigma = pm.HalfNormal("sigma") if k == 3 else 1
            pm.Normal("y", pm.Normal("a", dims="g"), sigma, observed=np.zeros((4, k)))
        return model

    def at(k):
        return {"a": 0} | ({"sigma": 1} if k == 3 else {})

    found = ig.sweep(build, {"k": [2, 3]}, estimator="map", at=at, replicates=5, **QUIET)
    assert found["bound"]["g"].values.tolist() == list("zyx")
    assert np.allclose(found["bound"]["a"], [[0.25, 0.25, np.nan], [0.25] * 3], equal_nan=True)
    assert len(ig.summary(found)) == 2 + 4
    found.to_netcdf(tmp_path / "sweep.nc")
    xr.testing.assert_identical(xr.load_datatree(tmp_path / "sweep.nc"), found)


@pytest.mark.parametrize(
    ("over", "message"),
    [
        (None, "must be a dict"),
        ({"n": 5}, "must be a list"),
        ({"n": []}, "empty"),
        ({"n": [5, 5]}, "repeats"),
        ({"n": [np.ones(2)]}, "Name them"),
        ({"muu": [1]}, "Did you mean 'mu'"),
    ],
)
def test_bad_grids(over, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ig.sweep(gaussian_mean, over, **QUIET)


@pytest.mark.parametrize(
    ("target", "n"),
    [
        ({"sd": {"mu": 0.1}}, 400),
        ({"variance": {"mu": 0.1}}, 40),
        ({"sd": {"mu": 0.0123}}, 26440),
        ({"sd": {"mu": 5}}, 1),
        ({"sd": {"mu": 0.5}, "variance": {"v": 0.3}}, 107),
    ],
)
def test_least_n_for_the_standard_bound(target, n, tmp_path):
    found = ig.sample_size(location_scale, at={"mu": 0, "sigma": 2}, **target, **QUIET)
    assert (found["n"], found["n_mcse"], found["reached"]) == (n, 0, True)
    assert found["bound"].sizes["n"] <= 8
    found.to_netcdf(tmp_path / "n.nc")
    xr.testing.assert_identical(xr.load_datatree(tmp_path / "n.nc"), found)


def trend(n):
    with pm.Model(coords={"term": ["level", "slope"]}) as model:
        b = pm.Normal("b", dims="term")
        pm.Normal("y", b[0] + b[1] * np.arange(n), observed=np.zeros(n))
    return model


def test_one_element_or_all():
    n = np.arange(2, 1000)
    slope, level = 12 / (n * (n**2 - 1)), (4 * n - 2) / (n * (n + 1))
    for key, bound, sd in (("b[slope]", slope, 0.001), ("b", level, 0.11)):
        found = ig.sample_size(trend, sd={key: sd}, at={"b": 0}, **QUIET)
        assert found["n"] == n[np.argmax(bound <= sd**2)]


def test_a_noisy_bound_gives_n_with_its_error():
    def counts(n):
        with pm.Model() as model:
            pm.Poisson("y", pm.Gamma("rate", 6, 2), observed=np.zeros(n, int))
        return model

    found = ig.sample_size(counts, variance={"rate": 0.01}, **QUIET)
    # The Bayes risk is 3 / (n + 2), and the bound is nearly tight.
    assert 0 < found["n_mcse"] < 30
    assert 0.85 * 298 < found["n"] < 298 + 3 * found["n_mcse"]
    assert "Monte Carlo standard error" in found.attrs["notes"]


def test_targets_that_cannot_be_reached():
    def shared_offset(n):
        with pm.Model() as model:
            mu, offset = pm.Normal("mu"), pm.Normal("offset")
            pm.Normal("y", mu + offset, observed=np.zeros(n))
        return model

    for build, at, message in [
        (gaussian_mean, {"mu": 0}, "would take about n = 22,500"),
        (shared_offset, {"mu": 0}, "levelled off"),
        (shared_offset, {"mu": 0, "offset": 0}, "infinite"),
    ]:
        with pytest.warns(UserWarning, match=f"not reached by n = 1,000.*{message}"):
            found = ig.sample_size(build, sd={"mu": 0.01}, at=at, n_range=(1, 1000), **QUIET)
        assert not found["reached"] and np.isnan(found["n"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Give a target"),
        ({"sd": 0.1}, "must be a dict"),
        ({"sd": {"b": -1}}, "positive"),
        ({"sd": {"b": 1}, "variance": {"b": 1}}, "both"),
        ({"sd": {"b[slop]": 1}}, r"Did you mean 'b\[slope\]'"),
        ({"sd": {"c": 1}}, "Unknown name"),
        ({"sd": {"b": 1}, "n_range": (5, 2)}, "n_range"),
    ],
)
def test_bad_targets(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ig.sample_size(trend, at={"b": 0}, **options, **QUIET)
