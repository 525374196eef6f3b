"""Partial pooling in one level: its groups' prior share, pooling factor and best form."""

import numpy as np
from scipy import sparse

from pymc_ig.core import budget
from pymc_ig.model.structure.level_factor import LevelFactor
from pymc_ig.numerics.linalg.gram import Gram, Inverse


class LevelPooling:
    """A level's posterior with the levels above it known.

    `inverse` is the covariance of the coordinates `free`, of which `own` are the level's.
    `before` has each residual's prior variance, and `prior_share` the fraction of it that remains.
    """

    def __init__(
        self, factor: LevelFactor, inverse: Inverse, free: np.ndarray, own: np.ndarray
    ) -> None:
        self._factor, self._inverse, self._free = factor, inverse, free
        if factor.whitened is None:
            self._prior = Inverse(Gram([], factor.matrix[own][:, own]))
        else:
            self._prior = Inverse(Gram.of_rows(factor.whitened[:, own]))
        self._own, self.before = own, self._prior.variances(factor.residuals[:, own])
        self.prior_share = variance_ratio(
            self._inverse.variances(factor.residuals[:, free]), self.before
        )

    @property
    def independent_share(self) -> float:
        """The data's mean share in the precision of the level's independent parts."""
        whitened = self._factor.whitened
        if whitened is None or whitened is self._factor.residuals:
            return 1 - self.prior_share.mean()
        return 1 - self._inverse.variances(whitened[:, self._free]).clip(0, 1).mean()

    def pooling(
        self, whole: Inverse, shape: tuple[int, ...], axis: int
    ) -> tuple[np.ndarray, float]:
        """Return Gelman and Pardoe's factor for each group, and for the level.

        The level's is the share of the residuals' expected sample variance that the data leave
        unknown. The groups lie along `axis`.
        """
        rows = self._factor.residuals
        each = variance_ratio(whole.variances(rows), self.before)
        if len(each) == 1:
            return each, float(each[0])
        index = np.moveaxis(np.arange(len(each)).reshape(shape), axis, -1)
        index, varies = index.reshape(-1, shape[axis]), self.before > 0
        weights = (np.where(varies, self.before, np.inf) * shape[axis]) ** -0.5
        starts = np.arange(len(index) + 1) * shape[axis]
        means = sparse.csr_array((weights[index.ravel()], index.ravel(), starts)) @ rows
        after = each[varies].sum() - whole.variances(means).sum()
        before = varies.sum() - self._prior.variances(means[:, self._own]).sum()
        return each, float(np.clip(after / before, 0, 1))

    def scale_information(self, single_binary: np.ndarray) -> sparse.csr_array:
        """Return what the data say about this level's scales, with all others known.

        It is ½ tr(W ∂Σ W ∂Σ), where W is the share of the independent residuals' covariance that
        the data remove. In a large level, its entries between groups are left out. The
        coordinates marked `single_binary` have one 0/1 datum, which says nothing about a spread.
        """
        factor = self._factor
        total = sparse.csr_array(factor.matrix.shape)
        if factor.scale_matrix is not None:
            total += factor.scale_matrix * np.mean(_without_rounding(1 - self.prior_share) ** 2)
        if factor.whitened is None:
            return total
        whitened = factor.whitened[:, self._free]
        if factor.sd_slopes:
            informative = sparse.diags_array(1.0 * ~single_binary[self._own])
            squared = informative @ self._removed(whitened).power(2) @ informative
            total = sum((rows.T @ squared @ rows for rows in factor.sd_slopes), total)
        if factor.cov_slopes:
            k = next(iter(factor.cov_slopes.values())).shape[-1]
            removed = np.eye(k) - hat_blocks(self._inverse, whitened, k)
            moved = np.array(
                [_without_rounding(removed) @ slope for slope in factor.cov_slopes.values()]
            )
            block = np.tensordot(moved, moved.mT, ([1, 2, 3], [1, 2, 3])) / 2
            place = sparse.eye_array(total.shape[0], format="csr")[list(factor.cov_slopes)]
            total += place.T @ sparse.csr_array(block) @ place
        return sparse.csr_array(total)

    def direction(self, x: np.ndarray) -> np.ndarray:
        """Return a move of the effects that costs each group what it says about scales `x`."""
        factor, kept = self._factor, np.maximum(self.prior_share, 1e-12)
        weight = (1 - kept) / kept / np.where(self.before > 0, self.before, np.inf)
        if factor.sd_slopes and factor.sd_slopes[0].shape[0] == len(kept):
            weight = weight * sum((rows @ x) ** 2 for rows in factor.sd_slopes)
        pull = (np.sqrt(weight) * (-1) ** np.arange(len(kept))) @ factor.residuals[:, self._free]
        move = np.zeros(len(x))
        move[self._free] = self._inverse.solve(pull[:, None]).ravel()
        return move

    def _removed(self, whitened: sparse.csr_array) -> sparse.csr_array:
        """Return W, or its diagonal in a large level."""
        n, k = whitened.shape
        if n * k > budget.LEVEL_COVARIANCE:
            return sparse.diags_array(
                _without_rounding(1 - self._inverse.variances(whitened)), format="csr"
            )
        dense = np.eye(n) - whitened @ self._inverse.solve(whitened.T.toarray())
        return sparse.csr_array(_without_rounding(dense))


