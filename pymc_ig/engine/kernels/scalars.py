"""Scalar Ops as NumPy functions of whole arrays, in double precision."""

from collections.abc import Callable
from contextvars import ContextVar
from functools import partial, reduce
from typing import Any

import numpy as np
import pytensor.scalar as ps
import scipy
from pytensor.graph.basic import Apply
from pytensor.scalar import math as psm
from pytensor.tensor.utils import import_func_from_string

from pymc_ig.numerics.formulas.functions import polygamma, sigmoid

Kernel = Callable[..., Any]

# While set, 0 · inf, 0 / 0 and inf / inf are 0: a zero tangent silences an infinite derivative.
zero_absorbs: ContextVar[bool] = ContextVar("zero_absorbs", default=False)


def working_dtype(dtype: str) -> np.dtype:
    """Return the dtype in which values of `dtype` are held."""
    return np.dtype("float64" if dtype.startswith("float") else dtype)


def _multiply(x: Any, y: Any) -> np.ndarray:
    out = np.multiply(x, y, dtype=float)
    if zero_absorbs.get() and np.isnan(out).any():
        return np.where((x == 0) | (y == 0), 0.0, out)
    return out


def _divide(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    out = x / y
    if zero_absorbs.get() and np.isnan(out).any():
        return np.where((x == 0) | np.isinf(y), 0.0, out)
    return out


def _switch(condition: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    # Support checks nearly always go one way.
    taken = x if condition.all() else None if condition.any() else y
    if taken is not None and taken.shape == np.broadcast(condition, x, y).shape:
        return taken
    return np.where(condition, x, y)


def _polygamma(order: np.ndarray, x: np.ndarray) -> np.ndarray:
    if order.size == 1 and order.item() >= 1:
        return polygamma(int(order.item()), x + 0 * order)
    return scipy.special.polygamma(order, x)


def _power(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    # NumPy takes 100 ns for each negative base.
    if y.size == 1 and y.ndim <= x.ndim and y.item() in (1, 2, 3, 4):
        return reduce(np.multiply, [x] * int(y.item()))
    return np.power(x, y)


# The commonest Ops with the least overhead, which is all the cost inside a scan.
_DIRECT: dict[type, Kernel] = {
    ps.Add: partial(np.add, dtype=float),
    ps.Sub: partial(np.subtract, dtype=float),
    ps.Neg: partial(np.negative, dtype=float),
    ps.Mul: _multiply,
}

_FUNCTIONS: dict[type, Any] = {
    ps.Add: lambda *terms: reduce(np.add, terms),
    ps.Mul: lambda *factors: reduce(np.multiply, factors),
    ps.TrueDiv: _divide,
    ps.Switch: _switch,
    ps.Identity: lambda x: x,
    ps.Cast: lambda x: x,
    ps.Clip: lambda x, low, high: np.where(x < low, low, np.where(x > high, high, x)),
    ps.RoundHalfAwayFromZero: lambda x: np.sign(x) * np.floor(np.abs(x) + 0.5),
    psm.Sigmoid: sigmoid,
    psm.Softplus: lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))),
    psm.Log1mexp: lambda x: np.where(x < -np.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x))),
    psm.TriGamma: partial(polygamma, 1),
    psm.PolyGamma: _polygamma,
    ps.Pow: _power,
}


def scalar_kernel(op: ps.ScalarOp, node: Apply) -> Kernel:
    """Return the function that applies `op` to the node's inputs, elementwise."""
    dtypes = [working_dtype(out.type.dtype) for out in node.outputs]
    if dtypes[0].kind == "f" and type(op) in _DIRECT:
        if len(node.inputs) == 2 or isinstance(op, ps.Neg):
            return _DIRECT[type(op)]
        long = [getattr(v.type, "broadcastable", ()).count(False) for v in node.inputs]
        pair, small_first = _DIRECT[type(op)], np.argsort(long, kind="stable").tolist()
        return lambda *args: reduce(pair, [args[i] for i in small_first])
    spec = getattr(op, "nfunc_spec", None)
    if type(op) in _FUNCTIONS:
        function = _FUNCTIONS[type(op)]
    elif spec and spec[1] == len(node.inputs):
        function = import_func_from_string(spec[0])
    else:
        return np.vectorize(op.impl, otypes=dtypes)
    dtype = dtypes[0]
    if dtype.kind == "b" and not isinstance(op, ps.Cast):
        return function
    if isinstance(op, ps.Switch):
        return lambda c, x, y: function(np.asarray(c), np.asarray(x, dtype), np.asarray(y, dtype))
    return lambda *args: function(*[np.asarray(a, dtype) for a in args])
