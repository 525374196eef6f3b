"""How `fit` chooses its method.

`choose_fit` lists the attempts in order: which variables to marginalise, and how to integrate them
out. `Fitter` has the steps that an attempt takes on one posterior, also in order: the e-projection,
a search for a second mode, the m-projection if that was asked for, and draws, resampled or not.
Whether a fit is good is decided in `verdict.py`.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from pymc_ig.approximation.draws import ProjectionDraws, draw, draw_latents, require_room, resample
from pymc_ig.approximation.methods import cubature
from pymc_ig.approximation.methods.e_projection import SLOW_ITERATIONS, EProjection
from pymc_ig.approximation.other_modes import find_second_mode
from pymc_ig.approximation.project import Projected, Projector, initial_point
from pymc_ig.approximation.targets import JointPosterior, MarginalPosterior, target_of
from pymc_ig.approximation.verdict import Quality, judge
from pymc_ig.core import budget
from pymc_ig.core.errors import MethodFailed, NotDefinedError
from pymc_ig.core.layout import listed
from pymc_ig.model.density.posterior_draws import locate
from pymc_ig.model.reading import Reading
from pymc_ig.model.structure.effects import suggested_latents
from pymc_ig.model.structure.sites import sites
from pymc_ig.numerics.integration.importance import (
    ENOUGH,
    FEW_COORDINATES,
    MOST_COORDINATES,
    importance_sample,
)

_FUNNEL = 0.15  # the misfit from which latents are marginalised unasked
_RESAMPLED_IF_CHEAP = 1e-4  # the misfit from which draws are resampled, where that costs little
_RESAMPLED = 0.05  # and where it costs more; it makes an sd 2.5% too small


class Fitted(NamedTuple):
    """The outcome of an attempt. `projected` is None where every variable was marginalised."""

    target: JointPosterior
    projected: Projected | None
    drawn: ProjectionDraws
    quality: Quality


def choose_fit(
    fitter: "Fitter", reading: Reading, marginalize: str | Sequence[str] | None
) -> Fitted:
    """Fit as the arguments say. If they leave it open, return the first attempt that succeeds."""
    target = target_of(reading, listed(marginalize, "marginalize="))
    require_room(target, fitter.draws)
    asked = any(x is not None for x in (marginalize, fitter.family, fitter.method, fitter.given))
    if asked or target.latents or not target.size:  # discrete latents are always summed out
        return fitter.fit(target)
    attempts = _Attempts(fitter, target)
    return (
        attempts.joint_gaussian_if_good()
        or attempts.marginal_gaussian_if_cheap()
        or attempts.cubature_if_good()
        or attempts.cubature_with_resampling()
        or attempts.marginal_gaussian_if_affordable()
        or attempts.joint_gaussian
    )


def _on_marginal(
    attempt: Callable[["_Attempts", MarginalPosterior], Fitted | None],
) -> Callable[["_Attempts"], Fitted | None]:
    """Give an attempt the marginal posterior. Once that has failed, skip all that need it."""

    def guarded(attempts: "_Attempts") -> Fitted | None:
        try:
            return None if attempts.marginal_failed else attempt(attempts, attempts.marginal)
        except (NotDefinedError, MemoryError, np.linalg.LinAlgError):
            attempts.marginal_failed = True
            return None

    return guarded


class _Attempts:
    """The attempts of `choose_fit`, in its order. One that does not succeed returns None."""

    def __init__(self, fitter: "Fitter", joint: JointPosterior) -> None:
        self.fitter, self.joint = fitter, joint
        self.stages = fitter.e_projections(joint)
        self.stage = next(self.stages)  # the joint posterior's, as far as it has been refined
        self.poor_cubature: Fitted | None = None
        self.marginal_failed = False

    def joint_gaussian_if_good(self) -> Fitted | None:
        """Project the posterior of all variables, but break off at the first sign of a funnel."""
        # In few dimensions, the m-projection's importance sampling may cope with one.
        if self.fitter.projection == "e" or self.joint.size > FEW_COORDINATES:
            for stage in chain([self.stage], self.stages):
                self.stage = stage
                if _shows_funnel(stage):
                    return None
        return None if self.joint_gaussian.quality.is_poor else self.joint_gaussian

    @_on_marginal
    def marginal_gaussian_if_cheap(self, marginal: MarginalPosterior) -> Fitted | None:
        """Integrate the random effects out at every draw, and project the rest."""
        if marginal.cost * max(marginal.size, 4) > budget.FIT_INTEGRAL_PER_DRAW:
            return None
        return self._converged(marginal)

    @_on_marginal
    def cubature_if_good(self, marginal: MarginalPosterior) -> Fitted | None:
        """Integrate them out at a few points only, and interpolate between those."""
        fitter = self.fitter
        if fitter.projection == "m" or fitter.resample or not cubature.applies(marginal):
            return None
        start = cubature.start_from(self.joint, self.stage.q, marginal)
        try:
            projected, drawn = cubature.project(marginal, start, fitter.draws, fitter.rng)
        except MethodFailed:
            return None
        fitted = fitter.judged(marginal, projected, drawn)
        if fitted.quality.is_poor:
            self.poor_cubature = fitted
            return None
        return fitted

    @_on_marginal
    def cubature_with_resampling(self, marginal: MarginalPosterior) -> Fitted | None:
        """Correct a poor cubature by importance resampling. Failing that, return it as it is."""
        poor = self.poor_cubature
        if poor and poor.projected and _can_integrate_each_draw(marginal):
            return self.fitter.resampled(marginal, poor.projected) or poor
        return poor

    @_on_marginal
    def marginal_gaussian_if_affordable(self, marginal: MarginalPosterior) -> Fitted | None:
        """Integrate at every draw after all, since cubature gave nothing."""
        affordable = marginal.draw_cost * marginal.size <= budget.FIT_PROJECTION_LAST_RESORT
        if not (affordable and _can_integrate_each_draw(marginal)):
            return None
        return self._converged(marginal)

    @cached_property
    def joint_gaussian(self) -> Fitted:
        """Finish the projection of all variables, whatever its verdict."""
        *_, self.stage = self.stage, *self.stages
        return self.fitter.finish(self.joint, self.stage)

    @cached_property
    def marginal(self) -> MarginalPosterior:
        """The posterior with the random effects integrated out."""
        names = suggested_latents(self.joint.reading)
        if not names:
            raise MethodFailed("The model has no random effects.")
        marginal = MarginalPosterior(self.joint.reading, names)
        if marginal.method.is_sampled:
            raise MethodFailed("The random effects can be integrated out only by sampling.")
        some = self.stage.q.mean + self.stage.sample.offsets[:16]
        if not marginal.method.exactly_gaussian and self.joint.density.kinked(some):
            raise MethodFailed("Laplace's method and quadrature need a density without kinks.")
        return marginal

    def _converged(self, marginal: MarginalPosterior) -> Fitted:
        fitted = self.fitter.fit(marginal)
        if not (fitted.projected and fitted.projected.converged):
            raise MethodFailed("The projection of the marginal posterior did not converge.")
        return fitted


def _shows_funnel(stage: EProjection) -> bool:
    enough_seen = len(stage.sample.offsets) >= 32 or len(stage.trace) > SLOW_ITERATIONS
    return enough_seen and stage.misfit.max() > _FUNNEL


def _can_integrate_each_draw(marginal: MarginalPosterior) -> bool:
    cheap_enough = marginal.draw_cost <= budget.FIT_INTEGRAL_PER_DRAW_LAST_RESORT
    return cheap_enough and marginal.size <= FEW_COORDINATES


@dataclass(frozen=True)
class Fitter:
    """Fits one posterior with the arguments of `fit`. `given` holds the draws of `idata`."""

    projection: str
    family: str | None
    method: str | None
    given: Mapping[Any, np.ndarray] | None
    resample: bool | None
    draws: int
    initial: Mapping[str, np.ndarray]
    rng: np.random.Generator

    def fit(self, target: JointPosterior) -> Fitted:
        """Project, draw and judge."""
        if not target.size:
            return self.judged(target, None, draw_latents(target, self.draws, self.rng))
        if self.given is not None:
            u = target.density.vector.rows(locate(target.reading, self.given)[0])
            return self._draw(target, Projector(target, self.family, self.rng).from_draws(u))
        *_, last = self.e_projections(target)
        return self.finish(target, last)

    def e_projections(self, target: JointPosterior) -> Iterator[EProjection]:
        """Yield ever more accurate e-projections. The m-projection starts from one too."""
        return self._e_projector(target).stages(initial_point(target, self.initial))

    def _e_projector(self, target: JointPosterior) -> Projector:
        return Projector(target, self.family if self.projection == "e" else None, self.rng)

    def finish(self, target: JointPosterior, stage: EProjection) -> Fitted:
        """Go on from the last e-projection."""
        centre = initial_point(target, self.initial)
        best, second_mode = find_second_mode(self._e_projector(target), stage, centre)
        if self.projection == "m":
            projected = self._m_projection(target, best)
        else:
            projected = Projected(best.q, "natural gradient", best.converged, best)
        return self._draw(target, projected._replace(second_mode=second_mode))

    def _m_projection(self, target: JointPosterior, start: EProjection) -> Projected:
        """Use importance sampling if it is accurate, or else expectation propagation if it can."""
        projector = Projector(target, self.family, self.rng)
        if self.method == "ep" and target.latents:
            raise ValueError("method='ep' integrates the latents itself. Leave marginalize= out.")
        if self.method == "ep":
            return projector.by_propagation(sites(target.reading, target.density), start)
        if self.method == "importance" or target.latents:
            return projector.by_importance(start)
        sampled = projector.by_importance(start) if target.size <= FEW_COORDINATES else None
        if sampled and sampled.weighted and sampled.converged and sampled.weighted.ess >= ENOUGH:
            return sampled
        try:
            factors = sites(target.reading, target.density)
        except NotDefinedError:
            return sampled or projector.by_importance(start)
        return projector.by_propagation(factors, start)

    def _draw(self, target: JointPosterior, projected: Projected) -> Fitted:
        if self._wants_resampling(target, projected):
            corrected = self.resampled(target, projected)
            if corrected is not None:
                return corrected
        return self.judged(target, projected, draw(target, projected.q, self.draws, self.rng))

    def _wants_resampling(self, target: JointPosterior, projected: Projected) -> bool:
        """By default only a marginal's e-projection is resampled, unless it is all but exact."""
        if self.resample is not None:
            return self.resample
        if self.projection == "m" or self.family is not None or not target.latents:
            return False
        cheap = target.cost < budget.FIT_RESAMPLE_FREELY
        return bool(projected.misfit.max() > (_RESAMPLED_IF_CHEAP if cheap else _RESAMPLED))

    def resampled(self, target: JointPosterior, projected: Projected) -> Fitted | None:
        """Draw by importance resampling, or return None where the weights are too uneven."""
        if target.size > MOST_COORDINATES:
            return None
        goal = 3 * self.draws // 2
        weighted = importance_sample(target, projected.q, goal, budget.FIT_RESAMPLING, self.rng)
        if not weighted.reliable:
            return None
        drawn = resample(target, weighted, int(projected.misfit.argmax()), self.draws, self.rng)
        return self.judged(target, projected, drawn)

    def judged(
        self, target: JointPosterior, projected: Projected | None, drawn: ProjectionDraws
    ) -> Fitted:
        quality = judge(target, projected, drawn, bool(self.resample), self.rng)
        return Fitted(target, projected, drawn, quality)
