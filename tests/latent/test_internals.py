"""The interface of a method of integration, and savings of work that no result shows."""

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, special, stats

import pymc_ig as ig
from pymc_ig.latent import marginal, packing
from pymc_ig.latent.method import ConditionalSolver, LatentMethod
from pymc_ig.latent.methods import registry
from pymc_ig.latent.methods.laplace import Laplace
from pymc_ig.latent.packing import whole_of
from pymc_ig.latent.precision import curvature_of
from pymc_ig.model.cache import read
from tests.latent.cases import curvature, glmm, item_response, slopes
from tests.latent.test_gaussian import AT, RNG, THETA, N, X, Y, ar_cov, build
from tests.latent.test_packing import labels_model, slopes_model, trials_model


def test_a_slow_member_of_a_batch_finds_its_mode_alone():
    y = np.random.default_rng(0).poisson(3, 300)
    with pm.Model() as model:
        pm.Poisson("y", pm.math.exp(pm.Normal("z", pm.Normal("mu"), shape=300)), observed=y)
    m, mu = marginal(read(model), "z"), np.r_[np.ones(39), -60]
    values = {**read(model).data, m.reading.parameters[0].x: mu}
    z, precision, settled = m.curvature.mode(values, None)
    assert settled.all()
    assert_allclose(y - np.exp(z), z - mu[:, None], atol=1e-8)
    assert_allclose(precision.entries, 1 + np.exp(z), rtol=1e-5)


def test_batches_and_expectations_at_other_values():
    model, names = build("ar")
    m = marginal(read(model), names)
    f, point = m.integrand, m.reading.point(AT)
    thetas = THETA + 0.1 * RNG.normal(size=(3, 4))
    batch = point | f.put("theta", thetas) | f.put("data", RNG.normal(size=(3, N)))
    together = m.given(batch)
    for i in range(3):
        alone = m.given({x: value[i] for x, value in batch.items()})
        for name in ("log_likelihood", "score", "unit_scores", "observed_information"):
            assert_allclose(getattr(together, name)[i], getattr(alone, name)[0], atol=1e-9)

    prior = ar_cov(*THETA[1:3])
    gain = linalg.solve(prior + THETA[3] ** 2 * np.eye(N), prior).T
    mean, cov = gain @ (Y - THETA[0] * X), prior - gain @ prior

    def q(theta):
        pairs = (mean, ar_cov(*theta[1:3])), (Y - theta[0] * X - mean, theta[3] ** 2 * np.eye(N))
        normal = stats.multivariate_normal
        return sum(normal.logpdf(x, cov=c) - np.trace(linalg.solve(c, cov)) / 2 for x, c in pairs)

    c, other = m.given(point), f.put("theta", thetas[0])
    assert c.expected_log_density(other)[0] == pytest.approx(q(thetas[0]))
    assert_allclose(c.expected_gradient(other)[0], slopes(q, thetas[0]), atol=1e-6)
    assert_allclose(c.expected_hessian(other)[0], -curvature(q, thetas[0]), atol=1e-3)
    assert m.given(point | f.put("theta", -THETA)).log_likelihood[0] == -np.inf


def test_a_new_method_needs_only_its_record():
    class FromScratch(ConditionalSolver):
        def __call__(self, values, near=None):
            return Laplace(curvature_of(self.integrand), values, None)

    model, at, _, _ = glmm(6, 4, "poisson")
    registry.METHODS.append(
        LatentMethod("mine", "my way", "approximate", lambda f: True, FromScratch)
    )
    try:
        mine = ig.observed_information(model, at, "a", method="mine")
    finally:
        registry.METHODS.pop()
    assert "Marginalised 'a' my way." in mine.notes
    same = ig.observed_information(model, at, "a", method="laplace")
    assert_allclose(mine.matrix.toarray(), same.matrix.toarray())


def test_all_items_take_two_derivative_passes():
    model = item_response(np.random.default_rng(0).integers(2, size=(15, 7)))
    assert whole_of(marginal(read(model), "z").integrand).seeds.n == 2


def test_a_far_mode_without_mass_costs_nothing():
    with pm.Model() as model:
        z = pm.Normal("z", pm.Normal("mu"), 0.2)
        pm.Normal("y", z**2, 0.1, observed=9.0)
    m, grid = marginal(read(model), "z"), np.linspace(2, 4, 4001)
    found = m.given(m.reading.point({"mu": 3.0}))
    logp = stats.norm.logpdf(grid, 3, 0.2) + stats.norm.logpdf(9, grid**2, 0.1)
    assert_allclose(found.log_likelihood, special.logsumexp(logp) + np.log(5e-4), atol=1e-6)
    assert len(found.weights) < 20


def is_sparse(model):
    return isinstance(
        packing.packing_of(marginal(read(model), "z").integrand), packing.SparsePacking
    )


@pytest.mark.slow_except("slopes_model")
@pytest.mark.parametrize("build", [slopes_model, labels_model, trials_model])
def test_sparse_and_whole_matrices_agree(build, monkeypatch):
    def answers():
        model, at, _ = build()
        observed = ig.observed_information(model, at, "z", space="unconstrained")
        fisher = ig.fisher_information(model, at, "z", random_seed=0)
        found = ig.find_mle(model, "z", start=at).summary()
        return is_sparse(model), observed, fisher, found[["estimate", "se", "missing"]]

    ours = answers()
    monkeypatch.setattr(packing, "_MANY", np.inf)
    whole = answers()
    assert ours[0] and not whole[0]
    assert_allclose(ours[1].matrix.toarray(), whole[1].matrix.toarray(), atol=1e-8)
    error = np.hypot(ours[2].mcse.toarray(), whole[2].mcse.toarray())
    assert (abs(ours[2].matrix - whole[2].matrix).toarray() <= 5 * error + 1e-6).all()
    assert_allclose(ours[3], whole[3], atol=2e-3)
