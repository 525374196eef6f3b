"""`mse_study`: a simulation study of estimators' errors, set beside the bound."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from typing import Any

import xarray as xr

from pymc_ig.core.progress import progress
from pymc_ig.information.fisher import Seed
from pymc_ig.model.inputs.points import At
from pymc_ig.model.potentials import Roles
from pymc_ig.studies.estimators.registry import Choice
from pymc_ig.studies.plan import StudyPlan, warn_of
from pymc_ig.studies.storage import write_tree


def mse_study(
    model: Any = None,
    estimator: Choice = "posterior_mean",
    at: At | None = None,
    replicates: int = 200,
    executor: Executor | None = None,
    *,
    var_names: str | Sequence[str] | None = None,
    sample_kwargs: Mapping[str, Any] | None = None,
    potentials: Roles | None = None,
    draws: int | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> xr.DataTree:
    """Simulate data sets, estimate from each, and set bias, variance and MSE beside the bound.

    An interrupt returns the replicates finished so far.

    Parameters
    ----------
    model
        A PyMC or Bambi model; by default the one on the context stack. Its observed values give
        only the shape of the data, and which are missing.
    estimator
        "posterior_mean" (by importance sampling where that passes its tests, and otherwise NUTS),
        "nuts" (the same, always by NUTS), "map" (the mode on the user's scale), "mle", "em",
        "e_projection", "m_projection", or a function. A function takes a dict of arrays, the
        observed variables and the pm.Data by name, and returns a dict of estimates; it is given a
        seeded generator if it has a parameter `rng`. A list or a dict of estimators compares them
        on the same data sets.
    at
        True values. The other variables are drawn from their priors for each replicate. The bound
        is the standard one if `at` fixes every variable, the Bayesian one if it fixes none, and
        otherwise the hybrid one. A fitted DataTree fixes all at its posterior mean.
    replicates
        How many data sets. The relative error of an MSE is about √(2 / replicates).
    executor
        A `concurrent.futures.Executor` or a Dask client. It does not change the result.
    var_names
        Free variables or Deterministics; by default the continuous free variables, or those that
        a function returns.
    sample_kwargs
        For NUTS: `draws` (500), `tune` (400), `chains` (2), `target_accept` (0.8) and
        `nuts_sampler` ("nutpie" if it is installed, otherwise "pymc"). Giving any makes
        "posterior_mean" use NUTS alone.
    potentials
        For each Potential that depends on a parameter, "prior" or "likelihood".
    draws
        How many draws the bound may use, where it is simulated.
    random_seed
        Seeds the data, the estimators and the bound.
    progressbar
        Whether to show progress once the call has run for two seconds.

    Returns
    -------
    DataTree
        The groups `bias`, `variance`, `mse`, `bound` and `efficiency`, each with its `_mcse`;
        `verdict`, `truth` and `estimate`; `counts` and `replicates`, which show the failures.
        `attrs["notes"]` explains them, and `ig.summary` makes a table.
    """
    plan = StudyPlan(
        estimator, replicates, executor, var_names, sample_kwargs, potentials, draws, random_seed
    )
    with progress("Study", progressbar):
        study = plan.run(model, at)
    warn_of(study.warnings)
    return write_tree(study.groups, study.notes, **plan.attrs, **study.attrs)
