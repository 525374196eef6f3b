"""Diagnoses and information matrices with known contents."""

from dataclasses import dataclass

import numpy as np
import xarray as xr
from scipy import sparse

SCHOOLS = ["Choate", "Deerfield", "Exeter"]


def variable(mse, bound, verdict="ok", mean=0.0, crb=np.nan, mcse=None, **coords):
    """One variable's statistics and verdicts; the keywords left over are its coords."""
    shape = tuple(map(len, coords.values()))
    mse, bound, mean, crb = (np.broadcast_to(x, shape) * 1.0 for x in (mse, bound, mean, crb))
    with np.errstate(all="ignore"):
        efficiency = np.divide(bound, mse)
    columns = {"posterior_mean": mean, "posterior_mse": mse, "bound": bound}
    columns |= {"efficiency": efficiency, "mcse": 0.05 * efficiency if mcse is None else mcse}
    columns |= {"crb": crb, "crb_mcse": 0, "data_share": 1}
    values = [np.broadcast_to(column, shape) for column in columns.values()]
    return (
        xr.DataArray(values, {"statistic": list(columns)} | coords, ["statistic", *coords]),
        xr.DataArray(np.broadcast_to(verdict, shape).copy(), coords, list(coords)),
    )


def diagnosed(draws=60, **variables):
    """A DataTree with the group `information` and a Gaussian posterior to match."""
    statistics = xr.Dataset({name: pair[0] for name, pair in variables.items()})
    verdict = xr.Dataset({name: pair[1] for name, pair in variables.items()})
    reason = verdict.map(lambda v: xr.where(v == "unchecked", "It is discrete.", ""))
    z = np.random.default_rng(0).normal(size=(2, draws))
    noise = xr.DataArray(z, {"chain": [0, 1], "draw": range(draws)})
    columns = {str(s): statistics.sel(statistic=s, drop=True) for s in statistics.statistic.values}
    mean, mse = columns["posterior_mean"], columns["posterior_mse"]
    idata = xr.DataTree.from_dict({"posterior": noise * np.sqrt(mse) + mean})
    columns |= {"verdict": verdict, "reason": reason}
    idata["information"] = xr.DataTree.from_dict(
        {"/": xr.Dataset(attrs={"format_version": 1})} | columns
    )
    return idata


def schools(draws=60):
    """Six elements and all five verdicts."""
    return diagnosed(
        draws,
        mu=variable(9, 8.41, mean=4, crb=16),
        tau=variable(4, 1, "non_gaussian", mean=3, crb=np.inf),
        theta=variable(
            [25, 1, 16], [25, 4, 9], ["ok", "too_narrow", "mismatch"], [6, 5, -2], school=SCHOOLS
        ),
        k=variable(0.25, np.nan, "unchecked", mean=1),
    )


def crowd(n=5000, alarm=3210):
    """Two scalars beside a long vector with a single alarm."""
    rng = np.random.default_rng(1)
    mse = np.exp(rng.normal(size=n))
    bound, verdict = mse * np.exp(rng.normal(-0.05, 0.06, n)), np.full(n, "ok", dtype="U12")
    bound[alarm], verdict[alarm] = 1.6 * mse[alarm], "too_narrow"
    return diagnosed(
        2,
        mu=variable(1e-4, 1e-4),
        tau=variable(0.01, 0.002, "non_gaussian"),
        a=variable(mse, bound, verdict, group=range(n)),
    )


@dataclass
class Matrix:
    """The part of `Information` that the plots read."""

    matrix: sparse.csr_array
    labels: list
    blocks: dict
    title: str = "Fisher information"

    def partial_correlations(self):
        diagonal = self.matrix.diagonal()
        scale = sparse.diags_array(np.where(diagonal > 0, diagonal, np.inf) ** -0.5)
        return (sparse.diags_array(2.0 * (diagonal > 0)) - scale @ self.matrix @ scale).tocsr()


def information(matrix, **sizes):
    labels, blocks = [], {}
    for name, size in sizes.items():
        blocks[name] = slice(len(labels), len(labels) + size)
        labels += [name] if size == 1 else [f"{name}[{i}]" for i in range(size)]
    return Matrix(sparse.csr_array(matrix), labels, blocks)


def arrow(n):
    """Two slopes tied to `n` group effects, and a scale that the data do not see."""
    rng = np.random.default_rng(2)
    ties = sparse.csr_array(rng.normal([[1], [-1]], 0.3, (2, n)))
    slopes, groups = sparse.eye_array(2) * 10.0 * n, sparse.diags_array(rng.uniform(2, 30, n))
    tau = sparse.csr_array((1, 1))
    matrix = sparse.block_array([[slopes, ties, None], [ties.T, groups, None], [None, None, tau]])
    return information(matrix, b=2, a=n, tau=1)
