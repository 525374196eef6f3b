import subprocess
import sys

import numpy as np
import pytest
import xarray as xr
from arviz_base.labels import MapLabeller
from numpy.testing import assert_allclose

from pymc_ig import plot_crb
from tests.plots import drawn
from tests.plots.synthetic import crowd, diagnosed, schools, variable

VERDICTS = ("ok", "non_gaussian", "mismatch", "too_narrow", "unchecked")

LABELS = ["mu", "tau", "theta[Choate]", "theta[Deerfield]", "theta[Exeter]", "k"]


def test_rows_hold_roots_and_efficiencies(backend):
    idata = schools()
    before = idata.copy(deep=True)
    pc = plot_crb(idata, backend=backend)
    assert drawn.ticks(pc, "y", panel="error") == dict(zip(LABELS, range(6), strict=True))
    assert_allclose(drawn.points(pc, "posterior_error"), np.c_[[3, 2, 5, 1, 4, 0.5], range(6)])
    assert_allclose(drawn.points(pc, "bound"), np.c_[[2.9, 1, 5, 2, 3], range(5)])
    efficiency = np.array([8.41 / 9, 0.25, 1, 4, 9 / 16])
    unchecked = drawn.ticks(pc, "x", panel="efficiency")["n/a"]
    assert_allclose(drawn.points(pc, "efficiency"), np.c_[[*efficiency, unchecked], range(6)])
    assert_allclose(drawn.segments(pc, "error_bar")[:, [0, 2]], np.outer(efficiency, [0.9, 1.1]))
    assert_allclose(drawn.segments(pc, "reference")[:, [0, 2]], 1)
    assert idata.identical(before)


def test_each_verdict_has_its_own_marker_colour_and_legend_entry(backend):
    pc = plot_crb(schools(), backend=backend)
    markers, colors, _ = zip(*drawn.looks(pc, "efficiency"), strict=True)
    assert len(set(markers)) == len(set(colors)) == len(VERDICTS)
    assert set(drawn.legend(pc)) == {"√bound", "ok (2)", *(f"{v} (1)" for v in VERDICTS[1:])}


def test_values_off_a_log_axis_get_labelled_slots(backend):
    x = variable([1e-16, 1e10, 0, 1], [1e-16, 0, 1, 1], crb=[np.nan, np.inf, 1, 1], i=range(4))
    pc = plot_crb(diagnosed(x=x), backend=backend, visuals={"crb": True})
    left, right = (drawn.ticks(pc, "x", panel=panel) for panel in ("error", "efficiency"))
    assert_allclose(drawn.points(pc, "posterior_error")[:, 0], [1e-8, 1e5, left["0"], 1])
    assert_allclose(drawn.points(pc, "crb"), [[left["∞"], 1], [1, 2], [1, 3]])
    assert_allclose(drawn.points(pc, "efficiency")[:, 0], [1, right["0"], right["∞"], 1])
    low, high = drawn.limits(pc, "x", panel="error")
    assert 0 < low < left["0"] < 1e-8 < 1e5 < left["∞"] < high


def test_rounding_noise_and_wide_error_bars_do_not_stretch_the_axes():
    pc = plot_crb(diagnosed(x=variable(1, [1e-40, 0.5], mcse=[0, 0.4], i=[0, 1])))
    assert (
        drawn.points(pc, "efficiency")[0, 0] == drawn.ticks(pc, "x", panel="efficiency")["<0.001"]
    )
    assert drawn.limits(pc, "x", panel="error")[0] > 1e-3
    assert drawn.limits(pc, "x", panel="efficiency")[0] > 0.05


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("n", [1, 60])
@pytest.mark.parametrize("mse", [0, 1, np.nan])
def test_nothing_checked(n, mse):
    pc = plot_crb(diagnosed(k=variable(mse, np.nan, "unchecked", i=range(n))))
    assert len(drawn.points(pc, "efficiency")) == len(drawn.points(pc, "posterior_error")) == n


@pytest.mark.slow
def test_one_alarm_among_thousands_stands_out(backend):
    pc = plot_crb(crowd(), backend=backend)
    groups = drawn.groups(pc, "efficiency")
    assert [len(group) for group in groups] == [4999, 1, 1, 1]
    ((x, y),) = groups[-1]
    assert y == pytest.approx(1.6)
    sizes = [size for *_, size in drawn.looks(pc, "efficiency")]
    assert sizes[-1] > 3 * sizes[0]
    assert sizes[1] > 2 * sizes[0]
    assert drawn.texts(pc, "alarm_label") == ["a[3210]"]
    assert_allclose(drawn.segments(pc, "alarm_line")[:, 0], [x, x])
    bands = drawn.ticks(pc, "x", panel="efficiency")
    assert list(bands) == ["mu", "tau", "a"]
    assert bands["tau"] - bands["mu"] > 0.03
    position, error = drawn.groups(pc, "posterior_error")[0].T
    assert (np.diff(error[np.argsort(position)]) >= 0).all()


