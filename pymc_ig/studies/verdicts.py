"""The verdict of a study on each estimator and element: is its MSE below the bound, and why?"""

import numpy as np
from scipy.special import chdtri

from pymc_ig.core.errors import listing
from pymc_ig.studies.risk import Statistics

_FALSE_ALARMS = 0.005  # per study, divided among its comparisons (Bonferroni)


def judge(
    statistics: Statistics, bound: np.ndarray, kind: str, used: np.ndarray, failed: np.ndarray
) -> np.ndarray:
    """Return the verdicts (estimator, element). `used` and `failed` count replicates."""
    below = _below(statistics, used)
    # Bias cannot beat the Bayesian bound, and leaving out failed replicates can beat any.
    by_bias = ((failed == 0)[:, None] | np.isinf(bound)) & (kind != "bayesian")
    rules = {  # the first that applies
        "not_estimated": np.isnan(statistics["mse"]),
        "no_bound": np.isnan(bound),
        "below_by_bias": below & by_bias,
        "below": below,
    }
    return np.select(list(rules.values()), list(rules), "ok")


def _below(statistics: Statistics, used: np.ndarray) -> np.ndarray:
    """Return where the MSE is below its bound, beyond the errors of both."""
    ratio = statistics["efficiency"]
    level = _FALSE_ALARMS / max(np.sum(~np.isnan(ratio)), 1)
    with np.errstate(all="ignore"):
        # The MSE is taken as a scaled χ² with its measured error. A sample that misses the large
        # errors understates that too, so it gets no more degrees of freedom than Normal errors.
        dof = np.fmin(2 * (ratio / statistics["efficiency_mcse"]) ** 2, used[:, None])
        return np.isposinf(ratio) | (ratio * chdtri(dof, 1 - level) > dof)


def why_below(
    label: str, elements: np.ndarray, verdict: np.ndarray, bound: np.ndarray, kind: str, failed: int
) -> list[str]:
    """Return the notes that explain one estimator's verdicts "below" and "below_by_bias"."""
    below, notes = np.isin(verdict, ["below", "below_by_bias"]), []
    unbounded = below & np.isinf(bound) & (kind != "bayesian")
    below &= ~unbounded
    if unbounded.any():
        notes.append(
            f"{label}: the bound of {listing(elements[unbounded])} is infinite, so no estimator "
            "is unbiased. The MSE is finite through bias."
        )
    if below.any():
        if failed:
            cause = ", perhaps because the failed replicates are left out"
            cause += "." if kind == "bayesian" else ", or through bias."
        elif kind == "bayesian":
            cause = ", which no estimator can be. Rare large errors may be missing: add replicates."
        else:
            cause = (
                " through bias: its mean error varies with the fixed true values, even if it is "
                "zero at these. That is no contradiction, and no proof of a better estimator."
            )
        notes.append(f"{label}: the MSE of {listing(elements[below])} is below the bound{cause}")
    return notes
