"""Where a search starts, and where it starts again if the first optimum may not be the best."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np
import xarray as xr

from pymc_ig.core.errors import NotDefinedError, listing
from pymc_ig.estimation.boundaries import find_boundaries
from pymc_ig.estimation.objective import Objective, State
from pymc_ig.estimation.search import Run, SearchLimits, climb, climb_sampled, is_degenerate
from pymc_ig.estimation.step_rules import Rule, m_step
from pymc_ig.estimation.steps import (
    ROUNDING_RIDGE,
    direction,
    free_curvature,
    is_usable,
    line_search,
)
from pymc_ig.model.checks.regularity import suspect_densities
from pymc_ig.model.distributions.components import has_components
from pymc_ig.model.inputs.arguments import as_point
from pymc_ig.model.inputs.points import At
from pymc_ig.numerics.linalg.arrays import plus_diagonal
from pymc_ig.numerics.optimize.damping import damped_solver

RESTARTS = 4  # further starts that must agree before the best optimum is believed
_DISTINCT = 0.01  # the gap in log likelihood from which two optima count as different


def read_start(objective: Objective, initial: np.ndarray, start: At | None) -> np.ndarray:
    """Return `start=` as coordinates, with the model's initial point for what it leaves out."""
    if start is None:
        return initial
    reading, c = objective.reading, objective.coordinates
    at = as_point(start, "start=")
    if not isinstance(at, xr.DataTree):
        if not isinstance(at, Mapping):
            raise TypeError("start= must be a dict of values on the user's scale, or a DataTree.")
        default = c.point(initial, objective.data)
        at = {v.name: default[v.x] for v in reading.parameters} | dict(at)
    try:
        return c.of_point(reading.point(at))
    except ValueError as error:
        text = str(error).replace("at=", "start=").replace("at[", "start[")
        raise type(error)(text) from None


def first_state(objective: Objective, u: np.ndarray, given: bool) -> State:
    """Return the state at the start, or beside a default one at which the data are impossible."""
    objective.require_regular()
    # A start is often a special point, with equal eigenvalues, where a gradient may be falsely 0.
    is_doubtful = bool(suspect_densities(objective.reading.whole))
    if is_doubtful or not objective.has_derivative(State(objective, u).point):
        u = u + 1e-3 * (1 + abs(u)) * objective.rng.uniform(0.5, 1, len(u))
    spreads = (0,) if given else (0, *np.repeat([0.01, 0.3, 1, 3], 5))
    for spread in spreads:
        state = State(objective, u + spread * objective.rng.uniform(-1, 1, len(u)))
        if state.value > -np.inf and np.isfinite(state.gradient).all():
            return state
    names = listing(repr(v.name) for v in objective.reading.parameters)
    raise NotDefinedError(
        f"The likelihood of {listing(map(repr, objective.integrand.names))} is zero or has no "
        f"gradient at the start. Pass start= with values of {names} under which the data are "
        "possible, and check that the data lie in the distribution's support."
    )


def best_run(
    state: State, rule: Callable[[], Rule], limits: SearchLimits, restarts: int | None
) -> tuple[Run, list[str]]:
    """Climb from the start, then from other points. Return the best, and notes.

    `restarts=None` restarts a mixture, and any search that ends on a saddle or a ridge.
    """
    best, objective, automatic = climb(state, rule, limits), state.objective, restarts is None
    if automatic and best.outcome != "converged" and not objective.sampled:
        origin = State(objective, 0 * state.u)  # for a start so far out that a link saturates
        if is_usable(origin, above=best.state.value):
            state, best = origin, climb(origin, rule, limits)
    if restarts is None:
        several = has_components(objective.integrand) and not objective.sampled
        restarts = RESTARTS if several and best.outcome != "exhausted" else 0
    # From a symmetric start, careful steps lead to components that each cover all the data.
    pooled = _warm_up(state, 30) if restarts else state
    optima, tried, saddle_retries = list[float](), 0, RESTARTS
    while tried < restarts or (saddle_retries and _is_saddle(best)):
        if tried >= restarts:
            saddle_retries -= 1
        tried += 1
        # Two of three restarts begin afresh, and the third beside the best optimum so far.
        anew = (tried <= restarts and tried % 3) or is_degenerate(best)
        with suppress(NotDefinedError):
            moved = _perturbed(pooled if anew else best.state)
            if moved is None:
                continue
            run = climb(_warm_up(moved, 6), rule, limits)
            if run.outcome == "converged":
                optima.append(run.state.value)
                if automatic and abs(run.state.value - best.state.value) > _DISTINCT:
                    restarts = min(tried + RESTARTS, 4 * RESTARTS)  # optima differ: look further
            if not has_components(objective.integrand) and _same_optimum(run, best):
                saddle_retries = 0  # only rounding made it look like a saddle
            best = run if _better(run, best) else best
    if any(value < best.state.value - _DISTINCT for value in optima):
        return best, [f"There are several local optima. This is the best from {tried + 1} starts."]
    return best, []


