"""From a target to its Gaussian, by whichever method suits the projection that was asked for."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from pymc_ig.approximation.methods.curvature import Chooser, from_gradients
from pymc_ig.approximation.methods.e_projection import Projection, e_project, narrow_start
from pymc_ig.approximation.methods.expectation_propagation import propagate
from pymc_ig.approximation.methods.m_projection import (
    group_pattern,
    match_draws,
    match_gaussian,
    match_weighted,
)
from pymc_ig.approximation.targets import JointPosterior
from pymc_ig.core.errors import NotDefinedError, listing
from pymc_ig.model.structure.sites import sites
from pymc_ig.numerics.integration.gaussian import DENSE, Gaussian
from pymc_ig.numerics.integration.importance import (
    ENOUGH,
    FEW_COORDINATES,
    MOST_COORDINATES,
    Weighted,
    importance_sample,
)

FAMILIES = ("sparse", "mean_field", "blocks", "dense")
METHODS = ("importance", "ep")
_EXPLORED = 2**13  # the size times the cost up to which other optima are sought
_SCATTERED = 6  # coordinates up to which points thrown at random can find one
_APART, _COMPARABLE = 4.0, 3.0  # in sds; in the ELBO, where it means a twentieth of the mass


class Projected(NamedTuple):
    """A Gaussian, and what its method learnt about it. `start` is the e-projection."""

    q: Gaussian
    method: str
    converged: bool
    start: Projection | None = None
    weighted: Weighted | None = None
    draws: np.ndarray | None = None
    concave: bool = False
    rival: np.ndarray | None = None  # how far another optimum lies, in sds of each element


@dataclass(frozen=True)
class Projector:
    """Projects one target onto one family."""

    target: JointPosterior
    family: str | None
    rng: np.random.Generator

    @property
    def _groups(self) -> np.ndarray | None:
        sizes = [layout.size for layout in self.target.density.layouts]
        if self.family == "blocks":
            return np.repeat(np.arange(len(sizes)), sizes)
        return np.arange(self.target.size) if self.family == "mean_field" else None

    def _pattern(self, roomy: bool) -> sparse.csr_array | None:
        """Return the family's pattern, or None for all; by default all where there is room."""
        if (groups := self._groups) is not None:
            return group_pattern(groups)
        if self.family == "dense" or self.target.latents or (self.family is None and roomy):
            return None
        return self.target.density.coupling()

    def _centre(self, initial: Mapping[str, np.ndarray]) -> np.ndarray:
        return np.concatenate(
            [np.ravel(initial[v.u.name]) for v in self.target.density.variables], dtype=float
        )

    def _from(self, mean: np.ndarray, whole: bool, most: int = 300) -> Iterator[Projection]:
        target, rng, family = self.target, self.rng, None if whole else self.family
        curvature = from_gradients if target.latents else Chooser(target.density, family, rng)
        start, groups = narrow_start(target, mean, rng), None if whole else self._groups
        return e_project(target, start, curvature, groups, rng, most)

    def stages(self, initial: Mapping[str, np.ndarray], whole: bool) -> Iterator[Projection]:
        """Yield ever better e-projections: onto the family, or if `whole` onto all Gaussians."""
        target, density, centre = self.target, self.target.density, self._centre(initial)
        for mean in _starts(target, centre, self.rng):
            stage = None
            for stage in self._from(mean, whole):
                yield stage
            if stage is not None:
                return
        culprits = density.impossible(centre) or target.latents
        raise NotDefinedError(
            "The log density or its gradient is not finite at the model's initial point or near it"
            + (f", because of {listing(map(repr, culprits))}" if culprits else "")
            + ". Check that the data are in the support, or set initval."
        )

    @property
    def explores(self) -> bool:
        """Whether the target is cheap enough to seek other optima."""
        return self.target.size * self.target.cost <= _EXPLORED

    def explore(
        self, found: Projection, initial: Mapping[str, np.ndarray], whole: bool
    ) -> tuple[Projection, np.ndarray | None]:
        """Start again elsewhere. Return the best optimum, and how far a comparable one lies.

        The mirror image of the first about the initial point finds symmetries of sign and label.
        """
        if not self.explores or not found.converged:
            return found, None
        centre = self._centre(initial)
        starts = [2 * centre - found.q.mean, centre + self.rng.uniform(-2, 2, len(centre))]
        for mean in (*self._peaks(found.q, centre), *starts):
            other = None
            for other in self._from(mean, whole, most=60):
                if not self._distance(found, other).max() > _APART:
                    other = None
                    break
                if not other.trace[-1] > found.trace[-1] - 10 * _COMPARABLE:
                    break
            if other is None or not other.converged:
                continue
            gain, distance = other.trace[-1] - found.trace[-1], self._distance(found, other)
            found = other if gain > 0 else found
            if abs(gain) < _COMPARABLE:
                return found, distance
        return found, None

    def _peaks(self, q: Gaussian, centre: np.ndarray) -> np.ndarray:
        """Scatter points widely. Return the highest one or two that a valley parts from q."""
        target = self.target
        # The other integrals can take very long at wild points.
        if target.size > _SCATTERED or not target.method.exactly_gaussian:
            return np.zeros((0, target.size))
        points = centre + 1.5 * self.rng.standard_t(
            2, (min(2048, 2**20 // target.cost), target.size)
        )
        points = points[(abs(points - q.mean) > _APART * q.sd).any(axis=1)]
        if not len(points):
            return points
        top, logp = target.logp(q.mean[None]), target.logp(points)
        high = np.argsort(-logp)[:32]
        high = high[logp[high] > top - 10 * _COMPARABLE]
        if not len(high):
            return points[high]
        floor = np.minimum(logp[high], top) - 1
        between = [target.logp(q.mean + t * (points[high] - q.mean)) for t in (0.3, 0.7)]
        return points[high[np.minimum(*between) < floor][:2]]

    def _distance(self, one: Projection, other: Projection) -> np.ndarray:
        """Measure on the user's scale, where the turns of an angle coincide."""
        a, b = (self.target.density.elements(p.q.mean + p.sample.offsets) for p in (one, other))
        gap = abs(a.mean(axis=0) - b.mean(axis=0))
        return np.nan_to_num(gap / (np.maximum(a.std(axis=0), b.std(axis=0)) + 1e-12 * abs(a[0])))

    def from_draws(self, u: np.ndarray) -> Projected:
        pattern = self._pattern(roomy=self.target.size <= min(DENSE, len(u) / 4))
        try:
            return Projected(match_draws(u, pattern), "draws", True, draws=u)
        except np.linalg.LinAlgError:
            raise NotDefinedError(
                f"The covariance of these {len(u):,} draws is singular. Use more draws, or "
                "family='mean_field'; and check that every element varies."
            ) from None

    def moments(self, start: Projection, method: str | None) -> Projected:
        """Return the m-projection, given the e-projection."""
        size = self.target.size
        if method == "ep" and self.target.latents:
            raise ValueError("method='ep' integrates the latents itself. Leave marginalize= out.")
        if method == "importance" or self.target.latents:
            return self._by_importance(start)
        sampled = self._by_importance(start) if method is None and size <= FEW_COORDINATES else None
        if sampled and sampled.weighted and sampled.converged and sampled.weighted.ess >= ENOUGH:
            return sampled
        try:
            found = sites(self.target.reading, self.target.density)
        except NotDefinedError:
            if method == "ep":
                raise
            return sampled or self._by_importance(start)
        q, converged, concave = propagate(found, start.q)
        q = q if self._groups is None else match_gaussian(q, self._groups)
        return Projected(q, "ep", converged, start, concave=concave)

    def _by_importance(self, start: Projection) -> Projected:
        if self.target.size > MOST_COORDINATES:
            raise NotDefinedError(
                f"Importance sampling is hopeless in {self.target.size:,} coordinates. Name the "
                "latent variables in marginalize=, or pass draws as idata=."
            )
        goal = min(40_000, 2**21 // self.target.size)
        found = importance_sample(self.target, start.q, goal, 2**24, self.rng)
        q = match_weighted(found, start.q, self._pattern(roomy=True))
        return Projected(q, "importance", found.reliable, start, found)


def _starts(
    target: JointPosterior, centre: np.ndarray, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Yield the initial point, and then the best of some points ever further from it."""
    yield centre
    for spread in (0.1, 1, 3, 10, 100):
        points = centre + spread * rng.uniform(-1, 1, (16, len(centre)))
        if (logp := target.logp(points)).max() > -np.inf:
            yield points[logp.argmax()]
