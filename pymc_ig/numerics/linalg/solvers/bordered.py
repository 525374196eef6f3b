"""Sparse LDLᵀ for a matrix with a few null vectors, such as the Laplacian of a lattice.

The columns that may be dependent form a border, and a pivoted dense solver judges its Schur
complement. With B their coupling to the interior C and T = [−C⁻¹B; I], Z = C⁻¹ + T Z_border Tᵀ.
"""

import numpy as np
from scipy import sparse

from pymc_ig.core.memory import require_memory
from pymc_ig.numerics.linalg.arrays import Matrix, map_rows
from pymc_ig.numerics.linalg.solvers.dense import Dense
from pymc_ig.numerics.linalg.solvers.ldl import SparseLDL
from pymc_ig.numerics.linalg.solvers.protocol import REMEDY, not_definite

WIDEST = 32  # columns of the border, each of which costs a sparse solve and a dense vector


class Bordered:
    """A sparse LDLᵀ of the interior, and a dense factorisation of the border.

    Raises LinAlgError unless a narrow border leaves the interior positive definite.
    """

    def __init__(self, matrix: sparse.csr_array, noise: np.ndarray) -> None:
        n = len(noise)
        weak = SparseLDL(matrix + sparse.diags_array(4 * noise), noise).pivots < 1e-4
        border, self._inside = np.flatnonzero(weak), np.flatnonzero(~weak)
        if len(border) > WIDEST:
            raise not_definite()
        require_memory(32 * n * len(border), "The null space", REMEDY)
        self._interior = SparseLDL(matrix[self._inside][:, self._inside], noise[self._inside])
        rows = matrix[border].toarray()
        self._T = np.zeros((n, len(border)))
        self._T[self._inside] = -self._interior.solve(rows.T[self._inside])
        self._T[border, np.arange(len(border))] = 1
        self._border = Dense(rows @ self._T, noise @ self._T**2, definite=False)
        self.logdet = self._interior.logdet + self._border.logdet
        self.dependent = border[self._border.dependent]

    def solve(self, b: np.ndarray) -> np.ndarray:
        x = self._T @ self._border.solve(self._T.T @ b)
        x[self._inside] += self._interior.solve(b[self._inside])
        return x

    def root_times(self, z: np.ndarray) -> np.ndarray:
        raise not_definite()

    def inverse_diagonal(self) -> np.ndarray:
        diagonal = self._border.variances(self._T)
        diagonal[self._inside] += self._interior.inverse_diagonal()
        return diagonal

    def variances(self, G: Matrix) -> np.ndarray:
        border = map_rows(lambda rows: self._border.variances(rows @ self._T), G, WIDEST)
        return border + self._interior.variances(G[:, self._inside])

    def null_space(self) -> np.ndarray:
        return self._T @ self._border.null_space()
