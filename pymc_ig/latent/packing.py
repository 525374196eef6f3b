"""Dense and sparse storage for the units' scores and for matrices in the parameters.

A unit's scores lie in `k` slots, and a matrix is an array of some `shape`, on which sums and
multiples work as usual. In dense storage a slot is a parameter and the shape is square.
"""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from pymc_ig.core.memory import require_memory
from pymc_ig.latent.seeds import Seeds
from pymc_ig.model.cache import per_reading
from pymc_ig.model.coordinates import Matrix
from pymc_ig.model.density.complete_data import Integrand
from pymc_ig.numerics.linalg.batched_ldl import keys
from pymc_ig.numerics.linalg.batched_precision import BatchedPrecision, Structure
from pymc_ig.numerics.linalg.colouring import colour_columns

_MANY = 32  # parameters, below which whole matrices are the faster
_MOST_SLOTS = 48  # memory grows as their square, for every unit


class Packing:
    """Dense storage, and the interface of both kinds. `slots` gives each parameter's slot."""

    def __init__(self, f: Integrand) -> None:
        self.integrand, self.size = f, f.size["theta"]
        self.k, self.slots = self.size, np.arange(self.size)
        self.shape: tuple[int, ...] = (self.size, self.size)

    @cached_property
    def seeds(self) -> Seeds:
        """The passes that fill the slots."""
        return Seeds.by_term(self.integrand)

    def gram(self, a: np.ndarray, b: np.ndarray, unit: np.ndarray | None = None) -> np.ndarray:
        """Sum the products of a and b (slot, node, batch, item), for each batch member.

        `unit` gives the unit of each item, unless the items are the units.
        """
        left = a.transpose(2, 0, 1, 3).reshape(a.shape[2], len(a), -1)
        if a is b:
            return left @ left.mT
        total = left @ b.transpose(2, 1, 3, 0).reshape(b.shape[2], -1, len(b))
        return (total + total.mT) / 2

    def traces(
        self, precision: BatchedPrecision, changes: np.ndarray, slots: np.ndarray, unit: np.ndarray
    ) -> np.ndarray:
        """Return `precision.traces` of the changes in some slots, given the unit of each row."""
        traces = precision.traces(changes)
        total = np.zeros((len(traces), *self.shape))
        total[:, slots[:, None], slots] = traces
        return total

    def filled(self, probes: Structure, entries: np.ndarray) -> np.ndarray:
        """Return the matrices that have these entries (batch, entry), and are otherwise zero."""
        total = np.zeros((len(entries), *self.shape))
        total[:, probes.rows, probes.cols] = total[:, probes.cols, probes.rows] = entries
        return total

    def spread(self, scores: np.ndarray) -> np.ndarray:
        """Return scores (slot, batch, unit) as (batch, unit, parameter)."""
        return scores.transpose(1, 2, 0)

    def total(self, scores: np.ndarray) -> np.ndarray:
        """Return the sum of scores over the units: (batch, parameter)."""
        return scores.sum(axis=-1).T

    def dense(self, x: np.ndarray) -> np.ndarray:
        """Return (batch, parameter, parameter)."""
        return x

    def matrix(self, x: np.ndarray) -> Matrix:
        """Return one matrix."""
        return x

    def diagonal(self, x: np.ndarray) -> np.ndarray:
        return x.diagonal(0, -2, -1)

    def forms(self, x: np.ndarray, tangents: sparse.csr_array) -> np.ndarray:
        """Return the diagonal of Tᵀ A T for each batch member."""
        dense = tangents.toarray()
        return (x @ dense * dense).sum(axis=1)


