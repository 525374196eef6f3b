"""What `given`, `marginal` and `+` start from, and how each changes rows. See `derived.py`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from pymc_ig.core import layout
from pymc_ig.core.errors import NotDefinedError, listing
from pymc_ig.core.layout import Layout
from pymc_ig.engine.batches import Values
from pymc_ig.information.rows import elements, marked, restricted, united
from pymc_ig.model.charts import Chart
from pymc_ig.model.reading import Var
from pymc_ig.numerics.linalg.gram import Gram, product


class Gradient(NamedTuple):
    """A quantity's gradient in a matrix's coordinates, a row per element."""

    layout: Layout
    rows: sparse.csr_array
    left_out: Sequence[sparse.csr_array] = ()  # if it is a mean: the same without each batch
    steep: sparse.csr_array | None = None  # marks the entries that are infinite
    notes: Sequence[str] = ()


@dataclass(frozen=True, eq=False)
class SourceMatrix:
    """One experiment's information matrix, with its point, coordinates and Monte Carlo batches."""

    chart: Chart
    gram: Gram  # the finite entries
    batches: Sequence[sparse.csr_array]
    point: Values  # of the variables that are not averaged over
    gradient: Callable[[str], Gradient]
    priors: bool = False  # the priors' curvature at the point is in it
    infinite: sparse.csr_array | None = None  # the signs of the infinite entries
    vanished: np.ndarray | None = None  # the rows that are zero on the user's scale

    def element(self, v: Var) -> np.ndarray:
        """Return the values of a variable's elements; NaN if it is averaged over its prior."""
        return np.ravel(self.point.get(v.x, np.full(v.layout.shape, np.nan)))

    def size(self, v: Var) -> int:
        """Return the number of a variable's coordinates."""
        return self.chart.layouts[self.chart.reading.parameters.index(v)].size

    def is_constrained(self, v: Var) -> bool:
        """Say whether a variable has fewer coordinates than elements."""
        return self.size(v) != v.layout.size

    @cached_property
    def values(self) -> np.ndarray:
        """The coordinates of the point; NaN for those that are averaged over their prior."""
        reading = self.chart.reading
        blank = {v.x: np.ones(v.layout.shape, v.x.type.dtype) for v in reading.free}
        located = self.chart.locate({**blank, **reading.data, **self.point})
        return np.concatenate(
            [
                np.ravel(located[symbol]) + (0 if v.x in self.point else np.nan)
                for v, symbol in zip(reading.parameters, self.chart.symbols, strict=True)
            ]
        )


def with_infinities(
    matrix: sparse.csr_array, infinite: sparse.csr_array, vanished: np.ndarray
) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Return a matrix without its infinite entries and vanished rows, and then with the former."""
    keep = sparse.diags_array(1.0 * ((infinite.diagonal() != 0) | ~vanished))
    finite = sparse.csr_array(keep @ (matrix - matrix.multiply(infinite != 0)) @ keep)
    signs = infinite.copy()
    signs.eliminate_zeros()
    return finite, sparse.csr_array(finite + signs * np.inf)


def with_identity_rows(matrix: sparse.csr_array, alone: np.ndarray) -> Gram:
    """Put rows of the identity for the infinite rows `alone`, which then count towards the rank."""
    keep = sparse.diags_array(1.0 * ~alone)
    return Gram([], sparse.csr_array(keep @ matrix @ keep + sparse.diags_array(1.0 * alone)))


class Part(NamedTuple):
    """One experiment's matrix. `place` is ∂ its coordinates / ∂ those of the whole."""

    source: SourceMatrix
    place: sparse.csr_array


class MatrixPlan(NamedTuple):
    """A matrix before it is formed. The rows of `layouts` come first, and then the hidden ones."""

    title: str
    notes: tuple[str, ...]
    parts: Sequence[Part]
    layouts: Sequence[Layout]
    values: np.ndarray  # at the rows of `layouts`
    known: frozenset[str] = frozenset()  # the labels that `given` dropped

    @classmethod
    def of(cls, title: str, notes: tuple[str, ...], source: SourceMatrix) -> "MatrixPlan":
        part = Part(source, sparse.eye_array(len(source.values), format="csr"))
        return cls(title, notes, [part], source.chart.layouts, source.values)

    @property
    def width(self) -> int:
        return self.parts[0].place.shape[1]

    @property
    def variables(self) -> dict[str, tuple[SourceMatrix, Var]]:
        """The variable behind each layout, hidden ones included."""
        return {
            own.name: (source, v)
            for source, _ in self.parts
            for own, v in zip(source.chart.layouts, source.chart.reading.parameters, strict=True)
        }

    def moved(self, change: sparse.sparray) -> list[Part]:
        """Return the parts in new coordinates, given ∂ old / ∂ new."""
        return [Part(source, sparse.csr_array(place @ change)) for source, place in self.parts]


