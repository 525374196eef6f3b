"""Equal graphs with right derivatives, for the Ops whose `pullback` is wrong or missing."""

from collections.abc import Callable, Sequence
from functools import singledispatch

import numpy as np
import pytensor
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.distributions.dist_math import I1e
from pymc.ode import DifferentialEquation
from pytensor import gradient
from pytensor.compile import SharedVariable
from pytensor.compile.builders import OpFromGraph
from pytensor.conditional.op import IfElse
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.op import Op
from pytensor.graph.traversal import toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.scalar import math as psm
from pytensor.scan.op import Scan
from pytensor.sparse import SparseTensorType
from pytensor.sparse import math as sparse_math
from pytensor.sparse.basic import DenseFromSparse
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.linalg.solvers.core import SolveBase
from pytensor.tensor.linalg.solvers.psd import CholeskySolve
from pytensor.tensor.math import Max, Min, Prod
from pytensor.tensor.subtensor import AdvancedIncSubtensor, BaseSubtensor

from pymc_ig.engine.derivatives.sparse_entries import without_sparse
from pymc_ig.engine.program import evaluate
from pymc_ig.engine.queries import (
    always_needed,
    depends,
    downstream,
    free_inputs,
    is_float,
    scalar_op,
    value_inputs,
)
from pymc_ig.engine.rewrite import clone, held, rebuild, with_step, within

Repaired = Sequence[Variable] | None

_SHAPE_ARGUMENTS = {psm.GammaInc: (0,), psm.GammaIncC: (0,), psm.BetaInc: (0, 1)}
_FALLIBLE = BaseSubtensor | CheckAndRaise | Scan | OpFromGraph  # what an `ifelse` may guard
_ALTERED = gradient.DisconnectedGrad | gradient.ZeroGrad | gradient.GradClip | gradient.GradScale


def true_derivatives(node: Apply) -> Repaired:
    """Repair what must be right before any rewrite or analysis sees the graph.

    That is mostly what a user has done to cut or scale a gradient: information needs the true one.
    """
    op = node.op
    if isinstance(op, _ALTERED) and op != held:
        return node.inputs
    if isinstance(op, Scan) and op.truncate_gradient != -1:
        return with_step(node, rebuild(op.inner_outputs, visit=true_derivatives))
    if isinstance(op, SolveBase):
        a, b = node.inputs
        read = _as_read(op, a)
        return None if read is a else _like(op(read, b), node)
    if isinstance(op, AdvancedIncSubtensor) and (op.ignore_duplicates or _sets_twice(node)):
        # Rewrites lose that flag, and take x[i].set(y)[i] for y.
        return _overwrite(op, node, set())
    return within(node, lambda outputs, _: rebuild(outputs, visit=true_derivatives, share=True))


def _sets_twice(node: Apply) -> bool:
    """Say whether a write sets one place more than once, by indices that are constants or data."""
    indices = node.inputs[2:]
    if not node.op.set_instead_of_inc or any(v.type.dtype == "bool" for v in indices):
        return False
    sources = free_inputs(indices)
    if not all(isinstance(v, SharedVariable) and hasattr(v.type, "dtype") for v in sources):
        return False
    values = evaluate(indices, {v: v.get_value() for v in sources})
    places = np.stack([x.ravel() for x in np.broadcast_arrays(*values)])
    ordered = places[:, np.lexsort(places)]  # far quicker than np.unique along an axis
    return bool((ordered[:, 1:] == ordered[:, :-1]).all(axis=0).any())


def _as_read(op: SolveBase, a: Variable) -> Variable:
    """Return the matrix that a solver sees. Its derivative and the rewrites read all of `a`."""
    structure = getattr(op, "assume_a", None)
    if structure in ("sym", "pos", "her"):
        below = a if op.lower else a.T
        return pt.tril(below) + pt.tril(below, -1).T
    if structure == "tridiagonal":
        return pt.tril(pt.triu(a, -1), 1)
    if isinstance(op, CholeskySolve):
        return pt.tril(a) if op.lower else pt.triu(a)
    return a


