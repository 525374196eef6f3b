"""Bias, variance and MSE with their Monte Carlo errors, and how they stand to a bound."""

import numpy as np
from scipy.special import chdtri

STATISTICS = ("bias", "variance", "mse", "efficiency")
_FALSE_ALARMS = 0.005  # shared among the comparisons


def risk(errors: np.ndarray, bound: np.ndarray, bound_mcse: np.ndarray) -> dict[str, np.ndarray]:
    """Return each statistic and its `_mcse`, from errors (replicate, element)."""
    n = len(errors)
    if n < 2:
        return {s + end: np.full(bound.shape, np.nan) for s in STATISTICS for end in ("", "_mcse")}
    found = {}
    with np.errstate(all="ignore"):
        spread = (errors - errors.mean(axis=0)) ** 2 * (n / (n - 1))
        for name, terms in (("bias", errors), ("variance", spread), ("mse", errors**2)):
            found[name] = terms.mean(axis=0)
            found[f"{name}_mcse"] = terms.std(axis=0, ddof=1) / np.sqrt(n)
        ratio = bound / found["mse"]
        error = np.hypot(bound_mcse, ratio * found["mse_mcse"]) / found["mse"]
    return found | {"efficiency": ratio, "efficiency_mcse": np.where(np.isinf(ratio), 0, error)}


def below(found: dict[str, np.ndarray], used: np.ndarray) -> np.ndarray:
    """Return where the MSE (estimator, element) is below its bound, beyond the errors of both."""
    ratio = found["efficiency"]
    level = _FALSE_ALARMS / max(np.sum(~np.isnan(ratio)), 1)
    with np.errstate(all="ignore"):
        # The MSE is taken as a scaled χ² with its measured error. A sample that misses the large
        # errors understates that too, so it gets no more degrees of freedom than Normal errors.
        dof = np.fmin(2 * (ratio / found["efficiency_mcse"]) ** 2, used[:, None])
        return np.isposinf(ratio) | (ratio * chdtri(dof, 1 - level) > dof)


def dominated(errors: np.ndarray) -> np.ndarray:
    """Return where one replicate of many makes half the MSE, whose error is then unreliable."""
    if len(errors) < 50:
        return np.zeros(errors.shape[1], bool)
    with np.errstate(over="ignore"):
        return 2 * (errors**2).max(axis=0) > (errors**2).sum(axis=0)
