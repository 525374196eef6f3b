"""The densities that `fit` projects: the joint posterior, or one with latents integrated out."""

from collections.abc import Iterator, Sequence

import numpy as np

from pymc_ig.core.errors import NotDefinedError
from pymc_ig.engine.batches import Values, first
from pymc_ig.latent import Conditional, marginal
from pymc_ig.latent.method import NO_LATENTS
from pymc_ig.latent.methods.gaussian import GaussianConditional
from pymc_ig.model.density.log_density import log_density
from pymc_ig.model.density.posterior_draws import locate
from pymc_ig.model.inputs.points import left_out
from pymc_ig.model.reading import Reading, Var
from pymc_ig.model.simulate import Simulator
from pymc_ig.model.structure.dag import sources
from pymc_ig.numerics.formulas import functions
from pymc_ig.numerics.integration.gaussian import stratified
from pymc_ig.numerics.passes import passes

_UNIT_GAP = 2e-4  # in a unit's log likelihood, between two rules of which the finer errs far less
_TOTAL_GAP = 0.05  # the same, in all units together


def predicted(reading: Reading) -> list[Var]:
    """Return the missing values that can be simulated last, since no other factor uses them."""
    return [
        v
        for v in left_out(reading)
        if not any(sources(reading, [reading.factors[y.name].logp], [v]) for y in reading.observed)
    ]


def with_discrete(reading: Reading, names: Sequence[str]) -> list[str]:
    """Return these names and those of the discrete variables that have to be summed out."""
    discrete = [v.name for v in reading.free if not v.continuous and v not in predicted(reading)]
    return list(dict.fromkeys([*names, *discrete]))


