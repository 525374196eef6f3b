"""The Categorical, Bernoulli and Poisson families."""

from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from pymc_ig.geometry.distribution import (
    ExponentialFamily,
    diagonal_plus,
    matrix,
    positive,
    real,
    require,
    simplex,
)
from pymc_ig.numerics.formulas import fisher
from pymc_ig.numerics.formulas.special import mass_kl, others, simplex_change


class Cells(ExponentialFamily):
    """Probabilities of the values 0, 1, …, kept with their logarithms, which do not underflow."""

    cells: np.ndarray
    log_cells: np.ndarray

    def _set(self, cells: np.ndarray) -> None:
        self.cells, rest = cells, np.minimum(others(cells), 0.5)
        self.log_cells = np.where(cells > 0.5, np.log1p(-rest), np.log(cells))

    def _set_logits(self, logits: np.ndarray) -> None:
        shifted = logits - logits.max(axis=-1, keepdims=True)
        self.log_cells = shifted - special.logsumexp(shifted, axis=-1, keepdims=True)
        self.cells = np.exp(self.log_cells)

    @classmethod
    def _from_natural(cls, theta: np.ndarray) -> Self:
        new = object.__new__(cls)
        new._set_logits(np.insert(theta, 0, 0, axis=-1))
        return new

    @classmethod
    def _from_expectation(cls, eta: np.ndarray) -> Self:
        cells = np.concatenate([1 - eta.sum(axis=-1, keepdims=True), eta], axis=-1)
        require(cells > 0, "They must be positive and add up to less than 1.")
        return cls.of_cells(cells)

    @classmethod
    def of_cells(cls, cells: np.ndarray) -> Self:
        new = object.__new__(cls)
        new._set(cells)
        return new

    @property
    def natural(self) -> np.ndarray:
        return self.log_cells[..., 1:] - self.log_cells[..., :1]

    @property
    def expectation(self) -> np.ndarray:
        return self.cells[..., 1:].copy()

    @property
    def potential(self) -> np.ndarray:
        return -self.log_cells[..., 0]

    @property
    def dual_potential(self) -> np.ndarray:
        return np.vecdot(self.cells, self.log_cells)

    def logp(self, x: ArrayLike) -> np.ndarray:
        chosen = np.asarray(x)[..., None] == np.arange(self.cells.shape[-1])
        return np.where(chosen, self.log_cells, -np.inf).max(axis=-1)

    def _metric(self, chart: str) -> np.ndarray:
        p = self.cells[..., 1:]
        if chart == "natural":
            return diagonal_plus(p * others(self.cells)[..., 1:], -p[..., None] * p[..., None, :])
        require(self.cells > 1e-300, "A probability is so small that the metric overflows.")
        reciprocal = fisher.multinomial(1, self.cells)[1][1]
        return diagonal_plus(reciprocal[..., 1:] + reciprocal[..., :1], reciprocal[..., :1, None])

    def _kl(self, q: Self) -> np.ndarray:
        change = simplex_change(self.cells, q.cells)
        return mass_kl(self.cells, change, q.log_cells - self.log_cells).sum(axis=-1)


class Categorical(Cells):
    """Probabilities `p` of 0, …, k − 1, or their `logit_p`. θᵢ = log(pᵢ/p₀) and ηᵢ = pᵢ, i ≥ 1."""

    event_axes: ClassVar = {"p": 1}

    def __init__(self, p: ArrayLike | None = None, *, logit_p: ArrayLike | None = None) -> None:
        if (p is None) == (logit_p is None):
            raise TypeError("Give either p or logit_p.")
        if p is not None:
            self._set(simplex(p, "p"))
        elif logit_p is not None:
            self._set_logits(real(logit_p, "logit_p", 1))

    @property
    def p(self) -> np.ndarray:
        return self.cells


class Bernoulli(Cells):
    """The probability `p` of 1, or its `logit_p`. θ = logit p and η = p."""

    event_axes: ClassVar = {"p": 0}
    size = 1

    def __init__(self, p: ArrayLike | None = None, *, logit_p: ArrayLike | None = None) -> None:
        if (p is None) == (logit_p is None):
            raise TypeError("Give either p or logit_p.")
        if p is not None:
            p = real(p, "p")
            require((p > 0) & (p < 1), "p must lie strictly between 0 and 1.")
            self._set(np.stack([1 - p, p], axis=-1))
        elif logit_p is not None:
            self._set_logits(real(logit_p, "logit_p")[..., None] * [0, 1])

    @property
    def p(self) -> np.ndarray:
        return self.cells[..., 1]


class Poisson(ExponentialFamily):
    """The mean `mu`. θ = log μ and η = μ."""

    event_axes: ClassVar = {"mu": 0}
    size = 1

    def __init__(self, mu: ArrayLike) -> None:
        self.mu = positive(mu, "mu")

    @classmethod
    def _from_natural(cls, theta: np.ndarray) -> Self:
        return cls(np.exp(theta[..., 0]))

    @classmethod
    def _from_expectation(cls, eta: np.ndarray) -> Self:
        return cls(eta[..., 0])

    @property
    def natural(self) -> np.ndarray:
        return np.log(self.expectation)

    @property
    def expectation(self) -> np.ndarray:
        return self.mu[..., None].copy()

    @property
    def potential(self) -> np.ndarray:
        return self.mu + 0

    @property
    def dual_potential(self) -> np.ndarray:
        return self.mu * (np.log(self.mu) - 1)

    def logp(self, x: ArrayLike) -> np.ndarray:
        from scipy import stats

        return stats.poisson.logpmf(x, self.mu)

    def _metric(self, chart: str) -> np.ndarray:
        return matrix([[self.mu]] if chart == "natural" else fisher.poisson(self.mu))

    def _kl(self, q: Self) -> np.ndarray:
        return mass_kl(self.mu, q.mu - self.mu, np.log(q.mu) - np.log(self.mu))
