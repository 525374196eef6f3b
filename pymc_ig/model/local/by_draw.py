"""The terms Dᵀ W D of the local information in `u`, at each of a batch of draws.

`LocalInformation.at` averages over a batch. Here each draw keeps its own matrix, so the pattern of
the result is planned once, and whatever does not vary between draws is computed once.
"""

import copy
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np
from pytensor.graph.basic import Variable
from scipy.sparse.csgraph import connected_components

from pymc_ig.engine.batches import Values
from pymc_ig.engine.derivatives.jacobian import Jacobian
from pymc_ig.engine.program import Program
from pymc_ig.engine.queries import free_inputs
from pymc_ig.model.distributions.closed_form import Cells, ClosedForm, MatrixFormula, is_zero
from pymc_ig.model.local.term import LocalTerm, WeightPattern, row_numbers, sum_onto, unit_weights
from pymc_ig.model.reading import Reading
from pymc_ig.numerics.linalg.assembly import Assembly, add_transposed
from pymc_ig.numerics.linalg.batch_jacobian import BatchJacobian, Entries


def _inputs_used(
    batch_size: Callable[[Values], int], graphs: Sequence[Variable], point: Values
) -> set[Variable]:
    """Return the inputs on which a result depends: those whose batch axis reaches it."""
    inputs = free_inputs(graphs)
    return {v for v in inputs if batch_size({**point, v: np.stack([point[v]] * 2)}) > 1}


class _LastResult[T]:
    """A function of a batch that keeps its last result, which several steps need."""

    def __init__(self, function: Callable[[Values], T]) -> None:
        self._function = function
        self._last: tuple[Values, T] | None = None

    def __call__(self, values: Values) -> T:
        last = self._last
        if last is None or last[0] is not values:
            last = self._last = values, self._function(values)
        return last[1]


class CachedJacobian:
    """A Jacobian in `u` that knows the `inputs` on which it depends. With none, it is constant."""

    def __init__(self, reading: Reading, graphs: Sequence[Variable], point: Values) -> None:
        jacobian = Jacobian(graphs, [v.u for v in reading.parameters], point, reading.backend)
        self.shape, self.shapes, self.rows = jacobian.shape, jacobian.shapes, row_numbers(jacobian)
        self.example = jacobian(point)
        self.inputs = _inputs_used(lambda values: len(jacobian(values).dense), graphs, point)
        self.width = jacobian.width(point) // 4 if self.inputs else 1
        self._last = _LastResult(jacobian)

    def __call__(self, values: Values) -> BatchJacobian:
        return self._last(values) if self.inputs else self.example


class BatchTerm:
    """Dᵀ W D at each draw, where D is the Jacobian of `graphs` and W is by default the identity.

    For the independent rows of a log density, that is the scores' outer product: an unbiased
    estimate of its information. `inputs` holds the symbols on which the result depends.
    """

    def __init__(self, reading: Reading, name: str, graphs: list[Variable], point: Values) -> None:
        self.name, self.graphs = name, graphs
        self.quick = self  # or a term that is nearly the same, and will do for the metric
        self.jacobian = jacobian = CachedJacobian(reading, graphs, point)
        self.inputs = jacobian.inputs | self._plan_weights(point)
        self._assembly = Assembly(jacobian.example, self.weights(point), not jacobian.inputs)
        self.keys, self._constant = self._assembly.keys, np.zeros(0)
        if not self.inputs:
            self._constant = self._assembly(jacobian.example, self.weights(point))
        self.width = max(jacobian.width, self._assembly.width, jacobian.shape[0])

    def _plan_weights(self, point: Values) -> set[Variable]:
        """Prepare the weights, and return the inputs on which they depend."""
        return set()

    def weights(self, values: Values) -> Entries:
        return unit_weights(self.jacobian.shape[0])

    def __call__(self, values: Values) -> np.ndarray:
        """Return the entries at `keys`: (entry, draw), with one column if they do not vary."""
        if not self.inputs:
            return self._constant
        return self._assembly(self.jacobian(values), self.weights(values))


