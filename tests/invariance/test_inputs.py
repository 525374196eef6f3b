"""Data, labels and draws in the forms that users have them."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest
import xarray as xr

import pymc_ig as ig
from tests.invariance.answers import ANSWERS, GROUPS, QUIET, assert_same, data, regression

each_call = pytest.mark.parametrize("name", ANSWERS)
LABELS = {
    "dates": pd.date_range("2024-01-01", periods=GROUPS),
    "zoned dates": pd.date_range("2024-01-01", periods=GROUPS, tz="Europe/Oslo"),
    "periods": pd.period_range("2024-01", periods=GROUPS, freq="M"),
    "tuples": [(i // 2, "ab"[i % 2]) for i in range(GROUPS)],
    "multi-index": pd.MultiIndex.from_product([[1, 2, 3], ["a", "b"]]),
    "intervals": pd.interval_range(0, GROUPS),
}


@pytest.mark.slow_except("fisher", "marginal", "hybrid", "bayesian", "latents")
@each_call
def test_single_precision(name):
    group, x, y = data(0)
    with pytensor.config.change_flags(floatX="float32"):
        made = regression(group, x.astype("float32"), y.astype("float32"))
        assert_same(name, 0, made, rtol=1e-5)


@pytest.mark.slow_except("fisher", "marginal", "bayesian", "mle", "fit")
@each_call
def test_small_integers_and_pandas(name):
    group, x, y = data(0)
    index = np.random.default_rng(0).permutation(len(y))
    made = regression(group.astype("uint8"), pd.Series(x, index, "int8"), pd.Series(y, index))
    assert_same(name, 0, made)


@pytest.mark.slow_except("zoned dates")
@pytest.mark.parametrize("kind", LABELS)
def test_labels_of_any_kind(kind, tmp_path):
    model, at = regression(*data(0), labels=LABELS[kind])
    for name in ("fisher", "hierarchy", "latents", "hybrid"):
        assert_same(name, 0, (model, at))
    idata = ig.diagnose(ig.fit(model, **QUIET), model)
    labels = ig.fisher_information(model, idata).labels
    assert list(ig.summary(idata).index) == labels
    assert ig.markov_blanket(labels[-1], model).parents == {"mu", "tau"}
    assert ig.fisher_information(model, at).given(labels[-1]).labels == labels[:-1]
    assert list(ig.diff(model, model, at).bounds.index) == labels
    assert len(ig.bayesian_crb(model, "a", draws=200, **QUIET).summary()) == GROUPS
    assert ig.plot_crb(idata, backend="matplotlib").get_viz("bound")
    assert "Not available" not in ig.report((model, idata), tmp_path / "r", **QUIET).read_text()


@pytest.mark.slow_except("bayesian", "latents", "marginal", "mle")
@pytest.mark.parametrize("name", sorted(ANSWERS.keys() - {"fisher", "hierarchy", "hybrid"}))
def test_an_empty_group_changes_nothing_else(name):
    assert_same(name, 0, regression(*data(0), labels=range(GROUPS + 1)))


def test_an_empty_group_has_only_its_prior():
    model, at = regression(*data(0), labels=range(GROUPS + 1))
    assert np.isinf(ig.fisher_information(model, at).crb("a").variance["a"]).values.nonzero() == (
        [GROUPS],
    )
    assert ig.hierarchy(model, at).groups["data_share"].iloc[-1] == pytest.approx(0, abs=1e-9)
    del at["a"]
    assert ig.latent_marginals(model, at)["sd"]["a"][-1] == pytest.approx(at["tau"])


@pytest.mark.parametrize("y", [1.5, [1.5]], ids=["scalar", "vector"])
def test_a_single_row(y, tmp_path):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, 2), 1, observed=y)
    assert ig.fisher_information(model, {"mu": 0}).crb().variance["mu"] == pytest.approx(1)
    assert ig.bayesian_crb(model, **QUIET).variance["mu"] == pytest.approx(0.8)
    assert ig.find_mle(model).point["mu"] == pytest.approx(1.5)
    assert ig.hierarchy(model, {"mu": 0}).effective_parameters == pytest.approx(0.8)
    assert ig.FisherKernel(model, {"mu": 0})().item() == pytest.approx(1.5**2)
    idata = ig.diagnose(ig.fit(model, **QUIET), model)
    assert ig.summary(idata)["bound"].item() == pytest.approx(0.8)
    evidence = ig.compare({"m": (model, idata)}, **QUIET)["log_evidence"].item()
    assert evidence == pytest.approx(-0.5 * (np.log(10 * np.pi) + 1.5**2 / 5), abs=0.01)
    assert "nan" not in ig.report(model, tmp_path / "r", **QUIET).read_text().split()


def as_older_arviz_saved(draws, y, path, dtype):
    """Write a netCDF file as ArviZ 0.x did: groups, their attributes, and text as objects."""
    attrs = {"arviz_version": "0.17.1", "inference_library": "pymc", "tuning_steps": 1000}
    names = np.array(["north", "south"], object)
    coords = {"chain": range(len(draws)), "draw": range(draws.shape[1])}
    groups = {
        "posterior": xr.Dataset(
            {"a": (("chain", "draw", "side"), draws.astype(dtype))}, coords | {"side": names}
        ),
        "sample_stats": xr.Dataset({"diverging": (tuple(coords), draws[..., 0] > 99)}, coords),
        "observed_data": xr.Dataset({"y": (("y_dim_0", "y_dim_1"), y)}),
    }
    for i, (group, dataset) in enumerate(groups.items()):
        dataset.assign_attrs(attrs).to_netcdf(path, "wa"[i > 0], group=group, engine="h5netcdf")


@pytest.mark.slow_except("1-float64")
@pytest.mark.parametrize(("chains", "dtype"), [(1, "float64"), (4, "float32")])
def test_one_chain_or_several_from_an_older_file(chains, dtype, tmp_path):
    import arviz as az
    from scipy import stats

    rng = np.random.default_rng(0)
    y = rng.normal(size=(9, 2))
    with pm.Model(coords={"side": ["north", "south"]}) as model:
        pm.Normal("y", pm.Normal("a", dims="side"), observed=y)
    exact = rng.normal(y.sum(axis=0) / 10, 0.1**0.5, (chains, 2000 // chains, 2))
    as_older_arviz_saved(exact, y, tmp_path / "old.nc", dtype)
    idata = az.from_netcdf(tmp_path / "old.nc")
    table = ig.summary(ig.diagnose(idata, model))
    assert list(table.index) == ["a[north]", "a[south]"]
    assert list(table["verdict"]) == ["ok", "ok"]
    np.testing.assert_allclose(table["bound"], 0.1)
    evidence = stats.multivariate_normal(cov=1 + np.eye(9)).logpdf(y.T).sum()
    found = ig.compare({"old": (model, idata)}, **QUIET)["log_evidence"].item()
    assert found == pytest.approx(evidence, abs=0.02)
    assert "No fault" in ig.report((model, idata), tmp_path / "r", **QUIET).read_text()
