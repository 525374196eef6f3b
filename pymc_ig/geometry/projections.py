"""Flat submanifolds, projections onto them, and the Pythagorean decomposition."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg

from pymc_ig.core.errors import NotDefinedError
from pymc_ig.geometry.discrete import Categorical
from pymc_ig.geometry.distribution import (
    DUAL,
    Chart,
    Distribution,
    OutsideError,
    kl,
    real,
    require_one_family,
)
from pymc_ig.geometry.gaussian import MvNormal, Normal
from pymc_ig.geometry.orders import design
from pymc_ig.geometry.solvers import divergence, match, minimise, solver

_STARTS = 8  # random starts, in mirrored pairs, where a divergence may have local minima


@dataclass(frozen=True, eq=False)
class Submanifold:
    """A set that is affine in natural coordinates (e-flat) or expectation coordinates (m-flat).

    It is `origin` plus the span of `rows` or, with no origin, the solutions of rows · x = values.
    """

    chart: Chart
    rows: np.ndarray
    origin: Distribution | None = None
    values: np.ndarray | None = None


class Pythagoras(NamedTuple):
    """A divergence, split at the `projection`: total = to_submanifold + within."""

    projection: Distribution
    total: float
    to_submanifold: float
    within: float


def e_span(*points: Distribution) -> Submanifold:
    """Return the smallest e-flat submanifold through the points: their weighted geometric means."""
    return _span("natural", points)


def m_span(*points: Distribution) -> Submanifold:
    """Return the smallest m-flat submanifold through the points."""
    return _span("expectation", points)


def fixed_moments(rows: ArrayLike, values: ArrayLike) -> Submanifold:
    """Return the m-flat submanifold on which rows · η = values.

    For a Normal, `fixed_moments([1, 0], 3)` fixes the mean at 3.
    """
    return _constrained("expectation", rows, values)


def fixed_natural(rows: ArrayLike, values: ArrayLike) -> Submanifold:
    """Return the e-flat submanifold on which rows · θ = values."""
    return _constrained("natural", rows, values)


def independence(family: type, shape: Sequence[int]) -> Submanifold:
    """Return the e-flat submanifold of independent variables.

    Parameters
    ----------
    family
        `Categorical` or `MvNormal`.
    shape
        For a Categorical, the shape of the table whose flattened cells it holds. For an MvNormal,
        the sizes of consecutive blocks: `[1, 1, 1]` makes three elements independent.
    """
    sizes = np.atleast_1d(shape)
    if sizes.ndim != 1 or sizes.dtype.kind not in "iu" or sizes.min() < 1:
        raise ValueError(f"shape must be a list of positive integers, got {shape!r}.")
    if family is Categorical:
        uniform = Categorical(logit_p=np.zeros(sizes.prod()))
        return Submanifold("natural", design(tuple(sizes), 1).toarray()[1:, 1:].T, uniform)
    if family is not MvNormal:
        raise TypeError("independence takes the class Categorical or MvNormal, and then a shape.")
    block, d = np.repeat(np.arange(len(sizes)), sizes), sizes.sum()
    i, j = np.tril_indices(d)
    free = np.r_[np.ones(d, bool), block[i] == block[j]]
    rows = 1.0 * (np.flatnonzero(free)[:, None] == np.arange(len(free)))
    return Submanifold("natural", rows, MvNormal(np.zeros(d), np.eye(d)))


def _independent(rows: np.ndarray) -> np.ndarray:
    """Return the numbers of rows that span all of them, whatever their units."""
    for axis in (0, 1):
        rows = rows / np.maximum(abs(rows).max(axis, keepdims=True, initial=0), 1e-300)
    if not rows.size:
        return np.zeros(0, int)
    r, order = linalg.qr(rows.T, mode="r", pivoting=True)
    return np.sort(order[: np.count_nonzero(abs(r.diagonal()) > 1e-10)])


def _span(chart: Chart, given: Sequence[Distribution]) -> Submanifold:
    if not given:
        raise ValueError("A span needs at least one distribution.")
    require_one_family(given)
    points = [p[i] for p in given for i in np.ndindex(p.shape)]
    x = np.array([getattr(p, chart) for p in points])
    rows = np.where(abs(x - x[0]) > 1e-14 * abs(x[0]), x - x[0], 0)
    return Submanifold(chart, rows[_independent(rows)], points[0])


def _constrained(chart: Chart, rows: ArrayLike, values: ArrayLike) -> Submanifold:
    a, b = np.atleast_2d(real(rows, "rows")), np.atleast_1d(real(values, "values"))
    if a.ndim != 2 or b.shape != a.shape[:1]:
        raise ValueError(f"Each of the rows needs one value; got shapes {a.shape} and {b.shape}.")
    kept = _independent(a)
    if len(_independent(np.c_[a, b])) > len(kept):
        raise ValueError("The constraints contradict each other.")
    return Submanifold(chart, a[kept], None, b[kept])


def m_projection[T: Distribution](p: T, onto: Submanifold) -> T:
    """Return the q in `onto` that minimises KL(p ‖ q): moment matching, or maximum likelihood.

    On an e-flat submanifold it is unique. On an m-flat one there may be several local minima, and
    this is the best that a search from several starts finds.
    """
    return _project(p, onto, "natural")


def e_projection[T: Distribution](p: T, onto: Submanifold) -> T:
    """Return the q in `onto` that minimises KL(q ‖ p): variational inference, or maximum entropy.

    On an m-flat submanifold it is unique. On an e-flat one there may be several local minima, and
    this is the best that a search from several starts finds.
    """
    return _project(p, onto, "expectation")


def pythagoras(p: Distribution, r: Distribution, onto: Submanifold) -> Pythagoras:
    """Split the divergence between p and a member r of `onto` at p's projection q.

    On an e-flat submanifold q is the m-projection, and KL(p ‖ r) = KL(p ‖ q) + KL(q ‖ r). On an
    m-flat one it is the e-projection, and KL(r ‖ p) = KL(q ‖ p) + KL(r ‖ q). Each of the three is
    computed on its own.
    """
    require_one_family([p, r], single=True)
    q = _project(p, onto, getattr(onto, "chart", "natural"))
    gap = kl(r, _project(r, onto, onto.chart))
    if gap > 1e-12:
        raise ValueError(f"r is not in the submanifold: it lies {gap:.3g} nats from it.")
    pairs = (r, p), (q, p), (r, q)
    return Pythagoras(q, *(divergence(onto.chart, a, b) for a, b in pairs))


def _project(p: Any, onto: Submanifold, convex_in: Chart) -> Any:
    if not isinstance(onto, Submanifold):
        raise TypeError(
            "onto must come from e_span, m_span, fixed_moments, fixed_natural or independence."
        )
    require_one_family([p] if onto.origin is None else [p, onto.origin])
    if onto.rows.shape[1] != p.dimension:
        raise ValueError(
            f"The rows have {onto.rows.shape[1]} entries for {p.dimension} coordinates."
        )
    if p.shape:
        each = [getattr(_project(p[i], onto, convex_in), onto.chart) for i in np.ndindex(p.shape)]
        return p.at(onto.chart, np.reshape(each, (*p.shape, p.dimension)))
    if isinstance(p, Normal | MvNormal) and np.any(p.logp(0 * p.mu) - p.logp(p.mu) < -1e11):
        raise NotDefinedError(
            f"{p!r} lies so many standard deviations from 0 that E x² does not hold its variance "
            "in double precision. Shift the variable towards 0."
        )
    try:
        q = _orthogonal(p, onto)
        return q if onto.chart == convex_in else _search(p, q, onto)
    except OutsideError as error:
        raise NotDefinedError(
            f"{p!r} has no projection inside the family: the submanifold may be empty, or its "
            f"nearest point may lie on the edge, where a probability or a variance is 0. {error}"
        ) from None


def _orthogonal(p: Distribution, onto: Submanifold) -> Distribution:
    """Return where the dual geodesic from p meets the submanifold at a right angle."""
    dual = DUAL[onto.chart]
    if onto.origin is not None:
        return match(onto.origin, onto.chart, onto.rows, onto.rows @ getattr(p, dual))
    assert onto.values is not None
    return match(p, dual, onto.rows, onto.values)


def _search(p: Distribution, start: Distribution, onto: Submanifold) -> Distribution:
    """Minimise the divergence that is not convex on the submanifold."""
    chart = onto.chart
    directions = linalg.null_space(onto.rows).T if onto.origin is None else onto.rows
    origin, goal = getattr(start, chart), getattr(p, chart)
    if not len(directions) or divergence(chart, p, start) < 1e-24:
        return start

    def objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
        x = origin + weights @ directions
        try:
            q = start.at(chart, x)
            return divergence(chart, p, q), directions @ (q.metric(chart) @ (x - goal))
        except OutsideError:
            return np.inf, weights

    def metric(weights: np.ndarray) -> np.ndarray:
        return (
            directions @ start.at(chart, origin + weights @ directions).metric(chart) @ directions.T
        )

    def inside(jump: np.ndarray) -> np.ndarray:
        """Halve a jump from the start until it stays in the family."""
        shorter = np.outer(0.5 ** np.arange(30), jump)
        return next((w for w in shorter if objective(w)[0] < np.inf), zero)

    zero, rng = np.zeros(len(directions)), np.random.default_rng(0)
    spread = np.sqrt(solver(metric(zero))(np.eye(len(directions))).diagonal())
    jumps = rng.normal(size=(_STARTS // 2, len(directions))) * 2 * spread
    starts = [zero, *(inside(sign * jump) for jump in jumps for sign in (1, -1))]
    with np.errstate(all="ignore"):
        minima = [minimise(objective, x, metric) for x in starts]
    best, value, left = min(minima, key=lambda minimum: minimum[1])
    if not left < 1e-9 * value + 1e-18:
        raise OutsideError("The search did not converge.")
    return start.at(chart, origin + best @ directions)
