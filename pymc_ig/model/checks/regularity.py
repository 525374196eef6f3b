"""The regularity conditions of the Cramér-Rao theory. `Regularity` is their one entry point.

It asks `support.py` about moving edges, and `smoothness.py` about steps, corners and 0/0.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property

from pytensor.graph.basic import Variable
from pytensor.graph.traversal import toposort

from pymc_ig.core.errors import NotDefinedError, listing
from pymc_ig.core.notes import Code
from pymc_ig.engine.batches import Values
from pymc_ig.engine.derivatives.guard import is_suspect
from pymc_ig.engine.derivatives.jacobian import Jacobian
from pymc_ig.engine.derivatives.reverse import NoGradientError
from pymc_ig.engine.queries import (
    depends,
    is_float,
)
from pymc_ig.model.cache import per_reading
from pymc_ig.model.checks.smoothness import only_by_steps, require_no_corner, singular_cases
from pymc_ig.model.checks.support import SupportEdges
from pymc_ig.model.potentials import Roles, known_roles, potentials_with_role  # noqa: F401
from pymc_ig.model.reading import Reading, Var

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
    logps = [f.logp for f in reading.factors.values() if any(map(is_suspect, toposort([f.logp])))]
    if logps:
        values = reading.trial_values[-1]
        with suppress(NoGradientError):
            Jacobian(logps, [v.x for v in reading.parameters], values).guard.wrong_rows(values)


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
