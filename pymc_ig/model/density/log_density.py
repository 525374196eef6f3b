"""The log posterior density in PyMC's unconstrained coordinates, with its derivatives."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from scipy import sparse

from pymc_ig.engine.analysis.branches import Branches
from pymc_ig.engine.analysis.dependence import dependence
from pymc_ig.engine.analysis.pattern import concatenate
from pymc_ig.engine.batches import Values, count, select
from pymc_ig.engine.derivatives.hessian import Hessian
from pymc_ig.engine.derivatives.reverse import NoGradientError, grad, pullback
from pymc_ig.engine.program import Program, evaluate, rows
from pymc_ig.engine.rewrite import rebuild, summands
from pymc_ig.model.cache import per_reading
from pymc_ig.model.charts import chart
from pymc_ig.model.checks.regularity import require_sound_gradients
from pymc_ig.model.flat_vector import FlatVector
from pymc_ig.model.reading import Arrays, Factor, Reading, Var, stabilise
from pymc_ig.numerics.passes import passes


class LogDensity:
    """The sum of some `terms`, as a function of the coordinates of `variables`.

    An argument `u` has a row per draw. An argument `values` has the same draws by symbol, and
    may add those of discrete variables. Any other input is `fixed`, or is one of the variables
    `given`, which each call passes by name as `data`. A set of terms is a set of their keys.
    """

    def __init__(
        self,
        reading: Reading,
        variables: Sequence[Var],
        terms: Mapping[int, Factor],
        fixed: Values,
        given: Sequence[Var] = (),
    ) -> None:
        self.reading, self.variables, self.given = reading, list(variables), list(given)
        self.terms, self.all_terms = terms, frozenset(terms)
        self._fixed = dict(fixed)
        layouts = chart(reading, "unconstrained").layouts
        layout_of = dict(zip(reading.parameters, layouts, strict=True))
        self.layouts = [layout_of[v] for v in variables]
        self.vector = FlatVector((v.u for v in variables), (own.shape for own in self.layouts))
        self.wrt, self.size = self.vector.symbols, self.vector.size
        self._gradients: dict[frozenset[int], Program] = {}
        self._hessians: dict[frozenset[int], Hessian] = {}
        self._widths: dict[Program, int] = {}

    def values(self, u: np.ndarray, data: Arrays | None = None) -> dict[Variable, np.ndarray]:
        """Return all inputs of the terms, by symbol."""
        given = {} if data is None else {v.x: data[v.name] for v in self.given}
        return self._fixed | given | self.vector.split(u)

    @property
    def origin(self) -> dict[Variable, np.ndarray]:
        """The inputs at u = 0, as a batch of one draw."""
        return self.values(np.zeros((1, self.size)))

    def graphs(self, terms: Iterable[int]) -> list[Variable]:
        return [self.terms[i].logp for i in sorted(terms)]

    def _width(self, program: Program, values: Values) -> int:
        if program not in self._widths:
            self._widths[program] = max(program.width(values), self.size, 1)
        return self._widths[program]

    def run(self, program: Program, values: Values, derivatives: bool = False) -> np.ndarray:
        """Return all outputs of a program, joined, with a row per draw."""
        # Arrays of megabytes go back to the system when freed, which costs more than the sums.
        parts = list(passes(count(values), 4 * self._width(program, values)))
        if len(parts) == 1:
            return np.hstack(rows(program, values, derivatives))
        return np.block([rows(program, select(values, part), derivatives) for part in parts])

    # The value and the gradient

    @cached_property
    def total(self) -> Variable:
        """The graph of the sum; −inf where a parameter of a distribution is out of range."""
        checks = [pt.all(check) for term in self.terms.values() for check in term.checks]
        total = pt.add(np.array(0.0), *(term.logp.sum() for term in self.terms.values()))
        return pt.switch(pt.all([np.array(True), *checks]), total, -np.inf)

    @cached_property
    def _value(self) -> Program:
        return Program([self.total], self.reading.backend)

    @cached_property
    def _value_and_gradient(self) -> Program:
        require_sound_gradients(self.reading)
        return Program([self.total, *grad(self.graphs(self.terms), self.wrt)], self.reading.backend)

    @property
    def cost(self) -> int:
        """The size of the largest array that one draw needs."""
        return self._widths.get(self._value) or self._width(self._value, self.origin)

    def logp_of(self, values: Values) -> np.ndarray:
        """Return the log density of draws that are given by symbol."""
        return self.run(self._value, values)[:, 0]

    def logp(self, u: np.ndarray, data: Arrays | None = None) -> np.ndarray:
        """Return the log density; −inf where it is not finite."""
        logp = self.logp_of(self.values(u, data))
        logp = logp if self.size else np.repeat(logp, len(u))
        return np.where(np.isfinite(logp), logp, -np.inf)

    def __call__(self, u: np.ndarray, data: Arrays | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Return the log density, −inf where it or its gradient is not finite, and the gradient."""
        both = self.run(self._value_and_gradient, self.values(u, data), derivatives=True)
        both = both if self.size else np.repeat(both, len(u), axis=0)
        return np.where(np.isfinite(both).all(axis=1), both[:, 0], -np.inf), both[:, 1:]

    def score(self, values: Values, terms: frozenset[int] | None = None) -> np.ndarray:
        """Return the gradient of some terms, by default of all."""
        terms = self.all_terms if terms is None else terms
        if terms not in self._gradients:
            require_sound_gradients(self.reading)
            gradient = grad(self.graphs(terms), self.wrt)
            self._gradients[terms] = Program(gradient, self.reading.backend)
        return self.run(self._gradients[terms], values, derivatives=True)

    def impossible(self, u: np.ndarray) -> list[str]:
        """Name the terms that are not finite at one point."""
        values, names = self.values(u[None]), []
        for term in self.terms.values():
            logp, *passed = evaluate([term.logp, *term.checks], values)
            if not (np.isfinite(logp).all() and all(map(np.all, passed))):
                names.append(term.name)
        return names

    # Second derivatives

    def hessian(self, terms: frozenset[int], example: Values) -> Hessian:
        if terms not in self._hessians:
            graphs = self.graphs(terms)
            self._hessians[terms] = Hessian(graphs, self.wrt, example, self.reading.backend)
        return self._hessians[terms]

    def curvature(self, u: np.ndarray, without: frozenset[int]) -> sparse.csr_array:
        """Return the mean over draws of minus the Hessian of all terms but some."""
        values, terms = self.values(u), self.all_terms - without
        if not terms:
            return sparse.csr_array((self.size, self.size))
        return self.hessian(terms, values).mean_negated(values)

    def coupling(
        self, terms: frozenset[int] | None = None, example: Values | None = None
    ) -> sparse.csr_array:
        """Return which pairs of coordinates share an element of a term, by default of any."""
        graphs = self.graphs(self.terms if terms is None else terms)
        parts = [part for graph in graphs for part in summands(graph)]
        sets = concatenate(dependence(parts, self.wrt, example or self.origin)).sets
        return sets.T.tocsr() @ sets

    def without_hessian(self, terms: frozenset[int], example: Values) -> frozenset[int]:
        """Return those of the terms that have a gradient but no second derivative."""
        try:
            self.hessian(terms, example)
        except NoGradientError:
            if len(terms) == 1:
                return terms
            single = [self.without_hessian(frozenset([i]), example) for i in terms]
            return frozenset().union(*single)
        return frozenset()

    def kinked(self, u: np.ndarray) -> frozenset[int]:
        """Return the terms with a kink near these draws."""
        return self.all_terms & posterior_branches(self.reading).near(self.values(u)).kinked

    def nonsmooth(self, u: np.ndarray) -> frozenset[int]:
        """Return the terms whose Hessian is missing, or hides a kink near these draws."""
        kinked = self.kinked(u)
        others = self.all_terms - kinked
        return kinked | self.without_hessian(others, self.values(u)) if others else kinked

    # The variables on the user's scale

    @cached_property
    def _element_vector(self) -> FlatVector:
        return FlatVector((v.x for v in self.variables), (v.layout.shape for v in self.variables))

    @cached_property
    def _elements(self) -> Program:
        return Program(in_coordinates(self.reading, self._element_vector.symbols))

    def elements(self, u: np.ndarray) -> np.ndarray:
        """Return all elements of the variables on the user's scale, joined."""
        return np.hstack(rows(self._elements, self.values(u))) if self.size else u

    def point(self, u: np.ndarray) -> dict[Variable, Any]:
        """Return the variables on the user's scale, and the data."""
        return self._element_vector.split(self.elements(u)) | self.reading.data

    @cached_property
    def _pullback(self) -> tuple[FlatVector, Program]:
        elements = in_coordinates(self.reading, self._element_vector.symbols)
        slopes = FlatVector((x.type() for x in elements), self._element_vector.shapes)
        return slopes, Program(pullback(elements, self.wrt, slopes.symbols))

    def pullback(self, u: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        """Carry gradients in the `elements` to the coordinates, by the chain rule."""
        slopes, program = self._pullback
        return np.hstack(rows(program, self.values(u) | slopes.split(gradient), derivatives=True))


def log_density(
    reading: Reading, hidden: tuple[Var, ...] = (), without: tuple[str, ...] = ()
) -> LogDensity:
    """Return log p(u, y) of the model's own data.

    The variables `hidden` get no coordinates, and the factors `without` are left out.
    """
    return _log_density(reading, hidden, without)


@per_reading
def _log_density(reading: Reading, hidden: tuple[Var, ...], without: tuple[str, ...]) -> LogDensity:
    hidden_names = {v.name for v in hidden}
    terms = {
        i: term
        for i, term in enumerate(posterior_terms(reading))
        # The factors come first, and then the log Jacobians.
        if term.name not in (without if i < len(reading.factors) else hidden_names)
    }
    whole = chart(reading, "unconstrained").vector
    shapes = dict(zip(whole.symbols, whole.shapes, strict=True))
    fixed = {v.u: np.zeros(shapes.get(v.u, v.layout.shape), v.u.type.dtype) for v in hidden}
    return LogDensity(reading, [v for v in reading.parameters if v not in hidden], terms, fixed)


@per_reading
def posterior_terms(reading: Reading) -> list[Factor]:
    """Return every factor and then every log Jacobian, in `u` and with the data as constants."""
    terms = [*reading.factors.values(), *log_jacobians(reading, reading.parameters)]
    return unconstrained_terms(reading, terms, _data_constants(reading))


@per_reading
def posterior_branches(reading: Reading) -> Branches:
    """Return what finds the kinks and jumps of the `posterior_terms`."""
    density, terms = log_density(reading), posterior_terms(reading)
    return Branches([t.logp for t in terms], [t.checks for t in terms], density.wrt, density.score)


def log_jacobians(reading: Reading, variables: Iterable[Var]) -> list[Factor]:
    """Return the log determinant of the Jacobian of each variable that has a transform."""
    return [
        Factor(v.name, reading.transformed(v, "log_jac_det", v.u), [])
        for v in variables
        if v.transform is not None
    ]


def unconstrained_terms(
    reading: Reading, terms: Sequence[Factor], constants: Mapping[Variable, Variable]
) -> list[Factor]:
    """Return terms as numerically stable functions of `u`, with `constants` for some inputs."""
    graphs = [term.logp for term in terms] + [check for term in terms for check in term.checks]
    # All are rewritten together, so that they share work.
    graphs = stabilise(rebuild(reading.unconstrained(graphs), constants))
    checks = iter(graphs[len(terms) :])
    return [
        Factor(term.name, logp, [next(checks) for _ in term.checks])
        for term, logp in zip(terms, graphs, strict=False)
    ]


def in_coordinates(reading: Reading, graphs: Sequence[Variable]) -> list[Variable]:
    """Return graphs on the user's scale as functions of `u` and the discrete variables alone."""
    return rebuild(reading.unconstrained(graphs), _data_constants(reading))


@per_reading
def _data_constants(reading: Reading) -> dict[Variable, Variable]:
    return {x: pt.constant(value) for x, value in reading.data.items()}
