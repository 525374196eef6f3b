"""The result of `find_mle` and of `em`."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr
from scipy import linalg

from pymc_ig.core import layout
from pymc_ig.core.calls import building, public
from pymc_ig.core.display import Parts, Shown
from pymc_ig.core.errors import NotDefinedError, listing
from pymc_ig.estimation.boundaries import find_boundaries
from pymc_ig.estimation.objective import State, unused_parameters
from pymc_ig.estimation.search import Run, gradient_noise, is_degenerate
from pymc_ig.estimation.standard_errors import StandardErrors
from pymc_ig.estimation.steps import free_curvature
from pymc_ig.information.matrix import Information
from pymc_ig.model.density.integral import without_constants
from pymc_ig.numerics.optimize.damping import damped_solver


class Estimate(Shown):
    """A maximum of the likelihood, or of the posterior density.

    Attributes
    ----------
    point
        The estimates by name, on the user's scale. Pass it as `at=` or `start=`.
    log_likelihood, log_likelihood_mcse
        At `point`, with the latents integrated out and without the priors. The error is 0 unless
        the latents were sampled.
    log_posterior
        With `priors=True`, the log likelihood plus the log priors; otherwise None.
    lower_bound
        For em's mean-field form, the bound that was maximised; otherwise None.
    converged
        Whether the search reached the top. That may be on a boundary or at infinity.
    boundary, infinite
        The labels of the elements whose optimum is on the boundary of their range, or at infinity.
        `point` holds where the search stopped on its way there.
    trace
        A DataFrame with a row per iteration: what was maximised, and the kind of `step`.
    notes
        What is approximate, and what needs attention.
    """

    def __init__(
        self,
        method: str,
        run: Run,
        initial: np.ndarray,
        notes: Sequence[str],
        likelihood: State,
        priors: bool,
    ) -> None:
        self.method, self._run, self._state = method, run, run.state
        state, objective = run.state, run.state.objective
        self._layouts, self._priors = state.coordinates.layouts, priors
        self.point = {v.name: np.array(state.point[v.x])[()] for v in objective.reading.parameters}
        self.log_likelihood = likelihood.log_likelihood
        self.log_likelihood_mcse = float(likelihood.conditional.log_likelihood_mcse[0])
        self.lower_bound = state.value if objective.given else None
        self.log_posterior = state.value if priors and not objective.given else None
        self._degenerate = is_degenerate(run)
        self.converged = run.outcome == "converged" and not self._degenerate
        self._edges = find_boundaries(run, initial) if self.converged else None
        self.boundary = self._named(self._edges.boundary) if self._edges else []
        self.infinite = self._named(self._edges.infinite) if self._edges else []
        name = "lower_bound" if objective.given else "log_posterior" if priors else "log_likelihood"
        self.trace = pd.DataFrame({name: run.values, "step": [row.step for row in run.rows]})
        self.trace.index.name = "iteration"
        self._notes = list(notes)

    @cached_property
    def _labels(self) -> list[str]:
        return layout.labels(self._layouts)

    def _named(self, marked: np.ndarray) -> list[str]:
        return [self._labels[i] for i in np.flatnonzero(marked)]

    @property
    def iterations(self) -> int:
        """The number of steps from the start to `point`."""
        return len(self.trace) - 1

    @cached_property
    def path(self) -> xr.Dataset:
        """The parameters at each iteration."""
        flat = np.array([self._state.coordinates.elements(u) for u in self._run.path])
        return layout.to_dataset(self._layouts, flat, iteration=list(range(len(flat))))

    @cached_property
    @public("Standard errors")
    def information(self) -> Information:
        """The observed information at `point`; with `priors=True`, the priors' is added.

        Elements on a boundary are fixed there, and have no finite bound.
        """
        if self._degenerate:
            raise NotDefinedError(self._warnings()[0])
        return self._standard_errors.information

    @cached_property
    def _standard_errors(self) -> StandardErrors:
        notes = (*self._notes, *self._warnings())
        return StandardErrors(self._state, self._edges, self.converged, self._priors, notes)

    @cached_property
    @public("Standard errors")
    def _errors(self) -> np.ndarray:
        if self._degenerate:
            return np.full(len(self._state.slope), np.nan)
        return self._standard_errors.of_elements()

    @property
    def se(self) -> xr.Dataset:
        """Standard errors: `inf` where the data do not identify an element, NaN on an edge."""
        return layout.to_dataset(self._layouts, self._errors)

    def _complete(self) -> np.ndarray:
        """Return the complete-data information in u: the observed plus the missing."""
        state = self._state
        if not state.objective.marginal:
            raise NotDefinedError("Nothing is missing without latents. Pass marginalize=.")
        return state.curvature + state.carried(state.missing)

    @cached_property
    @public("Standard errors")
    def missing_information(self) -> xr.Dataset:
        """For each element, the fraction of its variance that seeing the latents would remove."""
        with np.errstate(invalid="ignore", divide="ignore"):
            fraction = 1 - self._standard_errors.variances(self._complete()) / self._errors**2
        return layout.to_dataset(self._layouts, fraction.clip(0, 1))

    @cached_property
    @public("Standard errors")
    def rate(self) -> float:
        """The greatest fraction of missing information in any direction.

        It is the factor by which a step of exact em shrinks the distance to the optimum.
        """
        complete = self._complete()
        ratio = damped_solver(complete)[0](complete - self._state.curvature)
        return float(linalg.eigvals(ratio).real.max().clip(0, 1))

    def _relative_noise(self) -> np.ndarray | float:
        """Return the relative Monte Carlo error of each standard error; NaN if that has none."""
        try:
            bound = self.information.crb().summary()
        except NotDefinedError:
            return np.nan
        return (bound["mcse"] / bound["variance"] / 2).to_numpy()

    @building()
    def summary(self) -> pd.DataFrame:
        """Return a row per element: `estimate`, `se` and `status`.

        With latents it has the fraction of `missing` information, and with sampled ones the Monte
        Carlo errors `mcse` and `se_mcse`.
        """
        state = self._state
        columns = {"estimate": state.coordinates.elements(state.u), "se": self._errors}
        if state.objective.sampled:
            noise = state.jacobian @ damped_solver(free_curvature(state))[0](gradient_noise(state))
            columns["mcse"] = np.linalg.norm(noise, axis=1)
            columns["se_mcse"] = self._errors * self._relative_noise()
        if state.objective.marginal and not self._degenerate:
            fractions = self.missing_information.values()
            columns["missing"] = np.concatenate([x.to_numpy().ravel() for x in fractions])
        status = np.full(len(self._errors), "ok" if self.converged else "not_converged", object)
        status[np.isinf(self._errors)] = "not_identified"
        if self._edges:
            infinite = self._edges.infinite
            status[self._edges.boundary], status[infinite != 0] = "boundary", "infinite"
            columns["estimate"] = self._edges.limits
        return pd.DataFrame(columns | {"status": status}, self._labels)

    def _warnings(self) -> list[str]:
        """Say why this is no ordinary optimum, if it is not."""
        what = "posterior density" if self._priors else "likelihood"
        if self._degenerate:
            c, travel = self._state.coordinates, self._state.u - self._run.path[0]
            far = c.is_log_scale & (abs(travel) > abs(travel[c.is_log_scale]).max(initial=0) / 2)
            names = listing(self._named(abs(self._state.jacobian) @ far > 0))
            return [
                f"The {what} has no maximum: it grows without limit as {names} goes to the edge "
                "of its range, as when a scale collapses onto data or latents that fit exactly. "
                "Marginalise the latents, or pass priors=True with a prior that vanishes there."
            ]
        if self._run.outcome == "exhausted":
            return [
                f"Not converged after {self.iterations:,} iterations. Raise max_iter, or go on "
                "with start=estimate.point."
            ]
        if not self.converged:
            return [
                f"Not converged: no step raises the {what} though its gradient is not zero, as at "
                "a corner or a wall. Try another start=, or a smooth density."
            ]
        notes = []
        if self.boundary:
            notes.append(
                f"The optimum is on the boundary for {listing(self.boundary)}, which has no "
                "standard error. The others are those with it held there."
            )
        if self.infinite:
            notes.append(
                f"The optimum is at infinity for {listing(self.infinite)}, as under separation, so "
                "there is no finite estimate. Pass priors=True, or simplify the model."
            )
        return notes

    @cached_property
    @building()
    def notes(self) -> tuple[str, ...]:
        objective, notes = self._state.objective, self._warnings()
        unidentified = self._named(np.isinf(self._errors))
        if unidentified:
            notes.append(f"Not identified, so other values fit as well: {listing(unidentified)}.")
        names = unused_parameters(objective)
        if names:
            notes.append(
                f"{listing(names)}: not in the likelihood, and left at the start. To estimate the "
                "parameters of latents, name those latents in marginalize=."
            )
        names = without_constants(objective.reading)
        if names:
            notes.append(
                f"The log likelihood lacks the terms that PyMC leaves out of {listing(names)}, so "
                "do not compare it with another distribution's."
            )
        if not self._state.has_hessian:
            notes.append("The likelihood has corners, so errors are from the Fisher information.")
        elif any(row.step == "bundle" for row in self._run.rows):
            notes.append("The optimum is at a corner, whose sharpness the errors leave out.")
        if objective.marginal and not objective.given:
            notes += objective.marginal.notes
        return (*notes, *self._notes)

    def _parts(self) -> Parts:
        kind = "Posterior mode" if self._priors else "Maximum likelihood"
        outcome = "converged in" if self.converged else "not converged after"
        error = f" ± {self.log_likelihood_mcse:.2g}" if self.log_likelihood_mcse > 0 else ""
        heading = (
            f"{kind} by {self.method}, {outcome} {self.iterations:,} iterations; "
            f"log likelihood {self.log_likelihood:.5f}{error}"
        )
        return heading, self.summary(), self.notes
