"""Find the steps, kinks, jumps and 0/0 special cases of graphs.

Given draws, `nonsmooth_terms` finds the kinks and jumps that lie among them. The rest serve calls
that have a single point, and so judge a graph by its Ops.
"""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import toposort, walk

from pymc_ig.core.errors import NotDefinedError, listing
from pymc_ig.engine.analysis.branches import Branches, Discontinuities
from pymc_ig.engine.analysis.dependence import STEPS, dependence
from pymc_ig.engine.batches import Values
from pymc_ig.engine.derivatives.reverse import grad
from pymc_ig.engine.program import Program, evaluate, rows
from pymc_ig.engine.queries import (
    affine,
    depends,
    downstream,
    free_inputs,
    is_float,
    scalar_op,
    value_inputs,
)
from pymc_ig.model.reading import Reading
from pymc_ig.model.structure.dag import sources

_REACH = 3.5  # `Branches` looks this many times as far out as its points


def nonsmooth_terms(
    graphs: Sequence[Variable],
    wrt: Sequence[Variable],
    points: Values,
    gradient: Callable[[Values], np.ndarray] | None = None,
) -> Discontinuities:
    """Return the graphs with a jump near a batch of points, and given a `gradient`, with a kink."""
    return Branches(graphs, [[]] * len(graphs), wrt, gradient).near(points)


def nonsmooth_under_prior(
    graphs: Sequence[Variable], wrt: Sequence[Variable], sample: Values
) -> Discontinuities:
    """Return which graphs have a kink or a jump among draws of the prior.

    Each is judged against its own size, so that neither units nor sharp data hide anything.
    """
    if not depends(graphs, wrt):
        return Discontinuities(set(), {})
    sizes = [_typical_size(x) for x in rows(Program(graphs), sample)]
    squashed = [pt.arcsinh(graph / size) for graph, size in zip(graphs, sizes, strict=True)]
    program = cache(lambda: Program(grad(squashed, wrt)))

    def gradient(values: Values) -> np.ndarray:
        return np.hstack(rows(program(), values, derivatives=True))

    # Keep the search among the draws: beyond them, overflow looks like a jump.
    drawn = [u for u in wrt if np.ndim(sample[u]) > u.ndim]
    inner = {u: sample[u] + (sample[u].mean(axis=0) - sample[u]) * (1 - 1 / _REACH) for u in drawn}
    return nonsmooth_terms(squashed, wrt, {**sample, **inner}, gradient)


def _typical_size(x: np.ndarray) -> float:
    usable = abs(x[np.isfinite(x) & (x != 0)])
    return float(np.median(usable[:: usable.size // 1000 + 1])) if usable.size else 1.0


def singular_cases(reading: Reading, graphs: list[Variable]) -> Callable[[Values], None]:
    """Return a check that refuses a point at which a special case stands in for 0/0."""
    direct = affine(graphs, [v.x for v in reading.parameters])
    cases = {}
    for node in toposort(graphs):
        if isinstance(scalar_op(node), ps.Switch):
            for test in walk(node.inputs[:1], logical_inputs):
                equal = isinstance(scalar_op(test.owner), ps.EQ | ps.NEQ)
                if equal and not direct.isdisjoint(test.owner.inputs):
                    undefined = pt.isnan(node.inputs[1]) | pt.isnan(node.inputs[2])
                    cases[test] = pt.eq(*test.owner.inputs) & undefined
                elif _is_close(test, direct):
                    cases[test] = test
    program = Program(list(cases.values()))

    def check(point: Values) -> None:
        for test, hit in zip(cases, program(point), strict=True):
            if hit.any():
                names = listing(repr(v.name) for v in sources(reading, [test]))
                raise NotDefinedError(
                    f"At this value of {names} the model is 0/0, and the special case that stands "
                    "in for it has no derivative. Move at= slightly, such as from 0 to 1e-5."
                )

    return check


def _is_close(test: Variable, direct: set[Variable]) -> bool:
    """Say whether this is `isclose` of a parameter and a constant, as in GenExtreme at ξ = 0."""
    if not isinstance(scalar_op(test.owner), ps.LE | ps.LT):
        return False
    gap, tolerance = test.owner.inputs
    if not isinstance(scalar_op(gap.owner), ps.Abs) or gap.owner.inputs[0] not in direct:
        return False
    return not free_inputs([tolerance]) and bool(np.all(evaluate([tolerance])[0] <= 1e-6))


def logical_inputs(v: Variable) -> list[Variable]:
    """Return the inputs of a comparison or a logical Op."""
    return v.owner.inputs if v.owner and not is_float(v) else []


def require_no_corner(reading: Reading, name: str, logp: Variable) -> None:
    """Refuse a likelihood with a corner in its residuals, as Laplace's has."""

    def unsmoothed_inputs(v: Variable) -> list[Variable]:
        smoothed = isinstance(scalar_op(v.owner), ps.Pow | ps.Sqr | ps.Log)
        return list(value_inputs(v.owner)) if v.owner and is_float(v) and not smoothed else []

    for v in walk([logp], unsmoothed_inputs):
        if isinstance(scalar_op(v.owner), ps.Abs | ps.Sign | ps.Maximum | ps.Minimum):
            per_datum = name in reading.potentials and not all(v.type.broadcastable)
            names = [p.name for p in sources(reading, [v])]
            if names and (per_datum or sources(reading, [v], reading.observed)):
                raise NotDefinedError(
                    f"The likelihood {name!r} has corners in {listing(names)}, "
                    "and a Hessian misses the curvature there. Use ig.fisher_information."
                )


def only_by_steps(reading: Reading, graphs: list[Variable], point: Values) -> list[str]:
    """Return the parameters that the graphs depend on, but only through comparisons or rounding."""
    used = sources(reading, graphs)
    varying = downstream(graphs, [v.x for v in used])
    if all(is_float(v) and not isinstance(scalar_op(v.owner), STEPS) for v in varying):
        return []
    wrt, splits = [v.x for v in used], np.cumsum([v.layout.size for v in used])[:-1]
    any_path, smooth_path = (
        sum(p.column_counts() for p in dependence(graphs, wrt, point, smooth)) > 0
        for smooth in (False, True)
    )
    lost = np.split(any_path & ~smooth_path, splits)
    kept = np.split(smooth_path, splits)
    return [v.name for v, a, b in zip(used, lost, kept, strict=True) if a.any() and not b.any()]
