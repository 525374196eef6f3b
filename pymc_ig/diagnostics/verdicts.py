"""Turn figures into verdicts. An alarm needs a departure that is both certain and large."""

import numpy as np
from scipy import sparse, special

from pymc_ig.diagnostics.efficiency import Efficiency, Figure
from pymc_ig.numerics.integration.jackknife import BATCHES

FALSE_ALARMS = 0.02  # per fit, shared among all its tests

# (size that matters, size that must remain after the error is taken off)
NARROW = np.log(1.3), np.log(1.1)
DRIFT = 0.35, 0.2
STEIN = np.log(1.5), np.log(1.2)
EXCESS = np.log(1.5), np.log(1.2)
NON_GAUSSIAN = 0.5


def _beyond(estimate: Figure, limits: tuple[float, float], z: float, both: bool) -> np.ndarray:
    size = abs(estimate.value) if both else estimate.value
    with np.errstate(invalid="ignore"):
        return (size == np.inf) | ((size > limits[0]) & (size - z * estimate.error > limits[1]))


def judge(
    figures: Efficiency,
    coordinates: sparse.csr_array,
    keep: np.ndarray,
    loose: np.ndarray,
    unchecked: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each element's verdict and its reason.

    `coordinates` maps elements to the coordinates that stand for them. In `loose` coordinates the
    bound is weak for other reasons than shape. `unchecked` holds reasons, empty where none.
    """
    n_tests = coordinates.shape[0] + 5 * int(keep.sum())
    z = -special.stdtrit(BATCHES - 1, FALSE_ALARMS / max(n_tests, 1))

    def reach(flags: np.ndarray) -> np.ndarray:
        return coordinates @ (flags & keep)

    value, error = figures.log_efficiency_u
    with np.errstate(invalid="ignore"):
        far_from_gaussian = (value + 2 * error < np.log(NON_GAUSSIAN)) & ~loose
    # An element made of several coordinates must itself be far from its bound.
    own = (np.diff(coordinates.indptr) == 1) | (figures.log_efficiency.value < np.log(NON_GAUSSIAN))
    not_posterior = "These draws are not the posterior: "
    rules = [
        (unchecked != "", "unchecked", unchecked),
        (
            _beyond(figures.log_efficiency, NARROW, z, both=False),
            "too_narrow",
            not_posterior + "their variance is below the least that it can have.",
        ),
        (
            reach(_beyond(figures.drift, DRIFT, z, both=True)),
            "mismatch",
            not_posterior + "the mean score is not zero, so they are off centre.",
        ),
        (
            reach(_beyond(figures.log_stein, STEIN, z, both=True)),
            "mismatch",
            not_posterior + "their covariance with the score is not -1, so their spread is wrong.",
        ),
        (
            reach(_beyond(figures.log_excess, EXCESS, z, both=False)),
            "mismatch",
            not_posterior + "the squared score exceeds the curvature, so their shape is wrong.",
        ),
        (
            reach(far_from_gaussian) & own,
            "non_gaussian",
            "The posterior is skewed, funnel-shaped or multimodal in the sampling coordinates.",
        ),
    ]
    verdict, reason = np.full(len(own), "ok", object), np.full(len(own), "", object)
    for applies, name, why in reversed(rules):
        verdict[applies] = name
        reason[applies] = why if isinstance(why, str) else why[applies]
    return verdict, reason
