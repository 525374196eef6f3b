"""Make a symmetric matrix positive definite (Nocedal and Wright 2006, section 3.4).

Either add a ridge to its diagonal (Levenberg-Marquardt damping), or reflect its eigenvalues.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress

import numpy as np

from pymc_ig.numerics.linalg import factorise
from pymc_ig.numerics.linalg.arrays import Matrix, plus_diagonal
from pymc_ig.numerics.linalg.solvers.protocol import not_definite

type Solve = Callable[[np.ndarray], np.ndarray]

# Relative to the diagonal: long strides through rounding error, short ones where a step changes.
_RIDGES = (0, 1e-14, 1e-12, 1e-10, 1e-8, 1e-6, 1e-4, 1e-3, 1e-2, 0.1, 0.3, 1, 3, 10, 100, 1e4)


def least_ridge[T](attempt: Callable[[float], T], ridges: Iterable[float]) -> tuple[T, float]:
    """Return `attempt(ridge)` for the first ridge at which it factorises, and that ridge.

    Raises `numpy.linalg.LinAlgError` if every attempt does.
    """
    for ridge in ridges:
        with suppress(np.linalg.LinAlgError):
            return attempt(ridge), ridge
    raise not_definite()


def damped_solver(matrix: Matrix, ridge: float = 0.0) -> tuple[Solve, float]:
    """Return a solver for any symmetric matrix, and the ridge that it needed beyond `ridge`.

    Negative diagonal entries change sign. If no ridge is enough, the diagonal alone is used.
    """
    size = abs(matrix.diagonal())
    to_positive = size - matrix.diagonal() + (size == 0)
    # A change of sign counts as more than a repair of rounding error.
    least = 1e-4 if (to_positive > 0)[size > 0].any() else 0
    matrix = (matrix + matrix.T) / 2
    try:
        factor, needed = least_ridge(
            lambda more: factorise(plus_diagonal(matrix, to_positive + (ridge + more) * size)),
            _RIDGES,
        )
    except np.linalg.LinAlgError:
        scale = np.where(np.isfinite(size) & (size > 0), size, 1)
        return (lambda b: (b.T / scale).T), np.inf
    return factor.solve, max(needed, least)


def reflected_root(matrix: np.ndarray, floor: float = 0.0) -> tuple[np.ndarray, np.ndarray]:
    """Return R such that Rᵀ R is the matrix with |λ| for each eigenvalue λ, and the λ themselves.

    No eigenvalue of Rᵀ R is below `floor`.
    """
    values, vectors = np.linalg.eigh(matrix)
    return np.sqrt(np.maximum(abs(values), floor))[:, None] * vectors.T, values
