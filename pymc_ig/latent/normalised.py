"""Latents whose density is written without its normaliser, which then has to be divided out."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from pymc_ig.engine.batches import Values
from pymc_ig.latent.conditional import Conditional, Moments, Nodes
from pymc_ig.numerics.linalg.batched_ldl import adder, apply


class Normalised(Conditional):
    """The conditional `joint`, with the mass of the latents' own density `prior` taken out."""

    def __init__(
        self, joint: Conditional, prior: Conditional, given: Callable[[Values], Conditional]
    ) -> None:
        super().__init__(joint.integrand, joint.values)
        self.joint, self.prior, self._given = joint, prior, given
        self.error = max(joint.error, prior.error)

    @property
    def width(self) -> int:
        return self.joint.width

    def _in_units(self, x: np.ndarray) -> np.ndarray:
        """Add the prior's units (batch, unit, ...) into those of the whole model."""
        own, whole = self.prior.integrand.latent_units(), self.integrand.latent_units()
        target = np.zeros(x.shape[1], int)
        for name, unit in own.items():
            target[unit] = whole[name]
        return apply(adder(target, self.integrand.units.n), x.swapaxes(0, 1)).swapaxes(0, 1)

    def _unit_log_likelihood(self) -> np.ndarray:
        return self.joint.unit_log_likelihood - self._in_units(self.prior.unit_log_likelihood)

    @property
    def possible(self) -> np.ndarray:
        return self.joint.possible

    @property
    def log_likelihood_mcse(self) -> np.ndarray:
        return np.hypot(self.joint.log_likelihood_mcse, self.prior.log_likelihood_mcse)

    @cached_property
    def score(self) -> np.ndarray:
        return self.joint.score - self.prior.score

    @property
    def score_mcse(self) -> np.ndarray:
        return np.hypot(self.joint.score_mcse, self.prior.score_mcse)

    @cached_property
    def packed_scores(self) -> np.ndarray:
        return (self.joint.unit_scores - self._in_units(self.prior.unit_scores)).transpose(2, 0, 1)

    @property
    def unit_score_batches(self) -> np.ndarray:
        joint, prior = self.joint.unit_score_batches, self.prior.unit_score_batches
        if not len(prior):
            return joint - self._in_units(self.prior.unit_scores)
        prior = np.array([self._in_units(x) for x in prior])
        return (joint if len(joint) else self.joint.unit_scores) - prior

    @property
    def packed_squares(self) -> np.ndarray:
        noise = self.joint.unit_scores.mT @ self.joint.unit_scores - self.joint.squared_scores
        return super().packed_squares - noise

    @property
    def missing_information(self) -> np.ndarray:
        return self.joint.missing_information

    @property
    def information_batches(self) -> np.ndarray:
        parts = [
            c.information_batches if len(c.information_batches) else c.observed_information
            for c in (self.joint, self.prior)
        ]
        difference = parts[0] - parts[1]
        return difference if difference.ndim == 4 else super().information_batches

    def _at(self, other: Values) -> Conditional:
        return self.prior if other is self.values else self._given({**self.values, **other})

    def expected_log_density(self, other: Values) -> np.ndarray:
        mass = self._at(other).log_likelihood
        return self.joint.expected_log_density(other) - np.where(mass > -np.inf, mass, np.inf)

    def expected_gradient(self, other: Values) -> np.ndarray:
        return self.joint.expected_gradient(other) - self._at(other).score

    def packed_hessian(self, other: Values) -> np.ndarray:
        return self.joint.expected_hessian(other) + self._at(other).observed_information

    def nodes(self, copies: int = 1) -> Nodes:
        return self.joint.nodes(copies)

    def moments(self) -> Moments:
        return self.joint.moments()

    def draw(self, n: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        return self.joint.draw(n, rng)
