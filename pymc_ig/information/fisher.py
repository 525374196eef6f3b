"""Expected and observed information of the likelihood."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from pymc_ig.core.calls import public
from pymc_ig.core.errors import NotDefinedError, listing
from pymc_ig.core.layout import listed
from pymc_ig.core.progress import counted
from pymc_ig.engine.batches import Values
from pymc_ig.engine.derivatives.guard import checked_derivatives
from pymc_ig.information.marginal import (
    known_discrete_notes,
    marginal_expected,
    marginal_observed,
    reaches_data,
    require_roles,
    without_distribution,
)
from pymc_ig.information.matrix import Information
from pymc_ig.latent import Marginal, Method, marginal
from pymc_ig.model.cache import read
from pymc_ig.model.charts import Chart, Space, chart
from pymc_ig.model.checks.regularity import require_parameters
from pymc_ig.model.density.likelihood import likelihood_curvature
from pymc_ig.model.inputs.points import At, read_point
from pymc_ig.model.local.likelihood import Likelihood, Observation, likelihood
from pymc_ig.model.potentials import Roles, potentials_with_role
from pymc_ig.model.reading import Reading
from pymc_ig.numerics.integration.jackknife import BATCHES
from pymc_ig.numerics.integration.mean import DrawSchedule
from pymc_ig.numerics.linalg.gram import Gram

Seed = int | np.random.Generator | np.random.SeedSequence | None
_PILOT = 200  # simulated data sets, from which the number needed is estimated
_MOST_DRAWS = 20_000  # enough for an error of 1% where the score is Gaussian


@public("Fisher information")
def fisher_information(
    model: Any = None,
    at: At | None = None,
    marginalize: str | Sequence[str] | None = None,
    *,
    method: Method | None = None,
    space: Space = "user",
    potentials: Roles | None = None,
    draws: int | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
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
    marginalize
        Latent variables to integrate or sum out. They need no value in `at`, and their own
        distributions become part of the likelihood.
    method
        How to marginalise: "gaussian", "sum-product", "quadrature", "laplace", "loopy" or
        "sampling". By default it is chosen from the graph, and an approximation is used only where
        a sample confirms it. The result's notes name it.
    space
        "user" for `sigma`, or "unconstrained" for PyMC's `sigma_log__`.
    potentials
        For each Potential that depends on a parameter, "prior" or "likelihood".
    draws
        How many data sets to simulate, where there is no exact method. By default, enough for
        an error of 1% on the diagonal, up to 20,000.
    random_seed
        Seeds that simulation.
    progressbar
        Whether to show progress once the call has run for two seconds.
    backend
        Compile with this PyTensor backend, such as "numba". By default nothing is compiled.
    """
    reading = require_parameters(read(model, backend, space))
    if draws is not None and draws < BATCHES:
        raise ValueError(f"draws must be at least {BATCHES}, got {draws}.")
    m = _marginal(reading, marginalize, potentials, method)
    if m:
        require_roles(m, potentials)
        point, rng = m.reading.point(at), np.random.default_rng(random_seed)
        route = partial(marginal_expected, m) if reaches_data(m) else expected
        return route(chart(m.reading, space), point, rng, draws)
    require_sampling_distribution(reading, potentials)
    point = read_point(reading, at)
    return expected(chart(reading, space), point, np.random.default_rng(random_seed), draws)


def _marginal(
    reading: Reading,
    names: str | Sequence[str] | None,
    potentials: Roles | None,
    method: Method | None,
) -> Marginal | None:
    if not listed(names, "marginalize="):
        if method is not None:
            raise ValueError("method= says how to marginalise, so it needs marginalize=.")
        return None
    m = marginal(reading, names, potentials, method=method)
    if not m.size:
        raise NotDefinedError(
            "marginalize= leaves no continuous variable to give information about. Marginalise "
            "fewer, or use ig.latent_marginals."
        )
    return m


def require_sampling_distribution(reading: Reading, potentials: Roles | None) -> None:
    """Refuse a likelihood that is given as a Potential."""
    names = potentials_with_role(reading, potentials, "likelihood")
    if names:
        raise without_distribution(names[0])


def expected(
    chart: Chart,
    point: Values,
    rng: np.random.Generator,
    draws: int | None = None,
    tolerance: float = 0.01,
) -> Information:
    """Return the Fisher information at a checked point."""
    notes: list[str] = []
    with checked_derivatives(notes):
        total, batches = _expected(chart, point, rng, draws, tolerance, notes)
    return Information("Fisher information", chart, point, total, batches, notes)


