"""The DataTree that `fit` returns, and a start for NUTS from it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from scipy import sparse

from pymc_ig.approximation.draws import ProjectionDraws
from pymc_ig.approximation.project import Projected
from pymc_ig.approximation.targets import JointPosterior
from pymc_ig.core.layout import blocks, labels
from pymc_ig.core.notes import Code
from pymc_ig.core.storable import storable
from pymc_ig.engine.batches import select
from pymc_ig.model import bambi
from pymc_ig.model.density.log_density import log_density
from pymc_ig.model.sampling.outputs import data_groups, posterior_group
from pymc_ig.model.sampling.start import nuts_arguments

FORMAT_VERSION = 1


def build_tree(
    model: Any,
    target: JointPosterior,
    names: tuple[str, ...],
    drawn: ProjectionDraws,
    n: int,
    fit: xr.Dataset,
) -> xr.DataTree:
    """Return the first n draws as `pm.sample` would, with the group `fit`."""
    draws = posterior_group(target.reading, names, select(drawn.values, slice(n)), n)
    if bambi.is_model(model):
        draws = bambi.as_bambi_posterior(draws, bambi.pymc_model(model))
    stats = {"log_p": drawn.log_p, "log_q": drawn.log_q}
    groups = {
        "posterior": draws.assign_attrs(inference_library="pymc_ig"),
        "sample_stats": xr.Dataset(
            {key: (("chain", "draw"), x[None, :n]) for key, x in stats.items()},
            {"chain": draws["chain"], "draw": draws["draw"]},
        ),
        "fit": fit,
    }
    groups |= data_groups(model, target.reading)
    return xr.DataTree.from_dict({name: storable(data) for name, data in groups.items()})


def fit_group(
    target: JointPosterior,
    projected: Projected | None,
    drawn: ProjectionDraws,
    k: float,
    attrs: Mapping[str, str],
) -> xr.Dataset:
    """Return the Gaussian and the figures that describe it."""
    whole, ratios = log_density(target.reading), drawn.log_p - drawn.log_q
    where, mean, sd = blocks(whole.layouts), np.empty(whole.size), np.empty(whole.size)
    in_gaussian = np.zeros(whole.size, bool)
    for v in target.reading.parameters:
        at, u = where[v.u.name], drawn.values[v.u]
        in_gaussian[at] = v in target.density.variables
        if v not in target.density.variables:
            mean[at], sd[at] = u.mean(axis=0).ravel(), u.std(axis=0, ddof=1).ravel()
    entries, start = sparse.coo_array((0, 0)), projected and projected.e_projection
    if projected is not None:
        mean[in_gaussian], sd[in_gaussian] = projected.q.mean, projected.q.sd
        entries = sparse.triu(sparse.coo_array(projected.q.precision), format="coo")
    error = ratios.var() / len(ratios) + (1 / drawn.weighted.ess if drawn.weighted else 0)
    (place,) = np.nonzero(in_gaussian)
    variables: dict[str, Any] = {
        "converged": projected is None or projected.converged,
        "pareto_k": k,
        "elbo": ratios.mean(),
        "elbo_mcse": np.sqrt(error),
        "mcse": _mcse(projected),
        "elbo_trace": ("iteration", np.array(start.trace if start else [], float)),
        "mean": ("coordinate", mean),
        "sd": ("coordinate", sd),
        "projected": ("coordinate", in_gaussian),
        "precision": ("entry", entries.data),
        "precision_row": ("entry", place[entries.row]),
        "precision_column": ("entry", place[entries.col]),
    }
    coords = {
        "coordinate": np.array(labels(whole.layouts), object),
        "iteration": np.arange(len(variables["elbo_trace"][1])),
    }
    return xr.Dataset(variables, coords, {"format_version": FORMAT_VERSION, **attrs})


def _mcse(projected: Projected | None) -> float:
    """Return the Monte Carlo error of the Gaussian's means, in sds. Draws count as independent."""
    if projected is None or projected.propagated is not None:
        return 0.0
    if projected.weighted is not None:
        return projected.weighted.ess**-0.5
    if projected.draws is not None:
        return len(projected.draws) ** -0.5
    return projected.e_projection.mcse if projected.e_projection else 0.0


def stored_codes(group: xr.DataTree) -> list[str]:
    """Return the codes of the notes that make up the `reason` of a stored fit."""
    if "codes" in group.attrs:
        return group.attrs["codes"].split()
    # Releases up to 0.3.0 stored no codes. Their wording can no longer change.
    return [Code.SECOND_MODE] if "second mode" in group.attrs["reason"] else []


def nuts_start(result: xr.DataTree, model: Any = None, **nuts: Any) -> dict[str, Any]:
    """Return arguments for `pm.sample` that start NUTS from a fit.

    The chains start at the fitted mean, and the fitted variances are the first mass matrix, which
    tuning goes on to adapt: `pm.sample(**ig.nuts_start(result), tune=300)`.

    Parameters
    ----------
    result
        What `fit` returned.
    model
        The PyMC model that was fitted; by default the one on the context stack.
    **nuts
        Passed to `pm.NUTS`, such as `target_accept`.

    Returns
    -------
    A dict with `initvals` and `step`.
    """
    if not isinstance(result, xr.DataTree) or "fit" not in result.children:
        raise ValueError("Expected the result of ig.fit, a DataTree with the group 'fit'.")
    group = result["fit"]
    version = group.attrs.get("format_version")
    if version != FORMAT_VERSION:
        raise ValueError(
            f"This fit has format version {version}, and this release reads {FORMAT_VERSION}. "
            "Fit the model again."
        )
    draws = {str(name): x.to_numpy()[0] for name, x in result["posterior"].data_vars.items()}
    names, mean, sd = (group[key].to_numpy() for key in ("coordinate", "mean", "sd"))
    return nuts_arguments(model, list(names), mean, sd**2, draws, nuts)
