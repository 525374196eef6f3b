"""Posteriors with copies of a mode: the turns of an angle, a mixture's labels, and signs."""

from itertools import combinations, islice, permutations

import numpy as np
from scipy import special

from pymc_ig.errors import NotDefinedError, listing
from pymc_ig.fitting.targets import Joint
from pymc_ig.model.components import component_counts, interchangeable, transform_names
from pymc_ig.model.layout import blocks
from pymc_ig.model.reading import Var

_MOST_LABELS = 5  # whose orders are all evaluated, where the priors tell them apart
_NEGLIGIBLE = 8.0  # in the log density


class Folded:
    """A density with the target's integral, in which its copies of a mode lie on one another.

    It covers one turn of each angle and one order of the labels, and adds up all orders there.
    `u` holds some draws, which choose the turn and the variable that sets the order.
    """

    def __init__(self, target: Joint, u: np.ndarray) -> None:
        self.target, self.size, density = target, target.size, target.density
        self._where = dict(zip(density.variables, blocks(density.layouts).values(), strict=True))
        self._angles = np.zeros(self.size, bool)
        for v, at in self._where.items():
            self._angles[at] = "circular" in transform_names(v)
        self._centre = np.angle(np.exp(1j * u[:, self._angles]).mean(axis=0))
        self.labels, self._axes = self._labelled()
        self._odds = self._weight(u[:: max(1, len(u) // 4)]) if self.labels == 2 else slice(0)
        self._orders, self._log_copies = [np.arange(self.labels)], 0.0
        self.has_copies = bool(self._angles.any())  # that hold some of the mass
        if self._axes:
            self._choose(u[:: max(1, len(u) // 200)])

    @property
    def cost(self) -> int:
        return self.target.cost * len(self._orders)

    @property
    def folds(self) -> bool:
        return bool(self._axes) or bool(self._angles.any())

    def _labelled(self) -> tuple[int, dict[Var, list[int]]]:
        """Return the number of components, and the axes that run over them."""
        for k in component_counts(self.target.reading):
            axes = {v: [i for i, n in enumerate(v.layout.shape) if n == k] for v in self._where}
            axes = {v: found for v, found in axes.items() if found}
            kinds = {name for v in axes for name in transform_names(v)}
            if axes and kinds <= {"log", "logodds", "interval", "simplex"}:
                return k, axes
        return 1, {}

    def _weight(self, u: np.ndarray) -> slice:
        """Find the log odds of two components, whose sign changes when they change places."""
        swapped = u.copy()
        self._relabel(swapped, np.array([1, 0]))
        best, most = slice(0), self.target.logp(swapped).sum()
        for v, at in self._where.items():
            if v.layout.size == 1 and transform_names(v) in (["logodds"], ["interval"]):
                flipped = swapped.copy()
                flipped[:, at] *= -1
                if (logp := self.target.logp(flipped).sum()) > most:
                    best, most = at, logp
        return best

    def _permuted(self, u: np.ndarray, order: np.ndarray) -> np.ndarray:
        """Relabel the components. The map is linear, and keeps volumes."""
        out = u.copy()
        self._relabel(out, order)
        out[:, self._odds] *= -1 if order[0] else 1
        return out

    def _relabel(self, u: np.ndarray, order: np.ndarray) -> None:
        for v, axes in self._axes.items():
            x, simplex = u[:, self._where[v]], "simplex" in transform_names(v)
            x = x.reshape(len(u), *v.layout.shape[:-1], -1)
            x = np.concatenate([x, -x.sum(axis=-1, keepdims=True)], axis=-1) if simplex else x
            for axis in axes:
                x = x.take(order, axis=axis + 1)
            u[:, self._where[v]] = (x[..., :-1] if simplex else x).reshape(len(u), -1)

    def _keys(self, u: np.ndarray, v: Var) -> np.ndarray:
        """Return a number for each component, which goes with it when the labels change."""
        x = u[:, self._where[v]].reshape(len(u), *v.layout.shape[:-1], -1)
        if "simplex" in transform_names(v):
            x = np.concatenate([x, -x.sum(axis=-1, keepdims=True)], axis=-1)
        x = np.moveaxis(x, self._axes[v][0] + 1, 1)
        return x.reshape(len(u), self.labels, -1).mean(axis=2)

    def _choose(self, u: np.ndarray) -> None:
        def separation(v: Var) -> float:
            gaps = np.diff(np.sort(self._keys(u, v)))
            return float(np.nan_to_num(gaps.mean(axis=0) / gaps.std(axis=0)).min())

        self._sorter, k = max(self._axes, key=separation), self.labels
        some = u[:: max(1, len(u) // 4)]
        swaps = [np.roll(np.arange(k), 1), np.r_[1, 0, 2:k]]  # which generate all orders
        own = self.target.logp(some)
        others = [self.target.logp(self._permuted(some, s)) for s in swaps]
        self.has_copies |= bool(max(np.median(x - own) for x in others) > -_NEGLIGIBLE)
        if all(np.allclose(x, own, 1e-9) for x in others):
            self._log_copies = float(special.gammaln(k + 1))
        elif k <= _MOST_LABELS:
            self._orders = list(map(np.array, permutations(range(k))))
        else:
            raise NotDefinedError(
                f"The {k} components of {self._sorter.name!r} can change places, and each order "
                "is a mode of its own. Give them like priors, or an ordered transform."
            )

    def fold(self, u: np.ndarray) -> np.ndarray:
        """Move draws of the target to where this density is."""
        if not self.folds:
            return u
        u = u.copy()
        turned = (u[:, self._angles] - self._centre + np.pi) % (2 * np.pi)
        u[:, self._angles] = turned - np.pi + self._centre
        if self._axes:
            keys = np.argsort(self._keys(u, self._sorter))
            orders, which = np.unique(keys, axis=0, return_inverse=True)
            for i, order in enumerate(orders):
                u[which == i] = self._permuted(u[which == i], order)
        return u

    def logp(self, u: np.ndarray) -> np.ndarray:
        if not self.folds:
            return self.target.logp(u)
        inside = (abs(u[:, self._angles] - self._centre) <= np.pi).all(axis=1)
        if self._axes:
            inside &= (np.diff(self._keys(u, self._sorter)) > 0).all(axis=1)
        logp = np.full(len(u), -np.inf)
        if inside.any():
            copies = [self.target.logp(self._permuted(u[inside], s)) for s in self._orders]
            logp[inside] = np.logaddexp.reduce(copies) + self._log_copies
        return logp

    def __call__(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the target's own value and gradient, which belong to one copy."""
        return self.target(u)

    def require_no_mirror(self, u: np.ndarray) -> None:
        """Refuse a posterior with another mode at the opposite sign, or in swapped variables."""
        if names := interchangeable(self.target.reading):
            raise NotDefinedError(
                f"The components with {listing(map(repr, names))} can change places, which makes "
                "modes that the draws may miss. Hold each of their parameters in one vector."
            )
        mean, sd = u.mean(axis=0), u.std(axis=0)
        signed = [
            v
            for v, at in self._where.items()
            if v.transform is None and (abs(mean[at]) > 2.5 * sd[at]).any()
        ]
        flips: list[tuple[Var, ...]] = [(v,) for v in signed]
        flips += islice(combinations(signed, 2), 45)
        flips += [tuple(signed)] * (len(signed) > 2)
        if not flips:
            return
        some = u[np.linspace(0, len(u) - 1, 3).astype(int)]
        signs = np.ones((len(flips) + 1, 1, self.size))
        for row, flip in zip(signs, flips, strict=False):
            for v in flip:
                row[:, self._where[v]] = -1
        *images, own = self.logp((signs * some).reshape(-1, self.size)).reshape(len(signs), -1)
        for flip, image in zip(flips, images, strict=True):
            if np.median(image - own) > -_NEGLIGIBLE and self._is_apart(some, flip, own):
                raise NotDefinedError(
                    f"The posterior has another mode at the opposite sign of "
                    f"{listing(repr(v.name) for v in flip)}, which the draws miss. Fix the sign "
                    "with a positive prior, or use pm.sample_smc."
                )

    def _is_apart(self, u: np.ndarray, flip: tuple[Var, ...], own: np.ndarray) -> bool:
        """Say whether there is a valley halfway to the mirror image."""
        halfway = u.copy()
        for v in flip:
            halfway[:, self._where[v]] = 0
        return bool(np.median(self.target.logp(halfway) - own) < -_NEGLIGIBLE / 2)
