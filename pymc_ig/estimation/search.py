"""The optimiser's main loop: follow a step rule until it converges, or reaches a bound."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from pymc_ig.core.progress import count_iteration
from pymc_ig.estimation.objective import Objective, State
from pymc_ig.estimation.step_rules import Rule, StepKind, m_step
from pymc_ig.estimation.steps import (
    LOG_STEP,
    at_bound,
    direction,
    free_curvature,
    is_usable,
    rounding,
    trial_value,
)
from pymc_ig.estimation.valleys import heading_to_bound, valley_objective
from pymc_ig.numerics.linalg.arrays import dense
from pymc_ig.numerics.optimize.bundle import proximal_bundle
from pymc_ig.numerics.optimize.damping import damped_solver

Outcome = Literal["converged", "stalled", "exhausted", "unbounded"]

_FARTHEST = 150.0  # on a log scale; the fourth power of e¹⁵⁰ is near overflow
_MOST_IN_BUNDLE = 200  # coordinates; the bundle method needs about a gradient for each
_ROUNDED = 1e-4  # a gain that rounding can hide close to an edge: a hundredth of an sd


class Iteration(NamedTuple):
    """A row of the trace. The log likelihood is NaN where no sample was spent on it."""

    step: StepKind
    log_likelihood: float
    log_prior: float

    @property
    def value(self) -> float:
        return self.log_likelihood + self.log_prior


@dataclass
class Run:
    """One search from one start: the points visited, the last state, and how it ended."""

    state: State
    outcome: Outcome = "exhausted"
    exact: bool = False  # whether it met the tolerance, and not only what rounding allows
    stops_early: bool = False  # whether it stops on its way to an edge once little is left to gain
    heading: np.ndarray | float = 0.0  # where it was then going
    path: list[np.ndarray] = field(default_factory=list)
    rows: list[Iteration] = field(default_factory=list)

    def add(self, state: State, step: StepKind, valued: bool = True) -> None:
        self.state = state
        self.path.append(state.u)
        log_likelihood = state.log_likelihood if valued else np.nan
        self.rows.append(Iteration(step, log_likelihood, state.log_prior))

    def switch_to(self, objective: Objective) -> None:
        """Go on with an objective that differs only in its coordinates, or in what it neglects."""
        old, new = self.state.coordinates, objective.coordinates
        self.path = [new.of_unconstrained(old.unconstrained(u)) for u in self.path]
        self.state = State(objective, self.path[-1], self.state.conditional)
        self.stops_early = True

    @property
    def values(self) -> np.ndarray:
        return np.array([row.value for row in self.rows])


@dataclass(frozen=True)
class SearchLimits:
    """When a search stops: after so many iterations, or within `tolerance` standard errors.

    Unless the likelihood and the errors are `reported`, no sample is spent on them.
    """

    iterations: int
    tolerance: float
    reported: bool = True


def climb(state: State, rule: Callable[[], Rule], limits: SearchLimits) -> Run:
    """Follow a rule until a Newton step would be shorter than the tolerance.

    Where rounding near an edge stalls it, go back and stop sooner on the way there.
    """
    run = Run(state)
    run.add(state, "start", limits.reported or not state.objective.sampled)
    if state.objective.sampled:
        return climb_sampled(run, limits)
    first = run = _follow(run, rule(), limits)
    for negligible in (1e-4, 1e-3, 1e-2):
        if _is_lost_in_rounding(run):
            run = _follow(_retreated(run, negligible), rule(), limits)
    run = run if run.outcome == "converged" else first
    far = (abs(run.state.u - state.u)[run.state.coordinates.is_log_scale] > 8).any()
    if far and run.outcome in ("converged", "stalled") and _is_noise(run.state):
        return replace(run, outcome="stalled")
    if run.outcome == "stalled" and len(state.u) <= _MOST_IN_BUNDLE and not is_degenerate(run):
        _finish_among_kinks(run, limits)
    return run


def _finish_among_kinks(run: Run, limits: SearchLimits) -> None:
    """Continue a stalled run by the bundle method, as a Laplace density needs."""

    def move(state: State, step: np.ndarray) -> State | None:
        on_log_scale = abs(step[state.coordinates.is_log_scale]).max(initial=0)
        new = state.at(state.u + step / max(1, on_log_scale / LOG_STEP))
        return new if is_usable(new) else None

    converged = proximal_bundle(
        move, partial(run.add, step="bundle"), run.state, run.state.metric, limits.iterations
    )
    if converged:
        run.outcome = "converged"


def _is_noise(state: State) -> bool:
    """Say whether rounding has made the objective jagged, so that any point looks like a top."""
    nudges = np.outer([1e-12, -1e-12, 1e-10, -1e-10], state.u * state.coordinates.is_log_scale)
    changes = np.array([trial_value(state.at(state.u + nudge)) - state.value for nudge in nudges])
    return bool((abs(changes[np.isfinite(changes)]) > 0.02).any())


def _is_lost_in_rounding(run: Run) -> bool:
    """Say whether a run stopped short, with a coordinate lost in rounding at an edge."""
    state = run.state
    if run.outcome not in ("converged", "stalled") or run.stops_early or is_degenerate(run):
        return False
    moving = state.coordinates.is_log_scale & ~at_bound(state, state.curvature)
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
    return bool(lost[~state.coordinates.is_log_scale].any()) or not np.isfinite(size).all()


def _follow(run: Run, rule: Rule, limits: SearchLimits) -> Run:
    """Take the rule's steps. When it foresees no gain, let a Newton step confirm that."""
    caution = 1.0  # how far the rule's own measure of the gain left has proved too hopeful
    while len(run.rows) <= limits.iterations:
        new, kind, gain = rule(run.state)
        count_iteration()
        if new is not None:
            run.add(new, kind)
            if abs(new.u[new.coordinates.is_log_scale]).max(initial=0) > _FARTHEST:
                run.outcome = "unbounded"
                break
            if kind in ("newton", "louis"):
                other = valley_objective(new, run.path, run.values)
                if other is not None:
                    run.switch_to(other)
                    rule.refine()
        # A gain within the objective's rounding error is left, unless that error is large.
        target = max(limits.tolerance**2, min(rounding(run.state), 1e-6))
        heading = heading_to_bound(run.state) if run.stops_early else None
        if heading is not None:
            run.outcome, run.heading = "converged", heading
            break
        if new is not None and gain * caution >= target and not _stagnant(run):
            continue
        left = direction(run.state, run.state.curvature).gain
        if new is not None and left >= target and not _stagnant(run):
            caution = min(left / max(gain, 1e-300), 1e3 * caution)
            rule.refine()
            continue
        inside = _back_inside(run)
        if inside is None:
            run.exact = left < target
            run.outcome = "converged" if left < max(target, _ROUNDED) else "stalled"
            break
        run.add(inside, "probe")
    return run


