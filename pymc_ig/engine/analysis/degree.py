"""The polynomial degree of a graph in some of its inputs. A log density of degree 2 is Gaussian."""

from collections.abc import Mapping, Sequence

import numpy as np
import pytensor.scalar as ps
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.scan.op import Scan
from pytensor.sparse import math as sparse_math
from pytensor.tensor import basic, subtensor
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.extra_ops import CumOp, Repeat
from pytensor.tensor.linalg.solvers.core import SolveBase
from pytensor.tensor.math import Dot, Sum
from pytensor.tensor.shape import Reshape, SpecifyShape

from pymc_ig.engine.program import evaluate
from pymc_ig.engine.queries import free_inputs, is_copy, is_float, scalar_op, value_inputs
from pymc_ig.engine.rewrite import inline

_ADDS = (ps.Add, ps.Sub, ps.Neg, ps.Cast, ps.Second, ps.Switch, Sum, DimShuffle, Reshape, Repeat)
_MOVES = (
    *(basic.Alloc, basic.Join, basic.MakeVector, basic.Split, basic.ExtractDiag),
    *(subtensor.BaseSubtensor, SpecifyShape, CheckAndRaise),
)
_MULTIPLIES = (ps.Mul, Dot, sparse_math.Dot, sparse_math.StructuredDot)


def degree(outputs: Sequence[Variable], sources: Sequence[Variable]) -> float:
    """Return a bound on the outputs' degree in the sources; infinite unless it is polynomial."""
    return max(_degrees(outputs, dict.fromkeys(sources, 1.0)), default=0.0)


def _degrees(outputs: Sequence[Variable], given: Mapping[Variable, float]) -> list[float]:
    outputs, degrees = inline(outputs), dict(given)
    for node in toposort(outputs):
        moving = {v for v in value_inputs(node) if degrees.get(v)}
        if not moving:
            continue
        inputs = [degrees[v] if v in moving else 0.0 for v in node.inputs]
        if isinstance(node.op, Scan):
            results = _through_scan(node.op, inputs)
        else:
            results = [_through(node, inputs)] * len(node.outputs)
        for v, d in zip(node.outputs, results, strict=True):
            degrees[v] = d if is_float(v) or not d else np.inf
    return [degrees.get(v, 0.0) for v in outputs]


def _through(node: Apply, inputs: list[float]) -> float:
    op = scalar_op(node) or getattr(node.op, "core_op", node.op)
    if isinstance(op, ps.Switch) and inputs[0]:
        return np.inf
    if is_copy(node) or isinstance(op, _ADDS + _MOVES):
        return max(inputs)
    if isinstance(op, CumOp) and op.mode == "add":
        return inputs[0]
    if isinstance(op, _MULTIPLIES):
        return sum(inputs)
    if isinstance(op, ps.Sqr):
        return 2 * inputs[0]
    if isinstance(op, ps.TrueDiv) and not inputs[1]:
        return inputs[0]
    if isinstance(op, SolveBase) and not inputs[0]:
        return inputs[1]
    if isinstance(op, ps.Pow) and not free_inputs(node.inputs[1:]):
        (power,) = evaluate(node.inputs[1:])
        return inputs[0] * float(np.max(power)) if np.isin(power, [1, 2]).all() else np.inf
    return np.inf


def _through_scan(op: Scan, outer: list[float]) -> list[float]:
    """Feed the step's degrees back until they settle."""
    maps = op.get_oinp_iinp_iout_oout_mappings()
    given = {v: outer[maps["outer_inp_from_inner_inp"][i]] for i, v in enumerate(op.inner_inputs)}
    n = len(maps["inner_out_from_outer_out"])
    for _ in range(0 if op.info.as_while else 2 * n + 2):
        inner, before = _degrees(op.inner_outputs, given), dict(given)
        results = []
        for k in range(n):
            taps = [op.inner_inputs[i] for i in maps["inner_inp_from_outer_out"][k]]
            steps = [inner[i] for i in maps["inner_out_from_outer_out"][k]]
            results.append(max([*steps, *(given[v] for v in taps)]))
            given.update(dict.fromkeys(taps, results[-1]))
        if given == before:
            return results
    return [np.inf] * n
