"""The MSE of estimators against the bound."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
import xarray as xr

from pymc_ig.core.errors import listing, unknown_name
from pymc_ig.plots.drawing.canvas import Canvas, Mark, Visuals, series_marks, with_defaults
from pymc_ig.plots.elements import identify
from pymc_ig.plots.mse_panel import FLAGS, Panel, draw_panel
from pymc_ig.studies.bound import CONDITIONS
from pymc_ig.studies.storage import Groups, read_tree, swept

if TYPE_CHECKING:
    from arviz_base.labels import Labeller
    from arviz_plots import PlotCollection

MOST_PANELS = 24  # that one figure can show
VISUALS = dict.fromkeys(
    ["mse", "error_bar", "link", "bound", "bound_error", *FLAGS, "target", "separator"], True
) | {"caption": True, "legend": True}


def plot_mse(
    study: xr.DataTree,
    *,
    x: str | None = None,
    var_names: str | Sequence[str] | None = None,
    filter_vars: Literal["like", "regex"] | None = None,
    coords: Mapping[str, Any] | None = None,
    backend: str | None = None,
    labeller: Labeller | None = None,
    visuals: Visuals | None = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Plot each estimator's MSE, with ± 2 standard errors, against the bound, on log axes.

    A sweep gets a panel per element, with the setting along x. A single study gets one panel,
    with the elements along x.

    Parameters
    ----------
    study : DataTree
        The result of `mse_study`, `sweep` or `sample_size`.
    x : str, optional
        The setting along x; by default the first. The others get a panel for each value.
    var_names, filter_vars, coords : optional
        Select elements, as in ArviZ. `coords` also selects estimators and settings.
    backend : {"matplotlib", "plotly", "bokeh"}, optional
    labeller : Labeller, optional
    visuals : mapping, optional
        False, True or keywords for "mse", "error_bar", "link", "bound", "bound_error", "biased",
        "below", "trouble", "target", "separator" and "legend"; False for "caption".
    **pc_kwargs
        `figure_kwargs`, as in `PlotCollection.wrap`.

    Returns
    -------
    PlotCollection
    """
    from arviz_base.labels import BaseLabeller

    visuals = with_defaults(visuals, VISUALS)
    groups, dims = read_tree(study, var_names, filter_vars, coords), swept(study)
    if x is not None and x not in dims:
        raise unknown_name(x, dims, "x=")
    who = study.attrs.get("estimator_dim")  # None if the study has bounds only
    panels = _panels(study, groups, x or next(iter(dims), None), who, labeller or BaseLabeller())
    estimators = list(map(str, groups["counts"].get_index(who))) if who else []
    marks = series_marks(estimators, 8)
    columns = 2 if len(panels) == 4 else min(len(panels), 3)
    size = (760, 440) if columns == 1 else (400 * columns, 310 * -(-len(panels) // columns))
    names = [
        str(i) if len({p.title for p in panels}) < len(panels) else p.title
        for i, p in enumerate(panels)
    ]
    data = groups.get("mse", groups["bound"])
    canvas = Canvas.create(data, visuals, backend, size, pc_kwargs, names, columns=columns)
    targets = [canvas.panel(name) for name in names]
    key: dict[str, tuple[str, Mark]] = {}
    for target, panel in zip(targets, panels, strict=True):
        key |= draw_panel(canvas, target, panel, marks, 0.85 * size[0] / columns)
    canvas.native.arrange(canvas.figure, targets, 0)
    kinds = [k for k in CONDITIONS if (groups["settings"]["bound_kind"] == k).any()]
    bound = f"{listing(kinds).replace('bayesian', 'Bayesian')} bound"
    entries = {name: ("mse", mark) for name, mark in marks.items()}
    entries |= {bound: ("bound", Mark("_", "B1", 14))} | key
    canvas.legend(entries, _caption(study, groups, kinds, who, panels))
    return canvas.collection


def _panels(
    study: xr.DataTree, groups: Groups, x: str | None, who: str | None, labeller: Any
) -> list[Panel]:
    others = [dim for dim in swept(study) if dim != x]
    leading = [dim for dim in (who, *others, x) if dim]
    elements = [
        (name, sel, label)
        for array in groups["bound"].values()
        for name, _, sel, label in identify(array, labeller, leading)
    ]
    settings = list(product(*(groups["settings"].get_index(dim) for dim in others)))
    if not elements or any(0 in data.sizes.values() for data in groups.values()):
        raise ValueError("var_names and coords select no element. Widen the selection.")
    if x and len(elements) * len(settings) > MOST_PANELS:
        raise ValueError(
            f"This would take {len(elements) * len(settings):,} panels, and at most {MOST_PANELS} "
            "are legible. Select fewer with var_names= and coords=."
        )
    arrays = _stacked(groups, who, others, x)
    if x is None:
        labels = [label for *_, label in elements]
        sizes = {str(name): array.size for name, array in groups["bound"].items()}
        return [
            Panel(
                "MSE" if who else "bound",
                "",
                pd.Index(labels),
                {k: v[:, 0, 0] for k, v in arrays.items()},
                sizes,
            )
        ]
    panels = []
    for (e, (name, sel, label)), (s, values) in product(enumerate(elements), enumerate(settings)):
        where = "".join(f", {dim} = {value}" for dim, value in zip(others, values, strict=True))
        one = {key: array[:, s, :, e] for key, array in arrays.items()}
        title = f"{'MSE' if who else 'bound'} of {label}{where}"
        target = _target(study, name, sel)
        panels.append(Panel(title, x, groups["settings"].get_index(x), one, {}, target))
    return panels


def _stacked(
    groups: Groups, who: str | None, others: Sequence[str], x: str | None
) -> dict[str, np.ndarray]:
    """Return arrays with the axes (estimator, other settings, x, element)."""
    leading = [dim for dim in (who, *others, x) if dim]
    sizes = groups["settings"].sizes
    middle = (int(np.prod([sizes[dim] for dim in others])), sizes[x] if x else 1)
    first = groups["counts"].sizes[who] if who else 1

    def flat(array: xr.DataArray) -> np.ndarray:
        ordered = array.transpose(*[dim for dim in leading if dim in array.dims], ...)
        return ordered.to_numpy().reshape(first if who in array.dims else 1, *middle, -1)

    arrays: dict[str, np.ndarray] = {
        key: np.concatenate([flat(array) for array in groups[key].values()], axis=-1)
        for key in ("bound", "bound_mcse", "mse", "mse_mcse", "verdict")
        if key in groups
    }
    if who:
        trouble = flat(groups["counts"]["failed"] + groups["counts"]["unconverged"]) > 0
        arrays["trouble"] = np.broadcast_to(trouble, arrays["mse"].shape)
    return arrays


def _target(study: xr.DataTree, name: Any, sel: Mapping[str, Any]) -> float:
    """Return the variance that `sample_size` aimed at for this element, or NaN."""
    if "target" not in study.children:
        return np.nan
    targets = study["target"]["variance"].to_series()
    own = [name, f"{name}[{', '.join(map(str, sel.values()))}]"]
    return float(targets[targets.index.isin(own)].min())


def _caption(
    study: xr.DataTree, groups: Groups, kinds: list[str], who: str | None, panels: list[Panel]
) -> str:
    """Say what the bound holds for, and what the picture leaves out."""
    parts = ["Bars are ± 2 standard errors."] if who else []
    parts += [CONDITIONS[kind] for kind in kinds]
    if any(np.isnan(panel.arrays["bound"]).all() for panel in panels):
        parts.append("Where no bound is drawn, the study's notes say why.")
    if who:
        parts += _troubled_replicates(groups["counts"], who)
    if study.attrs.get("interrupted"):
        parts.append("The study was cut short.")
    return " ".join(parts)


def _troubled_replicates(counts: xr.Dataset, who: str) -> Iterator[str]:
    """Yield a sentence for each estimator that failed or did not converge in some replicates."""
    for name in counts.get_index(who):
        n = {key: int(x.sum()) for key, x in counts.sel({who: name}).items()}
        troubles = [f"{n['failed']:,} failed and are left out"] if n["failed"] else []
        if n["unconverged"]:
            troubles.append(f"{n['unconverged']:,} did not converge and are kept")
        if troubles:
            yield f"{name}: of {n['used'] + n['failed']:,} replicates, {'; '.join(troubles)}."
