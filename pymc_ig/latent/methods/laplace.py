"""A large continuous field, by the Laplace approximation."""

from functools import cached_property

import numpy as np

from pymc_ig.engine.batches import Values, count
from pymc_ig.latent.conditional import Conditional, Moments, Nodes, chunks
from pymc_ig.latent.method import ConditionalSolver, LatentMethod
from pymc_ig.latent.methods.gaussian import GaussianConditional
from pymc_ig.latent.precision import LatentPrecision, curvature_of


class Laplace(GaussianConditional):
    """The Gaussian at the mode, with expectations to the order of the Laplace approximation.

    The mean lies beside the mode by Σ ∇(−½ log det). With that shift among the nodes, Fisher's
    identity gives the gradient of the Laplace log likelihood itself.
    """

    reach = 2e-3  # so near the mode that differences between nodes are derivatives

    def __init__(
        self, curvature: LatentPrecision, values: Values, near: Conditional | None
    ) -> None:
        start = None
        if isinstance(near, Laplace) and near.batch in (1, count(values)):
            start = near.mean
        mode, precision, self.settled = curvature.mode(values, start)
        super().__init__(curvature, values, mode, precision)

    def _unit_log_likelihood(self) -> np.ndarray:
        return np.where(self.settled, super()._unit_log_likelihood(), -np.inf)

    @cached_property
    def _offsets(self) -> tuple[np.ndarray, np.ndarray]:
        return self._by_colour()

    @cached_property
    def _shift(self) -> np.ndarray:
        """The mean less the mode, to first order."""
        f, total = self.integrand, np.zeros_like(self.mean)
        for latents, weights in super().nodes():
            values = {**self.values, **latents, **f.put("terms", weights)}
            total += f.gradient("continuous", values).sum(axis=0)
        return self.precision.solve(total)

    def nodes(self, copies: int = 1) -> Nodes:
        yield from super().nodes(copies)
        sides = np.array([1.0, -1.0])[:, None, None]
        z = self.mean + self.reach * sides * self._shift
        yield self.integrand.put("continuous", z), sides / (2 * self.reach)

    @cached_property
    def missing_information(self) -> np.ndarray:
        """The complete information less the observed, which is a difference of scores."""
        complete, steps = self.complete_information, self.curvature.steps(self.values, self.mean)
        rows, theta = self._differences(steps), self.integrand.take("theta", self.values)
        # Where nearly all is missing, steps that suit the complete data leave only rounding.
        for growth in (300, 3, 3, 3):
            size = abs(rows.diagonal(0, 1, 2)).clip(1e-300)
            longer = 0.01 * np.minimum(size**-0.5, 1 + abs(theta))
            short = longer > growth * steps
            if not short.any():
                break
            steps = np.where(short, longer, steps)
            new = self._differences(steps)
            rows = np.where(np.isfinite(new), new, rows)
        return complete + (rows + rows.mT) / 2

    def _differences(self, steps: np.ndarray) -> np.ndarray:
        """Return the derivatives of the score (batch, along, size); NaN out of range."""
        f, scores = self.integrand, []
        theta, width = f.take("theta", self.values), f.whole_width * self.curvature.probes.n_colours
        moves = np.multiply.outer([1, -1], np.eye(self.size)[:, None] * steps)
        moves = moves.reshape(-1, self.batch, self.size)
        parts = list(moves) if self.batch > 1 else [moves[p, 0] for p in chunks(len(moves), width)]
        for part in parts:
            moved = Laplace(self.curvature, {**self.values, **f.put("theta", theta + part)}, self)
            allowed = np.reshape(f.allowed(moved.values), (-1, 1))
            scores.append(np.where(allowed, moved.score, np.nan))
        up, down = np.concatenate(scores).reshape(2, self.size, self.batch, self.size)
        return (up - down).swapaxes(0, 1) / (2 * steps[..., None])

    @property
    def centre(self) -> np.ndarray:
        return self.mean + self._shift

    def moments(self) -> Moments:
        return super().moments() | {"mean": self._latents(self.centre)}


class LaplaceSolver(ConditionalSolver):
    """Finds the mode by Newton's method, from that of `near` if it is given."""

    def __call__(self, values: Values, near: Conditional | None = None) -> Laplace:
        return Laplace(curvature_of(self.integrand), values, near)


LAPLACE = LatentMethod(
    name="laplace",
    wording="by the Laplace approximation",
    accuracy="approximate",
    applies=lambda f: not f.discrete,
    build=LaplaceSolver,
    relative_cost=6,
    gaussian_conditional=True,
    searches_mode=True,
)
