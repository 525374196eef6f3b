"""The joint Fisher information about the scales of Normal random effects (levels) and noise.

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
from pymc_ig.model.structure.level_factor import block_diagonal
from pymc_ig.multilevel.pooling import hat_blocks
from pymc_ig.numerics.linalg.gram import Gram, GramBlock, GramSum, Inverse

_MOST_SCALES = 24  # of one factor: each costs two factorisations
_STEP = 1e-4  # of the central difference, as a relative change in a covariance
_ROUNDING = 1e-11  # of the differences, relative to the information with the levels known
_NUISANCE = -1  # stands for the coordinate of a scale that is no parameter


class Residuals(NamedTuple):
    """Independent standard residuals in groups of k, and how each scale moves their covariance."""

    rows: sparse.csr_array  # their gradients
    cov_slopes: dict[int, np.ndarray]  # by the scale's coordinate: (group or 1, k, k)


def normal_residuals(
    whitened: sparse.csr_array,
    sd_slopes: Sequence[sparse.csr_array],
    cov_slopes: Mapping[int, np.ndarray],
    latent: np.ndarray,
) -> Residuals | None:
    """Return a Normal factor's residuals; None if its scales are fixed, many, or themselves levels.

    A row of `sd_slopes` is √2 times the gradient of a residual's log standard deviation.
    """
    own = [np.flatnonzero(abs(rows).sum(axis=0)).tolist() for rows in sd_slopes]
    columns = set(cov_slopes).union(*own)
    if not 0 < len(columns) <= _MOST_SCALES or np.isin(list(columns), latent).any():
        return None
    slopes = dict(cov_slopes)
    k = next((slope.shape[-1] for slope in slopes.values()), 1)
    need = 16.0 * whitened.shape[0] * k * len(columns)
    require_memory(need, "The information about these scales", "Use fewer scales or rows.")
    for rows, some in zip(sd_slopes, own, strict=True):
        for column, slope in zip(some, rows[:, some].toarray().T, strict=True):
            diagonal = np.sqrt(2) * slope.reshape(-1, k, 1) * np.eye(k)
            slopes[column] = slopes.get(column, 0) + diagonal
    return Residuals(whitened, {c: slope for c, slope in slopes.items() if slope.any()})


def binary_residuals(
    rows: sparse.csr_array, levels: sparse.csr_array, latent: np.ndarray
) -> Residuals:
    """Return the working residuals of 0/1 data, given the precision of the levels alone.

    The mean of such a datum fixes its variance, so spread that is peculiar to one row is unseen.
    That spread enters as one more scale, which is then allowed for and dropped.
    """
    spread = hat_blocks(Inverse(Gram([], levels[latent][:, latent])), rows[:, latent], 1)
    return Residuals(rows, {_NUISANCE: spread} if spread.any() else {})


def scale_information(
    factors: Mapping[str, Residuals], precision: GramSum, latent: np.ndarray
) -> dict[str, sparse.csr_array]:
    """Return each factor's part of the information, given the `precision` of all the rest.

    Two factors take half of each term that joins them, so only the sum is semidefinite.
    """
    scales = [(name, column) for name, factor in factors.items() for column in factor.cov_slopes]
    names, columns = np.array([s[0] for s in scales]), np.array([s[1] for s in scales], int)
    real = columns != _NUISANCE
    if not real.any():
        return {}
    slopes = [factors[name].cov_slopes[column] for name, column in scales]
    complete_data = [
        np.mean(slope**2) * slope.shape[-1] * factors[name].rows.shape[0]
        for (name, _), slope in zip(scales, slopes, strict=True)
    ]
    size = precision.matrix.shape[0]
    root = _root(_information(factors, precision, latent), _ROUNDING * np.array(complete_data))
    before = (root[:, real] ** 2).sum(axis=0)
    free = np.setdiff1d(np.arange(size), columns)
    most = (len(free) - len(latent)) * np.array([_inf_norm(slope) for slope in slopes]) ** 2
    if np.any(most[real] > 1e-3 * before):  # what not knowing the coefficients can cost
        root = _root_below(root, _information(factors, precision, free))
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
    factors: Mapping[str, Residuals], precision: GramSum, free: np.ndarray
) -> np.ndarray:
    """Return the information between all scales, with the coordinates `free` integrated out."""
    factors = {name: one._replace(rows=one.rows[:, free]) for name, one in factors.items()}
    stacks, block = _stacks(factors), GramBlock(precision, free)
    scales = [(name, column) for name in factors for column in factors[name].cov_slopes]
    return np.array(
        [_information_row(factors, stacks, block, *s) for s in counted("Scales", scales)]
    )


class _Stack(NamedTuple):
    """The residuals of some factors, one above the other, in groups of k."""

    k: int
    rows: sparse.csr_array
    places: dict[str, slice]  # of each factor's groups
    cov_slopes: sparse.csr_array  # a row for every scale, a column for each entry of each group


def _stacks(factors: Mapping[str, Residuals]) -> list[_Stack]:
    """Join the factors whose residuals come singly, so that many levels cost little."""
    sizes = {name: x.shape[-1] for name, one in factors.items() for x in one.cov_slopes.values()}
    singles = [name for name, k in sizes.items() if k == 1]
    larger = [[name] for name, k in sizes.items() if k > 1]
    stacks = []
    for names in filter(None, [singles, *larger]):
        k, start, places, cov_slopes = sizes[names[0]], 0, {}, []
        for name, one in factors.items():
            groups = one.rows.shape[0] // k if name in names else 0
            entries = np.zeros((len(one.cov_slopes), groups, k, k))
            if groups:
                places[name], start = slice(start, start + groups), start + groups
                for row, slope in zip(entries, one.cov_slopes.values(), strict=True):
                    row[:] = slope
            cov_slopes.append(sparse.coo_array(entries.reshape(len(entries), groups * k * k)))
        rows = sparse.vstack([factors[name].rows for name in names], "csr")
        stacks.append(_Stack(k, rows, places, sparse.block_diag(cov_slopes, "csr")))
    return stacks


def _information_row(
    factors: Mapping[str, Residuals],
    stacks: Sequence[_Stack],
    precision: GramBlock,
    name: str,
    column: int,
) -> np.ndarray:
    """Return the information between one scale of the factor `name` and every scale."""
    moved, slope = factors[name].rows, factors[name].cov_slopes[column]
    step, one, ends = _STEP / _inf_norm(slope), np.eye(slope.shape[-1]), []
    for cov in (one - step * slope, one + step * slope):
        weight = 1 / cov if len(one) == 1 else np.linalg.inv(cov)
        change = Gram.of_rows(moved, block_diagonal(weight - one, moved.shape[0]))
        identity = sparse.eye_array(moved.shape[1], format="csr")
        inverse, lefts = Inverse(GramSum([(precision, identity), (change, identity)])), []
        for stack in stacks:
            hat = hat_blocks(inverse, stack.rows, stack.k)
            left = np.eye(stack.k) - hat
            if name in stack.places:
                own = stack.places[name]
                left[own] = weight - weight @ hat[own] @ weight
            lefts.append(left.ravel())
        ends.append(lefts)
    traces = [stack.cov_slopes @ (a - b) for stack, a, b in zip(stacks, *ends, strict=True)]
    return np.sum(traces, axis=0) / (4 * step)


def _inf_norm(slope: np.ndarray) -> float:
    return abs(slope).sum(axis=-1).max()


def _root_below(root: np.ndarray, smaller: np.ndarray) -> np.ndarray:
    """Return a root of a matrix that lies below rootᵀ root, and so has its null space too.

    Collinear predictors leave that matrix too few digits to show the null space itself.
    """
    size = np.linalg.norm(root, axis=0)
    size[size == 0] = np.inf
    back = np.linalg.pinv(root / size) / size[:, None]
    kept, axes = np.linalg.eigh(back.T @ (smaller + smaller.T) @ back / 2)
    return np.sqrt(kept.clip(0, 1) * (kept > 1e-7))[:, None] * axes.T @ root


def _root(matrix: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Return R with RᵀR = matrix, from its right singular vectors, less what is only rounding."""
    seen = matrix.diagonal() > noise
    size = np.sqrt(np.where(seen, matrix.diagonal(), np.inf))
    _, values, vectors = np.linalg.svd(matrix / size / size[:, None])
    kept = values > 1e-9 + vectors**2 @ (noise / size**2)
    root, null = np.sqrt(values * kept)[:, None] * vectors, vectors[~kept]
    null = null * (np.linalg.norm(null, axis=0) > 1e-3)  # the other scales take no part in it
    return (root - root @ np.linalg.pinv(null) @ null) * np.where(seen, size, 0)
