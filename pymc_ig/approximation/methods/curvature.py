"""Estimates of E_q[−∇² log p], and their repair where they are not positive definite."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from pymc_ig.core.memory import require_memory
from pymc_ig.model.density.log_density import LogDensity
from pymc_ig.numerics.integration.gaussian import DENSE, Gaussian, Matrix, dense_if_small, diagonal
from pymc_ig.numerics.linalg.sparse_regression import most_slopes, symmetric_slopes
from pymc_ig.numerics.optimize.damping import least_ridge, reflected_root

FEW_FOR_HESSIAN = 40  # coordinates up to which more gradients cost less than a Hessian
_RIDGES = 10.0 ** np.r_[-8, -6, -4, -3, -2:4:0.5]  # relative to the diagonal


class Sample(NamedTuple):
    """Draws from q, and the target's gradients there. Only those `inside` its support count."""

    q: Gaussian
    offsets: np.ndarray  # from the mean
    inside: np.ndarray
    residuals: np.ndarray  # ∇ log p − ∇ log q
    elbo: float


Curvature = Callable[[Sample], Matrix]


def stein(sample: Sample) -> np.ndarray:
    """Estimate the curvature from gradients, by Stein's identity. It is dense, and sees kinks."""
    precision = sample.q.precision
    change = sample.residuals.T @ (sample.offsets @ precision) / len(sample.offsets)
    return np.asarray(precision - (change + change.T) / 2)


class Hessians:
    """Estimates the curvature from sparse Hessians; that of kinked terms, from their gradients."""

    def __init__(self, density: LogDensity, nonsmooth: frozenset[int]) -> None:
        self._density, self._nonsmooth = density, nonsmooth
        self._pattern, self.least_pairs = None, 4
        if nonsmooth:
            self._pattern = density.coupling(nonsmooth)
            self.least_pairs = 16 + 2 * most_slopes(self._pattern)

    def __call__(self, sample: Sample) -> Matrix:
        u = sample.q.mean + sample.offsets[sample.inside]
        total = self._density.curvature(u, without=self._nonsmooth)
        if self._pattern is not None:
            scores = self._density.score(self._density.values(u), self._nonsmooth)
            total -= symmetric_slopes(self._pattern, u, scores)
        return dense_if_small(total)


class Chooser:
    """Picks the cheaper estimator that is sound near q, with the pairs of draws that it needs."""

    def __init__(self, density: LogDensity, family: str | None, rng: np.random.Generator) -> None:
        self._density, self._family, self._rng = density, family, rng
        self._nonsmooth = frozenset[int]()

    def __call__(self, q: Gaussian) -> tuple[Curvature, int]:
        size, may_fill = self._density.size, self._family != "sparse"
        if may_fill and (size <= FEW_FOR_HESSIAN or self._family == "dense"):
            return from_gradients(q)
        self._nonsmooth |= self._density.nonsmooth(q.sample(16, self._rng)[0])
        if may_fill and self._nonsmooth and size <= DENSE:
            return from_gradients(q)
        hessians = Hessians(self._density, self._nonsmooth)
        return hessians, hessians.least_pairs


def from_gradients(q: Gaussian) -> tuple[Curvature, int]:
    """Return Stein's estimator, and the least pairs of draws that it needs."""
    size = len(q.mean)
    remedy = "Choose another family=, or marginalise more."
    require_memory(400 * size**2, f"A dense Gaussian in {size:,} coordinates", remedy)
    return stein, 2 * size + 2


def definite(curvature: Matrix, q: Gaussian) -> Gaussian:
    """Return q with this precision, or with a positive definite one that is near it."""
    with suppress(np.linalg.LinAlgError):
        return Gaussian.of(q.mean, curvature)
    if isinstance(curvature, np.ndarray):
        with suppress(np.linalg.LinAlgError):
            return Gaussian.of(q.mean, _reflected(curvature, q))
    scale = diagonal(np.maximum(abs(curvature.diagonal()), 1e-2 * q.precision.diagonal()))
    with suppress(np.linalg.LinAlgError):
        _, ridge = least_ridge(lambda r: Gaussian.of(q.mean, curvature + r * scale), _RIDGES)
        return Gaussian.of(q.mean, curvature + 2 * ridge * scale)  # well clear of singular
    return q


def _reflected(curvature: np.ndarray, q: Gaussian) -> np.ndarray:
    """Take the absolute values of the eigenvalues, relative to q."""
    root = q.offsets(np.eye(len(curvature)))
    back = reflected_root(root @ curvature @ root.T, floor=1e-2)[0] @ root @ q.precision
    return back.T @ back
