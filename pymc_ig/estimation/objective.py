"""What `find_mle` and `em` maximise, with its gradient, Fisher metric and curvature."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from pymc_ig.core.errors import NotDefinedError
from pymc_ig.engine.batches import Values, first, select
from pymc_ig.engine.derivatives.hessian import Hessian
from pymc_ig.latent import Conditional, Marginal, Method
from pymc_ig.latent.fisher.expected import simulator
from pymc_ig.latent.fisher.gaussian import joint_information
from pymc_ig.latent.methods.none import (
    NoLatents,
    factors,
    likelihood_terms,
    require_only_parameters,
)
from pymc_ig.model.cache import per_reading
from pymc_ig.model.checks.marginal import require_derivative, require_regular
from pymc_ig.model.checks.support import SupportEdges
from pymc_ig.model.coordinates import Coordinates, coordinates
from pymc_ig.model.density.complete_data import Integrand
from pymc_ig.model.density.likelihood import likelihood_curvature
from pymc_ig.model.local.likelihood import likelihood
from pymc_ig.model.potentials import Roles
from pymc_ig.model.reading import Reading
from pymc_ig.model.reduced import Reduced
from pymc_ig.model.structure.dag import sources
from pymc_ig.numerics.linalg.arrays import Matrix, plus_diagonal, without
from pymc_ig.numerics.passes import passes

Given = Callable[[Values, Conditional | None], Conditional]


@dataclass(frozen=True)
class Objective:
    """The log likelihood, with the latents of `marginal` integrated out, plus the `prior`.

    `given` replaces the marginal's own conditional of the latents, as the mean field does. A gain
    below `negligible` is not pursued towards a bound, where rounding grows. `own_coordinates`
    replace PyMC's. The coordinates that `fixed` marks stay where they are, at a bound.
    """

    reading: Reduced
    integrand: Integrand
    marginal: Marginal | None
    prior: Integrand | None
    data: Values
    rng: np.random.Generator
    given: Given | None = None
    negligible: float = 3e-6
    own_coordinates: Coordinates | None = None
    fixed: np.ndarray | bool = False

    @classmethod
    def of(
        cls,
        whole: Reading,
        latents: str | Sequence[str] | None,
        priors: bool,
        roles: Roles | None,
        method: Method | None,
        rng: np.random.Generator,
        known: Sequence[str] = (),
    ) -> "Objective":
        """Build the objective of a model. The `known` variables are given, not estimated."""
        if not whole.observed and not whole.potentials:
            raise NotDefinedError("The model has no data to fit. Give a variable observed= values.")
        integrand, m = likelihood_terms(whole, latents, roles, method, priors)
        reading, prior = integrand.reading, None
        require_only_parameters(reading, known)
        names = [*(v.name for v in reading.parameters), *reading.potentials]
        outside = tuple(name for name in names if name not in integrand.names)
        if priors and outside:
            prior = factors(reading, outside)
        shapes = {v.x: integrand.example[v.x] for v in whole.free if v not in reading.latents}
        return cls(reading, integrand, m, prior, shapes | whole.data, rng)

    @cached_property
    def coordinates(self) -> Coordinates:
        return self.own_coordinates or coordinates(self.reading)

    @property
    def sampled(self) -> bool:
        """Whether values and derivatives have a Monte Carlo error."""
        m = self.marginal
        return not self.given and any(x and x.is_sampled for x in (m, m and m.prior))

    @property
    def potentials(self) -> list[str]:
        return [name for name in self.integrand.names if name in self.reading.potentials]

    def conditional(self, point: Values, near: Conditional | None) -> Conditional:
        if self.marginal is None:
            return NoLatents(self.integrand, point)
        return (self.given or self.marginal.given)(point, near)

    def require_regular(self) -> None:
        """Refuse a likelihood with a step or a moving edge, which no gradient shows."""
        _require_regular(self.reading, self.integrand)

    def require_gentle(self, point: Values) -> None:
        """Refuse a point at which the density falls too steeply at an edge that moves."""
        for edges in _edges(self.reading, self.integrand):
            edges.require_gentle(point)

    def has_derivative(self, point: Values) -> bool:
        try:
            require_derivative(self.integrand, point)
        except NotDefinedError:
            return False
        return True


class State:
    """The objective and its derivatives at the unconstrained point `u`, each computed on demand.

    `gradient`, `curvature` and `metric` are in u. "In the elements" means on the user's scale.
    """

    def __init__(self, objective: Objective, u: np.ndarray, near: Conditional | None = None):
        self.objective, self.u, self._near = objective, u, near
        self.coordinates = objective.coordinates
        self.point = self.coordinates.point(u, objective.data)

    def at(self, u: np.ndarray) -> "State":
        """Return the state at another point, whose latents start from those here."""
        return State(self.objective, u, self.conditional)

    @cached_property
    def conditional(self) -> Conditional:
        near, self._near = self._near, None
        return self.objective.conditional(self.point, near)

    @cached_property
    def log_likelihood(self) -> float:
        return float(self.conditional.log_likelihood[0])

    @cached_property
    def log_prior(self) -> float:
        prior = self.objective.prior
        return float(NoLatents(prior, self.point).log_likelihood[0]) if prior else 0.0

    @cached_property
    def value(self) -> float:
        """The objective; −inf wherever it is not finite."""
        total = self.log_likelihood + self.log_prior
        return total if np.isfinite(total) else -np.inf

    def _score(self) -> np.ndarray:
        return self.conditional.score[0]

    @cached_property
    def slope(self) -> np.ndarray:
        """The gradient in the elements on the user's scale."""
        prior = self.objective.prior
        return self._score() * self._active + (prior.gradient("theta", self.point) if prior else 0)

    @cached_property
    def _active(self) -> np.ndarray:
        return self.objective.integrand.active(self.point)

    def _restricted(self, matrix: Matrix) -> Matrix:
        """Return a matrix of the likelihood's, without the parameters that cancel."""
        return without(self.coordinates.stored(matrix), ~self._active)

    @cached_property
    def jacobian(self) -> Matrix:
        return self.coordinates.jacobian(self.point)

    @cached_property
    def gradient(self) -> np.ndarray:
        return self.slope @ self.jacobian

    def carried(self, matrix: Matrix) -> Matrix:
        """Take a matrix in the elements to u."""
        return self.jacobian.T @ self.coordinates.stored(matrix) @ self.jacobian

    @cached_property
    def prior_curvature(self) -> Matrix:
        """Minus the Hessian of the priors, in the elements."""
        objective, n = self.objective, len(self.slope)
        if objective.prior is None:
            return self.coordinates.stored(sparse.csr_array((n, n)))
        hessian = _hessian(objective.reading, objective.prior)
        return self.coordinates.stored(hessian.negated(self.point).matrix)

    def _unpacked(self, matrices: np.ndarray) -> Matrix:
        return self.conditional.packing.matrix(matrices[0])

    @property
    def complete(self) -> Matrix:
        """The information in the elements, had the latents been seen."""
        return self._restricted(self._unpacked(self.conditional.packed_complete))

    @property
    def missing(self) -> Matrix:
        """The missing information in the elements: the complete less the observed."""
        return self._restricted(self._unpacked(self.conditional.packed_missing))

    def _observed(self) -> Matrix:
        objective = self.objective
        if objective.marginal:
            return self._unpacked(self.conditional.packed_observed)
        try:
            model = likelihood_curvature(
                objective.reading, *objective.potentials, example=self.point
            )
            return model.negated_hessian(self.point).matrix
        except NotDefinedError:  # a point on the way need not be regular; the last one is checked
            return _hessian(objective.reading, objective.integrand).negated(self.point).matrix

    @cached_property
    def has_hessian(self) -> bool:
        """Whether the likelihood is free of kinks, where a Hessian would miss curvature."""
        return _is_smooth(self.objective.reading, self.objective.integrand)

    @cached_property
    def curvature(self) -> Matrix:
        """Minus the Hessian; the metric where there is none."""
        if not self.has_hessian:
            return self.metric
        total = self._restricted(self._observed()) + self.prior_curvature
        return self.carried(total) - self.coordinates.curvature(self.point, self.slope)

    @cached_property
    def metric(self) -> Matrix:
        """The Fisher information, and the priors' curvature with its diagonal made positive."""
        fisher, prior = self._restricted(self._fisher()), self.prior_curvature
        if self.objective.prior is not None:
            fisher = fisher + plus_diagonal(prior, abs(prior.diagonal()) - prior.diagonal())
        return self.carried(fisher)

    def _fisher(self) -> Matrix:
        """Return the expected information, or what best stands in for it."""
        objective, m = self.objective, self.objective.marginal
        if m is None:
            with suppress(NotDefinedError):
                if not objective.potentials:
                    return self._plain_fisher()
            return _hessian(objective.reading, objective.integrand).negated(self.point).matrix
        if not (objective.potentials or objective.given or objective.sampled or m.prior):
            with suppress(NotDefinedError, np.linalg.LinAlgError):
                packed = self._marginal_fisher(m)
                if np.isfinite(packed).all():
                    return self.conditional.packing.matrix(packed)
        return self.complete

    def _plain_fisher(self) -> Matrix:
        """Use closed forms, given the data that they depend on, and otherwise simulated scores."""
        model, n = likelihood(self.objective.reading, example=self.point), len(self.slope)
        total = sparse.csr_array((n, n))
        for o in model.observations:
            if o.closed_form:
                total += o.closed_form.at(self.point).matrix
                continue
            draws = _draws(n, o.var.layout.size if o.has_independent_rows else 1)
            try:
                total += model.simulated([o], self.point, draws, self.objective.rng)[0]
            except NotDefinedError:
                o.width(self.point)
                total += o.averaged(self.point)[0]
        return total

    def _marginal_fisher(self, m: Marginal) -> np.ndarray:
        """Return the marginal's Fisher matrix, packed: exact if cheap, or else simulated."""
        packing = self.conditional.packing
        if m.integrand.units.n < 50 * m.size and m.joint_curvature:
            return joint_information(m.joint_curvature, self.point)[0]
        n = _draws(m.size, m.integrand.units.n)
        data = simulator(m, self.point, self.objective.rng)(n)
        if m.method.exactly_gaussian and m.integrand.units.n >= 200 * m.size == 200 * packing.k:
            product = _by_two_draws(m.given({**self.point, **first(data)}), self.objective.rng)
            if product is not None:
                return product
        parts = [{**self.point, **select(data, part)} for part in passes(n, m.width)]
        m = m.coarse(np.inf)
        return np.sum([m.given(values).packed_squares.sum(axis=0) for values in parts], 0) / n


