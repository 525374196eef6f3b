"""An estimator's bias, variance, MSE and efficiency, with their Monte Carlo errors."""

import numpy as np

STATISTICS = ("bias", "variance", "mse", "efficiency")
_MANY_REPLICATES = 50  # among fewer, one may well make half the MSE of Normal errors

Statistics = dict[str, np.ndarray]  # each of STATISTICS, and each with the ending "_mcse"


def risk(errors: np.ndarray, bound: np.ndarray, bound_mcse: np.ndarray) -> Statistics:
    """Return the statistics of each element, from errors (replicate, element)."""
    n = len(errors)
    if n < 2:
        return {s + end: np.full(bound.shape, np.nan) for s in STATISTICS for end in ("", "_mcse")}
    means = {}
    with np.errstate(all="ignore"):
        spread = (errors - errors.mean(axis=0)) ** 2 * (n / (n - 1))
        for name, terms in (("bias", errors), ("variance", spread), ("mse", errors**2)):
            means[name] = terms.mean(axis=0)
            means[f"{name}_mcse"] = terms.std(axis=0, ddof=1) / np.sqrt(n)
        ratio = bound / means["mse"]
        error = np.hypot(bound_mcse, ratio * means["mse_mcse"]) / means["mse"]
    return means | {"efficiency": ratio, "efficiency_mcse": np.where(np.isinf(ratio), 0, error)}


def dominated(errors: np.ndarray) -> np.ndarray:
    """Return where one replicate of many makes half the MSE, whose error is then unreliable."""
    if len(errors) < _MANY_REPLICATES:
        return np.zeros(errors.shape[1], bool)
    with np.errstate(over="ignore"):
        return 2 * (errors**2).max(axis=0) > (errors**2).sum(axis=0)
