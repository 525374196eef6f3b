"""The plots, and a stored study."""

import tempfile
from pathlib import Path

import xarray as xr

import pymc_ig as ig
from tests.breadth.checks.common import (
    QUIET,
    as_users_have_it,
    check,
    parameter_names,
)
from tests.breadth.trial import require


def _drawn(t, plot, *args, **kwargs):
    import matplotlib.pyplot as plt

    figure = t.call(plot, *args, backend="matplotlib", **kwargs).viz["figure"].item()
    t.call(figure.canvas.draw)
    require(any(axes.has_data() for axes in figure.axes), f"{plot.__name__} is empty")
    plt.close(figure)


@check("Plots")
def plots(t):
    """They are drawn, and are not empty."""
    _drawn(t, ig.plot_crb, ig.diagnose(as_users_have_it(t), t.model, random_seed=0, **t.roles))
    information = ig.fisher_information(t.model, t.at, random_seed=0, **t.roles)
    _drawn(t, ig.plot_information, information)
    point = {name: 1.1 * t.at[name] for name in parameter_names(t)}
    study = ig.mse_study(
        t.model, lambda data: point, t.at, 5, var_names=list(point), **t.roles, **QUIET
    )
    _drawn(t, ig.plot_mse, study)
    _drawn(t, ig.plot_convergence, ig.find_mle(t.model, t.latents or None, max_iter=3, **t.roles))
    with tempfile.TemporaryDirectory() as folder:
        t.call(study.to_netcdf, path := Path(folder) / "study.nc")
        require(
            ig.summary(xr.load_datatree(path)).equals(ig.summary(study)), "a stored study differs"
        )