def open_special_cases(outputs: Sequence[Variable], wrt: Sequence[Variable]) -> list[Variable]:
    """Take the general branch of `switch(x == c, special, general)` where the two are equal.

    Beta's density has such a case at α = 1: its value is right, and its derivative is lost.
    """

    def visit(node: Apply) -> Repaired:
        if not isinstance(scalar_op(node), ps.Switch):
            return None
        test, special, general = node.inputs
        if not isinstance(scalar_op(test.owner), ps.EQ) or free_inputs([special]):
            return None
        if not depends([test], wrt):
            return None
        return [node.op(test & pt.neq(special, general), special, general)]

    return rebuild(outputs, visit=visit)


def repaired(
    outputs: Sequence[Variable], wrt: Sequence[Variable], share: bool = False
) -> list[Variable]:
    """Return a copy of the graph that PyTensor differentiates rightly, inner graphs included."""
    varying = set(wrt)

    def visit(node: Apply) -> Repaired:
        if varying.isdisjoint(value_inputs(node)) or node.op == held:
            return None
        new = within(node, lambda outputs, inputs: repaired(outputs, inputs, share=True))
        if new is None and is_float(node.outputs[0]):
            new = _repair(node.op, node, varying)
        varying.update(new or node.outputs)
        return new

    return rebuild(outputs, visit=visit, share=share)


def uses_differences(outputs: Sequence[Variable], wrt: Sequence[Variable]) -> bool:
    """Say whether a repair makes a derivative of the outputs numerical rather than exact."""
    varying = downstream(outputs, wrt)
    return any(_shape_arguments(node, varying) for node in toposort(outputs))


@singledispatch
def _repair(op: Op, node: Apply, varying: set[Variable]) -> Repaired:
    return None


def _like(new: Variable, node: Apply) -> list[Variable]:
    """Give a replacement the type of the node's output."""
    (old,) = node.outputs
    return [pt.specify_shape(new.astype(old.type.dtype), old.type.shape)]


@_repair.register(Elemwise)
def _special_function(op: Elemwise, node: Apply, varying: set[Variable]) -> Repaired:
    if isinstance(op.scalar_op, I1e):  # in the score of VonMises and Rice
        return [pt.ive(1, node.inputs[0])]
    # PyTensor's series for incomplete gamma and beta are slow, and have no second derivative.
    arguments = _shape_arguments(node, varying)
    return [_interpolate(op, list(node.inputs), arguments)] if arguments else None


def _shape_arguments(node: Apply, varying: set[Variable]) -> list[int]:
    arguments = _SHAPE_ARGUMENTS.get(type(scalar_op(node)), ())
    return [i for i in arguments if node.inputs[i] in varying]


def _interpolate(function: Callable, inputs: list[Variable], arguments: list[int]) -> Variable:
    """Return `function(*inputs)` to second order in each argument, from five nearby points."""
    if not arguments:
        return function(*inputs)
    i, *rest = arguments
    centre = held(inputs[i])
    step = 2e-3 * pt.minimum(centre, pt.sqrt(centre))
    t = (inputs[i] - centre) / step
    offsets = np.arange(-2, 3).reshape(5, *[1] * max(v.ndim for v in inputs))
    near = _interpolate(function, [*inputs[:i], centre + offsets * step, *inputs[i + 1 :]], rest)
    a, b, c, d, e = (near[j] for j in range(5))
    slope = (8 * (d - b) - (e - a)) / 12
    curvature = (16 * (d + b) - (e + a) - 30 * c) / 12
    return c + t * (slope + t * curvature / 2)


@_repair.register(DifferentialEquation)
def _ode(op: DifferentialEquation, node: Apply, varying: set[Variable]) -> Repaired:
    """Its gradient ignores that of its sensitivities, so a second derivative would be wrong."""
    return [node.outputs[0], gradient.undefined_grad(clone(node, node.inputs).outputs[1])]


@_repair.register(AdvancedIncSubtensor)
def _overwrite(op: AdvancedIncSubtensor, node: Apply, varying: set[Variable]) -> Repaired:
    """PyTensor credits every write to one place. A gather credits the last, which counts."""
    if not (op.set_instead_of_inc or op.ignore_duplicates):
        return None
    x, y, *indices = node.inputs
    write = AdvancedIncSubtensor(op.idx_list, set_instead_of_inc=True)
    labels = [pt.arange(v.size).reshape(v.shape, ndim=v.ndim) for v in (x, y)]
    source = write(labels[0], labels[1] + x.size, *indices)
    base = x if op.set_instead_of_inc else pt.zeros_like(x)
    written = pt.concatenate([base.ravel(), y.ravel().astype(x.dtype)])[source]
    return _like(written if op.set_instead_of_inc else x + written, node)


