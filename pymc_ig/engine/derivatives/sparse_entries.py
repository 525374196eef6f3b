"""Sparse matrices that depend on parameters, as dense vectors of entries in fixed places.

SciPy drops an entry that is 0, as all of ρ W are in I − ρ W at ρ = 0, and PyTensor then gives it
no derivative. Nor has PyTensor a second derivative of a sparse matrix.
"""

from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.sparse import SparseTensorType, basic, math
from pytensor.tensor.elemwise import Elemwise
from scipy import sparse

from pymc_ig.engine.program import Program, evaluate
from pymc_ig.engine.queries import free_inputs, is_float
from pymc_ig.engine.rewrite import rebuild


class _CooMatrix(NamedTuple):
    """A matrix in coordinate form. Values in the same place add up."""

    values: Variable
    rows: np.ndarray
    cols: np.ndarray
    shape: tuple[int, int]

    def transposed(self) -> "_CooMatrix":
        return _CooMatrix(self.values, self.cols, self.rows, self.shape[::-1])

    def places(self) -> np.ndarray:
        return np.ravel_multi_index((self.rows, self.cols), self.shape)

    def dense(self) -> Variable:
        return pt.zeros(self.shape)[self.rows, self.cols].inc(self.values)

    def times(self, x: Variable) -> Variable:
        products = pt.shape_padright(self.values, x.ndim - 1) * x[self.cols]
        return pt.zeros((self.shape[0], *x.shape[1:]))[self.rows].inc(products)


def without_sparse(node: Apply) -> Variable | None:
    """Return the dense result of a sparse Op from its matrices' entries, if they are known."""
    op, left, right = node.op, node.inputs[0], node.inputs[-1]
    parts = _operands(node)
    if not parts:
        return None
    if len(parts) == 2:
        return _product(*parts).dense()
    (matrix,) = parts
    if isinstance(op, basic.DenseFromSparse):
        return matrix.dense()
    if isinstance(op, math.AddSparseDense):
        return matrix.dense() + right
    if isinstance(op, math.SpSum):
        matrix = matrix.transposed() if op.axis == 0 else matrix
        return matrix.values.sum() if op.axis is None else matrix.times(pt.ones(matrix.shape[1]))
    return matrix.times(right) if _is_sparse(left) else matrix.transposed().times(left.T).T


def _is_sparse(v: Variable) -> bool:
    return isinstance(v.type, SparseTensorType)


def _operands(node: Apply) -> list[_CooMatrix]:
    """Return the entries of all the node's sparse inputs, or of none."""
    parts = [_entries(v) for v in node.inputs if _is_sparse(v)]
    known = [part for part in parts if part is not None]
    return known if len(known) == len(parts) else []


def _entries(v: Variable) -> _CooMatrix | None:
    if not free_inputs([v]):
        (value,) = Program([v]).run({})
        matrix = sparse.coo_array(value)
        rows, cols = matrix.coords
        return _CooMatrix(pt.constant(matrix.data.astype(float)), rows, cols, matrix.shape)
    if v.owner is None:
        return None
    op, inputs = v.owner.op, v.owner.inputs
    if isinstance(op, basic.CSM):
        return _assembled(op.format, *inputs)
    if isinstance(op, basic.SparseFromDense) and None not in inputs[0].type.shape:
        shape = inputs[0].type.shape
        rows, cols = np.indices(shape).reshape(2, -1)
        return _CooMatrix(inputs[0].ravel(), rows, cols, shape)
    parts = _operands(v.owner)
    if not parts:
        return None
    a = parts[0]
    if isinstance(op, basic.Cast | basic.EnsureSortedIndices) and is_float(v):
        return a
    if isinstance(op, basic.Transpose):
        return a.transposed()
    if isinstance(op, math.AddSparseSparse):
        return _sum(parts, a.shape)
    if isinstance(op, basic.VStack):
        return _stacked(parts)
    if isinstance(op, basic.HStack):
        return _stacked([part.transposed() for part in parts]).transposed()
    if isinstance(op, math.TrueDot | math.StructuredDot) and len(parts) == 2:
        return _product(*parts)
    if isinstance(op, math.MultiplySparseSparse):
        a, b = (_sum([part], part.shape) for part in parts)
        _, i, j = np.intersect1d(a.places(), b.places(), return_indices=True)
        return _CooMatrix(a.values[i] * b.values[j], a.rows[i], a.cols[i], a.shape)
    if isinstance(op, basic.RowScaleCSC):
        return a._replace(values=a.values * inputs[1][a.rows])
    if isinstance(
        op, math.MultiplySparseDense | math.MultiplySparseDenseVector | basic.ColScaleCSC
    ):
        places = (a.rows, a.cols)[2 - inputs[1].ndim :]
        return a._replace(values=a.values * inputs[1][places])
    return None


def _sum(parts: list[_CooMatrix], shape: tuple[int, int]) -> _CooMatrix:
    """Add matrices, with one entry in each place."""
    places = np.concatenate([a.places() for a in parts])
    places, into = np.unique(places, return_inverse=True)
    values = pt.zeros(len(places))[into].inc(pt.concatenate([a.values for a in parts]))
    rows, cols = np.unravel_index(places, shape)
    return _CooMatrix(values, rows, cols, shape)


def _stacked(parts: list[_CooMatrix]) -> _CooMatrix:
    starts = np.cumsum([0, *(a.shape[0] for a in parts)])
    shape = int(starts[-1]), parts[0].shape[1]
    moved = [
        a._replace(rows=a.rows + start, shape=shape)
        for a, start in zip(parts, starts, strict=False)
    ]
    return _sum(moved, shape)


def _product(a: _CooMatrix, b: _CooMatrix) -> _CooMatrix:
    """Multiply each entry in a column of `a` by each in that row of `b`."""
    inner = sparse.eye_array(a.shape[1], format="csr")
    i, j = (inner[a.cols] @ inner[b.rows].T).tocoo().coords
    shape = a.shape[0], b.shape[1]
    return _sum([_CooMatrix(a.values[i] * b.values[j], a.rows[i], b.cols[j], shape)], shape)


def _assembled(layout: str, data: Variable, *structure: Variable) -> _CooMatrix | None:
    """Read a compressed matrix: in fixed places, or as an elementwise function of another."""
    if not free_inputs(structure):
        indices, starts, shape = Program(structure).run({})
        major = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
        rows, cols = (major, indices) if layout == "csr" else (indices, major)
        return _CooMatrix(data, rows, cols, (int(shape[0]), int(shape[1])))
    apart = structure[0].owner
    if not (apart and isinstance(apart.op, basic.CSMProperties)):
        return None
    (original,), (old, *places) = apart.inputs, apart.outputs
    is_elementwise = data.owner is not None and isinstance(data.owner.op, Elemwise)
    if not is_elementwise or original.type.format != layout or list(structure) != places:
        return None
    matrix = _entries(original)
    if matrix is None or not all(v is old or all(v.broadcastable) for v in data.owner.inputs):
        return None
    (at_zero,) = rebuild([data], {old: pt.zeros(1)})
    keeps_zero = not free_inputs([at_zero]) and not evaluate([at_zero])[0].any()
    if not keeps_zero and not _drops_nothing(original):
        return None
    return matrix._replace(values=rebuild([data], {old: matrix.values})[0])


def _drops_nothing(v: Variable) -> bool:
    """Say whether SciPy stores all the entries, those that are 0 too, as it does in a multiple."""
    if not free_inputs([v]):
        return True
    return isinstance(v.owner.op, math.MultiplySparseDense) and _drops_nothing(v.owner.inputs[0])
