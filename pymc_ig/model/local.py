"""Local information: a factor's Fisher matrix in its own parameters, carried to the model's."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from scipy import sparse

from pymc_ig.linalg.gram import Entries
from pymc_ig.linalg.squares import Squares
from pymc_ig.model.engine.jacobian import Jacobian
from pymc_ig.model.engine.kernels import batch_shape
from pymc_ig.model.engine.program import Program, Values
from pymc_ig.model.engine.rewrite import downstream
from pymc_ig.model.families import Piece
from pymc_ig.model.reading import Reading


class ClosedForm:
    """Σ Dᵀ I(φ) D over pieces, averaged over a batch of values."""

    def __init__(self, reading: Reading, pieces: Sequence[Piece], name: str, point: Values) -> None:
        wrt = [v.x for v in reading.parameters]
        self.name, self.forms = name, [piece.form for piece in pieces]
        self.params, self.shapes = [], []
        for piece in pieces:
            ndim = max(v.ndim for v in (piece.over, *piece.params))
            padded = [pt.atleast_Nd(v, n=ndim) for v in (piece.over, *piece.params)]
            over, *params = reading.on_values(padded, name)
            self.params.append(params)
            self.shapes.append(np.broadcast_shapes(*map(np.shape, Program([over, *params])(point))))
        self.graphs = [v for params in self.params for v in params]
        varying = downstream(self.graphs, wrt)
        self._active = [[i for i, v in enumerate(params) if v in varying] for params in self.params]
        self._program = Program(self.graphs, reading.backend)
        self.jacobian = Jacobian(
            [v for v in self.graphs if v in varying], wrt, point, reading.backend
        )

    def _matrix(self, piece: int, params: list[np.ndarray]) -> Sequence[Sequence[Any]]:
        with np.errstate(all="ignore"):
            matrix = self.forms[piece](*(np.asarray(x, float) for x in params))
        if len(matrix) != len(params) or any(len(row) != len(params) for row in matrix):
            raise ValueError(
                f"The information registered for {self.name!r} must be {len(params)} × "
                f"{len(params)} nested lists: a row and a column for each parameter."
            )
        return matrix

    def __call__(self, values: Values) -> Squares:
        results = iter(self._program(values))
        grids = (
            np.arange(start, start + np.prod(shape, dtype=int)).reshape(shape)
            for start, shape in zip(
                self.jacobian.starts.tolist(), self.jacobian.shapes, strict=False
            )
        )
        entries = []
        for piece, (shape, active) in enumerate(zip(self.shapes, self._active, strict=True)):
            params = [next(results) for _ in self.params[piece]]
            batch = np.broadcast_shapes((1,), *map(batch_shape, params, self.params[piece]))
            matrix = self._matrix(piece, params) if active else []
            for (i, rows), (j, cols) in product([(i, next(grids)) for i in active], repeat=2):
                if np.any(matrix[i][j]):
                    rows, cols = np.broadcast_arrays(rows, cols)
                    shared = tuple(1 + a for a in range(rows.ndim) if rows.shape[a] != shape[a])
                    total = np.broadcast_to(matrix[i][j], batch + shape).sum(shared)
                    entries.append((rows.ravel(), cols.ravel(), total.reshape(*batch, -1)))
        return Squares.of(self.jacobian(values), Entries.join(entries, self.jacobian.shape[0]))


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
