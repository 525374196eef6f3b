"""A smooth, positive definite replacement for a term of the metric that jumps or may vanish."""

from collections.abc import Sequence

import numpy as np
from pytensor.graph.basic import Variable

from pymc_ig.engine.batches import Values, count
from pymc_ig.engine.kernels import spread
from pymc_ig.model.local.by_draw import BatchTerm, ClosedFormTerm

_USUAL_QUANTILE = 0.8  # above the median, since many draws of a term that jumps may be zero
_OUTLYING = 10  # times the usual size, beyond which a draw counts for less
_DRAWS_PER_SCALE = 16  # with fewer, a regression on the scales is noise


class SmoothMetric:
    """A robust mean of a term over batches of draws, times a level that varies smoothly.

    The weights of a closed form are continuous even at a kink, so their mean is its level. That of
    any other is a product of whole powers of the `scales`, which are symbols for logarithms.
    """

    def __init__(
        self, term: BatchTerm, batches: Sequence[Values], size: int, scales: Sequence[Variable]
    ) -> None:
        self.keys, self._term, self._scales = term.keys, term, list(scales)
        self._weighted = isinstance(term, ClosedFormTerm) and len(term.group) == 1
        diagonal = self.keys % (size + 1) == 0
        if self._scales:
            logs = np.hstack([self._logs(values) for values in batches])
            own = np.zeros((size, len(logs)))
            own[self.keys[diagonal] // size] = _powers(
                logs, np.hstack([term(values)[diagonal] for values in batches])
            )
            self._powers = (own[self.keys // size] + own[self.keys % size]) / 2
            if not own.any():
                self._scales = []
        self.inputs = term.inputs if self._weighted else set(self._scales)

        # Two passes, since all entries of all draws may not fit in memory.
        sizes = [self._levelled(values)[diagonal] for values in batches]
        usual = np.quantile(np.hstack(sizes), _USUAL_QUANTILE, axis=1, keepdims=True)
        excess = [(x / np.where(usual > 0, usual, np.inf)).mean(axis=0) for x in sizes]
        weights = [1 / np.maximum(x / _OUTLYING, 1) for x in excess]
        n = sum(map(len, weights))
        mean = (
            sum(self._levelled(values) @ w for values, w in zip(batches, weights, strict=True)) / n
        )
        # Few draws of many coordinates would leave it singular.
        self._mean = (mean * (1 + diagonal * diagonal.sum() / n))[:, None]

    def _logs(self, values: Values) -> np.ndarray:
        """Return the scales' logarithms: (element, draw)."""
        n = count(values)
        return np.hstack([spread(values[u], u, (n,)).reshape(n, -1) for u in self._scales]).T

    def _level(self, values: Values) -> np.ndarray | float:
        if self._weighted:
            return self._term.weights(values).values.mean(axis=1) + 1e-300
        return np.exp(self._powers @ self._logs(values)) if self._scales else 1.0

    def _levelled(self, values: Values) -> np.ndarray:
        return np.nan_to_num(self._term(values) / self._level(values), posinf=0, neginf=0)

    def __call__(self, values: Values) -> np.ndarray:
        return self._mean * self._level(values)


def _powers(logs: np.ndarray, diagonal: np.ndarray) -> np.ndarray | float:
    """Return (coordinate, scale): the nearest whole slopes of a regression of logarithms."""
    if _DRAWS_PER_SCALE * len(logs) > logs.shape[1]:
        return 0.0
    y = np.log(np.nan_to_num(diagonal).clip(1e-100, 1e100))
    return np.linalg.lstsq((logs - logs.mean(axis=1)[:, None]).T, y.T)[0].T.round().clip(-2, 2)
