"""Effective sample size and R̂ against ArviZ's."""

import numpy as np
import pytest
from arviz_stats.base import array_stats
from numpy.testing import assert_allclose
from scipy.signal import lfilter

from pymc_ig.numerics.integration.chain_diagnostics import effective_size, split_rhat


@pytest.mark.parametrize("shape", [(1, 500), (4, 201), (2, 30)])
def test_they_are_arvizs(shape):
    noise = np.random.default_rng(0).normal(size=(5, *shape))
    slopes = [-0.6, 0, 0.5, 0.9, 0.999]
    chains = np.array([lfilter([1], [1, -r], x) for r, x in zip(slopes, noise, strict=True)])
    assert_allclose(effective_size(chains), array_stats.ess(chains, method="mean"), rtol=0.01)
    if shape[0] > 1:
        assert_allclose(split_rhat(chains), array_stats.rhat(chains, method="split"))


def test_a_constant_has_all_its_draws_and_no_rhat():
    assert effective_size(np.full((2, 50), 0.1)) == 100
    assert np.isnan(split_rhat(np.full((2, 50), 0.1)))
