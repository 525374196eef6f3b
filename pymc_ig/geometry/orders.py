"""Amari's (2001) decomposition of a discrete joint distribution into orders of interaction."""

from dataclasses import dataclass
from functools import partial
from itertools import combinations
from math import comb, prod

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike
from scipy import sparse

from pymc_ig.core import budget
from pymc_ig.core.errors import NotDefinedError
from pymc_ig.core.memory import require_memory
from pymc_ig.geometry.distribution import real, require
from pymc_ig.geometry.solvers import solver
from pymc_ig.numerics.formulas.special import mass_kl
from pymc_ig.numerics.optimize.line_search import backtrack

_TOLERANCE = 1e-11  # on the probabilities of the margins
_MEMORY = 20  # past sweeps that Anderson's extrapolation combines
_MOST_NEWTON = 5000  # parameters, up to which a dense Hessian is affordable


@dataclass(frozen=True, eq=False)
class Interactions:
    """KL(p ‖ uniform), split by order of interaction. All divergences are in nats.

    Attributes
    ----------
    orders
        KL(p⁽ᵏ⁾ ‖ p⁽ᵏ⁻¹⁾) for k = 1, …, n. The first is the unevenness of the margins.
    total
        KL(p ‖ uniform), which they add up to.
    dependence
        KL(p ‖ product of its margins), the multi-information: the sum from order 2 on.
    projections
        The tables p⁽ᵏ⁾ along `order`, from the uniform one to p: each has p's k-way margins and no
        higher interaction.
    """

    orders: pd.Series
    total: float
    dependence: float
    projections: xr.DataArray

    def __repr__(self) -> str:
        table = self.orders.to_frame().to_string(float_format="{:.6f}".format)
        return f"{table}\ntotal {self.total:.6f}, of which dependence {self.dependence:.6f}"


def interactions(table: ArrayLike | xr.DataArray) -> Interactions:
    """Split a joint distribution's divergence from the uniform one into orthogonal orders.

    Parameters
    ----------
    table
        Counts or probabilities, an axis per variable: an array, a DataArray, or the result of
        `pd.crosstab` or `value_counts`. Cells may be zero. Counts are taken as the distribution
        itself, so sampling noise adds about (degrees of freedom)/2N to each order.
    """
    if isinstance(table, pd.Series | pd.DataFrame):
        table = _unstacked(table)
    labelled = table if isinstance(table, xr.DataArray) else None
    p = real(table, "table", 1)
    require(p >= 0, "table must hold counts or probabilities, and has a negative cell.")
    require(p.sum() > 0, "table is empty: all its cells are zero.")
    require_memory(16 * p.size * (p.ndim + 6), "This table", "Sum over some variables.")
    p /= p.sum()
    tables = [np.full(p.shape, 1 / p.size)]
    for order in range(1, p.ndim):
        tables.append(_with_margins(p, tables[-1], order))
    tables.append(p)
    like = xr.DataArray(p) if labelled is None else labelled
    name = "order" if "order" not in (*like.dims, *like.coords) else "interaction_order"
    projections = xr.DataArray(np.stack(tables), like.coords, (name, *like.dims))
    orders = pd.Series(map(_kl, tables[1:], tables), pd.RangeIndex(1, len(tables), name="order"))
    projections = projections.assign_coords({name: np.arange(len(tables))})
    return Interactions(orders.rename("kl"), _kl(p, tables[0]), _kl(p, tables[1]), projections)


def _unstacked(table: pd.Series | pd.DataFrame) -> xr.DataArray:
    """Give each level of a MultiIndex its own axis. A combination that is not listed is zero."""
    array = xr.DataArray(table)
    stacked = [dim for dim in array.dims if isinstance(array.indexes[dim], pd.MultiIndex)]
    return array.unstack(stacked, fill_value=0) if stacked else array


def _kl(p: np.ndarray, q: np.ndarray) -> float:
    log_ratio = np.log(np.maximum(q, 1e-320)) - np.log(np.maximum(p, 1e-320))
    return float(mass_kl(p, q - p, log_ratio).sum())


def design(shape: tuple[int, ...], order: int) -> sparse.csr_array:
    """Return the indicators (cell, parameter) of a log-linear model, with level 0 as reference."""
    by_order = [sparse.csr_array(np.ones((1, 1)))] + [sparse.csr_array((1, 0))] * order
    for n in shape:
        out, on = np.ones((n, 1)), sparse.eye_array(n, n - 1, k=-1)
        lower = [sparse.csr_array((by_order[0].shape[0], 0)), *by_order]
        by_order = [
            sparse.hstack([sparse.kron(same, out, "csr"), sparse.kron(less, on, "csr")], "csr")
            for same, less in zip(by_order, lower, strict=False)
        ]
    return sparse.hstack(by_order, "csr", float)


