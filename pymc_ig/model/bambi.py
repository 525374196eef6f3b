"""Bambi models: the PyMC model inside, and how Bambi's reported values differ from it.

Bambi samples the intercept of centred predictors, and reports that of the original ones.
"""

from dataclasses import dataclass
from typing import Any

import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.graph.basic import Variable


@dataclass(frozen=True, eq=False)
class Detached:
    """What is read of a Bambi model. The model holds its caller's frame, so it does not pickle."""

    model: pm.Model
    shifts: dict[str, Variable]


def is_model(model: Any) -> bool:
    """Say whether this is a `bambi.Model` or stands for one, without importing Bambi."""
    return any(c is Detached or c.__module__ == "bambi.models" for c in type(model).__mro__)


def pymc_model(model: Any) -> pm.Model:
    """Return the PyMC model inside a Bambi model."""
    if isinstance(model, Detached):
        return model.model
    if model.backend is None:
        raise ValueError("This Bambi model has not been built. Call its build() or fit() first.")
    return model.backend.model


def shifts(model: Any) -> dict[str, Variable]:
    """Return, for each centred intercept, the sampled value less the reported one."""
    if isinstance(model, Detached):
        return model.shifts
    from bambi.utils import get_aliased_name

    by_intercept = {}
    for part in model.backend.distributional_components.values():
        terms = part.component
        if terms.intercept_term and terms.common_terms and model.center_predictors:
            slopes = [model.backend.model[get_aliased_name(t)] for t in terms.common_terms.values()]
            name = get_aliased_name(terms.intercept_term)
            ndim = 1 + model.backend.model[name].ndim  # a categorical response adds an axis
            stacked = pt.concatenate([pt.atleast_Nd(slope, n=ndim) for slope in slopes])
            by_intercept[name] = pt.dot(part.design_matrix_without_intercept.mean(axis=0), stacked)
    return by_intercept


def as_bambi_posterior(draws: xr.Dataset, model: pm.Model) -> xr.Dataset:
    """Arrange draws as Bambi's own fit does. Its `predict` reads group effects by position."""
    dims = [dim for dim in model.coords if dim in draws.dims]
    groups = [dim for dim in dims if dim.endswith("__factor_dim")]
    others = [dim for dim in dims if dim not in groups]
    arranged = draws.transpose("chain", "draw", *others, ..., *groups)
    return arranged.assign_attrs(modeling_interface="bambi")