class JointPosterior:
    """The posterior of the continuous variables. Any discrete ones are `predicted`."""

    method, exact = NO_LATENTS, True

    def __init__(self, reading: Reading) -> None:
        self.latents, self.notes = list[str](), list[str]()
        self._build_density(reading, [v for v in predicted(reading) if not v.continuous], [], [])

    def _build_density(
        self, reading: Reading, last: list[Var], latents: Sequence[Var], inside: Sequence[str]
    ) -> None:
        """Leave out the latents, the factors `inside` their integral, and what is drawn `last`."""
        self.reading, self._predicted = reading, last
        self.density = log_density(reading, (*latents, *last), (*inside, *(v.name for v in last)))
        self.size = self.density.size

    @property
    def cost(self) -> int:
        return self.density.cost

    @property
    def draw_cost(self) -> int:
        """The cost of `logp` alone, for which quadrature needs no gradient at its nodes."""
        return self.cost // 4 if self.method.is_refined else self.cost

    def logp(self, u: np.ndarray) -> np.ndarray:
        return self.density.logp(u)

    def __call__(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.density(u)

    def complete(
        self, u: np.ndarray, logp: np.ndarray, rng: np.random.Generator
    ) -> tuple[Values, np.ndarray, np.ndarray]:
        """Draw the other variables. Return all, log p, and the log density of the new draws."""
        if not self._predicted:
            return self.density.values(u), logp, np.zeros(len(u))
        values, joint = self.with_missing(u, self.density.point(u), rng)
        return values, joint, joint - logp

    def is_accurate(self, u: np.ndarray, rng: np.random.Generator) -> bool:
        """Say whether the way that the latents were integrated out agrees with a sample of them."""
        return True

    def with_missing(
        self, u: np.ndarray, point: Values, rng: np.random.Generator
    ) -> tuple[Values, np.ndarray]:
        """Draw the missing values given all else. Return all coordinates, and log p."""
        if self._predicted:
            point = {**point, **Simulator(self.reading, self._predicted)(point, len(u), rng)}
        whole = log_density(self.reading)
        values = locate(self.reading, point)[0] if whole.size else point
        values = {v.u: values[v.u] for v in self.reading.free} | self.density.vector.split(u)
        return values, whole.logp_of(values)


class MarginalPosterior(JointPosterior):
    """The marginal posterior of the continuous variables other than `names`.

    Unless it is `fine`, quadrature stops at an error that no Monte Carlo figure would show.
    """

    def __init__(self, reading: Reading, names: Sequence[str], fine: bool = False) -> None:
        last = [v for v in predicted(reading) if v.name not in names]
        not_predicted = [v.name for v in left_out(reading) if v not in last]
        integral = marginal(reading, [*names, *not_predicted], posterior=True)
        self.latents = [v.name for v in integral.reading.latents]
        self.method, self.exact, self.notes = integral.method, integral.exact, list(integral.notes)
        self.marginal = self._solver = integral
        if self.method.is_refined and not fine:
            self._solver = integral.coarse(min(_UNIT_GAP, _TOTAL_GAP / integral.integrand.units.n))
        inside = [name for name in integral.integrand.names if name not in [v.name for v in last]]
        self._build_density(reading, last, integral.reading.latents, inside)

    @property
    def cost(self) -> int:
        integral = self.marginal
        products = integral.curvature.probes.n_colours if integral.integrand.real else 1
        return integral.width * (1 + products) * self.method.relative_cost

    def _conditionals(self, u: np.ndarray) -> Iterator[tuple[slice, Conditional]]:
        """Yield the latents' conditional given each pass of the rows."""
        near = None
        if self.method.searches_mode and len(u) > 8:
            near = self._solver.given(self.density.point(np.median(u, axis=0)[None]))
        for part in passes(len(u), self.marginal.width // 2):
            yield part, self._solver.given(self.density.point(u[part]), near)

    def _outside(self, u: np.ndarray) -> np.ndarray:
        """Return the log of the factors outside the integral, which are the rest's priors.

        In a large sample it is −inf at the few wild points that those rule out by hundreds of
        nats. They have no weight, and the search for their latents' mode would take longest.
        """
        logp = self.density.logp(u)
        if self.method.searches_mode and len(u) >= 200:
            low, high = np.quantile(logp, [0.25, 0.75], method="nearest")
            logp[logp < low - 200 - 20 * (high - low)] = -np.inf
        return logp

    def logp(self, u: np.ndarray) -> np.ndarray:
        logp = self._outside(u)
        (allowed,) = np.nonzero(logp > -np.inf)
        for part, conditional in self._conditionals(u[allowed]):
            logp[allowed[part]] += conditional.log_likelihood
        return np.where(np.isfinite(logp), logp, -np.inf)

    def __call__(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        logp, score = self.density(u)
        (allowed,) = np.nonzero(logp > -np.inf)
        for part, conditional in self._conditionals(u[allowed]):
            at = allowed[part]
            logp[at] += conditional.log_likelihood
            score[at] += self.density.pullback(u[at], conditional.score)
        return np.where(np.isfinite(logp + score.sum(axis=1)), logp, -np.inf), score

    def _latents(self, u: np.ndarray, rng: np.random.Generator) -> tuple[Values, np.ndarray]:
        """Draw the latents. Return them, and their log density if they are Gaussian."""
        latents, gaussian = self.marginal.reading.latents, self.method.gaussian_conditional
        drawn = {v.x: np.empty((len(u), *v.layout.shape), v.x.type.dtype) for v in latents}
        size = self.marginal.integrand.size["continuous"] if gaussian else 0
        white, logdet = stratified(len(u), size, rng), np.zeros(len(u))
        for part, conditional in self._conditionals(u):
            if isinstance(conditional, GaussianConditional):
                new = conditional.from_noise(white[None, part])
                logdet[part] = conditional.precision.log_pivots.sum(axis=1)
            else:
                new = conditional.draw(len(u[part]) // conditional.batch, rng)
            for v in latents:
                drawn[v.x][part] = new[v.name].reshape(-1, *v.layout.shape)
        return drawn, functions.log_density(logdet, size, np.vecdot(white, white))

    def complete(
        self, u: np.ndarray, logp: np.ndarray, rng: np.random.Generator
    ) -> tuple[Values, np.ndarray, np.ndarray]:
        drawn, log_q = self._latents(u, rng)
        values, joint = self.with_missing(u, {**self.density.point(u), **drawn}, rng)
        if not self.method.approximately_gaussian:
            return values, joint, joint - logp
        return values, joint, log_q + self.log_missing(values, joint)

    def log_missing(self, values: Values, joint: np.ndarray) -> np.ndarray | float:
        """Return the log density of the missing values, which are drawn from their own factors."""
        rest = log_density(self.reading, (), tuple(v.name for v in self._predicted))
        return joint - rest.logp_of(values) if self._predicted else 0.0

    def is_accurate(self, u: np.ndarray, rng: np.random.Generator) -> bool:
        point = first(self.density.point(np.median(u, axis=0)[None]))
        try:
            return self.marginal.checked(point, rng, order=0).method is self.method
        except NotDefinedError:
            return False


def target_of(reading: Reading, latents: Sequence[str], fine: bool = False) -> JointPosterior:
    """Return the posterior with these variables integrated out, and all discrete ones."""
    names = with_discrete(reading, latents)
    return MarginalPosterior(reading, names, fine) if names else JointPosterior(reading)


class PseudoMarginal(MarginalPosterior):
    """Laplace's marginal, made exact on average: `logp` is the weight of a draw of the latents.

    Its exponential is unbiased, which is all that importance sampling needs. The value and gradient
    that guide a fit are still Laplace's.
    """

    def __init__(self, reading: Reading, names: Sequence[str], rng: np.random.Generator) -> None:
        super().__init__(reading, names)
        self._rng = rng

    @property
    def cost(self) -> int:
        return 3 * super().cost  # a draw needs the conditional's mean, and not just its mode

    def logp(self, u: np.ndarray) -> np.ndarray:
        logp, allowed = np.full(len(u), -np.inf), np.flatnonzero(self._outside(u) > -np.inf)
        for part in passes(len(allowed), self.marginal.width // 16):
            drawn, log_q = self._latents(u[allowed[part]], self._rng)
            # Far out in a proposal's tail, the conditional overflows.
            finite = np.isfinite(log_q + sum(x.reshape(len(x), -1).sum(1) for x in drawn.values()))
            at = allowed[part][finite]
            if len(at):
                point = self.density.point(u[at]) | {x: z[finite] for x, z in drawn.items()}
                values, joint = self.with_missing(u[at], point, self._rng)
                logp[at] = joint - log_q[finite] - self.log_missing(values, joint)
        return np.where(np.isfinite(logp), logp, -np.inf)
