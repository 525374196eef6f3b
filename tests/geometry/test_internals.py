"""The general solvers, on problems that the public calls solve by a faster route."""

import numpy as np
import pytest

from pymc_ig import geometry as g
from pymc_ig.geometry import orders
from pymc_ig.geometry.shortest import gaussian_path, shortest_path


def test_newton_finishes_what_proportional_fitting_leaves(monkeypatch):
    counts = np.random.default_rng(0).poisson(1.5, (2, 3, 2, 2, 3))
    expected, fit = g.interactions(counts).orders, orders._proportional_fit
    monkeypatch.setattr(orders, "_proportional_fit", lambda p, q, k, _: fit(p, q, k, 1))
    np.testing.assert_allclose(g.interactions(counts).orders, expected, atol=1e-8)


@pytest.mark.parametrize("end", [(1e-6, 1), (1, 2), (8, 0.3), (100, 1), (3, 1e-4)])
def test_the_solver_against_the_normals_closed_form(end):
    def speed(z, v):
        return v[..., 0] ** 2 * np.exp(-2 * z[..., 1]) + 2 * v[..., 1] ** 2

    path = shortest_path(speed, np.zeros(2), np.array([end[0], np.log(end[1])]))
    exact = g.fisher_rao(g.Normal(), g.Normal(*end)).value
    assert abs(path.length - exact) <= path.error < 1e-6 * exact


def test_proportional_covariances_against_the_general_search():
    wider = g.MvNormal([1, 2, 3], 4 * np.eye(3)), g.MvNormal(0, np.eye(3))
    searched = gaussian_path(np.array([1.0, 2, 3]), np.full(3, 2.0))
    assert g.fisher_rao(*wider).value == pytest.approx(searched.length, rel=1e-12)
    middle = g.geodesic(*wider[::-1], 0.3, "fisher-rao")
    np.testing.assert_allclose(middle.cov, searched.at(np.array(0.3))[1], 1e-9)


@pytest.mark.parametrize("end", [(1, 2, 0.5, 3), (4, -3, 0.2, 1.5), (0.1, 9, 5, 0.3)])
def test_two_solvers_agree_on_bivariate_normals(end):
    def speed(z, v):
        """x₁ ~ N(z₀, e^2z₂), and x₂ has mean z₁, slope z₄ on x₁ and residual variance e^2z₃."""
        z, v = np.moveaxis(z, -1, 0), np.moveaxis(v, -1, 0)
        rest = (v[1] - z[4] * v[0]) ** 2 + (v[4] * np.exp(z[2])) ** 2
        return (v[0] / np.exp(z[2])) ** 2 + rest / np.exp(2 * z[3]) + 2 * v[2] ** 2 + 2 * v[3] ** 2

    other = shortest_path(speed, np.zeros(5), np.r_[end[:2], np.log(end[2:]), 0])
    found = g.fisher_rao(g.MvNormal(0, np.eye(2)), g.MvNormal(end[:2], np.diag(np.square(end[2:]))))
    assert abs(found.value - other.length) <= found.error + other.error < 1e-5
