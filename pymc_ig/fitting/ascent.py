"""Rules that choose the next point, and the loop that follows one until it converges."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal

import numpy as np

from pymc_ig.fitting.corners import MOST_COORDINATES, round_corners
from pymc_ig.fitting.objective import Completed, Objective, State
from pymc_ig.fitting.steps import (
    Direction,
    direction,
    faded,
    height,
    rounding,
    search,
    solver,
    structured,
)
from pymc_ig.fitting.valleys import eased, way_out
from pymc_ig.model.coordinates import Matrix

Metric = Literal["fisher", "block", "diagonal", "identity"]
Outcome = Literal["converged", "stalled", "exhausted", "unbounded"]
Move = tuple[State | None, str, float]  # the next point, the kind of step, and the gain foreseen

_PLAIN_STEPS = 25  # of em, before Louis' steps are tried
_FARTHEST = 150.0  # on a log scale
_ROUNDED = 1e-4  # a gain that rounding can hide close to an edge: a hundredth of an sd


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
        return m_projection(state, 100 if self._exact else 1)


def m_projection(state: State, steps: int) -> tuple[State | None, float]:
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
        if way.gain < 1e-9 * gains[0] + 1e-13:
            break
    return None if q.u is state.u else state.at(q.u), gains[0]


@dataclass
class Run:
    """The points that a rule has visited."""

    state: State
    outcome: Outcome = "exhausted"
    exact: bool = False  # whether it met the tolerance, and not only what rounding allows
    hurried: bool = False  # whether it stops on its way to an edge once little is left to gain
    heading: np.ndarray | float = 0.0  # where it was then going
    path: list[np.ndarray] = field(default_factory=list)
    rows: list[tuple[str, float, float]] = field(default_factory=list)

    def add(self, state: State, step: str) -> None:
        self.state = state
        self.path.append(state.u)
        self.rows.append((step, state.log_likelihood, state.log_prior))

    def hurry(self, objective: Objective) -> None:
        """Go on with an objective that differs only in its coordinates, or in what it neglects."""
        old, new, conditional = (
            self.state.coordinates,
            objective.coordinates,
            self.state.conditional,
        )
        self.path = [new.of_unconstrained(old.unconstrained(u)) for u in self.path]
        self.state, self.hurried = State(objective, self.path[-1], conditional), True

    @property
    def values(self) -> np.ndarray:
        return np.array([likelihood + prior for _, likelihood, prior in self.rows])


@dataclass(frozen=True)
class Limits:
    """When to stop, and whom to tell of each step."""

    iterations: int
    tolerance: float
    advance: Callable[[int], None] = lambda steps: None


def climb(state: State, rule: Callable[[], Rule], limits: Limits) -> Run:
    """Follow a rule until a Newton step would be shorter than the tolerance.

    Where rounding near an edge stalls it, go back and stop sooner on the way there.
    """
    run = Run(state)
    run.add(state, "start")
    if state.objective.sampled:
        return _climb_sampled(run, limits)
    first = run = _follow(run, rule(), limits)
    for negligible in (1e-4, 1e-3, 1e-2):
        if _is_blurred(run):
            run = _follow(_retreated(run, negligible), rule(), limits)
    run = run if run.outcome == "converged" else first
    cornered = (
        run.outcome == "stalled" and len(state.u) <= MOST_COORDINATES and not is_degenerate(run)
    )
    if cornered and round_corners(run.state, partial(run.add, step="bundle"), limits.iterations):
        run.outcome = "converged"
    return run


def _is_blurred(run: Run) -> bool:
    """Say whether a run stopped short, with a coordinate lost in rounding at an edge."""
    state = run.state
    if run.outcome not in ("converged", "stalled") or run.hurried or is_degenerate(run):
        return False
    moving = state.coordinates.bent & ~faded(state, state.curvature)
    if run.outcome == "stalled":
        return state.has_hessian and bool((abs(state.u - run.path[0])[moving] > 3).any())
    return bool((abs(state.curvature.diagonal()[moving]) < (1e-3 if run.exact else 0.1)).any())


def _retreated(run: Run, negligible: float) -> Run:
    """Return the run up to where clearly more than this was left to gain."""
    n = max(int((run.values < run.state.value - 10 * negligible).sum()), 1)
    state = State(replace(run.state.objective, negligible=negligible), run.path[n - 1])
    return Run(state, path=run.path[:n], rows=run.rows[:n])


def is_degenerate(run: Run) -> bool:
    """Say whether the objective rose without limit, until rounding or a guard stopped it."""
    state = run.state
    if run.outcome == "unbounded" or state.objective.sampled:
        return run.outcome == "unbounded"
    size = abs(state.curvature.diagonal())
    lost = size * (1e-14 * state.u) ** 2 > 1e-3
    return bool(lost[~state.coordinates.bent].any()) or not np.isfinite(size).all()


def _follow(run: Run, rule: Rule, limits: Limits) -> Run:
    caution = 1.0  # how far the rule's own measure of the gain left has proved too hopeful
    while len(run.rows) <= limits.iterations:
        new, kind, gain = rule(run.state)
        limits.advance(1)
        if new is not None:
            run.add(new, kind)
            if abs(new.u[new.coordinates.bent]).max(initial=0) > _FARTHEST:
                run.outcome = "unbounded"
                break
            if kind in ("newton", "louis") and (other := eased(new, run.path, run.values)):
                run.hurry(other)
                rule.refine()
        # A gain within the objective's rounding error is left, unless that error is large.
        target = max(limits.tolerance**2, min(rounding(run.state), 1e-6))
        if run.hurried and (heading := way_out(run.state)) is not None:
            run.outcome, run.heading = "converged", heading
            break
        if new is not None and gain * caution >= target:
            continue
        left = direction(run.state, run.state.curvature).gain
        if new is not None and left >= target and not _stagnant(run):
            caution = min(left / max(gain, 1e-300), 1e3 * caution)
            rule.refine()
        elif (inside := _back_inside(run)) is not None:
            run.add(inside, "probe")
        else:
            run.exact = left < target
            run.outcome = "converged" if left < max(target, _ROUNDED) else "stalled"
            break
    return run


def _stagnant(run: Run) -> bool:
    """Say whether the last ten steps have gained nothing that can be seen."""
    return len(run.rows) > 10 and sum(run.rows[-1][1:]) <= sum(run.rows[-11][1:])


def _back_inside(run: Run) -> State | None:
    """Return a higher point further from an edge: on a log scale, an edge is flat either way."""
    state = run.state
    (flat,) = np.nonzero(state.coordinates.bent & (abs(state.curvature.diagonal()) < 0.1))
    for i in flat[np.argsort(-abs(state.u[flat]))][:20]:
        moved = state.u[i] - np.array(run.path)[:, i]
        far = moved[abs(moved) > 1]
        for sign in [-np.sign(far[-1])] if len(far) else [1, -1]:
            for distance in (2, 4, 6, 9, 12, 16, 20, 25, 30):
                probe = state.at(state.u + sign * distance * (np.arange(len(state.u)) == i))
                gain = height(probe) - state.value
                if gain > 10 * _ROUNDED and np.isfinite(probe.gradient).all():
                    return probe
                if gain < -10 * _ROUNDED:
                    break
    return None


def gradient_noise(state: State) -> np.ndarray:
    """Return columns whose outer products add up to the Monte Carlo variance of the gradient."""
    jacobian = state.jacobian
    dense = jacobian if isinstance(jacobian, np.ndarray) else jacobian.toarray()
    return dense.T * state.conditional.score_mcse[0]


def _climb_sampled(run: Run, limits: Limits) -> Run:
    """Take steps of em, and Newton's near the top, until the gradient is within its error."""
    while len(run.rows) <= min(limits.iterations, 100):
        state = run.state
        way, noise = direction(state, state.curvature), gradient_noise(state)
        near = way.definite and way.gain < 10 * len(state.u)
        last = near and way.gain < 2 * (noise * solver(state.curvature)[0](noise)).sum() + 1e-2
        new = state.at(state.u + way.step) if near else m_projection(state, 3)[0]
        if new is None:
            run.outcome = "stalled"
            break
        run.add(new, "newton" if near else "em")
        limits.advance(1)
        if last:
            run.outcome = "converged"
            break
    return run
