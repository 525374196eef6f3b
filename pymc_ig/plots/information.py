"""An information matrix as a heat map."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import xarray as xr

from pymc_ig.core.errors import unknown_name
from pymc_ig.core.selection import select_names
from pymc_ig.plots.drawing import colors
from pymc_ig.plots.drawing.axes import (
    MOST_SEPARATED,
    Axis,
    band_edges,
    band_ticks,
    middles,
    number,
    rotation,
    text_widths,
)
from pymc_ig.plots.drawing.canvas import Canvas, Visuals, with_defaults

if TYPE_CHECKING:
    from arviz_base.labels import Labeller
    from arviz_plots import PlotCollection
    from scipy.sparse import csr_array

    from pymc_ig.information.matrix import Information

KINDS = ("matrix", "partial_correlation")
VISUALS = {"heatmap": True, "separator": True, "block_label": True, "value": True}
MOST_CELLS = 200  # along a side; beyond that a cell stands for several rows
MOST_LABELS = 40  # along a side, that can be read
MOST_VALUES = 8  # rows up to which each cell has room for its number


def plot_information(
    information: Information,
    kind: Literal["matrix", "partial_correlation"] = "matrix",
    *,
    var_names: str | Sequence[str] | None = None,
    filter_vars: Literal["like", "regex"] | None = None,
    plot_collection: PlotCollection | None = None,
    backend: str | None = None,
    labeller: Labeller | None = None,
    visuals: Visuals | None = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Plot an information matrix, or its partial correlations, in blocks by variable.

    Up to 40 rows get a labelled cell each. A larger matrix is drawn on 200 × 200 cells, each
    showing the entry of largest magnitude that falls in it. Exact zeros are blank.

    Parameters
    ----------
    information : Information
    kind : {"matrix", "partial_correlation"}
        The entries on a signed log scale, or −Fᵢⱼ / √(Fᵢᵢ Fⱼⱼ) on a linear one.
    var_names, filter_vars : optional
        Select blocks, as in ArviZ. The other variables are hidden, not marginalised.
    plot_collection : PlotCollection, optional
        A collection with one empty panel to draw in.
    backend : {"matplotlib", "plotly", "bokeh"}, optional
    labeller : Labeller, optional
        Renames the variables.
    visuals : mapping, optional
        False or keywords for "heatmap", "separator", "block_label" and "value".
    **pc_kwargs
        `figure_kwargs`, as in `PlotCollection.grid`.

    Returns
    -------
    PlotCollection
    """
    if kind not in KINDS:
        raise unknown_name(kind, KINDS, "kind")
    visuals = with_defaults(visuals, VISUALS)
    grid = _ImageCells(information, _blocks(information, var_names, filter_vars), labeller)
    note = ", largest in each cell" if grid.pooled else ""
    if kind == "matrix":
        image = colors.signed_log(grid.pool(information.matrix), information.title + note)
    else:
        values = grid.pool(information.partial_correlations())
        image = colors.linear(values, f"Partial correlation ({information.title}){note}")
    if plot_collection is None:
        data = xr.Dataset({kind: (("row", "column"), image.values)})
        canvas = Canvas.create(data, visuals, backend, grid.figure_size(), pc_kwargs)
        canvas.native.arrange(canvas.figure, [_only_panel(canvas)], 0)
    else:
        canvas = Canvas.over(plot_collection, visuals, backend, pc_kwargs)
    _draw(canvas, grid, image)
    return canvas.collection


def _blocks(
    information: Information,
    var_names: str | Sequence[str] | None,
    filter_vars: Literal["like", "regex"] | None,
) -> dict[str, np.ndarray]:
    """Return the rows of each selected variable that has any."""
    if not hasattr(information, "blocks"):
        raise TypeError(
            f"plot_information needs an Information, not a {type(information).__name__}. "
            "Pass the result of ig.fisher_information(model, at=...)."
        )
    rows = np.arange(information.matrix.shape[0])
    names = select_names(xr.Dataset(dict.fromkeys(information.blocks, 0)), var_names, filter_vars)
    blocks = {name: rows[information.blocks[name]] for name in names}
    blocks = {name: block for name, block in blocks.items() if block.size}
    if not blocks:
        raise ValueError("var_names selects no row of the matrix. Widen the selection.")
    return blocks


