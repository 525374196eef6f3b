import arviz_plots as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

from pymc_ig import plot_crb
from tests.plots import drawn
from tests.plots.synthetic import diagnosed, schools, variable

pytestmark = pytest.mark.filterwarnings("ignore:Dataset.to_array:FutureWarning")

# Variable, coords, mean ± √MSE and mean ± √bound.
ELEMENTS = [
    ("mu", {}, [1, 7], [1.1, 6.9]),
    ("tau", {}, [1, 5], [2, 4]),
    ("theta", {"school": "Choate"}, [1, 11], [1, 11]),
    ("theta", {"school": "Deerfield"}, [4, 6], [3, 7]),
    ("theta", {"school": "Exeter"}, [-6, 2], [-5, 1]),
    ("k", {}, [0.5, 1.5], []),
]


def beneath(pc, name, var_name, sel, reach=0.35):
    """The x of what a visual has just below an element's row in a forest plot."""
    row = pc.aes["y"][var_name].sel(sel).min().item()
    x, y = drawn.points(pc, name).T
    return x[(row - reach < y) & (y < row)]


@pytest.mark.slow_except("*-True")
@pytest.mark.parametrize("combined", [True, False])
def test_forest(backend, combined):
    idata = schools()
    idata["posterior"]["extra"] = idata["posterior"]["mu"] * 2
    before = idata.copy(deep=True)
    pc = az.plot_forest(idata, combined=combined, backend=backend)
    assert plot_crb(idata, plot_collection=pc) is pc
    for var_name, sel, error, bound in [*ELEMENTS, ("extra", {}, [], [])]:
        assert_allclose(beneath(pc, "posterior_error", var_name, sel), error)
        assert_allclose(beneath(pc, "bound", var_name, sel), bound)
    assert {"mean ± √bound", "mean ± √MSE", "too_narrow"} <= set(drawn.legend(pc))
    assert idata.identical(before)


def test_forest_keeps_its_labels_in_view():
    pc = az.plot_forest(schools(), combined=True)
    before = drawn.limits(pc, "x", column="labels")
    plot_crb(schools(), plot_collection=pc)
    assert drawn.limits(pc, "x", column="labels") == before


def test_forest_of_a_reordered_subset():
    coords = {"school": ["Exeter", "Choate"]}
    pc = az.plot_forest(schools(), var_names=["theta", "mu"], coords=coords, shade_label="school")
    plot_crb(schools(), plot_collection=pc)
    assert len(drawn.points(pc, "bound")) == 6
    for var_name, sel, _, bound in ELEMENTS[:5:2]:
        assert_allclose(beneath(pc, "bound", var_name, sel), bound)


@pytest.mark.parametrize("plot", [az.plot_forest, az.plot_dist])
@pytest.mark.parametrize("selected_by_arviz", [True, False])
def test_single_coordinate(plot, selected_by_arviz):
    coords = {"coords": {"school": "Exeter"}}
    pc = plot(schools(), var_names=["mu", "theta"], **(coords if selected_by_arviz else {}))
    plot_crb(schools(), plot_collection=pc, **({} if selected_by_arviz else coords))
    assert_allclose(np.sort(drawn.points(pc, "bound")[:, 0]), [-5, 1, 1.1, 6.9])


def test_forest_of_two_models(backend):
    idata = schools()
    pc = az.plot_forest({"nuts": idata, "advi": idata}, var_names="tau", backend=backend)
    with pytest.raises(ValueError, match="nuts and advi"):
        plot_crb(idata, plot_collection=pc)
    with pytest.raises(ValueError, match="Did you mean 'advi'"):
        plot_crb(idata, plot_collection=pc, coords={"model": "adv"})
    plot_crb(idata, plot_collection=pc, coords={"model": "advi"})
    assert_allclose(beneath(pc, "bound", "tau", {"model": "advi"}, 0.15), [2, 4])
    assert not beneath(pc, "bound", "tau", {"model": "nuts"}, 0.15).size
    plot_crb(idata, plot_collection=pc, coords={"model": "nuts"})
    assert_allclose(beneath(pc, "bound", "tau", {"model": "nuts"}, 0.15), [2, 4])
    assert drawn.legend(pc).count("ok") == 1


def in_panel(pc, artist, target):
    if pc.backend == "plotly":
        return any(trace is artist for trace in target.select_traces())
    return artist in (target.renderers if pc.backend == "bokeh" else target.collections)


@pytest.mark.slow_except("matplotlib")
def test_dist(backend):
    pc = az.plot_dist(schools(), backend=backend)
    plot_crb(schools(), plot_collection=pc)
    for var_name, sel, *expected in ELEMENTS:
        target = pc.get_target(var_name, sel)
        for name, ends in zip(("posterior_error", "bound"), expected, strict=True):
            pairs = zip(pc.get_viz(name), drawn.groups(pc, name), strict=True)
            assert_allclose([x for a, xy in pairs if in_panel(pc, a, target) for x, _ in xy], ends)
    assert (drawn.points(pc, "bound")[:, 1] < 0).all()


@pytest.mark.slow_except("matplotlib-hist", "plotly-ecdf", "bokeh-dot")
@pytest.mark.parametrize("kind", ["hist", "ecdf", "dot"])
def test_other_kinds_of_dist(backend, kind):
    pc = az.plot_dist(schools(), var_names="tau", kind=kind, backend=backend)
    x, y = drawn.points(plot_crb(schools(), plot_collection=pc), "bound").T
    assert_allclose(x, [2, 4])
    assert ((y > -0.2) & (y < 0)).all()


def test_elements_that_share_a_panel_are_stacked():
    pc = az.plot_dist(
        schools(),
        var_names="theta",
        cols=["__variable__"],
        aes={"color": ["school"]},
        visuals={"point_estimate_text": False},
    )
    x, y = drawn.points(plot_crb(schools(), plot_collection=pc), "bound").T
    assert_allclose(x, [-5, 1, 3, 7, 1, 11])
    assert len(set(y)) == 3


def test_pooled_elements_get_no_bound():
    pc = az.plot_dist(schools(), var_names="theta", sample_dims=["chain", "draw", "school"])
    with pytest.raises(ValueError, match="none of the selected elements"):
        plot_crb(schools(), plot_collection=pc)


def test_bad_collection():
    with pytest.raises(ValueError, match=r"only the result of az\.plot_forest"):
        plot_crb(schools(), plot_collection=az.plot_trace(schools(), var_names="mu"))
    pc = az.plot_dist(schools(), var_names="mu")
    with pytest.raises(ValueError, match="Leave backend out"):
        plot_crb(schools(), plot_collection=pc, backend="bokeh")
    with pytest.raises(ValueError, match="sets up a new figure"):
        plot_crb(schools(), plot_collection=pc, figure_kwargs={})


def test_dates_after_a_netcdf_round_trip(tmp_path):
    days = pd.date_range("2020-01-01", periods=2)
    diagnosed(x=variable(9, [1, 4], day=days)).to_netcdf(tmp_path / "fit.nc", engine="h5netcdf")
    with xr.open_datatree(tmp_path / "fit.nc", engine="h5netcdf") as idata:
        assert_allclose(drawn.points(plot_crb(idata), "bound")[:, 0], [1, 2])
        pc = az.plot_forest(idata, labels=["__variable__"])
        plot_crb(idata, plot_collection=pc)
    assert_allclose(beneath(pc, "bound", "x", {"day": days[1]}), [-2, 2])
