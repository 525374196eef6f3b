"""Follow a curved valley to its edge, as in a (x − b) with a → 0 and b → ∞.

Newton's steps crawl there, because one coordinate is a logarithm and the other is not.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pymc_ig.estimation.objective import Objective, State
from pymc_ig.estimation.steps import direction

_STEPS = 6  # over which slow progress is judged
_FAR_FROM_ZERO = 0.3  # a squared distance from 0, in standard errors given the rest
_LONG = 0.15  # on a log scale: steps stay this long towards a bound, and shrink at an optimum
_COSTLY = 50  # times the usual width
_WORTHWHILE = 1e-3  # the least gain for which costly steps go on towards an edge


def valley_objective(
    state: State, path: Sequence[np.ndarray], values: np.ndarray
) -> Objective | None:
    """Return an objective on which the search reaches its edge sooner, if there is need."""
    objective, m = state.objective, state.objective.marginal
    running = _running_off(path, values) & ~state.coordinates.is_log_scale
    if running.any():
        running &= state.u**2 * abs(state.curvature.diagonal()) > _FAR_FROM_ZERO
    if running.any():
        # The scale is where each set out from, so that the whole way is nearly straight.
        sizes = abs(np.array(path))
        early = sizes[(sizes > 0).argmax(axis=0), np.arange(len(state.u))]
        logarithmic = state.coordinates.with_sinh(running * np.minimum(early, sizes[-1] / 10))
        return replace(objective, own_coordinates=logarithmic)
    # Towards an edge, the latents' density may sharpen into a step, which takes ever more nodes.
    if m and objective.negligible < _WORTHWHILE and state.conditional.width > _COSTLY * m.width:
        return replace(objective, negligible=_WORTHWHILE)
    return None


def heading_to_bound(state: State) -> np.ndarray | None:
    """Return the long part of a Newton step, if all that it would gain is negligible."""
    ascent = direction(state, state.curvature)
    size = abs(ascent.step) * state.coordinates.is_log_scale
    # A step of middling length may end at an optimum. Another step or two will tell.
    doubt = 10 if ((size > _LONG / 5) & (size <= _LONG)).any() else 1
    if ascent.gain * doubt < state.objective.negligible and size.max() > _LONG:
        return ascent.step * (size > _LONG)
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