def given(plan: MatrixPlan, names: list[str]) -> MatrixPlan:
    """Drop the rows of what is known."""
    plan, known = _marked(plan, names, "given")
    if known.all():
        raise ValueError("given() leaves no parameter unknown. Name fewer.")
    keep = np.append(~known, np.ones(plan.width - len(known), bool))
    plan = plan._replace(known=plan.known | set(layout.labels(restricted(plan.layouts, known))))
    notes = [f"Taken as known: {listing(names)}."] if names else []
    return _selected(plan, ~known, np.flatnonzero(keep), notes)


def marginal(plan: MatrixPlan, names: list[str]) -> MatrixPlan:
    """Hide all rows but those named."""
    plan, kept = _marked(plan, names, "marginal")
    if not kept.any():
        raise ValueError("marginal() keeps no parameter. Name those to keep.")
    order = np.append(np.argsort(~kept, kind="stable"), np.arange(len(kept), plan.width))
    others = [own.name for own in restricted(plan.layouts, ~kept)]
    note = f"Allows for what is unknown in the dropped rows of {listing(others)}."
    return _selected(plan, kept, order, [note] if others else [])


def _selected(
    plan: MatrixPlan, rows: np.ndarray, columns: np.ndarray, notes: list[str]
) -> MatrixPlan:
    return plan._replace(
        notes=(*plan.notes, *notes),
        parts=plan.moved(sparse.eye_array(plan.width, format="csc")[:, columns]),
        layouts=restricted(plan.layouts, rows),
        values=plan.values[rows],
    )


def _marked(plan: MatrixPlan, names: list[str], where: str) -> tuple[MatrixPlan, np.ndarray]:
    """Mark the named rows, after giving one to each named element that a constraint determines."""
    wanted, variables = set(names), plan.variables
    aliases = {v.name: own for own, (_, v) in variables.items()}
    for name in wanted.difference(aliases):
        if any(name in source.chart.reading.deterministics for source, _ in plan.parts):
            raise ValueError(
                f"{where}() takes free variables and their elements, and {name!r} is a "
                "Deterministic. Name what it is made of, or ask .crb() for it."
            )
    for i, own in enumerate(plan.layouts):
        source, v = variables[own.name]
        if source.chart.space != "user" or not source.is_constrained(v):
            continue
        for label in sorted(wanted.intersection(v.layout.labels).difference(own.labels)):
            element, block = v.layout.labels.index(label), layout.blocks(plan.layouts)[own.name]
            place = next(place for other, place in plan.parts if other is source)
            row = product(source.gradient(v.name).rows[[element]], place).toarray().ravel()
            if np.count_nonzero(row) > np.count_nonzero(row[block]):
                continue  # it depends on hidden rows
            spare = abs(row[block]) * [x not in wanted for x in plan.layouts[i].labels]
            if spare.any() and v.name not in wanted:
                j = len(spare) - 1 - int(np.argmax(spare[::-1]))
                plan = _swapped(plan, i, j, element, row)
            else:  # the other names determine it
                names = [name for name in names if name != label]
    return plan, marked(plan.layouts, aliases, names, f"{where}()")


def _swapped(plan: MatrixPlan, i: int, j: int, element: int, gradient: np.ndarray) -> MatrixPlan:
    """Make an element of variable i a coordinate, in place of its coordinate j."""
    own, values = plan.layouts[i], plan.values.copy()
    source, v = plan.variables[own.name]
    at = layout.blocks(plan.layouts)[own.name].start + j
    change = sparse.eye_array(plan.width, format="lil")
    change[at] = -gradient / gradient[at]
    change[at, at] = 1 / gradient[at]
    kept = elements(own).copy()
    kept[j], values[at] = element, source.element(v)[element]
    layouts = [replace(own, kept=kept) if other is own else other for other in plan.layouts]
    return plan._replace(parts=plan.moved(change.tocsr()), layouts=layouts, values=values)


