"""Starting points, single simulations and inner coordinates, which no call returns."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import pymc_ig as ig
from pymc_ig.engine.derivatives.jacobian import Jacobian
from pymc_ig.engine.program import evaluate
from pymc_ig.model import zero_sum
from pymc_ig.model.cache import read
from pymc_ig.model.sampling.start import initial_values
from pymc_ig.model.simulate import Simulator
from pymc_ig.model.structure.effects import suggested_latents
from pymc_ig.numerics.formulas import fisher
from tests import peers
from tests.invariance.test_zero_sum import CALLS, K, hierarchy


def test_the_initial_point_is_pymcs():
    with pm.Model(coords={"k": "abc"}) as model:
        top = pm.Gamma("top", 3, pm.Data("rate", 2.0))
        pm.Uniform("u", 0, top, initval=0.2)
        pm.Dirichlet("p", [1, 2, 3], dims="k")
        pm.Poisson("n", 5 * top)
    ours = initial_values(model, read(model))
    for name, value in model.initial_point().items():
        np.testing.assert_allclose(ours[name], value)


def test_draws_out_of_range_are_marked_and_never_drawn_again():
    with pm.Model() as model:
        pm.Normal("y", 0, pm.Normal("s", 2.5), observed=np.zeros(2))
    one, (s, _) = simulator(model), (v.x for v in read(model).free + read(model).observed)
    refused = 0
    for seed in range(40):
        found, lost = one.attempt({}, 100, np.random.default_rng(seed))
        assert np.array_equal(lost, found[s] < 0)
        if lost.any():
            refused += 1
            with pytest.raises(ig.NotDefinedError, match="in range"):
                one({}, 100, np.random.default_rng(seed))
    assert 8 < refused < 30  # 46% of the batches


def simulator(model):
    reading = read(model)
    return Simulator(reading, reading.free + reading.observed)


def test_rejection_keeps_each_draw_with_its_own_parents():
    with pm.Model() as model:
        pm.Normal("x", pm.Normal("mu"), transform=pm.distributions.transforms.log)
    reading = read(model)
    (mu, x), means = reading.free, np.repeat([-1.0, 5.0], 2000)
    found = Simulator(reading, [x])({mu.x: means}, 4000, np.random.default_rng(0))[x.x]
    for mean, part in zip((-1, 5), np.split(found, 2), strict=True):
        assert stats.kstest(part, stats.truncnorm(-mean, np.inf, mean).cdf).pvalue > 1e-3


def test_effects_that_are_shifted_before_they_are_scaled_are_evident():
    """The plain Gaussian is a fifth too narrow in all item parameters of such a model."""
    y = np.random.default_rng(0).integers(2, size=(20, 3))
    with pm.Model() as items:
        ability, difficulty = pm.Normal("ability", shape=20), pm.Normal("difficulty", shape=3)
        logit = pm.LogNormal("slope", shape=3) * (ability[:, None] - difficulty)
        pm.Bernoulli("y", logit_p=logit, observed=y)
    assert suggested_latents(read(items)) == ["ability"]
    with pm.Model() as regression:
        pm.Laplace("y", pm.Normal("b", shape=3), pm.HalfNormal("scale"), observed=y)
    assert suggested_latents(read(regression)) == []


@pytest.mark.parametrize("form", [fisher.student_t, fisher.beta, fisher.binomial_logit])
def test_forms_take_tensors(form):
    """Importing the model layer teaches the formulas PyTensor's special functions."""
    values = np.array([3.0, 0.7, 2.0])[: form.__code__.co_argcount]
    symbolic = pt.stacklists(
        [[pt.as_tensor(x) for x in row] for row in form(*map(pt.constant, values))]
    )
    np.testing.assert_allclose(symbolic.eval(mode=peers.PYTHON), np.array(form(*values), float))


@pytest.mark.parametrize(("shape", "axes"), [((2,), (-1,)), ((3, 37), (-1,)), ((5, 2, 6), (0, 2))])
def test_the_basis_is_orthonormal_and_sums_to_zero(shape, axes):
    free = np.array(shape) - np.isin(np.arange(len(shape)), np.mod(axes, len(shape)))
    u, n = pt.tensor(shape=free.tolist()), free.prod()
    x = zero_sum.backward(u, shape, axes)
    eye = np.eye(n).reshape(n, *free)
    basis, back = evaluate([x, zero_sum.forward(x, shape, axes)], {u: eye})
    np.testing.assert_allclose(basis.reshape(n, -1) @ basis.reshape(n, -1).T, np.eye(n), atol=1e-12)
    np.testing.assert_allclose(back, eye, atol=1e-12)
    for axis in axes:
        np.testing.assert_allclose(basis.sum(axis % len(shape) + 1), 0, atol=1e-12)


def test_derivative_passes_grow_with_the_logarithm():
    u = pt.tensor(shape=(4095,))
    assert (
        Jacobian([zero_sum.backward(u, (4096,), (-1,))], [u], {u: np.zeros(4095)}).n_colours <= 13
    )


@pytest.mark.filterwarnings("ignore:This fit is poor")
@pytest.mark.parametrize("centred", [True, False])
@pytest.mark.parametrize("call", CALLS)
def test_answers_are_those_in_pymcs_coordinates(call, centred, monkeypatch):
    found = CALLS[call](hierarchy(centred))
    monkeypatch.setattr(zero_sum, "SMALL", K)
    np.testing.assert_allclose(found, CALLS[call](hierarchy(centred)), rtol=1e-5, atol=1e-8)


def test_an_effect_is_not_integrated_out_together_with_its_scale():
    with pm.Model() as model:
        log_scale = pm.Normal("h", 0, pm.HalfNormal("tau"), shape=8)
        pm.Normal("y", pt.exp(log_scale) * pm.Normal("z", shape=8), 1, observed=np.zeros(8))
    assert suggested_latents(read(model)) == ["h"]
