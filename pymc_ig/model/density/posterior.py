"""The log posterior density in PyMC's unconstrained coordinates: scores and curvature."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from scipy import sparse

from pymc_ig.core.layout import blocks
from pymc_ig.engine.analysis.branches import Branches
from pymc_ig.engine.analysis.dependence import dependence
from pymc_ig.engine.analysis.pattern import concatenate
from pymc_ig.engine.batches import Values, count, select
from pymc_ig.engine.derivatives.hessian import Hessian
from pymc_ig.engine.derivatives.jacobian import Jacobian
from pymc_ig.engine.derivatives.reverse import NoGradientError, grad
from pymc_ig.engine.program import Program, rows
from pymc_ig.engine.queries import depends, is_float
from pymc_ig.engine.rewrite import rebuild, summands
from pymc_ig.model.cache import per_reading
from pymc_ig.model.charts import chart
from pymc_ig.model.checks.regularity import require_sound_gradients
from pymc_ig.model.inputs.draws import OTHER_MODEL
from pymc_ig.model.reading import Reading, stabilise
from pymc_ig.numerics.passes import PASS_SIZE, passes


class Posterior:
    """The terms of the log density as functions of the symbols `u`, with the data frozen in."""

    def __init__(self, reading: Reading) -> None:
        self.reading, self.wrt = reading, [v.u for v in reading.parameters]
        self.layouts = chart(reading, "unconstrained").layouts
        self.size = sum(layout.size for layout in self.layouts)
        self._data = {x: pt.constant(value) for x, value in reading.data.items()}
        factors = list(reading.factors.values())
        moved = [v for v in reading.parameters if v.transform is not None]
        self.names = [f.name for f in factors] + [v.name for v in moved]
        jacobians = [reading.transformed(v, "log_jac_det", v.u) for v in moved]
        terms, checks = (
            [f.logp for f in factors] + jacobians,
            [c for f in factors for c in f.checks],
        )
        graphs = iter(stabilise(self.on_u(terms + checks)))  # together, so that they share work
        self.terms = [next(graphs) for _ in terms]
        self.checks = [[next(graphs) for _ in f.checks] for f in factors] + [[] for _ in moved]
        self._gradients: dict[frozenset[int], Program] = {}
        self._hessians: dict[frozenset[int], Hessian] = {}
        self._widths: dict[Program, int] = {}
        self.all = frozenset(range(len(self.terms)))

    def on_u(self, graphs: Sequence[Variable]) -> list[Variable]:
        """Return graphs on the user's scale as functions of `u` and the discrete variables."""
        return rebuild(self.reading.unconstrained(graphs), self._data)

    def locate(self, draws: Values) -> tuple[dict[Variable, np.ndarray], np.ndarray]:
        """Return draws in `u`, and which coordinates have a draw that was rounded onto an edge."""
        reading, n = self.reading, count(draws)
        located = {v.x: draws[v.x] for v in reading.free if not v.continuous}
        results = rows(reading.forward, {**reading.data, **draws})
        for v, layout, u in zip(reading.parameters, self.layouts, results, strict=True):
            if np.isnan(u).any():
                raise _outside(v.name)
            inside = np.where(np.isinf(u), np.sign(u) * 30, u) if np.isinf(u).any() else u
            located[v.u] = inside.reshape(n, *layout.shape)
        return located, np.hstack([np.isinf(u).any(axis=0) for u in results])

    def flatten(self, values: Values) -> np.ndarray:
        """Return the coordinates, a row per draw."""
        return np.hstack([values[v].reshape(count(values), -1) for v in self.wrt])

    def _in_passes(self, program: Program, values: Values) -> list[list[np.ndarray]]:
        if program not in self._widths:
            self._widths[program] = program.width(values)
        parts = passes(count(values), 4 * self._widths[program])
        return [rows(program, select(values, part), derivatives=True) for part in parts]

    def score(self, values: Values, terms: frozenset[int] | None = None) -> np.ndarray:
        """Return the gradient of some terms, by default of all, a row per draw."""
        terms = self.all if terms is None else terms
        if terms not in self._gradients:
            require_sound_gradients(self.reading)
            graphs = grad([self.terms[i] for i in sorted(terms)], self.wrt)
            self._gradients[terms] = Program(graphs, self.reading.backend)
        return np.block(self._in_passes(self._gradients[terms], values))

    @cached_property
    def _possible(self) -> Program:
        tests = [
            pt.all([pt.all(x) for x in (term > -np.inf, *checks)])
            for term, checks in zip(self.terms, self.checks, strict=True)
        ]
        return Program(tests)

    def require_possible(self, values: Values) -> None:
        """Refuse draws at which the model has no density."""
        passed = np.block(self._in_passes(self._possible, values)).all(axis=0)
        if not passed.all():
            raise _outside(self.names[np.argmin(passed)])

    @cached_property
    def _branches(self) -> Branches:
        return Branches(self.terms, self.checks, self.wrt, self.score)

    def irregularities(self, sample: Values) -> tuple[frozenset[int], np.ndarray]:
        """Return the terms with a kink, and for each coordinate why the bound fails, if so."""
        found, why = self._branches.near(sample), np.full(self.size, "", object)
        for i, used in found.broken.items():
            why[used] = (
                f"The density of {self.names[i]!r} jumps or drops to zero within reach of the "
                "draws. Write a limit as a bounded prior, and a step as a sigmoid."
            )
        for v, block in zip(self.reading.parameters, blocks(self.layouts).values(), strict=True):
            if v.transform is None and v.support is not None:
                why[block] = f"{v.name!r} is bounded and has no transform. Restore the default one."
            elif getattr(v.transform, "name", None) == "circular":
                wraps = (abs(sample[v.u]) > 2.5).any(axis=0).ravel()
                why[block][wraps] = f"{v.name!r} wraps around at ±π. Rotate it away from there."
        return frozenset(found.kinked), why

    def beside_discrete(self, example: Values) -> np.ndarray:
        """Return which coordinates share a term with a discrete variable."""
        discrete = [v.x for v in self.reading.free if not v.continuous]
        terms = [t for t in self.terms if depends([t], discrete)]
        counts = [p.column_counts() for p in dependence(terms, self.wrt, example)]
        return sum(counts, np.zeros(self.size)) > 0

    def hessian(self, terms: frozenset[int], example: Values) -> Hessian:
        """Return the Hessian of some terms."""
        if terms not in self._hessians:
            graphs = [self.terms[i] for i in sorted(terms)]
            self._hessians[terms] = Hessian(graphs, self.wrt, example, self.reading.backend)
        return self._hessians[terms]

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

    def coupling(self, terms: frozenset[int], example: Values) -> sparse.csr_array:
        """Return which pairs of coordinates share an element of one of the terms."""
        parts = [part for i in sorted(terms) for part in summands(self.terms[i])]
        sets = concatenate(dependence(parts, self.wrt, example)).sets
        return sets.T.tocsr() @ sets


