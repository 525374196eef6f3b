"""Local information Dᵀ I(φ) D, the library's central idea.

A factor's distribution has a small Fisher matrix I in its own parameters φ. The sparse Jacobian
D = ∂φ/∂θ carries that to the model's parameters θ, and the model's information is the sum of such
terms. Over all elements of φ, the matrices I make up the sparse weights W of one product Dᵀ W D.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from scipy import sparse

from pymc_ig.engine.analysis.dependence import dependence
from pymc_ig.engine.batches import Values
from pymc_ig.engine.derivatives.jacobian import Jacobian
from pymc_ig.engine.program import Program
from pymc_ig.engine.queries import downstream
from pymc_ig.model.distributions.closed_form import Cells, ClosedForm, MatrixFormula
from pymc_ig.model.reading import Reading
from pymc_ig.numerics.formulas import fisher
from pymc_ig.numerics.linalg.batch_jacobian import Entries
from pymc_ig.numerics.linalg.gram import Gram


class ObservationTerm(NamedTuple):
    """Observation `owner` holds weight · D[row]ᵀ D[col]. The four arrays broadcast together."""

    owner: np.ndarray
    row: np.ndarray
    col: np.ndarray
    weight: np.ndarray
    role: str = ""  # "mean" or "sd" of a Normal, or "binary" for the chance of a 0/1 datum


class LocalTerm:
    """One closed form I(φ), with φ as graphs of the model's symbols `x`, or else of `u`.

    `shape` is the shape that it is summed over, and `varying` lists the φ that θ moves.
    """

    def __init__(
        self, reading: Reading, form: ClosedForm, name: str, point: Values, in_u: bool = False
    ) -> None:
        self.reading, self.form, self.name = reading, form, name
        self.wrt = [v.u if in_u else v.x for v in reading.parameters]
        ndim = max(v.ndim for v in (form.over, *form.params))
        padded = [pt.atleast_Nd(v, n=ndim) for v in (form.over, *form.params)]
        graphs = reading.on_values(padded, name)
        graphs = reading.unconstrained(graphs) if in_u else graphs
        self.params = graphs[1:]
        self.shape = np.broadcast_shapes(*map(np.shape, Program(graphs)(point)))
        moved = downstream(self.params, self.wrt)
        self.varying = [i for i, v in enumerate(self.params) if v in moved]

    def matrix(self, params: Sequence[np.ndarray], formula: MatrixFormula | None = None) -> Cells:
        """Return I at these values of φ, by default from the closed form's exact formula."""
        with np.errstate(all="ignore"):
            matrix = (formula or self.form.formula)(*(np.asarray(x, float) for x in params))
        if len(matrix) != len(params) or any(len(row) != len(params) for row in matrix):
            raise ValueError(
                f"The information registered for {self.name!r} must be {len(params)} × "
                f"{len(params)} nested lists: a row and a column for each parameter."
            )
        return matrix

    def owners(self, value: Variable, point: Values) -> np.ndarray:
        """Return, for each summand, the latest element of `value` that it is a density of."""
        (over,) = self.reading.on_values([self.form.over], self.name)
        (pattern,) = dependence([over], [value], point)
        uses = pattern.matrix().sorted_indices()
        latest = np.append(0, uses.indices)[uses.indptr[1:]].reshape(pattern.index.shape)
        return np.broadcast_to(latest, self.shape)

    def roles(self, params: Sequence[np.ndarray]) -> list[str]:
        """Return the `ObservationTerm.role` of each parameter."""
        if self.form.formula is fisher.normal:
            return ["mean", "sd"]
        if self.form.formula in (fisher.binomial, fisher.binomial_logit) and np.all(params[0] <= 1):
            return ["", "binary"]
        return [""] * len(params)


class WeightPattern:
    """Where some cells (i, j) of a term's I go in W, given the `rows` of D for each φᵢ."""

    def __init__(
        self, term: LocalTerm, cells: Sequence[tuple[int, int]], rows: Mapping[int, np.ndarray]
    ) -> None:
        self._shape, self._cells = term.shape, cells
        places = [np.broadcast_arrays(rows[i], rows[j]) for i, j in cells]
        self._onto = [row.shape for row, _ in places]
        self.rows = np.concatenate([row.ravel() for row, _ in places])
        self.cols = np.concatenate([col.ravel() for _, col in places])

    def values(self, matrix: Cells) -> np.ndarray:
        """Return the entries of W at `rows` and `cols`: (batch, entry)."""
        parts = [
            sum_onto(matrix[i][j], self._shape, onto)
            for (i, j), onto in zip(self._cells, self._onto, strict=True)
        ]
        batch = max(map(len, parts))
        parts = [np.broadcast_to(x, (batch, x.shape[1])) for x in parts]
        return np.hstack(parts) if len(parts) > 1 else parts[0]


