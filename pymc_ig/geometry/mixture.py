"""Mixtures of fixed components, whose weights are the expectation coordinates."""

from collections.abc import Sequence
from copy import copy
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from pymc_ig.core.errors import NotDefinedError
from pymc_ig.core.memory import require_memory
from pymc_ig.geometry.discrete import Categorical, Cells, Poisson
from pymc_ig.geometry.distribution import (
    Chart,
    Distribution,
    OutsideError,
    check_chart,
    require,
    simplex,
    vectors,
)
from pymc_ig.geometry.gamma import Beta, Exponential, Gamma
from pymc_ig.geometry.gaussian import Normal
from pymc_ig.geometry.solvers import match, solver
from pymc_ig.numerics.formulas.special import mass_kl, remainder, simplex_change
from pymc_ig.numerics.integration.rules import gauss_legendre


class ComponentGrid(NamedTuple):
    """Each component's mass at each node, and the log of the length that a node stands for."""

    masses: np.ndarray
    log_widths: np.ndarray


class Mixture(Distribution):
    """Σ wᵢ pᵢ(x) with fixed components. ηᵢ = wᵢ and θᵢ = ∫ (pᵢ − p₀) log p, for i ≥ 1.

    Parameters
    ----------
    w
        Positive weights that add up to 1 along the last axis.
    components
        A list or a batch of scalar distributions on one kind of support. Discrete ones are summed,
        and continuous ones integrated on one fixed grid, to about 1e-9.
    """

    event_axes: ClassVar = {"w": 1}

    def __init__(self, w: ArrayLike, components: Sequence[Distribution] | Distribution) -> None:
        self.w, self.components = simplex(w, "w"), tuple(components)
        if not all(isinstance(c, Distribution) and not c.shape for c in self.components):
            raise TypeError("Each component must be one distribution of ig.geometry.")
        if len(self.components) != self.w.shape[-1]:
            raise ValueError(
                f"There are {self.w.shape[-1]} weights and {len(self.components)} components."
            )
        masses, log_widths = _grid(self.components)
        if np.any(abs(masses.sum(axis=1) - 1) > 1e-6):
            raise NotDefinedError("A component is too narrow for its location to be integrated.")
        live = masses.max(axis=0) > 1e-30
        self.grid = ComponentGrid(
            masses[:, live] / masses.sum(axis=1, keepdims=True), log_widths[live]
        )
        if np.linalg.matrix_rank(self.grid.masses, rtol=1e-12) < len(masses):
            raise NotDefinedError(
                "A component is a combination of the others, so different weights give the same "
                "distribution. Remove it."
            )

    @property
    def _masses(self) -> np.ndarray:
        return np.maximum(self.w @ self.grid.masses, 1e-300)

    @property
    def _log_density(self) -> np.ndarray:
        return np.log(self._masses) - self.grid.log_widths

    @property
    def _differences(self) -> np.ndarray:
        return self.grid.masses[1:] - self.grid.masses[0]

    @property
    def natural(self) -> np.ndarray:
        return self._log_density @ self._differences.T

    @property
    def expectation(self) -> np.ndarray:
        return self.w[..., 1:].copy()

    @property
    def potential(self) -> np.ndarray:
        return -self._log_density @ self.grid.masses[0]

    @property
    def dual_potential(self) -> np.ndarray:
        return np.vecdot(self._masses, self._log_density)

    def logp(self, x: ArrayLike) -> np.ndarray:
        parts = np.stack([c.logp(x) for c in self.components], axis=-1)
        return special.logsumexp(parts + np.log(self.w), axis=-1)

    def with_weights(self, w: ArrayLike) -> Self:
        """Return the mixture of the same components with other weights."""
        new = copy(self)
        new.w = simplex(vectors(w, len(self.components), "list of weights"), "w")
        return new

    def at(self, chart: Chart, coordinates: ArrayLike) -> Self:
        check_chart(chart)
        x = vectors(coordinates, self.dimension, "Mixture")
        if chart == "expectation":
            w = np.concatenate([1 - x.sum(axis=-1, keepdims=True), x], axis=-1)
            require(w > 0, "A Mixture's expectation coordinates are positive, with a sum below 1.")
            return self.with_weights(w)
        k = len(self.components)
        even, w = self.with_weights(np.full(k, 1 / k)), np.empty((*x.shape[:-1], k))
        try:
            for i in np.ndindex(x.shape[:-1]):
                w[i] = match(even, "expectation", np.eye(k - 1), x[i]).w
        except OutsideError:
            raise OutsideError(
                "No positive weights have these natural coordinates. Those of a Mixture fill a "
                "bounded region that need not be convex."
            ) from None
        return self.with_weights(w)

    def _metric(self, chart: str) -> np.ndarray:
        metric = self._differences / self._masses[..., None, :] @ self._differences.T
        if chart == "natural":
            for i in np.ndindex(self.shape):
                metric[i] = solver(metric[i])(np.eye(self.dimension))
        return metric

    def _kl(self, q: Self) -> np.ndarray:
        change = simplex_change(self.w, q.w) @ self.grid.masses
        return mass_kl(self._masses, change, q._log_density - self._log_density).sum(axis=-1)

    def _same_family(self, other: Any) -> bool:
        return isinstance(other, Mixture) and all(map(np.array_equal, self.grid, other.grid))


