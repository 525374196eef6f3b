"""The marginal Fisher matrix as a mean over simulated data.

Both the units' squared scores and the observed information have it as their mean. The first suits
many small units, and the second one long one, so a pilot chooses. The score, whose mean is zero, is a
control variate: it leaves of the observed information's spread only what is due to the model's
statistical curvature (Efron and Hinkley 1978).
"""

from collections.abc import Callable, Iterator

import numpy as np

from pymc_ig.errors import NotDefinedError, listing, require_memory
from pymc_ig.latent.conditional import Conditional, chunks
from pymc_ig.latent.marginal import Marginal
from pymc_ig.linalg.controls import Tally, draws_needed, slopes
from pymc_ig.linalg.jackknife import BATCHES
from pymc_ig.model.charts import chart
from pymc_ig.model.engine.program import Values, count, select

_MOST_DRAWS = 20_000
_LITTLE_WORK, _MOST_WORK = 3e6, 1e8  # in array elements
_BIAS = 0.02  # of an approximation, relative to the diagonal


class Study:
    """Data sets from `draw`, and what each says about the information at `point`."""

    def __init__(
        self, m: Marginal, point: Values, draw: Callable[[int], dict], rng: np.random.Generator
    ) -> None:
        self.m, self.point, self.draw, self.rng = m, point, draw, rng
        self.tangents, self.by_hessian = chart(m.reading, "user").jacobian(point).toarray(), False
        self.width = m.width

    def _conditionals(self, m: Marginal, data: Values) -> Iterator[Conditional]:
        m, near = m.rough(), None
        for part in chunks(count(data), (m.width if m.is_sampled else self.width) // 2):
            source = m.sampled(seed=int(self.rng.integers(2**63))) if m.is_sampled else m
            found = source.given({**self.point, **select(data, part)}, near)
            if found.error > 0.01:
                raise _unsettled(m)
            near = found if m.exact else None
            yield found

    def _estimate(self, c: Conditional) -> tuple[np.ndarray, np.ndarray]:
        """Return each data set's matrix and score."""
        matrices = c.observed_information if self.by_hessian else c.squared_scores
        if not np.isfinite(matrices).all():
            raise _unsettled(self.m)
        return matrices, c.score if self.by_hessian else c.unit_scores.sum(axis=1)

    def _summary(self, matrices: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Return the diagonals and the scores, in the free coordinates."""
        return np.array([(matrices @ self.tangents * self.tangents).sum(1), scores @ self.tangents])

    def _summaries(self, conditionals: list[Conditional]) -> np.ndarray:
        return np.hstack([self._summary(*self._estimate(c)) for c in conditionals])

    def _choose(self, pilot: list[Conditional], tolerance: float) -> tuple[np.ndarray, float]:
        """Choose the estimator. Return its summaries of the pilot, and the work of a data set."""
        m, self.by_hessian = self.m, False
        if m.is_sampled:
            cost, dearer = 2 * m.sampler.length * m.integrand.width, 1 + m.size / 8
        else:
            cost = self.width = max(map(m.width_like, pilot))
            dearer = 4 if m.exact else 8
        squares = self._summaries(pilot)
        needed = draws_needed(*squares, tolerance)
        if needed * cost > _LITTLE_WORK and needed > 200 and m.has_hessian(self.point):
            self.by_hessian = True
            hessians = self._summaries(pilot)
            if draws_needed(*hessians, tolerance) * dearer < needed:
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

    def _plan(self, tolerance: float) -> tuple[np.ndarray, float]:
        """Settle the method and the estimator on a pilot. Return what `_choose` does."""
        data = self.draw(int(np.clip(2**17 // self.width, BATCHES, 200)))
        summaries, cost = self._choose(list(self._conditionals(self.m, data)), tolerance)
        if self.m.on_trial:
            sample = list(self._conditionals(self.m.sampled(), data))
            if not self._accurate(summaries, sample):
                self.m = self.m.sampled()
                return self._choose(sample, tolerance)
        return summaries, cost

    def run(self, draws: int | None, tolerance: float) -> tuple[Marginal, np.ndarray, int]:
        """Return the marginal used, the means of equal batches, and the number of data sets."""
        summaries, cost = self._plan(tolerance)
        m, p, free = self.m, self.m.size, self.tangents.shape[1]
        require_memory(32 * BATCHES * p**2, "A dense Fisher matrix", "Marginalise more.")
        tally, parts, scores = Tally(p * p, free), list[np.ndarray](), list[np.ndarray]()
        most = max(min(_MOST_WORK / cost, _MOST_DRAWS), 2 * BATCHES)
        wanted = draws or np.clip(1.1 * draws_needed(*summaries, tolerance), 2 * BATCHES, most)
        while wanted > 1.2 * tally.n:  # the pilot may have missed the tails
            for part in chunks(
                int(-(-wanted // BATCHES) * BATCHES) - tally.n, m.integrand.size["y"] // 8
            ):
                for c in self._conditionals(m, self.draw(part.stop - part.start)):
                    matrices, score = self._estimate(c)
                    tally.add(matrices.reshape(c.batch, -1), score @ self.tangents)
                    parts.append(self._summary(matrices, score))
                    scores.append(score)
            wanted = draws or min(draws_needed(*np.hstack(parts), tolerance), most)
        if m.exact:
            _require_centred(m, np.concatenate(scores) @ self.tangents)
        batches = tally.batches().reshape(BATCHES, p, p)
        if self.by_hessian and tally.n > p:
            batches = _within(np.concatenate(scores), batches)
        return m, batches, tally.n


def _require_centred(m: Marginal, scores: np.ndarray) -> None:
    squares = (scores**2).sum(axis=0)
    if (
        scores.sum(axis=0) ** 2
        > min(49, 0.9 * len(scores)) * squares + 1e-16 * squares.max() * len(scores)
    ).any():
        raise NotDefinedError(
            f"Simulated values of {listing(map(repr, m.integrand.names))} do not follow the log "
            "density: their mean score is not zero. Make `random` and `logp` agree, or use "
            "ig.observed_information."
        )


def _within(scores: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """Remove from Hessians the directions in which no score varies: theirs is only noise."""
    scale = np.linalg.norm(scores, axis=0)
    scale[scale == 0] = 1
    values, vectors = np.linalg.eigh((scores / scale).T @ (scores / scale))
    kept = vectors[:, values > 1e-12]
    projection = (scale[:, None] * kept) @ (kept.T / scale)
    return projection @ matrices @ projection.T


def _unsettled(m: Marginal) -> NotDefinedError:
    return NotDefinedError(
        f"For some simulated data, the method {m.method!r} does not settle or the density "
        "overflows. Pass method='sampling', or choose another point for at=."
    )
