"""The regularity conditions of the Cramér-Rao theory. `Regularity` is their one entry point.

It asks `support.py` about moving edges, and `smoothness.py` about steps, corners and 0/0. An
expectation over new data also needs a true distribution of them: `require_expectation_exists`.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors, toposort

from pymc_ig.core.errors import NotDefinedError, listing
from pymc_ig.core.notes import Code
from pymc_ig.engine.batches import Values
from pymc_ig.engine.derivatives.guard import is_suspect
from pymc_ig.engine.derivatives.jacobian import Jacobian
from pymc_ig.engine.derivatives.reverse import NoGradientError
from pymc_ig.engine.program import evaluate
from pymc_ig.engine.queries import depends, free_inputs, is_float, scalar_op
from pymc_ig.model.cache import per_reading
from pymc_ig.model.checks.smoothness import only_by_steps, require_no_corner, singular_cases
from pymc_ig.model.checks.support import SupportEdges
from pymc_ig.model.distributions.custom import parts
from pymc_ig.model.distributions.registry import rules
from pymc_ig.model.reading import Reading, Var

# The asymmetry that inverting an ill-conditioned matrix may leave:
_ROUNDING_OF_ENTRY = 1e-3  # relative to the entry
_ROUNDING_OF_DIAGONAL = 1e-6  # and to the diagonal
STEP_IN_LIKELIHOOD = (
    "The likelihood is a step function of {}: the data do bear on it, but no gradient shows how, "
    "so there is no Fisher information. Replace the step by a smooth one, such as a sigmoid."
)


class Regularity:
    """Refuses log density terms that cannot be differentiated under the integral sign.

    `terms` are named graphs, among them the densities of `variables`. The edges of their supports
    are always checked; from `order` 1, steps too; and from 2, corners. Making one checks what holds
    at all points, and `require_at` checks another point.
    """

    def __init__(
        self,
        reading: Reading,
        variables: Sequence[Var],
        terms: Sequence[tuple[str, Variable]],
        point: Values,
        order: int,
        latents: Sequence[Var] = (),
        step_refusal: str = STEP_IN_LIKELIHOOD,
    ) -> None:
        self._reading, self._graphs = reading, [graph for _, graph in terms]
        self._edges = [SupportEdges(reading, v, point) for v in variables]
        for edges in self._edges:
            if depends(list(edges.moving), [v.x for v in latents]):
                edges.require_fixed()
            edges.require_gentle(point, simulated=bool(latents))
        if order >= 1:
            require_no_steps(reading, self._graphs, point, step_refusal)
        if order >= 2:
            for name, graph in terms:
                require_no_corner(reading, name, graph)

    @cached_property
    def _singular_cases(self) -> Callable[[Values], None]:
        return singular_cases(self._reading, self._graphs)

    def require_at(self, point: Values, simulated: bool = False) -> None:
        """Refuse a point with no derivative, or none that can be averaged over `simulated` data."""
        self._singular_cases(point)
        for edges in self._edges:
            edges.require_gentle(point, simulated)


def require_no_steps(
    reading: Reading, graphs: list[Variable], point: Values, refusal: str = STEP_IN_LIKELIHOOD
) -> None:
    """Refuse a density that a parameter reaches only through comparisons or rounding."""
    stepped = only_by_steps(reading, graphs, point)
    if stepped:
        raise NotDefinedError(refusal.format(listing(map(repr, stepped))))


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
    logps = suspect_densities(reading)
    if logps:
        values = reading.trial_values[-1]
        with suppress(NoGradientError):
            Jacobian(logps, [v.x for v in reading.parameters], values).guard.wrong_rows(values)


def suspect_densities(reading: Reading) -> list[Variable]:
    """Return the densities with an Op whose derivative may be wrong, if only at special points."""
    return [f.logp for f in reading.factors.values() if any(map(is_suspect, toposort([f.logp])))]


def require_differentiable(reading: Reading, name: str, graph: Variable, point: Values) -> None:
    """Refuse a graph that a parameter reaches by steps alone, or one that holds integers."""
    if not is_float(graph):
        raise NotDefinedError(
            f"{name!r} is discrete, so it has no gradient and no Cramér-Rao bound. "
            "Leave it out of var_names.",
            Code.QUANTITY_REFUSED,
            [name],
        )
    stepped = only_by_steps(reading, [graph], point)
    if stepped:
        raise NotDefinedError(
            f"{name!r} is a step function of {listing(stepped)}, so it has no Cramér-Rao bound. "
            "Leave it out of var_names.",
            Code.QUANTITY_REFUSED,
            [name],
        )


def require_expectation_exists(reading: Reading, v: Var) -> None:
    """Refuse a variable over whose values no expectation can be taken."""
    if v.data is not None:
        _require_known_censoring(reading, v)
    require_symmetric_precision(reading, v)


def require_symmetric_precision(reading: Reading, v: Var) -> None:
    """Refuse an MvNormal whose `tau` is not symmetric.

    PyMC takes the quadratic form from the whole matrix, and the determinant from one triangle.
    """
    asymmetric = _with_asymmetric_precision(reading.native)
    if asymmetric and not asymmetric.isdisjoint(parts(reading.native, v)):
        raise NotDefinedError(
            f"The precision matrix (tau) of {v.name!r} is not symmetric, so its density is not "
            "that of a normal distribution with this precision, and need not integrate to 1. Fill "
            "both triangles, as in tau + pt.tril(tau, -1).T for a lower one."
        )


@per_reading
def _with_asymmetric_precision(reading: Reading) -> set[Variable]:
    """Return the model's distributions whose precision is not symmetric at a generic point."""
    asymmetric = set()
    for rv in ancestors([v.rv for v in (*reading.free, *reading.observed)]):
        rule = rules(rv).precision if rv.owner and isinstance(rv, pt.TensorVariable) else None
        graph = rule(rv) if rule else None
        if graph is None:
            continue
        (tau,) = evaluate(reading.on_values([graph], str(rv.name)), reading.trial_values[-1])
        root = np.sqrt(abs(np.diagonal(tau, axis1=-2, axis2=-1)))
        diagonal = root[..., None] * root[..., None, :]
        rounding = _ROUNDING_OF_ENTRY * abs(tau) + _ROUNDING_OF_DIAGONAL * diagonal
        if np.any(abs(tau - tau.mT) > rounding):
            asymmetric.add(rv)
    return asymmetric


def _require_known_censoring(reading: Reading, v: Var) -> None:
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
