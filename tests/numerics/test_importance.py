"""Pareto-smoothed importance sampling, against ArviZ and known tails."""

import numpy as np
import pytest
from scipy import stats

from pymc_ig.numerics.integration.bridge import Ratios, importance
from pymc_ig.numerics.integration.importance import smooth
from pymc_ig.numerics.integration.pareto import pareto_shape


@pytest.mark.parametrize("spread", [0.3, 1.0, 2.0])
def test_smoothing_agrees_with_arviz(spread):
    from arviz_stats.base import array_stats

    log_ratios = spread * np.random.default_rng(0).normal(size=4000)
    (weights, k), (theirs, their_k) = smooth(log_ratios), array_stats.psislw(-log_ratios)
    assert k == pytest.approx(their_k, abs=1e-9)
    np.testing.assert_allclose(weights, np.exp(theirs), rtol=1e-9)


@pytest.mark.parametrize("k", [0.0, 0.5, 1.0, 2.0])
def test_pareto_shape(k):
    draws = stats.genpareto(k).rvs((50, 4000), random_state=0)
    assert pareto_shape(draws).mean() == pytest.approx(k, abs=0.07)
    assert not pareto_shape(np.ones((2, 4000))).any()


def test_heavy_tailed_weights_are_unreliable():
    log = np.random.default_rng(0).exponential(size=4000)
    assert not importance(Ratios(log * 0.9, np.zeros((4000, 0)))).mcse_holds
    assert importance(Ratios(log * 0.2, np.zeros((4000, 0)))).mcse_holds
