"""Single steps uphill: a damped solve for the direction, and a line search along it."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from scipy import sparse

from pymc_ig.core.errors import NotDefinedError
from pymc_ig.estimation.objective import State, plus_diagonal, without
from pymc_ig.model.coordinates import Matrix
from pymc_ig.numerics.linalg import factorise

STRIDE = 2.0  # on a log scale, a longer step can land where the gradient has vanished
_RIDGES = (0, 1e-14, 1e-12, 1e-10, 1e-8, 1e-6, 1e-4, 1e-3, 1e-2, 0.1, 0.3, 1, 3, 10, 100, 1e4)
_DEFINITE = 1e-6  # the greatest ridge that only makes up for rounding


class Direction(NamedTuple):
    """A step, and its `gain`: its product with the gradient, or its squared length in sds."""

    step: np.ndarray
    gain: float
    definite: bool


def rounding(state: State) -> float:
    """Return the least change in the objective that can be seen."""
    return 1e-13 * (10 + abs(state.value))


def solver(matrix: Matrix, ridge: float = 0.0) -> tuple[Callable, float]:
    """Return a solver for the matrix with its diagonal raised enough, and by what share."""
    size = abs(matrix.diagonal())
    extra = size - matrix.diagonal() + (size == 0)
    # A direction that curves upward needs more than rounding's share.
    least = 1e-4 if (extra > 0)[size > 0].any() else 0
    matrix = (matrix + matrix.T) / 2
    for more in _RIDGES:
        with suppress(np.linalg.LinAlgError):
            factor = factorise(plus_diagonal(matrix, extra + (ridge + more) * size))
            return factor.solve, max(more, least)
    scale = np.where(np.isfinite(size) & (size > 0), size, 1)
    return (lambda b: (b.T / scale).T), np.inf


def faded(state: State, matrix: Matrix) -> np.ndarray:
    """Mark the coordinates that have gone as far towards an edge as makes any difference."""
    slope = abs(state.gradient)
    flat = (slope < state.objective.negligible) & (abs(matrix.diagonal()) < 10 * slope + 1e-7)
    return (state.coordinates.bent & flat) | state.objective.held


def direction(state: State, matrix: Matrix, ridge: float = 0.0) -> Direction:
    """Solve for a step, with those on a log scale damped to `STRIDE` (Coleman and Li 1996).

    The damping is in proportion to the gradient, so it vanishes at an inner optimum.
    """
    bent, still = state.coordinates.bent, faded(state, matrix)
    gradient = np.where(still, 0, state.gradient)
    damping = bent * abs(gradient) / STRIDE + still
    solve, raised = solver(plus_diagonal(without(matrix, still), damping), ridge)
    step = solve(gradient)
    return Direction(step, float(step @ gradient), raised <= _DEFINITE)


def structured(matrix: Matrix, blocks: np.ndarray) -> Matrix:
    """Keep the entries whose row and column have the same number in `blocks`."""
    if isinstance(matrix, np.ndarray):
        return matrix * (blocks[:, None] == blocks)
    kept = matrix.tocoo(copy=True)
    kept.data *= blocks[kept.row] == blocks[kept.col]
    return sparse.csr_array(kept)


def settled(state: State) -> Matrix:
    """Return the curvature, as it will be once the faded coordinates have reached their edges."""
    return without(state.curvature, faded(state, state.curvature))


def height(state: State) -> float:
    """Return the objective at a trial point, or −inf if the latents' method fails there."""
    try:
        return state.value
    except (NotDefinedError, np.linalg.LinAlgError):
        return -np.inf


def search(state: State, way: Direction, length: float = 1.0) -> tuple[State | None, float]:
    """Return a point along the step that gains enough (Armijo), if any, and the step's length."""
    if not 0 < way.gain < np.inf:
        return None, 0.0
    longest = 1.5 * STRIDE / max(abs(way.step[state.coordinates.bent]).max(initial=0), 1e-300)
    length, noise = min(length, longest), rounding(state)
    for attempt in range(60):
        new, expected = state.at(state.u + length * way.step), length * way.gain
        gain = height(new) - state.value
        # A first step that promises less than rounding cannot be judged, and is trusted.
        enough = -noise if expected < 100 * noise and not attempt else 0.05 * expected
        if gain >= enough:
            if gain > 0.6 * expected > 1 and 2 * length <= longest and not attempt:
                further = state.at(state.u + 2 * length * way.step)
                if height(further) > new.value and np.isfinite(further.gradient).all():
                    return further, 2 * length
            if np.isfinite(new.gradient).all():
                return new, length
        if expected < noise:
            break
        top = expected / (2 * (expected - gain)) if gain < expected else 0.5
        length *= min(max(top, 0.1 if attempt < 10 else 1e-3), 0.5)
    return None, 0.0