def test_labels_follow_the_values_of_a_matrix_variable():
    ab = variable([[1, 4], [9, 16]], 1, county=["A", "B"], term=["level", "slope"])
    pc = plot_crb(diagnosed(ab=ab))
    errors = dict(drawn.points(pc, "posterior_error")[:, ::-1])
    assert {label: errors[y] for label, y in drawn.ticks(pc, "y", panel="error").items()} == {
        "ab[A, level]": 1,
        "ab[A, slope]": 2,
        "ab[B, level]": 3,
        "ab[B, slope]": 4,
    }


@pytest.mark.parametrize(
    ("keywords", "labels"),
    [
        ({"var_names": ["k", "mu"]}, ["k", "mu"]),
        ({"var_names": "~theta"}, ["mu", "tau", "k"]),
        ({"var_names": "u$", "filter_vars": "regex"}, ["mu", "tau"]),
        ({"var_names": ["mu", "theta"], "coords": {"school": "Exeter"}}, ["mu", "theta[Exeter]"]),
        ({"var_names": "mu", "labeller": MapLabeller({"mu": "μ"})}, ["μ"]),
    ],
)
def test_selection_and_labeller(keywords, labels):
    assert list(drawn.ticks(plot_crb(schools(), **keywords), "y", panel="error")) == labels


def test_names_stay_text(backend):
    few = diagnosed(**{"$v$": variable(1, 1, c=drawn.AWKWARD)})
    labels = drawn.ticks(plot_crb(few, backend=backend), "y", panel="error")
    assert list(labels) == [f"$v$[{name}]" for name in drawn.AWKWARD]
    many = {name: variable(1, 1, i=range(10)) for name in drawn.AWKWARD}
    pc = plot_crb(diagnosed(**many, **{"<i>$w$": variable(1, 3, "too_narrow")}), backend=backend)
    assert list(drawn.ticks(pc, "x", panel="efficiency")) == [*drawn.AWKWARD, "<i>$w$"]
    assert drawn.texts(pc, "alarm_label") == ["<i>$w$"]


def test_tooltips_give_the_reason_as_text():
    idata = diagnosed(**{"<b>": variable(1, np.nan, "unchecked")})
    (trace,) = plot_crb(idata, backend="plotly").get_viz("efficiency")
    assert trace.hovertext[0].startswith("&lt;b&gt;: unchecked<br>")
    assert trace.hovertext[0].endswith("It is discrete.")
    (renderer,) = plot_crb(idata, backend="bokeh").get_viz("efficiency")
    assert renderer.data_source.data["tip"][0].endswith("It is discrete.")


def test_visuals_and_figure_keywords():
    visuals = {"bound": False, "legend": False, "reference": {"width": 4}}
    pc = plot_crb(schools(), visuals=visuals, figure_kwargs={"figsize": (6, 3)})
    assert not {"bound", "crb", "verdict_legend"} & set(pc.viz)
    assert pc.get_viz("reference")[0].get_linewidth() == 4
    assert tuple(pc.get_viz("figure").get_size_inches()) == (6, 3)


def test_titled_and_saved(backend, tmp_path):
    pc = plot_crb(schools(), backend=backend)
    pc.add_title("Eight schools")
    path = tmp_path / ("crb.svg" if backend == "matplotlib" else "crb.html")
    pc.savefig(path)
    assert "theta[Deerfield]" in path.read_text()


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"var_names": "thetta"}, "Did you mean 'theta'"),
        ({"visuals": {"bounds": False}}, "Did you mean 'bound'"),
        ({"backend": "plotyl"}, "Did you mean 'plotly'"),
        ({"backend": "none"}, "Pass matplotlib"),
        ({"figure_kwarg": {}}, "Did you mean 'figure_kwargs'"),
        ({"var_names": "theta", "coords": {"school": []}}, "select no element"),
    ],
)
def test_bad_input(keywords, message):
    with pytest.raises(ValueError, match=message):
        plot_crb(schools(), **keywords)


def test_undiagnosed():
    with pytest.raises(ValueError, match="diagnose"):
        plot_crb(xr.DataTree())


@pytest.mark.slow
def test_import_loads_no_plotting_library():
    code = "import sys, pymc_ig.plots.crb; print(*{name.split('.')[0] for name in sys.modules})"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not [m for m in loaded if m.startswith(("arviz", "matplotlib", "plotly", "bokeh"))]
