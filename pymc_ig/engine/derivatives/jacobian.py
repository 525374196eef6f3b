"""Sparse Jacobians from a few derivative passes, one per colour."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from scipy import sparse

from pymc_ig.core.calls import building
from pymc_ig.core.memory import require_memory
from pymc_ig.engine.analysis.dependence import dependence
from pymc_ig.engine.analysis.pattern import Pattern, concatenate
from pymc_ig.engine.batches import Values, first, only
from pymc_ig.engine.derivatives.differences import differenced, magnitudes
from pymc_ig.engine.derivatives.forward import along, scans
from pymc_ig.engine.derivatives.guard import Guard, report_differences
from pymc_ig.engine.derivatives.reverse import NoGradientError, grad, pullback, pushforward
from pymc_ig.engine.kernels import batch_shape, core_shape
from pymc_ig.engine.program import Program
from pymc_ig.engine.queries import depends, free_inputs
from pymc_ig.numerics.linalg.batch_jacobian import BatchJacobian, Entries
from pymc_ig.numerics.linalg.colouring import colour_columns, colour_symmetric
from pymc_ig.numerics.passes import PASS_SIZE, passes


class Coloured:
    """Derivatives of the flattened, joined outputs along sums of columns that share no row.

    `example` gives the shapes. Calls take values with at most one batch axis.
    """

    colours: np.ndarray  # of each column; -1 for an empty one
    symmetric = False

    def __init__(
        self,
        outputs: Sequence[Variable],
        wrt: Sequence[Variable],
        example: Values,
        backend: str | None = None,
    ) -> None:
        self.outputs, self.backend = list(outputs), backend
        self._inputs = set(free_inputs(outputs)).union(wrt if self.symmetric else ())
        # A factor uses few of a model's variables. The others only take up columns.
        used = np.array([v in self._inputs for v in wrt], bool)
        sizes = np.array([_core_size(example[v], v) for v in wrt], int)
        self.wrt = [wrt[i] for i in np.flatnonzero(used).tolist()]
        self._columns, n = np.flatnonzero(np.repeat(used, sizes)), int(sizes.sum())
        patterns = dependence(outputs, self.wrt, example, smooth=True)
        self.shapes = [p.index.shape for p in patterns]
        self.starts = np.cumsum([0, *(p.index.size for p in patterns)])
        self.wrt_shapes = [core_shape(example[v], v) for v in self.wrt]
        joined = concatenate(patterns or [Pattern.empty((0,), len(self._columns))])
        self.pattern = joined.placed(self._columns, n)
        self.shape = (int(self.starts[-1]), n)
        self._tangents = [pt.tensor(dtype=v.type.dtype, shape=v.type.shape) for v in self.wrt]
        self._width = 0
        self._plan()

    def _plan(self) -> None:
        self.colours = colour_columns(self.pattern.sets)

    @cached_property
    def _program(self) -> Program | None:
        """The derivatives along the tangents; None if PyTensor has only their transpose."""
        derive: Callable[..., list[Variable]] = pushforward if self.backend else along
        if self.symmetric and (self.backend or not scans(self.outputs, self.wrt)):
            derive = pullback
        try:
            with building():
                return Program(derive(self.outputs, self.wrt, self._tangents), self.backend)
        except NoGradientError:
            if self.symmetric:
                raise
            grad(self.outputs, self.wrt)  # raises if there is no gradient at all
            return None

    @cached_property
    def guard(self) -> Guard:
        """The check of these derivatives against differences."""
        return Guard(self.outputs, self.wrt, self._tangents, self._program)

    @cached_property
    def _has_constant_formula(self) -> bool:
        program = self._program
        if program is None:
            return False
        return not depends(program.outputs, set(program.inputs) - set(self._tangents))

    @property
    def is_constant(self) -> bool:
        """Whether the derivatives are the same for all values, as a linear predictor's are."""
        return not self.n_colours or (self._has_constant_formula and not self.guard.has_failed)

    @property
    def n_colours(self) -> int:
        """The number of derivative passes."""
        return int(self.colours.max(initial=-1)) + 1

    def _seeds(self, colours: np.ndarray, lengths: Any = 1.0) -> list[np.ndarray]:
        """Return the sum of each colour's columns, as a batch of tangents for each variable."""
        seeds = (self.colours[self._columns] == colours[:, None]) * lengths
        ends = np.cumsum([np.prod(shape, dtype=int) for shape in self.wrt_shapes])
        parts = zip(np.split(seeds, ends[:-1], axis=1), self.wrt_shapes, strict=True)
        return [seed.reshape(len(colours), *shape) for seed, shape in parts]

    def _seeded(self, values: Values, colours: np.ndarray) -> dict[Variable, np.ndarray]:
        return _before_colours(values) | dict(
            zip(self._tangents, self._seeds(colours), strict=True)
        )

    def width(self, values: Values) -> int:
        """Return the elements that one batch member needs, over all colours."""
        if not self._width and self.n_colours:
            program = self._program or Program(self.outputs)
            self._width = self.guard.width or program.width(
                self._seeded(only(values, self._inputs), np.arange(1))
            )
        return max(self._width, *self.shape) * max(self.n_colours, 1)

    def compressed(self, values: Values) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield colours and their derivatives (batch, colour, row), some colours at a time.

        The batch axis has length one where the derivatives do not vary with the batch.
        """
        values = only(values, self._inputs)
        wrong = self.guard.wrong_rows(values) if self.n_colours else None
        # Each pass repeats the undifferentiated work, so these passes are larger than others.
        width = self.width(values) // max(self.n_colours, 1)
        for part in passes(self.n_colours, min(width // 16, max(width // 32, PASS_SIZE // 2))):
            colours = np.arange(part.start, part.stop)
            block = self._by_formula(values, colours)
            if wrong is not None:
                marked = wrong[:, None]
                block = np.where(marked, self._by_differences(values, colours, marked), block)
            yield part, block

    def _by_formula(self, values: Values, colours: np.ndarray) -> np.ndarray:
        if self._program is None:
            return np.full((1, len(colours), self.shape[0]), np.nan)
        results = self._program.derivatives(self._seeded(values, colours))
        results = [
            x.reshape((1,) * (2 + len(shape) - x.ndim) + x.shape)
            for x, shape in zip(results, self.shapes, strict=True)
        ]
        out = np.empty((max(map(len, results)), len(colours), self.shape[0]))
        for x, start, stop in zip(results, self.starts, self.starts[1:], strict=False):
            out[..., start:stop] = x.reshape(*x.shape[:2], stop - start)
        return out

    def _by_differences(
        self, values: Values, colours: np.ndarray, wanted: np.ndarray
    ) -> np.ndarray:
        point = first(values)
        sizes = np.concatenate([magnitudes(point[v]).ravel() for v in self.wrt])
        # The steps shrink until they suit each row, so they start from the largest element.
        own = self.colours[self._columns]
        largest = np.array([[sizes[own == c].max(initial=0)] for c in colours])
        lengths = np.maximum(largest, 1)
        smallest = min(abs(point[v]).min(initial=np.inf) for v in self.wrt) / lengths.max()
        finest = sizes.min(initial=np.inf) / lengths.max()
        line = self.guard.line(_before_colours(values), self._seeds(colours, lengths))
        slopes, error = differenced(line, wanted, smallest, largest / lengths, finest)
        report_differences(error)
        return slopes / lengths

    def _read(
        self, values: Values, rows: np.ndarray, colours: np.ndarray, n_dense: int = 0
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the given entries (batch, entry), and the first colours whole (batch, row, k)."""
        entries, dense = np.zeros((1, len(rows))), np.zeros((1, self.shape[0], n_dense))
        for part, block in self.compressed(values):
            if len(block) > len(entries):
                entries, dense = (np.repeat(x, len(block), axis=0) for x in (entries, dense))
            whole = part.stop - part.start == self.n_colours
            at = slice(None) if whole else (part.start <= colours) & (colours < part.stop)
            flat = (colours[at] - part.start) * self.shape[0] + rows[at]
            entries[:, at] = block.reshape(len(block), -1).take(flat, axis=1)
            dense[..., part] = block[:, : max(n_dense - part.start, 0)].mT
        return entries, dense


