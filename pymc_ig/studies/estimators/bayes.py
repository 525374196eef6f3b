"""One simulated data set's posterior, projected or weighted, for the estimators of a study."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from pymc_ig.approximation.methods.curvature import from_gradients
from pymc_ig.approximation.methods.e_projection import e_project, narrow_start
from pymc_ig.approximation.methods.m_projection import match_weighted
from pymc_ig.model.density.refit import Refit
from pymc_ig.model.experiment import Arrays
from pymc_ig.numerics.integration.gaussian import Gaussian, balanced
from pymc_ig.numerics.integration.importance import Weighted, importance_sample

DRAWS = 1000
_SAME, _NEGLIGIBLE = 0.25, 20.0  # a squared distance between modes, and a drop in log density


@dataclass(frozen=True)
class _Given:
    """A density with its data filled in."""

    density: Refit
    data: Arrays

    @property
    def size(self) -> int:
        return self.density.size

    @property
    def cost(self) -> int:
        return max(self.size, *(np.size(x) for x in self.data.values()))

    def logp(self, u: np.ndarray) -> np.ndarray:
        return self.density.heights(u, self.data)

    def __call__(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        logp, score = self.density(u, self.data)
        return np.where(np.isfinite(logp + score.sum(axis=1)), logp, -np.inf), score


def projected_draws(
    density: Refit, data: Arrays, start: np.ndarray, projection: str, rng: np.random.Generator
) -> tuple[np.ndarray | None, str]:
    """Return draws of a dense Gaussian projection, and what is wrong with it, if anything."""
    target = _Given(density, data)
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


class Searches(NamedTuple):
    """Where several searches for a mode ended, and at what log densities."""

    points: np.ndarray
    heights: np.ndarray
    converged: np.ndarray

    @property
    def differ(self) -> bool:
        """Whether they found more than one mode."""
        modes = self.points[self.converged]
        return bool((abs(modes - modes[:1]) > 0.01 * (1 + abs(modes[:1]))).any())


@np.errstate(all="ignore")
def weighted_draws(
    density: Refit, data: Arrays, searches: Searches, rng: np.random.Generator
) -> Weighted | None:
    """Return an importance sample of the posterior, if its means are as good as NUTS's."""
    modes, heights = searches.points, np.nan_to_num(searches.heights, nan=-np.inf, posinf=-np.inf)
    mode, target = modes[heights.argmax()], _Given(density, data)
    try:
        q = Gaussian.of(mode, density.precision(mode, data))
    except np.linalg.LinAlgError:
        return None
    same = np.vecdot(modes - mode, (modes - mode) @ q.precision) < _SAME
    if same.sum() < 2 or not (same | (heights < heights.max() - _NEGLIGIBLE - density.size)).all():
        return None
    if _has_wide_base(target, q, heights.max()):
        return None
    # Skewness puts the mean beside the mode, by a Newton step on the mean score.
    logp, scores = target(mode + q.offsets(balanced(16, density.size, rng)))
    if np.isfinite(logp).all():
        q = replace(q, mean=mode + q.factor.solve(scores.mean(axis=0)))
    found = importance_sample(target, q, DRAWS, 2**40, rng)
    squares = (found.u - found.weights @ found.u) ** 2
    precise = found.weights**2 @ squares < 2 / DRAWS * found.weights @ squares
    return found if found.reliable and found.ess >= DRAWS and precise.all() else None


def _has_wide_base(target: _Given, q: Gaussian, top: float) -> bool:
    """Say whether some axis has mass where no proposal goes, as a slab has beneath its spike."""
    far = np.array([16, 100, 1e3, 1e4, -16, -100, -1e3, -1e4])[:, None]
    moves = far[..., None] * np.diag(q.precision.diagonal() ** -0.5)
    drop = target.logp(q.mean + moves.reshape(-1, target.size)).reshape(len(far), -1) - top
    return bool((drop > np.log(0.01 / far**2)).any())
