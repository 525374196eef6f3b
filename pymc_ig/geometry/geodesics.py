"""e-, m- and Fisher-Rao geodesics, and the Fisher-Rao distance."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import singledispatch
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from pymc_ig.core.errors import NotDefinedError, unknown_name
from pymc_ig.geometry.discrete import Cells, Poisson
from pymc_ig.geometry.distribution import (
    Chart,
    Distribution,
    real,
    require_one_family,
    stack,
)
from pymc_ig.geometry.gamma import Concentrations, Exponential, Gamma
from pymc_ig.geometry.gaussian import MvNormal, Normal
from pymc_ig.geometry.mixture import Mixture
from pymc_ig.geometry.shortest import Path, Speed, gaussian_path, shortest_path
from pymc_ig.numerics.formulas.special import remainder, simplex_change

KINDS = ("e", "m", "fisher-rao")
_WORST = 1e-3  # the relative error above which a numerical distance is refused


@dataclass(frozen=True, eq=False)
class Distance:
    """A Fisher-Rao distance. `error` is 0 where it has a closed form, and else an estimate."""

    value: Any
    error: Any
    method: Literal["closed form", "numerical"]

    def __float__(self) -> float:
        return float(self.value)

    def __repr__(self) -> str:
        if np.ndim(self.value):
            return f"Distance({self.value}, {self.method}, error at most {np.max(self.error):.1g})"
        error = f" ± {self.error:.1g}" if self.error else ""
        return f"Distance({self.value:.8g}{error}, {self.method})"


def geodesic[T: Distribution](
    p: T, q: T, t: ArrayLike, kind: Literal["e", "m", "fisher-rao"] = "e"
) -> T:
    """Return the points at the fractions `t` of the way from p to q.

    Parameters
    ----------
    p, q
        Members of one family. For "e" and "m" they may be batches.
    t
        A number or an array, whose axes come first in the result. For "e" and "m" it may lie
        outside [0, 1] as long as the point stays in the family.
    kind
        "e" is straight in the natural coordinates and "m" in the expectation coordinates.
        "fisher-rao" is the shortest path, at constant speed; numerical where `fisher_rao` is.
    """
    if kind not in KINDS:
        raise unknown_name(kind, KINDS, "kind")
    require_one_family([p, q], single=kind == "fisher-rao")
    t = real(t, "t")
    if kind == "fisher-rao":
        if np.any((t < 0) | (t > 1)):
            raise ValueError("For the Fisher-Rao geodesic t must lie between 0 and 1.")
        return _checked(p, q).at(t)
    t = t.reshape(t.shape + (1,) * max(len(p.shape), len(q.shape)))
    if kind == "m" and isinstance(p, Normal | MvNormal | Cells):
        return _blend(p, q, t)
    chart: Chart = "natural" if kind == "e" else "expectation"
    return p.at(chart, (1 - t[..., None]) * getattr(p, chart) + t[..., None] * getattr(q, chart))


def _blend(p: Any, q: Any, t: np.ndarray) -> Any:
    """Return the m-geodesic without forming E x² or 1 − Σp, which lose digits."""
    if isinstance(p, Normal):
        variance = (1 - t) * p.sigma**2 + t * q.sigma**2 + t * (1 - t) * (q.mu - p.mu) ** 2
        return Normal(p.mu + t * (q.mu - p.mu), np.sqrt(np.maximum(variance, 0)))
    t = t[..., None]
    if isinstance(p, Cells):
        cells = (1 - t) * p.cells + t * q.cells
        return p.of_cells(cells) if np.all(cells > 0) else p.at("expectation", cells[..., 1:])
    shift, s = q.mu - p.mu, t[..., None]
    cov = (1 - s) * p.cov + s * q.cov + s * (1 - s) * shift[..., None] * shift[..., None, :]
    return MvNormal(p.mu + t * shift, cov)


def fisher_rao(p: Distribution, q: Distribution) -> Distance:
    """Return the length of the shortest path from p to q in the Fisher metric. Batches broadcast.

    It has a closed form for Bernoulli, Categorical, Poisson, Exponential and Normal, and for
    MvNormals with equal means or proportional covariances. Otherwise it is numerical, and the
    result says so and gives its error.
    """
    require_one_family([p, q])
    shape = np.broadcast_shapes(p.shape, q.shape)
    if isinstance(p, Cells | Poisson | Exponential | Normal):
        return Distance(_path(p, q).length, np.zeros(shape)[()], "closed form")
    length, error = np.zeros(shape), np.zeros(shape)
    for i in np.ndindex(shape):
        length[i], error[i], _ = _checked(_broadcast_member(p, i), _broadcast_member(q, i))
    return Distance(length[()], error[()], "numerical" if error.any() else "closed form")


def _broadcast_member(batch: Distribution, index: tuple[int, ...]) -> Distribution:
    """Return the member that broadcasting to a larger shape puts at this index."""
    own = index[len(index) - len(batch.shape) :]
    return batch[tuple(i % n for i, n in zip(own, batch.shape, strict=True))]


def _checked(p: Distribution, q: Distribution) -> Path:
    path = _path(p, q)
    if not path.error <= _WORST * path.length + 1e-12:
        raise NotDefinedError(
            f"The search for the shortest path from {p!r} to {q!r} did not converge: its length is "
            f"{path.length:.4g} ± {path.error:.1g}. They are too far apart; compare them by KL."
        )
    return path


@singledispatch
def _path(p: Any, q: Any) -> Path:
    """Return the Fisher-Rao geodesic. Each family registers its own below."""
    raise NotDefinedError(f"There is no Fisher-Rao distance for {type(p).__name__}.")


def _log_ratio(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return |log(a/b)|."""
    low = np.minimum(a, b)
    return np.where(
        abs(a - b) < low, np.log1p(np.minimum(abs(a - b), low) / low), abs(np.log(a) - np.log(b))
    )[()]


