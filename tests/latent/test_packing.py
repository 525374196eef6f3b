"""Parameters that each touch one unit, beside a few that touch all."""

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import pymc_ig as ig

K = 36


def slopes_model(k=K):
    """Groups with their own level and noise, and a random slope."""
    rng = np.random.default_rng(0)
    x, a, s = rng.normal(size=(k, 6)), rng.normal(size=k), rng.uniform(0.5, 1.5, k)
    y = a[:, None] + rng.normal(1, 0.8, (k, 1)) * x + s[:, None] * rng.normal(size=x.shape)
    with pm.Model() as model:
        level, noise = pm.Normal("a", shape=k), pm.HalfNormal("s", shape=k)
        b = pm.Normal("z", pm.Normal("mu"), pm.HalfNormal("tau"), shape=k)
        pm.Normal("y", level[:, None] + b[:, None] * x, noise[:, None], observed=y)
    return model, {"a": a, "s": s, "mu": 1.0, "tau": 0.8}, x


def labels_model(k=K):
    rng = np.random.default_rng(1)
    a = rng.normal(size=k)
    y = a[:, None] + rng.choice([1, 3], (k, 8), p=[0.7, 0.3]) * rng.normal(size=(k, 8))
    with pm.Model() as model:
        z = pm.Bernoulli("z", pm.Beta("w", 1, 1), shape=y.shape)
        level = pm.Normal("a", shape=k)
        pm.Normal("y", level[:, None], 1 + z * pm.HalfNormal("s"), observed=y)
    return model, {"w": 0.3, "a": a, "s": 2.0}, y


def trials_model(k=K, arms=3, intercept=False):
    rng = np.random.default_rng(2)
    base, dose = rng.normal(-0.5, 0.5, k), np.linspace(-1, 1, arms)
    y = rng.binomial(40, special.expit(base[:, None] + rng.normal(0.5, 1.0, (k, 1)) * dose))
    with pm.Model() as model:
        z = pm.Normal("z", pm.Normal("d"), pm.HalfNormal("tau"), shape=(k, 1))
        level = pm.Normal("a", shape=k) + (pm.Normal("c") if intercept else 0)
        pm.Binomial("y", 40, logit_p=level[:, None] + z * dose, observed=y)
    return model, {"d": 0.5, "tau": 1.0, "a": base} | ({"c": 0.0} if intercept else {}), y


def test_the_gaussian_fisher_matrix_is_slepian_and_bangs():
    model, at, x = slopes_model()
    exact = np.zeros((2 * K + 2,) * 2)
    for g in range(K):
        inverse = np.linalg.inv(at["s"][g] ** 2 * np.eye(6) + 0.64 * np.outer(x[g], x[g]))
        means = np.array([np.ones(6), x[g]])
        moves = inverse @ np.array([2 * at["s"][g] * np.eye(6), 1.6 * np.outer(x[g], x[g])])
        exact[np.ix_(*[[g, 2 * K]] * 2)] += means @ inverse @ means.T
        exact[np.ix_(*[[K + g, 2 * K + 1]] * 2)] += np.einsum("iab,jba->ij", moves, moves) / 2
    found = ig.fisher_information(model, at, "z").matrix
    assert found.nnz < 15 * K
    assert_allclose(found.toarray(), exact, atol=1e-8)


def test_the_scores_of_labelled_rows():
    model, at, y = labels_model()
    r = y - at["a"][:, None]
    narrow, wide = 0.7 * stats.norm.pdf(r), 0.3 * stats.norm.pdf(r, scale=3)
    own = (narrow * r + wide * r / 9) / (narrow + wide)
    scores = ig.FisherKernel(model, at, "z").scores()
    assert_allclose(scores[:, 1:-1], np.diag(own.sum(axis=1)))


def test_em_reaches_the_same_optimum():
    model, _, _ = trials_model()
    assert ig.em(model, "z").log_likelihood == pytest.approx(ig.find_mle(model, "z").log_likelihood)


def test_a_level_that_the_groups_absorb_has_no_bound():
    model, at, _ = trials_model(intercept=True)
    for call in (ig.observed_information, ig.fisher_information):
        bound = call(model, at, "z").crb().variance
        assert np.isinf(bound["c"]) and np.isinf(bound["a"]).all() and np.isfinite(bound["d"])


@pytest.mark.slow
def test_thirty_thousand_levels_need_no_dense_matrix():
    model, at, _ = slopes_model(15_000)
    found = ig.fisher_information(model, at, "z")
    assert found.matrix.nnz < 200_000 and np.isfinite(found.crb().variance["a"]).all()
