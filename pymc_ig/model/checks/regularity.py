"""Refuse the likelihoods for which there is no Cramér-Rao bound."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import toposort, walk

from pymc_ig.core.errors import NotDefinedError, listing
from pymc_ig.core.notes import Code
from pymc_ig.engine.analysis.dependence import STEPS, dependence
from pymc_ig.engine.batches import Values
from pymc_ig.engine.derivatives.guard import is_suspect
from pymc_ig.engine.derivatives.jacobian import Jacobian
from pymc_ig.engine.derivatives.reverse import NoGradientError
from pymc_ig.engine.program import Program, evaluate
from pymc_ig.engine.queries import (
    affine,
    downstream,
    free_inputs,
    is_float,
    scalar_op,
    value_inputs,
)
from pymc_ig.model.cache import per_reading
from pymc_ig.model.potentials import Roles, known_roles, potentials_with_role  # noqa: F401
from pymc_ig.model.reading import Reading, Var
from pymc_ig.model.structure.dag import sources


def require_parameters(reading: Reading) -> Reading:
    """Refuse a model with nothing to differentiate."""
    if not reading.parameters:
        raise NotDefinedError(
            "The model has no continuous free variable, so there is nothing to differentiate. "
            "Give a continuous quantity a prior."
        )
    return reading


@per_reading
def require_sound_gradients(reading: Reading) -> None:
    """Refuse to follow the gradient of a density with an Op whose `pullback` is wrong.

    A Jacobian checks itself at the user's point. A search has no such point, so one is made up.
    """
    logps = [f.logp for f in reading.factors.values() if any(map(is_suspect, toposort([f.logp])))]
    if logps:
        values = reading.trial_values[-1]
        with suppress(NoGradientError):
            Jacobian(logps, [v.x for v in reading.parameters], values).guard.wrong_rows(values)


def require_known_censoring(reading: Reading, v: Var) -> None:
    """Refuse limits that were copied from the outcomes: they do not describe other data sets."""
    for node in toposort([reading.factors[v.name].logp]):
        if not (isinstance(scalar_op(node), ps.EQ) and node.inputs[0] is v.x):
            continue
        if free_inputs(node.inputs[1:]):
            continue
        limit, y = np.broadcast_arrays(evaluate(node.inputs[1:])[0], np.asarray(v.data))
        finite = np.isfinite(limit)
        if finite.any() and not finite.all() and np.all(limit[finite] == y[finite]):
            raise NotDefinedError(
                f"{v.name!r} has censoring limits only where it was censored, so when the other "
                "rows would have been is unknown, and so is the expected information. Give every "
                "row its limit, or use ig.observed_information."
            )


def singular_cases(reading: Reading, graphs: list[Variable]) -> Callable[[Values], None]:
    """Return a check that refuses a point at which a special case stands in for 0/0."""
    direct = affine(graphs, [v.x for v in reading.parameters])
    cases = {}
    for node in toposort(graphs):
        if isinstance(scalar_op(node), ps.Switch):
            for test in walk(node.inputs[:1], logic):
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


def logic(v: Variable) -> list[Variable]:
    """Return the inputs of a comparison or a logical Op."""
    return v.owner.inputs if v.owner and not is_float(v) else []


def require_no_corner(reading: Reading, name: str, logp: Variable) -> None:
    """Refuse a likelihood with a corner in its residuals, as Laplace's has."""

    def as_is(v: Variable) -> list[Variable]:
        smoothed = isinstance(scalar_op(v.owner), ps.Pow | ps.Sqr | ps.Log)
        return list(value_inputs(v.owner)) if v.owner and is_float(v) and not smoothed else []

    for v in walk([logp], as_is):
        if isinstance(scalar_op(v.owner), ps.Abs | ps.Sign | ps.Maximum | ps.Minimum):
            per_datum = name in reading.potentials and not all(v.type.broadcastable)
            movers = sources(reading, [v])
            if movers and (per_datum or sources(reading, [v], reading.observed)):
                raise NotDefinedError(
                    f"The likelihood {name!r} has corners in {listing(m.name for m in movers)}, "
                    "and a Hessian misses the curvature there. Use ig.fisher_information."
                )


def require_differentiable(reading: Reading, name: str, graph: Variable, point: Values) -> None:
    """Refuse a graph that a parameter reaches by steps alone, or one that holds integers."""
    if not is_float(graph):
        raise NotDefinedError(
            f"{name!r} is discrete, so it has no gradient and no Cramér-Rao bound. "
            "Leave it out of var_names.",
            Code.QUANTITY_REFUSED,
            [name],
        )
    if stepped := only_by_steps(reading, [graph], point):
        raise NotDefinedError(
            f"{name!r} is a step function of {listing(stepped)}, so it has no Cramér-Rao bound. "
            "Leave it out of var_names.",
            Code.QUANTITY_REFUSED,
            [name],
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
