"""`diagnose` tests posterior draws and sets them against their bound; `summary` tabulates."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from pymc_ig.core.calls import building, public
from pymc_ig.core.layout import to_dataset, to_frame
from pymc_ig.diagnostics.efficiency import efficiency
from pymc_ig.diagnostics.posterior_moments import posterior_moments
from pymc_ig.diagnostics.standard_bound import standard_bound
from pymc_ig.diagnostics.storage import read_group, write_group
from pymc_ig.diagnostics.verdicts import judge
from pymc_ig.engine.batches import count, thinned
from pymc_ig.information.fisher import Seed
from pymc_ig.model.cache import read
from pymc_ig.model.checks.regularity import require_parameters
from pymc_ig.model.density.log_density import log_density
from pymc_ig.model.density.posterior_draws import (
    Quantity,
    beside_discrete,
    irregularities,
    locate,
    require_possible,
)
from pymc_ig.model.inputs.arguments import as_fit, known_names, selected
from pymc_ig.model.inputs.draws import read_draws
from pymc_ig.model.potentials import Roles, known_roles
from pymc_ig.numerics.integration.jackknife import BATCHES
from pymc_ig.studies.storage import is_study, summarise

_LEAST_DRAWS = 2 * BATCHES  # a covariance within each batch needs two
_SEARCHED_DRAWS = 200  # for kinks and jumps


@public("Diagnosing")
def diagnose(
    idata: xr.DataTree,
    model: Any = None,
    *,
    var_names: str | Sequence[str] | None = None,
    potentials: Roles | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
    backend: str | None = None,
) -> xr.DataTree:
    """Compare each element's posterior error with its lower bound, and test the draws.

    Parameters
    ----------
    idata
        Posterior draws from any sampler or approximation. It gains the group `information`, which
        `summary` and `plot_crb` read; its other groups are left as they are.
    model
        The PyMC or Bambi model that was fitted; by default the one on the context stack.
    var_names
        Free variables and Deterministics to report; by default all free variables.
    potentials
        For each Potential, "prior" or "likelihood". Only `crb` and `data_share` need this.
    random_seed
        Seeds the simulation that `crb` needs for some likelihoods. Nothing else is random.
    progressbar
        Whether to show progress once the call has run for two seconds.
    backend
        Compile with this PyTensor backend, such as "numba". By default nothing is compiled.

    Returns
    -------
    `idata` itself.
    """
    reading = require_parameters(read(model, backend))
    potentials, idata = known_roles(reading, potentials), as_fit(idata)
    names = selected(var_names, [v.name for v in reading.free], known_names(reading))
    draws = read_draws(reading, idata)
    n = count(draws)
    if n < _LEAST_DRAWS:
        raise ValueError(f"diagnose needs at least {_LEAST_DRAWS} draws, and there are {n}.")
    density = log_density(reading)
    sample, _ = locate(reading, thinned(draws, _SEARCHED_DRAWS))
    require_possible(reading, sample)
    quantities = [Quantity(density, name, sample) for name in names]
    kinked, excluded = irregularities(reading, sample)
    moments = posterior_moments(density, quantities, draws, sample, kinked)
    excluded[moments.edge] = "Some draws were rounded onto the edge of the support."
    keep = excluded == ""
    figures = efficiency(moments, keep, n)

    unchecked = np.concatenate([q.unchecked(excluded) for q in quantities])
    # What is taken as known, being discrete or excluded, hides its part of the uncertainty.
    known = ~keep | (not figures.summed and beside_discrete(reading, sample)) | figures.one_by_one
    loose = np.isin(figures.component, figures.component[known])
    coordinates = sparse.vstack([q.coordinates for q in quantities], format="csr")
    fit = idata["fit"].attrs if "fit" in idata.children else {}
    verdict, reason = judge(figures, coordinates, keep, loose, unchecked, fit)
    checked = verdict != "unchecked"

    layouts = [q.layout for q in quantities]
    smooth = [q.layout.name for q in quantities if not q.stepped]
    rng = np.random.default_rng(random_seed)
    standard = standard_bound(reading, draws, layouts, smooth, potentials, rng)
    efficiencies = np.where(checked, np.exp(figures.log_efficiency.value), np.nan)
    columns = {
        "posterior_mean": figures.mean,
        "posterior_mse": figures.mse,
        "bound": np.where(checked, figures.bound, np.nan),
        "efficiency": efficiencies,
        "mcse": efficiencies * figures.log_efficiency.error,
        "crb": standard.crb,
        "crb_mcse": standard.crb_mcse,
        "data_share": standard.data_share,
        "verdict": verdict,
        "reason": np.array([" ".join(r.split()) for r in reason + " " + standard.reason], object),
    }
    write_group(idata, {name: to_dataset(layouts, x) for name, x in columns.items()})
    return idata


@building()
def summary(
    idata: xr.DataTree,
    var_names: str | Sequence[str] | None = None,
    filter_vars: Literal["like", "regex"] | None = None,
    coords: Mapping[str, Any] | None = None,
    *,
    reasons: bool = False,
) -> pd.DataFrame:
    """Return what `diagnose` found, a row per element.

    The columns are `posterior_mse`; its lower `bound`; their ratio, the `efficiency`, and its
    `mcse`; the standard bound `crb` at the posterior mean; the `data_share`; and the `verdict`.
    `crb_mcse` is added where `crb` was simulated. With `reasons=True`, the column `reason` explains
    each verdict and each missing value. The other arguments select as in `az.summary`.

    For the result of `mse_study`, `sweep` or `sample_size`, there is a row per setting, estimator
    and element.
    """
    if is_study(idata):
        return summarise(idata, var_names, filter_vars, coords)
    columns = read_group(idata, var_names, filter_vars, coords)
    names = ["posterior_mse", "bound", "efficiency", "mcse", "crb", "crb_mcse", "data_share"]
    names += ["verdict", "reason"] if reasons else ["verdict"]
    table = to_frame(**{name: columns[name] for name in names})
    return table if (table["crb_mcse"] > 0).any() else table.drop(columns="crb_mcse")
