"""Splitting an expression into summands keeps its total."""

import numpy as np
import pytensor.tensor as pt
import pytest

from pymc_ig.engine.analysis.summands import split
from pymc_ig.engine.program import Program


def random_expression(rng, leaves, depth):
    """Return a random 3 × 3 tensor made mostly of steps that splitting opens."""
    if not depth:
        return leaves[rng.integers(len(leaves))]
    a, b = (random_expression(rng, leaves, depth - rng.integers(1, depth + 1)) for _ in range(2))
    matrix = rng.normal(size=(3, 3)) * (rng.random((3, 3)) < 0.5)
    choices = [
        lambda: a + b,
        lambda: a - b.sum(0),
        lambda: a * b,
        lambda: -a * b.sum(1, keepdims=True),
        lambda: a / (2 + b**2),
        lambda: a.T + b[0] @ b[1],
        lambda: matrix @ a - b @ matrix,
        lambda: pt.concatenate([a[:1], b.sum(0, keepdims=True), b[:1]]),
        lambda: pt.stack([a.sum(), b.mean(), b[0, 0]]) * matrix,
        lambda: (a + b).T.ravel().reshape((3, 3)),
        lambda: pt.broadcast_to((a * b).sum(1), (3, 3)),
        lambda: pt.tanh(a) + b.sum(),
    ]
    return choices[rng.integers(len(choices))]()


@pytest.mark.parametrize("seed", range(40))
def test_splitting_keeps_the_total(seed):
    rng, (x, y) = np.random.default_rng(seed), pt.dmatrices("x", "y")
    values = {v: rng.normal(size=(3, 3)) for v in (x, y)}
    total = random_expression(rng, [x, y, pt.roll(x, 1, 0)], depth=3)
    expected, *parts = Program([total, *split(total, values)])(values)
    np.testing.assert_allclose(sum(part.sum() for part in parts), expected.sum(), atol=1e-9)
