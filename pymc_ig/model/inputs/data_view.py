"""What a user's own estimator is shown of each simulated data set."""

from typing import Any

import numpy as np
from pytensor.graph.basic import Constant

from pymc_ig.engine.program import evaluate
from pymc_ig.model.inputs.data import observed_containers, reused_containers
from pymc_ig.model.inputs.points import is_imputed
from pymc_ig.model.reading import Arrays, Reading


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
