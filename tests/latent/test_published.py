"""Published answers, and answers computed outside this library.

Sleepstudy and cbpp are lme4's (Bates et al., 2015), the Nile is Durbin and Koopman's (2012), the
linkage is Louis's (1982), and Asia is Lauritzen and Spiegelhalter's (1988).
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose

import pymc_ig as ig
from tests import datasets
from tests.estimation import cases
from tests.latent.cases import ar_in_noise, se


def test_dauwels_ar_table():
    table = {
        0.001: [0.04186, 0.03976, 0.00840, 0.00267],
        0.01: [0.04561, 0.04251, 0.00949, 0.00345],
        0.1: [0.06776, 0.05808, 0.01610, 0.01017],
    }
    model = ar_in_noise(1000)
    for noise, row in table.items():
        info = ig.fisher_information(model, {"a": [1.2, -0.5], "su": 0.1, "sw": noise}, ["x"])
        assert_allclose(se(info), row, atol=6e-6)
        assert info.mcse.nnz == 0


@pytest.mark.parametrize("centred", [True, False])
def test_radon(centred):
    at, sd = cases.radon_by_statsmodels()
    assert_allclose(se(ig.fisher_information(cases.radon(centred), at, "a")), sd, rtol=1e-6)


def test_sleepstudy():
    model = cases.sleepstudy()
    r = 0.0813
    at = {"b": [251.4051, 10.4673], "L": [23.7805, 5.7168 * r, 5.7168 * (1 - r * r) ** 0.5]}
    at["sigma"] = 25.5918
    assert ig.latent_marginals(model, at)["log_likelihood"] == pytest.approx(-875.96967, abs=1e-5)
    bound = ig.fisher_information(model, at, "ab").crb(["b", "L_stds"])
    assert_allclose(np.sqrt(bound.variance["b"]), [6.63226, 1.50224], rtol=2e-5)
    assert np.isfinite(bound.variance["L_stds"]).all()


def test_cbpp():
    model = cases.cbpp()
    at = {"b": [-1.399225, -0.991407, -1.127822, -1.579466], "sd": 0.6475}
    found = ig.latent_marginals(model, at)
    assert found.attrs["method"] == "quadrature"
    assert found["log_likelihood"] == pytest.approx(-91.983369, abs=2e-6)
    info = ig.observed_information(model, at, ["a"])
    assert_allclose(se(info), [0.23351, 0.30677, 0.32677, 0.42759, 0.18052], atol=2e-5)


@pytest.mark.parametrize("start", [None, 1e5, 1e8])
def test_nile(start):
    flow = datasets.nile()
    with pm.Model() as model:
        noise, step = pm.HalfFlat("noise"), pm.HalfFlat("step")
        first = pm.Flat.dist() if start is None else pm.Normal.dist(0, start)
        level = pm.GaussianRandomWalk("level", sigma=pt.sqrt(step), init_dist=first, shape=100)
        pm.Normal("y", level, pt.sqrt(noise), observed=flow)
    at = {"noise": 15099, "step": 1469}
    assert_allclose(se(ig.observed_information(model, at, "level")), [3145.5, 1280.4], rtol=3e-4)
    assert_allclose(se(ig.fisher_information(model, at, "level")), [2571.4, 805.6], rtol=3e-4)


def test_genetic_linkage():
    model, at = cases.linkage(), {"t": 0.6268215}
    observed = ig.observed_information(model, at, "z").matrix[0, 0]
    share = ig.find_mle(model, "z").missing_information["t"]
    complete = observed / (1 - share)
    assert_allclose([complete, share * complete, observed], [435.318, 57.801, 377.517], atol=6e-4)
    assert ig.fisher_information(model, at, "z").matrix[0, 0] == pytest.approx(361.269, abs=6e-4)


def test_old_faithful():
    waiting = datasets.old_faithful()
    with pm.Model() as model:
        w, mu = pm.Dirichlet("w", np.ones(2)), pm.Normal("mu", 70, 20, shape=2)
        sd, z = pm.HalfNormal("sd", 10, shape=2), pm.Categorical("z", w, shape=len(waiting))
        pm.Normal("y", mu[z], sd[z], observed=waiting)
    at = {"w": [0.36089, 0.63911], "mu": [54.6149, 80.0911], "sd": [5.8712, 5.8677]}
    assert ig.latent_marginals(model, at)["log_likelihood"] == pytest.approx(-1034.00175, abs=1e-5)
    expected = [0.031165, 0.031165, 0.69968, 0.50459, 0.53732, 0.40096]
    assert_allclose(se(ig.observed_information(model, at, "z")), expected, rtol=1e-4)


def test_asia():
    with pm.Model() as model:
        asia = pm.Bernoulli("asia", 0.01, observed=1)
        tub, smoke = pm.Bernoulli("tub", pt.switch(asia, 0.05, 0.01)), pm.Bernoulli("smoke", 0.5)
        lung = pm.Bernoulli("lung", pt.switch(smoke, 0.1, 0.01))
        bronc = pm.Bernoulli("bronc", pt.switch(smoke, 0.6, 0.3))
        table = pt.as_tensor([[0.1, 0.7], [0.8, 0.9]])
        pm.Bernoulli("dysp", table[bronc, lung | tub], observed=1)
    found = ig.latent_marginals(model)
    assert np.exp(found["log_likelihood"]) == pytest.approx(0.004501375, rel=1e-6)
    given = [found["probability"][name][1] for name in ("tub", "lung", "bronc")]
    assert_allclose(given, [0.087751, 0.099525, 0.811402], atol=1e-6)
