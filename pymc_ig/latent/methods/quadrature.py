"""Small independent blocks of latents, by adaptive Gauss-Hermite quadrature.

Each block's rule is centred at its mode and scaled by the curvature there, once for each state of
its discrete latents. Rules grow until two agree. Past the last Gauss-Hermite rule, and wherever
there is a second mode, come trapezoid rules on a sinh axis, which reach far.
"""

from copy import copy
from functools import cache
from typing import Self

import numpy as np
import scipy

from pymc_ig.core import budget
from pymc_ig.core.errors import listing
from pymc_ig.core.memory import require_memory
from pymc_ig.engine.batches import Values
from pymc_ig.latent.conditional import Conditional, Moments, chunks
from pymc_ig.latent.method import ConditionalSolver, LatentMethod
from pymc_ig.latent.methods.tables import States, strides
from pymc_ig.latent.methods.weighted_points import WeightedPoints
from pymc_ig.latent.precision import curvature_of
from pymc_ig.model.density.complete_data import Integrand
from pymc_ig.model.distributions.transforms import is_angle
from pymc_ig.numerics.integration.rules import Rule, gauss_hermite, sinh_trapezoid

# Nodes along each axis, by the dimension of the largest block: Gauss-Hermite, then trapezoid.
_RULES = {
    1: ((5, 9, 15, 25, 41), (129, 257, 513, 1025, 2049, 4097, 8193, 16385)),
    2: ((5, 7, 11, 17, 25, 37), (81, 129, 193)),
    3: ((5, 7, 9, 13, 19, 27), ()),
    4: ((5, 7, 9, 11, 13), ()),
}
_MOST_STATES = 64  # joint states of a block's discrete latents, each of which needs a rule
_NEGLIGIBLE = 25.0  # below the main mode, in log mass
_AGREED = 1e-6  # between two rules, in every unit's log likelihood


@cache
def _trapezoid(n: int) -> Rule:
    return sinh_trapezoid(n, reach=6.5, scale=2, tail=1.5 / 6**6)


def _has_small_blocks(f: Integrand) -> bool:
    if not f.real or f.units.counts("continuous").max() not in _RULES:
        return False
    states = States(f)
    few = states.shape(f.units.places("discrete")).prod(dtype=float) <= _MOST_STATES
    return bool(few and not (states.open_above | states.open_below).any())


class QuadratureSolver(ConditionalSolver):
    """The blocks of a density, and the joint states of their discrete latents."""

    tolerance = 0.0  # for the mean error over units; 0 asks for `_AGREED`, ∞ for a single rule

    def __init__(self, f: Integrand) -> None:
        super().__init__(f)
        self.curvature, self.states = curvature_of(f), States(f)
        self.dims, self.axis = f.units.counts("continuous"), f.units.places("continuous")
        places = f.units.places("discrete")
        shape, states = self.states.shape(places), self.states
        joint = states.joint(places, np.arange(shape.prod()))
        self.k = states.values(joint)
        # A unit with fewer states than the largest must not count any of them twice.
        own = f.units.sum("discrete", np.minimum(joint, states.sizes - 1) * strides(shape)[places])
        self.repeated = own != np.arange(len(joint))[:, None]

    @property
    def width(self) -> int:
        return self.integrand.width * len(self.k) * 10 ** int(self.dims.max())

    def coarse(self, tolerance: float) -> Self:
        other = copy(self)
        other.tolerance = tolerance
        return other

    def __call__(self, values: Values, near: Conditional | None = None) -> "Quadrature":
        return Quadrature(self, values, near if isinstance(near, Quadrature) else None)