posterior = per_reading(Posterior)


def _outside(name: str) -> ValueError:
    return ValueError(f"Some draws are outside the support of {name!r}. {OTHER_MODEL}")


class Quantity:
    """A free variable or Deterministic as a function of `u`."""

    def __init__(self, density: Posterior, name: str, example: Values) -> None:
        reading = density.reading
        (self._graph,) = density.on_u([reading.quantity(name)])
        self._program, self._density = Program([self._graph]), density
        (self._pattern,) = dependence([self._graph], density.wrt, example)
        self.layout = reading.layout(name, self._pattern.index.shape)
        self._jacobian = Jacobian([self._graph], density.wrt, example, reading.backend)
        self._free = name not in reading.deterministics
        self.stepped = not is_float(self._graph) or (not self._free and self._jumps(example))
        # The coordinates that stand for each element: its own, or all that it is made of.
        self.coordinates = self._pattern.matrix()
        for v, block in zip(reading.parameters, blocks(density.layouts).values(), strict=True):
            if v.name == name and block.stop - block.start == self.layout.size:
                shape = self.coordinates.shape
                self.coordinates = sparse.eye_array(*shape, k=block.start, dtype=bool, format="csr")

    def _jumps(self, sample: Values) -> bool:
        return bool(Branches([self._graph], [[]], self._density.wrt).near(sample).broken)

    def unchecked(self, excluded: np.ndarray) -> np.ndarray:
        """Return why each element has no bound ("" if it has), given that for each coordinate."""
        why = np.full(self.layout.size, "", object)
        rows, cols = self.coordinates[:, excluded != ""].tocoo().coords
        why[rows] = excluded[excluded != ""][cols]
        if self.stepped:
            why[:] = f"{self.layout.name!r} is discrete or has steps, so it has no gradient."
        return why

    def __call__(self, values: Values) -> np.ndarray:
        """Return the elements, a row per draw."""
        return rows(self._program, values)[0].astype(float, copy=False)

    def mean_gradient(self, values: Values) -> sparse.csr_array:
        """Return the mean over draws of the Jacobian."""
        if self._jacobian.is_constant:
            return self._jacobian(values).mean()
        n, total = count(values), sparse.csr_array(self._jacobian.shape)
        for part in passes(n, min(self._jacobian.width(values) // 4, PASS_SIZE // 2)):
            total += self._jacobian(select(values, part)).mean() * ((part.stop - part.start) / n)
        return total
