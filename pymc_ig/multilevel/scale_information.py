"""What the data say about the scales of Normal levels and Normal noise, all unknown together.

With the levels integrated out the data have a covariance V, and the information is
½ tr(V⁻¹ ∂V V⁻¹ ∂V) = −½ ∂ tr(V⁻¹ ∂V). That trace needs only a sparse factorisation, so the outer
derivative is a central difference. A combination of scales that leaves V unchanged gives a zero
trace at every step, so confounding is found to rounding, whatever the error of the difference.

The coefficients are integrated out as well, under their priors, as in restricted likelihood.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from pymc_ig.core.memory import require_memory
from pymc_ig.core.progress import counted
from pymc_ig.model.structure.levels import block_diagonal
from pymc_ig.multilevel.pooling import hat_blocks
from pymc_ig.numerics.linalg.gram import Block, Gram, Inverse, Total

_MOST_SCALES = 24  # of one factor: each costs two factorisations
_STEP = 1e-4
_ROUNDING = 1e-11  # of the differences, as a share of the information with the levels known
_NUISANCE = -1


class Residuals(NamedTuple):
    """Independent standard residuals in groups of k, and how each scale moves their covariance."""

    rows: sparse.csr_array  # their gradients
    turns: dict[int, np.ndarray]  # by the scale's coordinate: (group, k, k), or one for all groups


def residuals(
    white: sparse.csr_array,
    spreads: Sequence[sparse.csr_array],
    turns: Mapping[int, np.ndarray],
    latent: np.ndarray,
) -> Residuals | None:
    """Return a Normal factor's residuals; None if its scales are fixed, many, or themselves levels.

    A row of `spreads` is √2 times the gradient of a residual's log standard deviation.
    """
    own = [np.flatnonzero(abs(rows).sum(axis=0)).tolist() for rows in spreads]
    columns = set(turns).union(*own)
    if not 0 < len(columns) <= _MOST_SCALES or np.isin(list(columns), latent).any():
        return None
    found, k = dict(turns), next((turn.shape[-1] for turn in turns.values()), 1)
    need = 16.0 * white.shape[0] * k * len(columns)
    require_memory(need, "The information about these scales", "Use fewer scales or rows.")
    for rows, some in zip(spreads, own, strict=True):
        for column, slopes in zip(some, rows[:, some].toarray().T, strict=True):
            found[column] = found.get(column, 0) + np.sqrt(2) * slopes.reshape(-1, k, 1) * np.eye(k)
    return Residuals(white, {c: turn for c, turn in found.items() if turn.any()})


def binary(rows: sparse.csr_array, levels: sparse.csr_array, latent: np.ndarray) -> Residuals:
    """Return the working residuals of 0/1 data, given the precision of the levels alone.

    The mean of such a datum fixes its variance, so spread that is peculiar to one row is unseen.
    That spread enters as one more scale, which is then allowed for and dropped.
    """
    spread = hat_blocks(Inverse(Gram([], levels[latent][:, latent])), rows[:, latent], 1)
    return Residuals(rows, {_NUISANCE: spread} if spread.any() else {})


def scale_information(
    factors: Mapping[str, Residuals], precision: Total, latent: np.ndarray
) -> dict[str, sparse.csr_array]:
    """Return each factor's part of the information, given the `precision` of all the rest.

    Two factors take half of each term that joins them, so only the sum is semidefinite.
    """
    scales = [(name, column) for name, found in factors.items() for column in found.turns]
    names, columns = np.array([s[0] for s in scales]), np.array([s[1] for s in scales], int)
    real = columns != _NUISANCE
    if not real.any():
        return {}
    complete = [
        np.mean(factors[n].turns[c] ** 2) * factors[n].turns[c].shape[-1] * factors[n].rows.shape[0]
        for n, c in scales
    ]
    size = precision.matrix.shape[0]
    root = _root(_information(factors, precision, latent), _ROUNDING * np.array(complete))
    before = (root[:, real] ** 2).sum(axis=0)
    free = np.setdiff1d(np.arange(size), columns)
    most = (len(free) - len(latent)) * np.array(
        [_norm(factors[n].turns[c]) for n, c in scales]
    ) ** 2
    if np.any(most[real] > 1e-3 * before):  # what not knowing the coefficients can cost
        root = _lessened(root, _information(factors, precision, free))
    rest = root[:, real] - root[:, ~real] @ np.linalg.lstsq(root[:, ~real], root[:, real])[0]
    rest *= (rest**2).sum(axis=0) > 1e-10 * before
    place = sparse.eye_array(size, format="csr")[columns[real]]
    information, parts = rest.T @ rest, {}
    for name in dict.fromkeys(names[real].tolist()):
        own = np.flatnonzero(names[real] == name)
        half = place[own].T @ sparse.csr_array(information[own] / 2) @ place
        parts[name] = sparse.csr_array(half + half.T)
    return parts


def _information(
    factors: Mapping[str, Residuals], precision: Total, free: np.ndarray
) -> np.ndarray:
    """Return the information between all scales, with the coordinates `free` integrated out."""
    cut = {name: Residuals(rows[:, free], turns) for name, (rows, turns) in factors.items()}
    block = Block(precision, free)
    stacks, scales = _stacks(cut), [(name, column) for name in cut for column in cut[name].turns]
    return np.array([_slopes(cut, stacks, block, *scale) for scale in counted("Scales", scales)])


class _Stack(NamedTuple):
    """The residuals of some factors, one above the other, in groups of k."""

    k: int
    rows: sparse.csr_array
    places: dict[str, slice]  # of each factor's groups
    turns: sparse.csr_array  # a row for every scale, a column for each entry of each group


def _stacks(factors: Mapping[str, Residuals]) -> list[_Stack]:
    """Join the factors whose residuals come singly, so that many levels cost little."""
    sizes = {name: turn.shape[-1] for name, one in factors.items() for turn in one.turns.values()}
    singles = [name for name, k in sizes.items() if k == 1]
    larger = [[name] for name, k in sizes.items() if k > 1]
    stacks = []
    for names in filter(None, [singles, *larger]):
        k, start, places, turns = sizes[names[0]], 0, {}, []
        for name, one in factors.items():
            groups = one.rows.shape[0] // k if name in names else 0
            entries = np.zeros((len(one.turns), groups, k, k))
            if groups:
                places[name], start = slice(start, start + groups), start + groups
                for row, turn in zip(entries, one.turns.values(), strict=True):
                    row[:] = turn
            turns.append(sparse.coo_array(entries.reshape(len(entries), groups * k * k)))
        rows = sparse.vstack([factors[name].rows for name in names], "csr")
        stacks.append(_Stack(k, rows, places, sparse.block_diag(turns, "csr")))
    return stacks


def _slopes(
    factors: Mapping[str, Residuals],
    stacks: Sequence[_Stack],
    precision: Block,
    name: str,
    column: int,
) -> np.ndarray:
    """Return the information between one scale of the factor `name` and every scale."""
    moved, turn = factors[name].rows, factors[name].turns[column]
    step, one, ends = _STEP / _norm(turn), np.eye(turn.shape[-1]), []
    for cov in (one - step * turn, one + step * turn):
        weight = 1 / cov if len(one) == 1 else np.linalg.inv(cov)
        change = Gram.of_rows(moved, block_diagonal(weight - one, moved.shape[0]))
        identity = sparse.eye_array(moved.shape[1], format="csr")
        inverse, lefts = Inverse(Total([(precision, identity), (change, identity)])), []
        for stack in stacks:
            hat = hat_blocks(inverse, stack.rows, stack.k)
            left = np.eye(stack.k) - hat
            if name in stack.places:
                own = stack.places[name]
                left[own] = weight - weight @ hat[own] @ weight
            lefts.append(left.ravel())
        ends.append(lefts)
    traces = [stack.turns @ (a - b) for stack, a, b in zip(stacks, *ends, strict=True)]
    return np.sum(traces, axis=0) / (4 * step)


def _norm(turn: np.ndarray) -> float:
    return abs(turn).sum(axis=-1).max()


def _lessened(root: np.ndarray, smaller: np.ndarray) -> np.ndarray:
    """Return a root of a matrix that lies below rootᵀ root, and so has its null space too.

    Collinear predictors leave that matrix too few digits to show the null space itself.
    """
    size = np.linalg.norm(root, axis=0)
    size[size == 0] = np.inf
    back = np.linalg.pinv(root / size) / size[:, None]
    kept, turn = np.linalg.eigh(back.T @ (smaller + smaller.T) @ back / 2)
    return np.sqrt(kept.clip(0, 1) * (kept > 1e-7))[:, None] * turn.T @ root


def _root(matrix: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Return R with RᵀR = matrix, from its right singular vectors, less what is only rounding."""
    seen = matrix.diagonal() > noise
    size = np.sqrt(np.where(seen, matrix.diagonal(), np.inf))
    _, values, vectors = np.linalg.svd(matrix / size / size[:, None])
    kept = values > 1e-9 + vectors**2 @ (noise / size**2)
    root, null = np.sqrt(values * kept)[:, None] * vectors, vectors[~kept]
    null = null * (np.linalg.norm(null, axis=0) > 1e-3)  # the other scales take no part in it
    return (root - root @ np.linalg.pinv(null) @ null) * np.where(seen, size, 0)
