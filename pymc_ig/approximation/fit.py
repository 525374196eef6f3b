"""Approximate a posterior by projecting it onto a Gaussian."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, Literal

import numpy as np
import xarray as xr

from pymc_ig.approximation.choose import Fitter, choose_fit
from pymc_ig.approximation.project import FAMILIES, METHODS, Projected
from pymc_ig.approximation.result import build_tree, fit_group
from pymc_ig.approximation.targets import JointPosterior
from pymc_ig.core.calls import public
from pymc_ig.core.errors import NotDefinedError, unknown_name, warn
from pymc_ig.core.notes import Note
from pymc_ig.information.fisher import Seed
from pymc_ig.model.cache import read
from pymc_ig.model.inputs.arguments import known_names, selected
from pymc_ig.model.inputs.draws import read_draws
from pymc_ig.model.reading import Reading
from pymc_ig.model.sampling.start import initial_values
from pymc_ig.model.structure.effects import suggested_latents

_LEAST_DRAWS = 500  # that are made, so that the verdict does not rest on fewer


class PoorFitWarning(UserWarning):
    """The draws that `fit` returned are not a good stand-in for the posterior."""


@public("Fitting")
def fit(
    model: Any = None,
    projection: Literal["e", "m"] = "e",
    *,
    family: Literal["sparse", "mean_field", "blocks", "dense"] | None = None,
    marginalize: str | Sequence[str] | None = None,
    method: Literal["importance", "ep"] | None = None,
    idata: xr.DataTree | None = None,
    resample: bool | None = None,
    draws: int = 1000,
    var_names: str | Sequence[str] | None = None,
    random_seed: Seed = None,
    progressbar: bool = True,
    backend: str | None = None,
) -> xr.DataTree:
    """Approximate the posterior by a Gaussian in PyMC's unconstrained coordinates, and draw.

    Parameters
    ----------
    model
        A PyMC or Bambi model; by default the one on the context stack.
    projection
        "e" minimises KL(q ‖ p), which is variational inference. "m" minimises KL(p ‖ q), which
        matches the posterior's moments.
    family
        "sparse" gives the precision the factor graph's pattern; "mean_field" makes all coordinates
        independent, and "blocks" the variables; "dense" needs no second derivative. By default it
        is the cheaper of "sparse" and "dense", whose e-projections are the same.
    marginalize
        Free variables to integrate out, and to draw afterwards given the others. Discrete ones
        always are. By default, where the Gaussian fails and no family is named, so are the latents
        that the graph makes evident; an empty list prevents that.
    method
        For the m-projection, "importance" sampling or "ep", expectation propagation. By default,
        the first where it is accurate.
    idata
        For the m-projection, posterior draws whose moments to match.
    resample
        Whether to correct the draws by importance resampling, after which they are not Gaussian.
        By default that is done for an e-projection with latents marginalised and no family named.
    draws
        The number of draws to return.
    var_names
        Free variables and Deterministics to store; by default all.
    random_seed
        Seeds the fit and the draws.
    progressbar
        Whether to show progress once the call has run for two seconds.
    backend
        Compile with this PyTensor backend, such as "numba". By default nothing is compiled.

    Returns
    -------
    A DataTree like `pm.sample`'s, with one chain. `sample_stats` holds `log_p` and `log_q`. The
    group `fit` holds `elbo`, `elbo_trace`, `pareto_k`, `converged` and the Gaussian, and in its
    attributes the `verdict`, "ok" or "poor", with the `reason`.

    Warns
    -----
    PoorFitWarning
        Where the verdict is "poor". The message says what to try.
    """
    _check(projection, family, method, idata, draws)
    reading = read(model, backend).native if family == "mean_field" else read(model, backend)
    names = _stored(reading, var_names)
    given = None if idata is None else read_draws(reading, idata)
    rng = np.random.default_rng(random_seed)
    with np.errstate(all="ignore"):
        initial, n = initial_values(model, reading), max(draws, _LEAST_DRAWS)
        fitter = Fitter(projection, family, method, given, resample, n, initial, rng)
        target, projected, drawn, quality = choose_fit(fitter, reading, marginalize)
    reason = [*quality.faults, *quality.notes]
    if quality.is_poor:
        reason.append(_advice(fitter, target, projected))
    attrs = {
        "verdict": quality.verdict,
        "reason": " ".join(reason),
        "codes": " ".join(note.code for note in reason if isinstance(note, Note) and note.code),
        "projection": projection,
        "family": family or "full",
        "method": projected.method if projected else "none",
        "marginalized": ", ".join(target.latents),
        "latent_method": target.method.name,
    }
    group = fit_group(target, projected, drawn, quality.k, attrs)
    group["resampled"] = drawn.weighted is not None
    tree = build_tree(model, target, names, drawn, draws, group)
    if quality.is_poor:
        warn(f"This fit is poor. {attrs['reason']}", PoorFitWarning)
    return tree


def _check(projection: str, family: Any, method: Any, idata: Any, draws: Any) -> None:
    if projection not in ("e", "m"):
        raise unknown_name(projection, ["e", "m"], "projection=")
    if family not in (None, *FAMILIES):
        raise unknown_name(family, FAMILIES, "family=")
    if method not in (None, *METHODS):
        raise unknown_name(method, METHODS, "method=")
    if projection == "e" and (method is not None or idata is not None):
        raise ValueError("method= and idata= belong to the m-projection. Add projection='m'.")
    if method is not None and idata is not None:
        raise ValueError("The moments of idata= need no method=. Pass one or the other.")
    if isinstance(draws, bool) or not isinstance(draws, Integral) or int(draws) < 1:
        raise ValueError(f"draws= must be a positive integer, not {draws!r}.")


def _stored(reading: Reading, var_names: str | Sequence[str] | None) -> tuple[str, ...]:
    if not reading.free:
        raise NotDefinedError("The model has no free variable to fit. Give something a prior.")
    known = known_names(reading)
    names = selected(var_names, known, known)
    for name in names:
        if name not in known:
            raise unknown_name(name, known, "var_names")
    return tuple(names)


def _advice(fitter: Fitter, target: JointPosterior, projected: Projected | None) -> str:
    """Say what to try after a poor fit."""
    options = []
    if fitter.family in ("mean_field", "blocks"):
        options.append("the default family")
    names = [] if target.latents else suggested_latents(target.reading)
    if names:
        options.append(f"marginalize={names!r}")
    if projected is not None and projected.interpolation is not None and target.exact:
        options.append(f"marginalize={target.latents!r}, which integrates at every draw")
    sound = projected is not None and projected.converged and projected.second_mode is None
    if sound and target.size <= 30 and not (fitter.resample or target.latents):
        options.append("resample=True")
    if projected is not None and projected.second_mode is not None:
        return "Try breaking the symmetry, as an ordered transform does, or pm.sample_smc."
    options.append("pm.sample(**ig.nuts_start(result))")
    return f"Try {', or '.join(options)}."
