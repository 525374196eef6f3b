"""Sparse precision matrices: read from a few products, then factorised, a batch at a time.

Arrays have the batch before their last axis, which runs over rows or over the stored entries.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy import sparse

from pymc_ig.core.memory import require_memory
from pymc_ig.numerics.linalg.batched_ldl import Elimination, adder, apply, keys
from pymc_ig.numerics.linalg.colouring import colour_symmetric


class Structure:
    """The entries (rows, cols) of one triangle of a symmetric n × n matrix, each once."""

    def __init__(self, rows: np.ndarray, cols: np.ndarray, n: int, dense: int = 0) -> None:
        self.rows, self.cols, self.n, self.dense = rows, cols, n, dense
        self.times = np.where(rows == cols, 1.0, 2.0)
        (diagonal,) = np.nonzero(rows == cols)
        self.diagonal = diagonal[np.argsort(rows[diagonal])]

    @cached_property
    def plan(self) -> Elimination:
        return Elimination(keys(self.rows, self.cols, self.n), self.n, np.zeros(0, int), self.dense)

    @cached_property
    def slots(self) -> np.ndarray:
        return self.plan.slots(keys(self.rows, self.cols, self.n))

    def matrix(self, entries: np.ndarray) -> sparse.csr_array:
        """Return one whole matrix."""
        half = sparse.csr_array((entries * self.times / 2, (self.rows, self.cols)), (self.n,) * 2)
        return sparse.csr_array(half + half.T)


class Probes(Structure):
    """A pattern with a colouring, so that one product for each colour gives all its entries.

    Rows from `split` on, and rows that are short, give their entries in the others' columns too.
    """

    def __init__(self, pattern: sparse.csr_array, split: int) -> None:
        n = pattern.shape[0]
        pattern = sparse.csr_array(pattern + pattern.T + sparse.eye_array(n, dtype=bool))
        self.colours, rows, cols = colour_symmetric(pattern, split)
        self.n_colours = int(self.colours.max(initial=-1)) + 1
        job = f"A precision of {n:,} rows that needs {self.n_colours:,} products"
        require_memory(80 * n * self.n_colours, job, "Use fewer latents that meet each other.")
        super().__init__(rows, cols, n)

    def seeds(self) -> np.ndarray:
        """Return the vectors v to multiply by: (colour, 1, row)."""
        return (self.colours == np.arange(self.n_colours)[:, None, None]).astype(float)

    def read(self, products: np.ndarray) -> np.ndarray:
        """Return the entries from the products (colour, ..., row)."""
        return np.moveaxis(products[self.colours[self.cols], ..., self.rows], 0, -1)

    def partners(self, entries: np.ndarray) -> np.ndarray:
        """Return u such that Σ uᵀ A v over the colours is tr(A B), where B has these entries."""
        out = np.zeros((self.n_colours, len(entries), self.n))
        out[self.colours[self.cols], :, self.rows] = (entries * self.times).T
        return out


class BatchedPrecision:
    """A batch of factorised matrices A. What rests on a pivot that is not positive is NaN."""

    def __init__(self, structure: Structure, entries: np.ndarray) -> None:
        if len(entries) > 1 and (entries == entries[:1]).all():
            entries = entries[:1]
        self.structure, self.entries, self._plan = structure, entries, structure.plan
        with np.errstate(all="ignore"):
            self._factors = self._plan.factorise(entries.T)

    @np.errstate(all="ignore")
    def solve(self, b: np.ndarray) -> np.ndarray:
        """Return A⁻¹ b for b of shape (..., batch, row)."""
        columns = b.reshape(-1, *b.shape[-2:]).transpose(2, 0, 1)
        if len(self.entries) == 1:
            x = self._factors.solve(columns.reshape(len(columns), -1, 1)).reshape(columns.shape)
        else:
            x = self._factors.solve(columns)
        return x.transpose(1, 2, 0).reshape(*b.shape[:-2], -1, b.shape[-1])

    @cached_property
    @np.errstate(all="ignore")
    def log_pivots(self) -> np.ndarray:
        """The log of each row's pivot. Over a connected component they add up to its log det."""
        out = np.empty((len(self.entries), self.structure.n))
        for r, reciprocal, _ in self._factors._steps:
            out[:, r.pivots] = -np.log(reciprocal.T)
        out[:, self._plan.rest] = -2 * np.log(self._factors._root.diagonal(0, 1, 2))
        return out

    @cached_property
    @np.errstate(all="ignore")
    def covariances(self) -> np.ndarray:
        """The entries of A⁻¹ on the pattern."""
        return self._factors.inverse[self.structure.slots].T

    @property
    @np.errstate(all="ignore")
    def sd(self) -> np.ndarray:
        """The roots of the diagonal of A⁻¹."""
        return np.sqrt(self.covariances[:, self.structure.diagonal])

    @np.errstate(all="ignore")
    def colour(self, white: np.ndarray) -> np.ndarray:
        """Return R ε, where R Rᵀ = A⁻¹, for ε of shape (draw, batch, row)."""
        x = np.array(white.transpose(2, 0, 1), float, order="C")
        if x.shape[-1] < len(self.entries):
            x = np.repeat(x, len(self.entries), axis=-1)
        rest = self._plan.rest
        if len(rest):
            x[rest] = np.moveaxis(self._factors._root.mT @ np.moveaxis(x[rest], -1, 0), 0, -1)
        for r, reciprocal, lower in reversed(self._factors._steps):
            known = apply(r.to_pivot, lower[:, None] * x[r.other])
            x[r.pivots] = x[r.pivots] * np.sqrt(reciprocal)[:, None] - known
        return x.transpose(1, 2, 0)

    def times(self, x: np.ndarray) -> np.ndarray:
        """Return A x for x of shape (draw, batch, row)."""
        s, x = self.structure, x.transpose(2, 0, 1)
        half = (self.entries * s.times / 2).T[:, None]
        lower, upper = (
            apply(adder(i, s.n), half * x[j]) for i, j in [(s.rows, s.cols), (s.cols, s.rows)]
        )
        return (lower + upper).transpose(1, 2, 0)

    def whiten(self, gradient: np.ndarray) -> np.ndarray:
        """Return Rᵀ g, which carries a gradient (draw, batch, row) from R ε to ε."""
        x = np.array(gradient.transpose(2, 0, 1), float, order="C")
        for r, reciprocal, lower in self._factors._steps:
            x[r.reached] -= apply(r.to_other, lower[:, None] * x[r.pivots[r.owner]])
            x[r.pivots] *= np.sqrt(reciprocal)[:, None]
        rest = self._plan.rest
        if len(rest):
            x[rest] = np.moveaxis(self._factors._root @ np.moveaxis(x[rest], -1, 0), 0, -1)
        return x.transpose(1, 2, 0)

    @np.errstate(all="ignore")
    def traces(self, directions: np.ndarray, gram: Callable | None = None) -> np.ndarray:
        """Return tr(A⁻¹ Dᵢ A⁻¹ Dⱼ) as (batch, i, j), for entries of shape (i, batch, entry).

        The factorisation is differentiated along each D. The trace is then a sum over pivots d
        with columns l of ∂d ∂d / d² + 2 d ∂lᵀ A⁻¹ ∂l, which needs A⁻¹ on the pattern only.
        `gram(a, b, rows)` may stand in for aᵀ b, of (batch, item, i), given each item's row of A.
        """
        inverse, k = self._factors.inverse, len(directions)
        batch = max(directions.shape[1], len(self.entries))
        require_memory(
            48 * self._plan.width * k * batch,
            "A marginal information matrix",
            "Use a smaller model.",
        )
        work, total = np.zeros((len(inverse), k, batch)), np.zeros(())

        def summed(a: np.ndarray, b: np.ndarray, rows: np.ndarray) -> np.ndarray:
            a, b = (np.ascontiguousarray(x.transpose(2, 0, 1)) for x in (a, b))
            return gram(a, b, rows) if gram else a.mT @ b

        work[self.structure.slots] = directions.transpose(2, 0, 1)
        for r, reciprocal, lower in self._factors._steps:
            lower, pivot = lower[:, None], 1 / reciprocal[r.owner][:, None]
            d_pivot, d_edge = work[r.pivots], work[r.edges]
            d_lower = (d_edge - lower * d_pivot[r.owner]) / pivot
            change = d_lower[r.left] * (lower * pivot)[r.right] + lower[r.left] * d_edge[r.right]
            work[r.updated] -= apply(r.to_slot, change)
            relative = d_pivot * reciprocal[:, None]
            spread = apply(r.to_edge, inverse[r.between][:, None] * d_lower[r.b])
            total = total + summed(relative, relative, r.pivots)
            total += 2 * summed(d_lower * pivot, spread, r.pivots[r.owner])
        rest = self._plan.rest
        if len(rest):
            root = self._factors._root[:, None]
            white = root @ work[self._plan.block].transpose(3, 2, 0, 1) @ root.mT
            white = white.reshape(batch, k, -1).T
            total = total + summed(white, white, np.repeat(rest, len(rest)))
        return total
