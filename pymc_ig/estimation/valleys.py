"""Follow a curved valley to its edge, as in a (x − b) with a → 0 and b → ∞.

Newton's steps crawl there, because one coordinate is a logarithm and the other is not.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pymc_ig.estimation.line_search import direction
from pymc_ig.estimation.objective import Objective, State

_STEPS = 6  # over which a crawl is judged
_CLEAR = 0.3  # a squared distance from 0, in standard errors given the rest
_LONG = 0.15  # a step on a log scale
_COSTLY = 50  # times the usual width
_WORTHWHILE = 1e-3  # the least gain for which costly steps go on towards an edge


def eased(state: State, path: Sequence[np.ndarray], values: np.ndarray) -> Objective | None:
    """Return an objective on which the search reaches its edge sooner, if there is need."""
    objective, m = state.objective, state.objective.marginal
    if (running := _running_off(path, values) & ~state.coordinates.bent).any():
        running &= state.u**2 * abs(state.curvature.diagonal()) > _CLEAR
    if running.any():
        # The scale is where each set out from, so that the whole way is nearly straight.
        sizes = abs(np.array(path))
        early = sizes[(sizes > 0).argmax(axis=0), np.arange(len(state.u))]
        stretched = state.coordinates.stretched(running * np.minimum(early, sizes[-1] / 10))
        return replace(objective, stretched=stretched)
    # Towards an edge, the latents' density may sharpen into a step, which takes ever more nodes.
    if m and objective.negligible < _WORTHWHILE and state.conditional.width > _COSTLY * m.width:
        return replace(objective, negligible=_WORTHWHILE)
    return None


def way_out(state: State) -> np.ndarray | None:
    """Return the long part of a Newton step, if all that it would gain is negligible."""
    way = direction(state, state.curvature)
    size = abs(way.step) * state.coordinates.bent
    # A step of middling length may end at an optimum. Another step or two will tell.
    doubt = 10 if ((size > _LONG / 5) & (size <= _LONG)).any() else 1
    if way.gain * doubt < state.objective.negligible and size.max() > _LONG:
        return way.step * (size > _LONG)
    return None


def _running_off(path: Sequence[np.ndarray], values: np.ndarray) -> np.ndarray:
    """Mark the coordinates that grow steadily, while the gains are small and hardly fall."""
    if len(path) <= _STEPS:
        return np.zeros(len(path[0]), bool)
    early, late = np.diff(values[-_STEPS - 1 :: _STEPS // 2])
    sizes = np.array(path[-_STEPS - 1 :]) * np.sign(path[-1])
    steady = (sizes[0] > 0) & (np.diff(sizes, axis=0) > 0).all(axis=0)
    # Along a straight valley, as under separation, three steps leave e⁻³ of the gain.
    return steady & (sizes[-1] > 1.2 * sizes[0]) & (0.15 * early < late < 1)
