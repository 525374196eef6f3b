"""Project one posterior onto one family of Gaussians, by each of the methods in `methods/`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from pymc_ig.approximation.methods.curvature import Chooser, from_gradients
from pymc_ig.approximation.methods.e_projection import EProjection, e_project, narrow_start
from pymc_ig.approximation.methods.expectation_propagation import Propagated, propagate
from pymc_ig.approximation.methods.m_projection import (
    group_pattern,
    match_draws,
    match_gaussian,
    match_weighted,
)
from pymc_ig.approximation.targets import JointPosterior
from pymc_ig.core import budget
from pymc_ig.core.errors import NotDefinedError, listing
from pymc_ig.model.structure.sites import Sites
from pymc_ig.numerics.integration.gaussian import DENSE, Gaussian
from pymc_ig.numerics.integration.importance import (
    MOST_COORDINATES,
    Weighted,
    importance_sample,
)

FAMILIES = ("sparse", "mean_field", "blocks", "dense")
METHODS = ("importance", "ep")


class Interpolation(NamedTuple):
    """What cubature measured of its own accuracy."""

    error: float  # of the worst latent's conditional mean or sd, in that sd
    n_tested: int  # the integrals at which that was measured
    integrals_hold: bool  # whether they are exact, or agree with Markov chains


class Projected(NamedTuple):
    """A fitted Gaussian, and the record of the method that gave it.

    `method` is for the result to show. The fields after `converged` are None where they do not
    apply. Unless draws were matched, every method starts from an `e_projection`.
    """

    q: Gaussian
    method: str
    converged: bool
    e_projection: EProjection | None = None
    weighted: Weighted | None = None  # the importance sample whose moments were matched
    draws: np.ndarray | None = None  # or the user's draws
    propagated: Propagated | None = None
    interpolation: Interpolation | None = None
    second_mode: np.ndarray | None = None  # how far it lies, in sds of each element

    @property
    def misfit(self) -> np.ndarray:
        """The e-projection's `misfit`, or zeros."""
        return self.e_projection.misfit if self.e_projection else np.zeros(len(self.q.mean))


@dataclass(frozen=True)
class Projector:
    """Projects one target onto one family."""

    target: JointPosterior
    family: str | None
    rng: np.random.Generator

    @property
    def _groups(self) -> np.ndarray | None:
        """A number for each coordinate, where the family makes groups of them independent."""
        sizes = [layout.size for layout in self.target.density.layouts]
        if self.family == "blocks":
            return np.repeat(np.arange(len(sizes)), sizes)
        return np.arange(self.target.size) if self.family == "mean_field" else None

    def _pattern(self, roomy: bool) -> sparse.csr_array | None:
        """Return the family's pattern, or None for all; by default all where there is room."""
        groups = self._groups
        if groups is not None:
            return group_pattern(groups)
        if self.family == "dense" or self.target.latents or (self.family is None and roomy):
            return None
        return self.target.density.coupling()

    def stages_from(self, mean: np.ndarray, most: int = 300) -> Iterator[EProjection]:
        """Yield ever better e-projections; nothing, if log p has no value around the start."""
        target, rng = self.target, self.rng
        curvature = from_gradients if target.latents else Chooser(target.density, self.family, rng)
        start = narrow_start(target, mean, rng)
        return e_project(target, start, curvature, self._groups, rng, most)

    def stages(self, centre: np.ndarray) -> Iterator[EProjection]:
        """Yield ever better e-projections, from the first start near `centre` that works."""
        for mean in _starts(self.target, centre, self.rng):
            stage = None
            for stage in self.stages_from(mean):
                yield stage
            if stage is not None:
                return
        culprits = self.target.density.impossible(centre) or self.target.latents
        raise NotDefinedError(
            "The log density or its gradient is not finite at the model's initial point or near it"
            + (f", because of {listing(map(repr, culprits))}" if culprits else "")
            + ". Check that the data are in the support, or set initval."
        )

    def from_draws(self, u: np.ndarray) -> Projected:
        """Return the m-projection with the moments of posterior draws."""
        pattern = self._pattern(roomy=self.target.size <= min(DENSE, len(u) / 4))
        try:
            return Projected(match_draws(u, pattern), "draws", True, draws=u)
        except np.linalg.LinAlgError:
            raise NotDefinedError(
                f"The covariance of these {len(u):,} draws is singular. Use more draws, or "
                "family='mean_field'; and check that every element varies."
            ) from None

    def by_propagation(self, sites: Sites, start: EProjection) -> Projected:
        """Return the m-projection by expectation propagation."""
        propagated, groups = propagate(sites, start.q), self._groups
        q = propagated.q if groups is None else match_gaussian(propagated.q, groups)
        return Projected(q, "ep", propagated.converged, start, propagated=propagated)

    def by_importance(self, start: EProjection) -> Projected:
        """Return the m-projection by importance sampling."""
        if self.target.size > MOST_COORDINATES:
            raise NotDefinedError(
                f"Importance sampling is hopeless in {self.target.size:,} coordinates. Name the "
                "latent variables in marginalize=, or pass draws as idata=."
            )
        goal, work = min(40_000, 2**21 // self.target.size), budget.M_PROJECTION_ROUND
        weighted = importance_sample(self.target, start.q, goal, work, self.rng)
        q = match_weighted(weighted, start.q, self._pattern(roomy=True))
        return Projected(q, "importance", weighted.reliable, start, weighted)


def initial_point(target: JointPosterior, initial: Mapping[str, np.ndarray]) -> np.ndarray:
    """Return PyMC's initial values as the target's coordinates."""
    values = [np.ravel(initial[v.u.name]) for v in target.density.variables]
    return np.concatenate(values, dtype=float)


def _starts(
    target: JointPosterior, centre: np.ndarray, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Yield the initial point, and then the best of some points ever further from it."""
    yield centre
    for spread in (0.1, 1, 3, 10, 100):
        points = centre + spread * rng.uniform(-1, 1, (16, len(centre)))
        logp = target.logp(points)
        if logp.max() > -np.inf:
            yield points[logp.argmax()]
