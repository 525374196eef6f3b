"""The loop that follows a rule until it converges, or reaches an edge."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal

import numpy as np

from pymc_ig.core.progress import count_iteration
from pymc_ig.estimation.bundle import MOST_COORDINATES, round_corners
from pymc_ig.estimation.line_search import direction, faded, height, rounding, settled, solver
from pymc_ig.estimation.objective import Objective, State
from pymc_ig.estimation.step_rules import Rule, m_step
from pymc_ig.estimation.valleys import eased, way_out

Outcome = Literal["converged", "stalled", "exhausted", "unbounded"]

_FARTHEST = 150.0  # on a log scale
_ROUNDED = 1e-4  # a gain that rounding can hide close to an edge: a hundredth of an sd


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

    def add(self, state: State, step: str, valued: bool = True) -> None:
        self.state = state
        self.path.append(state.u)
        self.rows.append((step, state.log_likelihood if valued else np.nan, state.log_prior))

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
    """When to stop.

    Unless the likelihood and the errors are `reported`, no sample is spent on them.
    """

    iterations: int
    tolerance: float
    reported: bool = True


def climb(state: State, rule: Callable[[], Rule], limits: Limits) -> Run:
    """Follow a rule until a Newton step would be shorter than the tolerance.

    Where rounding near an edge stalls it, go back and stop sooner on the way there.
    """
    run = Run(state)
    run.add(state, "start", limits.reported or not state.objective.sampled)
    if state.objective.sampled:
        return climb_sampled(run, limits)
    first = run = _follow(run, rule(), limits)
    for negligible in (1e-4, 1e-3, 1e-2):
        if _is_blurred(run):
            run = _follow(_retreated(run, negligible), rule(), limits)
    run = run if run.outcome == "converged" else first
    far = (abs(run.state.u - state.u)[run.state.coordinates.bent] > 8).any()
    if far and run.outcome in ("converged", "stalled") and _is_noise(run.state):
        return replace(run, outcome="stalled")
    cornered = (
        run.outcome == "stalled" and len(state.u) <= MOST_COORDINATES and not is_degenerate(run)
    )
    if cornered and round_corners(run.state, partial(run.add, step="bundle"), limits.iterations):
        run.outcome = "converged"
    return run


def _is_noise(state: State) -> bool:
    """Say whether rounding has made the objective jagged, so that any point looks like a top."""
    nudges = np.outer([1e-12, -1e-12, 1e-10, -1e-10], state.u * state.coordinates.bent)
    changes = np.array([height(state.at(state.u + nudge)) - state.value for nudge in nudges])
    return bool((abs(changes[np.isfinite(changes)]) > 0.02).any())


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
        count_iteration()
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
        if new is not None and gain * caution >= target and not _stagnant(run):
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
    return (dense * np.logical_not(state.objective.held)).T * state.conditional.score_mcse[0]


def climb_sampled(run: Run, limits: Limits) -> Run:
    """Take steps of em, and Newton's near the top, until the gradient is within its error."""
    while len(run.rows) <= min(limits.iterations, 100):
        state = run.state
        way, noise = direction(state, state.curvature), gradient_noise(state)
        near = way.definite and way.gain < 10 * len(state.u)
        last = near and way.gain < 2 * (noise * solver(settled(state))[0](noise)).sum() + 1e-2
        new = state.at(state.u + way.step) if near else m_step(state, 3)[0]
        if new is None:
            run.outcome = "stalled"
            break
        run.add(new, "newton" if near else "em", limits.reported)
        count_iteration()
        if last:
            run.outcome = "converged"
            break
    return run
