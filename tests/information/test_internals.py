"""Closed forms against the general path, which needs their registry to be switched off."""

import numpy as np
import pymc as pm
import pytest

import pymc_ig as ig
from pymc_ig.model.distributions import registry
from tests.information.test_closed_forms import CASES, assert_close, information, multivariate


@pytest.mark.parametrize(("distribution", "value", "at"), CASES)
def test_closed_form_equals_general_path(distribution, value, at, monkeypatch):
    closed = information(distribution, value, at)
    monkeypatch.setattr(registry, "closed_forms", lambda rv, value: None)
    general = information(distribution, value, at)
    assert not closed.notes
    assert "quadrature" in general.notes[-1]
    assert_close(general.matrix.toarray(), closed.matrix.toarray(), 2e-6)


@pytest.mark.parametrize("kind", ["categorical", "multinomial", "dirichlet", "mvnormal"])
def test_multivariate_closed_form_equals_general_path(kind, monkeypatch):
    closed = ig.fisher_information(*multivariate(kind))
    monkeypatch.setattr(registry, "closed_forms", lambda rv, value: None)
    general = ig.fisher_information(*multivariate(kind), draws=40_000, random_seed=1)
    assert not closed.notes
    assert general.notes
    gap = abs(general.matrix - closed.matrix).toarray()
    assert np.all(gap <= 5 * general.mcse.toarray() + 1e-8)
    assert general.mcse.max() < 0.03 * closed.matrix.max()


def test_registered_form_is_used_and_checked(monkeypatch):
    monkeypatch.setattr(registry, "REGISTERED", {})
    at = {"mu": [1.0, 2.0], "beta": [2.0, 0.5]}
    general = information(pm.Gumbel, 1.0, at)
    c = 1 - np.euler_gamma

    def gumbel(mu, beta):
        return [[1 / beta**2, -c / beta**2], [-c / beta**2, (c**2 + np.pi**2 / 6) / beta**2]]

    ig.register_information(pm.Gumbel, gumbel)
    closed = information(pm.Gumbel, 1.0, at)
    assert not closed.notes
    assert_close(closed.matrix.toarray(), general.matrix.toarray(), 1e-6)
    ig.register_information(pm.Gumbel, lambda mu, beta: [[1.0]])
    with pytest.raises(ValueError, match="'y' must be 2 × 2"):
        information(pm.Gumbel, 1.0, at)
    with pytest.raises(TypeError, match="distribution class"):
        ig.register_information("Gumbel", gumbel)


def test_registering_one_custom_variable_leaves_others_alone(monkeypatch):
    monkeypatch.setattr(registry, "REGISTERED", {})
    with pm.Model() as model:
        t = pm.Flat("t")
        y = pm.CustomDist("y", t, logp=lambda y, t: -0.5 * (y - t) ** 2, observed=[0.3])
        pm.CustomDist("w", t, logp=lambda y, t: -0.5 * (y - t) ** 2, observed=[0.3])
    assert ig.fisher_information(model, {"t": 0}).matrix[0, 0] == pytest.approx(2)
    ig.register_information(y, lambda t: [[10.0]])
    assert ig.fisher_information(model, {"t": 0}).matrix[0, 0] == pytest.approx(11)


@pytest.mark.parametrize("distribution, right", [(pm.Poisson, 2), (pm.Bernoulli, 4)])
def test_a_built_in_form_is_never_replaced(distribution, right, monkeypatch):
    monkeypatch.setattr(registry, "REGISTERED", {})
    ig.register_information(distribution, lambda p: [[7.0]])
    with pm.Model() as model:
        distribution("y", pm.Uniform("p"), observed=[1])
    assert ig.fisher_information(model, {"p": 0.5}).matrix[0, 0] == pytest.approx(right)