class Completed(State):
    """em's Q: the complete-data log density at `u`, averaged over the conditional at `origin`."""

    def __init__(self, origin: State, u: np.ndarray) -> None:
        super().__init__(origin.objective, u)
        self.origin, self.conditional = origin, origin.conditional

    def at(self, u: np.ndarray) -> "Completed":
        return Completed(self.origin, u)

    @cached_property
    def log_likelihood(self) -> float:
        return float(self.conditional.expected_log_density(self.point)[0])

    def _score(self) -> np.ndarray:
        return self.conditional.expected_gradient(self.point)[0]

    def _observed(self) -> Matrix:
        return -self._unpacked(self.conditional.packed_hessian(self.point))


def _by_two_draws(c: Conditional, rng: np.random.Generator) -> np.ndarray | None:
    """Multiply the units' complete-data scores at two draws of the latents, if that is accurate.

    Their mean is the squared marginal score. Differences are good enough for a metric.
    """
    f, draws = c.integrand, [first(c.resample(1, rng)) for _ in range(2)]
    scores = [_unit_differences(f, {**c.values, **z}) for z in draws]
    product, noise = scores[0] @ scores[1].T, scores[0] @ scores[0].T * (2 / f.units.n**0.5)
    product = (product + product.T) / 2
    with suppress(np.linalg.LinAlgError):
        np.linalg.cholesky(product - noise)
        return product
    return None


