"""Verdicts on PyMC's own fits."""

import numpy as np
import pymc as pm
import pytensor
import pytest

import pymc_ig as ig
from tests.approximation import posteriors

ALARMS = ["too_narrow", "mismatch"]


def verdicts(idata, model):
    return ig.summary(ig.diagnose(idata, model))["verdict"]


def converged(model, method):
    """Run ADVI with a falling learning rate, and return draws."""
    rate = pytensor.shared(0.02)

    def decay(approx, losses, step):
        rate.set_value(0.02 * 0.5 ** (step // 6000))

    optimiser = pm.adam(learning_rate=rate)
    with model:
        fit = pm.fit(
            48_000,
            method,
            random_seed=0,
            obj_optimizer=optimiser,
            callbacks=[decay],
            progressbar=False,
        )
        return fit.sample(4000, random_seed=0)


@pytest.mark.slow
def test_mean_field_advi_on_an_autoregression():
    model = posteriors.autoregression()
    found = verdicts(converged(model, "advi"), model)
    assert set(found[found.index.str.startswith("beta")]) == {"too_narrow"}
    with model:
        early = pm.fit(2000, random_seed=0, progressbar=False).sample(1000, random_seed=0)
    assert "ok" not in set(verdicts(early, model))


@pytest.mark.slow
def test_a_full_rank_fit_of_the_centred_eight_schools_is_a_mismatch():
    with pm.Model() as model:
        theta = pm.Normal("theta", pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5), shape=8)
        sigma = [15, 10, 16, 11, 9, 11, 10, 18]
        pm.Normal("y", theta, sigma, observed=[28, 8, -3, 7, -1, 1, 18, 12])
    idata = converged(model, "fullrank_advi")
    assert verdicts(idata, model)["tau"] == "mismatch"


@pytest.mark.slow
def test_good_fits_of_a_regression_are_ok():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 1)) + rng.normal(size=(200, 4))
    with pm.Model() as model:
        mean = X @ pm.Normal("b", 0, 5, shape=4)
        pm.Normal("y", mean, pm.HalfNormal("s", 2), observed=X[:, 0] + rng.normal(size=200))
    assert set(verdicts(converged(model, "fullrank_advi"), model)) == {"ok"}
    for sampler in ("pymc", "nutpie"):
        idata = pm.sample(
            model=model, chains=2, cores=1, nuts_sampler=sampler, random_seed=0, progressbar=False
        )
        assert set(verdicts(idata, model)) == {"ok"}
