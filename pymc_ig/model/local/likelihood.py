"""The likelihood's Fisher information, observed variable by observed variable."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from pymc_ig.core.errors import NotDefinedError
from pymc_ig.engine.analysis.dependence import dependence
from pymc_ig.engine.batches import Values, select
from pymc_ig.engine.derivatives.hessian import Hessian
from pymc_ig.engine.derivatives.repairs import uses_differences
from pymc_ig.model.cache import per_reading
from pymc_ig.model.checks.regularity import Regularity, require_expectation_exists, require_no_steps
from pymc_ig.model.checks.rounding import only_rounding
from pymc_ig.model.checks.smoothness import require_no_corner
from pymc_ig.model.density.likelihood import DIFFERENCES
from pymc_ig.model.distributions import registry
from pymc_ig.model.distributions.custom import is_handwritten, unweighted
from pymc_ig.model.distributions.missing import observed_logp, observed_part
from pymc_ig.model.local.numerical import ScalarFactor, SimulatedScores
from pymc_ig.model.local.term import LocalInformation, LocalTerm, ObservationTerm
from pymc_ig.model.reading import Reading, Var, stabilise
from pymc_ig.model.simulate import Simulator
from pymc_ig.model.structure.dag import sources, with_ancestors
from pymc_ig.numerics.linalg.gram import Gram
from pymc_ig.numerics.passes import passes

_SMALL_DERIVATIVE = 1e-7  # a column of D that is shorter is tested for being rounding error


class Itemised(NamedTuple):
    """Information Dᵀ W D, and the terms of W by observation if they are known."""

    squares: Gram
    terms: Sequence[ObservationTerm] | None


class Observation:
    """The Fisher information in one observed variable, by the best method that applies.

    That is a closed form; else quadrature, for independent scalars; else simulated scores.
    """

    def __init__(self, reading: Reading, v: Var, point: Values) -> None:
        self.reading, self.var = reading, v
        self._wrt = [p.x for p in reading.parameters]
        self.closed_form: LocalInformation | None = None
        self._scalar: ScalarFactor | None = None
        self._scores: SimulatedScores | None = None
        self._handwritten = is_handwritten(v.rv)
        self._frequencies, logp = np.ones(()), observed_logp(reading, v)
        if self._handwritten:
            self._frequencies, logp = unweighted(logp)
        rv, value = observed_part(v.rv, v.x) or (reading.distribution(v), v.x)
        terms = [
            LocalTerm(reading, f, v.name, point) for f in registry.closed_forms(rv, value) or ()
        ]
        self.graphs = [graph for term in terms for graph in term.params] or stabilise([logp])
        # Steps are judged in `Likelihood`: another variable may depend smoothly on the parameter.
        named = [(v.name, graph) for graph in self.graphs]
        self._regularity = Regularity(reading, [v], named, point, order=0)
        require_expectation_exists(reading, v)
        if terms:
            self.closed_form = LocalInformation(terms, point)
        else:
            self._plan_without_closed_form(point)
        self._depends_on_data = bool(sources(reading, self.graphs, reading.observed))
        self.notes = [DIFFERENCES] if uses_differences(self.graphs, self._wrt) else []

    def _plan_without_closed_form(self, point: Values) -> None:
        reading, v = self.reading, self.var
        (pattern,) = dependence(self.graphs, [v.x], point)
        uses = pattern.matrix()
        self.has_independent_rows = uses.sum(axis=0).max(initial=0) <= 1
        same_shape = pattern.index.shape == v.layout.shape
        elementwise = same_shape and np.array_equal(uses.indices, np.arange(v.layout.size))
        if elementwise and sources(reading, self.graphs, reading.observed) == [v]:
            self._scalar = ScalarFactor(self.graphs[0], v.x, self._wrt, point, reading.backend)
            self._scalar.frequencies = (self._frequencies * np.ones(v.layout.shape)).ravel()

    def exact(self, point: Values, tangents: sparse.csr_array | None) -> Gram | None:
        """Return the information, or None if it has to be averaged over simulated data."""
        self._regularity.require_at(point)
        information = self._exact(point, tangents)
        if information is None or not information.parts:
            return information

        def norms(near: Values) -> np.ndarray | None:
            other = self._exact(near, tangents)
            return None if other is None else other.parts[0][0].column_norms()

        ((jacobian, weights),) = information.parts
        cancels = only_rounding(jacobian.column_norms(), norms, point, self._wrt, _SMALL_DERIVATIVE)
        return Gram.of(jacobian.keeping(~cancels), weights) if cancels.any() else information

    def _exact(self, point: Values, tangents: sparse.csr_array | None) -> Gram | None:
        if self.closed_form:
            return None if self._depends_on_data else self.closed_form.at(point)
        return self._scalar(point, self._handwritten, tangents) if self._scalar else None

    def itemised(self, point: Values, tangents: sparse.csr_array | None) -> Itemised:
        """Return the information by observation, each given the observed values that it depends on.

        Where only simulation would give that, return the observed information, undivided.
        """
        exact = self.exact(point, tangents)
        if self.closed_form:
            terms = self.closed_form.by_observation(self.var.x, point)
            return Itemised(exact or self.closed_form.at(point), terms)
        if self._scalar and exact:
            return Itemised(exact, self._scalar.by_observation(exact))
        require_no_corner(self.reading, self.var.name, self.graphs[0])
        logp = self.graphs[0] * self._frequencies
        return Itemised(Hessian([logp], self._wrt, point).negated(point), None)

    @property
    def by_quadrature(self) -> bool:
        return self._scalar is not None

    def width(self, point: Values) -> int:
        """Return the array elements that one simulated data set needs."""
        self._regularity.require_at(point, simulated=True)
        if not self.closed_form and not self._scores:
            if self._handwritten and self._scalar:
                raise NotDefinedError("Write a normalised `logp`, or use ig.observed_information.")
            logp = self.graphs[0] * np.sqrt(self._frequencies)
            rows = logp if self.has_independent_rows else logp.sum()
            self._scores = SimulatedScores(self.reading, rows, point)
        source = self.closed_form or self._scores
        assert source is not None
        return source.jacobian.width(point)

    def averaged(self, values: Values) -> tuple[sparse.csr_array, np.ndarray | float]:
        """Return the information averaged over simulated data, and the mean score."""
        if self.closed_form:
            return self.closed_form.at(values).matrix, 0.0
        assert self._scores is not None
        return self._scores(values)


class Likelihood:
    """All observed variables that depend on a parameter."""

    def __init__(self, reading: Reading, *, example: Values) -> None:
        self.reading = reading
        self.observations = [
            Observation(reading, v, example)
            for v in reading.observed
            if v.layout.size and sources(reading, [reading.factors[v.name].logp])
        ]
        require_no_steps(reading, [g for o in self.observations for g in o.graphs], example)
        self._simulators: dict[tuple[Observation, ...], Simulator] = {}

    def simulated(
        self,
        observations: Sequence[Observation],
        point: Values,
        draws: int,
        rng: np.random.Generator,
    ) -> tuple[sparse.csr_array, np.ndarray]:
        """Return these observations' information and score, averaged over new data sets."""
        simulator = self._simulator(tuple(observations))
        n = sum(v.layout.size for v in self.reading.parameters)
        information, score = sparse.csr_array((n, n)), np.zeros(n)
        width = max(o.width(point) for o in observations)
        for many in passes(draws, sum(v.layout.size for v in simulator.variables) // 16):
            data = simulator(point, many.stop - many.start, rng)
            for part in passes(many.stop - many.start, width // 4):
                for o in observations:
                    matrix, mean = o.averaged({**point, **select(data, part)})
                    information += matrix * ((part.stop - part.start) / draws)
                    score += mean * ((part.stop - part.start) / draws)
        return information, score

    def _simulator(self, observations: tuple[Observation, ...]) -> Simulator:
        if observations not in self._simulators:
            reading = self.reading
            needed = sources(reading, [g for o in observations for g in o.graphs], reading.observed)
            needed = with_ancestors(reading, needed, reading.observed)
            self._simulators[observations] = Simulator(reading, needed)
        return self._simulators[observations]


likelihood = per_reading(Likelihood)
