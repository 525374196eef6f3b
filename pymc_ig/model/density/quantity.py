"""A free variable or a Deterministic at posterior draws, with its gradient, for `diagnose`."""

import numpy as np
from scipy import sparse

from pymc_ig.engine.analysis.branches import Branches
from pymc_ig.engine.analysis.dependence import dependence
from pymc_ig.engine.batches import Values, count, select
from pymc_ig.engine.derivatives.jacobian import Jacobian
from pymc_ig.engine.program import Program, rows
from pymc_ig.engine.queries import is_float
from pymc_ig.model.density.log_density import LogDensity, in_coordinates
from pymc_ig.numerics.passes import PASS_SIZE, passes


class Quantity:
    """A free variable or Deterministic as a function of `u`.

    `coordinates` marks those that stand for each element: its own, or all that it is made of.
    """

    def __init__(self, density: LogDensity, name: str, sample: Values) -> None:
        reading, wrt = density.reading, density.wrt
        (graph,) = in_coordinates(reading, [reading.quantity(name)])
        (pattern,) = dependence([graph], wrt, sample)
        self.layout = reading.layout(name, pattern.index.shape)
        self._program = Program([graph])
        self._jacobian = Jacobian([graph], wrt, sample, reading.backend)
        self.stepped = not is_float(graph)
        if not self.stepped and name in reading.deterministics:
            self.stepped = bool(Branches([graph], [[]], wrt).near(sample).broken)
        self.coordinates = pattern.matrix()
        for v, block in zip(density.variables, density.vector.blocks, strict=True):
            if v.name == name and block.stop - block.start == self.layout.size:
                shape = self.coordinates.shape
                self.coordinates = sparse.eye_array(*shape, k=block.start, dtype=bool, format="csr")

    def unchecked(self, excluded: np.ndarray) -> np.ndarray:
        """Return why each element has no bound ("" if it has), given that for each coordinate."""
        why = np.full(self.layout.size, "", object)
        elements, coordinates = self.coordinates[:, excluded != ""].tocoo().coords
        why[elements] = excluded[excluded != ""][coordinates]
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
