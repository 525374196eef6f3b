"""Colour the columns of a sparse pattern so that columns of one colour share no row."""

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
    taken = [0] * pattern.shape[0]  # each row's colours, as bits
    starts, rows = columns.indptr.tolist(), columns.indices.tolist()
    for j in np.flatnonzero(counts).tolist():
        mine, forbidden = rows[starts[j] : starts[j + 1]], 0
        for i in mine:
            forbidden |= taken[i]
        lowest_free = ~forbidden & (forbidden + 1)
        for i in mine:
            taken[i] |= lowest_free
        colours[j] = len(own) + lowest_free.bit_length() - 1
    return colours


def hubs(lengths: np.ndarray) -> np.ndarray:
    """Return the rows of a symmetric pattern that are best given colours of their own.

    That takes one colour each, and the other rows need as many as the longest has entries.
    """
    order = np.argsort(-lengths, kind="stable")
    cost = np.arange(len(order) + 1) + np.append(lengths[order], 0)
    best = len(cost) - 1 - np.argmin(cost[::-1])
    return np.sort(order[:best])