class LocalInformation:
    """The sum of Dᵀ I(φ) D over some terms, which share one Jacobian."""

    def __init__(self, terms: Sequence[LocalTerm], point: Values) -> None:
        self.terms, backend = terms, terms[0].reading.backend
        self._program = Program([v for term in terms for v in term.params], backend)
        varying = [term.params[i] for term in terms for i in term.varying]
        self.jacobian = Jacobian(varying, terms[0].wrt, point, backend)

    def _evaluated(
        self, values: Values
    ) -> Iterator[tuple[LocalTerm, list[np.ndarray], dict[int, np.ndarray]]]:
        """Yield each term with the values of its φ, and the rows of D for each φᵢ that varies."""
        results, rows = iter(self._program(values)), iter(row_numbers(self.jacobian))
        for term in self.terms:
            yield term, [next(results) for _ in term.params], {i: next(rows) for i in term.varying}

    def at(self, values: Values) -> Gram:
        """Return the information at a point, or its mean over a batch."""
        weights = []
        for term, params, rows in self._evaluated(values):
            matrix = term.matrix(params) if rows else []
            cells = _nonzero_cells(matrix, term.varying)
            if cells:
                pattern = WeightPattern(term, cells, rows)
                weights.append((pattern.rows, pattern.cols, pattern.values(matrix)))
        return Gram.of(self.jacobian(values), Entries.join(weights, self.jacobian.shape[0]))

    def by_observation(self, value: Variable, point: Values) -> list[ObservationTerm]:
        """Return the weights of `at(point)`, kept apart by the element of `value` they are from."""
        weights = []
        for term, params, rows in self._evaluated(point):
            matrix, roles = term.matrix(params), term.roles(params)
            owner = term.owners(value, point)
            weights += [
                ObservationTerm(owner, rows[i], rows[j], np.asarray(matrix[i][j]), roles[i])
                for i, j in _nonzero_cells(matrix, term.varying)
            ]
        return weights

    def by_summand(
        self, point: Values
    ) -> tuple[list[np.ndarray], list[sparse.csr_array], np.ndarray]:
        """Return φᵢ, its rows of D, and I as (i, j, summand), for each summand of a single term."""
        ((term, params, rows),) = self._evaluated(point)
        jacobian = self.jacobian(point).mean()

        def each(x: Any) -> np.ndarray:
            return np.broadcast_to(x, term.shape).ravel()

        zero = sparse.csr_array((np.prod(term.shape, dtype=int), jacobian.shape[1]))
        gradients = [jacobian[each(rows[i])] if i in rows else zero for i in range(len(params))]
        matrix = np.array([list(map(each, row)) for row in term.matrix(params)], float)
        return [1.0 * each(x) for x in params], gradients, matrix


def _nonzero_cells(matrix: Cells, among: Sequence[int]) -> list[tuple[int, int]]:
    return [(i, j) for i, j in product(among, repeat=2) if np.any(matrix[i][j])]


def row_numbers(jacobian: Jacobian) -> list[np.ndarray]:
    """Return the Jacobian's row numbers, in the shape of each output."""
    return [
        np.arange(start, start + np.prod(shape, dtype=int)).reshape(shape)
        for start, shape in zip(jacobian.starts.tolist(), jacobian.shapes, strict=False)
    ]


def sum_onto(x: Any, shape: tuple[int, ...], onto: tuple[int, ...]) -> np.ndarray:
    """Broadcast `x` to `shape` and add it up to the shape `onto`: (batch, element)."""
    full = np.broadcast_to(x, np.broadcast_shapes(np.shape(x), (1, *shape)))
    shared = [1 + a for a in range(len(shape)) if onto[a] != shape[a]]
    # Along an axis on which `x` only repeats, the sum is a product.
    repeats = [a for a in shared if full.strides[a] == 0 and full.shape[a]]
    once = full[tuple(slice(1 if a in repeats else None) for a in range(full.ndim))]
    total = once.sum(tuple(shared)) * np.prod([full.shape[a] for a in repeats]) if shared else full
    return total.reshape(len(full), -1)


def unit_weights(n: int) -> Entries:
    """Return W = I, for which Dᵀ W D adds up the outer products of the rows of D."""
    return Entries(np.arange(n), np.arange(n), np.ones((1, n)), (n, n))
