"""Every model of the zoo gives PyMC's own numbers, or a refusal."""

import numpy as np
import pymc as pm
import pytest

import pymc_ig as ig
from tests import peers
from tests.breadth import zoo

pytestmark = pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")

REFUSED = {
    "minibatch": "'y'.*Minibatch.*full data",
    "potential_likelihood": "'lik' may be a prior or a likelihood",
    "uniform_bound": "support of 'w' moves with top",
    "blackbox": "BlackBox, applied to b, has no gradient",
}
# PyMC's score is no reference for these; test_fisher.py checks them against closed forms.
OTHERWISE_CHECKED = {"missing_mvnormal", "statespace"}
NAMES = [n for n in zoo.MODELS if n not in OTHERWISE_CHECKED and n not in REFUSED]


def twin(name):
    """Return a plainly written copy of a model that PyMC cannot simulate or differentiate."""
    with pm.Model() as model:
        if name == "customdist_logp":
            eta = pm.Normal("a") + zoo.X @ pm.Normal("b", shape=2)
            pm.Exponential("y", pm.math.exp(eta), observed=zoo.ypos)
        elif name == "dims_model":
            a = pm.Normal("a", 0, pm.HalfNormal("tau"), shape=3)
            pm.Normal("y", a[zoo.g] + pm.Normal("b") * zoo.x, pm.HalfNormal("s"), observed=zoo.y)
    return model if model.free_RVs else None


@pytest.mark.parametrize("name", REFUSED)
@pytest.mark.parametrize("call", [ig.fisher_information, ig.observed_information])
def test_refusals(name, call):
    model = zoo.MODELS[name]()
    with pytest.raises(ig.NotDefinedError, match=REFUSED[name]):
        call(model, peers.some_point(model)[1])


@pytest.mark.slow_except("glm_normal", "glm_bernoulli", "glm_poisson", "centred")
@pytest.mark.parametrize("name", NAMES)
def test_matrices_are_those_of_pymc(name):
    model = zoo.MODELS[name]()
    point, at = peers.some_point(model)

    fisher = ig.fisher_information(model, at, space="unconstrained", random_seed=0)
    scores = peers.simulated_scores(twin(name) or model, point, at, draws=1000)
    products = scores[:, :, None] * scores[:, None, :]
    error = np.hypot(products.std(axis=0) / np.sqrt(len(scores)), fisher.mcse.toarray())
    assert np.all(abs(fisher.matrix.toarray() - products.mean(axis=0)) <= 5 * error + 1e-9)

    if name == "horseshoe_laplace":
        with pytest.raises(ig.NotDefinedError, match="'y' has corners in b"):
            ig.observed_information(model, at)
        return
    observed = ig.observed_information(model, at, space="unconstrained")
    expected = -peers.hessian(*peers.flat_function(model, model.observedlogp, point))
    np.testing.assert_allclose(observed.matrix.toarray(), expected, rtol=1e-4, atol=1e-4)
