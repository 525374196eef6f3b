"""The Exponential, Gamma, Dirichlet and Beta families."""

from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from pymc_ig.geometry.distribution import (
    ExponentialFamily,
    carried,
    diagonal_plus,
    matrix,
    positive,
    require,
    stack,
)
from pymc_ig.numerics.formulas import fisher
from pymc_ig.numerics.formulas.special import (
    digamma_rise,
    inverse_digamma,
    mass_kl,
    others,
    ratio_gap,
    remainder,
    remainder_gap,
    simplex_change,
)


class Exponential(ExponentialFamily):
    """The rate `lam`. θ = −λ and η = 1/λ."""

    event_axes: ClassVar = {"lam": 0}
    size = 1

    def __init__(self, lam: ArrayLike) -> None:
        self.lam = positive(lam, "lam")

    @classmethod
    def _from_natural(cls, theta: np.ndarray) -> Self:
        return cls(-theta[..., 0])

    @classmethod
    def _from_expectation(cls, eta: np.ndarray) -> Self:
        return cls(1 / eta[..., 0])

    @property
    def natural(self) -> np.ndarray:
        return -self.lam[..., None]

    @property
    def expectation(self) -> np.ndarray:
        return 1 / self.lam[..., None]

    @property
    def potential(self) -> np.ndarray:
        return -np.log(self.lam)

    @property
    def dual_potential(self) -> np.ndarray:
        return np.log(self.lam) - 1

    def logp(self, x: ArrayLike) -> np.ndarray:
        return Gamma(1, self.lam).logp(x)

    def _metric(self, chart: str) -> np.ndarray:
        # The form is the same in a scale and in its reciprocal.
        return matrix(fisher.exponential(1 / self.lam if chart == "expectation" else self.lam))

    def _kl(self, q: Self) -> np.ndarray:
        return ratio_gap(q.lam, self.lam)


class Gamma(ExponentialFamily):
    """The shape `alpha` and the rate `beta`. θ = (α, −β) and η = (E log x, E x)."""

    event_axes: ClassVar = {"alpha": 0, "beta": 0}
    size = 2

    def __init__(self, alpha: ArrayLike, beta: ArrayLike) -> None:
        self.alpha, self.beta = np.broadcast_arrays(
            positive(alpha, "alpha"), positive(beta, "beta")
        )

    @classmethod
    def _from_natural(cls, theta: np.ndarray) -> Self:
        return cls(theta[..., 0], -theta[..., 1])

    @classmethod
    def _from_expectation(cls, eta: np.ndarray) -> Self:
        gap = np.log(eta[..., 1]) - eta[..., 0]
        require(gap > 0, "E x must be positive, and E log x less than log E x.")
        alpha = 0.75 / gap  # log α − ψ(α) lies between 1/2α and 1/α
        for _ in range(7):  # Newton's method in 1/α, in which it is nearly linear
            alpha = 1 / (1 / alpha + (remainder(alpha, 1) + gap) / (alpha**2 * remainder(alpha, 2)))
        return cls(alpha, alpha / eta[..., 1])

    @property
    def natural(self) -> np.ndarray:
        return stack(self.alpha, -self.beta)

    @property
    def expectation(self) -> np.ndarray:
        mean = self.alpha / self.beta
        return stack(np.log(mean) + remainder(self.alpha, 1), mean)

    @property
    def potential(self) -> np.ndarray:
        return special.gammaln(self.alpha) - self.alpha * np.log(self.beta)

    @property
    def dual_potential(self) -> np.ndarray:
        return self.alpha * remainder(self.alpha, 1) - remainder(self.alpha)

    def logp(self, x: ArrayLike) -> np.ndarray:
        from scipy import stats

        return stats.gamma.logpdf(x, self.alpha, scale=1 / self.beta)

    def _metric(self, chart: str) -> np.ndarray:
        a, b = self.alpha, self.beta
        slope = -(b**-2.0) if chart == "parameters" else b**-2.0  # of the scale
        g = carried(matrix(fisher.gamma(a, 1 / b)), matrix([[1, 0], [0, slope]]))
        if chart != "expectation":
            return g
        determinant = a * remainder(a, 2) / b**2
        return g[..., ::-1, ::-1] * [[1, -1], [-1, 1]] / determinant[..., None, None]

    def _kl(self, q: Self) -> np.ndarray:
        means = ratio_gap(self.alpha / self.beta, q.alpha / q.beta)
        return remainder_gap(q.alpha, self.alpha) + q.alpha * means


