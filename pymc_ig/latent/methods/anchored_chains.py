"""Marginal scores of simulated data, by short chains that start at the latents behind the data.

Those latents are a draw of the conditional, and so is every later state, however the chains mix.
A chain's score is therefore unbiased. Two chains are independent given their start, so the mean of
their product is at least the squared marginal score, and falls to it as they forget the start.
"""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from pymc_ig.engine.batches import Values, count, select
from pymc_ig.latent.conditional import padded
from pymc_ig.latent.methods.sampling import BaseMotion, Sampled, Sampler
from pymc_ig.latent.methods.tables import States
from pymc_ig.latent.methods.weighted_points import WeightedPoints
from pymc_ig.latent.precision import LatentPrecision
from pymc_ig.numerics.linalg.batched_precision import BatchedPrecision

_NEWTON_STEPS = (1, 1, 1, 1, 2, 4, 8, 16, 64)  # between looks at which members have arrived
_ARRIVED = 0.1  # a squared step, in standard deviations
_FOLDING = 3.0  # the fastest change of the base's log width that is followed near a fold
_STEP = 2e-5  # in a parameter, relative to its scale


@dataclass(frozen=True)
class AnchoredSampler(Sampler):
    """A sampler whose first two chains start at given latents. Others start afresh, as a check."""

    chains: int = 2
    length: int = 1
    smooth: bool = True  # whether the density has no kink or jump in the latents

    @property
    def width(self) -> int:
        f, entries = self.integrand, len(self.curvature.probes.rows) if self.curvature else 0
        scores = f.size["theta"] * max(f.units.n, f.size["continuous"], entries) // 2
        return max(2 * self.chains * f.width, f.whole_width, scores)

    @property
    def work(self) -> int:
        """About how many array elements pass through the density for one batch member."""
        f, colours = self.integrand, self.curvature.probes.n_colours if self.curvature else 0
        return f.width * ((5 + f.size["theta"]) * (colours + 2) + 30 * self.length)

    def run(self, values: Values, scales: np.ndarray) -> "Anchored":
        """`values` holds the latents too. `scales` (batch, parameter) are the parameters' own."""
        return Anchored(self, values, scales)


class Anchored(Sampled):
    """The last draws of the chains. The base and the step sizes never see the start."""

    sampler: AnchoredSampler

    def __init__(self, sampler: AnchoredSampler, values: Values, scales: np.ndarray) -> None:
        f = sampler.integrand
        theta = f.take("theta", values)
        self._steps = (theta + np.maximum(_STEP * scales, 4 * np.spacing(abs(theta)))) - theta
        z, k = (f.take(group, values) for group in ("continuous", "discrete"))
        latents = {*f.groups["continuous"], *f.groups["discrete"]}
        values = {x: value for x, value in values.items() if x not in latents}
        WeightedPoints.__init__(self, f, values)
        self.sampler, self.states = sampler, _around(States(f), k)
        self._rng, self._base = np.random.default_rng(sampler.seed), None
        if sampler.curvature:
            middle = self.states.low + self.states.sizes // 2
            self._base_values = {**values, **f.put("discrete", middle)}
            mode, precision, self._settled = _near_mode(sampler.curvature, self._base_values)
            self._base = mode, precision
        self._chains = chains = self._new_chains()
        chains.step *= np.minimum(20 / f.units.counts("continuous").clip(1), 1) ** 0.25
        for i in range(2 * sampler.length - 2 + 2 * (sampler.chains > 2)):
            chains.sweep(1.0, tune=(sampler.length > 1) * 2 / (2 + i) ** 0.6)
        self._anchor(z, k)
        kept = []
        for _ in range(2 * sampler.length):
            chains.sweep(1.0)
            kept.append((chains.white, chains.k.astype(np.int32)))
        self._white, self._k = map(np.concatenate, zip(*kept[sampler.length :], strict=True))
        self.weights = np.broadcast_to(1 / len(self._k), (len(self._k), self.batch, f.units.n))

    def _anchor(self, z: np.ndarray, k: np.ndarray) -> None:
        """Move the first two chains to z and k, except where z has rounded onto an edge."""
        chains = self._chains
        chains.k[:2], move = k, np.zeros_like(chains.white[:2])
        if self._base:
            mode, precision = self._base
            white = precision.whiten(precision.times((z - mode)[None]))
            move = np.where(np.isfinite(white), white - chains.white[:2], 0)
        chains.shift(move)

    @cached_property
    def _motion(self) -> list[BaseMotion]:
        """As in `Sampled`, from a base that is only near the mode."""
        f, curvature = self.integrand, self.sampler.curvature
        if not (curvature and self._base and self.sampler.smooth) or f.discrete:
            return []
        centre, precision = self._base
        theta, there, motions = f.take("theta", self.values), curvature.at(self.values, centre), []
        limit = np.where(self._near_fold(), _FOLDING * _STEP, 0.1)[:, f.units.continuous]
        for axis, step in zip(np.eye(self.size), self._steps.T[..., None], strict=True):
            values = {**self.values, **f.put("theta", theta + step * axis)}
            # A difference of slopes would drown the weak directions in the strong ones' curvature.
            mixed = padded(f.second("theta", axis, "continuous", there), 2)
            moved = centre + step * precision.solve(mixed)
            motions.append(self._base_motion(values, moved, step, limit))
        return motions

    def _near_fold(self) -> np.ndarray:
        """Mark the units whose mode is about to vanish: the base is too wide, and moves wildly."""
        assert self._base and self.sampler.curvature
        f, (centre, precision) = self.integrand, self._base
        step = precision.colour(self._rng.choice([-1.0, 1.0], (1, *centre.shape)))
        z = centre + np.array([0, 1, -1])[:, None, None] * step
        top, *sides = f.units.sum("terms", f.terms(self.sampler.curvature.at(self.values, z)))
        fall = top - np.maximum(*sides)  # half the dimension, for a Gaussian
        return (fall < 0) | (fall > f.units.counts("continuous"))


def _near_mode(
    curvature: LatentPrecision, values: Values
) -> tuple[np.ndarray, BatchedPrecision, np.ndarray]:
    """Return a point near the mode, the precision there, and the units where that is its own.

    Any base is valid, so the search is short, and each member leaves it once it has arrived.
    """
    z, left = curvature.mode(values, None, 1)[0], np.arange(count(values))
    for steps in _NEWTON_STEPS:
        new, precision, _ = curvature.mode(select(values, left), z[left], steps)
        moves = (new - z[left]) ** 2 * precision.entries[:, curvature.probes.diagonal]
        z[left] = new
        left = left[moves.max(axis=1) > _ARRIVED]
        if not len(left):
            break
    precision, damped = curvature._definite(curvature.entries(values, z))
    return z, precision, ~damped


def _around(states: States, k: np.ndarray) -> States:
    """Widen the windows of unbounded latents until these values lie well inside."""
    far, empty = 2 * np.atleast_2d(k)[None], np.zeros(len(states.sizes), bool)
    while True:
        wider = states.widened(partial(states.histogram, far, np.ones(())), empty)
        if wider is None:
            return states
        states = wider