def added(a: MatrixPlan, b: MatrixPlan) -> MatrixPlan:
    """Join two independent experiments."""
    _require_same_coordinates(a, b)
    layouts = {own.name: own for own in (*a.layouts, *b.layouts)}
    inside: list[dict[str, np.ndarray]] = [{}, {}]
    for own in a.layouts:
        layouts[own.name], inside[0][own.name], inside[1][own.name] = united(own, layouts[own.name])
    spans, n = layout.blocks(list(layouts.values())), sum(own.size for own in layouts.values())
    rows = [
        np.concatenate([spans[v.name].start + at.get(v.name, np.arange(v.size)) for v in p.layouts])
        for p, at in zip((a, b), inside, strict=True)
    ]
    _, i, j = np.intersect1d(rows[0], rows[1], return_indices=True)
    _require_same_point(a, b, i, j)
    hidden = [p.width - len(p.values) for p in (a, b)]
    identity, values = sparse.eye_array(n + sum(hidden), format="csr"), np.zeros(n)
    parts = []
    for p, own_rows, start, count in zip((a, b), rows, (n, n + hidden[0]), hidden, strict=True):
        parts += p.moved(identity[np.append(own_rows, start + np.arange(count))])
        values[own_rows] = p.values
    title = a.title if a.title == b.title else "combined information"
    notes = (*a.notes, *b.notes, "A sum over experiments that are taken to be independent.")
    return MatrixPlan(title, notes, parts, list(layouts.values()), values, a.known | b.known)


def _require_same_coordinates(a: MatrixPlan, b: MatrixPlan) -> None:
    if a.parts[0].source.chart.space != b.parts[0].source.chart.space:
        raise NotDefinedError(
            "One matrix is on the user's scale and the other on the unconstrained one, so they "
            "cannot be added. Compute both with the same space=."
        )
    shown = [{own.name for own in plan.layouts} for plan in (a, b)]
    first, second = (
        {v.name: (own, v, source) for own, (source, v) in plan.variables.items() if own in names}
        for plan, names in zip((a, b), shown, strict=True)
    )
    for name in first.keys() & second.keys():
        (own, v, one), (other, w, two) = first[name], second[name]
        constrained = one.is_constrained(v), two.is_constrained(w)
        same = not any(constrained) or (all(constrained) and v.layout.labels == w.layout.labels)
        if same and any(constrained):
            both = [elements(x) for plan in (a, b) for x in plan.layouts if x.name == own]
            same = len(np.unique(np.concatenate(both))) <= one.size(v)
        if own != other or not same:
            raise NotDefinedError(
                f"{name!r} has other coordinates in one matrix than in the other: its transform, "
                "or its constraint and elements, differ. Define it alike in both, or rename it; "
                "and add before calling .marginal() on a constrained variable."
            )
    for plan, other_plan in ((a, b), (b, a)):
        unknown = layout.labels(other_plan.layouts) if plan.known else []
        clash = [label for label in unknown if label in plan.known]
        if clash:
            raise NotDefinedError(
                f"{listing(clash)} is known in one matrix and a parameter in the other. Add the "
                "matrices first, and then call .given()."
            )


def _require_same_point(a: MatrixPlan, b: MatrixPlan, i: np.ndarray, j: np.ndarray) -> None:
    """Check the rows that two matrices share: `i` in the first and `j` in the second."""

    def names(mask: np.ndarray) -> str:
        return listing(np.array(layout.labels(a.layouts), object)[i[mask]])

    twice = [
        np.any([o.priors * abs(place).sum(axis=0) for o, place in plan.parts], axis=0)[rows]
        for plan, rows in ((a, i), (b, j))
    ]
    x, y = a.values[i], b.values[j]
    both = (np.isnan(x) & np.isnan(y)) | (twice[0] & twice[1])
    if both.any():
        raise NotDefinedError(
            f"Both matrices hold the prior of {names(both)}, and their sum would count it twice. "
            "Put both data sets in one model."
        )
    one = np.isnan(x) | np.isnan(y)
    if one.any():
        raise NotDefinedError(
            f"One matrix is an average over the prior of {names(one)} and the other holds at one "
            "value, so their sum bounds nothing. Put both data sets in one model."
        )
    apart = ~np.isclose(x, y, rtol=1e-9, atol=1e-12)
    if apart.any():
        raise NotDefinedError(
            f"The matrices are at different values of {names(apart)}, and information adds only at "
            "one point. Compute both with the same values in at=."
        )
