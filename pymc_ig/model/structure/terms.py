"""The log density as a sum of local terms: what each touches, and its value for a batch.

The elements of all variables are numbered in one run, and so are the elements of all terms.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from scipy import sparse

from pymc_ig.core.layout import Layout
from pymc_ig.engine.analysis.dependence import dependence
from pymc_ig.engine.analysis.pattern import Pattern, concatenate
from pymc_ig.engine.analysis.summands import split
from pymc_ig.engine.program import Program
from pymc_ig.engine.ragged import ragged
from pymc_ig.engine.rewrite import inline, rebuild
from pymc_ig.model.cache import per_reading
from pymc_ig.model.charts import chart
from pymc_ig.model.distributions.ranges import example_values
from pymc_ig.model.distributions.transforms import constraint, has_custom_transform
from pymc_ig.model.reading import Reading, Var, stabilise
from pymc_ig.numerics.passes import PASS_SIZE, passes

Point = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Term:
    """A tensor of local terms from the random variable or Potential `factor`.

    All but a `density` are 0 or −inf. A `check` holds parameters in range, a `support` term is an
    equation that the distribution itself obeys (a zero sum), and a `constraint` is a restriction
    that the user added with a transform (an order).
    """

    factor: str
    graph: Variable
    kind: Literal["density", "check", "support", "constraint"] = "density"


class LocalTerms:
    """Terms that add up to the log density, as functions of the variables in `layouts`.

    A variable whose layout keeps no element takes a value, but dependence on it is not traced.

    Attributes
    ----------
    example
        A value of each variable, by name; the data for an observed one.
    starts, term_starts
        The number of each variable's, and of each term tensor's, first element.
    patterns
        For each term tensor, the elements that each of its terms touches.
    """

    def __init__(
        self,
        layouts: Sequence[Layout],
        example: Mapping[Variable, np.ndarray],
        terms: Sequence[Term],
        patterns: Sequence[Pattern] | None = None,
    ) -> None:
        self.layouts, self.terms = list(layouts), list(terms)
        self.symbols = {layout.name: x for layout, x in zip(layouts, example, strict=True)}
        self.example = {name: example[x] for name, x in self.symbols.items()}
        self.patterns = list(patterns or self.reach([t.graph for t in terms]))
        self.starts = np.cumsum([0, *(layout.size for layout in layouts)])
        self.term_starts = np.cumsum([0, *(p.index.size for p in self.patterns)])
        self._programs: dict[tuple[int, ...], tuple[Program, int]] = {}

    def reach(self, graphs: Sequence[Variable]) -> list[Pattern]:
        """Return the elements on which graphs of the variables depend."""
        wrt = [self.symbols[layout.name] for layout in self.layouts if layout.size]
        return dependence(graphs, wrt, self._bind(self.example))

    def _bind(self, point: Point) -> dict[Variable, np.ndarray]:
        return {self.symbols[name]: x for name, x in point.items()}

    @cached_property
    def pattern(self) -> Pattern:
        """The elements that each term touches. Terms with the same elements may share a set."""
        return concatenate(self.patterns or [Pattern.empty((0,), self.starts[-1])])

    @cached_property
    def sets_by_element(self) -> sparse.csc_array:
        """The sets of `pattern`, arranged for finding those that hold an element."""
        return self.pattern.sets.tocsc()

    def program(self, tensors: tuple[int, ...]) -> tuple[Program, int]:
        """Return the program for some term tensors, and the size of its largest array."""
        if tensors not in self._programs:
            program = Program(stabilise([self.terms[i].graph for i in tensors]))
            # Shapes that vary with the values cannot be stacked into a batch.
            width = PASS_SIZE if ragged(program.outputs) else 1
            self._programs[tensors] = program, max(width, program.width(self._bind(self.example)))
        return self._programs[tensors]


class TermSums:
    """Sums of chosen terms, for a batch of values of chosen elements.

    `into` gives for each term the sum to which it belongs, or −1. Tensors with no chosen term are
    not evaluated.
    """

    def __init__(self, local: LocalTerms, elements: np.ndarray, into: np.ndarray, n: int) -> None:
        self.local, self.n = local, n
        parts = np.split(into, local.term_starts[1:-1])
        tensors = tuple(i for i, part in enumerate(parts) if np.any(part >= 0))
        self._program, self.width = local.program(tensors)
        self._shapes = [local.patterns[i].index.shape for i in tensors]
        self._adders = [_adder(parts[i], n) for i in tensors]
        self._places: list[tuple[str, Any, Any]] = []
        owner = np.searchsorted(local.starts, elements, "right") - 1
        for i in np.unique(owner):
            columns = np.flatnonzero(owner == i)
            at = elements[columns] - local.starts[i]
            self._places.append((local.layouts[i].name, _as_slice(columns), _as_slice(at)))

    def read(self, point: Point) -> np.ndarray:
        """Return the values that the chosen elements have in `point`."""
        parts = [point[name].reshape(-1)[at] for name, _, at in self._places]
        values = np.empty(sum(map(len, parts)))
        for part, (_, columns, _) in zip(parts, self._places, strict=True):
            values[columns] = part
        return values

    def write(self, point: Point, values: np.ndarray) -> dict[str, np.ndarray]:
        """Return a copy of `point` with the chosen elements set. Leading axes become a batch."""
        new, batch = dict(point), values.shape[:-1]
        for name, columns, at in self._places:
            old, part = point[name], values[..., columns]
            if isinstance(at, slice) and part.shape[-1] == old.size:
                flat = part.astype(old.dtype, copy=False)
            else:
                flat = np.tile(old.reshape(-1), (*batch, 1))
                flat[..., at] = part
            new[name] = flat.reshape(batch + old.shape)
        return new

    def __call__(self, point: Point, values: np.ndarray) -> np.ndarray:
        """Return the sums (batch, sum) at `values` (batch, element). NaN counts as −inf."""
        total = np.zeros((len(values), self.n))
        with np.errstate(all="ignore"):
            for part in passes(len(values), self.width):
                out = total[part]
                results = self._program.run(self.local._bind(self.write(point, values[part])))
                for x, shape, adder in zip(results, self._shapes, self._adders, strict=True):
                    if np.shape(x) != (len(out), *shape):
                        x = np.broadcast_to(x, (len(out), *shape))
                    flat = x.reshape(len(out), -1)
                    out += flat if adder is None else (adder @ flat.T).T
        return np.fmax(total, -np.inf, out=total)


def conditionals(
    local: LocalTerms, elements: np.ndarray, units: np.ndarray, moving: np.ndarray | None = None
) -> TermSums:
    """Return the log density of each unit given all else, up to a constant.

    `units` numbers the unit of each element. No term may touch two units. Calls take values for
    the elements `moving`, by default for `elements`.
    """
    sets, columns = local.sets_by_element[:, elements].tocoo().coords
    into = np.full(local.pattern.sets.shape[0], -1)
    into[sets] = units[columns]
    moving = elements if moving is None else moving
    return TermSums(local, moving, into[local.pattern.index], units.max(initial=0) + 1)


def _as_slice(index: np.ndarray) -> Any:
    return slice(index[0], index[-1] + 1) if np.all(np.diff(index) == 1) else index


def _adder(into: np.ndarray, n: int) -> sparse.csr_array | None:
    if len(into) == n and np.array_equal(into, np.arange(n)):
        return None
    (used,) = np.nonzero(into >= 0)
    return sparse.csr_array((np.ones(len(used)), (into[used], used)), shape=(n, len(into)))


@per_reading
def local_terms(reading: Reading) -> LocalTerms:
    """Return the terms on the user's scale, over the free variables and then the observed ones."""
    variables = {v.name: v for v in reading.free + reading.observed}
    example = example_values(reading)
    drafts = {
        name: _drafts(reading, name, variables.get(name), example) for name in reading.factors
    }
    graphs = [t.graph for terms in drafts.values() for t in terms]
    patterns = iter(dependence(graphs, list(example), example))
    pairs = []
    for terms in drafts.values():
        pairs += _fold([(term, next(patterns)) for term in terms])
    layouts = [v.layout for v in variables.values()]
    return LocalTerms(layouts, example, [t for t, _ in pairs], [p for _, p in pairs])