@_path.register
def _sphere(p: Cells, q: Any) -> Path:
    """The square roots of the probabilities follow a great circle."""
    a, b = np.exp(p.log_cells / 2), np.exp(q.log_cells / 2)
    chord = np.linalg.norm(simplex_change(p.cells, q.cells) / np.maximum(a + b, 1e-300), axis=-1)
    angle = 2 * np.arcsin(chord / 2)

    def at(t: np.ndarray) -> Cells:
        weights = [s[..., None] * np.sinc(s[..., None] * angle / np.pi) for s in (1 - t, t)]
        with np.errstate(divide="ignore"):
            logs = np.logaddexp(
                np.log(weights[0]) + p.log_cells / 2, np.log(weights[1]) + q.log_cells / 2
            )
        return p.at("natural", 2 * (logs[..., 1:] - logs[..., :1]))

    return Path(2 * angle, 0.0, at)


@_path.register
def _square_root(p: Poisson, q: Any) -> Path:
    a, b = np.sqrt(p.mu), np.sqrt(q.mu)
    return Path(2 * abs(q.mu - p.mu) / (a + b), 0.0, lambda t: Poisson(((1 - t) * a + t * b) ** 2))


@_path.register
def _logarithm(p: Exponential, q: Any) -> Path:
    return Path(_log_ratio(p.lam, q.lam), 0.0, lambda t: Exponential(p.lam ** (1 - t) * q.lam**t))  # type: ignore[arg-type]


@_path.register
def _half_plane(p: Normal, q: Any) -> Path:
    """(μ/√2, σ) is Poincaré's half plane, where 1/σ and μ/σ are linear on the hyperboloid."""
    chord = np.hypot((q.mu - p.mu) / np.sqrt(2), q.sigma - p.sigma)
    angle = 2 * np.arcsinh(chord / (2 * np.sqrt(p.sigma) * np.sqrt(q.sigma)))

    def at(t: np.ndarray) -> Normal:
        a, b = (np.sinh(s * angle) / np.sinh(angle) if angle else s for s in (1 - t, t))
        sigma = 1 / (a / p.sigma + b / q.sigma)
        return Normal(p.mu + (q.mu - p.mu) * b / q.sigma * sigma, sigma)

    return Path(np.sqrt(2) * angle, 0.0, at)


