"""The posterior bound and the score identities, each with its jackknife error.

For one data set, Var(ψ | y) ≥ E[∇ψ]ᵀ J⁻¹ E[∇ψ] with J = E[−∇² log p], and a Gaussian attains it.
True draws also have E[s] = 0, Cov(u, s) = −1 and E[s²] = E[−∂² log p] in each coordinate.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from pymc_ig.diagnostics.posterior_moments import PosteriorMoments
from pymc_ig.numerics.integration.jackknife import leave_one_out, standard_error
from pymc_ig.numerics.linalg import factorise


class Figure(NamedTuple):
    """A Monte Carlo figure and its standard error."""

    value: np.ndarray
    error: np.ndarray

    @classmethod
    def of(cls, replicates: np.ndarray) -> "Figure":
        """Take the full value, then the leave-one-out ones. The bias counts as error too."""
        bias = (len(replicates) - 2) * (replicates[1:].mean(axis=0) - replicates[0])
        return cls(replicates[0], np.hypot(standard_error(replicates[1:]), bias))


@dataclass
class Efficiency:
    """The bound and the tests of the draws.

    The first four are per element of the quantities, and the other arrays per coordinate u.
    """

    mean: np.ndarray
    mse: np.ndarray
    bound: np.ndarray
    log_efficiency: Figure  # log (bound / mse)
    log_efficiency_u: Figure
    drift: Figure  # E[s] / √E[s²]; 0 for true draws
    log_stein: Figure  # log −Cov(u, s); 0 for true draws
    log_excess: Figure  # log E[s²] / E[−∂² log p]; 0 for true draws
    one_by_one: bool  # J was not definite, so each bound takes the other coordinates as known
    summed: bool  # J is that of the posterior with the discrete latents summed out
    component: np.ndarray  # coordinates with different numbers are independent


def _replicates(batches: Sequence[Any]) -> list[Any]:
    """Return the mean of all batches, then the jackknife's means with each left out."""
    return [sum(batches[1:], batches[0]) / len(batches), *leave_one_out(batches)]


def _joint_bounds(
    matrices: Sequence[sparse.csr_array], slopes: Sequence[sparse.csr_array], keep: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return E[∇ψ]ᵀ J⁻¹ E[∇ψ] and the diagonal of J⁻¹, a row per jackknife replicate."""
    bounds, inverse = [], np.full((len(slopes), slopes[0].shape[1]), np.nan)
    for i, (matrix, slope) in enumerate(zip(_replicates(matrices), slopes, strict=True)):
        factor = factorise(matrix if keep.all() else matrix[keep][:, keep])
        bounds.append(factor.variances(slope if keep.all() else slope[:, keep]))
        inverse[i, keep] = factor.inverse_diagonal()
    return np.array(bounds), inverse


def efficiency(moments: PosteriorMoments, keep: np.ndarray, n: int) -> Efficiency:
    """Compute the bound in the coordinates `keep`, in which the density is continuous."""
    m = moments
    u, uu, s, ss, us, q, qq = (
        np.array(_replicates(list(x))) for x in (m.u, m.uu, m.s, m.ss, m.us, m.q, m.qq)
    )
    slopes, one_by_one = _replicates(m.slopes), False
    marginal = [a - b for a, b in zip(m.curvature, m.missing, strict=False)]
    with np.errstate(all="ignore"):
        # J is the first of these that is positive definite.
        for matrices in filter(None, (marginal, m.curvature, m.covariance)):
            try:
                bound, inverse = _joint_bounds(matrices, slopes, keep)
                break
            except np.linalg.LinAlgError:
                continue
        else:
            one_by_one, inverse = True, np.where(keep, 1 / ss, np.nan)
            terms = [
                a.power(2).multiply(np.nan_to_num(b)) for a, b in zip(slopes, inverse, strict=True)
            ]
            bound = np.array([x.max(axis=1).toarray().ravel() for x in terms])
        mse = np.maximum(qq - q**2, 0) * n / (n - 1)
        diagonal = np.array(_replicates([matrix.diagonal() for matrix in m.curvature]))
        return Efficiency(
            mean=m.centre + q[0],
            mse=mse[0],
            bound=bound[0],
            log_efficiency=Figure.of(np.log(bound / mse)),
            log_efficiency_u=Figure.of(np.log(inverse / (uu - u**2))),
            drift=Figure.of(s / np.sqrt(ss)),
            log_stein=_log(u * s - us),
            log_excess=_log(diagonal / ss, -1),
            one_by_one=one_by_one,
            summed=matrices is marginal,
            component=connected_components((marginal or m.curvature)[0], directed=False)[1],
        )


def _log(replicates: np.ndarray, sign: int = 1) -> Figure:
    """Take the log of a ratio that should be 1. Below 0.1 the log goes on as a straight line."""
    floored = np.maximum(replicates, 0.1)
    return Figure.of(sign * (np.log(floored) + (replicates - floored) / 0.1))
