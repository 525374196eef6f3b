"""The entries of Z = [(I + L) D (I + L)ᵀ]⁻¹ on the pattern of L, a CSC matrix with sorted rows.

Importing this module imports Numba, so import it only where it is called.
"""

import numpy as np
from numba import njit


@njit(cache=True)
def takahashi(
    starts: np.ndarray, rows: np.ndarray, lower: np.ndarray, pivots: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return Z below and on the diagonal, by Zᵢⱼ = δᵢⱼ/Dⱼ − Σₖ Zᵢₖ Lₖⱼ from the last column."""
    below, diagonal = np.zeros(len(lower)), np.zeros(len(pivots))
    for j in range(len(pivots) - 1, -1, -1):
        stop = starts[j + 1]
        variance = 1 / pivots[j]
        for p in range(starts[j], stop):
            k = rows[p]
            total = below[p] - diagonal[k] * lower[p]
            at = starts[k]
            for q in range(p + 1, stop):
                # Column j's later rows all occur in column k, and most often side by side.
                if rows[at] != rows[q]:
                    at = _bisect(rows, at + 1, starts[k + 1], rows[q])
                below[q] -= below[at] * lower[p]
                total -= below[at] * lower[q]
                at += 1
            below[p] = total
            variance -= total * lower[p]
        diagonal[j] = variance
    return below, diagonal


@njit(cache=True)
def look_up(
    starts: np.ndarray,
    rows: np.ndarray,
    below: np.ndarray,
    diagonal: np.ndarray,
    i: np.ndarray,
    j: np.ndarray,
) -> np.ndarray:
    """Return Z[i, j], with NaN off the pattern."""
    values = np.zeros(len(i))
    for k in range(len(i)):
        row, column = (i[k], j[k]) if i[k] > j[k] else (j[k], i[k])
        if row == column:
            values[k] = diagonal[row]
        else:
            at = _bisect(rows, starts[column], starts[column + 1], row)
            values[k] = below[at] if at < starts[column + 1] and rows[at] == row else np.nan
    return values


@njit(cache=True, inline="always")
def _bisect(rows: np.ndarray, low: int, high: int, row: int) -> int:
    while low < high:
        middle = (low + high) // 2
        if rows[middle] < row:
            low = middle + 1
        else:
            high = middle
    return low
