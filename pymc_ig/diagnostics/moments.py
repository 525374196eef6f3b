"""Means over batches of posterior draws: of quantities, scores and curvature."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from pymc_ig.errors import require_memory
from pymc_ig.information.summed import summed_out
from pymc_ig.linalg.jackknife import BATCHES
from pymc_ig.model.engine.program import Values, count, passes, select, thinned
from pymc_ig.model.posterior import Posterior, Quantity

_HESSIAN_WORK = 5 * 10**6  # array elements to spend on Hessians, beyond the least number
_LEAST_HESSIANS = 200
_DRAWS_PER_DIMENSION = 20  # from here on, the scores' covariance is a usable matrix


@dataclass
class Moments:
    """Arrays have a row per batch. Coordinates and quantities are centred at rough means."""

    u: np.ndarray
    uu: np.ndarray
    s: np.ndarray
    ss: np.ndarray
    us: np.ndarray
    centre: np.ndarray
    q: np.ndarray
    qq: np.ndarray
    slopes: list[sparse.csr_array]  # E[∇ quantity]
    curvature: list[sparse.csr_array]  # E[−∇² log p]
    covariance: list[sparse.csr_array]  # of the scores; empty if there are too few draws
    missing: list[sparse.csr_array]  # what summing discrete latents out takes from both
    edge: np.ndarray  # coordinates with a draw that was rounded onto the edge of the support


def measure(
    density: Posterior,
    quantities: Sequence[Quantity],
    draws: Values,
    sample: Values,
    kinked: frozenset[int],
) -> Moments:
    """Average over consecutive batches of the draws, which allows for autocorrelation.

    A kink hides curvature from the Hessian. For a `kinked` term t, integration by parts gives it
    as the covariance of ∇t with the whole score.
    """
    n, size = count(draws), density.size
    by_scores = kinked | density.without_hessian(density.all - kinked, sample)
    plenty = n >= _DRAWS_PER_DIMENSION * size
    smooth = frozenset() if by_scores and plenty else density.all - by_scores
    hessian = density.hessian(smooth, sample) if smooth else None
    pairs = density.coupling(by_scores, sample).tocoo() if by_scores and not plenty else None
    u0 = density.flatten(sample).mean(axis=0)
    q0 = np.concatenate([q(sample).mean(axis=0) for q in quantities])
    require_memory(200 * BATCHES * (size + len(q0)), "Diagnosing this posterior", "Use var_names.")

    columns, slopes, curvature, covariance, edge = [], [], [], [], np.zeros(size, bool)
    summed, missing = summed_out(density.reading), []
    most = _LEAST_HESSIANS if summed or not hessian else _HESSIAN_WORK // hessian.width
    for batch in np.array_split(np.arange(n), BATCHES):
        some = select(draws, slice(batch[0], batch[-1] + 1))
        sums, slope, outer, hidden = [], 0.0, 0.0, 0.0
        for part in passes(len(batch), (size + len(q0)) // 16):
            values, rounded = density.locate(select(some, part))
            edge |= rounded
            density.require_possible(values)
            u, s = density.flatten(values) - u0, density.score(values)
            q = np.hstack([quantity(values) for quantity in quantities]) - q0
            sums.append([x.sum(axis=0) for x in (u, u * u, s, s * s, u * s, q, q * q)])
            gradients = [quantity.mean_gradient(values) for quantity in quantities]
            slope += sparse.vstack(gradients, format="csr") * (len(u) / len(batch))
            if plenty:
                outer += s.T @ s
            if pairs is not None:
                t = density.score(values, by_scores)
                hidden += (
                    _paired(t - t.mean(axis=0), s, *pairs.coords) * len(t) / max(len(t) - 1, 1)
                )
        columns.append([sum(parts) / len(batch) for parts in zip(*sums, strict=True)])
        slopes.append(slope)
        if plenty:
            covariance.append(sparse.csr_array(outer / len(batch)))
        matrix = sparse.csr_array((size, size)) if hessian or not plenty else covariance[-1]
        if pairs is not None:
            matrix = sparse.csr_array((hidden / len(batch), pairs.coords), matrix.shape)
            matrix = (matrix + matrix.T) / 2
        few = thinned(some, max(most, _LEAST_HESSIANS) // BATCHES)
        if hessian:
            matrix = matrix + hessian.mean_negated(density.locate(few)[0])
        if summed:
            missing.append(summed.missing(few))
        curvature.append(matrix)
    u, uu, s, ss, us, q, qq = (np.array(rows) for rows in zip(*columns, strict=True))
    return Moments(u, uu, s, ss, us, q0, q, qq, slopes, curvature, covariance, missing, edge)


def _paired(a: np.ndarray, b: np.ndarray, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
    """Return the given entries of aᵀ b."""
    if 20 * len(rows) > a.shape[1] ** 2:
        return (a.T @ b)[rows, cols]
    return sum((x[rows] * y[cols] for x, y in zip(a, b, strict=True)), np.zeros(len(rows)))
