"""The effects that `fit` starts from; its result names only those that it ends with."""

import pytest

from pymc_ig.model.cache import read
from pymc_ig.model.structure.effects import suggested_latents
from tests.multilevel.test_effects import CASES


@pytest.mark.parametrize(("build", "form", "effects"), CASES)
def test_fit_takes_the_effects_that_the_other_calls_name(build, form, effects):
    model, _ = build(form)
    # With Normal data, `fit` also takes the coefficients that are jointly Gaussian with them.
    coefficients = {"mu", "b"}.difference(effects)
    assert set(suggested_latents(read(model))) - coefficients == set(effects)
