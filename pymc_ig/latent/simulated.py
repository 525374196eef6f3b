"""The marginal Fisher matrix as a mean over simulated data.

Both the units' squared scores and the observed information have it as their mean. The first suits
many small units, and the second one long one, so a pilot chooses.
"""

from collections.abc import Callable, Iterator

import numpy as np

from pymc_ig.errors import NotDefinedError, listing
from pymc_ig.latent.conditional import Conditional, chunks
from pymc_ig.latent.marginal import Marginal
from pymc_ig.linalg.jackknife import BATCHES
from pymc_ig.model.charts import chart
from pymc_ig.model.engine.program import Values, count, select

_MOST_DRAWS = 20_000
_LITTLE_WORK, _MOST_WORK = 3e6, 1e8  # in array elements
_BIAS = 0.02  # of an approximation, relative to the diagonal


class Study:
    """Data sets from `draw`, and what each says about the information at `point`."""

    def __init__(
        self,
        m: Marginal,
        width: int,
        point: Values,
        draw: Callable[[int], dict],
        rng: np.random.Generator,
    ) -> None:
        self.m, self.width, self.point, self.draw, self.rng = m, width, point, draw, rng
        self.tangents, self.by_hessian = chart(m.reading, "user").jacobian(point).toarray(), False

    def _conditionals(self, m: Marginal, data: Values) -> Iterator[Conditional]:
        m, near = m.rough(), None
        for part in chunks(count(data), (m.width if m.method == "sampling" else self.width) // 2):
            source = m.sampled(seed=int(self.rng.integers(2**63))) if m.method == "sampling" else m
            found = source.given({**self.point, **select(data, part)}, near)
            if found.error > 0.01:
                raise _unsettled(m)
            near = found if m.method == "quadrature" else None
            yield found

    def _estimates(self, c: Conditional) -> np.ndarray:
        return c.observed_information if self.by_hessian else c.squared_scores

    def _diagonals(self, conditionals: list[Conditional]) -> np.ndarray:
        matrices = np.concatenate([self._estimates(c) for c in conditionals])
        return (matrices @ self.tangents * self.tangents).sum(axis=1)

    def _plan(self, data: Values, draws: int | None, tolerance: float) -> tuple[int, np.ndarray]:
        """Choose the estimator. Return the data sets that it needs, and its pilot diagonals."""

        def needed(diagonals: np.ndarray) -> float:
            size = np.maximum(abs(diagonals.mean(axis=0)), 1e-300)
            return float(np.nan_to_num(diagonals.std(axis=0) / size / tolerance).max() ** 2)

        m, self.by_hessian = self.m, False
        pilot = list(self._conditionals(m, data))
        if m.method == "sampling":
            cost = 2 * m.sampler.length * m.integrand.width
        else:
            cost = self.width = max(map(m.width_like, pilot))
        diagonals = self._diagonals(pilot)
        n = draws or needed(diagonals)
        if n * cost > _LITTLE_WORK and needed(diagonals) > 200 and m.has_hessian(self.point):
            self.by_hessian = True
            others = self._diagonals(pilot)
            self.by_hessian = needed(others) * (1 + m.size) < needed(diagonals)
            if self.by_hessian:
                diagonals, cost = others, cost * (1 + m.size)
        n = draws or np.clip(
            min(1.3 * needed(diagonals), _MOST_WORK / cost), 2 * BATCHES, _MOST_DRAWS
        )
        return int(-(-n // BATCHES) * BATCHES), diagonals

    def _accurate(self, data: Values, diagonals: np.ndarray) -> bool:
        """Say whether an approximation gives what sampling gives, on the same data."""
        gap = diagonals - self._diagonals(list(self._conditionals(self.m.sampled(), data)))
        allowed = _BIAS * abs(diagonals.mean(axis=0)) + gap.std(axis=0) / np.sqrt(len(gap))
        return bool((abs(gap.mean(axis=0)) <= allowed).all())

    def run(self, draws: int | None, tolerance: float) -> tuple[Marginal, np.ndarray, int]:
        """Return the marginal used, the means of equal batches, and the number of data sets."""
        data = self.draw(int(np.clip(2**17 // self.width, BATCHES, 400)))
        n, diagonals = self._plan(data, draws, tolerance)
        approximate = self.m.method in ("laplace", "loopy") and self.m.automatic
        if approximate and not self._accurate(data, diagonals):
            self.m = self.m.sampled()
            n, _ = self._plan(data, draws, tolerance)
        m, scores = self.m, list[np.ndarray]()
        batches, done = np.zeros((BATCHES, m.size, m.size)), 0
        for part in chunks(n, m.integrand.size["y"] // 8):
            for c in self._conditionals(m, self.draw(part.stop - part.start)):
                np.add.at(batches, (done + np.arange(c.batch)) % BATCHES, self._estimates(c))
                scores.append(c.score if self.by_hessian else c.unit_scores.sum(axis=1))
                done += c.batch
        if not np.isfinite(batches).all():
            raise _unsettled(m)
        if m.exact:
            _require_centred(m, np.concatenate(scores) @ self.tangents)
        if self.by_hessian and n > m.size:
            batches = _within(np.concatenate(scores), batches)
        return m, batches * BATCHES / n, n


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
