"""Decide whether a fit is good, and say why not.

k̂ alone cannot: it is noisy, passes fits that are too narrow, and fails all fits in high
dimension. So a doubtful fit is set against importance sampling wherever that works.
"""

from typing import NamedTuple

import numpy as np

from pymc_ig.approximation.draws import ProjectionDraws
from pymc_ig.approximation.other_modes import beyond
from pymc_ig.approximation.project import Projected
from pymc_ig.approximation.targets import JointPosterior
from pymc_ig.core.errors import listing
from pymc_ig.core.layout import labels
from pymc_ig.core.notes import Code, Note
from pymc_ig.model.density.flat import Density
from pymc_ig.numerics.integration.importance import (
    FEW_COORDINATES,
    K_LIMIT,
    Weighted,
    importance_sample,
    smooth,
)

MEAN_LIMIT, SD_LIMIT = 0.25, 1.25  # in posterior sds; as a ratio either way
_CLEAN_MISFIT = 0.1
_CHECKED_COST = 2**18


class Quality(NamedTuple):
    """`faults` make a fit poor, and `notes` only qualify it."""

    k: float
    faults: list[str]
    notes: list[str]


def judge(
    target: JointPosterior,
    found: Projected | None,
    drawn: ProjectionDraws,
    rng: np.random.Generator,
) -> Quality:
    """Measure the fit. `found` is None where there was nothing to project."""
    weights, k = smooth(drawn.log_p - drawn.log_q)
    quality = Quality(k, [], list(target.notes))
    if drawn.outside:
        quality.notes.append(f"The Gaussian was cut to the support, less {drawn.outside:.1%}.")
    if found is not None and found.rival is not None:
        names = worst(labels([v.layout for v in target.density.variables]), found.rival, 3)
        text = f"The posterior has a second mode, which differs in {names}."
        quality.faults.append(Note(text, Code.SECOND_MODE))
    elif found is not None and not found.converged:
        quality.faults.append(_unconverged(target, found))
    elif found is not None and drawn.weighted is None:
        _judge_gaussian(target, found, drawn, weights, quality, rng)
    if not (target.exact or quality.faults):
        quality.faults.extend(_judge_latents(target, drawn, weights, k, rng))
    if found is not None and found.draws is None and not quality.faults:
        quality.faults.extend(_judge_tails(target, drawn))
    if drawn.weighted is None:
        return quality
    quality.notes.append(
        f"The draws were resampled, with an effective sample size of {drawn.weighted.ess:,.0f}."
    )
    return quality._replace(k=drawn.weighted.k if target.exact else max(k, drawn.weighted.k))


def worst(names: list[str], sizes: np.ndarray, limit: float) -> str:
    order = np.argsort(-sizes)
    return listing((names[i] for i in order[: max(1, (sizes > limit).sum())]), most=4)


def _unconverged(target: JointPosterior, found: Projected) -> str:
    if found.method == "ep":
        return "Expectation propagation did not converge."
    if found.weighted is not None:
        return (
            f"Importance sampling failed: k̂ is {found.weighted.k:.2f}, and the effective sample "
            f"size {found.weighted.ess:,.0f}."
        )
    assert found.start is not None
    names, sd = labels(target.density.layouts), found.q.sd
    if sd.max() > 1e8 * (1 + np.median(abs(found.q.mean))):
        return f"The spread of {worst(names, sd, 1e8)} grew without limit: is the posterior proper?"
    return (
        f"It did not converge: {worst(names, found.start.moving, 0.1)} kept moving. The "
        "posterior may be improper, or have a jump or a wall."
    )


def _judge_gaussian(
    target: JointPosterior,
    found: Projected,
    drawn: ProjectionDraws,
    weights: np.ndarray,
    quality: Quality,
    rng: np.random.Generator,
) -> None:
    k, faults, notes = quality
    misfit = np.zeros(target.size) if found.start is None else found.start.misfit
    if found.draws is not None:
        faults.extend(_compare(target.density, drawn.u, found.draws, np.ones(len(found.draws))))
        return
    evenness = 1 / (weights @ weights) / len(weights)
    if evenness > (0.7 if k <= K_LIMIT else 0.9) and misfit.max() < _CLEAN_MISFIT:
        if evenness < 0.97:  # a jump in the density shows in no score
            faults.extend(_compare(target.density, drawn.u, drawn.u, weights))
        if k > K_LIMIT:
            notes.append(f"k̂ is {k:.2f}, but the importance weights are nearly equal.")
        return
    reference = found.weighted or _reference(target, found, rng)
    if reference is not None and reference.reliable:
        faults.extend(_compare(target.density, drawn.u, reference.u, reference.weights))
        if k > K_LIMIT and not faults:
            notes.append(f"k̂ is {k:.2f}, but importance sampling confirms the means and sds.")
    elif found.method == "ep" and found.concave:
        notes.append("Expectation propagation is approximate, and was not checked by sampling.")
    elif misfit.max() > (limit := 1 - SD_LIMIT**-2):
        names = worst(labels(target.density.layouts), misfit, limit)
        faults.append(f"The draws of {names} are probably much too narrow (k̂ is {k:.2f}).")
    elif not k <= K_LIMIT:
        faults.append(
            f"k̂ is {k:.2f}, so the joint distribution is not to be trusted, though a first-order "
            f"check puts each sd within {(1 - misfit.max()) ** -0.5 - 1:.0%}."
        )
    elif reference is not None and target.size <= 10:
        faults.append(f"The posterior has far heavier tails (k̂ is {reference.k:.2f}).")


def _judge_tails(target: JointPosterior, drawn: ProjectionDraws) -> list[str]:
    far, limit = beyond(target.reading, drawn.values), SD_LIMIT**2 - 1
    if not np.any(far.variance > limit):
        return []
    names = worst(labels(far.layouts), far.variance, limit)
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
        u = whole.flatten(drawn.values)
        return _compare(whole, u, u, weights)
    if target.is_accurate(drawn.u, rng):
        return []
    names = listing(map(repr, target.latents))
    return [f"The method {target.method.name!r} is not accurate for {names}."]


def _reference(
    target: JointPosterior, found: Projected, rng: np.random.Generator
) -> Weighted | None:
    if target.size > FEW_COORDINATES or target.cost > _CHECKED_COST:
        return None
    return importance_sample(target, found.q, 2000, 2**22, rng)


def _compare(
    density: Density, u: np.ndarray, reference: np.ndarray, weights: np.ndarray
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
    names, i = labels([v.layout for v in density.variables]), excess.argmax()
    return [
        f"It misses {worst(names, excess, 1)}: the mean of {names[i]} is off by about "
        f"{shift[i]:.2f} sd, and its sd is about {ratio[i]:.2f} of the posterior's."
    ]
