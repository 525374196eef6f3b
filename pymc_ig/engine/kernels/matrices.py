"""Kernels for products, factorisations and solves."""

from contextlib import suppress
from math import prod

import numpy as np
from pytensor.graph.basic import Apply
from pytensor.tensor.linalg.decomposition.cholesky import Cholesky
from pytensor.tensor.linalg.inverse import MatrixInverse
from pytensor.tensor.linalg.solvers.core import SolveBase
from pytensor.tensor.linalg.solvers.general import Solve
from pytensor.tensor.linalg.solvers.triangular import SolveTriangular
from pytensor.tensor.math import Dot

from pymc_ig.engine.kernels.dispatch import kernel, looped, performed
from pymc_ig.engine.kernels.scalars import Kernel, working_dtype


def _by_columns(function: Kernel, b: np.ndarray) -> np.ndarray:
    """Apply a linear map of columns to a batch of matrices in one call."""
    rows = np.swapaxes(b, -1, -2)
    flat = rows.reshape(prod(rows.shape[:-1]), rows.shape[-1])
    out = function(flat)
    return np.swapaxes(out.reshape(*rows.shape[:-1], out.shape[-1]), -1, -2)


def _times(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return a @ b, in fewer and larger products where one side is shared."""
    if a.ndim == 2 and b.ndim > 2:
        return _by_columns(lambda rows: rows @ a.T, b)
    if b.ndim == 2 and a.ndim > 2:
        return _by_columns(lambda rows: rows @ b, a.mT).mT
    if a.ndim > 2 and a.shape[-3] == 1 == b.shape[-1] and b.shape[-3] > 1:
        return (b[..., 0] @ a[..., 0, :, :].mT)[..., None]
    return a @ b


@kernel.register(Dot)
def _dot(op: Dot, node: Apply) -> Kernel:
    dtype = working_dtype(node.outputs[0].type.dtype)
    return lambda a, b: _times(np.asarray(a, dtype), np.asarray(b, dtype))


@kernel.register(Cholesky)
def _cholesky(op: Cholesky, node: Apply) -> Kernel:
    def run(a: np.ndarray) -> np.ndarray:
        try:
            return np.linalg.cholesky(np.asarray(a, float), upper=not op.lower)
        except np.linalg.LinAlgError:
            return looped(run, node.inputs)(a) if a.ndim > 2 else np.full(a.shape, np.nan)

    return run


def _general(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Solve without SciPy's warnings, which the far nodes of a quadrature would set off."""
    try:
        return np.linalg.solve(a, b)
    except np.linalg.LinAlgError:
        return np.full(b.shape, np.nan)


@kernel.register(MatrixInverse)
def _inverse(op: MatrixInverse, node: Apply) -> Kernel:
    def run(a: np.ndarray) -> np.ndarray:
        try:
            return np.linalg.inv(np.asarray(a, float))
        except np.linalg.LinAlgError:
            return looped(run, node.inputs)(a) if a.ndim > 2 else np.full(a.shape, np.nan)

    return run


@kernel.register(SolveBase)
def _solve(op: SolveBase, node: Apply) -> Kernel:
    solve = _general if isinstance(op, Solve) and op.assume_a == "gen" else performed(node)

    def inverse(a: np.ndarray) -> np.ndarray:
        eye = np.eye(a.shape[-1])
        if isinstance(op, Solve) and op.assume_a in ("sym", "pos"):  # one triangle is read
            a = np.where(np.tri(len(eye), dtype=bool) == op.lower, a, a.mT)
        if isinstance(op, Solve) and op.assume_a in ("gen", "sym", "pos"):
            with suppress(np.linalg.LinAlgError):
                return np.linalg.inv(a)
        if not isinstance(op, SolveTriangular) or op.unit_diagonal or len(eye) > 32:
            return looped(lambda one: solve(one, eye), node.inputs[:1])(a)
        out = np.zeros(a.shape)
        for i in range(len(eye))[:: 1 if op.lower else -1]:
            known = (a[..., i, None, :] @ out)[..., 0, :]
            out[..., i, :] = (eye[i] - known) / a[..., i, i, None]
        return out

    def run(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        a, b = np.asarray(a, float), np.asarray(b, float)
        b = b[..., None] if op.b_ndim == 1 else b
        if a.size == a.shape[-1] ** 2:
            out = _by_columns(lambda rows: solve(a.reshape(a.shape[-2:]), rows.T).T, b)
            out = out.reshape((1,) * (a.ndim - out.ndim) + out.shape)
        else:
            out = _times(inverse(a), b)
        return out[..., 0] if op.b_ndim == 1 else out

    return run