def _with_margins(p: np.ndarray, start: np.ndarray, order: int) -> np.ndarray:
    """Return the m-projection of p onto the tables with no interaction above this order.

    Proportional fitting is cheap, but crawls under strong interaction or towards a zero cell.
    """
    counts = np.ones(1)
    for n in p.shape:
        counts = np.convolve(counts, [1, n - 1])
    newton = counts[: order + 1].sum() <= _MOST_NEWTON
    work = comb(p.ndim, order) * (p.size + 2000)  # of one sweep
    if work > budget.PROPORTIONAL_FITTING / 10:
        raise NotDefinedError(
            f"A table of {p.ndim} variables and {p.size:,} cells has too many margins of order "
            f"{order} to fit. Sum over some variables."
        )
    sweeps = int(min(budget.PROPORTIONAL_FITTING / work, 500 if newton else 5000))
    q, done = _proportional_fit(p, start, order, sweeps)
    if not done and newton:
        q, done = _newton(p, q, design(p.shape, order))
    if not done:
        raise NotDefinedError(
            f"The fit of the margins of order {order} did not converge, as happens in large tables "
            "with many zero cells. Merge levels, or add a small count to every cell."
        )
    return q


def _proportional_fit(
    p: np.ndarray, start: np.ndarray, order: int, sweeps: int
) -> tuple[np.ndarray, bool]:
    """Iterative proportional fitting, with Anderson's extrapolation of the logarithms."""
    q = start
    margins = [(axes, _sum(p, axes)) for axes in combinations(range(p.ndim), p.ndim - order)]
    history: list[tuple[np.ndarray, np.ndarray]] = []
    for _ in range(sweeps):
        new, worst = q.copy(), 0.0
        for axes, goal in margins:
            now = _sum(new, axes)
            worst = max(worst, abs(now - goal).sum())
            new *= goal / np.where(now > 0, now, 1)
        if worst < _TOLERANCE:
            return new, True
        logs = np.log(np.maximum(new, 1e-300)).ravel()
        history = [*history[-_MEMORY:], (logs, logs - np.log(np.maximum(q, 1e-300)).ravel())]
        q = new
        if len(history) > 2:
            ends, moves = (np.diff(x, axis=0) for x in zip(*history, strict=True))
            weighted = moves * q.ravel()
            gram = weighted @ moves.T
            step = -(solver(gram)(weighted @ history[-1][1]) @ ends).reshape(p.shape) * (q > 0)
            step *= 10 / max(abs(step).max(), 10)
            if np.sum(q * (np.expm1(step) - step)) < np.sum((p - q) * step):  # the likelihood rises
                q = q * np.exp(step)
    return q, False


def _sum(table: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    """One axis at a time, outermost first, is several times faster than all at once."""
    for axis in axes:
        table = table.sum(axis, keepdims=True)
    return table


def _newton(p: np.ndarray, start: np.ndarray, x: sparse.csr_array) -> tuple[np.ndarray, bool]:
    """Poisson regression. A cell that tends to zero shrinks by a factor of e in each step."""
    live = start.ravel() > 0
    goal, q, x = p.ravel()[live], start.ravel()[live], x[live]
    x = x[:, x.sum(axis=0) > 0]
    dense = x.toarray() if x.nnz > 0.03 * prod(x.shape) and prod(x.shape) < 3e7 else None
    for _ in range(200):
        residual = (goal - q) @ x
        if dense is None:
            gram = (x.T @ (x * q[:, None])).toarray()
        else:
            root = dense * np.sqrt(q)[:, None]
            gram = root.T @ root
        step = x @ solver(gram)(residual)
        gain = (goal - q) @ step
        step *= min(1, 30 / max(abs(step).max(), 1))
        slope = (goal - q) @ step
        if slope > 0:
            step *= backtrack(partial(_rise, q, step, slope), slope, sufficient=0.1, shrink=0.5)[1]
        q = q * np.exp(step)
        if gain < 1e-20 or (gain < 1e-12 and abs(residual).max() < _TOLERANCE):
            break
    fitted = np.zeros(p.size)
    fitted[live] = q
    return fitted.reshape(p.shape), bool(abs((goal - q) @ x).max() < 1e-9)


def _rise(q: np.ndarray, step: np.ndarray, slope: float, length: float) -> tuple[float, None]:
    """Return the rise of the Poisson log likelihood along a step in log q, without cancellation."""
    return length * slope - q @ (np.expm1(length * step) - length * step), None
