"""Optimisers, on functions whose maxima are known."""

from types import SimpleNamespace

import numpy as np
from numpy.testing import assert_allclose
from scipy import linalg

from pymc_ig.numerics.optimize.bundle import proximal_bundle
from pymc_ig.numerics.optimize.damping import damped_solver, reflected_root
from pymc_ig.numerics.optimize.lbfgs import maximise
from pymc_ig.numerics.optimize.line_search import backtrack, backtrack_batch


def test_modes_whose_curvatures_differ_by_orders_of_magnitude():
    rng = np.random.default_rng(0)
    h = 10.0 ** rng.uniform(-6, 6, (60, 3))
    h[:30] = h[0]
    modes = rng.normal(size=h.shape) / np.sqrt(h)

    def objective(x, which):
        z = (x - modes[which]) * np.sqrt(h[which])
        return -np.cosh(z).sum(axis=1), -np.sinh(z) * np.sqrt(h[which])

    def curvature(x, which):
        return h[which] * np.cosh((x - modes[which]) * np.sqrt(h[which]))

    x, _, converged = maximise(objective, curvature, np.zeros(h.shape), np.full(3, np.inf))
    assert converged.all() and abs((x - modes) * np.sqrt(h)).max() < 1e-3


def test_backtracking_interpolates_to_the_top_of_a_parabola():
    _, length = backtrack(lambda t: (t - 2.5 * t**2, t), 1.0, sufficient=0.1)
    assert_allclose(length, 0.2)
    assert backtrack(lambda t: (np.nan, t), 1.0, sufficient=0.1) == (None, 0)


def test_each_line_of_a_batch_gets_its_own_length():
    # t − c t² ≥ t/2 holds up to t = 1/2c. The last problem has no value anywhere.
    c = np.array([0.1, 0.9, 7, np.nan])
    lengths = backtrack_batch(
        lambda t, trying: (t - c * t**2)[trying], np.ones(4), np.ones(4), sufficient=0.5, shrink=0.5
    )
    assert_allclose(lengths, [1, 1 / 2, 1 / 16, 0])


def test_repairs_of_an_indefinite_matrix():
    matrix, b = np.array([[1.0, 3], [3, 1]]), np.array([1.0, 2])
    solve, ridge = damped_solver(matrix)
    assert 2 < ridge < 10  # the least eigenvalue is −2
    assert_allclose((matrix + ridge * np.eye(2)) @ solve(b), b)
    root, _ = reflected_root(matrix)
    assert_allclose(root.T @ root, linalg.sqrtm(matrix @ matrix))


def test_the_bundle_method_finds_medians():
    y = np.random.default_rng(0).normal(size=(11, 2))

    def at(u):
        return SimpleNamespace(u=u, value=-abs(y - u).sum(), gradient=np.sign(y - u).sum(axis=0))

    path = [at(np.array([3.0, -2]))]
    assert proximal_bundle(lambda p, step: at(p.u + step), path.append, path[0], np.eye(2), 200)
    assert_allclose(path[-1].u, np.median(y, axis=0), atol=1e-6)