class Jacobian(Coloured):
    """The Jacobian, with its well-filled columns held densely."""

    _kept: BatchJacobian | None = None

    def _plan(self) -> None:
        longest = np.diff(self.starts).max(initial=0)
        self._dense = np.flatnonzero(self.pattern.column_counts() > max(longest / 4, 8))
        require_memory(
            24 * self.shape[0] * len(self._dense),
            f"A Jacobian with {self.shape[0]:,} rows and {len(self._dense):,} full columns",
            "Use fewer observations, or fewer parameters that reach all of them.",
        )
        sets = _without(self.pattern.sets, self._dense)
        self.colours = colour_columns(sets, own=self._dense)
        rest = Pattern(sets, self.pattern.index).matrix().tocoo()
        self._rows, self._cols = rest.coords

    def __call__(self, values: Values) -> BatchJacobian:
        if self._kept is not None:
            return self._kept
        entries, dense = self._read(values, self._rows, self.colours[self._cols], len(self._dense))
        jacobian = BatchJacobian(
            dense, self._dense, Entries(self._rows, self._cols, entries, self.shape)
        )
        if self.is_constant and len(dense) == 1:
            self._kept = jacobian
        return jacobian


class SymmetricJacobian(Coloured):
    """The Jacobian of a gradient. Long rows are read from their columns, which saves colours."""

    symmetric = True

    def _plan(self) -> None:
        pattern = self.pattern.matrix()  # it may name too many, so both sides must name an entry
        self.colours, rows, cols = colour_symmetric(sparse.csr_array(pattern * pattern.T))
        off = rows != cols
        self.rows, self.cols = np.append(rows, cols[off]), np.append(cols, rows[off])
        self._source = np.append(rows, rows[off])
        self._colour = self.colours[np.append(cols, cols[off])]

    def __call__(self, values: Values) -> Entries:
        entries, _ = self._read(values, self._source, self._colour)
        return Entries(self.rows, self.cols, entries, self.shape)


def _core_size(x: np.ndarray, v: Variable) -> int:
    """Return the number of elements in one batch member."""
    return math.prod(x.shape[x.ndim - v.type.ndim :])


def _before_colours(values: Values) -> dict[Variable, np.ndarray]:
    """Make room behind the batch axis for an axis of colours."""
    return {v: x[:, None] if batch_shape(x, v) else x for v, x in values.items()}


def _without(sets: sparse.csr_array, columns: np.ndarray) -> sparse.csr_array:
    out = sets.copy()
    out.data &= ~np.isin(out.indices, columns)
    out.eliminate_zeros()
    return out