def _stagnant(run: Run) -> bool:
    """Say whether the last ten steps have gained nothing that can be seen."""
    return len(run.rows) > 10 and run.rows[-1].value <= run.rows[-11].value


def _back_inside(run: Run) -> State | None:
    """Return a higher point further from an edge: on a log scale, an edge is flat either way."""
    state = run.state
    (flat,) = np.nonzero(state.coordinates.is_log_scale & (abs(state.curvature.diagonal()) < 0.1))
    for i in flat[np.argsort(-abs(state.u[flat]))][:20]:
        moved = state.u[i] - np.array(run.path)[:, i]
        far = moved[abs(moved) > 1]
        signs = [-np.sign(far[-1])] if len(far) else [1, -1]  # back along the path, if it moved
        for sign in signs:
            for distance in (2, 4, 6, 9, 12, 16, 20, 25, 30):
                probe = state.at(state.u + sign * distance * (np.arange(len(state.u)) == i))
                gain = trial_value(probe) - state.value
                if gain > 10 * _ROUNDED and np.isfinite(probe.gradient).all():
                    return probe
                if gain < -10 * _ROUNDED:
                    break
    return None


def gradient_noise(state: State) -> np.ndarray:
    """Return columns whose outer products add up to the Monte Carlo variance of the gradient."""
    free = dense(state.jacobian) * np.logical_not(state.objective.fixed)
    return free.T * state.conditional.score_mcse[0]


def climb_sampled(run: Run, limits: SearchLimits) -> Run:
    """Take steps of em, and Newton's near the top, until the gradient is within its error."""
    while len(run.rows) <= min(limits.iterations, 100):
        state = run.state
        ascent, noise = direction(state, state.curvature), gradient_noise(state)
        near = ascent.definite and ascent.gain < 10 * len(state.u)
        last = (
            near
            and ascent.gain
            < 2 * (noise * damped_solver(free_curvature(state))[0](noise)).sum() + 1e-2
        )
        new = state.at(state.u + ascent.step) if near else m_step(state, 3)[0]
        if new is None:
            run.outcome = "stalled"
            break
        run.add(new, "newton" if near else "em", limits.reported)
        count_iteration()
        if last:
            run.outcome = "converged"
            break
    return run
