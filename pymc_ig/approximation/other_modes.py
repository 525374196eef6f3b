"""Search for posterior mass that a fit or some draws have missed.

| What is missed              | Where it is sought                     | By                     |
|-----------------------------|----------------------------------------|------------------------|
| a second mode               | e-projections from other starts        | `find_second_mode`     |
| the same, in a study        | the ends of optimisations              | `Modes`                |
| a mode at the opposite sign | draws with some signs flipped          | `require_no_sign_flip` |
| a slab beneath a spike      | along each axis, from a typical draw   | `scan_axes`            |
| the same, in a study        | along each axis, from the mode         | `has_wide_base`        |

A study searches every simulated data set, so its searches are the cheaper ones. Modes that are
exact or near copies of each other are not missed but folded together, in `symmetries.py`.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations, islice
from typing import NamedTuple

import numpy as np

from pymc_ig.approximation.methods.e_projection import EProjection
from pymc_ig.approximation.project import Projector
from pymc_ig.approximation.symmetries import (
    NEGLIGIBLE,
    VALLEY,
    Folded,
    circular_coordinates,
    evenly_spaced,
)
from pymc_ig.approximation.targets import JointPosterior, target_of
from pymc_ig.core import budget
from pymc_ig.core.errors import NotDefinedError, listing
from pymc_ig.core.layout import Layout, blocks, worst_elements
from pymc_ig.engine.batches import Values, thinned
from pymc_ig.model.distributions.components import interchangeable
from pymc_ig.model.reading import Reading, Var
from pymc_ig.numerics.integration.gaussian import Gaussian
from pymc_ig.numerics.integration.target import Target

_APART = 4.0  # sds, beyond which an optimum is another one
_COMPARABLE = 3.0  # a difference of ELBOs that leaves the lower mode a twentieth of the mass
_HOPELESS = 10 * _COMPARABLE  # one that further iterations will not make up
_SCATTERED = 6  # coordinates up to which points thrown at random can find a mode
_MOST_FLIPS = 200  # however cheap the density is
_NEAREST = 12.0  # sds, where the scan of an axis starts: importance sampling covers what is nearer
_RATIO = 2.0  # between its successive distances
_STEPS = 20  # which reach millions of sds
_NO_VARIANCE = -25.0  # the log of a fraction of the variance at which the scan stops


def can_restart(target: JointPosterior) -> bool:
    """Say whether the target is cheap enough to project again from other starts."""
    return target.size * target.cost <= budget.FIT_RESTARTS


def find_second_mode(
    projector: Projector, best: EProjection, centre: np.ndarray
) -> tuple[EProjection, np.ndarray | None]:
    """Project from other starts. Return the best optimum, and how far a comparable one lies.

    The distance is in sds of each element, or None where no such optimum was seen. The mirror
    image of the first about `centre`, the initial point, finds symmetries of sign and label.
    """
    target, rng = projector.target, projector.rng
    if not can_restart(target) or not best.converged:
        return best, None
    mirrored, jittered = 2 * centre - best.q.mean, centre + rng.uniform(-2, 2, len(centre))
    for start in (*_scattered_peaks(target, best.q, centre, rng), mirrored, jittered):
        other = _other_optimum(projector, start, best)
        if other is None:
            continue
        gain, distance = other.elbo - best.elbo, _distance(target, best, other)
        if gain > 0:
            best = other
        if abs(gain) < _COMPARABLE:
            return best, distance
    return best, None


def second_mode_beside(projector: Projector, u: np.ndarray, centre: np.ndarray) -> str:
    """Name the elements in which a comparable or higher mode differs from the draws u, if any."""
    density, near = projector.target.density, next(projector.stages(np.median(u, axis=0)))
    best, distance = find_second_mode(projector, near, centre)
    if distance is not None:
        return worst_elements([v.layout for v in density.variables], distance, 3)
    if best is not near:
        return worst_elements(density.layouts, abs(best.q.mean - near.q.mean) / near.q.sd, 3)
    return ""


def _other_optimum(
    projector: Projector, start: np.ndarray, known: EProjection
) -> EProjection | None:
    """Project from a start. Return None if that does not converge, or leads to the known one."""
    stage = None
    for stage in projector.stages_from(start, most=60):
        if not _distance(projector.target, known, stage).max() > _APART:
            return None
        if not stage.elbo > known.elbo - _HOPELESS:
            break
    return stage if stage and stage.converged else None


def _scattered_peaks(
    target: JointPosterior, q: Gaussian, centre: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Scatter points widely. Return the highest one or two that a valley parts from q."""
    # Any other integral over latents can take very long at wild points.
    if target.size > _SCATTERED or not target.method.exactly_gaussian:
        return np.zeros((0, target.size))
    n = min(2048, budget.FIT_SCATTER // target.cost)
    points = centre + 1.5 * rng.standard_t(2, (n, target.size))
    points = points[(abs(points - q.mean) > _APART * q.sd).any(axis=1)]
    if not len(points):
        return points
    top, logp = target.logp(q.mean[None]), target.logp(points)
    high = np.argsort(-logp)[:32]
    high = high[logp[high] > top - _HOPELESS]
    if not len(high):
        return points[high]
    floor = np.minimum(logp[high], top) - 1
    between = [target.logp(q.mean + t * (points[high] - q.mean)) for t in (0.3, 0.7)]
    return points[high[np.minimum(*between) < floor][:2]]


def _distance(target: JointPosterior, one: EProjection, other: EProjection) -> np.ndarray:
    """Return the gaps in sds, on the user's scale, where angles that differ by 2π coincide."""
    a, b = (target.density.elements(p.q.mean + p.sample.offsets) for p in (one, other))
    gap = abs(a.mean(axis=0) - b.mean(axis=0))
    return np.nan_to_num(gap / (np.maximum(a.std(axis=0), b.std(axis=0)) + 1e-12 * abs(a[0])))


class Modes(NamedTuple):
    """Where optimisations from several starts ended, a row each, and at what log densities."""

    points: np.ndarray
    logp: np.ndarray
    converged: np.ndarray

    @property
    def differ(self) -> bool:
        """Whether they reached more than one mode."""
        modes = self.points[self.converged]
        return bool((abs(modes - modes[:1]) > 0.01 * (1 + abs(modes[:1]))).any())

    @property
    def ranked_logp(self) -> np.ndarray:
        """The log densities, with any that is not finite last."""
        return np.nan_to_num(self.logp, nan=-np.inf, posinf=-np.inf)

    def agree_with(self, q: Gaussian) -> bool:
        """Say whether two or more ended within half an sd of q's mean, and all others far lower."""
        same = q.squared_distance(self.points) < 0.5**2
        far_lower = self.ranked_logp < self.ranked_logp.max() - 20 - len(q.mean)
        return bool(same.sum() >= 2 and (same | far_lower).all())

    def lie_beyond(self, draws: np.ndarray) -> bool:
        """Say whether some mode is outside the draws, and about as high as the first: theirs."""
        points = self.points
        outside = ((points < draws.min(axis=0)) | (points > draws.max(axis=0))).any(axis=1)
        apart = (abs(points - points[0]) > draws.std(axis=0)).any(axis=1)
        high = self.logp > self.logp[0] - 7  # a thousandth of the density
        return bool(self.converged[0] and (self.converged & outside & apart & high).any())


def require_no_sign_flip(folded: Folded, u: np.ndarray) -> None:
    """Refuse a posterior with another mode at the opposite sign, or in swapped variables."""
    names = interchangeable(folded.target.reading)
    if names:
        raise NotDefinedError(
            f"The components with {listing(map(repr, names))} can change places, which makes "
            "modes that the draws may miss. Hold each of their parameters in one vector."
        )
    most = int(np.clip(budget.SIGN_FLIPS // folded.cost, 8, _MOST_FLIPS))
    flips = list(islice(_sign_flips(folded.target, u), most))
    if not flips:
        return
    some = evenly_spaced(u, 3)
    signs = np.ones((len(flips) + 1, 1, folded.size))  # of which the last is no flip at all
    for row, flip in zip(signs, flips, strict=False):
        row[:, np.concatenate(list(flip.values()), axis=None)] = -1

    def scaled_logp(factors: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return folded.logp((factors * rows).reshape(-1, folded.size)).reshape(len(factors), -1)

    at_one_draw = scaled_logp(signs, some[:1])[:, 0]
    alike = np.flatnonzero(at_one_draw >= at_one_draw[-1] - 3 * NEGLIGIBLE)
    if len(alike) == 1:
        return
    ends, halfway = scaled_logp(signs[alike], some), scaled_logp((signs[alike] + 1) / 2, some)
    gains, valleys = np.median([ends - ends[-1], np.minimum(ends, ends[-1]) - halfway], axis=2)
    apart = alike[(gains > -NEGLIGIBLE) & (valleys > VALLEY)]
    if len(apart):
        raise NotDefinedError(
            f"The posterior has another mode at the opposite sign of "
            f"{listing(repr(v.name) for v in flips[apart[0]])}, which the draws miss. Fix the "
            "sign with a positive prior, or use pm.sample_smc."
        )


def _sign_flips(target: JointPosterior, u: np.ndarray) -> Iterator[dict[Var, np.ndarray]]:
    """Yield coordinates whose sign might change: whole variables, then slices of them."""
    density, clear_of_zero = target.density, abs(u.mean(axis=0)) > 2.5 * u.std(axis=0)
    signed = {
        v: np.arange(at.start, at.stop).reshape(v.layout.shape)
        for v, at in zip(density.variables, blocks(density.layouts).values(), strict=True)
        if v.transform is None and clear_of_zero[at].any()
    }
    groups: list[tuple[Var, ...]] = [(v,) for v in signed]
    groups += islice(combinations(signed, 2), 45)  # all pairs of ten variables
    if len(signed) > 2:
        groups.append(tuple(signed))
    yield from ({v: signed[v] for v in group} for group in groups)
    for k in sorted({n for index in signed.values() for n in index.shape if n > 1}):
        axes = [(v, i) for v in signed for i, n in enumerate(v.layout.shape) if n == k]
        for some in [*combinations(axes, 1), *combinations(axes, 2)]:
            yield from ({v: signed[v].take(j, i) for v, i in some} for j in range(k))


class DistantMass(NamedTuple):
    """For each coordinate, what lies far out, as a fraction of the draws' mass and variance.

    `mass` leaves out a tail that falls from the start, which Student's t does reach.
    """

    layouts: Sequence[Layout]
    mass: np.ndarray
    variance: np.ndarray


@np.errstate(all="ignore")
def scan_axes(reading: Reading, draws: Values) -> DistantMass:
    """Integrate outward from a typical draw, along as many axes as is affordable.

    Continuous latents keep their values: far out, their integrals are slow and inexact.
    """
    target = target_of(reading, [])
    size, density = target.size, target.density
    distant = DistantMass(density.layouts, np.zeros(size), np.zeros(size))
    if not (size and target.exact and target.cost <= budget.AXIS_SCAN // 16):
        return distant
    u = density.vector.rows(thinned(draws, max(200, budget.AXIS_SCAN // size)))
    mean, sd = u.mean(axis=0), u.std(axis=0)
    axes = np.flatnonzero(~circular_coordinates(target) & (sd > 0))
    if not len(axes):
        return distant
    axes = axes[:: max(1, len(axes) * target.cost // budget.AXIS_SCAN)]
    spread = density.elements(u[:: max(1, len(u) // 200)]).std(axis=0)
    spread = np.where(spread > 0, spread, np.inf)
    some = evenly_spaced(u, 5)
    logp = target.logp(some)
    median = logp.argsort()[2]
    base, level = some[median], logp[median]
    centre = density.elements(base[None])
    axes, z = np.tile(axes, 2), np.repeat([-_NEAREST, _NEAREST], len(axes))
    first = np.full(len(axes), np.inf)
    for step in range(_STEPS):
        points = _on_axes(base, axes, mean[axes] + z * sd[axes])
        # Each point stands for its step of the grid, and the draws' bulk for about 3 sds.
        log_mass = target.logp(points) - level + np.log(abs(z) * np.log(_RATIO) / 3)
        np.add.at(distant.mass, axes, np.exp(log_mass) * (log_mass > first))
        first = first if step else log_mass
        # A scale's logarithm has a long lower tail, which is all one to the scale itself.
        moved = np.nan_to_num(abs(density.elements(points) - centre) / spread).max(axis=1)
        np.add.at(distant.variance, axes, np.exp(log_mass) * np.minimum(abs(z), moved) ** 2)
        going = log_mass + 2 * np.log(abs(z)) > _NO_VARIANCE
        axes, z, first = axes[going], _RATIO * z[going], first[going]
        if not len(axes):
            break
    return distant


def has_wide_base(target: Target, q: Gaussian, top: float) -> bool:
    """Say whether some axis has mass far from Laplace's Gaussian q, whose mode has logp `top`."""
    distances = np.array([16, 100, 1e3, 1e4, -16, -100, -1e3, -1e4])  # in conditional sds
    axes, z = np.tile(np.arange(target.size), len(distances)), np.repeat(distances, target.size)
    points = _on_axes(q.mean, axes, q.mean[axes] + z * q.precision.diagonal()[axes] ** -0.5)
    return bool((target.logp(points) - top > np.log(0.01 / z**2)).any())


def _on_axes(base: np.ndarray, axes: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return copies of a point, each with one coordinate replaced."""
    points = np.tile(base, (len(axes), 1))
    points[np.arange(len(axes)), axes] = values
    return points
