"""Find a posterior's copies of a mode, and fold them together: label switching, and angles.

The density decides which axes of which variables run over labels that can change places. So a
hand-written mixture is found too, and an axis that only happens to be as long is left alone.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations, islice, permutations
from typing import NamedTuple

import numpy as np
from scipy import special

from pymc_ig.approximation.targets import JointPosterior
from pymc_ig.core import budget
from pymc_ig.core.errors import NotDefinedError, listing
from pymc_ig.core.layout import blocks
from pymc_ig.model.distributions.components import component_counts
from pymc_ig.model.distributions.transforms import (
    is_angle,
    is_in_interval,
    is_permutable,
    is_simplex,
)
from pymc_ig.model.reading import Var

NEGLIGIBLE = 8.0  # a fall in log density that leaves a mode under a thousandth of the mass
VALLEY = 3.0  # a dip in log density that makes two points belong to different modes
_MOST_LABELS = 12  # a longer axis is tried only if a Mixture has that many components
_MOST_SUMMED = 5  # labels whose orders are all evaluated, where the priors tell them apart
_MOST_TRIED = 255  # sets of axes: all those of eight


def evenly_spaced(u: np.ndarray, n: int) -> np.ndarray:
    """Return n of the rows, from the first to the last."""
    return u[np.linspace(0, len(u) - 1, n).astype(int)]


class LabelAxis(NamedTuple):
    """An axis that runs over labels, in a variable which is `at` some coordinates.

    Its `number` is None for a scalar that holds the log odds of two labels.
    """

    variable: Var
    at: slice
    number: int | None

    def read(self, u: np.ndarray) -> np.ndarray:
        """Return the coordinates in the variable's shape, with a simplex's last one restored."""
        x = u[:, self.at].reshape(len(u), *self.variable.layout.shape[:-1], -1)
        simplex = is_simplex(self.variable)
        return np.concatenate([x, -x.sum(axis=-1, keepdims=True)], axis=-1) if simplex else x

    def moved(self, u: np.ndarray, order: np.ndarray) -> np.ndarray:
        if self.number is None:
            return -u[:, self.at] if order[0] else u[:, self.at]
        x = self.read(u).take(order, axis=self.number + 1)
        return (x[..., :-1] if x[0].size > u[0, self.at].size else x).reshape(len(u), -1)

    def keys(self, u: np.ndarray) -> np.ndarray:
        """Return a number for each label, which goes with it when the labels change."""
        if self.number is None:
            return u[:, self.at] * [-1, 1]
        x = np.moveaxis(self.read(u), self.number + 1, 1)
        return x.reshape(*x.shape[:2], -1).mean(axis=2)


@dataclass(frozen=True)
class Relabelling:
    """Reorders `k` labels along some axes at once. That is linear, and keeps volumes."""

    k: int
    axes: tuple[LabelAxis, ...]

    @property
    def generators(self) -> list[np.ndarray]:
        """A swap and a cycle, from which all orders follow."""
        return [np.r_[1, 0, 2 : self.k], np.roll(np.arange(self.k), 1)][: self.k - 1]

    def __call__(self, u: np.ndarray, order: np.ndarray) -> np.ndarray:
        u = u.copy()
        for axis in self.axes:
            u[:, axis.at] = axis.moved(u, order)
        return u


class RelabellingTrial(NamedTuple):
    """What a relabelling does to the log density of some draws."""

    move: Relabelling
    gains: np.ndarray  # for each generator
    exact: bool
    apart: bool  # whether a valley lies between a draw and its image

    @property
    def matters(self) -> bool:
        return self.apart and self.gains.max() > -NEGLIGIBLE


def _candidates(target: JointPosterior, k: int) -> Iterator[Relabelling]:
    """Yield the whole set of axes that could run over k labels, and then its subsets."""
    density, axes, odds = target.density, list[LabelAxis](), list[LabelAxis]()
    for v, at in zip(density.variables, blocks(density.layouts).values(), strict=True):
        if is_permutable(v):
            axes += [LabelAxis(v, at, i) for i, n in enumerate(v.layout.shape) if n == k]
        if k == 2 and v.layout.size == 1 and is_in_interval(v):
            odds.append(LabelAxis(v, at, None))
    every = [*axes, *odds] if axes else []
    for size in sorted(range(1, len(every) + 1), key=lambda n: min(n, len(every) - n)):
        yield from (Relabelling(k, some) for some in combinations(every, size))


def _trials(
    target: JointPosterior, moves: list[Relabelling], u: np.ndarray
) -> list[RelabellingTrial]:
    """Apply each relabelling to some draws. Return the trials of the eight that lose least."""
    images = np.array([[move(u, order) for order in move.generators] for move in moves])
    own, *others = target.logp(np.vstack([u, images.reshape(-1, target.size)])).reshape(-1, len(u))
    ends = np.reshape(others, images.shape[:-1])
    gains = np.median(ends - own, axis=-1)
    best = np.argsort(-gains.sum(axis=1))[:8]
    halfway = target.logp(((images[best] + u) / 2).reshape(-1, target.size))
    depth = np.median(np.minimum(own, ends[best]) - halfway.reshape(ends[best].shape), axis=-1)
    return [
        RelabellingTrial(
            moves[i], gains[i], np.allclose(ends[i], own, 1e-9), bool((d > VALLEY).any())
        )
        for i, d in zip(best, depth, strict=True)
    ]


def _merit(trial: RelabellingTrial) -> tuple[bool, bool, float]:
    """Prefer the least exact symmetry; or else, where the density hardly decides, more axes."""
    size = len(trial.move.axes)
    return trial.matters, trial.exact, -size if trial.exact else trial.gains.sum() + 2 * size


def _find_relabelling(target: JointPosterior, draws: np.ndarray) -> RelabellingTrial | None:
    """Return the relabelling that may make copies of a mode. Refuse a posterior with several."""
    u, mixed = evenly_spaced(draws, 3), component_counts(target.reading)
    lengths = {n for v in target.density.variables for n in v.layout.shape if 1 < n <= _MOST_LABELS}
    plausible = list[RelabellingTrial]()
    for k in sorted({*mixed, *lengths}):
        affordable = _MOST_TRIED if k in mixed else budget.RELABELLINGS // (12 * target.cost)
        moves = list(islice(_candidates(target, k), min(affordable, _MOST_TRIED)))
        if moves:
            trials = _trials(target, moves, u)
            plausible += [t for t in trials if t.matters or (k in mixed and (t.apart or t.exact))]
    if not plausible:
        return None
    best = max(plausible, key=_merit)
    for other in plausible:
        if other.matters and not any(axis in best.move.axes for axis in other.move.axes):
            names = dict.fromkeys(repr(t.move.axes[0].variable.name) for t in (best, other))
            raise NotDefinedError(
                f"More than one set of labels can change places, in {listing(names)}, which makes "
                "modes that the draws may miss. Give each an ordered transform."
            )
    return best


def circular_coordinates(target: JointPosterior) -> np.ndarray:
    """Say which coordinates are angles."""
    circular = np.array([is_angle(v) for v in target.density.variables], bool)
    return np.repeat(circular, [layout.size for layout in target.density.layouts])


class Folded:
    """A density with the target's integral, in which its copies of a mode lie on one another.

    It covers one period of each angle and one order of the labels, and adds up all orders there.
    `u` holds some draws, which choose the period and the variable that sets the order.
    """

    def __init__(self, target: JointPosterior, u: np.ndarray) -> None:
        self.target, self.size, self._angles = target, target.size, circular_coordinates(target)
        self._centre = np.angle(np.exp(1j * u[:, self._angles]).mean(axis=0))
        self._relabel, self._orders, self._log_copies = Relabelling(1, ()), [np.arange(1)], 0.0
        self.has_copies = bool(self._angles.any())  # that hold some of the mass
        trial = _find_relabelling(target, u)
        if trial is not None:
            self._adopt(trial, u[:: max(1, len(u) // 200)])

    @property
    def cost(self) -> int:
        return self.target.draw_cost * len(self._orders)

    @property
    def folds(self) -> bool:
        return bool(self._relabel.axes) or bool(self._angles.any())

    def _adopt(self, trial: RelabellingTrial, u: np.ndarray) -> None:
        """Fold by this relabelling, and order the labels along the axis that parts them best."""

        def separation(axis: LabelAxis) -> float:
            gaps = np.diff(np.sort(axis.keys(u)))
            return float(np.nan_to_num(gaps.mean(axis=0) / gaps.std(axis=0)).min())

        self._relabel, k = trial.move, trial.move.k
        self._sort_by = max(trial.move.axes, key=separation)
        self.has_copies |= bool(trial.gains.max() > -NEGLIGIBLE)
        if trial.exact:
            self._orders, self._log_copies = [np.arange(k)], float(special.gammaln(k + 1))
        elif k <= _MOST_SUMMED:
            self._orders = list(map(np.array, permutations(range(k))))
        else:
            raise NotDefinedError(
                f"The {k} components of {self._sort_by.variable.name!r} can change places, and "
                "each order is a mode of its own. Give them like priors, or an ordered transform."
            )

    def fold(self, u: np.ndarray) -> np.ndarray:
        """Move draws of the target to where this density is."""
        if not self.folds:
            return u
        u = u.copy()
        wrapped = (u[:, self._angles] - self._centre + np.pi) % (2 * np.pi)
        u[:, self._angles] = wrapped - np.pi + self._centre
        if self._relabel.axes:
            keys = np.argsort(self._sort_by.keys(u))
            orders, which = np.unique(keys, axis=0, return_inverse=True)
            for i, order in enumerate(orders):
                u[which == i] = self._relabel(u[which == i], order)
        return u

    def logp(self, u: np.ndarray) -> np.ndarray:
        if not self.folds:
            return self.target.logp(u)
        inside = (abs(u[:, self._angles] - self._centre) <= np.pi).all(axis=1)
        if self._relabel.axes:
            inside &= (np.diff(self._sort_by.keys(u)) > 0).all(axis=1)
        logp = np.full(len(u), -np.inf)
        if inside.any():
            copies = [self.target.logp(self._relabel(u[inside], order)) for order in self._orders]
            logp[inside] = np.logaddexp.reduce(copies) + self._log_copies
        return logp

    def __call__(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the target's own value and gradient, which belong to one copy."""
        return self.target(u)
