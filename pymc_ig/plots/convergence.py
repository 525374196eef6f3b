"""How fast searches approach the optimum."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from pymc_ig.estimation.estimate import Estimate
from pymc_ig.plots.drawing.axes import Axis, LogScale
from pymc_ig.plots.drawing.canvas import CROSS, Canvas, Mark, Visuals, series_marks, with_defaults

if TYPE_CHECKING:
    from arviz_plots import PlotCollection

VISUALS = dict.fromkeys(["trace", "iteration", "unconverged", "caption", "legend"], True)
_LEAST = 1e-9  # a smaller gap is rounding
_MOST_MARKED = 60  # iterations whose markers do not yet merge into the line


def plot_convergence(
    estimates: Estimate | Sequence[Estimate] | Mapping[str, Estimate],
    *,
    backend: str | None = None,
    visuals: Visuals | None = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Plot how far each search was below the highest value that any reached, by iteration.

    Parameters
    ----------
    estimates : Estimate, or a list or dict of them
        Results of `find_mle` or `em` for one model and one data set. A dict names them.
    backend : {"matplotlib", "plotly", "bokeh"}, optional
    visuals : mapping, optional
        False, True or keywords for "trace", "iteration", "unconverged" and "legend"; False for
        "caption".
    **pc_kwargs
        `figure_kwargs`, as in `PlotCollection.wrap`.

    Returns
    -------
    PlotCollection
    """
    named, visuals = _named(estimates), with_defaults(visuals, VISUALS)
    traces = {name: e.trace.iloc[:, 0] for name, e in named.items()}
    kinds = list(dict.fromkeys(str(trace.name).replace("_", " ") for trace in traces.values()))
    if len({e._priors for e in named.values()}) > 1:
        raise ValueError(
            "Some of these estimates maximise the posterior and others the likelihood, so their "
            "traces cannot be compared. Plot them apart."
        )
    best, what = max(trace.max() for trace in traces.values()), " or ".join(kinds)
    gaps = xr.Dataset(
        {
            "gap": xr.concat(
                [(best - t).to_xarray() for t in traces.values()], "estimate", join="outer"
            )
        }
    )
    gaps = gaps.assign_coords(estimate=list(traces))
    values = gaps["gap"].to_numpy()
    scale = LogScale(values[~np.isnan(values)], within=(_LEAST, np.inf))
    x_axis, x_of = _iterations(values.shape[1] - 1)
    canvas = Canvas.create(gaps, visuals, backend, (760, 440), pc_kwargs)
    target, key = canvas.collection.get_viz("plot"), dict[str, tuple[str, Mark]]()
    flag, marks = dict[str, tuple[str, Mark]](), series_marks(named, 6)
    for (name, e), row in zip(named.items(), values, strict=True):
        gap = row[: len(e.trace)]
        x, y, mark = x_of[: len(gap)], scale.place(gap), marks[name]
        canvas.line("trace", target, x, y, color=mark.color, width=1.5)
        marked = np.unique(np.geomspace(1, len(x), _MOST_MARKED).round().astype(int) - 1)
        marked = np.arange(len(x)) if len(x) <= _MOST_MARKED else marked
        tips = [
            f"{name}, iteration {i} ({e.trace['step'][i]}): {best - gap[i]:.9g}" for i in marked
        ]
        canvas.points("iteration", target, x[marked], y[marked], mark, tips)
        key[f"{name} ({e.iterations:,})"] = ("iteration", mark)
        if not e.converged:
            canvas.points("unconverged", target, x[-1:], y[-1:], CROSS)
            flag["not converged"] = ("unconverged", CROSS)
    canvas.axes(target, x_axis, scale.axis(f"best − {what}"))
    canvas.legend(key | flag, f"The best {what} is {best:.8g}. In brackets: iterations.")
    return canvas.collection


def _named(estimates: Any) -> dict[str, Estimate]:
    several = list(estimates) if isinstance(estimates, list | tuple) else [estimates]
    if isinstance(estimates, Mapping):
        several = list(estimates.values())
    if not several or not all(isinstance(e, Estimate) for e in several):
        raise TypeError("Expected the result of ig.find_mle or ig.em, or a list or dict of them.")
    names = (
        list(map(str, estimates)) if isinstance(estimates, Mapping) else [e.method for e in several]
    )
    counts = Counter(names)
    return {
        f"{name} {names[: i + 1].count(name)}" if counts[name] > 1 else name: e
        for i, (name, e) in enumerate(zip(names, several, strict=True))
    }


def _iterations(last: int) -> tuple[Axis, np.ndarray]:
    """Return the x axis, and where each iteration lies. A long one is a log axis, with 0 beside."""
    x = np.arange(last + 1, dtype=float)
    if last <= _MOST_MARKED:
        ticks = x[:: next(step for step in (1, 2, 5, 10) if last <= 10 * step)].tolist()
        limits = (-0.03 * last - 0.1, 1.03 * last + 0.1)
        return Axis(limits, ticks, [f"{t:.0f}" for t in ticks], "iteration"), x
    x[0] = 0.5
    marked = [0, *(d * 10**p for p in range(8) for d in (1, 3) if d * 10**p <= last)]
    labels = [f"{t:,}" for t in marked]
    return Axis((0.42, 1.2 * last), x[marked].tolist(), labels, "iteration", log=True), x
