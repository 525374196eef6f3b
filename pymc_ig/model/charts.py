"""Coordinates for the parameters: the user's scale, or PyMC's unconstrained one.

Information is computed in all elements `x`, then carried into a chart. A simplex, zero-sum,
correlation or covariance variable has fewer coordinates than elements.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from pytensor.graph.basic import Variable
from scipy import sparse

from pymc_ig.core.errors import NotDefinedError, unknown_name
from pymc_ig.core.layout import Layout, blocks
from pymc_ig.engine.batches import Values
from pymc_ig.engine.derivatives.jacobian import Jacobian, SymmetricJacobian
from pymc_ig.engine.derivatives.reverse import pullback
from pymc_ig.engine.program import evaluate
from pymc_ig.model.cache import per_reading
from pymc_ig.model.checks.regularity import require_differentiable
from pymc_ig.model.distributions.transforms import constraint
from pymc_ig.model.flat_vector import FlatVector
from pymc_ig.model.inputs.arguments import known_names, selected
from pymc_ig.model.reading import Reading, Var
from pymc_ig.numerics.linalg.gram import product

Space = Literal["user", "unconstrained"]
_ROUNDING = 1e-14  # relative changes below this, about 50 ulps, are rounding errors


class Chart:
    """A chart of the parameter space: the parameters' elements as a function of coordinates.

    For each parameter, `symbols` has its coordinates, `layouts` their labels, and `elements` the
    parameter as a graph of them. `vector` flattens the coordinates, `element_vector` the elements.
    """

    def __init__(self, reading: Reading, space: Space) -> None:
        if space not in ("user", "unconstrained"):
            raise unknown_name(space, ["user", "unconstrained"], "space=")
        self.reading, self.space = reading, space
        self.layouts: list[Layout] = []
        self.symbols: list[Variable] = []
        self.elements: list[Variable] = []
        self._jacobian: Jacobian | None = None
        self._hessian: SymmetricJacobian | None = None
        anywhere = {v.x: np.ones(v.layout.shape, v.x.type.dtype) for v in reading.free}
        for v, u in zip(reading.parameters, reading.forward(anywhere | reading.data), strict=True):
            self._add(v, u.shape)
        shapes = [own.shape if own.kept is None else (own.size,) for own in self.layouts]
        self.vector = FlatVector(self.symbols, shapes)
        self.element_vector = FlatVector(
            (v.x for v in reading.parameters), (v.layout.shape for v in reading.parameters)
        )
        self._slopes = [e.type() for e in self.elements]
        self.is_identity = self.symbols == self.elements

    def _add(self, v: Var, u_shape: tuple[int, ...]) -> None:
        layout, symbol, element = v.layout, v.x, v.x
        constrained = constraint(v) if self.space == "user" else None
        if self.space == "unconstrained":
            like = v.name if u_shape == v.layout.shape else None
            layout, symbol = self.reading.layout(v.u.name, u_shape, like), v.u
            (element,) = self.reading.unconstrained([v.x])
        elif constrained:
            kept, symbol, element = constrained
            layout = replace(layout, kept=kept)
        elif np.prod(u_shape) != layout.size:
            raise NotDefinedError(
                f"The transform of {v.name!r} removes dimensions in an unknown way, so its free "
                "elements are not known. Pass space='unconstrained'."
            )
        self.layouts.append(layout)
        self.symbols.append(symbol)
        self.elements.append(element)

    def locate(self, point: Values) -> dict[Variable, Any]:
        """Add the coordinates to values on the user's scale."""
        if self.space == "unconstrained":
            return {**point, **dict(zip(self.symbols, self.reading.forward(point), strict=True))}
        located = dict(point)
        for v, layout, c in zip(self.reading.parameters, self.layouts, self.symbols, strict=True):
            if layout.kept is not None:
                located[c] = point[v.x].ravel()[layout.kept]
        return located

    def jacobian(self, point: Values) -> sparse.csr_array:
        """Return ∂ elements / ∂ coordinates."""
        if self.is_identity:
            return sparse.eye_array(sum(v.size for v in self.layouts), format="csr")
        located = self.locate(point)
        self._jacobian = self._jacobian or Jacobian(self.elements, self.symbols, located)
        return self._jacobian(located).mean()

    def curvature(self, point: Values, slopes: Sequence[np.ndarray]) -> sparse.csr_array:
        """Return the Hessian of Σ slope · element, which a Hessian gains by changing chart."""
        values = self.locate(point) | dict(zip(self._slopes, slopes, strict=True))
        if self._hessian is None:
            gradient = pullback(self.elements, self.symbols, self._slopes)
            self._hessian = SymmetricJacobian(gradient, self.symbols, values)
        return self._hessian(values).mean()

    def gradients(
        self, point: Values, names: Sequence[str] | None
    ) -> tuple[list[Layout], sparse.csr_array]:
        """Return the named quantities and their gradients, a row per element."""
        reading, elements = self.reading, self.jacobian(point)
        own = {v.name: v.layout for v in reading.parameters}
        if names is None:
            return list(own.values()), elements
        layouts, rows, where = [], [], blocks(list(own.values()))
        for name in selected(names, own, known_names(reading)):
            if name in own:
                layouts.append(own[name])
                rows.append(elements[where[name]])
                continue
            quantity = reading.quantity(name)
            jacobian = Jacobian([quantity], [v.x for v in reading.parameters], point)
            require_differentiable(reading, name, quantity, point)
            layouts.append(reading.layout(name, jacobian.shapes[0]))
            slopes, (value,) = jacobian(point).mean(), evaluate([quantity], point)
            # A constant that is computed, as a correlation's diagonal is, has rounding for slopes.
            sizes = np.concatenate([np.ravel(point[v.x]) for v in reading.parameters])
            varies = ~(abs(slopes) @ np.maximum(abs(sizes), 1) < _ROUNDING * abs(value.ravel()))
            rows.append(product(sparse.diags_array(varies, dtype=float) @ slopes, elements))
        return layouts, sparse.vstack(rows, format="csr")


chart = per_reading(Chart)


def project(v: Var, value: np.ndarray) -> np.ndarray:
    """Return the value with the elements that a constraint determines recomputed."""
    constrained = constraint(v)
    if constrained is None:
        return value
    kept, free, x = constrained
    return evaluate([x], {free: value.ravel()[kept]})[0]
