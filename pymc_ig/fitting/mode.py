"""The mode of a posterior in the sampling coordinates, and Laplace's Gaussian there."""

import numpy as np

from pymc_ig.errors import NotDefinedError, listing
from pymc_ig.fitting.curvature import definite
from pymc_ig.fitting.gaussian import Gaussian, Matrix, diagonal, held
from pymc_ig.fitting.quality import worst
from pymc_ig.fitting.targets import Joint
from pymc_ig.model.evident import evident_latents
from pymc_ig.model.layout import labels

_FEW = 40  # coordinates up to which differences of gradients cost less than building the Hessian
_FAR = 5.0  # posterior sds from the mean, beyond which a mode says nothing about the mass


def _curvature(target: Joint, u: np.ndarray, sd: np.ndarray, by_differences: bool) -> Matrix:
    if not by_differences:
        return held(target.density.curvature(u[None], frozenset()))
    steps = np.diag(1e-3 * sd)
    up, down = np.split(target(np.vstack([u + steps, u - steps]))[1], 2)
    matrix = (down - up) / (2e-3 * sd[:, None])
    return (matrix + matrix.T) / 2


def laplace(target: Joint, draws: np.ndarray) -> Gaussian:
    """Climb by Newton's method from the mean of some draws. Refuse a mode that is not regular."""
    density, mean, sd = target.density, draws.mean(axis=0), draws.std(axis=0)
    some = draws[:: max(1, len(draws) // 16)]
    if kinked := density.kinked(some):
        names = listing(dict.fromkeys(repr(density.posterior.names[i]) for i in sorted(kinked)))
        raise NotDefinedError(
            f"The density of {names} has a corner, where there is no curvature for Laplace's "
            "method. Use log_evidence."
        )
    by_differences = bool(target.latents or target.size <= _FEW or density.rough(some))
    u, q = mean, Gaussian.of(mean, diagonal(np.maximum(sd, 1e-100) ** -2))
    for _ in range(60):
        (logp,), (score,) = target(u[None])
        curvature = _curvature(
            target, u, np.minimum(sd, q.precision.diagonal() ** -0.5), by_differences
        )
        if logp == -np.inf or not np.isfinite(curvature.sum()):
            break
        q = definite(curvature, q)
        step = q.factor.solve(score)
        if step @ score < 1e-9 * (1 + 1e-3 * abs(logp)):
            if q.precision is curvature:
                return Gaussian(u + step, q.precision, q.factor)
            break
        for share in 0.5 ** np.arange(30):
            if target.logp((u + share * step)[None])[0] > logp - 1e-12 * abs(logp):
                break
        u = u + share * step
        if (abs(u - mean) > 4 * _FAR * sd).any():
            break
    raise _no_mode(target, abs(u - mean) / sd)


def require_near(target: Joint, mode: np.ndarray, draws: np.ndarray) -> None:
    """Refuse a mode that lies away from the posterior's mass."""
    distance = abs(mode - draws.mean(axis=0)) / draws.std(axis=0)
    if distance.max() > _FAR:
        raise _no_mode(target, distance)


def _no_mode(target: Joint, distance: np.ndarray) -> NotDefinedError:
    names = worst(labels(target.density.layouts), np.nan_to_num(distance), _FAR)
    latents = [] if target.latents else evident_latents(target.reading)
    return NotDefinedError(
        f"The posterior has no regular mode near its mass: the density peaks at an edge or far "
        f"away in {names}, as in a funnel. "
        + (f"Pass marginalize={latents!r}." if latents else "Use log_evidence.")
    )
