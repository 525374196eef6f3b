"""Where a search starts, and where it starts again if the first optimum may not be the best."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from pymc_ig.errors import NotDefinedError, listing
from pymc_ig.fitting.ascent import Limits, Rule, Run, climb, is_degenerate
from pymc_ig.fitting.objective import Objective, State, plus_diagonal
from pymc_ig.fitting.steps import height, settled, solver
from pymc_ig.model.mixtures import has_components
from pymc_ig.model.points import At

RESTARTS = 4


def read_start(objective: Objective, initial: np.ndarray, start: At | None) -> np.ndarray:
    """Return `start=` as coordinates, with the model's initial point for what it leaves out."""
    if start is None:
        return initial
    reading, c = objective.reading, objective.coordinates
    at: Any = start
    if not isinstance(start, xr.DataTree):
        if not isinstance(start, Mapping):
            raise TypeError("start= must be a dict of values on the user's scale, or a DataTree.")
        default = c.point(initial, objective.data)
        at = {v.name: default[v.x] for v in reading.parameters} | dict(start)
    try:
        return c.of_point(reading.point(at))
    except ValueError as error:
        text = str(error).replace("at=", "start=").replace("at[", "start[")
        raise type(error)(text) from None


def first_state(objective: Objective, u: np.ndarray, given: bool) -> State:
    """Return the state at the start, or beside a default one at which the data are impossible."""
    objective.require_regular()
    for spread in (0,) if given else (0, *np.repeat([0.01, 0.3, 1, 3], 5)):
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
    state: State, rule: Callable[[], Rule], limits: Limits, restarts: int | None
) -> tuple[Run, list[str]]:
    """Climb from the start, then from points around the best optimum. Return the best, and notes.

    `restarts=None` restarts a mixture, and any search that ends on a saddle or a ridge.
    """
    runs = [climb(state, rule, limits)]
    if restarts is None:
        objective = state.objective
        several = has_components(objective.integrand) and not objective.sampled
        restarts = RESTARTS if several and runs[0].outcome != "exhausted" else 0
    best, spare = runs[0], RESTARTS
    while len(runs) <= restarts or (spare and _is_saddle(best)):
        spare -= len(runs) > restarts
        around = best if best.outcome != "unbounded" else Run(state)
        with suppress(NotDefinedError):
            if (moved := _kicked(around.state, len(runs))) is not None:
                runs.append(climb(moved, rule, limits))
                best = runs[-1] if _better(runs[-1], best) else best
                continue
        runs.append(best)
    others = {round(r.state.value, 3) for r in runs[1:] if r.outcome == "converged"}
    several = any(value < best.state.value - 0.01 for value in others)
    note = f"There are several local optima. This is the best from {len(runs)} starts."
    return best, [note] * several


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
    return solver(plus_diagonal(settled(state), 1e-3 * state.coordinates.bent))[1] > 1e-6


def _kicked(state: State, attempt: int) -> State | None:
    """Move each coordinate by about the standard error that one observation would give it."""
    objective, bent = state.objective, state.coordinates.bent
    matrix = state.metric
    if objective.marginal:
        matrix = state.carried(state.conditional.complete_information[0])
    size = abs(matrix.diagonal()) / max(objective.integrand.size["y"], 1)
    spread = np.where(size > 0, size, 1) ** -0.5
    spread = np.where(bent, 0.3, spread) * (0.5, 1.0, 2.0)[attempt % 3]
    # A weight or a scale that has gone to an edge comes back from it.
    centre = np.where(bent & (size < 1e-6), 0, state.u)
    step = spread * objective.rng.standard_normal(len(spread))
    for shrink in (1, 0.3, 0.1, 0.01):
        moved = state.at(centre + shrink * step)
        if height(moved) > -np.inf and np.isfinite(moved.gradient).all():
            return moved
    return None


def checked(run: Run, rule: Callable[[], Rule], limits: Limits) -> Run:
    """Test the latents' method at the optimum, and go on with a better one if it fails."""
    objective, point = run.state.objective, run.state.point
    if objective.marginal is None or objective.given or objective.marginal.method == "gaussian":
        return run
    if is_degenerate(run):
        return run
    m = objective.marginal.checked(point, objective.rng, 1 + run.state.has_hessian)
    state = State(replace(objective, marginal=m), run.state.u, run.state.conditional)
    if state.objective.sampled:
        rest = climb(state, rule, limits)
        return replace(rest, path=run.path + rest.path[1:], rows=run.rows + rest.rows[1:])
    run.state.objective = state.objective  # for its notes
    return run
