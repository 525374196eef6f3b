"""`factorise` against dense NumPy, through each solver."""

import pickle
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from pymc_ig.numerics.linalg import arrays, factorise, factorise_semidefinite
from pymc_ig.numerics.linalg.definite import Factorisation
from pymc_ig.numerics.linalg.solvers import choose
from pymc_ig.numerics.linalg.solvers.ldl import SparseLDL


def banded(n, *bands):
    offsets = range(1 - len(bands), len(bands))
    return sparse.diags_array([bands[abs(k)] for k in offsets], offsets=offsets, shape=(n, n))


def pattern(kind, n, rng):
    if kind == "diagonal":
        return sparse.eye_array(n)
    if kind == "chain":
        return banded(n, 1.0, 1.0, 1.0)
    if kind == "lattice":
        return sparse.kronsum(banded(n // 20, 1.0, 1.0), banded(20, 1.0, 1.0))
    if kind == "random":
        return sparse.random_array((n, n), density=2 / n, rng=rng)
    if kind == "dense":
        return np.ones((n, n))
    mask = np.kron(np.eye(n // 4), np.ones((4, 4)))
    mask[:3] = kind == "arrowhead"
    return mask


def definite(kind, n, rng):
    """A diagonally dominant matrix with random signs."""
    off = sparse.csr_array(pattern(kind, n, rng))
    off.data = rng.normal(size=off.nnz)
    off = off + off.T
    return sparse.csr_array(off + sparse.diags_array(abs(off).sum(axis=1) + 0.01))


@pytest.fixture(params=["default", "elimination", "ldl", "chunked"])
def route(request, monkeypatch):
    if request.param == "elimination":
        monkeypatch.setattr(choose, "SMALL", 2)
    elif request.param == "ldl":
        monkeypatch.setattr(choose, "MODERATE", -1)
        monkeypatch.setattr(choose, "LARGE", 0)
        monkeypatch.setattr(choose, "_suits_ldl", lambda matrix: True)
    elif request.param == "chunked":
        monkeypatch.setattr(arrays, "CHUNK", 5_000)


@pytest.mark.parametrize(
    "kind", ["diagonal", "chain", "lattice", "random", "dense", "blocks", "arrowhead"]
)
def test_matches_the_dense_inverse(kind, route):
    rng, n = np.random.default_rng(0), 300
    A = definite(kind, n, rng)
    inverse = np.linalg.inv(A.toarray())
    units = 10 ** rng.uniform(-8, 8, n)
    factor = factorise(A * units * units[:, None])

    assert_allclose(factor.logdet, np.linalg.slogdet(A.toarray())[1] + 2 * np.log(units).sum())
    assert_allclose(factor.inverse_diagonal() * units**2, inverse.diagonal(), rtol=1e-10)
    b = rng.normal(size=(n, 3))
    assert_allclose(factor.solve(b * units[:, None]) * units[:, None], inverse @ b, atol=1e-10)
    assert_allclose(factor.solve(b[:, 0] * units) * units, inverse @ b[:, 0], atol=1e-10)

    shared = np.eye(n)
    shared[:, 7] += 2
    scattered = sparse.random_array((n, n), density=2 / n, rng=rng).toarray()
    G = np.vstack([np.eye(n), A.toarray(), shared, scattered, b.T, np.zeros(n)])
    expected = ((G @ inverse) * G).sum(axis=1)
    assert_allclose(factor.variances(sparse.csr_array(G * units)), expected, rtol=1e-9)
    assert factor.variances(sparse.csr_array((0, n))).shape == (0,)


@pytest.mark.parametrize("kind", ["chain", "dense", "arrowhead"])
@pytest.mark.parametrize("fault", ["indefinite", "singular", "zero", "nan", "inf", "asymmetric"])
def test_refuses_what_is_not_positive_definite(kind, fault, route):
    A = definite(kind, 240, np.random.default_rng(1)).toarray()
    if fault == "indefinite":
        A[8, 9] = A[9, 8] = 1.01 * np.sqrt(A[8, 8] * A[9, 9])
    elif fault == "singular":
        A[9] = A[8]
        A[:, 9] = A[:, 8]
    elif fault == "zero":
        A[9] = A[:, 9] = 0
    elif fault == "asymmetric":
        A[8, 9] += 0.1
    else:
        A[8, 9] = A[9, 8] = float(fault)
    with pytest.raises(np.linalg.LinAlgError):
        factorise(sparse.csr_array(A))


def test_size_zero():
    factor = factorise(sparse.csr_array((0, 0)))
    assert factor.logdet == 0
    assert factor.solve(np.zeros(0)).shape == factor.inverse_diagonal().shape == (0,)
    assert factor.variances(sparse.csr_array((2, 0))).tolist() == [0, 0]


def test_wrong_shapes_are_named():
    with pytest.raises(ValueError, match="square"):
        factorise(np.ones((2, 3)))
    with pytest.raises(ValueError, match="2 rows"):
        factorise(np.eye(2)).solve(np.ones(1))
    with pytest.raises(ValueError, match="2 columns"):
        factorise(np.eye(2)).variances(np.ones((1, 3)))


def test_duplicate_entries_add_up_and_inputs_are_left_alone():
    n = 300
    twice = sparse.csr_array((np.ones(2 * n), np.arange(2 * n) // 2, 2 * np.arange(n + 1)))
    assert_allclose(factorise(twice).variances(twice), 2)
    assert twice.nnz == 2 * n
    A = np.array([[4.0, 1.0], [1.0, 4.0]])
    factorise(A)
    assert A.tolist() == [[4, 1], [1, 4]]


def test_a_long_random_walk():
    n = 50_000
    steps = sparse.csr_array(sparse.eye_array(n) - sparse.eye_array(n, k=-1))
    for factor in factorise(steps.T @ steps), factorise_semidefinite(steps.T @ steps):
        assert_allclose(factor.variances(sparse.eye_array(n)), np.arange(1, n + 1), rtol=1e-5)
        assert_allclose(factor.variances(steps), 1, rtol=1e-6)


def test_a_job_too_large_is_refused(monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=10**8))
    with pytest.raises(MemoryError, match="GB"):
        factorise(definite("random", 20_000, np.random.default_rng(2)))


def test_small_problems_do_not_import_numba():
    code = """
import sys, types
package = sys.modules["pymc_ig"] = types.ModuleType("pymc_ig")  # leave out PyMC's own imports
package.__path__ = sys.argv[1:]
from scipy import sparse
from pymc_ig.numerics.linalg import factorise
chain = sparse.diags_array([-1.0, 3.0, -1.0], offsets=[-1, 0, 1], shape=(5000, 5000))
factorise(chain).inverse_diagonal()
assert "numba" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code, *sys.modules["pymc_ig"].__path__], check=True)


@pytest.mark.parametrize("size", [30, 400])
@pytest.mark.parametrize("ldl", [False, True])
def test_the_root_squares_to_the_inverse(size, ldl):
    half = sparse.random_array((size, size), density=1.5 / size, rng=np.random.default_rng(0))
    matrix = sparse.csr_array(half @ half.T + sparse.eye_array(size))
    factor = (
        Factorisation(SparseLDL(matrix, np.full(size, 1e-15)), np.ones(size))
        if ldl
        else factorise(matrix)
    )
    root = factor.root_times(np.eye(size))
    np.testing.assert_allclose(root @ root.T @ matrix, np.eye(size), atol=1e-10)


def test_a_sparse_factor_pickles():
    matrix = sparse.diags_array([-1.0, 3.0, -1.0], offsets=[-1, 0, 1], shape=(9, 9), format="csr")
    twin = pickle.loads(pickle.dumps(SparseLDL(matrix, np.full(9, 1e-12))))
    np.testing.assert_allclose(twin.solve(matrix.toarray()), np.eye(9), atol=1e-12)
