"""Laplace's approximation: the Gaussian at a posterior's mode, in the sampling coordinates."""

from dataclasses import replace

import numpy as np

from pymc_ig.approximation.methods.curvature import FEW_FOR_HESSIAN, definite
from pymc_ig.approximation.targets import JointPosterior
from pymc_ig.core.errors import NotDefinedError, listing
from pymc_ig.core.layout import worst_elements
from pymc_ig.model.structure.effects import suggested_latents
from pymc_ig.numerics.integration.gaussian import (
    Gaussian,
    Matrix,
    balanced,
    dense_if_small,
    diagonal,
)
from pymc_ig.numerics.integration.target import Target
from pymc_ig.numerics.optimize.line_search import backtrack

FAR = 5.0  # posterior sds from the mean, beyond which a mode says nothing about the mass


def at_mode(mode: np.ndarray, curvature: Matrix) -> Gaussian | None:
    """Return Laplace's Gaussian, or None where minus the Hessian is not positive definite."""
    try:
        return Gaussian.of(mode, curvature)
    except np.linalg.LinAlgError:
        return None


def corrected_for_skew(target: Target, q: Gaussian, rng: np.random.Generator) -> Gaussian:
    """Move Laplace's Gaussian towards the posterior mean, by a Newton step on the mean score."""
    logp, scores = target(q.mean + q.offsets(balanced(16, target.size, rng)))
    if not np.isfinite(logp).all():
        return q
    return replace(q, mean=q.mean + q.factor.solve(scores.mean(axis=0)))


def _curvature(
    target: JointPosterior, u: np.ndarray, sd: np.ndarray, by_differences: bool
) -> Matrix:
    if not by_differences:
        return dense_if_small(target.density.curvature(u[None], frozenset()))
    steps = np.diag(1e-3 * sd)
    up, down = np.split(target(np.vstack([u + steps, u - steps]))[1], 2)
    matrix = (down - up) / (2e-3 * sd[:, None])
    return (matrix + matrix.T) / 2


def _newton_step(
    target: JointPosterior, u: np.ndarray, logp: float, step: np.ndarray, slope: float
) -> np.ndarray | None:
    """Halve the step until the density does not fall by more than rounding error."""

    def trial(length: float) -> tuple[float, np.ndarray]:
        new = u + length * step
        return target.logp(new[None])[0] - logp + 1e-12 * abs(logp), new

    return backtrack(trial, slope, sufficient=0, shrink=0.5, tries=20)[0]


def newton_from_draws(
    target: JointPosterior, draws: np.ndarray
) -> tuple[Gaussian | None, np.ndarray]:
    """Follow Newton's method from the mean of some draws.

    Return the Gaussian at the mode if that is regular, and how far each coordinate went, in sds.
    """
    mean, sd = draws.mean(axis=0), draws.std(axis=0)
    few = bool(target.latents) or target.size <= FEW_FOR_HESSIAN
    by_differences = few or bool(target.density.nonsmooth(draws[:: max(1, len(draws) // 16)]))
    u, q = mean, Gaussian.of(mean, diagonal(np.maximum(sd, 1e-100) ** -2))
    for _ in range(60):
        (logp,), (score,) = target(u[None])
        scale = np.minimum(sd, q.precision.diagonal() ** -0.5)
        curvature = _curvature(target, u, scale, by_differences)
        if logp == -np.inf or not np.isfinite(curvature.sum()):
            break
        q = definite(curvature, q)
        step = q.factor.solve(score)
        if step @ score < 1e-8 * (1 + 1e-3 * abs(logp)):
            return at_mode(u + step, curvature), abs(u - mean) / sd
        moved = _newton_step(target, u, logp, step, step @ score)
        if moved is None:
            break
        u = moved
        if (abs(u - mean) > 3 * FAR * sd).any():
            break
    return None, np.nan_to_num(abs(u - mean) / sd)


def laplace(target: JointPosterior, draws: np.ndarray) -> Gaussian:
    """Return Laplace's Gaussian. Refuse a mode that is irregular, or away from these draws."""
    density = target.density
    kinked = density.kinked(draws[:: max(1, len(draws) // 16)])
    if kinked:
        names = listing(dict.fromkeys(repr(density.terms[i].name) for i in sorted(kinked)))
        raise NotDefinedError(
            f"The density of {names} has a corner, where there is no curvature for Laplace's "
            "method. Use log_evidence."
        )
    q, distance = newton_from_draws(target, draws)
    if q is not None and distance.max() <= FAR:
        return q
    latents = [] if target.latents else suggested_latents(target.reading)
    raise NotDefinedError(
        "The posterior has no regular mode near its mass: the density peaks at an edge or far "
        f"away in {worst_elements(density.layouts, distance, FAR)}, as in a funnel. "
        + (f"Pass marginalize={latents!r}." if latents else "Use log_evidence.")
    )
