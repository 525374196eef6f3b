"""The marginal Fisher matrix as a mean over simulated data.

Both the units' squared scores and the observed information have it as their mean. The first suits
many small units, and the second one long one, so a pilot chooses. The score, whose mean is zero,
is a control variate: of the observed information's spread it leaves only what is due to the
model's statistical curvature.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np

from pymc_ig.core import budget
from pymc_ig.core.errors import MethodFailed, NotDefinedError, listing
from pymc_ig.core.memory import require_memory
from pymc_ig.core.progress import counted
from pymc_ig.engine.batches import Values, count, select
from pymc_ig.latent.conditional import Conditional, chunks
from pymc_ig.latent.marginal import Marginal
from pymc_ig.latent.packing import Packing, SparsePacking, whole_of
from pymc_ig.model.charts import chart
from pymc_ig.model.coordinates import Matrix
from pymc_ig.numerics.integration.control_variates import draws_needed, slopes
from pymc_ig.numerics.integration.jackknife import BATCHES
from pymc_ig.numerics.integration.mean import BatchMean, DrawSchedule
from pymc_ig.numerics.linalg import factorise_semidefinite

_MOST_DRAWS = 20_000  # data sets, however cheap they are
_RULE_TOLERANCES = (2e-4, 1e-5)  # in a unit's log likelihood, the cheaper first
_FINEST = 2e-5  # the error of the finest quadrature rule, relative to the diagonal
_SLIGHT = 1e-3  # the same error that a coarser rule may leave
_BIAS = 0.02  # allowed in an approximation, relative to the diagonal


class FisherSimulation:
    """Data sets from `draw`, and what each says about the information at `point`."""

    def __init__(
        self,
        m: Marginal,
        point: Values,
        draw: Callable[[int], dict],
        rng: np.random.Generator,
        packing: Packing,
    ) -> None:
        self.m, self.point, self.draw, self.rng, self._own = m, point, draw, rng, packing
        self.tangents = m.integrand.tangents(chart(m.reading, "user"), point)
        self.by_hessian = False
        self.width, self.rule_tolerance = m.width, _RULE_TOLERANCES[0]

    def _packing(self, m: Marginal) -> Packing:
        return whole_of(m.integrand) if m.is_sampled else self._own

    def _entries(self, m: Marginal) -> int:
        entries = math.prod(self._packing(m).shape)
        require_memory(64 * BATCHES * entries, "A dense Fisher matrix", "Marginalise more.")
        return entries

    def _conditionals(self, m: Marginal, data: Values) -> Iterator[Conditional]:
        m, near = m.coarse(self.rule_tolerance), None
        width = max(m.width if m.is_sampled else self.width, self._entries(m))
        for part in chunks(count(data), width // 2):
            source = m.sampled(seed=int(self.rng.integers(2**63))) if m.is_sampled else m
            conditional = source.given({**self.point, **select(data, part)}, near)
            if conditional.error > 0.01:
                raise _unsettled(m)
            near = conditional if m.exact else None
            yield conditional

    def _estimate(self, c: Conditional) -> tuple[np.ndarray, np.ndarray]:
        """Return each data set's matrix and score."""
        matrices = c.packed_observed if self.by_hessian else c.packed_squares
        if not np.isfinite(matrices).all():
            raise _unsettled(self.m)
        return matrices, c.score if self.by_hessian else c.packing.total(c.packed_scores)

    def _summary(self, c: Conditional, matrices: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Return the diagonals and the scores, in the free coordinates."""
        return np.array([c.packing.forms(matrices, self.tangents), scores @ self.tangents])

    def _summaries(self, conditionals: list[Conditional]) -> np.ndarray:
        return np.hstack([self._summary(c, *self._estimate(c)) for c in conditionals])

    def _choose(self, pilot: list[Conditional], tolerance: float) -> tuple[np.ndarray, float]:
        """Choose the estimator. Return its summaries of the pilot, and the work of a data set."""
        m, self.by_hessian, k = self.m, False, self._packing(self.m).k
        if m.is_sampled:
            entries = len(m.curvature.probes.rows) if m.integrand.real else 0
            cost, dearer = 2 * m.sampler.length * (m.integrand.width + entries), 1 + m.size / 8
        else:
            self.width = max(map(m.width_like, pilot))
            cost = max(self.width, m.integrand.units.n * k // 2)
            dearer = 3 + (k // 100) ** 3
        squares = self._summaries(pilot)
        needed = _needed(squares, tolerance)
        worth = needed * cost > budget.MARGINAL_FISHER_LITTLE and needed > 200
        if (
            worth
            and (k < 200 or cost * dearer < budget.MARGINAL_FISHER_MOST / BATCHES)
            and m.has_hessian(self.point)
            and not _is_sparse_and_singular(pilot)
        ):
            self.by_hessian = True
            hessians = self._summaries(pilot)
            if _needed(hessians, tolerance) * dearer < needed:
                return hessians, cost * dearer
        self.by_hessian = False
        return squares, cost

    def _accurate(self, ours: np.ndarray, sample: list[Conditional]) -> bool:
        """Say whether an approximation gives what sampling gives, on the same data."""
        diagonals, scores = ours - self._summaries(sample)
        size = abs(ours[0].mean(axis=0))
        # With the controls or without: a short run does not use them.
        return all(
            (abs(gap.mean(axis=0)) <= _BIAS * size + gap.std(axis=0) / np.sqrt(len(gap))).all()
            for gap in (diagonals, diagonals - scores @ slopes(*ours))
        )

    def _refine(self, data: Values, summaries: np.ndarray, n: int) -> float:
        """Take the coarsest rule that suits a mean of `n` data sets. Return its relative error."""
        diagonals, scores = summaries
        size = np.maximum(abs(diagonals.mean(axis=0)), 1e-300)
        error = (diagonals - scores @ slopes(*summaries)).std(axis=0) / np.sqrt(n) / size
        few = select(data, slice(min(max(n // BATCHES, 2), 10)))

        def mean() -> np.ndarray:
            return self._summaries(list(self._conditionals(self.m, few)))[0].mean(axis=0)

        self.rule_tolerance = 0.0
        best = mean()
        for self.rule_tolerance in _RULE_TOLERANCES:
            gap = abs(mean() - best) / size
            left = gap[gap > 0.3 * error].max(initial=_FINEST)
            if left < _SLIGHT:
                return float(left)
        self.rule_tolerance = 0.0
        return _FINEST

    def _plan(self, data: Values, tolerance: float) -> tuple[np.ndarray, float]:
        """Settle the method and the estimator on a pilot. Return what `_choose` does."""
        pilot = list(self._conditionals(self.m, data))
        summaries, cost = self._choose(pilot, tolerance)
        if not self.m.on_trial:
            return summaries, cost
        sample = list(self._conditionals(self.m.sampled(), data))
        if self._accurate(summaries, sample):
            return summaries, cost
        if self.by_hessian:  # an approximation's scores can be good where its Hessian is not
            self.by_hessian = False
            summaries = self._summaries(pilot)
            if self._accurate(summaries, sample):
                return summaries, self.width
        self.m = self.m.sampled()
        return self._choose(sample, tolerance)

    def run(self, draws: int | None, tolerance: float) -> tuple[Marginal, Matrix, list, int]:
        """Return the marginal used, the mean, those of equal batches, and the data sets drawn."""
        pilot = np.clip(
            budget.MARGINAL_FISHER_PILOT // max(self.width, self._entries(self.m)), BATCHES, 200
        )
        data = self.draw(int(pilot))
        summaries, cost = self._plan(data, tolerance)
        m, packing = self.m, self._packing(self.m)
        most = draws or max(min(budget.MARGINAL_FISHER_MOST / cost, _MOST_DRAWS), 2 * BATCHES)
        first = draws or np.clip(1.1 * _needed(summaries, tolerance), 2 * BATCHES, most)
        rule_error = self._refine(data, summaries, int(first)) if m.method.is_refined else 0.0
        schedule, average = DrawSchedule(first, most), BatchMean()
        parts, scores = list[np.ndarray](), list[np.ndarray]()
        for n in schedule:
            batches_of_data = list(chunks(n, m.integrand.size["data"] // 8))
            for part in counted("Batches of simulated data", batches_of_data):
                for c in self._conditionals(m, self.draw(part.stop - part.start)):
                    matrices, score = self._estimate(c)
                    average.add(matrices.reshape(c.batch, -1), score @ self.tangents)
                    parts.append(self._summary(c, matrices, score))
                    scores.append(score)
            if schedule.can_grow:
                needed = min(_needed(np.hstack(parts), tolerance), most)
                if needed > 1.2 * schedule.total:  # the pilot missed the tails
                    schedule.require(needed)
        if m.exact:
            _require_centred(m, np.concatenate(scores) @ self.tangents)
        batches = average.batches.reshape(BATCHES, *packing.shape)
        if self.by_hessian and average.draws > m.size and not isinstance(packing, SparsePacking):
            batches = _within(np.concatenate(scores), batches)
        # The batches spread by the rule's error too, so that the standard errors cover it.
        mean, spread = batches.mean(axis=0), np.sqrt(BATCHES - 1) * rule_error
        moved = [x + (-1) ** i * spread * mean for i, x in enumerate(batches)]
        return m, packing.matrix(mean), list(map(packing.matrix, moved)), average.draws


def _needed(summaries: np.ndarray, tolerance: float) -> float:
    return draws_needed(summaries[0], summaries[1], tolerance)


def _require_centred(m: Marginal, scores: np.ndarray) -> None:
    """Refuse data whose mean score is more than seven standard errors from zero."""
    squares = (scores**2).sum(axis=0)
    rounding = 1e-16 * squares.max() * len(scores)
    if (scores.sum(axis=0) ** 2 > min(49, 0.9 * len(scores)) * squares + rounding).any():
        raise NotDefinedError(
            f"Simulated values of {listing(map(repr, m.integrand.names))} do not follow the log "
            "density: their mean score is not zero. Make `random` and `logp` agree, or use "
            "ig.observed_information."
        )


def _is_sparse_and_singular(pilot: list[Conditional]) -> bool:
    """Say whether Hessians would need `_within`, which would fill them."""
    packing = pilot[0].packing
    if not isinstance(packing, SparsePacking):
        return False
    squares = packing.matrix(np.sum([c.packed_squares.sum(axis=0) for c in pilot], axis=0))
    return factorise_semidefinite(squares, rounding=1e-12).rank < packing.size


def _within(scores: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """Remove from Hessians the directions in which no score varies: theirs is only noise."""
    scale = np.linalg.norm(scores, axis=0)
    scale[scale == 0] = 1
    values, vectors = np.linalg.eigh((scores / scale).T @ (scores / scale))
    kept = vectors[:, values > 1e-12]
    projection = (scale[:, None] * kept) @ (kept.T / scale)
    return projection @ matrices @ projection.T


def _unsettled(m: Marginal) -> MethodFailed:
    return MethodFailed(
        f"For some simulated data, the method {m.method.name!r} does not settle or the density "
        "overflows. Pass method='sampling', or choose another point for at=."
    )
