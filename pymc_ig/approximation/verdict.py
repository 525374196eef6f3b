"""Decide whether a fit is "ok" or "poor", and say why. Every fit passes through `judge`.

Pareto's k̂ alone cannot: it is noisy, passes fits that are too narrow, and fails all fits in high
dimension. So a doubtful fit is set against importance sampling wherever that works.
"""

from typing import NamedTuple

import numpy as np

from pymc_ig.approximation.draws import ProjectionDraws
from pymc_ig.approximation.other_modes import scan_axes
from pymc_ig.approximation.project import Interpolation, Projected
from pymc_ig.approximation.targets import JointPosterior
from pymc_ig.core import budget
from pymc_ig.core.errors import listing
from pymc_ig.core.layout import labels, worst_elements
from pymc_ig.core.notes import Code, Note
from pymc_ig.model.density.log_density import LogDensity
from pymc_ig.numerics.integration.importance import (
    FEW_COORDINATES,
    K_LIMIT,
    Weighted,
    importance_sample,
    smooth,
)

MEAN_LIMIT = 0.25  # the error of a mean that makes a fit poor, in posterior sds
SD_LIMIT = 1.25  # and that of an sd, as a ratio either way
INTERPOLATION_LIMIT = 0.15  # and that of a latent's conditional mean or sd in cubature, in that sd
_CLEAN_MISFIT = 0.1  # an sd 5% too small; with even weights, nothing more is checked
_CUBATURE_MISFIT = 0.15  # allowed to cubature, which has no importance sample to be checked by


class Quality(NamedTuple):
    """The verdict on a fit, with its Pareto `k`. `faults` make it poor; `notes` only qualify it."""

    k: float
    faults: list[str]
    notes: list[str]

    @property
    def is_poor(self) -> bool:
        return bool(self.faults)

    @property
    def verdict(self) -> str:
        return "poor" if self.is_poor else "ok"


def judge(
    target: JointPosterior,
    projected: Projected | None,
    drawn: ProjectionDraws,
    must_resample: bool,
    rng: np.random.Generator,
) -> Quality:
    """Judge the projection, then the latents' integral, then the tails. Stop at the first fault.

    `projected` is None where there was nothing to project.
    """
    weights, k = smooth(drawn.log_p - drawn.log_q)
    quality = Quality(k, [], list(target.notes))
    if projected is not None and projected.interpolation and drawn.weighted is None:
        _judge_cubature(target, projected.interpolation, projected.misfit, quality)
        return quality
    if drawn.outside:
        quality.notes.append(f"The Gaussian was cut to the support, less {drawn.outside:.1%}.")
    if projected is not None:
        if projected.second_mode is not None:
            quality.faults.append(_second_mode(target, projected.second_mode))
        elif not projected.converged:
            quality.faults.append(_unconverged(target, projected))
        elif drawn.weighted is None:
            _judge_gaussian(target, projected, drawn, weights, quality, rng)
    if not (target.exact or quality.faults):
        quality.faults.extend(_judge_latents(target, drawn, weights, k, rng))
    if projected is not None and projected.draws is None and not quality.faults:
        quality.faults.extend(_judge_tails(target, drawn))
    if drawn.weighted is None:
        if must_resample and projected is not None:
            quality.faults.append("Importance sampling failed, so nothing was resampled.")
        return quality
    quality.notes.append(
        f"The draws were resampled, with an effective sample size of {drawn.weighted.ess:,.0f}."
    )
    return quality._replace(k=drawn.weighted.k if target.exact else max(k, drawn.weighted.k))


def _second_mode(target: JointPosterior, distance: np.ndarray) -> Note:
    names = worst_elements([v.layout for v in target.density.variables], distance, 3)
    return Note(f"The posterior has a second mode, which differs in {names}.", Code.SECOND_MODE)


def _unconverged(target: JointPosterior, projected: Projected) -> str:
    if projected.propagated is not None:
        return "Expectation propagation did not converge."
    if projected.weighted is not None:
        return (
            f"Importance sampling failed: k̂ is {projected.weighted.k:.2f}, and the effective "
            f"sample size {projected.weighted.ess:,.0f}."
        )
    assert projected.e_projection is not None
    layouts, sd = target.density.layouts, projected.q.sd
    if sd.max() > 1e8 * (1 + np.median(abs(projected.q.mean))):
        names = worst_elements(layouts, sd, 1e8)
        return f"The spread of {names} grew without limit: is the posterior proper?"
    names = worst_elements(layouts, projected.e_projection.moving, 0.1)
    return (
        f"It did not converge: {names} kept moving. The "
        "posterior may be improper, or have a jump or a wall."
    )


