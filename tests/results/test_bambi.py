"""Bambi's `predict` takes the result of `ig.fit`, and results of Bambi models pickle."""

import pickle

import numpy as np
import pandas as pd
import pytensor
import pytest
from scipy import special

import pymc_ig as ig

bmb = pytest.importorskip("bambi")
pytestmark = pytest.mark.filterwarnings("ignore::pymc_ig.PoorFitWarning")
QUIET = {"random_seed": 0, "progressbar": False}


def fitted(formula, data, family):
    model = bmb.Model(formula, data, family=family)
    model.build()
    return model, ig.fit(model, **QUIET)


@pytest.mark.slow_except("sratio")
@pytest.mark.parametrize("family", ["cumulative", "sratio"])
def test_ordinal_predictions(family):
    rng, cuts = np.random.default_rng(0), [-1.5, 0, 1.5]
    x = rng.normal(size=200)
    y = pd.Categorical(np.digitize(x + rng.logistic(size=200), cuts) + 1, ordered=True)
    model, result = fitted("y ~ 0 + x", pd.DataFrame({"x": x, "y": y}), family)
    new = np.array([-2.0, 0.0, 2.0])
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        model.predict(result, data=pd.DataFrame({"x": new}), kind="response", random_seed=0)
    means = result["posterior_predictive"]["y"].mean(("chain", "draw"))
    np.testing.assert_allclose(means, special.expit(new[:, None] - cuts).sum(1), atol=0.2)
    np.testing.assert_allclose(result["posterior"]["p"].values.sum(-1), 1)


@pytest.mark.slow
@pytest.mark.parametrize("groups", ["ab", "abcd"])  # two groups give square effects
def test_group_effects_of_a_categorical_response(groups):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"y": rng.choice(list("pqr"), 60), "g": rng.choice(list(groups), 60)})
    data["x"] = rng.normal(3, size=60)
    model, result = fitted("y ~ x + (1|g)", data, "categorical")
    predicted = model.predict(result, inplace=False)
    np.testing.assert_allclose(predicted["posterior"]["p"], result["posterior"]["p"])
    assert (ig.summary(ig.diagnose(result, model))["posterior_mse"] > 0).all()
    with pytest.raises(ValueError, match="Pass the Bambi model itself"):
        ig.diagnose(result, model.backend.model)


def test_kernel_of_a_bambi_model_pickles():
    x, y = np.random.default_rng(0).normal(3, size=(2, 20))
    model = bmb.Model("y ~ x", pd.DataFrame({"x": x, "y": y}))
    model.build()
    kernel = ig.FisherKernel(model, {"Intercept": 0, "x": 0, "sigma": 1})
    twin = pickle.loads(pickle.dumps(kernel)).set_params(at={"Intercept": 1, "x": 0, "sigma": 1})
    scores = pd.DataFrame(twin.scores(), columns=twin.labels)
    np.testing.assert_allclose(scores[["Intercept", "x"]], np.c_[y - 1, x * (y - 1)])
