"""Whether two models hold the same observed values, and which of one's is which of the other's."""

from itertools import islice, permutations
from typing import NamedTuple

import numpy as np

from pymc_ig.errors import NotDefinedError, listing
from pymc_ig.model.reading import Reading


class Pairing(NamedTuple):
    """`order` puts a model's values in the reference's order. Ties may leave it in doubt."""

    order: np.ndarray
    certain: bool


def values(reading: Reading) -> np.ndarray:
    """Return all observed values, variable after variable."""
    return np.concatenate([np.zeros(0), *(np.asarray(v.data).ravel() for v in reading.observed)])


def is_mass(reading: Reading) -> np.ndarray:
    """Say for each value whether the likelihood is a probability, and not a density."""
    kinds = [not v.continuous for v in reading.observed]
    return np.repeat(kinds, [v.layout.size for v in reading.observed]).astype(bool)


def _equal(a: np.ndarray, b: np.ndarray) -> bool:
    """Allow for single precision, as long as that is small beside the data's spread."""
    if a.shape != b.shape:
        return False
    slack = np.minimum(2e-7 * abs(a), 1e-4 * (np.nanstd(a) or np.inf)) if a.size else 0
    return bool(((abs(a - b) <= slack) | (a == b) | (np.isnan(a) & np.isnan(b))).all())


def _shapes(reading: Reading) -> list[tuple[int, ...]]:
    return sorted(tuple(n for n in v.layout.shape if n != 1) for v in reading.observed)


def pair(reference: Reading, other: Reading, names: tuple[str, str]) -> Pairing:
    """Match the values of two models, or refuse them as different data."""
    ours, theirs = values(reference), values(other)
    pieces = np.split(np.arange(len(theirs)), np.cumsum([v.layout.size for v in other.observed]))
    by_name = {v.name: piece for v, piece in zip(other.observed, pieces, strict=False)}
    named = [by_name.pop(v.name) for v in reference.observed if v.name in by_name]
    for some in islice(permutations([*named, *by_name.values()]), 720):
        if _equal(ours, theirs[order := np.concatenate([np.zeros(0, int), *some])]):
            return Pairing(order, True)
    ranks, order = np.argsort(ours, kind="stable"), np.argsort(theirs, kind="stable")
    if len(ours) != len(theirs):
        cause = f"they hold {len(ours):,} and {len(theirs):,} values. Fit both to the same rows"
    elif not _equal(ours[ranks], theirs[order]):
        cause = (
            "their values differ. Fit both to the same values, and write a transformed outcome "
            "into the likelihood, as LogNormal does for log y"
        )
    elif _shapes(reference) == _shapes(other):
        cause = "their values are in another order. If the rows are the same, sort them alike"
    else:
        return Pairing(order[np.argsort(ranks)], len(np.unique(ours)) == len(ours))
    first, second = (
        f"{name!r} (observed: {listing(v.name for v in reading.observed)})"
        for name, reading in zip(names, (reference, other), strict=True)
    )
    raise NotDefinedError(f"{first} and {second} were fitted to different data: {cause}.")


def is_within(part: Reading, whole: Reading) -> bool:
    """Say whether one model's observed values all occur in another's, as often."""
    some, times = np.unique(values(part), return_counts=True)
    every = np.sort(values(whole))
    found = np.searchsorted(every, some, "right") - np.searchsorted(every, some, "left")
    return bool((found >= times).all())
