"""The quick calls on every model. `benchmarks/support.py` runs all of them, with fuller checks."""

import numpy as np
import pytest

import pymc_ig as ig
from tests import peers
from tests.breadth.models import MODELS


@pytest.mark.slow_except(
    "bradley_terry", "mrp", "bambi_spline", "frailty", "occupancy", "stochastic_volatility"
)
@pytest.mark.parametrize("name", MODELS)
def test_quick_calls(name):
    case = MODELS[name]()
    model, roles = case.pymc, {"potentials": case.potentials}
    point, at = peers.some_point(model)
    if name == "extremes":  # where all its data are possible
        return_to = {"mu": 3.9, "sigma_log__": np.log(0.3), "trend": 0.0}
        point |= {key: np.array(x) for key, x in return_to.items()}
        at |= {"mu": 3.9, "sigma": 0.3, "trend": 0.0}

    observed = ig.observed_information(model, at, space="unconstrained", **roles).matrix
    logp, u = peers.flat_function(model, model.observedlogp, point)
    directions = np.random.default_rng(0).normal(size=(3, len(u))) / np.sqrt(len(u))
    expected = -peers.hessian(lambda t: logp(u + t @ directions), np.zeros(3))
    found = directions @ observed @ directions.T
    np.testing.assert_allclose(found, expected, atol=1e-4 * abs(expected).max())

    fisher = ig.fisher_information(case.model, case.at, random_seed=0, **roles)
    bound = fisher.crb().summary()["variance"]
    assert (bound > 0).all()
    assert set(bound.index[np.isinf(bound)]) == set(fisher.identifiability().unidentified)
    assert 0 < ig.hierarchy(case.model, case.at, **roles).effective_parameters < len(fisher.labels)
    assert set(bound.index) <= set(ig.factor_graph(case.model, elements=True).labels)
