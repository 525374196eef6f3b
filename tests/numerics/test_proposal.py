"""The mixture of Student's t, and Bennett's estimator, against SciPy and known integrals."""

import numpy as np
import pytest
from scipy import special, stats

from pymc_ig.numerics.integration.bridge import annealed_bridge
from pymc_ig.numerics.integration.gaussian import Gaussian
from pymc_ig.numerics.integration.proposal import Student, StudentMixture

COVARIANCE = np.array([[2.0, 0.6], [0.6, 0.5]])
HERE = Gaussian.of_covariance(np.zeros(2), COVARIANCE)
THERE = Gaussian.of_covariance(np.array([3.0, -1.0]), COVARIANCE / 2)
MIXTURE = StudentMixture(
    [Student(HERE, np.inf), Student(HERE, 3.0), Student(THERE, 8.0)], [0.5, 0.2, 0.3]
)


def test_the_density_is_scipys():
    u = np.random.default_rng(0).normal(0, 3, (20, 2))
    components = [
        stats.multivariate_normal(HERE.mean, COVARIANCE).logpdf(u),
        stats.multivariate_t(HERE.mean, COVARIANCE, 3).logpdf(u),
        stats.multivariate_t(THERE.mean, COVARIANCE / 2, 8).logpdf(u),
    ]
    expected = special.logsumexp(components, b=np.c_[[0.5, 0.2, 0.3]], axis=0)
    assert MIXTURE.logp(u) == pytest.approx(expected)


@pytest.mark.parametrize("stratify", [False, True])
def test_the_draws_follow_the_density(stratify):
    u = MIXTURE.sample(5000, np.random.default_rng(0), stratify)

    def cdf(x):
        here = x / np.sqrt(2)
        return 0.5 * stats.norm.cdf(here) + 0.2 * stats.t.cdf(here, 3) + 0.3 * stats.t.cdf(x - 3, 8)

    assert stats.kstest(u[:, 0], cdf).pvalue > 0.01


def test_bennetts_estimate_from_gaussian_work():
    # By Crooks' relation, work of variance 1 has means half a unit to each side of the truth.
    rng, truth = np.random.default_rng(0), np.array([-300.0, 0.0, 7.0])
    up, down = (rng.normal(truth + shift, 1, (2000, 3)) for shift in (-0.5, 0.5))
    log, _ = annealed_bridge(up, down)
    assert log == pytest.approx(truth, abs=0.06)
