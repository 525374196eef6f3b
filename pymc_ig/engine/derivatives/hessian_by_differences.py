"""A Hessian by differences of the gradient, for Ops that have only a first derivative."""

from collections.abc import Sequence

import numpy as np
from pytensor.graph.basic import Variable
from scipy import sparse

from pymc_ig.core.memory import require_memory
from pymc_ig.engine.batches import Values
from pymc_ig.engine.program import Program, rows
from pymc_ig.numerics.linalg.gram import Gram
from pymc_ig.numerics.passes import passes

NOTE = "An Op has no second derivative, so the Hessian is from central differences of the gradient."
_STEP = 1e-3  # of the value, and then of its conditional sd if that is less


class DifferencedHessian:
    """The part of `Hessian` that one point needs. It costs four gradients for each element."""

    def __init__(self, gradient: Program, wrt: Sequence[Variable]) -> None:
        self._gradient, self._wrt = gradient, wrt

    def negated(self, point: Values) -> Gram:
        """Return minus the Hessian."""
        x = np.concatenate([np.ravel(point[v]) for v in self._wrt])
        job = f"A Hessian of {len(x):,} elements by differences"
        require_memory(48 * len(x) ** 2, job, "Give the Op's gradient a `pullback` too.")
        first = _STEP * np.where(x == 0, 1e-3, abs(x))
        with np.errstate(divide="ignore"):
            sd = abs(self._along(point, x, first).diagonal()) ** -0.5
        # An element that is nearly 0 needs a longer step, but not one across the edge of its range.
        matrix = self._along(point, x, np.where(np.isfinite(sd), _STEP * sd, first).clip(max=first))
        short = np.isfinite(sd) & (first < 1e-3 * _STEP * sd)
        if short.any():
            longer = self._along(point, x, np.where(short, _STEP * sd, first))
            matrix = np.where(short[:, None] & np.isfinite(longer), longer, matrix)
        return Gram([], sparse.csr_array(-(matrix + matrix.T) / 2))

    def _along(self, point: Values, x: np.ndarray, steps: np.ndarray) -> np.ndarray:
        moved = x + np.concatenate([np.diag(steps), -np.diag(steps)])
        ends = np.cumsum([np.size(point[v]) for v in self._wrt])[:-1]
        slopes = []
        for part in passes(len(moved), self._gradient.width(point)):
            pairs = zip(self._wrt, np.split(moved[part], ends, axis=1), strict=True)
            values = {v: a.reshape(len(a), *np.shape(point[v])) for v, a in pairs}
            slopes.append(np.hstack(rows(self._gradient, {**point, **values}, derivatives=True)))
        above, below = np.split(np.concatenate(slopes), 2)
        return (above - below) / (2 * steps[:, None])
