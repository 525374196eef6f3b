"""A factor's information, kept apart by the observation that each term comes from."""

from collections.abc import Callable, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from pytensor.graph.basic import Variable

from pymc_ig.engine.analysis.dependence import dependence
from pymc_ig.engine.batches import Values
from pymc_ig.model.distributions.families import Piece
from pymc_ig.model.local.numerical import ScalarFactor
from pymc_ig.model.local.term import ClosedForm, form_at, grids
from pymc_ig.model.reading import Reading
from pymc_ig.numerics.formulas import fisher
from pymc_ig.numerics.linalg.gram import Gram


class ObservationTerm(NamedTuple):
    """Observation `owner` holds weight · D[row]ᵀ D[col]. The four arrays broadcast together."""

    owner: np.ndarray
    row: np.ndarray
    col: np.ndarray
    weight: np.ndarray
    role: str = ""  # "mean" or "sd" of a Normal, or "binary" for the chance of a 0/1 datum


class Itemised(NamedTuple):
    """Information Dᵀ W D, and the terms of W if they are known."""

    squares: Gram
    terms: Sequence[ObservationTerm] | None


def owners(
    reading: Reading, piece: Piece, value: Variable, shape: tuple[int, ...], point: Values
) -> np.ndarray:
    """Return, for each term of a piece, the latest element of `value` that it is a density of."""
    (over,) = reading.on_values([piece.over], str(value.name))
    (pattern,) = dependence([over], [value], point)
    uses = pattern.matrix().sorted_indices()
    latest = np.append(0, uses.indices)[uses.indptr[1:]].reshape(pattern.index.shape)
    return np.broadcast_to(latest, shape).ravel()


def _roles(form: Callable, values: Sequence[np.ndarray]) -> list[str]:
    if form is fisher.normal:
        return ["mean", "sd"]
    if form in (fisher.binomial, fisher.binomial_logit) and np.all(values[0] <= 1):
        return ["", "binary"]
    return [""] * len(values)


class ItemisedForm(ClosedForm):
    """A closed form that can list its terms."""

    def terms(self, owner: Sequence[np.ndarray], point: Values) -> list[ObservationTerm]:
        """Return the terms, given each piece's owners."""
        results, places, terms = iter(self._program(point)), iter(grids(self.jacobian)), []
        for piece, active in enumerate(self._active):
            form, values = self.forms[piece], [next(results) for _ in self.params[piece]]
            matrix, roles = form_at(form, values, self.name), _roles(form, values)
            owned = owner[piece].reshape(self.shapes[piece])
            terms += [
                ObservationTerm(owned, row, col, np.asarray(matrix[i][j]), roles[i])
                for (i, row), (j, col) in product([(i, next(places)) for i in active], repeat=2)
                if np.any(matrix[i][j])
            ]
        return terms


class ItemisedScalar(ScalarFactor):
    """A summed or integrated density that can list its terms."""

    def terms(self, found: Gram) -> list[ObservationTerm]:
        """Return the terms of the information that a call returned."""
        used = self._slots >= 0
        owner = np.nonzero(used[:, None] & used)[-1]
        return [ObservationTerm(owner, w.rows, w.cols, w.values[0]) for _, w in found.parts]
