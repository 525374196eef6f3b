"""Test, on draws, that a joint density is continuous in `u` and that the draws come from it."""

from collections.abc import Iterable, Sequence

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor.random.op import RandomVariable

from pymc_ig.core.errors import NotDefinedError
from pymc_ig.engine.analysis.branches import Branches, Roughness
from pymc_ig.engine.batches import Values, count, first
from pymc_ig.engine.derivatives.reverse import grad
from pymc_ig.engine.program import Program, rows
from pymc_ig.engine.queries import depends, downstream, is_float, value_inputs
from pymc_ig.model.checks import bayesian
from pymc_ig.model.checks.regularity import only_by_steps
from pymc_ig.model.checks.support import SupportEdges
from pymc_ig.model.distributions import families
from pymc_ig.model.local.joint import JointDistribution
from pymc_ig.model.reading import Var, stabilise
from pymc_ig.numerics.integration import stein

_STEP = 1e-4  # of the differences, in prior spreads


def require_continuous(joint: JointDistribution, sample: Values) -> set[str]:
    """Refuse a density with a jump or a wall. Return the variables whose parameters have kinks."""
    reading, wrt = joint.reading, [v.u for v in joint.random]
    point, observed = joint.on_user_scale(first(sample)), joint.integrated + joint.simulated
    for v in joint.random:
        bayesian.require_unwrapped(v, sample[v.u])
    for v in observed:
        SupportEdges(reading, v, point).require_fixed(joint.on_user_scale(sample))
    heads = [(v, head) for v in joint.pieces for head in _heads(joint, v)]
    found = roughness(reading.unconstrained([head for _, head in heads]), wrt, sample)
    broken = {heads[i][0]: used for i, used in found.broken.items()}
    if wrt and (general := [v for v in joint.drawn if joint.pieces[v] is None]):
        terms = stabilise([joint.logp[v] for v in general])
        walls = Branches(terms, [[]] * len(terms), wrt).near(sample).broken
        broken |= {general[i]: used for i, used in walls.items()}
    for v, used in broken.items():
        parts = np.split(used, np.cumsum([sample[u][0].size for u in wrt])[:-1])
        movers = [w.name for w, part in zip(joint.random, parts, strict=True) if part.any()]
        raise bayesian.jump(v.name, movers)
    for v in joint.pieces if joint.fixed else ():
        stepped = only_by_steps(reading, [head for owner, head in heads if owner is v], point)
        if stepped := [w.name for w in joint.fixed if w.name in stepped]:
            raise bayesian.jump(v.name, stepped)
    return {heads[i][0].name for i in found.kinked}


def _heads(joint: JointDistribution, v: Var) -> list[Variable]:
    """Return what the parameters feed into a density before its own value enters."""
    rv = joint.reading.distribution(v)
    if joint.pieces[v] and isinstance(rv.owner.op, RandomVariable):
        return list(filter(is_float, joint.reading.on_values(families.parameters(rv), v.name)))
    logp, wrt = joint.reading.factors[v.name].logp, [p.x for p in joint.reading.parameters]
    own, varying = downstream([logp], [v.x]), downstream([logp], wrt)
    used = [x for node in toposort([logp]) if node.outputs[0] in own for x in value_inputs(node)]
    return [x for x in dict.fromkeys(used) if x in varying and x not in own and is_float(x)]


def roughness(graphs: Sequence[Variable], wrt: Sequence[Variable], sample: Values) -> Roughness:
    """Return which graphs have a kink or a jump among draws of the prior.

    Each is judged against its own size, so that neither units nor sharp data hide anything.
    """
    if not depends(graphs, wrt):
        return Roughness(set(), {})
    sizes = [_size(x) for x in rows(Program(graphs), sample)]
    squashed = [pt.arcsinh(graph / size) for graph, size in zip(graphs, sizes, strict=True)]
    programs: list[Program] = []

    def gradient(values: Values) -> np.ndarray:
        programs[:] = programs or [Program(grad(squashed, wrt))]
        return np.hstack(rows(programs[0], values, derivatives=True))

    # Branches looks 3.5 times as far out as its points, and out there overflow looks like a jump.
    drawn = [u for u in wrt if np.ndim(sample[u]) > u.ndim]
    inner = {u: sample[u] + (sample[u].mean(axis=0) - sample[u]) * (1 - 1 / 3.5) for u in drawn}
    return Branches(squashed, [[]] * len(graphs), wrt, gradient).near({**sample, **inner})


def _size(x: np.ndarray) -> float:
    usable = abs(x[np.isfinite(x) & (x != 0)])
    return float(np.median(usable[:: usable.size // 1000 + 1])) if usable.size else 1.0


def require_true_draws(
    joint: JointDistribution,
    batches: Iterable[Values],
    suspects: Sequence[Var],
    coordinates: np.ndarray,
) -> None:
    """Refuse draws whose score in these coordinates does not integrate by parts."""
    pairs = [(joint.score(values), joint.flatten(values)) for values in batches]
    score, u = map(np.hstack, zip(*pairs, strict=True))
    random = np.zeros((joint.size, 1))
    for v in joint.random:
        random[joint.blocks[v.u]] = 1
    terms = stein.stein_terms(score, random, u, *stein.centre_and_spread(u))
    if (failed := coordinates & stein.off_zero(terms.sum(axis=2), np.vecdot(terms, terms))).any():
        raise bayesian.mismatch([v.name for v in suspects], joint.names(failed))


@np.errstate(all="ignore")
def require_true_spread(
    name: str, logp: Variable, units: Values, batches: Sequence[Values]
) -> None:
    """Refuse draws at which a density's squared slope and its curvature do not cancel on average.

    `logp` holds independent rows. It is differenced along random signs times the `units`.
    """
    found = roughness([logp], list(units), batches[0])
    if found.kinked or found.broken:  # a corner hides its curvature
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
