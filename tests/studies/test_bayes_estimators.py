"""The projections as estimators for simulated data."""

import numpy as np
import pymc as pm
import pytest
from scipy import special

import pymc_ig as ig
from pymc_ig.model.cache import read
from pymc_ig.model.density.refit import refit
from pymc_ig.studies.estimators.bayes import projected_draws


@pytest.mark.parametrize("projection", ["e", "m"])
@pytest.mark.parametrize("counts", [[0, 1, 0], [40, 50, 45]])
def test_each_data_set_gets_its_own_projection(projection, counts):
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", 2, 1), observed=[5, 5, 5])
    density, rng = refit(read(model), ("rate",), (), True), np.random.default_rng(0)
    draws, trouble = projected_draws(density, {"y": np.array(counts)}, np.zeros(1), projection, rng)
    shape = 2 + sum(counts)
    mean, variance = {
        "e": (np.log(shape) - 0.5 / shape, 1 / shape),
        "m": (special.digamma(shape), special.polygamma(1, shape)),
    }[projection]
    assert not trouble
    assert draws.mean() == pytest.approx(mean - np.log(4), abs=0.03 * variance**0.5)
    assert draws.var() == pytest.approx(variance, rel=0.05)


def test_a_study_of_a_gaussian_mean_finds_the_posterior_means_error():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x"), observed=np.zeros(3))
    estimators = ["e_projection", "m_projection", "map"]
    study = ig.mse_study(
        model, estimator=estimators, replicates=20, random_seed=0, progressbar=False
    )
    e, m, exact = ig.summary(study)["mse"]
    assert [e, m] == pytest.approx([exact, exact], rel=0.01)
