import sys
from functools import cache

import numpy as np
import pymc as pm
import pytest

from tests.breadth import zoo
from tests.studies.models import beta_binomial, study

compiled_once = cache(beta_binomial)


def successes(data):
    return {"p": data["y"]}


def test_map_is_the_mode_on_the_users_scale():
    found = study(beta_binomial(), ["map", successes], {"p": 0.7}, 50, var_names=["p", "square"])
    mode, y = found["estimate"]["p"].values
    # The mode of the logit would be (y + 3) / 16.
    assert mode == pytest.approx((y + 2) / 14, abs=1e-5)
    assert found["estimate"]["square"].values[0] == pytest.approx(mode**2)


@pytest.mark.parametrize("unit", [1e-5, 1, 1e5])
def test_map_is_least_squares_in_any_units(unit):
    x = np.c_[np.ones(20), np.arange(2000, 2020) * unit]
    with pm.Model() as model:
        pm.Normal("y", x @ pm.Flat("b", shape=2), pm.HalfFlat("sigma"), observed=np.zeros(20))

    def exact(data):
        b = np.linalg.lstsq(x / x[0], data["y"])[0] / x[0]
        return {"b": b, "sigma": np.std(data["y"] - x @ b)}

    found = study(model, ["map", exact], {"b": [1e4, 3 / unit], "sigma": 0.5}, 30)
    assert not found["counts"]["unconverged"].any()
    for name in ("b", "sigma"):
        ours, theirs = found["estimate"][name].values
        assert np.all(abs(ours - theirs) < 1e-2 * found["bound"][name].values ** 0.5)


def test_map_reaches_the_edge_of_the_support():
    with pm.Model() as model:
        pm.Binomial("y", 3, pm.Uniform("p"), observed=1)
    found = study(model, ["map", successes], {"p": 0.5}, 50)
    mode, y = found["estimate"]["p"].values
    assert {0, 3} <= set(y) and mode == pytest.approx(y / 3, abs=1e-5)
    assert not found["counts"]["unconverged"].any()


def test_a_mode_that_does_not_exist_is_reported_and_kept():
    with pm.Model() as model:
        a = pm.Normal("a", 0, pm.HalfNormal("tau"), shape=8)
        pm.Normal("y", a, 3, observed=np.zeros(8))
    with pytest.warns(UserWarning, match="5 of 5 replicates did not converge"):
        found = study(model, "map", {"a": 0.1, "tau": 1}, 5)
    assert found["counts"]["used"] == 5 and found["counts"]["unconverged"] == 5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("estimator", "sampler"), [("nuts", "nutpie"), ("nuts", "pymc"), ("posterior_mean", "pymc")]
)
def test_posterior_mean_is_the_conjugate_one(estimator, sampler, monkeypatch):
    if sampler == "pymc":
        monkeypatch.setitem(sys.modules, "nutpie", None)  # as if it were not installed
    else:
        pytest.importorskip("nutpie")
    model, names = compiled_once(), ["p", "square"]
    found = study(model, [estimator, successes], {"p": 0.6}, 12, var_names=names)
    assert f"NUTS draws by {sampler}" in found.attrs["notes"]
    method = "NUTS" if estimator == "nuts" else "importance sampling"
    assert set(found["replicates"]["method"].values[0]) == {method}
    assert f"{estimator}: 12 by {method}." in found.attrs["notes"]
    estimate, y = found["estimate"]["p"].values
    assert len(set(y)) > 3 and estimate == pytest.approx((y + 3) / 16, abs=0.025)
    # The mean of a Deterministic, not the Deterministic of the mean.
    spread = found["estimate"]["square"].values[0] - estimate**2
    assert spread == pytest.approx((y + 3) * (13 - y) / (16**2 * 17), rel=0.3)
    assert model.rvs_to_values[model["y"]].data == 4


def test_weighted_means_of_a_skewed_posterior_have_the_stated_error():
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", 4, 1, shape=3), observed=np.zeros(3, int))
    found = study(model, ["posterior_mean", lambda data: data["y"]], None, 40)
    assert set(found["replicates"]["method"].values[0]) == {"importance sampling"}
    estimate, y = found["estimate"]["rate"].values
    errors = (estimate - (y + 4) / 2) / np.sqrt((y + 4) / 4)
    assert errors.std() < 500**-0.5 and abs(errors.mean()) < 0.01


@pytest.mark.slow
def test_chains_that_agree_on_one_of_two_modes_have_not_converged():
    pytest.importorskip("nutpie")
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x", 0, 3) ** 2, observed=np.zeros(4))
    with pytest.warns(UserWarning, match="10 of 10 replicates did not converge"):
        found = study(model, "posterior_mean", {"x": 3.0}, 10)
    assert any("chains missed" in reason for reason in found["replicates"]["reason"].values[0])


def test_chains_that_have_not_converged_are_counted():
    short = {"draws": 6, "tune": 3, "chains": 4, "nuts_sampler": "pymc"}
    with pytest.warns(UserWarning, match="did not converge"):
        found = study(compiled_once(), "posterior_mean", {"p": 0.5}, 10, sample_kwargs=short)
    assert found["counts"]["unconverged"] > 5 and found["counts"]["used"] == 10


@pytest.mark.slow_except("glm_negbin")
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["glm_negbin", "ordered_logistic", "gp_marginal", "ar_observed"])
def test_map_agrees_with_find_map(name):
    model, seen = zoo.MODELS[name](), []
    options = {"progressbar": False, "compile_kwargs": {"mode": "FAST_COMPILE"}}
    start = pm.find_MAP(model=model, **options)
    at = {v.name: start[v.name] for v in model.free_RVs}
    found = study(model, ["map", lambda d: seen.append(d["y"]) or at], at, 2, draws=100)
    theirs = pm.find_MAP(model=pm.observe(model, {"y": seen[0]}), **options)
    for key in at:
        assert found["estimate"][key].values[0, 0] == pytest.approx(theirs[key], abs=5e-3)
