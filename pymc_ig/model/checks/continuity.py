"""Test, on draws, that a joint density is continuous in `u` and that the draws come from it."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor.random.op import RandomVariable

from pymc_ig.core.errors import NotDefinedError
from pymc_ig.engine.batches import Values, count, first
from pymc_ig.engine.program import Program, rows
from pymc_ig.engine.queries import downstream, is_float, value_inputs
from pymc_ig.model.checks import bayesian
from pymc_ig.model.checks.smoothness import nonsmooth_terms, nonsmooth_under_prior, only_by_steps
from pymc_ig.model.checks.support import SupportEdges
from pymc_ig.model.distributions.closed_form import parameters
from pymc_ig.model.distributions.transforms import wraps_around
from pymc_ig.model.local.joint import JointDistribution
from pymc_ig.model.reading import Var, stabilise
from pymc_ig.numerics.integration import stein

_STEP = 1e-4  # of the differences, in prior spreads


def require_continuous(
    joint: JointDistribution, names: Sequence[str], graphs: Sequence[Variable], sample: Values
) -> set[str]:
    """Refuse graphs in `u` that jump, by the `names` of their factors. Name those with kinks."""
    nonsmooth = nonsmooth_under_prior(graphs, [v.u for v in joint.random], sample)
    _require_no_jump(joint, names, nonsmooth.broken)
    return {names[i] for i in nonsmooth.kinked}


def require_regular_joint(joint: JointDistribution, sample: Values) -> set[str]:
    """Refuse a jump or a moving edge in any factor. Name those whose parameters have kinks."""
    reading, point = joint.reading, joint.on_user_scale(first(sample))
    for v in joint.random:
        if wraps_around(v, sample[v.u]).any():
            raise NotDefinedError(
                f"{v.name!r} wraps around at ±π, where its error jumps, so it has no Bayesian "
                f"bound. Rotate its prior away from there, or {bayesian.HOLD}."
            )
    for v in joint.integrated + joint.simulated:
        SupportEdges(reading, v, point).require_fixed(joint.on_user_scale(sample))

    inputs = {v.name: _density_inputs(joint, v) for v in joint.forms}
    names = [name for name, graphs in inputs.items() for _ in graphs]
    graphs = reading.unconstrained([graph for graphs in inputs.values() for graph in graphs])
    kinked = require_continuous(joint, names, graphs, sample)

    # A density without a closed form may itself drop to zero.
    general = [v for v in joint.drawn if joint.forms[v] is None]
    if joint.random and general:
        terms = stabilise([joint.logp[v] for v in general])
        jumps = nonsmooth_terms(terms, [v.u for v in joint.random], sample).broken
        _require_no_jump(joint, [v.name for v in general], jumps)

    # A fixed variable does not move among the draws, so its steps are read from the graph.
    if joint.fixed:
        for name, graphs in inputs.items():
            stepped = only_by_steps(reading, graphs, point)
            fixed = [v.name for v in joint.fixed if v.name in stepped]
            if fixed:
                raise bayesian.jump(name, fixed)
    return kinked


def _require_no_jump(
    joint: JointDistribution, names: Sequence[str], jumps: Mapping[int, np.ndarray]
) -> None:
    """`jumps` marks, by term, the coordinates of the random variables along which it jumps."""
    starts = np.cumsum([joint.blocks[v.u].stop - joint.blocks[v.u].start for v in joint.random])
    for i, coordinates in jumps.items():
        pairs = zip(joint.random, np.split(coordinates, starts[:-1]), strict=True)
        raise bayesian.jump(names[i], [v.name for v, marked in pairs if marked.any()])


def _density_inputs(joint: JointDistribution, v: Var) -> list[Variable]:
    """Return what the parameters feed into a density before its own value enters."""
    rv = joint.reading.distribution(v)
    if joint.forms[v] and isinstance(rv.owner.op, RandomVariable):
        return list(filter(is_float, joint.reading.on_values(parameters(rv), v.name)))
    logp, wrt = joint.reading.factors[v.name].logp, [p.x for p in joint.reading.parameters]
    own, varying = downstream([logp], [v.x]), downstream([logp], wrt)
    used = [x for node in toposort([logp]) if node.outputs[0] in own for x in value_inputs(node)]
    return [x for x in dict.fromkeys(used) if x in varying and x not in own and is_float(x)]


def require_true_draws(
    joint: JointDistribution,
    batches: Iterable[Values],
    suspects: Sequence[Var],
    coordinates: np.ndarray,
) -> None:
    """Refuse draws whose score in these coordinates fails Stein's identities."""
    pairs = [(joint.score(values), joint.flatten(values)) for values in batches]
    score, u = map(np.hstack, zip(*pairs, strict=True))
    random = np.zeros((joint.size, 1))
    for v in joint.random:
        random[joint.blocks[v.u]] = 1
    terms = stein.stein_terms(score, random, u, *stein.centre_and_spread(u))
    failed = coordinates & stein.off_zero(terms.sum(axis=2), np.vecdot(terms, terms))
    if failed.any():
        raise bayesian.mismatch([v.name for v in suspects], joint.names(failed))


@np.errstate(all="ignore")
def require_true_spread(
    name: str, logp: Variable, units: Values, batches: Sequence[Values]
) -> None:
    """Refuse draws at which a density's squared slope and its curvature do not cancel on average.

    `logp` holds independent rows. It is differenced along random signs times the `units`.
    """
    nonsmooth = nonsmooth_under_prior([logp], list(units), batches[0])
    if nonsmooth.kinked or nonsmooth.broken:  # a corner hides its curvature
        return
    rng, program, parts = np.random.default_rng(0), Program([logp]), []
    for values in batches:
        n = count(values)
        step = {x: _STEP * d * rng.choice([-1, 1], (n, *np.shape(d))) for x, d in units.items()}
        down, middle, up = (
            rows(program, {**values, **{x: values[x] + side * d for x, d in step.items()}})[0]
            for side in (-1, 0, 1)
        )
        squares, curvature = ((up - down) / 2) ** 2, up + down - 2 * middle
        # An excess counts only beyond rounding, and beside the prior's information.
        floor = _STEP**2 + 1e-3 * squares.sum(axis=1) + 1e-14 * abs(middle).sum(axis=1)
        parts.append([(squares + curvature).sum(axis=1), floor])
    excess, floor = np.nan_to_num(np.hstack(parts), posinf=0, neginf=0)
    total, noise = excess.sum(), excess @ excess + floor.sum() ** 2 / 300
    if stein.off_zero(np.atleast_1d(total), np.atleast_1d(noise)):
        raise NotDefinedError(
            f"Draws of {name!r} do not have the spread that its log density describes: `random` "
            "and `logp` disagree, or `logp` is tempered or lacks part of its normaliser. Make the "
            "two agree."
        )
