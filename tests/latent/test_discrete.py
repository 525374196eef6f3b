"""Sum-product against enumeration and hmmlearn."""

from itertools import product

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import pymc_ig as ig
from tests.latent.cases import curvature, ising, latent_draws, slopes


@pytest.mark.slow_except("[034]")
@pytest.mark.parametrize("seed", range(8))
def test_random_graphs_against_enumeration(seed):
    rng = np.random.default_rng(seed)
    sizes, theta = rng.integers(2, 4, 6), rng.normal(size=2)
    scopes = [rng.choice(6, rng.integers(1, 4), replace=False) for _ in range(rng.integers(3, 9))]
    tables = [rng.normal(size=(2, *sizes[scope])) for scope in scopes]
    forbidden = np.where(rng.random(sizes[:2]) < 0.3, -np.inf, 0.0)
    forbidden[0, 0] = 0
    with pm.Model() as model:
        t = pm.Normal("t", shape=2)
        z = [pm.DiscreteUniform(f"z{i}", 0, n - 1) for i, n in enumerate(sizes)]
        pm.Potential("wall", pt.as_tensor(forbidden)[z[0], z[1]])
        for i, (scope, table) in enumerate(zip(scopes, tables, strict=True)):
            a, b = (pt.as_tensor(x)[*(z[j] for j in scope)] for x in table)
            pm.Potential(f"f{i}", t[0] * a + pt.sin(t[1] * b))
    states = np.array(list(product(*map(range, sizes))))

    def joint(t):
        pairs = [table[:, *states[:, scope].T] for scope, table in zip(scopes, tables, strict=True)]
        terms = sum(t[0] * a + np.sin(t[1] * b) for a, b in pairs)
        return terms + forbidden[*states[:, :2].T] - np.log(sizes).sum()

    names, p = [v.name for v in z], special.softmax(joint(theta))
    roles = {v.name: "likelihood" for v in model.potentials}
    found = ig.latent_marginals(model, {"t": theta}, potentials=roles)
    assert found["log_likelihood"] == pytest.approx(special.logsumexp(joint(theta)))
    for i, name in enumerate(names):
        assert_allclose(found["probability"][name], np.bincount(states[:, i], p), atol=1e-12)
    info = ig.observed_information(model, {"t": theta}, names, potentials=roles)
    exact = curvature(lambda t: special.logsumexp(joint(t)), theta)
    assert_allclose(info.matrix.toarray(), exact, atol=1e-5)
    draws = latent_draws(model, {"t": theta}, names, 20_000)
    cells = np.ravel_multi_index([draws[name] for name in names], sizes)
    assert_allclose(np.bincount(cells, minlength=len(p)) / 20_000, p, atol=0.012)
    assert (p[cells] > 0).all()


@pytest.mark.slow_except("by hand")
@pytest.mark.parametrize("written", ["by hand", "pymc_extras"])
def test_hidden_markov_model_against_hmmlearn(written):
    hmm = pytest.importorskip("hmmlearn.hmm")
    P, start = np.array([[0.8, 0.15, 0.05], [0.1, 0.7, 0.2], [0.2, 0.1, 0.7]]), np.ones(3) / 3
    theta = np.r_[P[:, :2].ravel(), -1.5, 0, 2, 0.8]

    def peer(theta):
        h = hmm.GaussianHMM(3)
        free = theta[:6].reshape(3, 2)
        h.startprob_, h.transmat_ = start, np.column_stack([free, 1 - free.sum(1)])
        h.n_features, h.means_, h.covars_ = 1, theta[6:9, None], np.full((3, 1), theta[9] ** 2)
        return h

    y = peer(theta).sample(300, random_state=0)[0]
    roles = {}
    with pm.Model() as model:
        T = pm.Dirichlet("P", np.ones((3, 3)))
        mu, sd = pm.Normal("mu", shape=3), pm.HalfNormal("sd")
        if written == "by hand":
            z = pm.Categorical("z", start, shape=300)
            pm.Potential("steps", pt.log(T[z[:-1], z[1:]]).sum())
            roles = {"steps": "prior"}
        else:
            chain = pytest.importorskip("pymc_extras.distributions").DiscreteMarkovChain
            z = chain("z", P=T, init_dist=pm.Categorical.dist(start), shape=300)
        pm.Normal("y", mu[z], sd, observed=y[:, 0])
    at = {"P": P, "mu": theta[6:9], "sd": 0.8}
    found = ig.latent_marginals(model, at, potentials=roles)
    assert found["log_likelihood"] == pytest.approx(peer(theta).score(y))
    assert_allclose(found["probability"]["z"], peer(theta).predict_proba(y), atol=1e-10)
    observed = ig.observed_information(model, at, "z", potentials=roles).matrix.toarray()
    assert_allclose(observed, curvature(lambda t: peer(t).score(y), theta), rtol=1e-3, atol=1e-2)
    expected = ig.fisher_information(model, at, "z", potentials=roles, draws=200, random_seed=0)
    assert_allclose(expected.matrix.diagonal(), observed.diagonal(), rtol=0.6)


