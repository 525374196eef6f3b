"""What `find_mle` and `em` share: from the arguments to an `Estimate`."""

from collections.abc import Callable
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from pymc_ig.core.errors import warn
from pymc_ig.estimation.estimate import Estimate
from pymc_ig.estimation.objective import Objective, State
from pymc_ig.estimation.restarts import best_run, first_state, read_start, with_verified_method
from pymc_ig.estimation.search import SearchLimits
from pymc_ig.estimation.step_rules import Rule
from pymc_ig.latent import marginal
from pymc_ig.model.inputs.points import At
from pymc_ig.model.potentials import Roles
from pymc_ig.model.sampling.start import initial_values


def read_limits(max_iter: int, tolerance: float, restarts: int | None) -> SearchLimits:
    """Check the arguments that say how long to search."""
    for name, value, least in (("max_iter", max_iter, 1), ("restarts", restarts or 0, 0)):
        if not isinstance(value, Integral) or value < least:
            raise ValueError(f"{name} must be a whole number of at least {least}, got {value!r}.")
    if not 0 < tolerance < np.inf:
        raise ValueError(f"tolerance must be positive, got {tolerance!r}.")
    return SearchLimits(max_iter, tolerance)


def estimate(
    title: str,
    model: Any,
    objective: Objective,
    rule: Callable[[], Rule],
    limits: SearchLimits,
    *,
    start: At | None,
    restarts: int | None,
    priors: bool,
    potentials: Roles | None,
    notes: tuple[str, ...] = (),
) -> Estimate:
    """Maximise the objective, and warn unless the search converged to an interior optimum."""
    initial = objective.coordinates.of_initial(initial_values(model, objective.reading.whole))
    restarts = 0 if restarts is None and start is not None else restarts
    with np.errstate(all="ignore"):
        state = first_state(objective, read_start(objective, initial, start), start is not None)
        run, restart_notes = best_run(state, rule, limits, restarts)
        run = with_verified_method(run, limits)
        likelihood = _likelihood(run.state, priors, potentials)
        result = Estimate(title, run, initial, [*notes, *restart_notes], likelihood, priors)
    for text in result._warnings():
        warn(text)
    return result


def _likelihood(state: State, priors: bool, potentials: Roles | None) -> State:
    """Return a state whose `log_likelihood` is neither a bound nor part of a posterior."""
    objective, m = state.objective, state.objective.marginal
    if m is None or not (priors or objective.given):
        return state
    if priors:
        own = marginal(m.reading.whole, [v.name for v in m.reading.latents], potentials)
        m = m if own.integral == m.integral else own
    if m is objective.marginal and not objective.given:
        return state
    m = m.checked(state.point, objective.rng, 0)
    return State(replace(objective, marginal=m, given=None), state.u)
