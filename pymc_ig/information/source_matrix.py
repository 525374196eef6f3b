"""What `given`, `marginal` and `+` need from the matrices that they start from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from pymc_ig.core.layout import Layout
from pymc_ig.engine.batches import Values
from pymc_ig.model.charts import Chart
from pymc_ig.model.reading import Var
from pymc_ig.numerics.linalg.gram import Gram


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
