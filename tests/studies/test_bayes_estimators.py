"""The projections as estimators for simulated data."""

import numpy as np
import pymc as pm
import pytest
from scipy import special

import pymc_ig as ig
from tests.studies.models import study


@pytest.mark.parametrize("projection", ["e", "m"])
@pytest.mark.parametrize("rate", [0.3, 45.0])
def test_each_data_set_gets_its_own_projection(projection, rate):
    with pm.Model() as model:
        log_rate = pm.Deterministic("log_rate", pm.math.log(pm.Gamma("rate", 2, 1)))
        pm.Deterministic("square", log_rate**2)
        pm.Poisson("y", model["rate"], observed=[5, 5, 5])
    estimators = [f"{projection}_projection", lambda data: {"rate": 1 + data["y"].sum()}]
    names = ["rate", "log_rate", "square"]
    result = study(model, estimators, {"rate": rate}, 3, var_names=names)
    assert result["counts"]["used"].values[0] == 3
    estimate = result["estimate"]
    shape = 1 + estimate["rate"].values[1]
    mean, variance = {
        "e": (np.log(shape) - 0.5 / shape, 1 / shape),
        "m": (special.digamma(shape), special.polygamma(1, shape)),
    }[projection]
    first, second = estimate["log_rate"].values[0], estimate["square"].values[0]
    assert (abs(first - mean + np.log(4)) < 0.03 * variance**0.5).all()
    assert second - first**2 == pytest.approx(variance, rel=0.05)


def test_a_study_of_a_gaussian_mean_finds_the_posterior_means_error():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x"), observed=np.zeros(3))
    estimators = ["e_projection", "m_projection", "map"]
    result = ig.mse_study(
        model, estimator=estimators, replicates=20, random_seed=0, progressbar=False
    )
    e, m, exact = ig.summary(result)["mse"]
    assert [e, m] == pytest.approx([exact, exact], rel=0.01)
