"""One step uphill: a damped Newton or natural-gradient direction, and a line search along it."""

from typing import NamedTuple

import numpy as np

from pymc_ig.core.errors import NotDefinedError
from pymc_ig.estimation.objective import State
from pymc_ig.numerics.linalg.arrays import Matrix, plus_diagonal, without
from pymc_ig.numerics.optimize.damping import damped_solver
from pymc_ig.numerics.optimize.line_search import backtrack

LOG_STEP = 2.0  # on a log scale, a longer step can land where the gradient has vanished
ROUNDING_RIDGE = 1e-6  # the greatest ridge that only makes up for rounding


class Direction(NamedTuple):
    """An ascent direction, and whether the matrix that gave it was positive definite.

    `gain` is the squared Newton decrement: the step times the gradient, or its squared length in
    standard errors.
    """

    step: np.ndarray
    gain: float
    definite: bool


def rounding(state: State) -> float:
    """Return the least change in the objective that can be seen."""
    return 1e-13 * (10 + abs(state.value))


def at_bound(state: State, matrix: Matrix) -> np.ndarray:
    """Mark the coordinates that have gone as far towards a bound as makes any difference."""
    slope = abs(state.gradient)
    flat = (slope < state.objective.negligible) & (abs(matrix.diagonal()) < 10 * slope + 1e-7)
    return (state.coordinates.is_log_scale & flat) | state.objective.fixed


def free_curvature(state: State) -> Matrix:
    """Return the curvature with zeros for the coordinates that are at a bound."""
    return without(state.curvature, at_bound(state, state.curvature))


def direction(state: State, matrix: Matrix, ridge: float = 0.0) -> Direction:
    """Solve for a step, with those on a log scale damped to `LOG_STEP` (Coleman and Li 1996).

    The damping is in proportion to the gradient, so it vanishes at an inner optimum.
    """
    fixed = at_bound(state, matrix)
    gradient = np.where(fixed, 0, state.gradient)
    damping = state.coordinates.is_log_scale * abs(gradient) / LOG_STEP + fixed
    solve, needed = damped_solver(plus_diagonal(without(matrix, fixed), damping), ridge)
    step = solve(gradient)
    return Direction(step, float(step @ gradient), needed <= ROUNDING_RIDGE)


def trial_value(state: State) -> float:
    """Return the objective at a trial point, or −inf if it cannot be computed there."""
    try:
        return state.value
    except (NotDefinedError, np.linalg.LinAlgError):
        return -np.inf


def is_usable(state: State, above: float = -np.inf) -> bool:
    """Say whether a trial point has a value above this, and a finite gradient."""
    return trial_value(state) > above and bool(np.isfinite(state.gradient).all())


def line_search(state: State, ascent: Direction, length: float = 1.0) -> tuple[State | None, float]:
    """Return a point along the direction that gains enough, if any, and the step's length."""
    if not 0 < ascent.gain < np.inf:
        return None, 0.0
    on_log_scale = abs(ascent.step[state.coordinates.is_log_scale]).max(initial=0)
    longest = 1.5 * LOG_STEP / max(on_log_scale, 1e-300)
    first, noise = min(length, longest), rounding(state)

    def trial(length: float) -> tuple[float, State]:
        new = state.at(state.u + length * ascent.step)
        rise = trial_value(new) - state.value
        return (rise if rise < -noise or is_usable(new) else np.nan), new

    new, length = backtrack(trial, ascent.gain, sufficient=0.05, length=first, noise=noise)
    if new is None or length < first or 2 * length > longest:
        return new, length
    # A parabola would have given half of what the slope promised, so the top lies further on.
    if new.value - state.value > 0.6 * (length * ascent.gain) > 1:
        further = state.at(state.u + 2 * length * ascent.step)
        if is_usable(further, above=new.value):
            return further, 2 * length
    return new, length