def _judge_gaussian(
    target: JointPosterior,
    projected: Projected,
    drawn: ProjectionDraws,
    weights: np.ndarray,
    quality: Quality,
    rng: np.random.Generator,
) -> None:
    """Add the faults of draws that come straight from the Gaussian."""
    k, faults, notes = quality
    misfit, too_narrow = projected.misfit, 1 - SD_LIMIT**-2
    if projected.draws is not None:
        faults.extend(
            _compare(target.density, drawn.u, projected.draws, np.ones(len(projected.draws)))
        )
        return
    evenness = 1 / (weights @ weights) / len(weights)  # the effective sample size per draw
    if evenness > (0.7 if k <= K_LIMIT else 0.9) and misfit.max() < _CLEAN_MISFIT:
        if evenness < 0.97:  # a jump in the density shows in no score
            faults.extend(_compare(target.density, drawn.u, drawn.u, weights))
        if k > K_LIMIT:
            notes.append(f"k̂ is {k:.2f}, but the importance weights are nearly equal.")
        return
    reference = projected.weighted or _reference(target, projected, rng)
    if reference is not None and reference.reliable:
        faults.extend(_compare(target.density, drawn.u, reference.u, reference.weights))
        if k > K_LIMIT and not faults:
            notes.append(f"k̂ is {k:.2f}, but importance sampling confirms the means and sds.")
    elif projected.propagated and projected.propagated.concave:
        notes.append("Expectation propagation is approximate, and was not checked by sampling.")
    elif misfit.max() > too_narrow:
        names = worst_elements(target.density.layouts, misfit, too_narrow)
        faults.append(f"The draws of {names} are probably much too narrow (k̂ is {k:.2f}).")
    elif not k <= K_LIMIT:
        faults.append(
            f"k̂ is {k:.2f}, so the joint distribution is not to be trusted, though a first-order "
            f"check puts each sd within {(1 - misfit.max()) ** -0.5 - 1:.0%}."
        )
    elif reference is not None and target.size <= 10:
        faults.append(f"The posterior has far heavier tails (k̂ is {reference.k:.2f}).")


def _judge_cubature(
    target: JointPosterior, interpolation: Interpolation, misfit: np.ndarray, quality: Quality
) -> None:
    """Add the faults that cubature's own tests show."""
    names = listing(map(repr, target.latents))
    quality.notes.append(
        f"To save time, the draws of {names} are an approximation: Gaussian, with means and sds "
        f"interpolated between {2 * target.size + 1} integrals. At {interpolation.n_tested} "
        f"others, the worst element's root mean square error was {interpolation.error:.3f} sd. "
        "The rest are Gaussian too, and were not resampled. The verdict does not rest on k̂."
    )
    if not target.exact:
        quality.notes.append("Laplace's bias in the rest was measured by sampling, and removed.")
    if not interpolation.integrals_hold:
        quality.faults.append(f"The method 'laplace' is not accurate for {names}.")
    if not misfit.max() <= _CUBATURE_MISFIT:
        skewed = worst_elements(target.density.layouts, misfit, _CUBATURE_MISFIT)
        quality.faults.append(f"The marginal posterior of {skewed} is not Gaussian enough.")
    if interpolation.error > INTERPOLATION_LIMIT:
        quality.faults.append(f"The interpolation of {names} is not accurate.")


def _judge_tails(target: JointPosterior, drawn: ProjectionDraws) -> list[str]:
    far, limit = scan_axes(target.reading, drawn.values), SD_LIMIT**2 - 1
    if not np.any(far.variance > limit):
        return []
    names = worst_elements(far.layouts, far.variance, limit)
    return [f"The posterior of {names} has mass far beyond the draws, which are much too narrow."]


def _judge_latents(
    target: JointPosterior,
    drawn: ProjectionDraws,
    weights: np.ndarray,
    k: float,
    rng: np.random.Generator,
) -> list[str]:
    """Judge an approximate marginal. Only Laplace's draws have a density to weigh them by."""
    if target.method.approximately_gaussian and k <= K_LIMIT and weights @ weights < 1 / 400:
        whole = JointPosterior(target.reading).density
        u = whole.vector.rows(drawn.values)
        return _compare(whole, u, u, weights)
    if target.is_accurate(drawn.u, rng):
        return []
    names = listing(map(repr, target.latents))
    return [f"The method {target.method.name!r} is not accurate for {names}."]


def _reference(
    target: JointPosterior, projected: Projected, rng: np.random.Generator
) -> Weighted | None:
    """Return an importance sample to check by, where that is likely to work and affordable."""
    if target.size > FEW_COORDINATES or target.cost > budget.FIT_CHECK_DRAW:
        return None
    return importance_sample(target, projected.q, 2000, budget.FIT_CHECK, rng)


def _compare(
    density: LogDensity, u: np.ndarray, reference: np.ndarray, weights: np.ndarray
) -> list[str]:
    """Set the means and sds of the user's variables against those of weighted draws."""
    ours, theirs = density.elements(u), density.elements(reference[weights > 0])
    weights = weights[weights > 0] / weights.sum()
    mean = weights @ theirs
    sd = np.sqrt(weights @ (theirs - mean) ** 2)
    varies = ~(sd <= 1e-12 * abs(mean))
    shift = np.where(varies, abs(ours.mean(axis=0) - mean) / sd, 0)
    ratio = np.where(varies, ours.std(axis=0) / sd, 1)
    # A miss within one standard error of the limit may well be beyond it.
    error = np.sqrt(weights**2 @ (((theirs - mean) / sd) ** 2 - 1) ** 2) / 2
    missed = abs(np.log(ratio)) + np.where(varies, error.clip(max=0.05), 0)
    excess = np.maximum(shift / MEAN_LIMIT, missed / np.log(SD_LIMIT))
    excess = np.nan_to_num(excess, nan=np.inf)
    if excess.max() <= 1:
        return []
    layouts, i = [v.layout for v in density.variables], excess.argmax()
    names, worst = worst_elements(layouts, excess, 1), labels(layouts)[i]
    return [
        f"It misses {names}: the mean of {worst} is off by about "
        f"{shift[i]:.2f} sd, and its sd is about {ratio[i]:.2f} of the posterior's."
    ]
