import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

from pymc_ig.engine.kernels import Stream
from pymc_ig.engine.program import Program
from pymc_ig.model.reading import stabilise


def test_later_runs_skip_what_only_shapes_need_and_give_the_same():
    v, k = pt.dvector("v"), pt.lscalar("k")
    program = Program([pt.ones_like(pt.exp(v)) * v[::-1] / pt.sin(v).shape[0], pt.zeros_like(v)])
    for shape in [(3,), (3,), (2, 3), (5,), (0, 5), (4, 5), (5,), (3,)]:
        values = np.arange(np.prod(shape), dtype=float).reshape(shape)
        found, zeros = program({v: values})
        np.testing.assert_array_equal(found, values[..., ::-1] / shape[-1])
        np.testing.assert_array_equal(zeros, np.zeros(shape[-1]))
    assert len(program._by_shapes[False, (3,)][0]) < len(program.steps) - 3
    varying = Program([v[v > 0].shape[0] + v[:k].shape[0]])
    for n in range(4):
        assert varying({v: 1.0 * (np.arange(4) < n), k: np.array(n)})[0] == 2 * n


@pytest.mark.parametrize("p", [[0.2, 0.0, 0.8], [[0.2, 0.0, 0.8], [0.0, 1.0, 0.0]]])
def test_categories_are_drawn_with_their_probabilities(p):
    program = Program([pm.Categorical.dist(p)])
    (draws,) = program(dict.fromkeys(program.inputs, Stream(np.random.default_rng(0), (40_000,))))
    np.testing.assert_allclose(np.eye(3)[draws].mean(axis=0), p, rtol=0.04)


def test_stabilising_a_sign_that_broadcasts_prints_no_traceback(capfd):
    a = pt.dscalar("a")
    program = Program(stabilise([pt.sign(np.arange(1.0, 4) / a)]))
    np.testing.assert_array_equal(program({a: np.array(-2.0)})[0], [-1, -1, -1])
    assert capfd.readouterr().err == ""
