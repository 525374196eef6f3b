"""em against its textbook updates, hmmlearn and dense bounds."""

from itertools import product

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import pymc_ig as ig
from tests.estimation import cases
from tests.latent.cases import curvature

ROLES = {"potentials": {"moves": "likelihood"}}
short_runs = pytest.mark.filterwarnings("ignore:Not converged")


def chain_data(n, seed=0):
    rng = np.random.default_rng(seed)
    return 2.0 * (np.cumsum(rng.random(n) < 0.2) % 2) + 0.8 * rng.normal(size=n)


@short_runs
def test_the_steps_are_the_textbook_ones():
    y, w, mu, sd = chain_data(60), np.array([0.5, 0.5]), np.array([0.0, 1]), np.ones(2)
    found = ig.em(cases.mixture(y), start={"w": w, "mu": mu, "sd": sd}, max_iter=5)
    for i in range(1, 6):
        r = special.softmax(np.log(w) + stats.norm.logpdf(y[:, None], mu, sd), axis=1)
        w, mu = r.mean(axis=0), y @ r / r.sum(axis=0)
        sd = np.sqrt((r * (y[:, None] - mu) ** 2).sum(axis=0) / r.sum(axis=0))
        assert_allclose([found.path[k][i] for k in ("w", "mu", "sd")], [w, mu, sd], atol=1e-5)


@pytest.mark.slow_except("1-*")
@short_runs
@pytest.mark.parametrize("form", ["exact", "generalized", "mean_field"])
@pytest.mark.parametrize("seed", range(4))
def test_no_step_falls(form, seed):
    rng, y = np.random.default_rng(seed), chain_data(40, seed)
    scale = rng.lognormal(0, 1.5)
    model, latents, start, options = [
        (cases.mixture, "z", {"mu": rng.normal(size=2), "sd": scale}, {}),
        (cases.hidden_markov, "z", {"mu": rng.normal(size=2), "sd": scale}, ROLES),
        (cases.ar_in_noise, "x", {"a": rng.normal(size=2) / 2, "su": scale}, {}),
        (cases.local_level, "x", {"step": scale}, {}),
    ][seed]
    found = ig.em(model(y), latents, start, form=form, accelerate=False, max_iter=15, **options)
    assert set(found.trace["step"]) == {"start", "em"}  # so no safeguard had to step in
    assert np.diff(found.trace.iloc[:, 0]).min() > -1e-10
    assert (found.lower_bound or -np.inf) <= found.log_likelihood + 1e-9


@pytest.mark.slow
def test_a_hidden_markov_model_against_hmmlearn():
    hmm, y = pytest.importorskip("hmmlearn.hmm"), chain_data(200)
    options = {"params": "tmc", "init_params": "", "covars_prior": 0, "tol": 1e-10, "n_iter": 999}
    peer = hmm.GaussianHMM(2, "tied", **options)
    peer.startprob_, peer.transmat_ = np.full(2, 0.5), np.full((2, 2), 0.5)
    peer.means_, peer.covars_ = np.array([[0.0], [2]]), np.ones((1, 1))
    peer.fit(y[:, None])
    for fit in ig.em, ig.find_mle:
        found = fit(cases.hidden_markov(y), "z", **ROLES)
        order = np.argsort(found.point["mu"])
        assert found.log_likelihood == pytest.approx(peer.score(y[:, None]), abs=1e-6)
        assert_allclose(found.point["stay"][order], peer.transmat_.diagonal(), atol=1e-4)


def test_the_fraction_of_missing_information():
    y = np.random.default_rng(0).normal(size=(10, 3))
    with pm.Model():
        pm.Normal("y", pm.Normal("a", pm.Normal("mu"), 0.5, shape=(10, 1)), 2, observed=y)
        found = ig.em(marginalize="a", accelerate=False)
    share = (4 / 3) / (4 / 3 + 0.25)
    assert found.missing_information["mu"] == pytest.approx(share) == found.rate
    errors = found.path["mu"].to_numpy()[:4] - y.mean()
    assert_allclose(errors[1:] / errors[:-1], share)
    assert found.point["mu"] == pytest.approx(y.mean(), abs=1e-5)


def test_the_gaussian_mean_field_bound():
    rng = np.random.default_rng(0)
    y, K = rng.normal(size=30).cumsum() + rng.normal(size=30), np.diff(np.eye(30), axis=0)

    def bound(t):
        precision = np.eye(30) / t[0] + K.T @ K / t[1]
        mean = np.linalg.solve(precision, y / t[0])
        peak = stats.norm.logpdf(y, mean, t[0] ** 0.5).sum()
        peak += stats.norm.logpdf(K @ mean, 0, t[1] ** 0.5).sum()
        return peak + np.log(2 * np.pi / precision.diagonal()).sum() / 2

    found = ig.em(cases.local_level(y), "x", form="mean_field")
    best = np.exp(optimize.minimize(lambda u: -bound(np.exp(u)), [0, 0]).x)
    assert_allclose(found.summary()["estimate"], best, rtol=1e-3)
    assert found.lower_bound == pytest.approx(bound(best))
    assert_allclose(found.information.matrix.toarray(), curvature(bound, best), rtol=5e-3)
    assert "approximation" in repr(found)


