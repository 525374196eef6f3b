"""The effects made of a non-centred z: the Deterministic that names them, and L in L z."""

from contextlib import suppress

import numpy as np
from pytensor.graph.basic import Variable
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from pymc_ig.core.errors import NotDefinedError
from pymc_ig.core.layout import Layout
from pymc_ig.engine.analysis.degree import degree
from pymc_ig.engine.analysis.dependence import dependence
from pymc_ig.engine.batches import Values
from pymc_ig.engine.derivatives.jacobian import Jacobian
from pymc_ig.engine.program import Program
from pymc_ig.engine.queries import is_float
from pymc_ig.model.cache import per_reading
from pymc_ig.model.reading import Reading, Var
from pymc_ig.model.structure.dag import users


@per_reading
def _deterministics(reading: Reading) -> tuple[dict[str, Variable], dict[Variable, list[str]]]:
    """Return the real Deterministics that are defined, and which of them use each input."""
    graphs = {}
    for name in reading.deterministics:
        with suppress(NotDefinedError):
            graphs[name] = reading.quantity(name)
    return graphs, users({name: graph for name, graph in graphs.items() if is_float(graph)})


def _candidates(reading: Reading, v: Var, point: Values) -> list[tuple[Layout, Variable]]:
    """Return the Deterministics that depend on a variable and have as many elements."""
    graphs, names = _deterministics(reading)
    candidates = []
    for name in names.get(v.x, ()):
        (value,) = Program([graphs[name]])(point)
        if value.size == v.layout.size:
            candidates.append((reading.layout(name, value.shape), graphs[name]))
    return candidates


def named_layout(reading: Reading, v: Var, point: Values) -> Layout:
    """Return the first Deterministic that follows the variable element by element, if any."""
    for layout, graph in _candidates(reading, v, point):
        uses = dependence([graph], [v.x], point)[0].matrix()
        if layout.shape == v.layout.shape and np.array_equal(uses.indices, np.arange(layout.size)):
            return layout
    return v.layout


class CovarianceRoot:
    """The matrix L of effects that are L z within each group, as with an LKJ Cholesky factor.

    `rows` numbers the effects and `columns` the elements of z. Both have the shape (group, k).
    """

    def __init__(self, layout: Layout, jacobian: Jacobian, group: np.ndarray, named: bool) -> None:
        self.layout, self._jacobian, self._named = layout, jacobian, named
        self.rows, self.columns = (
            np.argsort(part, kind="stable").reshape(group.max() + 1, -1)
            for part in np.split(group, 2)
        )

    @classmethod
    def of(
        cls, reading: Reading, v: Var, effects: Variable, point: Values
    ) -> "CovarianceRoot | None":
        """Return None unless the effects split into equal groups, each with an invertible L."""
        named = [
            (layout, graph)
            for layout, graph in _candidates(reading, v, point)
            if degree([graph], [v.x]) == 1
        ]
        for layout, graph in [*named, (v.layout, effects)]:
            jacobian = Jacobian([graph], [v.x], point)
            uses = jacobian.pattern.matrix()
            group = connected_components(sparse.block_array([[None, uses], [uses.T, None]]))[1]
            counts = [np.bincount(part, minlength=group.max() + 1) for part in np.split(group, 2)]
            if np.ptp(counts) == 0 and counts[0][0] > 1:
                root = cls(layout, jacobian, group, layout is not v.layout)
                if np.all(np.linalg.slogdet(root.blocks(point)).sign):
                    return root
        return None

    def blocks(self, point: Values) -> np.ndarray:
        """Return L: (group, k, k)."""
        rows, columns = np.broadcast_arrays(self.rows[:, :, None], self.columns[:, None])
        return self._jacobian(point).mean()[rows.ravel(), columns.ravel()].reshape(rows.shape)

    def matrix(self, point: Values) -> sparse.csr_array:
        """Return ∂ effects / ∂ z, with its rows in the order of the layout."""
        matrix = self._jacobian(point).mean()
        return (
            matrix if self._named else matrix[self.rows.ravel()[np.argsort(self.columns.ravel())]]
        )
