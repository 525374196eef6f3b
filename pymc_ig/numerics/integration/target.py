"""The log density that an integral or a projection works on."""

from typing import Protocol

import numpy as np


class Target(Protocol):
    """A log density of rows of coordinates; −inf where it has no value."""

    @property
    def size(self) -> int: ...

    @property
    def cost(self) -> int:
        """Roughly, the array elements that one row takes."""

    def logp(self, u: np.ndarray) -> np.ndarray: ...

    def __call__(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the log density and its gradient."""