def _expected(
    chart: Chart,
    point: Values,
    rng: np.random.Generator,
    draws: int | None,
    tolerance: float,
    notes: list[str],
) -> tuple[Gram, list[sparse.csr_array]]:
    """Return the matrix and its Monte Carlo batches, and add to `notes` how they were found."""
    reading = chart.reading
    model = likelihood(reading, example=point)
    size = sum(v.layout.size for v in reading.parameters)
    total, inexact = Gram([], sparse.csr_array((size, size))), []
    notes += known_discrete_notes(reading)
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
            failed = [repr(o.var.name) for o in inexact if o.by_quadrature]
            if failed:
                cause = f"The density of {listing(failed)} does not sum or integrate to 1 here."
                raise NotDefinedError(f"{cause} {error}") from error
            raise
        total += Gram([], sum(batches[1:], batches[0]) / BATCHES)
        names = listing(o.var.name for o in inexact)
        notes.append(f"{names}: a Monte Carlo mean over {used:,} simulated data sets; see .mcse.")
    return total, batches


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
    schedule = DrawSchedule(draws or _PILOT, draws or _MOST_DRAWS, rounds=2)
    for _ in schedule:  # a second round replaces the pilot's draws
        used = schedule.total
        progress = counted("Batches of simulated data", range(BATCHES))
        parts = [model.simulated(observations, point, used // BATCHES, rng) for _ in progress]
        if tangents is not None:
            parts = [(sparse.csr_array(tangents.T @ m @ tangents), s @ tangents) for m, s in parts]
        batches = [m for m, _ in parts]
        diagonals = np.array([batch.diagonal() for batch in batches])
        if schedule.can_grow:
            error = diagonals.std(axis=0, ddof=1) / np.maximum(diagonals.mean(axis=0), 1e-300)
            needed = used * np.nanmax(error, initial=0) ** 2 / BATCHES / tolerance**2
            schedule.require(np.floor(needed))
    score = np.mean([s for _, s in parts], axis=0)
    # The mean score is more than seven standard errors from zero.
    if np.any(used * score**2 > 49 * diagonals.mean(axis=0)):
        raise NotDefinedError(
            f"Simulated values of {listing(repr(o.var.name) for o in observations)} do not follow "
            "the log density, or its support moves: their mean score is not zero. Make `random` "
            "and `logp` agree, or use ig.observed_information."
        )
    return batches, used


@public("Observed information")
def observed_information(
    model: Any = None,
    at: At | None = None,
    marginalize: str | Sequence[str] | None = None,
    *,
    method: Method | None = None,
    space: Space = "user",
    potentials: Roles | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
    backend: str | None = None,
) -> Information:
    """Return minus the Hessian of the log likelihood of the data at hand, without priors.

    At the maximum likelihood estimate its inverse approximates that estimate's covariance. The
    parameters are those of `fisher_information`. With `marginalize`, it is the complete-data
    information less the missing information (Louis, 1982).
    """
    reading = require_parameters(read(model, backend, space))
    m = _marginal(reading, marginalize, potentials, method)
    if m:
        point = m.reading.point(at)
        m, conditional = m.solved(point, np.random.default_rng(random_seed), order=2)
        return marginal_observed(m, conditional, chart(m.reading, space), point)
    names = potentials_with_role(reading, potentials, "likelihood")
    point, coordinates = read_point(reading, at), chart(reading, space)
    notes = ["Observed information estimates the Fisher information; its bounds are approximate."]
    with checked_derivatives(notes):
        model = likelihood_curvature(reading, *names, example=point)
        total = model.negated_hessian(point)
    if not coordinates.is_identity:
        slopes = model.gradient.derivatives(point)
        ends = np.cumsum([slope.size for slope in slopes])[:-1]
        flat = np.split(abs(total.matrix).sum(axis=1) == 0, ends)  # as where a parameter cancels
        pairs = zip(slopes, flat, strict=True)
        slopes = [np.where(f.reshape(g.shape) & (abs(g) < 1e-9), 0, g) for g, f in pairs]
        chart_curvature = coordinates.curvature(point, slopes)
        total = total.carried(coordinates.jacobian(point)) + Gram([], -chart_curvature)
    notes += model.notes + known_discrete_notes(reading)
    return Information("observed information", coordinates, point, total, notes=notes)
