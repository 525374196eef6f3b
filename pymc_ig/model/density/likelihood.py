"""The observed information: minus the Hessian of the log likelihood of the data at hand."""

import numpy as np
from scipy import sparse

from pymc_ig.engine.batches import Values
from pymc_ig.engine.derivatives import hessian_by_differences
from pymc_ig.engine.derivatives.hessian import Hessian
from pymc_ig.engine.derivatives.repairs import uses_differences
from pymc_ig.engine.derivatives.reverse import NoGradientError, grad
from pymc_ig.engine.program import Program
from pymc_ig.model.cache import per_reading
from pymc_ig.model.checks.regularity import Regularity
from pymc_ig.model.checks.rounding import only_rounding
from pymc_ig.model.checks.smoothness import require_no_corner
from pymc_ig.model.distributions.missing import observed_logp
from pymc_ig.model.reading import Reading, stabilise
from pymc_ig.numerics.linalg.gram import Gram

DIFFERENCES = (
    "Derivatives of incomplete gamma and beta functions in their shapes are central differences, "
    "good to about 1e-8."
)
_ROUNDING = 1e-4  # the most that a row of only rounding errors is taken to add up to


class LikelihoodCurvature:
    """The gradient and Hessian of the log likelihood of the data at hand."""

    def __init__(self, reading: Reading, *potentials: str, example: Values) -> None:
        self._wrt = wrt = [v.x for v in reading.parameters]
        self.names = [*(v.name for v in reading.observed), *potentials]
        terms = [observed_logp(reading, v) for v in reading.observed]
        self.terms = stabilise(terms + [reading.factors[name].logp for name in potentials])
        named = list(zip(self.names, self.terms, strict=True))
        self._regularity = Regularity(reading, reading.observed, named, example, order=2)
        self._logp = Program(self.terms, reading.backend)
        self.gradient = Program(grad(self.terms, wrt), reading.backend)
        self.notes = [DIFFERENCES] if uses_differences(self.terms, wrt) else []
        self._hessian: Hessian | hessian_by_differences.DifferencedHessian
        try:
            self._hessian = Hessian(self.terms, wrt, example, reading.backend)
        except NoGradientError:
            self._hessian = hessian_by_differences.DifferencedHessian(self.gradient, wrt)
            self.notes.append(hessian_by_differences.NOTE)

    def negated_hessian(self, point: Values) -> Gram:
        """Return the observed information in all elements of the parameters."""
        for name, logp in zip(self.names, self._logp(point), strict=True):
            if not np.isfinite(logp).all():
                raise ValueError(
                    f"The data {name!r} have zero density at this point, so there is no curvature. "
                    "Choose values for at= under which they are possible."
                )
        self._regularity.require_at(point)
        information = self._hessian.negated(point)

        def sizes(near: Values) -> np.ndarray:
            there = information if near is point else self._hessian.negated(near)
            matrix = abs(there.matrix)
            return np.append(matrix.sum(axis=1), matrix.diagonal())

        # At an optimum, cross terms that are rounding may outweigh a real diagonal in a large unit.
        rounding = only_rounding(sizes(point), sizes, point, self._wrt, _ROUNDING)
        row, diagonal = np.split(rounding, 2)
        idle = row & (diagonal | (information.matrix.diagonal() == 0))
        if not idle.any():
            return information
        return information.carried(sparse.diags_array(1.0 * ~idle, format="csr"))


likelihood_curvature = per_reading(LikelihoodCurvature)


def potential_information(reading: Reading, name: str, point: Values) -> Gram:
    """Return minus the Hessian of one Potential."""
    terms = stabilise([reading.factors[name].logp])
    require_no_corner(reading, name, terms[0])
    return Hessian(terms, [v.x for v in reading.parameters], point).negated(point)
