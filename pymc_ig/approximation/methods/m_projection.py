"""Minimise KL(p ‖ q) over a family of Gaussians, which is to match the moments it can hold."""

import numpy as np
from scipy import sparse

from pymc_ig.core.memory import require_memory
from pymc_ig.numerics.integration.gaussian import Gaussian
from pymc_ig.numerics.integration.importance import Weighted
from pymc_ig.numerics.linalg.sparse_regression import later_neighbours, matching_precision


def group_pattern(groups: np.ndarray) -> sparse.csr_array:
    """Return which pairs of coordinates are in one group."""
    require_memory(60 * (np.bincount(groups) ** 2.0).sum(), "This family", "Choose a sparser one.")
    member = sparse.csr_array((np.ones(len(groups)), (groups, np.arange(len(groups)))))
    return sparse.csr_array(member.T @ member)


def match(mean: np.ndarray, covariance: np.ndarray, pattern: sparse.csr_array | None) -> Gaussian:
    """Project given moments. The precision keeps to the pattern and what eliminating it fills."""
    if pattern is None:
        return Gaussian.of_covariance(mean, covariance)
    later = later_neighbours(pattern)
    blocks = matching_precision(later, lambda at: covariance[at[..., None], at[:, None]], 1)
    return Gaussian.of(mean, blocks)


def match_weighted(weighted: Weighted, q: Gaussian, pattern: sparse.csr_array | None) -> Gaussian:
    """Project the moments that importance sampling from around q gave."""
    mean, covariance = weighted.moments(q)
    if not weighted.reliable:  # a few draws may hold all the weight
        shrinkage = min(1.0, len(mean) / weighted.ess)
        covariance += shrinkage * (q.covariance() - covariance)
    return match(mean, covariance, pattern)


def match_draws(u: np.ndarray, pattern: sparse.csr_array | None) -> Gaussian:
    """Project the moments of draws."""
    mean = u.mean(axis=0)
    columns = np.ascontiguousarray((u - mean).T) / np.sqrt(max(len(u) - 1, 1))
    if pattern is None:
        remedy = "Choose another family=."
        require_memory(48 * len(mean) ** 2, f"A covariance of {len(mean):,} rows", remedy)
        return match(mean, columns @ columns.T, None)

    def blocks(index: np.ndarray) -> np.ndarray:
        return columns[index] @ columns[index].mT

    return Gaussian.of(mean, matching_precision(later_neighbours(pattern), blocks, len(u)))


def match_gaussian(q: Gaussian, groups: np.ndarray) -> Gaussian:
    """Keep the marginal of each group of coordinates."""
    sizes = np.bincount(groups)
    if len(sizes) == len(groups):
        return Gaussian.of(q.mean, sparse.diags_array(q.sd**-2, format="csr"))
    require_memory(48 * len(groups) * int(sizes.max()), "This family", "Choose a sparser one.")
    blocks = []
    for start, size in zip(np.cumsum(sizes) - sizes, sizes, strict=True):
        covariance = q.factor.solve(np.eye(len(groups), size, -start))[start : start + size]
        blocks.append(Gaussian.of_covariance(np.zeros(size), covariance).precision)
    return Gaussian.of(q.mean, sparse.csr_array(sparse.block_diag(blocks)))
