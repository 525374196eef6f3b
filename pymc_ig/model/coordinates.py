"""The parameters as one unconstrained vector, for an optimiser to move."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
from pytensor.graph.basic import Variable
from scipy import sparse

from pymc_ig.engine.batches import Values
from pymc_ig.model.cache import per_reading
from pymc_ig.model.charts import chart
from pymc_ig.model.reading import Reading

type Matrix = np.ndarray | sparse.csr_array
_DENSE = 300  # coordinates up to which dense arithmetic is the faster


class Coordinates:
    """PyMC's sampling coordinates `u`, flattened and joined."""

    def __init__(self, reading: Reading) -> None:
        self.reading, self.chart = reading, chart(reading, "unconstrained")
        self.layouts = [v.layout for v in reading.parameters]
        self.size = self.chart.vector.size

    def of_initial(self, initial: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return the vector of a point that goes by the names of PyMC's value variables."""
        arrays = [initial[v.u.name] for v in self.reading.parameters]
        return self.of_unconstrained(self.chart.vector.join(arrays))

    def of_unconstrained(self, u: np.ndarray) -> np.ndarray:
        """Return the vector of PyMC's coordinates."""
        return u

    def unconstrained(self, u: np.ndarray) -> np.ndarray:
        """Return PyMC's coordinates of the vector."""
        return u

    def with_sinh(self, scales: np.ndarray) -> "SinhCoordinates":
        """Return these coordinates, with those that have a positive scale made logarithmic."""
        return SinhCoordinates(coordinates(self.reading), scales)

    def of_point(self, point: Values) -> np.ndarray:
        """Return the vector of values on the user's scale."""
        return self.of_unconstrained(self.chart.vector.join(self.reading.forward(point)))

    def point(self, u: np.ndarray, data: Values) -> dict[Variable, np.ndarray]:
        """Return the values on the user's scale, beside the data."""
        values = {**data, **self.chart.vector.split(self.unconstrained(u))}
        return {**data, **self.reading.on_user_scale(values)}

    def elements(self, u: np.ndarray) -> np.ndarray:
        """Return all elements on the user's scale, joined."""
        point = self.point(u, self.reading.data)
        return self.chart.element_vector.join([point[v.x] for v in self.reading.parameters])

    def stored(self, matrix: Matrix) -> Matrix:
        """Return a matrix dense or sparse, whichever is faster for this many coordinates."""
        if self.size > _DENSE:
            return sparse.csr_array(matrix)
        return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()

    def jacobian(self, point: Values) -> Matrix:
        """Return ∂ elements / ∂ u."""
        return self.stored(self.chart.jacobian(point))

    def curvature(self, point: Values, slope: np.ndarray) -> Matrix:
        """Return what a Hessian gains by the change to u, given the gradient in the elements."""
        if not self.is_log_scale.any():
            return self.stored(sparse.csr_array((self.size, self.size)))
        slopes = self.chart.element_vector.split(slope)
        return self.stored(self.chart.curvature(point, list(slopes.values())))

    @cached_property
    def is_log_scale(self) -> np.ndarray:
        """Mark the coordinates that are logarithms or logits, and so have no unit."""
        # They are those in which the Jacobian differs between two arbitrary points.
        u = np.sin(np.arange(1, self.size + 1))
        a, b = (self.chart.jacobian(self.point(x, self.reading.data)) for x in (u / 3, u / 2))
        return abs(a - b).sum(axis=0) > 1e-9 * abs(a).sum(axis=0)


class SinhCoordinates(Coordinates):
    """Coordinates u with PyMC's at scale × sinh(u), where the scale is positive.

    A power law between parameters that run off to an edge is then a straight line.
    """

    def __init__(self, plain: Coordinates, scales: np.ndarray) -> None:
        super().__init__(plain.reading)
        self._plain, self._scales, self._which = plain, scales, scales > 0
        self.is_log_scale = plain.is_log_scale | self._which

    def of_unconstrained(self, u: np.ndarray) -> np.ndarray:
        return np.where(self._which, np.arcsinh(u / (self._scales + ~self._which)), u)

    def unconstrained(self, u: np.ndarray) -> np.ndarray:
        return np.where(self._which, self._scales * np.sinh(u * self._which), u)

    def with_sinh(self, scales: np.ndarray) -> "SinhCoordinates":
        return SinhCoordinates(self._plain, np.where(self._which, self._scales, scales))

    def _derivatives(self, point: Values) -> tuple[sparse.dia_array, np.ndarray]:
        """Return the first and second derivatives of PyMC's coordinates in these."""
        x = np.where(self._which, self._plain.of_point(point), 0)
        return sparse.diags_array(np.where(self._which, np.hypot(x, self._scales), 1)), x

    def jacobian(self, point: Values) -> Matrix:
        return self.stored(self._plain.jacobian(point) @ self._derivatives(point)[0])

    def curvature(self, point: Values, slope: np.ndarray) -> Matrix:
        once, twice = self._derivatives(point)
        own = sparse.diags_array(twice * (slope @ self._plain.jacobian(point)))
        return self.stored(once @ self._plain.curvature(point, slope) @ once) + self.stored(own)


coordinates = per_reading(Coordinates)
