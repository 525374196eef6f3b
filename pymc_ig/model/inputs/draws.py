"""Take posterior draws from a DataTree, and refuse those of another model."""

from typing import Any

import numpy as np
import xarray as xr
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.variable import DenseTensorConstant

from pymc_ig.core.errors import listing
from pymc_ig.core.layout import Layout
from pymc_ig.core.matching import LabelError, in_order, is_numbering, paired_labels, unlabelled
from pymc_ig.engine.program import evaluate
from pymc_ig.model.inputs.arguments import as_fit
from pymc_ig.model.reading import Reading, Var

OTHER_MODEL = "These draws seem to come from another model: pass the one that was fitted."
_SAME_DATA = 1e-6  # relative; a sampler may have stored the data in single precision
_CENTRED = 1e-9  # a column's mean, in its standard deviations, that only centring gives


def read_draws(
    reading: Reading, idata: xr.DataTree, same_data: bool = True
) -> dict[Variable, np.ndarray]:
    """Return each free variable's draws, chain after chain, on the user's scale."""
    idata = as_fit(idata)
    if not isinstance(idata, xr.DataTree):
        raise TypeError(
            f"Expected a DataTree of posterior draws, got {type(idata).__name__}. For a "
            "variational fit, pass approx.sample(4000)."
        )
    if "posterior" not in idata.children:
        raise ValueError("The DataTree has no group 'posterior'. Fit the model first.")
    posterior = idata["posterior"].to_dataset()
    from_bambi = posterior.attrs.get("modeling_interface") == "bambi"
    if from_bambi:
        _require_bambi_model(reading)
    # Bambi drops a standardised effect and keeps its product with the scale.
    products = {}
    for v in reading.free:
        product = v.name.removesuffix("_offset")
        if from_bambi and v.name not in posterior and product in reading.deterministics:
            products[v] = product
    missing = [v.name for v in reading.free if products.get(v, v.name) not in posterior]
    if missing:
        raise ValueError(
            f"The posterior has no draws of {listing(map(repr, missing))}. {OTHER_MODEL} "
            "If it is, sample again without var_names."
        )
    draws = {v.x: _array(v, posterior[products.get(v, v.name)]) for v in reading.free}
    for v, name in products.items():
        ones = {v.x: np.ones(v.layout.shape)}
        draws[v.x] = draws[v.x] / evaluate([reading.quantity(name)], draws | ones)[0]
    if same_data:
        _require_same_data(reading, idata)
    return draws


def _array(v: Var, array: xr.DataArray) -> np.ndarray:
    """Return one variable's checked draws, with its elements in the model's order."""
    if not {"chain", "draw"} <= set(array.dims):
        raise ValueError(f"The posterior of {v.name!r} needs the dims 'chain' and 'draw'.")
    array = array.transpose("chain", "draw", ...)
    if sorted(array.shape[2:]) == sorted(v.layout.shape):
        try:
            array = in_order(v.layout, _without_numbering(v.layout, array))
        except LabelError as error:
            raise LabelError(f"In the draws of {v.name!r}: {error} {OTHER_MODEL}") from None
    if array.shape[2:] != v.layout.shape:
        raise ValueError(
            f"The draws of {v.name!r} have shape {array.shape[2:]}, and the model's variable has "
            f"shape {v.layout.shape}. {OTHER_MODEL}"
        )
    values = array.to_numpy().reshape(array.shape[0] * array.shape[1], *v.layout.shape)
    if not np.isfinite(values).all():
        raise ValueError(f"The draws of {v.name!r} hold NaN or infinity. Fit the model again.")
    if not v.continuous and np.any(values != np.round(values)):
        raise ValueError(f"{v.name!r} is discrete and its draws are not whole. {OTHER_MODEL}")
    return values.astype(v.x.type.dtype, copy=False)


def _without_numbering(layout: Layout, array: xr.DataArray) -> xr.DataArray:
    """Drop the labels of a dim that one side only numbers, as ArviZ does where it has no coords."""
    for dim, ours in paired_labels(layout, array).items():
        theirs = array.get_index(dim)
        if (is_numbering(ours) or is_numbering(theirs)) and set(ours) != set(theirs):
            array = unlabelled(array, dim)
    return array


def _require_same_data(reading: Reading, idata: xr.DataTree) -> None:
    observed: dict[Any, Any] = {v.name: v.data for v in reading.observed}
    arrays = evaluate(reading.freeze(list(reading.data_vars.values())))
    constant = dict(zip(reading.data_vars, arrays, strict=True))
    for group, ours in (("observed_data", observed), ("constant_data", constant)):
        if group not in idata.children:
            continue
        for name, array in idata[group].data_vars.items():
            theirs = array.to_numpy().ravel()
            if name in ours and not (
                theirs.size == np.size(ours[name])
                and np.allclose(
                    theirs, np.ravel(ours[name]), rtol=_SAME_DATA, atol=0, equal_nan=True
                )
            ):
                raise ValueError(
                    f"The model's data {name!r} differ from those stored with the draws. "
                    f"{OTHER_MODEL} If pm.set_data was called since, set the data back."
                )


def _require_bambi_model(reading: Reading) -> None:
    """Refuse Bambi's draws with the inner PyMC model where their intercepts differ."""
    graphs = [reading.factors[v.name].logp for v in reading.observed]
    designs = [c.data for c in ancestors(graphs) if isinstance(c, DenseTensorConstant) and c.ndim]
    centred = any(np.any(x) and np.all(abs(x.mean(0)) <= _CENTRED * x.std(0)) for x in designs)
    if centred and not reading.is_bambi:
        raise ValueError(
            "Bambi shifted the draws of the intercept after sampling, so they no longer fit its "
            "inner PyMC model. Pass the Bambi model itself as model=."
        )
