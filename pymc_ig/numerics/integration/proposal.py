"""A mixture of Student's t, fitted to a curved or skewed density by rounds of importance sampling.

Each round refits the components to all weighted draws so far, by em (Cappé et al. 2008).
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from pymc_ig.numerics.integration.bridge import Ratios
from pymc_ig.numerics.integration.gaussian import Gaussian
from pymc_ig.numerics.integration.importance import student_density
from pymc_ig.numerics.integration.target import Target

MOST_COORDINATES = 20
_ROUNDS, _STEPS, _COMPONENTS = 4, 8, 8
_NU, _BROAD_NU, _BROAD_SHARE = 6.0, 2.0, 0.15


@dataclass(frozen=True)
class Patchwork:
    """The first of the `centres` is broad, and is never refitted."""

    target: Target
    centres: list[Gaussian]
    shares: np.ndarray

    def _nu(self, i: int) -> float:
        return _NU + self.target.size / 2 if i else _BROAD_NU

    def _parts(self, u: np.ndarray) -> np.ndarray:
        """Return the log of each component's share times its density: (component, point)."""
        found = []
        for i, q in enumerate(self.centres):
            squares = np.vecdot(u - q.mean, (u - q.mean) @ q.precision)
            found.append(np.log(self.shares[i]) + student_density(q, self._nu(i), squares))
        return np.array(found)

    def logp(self, u: np.ndarray) -> np.ndarray:
        return special.logsumexp(self._parts(u), axis=0)

    def sample(self, n: int, rng: np.random.Generator) -> np.ndarray:
        found = []
        for i, size in enumerate(rng.multinomial(n, self.shares / self.shares.sum())):
            q, nu = self.centres[i], self._nu(i)
            z = rng.standard_normal((size, len(q.mean))) * np.sqrt(
                nu / rng.chisquare(nu, (size, 1))
            )
            found += [q.mean + q.offsets(z)] if size else []
        return np.vstack(found)

    def draw(self, n: int, rng: np.random.Generator) -> Ratios:
        """Return the ratios at independent draws."""
        u = self.sample(n, rng)
        return Ratios(self.target.logp(u) - self.logp(u), np.zeros((n, 0)))

    def refitted(self, u: np.ndarray, rng: np.random.Generator) -> "Patchwork":
        """Return components fitted to some equally weighted points."""
        size, broad = u.shape[1], self.centres[0]
        spread = np.atleast_2d(np.cov(u.T)) + 1e-3 * broad.factor.solve(np.eye(size))
        seeds = u[rng.choice(len(u), _COMPONENTS, replace=False)]
        centres = [Gaussian.of_covariance(seed, spread) for seed in seeds]
        counts = np.ones(_COMPONENTS)
        for step in range(_STEPS + 1):
            shares = np.r_[_BROAD_SHARE, (1 - _BROAD_SHARE) * counts / counts.sum()]
            found = Patchwork(self.target, [broad, *centres], shares)
            if step == _STEPS:
                break
            members = special.softmax(found._parts(u)[1:], axis=0) + 1e-9
            counts, centres = members.sum(axis=1), []
            for weights, count in zip(members, counts, strict=True):
                mean = weights @ u / count
                squares = (weights * (u - mean).T) @ (u - mean) + (size + 2) * spread / 2
                centres.append(Gaussian.of_covariance(mean, squares / (count + size + 2)))
        return found


def patchwork(target: Target, q: Gaussian, n: int, rng: np.random.Generator) -> Patchwork:
    """Adapt a proposal from a Gaussian, with n draws a round."""
    proposals = [Patchwork(target, [Gaussian.of(q.mean, q.precision / 2)], np.ones(1))]
    u, logp = np.zeros((0, target.size)), np.zeros(0)
    for _ in range(_ROUNDS):
        new = proposals[-1].sample(n, rng)
        u, logp = np.vstack([u, new]), np.append(logp, target.logp(new))
        log = logp - np.logaddexp.reduce([p.logp(u) for p in proposals])
        if log.max() == -np.inf:
            continue
        weights = np.exp(log - log.max())
        weights = np.minimum(weights, np.sort(weights)[-10] or 1)  # so that no few draws decide
        picks = rng.choice(len(u), 2000, p=weights / weights.sum())
        proposals.append(proposals[-1].refitted(u[picks], rng))
    return proposals[-1]
