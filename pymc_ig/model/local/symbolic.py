"""The Fisher matrix as a PyTensor graph of the model's own variables and data containers.

It is Σ Dᵀ I(φ) D over the likelihood's closed forms, with D symbolic. Where no term joins
two elements, only the diagonal is built.
"""

import warnings
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.compile import SharedVariable
from pytensor.compile.builders import OpFromGraph
from pytensor.gradient import DisconnectedGrad
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors, toposort
from pytensor.scalar.math import TriGamma
from pytensor.tensor.subtensor import BaseSubtensor

from pymc_ig.core.errors import NotDefinedError, listing
from pymc_ig.core.layout import labels
from pymc_ig.core.memory import require_memory
from pymc_ig.engine.analysis.dependence import dependence
from pymc_ig.engine.batches import Values
from pymc_ig.engine.derivatives.reverse import pullback, pushforward
from pymc_ig.engine.program import evaluate
from pymc_ig.engine.queries import depends, downstream, free_inputs, scalar_op, value_inputs
from pymc_ig.engine.rewrite import rebuild
from pymc_ig.model.cache import pymc_model
from pymc_ig.model.checks.regularity import require_symmetric_precision
from pymc_ig.model.checks.support import SupportEdges
from pymc_ig.model.distributions.closed_form import ClosedForm
from pymc_ig.model.distributions.missing import observed_part
from pymc_ig.model.distributions.registry import closed_forms
from pymc_ig.model.distributions.transforms import constraint
from pymc_ig.model.potentials import PriorTerm
from pymc_ig.model.reading import Reading, Var
from pymc_ig.model.sampling.start import initial_values
from pymc_ig.model.structure.dag import sources
from pymc_ig.numerics.formulas.special import trigamma_series


class SymbolicTerm(NamedTuple):
    """The information Σ weight · ∇left ∇rightᵀ. The weight has the shape that is summed over."""

    left: Variable
    weight: Variable
    right: Variable


def trial_points(model: Any, reading: Reading) -> list[Values]:
    """Return the initial point and a few others, nearer and farther, with the data."""
    start, rng = initial_values(model, reading), np.random.default_rng(0)
    graphs, points = reading.unconstrained([v.x for v in reading.free]), list[Values]()
    for scale in (0, 1e-4, 0.1, 1):
        u = {v.u: start[v.u.name] for v in reading.free}
        u |= {v.u: u[v.u] + scale * rng.normal(size=u[v.u].shape) for v in reading.parameters}
        values = evaluate(graphs, u | reading.data)
        points.append(reading.data | {v.x: x for v, x in zip(reading.free, values, strict=True)})
    return points