def hat_blocks(inverse: Inverse, rows: sparse.csr_array, k: int) -> np.ndarray:
    """Return the covariance within each group of k rows."""
    if k == rows.shape[0]:
        dense = rows.toarray()
        return (dense @ inverse.solve(dense.T))[None]
    index = np.arange(rows.shape[0]).reshape(-1, k)
    i, j = np.broadcast_arrays(index[:, :, None], index[:, None])
    return inverse.covariances(rows, i.ravel(), j.ravel()).reshape(i.shape)


def _without_rounding(removed: np.ndarray) -> np.ndarray:
    """Set to zero the shares that are only rounding."""
    return np.where(abs(removed) > 1e-12, removed, 0)


def variance_ratio(after: np.ndarray, before: np.ndarray, undefined: float = 1.0) -> np.ndarray:
    """Return posterior ÷ prior variance. Every `data_share` is 1 minus this.

    It is `undefined` where both variances are infinite, or both 0.
    """
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.nan_to_num(np.clip(after / before, 0, 1), nan=undefined)


def suits(data_share: float, groups: float) -> str:
    """Return the form that samples better.

    The two are even where the data give half the precision (Papaspiliopoulos, Roberts and Sköld
    2007). An unknown scale with few `groups` may lie far below its value at the point, where
    the centred form has a funnel. The margins for that come from benchmarks/hierarchy.py.
    """
    margin = 1 + groups**-0.5
    if data_share > min(0.6 * margin, 0.95):
        return "centred"
    return "non-centred" if data_share < min(0.5 * margin, 0.8) else "either"


def advice(
    name: str,
    form: str,
    suited: str,
    data_share: np.ndarray,
    independent: float,
    can_uncentre: bool,
) -> str:
    """Return a sentence on how to write a level."""
    start = f"The data give the groups of {name} {data_share.mean():.0%} of their precision"
    low, high = np.quantile(data_share, [0.1, 0.9])
    if low < 0.3 and high > 0.8:
        start += f" (from {data_share.min():.0%} to {data_share.max():.0%})"
    if abs(independent - data_share.mean()) > 0.1:
        start += f", but {independent:.0%} once their correlation is taken out"
    if suited == "either":
        return f"{start}, so neither form is clearly better: keep it {form} unless NUTS diverges."
    if suited == form:
        return f"{start}, so the {form} form, in which it is written, suits it."
    if suited == "centred":
        return f"{start}, so write it centred: give the effects their mean and scale directly."
    if can_uncentre:
        return f"{start}, so write it non-centred: mean + scale * z, with a standard z."
    return (
        f"{start}, so expect a funnel: its distribution has no non-centred form, so integrate it "
        "out, or use a non-centred Normal on the log or logit scale."
    )
