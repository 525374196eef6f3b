"""The posterior mean as a study's estimator: by importance sampling, NUTS or a projection."""

from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from pymc_ig.approximation.methods import laplace
from pymc_ig.approximation.methods.curvature import from_gradients
from pymc_ig.approximation.methods.e_projection import e_project, narrow_start
from pymc_ig.approximation.methods.m_projection import match_weighted
from pymc_ig.approximation.other_modes import Modes, has_wide_base
from pymc_ig.core import budget
from pymc_ig.core.calls import building
from pymc_ig.core.errors import NotDefinedError
from pymc_ig.core.memory import require_memory
from pymc_ig.model.density.refit import Refit
from pymc_ig.model.experiment import Experiment
from pymc_ig.model.reading import Arrays
from pymc_ig.model.sampling.nuts import sampler
from pymc_ig.numerics.integration.chain_diagnostics import split_rhat
from pymc_ig.numerics.integration.gaussian import DENSE
from pymc_ig.numerics.integration.importance import Weighted, importance_sample
from pymc_ig.studies.estimators.mode import find_modes, scattered_modes
from pymc_ig.studies.estimators.problem import (
    NO_START,
    EstimationProblem,
    Fit,
    Seeds,
    allowed_starts,
    data_set,
    n_data_sets,
)

DRAWS = 1000  # effective ones, whose error adds a thousandth to the MSE
_PILOT = 4  # data sets that are tried before a study, to choose the method


