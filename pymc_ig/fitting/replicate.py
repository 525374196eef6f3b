"""The projections of one simulated data set's posterior, as estimators for a study."""

from dataclasses import dataclass

import numpy as np

from pymc_ig.fitting.curvature import from_gradients
from pymc_ig.fitting.e_projection import e_project, narrow_start
from pymc_ig.fitting.importance import importance_sample
from pymc_ig.fitting.m_projection import match_weighted
from pymc_ig.model.engine.program import passes
from pymc_ig.model.experiment import Arrays
from pymc_ig.model.refit import Refit

DRAWS = 1000


@dataclass(frozen=True)
class _Given:
    """A density with its data filled in."""

    density: Refit
    data: Arrays
    size: int
    cost: int

    def logp(self, u: np.ndarray) -> np.ndarray:
        return self(u)[0]

    def __call__(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        parts = [self.density(u[part], self.data) for part in passes(len(u), 4 * self.cost)]
        logp, score = map(np.concatenate, zip(*parts, strict=True))
        return np.where(np.isfinite(logp + score.sum(axis=1)), logp, -np.inf), score


def projected_draws(
    density: Refit, data: Arrays, start: np.ndarray, projection: str, rng: np.random.Generator
) -> tuple[np.ndarray | None, str]:
    """Return draws of a dense Gaussian projection, and what is wrong with it, if anything."""
    cost = max(density.size, *(np.size(x) for x in data.values()))
    target = _Given(density, data, density.size, cost)
    with np.errstate(all="ignore"):
        first = narrow_start(target, start, rng)
        stages = list(e_project(target, first, from_gradients, None, rng))
        if not stages:
            return None, "the log density is not finite around the initial point"
        q, trouble = stages[-1].q, "" if stages[-1].converged else "the fit did not converge"
        if projection == "m":
            found = importance_sample(target, q, 4 * DRAWS, 2**22, rng)
            q = match_weighted(found, q, None)
            trouble = "" if found.reliable else "importance sampling failed"
        return q.sample(DRAWS, rng)[0], trouble
