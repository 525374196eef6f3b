"""Kernels for random variables."""

from functools import lru_cache
from typing import Any

import numpy as np
import scipy
from pymc.distributions.multivariate import CARRV, ICARRV
from pytensor.graph.basic import Apply
from pytensor.tensor.random import basic
from pytensor.tensor.random.op import RandomVariable

from pymc_ig.core.memory import require_memory
from pymc_ig.engine.kernels.dispatch import Dims, Stream, core_shape, kernel, spread
from pymc_ig.engine.kernels.scalars import Kernel, working_dtype


class Undrawable(NotImplementedError):
    """No parameters would let this variable be drawn. The arguments are the cause and a remedy."""


class OutOfRange(ValueError):
    """The parameters of one draw are out of range, or too large to draw from."""


class WatchedStream(Stream):
    """A stream that notes whether Python had to loop over the draws.

    If `lost` is an array, draws that are out of range are marked in it, and raise no error.
    """

    looped = False
    lost: np.ndarray | None = None


def _one_by_one(
    draw: Any, stream: Stream, params: list[np.ndarray], node: Apply, size: Dims
) -> Any:
    """Draw each member of a batch apart, after drawing them together has failed.

    Either `draw` takes no batch, or some parameters are out of range. Those are reported and not
    drawn again, which would cut off the tails of their priors.
    """
    lost, inputs = getattr(stream, "lost", None), node.inputs[2:]
    params = [spread(np.asarray(x), v, stream.batch) for x, v in zip(params, inputs, strict=True)]
    drawn = {}
    for at in np.ndindex(stream.batch):
        try:
            drawn[at] = np.asarray(draw(stream.rng, *(x[*at, ...] for x in params), size))
        except ValueError as error:
            if lost is None:
                raise OutOfRange(str(error)) from error
            lost[at] = True
    if not drawn:
        raise OutOfRange("no draw has its parameters in range")
    if isinstance(stream, WatchedStream):
        stream.looped = True
    filler = next(iter(drawn.values()))
    draws = [drawn.get(at, filler) for at in np.ndindex(stream.batch)]
    return np.reshape(draws, stream.batch + filler.shape)


def _dirichlet(rng: np.random.Generator, a: np.ndarray, size: Dims) -> np.ndarray:
    """Normalise Gamma draws, as logarithms, since small shapes would round them all to 0."""
    if not np.all(a >= 0):
        raise ValueError("a concentration is negative")
    shape = (*size, a.shape[-1])
    logs = np.log(rng.standard_gamma(a + 1, shape)) - rng.standard_exponential(shape) / a
    return scipy.special.softmax(logs, axis=-1)


def _categorical(rng: np.random.Generator, p: np.ndarray, size: Dims) -> np.ndarray:
    edges, u = p.cumsum(axis=-1)[..., :-1], rng.random(size)
    if edges.size == edges.shape[-1]:
        return np.searchsorted(edges.ravel(), u, side="right")
    return sum((u >= edge for edge in np.moveaxis(edges, -1, 0)), np.zeros(size, int))


def _student_t(rng: np.random.Generator, nu: Any, mu: Any, scale: Any, size: Dims) -> np.ndarray:
    return mu + rng.normal(0, scale, size) * np.sqrt(nu / rng.chisquare(nu, size))


def _icar(
    rng: np.random.Generator, w: np.ndarray, sigma: np.ndarray, sum_sd: np.ndarray, size: Dims
) -> np.ndarray:
    """PyMC draws none, but on a connected graph the soft zero sum makes it a proper Gaussian."""
    n = w.shape[-1]
    values, vectors = _spectrum(np.asarray(w, bool).tobytes(), n)
    if w.size > n * n or values[1:].min(initial=1) < 1e-10:
        raise Undrawable(
            "an ICAR of several parts that no edge joins is improper",
            "Give each connected part its own variable.",
        )
    z = rng.standard_normal((*size, n))
    contrasts = (z[..., 1:] / np.sqrt(values[1:])) @ vectors[:, 1:].T
    return sigma[..., None] * contrasts + sum_sd[..., None] * z[..., :1]


@lru_cache(1)
def _spectrum(adjacency: bytes, n: int) -> tuple[np.ndarray, np.ndarray]:
    require_memory(40 * n * n, f"Simulating an ICAR of {n:,} areas", "Use fewer areas.")
    w = np.frombuffer(adjacency, bool)[: n * n].reshape(n, n)
    return np.linalg.eigh(np.diag(w.sum(axis=0)) - w)


# PyTensor loops over the batch for the first three, and needs a slow import for those after ICAR.
_DRAW: dict[type, Any] = {
    basic.CategoricalRV: _categorical,
    basic.DirichletRV: _dirichlet,
    basic.MultinomialRV: lambda rng, n, p, size: rng.multinomial(n, p, size),
    ICARRV: _icar,
    basic.BernoulliRV: lambda rng, p, size: rng.binomial(1, p, size),
    basic.NegBinomialRV: lambda rng, n, p, size: rng.negative_binomial(n, p, size),
    basic.HalfNormalRV: lambda rng, mu, sd, size: mu + abs(rng.normal(0, sd, size)),
    basic.InvGammaRV: lambda rng, a, b, size: 1 / rng.gamma(a, 1 / b, size),
    basic.StudentTRV: _student_t,
    basic.CauchyRV: lambda rng, mu, scale, size: _student_t(rng, 1.0, mu, scale, size),
}


@kernel.register(RandomVariable)
def _random(op: RandomVariable, node: Apply) -> Kernel:
    def run(stream: Stream, size: Any, *params: np.ndarray) -> list[Any]:
        if size is None:
            shapes = map(core_shape, params, node.inputs[2:])
            size = np.broadcast_shapes(
                *(s[: len(s) - n] for s, n in zip(shapes, op.ndims_params, strict=True))
            )
        if isinstance(op, basic.BinomialRV | basic.BetaBinomialRV | basic.MultinomialRV):
            params = (np.asarray(params[0], "int64"), *params[1:])  # pm.Data makes n a float
        draw, size = _DRAW.get(type(op), op.rng_fn), tuple(map(int, size))
        try:
            draws = draw(stream.rng, *params, stream.batch + size)
        except (ValueError, IndexError):
            draws = _one_by_one(draw, stream, list(params), node, size)
        return [stream, np.asarray(draws, working_dtype(op.dtype))]

    return run


@kernel.register(CARRV)
def _car(op: CARRV, node: Apply) -> Kernel:
    """PyMC's own draws have the square of the covariance that its log density describes."""

    def run(stream: Stream, size: Any, mu: Any, w: Any, alpha: Any, tau: Any, _: Any) -> list[Any]:
        w = w.toarray() if scipy.sparse.issparse(w) else np.reshape(w, np.shape(w)[-2:])
        root = np.sqrt(w.sum(axis=0))
        values, vectors = np.linalg.eigh(w / np.outer(root, root))
        shape = core_shape(mu, node.inputs[2])[:-1] if size is None else tuple(size)
        z = stream.rng.standard_normal((*stream.batch, *shape, len(w)))
        z /= np.sqrt(tau[..., None] * (1 - alpha[..., None] * values))
        return [stream, mu + z @ vectors.T / root]

    return run
