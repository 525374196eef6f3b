"""Rules that choose the next point, and the loop that follows one until it converges."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from pymc_ig.fitting.objective import Completed, State
from pymc_ig.fitting.steps import Direction, direction, height, rounding, search, solver, structured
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


def newton(state: State, definite: bool = True) -> Move:
    """Step by the observed information; with `definite`, only if that is positive definite."""
    way = direction(state, state.curvature)
    return search(state, way)[0] if way.definite or not definite else None, "newton", way.gain


class Natural(Rule):
    """Natural gradient. With the whole metric, Newton's steps finish what it does slowly."""

    def __init__(self, metric: Metric) -> None:
        self._metric, self._length, self._ridge = metric, 1.0, 0.0
        self._gains, self._finish = list[float](), False

    def refine(self) -> None:
        self._finish = self._metric == "fisher"

    def _matrix(self, state: State) -> Matrix:
        if self._metric == "fisher":
            return state.metric
        sizes = [layout.size for layout in state.coordinates.chart.layouts]
        blocks = np.repeat(np.arange(len(sizes)), sizes)
        return structured(
            state.metric, blocks if self._metric == "block" else np.arange(len(blocks))
        )

    def __call__(self, state: State) -> Move:
        if self._finish and (move := newton(state))[0] is not None:
            return move
        whole = self._metric == "fisher"
        if self._metric == "identity":
            way = Direction(state.gradient, float(state.gradient @ state.gradient), True)
        else:
            way = direction(state, self._matrix(state), self._ridge)
        new, length = search(state, way, self._length)
        if not whole:
            self._length = 2 * length or 1.0
            return new, "gradient" if self._metric == "identity" else "natural", way.gain
        self._ridge = min(max(10 * self._ridge, 1e-4), 1) if length < 0.2 else self._ridge / 100
        self._gains.append(way.gain)
        if len(self._gains) > 2 and way.gain > 0.05 * self._gains[-2]:
            self._finish |= way.gain < len(state.u) or len(self._gains) > 15
        return (new, "natural", way.gain) if new is not None else newton(state, definite=False)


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
                if not louis.definite and (new := self._project(state)[0]):
                    if height(new) > leap.value:
                        return new, "em", louis.gain
                return leap, "louis", louis.gain
        new, gain = self._project(state)
        if new is not None and height(new) >= state.value - rounding(state):
            return new, "em", gain
        # Only an approximate conditional, or rounding, lets the likelihood fall.
        return newton(state, definite=False)[0], "louis", gain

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
    path: list[np.ndarray] = field(default_factory=list)
    rows: list[tuple[str, float, float]] = field(default_factory=list)

    def add(self, state: State, step: str) -> None:
        self.state = state
        self.path.append(state.u)
        self.rows.append((step, state.log_likelihood, state.log_prior))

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
    run = first = _follow(state, rule(), limits)
    for negligible in (1e-4, 1e-3, 1e-2):
        travel = (run.state.u - state.u)[state.coordinates.bent]
        if run.outcome != "stalled" or state.objective.sampled or not (abs(travel) > 3).any():
            break
        run = _follow(
            State(replace(state.objective, negligible=negligible), state.u), rule(), limits
        )
    return run if run.outcome == "converged" else first


def _follow(state: State, rule: Rule, limits: Limits) -> Run:
    run, target = Run(state), limits.tolerance**2
    run.add(state, "start")
    if state.objective.sampled:
        return _climb_sampled(run, limits)
    threshold = target
    while len(run.rows) <= limits.iterations:
        new, kind, gain = rule(run.state)
        limits.advance(1)
        if new is not None:
            run.add(new, kind)
            if abs(new.u[new.coordinates.bent]).max(initial=0) > _FARTHEST:
                run.outcome = "unbounded"
                break
            if gain >= threshold:
                continue
        left = direction(run.state, run.state.curvature).gain
        if new is not None and left >= target and not _stagnant(run):
            threshold = min(gain, threshold) * max(target / left, 1e-3)
            rule.refine()
        elif (inside := _back_inside(run)) is not None:
            run.add(inside, "probe")
        else:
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
        if near and way.gain < 2 * (noise * solver(state.curvature)[0](noise)).sum() + 1e-3:
            run.outcome = "converged"
            break
        new = state.at(state.u + way.step) if near else m_projection(state, 3)[0]
        if new is None:
            run.outcome = "stalled"
            break
        run.add(new, "newton" if near else "em")
        limits.advance(1)
    return run
