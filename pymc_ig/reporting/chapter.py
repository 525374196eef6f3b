"""A chapter of the report: run every analysis on one model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_ig.comparison.arguments import fitted
from pymc_ig.comparison.fitted_model import FittedModel
from pymc_ig.core.errors import NotDefinedError
from pymc_ig.diagnostics.diagnose import diagnose, summary
from pymc_ig.graph.export.dot import TooLargeError
from pymc_ig.graph.factor_graph import factor_graph
from pymc_ig.information.identifiability import Identifiability
from pymc_ig.model.cache import read
from pymc_ig.model.potentials import Roles
from pymc_ig.multilevel.hierarchy import Hierarchy, hierarchy


@dataclass(frozen=True)
class Missing:
    """A part of the report that does not exist for this model, and the reason."""

    reason: str


@dataclass(frozen=True)
class Chapter:
    """One model's results."""

    name: str
    model: Any
    idata: xr.DataTree
    parameters: int
    observations: int
    source: str
    doubt: str
    drawing: str | Missing
    elements: pd.DataFrame | Missing
    identifiability: Identifiability | Missing
    hierarchy: Hierarchy | Missing


def attempt[T](call: Callable[..., T], *args: Any, **kwargs: Any) -> T | Missing:
    """Return a call's result, or its reason for refusing."""
    try:
        return call(*args, **kwargs)
    except (NotDefinedError, MemoryError, TooLargeError) as error:
        return Missing(str(error))


def examine(
    name: Any,
    model: Any,
    idata: xr.DataTree | None,
    potentials: Roles | None,
    draws: int | None,
    random_seed: np.random.Generator,
    backend: str | None,
) -> Chapter:
    """Fit a model if it has no draws, and run each analysis on it."""
    reading, common = read(model, backend), {"potentials": potentials, "backend": backend}
    idata = fitted(model, reading, draws, random_seed) if idata is None else idata
    source = FittedModel(model, reading, idata)
    source.check()

    levels = attempt(hierarchy, model, idata, **common)
    return Chapter(
        str(name),
        model,
        idata,
        sum(v.layout.size for v in reading.free),
        sum(v.layout.size for v in reading.observed),
        _origin(source),
        source.doubt,
        attempt(lambda: factor_graph(model).to_svg()),
        attempt(_elements, idata, model, random_seed=random_seed, **common),
        levels if isinstance(levels, Missing) else attempt(levels.identifiability),
        levels,
    )


def _origin(source: FittedModel) -> str:
    chains, draws = source.shape
    if source.is_chain:
        return f"{chains:,} × {draws:,} MCMC draws"
    kind = "" if source.fit is None else " from an approximation by ig.fit"
    return f"{chains * draws:,} draws{kind}"


def _elements(idata: xr.DataTree, model: Any, **kwargs: Any) -> pd.DataFrame:
    """Return the diagnosis, with each element's variable and posterior mean."""
    diagnosed = diagnose(idata.copy(), model, **kwargs)
    means = diagnosed["information/posterior_mean"].data_vars
    return summary(diagnosed, reasons=True).assign(
        variable=np.repeat(np.array(list(means), object), [x.size for x in means.values()]),
        mean=np.concatenate([x.to_numpy().ravel() for x in means.values()]),
    )
