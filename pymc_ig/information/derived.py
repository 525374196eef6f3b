"""Information matrices made from others, by `given`, `marginal` and `+`.

Each keeps the experiments that it came from, and the rows that `marginal` hid, after its own. Its
bounds and rank are read from that whole, so a chain of steps loses no digits.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, reduce
from itertools import chain
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy import sparse

from pymc_ig.core import layout
from pymc_ig.core.calls import public
from pymc_ig.core.errors import NotDefinedError, listing, unknown_name
from pymc_ig.core.layout import Layout
from pymc_ig.engine.derivatives.guard import checked_derivatives
from pymc_ig.information.algebra import MatrixPlan, Part, with_identity_rows, with_infinities
from pymc_ig.information.bound import Bound
from pymc_ig.information.identifiability import Identifiability, identify, why_unseen
from pymc_ig.information.matrix import Information, jackknife_shifts
from pymc_ig.information.rows import elements, united
from pymc_ig.model.inputs.arguments import known_names, selected
from pymc_ig.numerics.linalg.gram import Gram, GramSum, Inverse, product
from pymc_ig.numerics.linalg.schur_complement import ComplementRank, complement


class DerivedInformation(Information):
    """The result of `given`, `marginal` or `+`: a Schur complement of a sum of matrices."""

    def __init__(self, plan: MatrixPlan) -> None:
        self.plan, self._layouts = plan, plan.layouts
        self.title, self.notes = plan.title, tuple(dict.fromkeys(plan.notes))
        self.space, n = plan.parts[0].source.chart.space, len(plan.values)
        self._total = GramSum([(source.gram, place) for source, place in plan.parts])
        infinite, vanished = sparse.csr_array((plan.width,) * 2), np.zeros(plan.width)
        for source, place in plan.parts:
            if source.infinite is not None and source.vanished is not None:
                mixed = abs(place).T @ abs(source.infinite) @ abs(place)
                infinite += mixed.sign() - 2.0 * (place.T @ source.infinite @ place < 0)
                vanished += source.vanished @ abs(place)
        self._infinite_rows = infinite.diagonal() != 0
        self._marks = infinite[:n, :n], vanished[:n] > 0
        self._finite_rows = sparse.diags_array(1.0 * ~self._infinite_rows)
        try:
            matrix = self._cleaned(complement(self._total, n, self._infinite_rows))
        except np.linalg.LinAlgError as error:
            raise self._no_maximum("the rows that marginal() drops") from error
        self.matrix = with_infinities(matrix, *self._marks)[1]
        self.gram = with_identity_rows(matrix, self._infinite_rows[:n])

    def _plan(self) -> MatrixPlan:
        return self.plan

    def _cleaned(self, matrix: sparse.csr_array) -> sparse.csr_array:
        """Set to zero the rows of which the hidden ones leave only rounding."""
        n = matrix.shape[0]
        doubtful = abs(matrix.diagonal()) < 1e-9 * self._total.matrix.diagonal()[:n]
        if not doubtful.any():
            return matrix
        null = ComplementRank(Inverse(self._whole()), n).null_space
        keep = np.ones(n)
        keep[null[:, np.diff(null.indptr) == 1].indices] = 0
        return sparse.csr_array(sparse.diags_array(keep) @ matrix @ sparse.diags_array(keep))

    def _whole(self, shift: sparse.csr_array | None = None) -> GramSum | Gram:
        """Return the matrix in all rows, with those of the identity for the infinite ones."""
        total = self._total if shift is None else self._total.shifted(shift)
        if self._infinite_rows.any():
            return with_identity_rows(total.matrix, self._infinite_rows)
        return total

    def _shifts(self) -> list[list[sparse.csr_array]]:
        """Experiments with as many batches go together: they may share their random numbers."""
        shifts = []
        for count in sorted({len(source.batches) for source, _ in self.plan.parts} - {0}):
            parts = [part for part in self.plan.parts if len(part.source.batches) == count]
            batches = [
                sum((p.T @ o.batches[i] @ p for o, p in parts), 0 * self._total.matrix)
                for i in range(count)
            ]
            shifts.append(jackknife_shifts(batches))
        return shifts

    @cached_property
    def mcse(self) -> sparse.csr_array:
        """The Monte Carlo standard error of each entry; 0 where nothing was simulated."""
        n = self.matrix.shape[0]
        variance = sparse.csr_array((n, n))
        seen = sparse.diags_array(self.gram.matrix.diagonal() != 0, dtype=float)
        for shifts in self._shifts():
            others = [complement(self._total.shifted(s), n, self._infinite_rows) for s in shifts]
            mean = sum(others[1:], others[0]) / len(others)
            variance = sum(((x - mean).power(2) * (1 - 1 / len(others)) for x in others), variance)
        return with_infinities(seen @ variance.sqrt() @ seen, *self._marks)[0]

    def variances(self, gradients: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
        """Return the bounds of quantities with these gradients, a row each, and their errors."""
        padded = gradients @ sparse.eye_array(gradients.shape[1], self.plan.width)
        return self._variances(padded @ self._finite_rows, [])

    def _crb(self, var_names: str | Sequence[str] | None) -> Bound:
        default = [self.plan.variables[own.name][1].name for own in self.plan.layouts]
        known = [known_names(source.chart.reading) for source, _ in self.plan.parts]
        names = selected(var_names, default, list(chain(*known)))
        quantities = [self._quantity(name, known) for name in names]
        rows, *left_out = (x @ self._finite_rows for x in _stacked(quantities))
        variance, mcse = self._variances(rows, left_out)
        notes = [*self.notes, *(note for q in quantities for note in q.notes)]
        notes += self._why_infinite(variance)
        unbounded = np.concatenate([q.unbounded for q in quantities])
        variance[unbounded], mcse[unbounded] = np.inf, 0
        layouts = [q.layout for q in quantities]
        if unbounded.any():
            who = listing(np.array(layout.labels(layouts))[unbounded])
            notes.append(f"No estimator of {who} has a finite risk: the prior has no mean.")
        partly = [own.name for own in layouts if own.kept is not None]
        if partly:
            notes.append(f"Some elements of {listing(partly)} have no row here, and are NaN.")
        datasets = [_dataset(layouts, x) for x in (variance, mcse)]
        title = f"Cramér-Rao bound from the {self.title}"
        return Bound(title, datasets[0], datasets[1], tuple(dict.fromkeys(notes)))

    def _quantity(self, name: str, known: list[list[str]]) -> "_BoundedElements":
        """Gather a quantity's elements from the experiments in which no hidden row moves them."""
        parts = [part for part, names in zip(self.plan.parts, known, strict=True) if name in names]
        if not parts:
            raise unknown_name(name, dict.fromkeys(chain(*known)), "var_names")
        total = reduce(_BoundedElements.joined, [self._visible(part, name) for part in parts])
        if not total.layout.size:
            raise NotDefinedError(
                f"{name!r} depends on rows that marginal() dropped. Keep them too, or ask the "
                "matrix from before that step, whose bound for it allows for the rest as well."
            )
        return total

    def _visible(self, part: Part, name: str) -> "_BoundedElements":
        """Return the elements of a quantity that no hidden row of one experiment moves."""
        notes: list[str] = []
        with checked_derivatives(notes):
            gradient = part.source.gradient(name)
        rows = product(gradient.rows, part.place)
        (kept,) = np.nonzero(abs(rows[:, self.matrix.shape[0] :]).sum(axis=1) == 0)
        unbounded = np.zeros(rows.shape[0], bool)
        if gradient.steep is not None:
            unbounded = gradient.steep @ (abs(part.place) @ ~self._infinite_rows) > 0
        return _BoundedElements(
            gradient.layout if len(kept) == len(unbounded) else replace(gradient.layout, kept=kept),
            rows[kept],
            [product(other[kept], part.place) for other in gradient.left_out],
            unbounded[kept],
            [*gradient.notes, *notes],
        )

    @public("Identifiability")
    def identifiability(self, *, progressbar: bool = True) -> Identifiability:
        """Name the parameters, and the combinations of them, that the data cannot see."""
        diagonal, whole = self.gram.matrix.diagonal(), self._total.matrix.diagonal()

        def why(name: str, who: str | None) -> str:
            block, (source, v) = self.blocks[name], self.plan.variables[name]
            if not who and len(diagonal[block]) != source.size(v):
                who = listing(self.labels[block])
            if whole[block][diagonal[block] == 0].any():
                return f"{who or v.name} cannot be told apart from the rows that marginal() dropped"
            return why_unseen(source.chart.reading, v, who)

        return identify(self._layouts, diagonal, ComplementRank(self._inverse, len(diagonal)), why)


