"""Kernels for random variables."""

from typing import Any

import numpy as np
from pymc.distributions.multivariate import CARRV
from pytensor.graph.basic import Apply
from pytensor.tensor.random.basic import BetaBinomialRV, BinomialRV, MultinomialRV
from pytensor.tensor.random.op import RandomVariable

from pymc_ig.model.engine.kernels.batch import Stream, core_shape, kernel
from pymc_ig.model.engine.scalars import Kernel, working_dtype


@kernel.register(RandomVariable)
def _random(op: RandomVariable, node: Apply) -> Kernel:
    def run(stream: Stream, size: Any, *params: np.ndarray) -> list[Any]:
        if size is None:
            shapes = map(core_shape, params, node.inputs[2:])
            size = np.broadcast_shapes(
                *(s[: len(s) - n] for s, n in zip(shapes, op.ndims_params, strict=True))
            )
        if isinstance(op, BinomialRV | BetaBinomialRV | MultinomialRV):  # pm.Data makes n a float
            params = (np.asarray(params[0], "int64"), *params[1:])
        draws = op.rng_fn(stream.rng, *params, (*stream.batch, *map(int, size)))
        return [stream, np.asarray(draws, working_dtype(op.dtype))]

    return run


@kernel.register(CARRV)
def _car(op: CARRV, node: Apply) -> Kernel:
    """PyMC's own draws have the square of the covariance that its log density describes."""

    def run(stream: Stream, size: Any, mu: Any, w: Any, alpha: Any, tau: Any, _: Any) -> list[Any]:
        w = np.reshape(w, np.shape(w)[-2:])
        root = np.sqrt(w.sum(axis=0))
        values, vectors = np.linalg.eigh(w / np.outer(root, root))
        shape = core_shape(mu, node.inputs[2])[:-1] if size is None else tuple(size)
        z = stream.rng.standard_normal((*stream.batch, *shape, len(w)))
        z /= np.sqrt(tau[..., None] * (1 - alpha[..., None] * values))
        return [stream, mu + z @ vectors.T / root]

    return run
