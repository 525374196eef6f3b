"""What each release stored still opens whole. A folder holds the files of one release.

To add a release's, run this file there, with the folder as its argument.
"""

import sys
from pathlib import Path

import numpy as np
import pymc as pm
import pytest
import xarray as xr

import pymc_ig as ig

QUIET = {"random_seed": 0, "progressbar": False}
RELEASES = sorted(Path(__file__).parent.glob("[0-9]*"))
each_release = pytest.mark.parametrize("folder", RELEASES, ids=lambda folder: folder.name)


def build(n=4):
    """Two means with a posterior variance of 1 / (n + 1), and a standard bound of 1 / n."""
    with pm.Model(coords={"side": ["left", "right"]}) as model:
        pm.Normal("y", pm.Normal("a", dims="side"), observed=np.ones((n, 2)))
    return model


def store(folder):
    model = build()
    ig.factor_graph(model, elements=True).save(folder / "graph.json")
    ig.diagnose(ig.fit(model, draws=200, **QUIET), model).to_netcdf(folder / "fit.nc")
    ig.sweep(build, {"n": [4, 9]}, estimator="map", at={"a": 0}, replicates=20, **QUIET).to_netcdf(
        folder / "sweep.nc"
    )


@each_release
def test_graph(folder):
    graph = ig.load_graph(folder / "graph.json")
    assert graph.markov_blanket("a[right]").children == {f"y[{i}, 1]" for i in range(4)}
    assert graph.labels == ig.factor_graph(build(), elements=True).labels
    assert "a[left]" in graph.to_svg()


@each_release
def test_fit_and_diagnosis(folder):
    idata, model = xr.load_datatree(folder / "fit.nc"), build()
    table = ig.summary(idata, reasons=True)
    assert list(table.index) == ["a[left]", "a[right]"]
    np.testing.assert_allclose(table[["bound", "crb", "data_share"]], [[0.2, 0.25, 0.8]] * 2)
    assert ig.plot_crb(idata, backend="matplotlib").get_viz("bound")
    np.testing.assert_allclose(ig.nuts_start(idata, model)["initvals"]["a"], 0.8, atol=1e-3)
    gap = ig.compare({"stored": (model, idata)}, **QUIET)["elbo_gap"].item()
    assert gap == pytest.approx(0, abs=0.01)


@each_release
def test_sweep(folder):
    curves = xr.load_datatree(folder / "sweep.nc")
    np.testing.assert_allclose(ig.summary(curves)["bound"], [1 / 4, 1 / 4, 1 / 9, 1 / 9])
    assert ig.plot_mse(curves, backend="matplotlib").get_viz("figure").axes


if __name__ == "__main__":
    store(Path(sys.argv[1]))
