"""The integral of a density, by importance sampling or by bridge sampling (Meng and Wong 1996)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from pymc_ig.numerics.integration.chain_diagnostics import effective_size
from pymc_ig.numerics.integration.gaussian import Gaussian
from pymc_ig.numerics.integration.pareto import pareto_shape
from pymc_ig.numerics.integration.proposal import StudentMixture
from pymc_ig.numerics.integration.target import Target
from pymc_ig.numerics.passes import passes


class LogIntegral(NamedTuple):
    """An estimated log integral. `mcse_holds` where the weights are even enough to trust `mcse`."""

    log: float
    mcse: float
    mcse_holds: bool
    method: str
    is_bridged: bool = False


class Ratios(NamedTuple):
    """log target − log proposal at some points, and controls with mean 0 under the proposal."""

    log: np.ndarray
    controls: np.ndarray

    def joined(self, other: "Ratios") -> "Ratios":
        return Ratios(np.r_[self.log, other.log], np.vstack([self.controls, other.controls]))


@dataclass(frozen=True)
class RatioSampler:
    """Draws the ratios of a target to a proposal.

    With a `mirror`, the target is averaged with its mirror image about that point, which has the
    same integral and no skew (Warp-III: Meng and Schilling 2002).
    """

    target: Target
    proposal: StudentMixture
    mirror: np.ndarray | None = None

    @classmethod
    def mirrored(cls, target: Target, q: Gaussian) -> "RatioSampler":
        return cls(target, StudentMixture.defensive(q), q.mean)

    def _ratios(self, u: np.ndarray) -> Ratios:
        components = self.proposal.component_logp(u)
        log_q = self.proposal.mixed(components)
        if self.mirror is None:
            return Ratios(self.target.logp(u) - log_q, np.zeros((len(u), 0)))
        both = self.target.logp(np.vstack([u, 2 * self.mirror - u])).reshape(2, -1)
        # Each component integrates to 1, which gives a control; the last follows from the rest.
        return Ratios(np.logaddexp(*both) - np.log(2) - log_q, np.expm1(components[:-1] - log_q).T)

    def at(self, u: np.ndarray) -> np.ndarray:
        """Return the log ratios at given points."""
        parts = passes(len(u), self.target.size // 8)
        return np.concatenate([self._ratios(u[part]).log for part in parts])

    def draw(self, n: int, rng: np.random.Generator) -> Ratios:
        """Return the ratios at independent draws, which are not in a random order."""
        sizes = [part.stop - part.start for part in passes(n, self.target.size // 8)]
        parts = [self._ratios(self.proposal.sample(size, rng)) for size in sizes]
        return Ratios(*map(np.concatenate, zip(*parts, strict=True)))


def _control_variates(controls: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function that takes from a sample what the controls explain, and keeps its mean."""
    regression = np.linalg.pinv(controls - controls.mean(axis=0), rtol=1e-12)
    return lambda x: x - controls @ (regression @ (x - x.mean()))


def importance(drawn: Ratios) -> LogIntegral:
    """Estimate the integral by the mean of the importance weights."""
    top, n = drawn.log.max(), len(drawn.log)
    weights = np.exp(drawn.log - top)
    terms = _control_variates(drawn.controls)(weights)
    if not terms.mean() > 0:
        return LogIntegral(np.nan, np.inf, False, "importance sampling")
    ess, slight = weights.sum() ** 2 / (weights @ weights), weights.max() < 0.01 * weights.sum()
    k = pareto_shape(weights[None])[0]
    even = ess > min(200, n / 4) and (k < 0.5 or (slight and k < 0.7))
    # However even the weights, n draws cannot rule out about 1 / n of the mass in the far tails.
    mcse = np.hypot(terms.std(ddof=3) / terms.mean() / np.sqrt(n), 1 / n)
    return LogIntegral(float(top + np.log(terms.mean())), mcse, bool(even), "importance sampling")


def _solve_bridge(
    imbalance: Callable[[np.ndarray], np.ndarray], low: np.ndarray, high: np.ndarray, halvings: int
) -> np.ndarray:
    """Bisect for the log integrals at which the bridge's two sides balance. `imbalance` falls."""
    for _ in range(halvings):
        middle = (low + high) / 2
        above = imbalance(middle) > 0
        low, high = np.where(above, middle, low), np.where(above, high, middle)
    return middle


def bridge(drawn: Ratios, chains: np.ndarray) -> LogIntegral:
    """Estimate the integral by the optimal bridge. `chains` holds log ratios at posterior draws."""
    n, effective = len(drawn.log), min(float(effective_size(chains)), chains.size)
    odds, controlled = np.log(effective / n), _control_variates(drawn.controls)

    def sides(log: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        of_proposal = controlled(special.expit(drawn.log - log + odds))
        return of_proposal * n / effective, special.expit(log - odds - chains)

    def imbalance(log: np.ndarray) -> np.ndarray:
        of_proposal, of_posterior = sides(log)
        return of_proposal.mean() - of_posterior.mean()

    low, high = np.median(chains) + np.array([-50, 50])
    if not (np.isfinite(chains).all() and imbalance(low) > 0 > imbalance(high)):
        return LogIntegral(np.nan, np.inf, False, "bridge sampling")
    log = _solve_bridge(imbalance, low, high, halvings=40)  # to 1e-10
    of_proposal, of_posterior = sides(log)
    variance = of_proposal.var() / n + of_posterior.var() / effective_size(of_posterior)
    mcse = np.hypot(np.sqrt(variance) / of_posterior.mean(), 1 / n)
    overlap = of_posterior.mean() * effective  # about how many draws lie where both densities do
    return LogIntegral(float(log), float(mcse), bool(overlap > 30), "bridge sampling", True)


@np.errstate(all="ignore")
def annealed_bridge(up: np.ndarray, down: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return Bennett's estimates of many log integrals, and their variances.

    `up` and `down` hold the work of annealing each way, a row for each chain.
    """

    def log_sides(log: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return -np.logaddexp(0, log - up), -np.logaddexp(0, down - log)

    def imbalance(log: np.ndarray) -> np.ndarray:
        forward, backward = log_sides(log)
        return np.logaddexp.reduce(forward) - np.logaddexp.reduce(backward)

    both = np.concatenate([up, down]).clip(-1e12)
    log = _solve_bridge(imbalance, both.min(axis=0) - 1, both.max(axis=0) + 1, halvings=80)
    weights = [np.exp(x - np.logaddexp.reduce(x)) for x in log_sides(log)]
    variance = sum(len(x) * x.var(axis=0, ddof=1) for x in weights)
    disjoint = up.clip(-1e12).max(axis=0) < down.min(axis=0)
    return log, variance + disjoint * down.var(axis=0)
