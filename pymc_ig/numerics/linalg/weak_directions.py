"""Tell weak directions from null ones, by measuring them in the square roots of a matrix.

A factorisation that keeps only the well-conditioned columns leaves a direction v for each of the
others. Iterative refinement in the roots (Björck's corrected seminormal equations) gives vᵀAv with
twice the digits of A. Gram-Schmidt among the directions then repeats that for the weaker ones.
"""

from typing import NamedTuple, Protocol

import numpy as np
from scipy import sparse
from scipy.linalg import solve_triangular

from pymc_ig.core.errors import NotDefinedError
from pymc_ig.core.memory import require_memory
from pymc_ig.numerics.linalg.arrays import map_rows
from pymc_ig.numerics.linalg.semidefinite import NOISE, Semidefinite, factorise_semidefinite
from pymc_ig.numerics.linalg.solvers.null_space import ORTHOGONAL

DOUBTFUL = 1e-9  # curvature at unit diagonal below which a direction is measured again
NULL = 1e-23  # and below which it is then null: the roots' rounding, squared, with room to spare
ROOM = 1e6  # how far such a threshold stands above the rounding that is usual
ROUNDS = 8  # of refinement or of Gram-Schmidt; each gains three digits or more
PROBES = 4  # random combinations; a weak direction shows in almost any one
FEW = 64  # directions, up to which all are measured whatever the size of the matrix
MOST_ENTRIES = 3e7  # in a dense basis of more than that, which is about a minute's work
WELL_CONDITIONED = 1e4  # variance inflation up to which a factor's own null vectors are sharp


class Roots(Protocol):
    """A matrix that can also be applied through its square roots, as `gram.Gram` can."""

    @property
    def matrix(self) -> sparse.csr_array: ...

    def along(self, basis: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]: ...


class ConjugateDirections(NamedTuple):
    """Columns V that are conjugate to a factor's independent columns, with `square` = Vᵀ A V."""

    basis: np.ndarray
    square: np.ndarray
    noise: np.ndarray  # the curvature up to which each is null

    @property
    def curved(self) -> np.ndarray:
        """Mark the directions whose curvature stands above the noise."""
        return self.square.diagonal() > self.noise

    @property
    def ceiling(self) -> np.ndarray:
        """The most curvature that each null direction may have."""
        return np.maximum(100 * abs(self.square.diagonal()), self.noise / ROOM)


class WeakDirections:
    """What the directions of a factor's dependent columns add to its inverse and null space."""

    def __init__(
        self, factor: Semidefinite, columns: np.ndarray, directions: ConjugateDirections
    ) -> None:
        basis, curved = directions.basis, directions.curved
        lower = np.linalg.cholesky(directions.square[curved][:, curved])
        self._root = solve_triangular(lower, basis[:, curved].T, lower=True).T.copy()
        self._null, self._ceiling = basis[:, ~curved], directions.ceiling[~curved]
        self._null_columns = columns[~curved]
        self._zero_columns = np.setdiff1d(factor.dependent, columns)
        self.dependent = np.union1d(self._null_columns, self._zero_columns)

    def solve(self, b: np.ndarray) -> np.ndarray:
        return self._root @ (self._root.T @ b)

    def forms(self, G: sparse.csr_array) -> np.ndarray:
        return map_rows(lambda g: ((g @ self._root) ** 2).sum(axis=1), G, self._root.shape[1])

    def undetermined(self, G: sparse.csr_array, forms: np.ndarray) -> np.ndarray:
        """Mark the rows g that a null vector moves, given their gᵀA⁻g."""
        least = map_rows(lambda g: self._implied(g).max(axis=1, initial=0), G, len(self._ceiling))
        return (least > forms) | (abs(G[:, self._zero_columns]).sum(axis=1) > 0)

    def null_space(self, forms: np.ndarray) -> sparse.csc_array:
        """Return the null vectors without their noise, given diag(A⁻)."""
        identity = sparse.eye_array(len(forms), format="csr")
        measured = sparse.csc_array(self._null * (self._implied(identity) > forms[:, None]))
        null = sparse.hstack([measured, identity[:, self._zero_columns]], format="csc")
        return null[:, np.argsort(np.append(self._null_columns, self._zero_columns))]

    def _implied(self, G: sparse.csr_array) -> np.ndarray:
        """Return (g·v)² / vᵀAv. By Cauchy-Schwarz it is below gᵀA⁻g wherever A determines g."""
        overlap = abs(G @ self._null) - ORTHOGONAL * (abs(G) @ abs(self._null))
        return overlap.clip(0) ** 2 / self._ceiling


