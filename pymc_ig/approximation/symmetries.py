"""Posteriors with copies of a mode: the turns of an angle, a mixture's labels, and signs."""

from collections.abc import Iterator
from itertools import combinations, islice, permutations

import numpy as np
from scipy import special

from pymc_ig.approximation.label_switching import (
    NEGLIGIBLE,
    VALLEY,
    LabelAxis,
    Relabelling,
    RelabellingTrial,
    find_relabelling,
)
from pymc_ig.approximation.targets import JointPosterior
from pymc_ig.core import budget
from pymc_ig.core.errors import NotDefinedError, listing
from pymc_ig.core.layout import blocks
from pymc_ig.model.distributions.components import interchangeable, transform_names
from pymc_ig.model.reading import Var

_MOST_LABELS = 5  # whose orders are all evaluated, where the priors tell them apart
_MOST_FLIPS = 200


class Folded:
    """A density with the target's integral, in which its copies of a mode lie on one another.

    It covers one turn of each angle and one order of the labels, and adds up all orders there.
    `u` holds some draws, which choose the turn and the variable that sets the order.
    """

    def __init__(self, target: JointPosterior, u: np.ndarray) -> None:
        self.target, self.size, density = target, target.size, target.density
        self._where = dict(zip(density.variables, blocks(density.layouts).values(), strict=True))
        self._angles = np.zeros(self.size, bool)
        for v, at in self._where.items():
            self._angles[at] = "circular" in transform_names(v)
        self._centre = np.angle(np.exp(1j * u[:, self._angles]).mean(axis=0))
        self._move, self._orders, self._log_copies = Relabelling(1, ()), [np.arange(1)], 0.0
        self.has_copies = bool(self._angles.any())  # that hold some of the mass
        if found := find_relabelling(target, u):
            self._adopt(found, u[:: max(1, len(u) // 200)])

    @property
    def cost(self) -> int:
        return self.target.draw_cost * len(self._orders)

    @property
    def folds(self) -> bool:
        return bool(self._move.axes) or bool(self._angles.any())

    def _adopt(self, found: RelabellingTrial, u: np.ndarray) -> None:
        def separation(axis: LabelAxis) -> float:
            gaps = np.diff(np.sort(axis.keys(u)))
            return float(np.nan_to_num(gaps.mean(axis=0) / gaps.std(axis=0)).min())

        self._move, k = found.move, found.move.k
        self._sorter = max(found.move.axes, key=separation)
        self.has_copies |= bool(found.gains.max() > -NEGLIGIBLE)
        if found.exact:
            self._orders, self._log_copies = [np.arange(k)], float(special.gammaln(k + 1))
        elif k <= _MOST_LABELS:
            self._orders = list(map(np.array, permutations(range(k))))
        else:
            raise NotDefinedError(
                f"The {k} components of {self._sorter.variable.name!r} can change places, and each "
                "order is a mode of its own. Give them like priors, or an ordered transform."
            )

    def fold(self, u: np.ndarray) -> np.ndarray:
        """Move draws of the target to where this density is."""
        if not self.folds:
            return u
        u = u.copy()
        turned = (u[:, self._angles] - self._centre + np.pi) % (2 * np.pi)
        u[:, self._angles] = turned - np.pi + self._centre
        if self._move.axes:
            keys = np.argsort(self._sorter.keys(u))
            orders, which = np.unique(keys, axis=0, return_inverse=True)
            for i, order in enumerate(orders):
                u[which == i] = self._move(u[which == i], order)
        return u

    def logp(self, u: np.ndarray) -> np.ndarray:
        if not self.folds:
            return self.target.logp(u)
        inside = (abs(u[:, self._angles] - self._centre) <= np.pi).all(axis=1)
        if self._move.axes:
            inside &= (np.diff(self._sorter.keys(u)) > 0).all(axis=1)
        logp = np.full(len(u), -np.inf)
        if inside.any():
            copies = [self.target.logp(self._move(u[inside], order)) for order in self._orders]
            logp[inside] = np.logaddexp.reduce(copies) + self._log_copies
        return logp

    def __call__(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the target's own value and gradient, which belong to one copy."""
        return self.target(u)

    def _flips(self, u: np.ndarray) -> Iterator[dict[Var, np.ndarray]]:
        """Yield coordinates whose sign might change: whole variables, then slices of them."""
        clear = abs(u.mean(axis=0)) > 2.5 * u.std(axis=0)
        signed = {
            v: np.arange(at.start, at.stop).reshape(v.layout.shape)
            for v, at in self._where.items()
            if v.transform is None and clear[at].any()
        }
        groups: list[tuple[Var, ...]] = [(v,) for v in signed]
        groups += islice(combinations(signed, 2), 45)
        groups += [tuple(signed)] * (len(signed) > 2)
        yield from ({v: signed[v] for v in group} for group in groups)
        for k in sorted({n for index in signed.values() for n in index.shape if n > 1}):
            axes = [(v, i) for v in signed for i, n in enumerate(v.layout.shape) if n == k]
            for some in [*combinations(axes, 1), *combinations(axes, 2)]:
                yield from ({v: signed[v].take(j, i) for v, i in some} for j in range(k))

    def require_no_mirror(self, u: np.ndarray) -> None:
        """Refuse a posterior with another mode at the opposite sign, or in swapped variables."""
        if names := interchangeable(self.target.reading):
            raise NotDefinedError(
                f"The components with {listing(map(repr, names))} can change places, which makes "
                "modes that the draws may miss. Hold each of their parameters in one vector."
            )
        most = int(np.clip(budget.SIGN_FLIPS // self.cost, 8, _MOST_FLIPS))
        if not (flips := list(islice(self._flips(u), most))):
            return
        some = u[np.linspace(0, len(u) - 1, 3).astype(int)]
        signs = np.ones((len(flips) + 1, 1, self.size))
        for row, flip in zip(signs, flips, strict=False):
            row[:, np.concatenate(list(flip.values()), axis=None)] = -1

        def scaled(factors: np.ndarray, rows: np.ndarray) -> np.ndarray:
            return self.logp((factors * rows).reshape(-1, self.size)).reshape(len(factors), -1)

        glance = scaled(signs, some[:1])[:, 0]  # of which the last is no flip at all
        if len(alike := np.flatnonzero(glance >= glance[-1] - 3 * NEGLIGIBLE)) == 1:
            return
        ends, halfway = (scaled(x, some) for x in (signs[alike], (signs[alike] + 1) / 2))
        gains, valleys = np.median([ends - ends[-1], np.minimum(ends, ends[-1]) - halfway], axis=2)
        if len(apart := alike[(gains > -NEGLIGIBLE) & (valleys > VALLEY)]):
            raise NotDefinedError(
                f"The posterior has another mode at the opposite sign of "
                f"{listing(repr(v.name) for v in flips[apart[0]])}, which the draws miss. Fix the "
                "sign with a positive prior, or use pm.sample_smc."
            )
