"""The terms of a density in discrete latents, as tables.

Latents that share a term get different colours, so one evaluation for each joint state of the
colours fills all the tables at once.
"""

from collections.abc import Callable
from copy import copy
from itertools import pairwise
from typing import Self

import numpy as np
from scipy import sparse

from pymc_ig.latent.conditional import Moments
from pymc_ig.model.density.complete_data import Integrand
from pymc_ig.model.distributions.ranges import value_range
from pymc_ig.model.structure.dag import sources
from pymc_ig.numerics.linalg.colouring import colour_columns

_FIRST_WINDOW = 32  # values of an unbounded latent that are tried first
_LAST_WINDOW = 2**15  # beyond which a window that holds no mass stops growing
_NEGLIGIBLE = 1e-15  # probability at the edge of a window


def runs(lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return, for runs of these lengths laid end to end, each place's run and its place in it."""
    run = np.repeat(np.arange(len(lengths)), lengths)
    return run, np.arange(len(run)) - (np.cumsum(lengths) - lengths)[run]


def strides(sizes: np.ndarray) -> np.ndarray:
    """Return the strides of tables with these shapes, the first axis fastest."""
    return np.cumprod(sizes, axis=-1) // sizes


def distinct_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct rows of an integer array, and each row's place among them."""
    place = np.zeros(len(rows), int)
    for column in rows.T:
        place = np.unique(place * (column.max(initial=0) + 2) + column + 1, return_inverse=True)[1]
    first = np.zeros(place.max(initial=-1) + 1, int)
    first[place] = np.arange(len(rows))
    return rows[first], place


class States:
    """The values `low`, …, `low + sizes − 1` of each discrete latent, and a colouring of them.

    A range without a known end is limited to a window, which grows until it holds all the mass.
    """

    def __init__(self, integrand: Integrand) -> None:
        reading, ends = integrand.reading.whole, [np.zeros((3, 0))]
        for v in integrand.discrete:
            low, high = (end.ravel() for end in value_range(reading, v))
            # A number of trials that is itself data changes when the data do.
            moves = bool(sources(reading, [reading.factors[v.name].logp], reading.observed))
            binomial = "binomial" in str(v.rv.owner.op).lower()
            ends.append(np.array([low, high, (high > 1) & (moves and binomial)]))
        low, high, moves = np.hstack(ends)
        self.open_below, self.open_above = np.isinf(low), np.isinf(high) | (moves > 0)
        self.low = np.where(self.open_below, np.minimum(high, 0) - _FIRST_WINDOW, low).astype(int)
        high = np.where(np.isinf(high), np.maximum(self.low, 0) + _FIRST_WINDOW, high + moves)
        self.sizes = np.maximum(high - self.low + 1, 1).astype(int)
        start = integrand.size["continuous"]
        self.sets = sparse.csr_array(integrand.touched.sets[:, start : start + len(low)])
        self.colours = np.maximum(colour_columns(self.sets), 0)

    def widened(self, probabilities: Callable[[], np.ndarray], empty: np.ndarray) -> Self | None:
        """Return wider windows, if `probabilities` (state, batch) reach an edge or are `empty`."""
        if not (self.open_below | self.open_above).any():
            return None
        p, last = probabilities().max(axis=1), np.cumsum(self.sizes) - 1
        empty = empty & (self.sizes < _LAST_WINDOW)
        below = self.open_below & (empty | (p[last - self.sizes + 1] > _NEGLIGIBLE))
        above = self.open_above & (empty | (p[last] > _NEGLIGIBLE))
        if not (below | above).any():
            return None
        wider = copy(self)
        wider.low, wider.sizes = self.low - self.sizes * below, self.sizes * (1 + below + above)
        return wider

    def shape(self, colours: np.ndarray) -> np.ndarray:
        """Return the most states that a latent of each colour has."""
        shape = np.ones(colours.max(initial=-1) + 1, int)
        np.maximum.at(shape, colours, self.sizes)
        return shape

    def joint(self, colours: np.ndarray, nodes: np.ndarray) -> np.ndarray:
        """Return each latent's state (node, latent) at some joint states of the colours."""
        shape = self.shape(colours)
        return (nodes[:, None] // strides(shape) % shape)[:, colours]

    def values(self, states: np.ndarray) -> np.ndarray:
        return self.low + np.minimum(states, self.sizes - 1)

    def histogram(self, k: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Add up the weights of values (node, batch, latent) by state: (state, batch)."""
        k, weights = np.broadcast_arrays(k, weights)
        state = (k - self.low).clip(0, self.sizes - 1) + np.cumsum(self.sizes) - self.sizes
        batch = k.shape[1]
        at = state.astype(int) * batch + np.arange(batch)[:, None]
        return np.bincount(at.ravel(), weights.ravel(), self.sizes.sum() * batch).reshape(-1, batch)

    def moments(self, f: Integrand, probabilities: np.ndarray) -> Moments:
        """Return the marginals, given the probability of each state (state, batch)."""
        latent, state = runs(self.sizes)
        value, moments = self.low[latent] + state, Moments(mean={}, sd={}, probability={}, state={})
        for v, (start, stop) in zip(f.discrete, pairwise(f.starts["discrete"]), strict=True):
            mine = (start <= latent) & (latent < stop)
            axis = np.arange(value[mine].min(), value[mine].max() + 1)
            p = np.zeros((probabilities.shape[1], stop - start, len(axis)))
            p[:, latent[mine] - start, value[mine] - axis[0]] = probabilities[mine].T
            p = p.reshape(len(p), *v.layout.shape, len(axis))
            moments["probability"][v.name], moments["state"][v.name] = p, axis
            moments["mean"][v.name] = mean = p @ axis
            moments["sd"][v.name] = np.sqrt((p * (axis - mean[..., None]) ** 2).sum(axis=-1))
        return moments


class Tables:
    """One table for each distinct scope, laid end to end.

    `scopes` lists each table's latents, padded with −1. `gather` adds the terms at all nodes,
    flattened from (node, term), into the tables' entries.
    """

    def __init__(self, integrand: Integrand, states: States) -> None:
        shape, sets = states.shape(states.colours), states.sets.tocoo()
        by_set = np.full((sets.shape[0], len(shape)), -1)
        by_set[sets.row, states.colours[sets.col]] = sets.col
        index, units = integrand.touched.index, integrand.units
        rows, table = distinct_rows(np.column_stack([by_set[index], units.terms]))
        self.scopes, self.units, self.n_nodes = rows[:, :-1], rows[:, -1], int(shape.prod())
        sizes = np.append(states.sizes, 1)[self.scopes]
        lengths = sizes.prod(axis=1)
        self.starts = np.append(0, np.cumsum(lengths))
        owner, entry = runs(lengths)
        node = (entry[:, None] // strides(sizes)[owner] % sizes[owner]) @ strides(shape)
        term, entry = runs(lengths[table])
        entry += self.starts[table[term]]
        self.gather = sparse.csc_array(
            (np.ones(len(term)), (entry, node[entry] * len(index) + term)),
            shape=(self.starts[-1], self.n_nodes * len(index)),
        )