class SymbolicFisher:
    """The Fisher matrix of the variables `named`, or its diagonal, in their free elements."""

    def __init__(self, model: Any, reading: Reading, named: Sequence[Var], point: Values) -> None:
        self.reading, self.named, self._wrt = reading, named, [v.x for v in named]
        self._model = model = pymc_model(model)
        self._originals = {v.x: v.rv for v in reading.free}
        self._originals |= {v.x: model.rvs_to_values[v.rv] for v in reading.observed}
        entries: list[SymbolicTerm] = []
        for v in reading.observed:
            if sources(reading, [reading.factors[v.name].logp], list(named)):
                SupportEdges(reading, v, point).require_fixed()
                require_symmetric_precision(reading, v)
                entries += self._entries(v)
        self.params = list(dict.fromkeys(v for e in entries for v in (e.left, e.right)))
        self._layouts = [replace(v.layout, kept=(constraint(v) or [None])[0]) for v in named]
        self._order = list(range(len(named)))
        plain = all(layout.kept is None for layout in self._layouts)
        is_diagonal = plain and self._is_diagonal(entries, point)
        graph = self._diagonal(entries) if is_diagonal else self._dense(entries, point)
        (self.graph,) = simplified(rebuild([graph], visit=_differentiable))

    def _entries(self, v: Var) -> Iterator[SymbolicTerm]:
        reading = self.reading
        live = {s: s for s in free_inputs([v.rv]) if isinstance(s, SharedVariable)}
        others = [other for other in reading.free + reading.observed if other is not v]
        (rv,) = reading.freeze([v.rv], live | reading.values_of(others))
        forms = closed_forms(*(observed_part(rv, v.x) or (rv, v.x)))
        if forms is None:
            raise NotDefinedError(
                f"The likelihood {v.name!r} has no Fisher information in closed form, and a prior "
                "needs one that can be differentiated. Give one with ig.register_information, or "
                "choose a proper prior."
            )
        for form in forms:
            if sources(reading, list(form.params), reading.observed):
                raise NotDefinedError(
                    f"The distribution of {v.name!r} depends on observed values, as a series on "
                    "its past does, so its Fisher information is an average over data sets with no "
                    "closed form. To condition on those values, pass them as pm.Data."
                )
            ndim = max(x.ndim for x in (form.over, *form.params))
            over, *params = (pt.atleast_Nd(x, n=ndim) for x in (form.over, *form.params))
            params = [x.astype("float64") for x in params]
            varying = downstream(params, self._wrt)
            active = [i for i, x in enumerate(params) if x in varying]
            matrix = _symbolic_matrix(form, params, v.name) if active else []
            for i, j in product(active, repeat=2):
                if isinstance(matrix[i][j], Variable) or np.any(matrix[i][j]):
                    weight, *_ = pt.broadcast_arrays(matrix[i][j], params[i], params[j], over)
                    yield SymbolicTerm(params[i], weight, params[j])

    def _is_diagonal(self, entries: Sequence[SymbolicTerm], point: Values) -> bool:
        """Say whether each term touches one element at most, whatever the containers hold."""
        used = {
            v
            for node in toposort(self.params)
            for v in value_inputs(node)[: 1 if isinstance(node.op, BaseSubtensor) else None]
        }
        shared = [s for s in free_inputs(self.params) if isinstance(s, SharedVariable)]
        open_ = {s: s.type() for s in shared if s in used}  # indices only move elements
        values = {**point, **{symbol: s.get_value() for s, symbol in open_.items()}}
        graphs = self.reading.freeze(self.params, open_)
        patterns = dict(zip(self.params, dependence(graphs, self._wrt, values, True), strict=True))
        for entry in entries:
            left, right = patterns[entry.left], patterns[entry.right]
            shape = np.broadcast_shapes(left.index.shape, right.index.shape)
            if (left.broadcast(shape) | right.broadcast(shape)).counts().max(initial=0) > 1:
                return False
        return True

    def _diagonal(self, entries: Sequence[SymbolicTerm]) -> Variable:
        """Return F·1."""
        ones = [pt.ones_like(x) for x in self._wrt]
        derivatives = dict(zip(self.params, pushforward(self.params, self._wrt, ones), strict=True))
        weights = [_sum_like(e.weight * derivatives[e.right], e.left) for e in entries]
        parts = pullback([e.left for e in entries], self._wrt, weights)
        return pt.concatenate([part.ravel() for part in parts])

    def _dense(self, entries: Sequence[SymbolicTerm], point: Values) -> Variable:
        size = sum(v.layout.size for v in self.named)
        rows = max(x.size for x in evaluate(self.reading.freeze(self.params), point))
        rows = max(rows, size, *(v.layout.size for v in self.reading.observed))
        job = f"Jeffreys' prior for {size:,} elements that share observations"
        require_memory(64 * size * rows, job, "Name fewer variables.")
        # Variables that reach the same parameters share one block of rows of Dᵀ.
        groups: dict[tuple[Variable, ...], list[int]] = {}
        for k, x in enumerate(self._wrt):
            groups.setdefault(tuple(p for p in self.params if depends([p], [x])), []).append(k)
        self._order = [k for members in groups.values() for k in members]
        derivatives = [self._derivatives(params, members) for params, members in groups.items()]
        sizes = [next(iter(s.values())).shape[0] for s in derivatives]
        blocks = [[pt.zeros((m, n), "float64") for n in sizes] for m in sizes]
        for e, (a, left), (b, right) in product(
            entries, enumerate(derivatives), enumerate(derivatives)
        ):
            if e.left in left and e.right in right:
                plain = pt.broadcast_arrays(left[e.left], e.weight)[0].flatten(2)
                blocks[a][b] += plain @ (right[e.right] * e.weight).flatten(2).T
        return pt.concatenate([pt.concatenate(row, axis=1) for row in blocks])

    def _derivatives(
        self, params: Sequence[Variable], members: list[int]
    ) -> dict[Variable, Variable]:
        """Return the parameters' derivatives, along a new first axis of free elements."""
        parts: dict[Variable, list[Variable]] = {p: [] for p in params}
        for k in members:
            v, tangent = self.named[k], self._wrt[k].type()
            basis = _basis(v)
            forward = simplified(pushforward(params, [v.x], [tangent]))
            for p, d in zip(params, vectorize_graph(forward, {tangent: basis}), strict=True):
                shape = (basis.shape[0], *p.shape)
                d = pt.broadcast_to(d if d.ndim else d[None], shape)
                parts[p].append(d if p.ndim else d[:, None])
        return {p: pt.concatenate(some) for p, some in parts.items()}

    @property
    def labels(self) -> list[str]:
        """The element to which each row belongs."""
        return labels([self._layouts[k] for k in self._order])

    def at(self, point: Values) -> np.ndarray:
        return evaluate(self.reading.freeze([self.graph]), point)[0]

    def half_log_determinant(self) -> Variable:
        """Return ½ log det F on the model's variables; −inf where F is singular to rounding."""
        if self.graph.ndim == 1:
            term = pt.log(self.graph).sum() / 2
        else:
            term = _half_log_determinant(self.graph)
        term = pt.switch(pt.isnan(term), -np.inf, term)
        originals = {
            x: getattr(v, "values", v).astype(x.type.dtype) for x, v in self._originals.items()
        }
        return _JeffreysMark(self._model, self.named)(rebuild([term], originals)[0])


