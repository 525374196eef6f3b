"""Labels, freshness, and errors for bad input."""

import gc
import weakref

import arviz as az
import numpy as np
import pandas as pd
import psutil
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
import xarray as xr

import pymc_ig as ig
from tests import peers

AT = {"a": [0.0, 1.0], "sigma": 1.0, "w": [0.5, 0.5]}


@pytest.fixture
def model():
    with pm.Model(coords={"group": ["<b>", "é"]}) as model:
        g, y = pm.Data("g", [0, 1, 1], dims="row"), pm.Data("data", np.zeros(3), dims="row")
        pm.Dirichlet("w", np.ones(2))
        a = pm.Normal("a", dims="group")
        pm.Normal("y", a[g], pm.HalfNormal("sigma"), observed=y, dims="row")
    return model


def test_labels_are_those_of_arviz():
    coords = {"day": pd.date_range("2020", periods=2), "kind": ["x, y", "z"], "dose": [0.5, 1.0]}
    with pm.Model(coords=coords) as model:
        pm.Normal("a", dims=("day", "kind"))
        pm.Normal("b", dims="dose")
        pm.Normal("c", shape=(1, 2))
        with pm.Model("part"):
            pm.Normal("d")
        prior = pm.sample_prior_predictive(10, random_seed=0, compile_kwargs={"mode": peers.PYTHON})
    fisher = ig.fisher_information(model, {v.name: 0 for v in model.free_RVs})
    assert sorted(fisher.labels) == sorted(az.summary(prior, group="prior", kind="stats").index)
    assert (
        fisher.crb()
        .variance["a"]
        .coords.equals(prior.prior["a"][0, 0].drop_vars(["chain", "draw"]).coords)
    )


def test_set_data_is_seen_and_old_results_stay(model):
    before = ig.fisher_information(model, AT)
    pm.set_data({"g": [0, 0, 1]}, model=model)
    assert ig.fisher_information(model, AT).matrix.diagonal()[1:3].tolist() == [2, 1]
    pm.set_data({"g": [0, 0, 0, 0, 1], "data": np.zeros(5)}, model=model)
    assert ig.fisher_information(model, AT).matrix.diagonal()[1:3].tolist() == [4, 1]
    model["g"].get_value(borrow=True)[0] = 1
    assert ig.fisher_information(model, AT).matrix.diagonal()[1:3].tolist() == [3, 2]
    with model:
        pm.Normal("more", model["a"][0], 1, observed=0.0)
    assert ig.fisher_information(model, AT).matrix.diagonal()[1:3].tolist() == [4, 2]
    np.testing.assert_allclose(before.crb("a").variance["a"], [1, 0.5])


def test_data_inside_a_custom_density_are_seen():
    with pm.Model() as model:
        s = pm.Data("s", 1.0)
        pm.CustomDist("y", pm.Flat("t"), logp=lambda y, t: -0.5 * ((y - t) / s) ** 2, observed=0.5)
    assert ig.fisher_information(model, {"t": 0}).matrix[0, 0] == pytest.approx(1)
    pm.set_data({"s": 0.5}, model=model)
    assert ig.fisher_information(model, {"t": 0}).matrix[0, 0] == pytest.approx(4)


def test_the_model_is_left_as_it_was(model):
    def state():
        graph = pytensor.dprint(model.basic_RVs, file="str", id_type="id")
        rngs = [v.owner.inputs[0].get_value().bit_generator.state for v in model.free_RVs]
        return graph, rngs, list(model.named_vars)

    before = state()
    ig.fisher_information(model, AT, space="unconstrained").crb()
    ig.observed_information(model, AT)
    assert state() == before


def test_a_reading_does_not_keep_its_model_alive():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a"), observed=0.0)
    ig.fisher_information(model, {"a": 0})
    reference = weakref.ref(model)
    del model
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"sigm": 1}, "'sigm'.*Did you mean 'sigma'"),
        ({"sigma_log__": 2.0}, "user's scale: give 'sigma'"),
        ({"sigma": None}, "no value for 'sigma'"),
        ({"a": [1, 2, 3]}, r"at\['a'\] has shape \(3,\).*\(2,\)"),
        ({"a": [1, np.nan]}, r"at\['a'\] holds NaN"),
        ({"a": "one"}, r"at\['a'\] is not numeric"),
        ({"sigma": -1}, "outside the support of 'sigma'"),
        ({"sigma": 0}, "outside the support of 'sigma'"),
        ({"w": [0.5, 0.6]}, "outside the support of 'w'"),
    ],
)
def test_bad_points(model, change, message):
    at = {name: value for name, value in (AT | change).items() if value is not None}
    with pytest.raises(ValueError, match=message):
        ig.fisher_information(model, at)


