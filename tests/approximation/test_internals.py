"""A branch of `fit` that only a model of minutes reaches, unless its work limit is lowered."""

import pytest

from tests.approximation.helpers import fit
from tests.approximation.test_cubature import logistic


@pytest.mark.slow
@pytest.mark.parametrize("centred", [True, False])
def test_a_scale_that_may_be_zero_is_poor_with_a_few_integrals(centred, monkeypatch):
    monkeypatch.setattr("pymc_ig.core.budget.FIT_INTEGRAL_PER_DRAW_LAST_RESORT", 0)
    reason = fit(logistic(centred, scale=0.3)[0], verdict="poor")["fit"].reason
    assert "tau" in reason and "marginalize=" in reason