def test_labels_give_the_exact_information_of_the_mixture():
    models = []
    for labelled in (True, False):
        with pm.Model() as model:
            w, mu = pm.Dirichlet("w", np.ones(3)), pm.Normal("mu", shape=3)
            sd = pm.HalfNormal("sd")
            if labelled:
                pm.Normal("y", mu[pm.Categorical("z", w, shape=20)], sd, observed=np.zeros(20))
            else:
                pm.NormalMixture("y", w, mu, sd, observed=np.zeros(20))
        models.append(model)
    at = {"w": [0.2, 0.3, 0.5], "mu": [-3, 0, 2], "sd": 0.7}
    summed, direct = ig.fisher_information(models[0], at, "z"), ig.fisher_information(models[1], at)
    assert summed.mcse.nnz == 0
    assert_allclose(summed.matrix.toarray(), direct.matrix.toarray(), rtol=1e-5, atol=1e-4)


def test_switchpoint():
    y, rates = np.array([4, 1, 0, 2]), np.array([2.0, 0.7])
    with pm.Model() as model:
        k, r = pm.DiscreteUniform("k", 1, 3), pm.Exponential("r", 1, shape=2)
        pm.Poisson("y", pt.switch(np.arange(4) < k, r[0], r[1]), observed=y)

    def joint(r, y):
        mean = np.where(np.arange(4) < np.arange(1, 4)[:, None], *r)
        return stats.poisson.logpmf(y[..., None, :], mean).sum(-1) - np.log(3)

    found = ig.latent_marginals(model, {"r": rates})["probability"]["k"]
    assert list(found["k_state"]) == [1, 2, 3]
    assert_allclose(found, special.softmax(joint(rates, y)))
    every = np.array(list(product(range(17), repeat=4)))
    scores = slopes(lambda r: special.logsumexp(joint(r, every), axis=-1), rates)
    exact = scores * np.exp(joint(rates, every)).sum(-1) @ scores.T
    info = ig.fisher_information(model, {"r": rates}, "k", random_seed=1)
    assert (abs(info.matrix.toarray() - exact) < 4 * info.mcse.toarray() + 1e-5).all()


@pytest.mark.parametrize("rate", [3.0, 400.0])
def test_a_count_without_an_end(rate):
    y = np.random.default_rng(0).poisson(0.4 * rate, 6)
    with pm.Model() as model:
        pm.Binomial("y", pm.Poisson("n", pm.HalfFlat("rate"), shape=6), 0.4, observed=y)
    found = ig.latent_marginals(model, {"rate": rate})
    assert found["log_likelihood"] == pytest.approx(stats.poisson.logpmf(y, 0.4 * rate).sum())
    assert_allclose(found["mean"]["n"], y + 0.6 * rate)
    info = ig.fisher_information(model, {"rate": rate}, "n", random_seed=0, draws=400)
    assert abs(info.matrix[0, 0] - 6 * 0.4 / rate) < 4 * info.mcse[0, 0] + 1e-6


def test_an_ising_prior_is_normalised():
    model, y = ising((3, 3))
    s = np.array(list(product([-1, 1], repeat=9))).reshape(-1, 3, 3)
    pairs = (s[:, 1:] * s[:, :-1]).sum((1, 2)) + (s[..., 1:] * s[..., :-1]).sum((1, 2))

    def log_likelihood(theta):
        data = stats.norm.logpdf(y, theta[1] * s).sum((1, 2))
        return special.logsumexp(special.log_softmax(theta[0] * pairs) + data)

    at, roles = {"beta": 0.3, "amp": 0.8}, {"field": "prior"}
    found = ig.latent_marginals(model, at, potentials=roles)
    assert found["log_likelihood"] == pytest.approx(log_likelihood([0.3, 0.8]))
    info = ig.observed_information(model, at, "z", potentials=roles)
    assert_allclose(info.matrix.toarray(), curvature(log_likelihood, [0.3, 0.8]), atol=1e-5)
    with pytest.raises(ig.NotDefinedError, match="potentials="):
        ig.observed_information(model, at, "z")


def test_loopy_messages_are_exact_on_a_tree_and_close_on_a_grid():
    for shape, tolerance in [((1, 9), 1e-5), ((5, 5), 0.02)]:
        model, _ = ising(shape, coupling=0.2)
        exact, loopy = (ig.latent_marginals(model, {"amp": 0.8}, method=m) for m in (None, "loopy"))
        assert (exact.attrs["exact"], loopy.attrs["exact"]) == (1, 0)
        assert "approximation" in loopy.attrs["notes"]
        assert_allclose(loopy["mean"]["z"], exact["mean"]["z"], atol=tolerance)
        assert abs(loopy["log_likelihood"] - exact["log_likelihood"]) < tolerance
        a, b = (
            ig.observed_information(model, {"amp": 0.8}, "z", method=m) for m in (None, "loopy")
        )
        assert b.matrix[0, 0] == pytest.approx(a.matrix[0, 0], rel=tolerance)


def test_sampled_field_agrees_with_the_exact_one():
    model, _ = ising((5, 5), coupling=0.35)
    exact = ig.latent_marginals(model, {"amp": 0.8})
    found = ig.latent_marginals(model, {"amp": 0.8}, method="sampling", random_seed=0)
    assert (abs(found["mean"]["z"] - exact["mean"]["z"]) < 5 * found["mcse"]["z"]).all()
    assert abs(found["log_likelihood"] - exact["log_likelihood"]) < 4 * found["log_likelihood_mcse"]


@pytest.mark.slow
def test_a_field_too_wide_to_eliminate():
    model, y = ising((24, 24), coupling=1e-9)
    found = ig.latent_marginals(model, {"amp": 0.8}, random_seed=0)
    assert (found.attrs["method"], found.attrs["exact"]) == ("loopy", 0)
    assert_allclose(found["mean"]["z"], special.expit(1.6 * y), atol=1e-6)