class Concentrations(ExponentialFamily):
    """What Dirichlet and Beta share. θ = a and η = E log x."""

    a: np.ndarray

    @classmethod
    def _from_natural(cls, theta: np.ndarray) -> Self:
        require(theta.shape[-1] > 1, "There must be at least two.")
        new = object.__new__(cls)
        new.a = positive(theta, "Each")
        return new

    @classmethod
    def _from_expectation(cls, eta: np.ndarray) -> Self:
        require(eta.shape[-1] > 1, "There must be at least two.")
        return cls._from_natural(_concentrations(eta.reshape(-1, eta.shape[-1])).reshape(eta.shape))

    @property
    def natural(self) -> np.ndarray:
        return self.a.copy()

    @property
    def expectation(self) -> np.ndarray:
        return -digamma_rise(self.a, others(self.a))

    @property
    def potential(self) -> np.ndarray:
        a = self.a
        logs = -np.log1p(others(a) / a)
        return (remainder(a) + a * logs).sum(axis=-1) - remainder(a.sum(axis=-1))

    @property
    def dual_potential(self) -> np.ndarray:
        def part(a: np.ndarray) -> np.ndarray:
            return a * remainder(a, 1) - remainder(a)

        return part(self.a).sum(axis=-1) - part(self.a.sum(axis=-1))

    def _logp(self, x: np.ndarray) -> np.ndarray:
        inside = (x >= 0).all(axis=-1) & (abs(x.sum(axis=-1) - 1) < 1e-8)
        return np.where(inside, special.xlogy(self.a - 1, abs(x)).sum(-1) - self.potential, -np.inf)

    def _metric(self, chart: str) -> np.ndarray:
        a, total = self.a, self.a.sum(axis=-1, keepdims=True)
        (own, _), (_, per_component) = fisher.dirichlet(a, total)
        shared = per_component * a.shape[-1]
        if chart != "expectation":
            return diagonal_plus(own + shared, shared[..., None])
        # Sherman and Morrison's formula, with 1/ψ′(a) = a − a R″(a)/ψ′(a) in its denominator.
        gap = (a * remainder(a, 2) / own).sum(-1, keepdims=True)
        gap += total * remainder(total, 2) / shared
        outer = 1 / (own[..., None] * own[..., None, :] * gap[..., None])
        return outer + diagonal_plus(1 / own, np.zeros(1))

    def _kl(self, q: Self) -> np.ndarray:
        total, q_total = self.a.sum(axis=-1), q.a.sum(axis=-1)
        mean, q_mean = self.a / total[..., None], q.a / q_total[..., None]
        means = mass_kl(q_mean, simplex_change(q_mean, mean), np.log(mean) - np.log(q_mean))
        spreads = remainder_gap(q.a, self.a).sum(axis=-1) - remainder_gap(q_total, total)
        return spreads + q_total * means.sum(axis=-1)


def _concentrations(eta: np.ndarray) -> np.ndarray:
    """Solve ψ(aᵢ) − ψ(Σa) = ηᵢ, a row at a time, as a bracketed root in the total alone."""
    from scipy.optimize.elementwise import find_root

    ranked = np.sort(eta, axis=1)
    slack = -np.expm1(ranked[:, -1]) - np.exp(ranked[:, :-1]).sum(axis=1)
    require(slack > 0, "Their exponentials must add up to less than 1.")

    def excess(log_total: np.ndarray, rows: np.ndarray) -> np.ndarray:
        a = inverse_digamma(ranked[rows] + special.digamma(np.exp(log_total))[..., None])
        return np.log(digamma_rise(a[..., -1], a[..., :-1].sum(axis=-1)) / -ranked[rows, -1])

    bracket = np.log(-0.5 / ranked[:, 0]), np.log(1 + eta.shape[1] / slack)
    root = find_root(excess, bracket, args=(np.arange(len(eta)),), tolerances={"xatol": 1e-15})
    require(root.success, "They lie within rounding of the family's edge.")
    return inverse_digamma(eta + special.digamma(np.exp(root.x))[:, None])


class Dirichlet(Concentrations):
    """The concentrations `a`. θ = a and η = E log x."""

    event_axes: ClassVar = {"a": 1}

    def __init__(self, a: ArrayLike) -> None:
        self.a = positive(a, "a", 1)
        require(self.a.shape[-1] > 1, "a needs at least two entries.")

    def logp(self, x: ArrayLike) -> np.ndarray:
        return self._logp(np.asarray(x, float))


class Beta(Concentrations):
    """The shapes `alpha` and `beta`. θ = (α, β) and η = (E log x, E log(1 − x))."""

    event_axes: ClassVar = {"alpha": 0, "beta": 0}
    size = 2

    def __init__(self, alpha: ArrayLike, beta: ArrayLike) -> None:
        self.a = stack(positive(alpha, "alpha"), positive(beta, "beta"))

    @property
    def alpha(self) -> np.ndarray:
        return self.a[..., 0]

    @property
    def beta(self) -> np.ndarray:
        return self.a[..., 1]

    def logp(self, x: ArrayLike) -> np.ndarray:
        return self._logp(stack(x, 1 - np.asarray(x, float)))
