"""Exact sum-product (variable elimination), in rounds that each remove non-adjacent latents.

Independent labels take one round and a chain log n. Tables lie end to end in one array with the
batch on its last axis, and the messages of each round are appended to it.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from pymc_ig.core import budget
from pymc_ig.latent.methods.tables import runs, strides
from pymc_ig.numerics.linalg.batched_ldl import adder


class TooWideError(Exception):
    """The cliques' tables would not fit."""


@dataclass
class _CliqueRound:
    """Each pivot's clique is a table with the pivot on its fastest axis; the rest is a message."""

    pivots: np.ndarray
    others: np.ndarray  # each pivot's neighbours, padded with −1
    starts: np.ndarray  # of each clique's entries
    read: np.ndarray  # the entries that the cliques are made from
    gather: sparse.csr_array
    segments: np.ndarray  # where each message entry's states of the pivot begin
    segment: np.ndarray  # the message entry of each clique entry
    written: slice
    state: np.ndarray  # each clique entry's place among all states of all latents

    @cached_property
    def sum(self) -> sparse.csr_array:
        return adder(self.segment, len(self.segments))


class SumProduct:
    """The plan for tables with these `scopes` (padded with −1) and `starts`."""

    def __init__(
        self,
        sizes: np.ndarray,
        scopes: np.ndarray,
        starts: np.ndarray,
        units: tuple[np.ndarray, np.ndarray],
    ) -> None:
        self.sizes, self._padded, self.n_given = sizes, np.append(sizes, 1), int(starts[-1])
        self._first_state = np.cumsum(sizes) - sizes
        self.rounds: list[_CliqueRound] = []
        self.length, self.width = self.n_given, self.n_given
        latent_units, table_units = units
        starts = starts[:-1]
        for pivots, others in _elimination_order(sizes, scopes):
            place = np.full(len(sizes) + 1, -1)
            place[pivots] = np.arange(len(pivots))
            owner = place[scopes].max(axis=1)
            used = owner >= 0
            new = self._eliminate(pivots, others, scopes[used], starts[used], owner[used])
            scopes, starts = _stacked(scopes[~used], others), np.append(starts[~used], new)
            table_units = np.append(table_units[~used], latent_units[pivots])
        self._roots, self._to_unit = starts, adder(table_units, table_units.max() + 1)

    def _eliminate(
        self,
        pivots: np.ndarray,
        others: np.ndarray,
        scopes: np.ndarray,
        starts: np.ndarray,
        owner: np.ndarray,
    ) -> np.ndarray:
        """Plan a round in which these tables go to their owners. Return the messages' starts."""
        clique = np.column_stack([pivots, others])
        shape = self._padded[clique]
        lengths, step = shape.prod(axis=1), strides(shape)
        first = np.cumsum(lengths) - lengths
        inner = strides(self._padded[scopes]) * (scopes >= 0)
        stride = ((clique[owner][:, :, None] == scopes[:, None]) * inner[:, None]).sum(axis=2)
        table, entry = runs(lengths[owner])
        source, mine = starts[table], owner[table]
        for axis in range(clique.shape[1]):
            source += entry // step[mine, axis] % shape[mine, axis] * stride[table, axis]
        needed = np.zeros(self.length, bool) if len(source) > self.length / 64 else None
        if needed is None:
            read, column = np.unique(source, return_inverse=True)
        else:
            needed[source] = True
            read, column = np.flatnonzero(needed), (np.cumsum(needed) - 1)[source]
        places = first[mine] + entry, column
        gather = sparse.csr_array((np.ones(len(source)), places), (lengths.sum(), len(read)))
        messages = lengths // shape[:, 0]
        states = np.repeat(shape[:, 0], messages)
        segment, state = runs(states)
        state += np.repeat(self._first_state[pivots], lengths)
        written = slice(self.length, self.length + len(states))
        segments = np.cumsum(states) - states
        self.rounds.append(
            _CliqueRound(pivots, others, first, read, gather, segments, segment, written, state)
        )
        self.length, self.width = written.stop, self.width + len(segment)
        return written.start + np.cumsum(messages) - messages

    def __call__(self, tables: np.ndarray) -> "Beliefs":
        return Beliefs(self, tables)


