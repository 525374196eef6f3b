"""Bad input, and marginal likelihoods that have no information."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import pymc_ig as ig


@pytest.fixture(scope="module")
def model():
    with pm.Model(coords={"g": list("abc")}) as model:
        z, tau = pm.Normal("z", dims="g"), pm.HalfNormal("tau")
        pm.Normal("y", pm.Deterministic("a", tau * z), observed=[1.0, 2, 0])
        pm.Deterministic("variance", tau**2)
    return model


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"marginalize": ["zz"]}, "Did you mean 'z'"),
        ({"marginalize": ["a"]}, "Deterministic"),
        ({"marginalize": ["y"]}, "observed"),
        ({"marginalize": ["z", "tau"]}, "leaves no continuous variable"),
        ({"marginalize": "z", "at": {}}, "no value for 'tau'"),
        ({"marginalize": "z", "at": {"tau": -1}}, "outside the support"),
        ({"marginalize": "z", "method": "laplase"}, "Did you mean 'laplace'"),
        ({"marginalize": "z", "method": "loopy"}, "does not fit"),
        ({"method": "laplace"}, "needs marginalize"),
    ],
)
def test_bad_arguments(model, arguments, message):
    for call in (ig.fisher_information, ig.observed_information):
        with pytest.raises(ValueError, match=message):
            call(model, **{"at": {"tau": 1.0}} | arguments)


def test_names_and_values_of_the_latents(model):
    info = ig.fisher_information(model, {"tau": 1.0, "z": 5.0}, [model["z"]])
    assert info.crb("variance").variance["variance"] == pytest.approx(8 / 3)
    with pytest.raises(ig.NotDefinedError, match="latent_marginals"):
        info.crb("a")
    assert ig.latent_marginals(model, {"tau": 1.0})["mean"]["z"].sel(g="b") == pytest.approx(1.0)


def test_an_integral_that_diverges():
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("z", shape=2).sum(), pm.HalfNormal("s"), observed=[1.0, 2.0])
    for call in (ig.observed_information, ig.fisher_information):
        with pytest.raises(ig.NotDefinedError, match="flat prior"):
            call(model, {"s": 1.0}, "z")


def test_impossible_data():
    with pm.Model() as model:
        pm.Binomial("y", pm.DiscreteUniform("n", 0, 3), 0.5, observed=7)
    with pytest.raises(ig.NotDefinedError, match="impossible"):
        ig.latent_marginals(model)


def test_a_jump_that_moves_with_a_parameter():
    with pm.Model() as model:
        x = pm.Normal("mu") + pm.Normal("z", shape=4)
        pm.Normal("y", x + pt.switch(x > 0, 1.0, 0.0), observed=np.ones(4))
    with pytest.raises(ig.NotDefinedError, match="jumps"):
        ig.observed_information(model, {"mu": 0.2}, "z", random_seed=0)


def test_a_corner_has_expected_information_only():
    with pm.Model() as model:
        pm.Normal("y", pm.Laplace("z", pm.Normal("mu"), 1, shape=2), observed=[0.3, 1.0])
    with pytest.raises(ig.NotDefinedError, match="corner"):
        ig.observed_information(model, {"mu": 0.2}, "z", random_seed=0)
    info = ig.fisher_information(model, {"mu": 0.2}, "z", draws=400, random_seed=0)
    assert 2 / 3 * 0.85 < info.matrix[0, 0] < 1  # between those of a Normal and of the noise


def test_chains_that_do_not_mix():
    with pm.Model() as model:
        z = pm.Normal("z", 0.01, shape=6)
        pm.Normal("y", z.sum() ** 2, 0.5, observed=9.0)
    with pytest.raises(ig.NotDefinedError, match="do not agree"):
        ig.latent_marginals(model, random_seed=0)


def test_latents_that_put_a_parameter_out_of_range():
    with pm.Model() as model:
        pm.Bernoulli("y", pm.Normal("p", 0.8, 0.3, shape=2), observed=[1, 1])
    with pytest.raises(ig.NotDefinedError, match="outside its range"):
        ig.latent_marginals(model, random_seed=0)


def test_information_that_cancels_is_refused_and_not_taken_for_zero():
    with pm.Model() as model:
        u = pm.Normal("u", pm.Normal("mu"), pm.LogNormal("tau"), shape=5)
        pm.Normal("y", u, observed=np.random.default_rng(0).normal(size=(3, 5)))
    found = ig.observed_information(model, {"mu": 0, "tau": 1e-4}, "u")
    assert found.matrix[0, 0] == pytest.approx(15)
    with pytest.raises(ig.NotDefinedError, match="lost in rounding"):
        ig.observed_information(model, {"mu": 0, "tau": 1e-7}, "u")
