"""The marginal Fisher matrix as a sum over all the data that each unit could have."""

import numpy as np

from pymc_ig.core import budget
from pymc_ig.engine.batches import Values
from pymc_ig.latent.conditional import Conditional, chunks
from pymc_ig.latent.marginal import Marginal
from pymc_ig.latent.methods.tables import strides
from pymc_ig.model.coordinates import Matrix
from pymc_ig.model.distributions.ranges import value_range
from pymc_ig.numerics.integration.rules import sinh_trapezoid


def summed(m: Marginal, point: Values, pilot: Values, near: Conditional) -> Matrix | None:
    """Return Σ p(y) s sᵀ over each unit's own data, if a grid that holds their mass is cheap."""
    f, units = m.integrand, m.integrand.units
    sample, place = f.take("data", pilot), units.places("data")
    packing = near.packing
    cost = max(m.width_like(near), units.n * packing.k // 4)
    for fineness in (1, 3, 9):
        n_nodes = 96 * fineness + 1
        low, sizes, real = _ranges(m, sample, fineness, n_nodes)
        shape = np.ones(place.max() + 1, int)
        np.maximum.at(shape, place, sizes)
        if len(shape) > 24 or shape.prod(dtype=float) * cost > budget.DATA_ENUMERATION:
            return None
        total, mass = np.zeros(packing.shape), np.zeros(units.n)
        for part in chunks(shape.prod(), cost // 4):
            nodes = np.arange(part.start, part.stop)[:, None]
            state = np.minimum((nodes // strides(shape) % shape)[:, place], sizes - 1)
            once = units.sum("data", state * strides(shape)[place]) == nodes
            y, log_width = (low + state).astype(float), np.zeros(state.shape)
            y[:, real], log_width[:, real] = _grid(sample[:, real], state[:, real], n_nodes)
            # With `near` no other mode is looked for, but the mass would show that one is missing.
            c = m.given({**point, **f.put("data", y)}, near)
            p = once * np.exp(c.unit_log_likelihood + units.sum("data", log_width))
            roots = np.where(p > 0, c.packed_scores * np.sqrt(p), 0)[:, :, None]
            total += packing.gram(roots, roots)[0]
            mass += p.sum(axis=0)
        if (abs(mass - 1) < 1e-7 + 10 * near.error).all() and np.isfinite(total).all():
            return packing.matrix(total)
    return None


def _ranges(m: Marginal, sample: np.ndarray, fineness: int, n_nodes: int) -> tuple[np.ndarray, ...]:
    """Return each datum's least value and number of values, and which are continuous."""
    parts = []
    for v, start in zip(m.integrand.observed, m.integrand.starts["data"], strict=False):
        seen = sample[:, start : start + v.layout.size]
        if v.continuous:
            parts.append(np.tile([[0], [n_nodes], [1]], v.layout.size))
            continue
        low, high = (end.ravel() for end in value_range(m.reading.whole, v))
        margin = fineness * (np.ptp(seen, axis=0) + 10)
        low, high = np.maximum(low, seen.min(0) - margin), np.minimum(high, seen.max(0) + margin)
        parts.append(np.array([low, high - low + 1, 0 * low]))
    low, sizes, real = np.hstack(parts).astype(int)
    return low, sizes, real > 0


def _grid(sample: np.ndarray, state: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray]:
    """Return nodes and log weights of a sinh trapezoid rule around each column."""
    # Draws that are all positive and reach down towards zero are placed on the log scale.
    logged = (sample.min(axis=0) > 0) & (sample.mean(axis=0) < 8 * sample.std(axis=0))
    x = np.where(logged, np.log(np.where(logged, sample, 1)), sample)
    standard, log_weights = sinh_trapezoid(n, reach=3.5)
    node = x.mean(axis=0) + x.std(axis=0) * standard[state]
    with np.errstate(all="ignore"):
        log_width = np.log(x.std(axis=0)) + log_weights[state] + logged * node
        return np.where(logged, np.exp(node), node), log_width