@_repair.register(Max)
@_repair.register(Min)
def _extreme(op: Max | Min, node: Apply, varying: set[Variable]) -> Repaired:
    """PyTensor gives each tie the whole derivative. Here they share it."""
    (x,) = node.inputs
    if not x.ndim:
        return None
    axes = tuple(range(x.ndim)) if op.axis is None else op.axis
    centre, extreme = held(x), held(node.outputs[0])
    ties = pt.eq(centre, pt.expand_dims(extreme, axes)) & ~pt.isinf(centre)
    change = pt.switch(ties, x - centre, 0).sum(axes) / pt.maximum(ties.sum(axes), 1)
    return _like(extreme + change, node)


@_repair.register(Prod)
def _product(op: Prod, node: Apply, varying: set[Variable]) -> Repaired:
    """PyTensor's way round a zero factor has no second derivative."""
    if op.no_zeros_in_input:
        return None
    plain = Prod(axis=op.axis, no_zeros_in_input=True)
    return _like(_around_zeros(node.inputs[0], plain, lambda x: x.sum(op.axis)), node)


@_repair.register(CumOp)
def _running_product(op: CumOp, node: Apply, varying: set[Variable]) -> Repaired:
    """Its derivative divides by each factor."""
    if op.mode != "mul":
        return None
    return _like(_around_zeros(node.inputs[0], op, lambda x: x.cumsum(op.axis)), node)


def _around_zeros(x: Variable, multiply: Callable, add: Callable) -> Variable:
    """Multiply the factors that are 0 by Newton's identities, which do not divide by them.

    The product of more than three zeros is 0 to the third derivative, the last that is taken.
    """
    is_zero = pt.eq(held(x), 0)
    zeros, count = pt.switch(is_zero, x, 0), add(is_zero)
    p1, p2, p3 = add(zeros), add(zeros * zeros), add(zeros * zeros * zeros)
    products = [1, p1, (p1 * p1 - p2) / 2, (p1 * p1 * p1 - 3 * p1 * p2 + 2 * p3) / 6]
    of_zeros = pt.add(*(pt.eq(count, k) * product for k, product in enumerate(products)))
    return multiply(pt.switch(is_zero, 1, x)) * of_zeros


@_repair.register(DenseFromSparse)
@_repair.register(sparse_math.AddSparseDense)
@_repair.register(sparse_math.Dot)
@_repair.register(sparse_math.SpSum)
@_repair.register(sparse_math.StructuredDot)
def _sparse_matrix(op: Op, node: Apply, varying: set[Variable]) -> Repaired:
    """PyTensor's structured derivatives leave out the entries that happen to be 0."""
    moves = any(v in varying and isinstance(v.type, SparseTensorType) for v in node.inputs)
    if not moves or isinstance(node.outputs[0].type, SparseTensorType):
        return None
    dense = without_sparse(node)
    return None if dense is None else _like(dense, node)


@_repair.register(IfElse)
def _taken_branch(op: IfElse, node: Apply, varying: set[Variable]) -> Repaired:
    """PyTensor differentiates the branch that is not taken too, which may not be computable."""
    condition, *branches = node.inputs
    then, otherwise = branches[: op.n_outs], branches[op.n_outs :]
    if not free_inputs([condition]):
        return then if evaluate([condition])[0] else otherwise
    safe = always_needed([condition]) | (always_needed(then) & always_needed(otherwise))
    gated = _gated(then, pt.neq(condition, 0), safe) + _gated(otherwise, pt.eq(condition, 0), safe)
    return None if gated == branches else clone(node, [condition, *gated]).outputs


def _gated(branch: list[Variable], is_taken: Variable, safe: set[Variable]) -> list[Variable]:
    """Let derivatives out of the part of a branch that may raise only if the branch is taken."""
    fallible, gates = set[Variable](), {v: v for v in safe}
    for node in toposort(branch, blockers=safe):
        if isinstance(node.op, _FALLIBLE) or not fallible.isdisjoint(node.inputs):
            fallible.update(node.outputs)
            for v in node.inputs:
                is_tensor = isinstance(v.type, pt.TensorType) and not isinstance(v, Constant)
                if is_tensor and is_float(v) and v not in fallible:
                    gates[v] = pytensor.ifelse(is_taken, v, held(v))
    return rebuild(branch, gates, share=True)
