"""A large continuous field, by the Laplace approximation."""

from functools import cached_property

import numpy as np

from pymc_ig.latent.conditional import Conditional, Moments, Nodes
from pymc_ig.latent.curvature import Curvature, curvature_of
from pymc_ig.latent.gaussian import Gaussian
from pymc_ig.latent.method import Recipe, Solver
from pymc_ig.model.engine.program import Values, count


class Laplace(Gaussian):
    """The Gaussian at the mode, with expectations to the order of the Laplace approximation.

    The mean lies beside the mode by Σ ∇(−½ log det). With that shift among the nodes, Fisher's
    identity gives the gradient of the Laplace log likelihood itself.
    """

    reach = 2e-3

    def __init__(self, curvature: Curvature, values: Values, near: Conditional | None) -> None:
        start = (
            near.mean if isinstance(near, Laplace) and near.batch in (1, count(values)) else None
        )
        mode, precision, self.settled = curvature.mode(values, start)
        super().__init__(curvature, values, mode, precision)

    def _unit_log_likelihood(self) -> np.ndarray:
        return np.where(self.settled, super()._unit_log_likelihood(), -np.inf)

    @cached_property
    def _shift(self) -> np.ndarray:
        f, total = self.integrand, np.zeros_like(self.mean)
        for latents, weights in super().nodes():
            total += f.gradient("z", {**self.values, **latents, **f.put("w", weights)}).sum(axis=0)
        return self.precision.solve(total)

    def nodes(self, copies: int = 1) -> Nodes:
        yield from super().nodes(copies)
        sides = np.array([1.0, -1.0])[:, None, None]
        z = self.mean + self.reach * sides * self._shift
        yield self.integrand.put("z", z), sides / (2 * self.reach)

    @cached_property
    def missing_information(self) -> np.ndarray:
        """The complete information less the Hessian's, which is a difference of scores."""
        f, complete = self.integrand, self.complete_information
        theta, steps = f.take("theta", self.values), self.curvature.steps(self.values, self.mean)
        rows = np.empty_like(complete)
        for i, axis in enumerate(np.eye(self.size)):
            up, down = (
                Laplace(self.curvature, {**self.values, **f.put("theta", theta + h * axis)}, self)
                for h in (steps[:, i, None], -steps[:, i, None])
            )
            rows[:, i] = (up.score - down.score) / (2 * steps[:, i, None])
        return complete + (rows + rows.mT) / 2

    @property
    def _centre(self) -> np.ndarray:
        return self.mean + self._shift

    def moments(self) -> Moments:
        return super().moments() | {"mean": self._latents(self._centre)}


class AtMode(Solver):
    """Searches for the mode."""

    def __call__(self, values: Values, near: Conditional | None = None) -> Laplace:
        return Laplace(curvature_of(self.integrand), values, near)


LAPLACE = Recipe(
    name="laplace",
    wording="by the Laplace approximation",
    accuracy="approximate",
    applies=lambda f: not f.discrete,
    build=AtMode,
)