class _ImageCells:
    """The cells of the image: which rows fall in each, and what they are called."""

    def __init__(
        self, information: Information, blocks: Mapping[str, np.ndarray], labeller: Any
    ) -> None:
        sizes = np.array([len(block) for block in blocks.values()])
        names = [str(labeller.var_name_to_str(name) or "") if labeller else name for name in blocks]
        self.rows = np.concatenate(list(blocks.values()))
        self.labelled = len(self.rows) <= MOST_LABELS
        first = np.r_[0, np.cumsum(sizes)]
        if self.labelled:
            self.edges, self.names = first, names
            self.pixels = max(18.0 * len(self.rows), 440)
            self.ticks = middles(np.arange(len(self.rows) + 1)).tolist()
            self.labels = [
                name + information.labels[row].removeprefix(variable)
                for name, (variable, block) in zip(names, blocks.items(), strict=True)
                for row in block
            ]
        else:
            self.edges, self.names = np.rint(MOST_CELLS * band_edges(sizes)), []
            self.pixels = 600.0
            names = [f"{n} ({s:,})" if s > 1 else n for n, s in zip(names, sizes, strict=True)]
            self.ticks, self.labels = band_ticks(self.edges, names, self.pixels)
        self.n = int(self.edges[-1])
        start = np.interp(np.arange(len(self.rows)), first, self.edges).astype(int)
        self._starts, self._pool = np.unique(start.clip(max=self.n - 1), return_inverse=True)
        self.pooled = len(self._starts) < len(self.rows)
        self.angle = rotation(np.array(self.ticks) * self.pixels / self.n, self.labels)
        self.margin = text_widths(self.names).max() + 10 if self.names else 0

    def pool(self, matrix: csr_array) -> np.ndarray:
        """Return each cell's entry of largest magnitude, in time and memory linear in nnz."""
        entries = matrix[self.rows][:, self.rows].tocoo()
        k = len(self._starts)
        cell = self._pool[entries.row] * k + self._pool[entries.col]
        high, low = np.zeros((2, k * k))
        np.fmax.at(high, cell, entries.data)
        np.fmin.at(low, cell, entries.data)
        pooled = np.where(high >= -low, high, low).reshape(k, k)
        # An element wider than a cell fills all of its cells.
        owner = np.searchsorted(self._starts, np.arange(self.n), side="right") - 1
        return pooled[np.ix_(owner, owner)]

    def figure_size(self) -> tuple[float, float]:
        labels = text_widths(self.labels).max()
        below = labels * np.sin(np.radians(self.angle))
        return self.pixels + self.margin + labels + 120, self.pixels + below + 30


def _only_panel(canvas: Canvas) -> Any:
    target = canvas.collection.get_viz("plot")
    if isinstance(target, xr.DataArray | xr.Dataset):
        raise ValueError(
            "plot_information draws one panel, and plot_collection has several. "
            "Pass a collection with one, or leave plot_collection out."
        )
    return target


def _draw(canvas: Canvas, grid: _ImageCells, image: colors.Heatmap) -> None:
    target, n = _only_panel(canvas), grid.n
    aspect = 1 + grid.margin / grid.pixels
    if canvas.shows("heatmap"):
        artist = canvas.native.heatmap(target, image, aspect, canvas.keywords("heatmap"))
        canvas.keep("heatmap", artist)
    edges = grid.edges if len(grid.edges) - 1 <= MOST_SEPARATED else grid.edges[[0, -1]]
    for x, y in (((edges, edges), (0, n)), ((0, n), (edges, edges))):
        canvas.segments("separator", target, x, y, color="B2", width=0.8)
    for name, y in zip(grid.names, middles(grid.edges), strict=False):
        canvas.text("block_label", target, 1.015 * n, y, name, horizontal_align="left")
    if n <= MOST_VALUES:
        for i, j in np.argwhere(image.values):
            color = "#ffffff" if abs(image.shades[i, j]) > 0.6 else "#000000"
            canvas.text("value", target, j + 0.5, i + 0.5, number(image.values[i, j]), color=color)
    pad = 0.003 * n
    rows = Axis((n + pad, -pad), grid.ticks, grid.labels)
    canvas.axes(target, replace(rows, limits=(-pad, n * aspect + pad), rotation=grid.angle), rows)