class _BoundedElements(NamedTuple):
    """The elements of a quantity that have a bound, with their gradients in the whole."""

    layout: Layout
    rows: sparse.csr_array
    left_out: Sequence[sparse.csr_array]
    unbounded: np.ndarray
    notes: Sequence[str]

    def joined(self, other: "_BoundedElements") -> "_BoundedElements":
        """Add the elements that another experiment has."""
        whole, own, theirs = united(self.layout, other.layout)
        _, i, j = np.intersect1d(own, theirs, return_indices=True)
        if (abs(self.rows[i] - other.rows[j]) > 1e-6 * abs(self.rows[i])).nnz:
            raise NotDefinedError(
                f"{whole.name!r} is another function of the parameters in each model, so it has no "
                "one bound. Rename it in one of them."
            )
        first = np.unique(np.append(own, theirs), return_index=True)[1]
        rows, *left_out = (x[first] for x in _stacked([self, other]))
        unbounded = np.append(self.unbounded, other.unbounded)[first]
        return _BoundedElements(whole, rows, left_out, unbounded, [*self.notes, *other.notes])


def _stacked(quantities: Sequence[_BoundedElements]) -> list[sparse.csr_array]:
    """Return the gradients one above the other, and then the same without each batch."""
    count = max((len(q.left_out) for q in quantities), default=0)
    versions = [[q.rows, *(q.left_out or [q.rows] * count)] for q in quantities]
    return [sparse.vstack(rows, "csr") for rows in zip(*versions, strict=True)]


def _dataset(layouts: Sequence[Layout], flat: np.ndarray) -> xr.Dataset:
    """Split values into variables, with NaN for the elements that are not listed."""
    parts = []
    for own, block in zip(layouts, layout.blocks(layouts).values(), strict=True):
        values = np.full(int(np.prod(own.shape)), np.nan)
        values[elements(own)] = flat[block]
        parts.append(layout.to_dataset([replace(own, kept=None)], values))
    return xr.merge(parts, join="outer")