class Quadrature(WeightedPoints):
    """The conditional on the nodes of the last rule. `error` is its change from the one before."""

    lost = 0.0  # the fraction of a unit's mass that may lie where a latent rounds to its edge
    far: float  # the distance to a second mode, in standard deviations; 0 if there is none
    level: int  # the last rule's place in `_RULES`
    modes: np.ndarray  # (discrete state, batch, latent)

    def __init__(self, blocks: QuadratureSolver, values: Values, near: "Quadrature | None") -> None:
        super().__init__(blocks.integrand, values)
        self.blocks, self.states, self._d = blocks, blocks.states, int(blocks.dims.max())
        smooth = self._adapt(near if near and near.batch in (1, self.batch) else None)
        hermite, trapezoid = _RULES[self._d]
        ladder = [gauss_hermite(n) for n in hermite] + [_trapezoid(n) for n in trapezoid]
        self.error, before = np.inf, None
        if blocks.tolerance == np.inf:
            self.far, self.level, self._mass = 0.0, 0, self._integrate(*ladder[0])
            return
        self.far = 0.0 if near and not near.far else self._second_mode()
        first = max(near.level - 1, 0) if near else 0
        if trapezoid and (self.far or not smooth):
            # The spacing at a distance x is about 13 x / n.
            first = max(first, len(hermite) + sum(n < 8 * self.far for n in trapezoid[:-2]))
        for level in range(min(first, len(ladder) - 2), len(ladder)):
            size = len(ladder[level][0]) ** self._d * blocks.repeated.size * self.batch
            if size > budget.QUADRATURE_WEIGHTS and before is not None:
                break
            self.level, self._mass = level, self._integrate(*ladder[level])
            if before is not None:
                live = np.isfinite(self._mass) | np.isfinite(before)
                gaps = np.append(abs(self._mass[live] - before[live]), 0)
                self.error, loose = float(gaps.max()), blocks.tolerance
                if self.error < _AGREED or (gaps.mean() < loose and self.error < 25 * loose):
                    break
            before = self._mass
        self.error = max(self.error, self.lost)
        if self.far and not trapezoid:
            self.error = np.inf

    @property
    def width(self) -> int:
        return self.integrand.width * len(self.weights)

    @property
    def obstacle(self) -> str:
        f = self.integrand
        names = listing(repr(v.name) for v in f.real + f.discrete)
        if self.far and any(is_angle(v) for v in f.real):
            return (
                f"{names}: an angle's coordinate goes round for ever, and so would the integral. "
                "Give it default_transform=pm.distributions.transforms.Interval(-np.pi, np.pi)."
            )
        if self.lost >= self.error:
            return (
                f"Given the data, {names} has mass so near the edge of its range that it rounds "
                "onto it. Write the latent on a log or logit scale, or choose another point."
            )
        if not self.far or self._d >= 3:
            return ""
        return (
            f"Given the data, {names} has modes too narrow and far apart to integrate over. Make "
            "the choice between them a discrete latent, and marginalise that too."
        )

    def _adapt(self, near: "Quadrature | None") -> bool:
        """Find the modes and scales, and say whether all that matter were found."""
        f, blocks, parts = self.integrand, self.blocks, []
        white = (blocks.axis == np.arange(self._d)[:, None, None]).astype(float)
        for s, k in enumerate(blocks.k):
            values = {**self.values, **f.put("discrete", k)}
            start = near.modes[s] if near else None
            mode, precision, settled = blocks.curvature.mode(values, start)
            possible = np.isfinite(f.units.sum("terms", f.terms(blocks.curvature.at(values, mode))))
            columns = np.broadcast_to(precision.colour(white), (self._d, *mode.shape))
            volume = -f.units.sum("continuous", precision.log_pivots) / 2
            volume = np.broadcast_to(volume, settled.shape)
            volume = np.where(blocks.repeated[s], -np.inf, volume)
            parts.append((mode, columns, volume, settled | ~possible))
        self.modes, self._columns, self._volume, settled = map(np.array, zip(*parts, strict=True))
        return bool(settled.all())

    def locate(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        state, node = np.divmod(nodes, len(self._grid))
        z = self.modes[state]
        for axis in range(self._d):
            z += self._grid[node, axis, None, None] * self._columns[state, axis]
        return z, self.blocks.k[state, None]

    def _log_densities(self, grid: np.ndarray) -> np.ndarray:
        """Move to these standard nodes, and return the log density (state, node, batch, unit)."""
        f, self._grid = self.integrand, grid
        out = np.empty((len(self.modes) * len(grid), self.batch, f.units.n))
        for part in chunks(len(out), f.width * self.batch):
            latents = self._latents(*self.locate(np.arange(part.start, part.stop)))
            out[part] = f.units.sum("terms", f.terms({**self.values, **latents}))
        out = np.where(out < np.inf, out, -np.inf)
        return out.reshape(len(self.modes), len(grid), *out.shape[1:])

    def _second_mode(self) -> float:
        """Return how far out, along an axis, the density last rises again; 0 if it never does.

        Rises count only if one of them leads to a mode with some mass.
        """
        distance, far, matters = np.append(0, 1.5 ** np.arange(-1, 18)), 0.0, False
        for direction in np.vstack([np.eye(self._d), -np.eye(self._d)]):
            logp = self._log_densities(distance[:, None] * direction)
            self.lost = max(self.lost, self._beyond_rounding(logp, distance))
            with np.errstate(invalid="ignore"):
                rises = np.diff(logp, axis=1) > 1e-6 * (1 + abs(logp[:, :-1]))
            far = max(far, distance[1:][rises.any(axis=(0, 2, 3))].max(initial=0))
            peaks = rises & np.diff(rises, axis=1, append=False)
            for s in np.flatnonzero(peaks.any(axis=(1, 2, 3))).tolist():
                matters = matters or self._has_mass(s, logp[s], peaks[s])
        return max(far * matters, self._mirrored())

    def _beyond_rounding(self, logp: np.ndarray, distance: np.ndarray) -> float:
        """Return about what fraction of the mass is cut off on one axis, far out in a transform."""
        f = self.integrand
        sizes = np.diff(f.starts["continuous"])
        moved = np.repeat([v.transform is not None for v in f.real], sizes)
        ends = np.isinf(logp[:, 1:]) & np.isfinite(logp[:, :-1])
        if not (moved.any() and ends.any()):
            return 0.0
        z = self.locate(np.arange(len(logp) * len(distance)))[0]
        far_out = f.units.sum("continuous", 1.0 * (moved & (abs(z) > 30))).reshape(logp.shape)
        ends &= far_out[:, 1:] > 0
        with np.errstate(all="ignore"):
            fraction = np.exp(logp - logp[:, :1].max(axis=0)) * (1 + distance[:, None, None])
        return float(fraction[:, :-1][ends].max(initial=0)) / 4

    def _mirrored(self) -> float:
        """Return how far off a mode's mirror image is, if it has mass and a valley lies between.

        Products of latents give such a pair, along no axis.
        """
        f, far = self.integrand, 0.0
        for mode, columns, k in zip(self.modes, self._columns, self.blocks.k, strict=True):
            line = self._latents(np.array([1.0, 0, -1])[:, None, None] * mode, k)
            top, middle, image = f.units.sum("terms", f.terms({**self.values, **line}))
            second = (image > middle + 1e-6 * (1 + abs(top))) & (image > top - _NEGLIGIBLE)
            with np.errstate(all="ignore"):
                distance = 2 * abs(mode) / np.linalg.norm(columns, axis=0)
            far = max(far, distance[second[:, f.units.continuous]].max(initial=0))
        return far

    def _has_mass(self, state: int, logp: np.ndarray, peaks: np.ndarray) -> bool:
        """Climb from the peaks (node, batch, unit) along one axis, and weigh what is found."""
        f, curvature, rising = self.integrand, self.blocks.curvature, peaks.any(axis=0)
        floor = logp[0] - _NEGLIGIBLE
        if peaks.sum(axis=0).max() > 1 or (peaks & (logp[1:] > floor)).any():
            return True
        z = self.locate(state * len(self._grid) + np.arange(len(self._grid)))[0]
        peak = (1 + peaks.argmax(axis=0)) * rising
        start = np.take_along_axis(z, peak[None, :, f.units.continuous], axis=0)[0]
        values = {**self.values, **f.put("discrete", self.blocks.k[state])}
        mode, precision, settled = curvature.mode(values, start, steps=30)
        new_logp = f.units.sum("terms", f.terms(curvature.at(values, mode)))
        wider = -f.units.sum("continuous", precision.log_pivots) / 2 - self._volume[state]
        apart = f.units.sum("continuous", 1.0 * (abs(mode - z[0]) > 0.01 * precision.sd)) > 0
        return bool((rising & ~(settled & (~apart | (new_logp + wider < floor)))).any())

    def _integrate(self, x: np.ndarray, log_w: np.ndarray) -> np.ndarray:
        """Set the weights of this rule's tensor product, and return each unit's log integral."""
        size = len(x) ** self._d * self.blocks.repeated.size * self.batch
        require_memory(32 * size, "Quadrature", "Use fewer groups, or method='laplace'.")
        index = np.indices((len(x),) * self._d).reshape(self._d, -1).T
        spare = scipy.special.log_softmax(log_w - x**2 / 2)  # for the axes that a block lacks
        by_dim = [
            log_w[index[:, :d]].sum(1) + spare[index[:, d:]].sum(1) for d in range(self._d + 1)
        ]
        weights = self._log_densities(x[index])
        weights += np.transpose(by_dim)[:, None, self.blocks.dims]
        weights += self._volume[:, None]
        weights = weights.reshape(-1, *weights.shape[2:])
        with np.errstate(all="ignore"):
            top = np.maximum(weights.max(axis=0), -1e300)
            total = np.exp(np.subtract(weights, top, out=weights), out=weights).sum(axis=0)
            self.weights = np.divide(weights, np.maximum(total, 1), out=weights)
            return top + np.log(total)

    def _unit_log_likelihood(self) -> np.ndarray:
        return self._mass

    def remote(self, nodes: np.ndarray) -> np.ndarray:
        beyond = abs(self._grid[nodes % len(self._grid)]).max(axis=1) > 1e7
        return super().remote(nodes) | beyond[:, None, None]

    def moments(self) -> Moments:
        """Use a far-reaching rule where a transform can put a moment far out in the tail."""
        if all(v.transform is None for v in self.integrand.real):
            return super().moments()
        hermite, trapezoid = _RULES[self._d]
        finer = copy(self)
        if self.level < len(hermite):
            rule = _trapezoid(trapezoid[2 - self._d]) if trapezoid else gauss_hermite(hermite[-1])
            finer._integrate(*rule)
        return WeightedPoints.moments(finer)

    def draw(self, n: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Draw nodes, and move them off the grid by Metropolis steps."""
        f, units = self.integrand, self.integrand.units
        values = {**self.values, **self.resample(n, rng)}
        z = f.take("continuous", values)
        logp = units.sum("terms", f.terms(values))
        spread = np.sqrt((self._columns**2).sum(axis=1)).mean(axis=0)
        for scale in np.tile([1.5, 0.5, 0.2], 10):
            new = z + scale * spread * rng.standard_normal(z.shape)
            new_logp = units.sum("terms", f.terms(values | f.put("continuous", new)))
            accept = new_logp > logp - rng.exponential(size=logp.shape)
            z = np.where(accept[..., units.continuous], new, z)
            logp = np.where(accept, new_logp, logp)
        return f.latents(values | f.put("continuous", z))


QUADRATURE = LatentMethod(
    name="quadrature",
    wording="by adaptive quadrature",
    accuracy="refined",
    applies=_has_small_blocks,
    build=QuadratureSolver,
    relative_cost=16,
    searches_mode=True,
)
