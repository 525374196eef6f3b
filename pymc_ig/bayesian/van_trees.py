"""The van Trees bound E[∇ψ]ᵀ J⁻¹ E[∇ψ], from Monte Carlo means that may not exist."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
from scipy import sparse

from pymc_ig.bayesian.joint import Draws, JointSource, Quantities, named
from pymc_ig.core.errors import NotDefinedError
from pymc_ig.numerics.integration.jackknife import leave_one_out, standard_error
from pymc_ig.numerics.integration.mean import BatchMean
from pymc_ig.numerics.linalg import factorise
from pymc_ig.numerics.linalg.arrays import plus_diagonal
from pymc_ig.numerics.linalg.gram import Gram, Inverse
from pymc_ig.numerics.optimize.damping import least_ridge

_RIDGES = (1e-14, 1e-11)  # outweigh rounding, which could otherwise raise a bound


def diverging(
    source: JointSource, f: Callable[[Draws], np.ndarray], inputs: set, size: int, depth: float
) -> np.ndarray:
    """Return, for each entry of `f`, a variable in whose tail its mean diverges, or "".

    The mean diverges where `f` grows, from a near point to a far one,
    as fast as the prior's mass falls.
    """
    causes = np.full(size, "", object)
    for name, values, log_mass in source.tail_probes(inputs, depth):
        with np.errstate(all="ignore"):
            x = abs(f(values))
            if x.shape[1] > 1:
                near, far = (half.mean(axis=1) for half in np.split(x, 2, axis=1))
                causes[(np.log(far / near) + log_mass > -0.05) & (near > 0)] = name
    return causes


def require_finite(source: JointSource, information: np.ndarray) -> None:
    """Refuse draws at which the information overflows."""
    if not np.isfinite(information.sum()):
        bad = source.keys[~np.isfinite(information.sum(axis=1))]
        raise source.overflow(np.isin(np.arange(source.size), bad // source.size))


def require_seen(source: JointSource, largest: np.ndarray) -> None:
    """Refuse a prior so wide that its draws miss the middle, where the data are informative."""
    with np.errstate(all="ignore"):
        middle = source.middle()[diagonal(source)]
    missed = np.isfinite(middle) & (middle > 1e3 * largest)
    if missed.any():
        names = named(source.layouts, missed)
        raise NotDefinedError(
            f"The prior is so wide that its draws miss the values at which the data say most about "
            f"{names}, so an average over them would be wrong. Narrow the prior, or raise draws=."
        )


def diagonal(source: JointSource) -> np.ndarray:
    """Return the places of the diagonal among the entries."""
    return np.searchsorted(source.keys, np.arange(source.size) * (source.size + 1))


def symmetric(source: JointSource, entries: np.ndarray) -> sparse.csr_array:
    """Return the matrix with these entries."""
    used = entries != 0
    (i, j), x = np.divmod(source.keys[used], source.size), entries[used]
    places = np.append(i, j[i != j]), np.append(j, i[i != j])
    return sparse.csr_array((np.append(x, x[i != j]), places), (source.size,) * 2)


class VanTrees:
    """The bound, with the coordinates `known` taken as known, which can only lower it.

    J is positive definite unless some coordinates are fixed, as in the hybrid bound.
    """

    def __init__(
        self, source: JointSource, information: BatchMean, known: np.ndarray, hybrid: bool
    ) -> None:
        self._source, self._information, self._hybrid = source, information, hybrid
        self._free = np.flatnonzero(~known)

    def _variances(
        self, entries: np.ndarray, quantities: Quantities, slopes: np.ndarray
    ) -> np.ndarray:
        """Return gᵀ J⁻¹ g for each quantity, given J's entries and the mean Jacobian's."""
        if not len(self._free):
            return np.zeros(quantities.size)
        matrix = symmetric(self._source, entries)[self._free][:, self._free]
        shape = (quantities.size, self._source.size)
        gradients = sparse.csr_array((slopes, (quantities.rows, quantities.cols)), shape)
        gradients = gradients[:, self._free]
        gradients.eliminate_zeros()
        if self._hybrid:
            return Inverse(Gram([], matrix)).variances(gradients)
        with suppress(np.linalg.LinAlgError):
            diagonal = matrix.diagonal()
            factor, _ = least_ridge(
                lambda r: factorise(plus_diagonal(matrix, r * diagonal)), _RIDGES
            )
            return factor.variances(gradients)
        with suppress(np.linalg.LinAlgError):  # a mean of products of scores may be indefinite
            return np.nan_to_num(Inverse(Gram([], matrix)).variances(gradients), posinf=0)
        return np.zeros(quantities.size)

    def value(self, quantities: Quantities, slopes: BatchMean) -> np.ndarray:
        """Return the bound of each element, given the mean of the Jacobian's entries."""
        return self._variances(self._information.value, quantities, slopes.value)

    def error(self, quantities: Quantities, slopes: BatchMean) -> np.ndarray:
        """Return its Monte Carlo error, by the jackknife."""
        if not (self._information.draws or slopes.draws):
            return np.zeros(quantities.size)
        matrices = leave_one_out(list(self._information.batches))
        pairs = zip(matrices, leave_one_out(list(slopes.batches)), strict=True)
        others = [self._variances(entries, quantities, slope) for entries, slope in pairs]
        return np.nan_to_num(standard_error(np.array(others)))
