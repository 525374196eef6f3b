"""The leave-one-out columns of a comparison."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from pymc_ig.diagnostics.psis import leave_one_out
from pymc_ig.diagnostics.source import Source
from pymc_ig.errors import NotDefinedError, listing
from pymc_ig.model.engine.program import select
from pymc_ig.model.pointwise import pointwise

_MOST_VALUES, _LEAST_DRAWS = 2**26, 1000  # beyond the first, draws are thinned towards the second
_LEAST_EFFECTIVE = 30


class Loo(NamedTuple):
    """A value per observation, and the number of draws that gave them."""

    elpd: np.ndarray
    p: np.ndarray
    k: np.ndarray
    draws: int
    corrected: bool = False  # by log p − log q

    def ordered(self, order: np.ndarray) -> "Loo":
        return self._replace(elpd=self.elpd[order], p=self.p[order], k=self.k[order])


def loo(source: Source) -> Loo:
    """Leave out each term of the observed variables in turn."""
    terms, n = pointwise(source.reading), int(np.prod(source.shape))
    names = listing(repr(v.name) for v in source.reading.observed)
    if terms.size == 1:
        raise NotDefinedError(
            f"{names} is a single term, so nothing is left once it is left out. Write the "
            "likelihood with a term per row, or compare by log_evidence."
        )
    kept = slice(None, None, max(1, n // max(_LEAST_DRAWS, _MOST_VALUES // terms.size)))
    log_lik = terms(select(source.draws, kept))
    if not np.isfinite(log_lik.sum()):
        raise NotDefinedError(f"The log likelihood of {names} is not finite at some draws. Refit.")
    ratios = (found.log_p - found.log_q)[kept] if (found := source.approximation) else None
    # A correction that rests on a few draws would turn LOO into their log likelihood.
    corrected = ratios is not None and np.sum(special.softmax(ratios) ** 2) < 1 / _LEAST_EFFECTIVE
    if corrected and ratios is not None:
        figures = leave_one_out(log_lik, ratios)
    else:
        figures = leave_one_out(log_lik, 0.0, source.efficiency)
    return Loo(figures[0], figures[1], figures[2], log_lik.shape[1], bool(corrected))


def loo_table(results: Mapping[str, Loo]) -> pd.DataFrame:
    """Return `az.compare`'s table, unrounded."""
    from arviz_stats import compare
    from arviz_stats.utils import ELPDDataLOO

    # Stacking exponentiates these, and its weights are the same for any shift of a row.
    shift = np.max([r.elpd for r in results.values()], axis=0)
    data = {}
    for name, r in results.items():
        good = min(1 - 1 / np.log10(r.draws), 0.7)
        data[name] = ELPDDataLOO(
            elpd=r.elpd.sum(),
            se=np.sqrt(len(r.elpd) * r.elpd.var(ddof=1)),
            p=r.p.sum(),
            n_samples=r.draws,
            n_data_points=len(r.elpd),
            scale="log",
            warning=bool((r.k > good).any()),
            good_k=good,
            elpd_i=xr.DataArray(r.elpd - shift),
            pareto_k=xr.DataArray(r.k),
        )
    return compare(data, round_to="none")
