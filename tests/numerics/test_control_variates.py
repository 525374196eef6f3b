"""Control variates lower the variance of a mean, and add no bias."""

import numpy as np

from pymc_ig.numerics.integration.mean import BatchMean


def test_controls_leave_no_bias():
    rng, means = np.random.default_rng(0), []
    for _ in range(300):
        x, tally = rng.exponential(size=(40, 1)), BatchMean()
        tally.add(x**2, x - 1)
        means.append(tally.value[0])
    assert np.std(means) < 0.7 * np.sqrt(20 / 40)
    assert abs(np.mean(means) - 2) < 3 * np.std(means) / np.sqrt(300)
