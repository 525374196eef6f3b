"""Graph colouring of a sparse pattern, so that one product gives many of its columns.

Columns of one colour share no row (Curtis, Powell and Reid 1974).
"""

import numpy as np
from scipy import sparse


def colour_columns(pattern: sparse.csr_array, own: np.ndarray | None = None) -> np.ndarray:
    """Return each column's colour, greedily; -1 for an empty column.

    The columns `own`, which are empty in `pattern`, get the first colours, one each.
    """
    own = np.zeros(0, int) if own is None else own
    columns = pattern.tocsc()
    counts = np.diff(columns.indptr)
    colours = np.full(pattern.shape[1], -1)
    colours[own] = np.arange(len(own))
    if np.diff(pattern.indptr).max(initial=0) <= 1:
        colours[counts > 0] = len(own)
        return colours
    return np.where(counts > 0, len(own) + _greedy(columns), colours)


def colour_symmetric(
    pattern: sparse.csr_array, split: int | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return colours, and one triangle's entries: (i, j) is row i of the product with j's colour.

    An entry is read in the shorter of its two rows, or in the one from `split` on. So a tree of
    nested groups needs a colour for each depth, though the root meets every column.
    """
    lengths, n = np.diff(pattern.indptr), pattern.shape[0]
    tier = np.where(np.arange(n) < (n if split is None else split), 1, 2)
    tier[_hubs(lengths if split is None else np.diff(pattern[:split, :split].indptr))] = 0
    order, rank = np.lexsort((-lengths, tier)), np.empty(n, int)
    rank[order] = np.arange(n)
    rows, cols = (rank[i] for i in pattern.tocoo().coords)
    colours, tier = np.full(n, -1), tier[order]
    for t in np.unique(tier):
        start, stop = np.searchsorted(tier, [t, t + 1])
        inside = (rows >= start) & (cols >= start) & (cols < stop)
        i, j = rows[inside] - start, cols[inside] - start
        longest, used = np.bincount(i).max(initial=0), np.bincount(j, minlength=stop - start) > 0
        if longest <= 1 or longest == stop - start:
            in_tier = np.arange(stop - start) * (longest > 1)
        else:
            shape = n - start, stop - start
            in_tier = _greedy(sparse.csc_array((np.ones(len(i), bool), (i, j)), shape), lower=True)
        colours[order[start:stop]] = np.where(used, colours.max() + 1 + in_tier, -1)
    lower = rows >= cols
    return colours, order[rows[lower]], order[cols[lower]]


def _greedy(columns: sparse.csc_array, lower: bool = False) -> np.ndarray:
    """Give each column the lowest colour that is free in its rows.

    With `lower`, the entries above the diagonal will not be read, and may be mixed.
    """
    taken, colours = [0] * columns.shape[0], []  # each row's colours, as bits
    starts, rows = columns.indptr.tolist(), columns.indices.tolist()
    for j in range(columns.shape[1]):
        mine, forbidden = rows[starts[j] : starts[j + 1]], 0
        for i in mine:
            forbidden |= taken[i]
        lowest_free = ~forbidden & (forbidden + 1)
        for i in mine:
            if not lower or i >= j:
                taken[i] |= lowest_free
        colours.append(lowest_free.bit_length() - 1)
    return np.array(colours, int)


def _hubs(lengths: np.ndarray) -> np.ndarray:
    """Return the rows of a symmetric pattern that are best given colours of their own.

    That takes one colour each, and the other rows need as many as the longest has entries.
    """
    order = np.argsort(-lengths, kind="stable")
    cost = np.arange(len(order) + 1) + np.append(lengths[order], 0)
    best = len(cost) - 1 - np.argmin(cost[::-1])
    return np.sort(order[:best])
