"""Check the caller's arrays and bring them to the units in which the diagonal is 1."""

import numpy as np
from scipy import sparse

from pymc_ig.core.memory import require_memory
from pymc_ig.numerics.linalg.arrays import Matrix, canonical, dense, per_entry, with_data
from pymc_ig.numerics.linalg.solvers.choose import SMALL
from pymc_ig.numerics.linalg.solvers.protocol import REMEDY, indefinite


def unit_diagonal(matrix: Matrix) -> tuple[Matrix, np.ndarray]:
    """Return diag(scale) A diag(scale) and `scale`. A row of zeros keeps the scale 1."""
    if not sparse.issparse(matrix):
        matrix = np.asarray(matrix, dtype=float)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"Expected a square matrix, got shape {matrix.shape}.")
    n = matrix.shape[0]
    if n <= SMALL or (isinstance(matrix, np.ndarray) and np.count_nonzero(matrix) > 0.2 * n**2):
        values = matrix = dense(matrix).astype(float, copy=False)
    else:
        matrix = canonical(matrix)
        values = matrix.data
    require_memory(3 * values.nbytes, f"Scaling a matrix of {n:,} parameters", REMEDY)
    if not np.isfinite(values).all():
        raise np.linalg.LinAlgError("The matrix has entries that are not finite.")

    diagonal = matrix.diagonal()
    empty = diagonal <= 0
    if empty.any() and abs(matrix[empty]).sum():
        raise indefinite()
    scale = np.where(empty, 1, diagonal) ** -0.5
    if isinstance(matrix, np.ndarray):
        scaled = matrix * scale[:, None] * scale
    else:
        scaled = with_data(matrix, values * per_entry(matrix, scale) * scale[matrix.indices])

    probe = np.cos(np.arange(n))  # any irregular vector; cheaper than a sparse transpose
    if not (np.abs(scaled @ probe - probe @ scaled) < 1e-6).all():
        raise np.linalg.LinAlgError("The matrix is not symmetric.")
    return scaled, scale


def scale_columns(G: Matrix, scale: np.ndarray) -> sparse.csr_array:
    G = canonical(G)
    if G.ndim != 2 or G.shape[1] != len(scale):
        raise ValueError(f"Expected a matrix with {len(scale)} columns, got shape {G.shape}.")
    return with_data(G, G.data * scale[G.indices])
