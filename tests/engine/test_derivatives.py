"""The evaluator against PyTensor's own, and its derivatives against differences."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.conditional.op import ifelse
from pytensor.scan.utils import until
from scipy import sparse

from pymc_ig.engine.derivatives.hessian import Hessian
from pymc_ig.engine.derivatives.jacobian import Jacobian
from pymc_ig.engine.program import Program
from pymc_ig.engine.rewrite import summands
from pymc_ig.numerics.linalg.colouring import colour_columns
from tests import peers

x, z = pt.dmatrix("x"), pt.lvector("z")
A = np.random.default_rng(0).normal(size=(5, 3)) * (np.arange(15).reshape(5, 3) % 4 > 0)
repeats = np.array([0, 2, 0, 1])


def scan(*args, **keywords):
    return pytensor.scan(*args, **keywords, return_updates=False)


def definite():
    return x @ x.T + np.eye(3)


GRAPHS = {
    "elementwise": lambda: pt.softplus(x) * pt.sigmoid(x[0]) + pt.log1mexp(-(x**2)) / (1 + x**2),
    "small integers": lambda: pt.exp(pt.constant(3)) * x + pt.clip(x, -0.5, 0.5),
    "one output of another": lambda: pt.stack([x, pt.exp(x)]),
    "reductions": lambda: x.sum(0) * x.max(0) + pt.logsumexp(x, axis=0) + x.mean(),
    "product": lambda: x.prod(axis=0) + x[:0].prod(),
    "product at zero": lambda: (x - x[0, 0]).prod(axis=0) + pt.cumprod(x - x[0, 0], axis=1),
    "cumulative": lambda: pt.cumsum(x, axis=1) + pt.cumprod(x, axis=0),
    "moves": lambda: pt.concatenate([x.T.ravel(), pt.repeat(x[0], 2), pt.diag(x), x[::-1, 1]]) ** 3,
    "split": lambda: pt.mul(*pt.split(x, [2, 2], n_splits=2, axis=1)),
    "gather": lambda: x[repeats] * x[:, ::-1][repeats, [0, 1, 1, 3]] + x[:, repeats].sum(0),
    "mask": lambda: x[np.array([True, False, True])] ** 2,
    "varying index": lambda: x[z] ** 2 + x[z, z][:, None] * x[z[0], 1] + x[:, z].sum() ** 2,
    "increment": lambda: x[repeats].inc(x[1] ** 2) * x[1:, 0].inc(x[0, 0]),
    "overwrite": lambda: x[0][repeats].set(pt.exp(x[1])) ** 2,
    "products": lambda: (A @ x @ x.T @ A.T) + (x.T @ A.T)[0] + pt.einsum("ij,ij->", x, x),
    "cholesky": lambda: pt.linalg.solve_triangular(pt.linalg.cholesky(definite()), x, lower=True),
    "upper": lambda: pt.linalg.solve_triangular(pt.triu(definite()), x.T, b_ndim=1),
    "solve": lambda: pt.linalg.solve(definite(), x[:, 0]) * pt.linalg.det(definite()),
    "fixed solve": lambda: pt.linalg.solve(A.T @ A, x) ** 2,
    "softmax": lambda: pt.special.softmax(x, axis=-1) + pt.sort(x, axis=0),
    "root at zero": lambda: pt.sqrt(x**2 * np.array([0, 1, 1, 0])),
    "untaken branch": lambda: pt.switch(x > 0, pt.sqrt(x), x**2),
    "incomplete gamma": lambda: pt.gammainc(pt.exp(x[0]), x[1] ** 2),
    "incomplete beta": lambda: pt.betainc(pt.exp(x[0]), pt.exp(x[1]), pt.sigmoid(x[2])),
    "if else": lambda: ifelse(x[0, 0] > 0, x**2, pt.sin(x)),
    "scan": lambda: scan(lambda a, p: pt.tanh(a * p + 1), x.T, x[:, 0]),
    "scan with taps": lambda: scan(
        lambda a, b, c: pt.sin(a) * b + c,
        outputs_info=[{"initial": x[0, :2], "taps": [-2, -1]}],
        non_sequences=x[1, 1],
        n_steps=5,
    ),
    "scan after scan": lambda: scan(
        lambda a, p, c: pt.sin(a * p) + c, scan(pt.cos, x.T).T, x[0], x[1, 1]
    ),
    "scan within scan": lambda: scan(lambda row: scan(lambda a, p: pt.tanh(a + p), row, row[0]), x),
    "scan with a counter": lambda: scan(
        lambda i, p, table: (i + 1, pt.tanh(p * table[i])),
        None,
        [pt.constant(0, dtype="int64"), pt.ones((), "float64")],
        x.ravel(),
        4,
    )[1],
    "map": lambda: scan(lambda row: (row**3).sum(), x),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_values_jacobians_and_hessians(name):
    out = GRAPHS[name]()
    rng = np.random.default_rng(1)
    xs, zs = rng.normal(size=(3, 3, 4)), rng.integers(3, size=(3, 2))
    function = pytensor.function([x, z], out, mode=peers.PYTHON, on_unused_input="ignore")
    batch, members = {x: xs, z: zs}, list(zip(xs, zs, strict=True))
    np.testing.assert_allclose(Program([out])(batch)[0], [function(*m) for m in members], 1e-6)

    def mean(derivative, reduce):
        parts = [
            derivative(lambda u, b=b: reduce(function(u.reshape(3, 4), b)), a.ravel())
            for a, b in members
        ]
        return np.mean(parts, axis=0)

    jacobian = Jacobian([out], [x], batch)(batch).mean().toarray()
    np.testing.assert_allclose(jacobian, mean(peers.differences, np.ravel), 1e-5, 1e-6)
    hessian = -Hessian([pt.arctan(out)], [x], batch).mean_negated(batch).toarray()
    np.testing.assert_allclose(
        hessian, mean(peers.hessian, lambda y: np.arctan(y).sum()), 1e-3, 1e-4 * abs(hessian).max()
    )


def test_a_scan_that_stops_early():
    out = scan(lambda p: (2 * p, until(2 * p > 20)), outputs_info=x[0, 0], n_steps=50)
    assert Program([out])({x: np.ones((1, 1))})[0].tolist() == [2, 4, 8, 16, 32]


def test_a_sum_over_no_axis_leaves_the_batch_alone():
    assert Program([x[0, 0].sum(axis=-1)])({x: np.ones((2, 1, 1))})[0].tolist() == [1, 1]


def test_crossed_effects_need_few_passes():
    rng = np.random.default_rng(0)
    a, b, c = pt.dvectors("abc")
    g, h = rng.integers(300, size=(2, 5000))
    term = pt.exp(rng.normal(size=(5000, 8)) @ c + a[g] + b[h])
    values = {a: np.zeros(300), b: np.zeros(300), c: np.zeros(8)}
    assert Jacobian([term], [a, b, c], values).n_colours == 10
    assert Hessian([term], [a, b, c], values).width <= 10 * 5000


def test_summands_add_up():
    total = 0.4 * ((x[1:] * x[:-1]).sum() - (x[:, 1:] * x[:, :-1]).sum(axis=0).sum()) / 2 + x[0, 0]
    whole, *parts = Program([total, *summands(total)])({x: np.arange(12.0).reshape(3, 4)})
    assert [part.size for part in parts] == [8, 9, 1]
    assert sum(part.sum() for part in parts) == pytest.approx(whole)


@pytest.mark.parametrize("seed", range(10))
def test_columns_of_one_colour_share_no_row(seed):
    pattern = sparse.random_array((60, 200), density=0.04, rng=seed, format="csr").astype(bool)
    colours = colour_columns(pattern)
    assert np.array_equal(colours >= 0, pattern.sum(axis=0) > 0)
    for row in pattern.toarray():
        assert len(set(colours[row])) == row.sum()
