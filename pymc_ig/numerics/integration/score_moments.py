"""The Fisher information of many scalar distributions at once, by summing or by quadrature.

It is the covariance of the score. Arrays of points are (point, distribution), and None means no
convergence. The caller checks that the mass is 1, which shows that no part was missed.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from pymc_ig.core import budget
from pymc_ig.numerics.integration.rules import exp_sinh, tanh_sinh

Support = tuple[float, float]
Substitution = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]  # t to y and dy/dt

_PASS_SIZE = 2**19  # array elements in one evaluation of the densities


class ScoredDensity(NamedTuple):
    """Log densities (point, distribution), and scores (point, parameter, distribution)."""

    logp: Callable[[np.ndarray], np.ndarray]
    scores: Callable[[np.ndarray], np.ndarray]
    width: int  # array elements needed for one point of each distribution


@dataclass
class ScoreMoments:
    """Integrals of the density times (1, score)(1, score)ᵀ: (row, column, distribution)."""

    sums: np.ndarray

    @property
    def mass(self) -> np.ndarray:
        return self.sums[0, 0]

    def mean(self) -> np.ndarray:
        return self.sums[0, 1:] / self.mass

    def covariance(self) -> np.ndarray:
        mean = self.mean()
        return self.sums[1:, 1:] / self.mass - mean[:, None] * mean


def _add_up(
    density: ScoredDensity, rule: Substitution, t: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sums over the rule's points at `t`, and the most mass that each point holds."""
    sums, largest = np.zeros((1, 1, 1)), []
    size = max(1, _PASS_SIZE // density.width)
    with np.errstate(all="ignore"):
        for start in range(0, len(t), size):
            y, weight = rule(t[start : start + size, None])
            mass = np.exp(density.logp(y)) * weight
            mass[~(mass > 1e-200)] = 0
            largest.append(mass.max(axis=1))
            live = largest[-1] > 0
            if live.any():
                y, mass = y[live], mass[live, None]
                scores = density.scores(y)
                terms = np.ones((len(y), 1 + scores.shape[1], y.shape[1]))
                # Where the mass is negligible, a score that overflowed is left out.
                terms[:, 1:] = np.where((mass > 1e-14) | (abs(scores) < 1e100), scores, 0)
                sums = sums + np.einsum("qin,qjn->ijn", terms * mass, terms)
    return sums, np.concatenate([np.zeros(0), *largest])


def _settled(change: np.ndarray, sums: np.ndarray, tolerance: float) -> bool:
    """Say whether the last change in the mass and in each squared score is negligible."""
    scale = np.einsum("iin->in", sums)
    floor = 1e-6 * scale.mean(axis=1, keepdims=True) * (np.arange(len(scale)) > 0)[:, None]
    small = abs(np.einsum("iin->in", change)) <= tolerance * (scale + floor)
    return bool(np.all(small) and np.all(sums[0, 0] > 0))


def total(density: ScoredDensity, start: np.ndarray, support: Support) -> ScoreMoments | None:
    """Sum over the integers, outward from `start` in blocks that double."""

    def rule(t: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        inside = (support[0] <= start + t) & (start + t <= support[1])
        return np.where(inside, start + t, start), inside

    sums, _ = _add_up(density, rule, np.arange(-4, 5))
    reach = 4
    while reach * len(start) < budget.SCORE_SUM and reach < 10**7 and np.isfinite(sums).all():
        steps = np.arange(reach + 1, reach + max(reach // 2, 4) + 1)
        more, _ = _add_up(density, rule, np.concatenate([steps, -steps]))
        sums, reach = sums + more, steps[-1]
        # With mass missing, look further for another mode before giving up.
        done = np.all(abs(sums[0, 0] - 1) < 1e-6) or reach * len(start) > budget.SCORE_SUM_SEARCH
        if done and _settled(more, sums, 1e-11):
            return ScoreMoments(sums)
    return None


def _best(density: ScoredDensity, y: np.ndarray, support: Support, bonus: np.ndarray) -> np.ndarray:
    """Return the row of `y` with the greatest log density plus `bonus`, for each distribution."""
    with np.errstate(all="ignore"):
        logp = density.logp(y) + bonus
    usable = np.isfinite(logp) & (support[0] < y) & (y < support[1])
    return np.where(usable, logp, -np.inf).argmax(axis=0)


def _mode(density: ScoredDensity, start: np.ndarray, support: Support) -> np.ndarray:
    """Return a point near a peak: the best on a geometric grid around `start`, refined."""
    steps = np.where(start == 0, 1, abs(start)) * 8.0 ** np.arange(-6, 11)[:, None]
    shrunk = start * 8.0 ** np.arange(-10, 0)[:, None]
    y = np.sort(np.vstack([start, start + steps, start - steps, shrunk]), axis=0)
    every = np.arange(len(start))
    for _ in range(8):
        best = _best(density, y, support, np.zeros(1))
        mode = y[best, every]
        low, high = y[np.maximum(best - 1, 0), every], y[np.minimum(best + 1, len(y) - 1), every]
        y = np.vstack([np.linspace(low, mode, 3, endpoint=False), np.linspace(mode, high, 4)])
    return mode


def _beyond(density: ScoredDensity, end: np.ndarray, sign: int, support: Support) -> Substitution:
    """The exp-sinh rule, centred at the distance that holds most mass."""
    distances = 8.0 ** np.arange(-16, 17)[:, None]
    scale = distances[_best(density, end + sign * distances, support, np.log(distances)), 0]
    return partial(exp_sinh, end=end, scale=sign * scale)


def integrate(
    density: ScoredDensity,
    start: np.ndarray,
    landmarks: np.ndarray,
    atoms: np.ndarray,
    support: Support,
) -> ScoreMoments | None:
    """Integrate by double-exponential rules (Takahasi and Mori 1974), and add the atoms.

    The line is split at the mode and at the landmarks: edges, kinks and centres. The rules crowd
    their points there at every scale, so they need to know neither location nor width.
    """
    mode = _mode(density, start, support)
    breaks = np.vstack(
        [landmarks, atoms, mode, np.zeros_like(mode), *np.outer(support, 1 + 0 * mode)]
    )
    breaks = np.sort(np.clip(np.where(np.isfinite(breaks), breaks, mode), *support), axis=0)
    rules: list[Substitution] = [
        partial(tanh_sinh, low=a, high=b) for a, b in pairwise(breaks) if np.any(a < b)
    ]
    for end, limit, sign in ((breaks[0], support[0], -1), (breaks[-1], support[1], 1)):
        if np.isinf(limit):
            rules.append(_beyond(density, end, sign, support))

    atoms = np.sort(atoms, axis=0)
    distinct = np.isfinite(atoms) & (atoms != np.vstack([np.nan * mode, atoms[:-1]]))
    atoms = np.where(distinct, atoms, mode)
    on_atoms, _ = _add_up(
        density, lambda i: (atoms[i[:, 0]], distinct[i[:, 0]]), np.arange(len(atoms))
    )

    step, coarse = 0.5, np.arange(-6, 6.1, 0.5)
    sums, ranges = np.zeros((1, 1, 1)), []
    for rule in rules:
        part, largest = _add_up(density, rule, coarse)
        if np.isinf(largest).any() or max(largest[0], largest[-1]) > 1e-8 * largest.max() > 1e-30:
            return None  # the integral diverges
        sums = sums + step * part
        live = coarse[largest > 1e-18]
        ranges.append((live[0] - step, live[-1] + step) if len(live) else (0, 0))
    for _ in range(7):
        step /= 2
        previous, sums = sums, sums / 2
        for rule, (low, high) in zip(rules, ranges, strict=True):
            sums = sums + step * _add_up(density, rule, np.arange(low + step, high, 2 * step))[0]
        if step < 0.2 and _settled(sums - previous, sums + on_atoms, 1e-6):
            return ScoreMoments(sums + on_atoms)
    return None
