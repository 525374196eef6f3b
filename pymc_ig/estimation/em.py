"""The EM algorithm, as Amari's em: e-project onto the latents, m-project onto the parameters."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal, get_args

import numpy as np

from pymc_ig.core.calls import public
from pymc_ig.core.errors import unknown_name
from pymc_ig.estimation.driver import estimate, read_limits
from pymc_ig.estimation.estimate import Estimate
from pymc_ig.estimation.mean_field import mean_field
from pymc_ig.estimation.objective import Objective
from pymc_ig.estimation.step_rules import Alternating
from pymc_ig.information.fisher import Seed
from pymc_ig.latent import Method
from pymc_ig.model.cache import read
from pymc_ig.model.inputs.points import At
from pymc_ig.model.potentials import Roles

Form = Literal["exact", "generalized", "mean_field"]
_TITLES = {"exact": "em", "generalized": "generalised em", "mean_field": "mean-field em"}
_BOUND = (
    "An approximation: the estimates maximise a lower bound, in which the latents are independent, "
    "and the standard errors are from that bound's curvature."
)


@public("EM")
def em(
    model: Any = None,
    marginalize: str | Sequence[str] | None = None,
    start: At | None = None,
    *,
    form: Form = "exact",
    accelerate: bool = True,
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
    """Maximise the marginal likelihood by em. No iteration lowers it, or its bound.

    The other parameters are those of `find_mle`.

    Parameters
    ----------
    marginalize
        The latent variables. By default, the discrete ones.
    form
        "exact" completes both projections. "generalized" takes one Newton step towards the
        m-projection. "mean_field" projects onto independent latents, and so maximises a bound.
    accelerate
        After 25 iterations, lengthen the steps by the missing information (Louis 1982). Without
        that, em is slow where much is missing, and hardly reaches a boundary.
    progressbar
        Whether to show progress once the call has run for two seconds.

    Returns
    -------
    Estimate
        With the fraction of `.missing_information` for each element, and em's `.rate`.
    """
    if form not in get_args(Form):
        raise unknown_name(form, get_args(Form), "form=")
    limits, rng = read_limits(max_iter, tolerance, restarts), np.random.default_rng(random_seed)
    reading = read(model, backend).native if form == "mean_field" else read(model, backend)
    if marginalize is None:
        marginalize = [v.name for v in reading.free if not v.continuous]
    if isinstance(marginalize, list | tuple) and not marginalize:
        raise ValueError(
            "em needs latent variables. Name them in marginalize=, or use ig.find_mle."
        )
    objective = Objective.of(reading, marginalize, priors, potentials, method, rng)
    if form == "mean_field" and objective.marginal:
        objective = replace(objective, given=mean_field(objective.marginal))
    return estimate(
        _TITLES[form],
        model,
        objective,
        partial(Alternating, form != "generalized", accelerate),
        limits,
        start=start,
        restarts=restarts,
        priors=priors,
        potentials=potentials,
        notes=(_BOUND,) if form == "mean_field" else (),
    )
