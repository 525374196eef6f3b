"""The posterior mode (MAP) as a study's estimator, and the modes that other estimators need."""

from collections.abc import Callable, Sequence

import numpy as np

from pymc_ig.approximation.other_modes import Modes
from pymc_ig.model.density.refit import Refit
from pymc_ig.model.reading import Arrays
from pymc_ig.numerics.optimize.lbfgs import maximise
from pymc_ig.studies.estimators.problem import (
    NO_START,
    EstimationProblem,
    Fit,
    Seeds,
    allowed_starts,
    data_set,
    n_data_sets,
)

_STARTS = 4  # for each data set: two opposite pairs


def posterior_mode(problem: EstimationProblem, data: Arrays, seeds: Seeds) -> list[Fit]:
    """Maximise the posterior density of the user's variables, without a Jacobian."""
    density = problem.density(jacobian=False)
    n, centre = n_data_sets(data), density.start(problem.initial)
    # A little jitter breaks the symmetry of a mixture, unless it is large in the model's units.
    start = np.tile(centre, (n, 1))
    jittered = start + 0.01 * np.array([seeds(i).uniform(-1, 1, len(centre)) for i in range(n)])
    with np.errstate(invalid="ignore"):
        plain, moved = density.logp(start, data), density.logp(jittered, data)
        start = np.where((moved < plain - 10 - 0.1 * abs(plain))[:, None], start, jittered)
    for i in np.flatnonzero(~np.isfinite(plain)).tolist():
        allowed = allowed_starts(density, centre, data_set(data, i), seeds(i))
        start[i] = allowed[0] if len(allowed) else centre
    u, logp, converged = find_modes(density, start, data)
    estimates = density.quantities(u, data)
    stalled = "the mode is at a kink or an edge, or there is none, as in a centred hierarchy"
    return [
        Fit(data_set(estimates, i), "" if converged[i] else stalled)
        if np.isfinite(logp[i])
        else Fit(None, NO_START)
        for i in range(n)
    ]


def scattered_modes(
    problem: EstimationProblem, data: Arrays, generators: Sequence[np.random.Generator]
) -> list[Modes]:
    """Maximise the posterior density from scattered starts, for each data set."""
    density = problem.density(jacobian=True)
    centre = density.start(problem.initial)
    # Opposite starts fall to either side of a symmetry.
    moves = np.array([rng.uniform(-1, 1, (_STARTS // 2, len(centre))) for rng in generators])
    moves = np.hstack([moves, -moves]).reshape(-1, len(centre))
    repeated = {name: np.repeat(x, _STARTS, axis=0) for name, x in data.items()}
    for _ in range(3):
        outside = np.isinf(density.logp(centre + moves, repeated))
        if not outside.any():
            break
        moves[outside] /= 10
    modes = find_modes(density, centre + moves, repeated, rounds=3)
    return list(map(Modes, *(np.split(x, len(generators)) for x in modes)))


def find_modes(density: Refit, start: np.ndarray, data: Arrays, **options: int) -> Modes:
    """Maximise the density from each start, given its own row of the data."""

    def on_rows(function: Callable) -> Callable:
        return lambda u, which: function(u, data_set(data, which))

    # On a log scale, one long step can land where the gradient has vanished.
    longest = np.where(density.bounded, 2.0, np.inf)
    curvature = on_rows(density.precision_diagonal)
    return Modes(*maximise(on_rows(density), curvature, start, longest, **options))
