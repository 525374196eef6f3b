"""Match the observed values of two models, so that `compare` knows they hold the same data."""

from collections.abc import Iterator
from itertools import islice, permutations, product
from typing import NamedTuple

import numpy as np
from pytensor.graph.traversal import ancestors
from pytensor.tensor.variable import DenseTensorConstant
from scipy import special

from pymc_ig.core.errors import NotDefinedError, listing
from pymc_ig.engine.batches import Values
from pymc_ig.engine.program import rows
from pymc_ig.model.density.pointwise import pointwise
from pymc_ig.model.reading import Reading

_MOST_COVARIATES = 12  # of each model: every pair of them is sorted and compared
_MOST_ORDERS = 720  # of the observed variables: all orders of up to six
_COINCIDENCE = 1e-6  # the chance that other outcomes match, below which they are the same


class Pairing(NamedTuple):
    """A match between two models' observed values.

    `order` puts one's in the reference's order. Values with equal `ties` are interchangeable.
    """

    order: np.ndarray
    ties: np.ndarray


def values(reading: Reading) -> np.ndarray:
    """Return all observed values, variable after variable."""
    return np.concatenate([np.zeros(0), *(np.asarray(v.data).ravel() for v in reading.observed)])


def is_mass(reading: Reading) -> np.ndarray:
    """Say for each value whether the likelihood is a probability, and not a density."""
    kinds = [not v.continuous for v in reading.observed]
    return np.repeat(kinds, [v.layout.size for v in reading.observed]).astype(bool)


def on_point_mass(reading: Reading, draw: Values) -> np.ndarray:
    """Say for each value whether a continuous likelihood gives it a probability.

    A censored value has one, and a hurdle's zero. There the likelihood jumps to both sides.
    """
    terms, jumps = pointwise(reading), [np.zeros(0, bool)]
    shifted = {}
    for v in reading.observed:
        if v.continuous:
            y = np.asarray(v.data, v.x.type.dtype)
            step = np.maximum(4 * np.spacing(abs(y)), 1e-30)
            shifted[v.x] = np.stack([y, y - step, y + step])
    results = rows(terms.program, {**reading.data, **draw, **shifted})
    for v, logp in zip(reading.observed, results, strict=True):
        if v.continuous and logp.shape == (3, v.layout.size):
            jumps.append(~(abs(logp[1:] - logp[0]) < 1e-3 * (1 + abs(logp[0]))).any(axis=0))
        else:
            jumps.append(np.zeros(v.layout.size, bool))
    return np.concatenate(jumps)


def _equal(a: np.ndarray, b: np.ndarray) -> bool:
    """Allow for single precision, as long as that is small beside the data's spread."""
    if a.shape != b.shape:
        return False
    slack = np.minimum(2e-7 * abs(a), 1e-4 * (np.nanstd(a) or np.inf)) if a.size else 0
    return bool(((abs(a - b) <= slack) | (a == b) | (np.isnan(a) & np.isnan(b))).all())


def _shapes(reading: Reading) -> list[tuple[int, ...]]:
    return sorted(tuple(n for n in v.layout.shape if n != 1) for v in reading.observed)


def _covariates(reading: Reading) -> list[np.ndarray]:
    """Return some columns of the constants that have a row for each observed value."""
    n = len(values(reading))

    def columns() -> Iterator[np.ndarray]:
        for c in ancestors([reading.factors[v.name].logp for v in reading.observed]):
            if isinstance(c, DenseTensorConstant) and c.data.ndim in (1, 2) and len(c.data) == n:
                yield from (x.astype(float) for x in c.data.reshape(n, -1).T if (x != x[0]).any())

    return list(islice(columns(), _MOST_COVARIATES)) if len(reading.observed) == 1 else []


def _matched(ours: list[np.ndarray], theirs: list[np.ndarray]) -> np.ndarray | None:
    """Return the order in which one table's columns are the other's, if there is one."""
    order = np.lexsort(theirs)[np.argsort(np.lexsort(ours))]
    return order if all(_equal(a, b[order]) for a, b in zip(ours, theirs, strict=True)) else None


def _classes(columns: list[np.ndarray]) -> np.ndarray:
    """Number the distinct rows."""
    return np.unique(np.column_stack(columns), axis=0, return_inverse=True)[1].ravel()


def _could_be_chance(y: np.ndarray, shared: list[np.ndarray]) -> bool:
    """Say whether other outcomes might have these same counts within each kind of row."""
    levels = np.bincount(_classes([y]))
    if len(levels) == len(y) and (y != y.round()).any():
        return False
    kinds, cells = (np.bincount(_classes([0 * y, *c])) for c in (shared, [y, *shared]))
    ways = special.gammaln(kinds + 1).sum() - special.gammaln(cells + 1).sum()
    return bool(ways + levels @ np.log(levels / len(y)) > np.log(_COINCIDENCE))


def _reordered(reference: Reading, other: Reading) -> Pairing | None:
    """Pair equal values, with the help of shared covariates. None: they may be other outcomes."""
    ours, theirs, shuffled = [values(reference)], [values(other)], False
    for a, b in product(_covariates(reference), _covariates(other)):
        if _equal(np.sort(a), np.sort(b)):
            if _matched([*ours, a], [*theirs, b]) is None:
                shuffled |= _equal(a, b)
            else:
                ours, theirs = [*ours, a], [*theirs, b]
    alike = _shapes(reference) == _shapes(other)
    if alike and (shuffled or _could_be_chance(ours[0], ours[1:])):
        return None
    order = _matched(ours, theirs)
    return None if order is None else Pairing(order, _classes(ours))


def pair(reference: Reading, other: Reading, names: tuple[str, str]) -> Pairing:
    """Match the values of two models, or refuse them as different data."""
    ours, theirs = values(reference), values(other)
    spans = np.split(np.arange(len(theirs)), np.cumsum([v.layout.size for v in other.observed]))
    by_name = {v.name: span for v, span in zip(other.observed, spans, strict=False)}
    named = [by_name.pop(v.name) for v in reference.observed if v.name in by_name]
    for some in islice(permutations([*named, *by_name.values()]), _MOST_ORDERS):
        order = np.concatenate([np.zeros(0, int), *some])
        if _equal(ours, theirs[order]):
            return Pairing(order, np.arange(len(order)))
    if len(ours) != len(theirs):
        cause = f"they hold {len(ours):,} and {len(theirs):,} values. Fit both to the same rows"
    elif not _equal(np.sort(ours), np.sort(theirs)):
        cause = (
            "their values differ. Fit both to the same values, and write a transformed outcome "
            "into the likelihood, as LogNormal does for log y"
        )
    else:
        pairing = _reordered(reference, other)
        if pairing:
            return pairing
        cause = (
            "their values are in another order, and no covariate shows that whole rows moved. If "
            "they did, sort them alike"
        )
    first, second = (
        f"{name!r} (observed: {listing(v.name for v in reading.observed)})"
        for name, reading in zip(names, (reference, other), strict=True)
    )
    raise NotDefinedError(f"{first} and {second} were fitted to different data: {cause}.")


def is_within(part: Reading, whole: Reading) -> bool:
    """Say whether one model's observed values all occur in another's, as often."""
    some, times = np.unique(values(part), return_counts=True)
    every = np.sort(values(whole))
    counts = np.searchsorted(every, some, "right") - np.searchsorted(every, some, "left")
    return bool((counts >= times).all())
