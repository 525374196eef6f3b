"""Expected and observed information of the likelihood."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from pymc_ig.errors import NotDefinedError, listing
from pymc_ig.information.matrix import Information
from pymc_ig.linalg.jackknife import BATCHES
from pymc_ig.linalg.squares import Squares
from pymc_ig.model.cache import read
from pymc_ig.model.charts import Chart, Space, chart
from pymc_ig.model.engine.program import Values
from pymc_ig.model.likelihood import Likelihood, Observation, curvature, likelihood
from pymc_ig.model.points import At, read_point
from pymc_ig.model.reading import Reading
from pymc_ig.model.regularity import Roles, potentials_with_role, require_parameters

Seed = int | np.random.Generator | np.random.SeedSequence | None
_PILOT, _MOST_DRAWS = 200, 20_000


def fisher_information(
    model: Any = None,
    at: At | None = None,
    *,
    space: Space = "user",
    potentials: Roles | None = None,
    draws: int | None = None,
    random_seed: Seed = None,
    backend: str | None = None,
) -> Information:
    """Return the expected Fisher information that the data hold about the free variables.

    Priors do not enter, and neither do the observed values: only the design does.

    Parameters
    ----------
    model
        A PyMC or Bambi model; by default the one on the context stack.
    at
        A value on the user's scale for each free variable (a number stands for all its elements),
        or a fitted DataTree for its posterior mean.
    space
        "user" for `sigma`, or "unconstrained" for PyMC's `sigma_log__`.
    potentials
        For each Potential that depends on a parameter, "prior" or "likelihood".
    draws
        How many data sets to simulate, where there is no exact method. By default, enough for
        an error of 1% on the diagonal, up to 20,000.
    random_seed
        Seeds that simulation.
    backend
        Compile with this PyTensor backend, such as "numba". By default nothing is compiled.
    """
    reading = require_parameters(read(model, backend))
    if draws is not None and draws < BATCHES:
        raise ValueError(f"draws must be at least {BATCHES}, got {draws}.")
    require_sampling_distribution(reading, potentials)
    point = read_point(reading, at)
    return expected(chart(reading, space), point, np.random.default_rng(random_seed), draws)


def require_sampling_distribution(reading: Reading, potentials: Roles | None) -> None:
    """Refuse a likelihood that is given as a Potential."""
    if names := potentials_with_role(reading, potentials, "likelihood"):
        raise NotDefinedError(
            f"The Potential {names[0]!r} is a likelihood that does not say how other data would be "
            "distributed, so it has no expected information. Use ig.observed_information, or write "
            "it as an observed variable, with pm.CustomDist if need be."
        )


def expected(
    chart: Chart,
    point: Values,
    rng: np.random.Generator,
    draws: int | None = None,
    tolerance: float = 0.01,
) -> Information:
    """Return the Fisher information at a checked point."""
    reading = chart.reading
    model = likelihood(reading, point)
    size = sum(v.layout.size for v in reading.parameters)
    total, notes, inexact = Squares([], sparse.csr_array((size, size))), _held(reading), []
    tangents = None if chart.is_identity else chart.jacobian(point)
    for observation in model.observations:
        part = observation.exact(point, tangents)
        notes += observation.notes
        if part is None:
            inexact.append(observation)
            continue
        total += part
        if observation.by_quadrature:
            notes.append(f"{observation.var.name}: by numerical sum or quadrature, to about 1e-6.")
    total = total if tangents is None else total.carried(tangents)
    batches: list[sparse.csr_array] = []
    if inexact:
        try:
            batches, used = _simulate(model, inexact, point, tangents, rng, draws, tolerance)
        except NotDefinedError as error:
            if failed := [repr(o.var.name) for o in inexact if o.by_quadrature]:
                cause = f"The density of {listing(failed)} does not sum or integrate to 1 here."
                raise NotDefinedError(f"{cause} {error}") from error
            raise
        total += Squares([], sum(batches[1:], batches[0]) / BATCHES)
        names = listing(o.var.name for o in inexact)
        notes.append(f"{names}: a Monte Carlo mean over {used:,} simulated data sets; see .mcse.")
    return Information("Fisher information", chart, point, total, batches, notes)


def _simulate(
    model: Likelihood,
    observations: Sequence[Observation],
    point: Values,
    tangents: sparse.csr_array | None,
    rng: np.random.Generator,
    draws: int | None,
    tolerance: float,
) -> tuple[list[sparse.csr_array], int]:
    """Return equal batches' mean information, and the number of data sets in all."""

    def run(n: int) -> tuple[list[sparse.csr_array], np.ndarray, int]:
        each = -(-n // BATCHES)
        parts = [model.simulated(observations, point, each, rng) for _ in range(BATCHES)]
        if tangents is not None:
            parts = [(sparse.csr_array(tangents.T @ m @ tangents), s @ tangents) for m, s in parts]
        return [m for m, _ in parts], np.mean([s for _, s in parts], axis=0), each * BATCHES

    batches, score, used = run(draws or _PILOT)
    diagonals = np.array([batch.diagonal() for batch in batches])
    if draws is None:
        error = diagonals.std(axis=0, ddof=1) / np.maximum(diagonals.mean(axis=0), 1e-300)
        needed = used * np.nanmax(error, initial=0) ** 2 / BATCHES / tolerance**2
        if needed > used:
            batches, score, used = run(int(min(needed, _MOST_DRAWS)))
            diagonals = np.array([batch.diagonal() for batch in batches])
    if np.any(used * score**2 > 49 * diagonals.mean(axis=0)):
        raise NotDefinedError(
            f"Simulated values of {listing(repr(o.var.name) for o in observations)} do not follow "
            "the log density, or its support moves: their mean score is not zero. Make `random` "
            "and `logp` agree, or use ig.observed_information."
        )
    return batches, used


def observed_information(
    model: Any = None,
    at: At | None = None,
    *,
    space: Space = "user",
    potentials: Roles | None = None,
    backend: str | None = None,
) -> Information:
    """Return minus the Hessian of the log likelihood of the data at hand, without priors.

    At the maximum likelihood estimate its inverse approximates that estimate's covariance. The
    parameters are those of `fisher_information`.
    """
    reading = require_parameters(read(model, backend))
    names = potentials_with_role(reading, potentials, "likelihood")
    point, coordinates = read_point(reading, at), chart(reading, space)
    model = curvature(reading, names, point)
    total = model.negated_hessian(point)
    if not coordinates.is_identity:
        bend = coordinates.curvature(point, model.gradient.derivatives(point))
        total = total.carried(coordinates.jacobian(point)) + Squares([], -bend)
    notes = ["Observed information estimates the Fisher information; its bounds are approximate."]
    notes += model.notes + _held(reading)
    return Information("observed information", coordinates, point, total, notes=notes)


def _held(reading: Reading) -> list[str]:
    discrete = [v.name for v in reading.free if not v.continuous]
    return [f"Discrete and taken as known: {listing(discrete)}."] if discrete else []