def _unit_differences(f: Integrand, values: Values) -> np.ndarray:
    """Return the complete-data scores (parameter, unit), from only the terms that each moves."""
    scores = np.zeros((f.size["theta"], f.units.n))
    for x, start in zip(f.groups["theta"], f.starts["theta"], strict=False):
        (program, places), theta = f.terms_in(x), np.asarray(values[x])
        base = program(values)
        for i, step in enumerate(1e-7 * (abs(theta.ravel()) + 1e-4)):
            moved = theta + step * (np.arange(theta.size) == i).reshape(theta.shape)
            for new, old, place in zip(program({**values, x: moved}), base, places, strict=True):
                change = np.bincount(f.units.terms[place], (new - old).ravel(), f.units.n)
                scores[start + i] += change / step
    return scores


def _draws(size: int, units: int) -> int:
    """Return how many data sets to simulate for a metric, whose noise moves no optimum."""
    return min(-(-20 * max(size, 8) // units), 4 * size + 8)


@per_reading
def _hessian(reading: Reading, f: Integrand) -> Hessian:
    return Hessian(f.graphs, f.groups["theta"], f.example, reading.backend)


@per_reading
def _require_regular(reading: Reading, f: Integrand) -> None:
    require_regular(f, f.example, 1)


@per_reading
def _edges(reading: Reading, f: Integrand) -> list[SupportEdges]:
    return [SupportEdges(reading, v, f.example) for v in f.observed]


@per_reading
def _is_smooth(reading: Reading, f: Integrand) -> bool:
    try:
        require_regular(f, f.example, 2)
    except NotDefinedError:
        return False
    return True


def unused_parameters(objective: Objective) -> list[str]:
    """Name the parameters on which the objective does not depend."""
    graphs = objective.integrand.graphs + (objective.prior.graphs if objective.prior else [])
    used = sources(objective.reading, graphs)
    return [v.name for v in objective.reading.parameters if v not in used]
