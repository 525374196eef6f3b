"""Refuse the marginal likelihoods that cannot be differentiated under the integral sign."""

from collections.abc import Callable

import numpy as np
import pytensor.scalar as ps
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import toposort

from pymc_ig.core.errors import NotDefinedError, listing
from pymc_ig.engine.analysis.branches import Discontinuities
from pymc_ig.engine.analysis.dependence import STEPS
from pymc_ig.engine.batches import Values, count, first
from pymc_ig.engine.queries import INEQUALITIES, downstream, scalar_op
from pymc_ig.model.cache import per_reading
from pymc_ig.model.checks.regularity import Regularity
from pymc_ig.model.checks.smoothness import nonsmooth_terms, singular_cases
from pymc_ig.model.density.complete_data import Integrand
from pymc_ig.model.reading import Reading

_BRANCHES = (INEQUALITIES, STEPS, ps.Abs, ps.Maximum, ps.Minimum, ps.Clip)
_STEP = (
    "The density is a step function of {}, so no gradient shows how the data bear on it. Replace "
    "the step by a smooth one, such as a sigmoid."
)


def require_regular(f: Integrand, point: Values, order: int) -> None:
    """Refuse edges, steps and, for second derivatives, corners that move with a parameter."""
    variables = f.observed + [v for v in f.real if v.transform is None]
    terms = list(zip(f.owners, f.graphs, strict=True))
    point = {**f.example, **first(point)}
    Regularity(f.reading, variables, terms, point, max(order, 1), f.real + f.discrete, _STEP)


@per_reading
def _singular_cases(reading: Reading, f: Integrand) -> Callable[[Values], None]:
    return singular_cases(reading, f.graphs)


def require_derivative(f: Integrand, point: Values) -> None:
    """Refuse a point at which a special case stands in for 0/0, and hides the derivative."""
    _singular_cases(f.reading, f)({**f.example, **first(point)})


def nonsmooth_in_latents(f: Integrand, points: Values) -> Discontinuities:
    """Return the terms with a kink or a jump in the continuous latents, near a batch of points."""

    def slope(values: Values) -> np.ndarray:
        return np.broadcast_to(
            f.gradient("continuous", values), (count(values), f.size["continuous"])
        )

    return nonsmooth_terms(f.graphs, f.groups["continuous"], points, slope)


def moving_branches(f: Integrand) -> set[int]:
    """Return the terms with a branch whose place among the latents may move with a parameter."""

    def moves(graph: Variable) -> bool:
        both = downstream([graph], f.groups["continuous"]) & downstream([graph], f.groups["theta"])
        nodes = toposort([graph])
        return any(isinstance(scalar_op(n), _BRANCHES) and n.outputs[0] in both for n in nodes)

    return {i for i, graph in enumerate(f.graphs) if moves(graph)}


def require_inside(f: Integrand, points: Values, order: int) -> None:
    """Refuse latents that put a parameter out of range, and jumps or kinks that move among them."""
    names = f.out_of_range(points)
    if names:
        raise NotDefinedError(
            f"Likely values of {listing(repr(v.name) for v in f.real)} put a parameter of "
            f"{names[0]!r} outside its range. Use a link or a prior that keeps it inside."
        )
    moving = moving_branches(f) if order else set()
    if not moving:
        return
    nonsmooth = nonsmooth_in_latents(f, points)
    jumps = sorted(moving & set(nonsmooth.broken))
    if jumps:
        raise NotDefinedError(
            f"The density of {f.owners[jumps[0]]!r} jumps at a value of the latents that moves "
            "with the parameters, which its gradient misses. Make the quantity that is compared a "
            "latent itself (centred), or replace the step by a sigmoid."
        )
    kinks = sorted(moving & nonsmooth.kinked)
    if order > 1 and kinks:
        raise NotDefinedError(
            f"The density of {f.owners[kinks[0]]!r} has a corner that moves with the parameters, "
            "and a Hessian misses the curvature there. Use ig.fisher_information."
        )