@dataclass(frozen=True)
class _OneDataSet:
    """The posterior given one data set, as a `Target`."""

    density: Refit
    data: Arrays

    @property
    def size(self) -> int:
        return self.density.size

    @property
    def cost(self) -> int:
        return max(self.size, *(np.size(x) for x in self.data.values()))

    def logp(self, u: np.ndarray) -> np.ndarray:
        return self.density.logp(u, self.data)

    def __call__(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        logp, score = self.density(u, self.data)
        return np.where(np.isfinite(logp + score.sum(axis=1)), logp, -np.inf), score


def posterior_mean(problem: EstimationProblem, data: Arrays, seeds: Seeds) -> list[Fit]:
    """Weigh draws around the mode, and where that fails its tests, run NUTS."""
    density, fits = problem.density(jacobian=True), list[Fit]()
    generators = list(map(seeds, range(n_data_sets(data))))
    for i, modes in enumerate(scattered_modes(problem, data, generators)):
        one = data_set(data, i)
        weighted = weighted_draws(density, one, modes, generators[i])
        if weighted is None:
            fits.append(_by_nuts(problem, one, seeds(i)))
        else:
            means = density.means(weighted.u, one, weighted.weights)
            fits.append(Fit(means, method="importance sampling"))
    return fits


@np.errstate(all="ignore")
def weighted_draws(
    density: Refit, data: Arrays, modes: Modes, rng: np.random.Generator
) -> Weighted | None:
    """Sample around Laplace's Gaussian. Return the sample if its means are as good as NUTS's."""
    target, logp = _OneDataSet(density, data), modes.ranked_logp
    mode = modes.points[logp.argmax()]
    q = laplace.at_mode(mode, density.precision(mode, data))
    if q is None or not modes.agree_with(q) or has_wide_base(target, q, logp.max()):
        return None
    q = laplace.corrected_for_skew(target, q, rng)
    weighted = importance_sample(target, q, DRAWS, budget.STUDY_IMPORTANCE_ROUND, rng)
    squares = (weighted.u - weighted.weights @ weighted.u) ** 2
    precise = weighted.weights**2 @ squares < 2 / DRAWS * weighted.weights @ squares
    return weighted if weighted.reliable and weighted.ess >= DRAWS and precise.all() else None


def pilot(
    problem: EstimationProblem, experiment: Experiment, may_weigh: bool
) -> tuple[EstimationProblem, bool]:
    """Try a few data sets. Say whether importance sampling passes its tests on all but one.

    If not, NUTS is to be used, and the problem that is returned says whether they were unimodal.
    """
    density, rng = problem.density(jacobian=True), np.random.default_rng(0)
    try:
        values, drawn = experiment.draw(_PILOT, rng)
    except NotDefinedError:
        return problem, False
    data = {v.name: values[v.name][drawn] for v in density.given}
    each = scattered_modes(problem, data, [rng] * int(drawn.sum()))
    failures = (
        i
        for i, modes in enumerate(each)
        if not weighted_draws(density, data_set(data, i), modes, rng)
    )
    if may_weigh and density.size <= DENSE and len(list(islice(failures, 2))) < 2:
        return problem, True
    return replace(problem, unimodal=not any(modes.differ for modes in each)), False


def nuts_mean(problem: EstimationProblem, data: Arrays, seeds: Seeds) -> list[Fit]:
    """Average NUTS draws, from chains that start near the model's initial point."""
    return [_by_nuts(problem, data_set(data, 0), seeds(0))]


def _by_nuts(problem: EstimationProblem, data: Arrays, rng: np.random.Generator) -> Fit:
    density, settings = problem.density(jacobian=True), problem.settings
    with building():
        sample = sampler(problem.reading.open(), density, settings.nuts_sampler)
    starts = allowed_starts(density, density.start(problem.initial), data, rng)
    if not len(starts):
        return Fit(None, NO_START, "NUTS")
    draws, divergences = sample(data, starts, settings, rng)
    trouble = ""
    if not np.all(split_rhat(draws.transpose(2, 0, 1)) <= 1.05):
        trouble = "R-hat is above 1.05"
    elif divergences > 0.01 * settings.chains * settings.draws:
        trouble = "more than 1% of the draws diverged"
    elif not problem.unimodal and _misses_a_mode(problem, data, draws, starts):
        trouble = "the posterior has a mode that the chains missed"
    return Fit(density.means(draws.reshape(-1, density.size), data), trouble, "NUTS")


def _misses_a_mode(
    problem: EstimationProblem, data: Arrays, draws: np.ndarray, starts: np.ndarray
) -> bool:
    """Say whether the chains' starts, or their mirror images, lead to a mode beyond the draws."""
    density = problem.density(jacobian=True)
    points = np.vstack([draws[0, -1], starts, 2 * density.start(problem.initial) - starts])
    repeated = {name: np.repeat(x[None], len(points), axis=0) for name, x in data.items()}
    return find_modes(density, points, repeated, rounds=3).lie_beyond(np.concatenate(draws))


def require_room(problem: EstimationProblem) -> None:
    """Refuse a model whose NUTS draws would not fit in memory."""
    size, settings = problem.density(jacobian=True).size, problem.settings
    require_memory(
        32 * size * settings.chains * (settings.tune + settings.draws),
        f"Holding the NUTS draws of {size:,} elements",
        "Lower draws in sample_kwargs, or use estimator='map'.",
    )


@np.errstate(all="ignore")
def projected_mean(
    projection: str, problem: EstimationProblem, data: Arrays, seeds: Seeds
) -> list[Fit]:
    """Average draws of the Gaussian e- or m-projection."""
    density, rng = problem.density(jacobian=True), seeds(0)
    data = data_set(data, 0)
    starts = allowed_starts(density, density.start(problem.initial), data, rng)
    if not len(starts):
        return [Fit(None, NO_START)]
    target = _OneDataSet(density, data)
    first = narrow_start(target, starts[0], rng)
    stages = list(e_project(target, first, from_gradients, None, rng))
    if not stages:
        return [Fit(None, "the log density is not finite around the initial point")]
    q, trouble = stages[-1].q, "" if stages[-1].converged else "the fit did not converge"
    if projection == "m":
        weighted = importance_sample(target, q, 4 * DRAWS, budget.STUDY_M_PROJECTION_ROUND, rng)
        q = match_weighted(weighted, q, None)
        trouble = "" if weighted.reliable else "importance sampling failed"
    return [Fit(density.means(q.sample(DRAWS, rng)[0], data), trouble)]
