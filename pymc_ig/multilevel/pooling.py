"""One level's figures: where its groups' precision comes from, and what it passes to its scales."""

import numpy as np
from scipy import sparse

from pymc_ig.core import budget
from pymc_ig.model.structure.levels import Tie
from pymc_ig.numerics.linalg.gram import Gram, Inverse


class LevelPooling:
    """A level given all but the coordinates `free`, whose covariance is `inverse`."""

    def __init__(self, tie: Tie, inverse: Inverse, free: np.ndarray, own: np.ndarray) -> None:
        self._tie, self._inverse, self._free = tie, inverse, free
        if tie.white is None:
            self._prior = Inverse(Gram([], tie.matrix[own][:, own]))
        else:
            self._prior = Inverse(Gram.of_rows(tie.white[:, own]))
        self._own, self.before = own, self._prior.variances(tie.residuals[:, own])
        self.prior_share = share(self._inverse.variances(tie.residuals[:, free]), self.before)

    @property
    def independent_share(self) -> float:
        """The data's mean share in the precision of the level's independent parts."""
        white = self._tie.white
        if white is None or white is self._tie.residuals:
            return 1 - self.prior_share.mean()
        return 1 - self._inverse.variances(white[:, self._free]).clip(0, 1).mean()

    def pooling(
        self, whole: Inverse, shape: tuple[int, ...], axis: int
    ) -> tuple[np.ndarray, float]:
        """Return Gelman and Pardoe's factor for each group, and for the level.

        The level's is the share of the residuals' expected sample variance that the data leave
        unknown. The groups lie along `axis`.
        """
        rows = self._tie.residuals
        each = share(whole.variances(rows), self.before)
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

    def scale_information(self, silent: np.ndarray) -> sparse.csr_array:
        """Return what the data say about this level's scales, with all others known.

        It is ½ tr(W ∂Σ W ∂Σ), where W is the share of the independent residuals' covariance that
        the data remove. In a large level, its entries between groups are left out. The
        coordinates marked `silent` say nothing about their spread.
        """
        tie = self._tie
        total = sparse.csr_array(tie.matrix.shape)
        if tie.lumped is not None:
            total += tie.lumped * np.mean(_exact(1 - self.prior_share) ** 2)
        if tie.white is None:
            return total
        white = tie.white[:, self._free]
        if tie.spreads:
            heard = sparse.diags_array(1.0 * ~silent[self._own])
            squared = heard @ self._removed(white).power(2) @ heard
            total = sum((rows.T @ squared @ rows for rows in tie.spreads), total)
        if tie.turns:
            k = next(iter(tie.turns.values())).shape[-1]
            removed = np.eye(k) - hat_blocks(self._inverse, white, k)
            moved = np.array([_exact(removed) @ turn for turn in tie.turns.values()])
            block = np.tensordot(moved, moved.mT, ([1, 2, 3], [1, 2, 3])) / 2
            place = sparse.eye_array(total.shape[0], format="csr")[list(tie.turns)]
            total += place.T @ sparse.csr_array(block) @ place
        return sparse.csr_array(total)

    def direction(self, x: np.ndarray) -> np.ndarray:
        """Return a move of the effects that costs each group what it says about scales `x`."""
        tie, kept = self._tie, np.maximum(self.prior_share, 1e-12)
        weight = (1 - kept) / kept / np.where(self.before > 0, self.before, np.inf)
        if tie.spreads and tie.spreads[0].shape[0] == len(kept):
            weight = weight * sum((rows @ x) ** 2 for rows in tie.spreads)
        pull = (np.sqrt(weight) * (-1) ** np.arange(len(kept))) @ tie.residuals[:, self._free]
        move = np.zeros(len(x))
        move[self._free] = self._inverse.solve(pull[:, None]).ravel()
        return move

    def _removed(self, white: sparse.csr_array) -> sparse.csr_array:
        n, k = white.shape
        if n * k > budget.LEVEL_COVARIANCE:
            return sparse.diags_array(_exact(1 - self._inverse.variances(white)), format="csr")
        dense = np.eye(n) - white @ self._inverse.solve(white.T.toarray())
        return sparse.csr_array(_exact(dense))


def hat_blocks(inverse: Inverse, rows: sparse.csr_array, k: int) -> np.ndarray:
    """Return the covariance within each group of k rows."""
    if k == rows.shape[0]:
        dense = rows.toarray()
        return (dense @ inverse.solve(dense.T))[None]
    index = np.arange(rows.shape[0]).reshape(-1, k)
    i, j = np.broadcast_arrays(index[:, :, None], index[:, None])
    return inverse.covariances(rows, i.ravel(), j.ravel()).reshape(i.shape)


def _exact(removed: np.ndarray) -> np.ndarray:
    """Set to zero the shares that are only rounding."""
    return np.where(abs(removed) > 1e-12, removed, 0)


def share(after: np.ndarray, before: np.ndarray) -> np.ndarray:
    """Return the share of a variance that remains. All remains of one that stays infinite."""
    known = np.isfinite(after) & (before > 0)
    return np.divide(after, before, out=np.ones(len(after)), where=known).clip(0, 1)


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
    name: str, form: str, suited: str, data_share: np.ndarray, independent: float, shiftable: bool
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
    if shiftable:
        return f"{start}, so write it non-centred: mean + scale * z, with a standard z."
    return (
        f"{start}, so expect a funnel: its distribution has no non-centred form, so integrate it "
        "out, or use a non-centred Normal on the log or logit scale."
    )
