"""The rounding of a number beside its error, on values that no small report shows."""

import numpy as np
import pytest

from pymc_ig.reporting.tables import number


@pytest.mark.parametrize(
    ("x", "error", "text"),
    [
        (-1020.06312, 0.0003, "−1,020.063 ± 0.001"),
        (-991.7, 20.4, "−992 ± 20"),
        (0.012345, np.nan, "0.0123"),
        (-1e-9, 0.02, "0.000 ± 0.020"),
        (np.inf, 0, "∞"),
        (np.nan, 1, "–"),
    ],
)
def test_numbers(x, error, text):
    assert number(x, error) == text
