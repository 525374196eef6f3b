"""Sparse Hessians of sums of log densities.

Crossed effects make a Hessian nearly dense, and colouring it slow. So each sum is cut where its
last elementwise steps begin, at values c(u) such as a linear predictor:

    ∇² L(c(u)) = Dᵀ ∇²L D + ∇² (g · c),   D = ∂c/∂u,   g = ∇L held constant.

All three matrices colour well, and the last is empty where c is linear.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import toposort, walk
from pytensor.scalar import Neg
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from scipy import sparse

from pymc_ig.engine.batches import Values, count, first, select
from pymc_ig.engine.derivatives.jacobian import Coloured, Jacobian, SymmetricJacobian
from pymc_ig.engine.derivatives.reverse import grad, pullback
from pymc_ig.engine.program import Program
from pymc_ig.engine.queries import downstream, is_float, is_foreign, is_linear, scalar_op
from pymc_ig.engine.rewrite import clone, summands
from pymc_ig.numerics.linalg.batch_jacobian import BatchJacobian, Entries
from pymc_ig.numerics.linalg.gram import Gram
from pymc_ig.numerics.passes import grouped_passes


def _cut(
    terms: Sequence[Variable], wrt: Sequence[Variable]
) -> tuple[list[Variable], dict[Variable, Variable]]:
    """Return the terms as functions of new inputs, and the value for which each input stands."""
    varying = downstream(terms, wrt)

    def elementwise(v: Variable) -> bool:
        if v not in varying or not v.owner or is_foreign(v.owner):  # a Jacobian will check that
            return False
        return isinstance(v.owner.op, Elemwise | DimShuffle)

    tail = set(filter(elementwise, walk(terms, lambda v: v.owner.inputs if elementwise(v) else ())))
    new: dict[Variable, Variable] = {}
    cuts: dict[Variable, Variable] = {}

    def lookup(v: Variable) -> Variable:
        if v in new or v not in varying or not is_float(v):
            return new.get(v, v)
        if isinstance(scalar_op(v.owner), Neg):  # a logit and its negative share one Jacobian
            return -lookup(v.owner.inputs[0])
        return cuts.setdefault(v, v.type())

    for node in toposort(terms):
        if node.outputs[0] in tail and (
            any(v in new for v in node.inputs) or not is_linear(node, varying)
        ):
            copy = clone(node, [lookup(v) for v in node.inputs])
            new.update(zip(node.outputs, copy.outputs, strict=True))
    return [lookup(t) for t in terms], cuts


class Hessian:
    """The Hessian of the sum of all elements of the terms."""

    def __init__(
        self,
        terms: Sequence[Variable],
        wrt: Sequence[Variable],
        example: Values,
        backend: str | None = None,
    ) -> None:
        local, cuts = _cut([part for term in terms for part in summands(term)], wrt)
        heads, self._cuts = list(cuts), list(cuts.values())
        slopes = grad(local, self._cuts)
        self._slopes = [v.type() for v in self._cuts]
        self._head_program, self._slope_program = Program(heads, backend), Program(slopes, backend)
        example = self._extend(first(example), slopes=True)
        self._jacobian = Jacobian(heads, wrt, example, backend)
        self._outer = SymmetricJacobian(slopes, self._cuts, example, backend)
        self._inner = SymmetricJacobian(pullback(heads, wrt, self._slopes), wrt, example, backend)
        varying: list[Coloured] = [self._outer, self._inner]
        if not self._jacobian.is_constant:
            varying.append(self._jacobian)
        self.width = max(self._head_program.width(example), *(j.width(example) for j in varying))

    def _extend(self, values: Values, slopes: bool) -> dict[Variable, np.ndarray]:
        values = {**values, **dict(zip(self._cuts, self._head_program(values), strict=True))}
        if slopes:
            values.update(zip(self._slopes, self._slope_program.derivatives(values), strict=True))
        return values

    def _parts(self, values: Values) -> tuple[BatchJacobian, Entries, Entries]:
        """Return D, and the negatives of the outer and the inner Hessian."""
        values = self._extend(values, slopes=self._inner.n_colours > 0)
        jacobian = self._jacobian(values)
        if self._jacobian.n_colours:  # the inner Hessian differentiates the same rules
            self._jacobian.guard.require_sound_rules()
        outer, inner = self._outer(values), self._inner(values)
        return jacobian, outer.negative(), inner.negative()

    def negated(self, values: Values) -> Gram:
        """Return minus the Hessian at one point, or its mean over a batch that fits in memory."""
        jacobian, outer, inner = self._parts(values)
        return Gram([(jacobian, outer)], inner.mean())

    def mean_negated(self, values: Values) -> sparse.csr_array:
        """Return the mean of minus the Hessian over a batch of any size."""
        return next(self.group_means(values, 1))

    def group_means(self, values: Values, groups: int) -> Iterator[sparse.csr_array]:
        """Yield that mean for each of some consecutive groups. Small ones share a pass."""
        total: Any = 0.0
        weights: Any = 0.0
        for part, pieces in grouped_passes(count(values), groups, self.width // 4):
            every = self._parts(select(values, part))
            for at, share, is_last in pieces:
                jacobian = every[0].members(at)
                outer, inner = (x.members(at) for x in every[1:])
                if self._jacobian.is_constant:  # one product then serves all points
                    weights += outer.values.mean(axis=0, keepdims=True) * share
                    total += inner.mean() * share
                else:
                    total += Gram([(jacobian, outer)], inner.mean()).matrix * share
                if is_last:
                    if self._jacobian.is_constant:
                        total = Gram([(jacobian, outer._replace(values=weights))], total).matrix
                    yield total
                    total, weights = 0.0, 0.0