@per_reading
def sampling_terms(reading: Reading, untraced: frozenset[str] = frozenset()) -> LocalTerms:
    """Return the terms in PyMC's sampling coordinates, with Jacobians and the data frozen in.

    The elements of the free variables named in `untraced` get no numbers.
    """
    terms = [t for t in local_terms(reading).terms if t.kind in ("density", "check")]
    moved = [v for v in reading.parameters if v.transform is not None]
    terms += [Term(v.name, reading.transformed(v, "log_jac_det", v.u)) for v in moved]
    data = {x: pt.constant(value) for x, value in reading.data.items()}
    graphs = rebuild(reading.unconstrained([t.graph for t in terms]), data)
    free = dict(zip(reading.parameters, chart(reading, "unconstrained").layouts, strict=True))
    kept = dict.fromkeys(untraced, np.zeros(0, int))
    layouts = [replace(free.get(v, v.layout), kept=kept.get(v.name)) for v in reading.free]
    start = example_values(reading)
    example = {v.u: start[v.x] if v.u is v.x else np.zeros(free[v].shape) for v in reading.free}
    terms = [replace(t, graph=graph) for t, graph in zip(terms, graphs, strict=True)]
    return LocalTerms(layouts, example, terms)


def _drafts(
    reading: Reading, name: str, v: Var | None, example: Mapping[Variable, np.ndarray]
) -> list[Term]:
    """Return a factor's densities, and its conditions as tensors of truth values."""
    factor = reading.factors[name]
    logp, *checks = inline([factor.logp, *factor.checks])
    resized = ragged([logp, *checks])
    logp = logp.sum() if logp in resized else logp
    elementwise = v is not None and _is_elementwise(logp, v)
    parts = [logp] if elementwise else split(logp, example)
    terms = [Term(name, part) for part in parts]
    terms += [Term(name, c.all() if c in resized else c, "check") for c in checks]
    if v is None or v.data is not None or not v.continuous:
        return terms
    restricted = has_custom_transform(v)
    if restricted:
        inside = pt.isfinite(reading.transformed(v, "forward", v.x))
        terms.append(Term(name, inside, "constraint"))
    equation = constraint(v)
    if equation:
        kept, free, x = equation
        holds = abs(rebuild([x], {free: v.x.ravel()[kept]})[0] - v.x) <= 1e-6 * (1 + abs(v.x))
        terms.append(Term(name, holds, "constraint" if restricted else "support"))
    return terms


