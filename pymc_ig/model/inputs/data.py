"""A model's pm.Data: observed values and design, copies with others, and an estimator's view."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import ancestors

from pymc_ig.core.matching import aligned_data
from pymc_ig.engine.program import evaluate
from pymc_ig.engine.queries import depends
from pymc_ig.model import bambi
from pymc_ig.model.cache import pymc_model, read
from pymc_ig.model.inputs.points import is_imputed
from pymc_ig.model.reading import Arrays, Reading


def containers(reading: Reading) -> dict[str, str]:
    """Return, for each observed variable whose values are a pm.Data, the name of that."""
    name_of = {container: name for name, container in reading.data_vars.items()}
    names = {}
    for v in reading.observed:
        value: Any = reading.observed_graphs[v.rv]
        while value.owner and len(value.owner.inputs) == 1:  # a cast
            (value,) = value.owner.inputs
        if value in name_of:
            names[v.name] = name_of[value]
    return names


def covariates(reading: Reading) -> dict[str, np.ndarray]:
    """Return the other pm.Data on which the model's density depends."""
    graphs = [v.rv for v in reading.free + reading.observed] + list(reading.potentials.values())
    used, observed = set(ancestors(graphs)), containers(reading).values()
    return {
        name: np.asarray(reading.freeze([v])[0].data)
        for name, v in reading.data_vars.items()
        if v in used and name not in observed
    }


def snapshot(model: Any) -> Any:
    """Return a model that a later `pm.set_data` does not change, and that can be pickled."""
    if bambi.is_model(model):
        return bambi.Detached(bambi.pymc_model(model), bambi.shifts(model))
    return _copy(model) if getattr(model, "data_vars", False) else model


def _copy(model: pm.Model) -> pm.Model:
    """Return a copy with its variables in the same order, which `model.copy()` does not keep."""
    copy, places = model.copy(), {v.name: i for i, v in enumerate(model.basic_RVs)}
    for variables in copy.free_RVs, copy.observed_RVs:
        variables.sort(key=lambda v: places[v.name])
    return copy


def with_arrays(model: Any, arrays: Mapping[str, np.ndarray]) -> pm.Model:
    """Return a copy with other values in some pm.Data. A dim that changes length is renumbered."""
    copy = _copy(pymc_model(model))
    for name, x in arrays.items():
        dims = zip(copy.named_vars_to_dims.get(name) or (), x.shape, strict=False)
        labelled = {d: n for d, n in dims if copy.coords.get(d) is not None}
        coords = {d: range(n) for d, n in labelled.items() if len(copy.coords[d]) != n}
        copy.set_data(name, x, coords=coords)
    return copy


def observed_containers(reading: Reading) -> list[str]:
    """Return the pm.Data from which any observed values are computed."""
    used = set(ancestors(reading.observed_graphs.values()))
    return [name for name, container in reading.data_vars.items() if container in used]


def reused_containers(reading: Reading) -> list[str]:
    """Return the pm.Data that are observed and that also enter a distribution."""
    variables = [v for v in reading.free + reading.observed if v.name not in reading.loops]
    graphs = [v.rv for v in variables] + list(reading.potentials.values())
    return [n for n in observed_containers(reading) if depends(graphs, [reading.data_vars[n]])]


def with_data(model: Any, data: Mapping[str, Any]) -> pm.Model:
    """Return a copy with a sweep's values in some pm.Data, matched to them by their labels."""
    copy = pymc_model(model).copy()
    reading = read(model)
    for name, value in data.items():
        (old,) = evaluate(reading.freeze([reading.data_vars[name]]))
        new = aligned_data(reading.layout(name, np.shape(old)), value, f"over[{name!r}]")
        pm.set_data({name: new}, model=copy)
    return copy


class DataView:
    """The dict of data that a user's estimator gets for one replicate, with the design in it.

    It holds arrays only, so that it is cheap to send to a worker.
    """

    def __init__(self, reading: Reading) -> None:
        observed, reused = observed_containers(reading), reused_containers(reading)
        design = {name: v for name, v in reading.data_vars.items() if name not in observed}
        frozen = reading.freeze(list(design.values()))
        self._design = {
            name: v.data if isinstance(v, Constant) else evaluate([v])[0]
            for name, v in zip(design, frozen, strict=True)
        }
        self._aliases = {
            name: v.name
            for v in reading.observed
            for name in observed
            if reading.observed_graphs[v.rv] is reading.data_vars[name] and name not in reused
        }
        imputed = [v.name for v in reading.free if is_imputed(reading, v)]
        partly_observed = [name.removesuffix("_unobserved") for name in imputed]
        self._gaps = {name: _seen(reading, name) for name in partly_observed}

    def __call__(self, replicate: Arrays) -> dict[str, Any]:
        data = {name: _read_only(x) for name, x in self._design.items()}
        data |= {name: np.array(x) for name, x in replicate.items()}
        for name, seen in self._gaps.items():
            data[name] = np.full(seen.shape, np.nan)
            data[name][seen] = replicate[f"{name}_observed"]
        return data | {alias: data[name] for alias, name in self._aliases.items()}


def _seen(reading: Reading, name: str) -> np.ndarray:
    """Return where a partly observed variable is observed."""
    point = {
        v.x: np.full(v.layout.shape, v.data is not None, v.x.type.dtype)
        for v in reading.free + reading.observed
    }
    return evaluate([reading.quantity(name)], point)[0] == 1


def _read_only(x: Any) -> Any:
    if not isinstance(x, np.ndarray):
        return x.copy()
    view = x.view()
    view.flags.writeable = False
    return view
