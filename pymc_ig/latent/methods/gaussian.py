"""Latents that are Gaussian given the parameters and the data."""

from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy import linalg

from pymc_ig.core.memory import require_memory
from pymc_ig.engine.batches import Values
from pymc_ig.latent.conditional import Conditional, Moments, Nodes, chunks
from pymc_ig.latent.method import ConditionalSolver, LatentMethod
from pymc_ig.latent.precision import LatentPrecision, curvature_of
from pymc_ig.numerics.linalg.batched_precision import BatchedPrecision


class GaussianConditional(Conditional):
    """N(mean, precision⁻¹).

    The nodes give the exact mean of any quadratic f that has the precision's pattern.
    """

    reach = 1.0  # of the nodes, in standard deviations

    def __init__(
        self,
        curvature: LatentPrecision,
        values: Values,
        mean: np.ndarray,
        precision: BatchedPrecision,
    ) -> None:
        super().__init__(curvature.integrand, values)
        self.curvature, self.precision = curvature, precision
        self.mean = np.broadcast_to(mean, (self.batch, curvature.n))

    def _unit_log_likelihood(self) -> np.ndarray:
        f = self.integrand
        peak = f.units.sum("terms", f.terms(self.curvature.at(self.values, self.mean)))
        return peak + f.units.sum("continuous", np.log(2 * np.pi) - self.precision.log_pivots) / 2

    @cached_property
    def _offsets(self) -> tuple[np.ndarray, np.ndarray]:
        """The nodes less the mean, and their weights, by the rule that has the fewer."""
        d = self.integrand.units.counts("continuous").max()
        return self._on_simplex(d) if d < 4 * self.curvature.probes.n_colours else self._by_colour()

    def _on_simplex(self, d: int) -> tuple[np.ndarray, np.ndarray]:
        """In units of up to d latents, a regular simplex has their mean and their covariance."""
        vertices = linalg.helmert(d + 1).T * np.sqrt(d + 1)
        white = vertices[:, None, self.integrand.units.places("continuous")]
        return self.precision.colour(white), np.full((d + 1, 1, 1), 1 / (d + 1))

    @np.errstate(all="ignore")
    def _by_colour(self) -> tuple[np.ndarray, np.ndarray]:
        """E f = f(mean) + ½ Σ uᵀ ∇²f v over the colours, each a difference of f at four nodes."""
        probes, sd = self.curvature.probes, self.precision.sd
        u, v = probes.partners(self.precision.covariances / sd[:, probes.cols]), sd * probes.seeds()
        offsets = np.concatenate([np.zeros_like(u[:1]), u + v, -u - v, u - v, v - u]) * self.reach
        weights = np.repeat([1.0, -1.0], 2 * len(u)) / (8 * self.reach**2)
        return offsets, np.append(1.0, weights)[:, None, None]

    def nodes(self, copies: int = 1) -> Nodes:
        offsets, weights = self._offsets
        for part in chunks(len(offsets), self.integrand.width * self.batch * copies):
            yield self.integrand.put("continuous", self.mean + offsets[part]), weights[part]

    @cached_property
    def _missing(self) -> np.ndarray:
        packing, unit = self.packing, self.integrand.units.continuous
        slopes, changes = self.curvature.changes(self.values, self.mean, self.precision, packing)
        total = packing.gram(slopes[:, None], self.precision.solve(slopes)[:, None], unit)
        varying = self.curvature.varying_slots(packing)
        if len(varying):
            total += packing.traces(self.precision, changes, varying, unit) / 2
        return total

    def _latents(self, z: np.ndarray) -> dict[str, np.ndarray]:
        return self.integrand.latents(self.curvature.at(self.values, z))

    def moments(self) -> Moments:
        f, mean, sd = self.integrand, self._latents(self.mean), {}
        for v, (start, stop) in zip(f.real, pairwise(f.starts["continuous"]), strict=True):
            spread = self.precision.sd[:, start:stop]
            if v.transform is not None:  # linear, as a zero sum is, or else to first order
                size = (stop - start) * self.curvature.n * self.batch
                require_memory(64 * size, f"The sd of {v.name!r}", "Write it without a transform.")
                rows = np.eye(stop - start, self.curvature.n, start)[:, None]
                step = self.reach * spread.T[..., None]
                moved = self._latents(self.mean + step * rows)[v.name] - mean[v.name]
                slopes = moved.reshape(stop - start, self.batch, -1) / step
                covariance = self.precision.solve(rows)[..., start:stop].swapaxes(0, 1)
                slopes = slopes.swapaxes(0, 1)
                spread = np.sqrt((slopes * (covariance @ slopes)).sum(axis=1))
            sd[v.name] = np.broadcast_to(spread.reshape(-1, *v.layout.shape), mean[v.name].shape)
        return {"mean": mean, "sd": sd}

    def resample(self, n: int, rng: np.random.Generator) -> dict:
        """Return `n` draws in the latents' coordinates."""
        white = rng.standard_normal((n, *self.mean.shape))
        return self.integrand.put("continuous", self.mean + self.precision.colour(white))

    def draw(self, n: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        return self.from_noise(rng.standard_normal((n, *self.mean.shape)))

    def from_noise(self, white: np.ndarray) -> dict[str, np.ndarray]:
        """Return the draws, on the user's scale, that come from this white noise."""
        return self._latents(self.centre + self.precision.colour(white))

    @property
    def centre(self) -> np.ndarray:
        """The latents' expectation. An approximation may put it beside `mean`, its mode."""
        return self.mean


class GaussianSolver(ConditionalSolver):
    """Finds the mean and the precision of a quadratic log density, by one linear solve."""

    def __call__(self, values: Values, near: Conditional | None = None) -> GaussianConditional:
        curvature = curvature_of(self.integrand)
        return GaussianConditional(curvature, values, *curvature.gaussian(values))


GAUSSIAN = LatentMethod(
    name="gaussian",
    wording="exactly, being Gaussian given the rest",
    accuracy="exact",
    applies=lambda f: not f.discrete and f.is_quadratic("continuous"),
    build=GaussianSolver,
    relative_cost=1,
    gaussian_conditional=True,
)
