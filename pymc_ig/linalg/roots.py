"""Draws from a Gaussian, given the factorisation of its precision."""

import numpy as np

from pymc_ig.linalg._dense import Dense
from pymc_ig.linalg._ldl import SparseLDL
from pymc_ig.linalg._schur import Schur
from pymc_ig.linalg._solver import Solver
from pymc_ig.linalg.definite import Factor


def root_times(factor: Factor, z: np.ndarray) -> np.ndarray:
    """Return R z for a matrix z, where R is square and R Rᵀ = A⁻¹."""
    return factor._scale[:, None] * _root_times(factor._solver, z)


def _root_times(solver: Solver, z: np.ndarray) -> np.ndarray:
    if isinstance(solver, Dense):
        return solver._root @ z
    if isinstance(solver, Schur):
        rest = _root_times(solver._rest, z[solver._kept])
        return np.sqrt(solver._weights)[:, None] * z + solver._T @ rest
    assert isinstance(solver, SparseLDL)
    from scipy.sparse.linalg import spsolve_triangular

    scaled = (z / np.sqrt(solver.pivots)[:, None])[np.argsort(solver._place)]
    upper = solver._lower.T
    return spsolve_triangular(upper, scaled, lower=False, unit_diagonal=True)[solver._place]
