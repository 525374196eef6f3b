"""The log posterior with the data as an argument, to fit the many data sets of a study."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pytensor.tensor as pt

from pymc_ig.core.errors import NotDefinedError
from pymc_ig.engine.batches import Values, first, select
from pymc_ig.engine.derivatives.jacobian import SymmetricJacobian
from pymc_ig.engine.derivatives.reverse import NoGradientError
from pymc_ig.engine.program import Program, rows
from pymc_ig.engine.rewrite import rebuild
from pymc_ig.model.cache import per_reading
from pymc_ig.model.density.log_density import LogDensity, log_jacobians, unconstrained_terms
from pymc_ig.model.distributions.missing import observed_logp
from pymc_ig.model.inputs.points import left_out
from pymc_ig.model.reading import Arrays, Factor, Reading, Var
from pymc_ig.model.structure.dag import sources
from pymc_ig.numerics.passes import passes


class Refit(LogDensity):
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
        variables = [v for v in reading.parameters if v not in dropped]
        placeholders = {v.x: pt.ones(v.layout.shape, v.x.type.dtype) for v in dropped}
        placeholders |= {v.u: pt.zeros(v.layout.shape) for v in dropped if v.u is not v.x}
        terms = _factors_without(reading, dropped)
        if jacobian:
            terms += log_jacobians(reading, variables)
        terms = unconstrained_terms(reading, terms, placeholders)
        given = reading.observed + [v for v in reading.free if v.name in known]
        super().__init__(reading, variables, dict(enumerate(terms)), {}, given)

        has_transform = [v.transform is not None for v in variables]
        self.bounded = np.repeat(has_transform, np.diff(self.vector.starts))
        self._gradient = self._value_and_gradient.outputs[1:]
        self._entries: SymmetricJacobian | None = None
        self._names = names
        self._quantities = Program(rebuild(reading.unconstrained(quantities), placeholders))

    def start(self, initial: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return PyMC's initial values as a vector."""
        return self.vector.join([initial[v.u.name] for v in self.variables])

    def precision(self, u: np.ndarray, data: Arrays) -> np.ndarray:
        """Return minus the Hessian at one point; 0 where there is no second derivative."""
        values, matrix = self.values(u, data), np.zeros((self.size, self.size))
        hessian = self._hessian_entries(values)
        if hessian is not None:
            matrix[hessian.rows, hessian.cols] = -hessian(values).values[0]
        return (matrix + matrix.T) / 2

    def precision_diagonal(self, u: np.ndarray, data: Arrays) -> np.ndarray:
        """Return the diagonal of `precision`, a row per point."""
        values, diagonal = self.values(u, data), np.zeros(u.shape)
        hessian = self._hessian_entries(first(values))
        if hessian is not None:
            own = hessian.rows == hessian.cols
            for part in passes(len(u), (hessian.width(values) + len(own)) // 2):
                diagonal[part, hessian.rows[own]] = -hessian(select(values, part)).values[:, own]
        return diagonal

    def _hessian_entries(self, example: Values) -> SymmetricJacobian | None:
        """Return the Hessian point by point; `LogDensity.hessian` only gives means over points."""
        if self._entries is None:
            try:
                entries = SymmetricJacobian(self._gradient, self.wrt, example)
                entries.width(example)
            except NoGradientError:
                return None
            self._entries = entries
        return self._entries

    def quantities(self, u: np.ndarray, data: Arrays) -> Arrays:
        """Return the elements of each named quantity, a row per point."""
        return dict(zip(self._names, rows(self._quantities, self.values(u, data)), strict=True))

    def means(self, draws: np.ndarray, data: Arrays, weights: np.ndarray | None = None) -> Arrays:
        """Return the mean over draws of each named quantity."""
        weights = np.full(len(draws), 1 / len(draws)) if weights is None else weights
        draws, weights = draws[weights > 0], weights[weights > 0]
        width = self._quantities.width(self.values(draws, data))
        total: Arrays = {}
        for part in passes(len(draws), width // 4):
            for name, x in self.quantities(draws[part], data).items():
                total[name] = total.get(name, 0) + weights[part] @ x
        return total


refit = per_reading(Refit)


def _factors_without(reading: Reading, dropped: list[Var]) -> list[Factor]:
    """Return the factors once these imputed variables are integrated out."""
    gone = [v.name for v in dropped]
    factors = {name: factor for name, factor in reading.factors.items() if name not in gone}
    for v in reading.observed:
        if v.name.removesuffix("observed") + "unobserved" in gone:
            factors[v.name] = replace(factors[v.name], logp=observed_logp(reading, v))
    return list(factors.values())
