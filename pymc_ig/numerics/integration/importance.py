"""Adaptive importance sampling, with Pareto-smoothed weights (Vehtari et al. 2024).

An e-projection is narrower than the posterior, so it makes a poor proposal as it stands. The
proposals are Student's t around it, and then around the moments so far.
"""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
from scipy import special

from pymc_ig.numerics.integration.gaussian import Gaussian
from pymc_ig.numerics.integration.pareto import pareto_smooth
from pymc_ig.numerics.integration.proposal import StudentMixture
from pymc_ig.numerics.integration.target import Target

K_LIMIT = 0.7  # the Pareto k̂ above which importance sampling converges too slowly
FEW_COORDINATES = 50  # up to which it usually works
MOST_COORDINATES = 500  # beyond which it never does
ENOUGH = 4000  # an effective sample size that leaves an error of 0.016 sd
_ROUNDS = 6  # at most; each may be twice as large as the last
_FIRST = 5000  # draws in the first round


def smooth(log_ratios: np.ndarray) -> tuple[np.ndarray, float]:
    """Return normalised, smoothed weights and k̂, which is 0 for equal ratios."""
    (weights,), (k,) = pareto_smooth(log_ratios[None])
    equal = np.quantile(weights, 0.8) > 1 - 1e-6  # but for rounding, at least in the tail
    return weights / weights.sum(), 0.0 if equal else float(k)


class Weighted(NamedTuple):
    """An importance sample, with its Pareto `k`.

    `weights` are for the target. `control` are for the starting Gaussian, as a control variate.
    """

    u: np.ndarray
    logp: np.ndarray
    weights: np.ndarray
    control: np.ndarray
    k: float
    log_evidence: float

    @property
    def ess(self) -> float:
        return float(1 / (self.weights @ self.weights))

    @property
    def reliable(self) -> bool:
        """Whether the weights are even enough for means and sds."""
        # A tail, however shaped, does not matter while it holds little of the weight.
        slight = self.weights.max() < max(0.002, 5 / len(self.weights))
        return self.ess > 200 and (self.k <= K_LIMIT or bool(slight))

    def moments(self, q: Gaussian) -> tuple[np.ndarray, np.ndarray]:
        """Return the posterior's mean and covariance. They are exact where it is q."""
        offsets, change = self.u - q.mean, self.weights - self.control
        if change @ change < self.weights @ self.weights / 2:
            shift, own = change @ offsets, q.covariance()
            covariance = own + (change * offsets.T) @ offsets - np.outer(shift, shift)
            with suppress(np.linalg.LinAlgError):
                np.linalg.cholesky(covariance)
                return q.mean + shift, covariance
        shift = self.weights @ offsets
        offsets -= shift
        return q.mean + shift, (self.weights * offsets.T) @ offsets

    def resample(self, n: int, along: int, rng: np.random.Generator) -> np.ndarray:
        """Return the indices of n draws, stratified along one coordinate and then shuffled."""
        order = np.argsort(self.u[:, along])
        levels = np.cumsum(self.weights[order])
        picks = np.searchsorted(levels, (np.arange(n) + rng.random(n)) / n * levels[-1])
        return rng.permutation(order[picks])


def _adapted(weighted: Weighted, q: Gaussian, last: Gaussian) -> Gaussian:
    """Move the proposal towards the moments, as far as their precision warrants."""
    size = len(q.mean)
    mean, covariance = weighted.moments(q)
    trust = weighted.ess / (weighted.ess + size**2 / 2 + 4)
    covariance = trust * covariance + (1 - trust) * last.covariance()
    with suppress(np.linalg.LinAlgError):
        return Gaussian.of_covariance(last.mean + trust**0.5 * (mean - last.mean), covariance)
    return last


def importance_sample(
    target: Target, q: Gaussian, goal: int, work: int, rng: np.random.Generator
) -> Weighted:
    """Draw in rounds, until the effective sample size reaches `goal`.

    No round takes more than about `work`, and once that is spent `ENOUGH` will do. The first
    rounds are the smallest, since their proposals are the worst.
    """
    most = min(goal + goal // 4, max(500, work // target.cost))
    centre, rounds = q, list[tuple[StudentMixture, int]]()
    u, logp, log_q, summed = np.zeros((0, target.size)), np.zeros(0), np.zeros(0), np.zeros(0)
    for done in range(1, _ROUNDS + 1):
        proposal, n = StudentMixture.around(centre), min(most, _FIRST * 2 ** (done - 1))
        new = proposal.sample(n, rng, stratify=True)
        rounds.append((proposal, n))
        summed = np.r_[  # all rounds' densities, each times its number of draws
            np.logaddexp(summed, proposal.logp(u) + np.log(n)),
            np.logaddexp.reduce([p.logp(new) + np.log(m) for p, m in rounds]),
        ]
        u = np.vstack([u, new])
        logp, log_q = np.r_[logp, target.logp(new)], np.r_[log_q, q.logp(new)]
        weights, k = smooth(logp - summed)
        evidence = float(special.logsumexp(logp - summed))
        weighted = Weighted(u, logp, weights, smooth(log_q - summed)[0], k, evidence)
        wanted = goal if 2 * len(u) * target.cost < work else min(goal, ENOUGH)
        if weighted.reliable and weighted.ess >= wanted and (k <= K_LIMIT or done > 1):
            break
        funnel = len(u) > 10 * _FIRST and k > K_LIMIT and weighted.ess < len(u) / 100
        if funnel or (done > 1 and weighted.ess < min(20, target.size)):
            break
        centre = _adapted(weighted, q, centre)
    return weighted
