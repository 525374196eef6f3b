"""The proposal of every importance sampler here: a mixture of multivariate Student's t."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from pymc_ig.numerics.integration.gaussian import Gaussian, stratified
from pymc_ig.numerics.integration.target import Target

MIXTURE_COORDINATES = 20  # up to which a few thousand draws can place several components
_COMPONENTS = 8  # enough to follow a curved ridge
_ROUNDS = 4  # of drawing and refitting
_EM_STEPS = 8  # in a round; a proposal need not be converged
_BROAD_WEIGHT = 0.15  # of the component that is never refitted, which bounds the weights


class Student(NamedTuple):
    """Student's t with the location and scale of `centre`. With infinite `nu` it is `centre`."""

    centre: Gaussian
    nu: float

    def log_density(self, squares: np.ndarray) -> np.ndarray:
        """Return the log density at the given squared Mahalanobis distances."""
        nu, size = self.nu, len(self.centre.mean)
        if nu == np.inf:
            return self.centre.log_density(squares)
        constant = special.gammaln((nu + size) / 2) - special.gammaln(nu / 2)
        constant += (self.centre.factor.logdet - size * np.log(nu * np.pi)) / 2
        return constant - (nu + size) / 2 * np.log1p(squares / nu)

    def sample(self, n: int, rng: np.random.Generator, stratify: bool) -> np.ndarray:
        size = len(self.centre.mean)
        z = stratified(n, size, rng) if stratify else rng.standard_normal((n, size))
        if self.nu < np.inf:
            z /= np.sqrt(rng.chisquare(self.nu, (n, 1)) / self.nu)
        return self.centre.mean + self.centre.offsets(z)


@dataclass(frozen=True)
class StudentMixture:
    """A mixture of Student's t, whose `weights` add up to 1. Arrays of points have a row each."""

    components: Sequence[Student]
    weights: Sequence[float] = (1.0,)

    @classmethod
    def around(cls, q: Gaussian) -> "StudentMixture":
        """Return one t around q. In more dimensions its tails must be lighter, to waste no more."""
        return cls([Student(q, 4 + len(q.mean) / 2)])

    @classmethod
    def defensive(cls, q: Gaussian) -> "StudentMixture":
        """Return q mixed with two t of its centre, which bound the weights (Hesterberg 1995)."""
        components = [Student(q, np.inf), *cls.around(q).components, Student(q, 3.0)]
        return cls(components, (0.6, 0.3, 0.1))

    def component_logp(self, u: np.ndarray) -> np.ndarray:
        """Return each component's own log density: (component, point)."""
        centres = {id(t.centre): t.centre for t in self.components}  # they may have one in common
        squares = {key: q.squared_distance(u) for key, q in centres.items()}
        return np.array([t.log_density(squares[id(t.centre)]) for t in self.components])

    def mixed(self, component_logp: np.ndarray) -> np.ndarray:
        """Return the mixture's log density, given its components'."""
        return np.logaddexp.reduce(component_logp + np.log(self.weights)[:, None])

    def logp(self, u: np.ndarray) -> np.ndarray:
        return self.mixed(self.component_logp(u))

    def sample(self, n: int, rng: np.random.Generator, stratify: bool = False) -> np.ndarray:
        """Return draws, grouped by component. They are independent unless stratified."""
        pairs = zip(self.components, rng.multinomial(n, self.weights), strict=True)
        return np.vstack([t.sample(count, rng, stratify) for t, count in pairs if count])

    def refit(self, u: np.ndarray, rng: np.random.Generator) -> "StudentMixture":
        """Keep the first component, and fit new others to equally weighted points by em."""
        size, broad = u.shape[1], self.components[0]

        def mixture_of(centres: list[Gaussian], counts: np.ndarray) -> StudentMixture:
            weights = [_BROAD_WEIGHT, *(1 - _BROAD_WEIGHT) * counts / counts.sum()]
            return StudentMixture([broad, *(Student(q, 6 + size / 2) for q in centres)], weights)

        spread = np.atleast_2d(np.cov(u.T)) + 1e-3 * broad.centre.covariance()
        seeds = u[rng.choice(len(u), _COMPONENTS, replace=False)]
        centres = [Gaussian.of_covariance(seed, spread) for seed in seeds]
        mixture = mixture_of(centres, np.ones(_COMPONENTS))
        for _ in range(_EM_STEPS):
            joint = mixture.component_logp(u) + np.log(mixture.weights)[:, None]
            responsibilities = special.softmax(joint[1:], axis=0) + 1e-9
            counts, centres = responsibilities.sum(axis=1), []
            for weights, count in zip(responsibilities, counts, strict=True):
                mean = weights @ u / count
                # The spread of all points acts as a prior, so that no component collapses.
                squares = (weights * (u - mean).T) @ (u - mean) + (size + 2) * spread / 2
                centres.append(Gaussian.of_covariance(mean, squares / (count + size + 2)))
            mixture = mixture_of(centres, counts)
        return mixture


def adapt_mixture(target: Target, q: Gaussian, n: int, rng: np.random.Generator) -> StudentMixture:
    """Fit a mixture to a curved or skewed density, from around q (Cappé et al. 2008).

    Each round makes n draws, and refits the components to all weighted draws so far.
    """
    proposals = [StudentMixture([Student(Gaussian.of(q.mean, q.precision / 2), 2.0)])]
    u, logp = np.zeros((0, target.size)), np.zeros(0)
    for _ in range(_ROUNDS):
        new = proposals[-1].sample(n, rng)
        u, logp = np.vstack([u, new]), np.append(logp, target.logp(new))
        log_weights = logp - np.logaddexp.reduce([p.logp(u) for p in proposals])
        if log_weights.max() == -np.inf:
            continue
        weights = np.exp(log_weights - log_weights.max())
        weights = np.minimum(weights, np.sort(weights)[-10] or 1)  # so that no few draws decide
        picks = rng.choice(len(u), 2000, p=weights / weights.sum())
        proposals.append(proposals[-1].refit(u[picks], rng))
    return proposals[-1]