def test_other_bad_arguments(model):
    with pytest.raises(TypeError, match="at= must be"):
        ig.fisher_information(model)
    with pytest.raises(TypeError, match="PyMC or Bambi model"):
        ig.fisher_information("model", AT)
    with pytest.raises(ValueError, match="Did you mean 'unconstrained'"):
        ig.fisher_information(model, AT, space="unconstraned")
    with pytest.raises(ValueError, match="Did you mean 'sigma'"):
        ig.fisher_information(model, AT).crb(["sgma"])


def test_labelled_values_are_matched_by_label():
    with pm.Model(coords={"k": ["x", "y"]}) as model:
        pm.Poisson("y", pm.HalfNormal("rate", dims="k"), observed=[1, 1])
    for value in (pd.Series({"y": 4.0, "x": 2.0}), xr.DataArray([4, 2], {"k": ["y", "x"]})):
        bound = ig.fisher_information(model, {"rate": value}).crb()
        assert bound.variance["rate"].values.tolist() == pytest.approx([2, 4])


def test_a_point_that_breaks_the_likelihood():
    with pm.Model() as model:
        pm.Normal("y", 0, pm.Normal("s"), observed=1.0)
    with pytest.raises(ValueError, match="parameter of 'y' outside its range.*s"):
        ig.fisher_information(model, {"s": -1})


@pytest.mark.parametrize(
    "likelihood",
    [
        lambda t: pm.Uniform("y", t - 3, t + 3, observed=2.0),
        lambda t: pm.Pareto("y", 3, t, observed=2.0),
        lambda t: pm.TruncatedNormal("y", 0, 1, lower=t, observed=2.0),
        lambda t: pm.Censored("y", pm.Normal.dist(), lower=t, upper=None, observed=2.0),
        lambda t: pm.CustomDist(
            "y", t, dist=lambda t, size: t + pm.Gamma.dist(2, 1, size=size), observed=2.0
        ),
    ],
)
def test_moving_supports_are_refused(likelihood):
    with pm.Model() as model:
        likelihood(pm.HalfNormal("t"))
    with pytest.raises(ig.NotDefinedError, match="support of 'y' moves with t"):
        ig.fisher_information(model, {"t": 1})


def test_a_scale_does_not_move_an_edge_at_zero():
    with pm.Model() as model:
        t = pm.HalfNormal("t")
        pm.CustomDist("y", t, dist=lambda t, size: t * pm.Gamma.dist(5, 1, size=size), observed=2.0)
    assert ig.fisher_information(model, {"t": 2}).matrix[0, 0] == pytest.approx(5 / 4)


def test_steps_are_refused_and_corners_are_not():
    x = np.arange(6.0)
    with pm.Model() as step:
        pm.Normal("y", pt.switch(x > pm.Uniform("t", 0, 5), 1.0, 0.0), observed=x)
    with pytest.raises(ig.NotDefinedError, match="step function of 't'"):
        ig.fisher_information(step, {"t": 2.5})
    with pm.Model() as corner:
        t = pm.Uniform("t", 0, 5)
        pm.Normal("y", pt.switch(x > t, x - t, 0.0), observed=x)
    assert ig.fisher_information(corner, {"t": 2.5}).matrix[0, 0] == 3


def test_reprs_show_names_as_text(model):
    fisher = ig.fisher_information(model, AT)
    for result in (fisher, fisher.crb()):
        assert "a[<b>]" in repr(result)
        assert "a[&lt;b&gt;]" in result._repr_html_()
    assert "w does not reach the data" in fisher.identifiability()._repr_html_()


def test_large_results_print_briefly_and_refuse_to_be_dense(monkeypatch):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a", shape=20_000), observed=np.zeros(20_000))
    fisher = ig.fisher_information(model, {"a": 0})
    assert max(len(repr(fisher)), len(repr(fisher.crb()))) < 3000
    free = psutil.virtual_memory()._replace(available=10**9)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: free)
    with pytest.raises(MemoryError, match="3.2 GB.*sparse"):
        fisher.to_xarray()
