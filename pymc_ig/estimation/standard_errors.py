"""The observed information at an estimate, and the standard errors that follow from it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from pymc_ig.core import layout
from pymc_ig.core.errors import NotDefinedError
from pymc_ig.estimation.boundaries import Boundaries
from pymc_ig.estimation.objective import State
from pymc_ig.estimation.steps import direction, free_curvature, trial_value
from pymc_ig.information.fisher import expected
from pymc_ig.information.marginal import marginal_expected, marginal_observed
from pymc_ig.information.matrix import Information
from pymc_ig.model.charts import chart, constraint
from pymc_ig.model.density.likelihood import likelihood_curvature
from pymc_ig.numerics.linalg.arrays import plus_diagonal
from pymc_ig.numerics.linalg.gram import Gram, Inverse


@dataclass(frozen=True)
class StandardErrors:
    """The uncertainty of the estimate `state`, which may lie on a boundary or a ridge.

    `priors` says whether the objective includes them. `notes` are passed on to the information.
    """

    state: State
    edges: Boundaries | None
    converged: bool
    priors: bool
    notes: tuple[str, ...]

    def of_elements(self) -> np.ndarray:
        """Return the standard errors: `inf` for an element not identified, NaN on an edge."""
        if self.edges:
            edge = self.edges.boundary | (self.edges.infinite != 0)
            return np.where(edge, np.nan, self.variances(free_curvature(self.state)) ** 0.5)
        try:
            variances = self._observed_variances()
        except NotDefinedError:
            unknown = np.full(len(self.state.slope), np.nan)
            return self._ridge_errors() if self.converged else unknown
        return self._ridge_errors() if self._is_on_a_ridge(variances) else variances**0.5

    @cached_property
    def information(self) -> Information:
        """The observed information on the user's scale, without the elements on a boundary."""
        state, reading = self.state, self.state.objective.reading
        coordinates, base = chart(reading, "user"), self._marginal_or_expected()
        title, notes = (base.title, base.notes) if base else ("observed information", ())
        squares, slope = self._elementwise(with_likelihood=not base)
        if not coordinates.is_identity:
            slopes = list(state.objective.integrand.put("theta", slope).values())
            squares = squares.carried(coordinates.jacobian(state.point))
            squares += Gram([], -coordinates.curvature(state.point, slopes))
        squares = base.gram + Gram([], squares.matrix) if base else squares
        if self.edges and self.edges.boundary.any():
            squares = squares.carried(self._off_boundary(self.edges.boundary))
        if state.objective.given:
            title, notes = "curvature of the mean-field bound", ()
        if self.priors:
            title += " with the priors"
        notes = (*notes, *self.notes)
        batches = base._batches if base else ()
        return Information(title, coordinates, state.point, squares, batches, notes, self.priors)

    def _marginal_or_expected(self) -> Information | None:
        """Return the likelihood's information if there are latents or kinks, and else None."""
        state, objective = self.state, self.state.objective
        coordinates, m = chart(objective.reading, "user"), objective.marginal
        if not state.has_hessian:
            args = coordinates, state.point, objective.rng
            return marginal_expected(m, *args) if m else expected(*args)
        return marginal_observed(m, state.conditional, coordinates, state.point) if m else None

    def _elementwise(self, with_likelihood: bool) -> tuple[Gram, np.ndarray]:
        """Return the priors' curvature and gradient, or those of the whole objective."""
        state, objective = self.state, self.state.objective
        squares = Gram([], sparse.csr_array(state.prior_curvature))
        if not with_likelihood:
            return squares, state.slope - state.conditional.score[0]
        model = likelihood_curvature(objective.reading, *objective.potentials, example=state.point)
        return model.negated_hessian(state.point) + squares, state.slope

    def _off_boundary(self, boundary: np.ndarray) -> sparse.csr_array:
        """Return the diagonal matrix that removes the coordinates on a boundary."""
        parts, where = [], layout.blocks(self.state.coordinates.layouts)
        for v in self.state.objective.reading.parameters:
            on, constrained = boundary[where[v.name]], constraint(v)
            if constrained and on.any():
                raise NotDefinedError(
                    f"{v.name!r} is on the boundary of its range, where it has no information "
                    "matrix. .summary() gives the standard errors of the other elements."
                )
            parts.append(~on[constrained[0]] if constrained else ~on)
        return sparse.diags_array(np.concatenate(parts).astype(float), format="csr")

    def variances(self, matrix: np.ndarray | sparse.csr_array) -> np.ndarray:
        """Return the elements' variances from a matrix in u, with those on an edge fixed."""
        state, rows = self.state, sparse.csr_array(self.state.jacobian)
        if self.edges:
            away = self.edges.away
            stiffness = 1e-6 / np.where(state.coordinates.is_log_scale | (away == 0), 1, away) ** 2
            matrix = plus_diagonal(matrix, stiffness * (away != 0))
        try:
            return Inverse(Gram([], sparse.csr_array(matrix))).variances(rows)
        except np.linalg.LinAlgError:
            return np.full(rows.shape[0], np.nan)

    def _observed_variances(self) -> np.ndarray:
        information = self.information
        return information.variances(information._chart.jacobian(self.state.point))[0]

    def _is_on_a_ridge(self, variances: np.ndarray) -> bool:
        """Say whether some curvature is only due to the gradient that is left, and goes with it."""
        state = self.state
        if not self.converged or state.objective.sampled or not state.has_hessian:
            return False
        size = abs(state.curvature.diagonal())
        alone = state.jacobian**2 @ (1 / np.where(size > 0, size, np.inf))
        inflated = np.isfinite(variances) & (variances > 1e4 * alone) & (alone > 0)
        if not inflated.any():
            return False
        top = state
        with np.errstate(all="ignore"):
            for _ in range(2):
                top = top.at(top.u + direction(top, state.curvature, ridge=1e-5).step)
            if not trial_value(top) > state.value - 1e-6:
                return False
        polished = replace(self, state=top)
        try:
            return bool((polished._observed_variances() > 4 * variances)[inflated].any())
        except NotDefinedError:
            return True

    def _ridge_errors(self) -> np.ndarray:
        """Along a curved ridge, the gradient that is left makes the Hessian a little indefinite."""
        matrix = self.state.curvature
        size = abs(matrix.diagonal())
        wide, narrow = (self.variances(plus_diagonal(matrix, r * size)) for r in (1e-6, 1e-5))
        return np.where(wide > 1.01 * narrow, np.inf, wide) ** 0.5