def factorise_with_roots(roots: Roots) -> tuple[Semidefinite, WeakDirections | None]:
    """Factorise the well-conditioned columns, and measure the others if that tells more."""
    diagonal = roots.matrix.diagonal()
    for rounding in (DOUBTFUL, NOISE):
        factor = factorise_semidefinite(roots.matrix, rounding=rounding)
        columns = factor.dependent[diagonal[factor.dependent] > 0]
        if len(columns) <= FEW:
            break
    if not columns.size or (len(columns) > FEW and all_null(roots, factor, columns)):
        return factor, None
    entries = len(diagonal) * len(columns)
    if len(columns) > FEW and entries > MOST_ENTRIES:
        raise precision_ran_out()
    job = f"Measuring {len(columns):,} weak directions among {len(diagonal):,} parameters"
    require_memory(64 * entries, job, "Centre the covariates, or use a shorter chain.")
    directions = separated(roots, factor, columns)
    if not directions.curved.any():
        inexact = (directions.square.diagonal() < -directions.noise).any()
        if inexact or factor.condition < WELL_CONDITIONED:
            return factor, None
    return factor, WeakDirections(factor, columns, directions)


def precision_ran_out() -> NotDefinedError:
    return NotDefinedError(
        "Double precision ran out: some combination of the parameters has so little information "
        "beside the rest that rounding hides how much. Centre and scale the covariates, use "
        "orthogonal polynomials, or write a long chain in terms of its increments."
    )


def refined(roots: Roots, factor: Semidefinite, basis: np.ndarray) -> ConjugateDirections:
    """Take out of each direction what the factor's independent columns explain."""
    diagonal = roots.matrix.diagonal()
    for _ in range(ROUNDS):
        image, square, noise = roots.along(basis)
        noise += NULL * (diagonal @ basis**2)
        directions = ConjugateDirections(basis, (square + square.T) / 2, noise)
        if not directions.curved.any():
            break
        correction = factor.solve(image)
        explained = np.einsum("ij,ij->j", image, correction)
        if (explained <= 1e-14 * abs(square.diagonal()) + noise / ROOM).all():
            break
        basis = basis - correction
    return directions


def all_null(roots: Roots, factor: Semidefinite, columns: np.ndarray) -> bool:
    """Tell from a few random combinations whether these dependent columns are all null."""
    diagonal = roots.matrix.diagonal()
    weights = np.random.default_rng(0).normal(size=(len(columns), PROBES))
    probes = np.zeros((len(diagonal), PROBES))
    probes[columns] = weights / np.sqrt(diagonal[columns, None])
    return not refined(roots, factor, probes).curved.any()


def _weakest_beneath(factor: Semidefinite, diagonal: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Return the least relative curvature of the columns in each direction that has few."""
    if factor.condition < WELL_CONDITIONED:
        return np.ones(basis.shape[1])
    sizes = diagonal[:, None] * basis**2
    joined = sizes > 1e-6 * sizes.max(axis=0)
    inflation = (joined * factor.inflation[:, None]).max(axis=0, initial=1)
    return np.where(joined.sum(axis=0) <= FEW, 1 / inflation, 1)


def separated(roots: Roots, factor: Semidefinite, columns: np.ndarray) -> ConjugateDirections:
    """Return a direction for each dependent column: null, or well apart from the other curved ones.

    The curvatures of powers of a covariate fall geometrically. So a direction that had the relative
    curvature λ before it vanished is shown to be null only if λ² would have been seen.
    """
    diagonal = roots.matrix.diagonal()
    basis = np.zeros((len(diagonal), len(columns)))
    basis[columns, np.arange(len(columns))] = 1
    basis -= factor.solve(roots.matrix[:, columns].toarray())
    last_seen, rank = _weakest_beneath(factor, diagonal, basis), 0
    for _ in range(ROUNDS):
        directions = refined(roots, factor, basis)
        basis, square, noise = directions
        curved, lengths = directions.curved, diagonal @ basis**2
        if (last_seen**2 * lengths < directions.ceiling)[~curved].any():
            break
        rounding = np.full(len(columns), DOUBTFUL)
        rounding[curved] = np.maximum(noise[curved] / square.diagonal()[curved], DOUBTFUL)
        among = factorise_semidefinite(square * np.outer(curved, curved), rounding=rounding)
        collinear = among.dependent[curved[among.dependent]]
        if not collinear.size:
            return directions
        if among.rank > rank:  # or else this round only refines the last
            last_seen[curved], rank = (square.diagonal() / lengths)[curved], among.rank
        basis[:, collinear] -= basis @ among.solve(square[:, collinear])
    raise precision_ran_out()
