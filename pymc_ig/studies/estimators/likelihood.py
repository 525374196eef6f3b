"""Maximum likelihood and em as a study's estimators."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pymc_ig.core.calls import building
from pymc_ig.core.errors import NotDefinedError, listing
from pymc_ig.engine.analysis.degree import degree
from pymc_ig.engine.program import Program, rows
from pymc_ig.estimation.boundaries import find_boundaries
from pymc_ig.estimation.objective import Objective, State, unused_parameters
from pymc_ig.estimation.restarts import best_run, first_state, with_verified_method
from pymc_ig.estimation.search import SearchLimits, is_degenerate
from pymc_ig.estimation.step_rules import Rule
from pymc_ig.model.cache import per_reading
from pymc_ig.model.reading import Arrays, Reading
from pymc_ig.model.structure.dag import sources
from pymc_ig.studies.estimators.problem import (
    EstimationProblem,
    Fit,
    Seeds,
    data_set,
)

_LIMITS = SearchLimits(2000, 1e-4, reported=False)  # an error of 1e-4 sd does not show in an MSE
_DRAWS = 1000  # for the mean of a quantity that is not linear in the latents


class LikelihoodFit:
    """Estimates the quantities `names`, those of the `latents` by their conditional means."""

    def __init__(
        self,
        reading: Reading,
        names: tuple[str, ...],
        known: tuple[str, ...],
        latents: tuple[str, ...],
    ) -> None:
        roles = dict.fromkeys(reading.potentials, "prior")  # a study allows no other
        rng = np.random.default_rng(0)
        self.objective = Objective.of(reading, latents, False, roles, None, rng, known)  # type: ignore[arg-type]
        self._given = reading.observed + [v for v in reading.free if v.name in known]
        self._latents = list(self.objective.reading.latents)
        graphs = [reading.quantity(name) for name in names]
        used = [v.name for v in sources(reading, graphs)]
        unseen = [name for name in unused_parameters(self.objective) if name in used]
        if unseen:
            raise NotDefinedError(
                f"The likelihood does not depend on {listing(unseen)}, so it gives no estimate. To "
                "estimate the parameters of latents, give them in at=, and leave the latents out."
            )
        self._names, self._program = names, Program(graphs)
        self._needed = sources(reading, graphs, self._latents)
        continuous = all(v.continuous for v in self._needed)
        self._linear = continuous and degree(graphs, [v.x for v in self._needed]) <= 1

    def __call__(
        self, rule: Callable[[], Rule], initial: Arrays, data: Arrays, rng: np.random.Generator
    ) -> tuple[Arrays | None, str]:
        """Return the estimates from one data set, or None, and what is wrong with them."""
        values = {**self.objective.data, **{v.x: data[v.name] for v in self._given}}
        objective = replace(self.objective, data=values, rng=rng)
        start = objective.coordinates.of_initial(initial)
        with np.errstate(all="ignore"):
            run, _ = best_run(first_state(objective, start, False), rule, _LIMITS, None)
            run = with_verified_method(run, _LIMITS)
            if is_degenerate(run):
                return None, "the likelihood grows without limit"
            if run.outcome != "converged":
                return self._quantities(run.state), "no maximum was reached"
            edges = find_boundaries(run, start)
            if edges and edges.infinite.any():
                return None, "the maximum is at infinity"
            return self._quantities(run.state), ""

    def _quantities(self, state: State) -> Arrays:
        values = {**state.objective.integrand.example, **state.point}
        if self._needed and self._linear:
            means = state.conditional.moments()["mean"]
            values |= {v.x: means[v.name] for v in self._needed}
        elif self._needed:
            draws = state.conditional.draw(_DRAWS, state.objective.rng)
            values |= {v.x: draws[v.name][:, 0] for v in self._needed}
        quantities = rows(self._program, values)
        return {name: x.mean(axis=0) for name, x in zip(self._names, quantities, strict=True)}


_cached = per_reading(LikelihoodFit)


def likelihood_fit(problem: EstimationProblem) -> LikelihoodFit:
    """Return the problem's estimator. Refuse a quantity that the likelihood does not depend on."""
    with building():
        return _cached(problem.reading.open(), problem.names, problem.known, problem.latents)


def maximum_likelihood(
    rule: Callable[[], Rule], problem: EstimationProblem, data: Arrays, seeds: Seeds
) -> list[Fit]:
    """Maximise the likelihood, with the latents integrated out."""
    one = data_set(data, 0)
    with building():  # its graphs are built as they are needed
        return [Fit(*likelihood_fit(problem)(rule, problem.initial, one, seeds(0)))]


def require_latents(problem: EstimationProblem) -> None:
    """Refuse what `likelihood_fit` refuses, and a problem with no latents."""
    if not problem.latents:
        raise NotDefinedError(
            "em needs latents. Give the parameters in at= and leave the latents out, or use 'mle'."
        )
    likelihood_fit(problem)
