"""Test that simulated draws come from the log density, by identities that its score must obey."""

from collections.abc import Iterable, Sequence

import numpy as np
from pytensor.graph.basic import Variable

from pymc_ig.core.errors import NotDefinedError
from pymc_ig.engine.batches import Values, count
from pymc_ig.engine.program import Program, rows
from pymc_ig.model.checks import bayesian
from pymc_ig.model.checks.smoothness import nonsmooth_under_prior
from pymc_ig.model.local.joint import JointDistribution
from pymc_ig.model.reading import Var
from pymc_ig.numerics.integration import stein

_STEP = 1e-4  # of the differences, in prior spreads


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
