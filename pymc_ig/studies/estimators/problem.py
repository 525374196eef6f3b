"""What a built-in estimator is given, and what every estimator returns."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pymc_ig.core.calls import building
from pymc_ig.model.density.refit import Refit, refit
from pymc_ig.model.reading import Arrays, Reading
from pymc_ig.model.sampling.nuts import Settings
from pymc_ig.studies.serialise import Parcel

Seeds = Callable[[int], np.random.Generator]  # a generator for each row of the data

NO_START = "the data have zero density at the model's initial point; set initval"


class Fit(NamedTuple):
    """The estimates from one data set, or None. `trouble` says why they are absent or doubtful.

    An estimator that has several ways names its `method`.
    """

    values: Any
    trouble: str = ""
    method: str = ""


@dataclass(frozen=True)
class EstimationProblem:
    """What a built-in estimator may know. The true values are not among it.

    Unless trial data sets looked `unimodal`, NUTS's chains are checked for modes that they missed.
    """

    reading: Parcel[Reading]
    names: tuple[str, ...]
    known: tuple[str, ...]
    latents: tuple[str, ...]
    initial: Arrays
    settings: Settings
    unimodal: bool = False

    def density(self, jacobian: bool) -> Refit:
        with building():
            return refit(self.reading.open(), self.names, self.known, jacobian)


def n_data_sets(data: Arrays) -> int:
    return len(next(iter(data.values())))


def data_set(data: Arrays, i: int | np.ndarray) -> Arrays:
    """Return one of several data sets, or some."""
    return {name: x[i] for name, x in data.items()}


def allowed_starts(
    density: Refit, centre: np.ndarray, data: Arrays, rng: np.random.Generator
) -> np.ndarray:
    """Return jittered points that the data allow, with less or more jitter if need be."""
    for spread in (1, 0.1, 1e-3, 1e-6, 0, 3, 10):
        points = centre + spread * rng.uniform(-1, 1, (8, len(centre)))
        logp, gradient = density(points, data)
        possible = np.isfinite(logp) & np.isfinite(gradient).all(axis=1)
        if possible.any():
            break
    return points[possible]
