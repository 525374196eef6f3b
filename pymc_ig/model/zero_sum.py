"""Sparse coordinates for large zero-sum variables.

In PyMC's coordinates each of k elements depends on all k − 1, so every matrix is dense. In Haar's
basis, which splits the elements in halves again and again, each depends on log₂ k. Both bases are
orthonormal, so they give the same densities, bounds and full Gaussian fits. What hangs on the
single coordinates, as a mean-field fit or a sampler's state does, takes `reading.native`.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

SMALL = 32  # up to this many elements along an axis, PyMC's dense coordinates cost no more


@lru_cache(8)
def _haar(k: int) -> tuple[np.ndarray, np.ndarray]:
    """Return for each depth and element its coordinate, named by the split, and its weight."""
    element, low, high = np.arange(k), np.zeros(k, int), np.full(k, k)
    coordinates, weights = [], []
    while (high - low > 1).any():
        middle = (low + high) // 2
        left = element < middle
        own, other = np.where(left, [middle - low, high - middle], [high - middle, middle - low])
        weights.append(np.where(left, 1, -1) * np.sqrt(other / own / (high - low)))
        coordinates.append(np.maximum(middle - 1, 0))
        low, high = np.where(left, low, middle), np.where(left, middle, high)
    return np.array(coordinates), np.array(weights)


def backward(u: Variable, shape: Sequence[int], axes: Sequence[int]) -> Variable:
    """Return the elements, of this shape, from their coordinates."""
    for axis in axes:
        coordinates, weights = _haar(shape[axis])
        u = pt.moveaxis((pt.moveaxis(u, axis, -1)[..., coordinates] * weights).sum(-2), -1, axis)
    return u


def forward(x: Variable, shape: Sequence[int], axes: Sequence[int]) -> Variable:
    """Return the coordinates of elements that sum to zero along the axes."""
    sizes = list(shape)
    for axis in axes:
        coordinates, weights = _haar(shape[axis])
        sizes[axis] -= 1
        terms = pt.moveaxis(x, axis, -1)[..., None, :] * weights
        x = pt.moveaxis(
            pt.moveaxis(pt.zeros(sizes), axis, -1)[..., coordinates].inc(terms), -1, axis
        )
    return x
