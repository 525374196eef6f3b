"""Fallbacks that need an injected fault, and the search for a sample size on made-up curves."""

from itertools import count

import numpy as np
import pymc as pm
import pytest

from pymc_ig.model.sampling import nuts
from pymc_ig.studies.estimators import bayes
from pymc_ig.studies.sample_size import bracket, error_of_n, rises, search
from tests.studies.models import beta_binomial, study
from tests.studies.test_estimators import compiled_once, successes


@pytest.mark.parametrize("shape", ["mirrored", "slab", "funnel"])
def test_a_posterior_that_one_mode_does_not_describe_goes_to_nuts(shape, monkeypatch):
    monkeypatch.setitem(nuts.SAMPLERS, "nutpie", lambda density: 1 / 0)
    monkeypatch.setitem(nuts.SAMPLERS, "pymc", lambda density: 1 / 0)
    with pm.Model() as model:
        if shape == "mirrored":
            mean, at = pm.Normal("x", 0, 3) ** 2, {"x": 3.0}
        elif shape == "slab":
            mean, at = pm.NormalMixture("x", [0.7, 0.3], 0, [1e-3, 0.02]), {"x": 0.0}
        else:
            mean, at = pm.Normal("x", 0, pm.HalfNormal("tau"), shape=4), {"x": 0.0, "tau": 1.0}
        pm.Normal("y", mean, observed=np.zeros(4))
    with pytest.raises(RuntimeError, match="could not be compiled"):
        study(model, "posterior_mean", at, 4)


@pytest.mark.slow
def test_one_replicate_falls_back_alone(monkeypatch):
    real, calls = bayes.weighted_draws, count()
    failing = lambda *args: None if next(calls) == 6 else real(*args)  # noqa: E731
    monkeypatch.setattr(bayes, "weighted_draws", failing)
    found = study(compiled_once(), ["posterior_mean", successes], {"p": 0.6}, 10)
    assert (found["replicates"]["method"].values[0] == "NUTS").nonzero()[0].tolist() == [2]
    estimate, y = found["estimate"]["p"].values
    assert estimate == pytest.approx((y + 3) / 16, abs=0.025)


def test_a_failure_to_compile_stops_the_study(monkeypatch):
    monkeypatch.setitem(nuts.SAMPLERS, "pymc", lambda density: 1 / 0)
    with pytest.raises(RuntimeError, match="could not be compiled"):
        study(beta_binomial(), "posterior_mean", sample_kwargs={"nuts_sampler": "pymc"})


def test_the_search_agrees_with_trying_every_n():
    rng, n = np.random.default_rng(0), np.arange(1, 5001)
    for _ in range(300):
        step, power, prior = rng.choice([1, 7, 100]), rng.uniform(0.3, 3), rng.choice([0, 50])
        with np.errstate(divide="ignore"):
            ratio = 1 / (prior + (n // step) ** power) + rng.choice([0, 0.01])
        ratio /= rng.choice(ratio[np.isfinite(ratio)]) * rng.uniform(0.9, 1.1)
        seen = {}
        search(lambda m, ratio=ratio: (ratio[m - 1], 0.0), seen, 1, 5000)
        assert bracket(seen)[1] == (np.argmax(ratio <= 1) + 1 if ratio[-1] <= 1 else None)
        assert len(seen) < 45 and not rises(seen)
    assert rises({10: (2.0, 0.0), 20: (2.5, 0.0)})


def test_the_error_of_n_is_calibrated():
    found = []
    for noise in np.random.default_rng(0).normal(1, 0.03, 200):
        seen = {}
        search(lambda n, c=noise: (c * (900 / n) ** 0.5, 0.03 * (900 / n) ** 0.5), seen, 1, 10**5)
        found.append((n := bracket(seen)[1], error_of_n(seen, n)))
    n, error = np.transpose(found)
    assert n.std() == pytest.approx(error.mean(), rel=0.2) and abs(n.mean() - 900) < 20
