"""Tell an optimum on a boundary or at infinity from one inside.

Both kinds lie at infinity in u, along a direction in which the objective has become flat. A ridge
is flat too, but it was flat all along.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from pymc_ig.core.layout import blocks
from pymc_ig.estimation.objective import State
from pymc_ig.estimation.search import Run
from pymc_ig.estimation.steps import LOG_STEP, at_bound, free_curvature, trial_value
from pymc_ig.numerics.linalg.arrays import Matrix, plus_diagonal
from pymc_ig.numerics.optimize.damping import damped_solver

_FLAT = 2e-3  # the curvature along the whole distance travelled, below which it is flat
_FAR = 3.0  # a distance on a log scale that, for a gain of only 0.01, leads to a bound
_PART = 0.02  # the fraction of a coordinate's travel that must be flat to count


@dataclass(frozen=True)
class Boundaries:
    """Where an optimum is on the boundary of the parameters' range, or at infinity."""

    away: np.ndarray  # the direction in u that leads there
    boundary: np.ndarray  # marks the elements that end on a boundary
    infinite: np.ndarray  # −1 or 1 for those that go to −∞ or ∞, and 0 for the rest
    limits: np.ndarray  # what each element tends to


def find_boundaries(run: Run, initial: np.ndarray) -> Boundaries | None:
    """Return where a converged run was still heading, if anywhere."""
    state = run.state
    total = 0 * state.u + run.heading if state.objective.sampled else _travelled(run, initial)
    return Boundaries(total, *_elements(state, total)) if total.any() else None


def _travelled(run: Run, initial: np.ndarray) -> np.ndarray:
    """Return the direction in which the run has gone so far that the objective is flat."""
    state = run.state
    initial = state.coordinates.of_unconstrained(initial)
    (lower,) = np.nonzero(run.values < state.value - 0.5)
    # Edges are reached at different times, and a start on one leaves no path to go by.
    inward = state.u - 12 * np.sign(state.u) * state.coordinates.is_log_scale
    total = np.zeros_like(state.u)
    for origin in (*(run.path[i] for i in lower[-1:]), run.path[0], initial, inward):
        away = _away(state, (state.u - origin) * (total == 0))
        if away is not None:
            total += away
    if run.stops_early:  # it may have gone far down one valley while it finished with another
        late = state.u - run.path[np.argmax(run.values > state.value - 0.01)]
        far = state.coordinates.is_log_scale & (abs(late) > _FAR)
        total = np.where(total == 0, np.where(far, np.sign(late), run.heading), total)
    # A coordinate at its bound counts, however little was gained on the way.
    rest = at_bound(state, state.curvature) & (total == 0) & (abs(state.gradient) > 1e-9)
    return total + rest * np.sign(state.gradient)


def _flat_part(matrix: Matrix, scale: np.ndarray, v: np.ndarray) -> np.ndarray:
    """Project onto the directions in which the matrix is flat, all in units of `scale`."""
    units = sparse.diags_array(scale)
    solve, _ = damped_solver(plus_diagonal(units @ matrix @ units, np.full(len(v), _FLAT)))
    for _ in range(3):
        v = _FLAT * solve(v)
    return v


def _away(state: State, travel: np.ndarray) -> np.ndarray | None:
    """Return the part of `travel` along which the objective rose, and then became flat."""
    is_log_scale, scale = state.coordinates.is_log_scale, abs(travel)
    v = _flat_part(free_curvature(state), scale, np.sign(travel))
    if not abs(v).max() > _PART:
        return None
    behind = state.at(state.u - scale * v)
    if not -np.inf < trial_value(behind) < state.value - 1e-4:
        return None
    v -= _flat_part(behind.metric, scale, v)
    whole = scale * v
    collapsed = whole**2 * abs(behind.metric.diagonal()) > 100 * abs(
        whole @ free_curvature(state) @ whole
    )
    kept = collapsed & (abs(v) > _PART)
    if not kept.any():
        return None
    whole /= max(2, abs(whole[is_log_scale]).max(initial=0) / (LOG_STEP / 2))
    level = state.value - max(1e-3, 3 * state.objective.negligible)
    return whole * kept if trial_value(state.at(state.u + whole)) > level else None


def _elements(state: State, away: np.ndarray) -> tuple[np.ndarray, ...]:
    """Follow the elements along the direction: their steps shrink towards a boundary."""
    c = state.coordinates
    before, now, after = (c.elements(state.u + t * away) for t in (-1, 0, 1))
    moved = abs(state.jacobian) @ abs(away) > 0
    diverges = (abs(after - now) > 0.99 * abs(now - before)) & (abs(after - now) > 1e-6 * abs(now))
    boundary, vanishes = moved & ~diverges, abs(after) < 0.9 * abs(now)
    pairs = zip(c.layouts, c.chart.layouts, blocks(c.layouts).values(), strict=True)
    for (own, free, block), mine in zip(pairs, blocks(c.chart.layouts).values(), strict=True):
        # Above two equal elements of an ordered vector, the elements only move along.
        if free.size == own.size and away[mine].any():
            boundary[block] &= away[mine] != 0
        # The other weights of a simplex only take up what the vanishing ones leave.
        if free.size < own.size and vanishes[block].any():
            boundary[block] &= vanishes[block]
    sign = np.sign(after - now).astype(int) * diverges
    second = after - 2 * now + before  # Aitken's Δ² extrapolates to the limit
    aitken = now - (after - now) * (now - before) / np.where(second, second, np.inf)
    limits = np.where(boundary, aitken * (abs(aitken) > 0.01 * abs(now)) + 0.0, now)
    return boundary, sign, np.where(diverges, np.copysign(np.inf, sign), limits)
