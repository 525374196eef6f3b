"""The shares Dᵀ W D whose sum is the local information in `u`, at each of a batch of draws."""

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
from pymc_ig.engine.queries import downstream, free_inputs
from pymc_ig.model.distributions.approximate_information import QUICK
from pymc_ig.model.distributions.families import Form, Piece
from pymc_ig.model.local import term
from pymc_ig.model.reading import Reading
from pymc_ig.numerics.linalg.assembly import Assembly, add_transposed
from pymc_ig.numerics.linalg.batch_jacobian import BatchJacobian, Entries


def movers(
    batch: Callable[[Values], int], graphs: Sequence[Variable], point: Values
) -> set[Variable]:
    """Return the inputs on which a result depends: those whose batch axis reaches it."""
    return {v for v in free_inputs(graphs) if batch({**point, v: np.stack([point[v]] * 2)}) > 1}


class _Latest[T]:
    """A function of a batch that keeps its last result, which several steps need."""

    def __init__(self, function: Callable[[Values], T]) -> None:
        self._function = function
        self._last: tuple[Values, T] | None = None

    def __call__(self, values: Values) -> T:
        if (last := self._last) is None or last[0] is not values:
            last = self._last = values, self._function(values)
        return last[1]


class Slopes:
    """A Jacobian in `u` that knows the inputs on which it depends. With none, it is kept."""

    def __init__(self, reading: Reading, graphs: Sequence[Variable], point: Values) -> None:
        self.jacobian = Jacobian(graphs, [v.u for v in reading.parameters], point, reading.backend)
        self.example = self.jacobian(point)
        self.movers = movers(lambda values: len(self.jacobian(values).dense), graphs, point)
        self.width = self.jacobian.width(point) // 4 if self.movers else 1
        self._latest = _Latest(self.jacobian)

    def __call__(self, values: Values) -> BatchJacobian:
        return self._latest(values) if self.movers else self.example


class Share:
    """The outer products of the gradients of `graphs`, element by element.

    For the rows of a log density, that is an unbiased estimate of its information.
    """

    def __init__(self, reading: Reading, name: str, graphs: list[Variable], point: Values) -> None:
        self.name, self.graphs = name, graphs
        self.quick = self  # or one that is nearly the same, and will do for the metric
        self.slopes = Slopes(reading, graphs, point)
        self.movers = self.slopes.movers | self._plan(point)
        self._assembly = Assembly(self.slopes.example, self.weights(point), not self.slopes.movers)
        self.keys, self._constant = self._assembly.keys, np.zeros(0)
        if not self.movers:
            self._constant = self._assembly(self.slopes.example, self.weights(point))
        self.width = max(self.slopes.width, self._assembly.width, self.slopes.jacobian.shape[0])

    def _plan(self, point: Values) -> set[Variable]:
        """Prepare the weights, and return the inputs on which they depend."""
        return set()

    def weights(self, values: Values) -> Entries:
        n = self.slopes.jacobian.shape[0]
        return Entries(np.arange(n), np.arange(n), np.ones((1, n)), (n, n))

    def __call__(self, values: Values) -> np.ndarray:
        """Return the entries at `keys`: (entry, draw), with one column if they do not vary."""
        if not self.movers:
            return self._constant
        return self._assembly(self.slopes(values), self.weights(values))


