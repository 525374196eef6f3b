"""A sparse matrix that depends on a parameter gives the answers of its dense twin, at 0 too."""

import numpy as np
import pymc as pm
import pytensor.sparse as ps
import pytensor.tensor as pt
import pytest
from scipy import sparse

import pymc_ig as ig

I = np.eye(4)  # noqa: E741
W = 0.4 * np.roll(I, 1, 0) + 0.3 * np.roll(I, -1, 0)
SPARSE_I, SPARSE_W = (ps.as_sparse_variable(sparse.csr_matrix(x)) for x in (I, W))
X = pt.as_tensor([1.0, 2.0, 3.0, 4.0])

TWINS = {
    "autoregression": (
        lambda a: pt.linalg.solve(ps.dense_from_sparse(SPARSE_I - a * SPARSE_W), X),
        lambda a: pt.linalg.solve(I - a * W, X),
    ),
    "from_the_left": (
        lambda a: ps.dot(X, (SPARSE_I + a * SPARSE_W).T * X),
        lambda a: X @ ((I + a * W).T * X),
    ),
    "column_sums": (
        lambda a: ((SPARSE_I + a * SPARSE_W) * pt.outer(X, X)).sum(0),
        lambda a: ((I + a * W) * pt.outer(X, X)).sum(0),
    ),
    "elementwise": (
        lambda a: ps.dot(ps.structured_exp(a * SPARSE_W), X),
        lambda a: (pt.exp(a * W) * (W > 0)) @ X,
    ),
    "stacks": (
        lambda a: (
            ps.dot(
                ps.hstack([SPARSE_W, a * SPARSE_W], format="csr"),
                ps.vstack([SPARSE_I, SPARSE_I + a * SPARSE_W], format="csr"),
            )
            @ X
        ),
        lambda a: (W + a * W @ (I + a * W)) @ X,
    ),
    "scaled_rows": (
        lambda a: ps.dot((SPARSE_I + ps.row_scale(SPARSE_W, a * X)) * (SPARSE_I + SPARSE_W), X),
        lambda a: ((I + a * X[:, None] * W) * (I + W)) @ X,
    ),
    "from_dense": (
        lambda a: ps.structured_dot(ps.csr_from_dense(a * W), X[:, None])[:, 0],
        lambda a: a * W @ X,
    ),
}


def answers(mean):
    with pm.Model() as model:
        pm.Normal("y", mean(pm.Normal("a")) + pm.Normal("b"), observed=[2, 3, 4, 5.5])
    estimate = ig.find_mle(model, progressbar=False).point["a"]
    calls = ig.fisher_information, ig.observed_information
    return [float(estimate), *(call(model, {"a": 0.0}, "b").matrix[0, 0] for call in calls)]


@pytest.mark.parametrize("name", TWINS)
def test_sparse_equals_dense(name):
    sparse_mean, dense_mean = TWINS[name]
    assert answers(sparse_mean) == pytest.approx(answers(dense_mean), rel=1e-4)
