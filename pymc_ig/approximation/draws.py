"""Draw all of a model's variables from a projection."""

from typing import NamedTuple

import numpy as np

from pymc_ig.approximation.targets import JointPosterior
from pymc_ig.core.errors import NotDefinedError
from pymc_ig.core.memory import require_memory
from pymc_ig.engine.batches import Values
from pymc_ig.numerics.integration.gaussian import Gaussian
from pymc_ig.numerics.integration.importance import Weighted


class ProjectionDraws(NamedTuple):
    """Draws of all variables, with their log densities under the model and under the fit.

    `u` holds the projected coordinates, and `outside` the fraction of q beyond the support.
    """

    u: np.ndarray
    values: Values
    log_p: np.ndarray
    log_q: np.ndarray
    outside: float = 0.0
    weighted: Weighted | None = None  # what was resampled


def _completed(
    target: JointPosterior,
    u: np.ndarray,
    logp: np.ndarray,
    log_q: np.ndarray,
    rng: np.random.Generator,
) -> ProjectionDraws:
    values, joint, given = target.complete(u, logp, rng)
    return ProjectionDraws(u, values, joint, log_q + given)


def require_room(target: JointPosterior, n: int) -> None:
    """Refuse a number of draws that would not fit in memory."""
    size = sum(v.layout.size for v in target.reading.free)
    require_memory(32 * n * size, f"Making {n:,} draws of {size:,} elements", "Use fewer draws.")


def draw(target: JointPosterior, q: Gaussian, n: int, rng: np.random.Generator) -> ProjectionDraws:
    """Draw from q, truncated to where the model has a density."""
    u, log_q = q.sample(n, rng)
    logp, tried = target.logp(u), n
    while (logp == -np.inf).any():
        bad = np.flatnonzero(logp == -np.inf)
        tried += len(bad)
        if tried > 100 * n:
            raise NotDefinedError(
                "Almost all draws of the fit are outside the model's support. Write limits as "
                "bounded priors rather than as Potentials, or use pm.sample."
            )
        u[bad], log_q[bad] = q.sample(len(bad), rng)
        logp[bad] = target.logp(u[bad])
    drawn = _completed(target, u, logp, log_q + np.log(tried / n), rng)
    return drawn._replace(outside=1 - n / tried)


def resample(
    target: JointPosterior, weighted: Weighted, along: int, n: int, rng: np.random.Generator
) -> ProjectionDraws:
    """Draw from weighted draws. Their density is taken as the target's own."""
    picks = weighted.resample(n, along, rng)
    logp = weighted.logp[picks]
    drawn = _completed(target, weighted.u[picks], logp, logp - weighted.log_evidence, rng)
    return drawn._replace(weighted=weighted)


def draw_latents(target: JointPosterior, n: int, rng: np.random.Generator) -> ProjectionDraws:
    """Draw where nothing is left to project."""
    u = np.zeros((n, 0))
    (logp,) = target.logp(u[:1])
    if logp == -np.inf:
        raise NotDefinedError("The data are impossible under the model. Check their support.")
    return _completed(target, u, np.full(n, logp), np.zeros(n), rng)
