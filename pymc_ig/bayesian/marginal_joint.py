"""The joint distribution of parameters and data with latents integrated out, as a `JointSource`.

The score is the prior's plus the marginal likelihood's, which has mean zero given the parameters.
So J's integrand is the prior's local information plus the units' squared marginal scores. M adds to
the prior's a smooth regression of those squares on u, which never sees the latents.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pymc_ig.bayesian.joint import Draws, Quantities, stream
from pymc_ig.bayesian.marginal_scores import MarginalScores
from pymc_ig.bayesian.metric_network import MetricNetwork, log_linear
from pymc_ig.core import budget
from pymc_ig.core.errors import NotDefinedError
from pymc_ig.core.memory import require_memory
from pymc_ig.engine.batches import count, select
from pymc_ig.latent import Marginal
from pymc_ig.model.checks import bayesian
from pymc_ig.model.local.generative import Generative
from pymc_ig.numerics.integration import stein
from pymc_ig.numerics.linalg.batched_ldl import keys
from pymc_ig.numerics.passes import passes

_DEPTH = 6.0  # of the tail probes: further out, a marginal score is lost in rounding
_COPIES = 16  # of the data at each end of a tail probe


class _MarginalLocal(NamedTuple):
    """J's integrand and M at some draws, and the prior's own part of them."""

    information: np.ndarray
    metric: np.ndarray
    prior: Any


class MarginalJoint:
    """The joint distribution of the data and of the parameters that the marginal `m` leaves.

    M is fitted on draws from a fixed seed. `for_matrix` says that J itself is wanted, whereas a
    bound would still hold with a J that is too large.
    """

    def __init__(self, m: Marginal, for_matrix: bool) -> None:
        self.reading = m.reading
        self._prior = prior = Generative(m.integrand, m.prior.integrand.names if m.prior else ())
        self.layouts, self.size, self.blocks = prior.layouts, prior.size, prior.blocks
        self.centre, self.spread = prior.centre, prior.spread
        self.moved, self.score, self.overflow = prior.moved, prior.score, prior.overflow
        n_bytes = 2e5 * self.size**2
        require_memory(n_bytes, "The dense marginal information", "Marginalise more variables.")
        self.keys = np.sort(keys(*np.tril_indices(self.size), self.size))
        self._rows, self._cols = np.divmod(self.keys, self.size)
        self._places = np.searchsorted(self.keys, prior.keys)
        self.metric_inputs = set(self.blocks)
        self.varying = self.metric_inputs | set(m.reading.data)
        self._scores = scores = MarginalScores(m, prior, for_matrix)
        self.width = max(prior.width, scores.width, self.size**2)
        self.overhead, self.notes = prior.overhead + scores.overhead, scores.notes
        self._last: tuple[Draws, np.ndarray] = {}, np.zeros(0)
        self._training = self._train(m.integrand.names, 0 if for_matrix else budget.METRIC_TRAINING)

    def draw(self, n: int, rng: np.random.Generator) -> Draws:
        return self._prior.with_data(self._prior.draw(n, rng), n, rng)

    def in_passes(self, values: Draws, width: int = 0) -> Iterator[Draws]:
        return (select(values, part) for part in passes(count(values), max(width, self.width) // 4))

    def targets(self, names: Sequence[str] | None) -> Quantities:
        return self._prior.targets(names)

    def _squares(self, values: Draws) -> np.ndarray:
        """Return the squared marginal scores (draw, row, row). The last batch is cached."""
        if self._last[0] is not values:
            parts = [self._scores(x)[1] for x in self.in_passes(values)]
            self._last = values, np.concatenate(parts)
        return self._last[1]

    def _train(self, factors: Sequence[str], work: float) -> tuple[np.ndarray, ...]:
        """Return the training set of M: features, what the prior's metric lacks, and that metric.

        A model whose marginal scores do not have mean zero is refused.
        """
        n = int(np.clip(work / (self.width + self.overhead), 500, 6000))
        rng, parts = np.random.default_rng(0), []
        for values in stream(self, n, rng):
            scores, squares = self._scores(values)
            prior = self._prior.local(values)
            base = self._dense(prior.metric, len(scores))
            rest = squares + (self._dense(prior.information, len(scores)) - base)
            parts.append((self._prior.features(values), scores, rest, base))
        x, scores, rest, base = map(np.concatenate, zip(*parts, strict=True))
        bad = ~np.isfinite(rest.diagonal(0, 1, 2)).all(axis=0)
        if bad.any():
            raise self.overflow(bad)
        white = scores / log_linear(x, rest, base)
        terms = np.stack([white.T, (white * np.tanh(x[:, : self.size])).T])
        failed = stein.off_zero(terms.sum(axis=2), np.vecdot(terms, terms) + 1e-6 * n)
        if failed.any():
            raise bayesian.mismatch(factors, self._prior.names(failed))
        return x, rest, base

    @cached_property
    def _fitted(self) -> MetricNetwork:
        x, rest, base = self._training
        return MetricNetwork(x, rest, base, np.random.default_rng(0))

    def _dense(self, prior: np.ndarray, n: int) -> np.ndarray:
        out = np.zeros((n, self.size, self.size))
        i, j = self._rows[self._places], self._cols[self._places]
        out[:, i, j] = out[:, j, i] = prior.T
        return out

    def _entries(self, matrices: np.ndarray, prior: np.ndarray) -> np.ndarray:
        total = matrices[:, self._rows, self._cols].T
        total[self._places] += prior
        return total

    def information(self, values: Draws) -> np.ndarray:
        return self._entries(self._squares(values), self._prior.information(values))

    def local(self, values: Draws) -> _MarginalLocal:
        prior = self._prior.local(values)
        information = self._entries(self._squares(values), prior.information)
        metric = self._entries(self._fitted(self._prior.features(values)), prior.metric)
        return _MarginalLocal(information, metric, prior)

    def metric_after(self, before: _MarginalLocal, values: Draws, moved: set[Any]) -> np.ndarray:
        prior = self._prior.metric_after(before.prior, values, moved)
        fitted = self._fitted(self._prior.features(values))
        return self._entries(fitted, before.prior.metric if prior is None else prior)

    def data_variance(
        self, values: Draws, rng: np.random.Generator, project: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        squares = self._squares(values)
        c = np.moveaxis(project(np.eye(self.size)[..., None]), -1, 0)
        return np.vecdot(c @ squares, c).T

    def tail_probes(self, inputs: set[Any], depth: float) -> Iterator[tuple[str, Draws, float]]:
        if inputs <= self.metric_inputs:
            yield from self._prior.tail_probes(inputs, depth)
            return
        probes = self._prior.tail_probes(self.metric_inputs, min(depth, _DEPTH))
        for name, values, log_mass in probes:
            with suppress(NotDefinedError):  # nothing can be simulated or integrated that far out
                values = self._prior.ends_with_data(values, _COPIES)
                self._squares(values)
                yield name, values, log_mass

    def middle(self) -> np.ndarray:
        values = self._prior.with_data(self._middle(), _COPIES, np.random.default_rng(0))
        return np.median(self.information(values), axis=1)

    def _middle(self) -> Draws:
        """Return copies of the point where each coordinate is 0 if typical, else its median."""
        centre = np.where(abs(self.centre) < self.spread, 0, self.centre)
        values = self._prior.draw(_COPIES, np.random.default_rng(0))
        return self.moved(values, centre[:, None] - self._prior.flatten(values))[0]
