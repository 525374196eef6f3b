"""Writing a model another way changes each answer only as the mathematics says."""

import numpy as np
import pytest

from tests.invariance.answers import ANSWERS, assert_same, data, regression

pytestmark = [pytest.mark.parametrize("name", ANSWERS), pytest.mark.parametrize("seed", [0, 1])]


@pytest.mark.slow_except("fisher-*", "marginal-0", "bayesian-0", "mle-0", "fit-0")
def test_reordered_variables_and_rows(name, seed):
    group, x, y = data(seed)
    rows = np.random.default_rng(seed).permutation(len(y))
    assert_same(name, seed, regression(group[rows], x[rows], y[rows], backwards=True))


@pytest.mark.slow_except("1e-06-*-0")
@pytest.mark.parametrize("unit", [1e-6, 1e7])
def test_rescaled_units(name, seed, unit):
    assert_same(name, seed, regression(*data(seed), unit), unit)


@pytest.mark.slow_except("non-centred-*-0")
@pytest.mark.parametrize("form", ["non-centred", "log"])
def test_reparameterised(name, seed, form):
    assert_same(name, seed, regression(*data(seed), form=form))
