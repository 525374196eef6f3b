"""A Gram matrix Dᵀ W D that keeps its square root D, and its generalised inverse.

Forming Dᵀ W D squares the condition number of D: a cubic in the calendar year looks singular in
the product, though D tells its columns apart. So doubtful directions are measured again in D.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from pymc_ig.core.memory import require_memory
from pymc_ig.numerics.linalg.arrays import product_lengths
from pymc_ig.numerics.linalg.batch_jacobian import BatchJacobian, Entries
from pymc_ig.numerics.linalg.semidefinite import NOISE
from pymc_ig.numerics.linalg.weak_directions import factorise_with_roots

_SMALLER = "Use a smaller simplex or zero-sum variable."


@dataclass(frozen=True)
class Gram:
    """The matrix Eᵀ (Σ Dᵀ W D) E + rest, where E is `chart` or the identity."""

    parts: Sequence[tuple[BatchJacobian, Entries]]
    rest: sparse.csr_array
    chart: sparse.csr_array | None = None

    @classmethod
    def of(cls, jacobian: BatchJacobian, weights: Entries) -> "Gram":
        return cls([(jacobian, weights)], sparse.csr_array((jacobian.rest.shape[1],) * 2))

    @classmethod
    def of_rows(cls, rows: sparse.csr_array, weights: sparse.sparray | None = None) -> "Gram":
        """Return Dᵀ W D. By default W is the identity."""
        entries, n = rows.tocoo(), rows.shape[0]
        rest = Entries(entries.row, entries.col, entries.data[None], rows.shape)
        w = sparse.coo_array(sparse.eye_array(n) if weights is None else weights)
        jacobian = BatchJacobian(np.zeros((1, n, 0)), np.zeros(0, int), rest)
        return cls.of(jacobian, Entries(w.row, w.col, w.data[None], (n, n)))

    def __add__(self, other: "Gram") -> "Gram":
        assert self.chart is other.chart or not other.parts
        return Gram([*self.parts, *other.parts], self.rest + other.rest, self.chart)

    def carried(self, chart: sparse.csr_array) -> "Gram":
        """Return the matrix in other coordinates, given ∂ old / ∂ new."""
        joined = chart if self.chart is None else self.chart @ chart
        return Gram(self.parts, congruent(self.rest, chart), joined)

    @cached_property
    def matrix(self) -> sparse.csr_array:
        total = self.rest
        for jacobian, weights in self.parts:
            part = jacobian.gram(weights)
            total = total + (part if self.chart is None else congruent(part, self.chart))
        return sparse.csr_array(total + total.T) / 2

    def along(self, basis: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return A V and Vᵀ A V from the roots, and the rounding error of the latter's diagonal."""
        image = self.rest @ basis
        square, size = basis.T @ image, (abs(basis) * (abs(self.rest) @ abs(basis))).sum(axis=0)
        elements = basis if self.chart is None else self.chart @ basis
        for jacobian, weights in self.parts:
            w, moved = weights.mean(), jacobian.times(elements)
            weighted = w @ moved
            back = jacobian.transposed_times(weighted)
            image += back if self.chart is None else self.chart.T @ back
            square += moved.T @ weighted
            size += abs(w.diagonal()) @ moved**2
        return image, square, 10 * NOISE * size


