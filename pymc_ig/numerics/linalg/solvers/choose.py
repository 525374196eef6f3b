"""Choose a solver from the size and the pattern of a matrix."""

from contextlib import suppress
from functools import partial

import numpy as np
from scipy import sparse

from pymc_ig.core.memory import require_memory
from pymc_ig.numerics.linalg.arrays import Matrix, row_lengths
from pymc_ig.numerics.linalg.solvers.bordered import Bordered
from pymc_ig.numerics.linalg.solvers.dense import Dense
from pymc_ig.numerics.linalg.solvers.elimination import Schur, independent_set
from pymc_ig.numerics.linalg.solvers.ldl import BYTES_PER_FILL, SparseLDL
from pymc_ig.numerics.linalg.solvers.protocol import REMEDY, Solver

SMALL = 200  # columns that LAPACK factorises faster than a round of elimination takes
MODERATE = 2_000  # columns that it factorises faster than Numba loads
LARGE = 100_000  # entries from which qdldl repays loading Numba
ROUNDS = 150  # of elimination, within Python's recursion limit


def choose_solver(
    matrix: Matrix, noise: np.ndarray, definite: bool, *, ldl: bool = True, depth: int = 0
) -> Solver:
    """Factorise `matrix`. If `definite`, a null direction raises LinAlgError."""
    n = len(noise)
    if isinstance(matrix, np.ndarray) or n <= SMALL or matrix.nnz > 0.2 * n**2:
        return Dense(matrix, noise, definite)

    chosen = independent_set(matrix, noise)
    left = np.count_nonzero(~chosen & (matrix.diagonal() > noise))
    if ldl and left > MODERATE and matrix.nnz > LARGE and _suits_ldl(matrix):
        try:
            return SparseLDL(matrix, noise)
        except np.linalg.LinAlgError:
            if definite:
                raise
        with suppress(np.linalg.LinAlgError):
            return Bordered(matrix, noise)
        ldl = False  # too many null vectors
    least_progress = 0.05 if n <= MODERATE else 0.02 if ldl else 0.005
    if depth == ROUNDS or left > (1 - least_progress) * n:
        return Dense(matrix, noise, definite)
    factorise_rest = partial(choose_solver, definite=definite, ldl=ldl, depth=depth + 1)
    return Schur(matrix, noise, definite, chosen, factorise_rest)


def _suits_ldl(matrix: sparse.csr_array) -> bool:
    """Tell whether the graph, without its hubs, is long and narrow like a chain or a lattice.

    Small components go in a few rounds of elimination, and a wide graph ends in a dense block. The
    envelope in Cuthill-McKee order stands in for the fill, which qdldl does not tell in advance.
    """
    from scipy.sparse import csgraph

    n = matrix.shape[0]
    degree = row_lengths(matrix)
    hubs = degree > max(n**0.5, 10 * np.median(degree))
    graph = matrix[~hubs][:, ~hubs] if hubs.any() else matrix
    if np.bincount(csgraph.connected_components(graph, directed=False)[1]).max() <= 8:
        return False
    order = csgraph.reverse_cuthill_mckee(graph, symmetric_mode=True)
    place = np.empty(len(order), dtype=np.int64)
    place[order] = np.arange(len(order))
    filled = row_lengths(graph) > 0
    first = np.minimum.reduceat(place[graph.indices], graph.indptr[:-1][filled])
    fill = (place[filled] - first).sum() + n * hubs.sum()
    if fill > n**2 / 20:
        return False
    try:
        require_memory(BYTES_PER_FILL * fill, "The sparse factorisation", REMEDY)
    except MemoryError:
        return False  # elimination shrinks the envelope, and checks its own memory
    return True
