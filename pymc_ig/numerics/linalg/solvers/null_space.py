"""Null vectors with their rounding errors, which tell a small entry from a zero.

An error E in the matrix moves a null vector v by Z E v, and so g·v by about ‖Z g‖ ‖v‖, both norms
being weighted by the noise. A few random solves estimate ‖Z g‖ for every g at once.
"""

import numpy as np
from scipy import sparse

from pymc_ig.numerics.linalg.arrays import Matrix, map_rows, product_lengths, with_data
from pymc_ig.numerics.linalg.solvers.protocol import Solver

PROBES = 8  # random solves, which give a norm to about a quarter of its size
NEGLIGIBLE = 1e-3  # without an entry above this fraction of its length, a vector would not be null
ORTHOGONAL = 1e-8  # g·v counts as zero where it is this much smaller than its terms


class NullSpace:
    """A basis of a factorised matrix's null space, and the test of orthogonality to it."""

    def __init__(self, solver: Solver, noise: np.ndarray) -> None:
        n, k = len(noise), len(solver.dependent)
        self._dependent = solver.dependent
        probes = np.random.default_rng(0).random((n, PROBES)) - 0.5
        self._probes = solver.solve(probes * np.sqrt(12 / PROBES * noise)[:, None])

        null = solver.null_space()
        if isinstance(null, np.ndarray):
            rows, columns = np.nonzero(null)
            values = null[rows, columns]
        else:
            null = null.tocoo()
            rows, columns, values = null.row, null.col, null.data
        norms = np.sqrt(np.bincount(columns, noise[rows] * values**2, minlength=k))[columns]
        unit, error = values / norms, _norms(self._probes)[rows]
        significant = np.abs(unit) > error
        lengths = np.sqrt(np.bincount(columns, values**2, minlength=k))[columns]
        shown = significant | (np.abs(values) > NEGLIGIBLE * lengths)
        self._entries = rows[shown], columns[shown], values[shown]

        def assemble(data: np.ndarray) -> Matrix:
            if k > PROBES:
                nonzero = data != 0
                return sparse.csr_array((data[nonzero], (rows[nonzero], columns[nonzero])), (n, k))
            matrix = np.zeros((n, k))
            matrix[rows, columns] = data
            return matrix

        self._raw = assemble(unit)
        self._floor = assemble(ORTHOGONAL * np.abs(unit))
        self._clean = assemble(significant * unit)
        self._error = assemble(significant * (error + ORTHOGONAL * np.abs(unit)))

    def echelon(self, scale: np.ndarray) -> sparse.csc_array:
        """Return the vectors without their noise, in the caller's units and in column order."""
        rows, columns, values = self._entries
        values = values * scale[rows] / scale[self._dependent[columns]]
        place = np.argsort(np.argsort(self._dependent))
        return sparse.csc_array((values, (rows, place[columns])), shape=(len(scale), len(place)))

    def touches(self, G: sparse.csr_array) -> np.ndarray:
        """Mark the rows of G that are not orthogonal to every null vector."""
        return map_rows(self._touches, G, PROBES + 4 * product_lengths(G, self._raw))

    def _touches(self, G: sparse.csr_array) -> np.ndarray:
        size = with_data(G, np.abs(G.data))
        overlap = abs(G @ self._raw)
        beyond_error = _row_maxima(overlap - size @ self._floor) > _norms(G @ self._probes)
        # A row's large entries outside a vector's support must not hide small ones inside it.
        error = size @ self._error
        on_support = (overlap > error) * (abs(G @ self._clean) > error)
        return beyond_error | (on_support.sum(axis=1) > 0)


def _norms(rows: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", rows, rows))


def _row_maxima(matrix: Matrix) -> np.ndarray:
    maxima = matrix.max(axis=1)
    return maxima if isinstance(maxima, np.ndarray) else maxima.toarray()