@dataclass(frozen=True)
class GramSum:
    """The matrix Σ Eᵀ A E, over parts (A, E) that each have their own coordinates."""

    parts: Sequence[tuple["Gram | GramBlock", sparse.csr_array]]

    def shifted(self, shift: sparse.csr_array) -> "GramSum":
        """Add a matrix in the common coordinates."""
        identity = sparse.eye_array(shift.shape[0], format="csr")
        return GramSum([*self.parts, (Gram([], shift), identity)])

    @cached_property
    def matrix(self) -> sparse.csr_array:
        first, *others = (congruent(gram.matrix, place) for gram, place in self.parts)
        total = sum(others, first)
        return sparse.csr_array(total + total.T) / 2

    def along(self, basis: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return what `Gram.along` does."""
        by_part = [(place, *gram.along(place @ basis)) for gram, place in self.parts]
        terms = zip(*((place.T @ image, *rest) for place, image, *rest in by_part), strict=True)
        image, square, noise = (np.sum(some, axis=0) for some in terms)
        return image, square, noise


@dataclass(frozen=True)
class GramBlock:
    """The principal submatrix of some rows."""

    whole: Gram | GramSum
    rows: np.ndarray

    @cached_property
    def matrix(self) -> sparse.csr_array:
        return self.whole.matrix[self.rows][:, self.rows]

    def along(self, basis: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return what `Gram.along` does."""
        padded = np.zeros((self.whole.matrix.shape[0], basis.shape[1]))
        padded[self.rows] = basis
        image, square, noise = self.whole.along(padded)
        return image[self.rows], square, noise


type Rooted = Gram | GramSum


def congruent(matrix: sparse.csr_array, chart: sparse.csr_array) -> sparse.csr_array:
    """Return Eᵀ A E."""
    job = f"A matrix of {chart.shape[1]:,} coordinates that a constraint ties together"
    if matrix.nnz and chart.nnz > 0.1 * max(chart.shape) ** 2:
        require_memory(48 * max(chart.shape) ** 2, job, _SMALLER)
        full = chart.toarray()
        return sparse.csr_array(full.T @ (matrix @ full))
    left = chart.T.tocsr() @ matrix
    require_memory(48 * product_lengths(left, sparse.csr_array(chart)).sum(), job, _SMALLER)
    return left @ chart


class Inverse:
    """A generalised inverse of a positive semidefinite matrix.

    It is that of the well-conditioned columns, plus a term for the weak directions. Raises
    NotDefinedError where double precision cannot tell a weak direction from a null one.
    """

    def __init__(self, gram: Rooted | GramBlock) -> None:
        self._factor, self._weak = factorise_with_roots(gram)
        self.dependent = self._weak.dependent if self._weak else self._factor.dependent
        self.rank = gram.matrix.shape[0] - len(self.dependent)

    def variances(self, gradients: sparse.csr_array) -> np.ndarray:
        """Return diag(G A⁻ Gᵀ), with `inf` for the rows that A does not determine."""
        if not self._weak:
            return self._factor.variances(gradients)
        forms = self._forms(gradients)
        return np.where(self._weak.undetermined(gradients, forms), np.inf, forms)

    def _forms(self, G: sparse.csr_array) -> np.ndarray:
        return self._factor.forms(G) + (self._weak.forms(G) if self._weak else 0)

    def solve(self, b: np.ndarray) -> np.ndarray:
        """Return A⁻ b for a matrix b."""
        return self._factor.solve(b) + (self._weak.solve(b) if self._weak else 0)

    def covariances(self, G: sparse.csr_array, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        """Return the entries (i, j) of G A⁻ Gᵀ, from the variances of sums of two rows."""
        used = np.zeros(G.shape[0], bool)
        used[i] = used[j] = True
        spread = np.zeros(G.shape[0])
        spread[used] = np.sqrt(self._forms(G if used.all() else G[used]))
        out = spread[i] * spread[j]
        apart = (i != j) & (out > 0)
        if apart.any():
            unit = sparse.diags_array(1 / np.where(spread > 0, spread, 1)) @ G
            out[apart] *= self._forms(unit[i[apart]] + unit[j[apart]]) / 2 - 1
        return out

    def trace(self, matrix: sparse.csr_array) -> float:
        """Return the trace of A⁻ times a symmetric matrix."""
        upper = sparse.triu(matrix, format="coo")
        i, j = upper.coords
        entries = self.covariances(sparse.eye_array(matrix.shape[0], format="csr"), i, j)
        return float(entries @ (upper.data * np.where(i == j, 1, 2)))

    @cached_property
    def null_space(self) -> sparse.csc_array:
        """A basis in which column j is 1 at `dependent[j]` and 0 at the other dependent rows."""
        if not self._weak:
            return self._factor.null_space
        identity = sparse.eye_array(self.rank + len(self.dependent), format="csr")
        return self._weak.null_space(self._forms(identity))


def product(a: sparse.sparray, b: sparse.sparray) -> sparse.csr_array:
    """Multiply, and drop the entries that are only what cancellation left."""
    out = sparse.csr_array(a @ b)
    return sparse.csr_array(out.multiply(abs(out) > 1e-13 * (abs(a) @ abs(b))))
