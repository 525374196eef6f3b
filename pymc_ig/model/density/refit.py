"""The log posterior as a function of one flat vector and of the data, to fit many data sets."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pymc_ig.core.errors import NotDefinedError
from pymc_ig.core.layout import blocks
from pymc_ig.engine.batches import Values, count, first, select
from pymc_ig.engine.derivatives.jacobian import SymmetricJacobian
from pymc_ig.engine.derivatives.reverse import NoGradientError, grad
from pymc_ig.engine.program import Program, rows
from pymc_ig.engine.rewrite import rebuild
from pymc_ig.model.cache import per_reading
from pymc_ig.model.charts import chart
from pymc_ig.model.checks.regularity import require_sound_gradients
from pymc_ig.model.distributions.missing import observed_logp
from pymc_ig.model.experiment import Arrays
from pymc_ig.model.inputs.points import left_out
from pymc_ig.model.reading import Reading, stabilise
from pymc_ig.model.structure.dag import sources
from pymc_ig.numerics.passes import passes


class Refit:
    """The posterior of the parameters, given the data and the `known` discrete variables.

    Missing values are integrated out, unless the model or one of the quantities `names` needs them.
    With `jacobian` the density is that of the unconstrained `u`; without, that of the user's scale.
    """

    def __init__(
        self, reading: Reading, names: tuple[str, ...], known: tuple[str, ...], jacobian: bool
    ) -> None:
        quantities = [reading.quantity(name) for name in names]
        dropped = [v for v in left_out(reading) if not sources(reading, quantities, [v])]
        for v in reading.free:
            if not (v.continuous or v in dropped or v.name in known):
                raise NotDefinedError(
                    f"{v.name!r} is discrete, and NUTS and MAP need gradients. Sum it out of the "
                    "model (pm.Mixture does), fix it in at=, or pass a function as estimator."
                )
        self.given = reading.observed + [v for v in reading.free if v.name in known]
        layouts = dict(
            zip(reading.parameters, chart(reading, "unconstrained").layouts, strict=True)
        )
        self._layouts = {v: layout for v, layout in layouts.items() if v not in dropped}
        self.size = sum(layout.size for layout in self._layouts.values())
        self.u = pt.tensor("u", dtype="float64", shape=(self.size,))
        self.bounded = self._flat(
            {v.u.name: np.full(x.shape, v.transform is not None) for v, x in layouts.items()}
        )
        self._reading, self._dropped = reading, dropped
        self.terms, self.checks = self._density(jacobian)
        require_sound_gradients(reading)
        (self._gradient,) = grad(self.terms, [self.u])
        self._evaluate = Program([self.logp, self._gradient])
        self._height, self._width = Program([self.logp]), 0
        self._quantities = dict(zip(names, self._on_u(quantities), strict=True))
        self._report = Program(list(self._quantities.values()))

    def _flat(self, point: Mapping[str, Any]) -> np.ndarray:
        return np.concatenate([np.ravel(point[v.u.name]) for v in self._layouts])

    def _on_u(self, graphs: Sequence[Variable]) -> list[Variable]:
        parts = zip(self._layouts.items(), blocks([*self._layouts.values()]).values(), strict=True)
        replace = {v.u: self.u[block].reshape(layout.shape) for (v, layout), block in parts}
        replace |= {v.x: pt.ones(v.layout.shape, v.x.type.dtype) for v in self._dropped}
        replace |= {v.u: pt.zeros(v.layout.shape) for v in self._dropped if v.u is not v.x}
        return rebuild(self._reading.unconstrained(graphs), replace)

    def _density(self, jacobian: bool) -> tuple[list[Variable], list[Variable]]:
        reading, gone = self._reading, [v.name for v in self._dropped]
        factors = {name: f for name, f in reading.factors.items() if name not in gone}
        terms = {name: f.logp for name, f in factors.items()}
        for v in reading.observed:
            if v.name.removesuffix("observed") + "unobserved" in gone:
                terms[v.name] = observed_logp(reading, v)
        moved = [v for v in self._layouts if v.transform is not None] if jacobian else []
        jacobians = [reading.transformed(v, "log_jac_det", v.u) for v in moved]
        checks = [check for f in factors.values() for check in f.checks]
        graphs = stabilise(self._on_u([*checks, *terms.values(), *jacobians]))  # they share work
        return graphs[len(checks) :], graphs[: len(checks)]

    @cached_property
    def logp(self) -> Variable:
        """The log density; −inf where a parameter of a distribution is out of range."""
        total = pt.add(*(term.sum() for term in self.terms))
        return pt.switch(
            pt.all([np.array(True), *(pt.all(c) for c in self.checks)]), total, -np.inf
        )

    def start(self, initial: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return PyMC's initial values as a vector."""
        return self._flat(initial).astype(float)

    def _values(self, u: np.ndarray, data: Arrays) -> dict[Variable, np.ndarray]:
        return {self.u: u} | {v.x: data[v.name] for v in self.given}

    def __call__(self, u: np.ndarray, data: Arrays) -> tuple[np.ndarray, np.ndarray]:
        """Return the log density and its gradient. `u` has a row per point; the data may have."""
        values = self._values(u, data)
        parts = [rows(self._evaluate, some, derivatives=True) for some in self._passes(values)]
        logp, gradient = (
            parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
        )
        return logp[:, 0], gradient

    def _passes(self, values: Values) -> Iterator[Values]:
        self._width = self._width or max(self._evaluate.width(values), self.size)
        # Arrays of megabytes go back to the system when freed, which costs more than the sums.
        return (select(values, part) for part in passes(count(values), 4 * self._width))

    def heights(self, u: np.ndarray, data: Arrays) -> np.ndarray:
        """Return the log density alone; −inf where it is not finite."""
        parts = [rows(self._height, some)[0] for some in self._passes(self._values(u, data))]
        logp = np.concatenate(parts)[:, 0]
        return np.where(np.isfinite(logp), logp, -np.inf)

    def precision(self, u: np.ndarray, data: Arrays) -> np.ndarray:
        """Return minus the Hessian at one point; 0 where there is no second derivative."""
        values, matrix = self._values(u, data), np.zeros((self.size, self.size))
        if hessian := self._hessian(values):
            matrix[hessian.rows, hessian.cols] = -hessian(values).values[0]
        return (matrix + matrix.T) / 2

    def curvature(self, u: np.ndarray, data: Arrays) -> np.ndarray:
        """Return the diagonal of minus the Hessian; 0 where there is no second derivative."""
        values, diagonal = self._values(u, data), np.zeros(u.shape)
        if hessian := self._hessian(first(values)):
            own = hessian.rows == hessian.cols
            for part in passes(len(u), (hessian.width(values) + len(own)) // 2):
                diagonal[part, hessian.rows[own]] = -hessian(select(values, part)).values[:, own]
        return diagonal

    def _hessian(self, example: Values) -> SymmetricJacobian | None:
        if not hasattr(self, "_second"):
            try:
                hessian = SymmetricJacobian([self._gradient], [self.u], example)
                hessian.width(example)
            except NoGradientError:
                return None
            self._second = hessian
        return self._second

    def quantities(self, u: np.ndarray, data: Arrays) -> Arrays:
        """Return the elements of each named quantity, a row per point."""
        return dict(zip(self._quantities, rows(self._report, self._values(u, data)), strict=True))

    def means(self, draws: np.ndarray, data: Arrays, weights: np.ndarray | None = None) -> Arrays:
        """Return the mean over draws of each named quantity."""
        weights = np.full(len(draws), 1 / len(draws)) if weights is None else weights
        draws, weights = draws[weights > 0], weights[weights > 0]
        width, total = self._report.width(self._values(draws, data)), dict[str, np.ndarray]()
        for part in passes(len(draws), width // 4):
            for name, x in self.quantities(draws[part], data).items():
                total[name] = total.get(name, 0) + weights[part] @ x
        return total


refit = per_reading(Refit)