def _is_elementwise(logp: Variable, v: Var) -> bool:
    """Say whether there is a term for each element already. CAR's total has shape (1,)."""
    lengths = zip(logp.type.shape, v.layout.shape, strict=False)
    return logp.type.ndim == len(v.layout.shape) and all(n in (None, m) for n, m in lengths)


def _fold(drafts: list[tuple[Term, Pattern]]) -> list[tuple[Term, Pattern]]:
    """Move each check into a density that touches its elements already.

    A support term that a density covers in this way is dropped.
    """
    densities = [(t, p) for t, p in drafts if t.kind == "density"]
    rest = []
    for term, pattern in drafts[len(densities) :]:
        hosts = [] if term.kind == "constraint" else densities
        for i, (host, scope) in enumerate(hosts):
            holds = _within(term.graph, pattern, scope)
            if holds is not None:
                if term.kind == "check":
                    densities[i] = replace(host, graph=pt.switch(holds, host.graph, -np.inf)), scope
                break
        else:
            rest.append((replace(term, graph=pt.switch(term.graph, 0.0, -np.inf)), pattern))
    return densities + rest


def _within(holds: Variable, pattern: Pattern, scope: Pattern) -> Variable | None:
    """Return the condition in a shape in which it touches nothing outside `scope`, or None."""
    shape, target = pattern.index.shape, scope.index.shape
    if not scope.index.size:
        return None
    for ndim in (min(len(shape), len(target)), 0):
        kept, axes = shape[:ndim], list(range(ndim, len(shape)))
        if any(n not in (1, m) for n, m in zip(kept[::-1], target[::-1], strict=False)):
            continue
        united = pattern.reduce(axes)
        if np.array_equal(
            (scope | united.moved(united.index.reshape(kept))).counts(), scope.counts()
        ):
            return pt.specify_shape(holds.all(axes) if axes else holds, kept)
    return None
