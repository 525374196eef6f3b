"""Means over batches of posterior draws: of quantities, scores and curvature."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from pymc_ig.core import budget
from pymc_ig.core.memory import require_memory
from pymc_ig.core.progress import counted
from pymc_ig.engine.batches import Values, count, select
from pymc_ig.information.discrete_latents import summed_out
from pymc_ig.model.density.log_density import LogDensity
from pymc_ig.model.density.posterior_draws import Quantity, locate, require_possible
from pymc_ig.numerics.integration.jackknife import BATCHES
from pymc_ig.numerics.passes import grouped_passes

_LEAST_HESSIANS = 200  # draws at which the Hessian is taken, however costly it is
_DRAWS_PER_DIMENSION = 20  # from here on, the scores' covariance is a usable matrix


@dataclass
class PosteriorMoments:
    """Means over each batch of draws, a row or an item per batch.

    u is the unconstrained coordinates, s the score, and q the quantities' elements; `us` is the
    mean of u · s, and so on. u and q are centred near their means, q at `centre`.
    """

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
    missing: list[sparse.csr_array]  # the missing information of discrete latents
    edge: np.ndarray  # coordinates with a draw that was rounded onto the edge of the support


def posterior_moments(
    density: LogDensity,
    quantities: Sequence[Quantity],
    draws: Values,
    sample: Values,
    kinked: frozenset[int],
) -> PosteriorMoments:
    """Average over consecutive batches of the draws, which allows for autocorrelation.

    A kink hides curvature from the Hessian. For a `kinked` term t, integration by parts gives it
    as the covariance of ∇t with the whole score.
    """
    n, size = count(draws), density.size
    by_scores = kinked | density.without_hessian(density.all_terms - kinked, sample)
    many_draws = n >= _DRAWS_PER_DIMENSION * size
    smooth = frozenset() if by_scores and many_draws else density.all_terms - by_scores
    hessian = density.hessian(smooth, sample) if smooth else None
    pairs = density.coupling(by_scores, sample).tocoo() if by_scores and not many_draws else None
    u0 = density.vector.rows(sample).mean(axis=0)
    q0 = np.concatenate([q(sample).mean(axis=0) for q in quantities])
    require_memory(200 * BATCHES * (size + len(q0)), "Diagnosing this posterior", "Use var_names.")

    edge = np.zeros(size, bool)

    def means(values: Values, u: np.ndarray, s: np.ndarray, t: np.ndarray) -> list[Any]:
        q = np.hstack([quantity(values) for quantity in quantities]) - q0
        return [
            *(x.mean(axis=0) for x in (u, u * u, s, s * s, u * s, q, q * q)),
            sparse.vstack([quantity.mean_gradient(values) for quantity in quantities], "csr"),
            s.T @ s / len(s) if many_draws else 0.0,
            0.0
            if pairs is None
            else _paired(t - t.mean(axis=0), s, *pairs.coords) / max(len(t) - 1, 1),
        ]

    batches, total = [], [0.0] * 10
    passes = list(grouped_passes(n, BATCHES, (size + len(q0)) // 16))
    for part, segments in counted("Scores of the draws", passes):
        values, rounded = locate(density.reading, select(draws, part))
        edge |= rounded
        require_possible(density.reading, values)
        u, s = density.vector.rows(values) - u0, density.score(values)
        t = s if pairs is None else density.score(values, by_scores)
        for at, weight, is_last in segments:
            segment = means(select(values, at), u[at], s[at], t[at])
            total = [a + weight * b for a, b in zip(total, segment, strict=True)]
            if is_last:
                batches.append(total)
                total = [0.0] * 10
    *columns, slopes, outer, hidden = map(list, zip(*batches, strict=True))
    covariance = [sparse.csr_array(x) for x in outer if many_draws]
    curvature = (
        [sparse.csr_array((size, size))] * BATCHES if hessian or not many_draws else covariance
    )
    if pairs is not None:
        halves = [sparse.csr_array((x / 2, pairs.coords), (size, size)) for x in hidden]
        curvature = [half + half.T for half in halves]

    summed = summed_out(density.reading)
    most = _LEAST_HESSIANS if summed or not hessian else budget.POSTERIOR_HESSIANS // hessian.width
    each = min(max(most, _LEAST_HESSIANS), n) // BATCHES
    few = [
        at[np.linspace(0, len(at) - 1, each).round().astype(int)]
        for at in np.array_split(np.arange(n), BATCHES)
    ]
    if hessian:
        hessians = hessian.group_means(
            locate(density.reading, select(draws, np.concatenate(few)))[0], BATCHES
        )
        curvature = [a + b for a, b in zip(curvature, hessians, strict=True)]
    missing = [summed.missing(select(draws, at)) for at in few] if summed else []
    u, uu, s, ss, us, q, qq = map(np.array, columns)
    return PosteriorMoments(
        u, uu, s, ss, us, q0, q, qq, slopes, curvature, covariance, missing, edge
    )


def _paired(a: np.ndarray, b: np.ndarray, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
    """Return the given entries of aᵀ b."""
    if 20 * len(rows) > a.shape[1] ** 2:
        return (a.T @ b)[rows, cols]
    return sum((x[rows] * y[cols] for x, y in zip(a, b, strict=True)), np.zeros(len(rows)))
