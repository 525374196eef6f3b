"""The rules that choose the next point: natural gradient, its cheaper forms, and em's M-step."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Literal

import numpy as np

from pymc_ig.estimation.objective import Completed, State
from pymc_ig.estimation.steps import Direction, direction, line_search, rounding, trial_value
from pymc_ig.numerics.integration.gaussian import within
from pymc_ig.numerics.linalg.arrays import Matrix

Metric = Literal["fisher", "block", "diagonal", "identity"]
StepKind = Literal["start", "gradient", "natural", "newton", "em", "louis", "probe", "bundle"]
Move = tuple[
    State | None, StepKind, float
]  # the next point, the kind of step, and the gain foreseen

_PLAIN_STEPS = 25  # of em, before Louis' steps are tried
_NATURAL_STEPS = 20  # after which Newton's compete with them


class Rule(ABC):
    """How to step. A rule may keep what it learns along one run."""

    @abstractmethod
    def __call__(self, state: State) -> Move: ...

    def refine(self) -> None:
        """Take note that the rule's own measure of the gain left is too hopeful."""
        return


class Structured(Rule):
    """Gradient ascent in a block-diagonal, diagonal or identity metric.

    Each line search starts at twice the last step's length.
    """

    def __init__(self, metric: Metric) -> None:
        self._metric, self._length = metric, 1.0

    def _direction(self, state: State) -> Direction:
        if self._metric == "identity":
            return Direction(state.gradient, float(state.gradient @ state.gradient), True)
        sizes = [layout.size for layout in state.coordinates.chart.layouts]
        sizes = sizes if self._metric == "block" else [1] * len(state.u)
        blocks = np.repeat(np.arange(len(sizes)), sizes)
        return direction(state, within(state.metric, blocks))

    def __call__(self, state: State) -> Move:
        ascent = self._direction(state)
        new, length = line_search(state, ascent, self._length)
        self._length = 2 * length or 1.0
        return new, "gradient" if self._metric == "identity" else "natural", ascent.gain


class Natural(Rule):
    """Natural gradient with the whole metric. Newton's steps finish what it does slowly."""

    def __init__(self) -> None:
        self._gains, self._values = list[float](), list[float]()
        self._ridge, self._finish = 0.0, False
        self._last: tuple[Matrix, StepKind] | None = None

    def refine(self) -> None:
        self._finish, self._last = True, None

    def _is_stuck(self, state: State) -> bool:
        """Say whether ten steps have gained next to none of what they foresaw, as at a kink."""
        self._values.append(state.value)
        if len(self._values) <= 20:
            return False
        left = direction(state, state.curvature)
        return left.definite and state.value - self._values[-10] < 0.02 * left.gain

    def _directions(self, state: State) -> Iterator[tuple[Direction, Matrix, StepKind]]:
        """Yield the directions to try in turn, each with its matrix and its kind."""
        if self._last:
            reused = direction(state, self._last[0])
            if reused.gain < 0.02 * self._gains[-1]:  # a matrix serves for as long as it is fast
                yield reused, *self._last
        if self._finish:
            newton = direction(state, state.curvature)
            if newton.definite:
                yield newton, state.curvature, "newton"
        yield direction(state, state.metric, self._ridge), state.metric, "natural"
        yield direction(state, state.curvature), state.curvature, "newton"

    def __call__(self, state: State) -> Move:
        if self._is_stuck(state):
            return None, "natural", 0.0
        for ascent, matrix, kind in self._directions(state):
            new, length = line_search(state, ascent)
            # Levenberg-Marquardt: more damping after a short step, less after a long one.
            self._ridge = min(max(10 * self._ridge, 1e-4), 1) if length < 0.2 else self._ridge / 100
            if new is None:
                continue
            self._last = (matrix, kind) if length == 1 else None
            gains = self._gains
            if len(gains) > 1 and ascent.gain > 0.02 * gains[-1]:  # convergence is only linear
                self._finish |= ascent.gain < len(state.u) or len(gains) > 15
            gains.append(ascent.gain)
            if kind == "natural" and len(gains) > _NATURAL_STEPS:
                # Where the curvature is indefinite, natural steps may zigzag along a valley.
                newton = direction(state, state.curvature)
                other, _ = line_search(state, newton)
                if other is not None and other.value > new.value:
                    self._last = None
                    return other, "newton", newton.gain
            return new, kind, ascent.gain
        return None, "natural", 0.0


class Alternating(Rule):
    """EM, with Louis' acceleration. Unless `exact`, the M-step is one Newton step."""

    def __init__(self, exact: bool, accelerate: bool) -> None:
        self._exact, self._accelerate, self._done = exact, accelerate, 0

    def __call__(self, state: State) -> Move:
        self._done += 1
        if self._accelerate and self._done > _PLAIN_STEPS:
            # Off the top, the observed information is indefinite and may point anywhere.
            louis = direction(state, state.curvature)
            accelerated, _ = line_search(state, louis)
            if accelerated is not None:
                new = None if louis.definite else self._project(state)[0]
                if new and trial_value(new) > accelerated.value:
                    return new, "em", louis.gain
                return accelerated, "louis", louis.gain
        new, gain = self._project(state)
        if new is not None and trial_value(new) >= state.value - rounding(state):
            return new, "em", gain
        # Only an approximate conditional, or rounding, lets the likelihood fall.
        return line_search(state, direction(state, state.curvature))[0], "louis", gain

    def _project(self, state: State) -> tuple[State | None, float]:
        return m_step(state, 100 if self._exact else 1)


def m_step(state: State, steps: int) -> tuple[State | None, float]:
    """Raise Q by Newton's method. Return the new point, and the gain foreseen at the old one."""
    q, gains, matrix = Completed(state, state.u), list[float](), None
    for _ in range(steps):
        ascent = None if matrix is None else direction(q, matrix)
        if (
            ascent is None or ascent.gain > 0.01 * gains[-1]
        ):  # an old Hessian serves while it is fast
            matrix = q.curvature
            ascent = direction(q, matrix)
        gains.append(ascent.gain)
        new = line_search(q, ascent)[0]
        if not isinstance(new, Completed):
            break
        q = new
        # Down a valley with no end, the steps would go on gaining next to nothing.
        crawls = len(gains) > 6 and 0.1 * gains[-4] < ascent.gain < 1e-3 * gains[0]
        if crawls or ascent.gain < 1e-9 * gains[0] + 1e-13:
            break
    return None if q.u is state.u else state.at(q.u), gains[0]
