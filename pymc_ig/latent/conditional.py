"""The distribution of the latents given everything else, and what follows from it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from pymc_ig.core.memory import require_memory
from pymc_ig.engine.batches import Values, count
from pymc_ig.latent.packing import Packing, packing_of, whole_of
from pymc_ig.model.density.complete_data import Group, Integrand
from pymc_ig.numerics.passes import passes

Nodes = Iterator[tuple[Values, np.ndarray]]
Moments = dict[str, dict[str, np.ndarray]]


def chunks(n: int, width: int) -> Iterator[slice]:
    """Split `n` evaluations, each `width` elements wide, into passes."""
    return passes(n, width // 2)


class Conditional(ABC):
    """p(latents | parameters, data) for a batch. See `pymc_ig.latent` for the interface.

    A method gives nodes with a weight for each term, such that the weighted sum of the terms, or of
    any of their derivatives in the parameters, is its expectation. It also gives either
    `missing_information`, or `_missing`, which is that in any `packing`.
    """

    error = 0.0  # what an iteration or a rule has left unsettled, in a unit's log likelihood

    def __init__(self, integrand: Integrand, values: Values) -> None:
        self.integrand, self.values = integrand, values
        self.batch, self.size = count(values), integrand.size["theta"]

    @property
    def width(self) -> int:
        """The array elements that one batch member took, if more than its solver foresaw."""
        return 0

    @property
    def obstacle(self) -> str:
        """Why sampling would do no better, where `error` is large and that is known."""
        return ""

    @abstractmethod
    def _unit_log_likelihood(self) -> np.ndarray: ...

    @abstractmethod
    def nodes(self, copies: int = 1) -> Nodes:
        """Yield latents (node, batch, ...) and weights (node, batch, term), in passes.

        A pass leaves room for `copies` derivatives. Axes of length one broadcast.
        """

    @cached_property
    def packing(self) -> Packing:
        """How the `packed` scores and matrices are stored."""
        return (whole_of if self._is_whole else packing_of)(self.integrand)

    @property
    def _is_whole(self) -> bool:
        """Whether the method gives `missing_information` itself, which is dense."""
        return type(self).missing_information is not Conditional.missing_information

    @cached_property
    def _missing(self) -> np.ndarray:
        raise NotImplementedError

    @property
    def missing_information(self) -> np.ndarray:
        """The conditional covariance of the complete-data score."""
        return self.packing.dense(self._missing)

    @property
    def packed_missing(self) -> np.ndarray:
        return self.missing_information if self._is_whole else self._missing

    @abstractmethod
    def moments(self) -> Moments:
        """Return the latents' marginals: for each statistic, an array by name."""

    @abstractmethod
    def draw(self, n: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Return joint draws (draw, batch, ...) on the user's scale, by name."""

    def resample(self, n: int, rng: np.random.Generator) -> dict:
        """Return draws as values of the integrand's inputs. Only continuous latents need it."""
        raise NotImplementedError

    @cached_property
    def unit_log_likelihood(self) -> np.ndarray:
        """log p(data | parameters) of each unit; −inf where a parameter is out of range."""
        with np.errstate(all="ignore"):
            logp = np.fmax(self._unit_log_likelihood(), -np.inf)
        allowed = np.broadcast_to(self.integrand.allowed(self.values), self.batch)
        return np.where(allowed[:, None], logp, -np.inf)

    @property
    def possible(self) -> np.ndarray:
        """Mark the units whose data have a density."""
        return np.isfinite(self.unit_log_likelihood)

    @property
    def log_likelihood(self) -> np.ndarray:
        return self.unit_log_likelihood.sum(axis=-1)

    @property
    def log_likelihood_mcse(self) -> np.ndarray:
        return np.zeros(self.batch)

    @cached_property
    def score(self) -> np.ndarray:
        """Fisher's identity: the expected gradient of the complete-data log density."""
        return self.expected_gradient(self.values)

    @property
    def score_mcse(self) -> np.ndarray:
        return np.zeros((self.batch, self.size))

    @cached_property
    @np.errstate(all="ignore")
    def packed_scores(self) -> np.ndarray:
        """The units' scores (slot, batch, unit)."""
        shape, seeds = (self.packing.k, self.batch, self.integrand.units.n), self.packing.seeds
        require_memory(24 * math.prod(shape), "The scores", "Use less data.")
        total = np.zeros(shape)
        for latents, weights in self.nodes(seeds.n):
            for part, slopes in self.along(seeds.tangents, "terms", {**self.values, **latents}):
                for which, sums in seeds.by_unit(part, weighted(weights, slopes).sum(axis=1)):
                    total[which] += sums
        return total

    @property
    def unit_scores(self) -> np.ndarray:
        return self.packing.spread(self.packed_scores)

    @property
    def unit_score_batches(self) -> np.ndarray:
        """Each chain's estimate of the units' scores; none unless they are sampled."""
        return np.zeros((0, self.batch, self.integrand.units.n, self.size))

    @property
    def packed_squares(self) -> np.ndarray:
        scores = self.packed_scores[:, None]
        return self.packing.gram(scores, scores)

    @property
    def squared_scores(self) -> np.ndarray:
        """The sum over units of the scores' outer products."""
        return self.packing.dense(self.packed_squares)

    @property
    def information_batches(self) -> np.ndarray:
        """Each chain's estimate of the observed information; none unless it is sampled."""
        return np.zeros((0, self.batch, self.size, self.size))

    @cached_property
    def packed_complete(self) -> np.ndarray:
        return -self.packed_hessian(self.values)

    @property
    def complete_information(self) -> np.ndarray:
        return self.packing.dense(self.packed_complete)

    @property
    def packed_observed(self) -> np.ndarray:
        """Louis' identity."""
        return self.packed_complete - self.packed_missing

    @property
    def observed_information(self) -> np.ndarray:
        return self.packing.dense(self.packed_observed)

    def expected_log_density(self, other: Values) -> np.ndarray:
        """Return E[log p(latents, data | other parameters)], which em's M-step maximises."""
        f, other, total = self.integrand, {**self.values, **other}, np.zeros(self.batch)
        with np.errstate(all="ignore"):
            for latents, weights in self.nodes():
                total = total + weighted(weights, f.terms({**other, **latents})).sum(axis=(0, 2))
        return np.where(f.allowed(other) & np.isfinite(total), total, -np.inf)

    @np.errstate(all="ignore")
    def expected_gradient(self, other: Values) -> np.ndarray:
        """Return the gradient of `expected_log_density`."""
        f, total = self.integrand, np.zeros((self.batch, self.size))
        if not self.size:
            return total
        for latents, weights in self.nodes():
            values = {**self.values, **other, **latents}
            if f.forward:
                slopes = f.second("theta", np.eye(self.size)[:, None, None], "terms", values)
                total = total + weighted(weights, padded(slopes, 4)).sum(axis=(1, 3)).T
            else:
                gradient = f.gradient("theta", values | f.put("terms", weights))
                total = total + padded(gradient, 3).sum(axis=0)
        return total

    def expected_hessian(self, other: Values) -> np.ndarray:
        """Return the Hessian of `expected_log_density`."""
        return self.packing.dense(self.packed_hessian(other))

    @np.errstate(all="ignore")
    def packed_hessian(self, other: Values) -> np.ndarray:
        size = self.batch * math.prod(self.packing.shape)
        require_memory(32 * size, "A dense Hessian", "Marginalise more.")
        f, probes = self.integrand, whole_of(self.integrand).seeds.hessian
        tangents = probes.seeds()[:, 0] if probes else np.eye(self.size)
        total = np.zeros((len(tangents), self.batch, self.size))
        for latents, weights in self.nodes(len(tangents)):
            values = {**self.values, **other, **latents, **f.put("terms", weights)}
            if f.forward:
                forms = f.bilinear(np.zeros((self.size, 1, 1, 1)), values)
                total += weighted(weights, forms).sum(axis=(2, 4)).swapaxes(1, 2)
                continue
            for part, rows in self.along(tangents, "theta", values):
                total[part] += rows.sum(axis=1)
        if probes:
            return self.packing.filled(probes, probes.read(total))
        return (total.transpose(1, 0, 2) + total.transpose(1, 2, 0)) / 2

    def along(
        self, tangents: np.ndarray, group: Group, values: Values
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield some tangents in the parameters, and derivatives (tangent, node, batch, ...)."""
        for part in chunks(len(tangents), self.integrand.width * self.batch):
            derivatives = self.integrand.second("theta", tangents[part, None, None], group, values)
            yield part, padded(derivatives, 4)


def padded(x: np.ndarray, ndim: int) -> np.ndarray:
    """Add leading axes of length one."""
    return x.reshape((1,) * (ndim - x.ndim) + x.shape)


def weighted(weights: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Multiply, with zero weights silencing infinite values."""
    with np.errstate(invalid="ignore"):
        product = weights * x
    return product if np.isfinite(x).all() else np.where(weights == 0, 0.0, product)
