"""Choose the way through one fit: what to marginalise, and whether to resample."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pymc_ig.approximation.draws import ProjectionDraws, draw, draw_latents, require_room, resample
from pymc_ig.approximation.methods.cubature import fit_large, suits
from pymc_ig.approximation.methods.e_projection import CRAWLING, Projection
from pymc_ig.approximation.project import Projected, Projector
from pymc_ig.approximation.targets import JointPosterior, MarginalPosterior, target_of
from pymc_ig.approximation.verdict import Quality, judge
from pymc_ig.core import budget
from pymc_ig.core.errors import NotDefinedError
from pymc_ig.core.layout import listed
from pymc_ig.model.reading import Reading
from pymc_ig.model.structure.funnels import evident_latents
from pymc_ig.numerics.integration.gaussian import Gaussian
from pymc_ig.numerics.integration.importance import (
    FEW_COORDINATES,
    MOST_COORDINATES,
    importance_sample,
)

_FUNNEL = 0.15  # the misfit from which latents are marginalised unasked


class Fitted(NamedTuple):
    target: JointPosterior
    found: Projected | None
    drawn: ProjectionDraws
    quality: Quality


@dataclass(frozen=True)
class Job:
    """The arguments of `fit`, checked. `given` holds the draws of `idata`."""

    projection: str
    family: str | None
    method: str | None
    given: Mapping[Any, np.ndarray] | None
    resample: bool | None
    draws: int
    start: Mapping[str, np.ndarray]
    rng: np.random.Generator

    def run(self, reading: Reading, marginalize: str | Sequence[str] | None) -> Fitted:
        """Fit with the latents that were named, or with those that turn out to be needed."""
        target = target_of(reading, listed(marginalize, "marginalize="))
        require_room(target, self.draws)
        unasked = all(x is None for x in (marginalize, self.family, self.method, self.given))
        if target.latents or not unasked or not target.size:
            return self._fit(target)
        stages, tried = self._projector(target).stages(self.start, self.projection == "m"), False
        early = self.projection == "e" or target.size > FEW_COORDINATES
        for stage in stages:
            if early and not tried and _is_funnel(stage):
                tried = True
                if other := self._without_latents(target, stage):
                    return other
        plain = self._finish(target, stage)
        if tried or not plain.quality.faults:
            return plain
        return self._without_latents(target, stage) or plain

    def _without_latents(self, target: JointPosterior, stage: Projection) -> Fitted | None:
        """Return the fit with the evident latents marginalised, if there are any and it works."""
        if not (names := evident_latents(target.reading)):
            return None
        with suppress(NotDefinedError, MemoryError, np.linalg.LinAlgError):
            other, some = (
                MarginalPosterior(target.reading, names),
                stage.q.mean + stage.sample.offsets[:16],
            )
            if other.method.is_sampled:
                return None
            if not other.method.exactly_gaussian and target.density.kinked(some):
                return None
            if other.cost * max(other.size, 4) > budget.FIT_INTEGRAL_PER_DRAW:
                return self._large(other, target, stage.q)
            return self._converged(other)
        return None

    def _large(
        self, target: MarginalPosterior, whole: JointPosterior, q: Gaussian
    ) -> Fitted | None:
        """Make do with a few integrals. If that is poor, give each draw its own where bearable."""
        few = None
        if self.projection == "e" and not self.resample and suits(target):
            parts = fit_large(target, _margin(whole, q, target), self.draws, self.rng)
            few = parts and Fitted(target, *parts)
        bearable = (
            target.draw_cost <= budget.FIT_INTEGRAL_PER_DRAW_LAST_RESORT
            and target.size <= FEW_COORDINATES
        )
        if not bearable or (few and not few.quality.faults):
            return few
        if few and few.found:
            return self._resampled(target, few.found) or few
        return (
            self._converged(target)
            if target.draw_cost * target.size <= 8 * budget.FIT_INTEGRAL_PER_DRAW_LAST_RESORT
            else None
        )

    def _converged(self, target: JointPosterior) -> Fitted | None:
        fitted = self._fit(target)
        return fitted if fitted.found and fitted.found.converged else None

    def _projector(self, target: JointPosterior) -> Projector:
        return Projector(target, self.family, self.rng)

    def _fit(self, target: JointPosterior) -> Fitted:
        if not target.size:
            return self._judged(target, None, draw_latents(target, self.draws, self.rng))
        if self.given is not None:
            u = target.density.flatten(target.density.posterior.locate(self.given)[0])
            return self._draw(target, self._projector(target).from_draws(u))
        *_, last = self._projector(target).stages(self.start, whole=self.projection == "m")
        return self._finish(target, last)

    def _finish(self, target: JointPosterior, start: Projection) -> Fitted:
        projector, moments = self._projector(target), self.projection == "m"
        start, rival = projector.explore(start, self.start, whole=moments)
        if moments:
            found = projector.moments(start, self.method)
        else:
            found = Projected(start.q, "natural gradient", start.converged, start)
        return self._draw(target, found._replace(rival=rival))

    def _draw(self, target: JointPosterior, found: Projected) -> Fitted:
        misfit = found.start.misfit if found.start else np.zeros(target.size)
        wanted = self.resample
        if wanted is None:
            usual = self.projection == "e" and self.family is None and bool(target.latents)
            wanted = usual and float(misfit.max()) > (
                1e-4 if target.cost < budget.FIT_RESAMPLE_FREELY else 0.05
            )
        if wanted and (corrected := self._resampled(target, found)):
            return corrected
        fitted = self._judged(target, found, draw(target, found.q, self.draws, self.rng))
        if self.resample:
            fitted.quality.faults.append("Importance sampling failed, so nothing was resampled.")
        return fitted

    def _resampled(self, target: JointPosterior, found: Projected) -> Fitted | None:
        if target.size > MOST_COORDINATES:
            return None
        weighted = importance_sample(target, found.q, 3 * self.draws // 2, 2**26, self.rng)
        if not weighted.reliable:
            return None
        along = int(found.start.misfit.argmax()) if found.start else 0
        return self._judged(target, found, resample(target, weighted, along, self.draws, self.rng))

    def _judged(
        self, target: JointPosterior, found: Projected | None, drawn: ProjectionDraws
    ) -> Fitted:
        return Fitted(target, found, drawn, judge(target, found, drawn, self.rng))


def _margin(whole: JointPosterior, q: Gaussian, part: JointPosterior) -> Gaussian:
    """Return the marginal of q for the coordinates of `part`."""
    index = part.density.flatten(whole.density.values(np.arange(whole.size)[None]))[0].astype(int)
    columns = (np.arange(whole.size)[:, None] == index).astype(float)
    return Gaussian.of_covariance(q.mean[index], q.factor.solve(columns)[index])


def _is_funnel(stage: Projection) -> bool:
    plain = len(stage.sample.offsets) >= 32 or len(stage.trace) > CRAWLING
    return plain and stage.misfit.max() > _FUNNEL
