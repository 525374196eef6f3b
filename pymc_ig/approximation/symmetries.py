"""Fold together a posterior's copies of a mode: an angle's periods and a mixture's orders."""

from itertools import permutations

import numpy as np
from scipy import special

from pymc_ig.approximation.label_switching import (
    NEGLIGIBLE,
    LabelAxis,
    Relabelling,
    RelabellingTrial,
    find_relabelling,
)
from pymc_ig.approximation.targets import JointPosterior
from pymc_ig.core.errors import NotDefinedError
from pymc_ig.model.distributions.transforms import is_angle

_MOST_LABELS = 5  # whose orders are all evaluated, where the priors tell them apart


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
        trial = find_relabelling(target, u)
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
        elif k <= _MOST_LABELS:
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
