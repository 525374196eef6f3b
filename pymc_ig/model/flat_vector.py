"""Between the arrays of several variables and one flat vector of all their elements."""

from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from math import prod

import numpy as np
from pytensor.graph.basic import Variable

from pymc_ig.engine.batches import Values, count
from pymc_ig.engine.kernels import batch_shape


class FlatVector:
    """The elements of some symbols, raveled and joined. Leading (batch) axes are kept."""

    def __init__(self, symbols: Iterable[Variable], shapes: Iterable[tuple[int, ...]]) -> None:
        self.symbols, self.shapes = list(symbols), list(shapes)
        self.starts = list(accumulate(map(prod, self.shapes), initial=0))
        self.size = self.starts[-1]
        self.blocks = [slice(start, stop) for start, stop in pairwise(self.starts)]

    def split(self, flat: np.ndarray) -> dict[Variable, np.ndarray]:
        """Return each symbol's array, in its own dtype, from the last axis of `flat`."""
        batch = flat.shape[:-1]
        return {
            symbol: flat[..., block].reshape(batch + shape).astype(symbol.type.dtype, copy=False)
            for symbol, shape, block in zip(self.symbols, self.shapes, self.blocks, strict=True)
        }

    def join(self, arrays: Sequence[np.ndarray], batch: tuple[int, ...] = ()) -> np.ndarray:
        """Join an array for each symbol. Their batch axes broadcast, also against `batch`."""
        batches = list(map(batch_shape, arrays, self.symbols))
        flat = np.empty((*np.broadcast_shapes(batch, *set(batches)), self.size))
        for array, own_batch, block in zip(arrays, batches, self.blocks, strict=True):
            flat[..., block] = np.reshape(array, (*own_batch, block.stop - block.start))
        return flat

    def rows(self, values: Values) -> np.ndarray:
        """Join the symbols' values into a matrix with a row per draw."""
        return self.join([values[symbol] for symbol in self.symbols], (count(values),))
