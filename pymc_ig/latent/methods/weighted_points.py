"""A conditional that is a set of points, weighted within each unit."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from pymc_ig.core.memory import require_memory
from pymc_ig.latent.conditional import Conditional, Moments, Nodes, chunks, weighted
from pymc_ig.latent.methods.tables import States

_FEW = 8  # parameters, up to which the scores' covariance costs little beside their mean


class WeightedPoints(Conditional):
    """The base of quadrature and sampling. `weights` is (node, batch, unit), and sums to 1."""

    weights: np.ndarray
    states: States

    @abstractmethod
    def locate(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the continuous and the discrete latents at some nodes: (node, batch, element)."""

    def remote(self, nodes: np.ndarray) -> np.ndarray:
        """Mark the nodes so far out that a moment to which they add does not exist."""
        return self.weights[nodes] < 1e-100

    def _latents(self, z: np.ndarray, k: np.ndarray) -> dict:
        return self.integrand.put("continuous", z) | self.integrand.put("discrete", k)

    def _passes(self, copies: int = 1) -> Iterator[np.ndarray]:
        (used,) = np.nonzero(~(self.weights.max(axis=(1, 2)) < 1e-18))
        return (used[p] for p in chunks(len(used), self.integrand.width * self.batch * copies))

    def nodes(self, copies: int = 1) -> Nodes:
        for part in self._passes(copies):
            weights = self.weights[part][..., self.integrand.units.terms]
            yield self._latents(*self.locate(part)), weights

    def complete_scores(self, nodes: np.ndarray) -> np.ndarray:
        """Return each unit's complete-data score at some nodes: (slot, node, batch, unit)."""
        out, seeds = np.empty((self.packing.k, *self.weights[nodes].shape)), self.packing.seeds
        values = {**self.values, **self._latents(*self.locate(nodes))}
        for part, slopes in self.along(seeds.tangents, "terms", values):
            for which, sums in seeds.by_unit(part, slopes):
                out[which] = sums
        return out

    @cached_property
    @np.errstate(all="ignore")
    def _score_moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The units' mean scores and the sum of their covariances, merged pass by pass."""
        packing, shape = self.packing, self.weights.shape[1:]
        size = packing.k * math.prod(shape) + self.batch * math.prod(packing.shape)
        require_memory(48 * size, "The scores", "Use less data.")
        mass, mean = np.zeros(shape), np.zeros((packing.k, *shape))
        total = np.zeros((self.batch, *packing.shape))
        for part in self._passes(self._copies):
            weights, scores = self.weights[part], self.complete_scores(part)
            new_mass = weights.sum(axis=0)
            own = weighted(weights, scores).sum(axis=1) / new_mass.clip(1e-300)
            gain = new_mass / (mass + new_mass).clip(1e-300)
            within = weighted(np.sqrt(weights), scores - own[:, None])
            between = weighted(np.sqrt(mass * gain), (own - mean)[:, None])
            total += packing.gram(within, within) + packing.gram(between, between)
            mass, mean = mass + new_mass, mean + gain * (own - mean)
        return mean, total

    @property
    def _copies(self) -> int:
        """The room that a node's scores take, in widths of the integrand."""
        f = self.integrand
        return max(self.packing.seeds.n, self.packing.k * f.units.n // f.width)

    @cached_property
    def packed_scores(self) -> np.ndarray:
        together = self.size <= _FEW or "_score_moments" in vars(self)
        return self._score_moments[0] if together else super().packed_scores

    @cached_property
    def _missing(self) -> np.ndarray:
        return self._score_moments[1]

    def moments(self) -> Moments:
        f, units = self.integrand, self.integrand.latent_units()
        probabilities = np.zeros((self.states.sizes.sum(), self.batch))
        if f.discrete:
            for part in self._passes():
                weights = self.weights[part][..., f.units.discrete]
                probabilities += self.states.histogram(self.locate(part)[1], weights)
        moments = self.states.moments(f, probabilities)
        mean, sd = moments["mean"], moments["sd"]

        def average(name: str, centre: np.ndarray | float, power: int) -> np.ndarray:
            total, size, tail = np.zeros((3, self.batch, *units[name].shape))
            for part in chunks(len(self.weights), f.width * self.batch):
                nodes = np.arange(part.start, part.stop)
                x = f.latents({**self.values, **self._latents(*self.locate(nodes))})[name]
                terms = weighted(self.weights[part][..., units[name]], (x - centre) ** power)
                total, size = total + terms.sum(axis=0), size + abs(terms).sum(axis=0)
                tail += np.where(self.remote(nodes)[..., units[name]], abs(terms), 0).sum(axis=0)
            return np.where(tail <= 1e-4 * size, total, np.inf)

        for v in f.real:
            with np.errstate(all="ignore"):
                mean[v.name] = average(v.name, 0.0, 1)
                sd[v.name] = np.sqrt(average(v.name, mean[v.name], 2))
        return moments

    def resample(self, n: int, rng: np.random.Generator) -> dict:
        """Return `n` nodes, drawn for each unit by its weights."""
        units, total = self.integrand.units, np.cumsum(np.nan_to_num(self.weights), axis=0)
        offsets = np.arange(total[0].size).reshape(total.shape[1:])
        flat = np.moveaxis(total + 2 * offsets, 0, -1).ravel()
        target = rng.random((n, *offsets.shape)) * total[-1] + 2 * offsets
        chosen = (np.searchsorted(flat, target) - offsets * len(total)).clip(0, len(total) - 1)
        out = [np.zeros((n, self.batch, len(unit))) for unit in (units.continuous, units.discrete)]
        for part in chunks(len(total), self.integrand.width * self.batch):
            located = self.locate(np.arange(part.start, part.stop))
            for x, new, unit in zip(out, located, (units.continuous, units.discrete), strict=True):
                at = chosen[..., unit] - part.start
                inside = (at >= 0) & (at < len(new))
                x[inside] = np.take_along_axis(new, at * inside, axis=0)[inside]
        return self._latents(*out)

    def draw(self, n: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        return self.integrand.latents({**self.values, **self.resample(n, rng)})
