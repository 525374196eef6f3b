"""Labelled input is matched by label, or refused."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

import pymc_ig as ig
from tests.invariance.answers import QUIET

SITES = ["north", "south", "east"]
RATES = pd.Series({"east": 100.0, "north": 1.0, "south": 10.0})
TABLE = pd.DataFrame([[20.0, 10.0], [2.0, 1.0]], ["south", "north"], ["b", "a"])


def counts(labels=SITES):
    with pm.Model(coords={"site": labels}) as model:
        rate = pm.Gamma("rate", 3, 1, dims="site")
        pm.Poisson("y", rate, observed=[1, 2, 3], dims="site")
    return model


def two_way():
    with pm.Model(coords={"site": ["north", "south"], "arm": ["a", "b"]}) as model:
        pm.Poisson("y", pm.HalfNormal("rate", dims=("site", "arm")), observed=np.ones((2, 2)))
    return model


def rates_read(model, value):
    """One Poisson count bounds its rate's variance by the rate."""
    return ig.fisher_information(model, {"rate": value}).crb().variance["rate"]


@pytest.mark.parametrize(
    "value",
    [
        RATES,
        RATES.to_dict(),
        RATES.set_axis(pd.CategoricalIndex(RATES.index)),
        RATES.rename("rate[{}]".format),
        xr.DataArray(RATES.to_numpy(), {"Site": list(RATES.index)}),
        xr.DataArray(RATES.to_numpy(), {"site": ("row", list(RATES.index))}, "row"),
        xr.DataArray([1.0, 10, 100], dims="site"),
    ],
)
def test_one_dim(value):
    np.testing.assert_allclose(rates_read(counts(), value), [1, 10, 100])


@pytest.mark.parametrize(
    "labels",
    [
        pd.Index([2022, 2021, 2020]),
        pd.Index([2, 0, 1]),
        pd.date_range("2024-01-01", periods=3),
        pd.date_range("2024-01-01", periods=3, tz="Europe/Oslo"),
        pd.period_range("2024-01", periods=3, freq="M"),
        pd.interval_range(0, 3),
        pd.MultiIndex.from_tuples([(1, "a"), (1, "b"), (2, "a")]),
    ],
)
def test_labels_of_any_kind_and_their_text(labels):
    rates = pd.Series([1.0, 10, 100], labels).iloc[[2, 0, 1]]
    for value in rates, rates.set_axis(list(map(str, rates.index))):
        np.testing.assert_allclose(rates_read(counts(labels), value), [1, 10, 100])


@pytest.mark.parametrize(
    "value",
    [
        TABLE,
        TABLE.T,
        TABLE.stack(),
        TABLE.T.stack(),
        TABLE.rename_axis(index="site", columns="arm").T,
        xr.DataArray(TABLE.T, dims=("arm", "place")),
    ],
)
def test_two_dims(value):
    np.testing.assert_allclose(rates_read(two_way(), value), [[1, 2], [10, 20]])


def test_a_table_that_lacks_a_cell():
    with pytest.raises(ValueError, match="lacks a combination"):
        rates_read(two_way(), TABLE.stack().iloc[1:])


CALLS = {
    "fisher": lambda m, at: ig.fisher_information(m, at),
    "observed": lambda m, at: ig.observed_information(m, at),
    "hybrid": lambda m, at: ig.hybrid_information(m, at),
    "hierarchy": lambda m, at: ig.hierarchy(m, at),
    "kernel": lambda m, at: ig.FisherKernel(m, at),
    "diff": lambda m, at: ig.diff(m, m, at),
    "start": lambda m, at: ig.find_mle(m, start=at),
    "truth": lambda m, at: ig.mse_study(m, "mle", at, 3, **QUIET),
    "estimator": lambda m, at: ig.mse_study(m, lambda data: at, {"rate": 1}, 3, **QUIET),
    "sweep": lambda m, at: ig.sweep(m, {"rate": {"one": at["rate"]}}, **QUIET),
    "blanket": lambda m, at: ig.markov_blanket("rate", m).logp(at),
}


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize(
    ("value", "message"),
    [
        (RATES.rename({"east": "East"}), "missing: 'east'; unknown: 'East'"),
        (RATES.reset_index(drop=True), "unknown: 0, 1 and 2"),
        (RATES.rename({"east": "north"}), "repeat 'north'"),
    ],
    ids=["stray", "numbered", "repeated"],
)
def test_other_labels_are_refused(call, value, message):
    with pytest.raises(ValueError, match=message):
        CALLS[call](counts(), {"rate": value})


