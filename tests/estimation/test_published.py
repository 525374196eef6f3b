"""Published estimates, reached from the default start by both methods.

Sleepstudy and cbpp are lme4's (Bates et al., 2015), the Nile is Durbin and Koopman's (2012), and
the linkage is that of Dempster, Laird and Rubin (1977) and Louis (1982).
"""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pymc_ig as ig
from tests import datasets
from tests.estimation import cases

both = pytest.mark.parametrize("fit", ["find_mle", "em"])


def run(fit, model, latents, **options):
    found = getattr(ig, fit)(model, marginalize=latents, **options)
    assert found.converged and not found.boundary and not found.infinite
    assert np.diff(found.trace["log_likelihood"]).min() > -1e-9
    return found


@both
def test_radon(fit):
    model = cases.radon(centred=fit == "em")
    found = run(fit, model, ["a"])
    point, sd = cases.radon_by_statsmodels()
    assert_allclose(found.summary()["estimate"], list(point.values()), atol=1e-5)
    bound = ig.fisher_information(model, found.point, ["a"]).crb().summary()
    assert_allclose(bound["sd"], sd, atol=6e-6)


@both
@pytest.mark.parametrize("centred, scale", [(True, 50), (False, 1)])
def test_sleepstudy(fit, centred, scale):
    found = run(fit, cases.sleepstudy(centred, scale), "ab")
    L = found.point["L"]
    assert found.log_likelihood == pytest.approx(-875.96967, abs=1e-5)
    assert_allclose(found.point["b"], [251.4051, 10.4673], atol=1e-4)
    assert_allclose(found.se["b"], [6.63226, 1.50224], rtol=3e-5)
    assert_allclose([L[0], np.hypot(*L[1:])], [23.7805, 5.7168], rtol=2e-5)


@pytest.mark.slow_except("find_mle")
@both
def test_cbpp(fit):
    found = run(fit, cases.cbpp(), "a")
    table = found.summary()
    assert_allclose(
        table["estimate"], [-1.399225, -0.991407, -1.127822, -1.579466, 0.6475], atol=3e-5
    )
    assert_allclose(table["se"], [0.23351, 0.30677, 0.32677, 0.42759, 0.18052], atol=2e-5)
    assert found.log_likelihood == pytest.approx(-91.983369, abs=2e-6)


@pytest.mark.slow_except("em")
@both
def test_nile(fit):
    table = run(fit, cases.local_level(datasets.nile()), "x").summary()
    assert_allclose(table["estimate"], [15099, 1469], atol=0.6)
    assert_allclose(table["se"], [3145.5, 1280.4], atol=0.1)


@both
def test_genetic_linkage(fit):
    found = run(fit, cases.linkage(), "z", restarts=0)
    assert found.point["t"] == pytest.approx(0.6268215, abs=1e-7)
    assert found.information.matrix[0, 0] == pytest.approx(377.517, abs=1e-3)
    assert found.rate == pytest.approx(0.13278, abs=1e-5)
    assert found.missing_information["t"] == pytest.approx(0.13278, abs=1e-5)


@pytest.mark.slow_except("find_mle-False")
@pytest.mark.parametrize("fit, labels", [("find_mle", True), ("find_mle", False), ("em", True)])
def test_old_faithful(fit, labels):
    model = cases.mixture(datasets.old_faithful(), labels=labels)
    found = run(fit, model, "z" if labels else None)
    order = np.argsort(found.point["mu"])
    point, se = (
        np.hstack([np.asarray(x[k])[order] for k in ("w", "mu", "sd")])[[0, 2, 3, 4, 5]]
        for x in (found.point, found.se)
    )
    assert_allclose(point, [0.36089, 54.6149, 80.0911, 5.8712, 5.8677], atol=1e-4)
    assert_allclose(se, [0.031165, 0.69968, 0.50459, 0.53732, 0.40096], rtol=1e-4)
    assert found.log_likelihood == pytest.approx(-1034.00175, abs=1e-5)