def _grid(components: Sequence[Any]) -> ComponentGrid:
    """Return the components on one grid: their values, or composite Gauss-Legendre nodes."""
    if all(isinstance(c, Cells | Poisson) for c in components):
        x = np.unique(np.concatenate([_values(c) for c in components]))
        require_memory(32 * len(x) * len(components), "This mixture", "Use fewer components.")
        return ComponentGrid(np.exp([_log_mass(c, x) for c in components]), np.zeros(len(x)))
    parts: list[Any] = [Gamma(1, c.lam) if isinstance(c, Exponential) else c for c in components]
    kinds = set(map(type, parts))
    if len(kinds) > 1 or not kinds <= {Normal, Gamma, Beta}:
        raise ValueError(
            "The components must be scalar and share a support: all Normal, all Beta, all Gamma or "
            "Exponential, or all Bernoulli, Categorical or Poisson."
        )
    knots = np.unique(np.concatenate([_knots(c) for c in parts]))
    nodes, weights = gauss_legendre(10)
    require_memory(320 * len(knots) * len(parts), "This mixture", "Use fewer components.")
    y = (knots[:-1, None] + np.diff(knots)[:, None] * nodes).ravel()
    log_widths = np.log(np.diff(knots)[:, None] * weights).ravel()
    with np.errstate(over="ignore"):
        on_line = [_on_line(c, y) for c in parts]
    return ComponentGrid(
        np.exp([logp + log_widths for logp, _ in on_line]), log_widths + on_line[0][1]
    )


def _values(c: Cells | Poisson) -> np.ndarray:
    if isinstance(c, Cells):
        return np.arange(c.cells.shape[-1])
    reach = 12 * np.sqrt(c.mu) + 30
    require_memory(200 * reach, "This Poisson component", "Use a Normal in its place.")
    return np.arange(max(int(c.mu - reach), 0), int(c.mu + reach))


def _log_mass(c: Cells | Poisson, x: np.ndarray) -> np.ndarray:
    if isinstance(c, Cells):
        return np.append(c.log_cells, -np.inf)[np.minimum(x, len(c.cells))]
    n = np.maximum(x, 1.0)  # Stirling's form does not cancel at large means
    logp = -mass_kl(n, c.mu - n, np.log(c.mu / n)) - remainder(n) - np.log(n)
    return np.where(x > 0, logp, -c.mu)


def _knots(c: Normal | Gamma | Beta) -> np.ndarray:
    """Return points around the peak of x, log x or logit x, at steps that grow into the tails."""
    if isinstance(c, Normal):
        return c.mu + c.sigma * np.arange(-11, 11.1, 0.5)
    least = float(c.alpha if isinstance(c, Gamma) else c.a.min())
    scale, reach = min(1, least**-0.5), 60 / least + 15 / np.sqrt(least)
    steps = scale * np.sinh(np.arange(0, np.arcsinh(reach / scale) + 0.15, 0.15))
    # With small shapes the density bends far from its peak, where the other factor sets in.
    knee = np.maximum(c.alpha, 1) / (np.maximum(c.beta, 1) if isinstance(c, Beta) else c.beta)
    return (np.log([c.alpha / c.beta, knee])[:, None] + np.r_[-steps, steps]).ravel()


def _on_line(c: Normal | Gamma | Beta, y: np.ndarray) -> tuple[np.ndarray, np.ndarray | float]:
    """Return the log density of y = x, log x or logit x, and log dx/dy."""
    if isinstance(c, Normal):
        return c.logp(y), 0.0
    if isinstance(c, Gamma):
        u = y - np.log(c.alpha / c.beta)
        return -c.alpha * (np.expm1(u) - u) - remainder(c.alpha), y
    mean, x = Categorical(c.a / c.a.sum()), Categorical(logit_p=y[:, None] * [1, 0])
    logp = remainder(c.a.sum()) - remainder(c.a).sum() - c.a.sum() * mean._kl(x)
    return logp, x.log_cells.sum(axis=-1)