def test_answers_that_depend_on_the_order():
    model, plain = counts(), np.array([1.0, 10, 100])
    blanket = ig.markov_blanket("rate", model)
    assert blanket.logp({model["rate"]: RATES}) == blanket.logp({"rate": plain})
    grid = pd.DataFrame([RATES, 2 * RATES])
    np.testing.assert_equal(
        blanket.logp({"rate": grid}), blanket.logp({"rate": [plain, 2 * plain]})
    )
    np.testing.assert_allclose(ig.diff(model, model, {"rate": RATES}).bounds["a"], plain)
    study = ig.mse_study(model, lambda data: RATES, {"rate": plain}, 3, **QUIET)
    np.testing.assert_equal(study["mse"]["rate"].values, 0)


def test_draws():
    model = counts([2022, 2021, 2020])
    draws = np.broadcast_to([100.0, 10, 1], (1, 5, 3))

    def fitted(**labelled):
        return az.from_dict({"posterior": {"rate": draws}}, **labelled)

    years = fitted(coords={"year": [2020, 2021, 2022]}, dims={"rate": ["year"]})
    bound = ig.fisher_information(model, years).crb()
    np.testing.assert_allclose(bound.variance["rate"], [1, 10, 100])
    bound = ig.fisher_information(model, fitted()).crb()
    np.testing.assert_allclose(bound.variance["rate"], [100, 10, 1])
    later = fitted(coords={"site": [2021, 2022, 2023]}, dims={"rate": ["site"]})
    with pytest.raises(ValueError, match="missing: 2020; unknown: 2023"):
        ig.fisher_information(model, later)


def test_a_swept_design():
    with pm.Model(coords={"site": SITES}) as model:
        exposure = pm.Data("exposure", np.ones(3), dims="site")
        pm.Poisson("y", exposure * pm.HalfNormal("rate", dims="site"), observed=[1, 2, 3])
    curve = ig.sweep(model, {model["exposure"]: {"one": RATES}}, at={"rate": 1}, **QUIET)
    np.testing.assert_allclose(curve["bound"]["rate"].values.ravel(), [1, 0.1, 0.01])


def test_new_data_of_a_kernel():
    with pm.Model(coords={"site": SITES, "row": range(5)}) as model:
        mu = pm.Normal("mu", dims="site")
        pm.Normal("y", mu, observed=np.zeros((5, 3)), dims=("row", "site"))
    scores = ig.FisherKernel(model, {"mu": 0}).scores(pd.DataFrame([RATES, -RATES]))
    np.testing.assert_allclose(scores, [[1, 10, 100], [-1, -10, -100]])
    with pytest.raises(ValueError, match="another order"):
        ig.FisherKernel(counts(), {"rate": [1, 2, 3]}).scores({"y": RATES})


def test_geometry_refuses_labels_that_differ():
    g, p = ig.geometry, RATES / RATES.sum()
    assert g.kl(g.Categorical(p), g.Categorical(p.to_xarray())) == 0
    for measure in g.kl, g.fisher_rao:
        with pytest.raises(ValueError, match="different labels"):
            measure(g.Categorical(p), g.Categorical(p.sort_values()))
    with pytest.raises(ValueError, match="different labels"):
        g.MvNormal(RATES, pd.DataFrame(np.eye(3), SITES, SITES))
    assert g.kl(g.Poisson(RATES)[0], g.Poisson(RATES.sort_values())[2]) == 0
