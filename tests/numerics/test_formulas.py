"""The closed forms of Fisher information, at their limits."""

import numpy as np
import pytest
from scipy import stats

from pymc_ig.numerics.formulas import fisher


@pytest.mark.parametrize(("n", "mu"), [(0.01, 2.0), (1e3, 5.0), (3e4, 40.0), (1e7, 5.0)])
def test_negative_binomial_size_towards_the_poisson_limit(n, mu):
    y = np.arange(20_000.0)
    steps = (mu - y) / ((n + y) * (n + mu))  # of the score, which then has no cancellation
    score = np.append(0, np.cumsum(steps)[:-1])
    p = stats.nbinom.pmf(y, n, n / (n + mu))
    expected = p @ (score - p @ score) ** 2
    assert fisher.negative_binomial(n, mu)[0][0] == pytest.approx(expected, rel=2e-6, abs=0)
