"""The jackknife: standard errors of any function of a mean, from independent batches."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

BATCHES = 20  # enough to know a standard error to a sixth, and each costs one more solve


def whole_batches(n: float) -> int:
    """Round a number of draws up, so that the batches are equal."""
    return int(-(-n // BATCHES) * BATCHES)


def leave_one_out(batch_means: Sequence[Any]) -> Iterator[Any]:
    """Yield the mean without each batch in turn. The batches must be of about equal size."""
    total, n = sum(batch_means[1:], batch_means[0]), len(batch_means)
    return ((total - one) / (n - 1) for one in batch_means)


def standard_error(left_out: np.ndarray) -> np.ndarray:
    """Return the standard error of a statistic from its leave-one-out values, along axis 0."""
    with np.errstate(invalid="ignore"):
        return np.sqrt((len(left_out) - 1) * left_out.var(axis=0))
