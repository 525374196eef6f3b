"""Find discrete elements that zero probabilities tie together, as a logical OR does.

Changing one such element at a time may never leave the first state, so they must move as one.
"""

import numpy as np
from scipy.sparse.csgraph import connected_components

from pymc_ig.graph.network import pairs
from pymc_ig.model.structure.terms import LocalTerms, Point, TermSums
from pymc_ig.numerics.passes import passes

_WINDOW = 16  # values tried on either side of the start, where a range has no end


def tied_blocks(
    local: LocalTerms, point: Point, elements: np.ndarray, low: np.ndarray, high: np.ndarray
) -> np.ndarray:
    """Number the blocks of the discrete `elements`, which range from `low` to `high`.

    A term ties its discrete elements if it has several and is −inf at any of some trial states.
    """
    sets = local.sets_by_element[:, elements].tocsr()
    (shared,) = np.nonzero(np.diff(sets.indptr) > 1)
    if not len(shared):
        return np.arange(len(elements))
    into = np.full(sets.shape[0], -1)
    into[shared] = np.arange(len(shared))
    sums = TermSums(local, elements, into[local.pattern.index], len(shared))
    start, rng = sums.read(point), np.random.default_rng(0)
    low = np.where(np.isinf(low), start - _WINDOW, low)
    high = np.where(np.isinf(high), start + _WINDOW, high)
    width = max(sums.width, len(elements))
    impossible = np.isneginf(sums(point, np.array([low, high]))).any(axis=0)
    for part in passes(int(np.clip(10**7 // width, 16, 1024)), width):
        states = _trials(rng, part.stop - part.start, start, low, high)
        impossible |= np.isneginf(sums(point, states)).any(axis=0)
    term, element = sets[shared[impossible]].tocoo().coords
    size = len(elements) + int(impossible.sum())
    links = pairs(element, len(elements) + term, (size, size))
    return connected_components(links, directed=False)[1][: len(elements)]


def _trials(
    rng: np.random.Generator, n: int, start: np.ndarray, low: np.ndarray, high: np.ndarray
) -> np.ndarray:
    """Return the start, the lowest or the highest state, with a random share of it redrawn."""
    base = np.array([start, low, high])[rng.integers(3, size=n)]
    redrawn = rng.random(base.shape) < 1.5 * rng.random((n, 1))
    return np.where(redrawn, low + np.floor(rng.random(base.shape) * (high - low + 1)), base)
