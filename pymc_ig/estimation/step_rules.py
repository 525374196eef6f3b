"""Rules that choose the next point."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Literal

import numpy as np

from pymc_ig.estimation.line_search import (
    Direction,
    direction,
    height,
    rounding,
    search,
    structured,
)
from pymc_ig.estimation.objective import Completed, State
from pymc_ig.model.coordinates import Matrix

Metric = Literal["fisher", "block", "diagonal", "identity"]
Move = tuple[State | None, str, float]  # the next point, the kind of step, and the gain foreseen

_PLAIN_STEPS = 25  # of em, before Louis' steps are tried
_CRAWL = 20  # natural steps, after which Newton's compete with them


class Rule(ABC):
    """How to step. A rule may keep what it learns along one run."""

    @abstractmethod
    def __call__(self, state: State) -> Move: ...

    def refine(self) -> None:
        """Take note that the rule's own measure of the gain left is too hopeful."""
        return


class Structured(Rule):
    """Natural gradient with a part of the metric, or none. A step starts at twice the last."""

    def __init__(self, metric: Metric) -> None:
        self._metric, self._length = metric, 1.0

    def _direction(self, state: State) -> Direction:
        if self._metric == "identity":
            return Direction(state.gradient, float(state.gradient @ state.gradient), True)
        sizes = [layout.size for layout in state.coordinates.chart.layouts]
        sizes = sizes if self._metric == "block" else [1] * len(state.u)
        return direction(state, structured(state.metric, np.repeat(np.arange(len(sizes)), sizes)))

    def __call__(self, state: State) -> Move:
        way = self._direction(state)
        new, length = search(state, way, self._length)
        self._length = 2 * length or 1.0
        return new, "gradient" if self._metric == "identity" else "natural", way.gain


class Natural(Rule):
    """Natural gradient with the whole metric. Newton's steps finish what it does slowly."""

    def __init__(self) -> None:
        self._gains, self._values = list[float](), list[float]()
        self._ridge, self._finish = 0.0, False
        self._last: tuple[Matrix, str] | None = None

    def refine(self) -> None:
        self._finish, self._last = True, None

    def _is_stuck(self, state: State) -> bool:
        """Say whether ten steps have gained next to none of what they foresaw, as at a corner."""
        self._values.append(state.value)
        if len(self._values) <= 20:
            return False
        left = direction(state, state.curvature)
        return left.definite and state.value - self._values[-10] < 0.02 * left.gain

    def _directions(self, state: State) -> Iterator[tuple[Direction, Matrix, str]]:
        if self._last and (way := direction(state, self._last[0])).gain < 0.02 * self._gains[-1]:
            yield way, *self._last  # a matrix serves for as long as it is fast
        if self._finish and (way := direction(state, state.curvature)).definite:
            yield way, state.curvature, "newton"
        yield direction(state, state.metric, self._ridge), state.metric, "natural"
        yield direction(state, state.curvature), state.curvature, "newton"

    def __call__(self, state: State) -> Move:
        for way, matrix, kind in () if self._is_stuck(state) else self._directions(state):
            new, length = search(state, way)
            self._ridge = min(max(10 * self._ridge, 1e-4), 1) if length < 0.2 else self._ridge / 100
            if new is not None:
                gains, self._last = self._gains, (matrix, kind) if length == 1 else None
                if len(gains) > 1 and way.gain > 0.02 * gains[-1]:
                    self._finish |= way.gain < len(state.u) or len(gains) > 15
                gains.append(way.gain)
                if kind == "natural" and len(gains) > _CRAWL:
                    # Where the curvature is indefinite, natural steps may zigzag along a valley.
                    bold = direction(state, state.curvature)
                    if (leap := search(state, bold)[0]) is not None and leap.value > new.value:
                        self._last = None
                        return leap, "newton", bold.gain
                return new, kind, way.gain
        return None, "", 0.0


class Alternating(Rule):
    """em. With `exact` the m-projection is completed; otherwise it is one Newton step."""

    def __init__(self, exact: bool, accelerate: bool) -> None:
        self._exact, self._accelerate, self._done = exact, accelerate, 0

    def __call__(self, state: State) -> Move:
        self._done += 1
        if self._accelerate and self._done > _PLAIN_STEPS:
            # Off the top, the observed information is indefinite and may point anywhere.
            louis = direction(state, state.curvature)
            if (leap := search(state, louis)[0]) is not None:
                new = None if louis.definite else self._project(state)[0]
                if new and height(new) > leap.value:
                    return new, "em", louis.gain
                return leap, "louis", louis.gain
        new, gain = self._project(state)
        if new is not None and height(new) >= state.value - rounding(state):
            return new, "em", gain
        # Only an approximate conditional, or rounding, lets the likelihood fall.
        return search(state, direction(state, state.curvature))[0], "louis", gain

    def _project(self, state: State) -> tuple[State | None, float]:
        return m_step(state, 100 if self._exact else 1)


def m_step(state: State, steps: int) -> tuple[State | None, float]:
    """Raise Q by Newton's method. Return the new point, and the gain foreseen at the old one."""
    q, gains, matrix = Completed(state, state.u), list[float](), None
    for _ in range(steps):
        way = None if matrix is None else direction(q, matrix)
        if way is None or way.gain > 0.01 * gains[-1]:  # an old Hessian serves while it is fast
            way = direction(q, matrix := q.curvature)
        gains.append(way.gain)
        new = search(q, way)[0]
        if not isinstance(new, Completed):
            break
        q = new
        # Down a valley with no end, the steps would go on gaining next to nothing.
        crawls = len(gains) > 6 and 0.1 * gains[-4] < way.gain < 1e-3 * gains[0]
        if crawls or way.gain < 1e-9 * gains[0] + 1e-13:
            break
    return None if q.u is state.u else state.at(q.u), gains[0]
