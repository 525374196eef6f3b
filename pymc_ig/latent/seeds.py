"""Compressed Jacobians in the parameters: those with no term in common share one pass."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy import sparse

from pymc_ig.core.memory import require_memory
from pymc_ig.engine.analysis.pattern import Pattern
from pymc_ig.model.density.complete_data import Integrand
from pymc_ig.numerics.linalg.batched_precision import Probes
from pymc_ig.numerics.linalg.colouring import colour_columns

_FEW = 8  # parameters, for which a pass each costs less than the analysis


class Seeds:
    """The seed vectors of a graph colouring of the parameters, with `n` colours.

    `reach` says which parameters each term depends on. With it, the result of a pass is sorted back
    into its colour's parameters.
    """

    def __init__(self, f: Integrand, colours: np.ndarray, reach: Pattern | None = None) -> None:
        self._f, self.colours, self._reach = f, colours, reach
        self.n = int(colours.max(initial=-1)) + 1

    @classmethod
    def by_term(cls, f: Integrand) -> "Seeds":
        n = f.size["theta"]
        if n > _FEW and not f.forward and f.theta_pattern.counts().max() <= n // 2:
            return cls(f, colour_columns(f.theta_pattern.sets).clip(0), f.theta_pattern)
        return cls(f, np.arange(n))

    @cached_property
    def tangents(self) -> np.ndarray:
        """A row for each colour."""
        require_memory(9 * self.n * len(self.colours), "The scores", "Use fewer parameters.")
        return (self.colours == np.arange(self.n)[:, None]).astype(float)

    @cached_property
    def _adders(self) -> list[tuple[np.ndarray, sparse.csr_array]]:
        """For each colour, its parameters and the matrix from terms to (parameter, unit)."""
        assert self._reach
        columns, units, adders = self._reach.matrix().tocsc(), self._f.units, []
        for colour in range(self.n):
            (members,) = np.nonzero(self.colours == colour)
            term, member = columns[:, members].tocoo().coords
            places = member.astype(int) * units.n + units.terms[term], term
            shape = len(members) * units.n, len(units.terms)
            adders.append((members, sparse.csr_array((np.ones(len(term)), places), shape)))
        return adders

    def by_unit(
        self, part: slice, slopes: np.ndarray
    ) -> Iterator[tuple[slice | np.ndarray, np.ndarray]]:
        """Yield slots, and their units' sums of the slopes (colour, ..., term)."""
        units = self._f.units
        if self._reach is None:
            yield part, units.sum("terms", slopes)
            return
        slopes = np.broadcast_to(slopes, (part.stop - part.start, *slopes.shape[1:]))
        for (members, adder), x in zip(self._adders[part], slopes, strict=True):
            sums = (adder @ x.reshape(-1, x.shape[-1]).T).reshape(-1, units.n, *x.shape[:-1])
            yield members, np.moveaxis(sums, 1, -1)

    @cached_property
    def hessian(self) -> Probes | None:
        """The pattern of the Hessian, if it is sparse."""
        if self._reach is None:
            return None
        sets = self._reach.sets.astype(float)
        return Probes(sparse.csr_array(sets.T @ sets > 0), len(self.colours))
