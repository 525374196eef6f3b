import numpy as np
import pytest
import xarray as xr
from arviz_base.labels import MapLabeller
from arviz_plots import PlotCollection
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from pymc_ig import plot_information
from tests.plots import drawn
from tests.plots.synthetic import arrow, information

F = np.array([[1e6, -100, 0, 0], [-100, 1, 0, 0.01], [0, 0, 0, 0], [0, 0.01, 0, 0.01]])


def small():
    return information(F, b=2, tau=1, sigma=1)


def test_matrix_agrees_with_its_colour_bar(backend):
    pc = plot_information(small(), backend=backend)
    shades, bar = drawn.shades(pc), drawn.color_bar(pc)
    assert_array_equal(np.isnan(shades), F == 0)
    assert_allclose(shades[F != 0], [bar[v] for v in ["10⁶", "−100", "−100", "1", *["0.01"] * 3]])
    assert drawn.texts(pc, "value") == ["10⁶", "−100", "−100", "1", *["0.01"] * 3]
    labels = {"b[0]": 0.5, "b[1]": 1.5, "tau": 2.5, "sigma": 3.5}
    assert drawn.ticks(pc, "x") == drawn.ticks(pc, "y") == labels
    assert drawn.texts(pc, "block_label") == ["b", "tau", "sigma"]
    assert_allclose(drawn.groups(pc, "separator")[0][::3, 0], [0, 2, 3, 4])
    bottom, top = drawn.limits(pc, "y")
    assert bottom > top


def test_partial_correlations(backend):
    pc = plot_information(small(), "partial_correlation", backend=backend)
    expected = [[1, 0.1, 0, 0], [0.1, 1, 0, -0.1], [0, 0, 0, 0], [0, -0.1, 0, 1]]
    assert_allclose(np.nan_to_num(drawn.shades(pc)), expected)
    assert drawn.color_bar(pc) == {"−1": -1, "−0.5": -0.5, "0": 0, "0.5": 0.5, "1": 1}


def test_selection_and_labeller():
    pc = plot_information(small(), var_names=["sigma", "b"], labeller=MapLabeller({"b": "β"}))
    assert list(drawn.ticks(pc, "y")) == ["sigma", "β[0]", "β[1]"]
    assert_array_equal(pc.data["matrix"], F[np.ix_([3, 0, 1], [3, 0, 1])])
    pc = plot_information(small(), var_names="~a", filter_vars="like")
    assert list(drawn.ticks(pc, "y")) == ["b[0]", "b[1]"]


def test_large_matrix_is_pooled_and_small_variables_stay_visible(backend):
    pc = plot_information(arrow(100_000), backend=backend)
    shades, at = drawn.shades(pc), drawn.ticks(pc, "y")
    assert shades.shape == (200, 200)
    assert list(at) == ["b (2)", "a (100,000)", "tau"]
    assert np.isclose(shades.diagonal(), drawn.color_bar(pc)["10⁶"]).sum() >= 8
    assert np.isnan(shades).all(axis=1).sum() >= 8
    assert np.isnan(shades[int(at["tau"])]).all()
    assert shades[0, 100] > 0 > shades[7, 100]


@pytest.mark.parametrize("sizes", [[41], [150, 1], [1, 5000], [3] * 500])
def test_pooling_keeps_a_lone_entry_and_its_sign(sizes):
    n = sum(sizes)
    matrix = sparse.eye_array(n) + sparse.coo_array(([-7, -7], ([0, n - 1], [n - 1, 0])))
    pc = plot_information(information(matrix, **{f"v{i}": s for i, s in enumerate(sizes)}))
    values = pc.data["matrix"].values
    assert values.shape == (200, 200)
    assert values[0, -1] == values[-1, 0] == -7
    assert (values.diagonal() == 1).all()
    assert len(drawn.ticks(pc, "y")) <= 40


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_zero_infinite_and_noisy_entries():
    assert np.isnan(drawn.shades(plot_information(information(np.zeros((2, 2)), b=2)))).all()
    pc = plot_information(information([[np.inf, 1e-30], [1e-30, 10]], b=2))
    shades, bar = drawn.shades(pc), drawn.color_bar(pc)
    assert_allclose(shades, [[bar["∞"], bar["0.01"]], [bar["0.01"], bar["10"]]])


def test_names_stay_text(backend):
    matrix = information(np.eye(len(drawn.AWKWARD)), **dict.fromkeys(drawn.AWKWARD, 1))
    pc = plot_information(matrix, backend=backend)
    assert list(drawn.ticks(pc, "x")) == drawn.texts(pc, "block_label") == drawn.AWKWARD


def test_into_a_given_collection(backend):
    pc = PlotCollection.grid(xr.Dataset(), backend=backend)
    assert plot_information(small(), plot_collection=pc, visuals={"value": False}) is pc
    assert drawn.shades(pc).shape == (4, 4)
    assert "value" not in pc.viz


def test_bad_input():
    with pytest.raises(ValueError, match="Did you mean 'partial_correlation'"):
        plot_information(small(), "correlation")
    with pytest.raises(ValueError, match="Did you mean 'sigma'"):
        plot_information(small(), var_names="sigm")
    with pytest.raises(ValueError, match="selects no row"):
        plot_information(small(), var_names="z", filter_vars="like")
    with pytest.raises(TypeError, match="needs an Information, not a DataTree"):
        plot_information(xr.DataTree())
    several = PlotCollection.grid(xr.Dataset(coords={"i": [0, 1]}), cols=["i"])
    with pytest.raises(ValueError, match="has several"):
        plot_information(small(), plot_collection=several)


@pytest.mark.parametrize("n", [2, 30, 1000])
def test_nothing_is_cut_off(n):
    figure = plot_information(arrow(n), backend="matplotlib").get_viz("figure")
    figure.draw_without_rendering()
    assert all(figure.bbox_inches.contains(*xy) for xy in figure.get_tightbbox().get_points())
