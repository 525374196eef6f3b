"""Set posterior draws against their bound."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from pymc_ig.core.calls import building, public
from pymc_ig.core.layout import to_dataset, to_frame
from pymc_ig.diagnostics.efficiency import efficiency
from pymc_ig.diagnostics.posterior_moments import measure
from pymc_ig.diagnostics.standard_bound import standard_bound
from pymc_ig.diagnostics.storage import read_group, write_group
from pymc_ig.diagnostics.verdicts import judge
from pymc_ig.engine.batches import count, thinned
from pymc_ig.information.fisher import Seed
from pymc_ig.model.cache import read
from pymc_ig.model.checks.regularity import require_parameters
from pymc_ig.model.density.posterior import Quantity, posterior
from pymc_ig.model.inputs.arguments import as_fit, known_names, selected
from pymc_ig.model.inputs.draws import read_draws
from pymc_ig.model.potentials import Roles, known_roles
from pymc_ig.numerics.integration.jackknife import BATCHES
from pymc_ig.studies.storage import is_study, summarise

_LEAST_DRAWS = 2 * BATCHES
_SAMPLE = 200  # draws that are searched for kinks and jumps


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
    if (n := count(draws)) < _LEAST_DRAWS:
        raise ValueError(f"diagnose needs at least {_LEAST_DRAWS} draws, and there are {n}.")
    density = posterior(reading)
    sample, _ = density.locate(thinned(draws, _SAMPLE))
    density.require_possible(sample)
    quantities = [Quantity(density, name, sample) for name in names]
    kinked, excluded = density.irregularities(sample)
    moments = measure(density, quantities, draws, sample, kinked)
    excluded[moments.edge] = "Some draws were rounded onto the edge of the support."
    keep = excluded == ""
    figures = efficiency(moments, keep, n)

    unchecked = np.concatenate([q.unchecked(excluded) for q in quantities])
    unchecked[(figures.mse == 0) & (figures.bound == 0) & (unchecked == "")] = "It is constant."
    unchecked[~np.isfinite(figures.mse)] = "It is NaN or infinite at some draws."
    # Whatever is held at its draws, discrete or excluded, hides its share of the uncertainty.
    held = ~keep | (not figures.summed and density.beside_discrete(sample)) | figures.one_by_one
    loose = np.isin(figures.component, figures.component[held])
    coordinates = sparse.vstack([q.coordinates for q in quantities], format="csr")
    verdict, reason = judge(figures, coordinates, keep, loose, unchecked)
    fit = idata["fit"].attrs if "fit" in idata.children else {}
    if fit.get("verdict") == "poor" and not np.isin(verdict, ["too_narrow", "mismatch"]).any():
        # ig.fit has log q, and its importance weights show joint faults that no one score does.
        verdict[unchecked == ""], reason[unchecked == ""] = "mismatch", fit["reason"]
    weak = (coordinates @ loose) & (unchecked == "")
    reason[weak] += (
        " The bound is loose: it takes the other parameters as known."
        if figures.one_by_one
        else " The bound is loose: it takes the discrete or unchecked variables as known."
    )

    layouts = [q.layout for q in quantities]
    smooth = [q.layout.name for q in quantities if not q.stepped]
    rng = np.random.default_rng(random_seed)
    standard = standard_bound(reading, draws, layouts, smooth, potentials, rng)
    ratio = np.where(unchecked == "", np.exp(figures.log_efficiency.value), np.nan)
    columns = {
        "posterior_mean": figures.mean,
        "posterior_mse": figures.mse,
        "bound": np.where(unchecked == "", figures.bound, np.nan),
        "efficiency": ratio,
        "mcse": ratio * figures.log_efficiency.error,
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
    found = read_group(idata, var_names, filter_vars, coords)
    names = ["posterior_mse", "bound", "efficiency", "mcse", "crb", "crb_mcse", "data_share"]
    table = to_frame(**{name: found[name] for name in [*names, "verdict"] + ["reason"] * reasons})
    return table if (table["crb_mcse"] > 0).any() else table.drop(columns="crb_mcse")
