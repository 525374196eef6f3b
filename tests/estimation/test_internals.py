"""A fallback of the search that small models reach only when a fault is injected."""

import sys

import pytest

from tests.estimation.test_mle import assert_a_vanishing_scale_is_found


@pytest.mark.slow
def test_a_sampled_field_whose_scale_vanishes(monkeypatch):
    monkeypatch.setattr(sys.modules["pymc_ig.latent.marginal"], "agrees", lambda *_: False)
    assert_a_vanishing_scale_is_found(sampled=True)
