"""The verdict of `diagnose` on each element. An alarm needs a certain and large departure."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from pymc_ig.diagnostics.efficiency import Efficiency, Figure
from pymc_ig.numerics.integration.jackknife import BATCHES


class Limits(NamedTuple):
    """A departure raises an alarm if it exceeds both."""

    size: float  # as it was estimated
    less_error: float  # with its Monte Carlo error taken off


FALSE_ALARMS = 0.02  # per fit, divided among all its tests (Bonferroni)
NARROW = Limits(np.log(1.3), np.log(1.1))  # the log of the bound over the variance
DRIFT = Limits(0.35, 0.2)  # the mean score, which for a Gaussian is the offset in sds
STEIN = Limits(np.log(1.5), np.log(1.2))  # log −Cov(u, score), which Stein's identity makes 0
EXCESS = Limits(np.log(1.5), np.log(1.2))  # the log of the squared score over the curvature
NON_GAUSSIAN = 0.5  # the efficiency below which the shape is far from a Gaussian's


def _beyond(estimate: Figure, limits: Limits, z: float, two_sided: bool) -> np.ndarray:
    size = abs(estimate.value) if two_sided else estimate.value
    with np.errstate(invalid="ignore"):
        certain = size - z * estimate.error > limits.less_error
        return (size == np.inf) | ((size > limits.size) & certain)


def judge(
    figures: Efficiency,
    coordinates: sparse.csr_array,
    keep: np.ndarray,
    loose: np.ndarray,
    unchecked: np.ndarray,
    fit: Mapping[str, str],
) -> tuple[np.ndarray, np.ndarray]:
    """Return each element's verdict and its reason.

    `coordinates` maps elements to the coordinates that stand for them, of which `keep` are tested.
    In `loose` coordinates the bound is weak for other reasons than shape. `unchecked` says why an
    element cannot be tested, or is empty. `fit` has the attributes that `ig.fit` stored, if any.
    """
    constant = (figures.mse == 0) & (figures.bound == 0)
    unchecked = np.where(constant & (unchecked == ""), "It is constant.", unchecked)
    unchecked[~np.isfinite(figures.mse)] = "It is NaN or infinite at some draws."
    checked = unchecked == ""
    n_tests = coordinates.shape[0] + 5 * int(keep.sum())
    z = -special.stdtrit(BATCHES - 1, FALSE_ALARMS / max(n_tests, 1))

    def elements_of(flags: np.ndarray) -> np.ndarray:
        return coordinates @ (flags & keep)

    value, error = figures.log_efficiency_u
    with np.errstate(invalid="ignore"):
        far_from_gaussian = (value + 2 * error < np.log(NON_GAUSSIAN)) & ~loose
    # An element made of several coordinates must itself be far from its bound.
    own = (np.diff(coordinates.indptr) == 1) | (figures.log_efficiency.value < np.log(NON_GAUSSIAN))
    not_posterior = "These draws are not the posterior: "
    rules = [  # the first that applies
        (~checked, "unchecked", unchecked),
        (
            _beyond(figures.log_efficiency, NARROW, z, two_sided=False),
            "too_narrow",
            not_posterior + "their variance is below the least that it can have.",
        ),
        (
            elements_of(_beyond(figures.drift, DRIFT, z, two_sided=True)),
            "mismatch",
            not_posterior + "the mean score is not zero, so they are off centre.",
        ),
        (
            elements_of(_beyond(figures.log_stein, STEIN, z, two_sided=True)),
            "mismatch",
            not_posterior + "their covariance with the score is not -1, so their spread is wrong.",
        ),
        (
            elements_of(_beyond(figures.log_excess, EXCESS, z, two_sided=False)),
            "mismatch",
            not_posterior + "the squared score exceeds the curvature, so their shape is wrong.",
        ),
        (
            elements_of(far_from_gaussian) & own,
            "non_gaussian",
            "The posterior is skewed, funnel-shaped or multimodal in the sampling coordinates.",
        ),
    ]
    verdict, reason = np.full(len(own), "ok", object), np.full(len(own), "", object)
    for applies, name, why in reversed(rules):
        verdict[applies] = name
        reason[applies] = why if isinstance(why, str) else why[applies]

    if fit.get("verdict") == "poor" and not np.isin(verdict, ["too_narrow", "mismatch"]).any():
        # ig.fit has log q, and its importance weights show joint faults that no one score does.
        verdict[checked], reason[checked] = "mismatch", fit["reason"]
    known = "other parameters" if figures.one_by_one else "discrete or unchecked variables"
    weak = (coordinates @ loose) & checked
    reason[weak] += f" The bound is loose: it takes the {known} as known."
    return verdict, reason
