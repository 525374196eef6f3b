"""Ops as NumPy functions that accept leading batch axes.

An array may have more axes than its variable. The extra ones come first and broadcast, so one
pass serves many draws and many tangents. An Op without a kernel runs its own `perform` in a loop.
"""

from pymc_ig.engine.kernels import general, indexing, matrices, random, shapes
from pymc_ig.engine.kernels.control import Failure, at_users_point, deferring
from pymc_ig.engine.kernels.dispatch import (
    Diverged,
    Stream,
    agreed,
    batch_shape,
    common_batch,
    core_shape,
    kernel,
    looped,
    performed,
    spread,
)
from pymc_ig.engine.kernels.indexing import positions

__all__ = [
    "Diverged",
    "Failure",
    "Stream",
    "agreed",
    "at_users_point",
    "batch_shape",
    "common_batch",
    "core_shape",
    "deferring",
    "general",
    "indexing",
    "kernel",
    "looped",
    "matrices",
    "performed",
    "positions",
    "random",
    "shapes",
    "spread",
]
