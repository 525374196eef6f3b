"""`bayesian_crb`: the larger of the weighted bound and van Trees's textbook bound."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from pymc_ig.bayesian.information import joint_distribution, marginal_joint, marginal_of
from pymc_ig.bayesian.joint import JointSource, Quantities, check_draws, named
from pymc_ig.bayesian.weighted_bound import TOLERANCE, BoundEstimate, BoundEstimator
from pymc_ig.core import layout
from pymc_ig.core.calls import public
from pymc_ig.core.errors import NotDefinedError
from pymc_ig.core.layout import listed
from pymc_ig.information.bound import Bound
from pymc_ig.information.fisher import Seed
from pymc_ig.model.checks.bayesian import PriorOverflow
from pymc_ig.model.inputs.arguments import known_names, selected
from pymc_ig.model.potentials import Roles


@public("Bayesian bound")
def bayesian_crb(
    model: Any = None,
    var_names: str | Sequence[str] | None = None,
    *,
    marginalize: str | Sequence[str] | None = None,
    potentials: Roles | None = None,
    draws: int | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
    backend: str | None = None,
) -> Bound:
    """Return a lower bound on the mean squared error of any estimator, averaged over the prior.

    It needs the design but no data and no MCMC. Each element gets the larger of the weighted bound
    (Bobrovsky, Mayer-Wolf and Zakai 1987) and van Trees's, chosen on separate pilot draws.

    Parameters
    ----------
    model
        A PyMC or Bambi model with proper priors; by default the one on the context stack.
    var_names
        Free variables or Deterministics; by default all continuous free variables.
    marginalize
        Latent variables to integrate or sum out, discrete ones included. The bound on the other
        parameters is then that of the marginal model, which is tighter for their scales, or the
        joint model's where that is larger.
    potentials
        For each Potential that depends on a parameter, "prior" or "likelihood".
    draws
        How many draws of the prior to average over. By default, enough for an error of 3%, or
        of 10% under heavy tails; the notes name the elements that are above 3%.
    random_seed
        Seeds those draws.
    progressbar
        Whether to show progress once the call has run for two seconds.
    backend
        Compile with this PyTensor backend, such as "numba". By default nothing is compiled.
    """
    check_draws(draws)
    rng, names = np.random.default_rng(random_seed), listed(var_names, "var_names") or None

    def estimator(source: JointSource) -> BoundEstimator:
        return BoundEstimator(source, source.targets(names), draws, rng)

    def joint() -> BoundEstimator:
        return estimator(joint_distribution(model, None, potentials, backend))

    m = marginal_of(model, marginalize, potentials, backend)
    if m is None:
        return _run_alone(joint())
    names = selected(names, [v.name for v in m.reading.parameters], known_names(m.reading))
    for name in names:
        m.reading.quantity(name)  # refuses what is made of the latents
    try:
        source = marginal_joint(m.reading, m, for_matrix=False)
        return _larger_of(estimator(source), joint, source.notes)
    except PriorOverflow as error:
        with suppress(NotDefinedError):
            note = f"The joint model's bound is given, which holds too but may be looser. {error}"
            return _run_alone(joint(), note)
        raise


def _run_alone(estimator: BoundEstimator, *notes: str) -> Bound:
    return _bound(estimator.quantities, estimator.run(), notes)


def _larger_of(
    marginal: BoundEstimator, make_joint: Callable[[], BoundEstimator], notes: list[str]
) -> Bound:
    """Give each element the marginal or the joint bound, whichever is the larger.

    The pilots say which of the two has to be accurate for an element.
    """
    try:
        joint = make_joint()
    except (NotDefinedError, MemoryError):  # discrete latents leave no joint bound
        return _run_alone(marginal, *notes)
    taken = joint.forecast > marginal.forecast
    estimate = marginal.run(~taken)
    taken |= joint.forecast > estimate.variance + estimate.mcse
    if not taken.any():
        return _bound(marginal.quantities, estimate, notes)
    with suppress(NotDefinedError):
        other = joint.run(taken, estimate.variance)
        # A tie goes to the smaller error, so that the choice adds little bias.
        sign = np.where(taken & (other.mcse < estimate.mcse), -1, 1)
        taken = other.variance - estimate.variance > sign * np.hypot(estimate.mcse, other.mcse)
        if taken.any():
            for mine, theirs in zip(estimate[:4], other[:4], strict=True):
                mine[taken] = theirs[taken]
            who = named(marginal.quantities.layouts, taken)
            notes = [*notes, f"The joint model's bound is no smaller for {who}, and is given."]
    return _bound(marginal.quantities, estimate, notes)


def _bound(quantities: Quantities, estimate: BoundEstimate, notes: Sequence[str]) -> Bound:
    variance, mcse = (layout.to_dataset(quantities.layouts, x) for x in estimate[:2])
    notes = (*notes, *_notes(quantities, estimate))
    return Bound("Bayesian Cramér-Rao bound", variance, mcse, notes)


def _notes(quantities: Quantities, estimate: BoundEstimate) -> Iterator[str]:
    if not estimate.draws:
        return
    who, variance = partial(named, quantities.layouts), estimate.variance
    error = estimate.mcse / np.where(variance > 0, variance, 1)
    yield f"A Monte Carlo estimate from {estimate.draws:,} draws of the prior; see .mcse."
    if estimate.damped.any():
        names = who(estimate.damped)
        yield f"Heavy tails were damped for {names}: the bound holds, but may be loose."
    if estimate.failed.any():
        names = who(estimate.failed)
        yield (
            f"The weighted bound could not be estimated for {names}, because of extreme "
            "draws or a corner. The textbook bound is given, which may be far below the risk."
        )
    zero = variance == 0
    if zero.any():
        yield f"The bound is 0, and so says nothing, for {who(zero)}."
    imprecise = error > TOLERANCE
    if imprecise.any():
        yield (
            f"The error is above {TOLERANCE:.0%} for {who(imprecise)}, and at most "
            f"{error.max():.1%}. Raise draws= to reduce it."
        )
