"""The sparse precision of continuous latents, its derivatives, and the mode."""

import math
from functools import cached_property

import numpy as np

from pymc_ig.core.memory import require_memory
from pymc_ig.engine.batches import Values, count, select
from pymc_ig.latent.conditional import chunks, padded
from pymc_ig.latent.packing import Packing
from pymc_ig.model.cache import per_reading
from pymc_ig.model.density.complete_data import Group, Integrand
from pymc_ig.numerics.linalg.batched_precision import BatchedPrecision, Probes
from pymc_ig.numerics.optimize.line_search import backtrack_batch

_SETTLED = 1e-14  # the gain in log density below which a Newton step is the last
_WORTH_SPLITTING = 2**13  # array elements in a batch, above which its slow members go on alone

Mode = tuple[np.ndarray, BatchedPrecision, np.ndarray]  # z, the precision, the settled units


class LatentPrecision:
    """Minus the Hessian of the log density in a group of its inputs."""

    def __init__(self, integrand: Integrand, group: Group = "continuous") -> None:
        self.integrand, self.group, self.n = integrand, group, integrand.size[group]
        self.probes = Probes(integrand.pattern(group), integrand.size["continuous"])

    def at(self, values: Values, z: np.ndarray) -> Values:
        return {**values, **self.integrand.put(self.group, z)}

    def slope(self, values: Values, z: np.ndarray) -> np.ndarray:
        return padded(self.integrand.gradient(self.group, self.at(values, z)), 2)

    def entries(self, values: Values, z: np.ndarray) -> np.ndarray:
        """Return the entries (batch, entry) at `z`."""
        f, seeds, values = self.integrand, self.probes.seeds(), self.at(values, z)
        products = []
        for part in chunks(len(seeds), f.width * count(values)):
            product = padded(f.second(self.group, seeds[part], self.group, values), 3)
            products.append(np.broadcast_to(product, (len(seeds[part]), *product.shape[1:])))
        return -self.probes.read(np.concatenate(products))

    @np.errstate(all="ignore")
    def gaussian(self, values: Values) -> tuple[np.ndarray, BatchedPrecision]:
        """Return the mean and the precision of a quadratic density."""
        z = np.zeros((1, self.n))
        precision = BatchedPrecision(self.probes, self.entries(values, z))
        z = precision.solve(self.slope(values, z))
        diagonal = precision.entries[:, self.probes.diagonal]
        loss = np.max(diagonal * np.exp(-precision.log_pivots)) * np.max(abs(z) * diagonal**0.5)
        if not loss < 1e3:  # a second step removes the rounding error of the first
            z = z + precision.solve(self.slope(values, z))
        return z, precision

    @cached_property
    def _varying_parameters(self) -> np.ndarray:
        return self.integrand.hessian_parameters(self.group)

    def varying_slots(self, packing: Packing) -> np.ndarray:
        """Return the slots of the parameters on which the entries may depend."""
        return np.unique(packing.slots[self._varying_parameters])

    def _mixed(
        self, values: Values, z: np.ndarray, packing: Packing, which: np.ndarray
    ) -> np.ndarray:
        """Return ∂ slope / ∂ parameter at z (node, batch, row): (slot, node, batch, row)."""
        f = self.integrand
        shape = len(which), len(z), max(count(values), z.shape[1]), self.n
        n_bytes = 40 * math.prod(shape)
        require_memory(n_bytes, "A marginal information matrix", "Use a smaller model.")
        out = np.empty(shape)
        for rows in chunks(len(which), f.width * out.shape[2]):
            seeds = (which[rows, None, None, None] == packing.slots).astype(float)
            for part in chunks(len(z), f.width * out.shape[2] * len(seeds)):
                out[rows, part] = f.second("theta", seeds, self.group, self.at(values, z[part]))
        return out

    @np.errstate(all="ignore")
    def changes(
        self, values: Values, mean: np.ndarray, precision: BatchedPrecision, packing: Packing
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the derivatives of a quadratic's slope at its mean, and of its entries.

        The first has a row for each slot, the second for each of `varying_slots`.
        """
        slopes = self._mixed(values, mean[None], packing, np.arange(packing.k))[:, 0]
        varying = self.varying_slots(packing)
        # The slope is linear, so differences are exact at any step. A long one rounds least.
        step = 1024 * precision.entries[:, self.probes.diagonal] ** -0.5 + abs(mean)
        beside = self._mixed(values, mean + step * self.probes.seeds(), packing, varying)
        products = beside.swapaxes(0, 1) - slopes[varying]
        return slopes, -self.probes.read(products) / step[:, self.probes.cols]

    def steps(self, values: Values, z: np.ndarray) -> np.ndarray:
        """Return a step (batch, parameter) over which the density at `z` changes but little."""
        f, values = self.integrand, self.at(values, z)
        theta, slope = f.take("theta", values), f.gradient("theta", values)
        scale = np.zeros((count(values), f.size["theta"])) + slope**2 / f.size["terms"]
        for i, axis in enumerate(np.eye(f.size["theta"])):
            scale[:, i] += abs(f.second("theta", axis, "theta", values)[..., i])
        with np.errstate(divide="ignore"):
            step = np.where(scale > 0, 1e-3 / np.sqrt(scale), 1e-5 * (abs(theta) + 1e-3))
        return step.clip(max=1e-2 * (1 + abs(theta)))

    @np.errstate(all="ignore")
    def mode(self, values: Values, start: np.ndarray | None, steps: int = 200) -> Mode:
        """Return a mode by Newton's method, a precision there, and the units where both hold."""
        f, units = self.integrand, self.integrand.units
        z = np.zeros((count(values), self.n)) + (0.0 if start is None else np.nan_to_num(start))

        level, reach = self._log_density(values, z), np.ones((len(z), units.n))
        if start is None and not (level > -100 * units.counts("terms")).all():
            # The origin is far off, perhaps beyond an overflow: try the centre of the prior.
            own = {**values, **f.put("terms", f.prior_terms())}
            prior, _ = self._definite(self.entries(own, z))
            centre = np.nan_to_num(prior.solve(self.slope(own, z)))
            better = self._log_density(values, centre) > level
            z = np.where(better[:, units.continuous], centre, z)
            level = self._log_density(values, z)
        stuck = ~np.isfinite(level)
        for done in range(steps):
            slope = np.nan_to_num(self.slope(values, z), posinf=0, neginf=0)
            precision, damped = self._definite(self.entries(values, z))
            step = np.nan_to_num(precision.solve(slope))
            gain = units.sum("continuous", step * slope)
            settled = gain < _SETTLED
            (slow,) = np.nonzero(~(settled | stuck).all(axis=1))
            if not len(slow) or (2 * len(slow) <= len(z) and f.width * len(z) > _WORTH_SPLITTING):
                result = z + step * settled[:, units.continuous], precision, settled & ~damped
                return self._finished(values, result, slow, steps - done) if len(slow) else result
            # Where the curvature had to be made up, the step's length is learnt from success.
            length = np.where(stuck, 0.0, np.where(damped, 2 * reach, 1.0))
            length, new = self._line_search(values, z, level, step, gain, length)
            stuck |= (length == 0) | (length * gain < 1e-6 * _SETTLED)
            stuck |= (length < np.where(damped, 1e-6, 1e-2)) & (new < level + 1e-6)  # at a corner
            z, reach = z + step * length[:, units.continuous], np.where(damped, length, 1.0)
            level = np.where(length > 0, new, level)
        return z, precision, settled & ~damped

    def _log_density(self, values: Values, z: np.ndarray) -> np.ndarray:
        """Return each unit's log density: (batch, unit)."""
        return self.integrand.units.sum("terms", self.integrand.terms(self.at(values, z)))

    def _line_search(
        self,
        values: Values,
        z: np.ndarray,
        level: np.ndarray,
        step: np.ndarray,
        gain: np.ndarray,
        length: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each unit's step length, or 0 if none will do, and its log density there."""
        new, rounding = level.copy(), 1e-11 * (1 + abs(level))

        def rises(length: np.ndarray, trying: np.ndarray) -> np.ndarray:
            moved = z + step * length[:, self.integrand.units.continuous]
            new[trying] = self._log_density(values, moved)[trying]
            return (new - level + rounding)[trying]

        return backtrack_batch(rises, gain, length, sufficient=0.1, shrink=0.25), new

    def _finished(self, values: Values, result: Mode, slow: np.ndarray, steps: int) -> Mode:
        """Go on with the slow members of the batch alone."""
        z, precision, settled = result
        own = {x: v for x, v in values.items() if count({x: v}) > 1}
        z[slow], rest, settled[slow] = self.mode({**values, **select(own, slow)}, z[slow], steps)
        entries = np.array(np.broadcast_to(precision.entries, (len(z), len(self.probes.rows))))
        entries[slow] = rest.entries
        return z, BatchedPrecision(self.probes, entries), settled

    def _definite(self, entries: np.ndarray) -> tuple[BatchedPrecision, np.ndarray]:
        """Factorise, after raising the diagonal of the units that need it, and say which did."""
        probes, units = self.probes, self.integrand.units
        entries = np.nan_to_num(entries, posinf=0, neginf=0)
        size = abs(entries[:, probes.diagonal])
        size, damping = np.where(size > 0, size, 1.0), np.zeros((len(entries), units.n))
        for _ in range(40):
            raised = entries.copy()
            raised[:, probes.diagonal] += size * damping[:, units.continuous]
            precision = BatchedPrecision(probes, raised)
            log_determinants = units.sum("continuous", precision.log_pivots)
            failed = np.broadcast_to(np.isnan(log_determinants), damping.shape)
            if not failed.any():
                break
            damping = np.where(failed, 4 * damping + 0.125, damping)
        return precision, damping > 0


_shared = per_reading(lambda reading, integrand: LatentPrecision(integrand))


def curvature_of(integrand: Integrand) -> LatentPrecision:
    """Return the curvature in the continuous latents, which all methods share."""
    return _shared(integrand.reading, integrand)
