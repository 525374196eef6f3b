"""`factorise_semidefinite` against the design matrix's own SVD, and on known singularities."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from pymc_ig.numerics.linalg import factorise_semidefinite
from pymc_ig.numerics.linalg.gram import Gram
from pymc_ig.numerics.linalg.schur_complement import complement
from pymc_ig.numerics.linalg.solvers import choose


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def one_hot(groups, values=1.0):
    n = len(groups)
    return sparse.csr_array((values * np.ones(n), (np.arange(n), groups)))


def design(*blocks):
    blocks = [sparse.csr_array(b[:, None] if b.ndim == 1 else b) for b in blocks]
    return sparse.hstack(blocks, format="csr")


def marginal_variances(factor):
    return factor.variances(sparse.eye_array(factor.null_space.shape[0]))


def within_group_variances(D, groups, weights):
    """The variances of the slopes on D beside one-hot groups, by centring and QR."""
    Z = one_hot(groups, weights)
    centred = D - ((Z.T @ D) / Z.sum(axis=0)[:, None])[groups]
    return (np.linalg.inv(np.linalg.qr(centred * np.sqrt(weights)[:, None], "r")) ** 2).sum(axis=1)


def check_against_svd(X, rng):
    n = X.shape[1]
    _, s, Vt = np.linalg.svd(X.toarray())
    rank = (s > 1e-10).sum()
    units = 10 ** rng.uniform(-8, 8, n)
    scaled = sparse.csr_array(X * units)
    factor = factorise_semidefinite(scaled.T @ scaled)
    assert factor.rank == rank

    null = factor.null_space.toarray()
    assert_allclose(null[factor.dependent], np.eye(n - rank), rtol=1e-14)
    null *= units[:, None]
    assert_allclose(X @ (null / np.linalg.norm(null, axis=0)), 0, atol=1e-6)

    pairs = sparse.random_array((n, n), density=min(1, 2 / n), rng=rng)
    G = sparse.vstack([sparse.eye_array(n), X, pairs]).toarray()
    expected = ((G @ Vt[:rank].T / s[:rank]) ** 2).sum(axis=1)
    expected[np.linalg.norm(G @ Vt[rank:].T, axis=1) > 1e-10] = np.inf
    assert_allclose(factor.variances(sparse.csr_array(G * units)), expected, rtol=1e-6)


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.parametrize("small", [2, 200])
def test_random_sparse_designs(seed, small, monkeypatch):
    monkeypatch.setattr(choose, "SMALL", small)
    rng = np.random.default_rng(seed)
    m, n = rng.integers(5, 150, size=2)
    X = sparse.random_array((m, n), density=2 / n, rng=rng, format="csr")
    X.data = rng.choice([-1, 1], X.nnz) * rng.uniform(0.7, 1.4, X.nnz)
    check_against_svd(design(X, X[:, :2], rng.normal(size=(m, seed % 3))), rng)


@pytest.mark.parametrize(("m", "n"), [(1, 2), (5, 20), (40, 300)])
def test_more_columns_than_rows(m, n, rng):
    X = rng.normal(size=(m, n))
    check_against_svd(design(X), rng)
    assert_array_equal(factorise_semidefinite(X.T @ X).dependent, np.arange(m, n))


def test_later_columns_are_the_dependent_ones(rng):
    x, y, z = rng.normal(size=(3, 50))
    X = np.column_stack([x, y, 2 * x, 0 * x, x - 3 * y, z])
    factor = factorise_semidefinite(X.T @ X)
    assert factor.dependent.tolist() == [2, 3, 4]
    expected = [[-2, 0, 1, 0, 0, 0], [0, 0, 0, 1, 0, 0], [-1, 3, 0, 0, 1, 0]]
    assert_allclose(factor.null_space.toarray().T, expected, rtol=1e-12)


def test_the_last_level_is_the_dependent_one(rng):
    groups = rng.choice(60, size=5_000, p=rng.dirichlet(np.full(60, 5)))
    X = design(np.ones(5_000), one_hot(groups), rng.normal(2000, 1, 5_000))
    assert factorise_semidefinite(X.T @ X).dependent.tolist() == [60]


@pytest.mark.parametrize("levels", [1, 30, 5_000])
@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("kind", ["year", "quadratic", "offset", "units"])
def test_bad_scaling_is_not_singularity(kind, intercept, levels, rng):
    m = 10 * levels + 200
    year, groups = rng.integers(1990, 2021, m).astype(float), np.arange(m) % levels
    D = {
        "year": year[:, None],
        "quadratic": np.column_stack([year, year**2]),
        "offset": rng.normal(2000, 1, (m, 1)),
        "units": rng.normal(size=(m, 2)) * [1e-8, 1e8],
    }[kind]
    p, weights = D.shape[1], rng.uniform(0.1, 1, m)
    X = design(D, np.ones((m, int(intercept))), one_hot(groups)) * np.sqrt(weights)[:, None]
    factor = factorise_semidefinite(X.T @ X)

    assert factor.rank == p + levels
    assert factor.null_space.nnz == intercept * (levels + 1)
    variances = marginal_variances(factor)
    tolerance = 1e-13 * factor.condition
    assert_allclose(variances[:p], within_group_variances(D, groups, weights), rtol=tolerance)
    assert_array_equal(np.isinf(variances[p:]), intercept)
    assert_allclose(factor.variances(X).sum(), factor.rank, rtol=1e-3)  # the leverages


@pytest.mark.slow
@pytest.mark.parametrize("equal_weights", [False, True])
def test_intercept_beside_many_groups(equal_weights, rng):
    m, levels = 10**6, 10**5
    groups, D = np.arange(m) % levels, rng.normal(size=(m, 8))
    weights = np.full(m, 0.1) if equal_weights else rng.uniform(0.01, 1, m)
    X = design(D, np.ones(m), one_hot(groups))
    factor = factorise_semidefinite(X.T @ (sparse.diags_array(weights) @ X))

    assert_allclose(abs(factor.null_space.toarray()[:, 0]), np.arange(levels + 9) >= 8, rtol=1e-9)
    variances = marginal_variances(factor)
    assert_allclose(variances[:8], within_group_variances(D, groups, weights), rtol=1e-9)
    assert np.isinf(variances[8:]).all()
    assert_allclose(factor.variances(X) @ weights, factor.rank)


@pytest.mark.parametrize("levels", [8, 20_000])
def test_non_centred_hierarchy(levels, rng):
    groups, z, tau = np.arange(5 * levels) % levels, rng.normal(size=levels), 0.3
    z[:3] = 0, 1e-9, 1e-13
    X = design(np.ones(5 * levels), z[groups], one_hot(groups, tau))
    factor = factorise_semidefinite(X.T @ X)
    assert factor.rank == levels
    assert np.isinf(marginal_variances(factor)).all()
    assert_allclose(factor.variances(X), 1 / 5)


def test_crossed_effects(rng):
    m = 70_000
    X = design(one_hot(rng.integers(3_000, size=m)), one_hot(rng.integers(1_000, size=m)))
    weights = rng.uniform(0.1, 1, m)
    factor = factorise_semidefinite(X.T @ (X * weights[:, None]))
    assert factor.rank == 3_999
    assert_allclose(abs(factor.null_space.toarray()), 1)
    variances = factor.variances(X)
    assert_allclose(variances @ weights, factor.rank)
    assert_allclose(variances[:50], factor.variances(X[:50]))


def test_many_rows_of_a_crossed_design_and_its_contrasts(rng):
    X = design(one_hot(rng.integers(300, size=6_000)), one_hot(rng.integers(100, size=6_000)))
    A = (X.T @ X).toarray()
    G = sparse.vstack([X, X[:200] - X[200:400], X[:200] + X[200:400]]).toarray()
    expected = ((G @ np.linalg.pinv(A, rcond=1e-10)) * G).sum(axis=1)
    assert_allclose(factorise_semidefinite(A).variances(G), expected)


def test_many_small_null_vectors(rng):
    lone, levels = 10_000, 11_000
    groups = np.concatenate([np.arange(lone), np.arange(lone, levels).repeat(6)])
    x, shared = rng.normal(size=(2, len(groups)))
    X = design(shared, one_hot(groups), one_hot(groups, x))
    factor = factorise_semidefinite(X.T @ X)
    assert factor.null_space.shape[1] == lone
    assert factor.null_space.nnz == 2 * lone
    hidden = np.arange(levels) < lone
    assert_array_equal(np.isinf(marginal_variances(factor)), np.r_[False, hidden, hidden])
    assert_allclose(factor.variances(X[:lone]), 1)


def test_a_long_walk_without_an_anchor(rng):
    n = 50_000
    steps = sparse.csr_array(sparse.eye_array(n - 1, n, k=1) - sparse.eye_array(n - 1, n))
    precision = rng.uniform(0.5, 2, n - 1)
    factor = factorise_semidefinite(steps.T @ (steps * precision[:, None]))
    assert_allclose(factor.null_space.toarray(), np.ones((n, 1)), rtol=1e-6)
    assert np.isinf(marginal_variances(factor)).all()
    assert_allclose(factor.variances(steps), 1 / precision, rtol=1e-6)


@pytest.mark.parametrize("copies", [0, 3, 50])
def test_sparse_ldl_with_few_and_many_null_vectors(copies, rng, monkeypatch):
    monkeypatch.setattr(choose, "MODERATE", 0)
    monkeypatch.setattr(choose, "LARGE", 0)
    monkeypatch.setattr(choose, "_suits_ldl", lambda matrix: True)
    steps, eye = np.diff(np.eye(16), axis=0), np.eye(16)
    lattice = np.vstack([np.kron(steps, eye), np.kron(eye, steps)])
    x, y = rng.normal(size=(2, len(lattice)))
    X = design(lattice, lattice[:, :copies], x, x + 1e-3 * y, 0 * x)
    check_against_svd(X, rng)


def test_a_tiny_share_of_a_hidden_column_is_hidden():
    factor = factorise_semidefinite(np.array([[1.0, 1, 0], [1, 1, 0], [0, 0, 1]]))
    G = np.array([[1e-16, 0, 1], [1e-16, 1e-16, 1], [1, 1 + 1e-6, 0], [0, 0, 0]])
    assert_allclose(factor.variances(G), [np.inf, 1, np.inf, 0])


@pytest.mark.parametrize("n", [0, 1, 300])
def test_all_zeros(n):
    factor = factorise_semidefinite(sparse.csr_array((n, n)))
    assert (factor.rank, factor.condition) == (0, 1)
    assert_array_equal(factor.null_space.toarray(), np.eye(n))
    assert np.isinf(marginal_variances(factor)).all()


@pytest.mark.parametrize("copies", [1, 300])
@pytest.mark.parametrize(
    "block",
    [
        [[-1.0]],
        [[0, 1], [1, 1.0]],
        [[1, 1.001], [1.001, 1]],
        [[1, 1, 1], [1, 1, 0.5], [1, 0.5, 1]],
        [[1, np.nan], [np.nan, 1]],
    ],
)
def test_refuses_what_is_indefinite(block, copies):
    with pytest.raises(np.linalg.LinAlgError):
        factorise_semidefinite(sparse.block_diag([sparse.coo_array(block)] * copies))


def test_condition_and_rounding():
    A = np.array([[1, 1 - 1e-9], [1 - 1e-9, 1]])
    assert_allclose(factorise_semidefinite(A).condition, 5e8, rtol=1e-5)
    assert factorise_semidefinite(A, rounding=1e-8).rank == 1


@pytest.mark.parametrize("seed", range(6))
def test_the_complement_of_a_singular_sparse_matrix(seed):
    rng, size = np.random.default_rng(seed), 400
    n = [3, 150, 250][seed % 3]
    root = sparse.random_array((300, size), density=[0.004, 0.02][seed % 2], rng=rng).sign()
    matrix = sparse.csr_array(root.T @ root)
    found = complement(Gram([], matrix), n, np.zeros(size, bool))
    dense = matrix.toarray()
    rest = np.linalg.pinv(dense[n:, n:], rtol=1e-10, hermitian=True)
    expected = dense[:n, :n] - dense[:n, n:] @ rest @ dense[n:, :n]
    np.testing.assert_allclose(found.toarray(), expected, atol=1e-7)
