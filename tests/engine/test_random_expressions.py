"""Random expressions against PyTensor's own values, and against differences of those.

Set EXPRESSIONS to run more than the few that every test run takes.
"""

import os

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.compile.mode import Mode

import pymc_ig as ig
from pymc_ig.engine.analysis.dependence import dependence
from pymc_ig.engine.program import Program
from tests import peers
from tests.engine.expressions import random_expression

AS_WRITTEN = Mode("vm_nogc", "minimum_compile")
# The last two need differences in small units, where a long step finds the slope far away.
SEEDS = sorted({*range(int(os.environ.get("EXPRESSIONS", "40"))), 776, 855})


@pytest.fixture(autouse=True)
def without_c():
    """Keep the reference in Python, inner graphs too: compiling each Op would take minutes."""
    with pytensor.config.change_flags(cxx=""):
        yield


def is_smooth(function, point, rng):
    """Say whether the slope is the same on all sides of the point."""
    slopes = [
        peers.differences(function, point + 1e-6 * rng.normal(size=4), step=1e-8) for _ in range(8)
    ]
    wide = peers.differences(function, point, step=3e-4)
    return np.allclose(slopes, wide, rtol=0, atol=1e-4 * max(abs(wide).max(), 0.01))


@pytest.mark.slow_except("[0-9]")
@pytest.mark.parametrize("seed", SEEDS)
def test_random_expression(seed):
    rng = np.random.default_rng(seed)
    expression, plan = random_expression(rng)
    unit = rng.choice([1, 1, 1e-7, 1e7])
    points = rng.normal(size=(5, 4))
    points[:2] = np.where(rng.random((2, 4)) < 0.5, points[:2], rng.choice([0, 0, 1], (2, 4)))
    x = pt.vector("x", shape=(4,))
    out = expression(x)
    function = pytensor.function([x], out, mode=AS_WRITTEN)

    expected = np.array([function(point) for point in points])
    program = Program([out])
    singly = [program({x: point})[0] for point in points]
    np.testing.assert_allclose(singly, expected, rtol=1e-9, atol=1e-12, err_msg=str(plan))
    batch = program({x: points})[0]
    np.testing.assert_allclose(batch, singly, rtol=1e-9, atol=1e-12, err_msg=str(plan))

    (pattern,) = dependence([out], [x], {x: points[0]})
    for point, value in zip(points, expected, strict=True):
        moved = np.array([function(point + step) for step in np.diag(rng.normal(size=4))])
        revealed = 1e-9 * (1 + abs(value[:, None])) < abs(moved - value).T
        assert not np.any(revealed & ~pattern.matrix().toarray()), plan

    data = expected[0] + 1
    with pm.Model() as model:
        pm.Normal("y", expression(pm.Flat("a", shape=4) / unit), observed=data)
    for point in (p for p in points[[0, 2]] if is_smooth(function, p, rng)):
        slopes = peers.differences(function, point)
        right = slopes.T @ slopes
        fisher = ig.fisher_information(model, {"a": point * unit}).matrix.toarray() * unit**2
        np.testing.assert_allclose(fisher, right, 0, 1e-5 * right.max() + 1e-9, err_msg=str(plan))
    if is_smooth(function, points[2], rng):
        right = peers.hessian(lambda u: np.sum((function(u) - data) ** 2) / 2, points[2])
        observed = ig.observed_information(model, {"a": points[2] * unit}).matrix.toarray()
        tolerance = 1e-4 * abs(right).max() + 1e-6
        np.testing.assert_allclose(observed * unit**2, right, 0, tolerance, err_msg=str(plan))
