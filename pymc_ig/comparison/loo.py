"""Leave-one-out cross-validation by Pareto-smoothed importance sampling (PSIS-LOO)."""

from typing import NamedTuple

import numpy as np
from scipy import special

from pymc_ig.comparison.fitted_model import FittedModel
from pymc_ig.core import budget
from pymc_ig.core.errors import NotDefinedError, listing
from pymc_ig.engine.batches import select
from pymc_ig.model.density.pointwise import pointwise
from pymc_ig.numerics.integration.pareto import pareto_smooth
from pymc_ig.numerics.passes import passes

_LEAST_DRAWS = 1000  # that thinning leaves, however many observations there are
_LEAST_EFFECTIVE = 30  # the effective sample size that a correction by log p − log q needs


class Loo(NamedTuple):
    """Each observation's elpd, effective parameters p and Pareto k̂, and the number of draws."""

    elpd: np.ndarray
    p: np.ndarray
    k: np.ndarray
    draws: int
    corrected: bool = False  # by log p − log q

    def ordered(self, order: np.ndarray) -> "Loo":
        return self._replace(elpd=self.elpd[order], p=self.p[order], k=self.k[order])


def _leave_out(log_lik: np.ndarray, ratios: np.ndarray | None, efficiency: float) -> np.ndarray:
    """Return elpd, p and k̂ for each row. `ratios` is log p − log q, by column."""
    weights, k = pareto_smooth(-log_lik if ratios is None else ratios - log_lik, efficiency)
    peak, total = log_lik.max(axis=1), weights.sum(axis=1)
    likelihood = np.exp(log_lik - peak[:, None])
    elpd = np.log(np.vecdot(weights, likelihood) / total) + peak
    for i in np.flatnonzero(~(elpd - peak > -600)):  # the product underflows
        elpd[i] = special.logsumexp(log_lik[i], b=weights[i] / total[i])
    if ratios is not None:  # nearly equal weights can have any shape of tail, and it is harmless
        even = total**2 > 0.7 * len(ratios) * np.vecdot(weights, weights)
        k = np.where(even, k.clip(max=0.5), k)
    return np.stack([elpd, np.log(likelihood.mean(axis=1)) + peak - elpd, k])


def loo(source: FittedModel) -> Loo:
    """Leave out each term of the observed variables in turn."""
    terms, n = pointwise(source.reading), int(np.prod(source.shape))
    names = listing(repr(v.name) for v in source.reading.observed)
    if not terms.size:
        raise NotDefinedError(f"{names} has no observed rows, so there is nothing to leave out.")
    if terms.size == 1:
        raise NotDefinedError(
            f"{names} is a single term, so nothing is left once it is left out. Write the "
            "likelihood with a term per row, or compare by log_evidence."
        )
    affordable = max(_LEAST_DRAWS, budget.POINTWISE_LIKELIHOOD // terms.size)
    kept = slice(None, None, max(1, n // affordable))
    log_lik = terms(select(source.draws, kept))
    if not np.isfinite(log_lik.sum()):
        raise NotDefinedError(f"The log likelihood of {names} is not finite at some draws. Refit.")
    approximation = source.approximation
    ratios = (approximation.log_p - approximation.log_q)[kept] if approximation else None
    # A correction that rests on a few draws would turn LOO into their log likelihood.
    if ratios is not None and not np.sum(special.softmax(ratios) ** 2) < 1 / _LEAST_EFFECTIVE:
        ratios = None
    efficiency = source.efficiency if ratios is None else 1.0
    blocks = (np.ascontiguousarray(log_lik[at]) for at in passes(*log_lik.shape))
    elpd, p, k = np.hstack([_leave_out(block, ratios, efficiency) for block in blocks])
    return Loo(elpd, p, k, log_lik.shape[1], ratios is not None)


def stored_otherwise(source: FittedModel) -> list[str]:
    """Name what the group `log_likelihood` holds that is not the model's own terms."""
    group, terms = source.idata.children.get("log_likelihood"), pointwise(source.reading)
    if group is None:
        return []
    by_variable = np.split(terms(select(source.draws, slice(1)))[:, 0], np.cumsum(terms.sizes))
    own = {v.name: np.sort(x) for v, x in zip(source.reading.observed, by_variable, strict=False)}
    differing = []
    for name, array in group.data_vars.items():
        stored = np.sort(array.isel(chain=0, draw=0, missing_dims="ignore").to_numpy(), axis=None)
        ours = own.get(str(name), np.zeros(0))
        if stored.shape != ours.shape or not np.allclose(stored, ours, 1e-3, 1e-3):
            differing.append(str(name))
    return differing
