"""The integral of a density, by importance sampling or by bridge sampling (Meng and Wong 1996).

Both use the density averaged with its mirror image about the proposal's centre, which has the
same integral and no skew (Warp-III: Meng and Schilling 2002).
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from pymc_ig.numerics.integration.chain_diagnostics import effective_size
from pymc_ig.numerics.integration.gaussian import Gaussian
from pymc_ig.numerics.integration.importance import student_density
from pymc_ig.numerics.integration.pareto import pareto_shape
from pymc_ig.numerics.integration.target import Target
from pymc_ig.numerics.passes import passes

_SHARES = np.array([0.6, 0.3, 0.1])  # of a Gaussian, a Student's t, and one with heavier tails


class LogIntegral(NamedTuple):
    """A log integral. It is `reliable` where its weights are even enough for `mcse` to hold."""

    log: float
    mcse: float
    reliable: bool
    method: str


class Ratios(NamedTuple):
    """log target − log proposal at some points, and controls with mean 0 under the proposal."""

    log: np.ndarray
    controls: np.ndarray

    def joined(self, other: "Ratios") -> "Ratios":
        return Ratios(np.r_[self.log, other.log], np.vstack([self.controls, other.controls]))


@dataclass(frozen=True)
class Proposal:
    """A Gaussian mixed with Student's t of the same centre, which keeps the weights bounded."""

    target: Target
    q: Gaussian

    @property
    def _nu(self) -> np.ndarray:
        return np.array([4 + self.target.size / 2, 3.0])

    def _ratios(self, offsets: np.ndarray) -> Ratios:
        q, squares = self.q, np.vecdot(offsets, offsets @ self.q.precision)
        parts = np.stack(
            [q.log_density(squares), *(student_density(q, nu, squares) for nu in self._nu)], axis=1
        )
        mixture = special.logsumexp(parts, b=_SHARES, axis=1)
        both = self.target.logp(np.vstack([q.mean + offsets, q.mean - offsets])).reshape(2, -1)
        log = np.logaddexp(*both) - np.log(2) - mixture
        return Ratios(log, np.expm1(parts[:, :2] - mixture[:, None]))

    def at(self, u: np.ndarray) -> np.ndarray:
        """Return the log ratios at given points."""
        parts = passes(len(u), self.target.size // 8)
        return np.concatenate([self._ratios(u[part] - self.q.mean).log for part in parts])

    def draw(self, n: int, rng: np.random.Generator) -> Ratios:
        """Return the ratios at independent draws."""
        found = Ratios(np.zeros(0), np.zeros((0, 2)))
        for part in passes(n, self.target.size // 8):
            kind = rng.choice(3, part.stop - part.start, p=_SHARES)
            nu = self._nu[np.maximum(kind - 1, 0)]
            stretch = np.where(kind > 0, np.sqrt(nu / rng.chisquare(nu)), 1)
            z = rng.standard_normal((len(kind), self.target.size)) * stretch[:, None]
            found = found.joined(self._ratios(self.q.offsets(z)))
        return found


def _controlled(x: np.ndarray, controls: np.ndarray) -> np.ndarray:
    """Take from a sample what the controls explain. Its expectation is unchanged."""
    centred = controls - controls.mean(axis=0)
    return x - controls @ np.linalg.lstsq(centred, x - x.mean())[0]


def importance(drawn: Ratios) -> LogIntegral:
    """Average the weights."""
    top, n = drawn.log.max(), len(drawn.log)
    weights = np.exp(drawn.log - top)
    terms = _controlled(weights, drawn.controls)
    if not terms.mean() > 0:
        return LogIntegral(np.nan, np.inf, False, "importance sampling")
    ess, slight = weights.sum() ** 2 / (weights @ weights), weights.max() < 0.01 * weights.sum()
    k = pareto_shape(weights[None])[0]
    reliable = ess > min(200, n / 4) and (k < 0.5 or (slight and k < 0.7))
    # However even the weights, n draws cannot rule out a share of about 1 / n in the far tails.
    mcse = np.hypot(terms.std(ddof=3) / terms.mean() / np.sqrt(n), 1 / n)
    return LogIntegral(
        float(top + np.log(terms.mean())), mcse, bool(reliable), "importance sampling"
    )


def bridge(drawn: Ratios, chains: np.ndarray) -> LogIntegral:
    """Solve for the optimal bridge. `chains` holds the log ratios at posterior draws."""
    n, effective = len(drawn.log), min(float(effective_size(chains)), chains.size)
    odds, middle = np.log(effective / n), np.median(chains)

    def sides(log: float) -> tuple[np.ndarray, np.ndarray]:
        ours = _controlled(special.expit(drawn.log - log + odds), drawn.controls)
        return ours * n / effective, special.expit(log - odds - chains)

    def imbalance(log: float) -> float:
        ours, theirs = sides(log)
        return float(ours.mean() - theirs.mean())

    if not (np.isfinite(chains).all() and imbalance(middle - 50) > 0 > imbalance(middle + 50)):
        return LogIntegral(np.nan, np.inf, False, "bridge sampling")
    log = optimize.brentq(imbalance, middle - 50, middle + 50, xtol=1e-10)
    ours, theirs = sides(log)
    mcse = np.sqrt(ours.var() / n + theirs.var() / effective_size(theirs)) / theirs.mean()
    mcse = np.hypot(mcse, 1 / n)
    overlap = theirs.mean() * effective  # about how many draws lie where both densities do
    return LogIntegral(float(log), float(mcse), bool(overlap > 30), "bridge sampling")
