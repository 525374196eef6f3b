"""Factorisations, sums and Jacobians of batches of sparse matrices, against dense ones."""

import numpy as np
import pytest
from scipy import sparse

from pymc_ig.numerics.linalg.assembly import Assembly, add_transposed
from pymc_ig.numerics.linalg.batch_jacobian import BatchJacobian, Entries
from pymc_ig.numerics.linalg.batched_ldl import Elimination, keys


@pytest.mark.parametrize(
    ("n", "density", "hubs"), [(1, 1, 0), (9, 1, 0), (40, 1, 0), (150, 0, 3), (150, 0.02, 1)]
)
def test_solves_and_the_selected_inverse(n, density, hubs):
    rng = np.random.default_rng(n)
    mask = (rng.random((n, n)) < density) | np.eye(n, k=-1, dtype=bool)
    mask[:, :hubs] = True
    lower = np.tril(mask, -1) * rng.normal(size=(5, n, n))
    matrices = lower + lower.mT
    matrices += np.eye(n) * (abs(matrices).sum(axis=1)[:, None] + 0.1)
    scale = 10.0 ** rng.integers(-6, 6, n)
    i, j = np.nonzero(np.tril(matrices[0]))
    a, b = rng.integers(n, size=(2, 4))
    plan = Elimination(keys(i, j, n), n, also=keys(a, b, n))
    factors = plan.factorise((matrices[:, i, j] * scale[i] * scale[j]).T)
    inverse, rhs = np.linalg.inv(matrices), rng.normal(size=(n, 2, 5))
    solved = factors.solve(rhs * scale[:, None, None]) * scale[:, None, None]
    np.testing.assert_allclose(solved, np.einsum("bij,jkb->ikb", inverse, rhs), atol=1e-10)
    i, j = np.append(i, a), np.append(j, b)
    found = factors.inverse[plan.slots(keys(i, j, n))].T * scale[i] * scale[j]
    np.testing.assert_allclose(found, inverse[:, i, j], atol=1e-10)


@pytest.mark.parametrize("n", [3, 30])
def test_an_indefinite_member_gives_nan_and_spares_the_others(n):
    i, j = np.tril_indices(n)
    values = np.outer(np.eye(n)[i, j], [1, -1, 2])
    solved = Elimination(keys(i, j, n), n, also=i[:0]).factorise(values).solve(np.ones((n, 1, 1)))
    np.testing.assert_allclose(solved[0, 0], [1, np.nan, 0.5])


@pytest.mark.parametrize("k", [0, 2, 14])
@pytest.mark.parametrize("batch", [1, 3])
def test_assembly(k, batch):
    rng, height, n = np.random.default_rng(k), 12, 20
    rows, cols = sparse.random_array((height, n - k), density=0.2, rng=rng).coords
    rest = Entries(rows, cols + k, rng.normal(size=(batch, len(rows))), (height, n))
    jacobian = BatchJacobian(rng.normal(size=(batch, height, k)), np.arange(k), rest)
    d = np.zeros((batch, height, n))
    d[..., :k], d[:, rows, cols + k] = jacobian.dense, rest.values
    w = rng.normal(size=(3, height, height)) * (np.eye(height) + np.eye(height, k=3))
    w += w.mT
    i, j = np.nonzero(w[0])
    weights = Entries(i, j, w[:, i, j], (height, height))
    assembly, found = Assembly(jacobian, weights, constant=batch == 1), np.zeros((n * n, 3))
    found[assembly.keys] = assembly(jacobian, weights)
    np.testing.assert_allclose(found.T.reshape(3, n, n), np.tril(d.mT @ w @ d), atol=1e-12)
    y, out = rng.normal(size=(height, 2, 3)), np.zeros((n, 2, 3))
    add_transposed(jacobian, y, out)
    np.testing.assert_allclose(out.transpose(2, 0, 1), d.mT @ y.transpose(2, 0, 1), atol=1e-12)


@pytest.mark.parametrize("seed", range(6))
def test_weights_in_runs_and_scattered(seed):
    rng, n = np.random.default_rng(seed), 12
    w = np.diag(rng.random(2 * n + 1))
    w[np.arange(n), n + np.arange(n)] = rng.random(n)
    w[:n, -1] = rng.random(n)
    rows, cols = np.nonzero(w := w + w.T)
    order = np.lexsort((rows, np.where(np.maximum(rows, cols) == 2 * n, 99, cols - rows)))
    order = order if seed % 2 else rng.permutation(order)
    weights = Entries(rows[order], cols[order], w[None, rows, cols][:, order], w.shape)
    dense, none = rng.normal(size=(3, len(w), 4)), np.zeros(0, int)
    jacobian = BatchJacobian(
        dense, np.arange(4), Entries(none, none, np.zeros((3, 0)), (len(w), 4))
    )
    assembly = Assembly(jacobian, weights, constant=False)
    expected = (dense.mT @ w @ dense)[:, *np.divmod(assembly.keys, 4)].T
    np.testing.assert_allclose(assembly(jacobian, weights), expected, atol=1e-12)
