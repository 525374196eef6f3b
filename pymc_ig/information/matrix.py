"""`Information`: an information matrix with its labels, Cramér-Rao bounds and null space.

`given`, `marginal` and `+` rearrange rows in `algebra.py`, and `derived.py` forms their result.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import compress

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from pymc_ig.core import layout
from pymc_ig.core.calls import public
from pymc_ig.core.display import Parts, Shown
from pymc_ig.core.errors import NotDefinedError, listing
from pymc_ig.core.layout import listed
from pymc_ig.core.memory import require_memory
from pymc_ig.core.notes import Code, Note
from pymc_ig.engine.batches import Values
from pymc_ig.engine.derivatives.guard import checked_derivatives
from pymc_ig.information import algebra
from pymc_ig.information.algebra import Gradient, SourceMatrix
from pymc_ig.information.bound import Bound
from pymc_ig.information.identifiability import Identifiability, identify, why_unseen
from pymc_ig.information.rows import Names
from pymc_ig.model.charts import Chart
from pymc_ig.numerics.integration.jackknife import leave_one_out, standard_error
from pymc_ig.numerics.linalg.gram import Gram, GramSum, Inverse


class Information(Shown):
    """An information matrix at one point, made by `fisher_information` or `observed_information`.

    Attributes
    ----------
    matrix
        The matrix, as a SciPy sparse array.
    space
        "user" or "unconstrained".
    notes
        What is approximate or held fixed.
    """

    def __init__(
        self,
        title: str,
        chart: Chart,
        point: Values,
        gram: Gram,
        batches: Sequence[sparse.csr_array] = (),
        notes: Sequence[str] = (),
        priors: bool = False,
    ) -> None:
        self.title, self.notes = title, tuple(dict.fromkeys(notes))
        self._priors = priors  # their curvature is in the matrix, and `+` must not count it twice
        self.matrix, self.space = gram.matrix.copy(), chart.space
        self._layouts: Sequence[layout.Layout] = chart.layouts
        self._chart, self._point, self.gram, self._batches = chart, point, gram, batches
        if not np.isfinite(self.matrix.data).all():
            entries = self.matrix.tocoo()
            rows = np.unique(entries.coords[0][~np.isfinite(entries.data)])
            raise NotDefinedError(
                f"The information about {listing(self.labels[i] for i in rows)} is infinite or "
                "undefined at this point: a derivative or a density overflows, or sits on an edge. "
                "Choose another point for at=."
            )

    @cached_property
    def labels(self) -> list[str]:
        """The names of the rows, as `az.summary` labels elements."""
        return layout.labels(self._layouts)

    @property
    def blocks(self) -> dict[str, slice]:
        """The rows of each variable."""
        return layout.blocks(self._layouts)

    @cached_property
    def mcse(self) -> sparse.csr_array:
        """The Monte Carlo standard error of each entry; 0 where nothing was simulated."""
        n = len(self._batches)
        if not n:
            return sparse.csr_array(self.matrix.shape)
        mean = sum(self._batches[1:], self._batches[0]) / n
        deviations = [(batch - mean).power(2) for batch in self._batches]
        return (sum(deviations[1:], deviations[0]) / (n * (n - 1))).sqrt()

    def to_xarray(self) -> xr.DataArray:
        """Return the matrix, dense, with the labels along `row` and `column`."""
        n = self.matrix.shape[0]
        require_memory(8 * n * n, f"A dense matrix of {n:,} rows", "Use .matrix, which is sparse.")
        coords = {"row": self.labels, "column": self.labels}
        return xr.DataArray(self.matrix.toarray(), coords, tuple(coords), name=self.title)

    def partial_correlations(self) -> sparse.csr_array:
        """Return each pair's correlation with all else known; NaN where the entry is infinite."""
        diagonal = self.matrix.diagonal()
        scale = sparse.diags_array(np.where(diagonal > 0, diagonal, np.inf) ** -0.5)
        unit = scale @ self.matrix @ scale
        correlations = sparse.csr_array(sparse.diags_array(2 * unit.diagonal()) - unit)
        if np.isinf(self.matrix.data).any():
            undefined = self.matrix.copy()
            undefined.data = np.where(np.isinf(undefined.data), np.nan, 0)
            undefined.setdiag(1.0 * np.isinf(diagonal))
            correlations = sparse.csr_array(correlations + undefined)
        return correlations

    def _whole(self, shift: sparse.csr_array | None = None) -> Gram | GramSum:
        """Return the matrix that is inverted for bounds, plus any shift."""
        return self.gram if shift is None else self.gram + Gram([], shift)

    def _shifts(self) -> list[list[sparse.csr_array]]:
        """Return, for each independent simulation, the change as each batch is left out."""
        return [jackknife_shifts(self._batches)] if self._batches else []

    @cached_property
    def _inverse(self) -> Inverse:
        try:
            return Inverse(self._whole())
        except np.linalg.LinAlgError as error:
            raise self._no_maximum() from error

    def _no_maximum(self, where: str = "") -> NotDefinedError:
        if not where:
            negative = [self.labels[i] for i in np.flatnonzero(self.matrix.diagonal() < 0)]
            where = listing(negative) if negative else f"a combination of {listing(self.blocks)}"
        return NotDefinedError(
            f"The log likelihood curves upward in {where}, so this point is no maximum and "
            "the matrix gives no variances. Use the maximum likelihood estimate for at=, or "
            "ig.fisher_information, which is valid at any point."
        )

    def variances(self, gradients: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
        """Return the bounds of quantities with these gradients, a row each, and their errors."""
        return self._variances(gradients, [])

    def _variances(
        self, rows: sparse.csr_array, left_out: Sequence[sparse.csr_array]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The errors are the jackknife's. `left_out` has simulated rows without each batch."""
        variance = self._inverse.variances(rows)
        error, simulations = np.zeros(len(variance)), self._shifts()
        if left_out and len(left_out) not in map(len, simulations):
            simulations.append([0 * self._whole().matrix] * len(left_out))
        for shifts in simulations:
            each = left_out if len(left_out) == len(shifts) else [rows] * len(shifts)
            pairs = zip(shifts, each, strict=True)
            try:
                others = [Inverse(self._whole(shift)).variances(g) for shift, g in pairs]
            except np.linalg.LinAlgError:  # the matrix is indefinite within its error
                return variance, np.where(np.isinf(variance), 0, np.inf)
            error = np.hypot(error, standard_error(np.array(others)))
        return variance, np.where(np.isinf(variance), 0, error)

    @public("Cramér-Rao bound")
    def crb(
        self, var_names: str | Sequence[str] | None = None, *, progressbar: bool = True
    ) -> Bound:
        """Return the Cramér-Rao bound on the variance of unbiased estimators.

        Parameters
        ----------
        var_names
            Free variables or Deterministics; by default the variables that have rows. The answer
            is on the user's scale, whatever the matrix's. It is 0 for what `given` took as known,
            and NaN for an element that `marginal` dropped.
        progressbar
            Whether to show progress once the call has run for two seconds.
        """
        return self._crb(var_names)

    def _crb(self, var_names: str | Sequence[str] | None) -> Bound:
        names = listed(var_names, "var_names") or None
        notes = list(self.notes)
        with checked_derivatives(notes):
            layouts, gradients = self._chart.gradients(self._point, names)
        variance, mcse = self.variances(gradients)
        return Bound(
            f"Cramér-Rao bound from the {self.title}",
            layout.to_dataset(layouts, variance),
            layout.to_dataset(layouts, mcse),
            (*dict.fromkeys(notes), *self._why_infinite(variance)),
        )

    def _why_infinite(self, variance: np.ndarray) -> list[str]:
        findings = self.identifiability().findings if np.isinf(variance).any() else []
        return [Note(f"No finite bound: {x}.", Code.NO_FINITE_BOUND, x.elements) for x in findings]

    @public("Identifiability")
    def identifiability(self, *, progressbar: bool = True) -> Identifiability:
        """Name the parameters, and the combinations of them, that the data cannot see."""
        reading = self._chart.reading
        owners = dict(zip(self.blocks, reading.parameters, strict=True))

        def why(name: str, who: str | None) -> str:
            return why_unseen(reading, owners[name], who)

        result = identify(self._layouts, self.gram.matrix.diagonal(), self._inverse, why)
        if result or all(v.kept is None for v in self._layouts):
            return result
        # The last element of a simplex has no row of its own.
        layouts, gradients = self._chart.gradients(self._point, None)
        lost = np.isinf(self._inverse.variances(gradients))
        return replace(result, unidentified=list(compress(layout.labels(layouts), lost)))

    def given(self, names: Names) -> "Information":
        """Return the information about the other parameters when these are known.

        Parameters
        ----------
        names
            Free variables, or labels of elements such as "b[0]". Their rows are dropped.
        """
        return _formed(algebra.given(self._plan(), listed(names, "given()")))

    def marginal(self, names: Names) -> "Information":
        """Return the information about these parameters when the others are unknown too.

        It is the Schur complement, so their bounds stay as they are.

        Parameters
        ----------
        names
            Free variables, or labels of elements such as "b[0]". Their rows are kept, in the
            order that they have now.
        """
        return _formed(algebra.marginal(self._plan(), listed(names, "marginal()")))

    def __add__(self, other: "Information") -> "Information":
        """Return the information in two independent experiments, with rows matched by label."""
        if not isinstance(other, Information):
            return NotImplemented
        return _formed(algebra.added(self._plan(), other._plan()))

    def __radd__(self, other: int) -> "Information":
        return self if isinstance(other, int) and other == 0 else NotImplemented  # for sum()

    def _plan(self) -> algebra.MatrixPlan:
        return algebra.MatrixPlan.of(self.title, self.notes, self._source_matrix())

    def _source_matrix(self) -> SourceMatrix:
        """Return what `given`, `marginal` and `+` start from."""

        def gradient(name: str) -> Gradient:
            (own,), rows = self._chart.gradients(self._point, [name])
            return Gradient(own, rows)

        return SourceMatrix(
            self._chart, self.gram, self._batches, self._point, gradient, self._priors
        )

    def _parts(self) -> Parts:
        n, scale = self.matrix.shape[0], self.space.replace("user", "user's")
        heading = f"{self.title[0].upper()}{self.title[1:]}, {n:,} × {n:,}, on the {scale} scale"
        if n <= 10:
            table = pd.DataFrame(self.matrix.toarray(), self.labels, self.labels)
            return heading, table, self.notes
        diagonal = self.matrix.diagonal()
        parts = {name: diagonal[block] for name, block in self.blocks.items()}
        rows = {name: (len(x), x.min(), x.max()) for name, x in parts.items() if len(x)}
        table = pd.DataFrame.from_dict(rows, "index", None, ["rows", "least diagonal", "greatest"])
        return f"{heading}, {self.matrix.nnz:,} entries stored", table, self.notes


def jackknife_shifts(batches: Sequence[sparse.csr_array]) -> list[sparse.csr_array]:
    """Return the change in the batches' mean as each is left out."""
    mean = sum(batches[1:], batches[0]) / len(batches)
    return [sparse.csr_array(other - mean) for other in leave_one_out(batches)]


def _formed(plan: algebra.MatrixPlan) -> Information:
    from pymc_ig.information.derived import DerivedInformation  # a subclass, so not at the top

    return DerivedInformation(plan)
