"""The caches: a model is read again only once it has changed, and derived work is kept with it."""

from collections.abc import Callable
from functools import wraps
from typing import Any, Concatenate
from weakref import WeakKeyDictionary

import numpy as np
import pymc as pm
from pytensor.compile import SharedVariable
from scipy import sparse

from pymc_ig.model import bambi
from pymc_ig.model.checks.sizes import require_matching
from pymc_ig.model.reading import Reading

# By model: the objects that it was made of, which are compared by identity, and its reading.
_READINGS: WeakKeyDictionary[Any, tuple[list[Any], Reading]] = WeakKeyDictionary()


def current(model: Any) -> Any:
    """Return the model, or for None the one on the context stack."""
    return pm.modelcontext(None) if model is None else model


def is_model(given: Any) -> bool:
    """Say whether this is a PyMC or Bambi model."""
    return isinstance(given, pm.model.core.BaseModel) or bambi.is_model(given)


def read(model: Any = None, backend: str | None = None, space: str = "user") -> Reading:
    """Return the reading of a PyMC or Bambi model; by default, of the one on the context stack.

    An answer in the `space` "unconstrained" needs PyMC's own coordinates.
    """
    key = current(model)
    if not is_model(key):
        raise TypeError(f"Expected a PyMC or Bambi model, got {type(key).__name__}.")
    is_bambi = bambi.is_model(key)
    model = pymc_model(key)
    parts = [
        *model.named_vars.values(),
        *model.rvs_to_values.values(),
        *model.rvs_to_transforms.values(),
        *model.named_vars_to_dims.values(),
        *model.coords.values(),
    ]
    before, reading = _READINGS.get(key, ([], None))
    same_parts = list(map(id, parts)) == list(map(id, before))
    if reading is None or reading.backend != backend or not same_parts or _was_edited(reading):
        reading = Reading(model, backend, bambi.shifts(key) if is_bambi else {}, is_bambi)
        require_matching(reading)
        reading = reading.sparse()
        _READINGS[key] = parts, reading
    return reading.native if space == "unconstrained" else reading


def forget_readings() -> None:
    """Have every model read again, as when what is known of a distribution has changed."""
    _READINGS.clear()


def _was_edited(reading: Reading) -> bool:
    """Say whether an array of the model has changed, by `pm.set_data` or in place."""
    return not all(_same(_contents(v), copy.data) for v, copy in reading.snapshot.items())


def _contents(v: Any) -> Any:
    return v.get_value(borrow=True) if isinstance(v, SharedVariable) else v.data


def _same(a: Any, b: Any) -> bool:
    if sparse.issparse(a):
        a, b = a.tocoo(), b.tocoo()
        return a.shape == b.shape and all(map(_same, (a.data, *a.coords), (b.data, *b.coords)))
    return np.array_equal(a, b) or np.array_equal(a, b, equal_nan=True)


def per_reading[**P, T](
    build: Callable[Concatenate[Reading, P], T],
) -> Callable[Concatenate[Reading, P], T]:
    """Memoise `build(reading, *args)` for as long as the reading lasts.

    The keyword `example` is no part of the key: it is any point at which graphs can be tried.
    """

    @wraps(build)
    def cached(reading: Reading, /, *args: P.args, **kwargs: P.kwargs) -> T:
        key = (build, *args, *(item for item in kwargs.items() if item[0] != "example"))
        if key not in reading.cache:
            reading.cache[key] = build(reading, *args, **kwargs)
        return reading.cache[key]

    return cached


def pymc_model(model: Any) -> pm.Model:
    """Return the PyMC model that an argument `model=` stands for."""
    return bambi.pymc_model(model) if bambi.is_model(model) else pm.modelcontext(model)