class ClosedFormTerm(BatchTerm):
    """A closed form in a `group` of its parameters, which are orthogonal to the others."""

    def __init__(
        self, term: LocalTerm, matrix: Callable[[Values], Cells], group: list[int], point: Values
    ) -> None:
        self._term, self._matrix, self.group = term, matrix, group
        super().__init__(term.reading, term.name, [term.params[i] for i in group], point)

    def _plan_weights(self, point: Values) -> set[Variable]:
        matrix, pairs = self._matrix(point), product(self.group, repeat=2)
        cells = [(i, j) for i, j in pairs if i == j or not is_zero(matrix[i][j])]
        rows = dict(zip(self.group, self.jacobian.rows, strict=True))
        self._pattern = WeightPattern(self._term, cells, rows)
        return _inputs_used(lambda x: len(self.weights(x).values), self._term.params, point)

    def weights(self, values: Values) -> Entries:
        pattern, n = self._pattern, self.jacobian.shape[0]
        return Entries(pattern.rows, pattern.cols, pattern.values(self._matrix(values)), (n, n))

    def approximate(self, matrix: Callable[[Values], Cells]) -> None:
        """Let `quick` be this term with another matrix of the same pattern."""
        self.quick = quick = copy.copy(self)
        quick._matrix = matrix

    def add_noise(self, values: Values, rng: np.random.Generator, out: np.ndarray) -> None:
        """Add to `out` (coordinate, copy, draw) random vectors with this term as covariance."""
        copies, draws = out.shape[1:]
        if len(self.group) == 1:
            root = np.sqrt(self.weights(values).values.T.clip(0))
            y = root[:, None] * _random_signs(rng, (len(root), copies, draws))
        else:
            matrix, shape = self._matrix(values), self._term.shape
            lower = _cholesky([[matrix[i][j] for j in self.group] for i in self.group])
            z = _random_signs(rng, (len(lower), copies, draws, *shape))
            mixed = [sum(x * z[j] for j, x in enumerate(row)) for row in lower]
            parts = [
                sum_onto(np.reshape(x, (-1, *shape)), shape, rows.shape)
                for x, rows in zip(mixed, self.jacobian.rows, strict=True)
            ]
            y = np.hstack(parts).T.reshape(-1, copies, draws)
        add_transposed(self.jacobian(values), y, out)


def closed_form_terms(
    reading: Reading, name: str, form: ClosedForm, point: Values
) -> Iterator[BatchTerm]:
    """Split a closed form by orthogonal groups of parameters.

    That pays because a mean's Jacobian is often constant where a scale's is not.
    """
    term = LocalTerm(reading, form, name, point, in_u=True)
    if not term.varying or not np.prod(term.shape):
        return
    exact = _matrix_function(term, form.formula, point)
    quick = _matrix_function(term, form.quick_formula, point) if form.quick_formula else None
    matrix = exact(point)
    linked = np.array([[not is_zero(matrix[i][j]) for j in term.varying] for i in term.varying])
    n, labels = connected_components(linked)
    for members in (labels == label for label in range(n)):
        if linked[members].any():
            group = ClosedFormTerm(term, exact, np.array(term.varying)[members].tolist(), point)
            if quick:
                group.approximate(quick)
            yield group


def _matrix_function(
    term: LocalTerm, formula: MatrixFormula, point: Values
) -> Callable[[Values], Cells]:
    """Return I as a function of values. Parameters that the formula ignores are not computed."""
    at = Program(term.params)(point)

    def uses(i: int) -> bool:
        matrix = term.matrix([*at[:i], np.stack([at[i]] * 2), *at[i + 1 :]], formula)
        return any(np.ndim(x) > at[i].ndim for row in matrix for x in row)

    used = [i for i in range(len(at)) if uses(i)]
    program = Program([term.params[i] for i in used], term.reading.backend)

    def evaluate(values: Values) -> Cells:
        computed = dict(zip(used, program(values), strict=True))
        return term.matrix([computed.get(i, x) for i, x in enumerate(at)], formula)

    return _LastResult(evaluate)


def _random_signs(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    size = int(np.prod(shape))
    bits = np.unpackbits(rng.integers(256, size=-(-size // 8), dtype=np.uint8), count=size)
    return (2 * bits.view(np.int8) - 1).reshape(shape)


def _cholesky(matrix: list[list[Any]]) -> list[list[Any]]:
    """Return the rows of the lower root of a semidefinite matrix whose entries are arrays."""
    lower: list[list[Any]] = []
    for i, row in enumerate(matrix):
        new: list[Any] = []
        for j, earlier in enumerate(lower):
            rest = row[j] - sum(a * b for a, b in zip(new, earlier, strict=False))
            new.append(rest / np.where(earlier[j] == 0, np.inf, earlier[j]))
        lower.append([*new, np.sqrt(np.maximum(row[i] - sum(x * x for x in new), 0))])
    return lower
