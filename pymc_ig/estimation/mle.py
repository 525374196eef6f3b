"""Maximum likelihood by natural-gradient ascent (Amari 1998)."""

from collections.abc import Sequence
from functools import partial
from typing import Any, get_args

import numpy as np

from pymc_ig.core.calls import public
from pymc_ig.core.errors import unknown_name
from pymc_ig.estimation.driver import estimate, read_limits
from pymc_ig.estimation.estimate import Estimate
from pymc_ig.estimation.objective import Objective
from pymc_ig.estimation.step_rules import Metric, Natural, Structured
from pymc_ig.information.fisher import Seed
from pymc_ig.latent import Method
from pymc_ig.model.cache import read
from pymc_ig.model.inputs.points import At
from pymc_ig.model.potentials import Roles

_TITLES = {
    "fisher": "natural gradient",
    "block": "block-diagonal natural gradient",
    "diagonal": "diagonal natural gradient",
    "identity": "plain gradient",
}


@public("Maximising the likelihood")
def find_mle(
    model: Any = None,
    marginalize: str | Sequence[str] | None = None,
    start: At | None = None,
    *,
    metric: Metric = "fisher",
    priors: bool = False,
    method: Method | None = None,
    potentials: Roles | None = None,
    max_iter: int = 2000,
    tolerance: float = 1e-5,
    restarts: int | None = None,
    random_seed: Seed = 0,
    progressbar: bool = True,
    backend: str | None = None,
) -> Estimate:
    """Maximise the likelihood by natural-gradient ascent with a line search.

    An optimum on a boundary or at infinity is reported as that, and warned of, as is a search
    that does not converge. Each parameter stays within the support of its prior.

    Parameters
    ----------
    model
        A PyMC or Bambi model; by default the one on the context stack.
    marginalize
        The latent variables to integrate out, such as random effects, states or labels.
    start
        Values on the user's scale for some parameters, or a fitted DataTree. The others start at
        the model's initial point.
    metric
        "fisher" for the whole Fisher matrix, "block" for a block per variable, "diagonal", or
        "identity" for plain gradient ascent.
    priors
        Add the parameters' priors, to find the posterior mode on the user's scale.
    method
        How to integrate the latents out, as in `fisher_information`.
    potentials
        For each Potential that depends on a parameter, "prior" or "likelihood".
    max_iter
        The most iterations from one start.
    tolerance
        Stop within this many standard errors of the optimum.
    restarts
        How many more starts to try. By default 4 to 16 for a mixture or discrete latents unless
        `start` is given, and otherwise none. A search that ends on a saddle always starts again.
    random_seed
        Seeds the restarts and any simulation.
    progressbar
        Whether to show progress once the call has run for two seconds.
    backend
        Compile with this PyTensor backend, such as "numba". By default nothing is compiled.

    Returns
    -------
    Estimate
    """
    if metric not in get_args(Metric):
        raise unknown_name(metric, get_args(Metric), "metric=")
    limits, rng = read_limits(max_iter, tolerance, restarts), np.random.default_rng(random_seed)
    objective = Objective.of(read(model, backend), marginalize, priors, potentials, method, rng)
    return estimate(
        _TITLES[metric],
        model,
        objective,
        Natural if metric == "fisher" else partial(Structured, metric),
        limits,
        start=start,
        restarts=restarts,
        priors=priors,
        potentials=potentials,
    )
