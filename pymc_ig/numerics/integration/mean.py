"""Monte Carlo means: how many draws to take, and their running mean with its standard error."""

import math
from collections.abc import Iterator

import numpy as np

from pymc_ig.numerics.integration.control_variates import (
    DRAWS_PER_CONTROL,
    MOST_CONTROLS,
    design_matrix,
    solve_normal_equations,
)
from pymc_ig.numerics.integration.jackknife import BATCHES, whole_batches


class DrawSchedule:
    """The loop that draws until an estimate is accurate, or the budget of `most` draws is spent.

    Iterating gives each round's number of new draws, beginning with `first`. Another round
    follows only if the caller has said that it will `require` more::

        schedule = DrawSchedule(first=400, most=100_000)
        for n in schedule:
            mean.add(draw(n))
            schedule.require(schedule.total * (mean.mcse.max() / tolerance) ** 2)

    If `batched`, every total is rounded up to equal batches.
    """

    def __init__(
        self, first: float, most: float, *, rounds: float = math.inf, batched: bool = True
    ) -> None:
        self._rounded = whole_batches if batched else int
        self._wanted, self.most = self._rounded(first), self._rounded(most)
        self._rounds_left = rounds
        self.total = 0  # of this round and all before it

    def __iter__(self) -> Iterator[int]:
        while self._wanted > self.total:
            new = self._wanted - self.total
            self.total = self._wanted
            self._rounds_left -= 1
            yield new

    @property
    def can_grow(self) -> bool:
        """Whether the budget allows another round."""
        return self.total < self.most and self._rounds_left > 0

    def require(
        self, needed: float, *, margin: float = 1.0, growth: tuple[float, float] = (1, math.inf)
    ) -> None:
        """Plan another round if `needed` exceeds the total.

        `needed` is itself an estimate. So it is multiplied by `margin`, and the total grows by a
        factor within `growth`.
        """
        if self.can_grow and needed > self.total:
            wanted = np.clip(margin * needed, growth[0] * self.total, growth[1] * self.total)
            self._wanted = self._rounded(min(wanted, self.most))


class BatchMean:
    """A running mean of vectors, dealt out in turn to batches whose spread gives its error.

    Control variates, if given, are regressed out. `draws` stays 0 if nothing `varies`.
    """

    def __init__(self) -> None:
        self.draws = 0
        self._constant: np.ndarray | None = None

    def add(
        self, values: np.ndarray, controls: np.ndarray | None = None, varies: bool = True
    ) -> None:
        """Add draws (draw, entry), and perhaps controls (draw, control) whose mean is zero."""
        if not varies:
            self._constant = values[0]
            return
        if controls is None or controls.shape[1] > MOST_CONTROLS:
            controls = np.zeros((len(values), 0))
        design = design_matrix(controls)
        if not self.draws:
            k = design.shape[1]
            # By batch, XᵀX and Xᵀy. The intercept's rows hold the count and the plain sums.
            self._gram = np.zeros((BATCHES, k, k))
            self._cross = np.zeros((BATCHES, k, values.shape[1]))
        for i in range(min(BATCHES, len(values))):
            x, y = design[i::BATCHES], values[i::BATCHES]
            batch = (self.draws + i) % BATCHES
            self._gram[batch] += x.T @ x
            self._cross[batch] += x.T @ y if controls.size else y.sum(axis=0)
        self.draws += len(values)

    @property
    def batches(self) -> np.ndarray:
        """Each batch's mean (batch, entry). The others give its slopes, so it is unbiased."""
        if self._constant is not None:
            return np.broadcast_to(self._constant, (BATCHES, len(self._constant)))
        sums, k = self._cross[:, 0].copy(), self._gram.shape[1]
        if k > 1 and self.draws >= DRAWS_PER_CONTROL * k:
            gram, cross = self._gram.sum(axis=0), self._cross.sum(axis=0)
            for i in range(BATCHES):
                slopes = solve_normal_equations(gram - self._gram[i], cross - self._cross[i])[1:]
                sums[i] -= self._gram[i, 0, 1:] @ slopes
        sums /= self._gram[:, 0, :1]
        return sums

    @property
    def value(self) -> np.ndarray:
        return self.batches.mean(axis=0) if self._constant is None else self._constant

    @property
    def mcse(self) -> np.ndarray:
        return self.batches.std(axis=0, ddof=1) / np.sqrt(BATCHES)