def test_the_discrete_mean_field_bound():
    y = np.array([0.3, -0.6, 1.2, 2.4, 1.6, 0.9, -0.2, 2.9])
    with pm.Model() as model:
        z = pm.Bernoulli("z", 0.5, shape=8)
        pm.Potential("moves", 0.8 * pm.math.eq(z[1:], z[:-1]).sum())
        pm.Normal("y", pm.Normal("mu", 1) * z, observed=y)
    found, states = (
        ig.em(model, form="mean_field", restarts=0, **ROLES),
        np.array([*product([0, 1], repeat=8)]),
    )

    def minus(t):
        q = np.where(states, special.expit(t[1:]), special.expit(-t[1:])).prod(axis=1)
        logp = stats.norm.logpdf(y, t[0] * states).sum(axis=1) - 8 * np.log(2)
        return q @ (np.log(q) - logp - 0.8 * (np.diff(states) == 0).sum(axis=1))

    best = optimize.minimize(minus, np.r_[1, np.zeros(8)])
    assert_allclose([found.point["mu"], found.lower_bound], [best.x[0], -best.fun], atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 2])
def test_three_components_from_the_default_start(seed):
    rng, truth = np.random.default_rng(seed), {"w": [0.5, 0.3, 0.2], "sd": np.array([1, 0.7, 1.5])}
    truth["mu"], z = np.array([0, 4, 9]) + 20 * seed, rng.choice(3, 300, p=truth["w"])
    model = cases.mixture(rng.normal(truth["mu"][z], truth["sd"][z]), 3)
    best = ig.find_mle(model, "z", start=truth).log_likelihood
    assert ig.find_mle(model, "z").log_likelihood == pytest.approx(best)


def test_the_same_seed_gives_the_same_result():
    model = cases.mixture(chain_data(50))
    first, second = (ig.find_mle(model, "z", restarts=1).summary() for _ in range(2))
    assert first.equals(second)


def test_em_needs_latents():
    with pytest.raises(ValueError, match="em needs latent"):
        ig.em(cases.one_way(np.eye(3)))


def test_both_are_estimators_of_a_study():
    def closed_form(data):
        found = cases.one_way_mle(data["y"])
        shrink = found["tau"] ** 2 / (found["tau"] ** 2 + found["sigma"] ** 2 / 4)
        return found | {"a": found["mu"] + shrink * (data["y"].mean(axis=1) - found["mu"])}

    model, quiet = cases.one_way(np.zeros((6, 4))), {"progressbar": False, "random_seed": 0}
    study = ig.mse_study(
        model, ["mle", "em", closed_form], {"mu": 1, "tau": 0.6, "sigma": 1}, 8, **quiet
    )
    for estimate in study["estimate"].dataset.values():
        by_estimator = estimate.transpose(study.attrs["estimator_dim"], ...).to_numpy()
        assert_allclose(by_estimator[:2], by_estimator[[2, 2]], atol=2e-3)
    with pytest.raises(ig.NotDefinedError, match="does not depend on mu and tau"):
        ig.mse_study(model, "mle", **quiet)
    with pytest.raises(ig.NotDefinedError, match="em needs latents"):
        ig.mse_study(model, "em", **quiet)


def test_a_study_counts_separation_as_failure():
    X = np.linspace(-1, 2, 6)[:, None]
    with pytest.warns(UserWarning, match="at infinity"):
        study = ig.mse_study(
            cases.logistic(X, np.zeros(6)), "mle", {"b": 1.5}, 20, progressbar=False, random_seed=0
        )
    assert np.nanmax(abs(study["estimate"]["b"])) < 10


def test_the_projections_are_estimators_too():
    with pm.Model():
        pm.Normal("y", pm.Normal("mu"), observed=np.zeros(3))
        estimators = {
            "e": "e_projection",
            "m": "m_projection",
            "exact": lambda d: {"mu": d["y"].sum() / 4},
        }
        study = ig.mse_study(estimator=estimators, replicates=4, progressbar=False, random_seed=0)
    found = study["estimate"]["mu"].transpose(study.attrs["estimator_dim"], ...).to_numpy()
    assert_allclose(found[:2], found[[2, 2]], atol=0.07)  # four Monte Carlo errors
