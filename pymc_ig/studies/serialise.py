"""Send anything, lambdas and models included, to another process."""

import pickle
from functools import cached_property, lru_cache
from typing import Any

from pymc_ig.core.calls import building
from pymc_ig.core.pickling import dumps


class ParcelError(TypeError):
    """An object cannot be sent to another process."""


class Parcel[T]:
    """Holds an object as it is, and pickles it once if it leaves the process.

    A worker unpickles equal parcels once, so what it compiles for one task serves the next.
    """

    def __init__(self, content: T) -> None:
        self._content = [content]

    @cached_property
    def _packed(self) -> bytes:
        try:
            with building():
                return dumps(self._content[0])
        except Exception as error:
            raise ParcelError(
                f"The estimator or the model cannot be sent to another process ({error}). Keep "
                "files, locks and connections out of it, or use a ThreadPoolExecutor."
            ) from error

    def __getstate__(self) -> dict[str, Any]:
        return {"_content": [], "_packed": self._packed}

    def open(self) -> T:
        if self._content:
            return self._content[0]
        with building():
            return _unpack(self._packed)


@lru_cache(maxsize=8)
def _unpack(packed: bytes) -> Any:
    return pickle.loads(packed)
