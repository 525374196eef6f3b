"""The latents' own marginals, and the marginal likelihood."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from pymc_ig.core.calls import public
from pymc_ig.core.layout import Layout
from pymc_ig.core.storable import storable
from pymc_ig.latent.fisher.expected import require_possible
from pymc_ig.latent.marginal import marginal
from pymc_ig.latent.method import Method
from pymc_ig.model.cache import read
from pymc_ig.model.inputs.arguments import as_point
from pymc_ig.model.inputs.points import At
from pymc_ig.model.potentials import Roles
from pymc_ig.numerics.integration.jackknife import BATCHES


@public("Latent marginals")
def latent_marginals(
    model: Any = None,
    at: At | None = None,
    marginalize: str | Sequence[str] | None = None,
    *,
    method: Method | None = None,
    potentials: Roles | None = None,
    draws: int | None = None,
    random_seed: int | np.random.Generator | np.random.SeedSequence | None = None,
    progressbar: bool = True,
    backend: str | None = None,
) -> xr.DataTree:
    """Return each latent's distribution given the data and `at`, and the marginal likelihood.

    Parameters
    ----------
    model
        A PyMC or Bambi model; by default the one on the context stack.
    at
        A value on the user's scale for each free variable that is not a latent, or a fitted
        DataTree for its posterior mean.
    marginalize
        The latents' names; by default the free variables that a dict `at` leaves out.
    method
        "gaussian", "sum-product", "quadrature", "laplace", "loopy" or "sampling". By default it is
        chosen from the graph, and an approximation is used only where a sample confirms it.
    potentials
        For each Potential, "prior" or "likelihood". A prior on the latents is normalised.
    draws
        How many draws of the latents to keep, where they are sampled.
    random_seed
        Seeds that sampling.
    progressbar
        Whether to show progress once the call has run for two seconds.
    backend
        Compile with this PyTensor backend. By default nothing is compiled.

    Returns
    -------
    xarray.DataTree
        The groups `mean` and `sd`; `probability` for discrete latents, along a dimension
        `<name>_state`; and where the latents are sampled, `mcse` (of the means), `sd_mcse` and
        `probability_mcse`. The root holds
        `log_likelihood` and `log_likelihood_mcse`, and attributes `method`, `exact` and `notes`.
    """
    reading = read(model, backend)
    at = as_point(at)
    if marginalize is None:
        if isinstance(at, xr.DataTree):
            raise ValueError("With a fitted DataTree for at=, name the latents in marginalize=.")
        marginalize = [v.name for v in reading.free if v.name not in (at or {})]
    m = marginal(reading, marginalize, potentials, method=method)
    if draws is not None:
        if not isinstance(draws, int | np.integer) or draws < 50 * BATCHES:
            raise ValueError(
                f"draws must be a whole number, at least {50 * BATCHES}, got {draws!r}."
            )
        m = m.with_sampler(length=-(-draws // BATCHES))
    m, conditional = m.solved(m.reading.point(at), np.random.default_rng(random_seed), order=0)
    require_possible(m, conditional.log_likelihood)
    moments = conditional.moments()
    states = moments.pop("state", {})
    layouts = {v.name: v.layout for v in m.reading.latents}
    groups = {}
    for group, arrays in moments.items():
        axes = states if group in ("probability", "probability_mcse") else {}
        data = {name: _labelled(layouts[name], x[0], axes.get(name)) for name, x in arrays.items()}
        if data:
            groups[group] = storable(xr.Dataset(data))
    root = xr.Dataset(
        {
            "log_likelihood": conditional.log_likelihood[0],
            "log_likelihood_mcse": conditional.log_likelihood_mcse[0],
        },
        attrs={"method": m.method.name, "exact": int(m.exact), "notes": " ".join(m.notes)},
    )
    return xr.DataTree.from_dict({"/": root, **groups})


def _labelled(layout: Layout, x: np.ndarray, states: np.ndarray | None) -> xr.DataArray:
    coords = dict(layout.coords) | ({} if states is None else {f"{layout.name}_state": states})
    return xr.DataArray(np.array(x), {d: (d, index) for d, index in coords.items()}, list(coords))
