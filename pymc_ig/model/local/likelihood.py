"""The likelihood's Fisher information, factor by factor."""

from collections.abc import Sequence
from itertools import permutations

import numpy as np
import pytensor.scalar as ps
from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pytensor.graph.basic import Variable
from scipy import sparse

from pymc_ig.core.errors import NotDefinedError
from pymc_ig.engine.analysis.dependence import dependence
from pymc_ig.engine.batches import Values, select
from pymc_ig.engine.derivatives.hessian import Hessian
from pymc_ig.engine.derivatives.repairs import uses_differences
from pymc_ig.engine.program import evaluate
from pymc_ig.engine.queries import free_inputs, is_copy, scalar_op
from pymc_ig.model.cache import per_reading
from pymc_ig.model.checks.regularity import (
    require_known_censoring,
    require_no_corner,
    singular_cases,
)
from pymc_ig.model.checks.rounding import only_rounding
from pymc_ig.model.checks.support import SupportEdges
from pymc_ig.model.density.likelihood import DIFFERENCES, require_no_steps
from pymc_ig.model.distributions import families
from pymc_ig.model.distributions.missing import observed_logp, observed_part
from pymc_ig.model.local.by_observation import Itemised, ItemisedForm, ItemisedScalar, owners
from pymc_ig.model.local.term import Scores
from pymc_ig.model.reading import Reading, Var, stabilise
from pymc_ig.model.simulate import Simulator
from pymc_ig.model.structure.dag import sources, with_ancestors
from pymc_ig.numerics.linalg.gram import Gram
from pymc_ig.numerics.passes import passes


def unweighted(logp: Variable) -> tuple[np.ndarray, Variable]:
    """Split a log density that is multiplied by an array of weights, which count as frequencies."""
    while is_copy(logp.owner):
        logp = logp.owner.inputs[0]
    if isinstance(scalar_op(logp.owner), ps.Mul) and len(logp.owner.inputs) == 2:
        for weights, rest in permutations(logp.owner.inputs):
            if not free_inputs([weights]):
                (values,) = evaluate([weights])
                if values.size > 1 and values.min() >= 0:
                    return values.astype(float), rest
    return np.ones(()), logp


class Observation:
    """The Fisher information in one observed variable, by the best method that applies."""

    def __init__(self, reading: Reading, v: Var, point: Values) -> None:
        self.reading, self.var = reading, v
        self._wrt = [p.x for p in reading.parameters]
        self._closed: ItemisedForm | None = None
        self._scalar: ItemisedScalar | None = None
        self._scores: Scores | None = None
        self._logp = observed_logp(reading, v)
        self._edges = SupportEdges(reading, v, point)
        self._edges.require_gentle(point)
        require_known_censoring(reading, v)
        op = v.rv.owner.op
        self._handwritten = isinstance(op, CustomDistRV) or (
            isinstance(op, CustomSymbolicDistRV) and not op.inline_logprob
        )
        self._frequencies = np.ones(())
        if self._handwritten:
            self._frequencies, self._logp = unweighted(self._logp)
        rv, value = observed_part(v.rv, v.x) or (reading.distribution(v), v.x)
        self._pieces = families.pieces(rv, value) or []
        if self._pieces:
            self._closed = ItemisedForm(reading, self._pieces, v.name, point)
            self.graphs = self._closed.graphs
        else:
            self.graphs = stabilise([self._logp])
            (rows,) = dependence(self.graphs, [v.x], point)
            matrix = rows.matrix()
            self._separate = matrix.sum(axis=0).max(initial=0) <= 1
            own = rows.index.shape == v.layout.shape and np.array_equal(
                matrix.indices, np.arange(v.layout.size)
            )
            if own and sources(reading, self.graphs, reading.observed) == [v]:
                self._scalar = ItemisedScalar(
                    self.graphs[0], v.x, self._wrt, point, reading.backend
                )
                self._scalar.frequencies = (self._frequencies * np.ones(v.layout.shape)).ravel()
        self._check = singular_cases(reading, self.graphs)
        self._random = bool(sources(reading, self.graphs, reading.observed))
        self.notes = [DIFFERENCES] if uses_differences(self.graphs, self._wrt) else []

    def exact(self, point: Values, tangents: sparse.csr_array | None) -> Gram | None:
        """Return the information, or None if it has to be averaged over simulated data."""
        self._check(point)
        self._edges.require_gentle(point)
        found = self._exact(point, tangents)
        if found is None or not found.parts:
            return found

        def norms(near: Values) -> np.ndarray | None:
            other = self._exact(near, tangents)
            return None if other is None else other.parts[0][0].column_norms()

        ((jacobian, weights),) = found.parts
        idle = only_rounding(jacobian.column_norms(), norms, point, self._wrt, 1e-7)
        return Gram.of(jacobian.keeping(~idle), weights) if idle.any() else found

    def _exact(self, point: Values, tangents: sparse.csr_array | None) -> Gram | None:
        if self._closed:
            return None if self._random else self._closed(point)
        return self._scalar(point, self._handwritten, tangents) if self._scalar else None

    def itemised(self, point: Values, tangents: sparse.csr_array | None) -> Itemised:
        """Return the information by observation, each given the observed values that it depends on.

        Where only simulation would give that, return the observed information, undivided.
        """
        found = self.exact(point, tangents)
        if self._closed:
            pairs = zip(self._pieces, self._closed.shapes, strict=True)
            owner = [owners(self.reading, p, self.var.x, shape, point) for p, shape in pairs]
            return Itemised(found or self._closed(point), self._closed.terms(owner, point))
        if self._scalar and found:
            return Itemised(found, self._scalar.terms(found))
        require_no_corner(self.reading, self.var.name, self.graphs[0])
        logp = self.graphs[0] * self._frequencies
        return Itemised(Hessian([logp], self._wrt, point).negated(point), None)

    @property
    def by_quadrature(self) -> bool:
        return self._scalar is not None

    def width(self, point: Values) -> int:
        """Return the array elements that one simulated data set needs."""
        self._edges.require_gentle(point, simulated=True)
        if not self._closed and not self._scores:
            if self._handwritten and self._scalar:
                raise NotDefinedError("Write a normalised `logp`, or use ig.observed_information.")
            logp = self.graphs[0] * np.sqrt(self._frequencies)
            self._scores = Scores(self.reading, logp if self._separate else logp.sum(), point)
        source = self._closed or self._scores
        assert source is not None
        return source.jacobian.width(point)

    def averaged(self, values: Values) -> tuple[sparse.csr_array, np.ndarray | float]:
        """Return the information averaged over simulated data, and the mean score."""
        if self._closed:
            return self._closed(values).matrix, 0.0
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


_likelihood = per_reading(Likelihood)


def likelihood(reading: Reading, example: Values) -> Likelihood:
    """Return the reading's likelihood. It is built once, at the first point that is asked for."""
    return _likelihood(reading, example=example)