class Beliefs:
    """The distribution that log tables (entry, batch) define."""

    error = 0.0

    def __init__(self, plan: SumProduct, tables: np.ndarray) -> None:
        self._plan, self._given = plan, list[np.ndarray]()  # P(pivot | its neighbours)
        work = np.empty((plan.length, tables.shape[1]))
        work[: plan.n_given] = tables
        with np.errstate(divide="ignore"):
            for r in plan.rounds:
                clique = r.gather @ work[r.read]
                top = np.maximum(segment_max(clique, r.segments), -1e300)
                clique = np.exp(clique - top[r.segment])
                total = r.sum @ clique
                work[r.written] = top + np.log(total)
                self._given.append(clique / np.maximum(total, 1)[r.segment])
        self.log_mass = plan._to_unit @ work[plan._roots]

    @cached_property
    def _all(self) -> np.ndarray:
        plan = self._plan
        mass = np.zeros((plan.length, self.log_mass.shape[1]))
        mass[plan._roots] = 1
        for r, given in zip(plan.rounds[::-1], self._given[::-1], strict=True):
            mass[r.read] = r.gather.T @ (given * mass[r.written][r.segment])
        return mass

    @property
    def entries(self) -> np.ndarray:
        """The probability of each entry of each table."""
        return self._all[: self._plan.n_given]

    @cached_property
    def states(self) -> np.ndarray:
        """The probability of each state of each latent, end to end."""
        out = np.zeros((self._plan.sizes.sum(), self.log_mass.shape[1]))
        for r, given in zip(self._plan.rounds, self._given, strict=True):
            np.add.at(out, r.state, given * self._all[r.written][r.segment])
        return out

    def response(self, change: np.ndarray) -> np.ndarray:
        """Return the derivative of `entries` along a change in the log tables."""
        plan, centred = self._plan, []
        work = np.zeros_like(self._all)
        work[: plan.n_given] = change
        for r, given in zip(plan.rounds, self._given, strict=True):
            clique = r.gather @ work[r.read]
            work[r.written] = mean = r.sum @ (given * clique)
            centred.append(clique - mean[r.segment])
        work[plan._roots] = 0
        for r, given, own in zip(plan.rounds[::-1], self._given[::-1], centred[::-1], strict=True):
            moved = work[r.written][r.segment] + self._all[r.written][r.segment] * own
            work[r.read] = r.gather.T @ (given * moved)
        return work[: plan.n_given]

    def draw(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """Return states (draw, batch, latent), by sampling the pivots in reverse."""
        plan, batch = self._plan, np.arange(self.log_mass.shape[1])[:, None]
        states = np.zeros((n, len(batch), len(plan.sizes) + 1), int)
        for r, given in zip(plan.rounds[::-1], self._given[::-1], strict=True):
            size = plan.sizes[r.pivots]
            at = r.starts + size * (states[..., r.others] * strides(plan._padded[r.others])).sum(-1)
            left, chosen = rng.random(at.shape), np.zeros(at.shape, int)
            for state in range(size.max()):
                p = given[at + np.minimum(state, size - 1), batch] * (state < size)
                chosen[(left >= 0) & (p > 0)] = state
                left -= p
            states[..., r.pivots] = chosen
        return states[..., :-1]


def segment_max(x: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Return the maximum of each run of rows. For short equal runs, slices beat `reduceat`."""
    size = len(x) // len(starts)
    if size <= 16 and len(x) == size * len(starts) and (np.diff(starts) == size).all():
        top = x[::size].copy()
        for i in range(1, size):
            np.maximum(top, x[i::size], out=top)
        return top
    return np.maximum.reduceat(x, starts, axis=0)


def _stacked(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Join padded scopes."""
    width = max(a.shape[1], b.shape[1], 1)
    padded = [np.pad(x, [(0, 0), (0, width - x.shape[1])], constant_values=-1) for x in (a, b)]
    return np.vstack(padded)


def _elimination_order(
    sizes: np.ndarray, scopes: np.ndarray
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return each round's pivots and their neighbours, the smallest cliques first."""
    n, rounds, total = len(sizes), [], 0.0
    table, axis = np.nonzero(scopes >= 0)
    places = table, scopes[table, axis]
    member = sparse.csr_array((np.ones(len(table), bool), places), (len(scopes), n))
    graph = sparse.csr_array(member.T @ member + sparse.eye_array(n, dtype=bool))
    names = np.arange(n)
    while len(names):
        cost, degree = graph @ np.log(sizes[names]), np.diff(graph.indptr) - 1
        # Taking links out of the middle of a chain costs more than from its ends, in fewer rounds.
        link = (degree <= 2) & (cost <= np.log(min(2**13, budget.CLIQUE_TABLES / 2 / n)))
        chosen = _independent_set(graph, link | (cost < cost.min() + 1e-9), cost)
        total += np.exp(np.minimum(cost[chosen], 100)).sum()
        if total > budget.CLIQUE_TABLES:
            raise TooWideError
        edges, names_left = graph[chosen][:, ~chosen], names[~chosen]
        others = np.full((chosen.sum(), degree[chosen].max()), -1)
        others[runs(np.diff(edges.indptr))] = names_left[edges.indices]
        rounds.append((names[chosen], others))
        graph, names = sparse.csr_array(graph[~chosen][:, ~chosen] + edges.T @ edges), names_left
    return rounds


def _independent_set(graph: sparse.csr_array, free: np.ndarray, cost: np.ndarray) -> np.ndarray:
    """Mark free nodes of which no two are adjacent, the cheapest first."""
    scatter = np.arange(len(cost)) * 0.618034 % 1
    priority = np.argsort(np.lexsort((scatter, cost.round(6))))
    chosen = np.zeros(len(cost), bool)
    for _ in range(3):
        neighbours = np.where(free, priority, len(cost))[graph.indices]
        chosen |= free & (priority == np.minimum.reduceat(neighbours, graph.indptr[:-1]))
        free = free & ~(graph @ chosen)
    return chosen
