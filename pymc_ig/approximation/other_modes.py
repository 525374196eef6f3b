"""Look along each axis for mass far beyond some draws, such as the slab beneath a spike.

No proposal that is fitted to the draws reaches it, and there is no second mode to find.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pymc_ig.approximation.targets import target_of
from pymc_ig.core import budget
from pymc_ig.core.layout import Layout
from pymc_ig.engine.batches import Values, thinned
from pymc_ig.model.distributions.components import transform_names
from pymc_ig.model.reading import Reading

_NEAR, _RATIO, _STEPS = 12.0, 2.0, 20  # the first distance in sds, and the grid from there
_NEGLIGIBLE = -25.0  # in the log of a share of the variance


class DistantMass(NamedTuple):
    """For each coordinate, what lies far out, as a share of the draws' mass and variance.

    `mass` leaves out a tail that falls from the start, which Student's t does reach.
    """

    layouts: Sequence[Layout]
    mass: np.ndarray
    variance: np.ndarray


@np.errstate(all="ignore")
def beyond(reading: Reading, draws: Values) -> DistantMass:
    """Integrate outward from a typical draw, along as many axes as is affordable.

    Continuous latents keep their values: far out, their integrals are slow and inexact.
    """
    target = target_of(reading, [])
    size, density = target.size, target.density
    found = DistantMass(density.layouts, np.zeros(size), np.zeros(size))
    if not (size and target.exact and target.cost <= budget.AXIS_SCAN // 16):
        return found
    u = density.flatten(thinned(draws, max(200, budget.AXIS_SCAN // size)))
    mean, sd = u.mean(axis=0), u.std(axis=0)
    turning = ["circular" in transform_names(v) for v in density.variables]
    (axes,) = np.nonzero(
        ~np.repeat(turning, [layout.size for layout in density.layouts]) & (sd > 0)
    )
    if not len(axes := axes[:: max(1, len(axes) * target.cost // budget.AXIS_SCAN)]):
        return found
    spread = density.elements(u[:: max(1, len(u) // 200)]).std(axis=0)
    spread = np.where(spread > 0, spread, np.inf)
    some = u[np.linspace(0, len(u) - 1, 5).astype(int)]
    logp = target.logp(some)
    base, level = some[middle := logp.argsort()[2]], logp[middle]
    centre = density.elements(base[None])
    axes, z = np.tile(axes, 2), np.repeat([-_NEAR, _NEAR], len(axes))
    first = np.full(len(axes), np.inf)
    for step in range(_STEPS):
        points = np.tile(base, (len(axes), 1))
        points[np.arange(len(axes)), axes] = mean[axes] + z * sd[axes]
        # Each point stands for its step of the grid, and the draws' bulk for about 3 sds.
        log_mass = target.logp(points) - level + np.log(abs(z) * np.log(_RATIO) / 3)
        np.add.at(found.mass, axes, np.exp(log_mass) * (log_mass > first))
        first = first if step else log_mass
        # A scale's logarithm has a long lower tail, which is all one to the scale itself.
        moved = np.nan_to_num(abs(density.elements(points) - centre) / spread).max(axis=1)
        np.add.at(found.variance, axes, np.exp(log_mass) * np.minimum(abs(z), moved) ** 2)
        going = log_mass + 2 * np.log(abs(z)) > _NEGLIGIBLE
        axes, z, first = axes[going], _RATIO * z[going], first[going]
        if not len(axes):
            break
    return found
