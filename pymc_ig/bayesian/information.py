"""`bayesian_information` and `hybrid_information`: information averaged over the prior."""

from collections.abc import Mapping, Sequence
from typing import Any

from pymc_ig.bayesian.joint import check_draws
from pymc_ig.bayesian.marginal_joint import MarginalJoint
from pymc_ig.bayesian.matrix import AveragedInformation
from pymc_ig.core.calls import public
from pymc_ig.core.errors import NotDefinedError, listing
from pymc_ig.core.layout import listed
from pymc_ig.information.fisher import Seed, require_sampling_distribution
from pymc_ig.information.matrix import Information
from pymc_ig.latent import Marginal, marginal
from pymc_ig.model.cache import per_reading, read
from pymc_ig.model.charts import Space, chart
from pymc_ig.model.checks.regularity import require_parameters
from pymc_ig.model.inputs.arguments import as_point
from pymc_ig.model.inputs.points import read_point
from pymc_ig.model.local.prior_predictive import PriorPredictive, prior_predictive
from pymc_ig.model.potentials import Roles
from pymc_ig.model.reading import Reading


@public("Bayesian information")
def bayesian_information(
    model: Any = None,
    *,
    marginalize: str | Sequence[str] | None = None,
    space: Space = "user",
    potentials: Roles | None = None,
    draws: int | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
    backend: str | None = None,
) -> Information:
    """Return J = E[s sᵀ], the information in the data and the prior, averaged over the prior.

    Its `.crb()` is the textbook (van Trees) bound on the mean squared error of any estimator. That
    is often far below the risk, or 0 where J is infinite; `bayesian_crb` gives a tight bound.

    Parameters
    ----------
    model
        A PyMC or Bambi model with proper priors; by default the one on the context stack.
    marginalize
        Latent variables to integrate or sum out, discrete ones included. J is then that of the
        other parameters in the marginal model, and its bound is never below the joint one.
    space
        "unconstrained" for J in PyMC's `sigma_log__`, or "user" for A⁻ᵀ J A⁻¹ with A = E[∂θ/∂u],
        whose inverse is a valid bound on the user's scale.
    potentials
        For each Potential that depends on a parameter, "prior" or "likelihood".
    draws
        How many draws of the prior to average over. By default, enough for an error of 1% on the
        diagonal; the notes say if that would take too long.
    random_seed
        Seeds those draws.
    progressbar
        Whether to show progress once the call has run for two seconds.
    backend
        Compile with this PyTensor backend, such as "numba". By default nothing is compiled.
    """
    check_draws(draws)
    source: PriorPredictive | MarginalJoint
    m = marginal_of(model, marginalize, potentials, backend, space)
    if m is None:
        source, notes = joint_distribution(model, None, potentials, backend, space), []
    else:
        source = marginal_joint(m.reading, m, for_matrix=True)
        notes = source.notes
    coordinates = chart(source.reading, space)
    return AveragedInformation(source, coordinates, False, draws, random_seed, notes)


@public("Hybrid information")
def hybrid_information(
    model: Any = None,
    at: Mapping[str, Any] | None = None,
    *,
    space: Space = "user",
    potentials: Roles | None = None,
    draws: int | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
    backend: str | None = None,
) -> Information:
    """Return the information when the variables in `at` are fixed and unknown, the rest random.

    The fixed variables' priors are left out, so they may be flat; a discrete one is taken as known.
    `.crb()` holds, for the random variables too, for estimators whose mean error does not vary
    with the fixed values. `at` is a dict of values on the user's scale, and the other parameters
    are those of `bayesian_information`.
    """
    check_draws(draws)
    at = as_point(at)
    if not isinstance(at, dict):
        raise TypeError(
            "at= must be a dict with the values of the variables that are fixed; the others are "
            "random. With none fixed use ig.bayesian_information, with all ig.fisher_information."
        )
    source = joint_distribution(model, at, potentials, backend, space)
    known = [v.name for v in source.fixed if not v.continuous]
    notes = [f"Discrete and taken as known: {listing(known)}."] if known else []
    fixed = [v.name for v in source.fixed if v.continuous]
    if fixed:
        notes.append(
            f"Fixed and unknown: {listing(fixed)}. Bounds hold for estimators whose mean error "
            "does not vary with the fixed values."
        )
    coordinates, point = chart(source.reading, space), read_point(source.reading, at, partial=True)
    return AveragedInformation(source, coordinates, bool(fixed), draws, random_seed, notes, point)


def joint_distribution(
    model: Any,
    at: Mapping[str, Any] | None,
    potentials: Roles | None,
    backend: str | None,
    space: Space = "user",
) -> PriorPredictive:
    """Check the arguments, and return the model's distribution given the values in `at`."""
    reading = require_parameters(read(model, backend, space))
    require_sampling_distribution(reading, potentials)
    return prior_predictive(reading, read_point(reading, at, partial=True) if at else None)


def marginal_of(
    model: Any,
    marginalize: str | Sequence[str] | None,
    potentials: Roles | None,
    backend: str | None,
    space: Space = "user",
) -> Marginal | None:
    """Check the arguments, and return the model with the latents integrated out, if any are."""
    if not listed(marginalize, "marginalize="):
        return None
    reading = read(model, backend, space)
    require_sampling_distribution(reading, potentials)
    m = marginal(reading, marginalize, potentials)
    if not m.size:
        raise NotDefinedError("marginalize= leaves no continuous variable to bound. Name fewer.")
    return m


@per_reading
def marginal_joint(_: Reading, m: Marginal, for_matrix: bool) -> MarginalJoint:
    """Return the joint distribution of the remaining parameters and the data; it is cached."""
    return MarginalJoint(m, for_matrix)
