"""Local information: a factor's Fisher matrix in its own parameters, carried to the model's."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from scipy import sparse

from pymc_ig.engine.batches import Values
from pymc_ig.engine.derivatives.jacobian import Jacobian
from pymc_ig.engine.program import Program
from pymc_ig.engine.queries import downstream
from pymc_ig.model.distributions.families import Form, Piece
from pymc_ig.model.reading import Reading
from pymc_ig.numerics.linalg.batch_jacobian import Entries
from pymc_ig.numerics.linalg.gram import Gram


def on_values(
    reading: Reading, piece: Piece, name: str, point: Values, in_u: bool = False
) -> tuple[list[Variable], tuple[int, ...]]:
    """Return a piece's parameters, padded to one number of axes, and the shape it sums over."""
    ndim = max(v.ndim for v in (piece.over, *piece.params))
    graphs = reading.on_values(
        [pt.atleast_Nd(v, n=ndim) for v in (piece.over, *piece.params)], name
    )
    graphs = reading.unconstrained(graphs) if in_u else graphs
    return graphs[1:], np.broadcast_shapes(*map(np.shape, Program(graphs)(point)))


def form_at(form: Form, params: Sequence[np.ndarray], name: str) -> Sequence[Sequence[Any]]:
    """Return a closed form's matrix, as nested lists."""
    with np.errstate(all="ignore"):
        matrix = form(*(np.asarray(x, float) for x in params))
    if len(matrix) != len(params) or any(len(row) != len(params) for row in matrix):
        raise ValueError(
            f"The information registered for {name!r} must be {len(params)} × "
            f"{len(params)} nested lists: a row and a column for each parameter."
        )
    return matrix


def grids(jacobian: Jacobian) -> list[np.ndarray]:
    """Return the Jacobian's row numbers, in the shape of each output."""
    return [
        np.arange(start, start + np.prod(shape, dtype=int)).reshape(shape)
        for start, shape in zip(jacobian.starts.tolist(), jacobian.shapes, strict=False)
    ]


def summed(x: Any, shape: tuple[int, ...], onto: tuple[int, ...]) -> np.ndarray:
    """Broadcast `x` to `shape` and add it up to the shape `onto`: (batch, element)."""
    full = np.broadcast_to(x, np.broadcast_shapes(np.shape(x), (1, *shape)))
    shared = [1 + a for a in range(len(shape)) if onto[a] != shape[a]]
    repeats = [a for a in shared if full.strides[a] == 0 and full.shape[a]]
    once = full[tuple(slice(1 if a in repeats else None) for a in range(full.ndim))]
    total = once.sum(tuple(shared)) * np.prod([full.shape[a] for a in repeats]) if shared else full
    return total.reshape(len(full), -1)


class ClosedForm:
    """Σ Dᵀ I(φ) D over pieces, averaged over a batch of values."""

    def __init__(self, reading: Reading, pieces: Sequence[Piece], name: str, point: Values) -> None:
        wrt = [v.x for v in reading.parameters]
        self.name, self.forms = name, [piece.form for piece in pieces]
        found = [on_values(reading, piece, name, point) for piece in pieces]
        self.params, self.shapes = [params for params, _ in found], [shape for _, shape in found]
        self.graphs = [v for params in self.params for v in params]
        varying = downstream(self.graphs, wrt)
        self._active = [[i for i, v in enumerate(params) if v in varying] for params in self.params]
        self._program = Program(self.graphs, reading.backend)
        self.jacobian = Jacobian(
            [v for v in self.graphs if v in varying], wrt, point, reading.backend
        )

    def __call__(self, values: Values) -> Gram:
        results, places = iter(self._program(values)), iter(grids(self.jacobian))
        entries = []
        for piece, (shape, active) in enumerate(zip(self.shapes, self._active, strict=True)):
            params = [next(results) for _ in self.params[piece]]
            matrix = form_at(self.forms[piece], params, self.name) if active else []
            for (i, rows), (j, cols) in product([(i, next(places)) for i in active], repeat=2):
                if np.any(matrix[i][j]):
                    rows, cols = np.broadcast_arrays(rows, cols)
                    total = summed(matrix[i][j], shape, rows.shape)
                    entries.append((rows.ravel(), cols.ravel(), total))
        return Gram.of(self.jacobian(values), Entries.join(entries, self.jacobian.shape[0]))


class Scores:
    """The mean over simulated data of the scores' outer products, summed over independent rows."""

    def __init__(self, reading: Reading, rows: Variable, point: Values) -> None:
        self.graphs = [rows]
        self.jacobian = Jacobian([rows], [v.x for v in reading.parameters], point, reading.backend)

    def __call__(self, values: Values) -> tuple[sparse.csr_array, np.ndarray]:
        """Return the information, and the mean score, which is zero for true draws."""
        scores, n = self.jacobian(values), self.jacobian.shape[0]
        identity = Entries(np.arange(n), np.arange(n), np.ones((1, n)), (n, n))
        return scores.gram(identity), scores.mean().sum(axis=0)
