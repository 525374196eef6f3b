"""Minimise KL(q ‖ p) over Gaussians by natural gradient (Khan and Rue 2023).

The step is Λ ← (1 − ρ)Λ + ρH and μ ← μ + ρH⁻¹g, where g = E_q[∇ log p] and H = E_q[−∇² log p].
The draws are fixed, so the ELBO is deterministic and a line search finds ρ. Then the draws
are multiplied, until the answer no longer moves.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from typing import NamedTuple

import numpy as np

from pymc_ig.approximation.methods.curvature import Curvature, Sample, definite
from pymc_ig.core import budget
from pymc_ig.core.progress import count_iteration
from pymc_ig.numerics.integration.gaussian import Gaussian, balanced, diagonal, within
from pymc_ig.numerics.integration.target import Target

TOLERANCE = 0.01  # on a step, in standard deviations
ACCURACY = 0.03  # on the Monte Carlo error of any mean or sd, likewise
SLOW_ITERATIONS = 40  # many more than a nearly Gaussian posterior takes
_MOST_PAIRS = 2**13  # of antithetic draws, which leave an error well below ACCURACY
_MEMORY = 4  # the steps that Anderson acceleration mixes


class EProjection(NamedTuple):
    """One stage of an e-projection: the Gaussian so far, and the ELBO's `trace`.

    `moving` is each coordinate's last step and `mcse` the largest error, both in sds.
    """

    q: Gaussian
    trace: list[float]
    converged: bool
    moving: np.ndarray
    mcse: float
    sample: Sample

    @property
    def elbo(self) -> float:
        return self.trace[-1]

    @property
    def misfit(self) -> np.ndarray:
        """The fraction of each marginal precision that is owed to q's shape, to first order.

        By Louis' identity, the variance of the score that q does not explain is information that
        the posterior lacks. The true sd is about 1 / √(1 − misfit) times q's.
        """
        pulls = self.sample.q.factor.solve(self.sample.residuals.T)
        return np.vecdot(pulls, pulls) / self.sample.inside.sum() / self.sample.q.sd**2


@dataclass(frozen=True)
class ProjectionProblem:
    """The ELBO as a function of q, on the fixed standard normal draws `z`.

    `groups` numbers the coordinates; those with different numbers are independent under q.
    """

    target: Target
    curvature: Curvature
    groups: np.ndarray | None
    z: np.ndarray

    def sample(self, q: Gaussian) -> Sample:
        offsets = q.offsets(self.z)
        logp, score = self.target(q.mean + offsets)
        inside = logp > -np.inf
        residuals = np.where(inside[:, None], score + offsets @ q.precision, 0)
        ratios = logp - q.log_density(np.vecdot(self.z, self.z))
        elbo = ratios[inside].mean() + np.log(inside.mean()) if inside.mean() > 0.2 else -np.inf
        return Sample(q, offsets, inside, residuals, float(elbo))


class _NaturalStep:
    """The full natural-gradient step from a sample, worked out when it is needed."""

    def __init__(self, problem: ProjectionProblem, sample: Sample) -> None:
        self.problem, self.sample, self.q, self.elbo = problem, sample, sample.q, sample.elbo

    @cached_property
    def goal(self) -> Gaussian:
        curvature, groups = self.problem.curvature(self.sample), self.problem.groups
        newton = definite(curvature, self.q)
        self.repaired = newton.precision is not curvature
        mean = self.q.mean + newton.factor.solve(self.sample.residuals.mean(axis=0))
        goal = newton if groups is None else definite(within(curvature, groups), self.q)
        return replace(goal, mean=mean)

    @cached_property
    def _lengths(self) -> tuple[np.ndarray, float]:
        return _separation(self.sample, self.goal)

    @property
    def moving(self) -> np.ndarray:
        return np.maximum(self._lengths[0], self.length / np.sqrt(4 * len(self.q.mean)))

    @property
    def length(self) -> float:
        return self._lengths[1]

    def residual(self, sd: np.ndarray) -> np.ndarray:
        change = np.log(self.goal.precision.diagonal() / self.q.precision.diagonal()) / 2
        return np.concatenate([(self.goal.mean - self.q.mean) / sd, change])


def _separation(sample: Sample, other: Gaussian) -> tuple[np.ndarray, float]:
    """Return how far each coordinate's mean or sd differs, in sds, and the Fisher distance."""
    q, offsets = sample.q, sample.offsets[: min(len(sample.offsets) // 2, 256)]
    shift, pull = other.mean - q.mean, offsets @ (other.precision - q.precision)
    change = q.factor.solve(pull.T).T
    variance = np.einsum("ij,ij->j", offsets, offsets)
    each = np.maximum(
        abs(shift) * np.sqrt(len(offsets) / variance),
        abs(np.einsum("ij,ij->j", change, offsets)) / variance / 2,
    )
    square = shift @ q.precision @ shift + np.vecdot(pull, change).mean() / 2
    return each, float(np.sqrt(abs(square)))


def _extrapolated(history: list[_NaturalStep]) -> Gaussian:
    """Mix the recent goals so that their steps cancel (Anderson 1965)."""
    sd = history[-1].sample.offsets.std(axis=0)
    residuals = np.array([step.residual(sd) for step in history])
    mix = np.linalg.lstsq((residuals[:-1] - residuals[-1]).T, -residuals[-1], rcond=1e-3)[0]
    pairs = list(zip([*mix, 1 - mix.sum()], [step.goal for step in history], strict=True))
    first, *rest = [w * goal.precision for w, goal in pairs]
    return Gaussian.of(np.sum([w * goal.mean for w, goal in pairs], axis=0), sum(rest, first))


def _candidates(history: list[_NaturalStep]) -> Iterator[Gaussian]:
    """Yield the line search's trials: an extrapolation, the full step, then shorter ones."""
    here = history[-1]
    close = [step for step in history if step.moving.max() < 1]
    if len(close) > 1 and close[-1] is here and here.length < close[-2].length:
        with suppress(np.linalg.LinAlgError):
            yield _extrapolated(close)
    yield here.goal
    q, goal = here.q, here.goal
    for rho in _step_sizes(here.length):
        with suppress(np.linalg.LinAlgError):
            precision = (1 - rho) * q.precision + rho * goal.precision
            yield Gaussian.of(q.mean + rho * (goal.mean - q.mean), precision)
    # A repaired precision may lead downhill, which the mean's step never does.
    if here.repaired:
        for rho in (1, *_step_sizes(here.length)):
            yield replace(q, mean=q.mean + rho * (goal.mean - q.mean))


def _step_sizes(length: float) -> Iterator[float]:
    """Yield ever smaller fractions of a step, until what is left is negligible."""
    rho = 0.5
    while rho > 0.1 or (rho * length > 0.02 and rho > 1e-100):
        yield rho
        rho *= 0.5 if rho > 0.2 else 0.25 if rho > 1e-3 else 0.05


def _is_better(new: _NaturalStep, old: _NaturalStep) -> bool:
    # Near the end the step is not quite the sampled ELBO's gradient, so a shorter one counts too.
    near = old.moving.max() < 0.5 and new.elbo > old.elbo - old.length
    return new.elbo > old.elbo or (near and new.length < 0.95 * old.length)


def _further(new: _NaturalStep, old: _NaturalStep, scales: bool) -> _NaturalStep:
    """Go on in the direction from `old` to `new`, doubling the distance while that pays."""
    for _ in range(10):
        q = replace(new.q, mean=2 * new.q.mean - old.q.mean)
        if scales:
            growth = diagonal(np.sqrt(q.precision.diagonal() / old.q.precision.diagonal()))
            try:
                q = Gaussian.of(q.mean, growth @ q.precision @ growth)
            except np.linalg.LinAlgError:
                break
        longer = _NaturalStep(new.problem, new.problem.sample(q))
        if not longer.elbo > new.elbo:
            break
        new = longer
    return new


def _lengthened(new: _NaturalStep, history: list[_NaturalStep]) -> _NaturalStep:
    """Lengthen the step in the two cases where natural gradient crawls."""
    here = history[-1]
    gain = new.elbo - here.elbo
    if len(history) > 1 and gain > 0.6 * (here.elbo - history[-2].elbo) > 0:
        return _further(new, history[-2], scales=True)  # along a funnel, as EM does
    slope = here.sample.residuals.mean(axis=0) @ (new.q.mean - here.q.mean)
    if new.q is here.goal and gain > 0.6 * slope > 10:
        return _further(new, here, scales=False)  # down an exponential, as Newton's method does
    return new


def _ascend(here: _NaturalStep, tolerance: float, trace: list[float], most: int) -> _NaturalStep:
    """Step until the step is short, or nothing is better."""
    history: list[_NaturalStep] = []
    while len(trace) < most and not here.moving.max() < tolerance:
        history = [*history[1 - _MEMORY :], here]
        for q in _candidates(history):
            new = _NaturalStep(here.problem, here.problem.sample(q))
            if _is_better(new, here):
                break
        else:
            break
        here = _lengthened(new, history)
        history = history if here is new else []
        trace.append(here.elbo)
        count_iteration()
    return here


def _widened(problem: ProjectionProblem, q: Gaussian) -> Sample:
    """Estimate the scales before the mean moves: narrow effects would drag their scale to zero."""
    sample = problem.sample(q)
    for _ in range(3 if sample.elbo > -np.inf else 0):
        curvature = np.nan_to_num(abs(problem.curvature(sample).diagonal()))
        precision = np.maximum(curvature, sample.q.precision.diagonal() / 9)
        new = problem.sample(Gaussian.of(q.mean, diagonal(precision)))
        if not new.elbo > sample.elbo:
            break
        sample = new
    # A nudge breaks the symmetry of a mixture that starts on a saddle.
    nudged = problem.sample(replace(sample.q, mean=q.mean + sample.offsets[0] / 2))
    return nudged if nudged.elbo > -np.inf else sample


def narrow_start(target: Target, mean: np.ndarray, rng: np.random.Generator) -> Gaussian:
    """Return a Gaussian within which log p is finite and not too curved, if there is one."""
    z = balanced(4, target.size, rng)
    for sd in 10.0 ** -np.arange(1, 13, 2):
        centre, *around = target.logp(np.vstack([mean, mean + sd * z]))
        if abs(np.mean(around) - centre) < target.size + 0.1 * abs(centre):
            break
    else:
        sd = 1e-3  # on an edge
    return Gaussian.of(mean, diagonal(np.full(target.size, sd**-2.0)))


def e_project(
    target: Target,
    q: Gaussian,
    curvature: Callable[[Gaussian], tuple[Curvature, int]],
    groups: np.ndarray | None,
    rng: np.random.Generator,
    most: int = 300,
) -> Iterator[EProjection]:
    """Yield the projection as its draws are multiplied; nothing, if log p has no value around q.

    `curvature(q)` gives the estimator that suits the neighbourhood of q, and the least number of
    pairs of draws that it needs. `most` limits the iterations.
    """
    trace: list[float] = []
    pairs, mcse = min(128, max(4, 2**12 // target.cost)), np.inf
    for stage in count():
        estimator, least = curvature(q)
        pairs = max(pairs, least)
        problem = ProjectionProblem(target, estimator, groups, balanced(pairs, target.size, rng))
        start = _NaturalStep(problem, problem.sample(q) if stage else _widened(problem, q))
        if start.elbo == -np.inf:
            return
        trace.append(start.elbo)
        slack = 5 if not stage else 2 if pairs * target.cost > budget.E_PROJECTION_STEP / 16 else 1
        pause = min(len(trace) + SLOW_ITERATIONS, most)
        here = _ascend(start, slack * TOLERANCE, trace, pause)
        if len(trace) == pause < most:  # the caller may know a better way
            yield EProjection(here.q, trace, False, here.moving, mcse, here.sample)
            here = _ascend(here, slack * TOLERANCE, trace, most)
        step = here.moving.max()
        converged = bool(step < 5 * TOLERANCE) and not here.repaired
        q = here.goal if converged else here.q
        if stage:  # four times the draws, half the error
            mcse = float(_separation(start.sample, q)[0].max()) / 2
        projection = EProjection(q, trace, converged, here.moving, mcse, here.sample)
        yield projection
        # Where no Gaussian fits, the best one need not be found exactly.
        accuracy = ACCURACY if projection.misfit.max() < 0.4 else 3 * ACCURACY
        pairs *= 4
        spent = stage and (pairs > _MOST_PAIRS or pairs * target.cost > budget.E_PROJECTION_STEP)
        if (step < 2 * TOLERANCE and mcse < accuracy) or spent or len(trace) >= most:
            return
