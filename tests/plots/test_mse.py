from functools import cache

import numpy as np
import pymc as pm
import pytest

import pymc_ig as ig
from tests.plots import drawn
from tests.studies.models import gaussian_mean, location_scale, mean, study

QUIET = {"progressbar": False, "random_seed": 1}


@cache
def curves():
    over, at = {"n": [20, 2, 200]}, {"mu": 0}
    return ig.sweep(lambda n: gaussian_mean(n, 0.5), over, estimator=[mean, "map"], at=at, **QUIET)


def caption(pc):
    (key,) = pc.get_viz("verdict_legend")
    if pc.backend == "bokeh":
        return pc.get_viz("figure").children[-1].text
    text = key.title.text if pc.backend == "plotly" else key.get_title().get_text()
    return text.replace("<br>", " ").replace("\n", " ")


def test_curves_show_the_numbers_on_log_axes(backend):
    found = curves()
    pc = ig.plot_mse(found, backend=backend)
    n = np.array([2, 20, 200])
    assert np.allclose(drawn.groups(pc, "bound")[0], np.c_[n, 2.25 / n])
    mse, error = found["mse"]["mu"].values.T, found["mse_mcse"]["mu"].values.T
    assert np.allclose([xy[:, 1] for xy in drawn.groups(pc, "mse")], mse)
    bars = np.vstack(drawn.groups(pc, "error_bar")).reshape(2, 3, 3, 2)
    assert np.allclose(bars[:, :, 0, 1], mse - 2 * error)
    assert np.allclose(bars[:, :, 1, 1], mse + 2 * error)
    assert drawn.ticks(pc, "x", panel="MSE of mu") == {"2": 2, "20": 20, "200": 200}
    low, high = drawn.limits(pc, "x", panel="MSE of mu")
    assert 2 / low == pytest.approx(high / 200)


def test_bias_is_marked_and_explained(backend):
    pc = ig.plot_mse(curves(), backend=backend)
    biased = curves()["verdict"]["mu"] == "below_by_bias"
    assert biased.any()
    assert np.allclose(
        drawn.points(pc, "biased")[:, 1], np.sort(curves()["mse"]["mu"].values[biased])
    )
    assert drawn.legend(pc) == ["mean", "map", "standard bound", "below the bound through bias"]
    assert "holds for unbiased estimators" in caption(pc)


def test_failures_and_the_hybrid_condition_are_shown(backend):
    def fragile(data):
        return mean(data) if data["y"][0] < 2 else None

    with pytest.warns(UserWarning, match="failed"):
        found = ig.sweep(location_scale, {"n": [3, 9]}, estimator=fragile, at={"sigma": 1}, **QUIET)
    pc = ig.plot_mse(found, backend=backend)
    assert len(drawn.points(pc, "trouble")) == 2
    assert f"of 400 replicates, {found['counts']['failed'].sum().item()} failed" in caption(pc)
    assert "mean error does not vary with the fixed values" in caption(pc)


@pytest.mark.slow_except("*-7")
@pytest.mark.parametrize("size", [len(drawn.AWKWARD), 300])
def test_one_study_has_its_elements_along_x(backend, size):
    labels = [*drawn.AWKWARD, *map(str, range(size))][:size]
    with pm.Model(coords={"g": labels}) as model:
        pm.Normal("unseen")
        pm.Normal("y", pm.Normal("mu", dims="g"), observed=np.zeros(size))
    pc = ig.plot_mse(study(model, "map", {"mu": 1, "unseen": 1}, 10), backend=backend)
    names = [f"mu[{label}]" for label in labels] if size < 40 else ["mu"]
    assert list(drawn.ticks(pc, "x", panel="MSE")) == ["unseen", *names]
    assert drawn.points(pc, "bound")[-1, 1] == pytest.approx(drawn.ticks(pc, "y", panel="MSE")["∞"])
    assert len(drawn.points(pc, "mse")) == size + 1


@pytest.mark.slow_except("matplotlib")
def test_several_settings_and_selection(backend):
    found = ig.sweep(location_scale, {"n": [4, 8], "sigma": [1, 2, 4]}, at={"mu": 0}, **QUIET)
    assert ig.plot_mse(found, backend=backend).viz["plot"].size == 6
    pc = ig.plot_mse(found, x="sigma_", var_names="mu", coords={"n": 4}, backend=backend)
    assert np.allclose(drawn.groups(pc, "bound")[0], [[1, 0.25], [2, 1], [4, 4]])
    one = ig.plot_mse(
        curves(), coords={"estimator": "map"}, visuals={"biased": False}, backend=backend
    )
    assert drawn.legend(one) == ["map", "standard bound"]


@pytest.mark.slow_except("matplotlib")
def test_sample_size_shows_its_target(backend):
    found = ig.sample_size(gaussian_mean, sd={"mu": 0.1}, at={"mu": 0}, **QUIET)
    assert drawn.segments(ig.plot_mse(found, backend=backend), "target")[0, 1] == pytest.approx(
        0.01
    )


def test_bad_input():
    with pytest.raises(TypeError, match=r"Expected the result of ig.mse_study"):
        ig.plot_mse({})
    with pytest.raises(ValueError, match="Unknown name 'm' in x="):
        ig.plot_mse(curves(), x="m")
    with pytest.raises(ValueError, match="select no element"):
        ig.plot_mse(curves(), coords={"n": []})
    found = ig.sweep(gaussian_mean, {"n": [1], "mu": range(25)}, **QUIET)
    with pytest.raises(ValueError, match="25 panels"):
        ig.plot_mse(found)
