"""The vector field c = M⁻¹∇ψ of the weighted bound, and its terms at a batch of draws.

For any such field, MSE ≥ E[c·∇ψ]² / E[g²] with g = c·s + div c (Bobrovsky, Mayer-Wolf and Zakai
1987). M is symmetric, so one solve gives c·s for every ψ, and one more gives a term of div c.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pymc_ig.bayesian.joint import Draws, JointSource, Quantities
from pymc_ig.bayesian.van_trees import require_finite
from pymc_ig.numerics.linalg.batched_ldl import Elimination, Factors, adder, apply, keys, matches

_EXACT = 8  # coordinates whose terms of the divergence are taken one by one, in a small model
_STEP = 1e-5  # of the differences, in prior spreads
_RIDGE = 1e-10  # part of M's definition: it keeps extreme draws within working precision


class FieldTerms(NamedTuple):
    """The field's terms at some draws. The last two axes of each are (element, draw)."""

    slope: np.ndarray  # c·∇ψ
    g: np.ndarray  # two independent estimates of c·s + div c, with the data integrated out
    slope_change: np.ndarray  # two of c·∇ log(slope), which damping needs
    data_variance: np.ndarray  # of the data's part of g, which has mean zero

    @property
    def square(self) -> np.ndarray:
        """An unbiased estimate of g²."""
        return self.g[0] * self.g[1] + self.data_variance

    def of(self, elements: np.ndarray) -> "FieldTerms":
        return FieldTerms(*(x[..., elements, :] for x in self))

    def damped(self, cap: np.ndarray) -> "FieldTerms":
        """Return the terms of c / √(1 + (c·∇ψ / cap)²), which keeps c·∇ψ below each cap."""
        if np.isinf(cap).all():
            return self
        weight = 1 / np.hypot(1, self.slope / cap[:, None])
        g = weight * (self.g - (1 - weight**2) * self.slope_change)
        return FieldTerms(weight * self.slope, g, self.slope_change, weight**2 * self.data_variance)


class FieldBatch(NamedTuple):
    """The terms, with J's integrand and ∇ψ for the textbook bound."""

    terms: FieldTerms
    information: np.ndarray
    gradient: np.ndarray


class VectorField:
    """The field c = M⁻¹∇ψ for each element of ψ. A call gives its terms at some draws."""

    def __init__(self, source: JointSource, quantities: Quantities) -> None:
        self.source, self.quantities = source, quantities
        n, rows, cols = source.size, quantities.rows, quantities.cols
        self._to_row = adder(rows, quantities.size)
        # ∇ψᵀ M⁻¹ ∇ψ needs a few entries of the inverse if ∇ψ is short, and otherwise a solve.
        long = np.bincount(rows, minlength=quantities.size) ** 2 > max(2 * n, 64)
        short, self._long = np.flatnonzero(~long[rows]), np.flatnonzero(long[rows])
        self._a, self._b = (short[i] for i in matches(rows[short], rows[short]))
        wanted = keys(cols[self._a], cols[self._b], n)
        self._plan = Elimination(source.keys, n, also=wanted)
        self._slots, self._to_form = self._plan.slots(wanted), adder(rows[self._a], quantities.size)
        self._long_rows, self._column = np.unique(rows[self._long], return_inverse=True)
        self.choose_directions(careful=False)
        solves = n * len(self._long_rows)
        self.width = max(source.width, self._plan.width, quantities.width, len(wanted), solves)

    def choose_directions(self, careful: bool) -> None:
        """Choose how to take div c: exactly along some coordinates, by probes for the rest.

        Two Hutchinson probes serve for all, but add noise. If `careful`, scalars and short vectors
        are taken exactly. Coordinates on which c does not depend need neither.
        """
        inputs = self.source.metric_inputs | self.quantities.gradient_inputs
        blocks = [block for symbol, block in self.source.blocks.items() if symbol in inputs]
        careful |= sum(block.stop - block.start for block in blocks) <= 3
        room = _EXACT if self.source.width < 2000 else 3
        self._exact: list[int] = []
        self._probed = np.zeros(self.source.size, bool)
        for block in sorted(blocks, key=lambda block: block.stop - block.start):
            size = block.stop - block.start
            if careful and (size == 1 or len(self._exact) + size <= room):
                self._exact += range(block.start, block.stop)
            else:
                self._probed[block] = True

    @property
    def work(self) -> int:
        """The cost of one draw, in array elements. M is formed anew for each direction."""
        directions = len(self._exact) + 2 * bool(self._probed.any())
        return self.width * (directions + 3) + 5 * self.source.overhead

    def _directions(self, n: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
        """Yield the exact directions and then two probes: (coordinate, draw), in prior spreads."""
        for i in self._exact:
            yield np.eye(self.source.size, 1, -i)
        for _ in range(2 * self._probed.any()):
            yield rng.choice([-1.0, 1.0], (self.source.size, n)) * self._probed[:, None]

    def _along(self, gradient: np.ndarray, x: np.ndarray) -> np.ndarray:
        """Return ∇ψ·x for x of shape (coordinate, column, draw)."""
        return apply(self._to_row, gradient[:, None] * x[self.quantities.cols])

    def _slope(self, factors: Factors, gradient: np.ndarray) -> np.ndarray:
        terms = factors.inverse[self._slots] * (gradient[self._a] * gradient[self._b])
        slope = self._to_form @ terms
        if len(self._long):
            b = np.zeros((self.source.size, len(self._long_rows), gradient.shape[1]))
            b[self.quantities.cols[self._long], self._column] = gradient[self._long]
            slope[self._long_rows] = (b * factors.solve(b)).sum(axis=0)
        return slope

    def __call__(self, values: Draws, rng: np.random.Generator, dampable: bool) -> FieldBatch:
        """Return the terms of c. If `dampable`, also what damping needs, which costs more."""
        source, quantities = self.source, self.quantities
        local, gradient = source.local(values), quantities.gradient(values)
        require_finite(source, local.information)
        score, spread = source.score(values), source.spread[:, None]
        n, factors = score.shape[1], self._plan.factorise(local.metric, _RIDGE)

        def project(x: np.ndarray) -> np.ndarray:
            return self._along(gradient, factors.solve(x))

        slope = np.broadcast_to(self._slope(factors, gradient), (quantities.size, n))

        g, slope_change = np.stack([project(score[:, None])[:, 0]] * 2), np.zeros((2, *slope.shape))
        for i, z in enumerate(self._directions(n, rng), -len(self._exact)):
            there, moved = source.moved(values, _STEP * z * spread)
            metric = source.metric_after(local, there, moved)
            new = factors if metric is None else self._plan.factorise(metric, _RIDGE)
            new_gradient = gradient
            if moved & quantities.gradient_inputs:
                new_gradient = quantities.gradient(there)
            w, copies = (z / spread)[:, None], slice(None) if i < 0 else i
            solved = factors.solve(w)
            before = self._along(gradient, solved)[:, 0]
            after = self._along(new_gradient, solved if metric is None else new.solve(w))[:, 0]
            g[copies] += (after - before) / _STEP
            if dampable:
                change = self._slope(new, new_gradient) - slope
                change = change / np.where(slope > 0, slope, np.inf)
                slope_change[copies] += before * change / _STEP
        terms = FieldTerms(slope, g, slope_change, source.data_variance(values, rng, project))
        return FieldBatch(terms, local.information, gradient)