class _JeffreysMark(PriorTerm):
    """The mark of Jeffreys' prior. Its gradient warns of data that were declared after it."""

    def __init__(self, model: Any, named: Sequence[Var]) -> None:
        super().__init__(tuple(v.name for v in named))
        self._model, self._seen = weakref.ref(model), {rv.name for rv in model.observed_RVs}

    def __reduce__(self) -> tuple:
        return PriorTerm, (self.names,)

    def pullback(self, inputs: list, outputs: list, cotangents: list) -> list:
        model = self._model()
        if model:
            named = {rv for rv in model.free_RVs if rv.name in self.names}
            new = [rv for rv in model.observed_RVs if rv.name not in self._seen]
            late = [repr(rv.name) for rv in new if named.intersection(ancestors([rv]))]
            if late:
                warnings.warn(
                    f"Jeffreys' prior for {listing(map(repr, self.names))} leaves out the "
                    f"information in {listing(late)}, declared after it. Call jeffreys_prior last.",
                    stacklevel=1,
                )
        return cotangents


def _half_log_determinant(matrix: Variable) -> Variable:
    """Its gradient is ½ F⁻¹, which compiles much faster than one taken through the factor."""

    def gradient(inputs: list[Variable], _: Any, cotangents: list[Variable]) -> list[Variable]:
        root = pt.linalg.cholesky(inputs[0])
        return [cotangents[0] / 2 * pt.linalg.cho_solve((root, True), pt.identity_like(root))]

    x = matrix.type()
    value = pt.log(pt.diagonal(pt.linalg.cholesky(x))).sum()
    return OpFromGraph([x], [value], inline=True, pullback=gradient)(matrix)


def _symbolic_matrix(form: ClosedForm, params: list[Variable], name: str) -> Any:
    try:
        return form.formula(*params)
    except (TypeError, ValueError) as error:
        raise NotDefinedError(
            f"The information registered for {name!r} does not take PyTensor variables, so it "
            "cannot be differentiated. Write it with operators and NumPy's elementary functions."
        ) from error


def _sum_like(x: Variable, like: Variable) -> Variable:
    """Add up the axes along which `like` was broadcast."""
    return x.sum([a for a, single in enumerate(like.type.broadcastable) if single], keepdims=True)


def _basis(v: Var) -> Variable:
    """Return how the elements move with each free one: (free element, *shape)."""
    constrained = constraint(v)
    if constrained:
        kept, free, x = constrained
        (moved,) = evaluate([x], {free: np.eye(len(kept) + 1, len(kept), -1)})
        return pt.constant(moved[1:] - moved[0])
    if None not in v.x.type.shape:
        return pt.constant(np.eye(v.layout.size).reshape(v.layout.size, *v.layout.shape))
    return pt.eye(v.x.size, dtype="float64").reshape((v.x.size, *v.x.shape))


def _differentiable(node: Apply) -> list[Variable] | None:
    if isinstance(node.op, DisconnectedGrad):  # held still for the first derivative only
        return [node.inputs[0]]
    if isinstance(scalar_op(node), TriGamma):  # which Numba, and so nutpie, lacks
        return [trigamma_series(node.inputs[0])]
    return None


def simplified(graphs: Sequence[Variable]) -> list[Variable]:
    """Drop what is there only for its shape."""
    return rewrite_graph(rebuild(graphs), include=("ShapeOpt", "canonicalize"))
