"""Variables that are made one by one in a loop give the answers of one vector."""

import numpy as np
import pymc as pm
import pytest

import pymc_ig as ig

N = 40
DATA = np.random.default_rng(0).normal(size=(N, 3)) + np.linspace(-2, 2, N)[:, None]
TOP = {"mu": 0.2, "tau": 1.3, "sigma": 0.9}
Z = np.cos(np.arange(N))


def top():
    return pm.Normal("mu"), pm.Gamma("tau", 9, 9), pm.Gamma("sigma", 9, 9)


@pytest.fixture(scope="module")
def pair():
    with pm.Model() as looped:
        mu, tau, sigma = top()
        for i in range(N):
            effect = pm.Deterministic(f"a{i}", mu + tau * pm.Normal(f"z{i}"))
            pm.Normal(f"y{i}", effect, sigma, observed=DATA[i])
    with pm.Model() as vector:
        mu, tau, sigma = top()
        pm.Normal("y", (mu + tau * pm.Normal("z", shape=N))[:, None], sigma, observed=DATA)
    return (looped, TOP | {f"z{i}": Z[i] for i in range(N)}), (vector, TOP | {"z": Z})


@pytest.mark.parametrize("call", [ig.fisher_information, ig.observed_information])
def test_information(pair, call):
    looped, vector = (call(*one).matrix.toarray() for one in pair)
    np.testing.assert_allclose(looped, vector, atol=1e-10)


def test_hierarchy(pair):
    looped, vector = (ig.hierarchy(*one) for one in pair)
    assert list(looped.levels.index) == [f"a{i}" for i in range(N)]
    assert looped.effective_parameters == pytest.approx(vector.effective_parameters)
    np.testing.assert_allclose(looped.groups["data_share"], vector.groups["data_share"])


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
def test_the_two_parts_of_an_imputed_variable_stay_together():
    with pm.Model() as model:
        means = [pm.Normal(f"m{i}") for i in range(31)]  # the parts are the 32nd and 33rd
        pm.MvNormal("y", means[0] * np.ones(3), 2 * np.eye(3), observed=[1.0, np.nan, 2.0])
    at = {v.name: 0.0 for v in means}
    assert ig.fisher_information(model, at).matrix[0, 0] == pytest.approx(1)