@_path.register
def _gaussians(p: MvNormal, q: Any) -> Path:
    """Work where p is standard and q's covariance diagonal."""
    axes, sd, _ = np.linalg.svd(p.whiten(q.chol))
    shift = p.whiten(q.mu - p.mu)
    mu = shift @ axes
    along = sd[abs(mu).argmax()]
    same = abs(sd - along) < 1e-12 * along
    if np.all(same | (abs(mu) <= 1e-14 * abs(mu).max())):
        path = _product(mu * same, sd, along)
    else:
        path = gaussian_path(mu, sd)

    def at(t: np.ndarray) -> MvNormal:
        (mean, cov), back = path.at(t), p.chol @ axes
        return MvNormal(p.mu + mean @ back.T, back @ cov @ back.T)

    return path._replace(at=at)


def _product(mu: np.ndarray, sd: np.ndarray, along: float) -> Path:
    """The mean moves along an axis of the covariance: a Normal there, and scales elsewhere."""
    size = np.linalg.norm(mu)
    axis = mu / size if size else np.eye(len(mu))[0]
    line = _path(Normal(), Normal(size, along))
    others = np.delete(np.log(sd), abs(mu).argmax())

    def at(t: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        point, scales = line.at(t), np.eye(len(mu)) * sd ** (2 * t[..., None, None])
        extra = np.asarray(point.sigma**2 - along ** (2 * t))
        return point.mu[..., None] * axis, scales + extra[..., None, None] * np.outer(axis, axis)

    return Path(np.sqrt(line.length**2 + 2 * others @ others), 0.0, at)


def _searched(speed: Speed, a: np.ndarray, b: np.ndarray, point: Callable) -> Path:
    path = shortest_path(speed, a, b)
    return path._replace(at=lambda t: point(path.at(t)))


@_path.register
def _gammas(p: Gamma, q: Any) -> Path:
    """In the logs of the shape and the mean, which are orthogonal."""

    def speed(z: np.ndarray, v: np.ndarray) -> np.ndarray:
        a = np.exp(z[..., 0])
        return a * (a * remainder(a, 2) * v[..., 0] ** 2 + v[..., 1] ** 2)

    a, b = (np.log(stack(x.alpha, x.alpha / x.beta)) for x in (p, q))
    return _searched(speed, a, b, lambda z: Gamma(np.exp(z[..., 0]), np.exp(z[..., 0] - z[..., 1])))


@_path.register
def _dirichlets(p: Concentrations, q: Any) -> Path:
    """In the logs of the concentrations."""

    def speed(z: np.ndarray, v: np.ndarray) -> np.ndarray:
        a = np.exp(z)
        total, growth = a.sum(axis=-1), np.vecdot(a, v)
        spreads = np.vecdot(a * a * remainder(a, 2), v * v) - remainder(total, 2) * growth**2
        return spreads + np.vecdot(a, (v - (growth / total)[..., None]) ** 2)

    return _searched(speed, np.log(p.a), np.log(q.a), lambda z: p.at("natural", np.exp(z)))


@_path.register
def _mixtures(p: Mixture, q: Any) -> Path:
    """In the square roots of the weights, scaled to a sum of 1, so a path may touch an edge."""

    def roots(z: np.ndarray, total: float = 1) -> np.ndarray:
        return np.concatenate([total - z.sum(axis=-1, keepdims=True), z], axis=-1)

    def weights(u: np.ndarray) -> np.ndarray:
        return np.maximum(u * u / np.vecdot(u, u)[..., None], 1e-200)

    def speed(z: np.ndarray, v: np.ndarray) -> np.ndarray:
        u, du = roots(z), roots(v, 0)
        w, rise = weights(u), 2 * u * du / np.vecdot(u, u)[..., None]
        change = rise - w * rise.sum(axis=-1, keepdims=True)
        return np.vecdot((change @ p.grid.masses) ** 2, 1 / (w @ p.grid.masses))

    a, b = (np.sqrt(x.w[1:]) / np.sqrt(x.w).sum() for x in (p, q))
    return _searched(speed, a, b, lambda z: p.with_weights(weights(roots(z))))
