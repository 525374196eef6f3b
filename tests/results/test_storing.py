"""Every DataTree goes to netCDF and zarr and back, with any coords that PyMC accepts."""

import datetime

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

import pymc_ig as ig

pytestmark = pytest.mark.filterwarnings("ignore:::zarr")  # on what its format has yet to specify
QUIET = {"random_seed": 0, "progressbar": False}
COORDS = {
    "text": ["q", "é"],
    "categorical": pd.Categorical(["q", "p"]),
    "intervals": pd.interval_range(0, 2),
    "periods": pd.period_range("2020", periods=2, freq="M"),
    "dates": pd.date_range("2020", periods=2),
    "days": np.array(["2020-01-02", "NaT"], "datetime64[D]"),
    "early dates": np.array(["1659-01-01", "1660-01-01"], "datetime64[s]"),
    "python dates": [datetime.date(2020, 1, 2), datetime.date(2020, 1, 1)],
    "time zone": pd.date_range("2020", periods=2, tz="Europe/Paris"),
    "durations": pd.to_timedelta([1, 2], "D"),
    "multi-index": pd.MultiIndex.from_tuples([("b", 1), ("a", 2)]),
    "nan": ["a", np.nan],
    "none": ["a", None],
    "nan number": [1.5, np.nan],
    "mixed": ["a", 1],
    "booleans": [True, False],
    "bytes": [b"b", b"a"],
    "huge": [2**70, 1],
}


def build(labels, n=3):
    with pm.Model(coords={"row": range(n), "g": labels}) as model:
        mean = pm.Normal("z") + pm.Normal("a", dims="g") * pm.Data("x", [1.0, 2.0], dims="g")
        pm.Normal("y", mean, observed=np.ones((n, 2)), dims=("row", "g"))
    return model


def reloaded(tree, path):
    """Store a tree, read it back, and compare every value."""
    if path.suffix == ".nc":
        tree.to_netcdf(path)
    else:
        tree.to_zarr(path)
    back = xr.load_datatree(path, engine="h5netcdf" if path.suffix == ".nc" else "zarr")
    xr.testing.assert_equal(back, tree)
    return back


def check_diagnosis(labels, path):
    model = build(labels)
    result = ig.diagnose(ig.fit(model, draws=200, **QUIET), model)
    table, back = ig.summary(result, reasons=True), reloaded(result, path)
    assert list(table.index) == ig.fisher_information(model, back).labels
    pd.testing.assert_frame_equal(ig.summary(back, reasons=True), table)
    for label in model.coords["g"][0], list(model.coords["g"][:1]):
        assert ig.summary(back, coords={"g": label}).index.equals(table.index[:2])
    back["posterior"] = back["posterior"].isel(g=[1, 0])
    again = ig.diagnose(back, model)
    pd.testing.assert_frame_equal(ig.summary(again, reasons=True), table)


@pytest.mark.slow_except("text", "multi-index")
@pytest.mark.parametrize("kind", COORDS)
def test_diagnosed_fit_in_netcdf(kind, tmp_path):
    check_diagnosis(COORDS[kind], tmp_path / "fit.nc")


@pytest.mark.slow_except("dates")
@pytest.mark.parametrize("kind", ["dates", "nan"])
def test_diagnosed_fit_in_zarr(kind, tmp_path):
    check_diagnosis(COORDS[kind], tmp_path / "fit.zarr")
    back, model = xr.open_datatree(tmp_path / "fit.zarr", engine="zarr"), build(COORDS[kind])
    assert ig.plot_crb(back, backend="matplotlib").get_viz("bound")
    assert list(ig.nuts_start(back, model)["initvals"]) == ["z", "a"]


@pytest.mark.slow_except("dates-.nc")
@pytest.mark.parametrize(
    ("kind", "suffix"), [("dates", ".nc"), ("multi-index", ".nc"), ("time zone", ".zarr")]
)
def test_studies_and_latents(kind, suffix, tmp_path):
    def model(n):
        return build(COORDS[kind], n)

    options = {"at": {"z": 0}, "estimator": "map", "replicates": 20, **QUIET}
    trees = {
        "study": ig.mse_study(model(3), **options),
        "sweep": ig.sweep(model, {"n": [9, 4]}, **options),
        "size": ig.sample_size(model, sd={"a": 0.9, "z": 0.9}, n_range=(1, 4), **QUIET),
    }
    for name, tree in trees.items():
        back = reloaded(tree, tmp_path / (name + suffix))
        pd.testing.assert_frame_equal(ig.summary(back), ig.summary(tree))
    reloaded(ig.latent_marginals(model(3), {"z": 0}), tmp_path / ("latents" + suffix))


def test_missing_label_that_a_file_emptied():
    model = build(COORDS["nan"])
    result = ig.fit(model, draws=200, **QUIET)
    emptied = result["posterior"].to_dataset().assign_coords(g=["a", ""])
    table = ig.summary(ig.diagnose(xr.DataTree.from_dict({"posterior": emptied}), model))
    assert list(table.index) == ["z", "a[a]", "a[nan]"]


def test_draws_of_another_sampler_keep_their_labels(tmp_path):
    model = build(COORDS["python dates"])
    draws = ig.fit(model, draws=200, **QUIET)["posterior"].to_dataset()
    idata = xr.DataTree.from_dict({"posterior": draws.assign_coords(g=COORDS["python dates"])})
    ig.diagnose(idata, model)
    assert idata["posterior"]["g"].values.tolist() == COORDS["python dates"]
    assert list(ig.summary(idata).index) == list(az.summary(idata, kind="stats").index)
    forest = az.plot_forest(idata, backend="matplotlib", combined=True)
    marks = ig.plot_crb(idata, plot_collection=forest).get_viz("bound")
    assert sum(len(part.get_offsets()) for part in marks) == 2 * 3
    reloaded(xr.DataTree.from_dict({"information": idata["information"]}), tmp_path / "group.nc")