class SparsePacking(Packing):
    """Sparse storage: parameters with no unit in common share a slot; a matrix is a triangle."""

    def __init__(self, f: Integrand, reach: sparse.csr_array, slots: np.ndarray) -> None:
        super().__init__(f)
        self.k, self.slots, p = int(slots.max()) + 1, slots, self.size
        self._owners = owners = np.full((self.k, f.units.n), p)  # p marks an empty slot
        unit, parameter = reach.tocoo().coords
        owners[slots[parameter], unit] = parameter
        i, j = np.tril_indices(self.k)
        require_memory(48 * len(i) * f.units.n, "A marginal information matrix", "Use less data.")
        pairs, own = keys(owners[i], owners[j], p + 1), np.arange(p) * (p + 2)
        self._keys = np.unique(np.append(pairs[pairs < p * (p + 1)], own))
        self._places = np.searchsorted(self._keys, pairs)  # a pair with an empty slot comes last
        self._structure = Structure(*np.divmod(self._keys, p + 1), p)
        self.shape = self._keys.shape

    @cached_property
    def seeds(self) -> Seeds:
        return Seeds(self.integrand, self.slots)

    def gram(self, a: np.ndarray, b: np.ndarray, unit: np.ndarray | None = None) -> np.ndarray:
        return self._gram(a, b, np.arange(self.k), unit)

    def _gram(
        self, a: np.ndarray, b: np.ndarray, slots: np.ndarray, unit: np.ndarray | None
    ) -> np.ndarray:
        total = np.zeros((max(a.shape[2], b.shape[2]), len(self._keys)))
        for i, slot in enumerate(slots):
            places = self._places[slot * (slot + 1) // 2 + slots[: i + 1]]
            products = np.einsum("nbu,jnbu->bju", a[i], b[: i + 1])
            total += _added(products, places if unit is None else places[:, unit], len(self._keys))
        return total

    def traces(
        self, precision: BatchedPrecision, changes: np.ndarray, slots: np.ndarray, unit: np.ndarray
    ) -> np.ndarray:
        def gram(a: np.ndarray, b: np.ndarray, rows: np.ndarray) -> np.ndarray:
            a, b = (x.transpose(2, 0, 1)[:, None] for x in (a, b))
            return self._gram(a, b, slots, unit[rows])

        return precision.traces(changes, gram)

    def filled(self, probes: Structure, entries: np.ndarray) -> np.ndarray:
        total = np.zeros((len(entries), *self.shape))
        places = np.searchsorted(self._keys, keys(probes.rows, probes.cols, self.size + 1))
        total[:, places] = entries
        return total

    def spread(self, scores: np.ndarray) -> np.ndarray:
        batch, n = scores.shape[1:]
        require_memory(24 * batch * n * self.size, "The scores", "Use less data.")
        out, (slot, unit) = np.zeros((batch, n, self.size)), np.nonzero(self._owners < self.size)
        out[:, unit, self._owners[slot, unit]] = scores[slot, :, unit].T
        return out

    def total(self, scores: np.ndarray) -> np.ndarray:
        return _added(scores.swapaxes(0, 1), self._owners, self.size)

    def dense(self, x: np.ndarray) -> np.ndarray:
        require_memory(24 * len(x) * self.size**2, "A dense matrix", "Marginalise more.")
        return whole_of(self.integrand).filled(self._structure, x)

    def matrix(self, x: np.ndarray) -> Matrix:
        return self._structure.matrix(x)

    def diagonal(self, x: np.ndarray) -> np.ndarray:
        return x[..., self._structure.diagonal]

    def forms(self, x: np.ndarray, tangents: sparse.csr_array) -> np.ndarray:
        s = self._structure
        return (x * s.times) @ tangents[s.rows].multiply(tangents[s.cols])


def _added(x: np.ndarray, places: np.ndarray, n: int) -> np.ndarray:
    """Add x (batch, ...) into n places for each batch member. Place n is thrown away."""
    index = places.ravel() + (n + 1) * np.arange(len(x))[:, None]
    return np.bincount(index.ravel(), x.ravel(), len(x) * (n + 1)).reshape(len(x), -1)[:, :n]


@per_reading
def _packing(reading: Any, f: Integrand, whole: bool) -> Packing:
    if whole:
        return Packing(f)
    size = f.size["theta"]
    if size > _MANY and f.units.n > 1:
        terms, most = f.theta_pattern, min(size // 4, _MOST_SLOTS)
        reach = terms.collect(f.units.terms, (f.units.n,)).sets[1:]
        if np.diff(reach.indptr).max() <= most:
            slots = colour_columns(reach)
            if slots.max() < most:
                return SparsePacking(f, reach, slots.clip(0))
    return whole_of(f)


def whole_of(f: Integrand) -> Packing:
    """Return the packing into whole matrices."""
    return _packing(f.reading, f, True)


def packing_of(f: Integrand) -> Packing:
    """Return the smaller of the two packings."""
    return _packing(f.reading, f, False)
