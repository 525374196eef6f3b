"""Assemble a model's local terms into a graph of elements, or of whole variables."""

import numpy as np
from scipy import sparse

from pymc_ig.graph.network import Network, Variable, pairs
from pymc_ig.model.cache import per_reading
from pymc_ig.model.reading import Reading
from pymc_ig.model.structure.directions import (
    UNDIRECTED,
    directions,
    distribution_name,
    is_normalised,
)
from pymc_ig.model.structure.terms import local_terms


def network(reading: Reading, elements: bool) -> Network:
    """Return the graph at one level."""
    return _of_elements(reading) if elements else _of_variables(reading)


def _variables(reading: Reading) -> list[Variable]:
    restricted = {t.factor for t in local_terms(reading).terms if t.kind == "constraint"}
    return [
        Variable(
            v.layout,
            distribution_name(reading, v),
            v.data is not None,
            is_normalised(v) and v.name not in restricted,
        )
        for v in reading.free + reading.observed
    ]


def _term_sources(reading: Reading) -> np.ndarray:
    local, number = local_terms(reading), {name: i for i, name in enumerate(reading.factors)}
    return np.repeat([number[t.factor] for t in local.terms], np.diff(local.term_starts)).astype(
        int
    )


@per_reading
def _of_elements(reading: Reading) -> Network:
    local, directed = local_terms(reading), directions(reading)
    scopes, heads, source = local.pattern.matrix(), directed.heads, _term_sources(reading)
    scopes.sort_indices()
    density = np.repeat([t.kind == "density" for t in local.terms], np.diff(local.term_starts))
    # A condition on one node adds no edge, and a constant is no factor.
    keep = np.diff(scopes.indptr) > np.where(density, 0, 1)
    keep &= ~_repeats(scopes, source, heads)
    if not keep.all():
        scopes, heads, source = scopes[keep], heads[keep], source[keep]
    # A flat prior touches nothing, and is a factor all the same.
    has_factor = np.zeros(scopes.shape[1], bool)
    has_factor[heads[heads != UNDIRECTED]] = True
    flat = np.flatnonzero(~has_factor[directed.groups])
    if len(flat):
        own = pairs(np.arange(len(flat)), flat, (len(flat), scopes.shape[1]))
        source = np.append(source, np.searchsorted(local.starts, flat, "right") - 1)
        order = np.argsort(source, kind="stable")
        scopes, source = sparse.vstack([scopes, own], format="csr")[order], source[order]
        heads = np.append(heads, directed.groups[flat])[order]
    names = list(reading.factors)
    return Network(
        _variables(reading), True, scopes, names, source, directed.groups, heads, reading
    )


def _repeats(scopes: sparse.csr_array, source: np.ndarray, heads: np.ndarray) -> np.ndarray:
    """Mark terms with the source, head and nodes of an earlier one, as (i, j) and (j, i) have."""
    weights = np.random.default_rng(0).integers(2**64, size=scopes.shape[1] + 2, dtype=np.uint64)
    keys = scopes @ weights[2:] + source.astype(np.uint64) * weights[0]
    keys += heads.astype(np.uint64) * weights[1]
    order = np.argsort(keys, kind="stable")
    (at,) = np.nonzero(keys[order[1:]] == keys[order[:-1]])
    later, earlier = order[at + 1], order[at]
    same = np.diff((scopes[later] != scopes[earlier]).indptr) == 0
    repeats = np.zeros(len(keys), bool)
    repeats[later] = same & (source[later] == source[earlier]) & (heads[later] == heads[earlier])
    return repeats


@per_reading
def _of_variables(reading: Reading) -> Network:
    """One factor for each random variable; for a Potential, one for each set of variables tied."""
    local, n = local_terms(reading), len(reading.free + reading.observed)
    owner = np.repeat(np.arange(n), np.diff(local.starts))
    sets = local.pattern.sets @ pairs(np.arange(len(owner)), owner, (len(owner), n))
    used = pairs(_term_sources(reading), local.pattern.index, (len(reading.factors), sets.shape[0]))
    groups, filled = np.arange(n), np.diff(local.starts) > 0
    groups[filled] = owner[directions(reading).groups[local.starts[1:][filled] - 1]]
    rows = [(used[:n] @ sets) + sparse.eye_array(n, dtype=bool, format="csr")]
    rows += [_widest(sets[used[[i]].indices]) for i in range(n, used.shape[0])]
    counts = [*[1] * n, *(part.shape[0] for part in rows[1:])]
    source = np.repeat(np.arange(len(counts)), counts)
    heads = np.append(groups, np.full(len(source) - n, UNDIRECTED))
    scopes = sparse.vstack(rows, format="csr").sorted_indices()
    names = list(reading.factors)
    return Network(_variables(reading), False, scopes, names, source, groups, heads, reading)


def _widest(rows: sparse.csr_array) -> sparse.csr_array:
    """Keep the distinct, filled rows that lie within no other."""
    zeros = np.zeros(rows.shape[0], int)
    rows = rows[~_repeats(rows, zeros, zeros) & (np.diff(rows.indptr) > 0)]
    inner, outer, shared = sparse.find(rows.astype(int) @ rows.T)
    within = inner[(shared == np.diff(rows.indptr)[inner]) & (inner != outer)]
    return rows[np.setdiff1d(np.arange(rows.shape[0]), within)]