def _warm_up(state: State, steps: int) -> State:
    """Take some short steps. Long ones from a poor start tend to empty a component."""
    for _ in range(steps):
        if state.objective.marginal:
            new, gain = m_step(state, 1)
        else:
            ascent = direction(state, state.metric, ridge=1.0)
            new, gain = line_search(state, ascent)[0], ascent.gain
        if new is None or not is_usable(new, above=state.value):
            break
        state = new
        if gain < 0.01:
            break
    return state


def _same_optimum(run: Run, other: Run) -> bool:
    return run.outcome == "converged" and abs(run.state.value - other.state.value) < 1e-5


def _better(run: Run, other: Run) -> bool:
    if (run.outcome == "converged") != (other.outcome == "converged"):
        # A component that collapses onto one datum has any likelihood, and is no estimate.
        failed = other if run.outcome == "converged" else run
        if is_degenerate(failed):
            return failed is other
    return run.state.value > other.state.value + 1e-6


def _is_saddle(run: Run) -> bool:
    """Say whether a run ended where the objective curves upward, or is level by symmetry."""
    state = run.state
    if run.outcome != "converged" or state.objective.sampled:
        return False
    # Towards an edge, the curvature is rounding error of either sign.
    curvature = plus_diagonal(free_curvature(state), 1e-3 * state.coordinates.is_log_scale)
    return damped_solver(curvature)[1] > ROUNDING_RIDGE


def _perturbed(state: State) -> State | None:
    """Move each coordinate by about the standard error that one observation would give it."""
    objective, is_log_scale = state.objective, state.coordinates.is_log_scale
    matrix = state.metric
    if objective.marginal:
        matrix = state.carried(state.complete)
    size = abs(matrix.diagonal()) / max(objective.integrand.size["data"], 1)
    spread = np.where(size > 0, size, 1) ** -0.5
    spread = np.where(is_log_scale, 0.3, spread)
    # A weight or a scale that has gone to an edge comes back from it.
    centre = np.where(is_log_scale & (size < 1e-6), 0, state.u)
    step = spread * objective.rng.standard_normal(len(spread))
    for shrink in (1, 0.3, 0.1, 0.01):
        moved = state.at(centre + shrink * step)
        if is_usable(moved):
            return moved
    return None


def with_verified_method(run: Run, limits: SearchLimits) -> Run:
    """Test the latents' method at the optimum, and go on with a better one if it fails."""
    objective, point = run.state.objective, run.state.point
    if objective.marginal is None:
        objective.require_gentle(point)
        return run
    if objective.given or objective.marginal.method.exactly_gaussian or is_degenerate(run):
        return run
    order = 1 + (limits.reported and run.state.has_hessian)
    m, conditional = objective.marginal.solved(point, objective.rng, order, value=limits.reported)
    objective = replace(objective, marginal=m)
    if objective.sampled:
        heading = _at_edges(run)
        rest = Run(State(replace(objective, fixed=heading != 0), run.state.u))
        rest.state.conditional = conditional
        rest.add(rest.state, "start", valued=False)
        rest = climb_sampled(rest, limits)
        path, rows = run.path + rest.path[1:], run.rows + rest.rows[1:]
        return replace(rest, heading=heading, path=path, rows=rows)
    run.state.objective = objective  # for its notes
    return run


def _at_edges(run: Run) -> np.ndarray:
    """Return the way out for the scales that have vanished, which noisy gradients cannot find."""
    state = run.state
    start = state.coordinates.unconstrained(run.path[0])
    edges = run.outcome == "converged" and find_boundaries(run, start)
    if not edges:
        return np.zeros_like(state.u)
    flat = np.fmin(abs(state.curvature.diagonal()), abs(state.metric.diagonal())) < 0.1
    return edges.away * (flat & state.coordinates.is_log_scale)