class ClosedShare(Share):
    """A closed form in some of its parameters, which are orthogonal to the others."""

    def __init__(
        self,
        reading: Reading,
        name: str,
        form: Callable[[Values], Sequence[Sequence[Any]]],
        params: list[Variable],
        group: list[int],
        shape: tuple[int, ...],
        point: Values,
    ) -> None:
        self._form, self.params, self.group, self._shape = form, params, group, shape
        super().__init__(reading, name, [params[i] for i in group], point)

    def _plan(self, point: Values) -> set[Variable]:
        matrix = self._form(point)
        self._grids = term.grids(self.slopes.jacobian)
        self._cells = []
        places = []
        for (i, rows), (j, cols) in product(zip(self.group, self._grids, strict=True), repeat=2):
            if i == j or not _is_zero(matrix[i][j]):
                places.append(np.broadcast_arrays(rows, cols))
                self._cells.append((i, j, places[-1][0].shape))
        self._rows, self._cols = (np.concatenate([p[k].ravel() for p in places]) for k in (0, 1))
        return movers(lambda values: len(self.weights(values).values), self.params, point)

    def weights(self, values: Values) -> Entries:
        matrix, n = self._form(values), self.slopes.jacobian.shape[0]
        parts = [term.summed(matrix[i][j], self._shape, onto) for i, j, onto in self._cells]
        return Entries(self._rows, self._cols, _side_by_side(parts), (n, n))

    def approximate(self, form: Callable[[Values], Sequence[Sequence[Any]]]) -> None:
        """Let `quick` be this share with another form of the same pattern."""
        self.quick = quick = copy.copy(self)
        quick._form = form

    def add_noise(self, values: Values, rng: np.random.Generator, out: np.ndarray) -> None:
        """Add to `out` (coordinate, copy, draw) random vectors with this share as covariance."""
        copies, draws = out.shape[1:]
        if len(self.group) == 1:
            root = np.sqrt(self.weights(values).values.T.clip(0))
            y = root[:, None] * signs(rng, (len(root), copies, draws))
        else:
            matrix = self._form(values)
            lower = _cholesky([[matrix[i][j] for j in self.group] for i in self.group])
            z = signs(rng, (len(lower), copies, draws, *self._shape))
            mixed = [sum(x * z[j] for j, x in enumerate(row)) for row in lower]
            parts = [
                term.summed(np.reshape(x, (-1, *self._shape)), self._shape, grid.shape)
                for x, grid in zip(mixed, self._grids, strict=True)
            ]
            y = np.hstack(parts).T.reshape(-1, copies, draws)
        add_transposed(self.slopes(values), y, out)


def closed_shares(reading: Reading, name: str, piece: Piece, point: Values) -> Iterator[Share]:
    """Split a piece into shares. A mean's Jacobian is often constant where a scale's is not."""
    params, shape = term.on_values(reading, piece, name, point, in_u=True)
    varying = downstream(params, [v.u for v in reading.parameters])
    active = [i for i, p in enumerate(params) if p in varying]
    if not active or not np.prod(shape):
        return
    form = _evaluator(reading, name, piece.form, params, point)
    quick = (
        _evaluator(reading, name, QUICK[piece.form], params, point) if piece.form in QUICK else None
    )
    matrix = form(point)
    linked = np.array([[not _is_zero(matrix[i][j]) for j in active] for i in active])
    n, labels = connected_components(linked)
    for members in (labels == label for label in range(n)):
        if linked[members].any():
            group = np.array(active)[members].tolist()
            share = ClosedShare(reading, name, form, params, group, shape, point)
            if quick:
                share.approximate(quick)
            yield share


def _evaluator(
    reading: Reading, name: str, form: Form, params: list[Variable], point: Values
) -> Callable[[Values], Sequence[Sequence[Any]]]:
    """Return the form as a function of values. Parameters that it ignores are not computed."""
    at = Program(params)(point)

    def uses(i: int) -> bool:
        matrix = term.form_at(form, [*at[:i], np.stack([at[i]] * 2), *at[i + 1 :]], name)
        return any(np.ndim(x) > at[i].ndim for row in matrix for x in row)

    used = [i for i in range(len(params)) if uses(i)]
    program = Program([params[i] for i in used], reading.backend)

    def evaluate(values: Values) -> Sequence[Sequence[Any]]:
        found = dict(zip(used, program(values), strict=True))
        return term.form_at(form, [found.get(i, x) for i, x in enumerate(at)], name)

    return _Latest(evaluate)


def signs(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Return independent random ±1."""
    size = int(np.prod(shape))
    bits = np.unpackbits(rng.integers(256, size=-(-size // 8), dtype=np.uint8), count=size)
    return (2 * bits.view(np.int8) - 1).reshape(shape)


def _is_zero(entry: Any) -> bool:
    return isinstance(entry, int) and entry == 0


def _side_by_side(parts: list[np.ndarray]) -> np.ndarray:
    batch = max(map(len, parts))
    whole = [np.broadcast_to(x, (batch, x.shape[1])) for x in parts]
    return np.hstack(whole) if len(whole) > 1 else whole[0]


def _cholesky(matrix: list[list[Any]]) -> list[list[Any]]:
    """Return the rows of the lower root of a semidefinite matrix whose entries are arrays."""
    lower: list[list[Any]] = []
    for i, row in enumerate(matrix):
        mine: list[Any] = []
        for j, theirs in enumerate(lower):
            left = row[j] - sum(a * b for a, b in zip(mine, theirs, strict=False))
            mine.append(left / np.where(theirs[j] == 0, np.inf, theirs[j]))
        lower.append([*mine, np.sqrt(np.maximum(row[i] - sum(x * x for x in mine), 0))])
    return lower
