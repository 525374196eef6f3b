"""Tell an optimum on a boundary or at infinity from one inside.

Both kinds lie at infinity in u, along a direction in which the objective has become flat. A ridge
is flat too, but it was flat all along.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from pymc_ig.core.layout import blocks
from pymc_ig.estimation.line_search import STRIDE, faded, height, settled, solver
from pymc_ig.estimation.objective import State, plus_diagonal
from pymc_ig.estimation.search import Run
from pymc_ig.model.coordinates import Matrix

_FLAT = 2e-3  # curvature along the whole distance travelled
_FAR = 3.0  # on a log scale, for a gain of 0.01
_PART = 0.02  # of a coordinate's travel


@dataclass(frozen=True)
class Boundaries:
    """The direction `away` in u, and for each element whether it ends on a boundary or at ±∞."""

    away: np.ndarray
    boundary: np.ndarray
    infinite: np.ndarray  # −1, 0 or 1
    limits: np.ndarray  # of all elements


def find_edges(run: Run, initial: np.ndarray) -> Boundaries | None:
    """Return where a converged run was still heading, if anywhere."""
    state = run.state
    total = _travelled(run, initial) if not state.objective.sampled else 0 * state.u + run.heading
    return Boundaries(total, *_elements(state, total)) if total.any() else None


def _travelled(run: Run, initial: np.ndarray) -> np.ndarray:
    state = run.state
    initial = state.coordinates.of_unconstrained(initial)
    (lower,) = np.nonzero(run.values < state.value - 0.5)
    # Edges are reached at different times, and a start on one leaves no path to go by.
    inward = state.u - 12 * np.sign(state.u) * state.coordinates.bent
    total = np.zeros_like(state.u)
    for origin in (*(run.path[i] for i in lower[-1:]), run.path[0], initial, inward):
        if (away := _away(state, (state.u - origin) * (total == 0))) is not None:
            total += away
    if run.hurried:  # it may have gone far down one valley while it finished with another
        late = state.u - run.path[np.argmax(run.values > state.value - 0.01)]
        far = state.coordinates.bent & (abs(late) > _FAR)
        total = np.where(total == 0, np.where(far, np.sign(late), run.heading), total)
    # What has faded is at its edge, however little was gained on the way.
    rest = faded(state, state.curvature) & (total == 0) & (abs(state.gradient) > 1e-9)
    return total + rest * np.sign(state.gradient)


def _flat_part(matrix: Matrix, scale: np.ndarray, v: np.ndarray) -> np.ndarray:
    """Project onto the directions in which the matrix is flat, all in units of `scale`."""
    units = sparse.diags_array(scale)
    solve, _ = solver(plus_diagonal(units @ matrix @ units, np.full(len(v), _FLAT)))
    for _ in range(3):
        v = _FLAT * solve(v)
    return v


def _away(state: State, travel: np.ndarray) -> np.ndarray | None:
    """Return the part of `travel` along which the objective rose, and then became flat."""
    bent, scale = state.coordinates.bent, abs(travel)
    v = _flat_part(settled(state), scale, np.sign(travel))
    if not abs(v).max() > _PART:
        return None
    behind = state.at(state.u - scale * v)
    if not -np.inf < height(behind) < state.value - 1e-4:
        return None
    v -= _flat_part(behind.metric, scale, v)
    whole = scale * v
    collapsed = whole**2 * abs(behind.metric.diagonal()) > 100 * abs(whole @ settled(state) @ whole)
    if not (kept := collapsed & (abs(v) > _PART)).any():
        return None
    whole /= max(2, abs(whole[bent]).max(initial=0) / (STRIDE / 2))
    level = state.value - max(1e-3, 3 * state.objective.negligible)
    return whole * kept if height(state.at(state.u + whole)) > level else None


def _elements(state: State, away: np.ndarray) -> tuple[np.ndarray, ...]:
    """Follow the elements along the direction: their steps shrink towards a boundary."""
    c = state.coordinates
    before, now, after = (c.elements(state.u + t * away) for t in (-1, 0, 1))
    moved = abs(state.jacobian) @ abs(away) > 0
    diverges = (abs(after - now) > 0.99 * abs(now - before)) & (abs(after - now) > 1e-6 * abs(now))
    boundary, vanishes = moved & ~diverges, abs(after) < 0.9 * abs(now)
    pairs = zip(c.layouts, c.chart.layouts, blocks(c.layouts).values(), strict=True)
    for (own, free, block), mine in zip(pairs, blocks(c.chart.layouts).values(), strict=True):
        # Above a tie in an ordered vector, the elements only move along.
        if free.size == own.size and away[mine].any():
            boundary[block] &= away[mine] != 0
        # The other weights of a simplex only take up what the vanishing ones leave.
        if free.size < own.size and vanishes[block].any():
            boundary[block] &= vanishes[block]
    sign, bend = np.sign(after - now).astype(int) * diverges, after - 2 * now + before
    aitken = now - (after - now) * (now - before) / np.where(bend, bend, np.inf)
    limits = np.where(boundary, aitken * (abs(aitken) > 0.01 * abs(now)) + 0.0, now)
    return boundary, sign, np.where(diverges, np.copysign(np.inf, sign), limits)
