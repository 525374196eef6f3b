"""From a target to its Gaussian, by whichever method suits the projection that was asked for."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy import sparse

from pymc_ig.errors import NotDefinedError, listing
from pymc_ig.fitting.curvature import Chooser, from_gradients
from pymc_ig.fitting.e_projection import Projection, e_project, narrow_start
from pymc_ig.fitting.ep import propagate
from pymc_ig.fitting.gaussian import DENSE, Gaussian
from pymc_ig.fitting.importance import MOST_COORDINATES, Weighted, importance_sample
from pymc_ig.fitting.m_projection import group_pattern, match_draws, match_gaussian, match_weighted
from pymc_ig.fitting.targets import Joint
from pymc_ig.model.sites import sites

FAMILIES = ("sparse", "mean_field", "blocks", "dense")
METHODS = ("importance", "ep")


class Projected(NamedTuple):
    """A Gaussian, and what its method learnt about it. `start` is the e-projection."""

    q: Gaussian
    method: str
    converged: bool
    start: Projection | None = None
    weighted: Weighted | None = None
    draws: np.ndarray | None = None
    concave: bool = False


@dataclass(frozen=True)
class Projector:
    """Projects one target onto one family."""

    target: Joint
    family: str | None
    rng: np.random.Generator
    tick: Callable[[int], None] = field(default=lambda _: None)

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

    def stages(
        self, initial: Mapping[str, np.ndarray], whole: bool = False
    ) -> Iterator[Projection]:
        """Yield ever better e-projections: onto the family, or if `whole` onto all Gaussians."""
        target, rng, density = self.target, self.rng, self.target.density
        centre = np.concatenate([np.ravel(initial[v.u.name]) for v in density.variables])
        family = None if whole else self.family
        curvature = from_gradients if target.latents else Chooser(density, family, rng)
        for mean in _starts(target, centre.astype(float), rng):
            start, stage = narrow_start(target, mean, rng), None
            groups = None if whole else self._groups
            for stage in e_project(target, start, curvature, groups, rng, self.tick):
                yield stage
            if stage is not None:
                return
        culprits = density.impossible(centre) or target.latents
        raise NotDefinedError(
            "The log density or its gradient is not finite at the model's initial point or near it"
            + (f", because of {listing(map(repr, culprits))}" if culprits else "")
            + ". Check that the data are in the support, or set initval."
        )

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
        sampled = self._by_importance(start) if method is None and size <= 50 else None
        if sampled and sampled.weighted and sampled.converged and sampled.weighted.ess > 4000:
            return sampled
        try:
            found = sites(self.target.reading, self.target.density)
        except NotDefinedError:
            if method == "ep":
                raise
            return sampled or self._by_importance(start)
        q, converged, concave = propagate(found, start.q, self.tick)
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


def _starts(target: Joint, centre: np.ndarray, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Yield the initial point, and then the best of some points ever further from it."""
    yield centre
    for spread in (0.1, 1, 3, 10, 100):
        points = centre + spread * rng.uniform(-1, 1, (16, len(centre)))
        if (logp := target.logp(points)).max() > -np.inf:
            yield points[logp.argmax()]
