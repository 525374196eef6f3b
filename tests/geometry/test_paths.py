import numpy as np
import pytest
from scipy import integrate, optimize, special

import pymc_ig as ig
from pymc_ig import geometry as g
from tests.geometry.members import MAKERS, members

every = pytest.mark.parametrize("name", MAKERS)


@every
def test_geodesics_are_straight_in_their_charts(name):
    p, q = members(name, 2)
    for kind, chart in ("e", "natural"), ("m", "expectation"):
        line = np.linspace(getattr(p, chart), getattr(q, chart), 5)
        path = g.geodesic(p, q, np.linspace(0, 1, 5), kind)
        np.testing.assert_allclose(getattr(path, chart), line, 1e-9, 1e-10)


@every
@pytest.mark.parametrize(("span", "kind"), [(g.e_span, "e"), (g.m_span, "m")])
def test_pythagoras(name, span, kind):
    for seed in range(4):
        p, a, b, c = members(name, 4, seed)
        flat, r = span(a, b, *[c] * (p.dimension > 2)), g.geodesic(a, b, 0.3, kind)
        split = g.pythagoras(p, r, flat)
        q = split.projection
        assert split.total == pytest.approx(split.to_submanifold + split.within, rel=1e-9)
        if kind == "e":
            assert split.total == g.kl(p, r) and g.kl(q, g.m_projection(p, flat)) < 1e-20
        else:
            assert split.total == g.kl(r, p) and g.kl(q, g.e_projection(p, flat)) < 1e-20


@pytest.mark.parametrize(
    "name", ["Categorical", "Gamma", "Beta", "Normal", "MvNormal", "Normal mixture"]
)
def test_the_projections_that_are_not_convex_beat_a_grid(name):
    p, a, b = members(name, 3, 2)
    t = np.linspace(0, 1, 41)
    q = g.e_projection(p, g.e_span(a, b))
    assert g.kl(q, p) <= g.kl(g.geodesic(a, b, t, "e"), p).min() + 1e-12
    q = g.m_projection(p, g.m_span(a, b))
    assert g.kl(p, q) <= g.kl(p, g.geodesic(a, b, t, "m")).min() + 1e-12


def test_mean_field_keeps_precisions_and_moment_matching_variances():
    cov = np.array([[1, 0.999, 0.3], [0.999, 1, 0.3], [0.3, 0.3, 4]])
    p, flat = g.MvNormal([1, 2, 3], cov), g.independence(g.MvNormal, [1, 1, 1])
    np.testing.assert_allclose(g.m_projection(p, flat).cov, np.diag(cov.diagonal()), atol=1e-10)
    q = g.e_projection(p, flat)
    np.testing.assert_allclose(q.cov, np.diag(1 / p.precision.diagonal()), 1e-5)
    np.testing.assert_allclose(q.mu, p.mu, atol=1e-5)


def test_independence_in_a_table():
    table = np.random.default_rng(0).dirichlet(np.ones(6)).reshape(2, 3)
    q = g.m_projection(g.Categorical(table.ravel()), g.independence(g.Categorical, (2, 3)))
    np.testing.assert_allclose(q.p, np.outer(table.sum(1), table.sum(0)).ravel())
    # Mean field breaks the symmetry of two strongly tied coins: m = tanh(Jm).
    tied = g.Categorical(logit_p=[2, -2, -2, 2])
    q = g.e_projection(tied, g.independence(g.Categorical, (2, 2)))
    m = optimize.brentq(lambda m: np.tanh(2 * m) - m, 0.1, 1)
    assert q.p.max() == pytest.approx(((1 + m) / 2) ** 2, rel=1e-6)


def test_projections_near_an_edge():
    assert g.e_projection(g.Poisson(1), g.fixed_moments([1], 1e-30)).mu / 1e-30 == pytest.approx(1)
    rare = np.outer([1, 1e-20], [0.3, 0.7]).ravel()
    found = g.m_projection(g.Categorical(rare), g.independence(g.Categorical, (2, 2)))
    np.testing.assert_allclose(found.p, rare, 1e-6)
    for p, rows, values in (g.Bernoulli(0.5), [1], 1), (g.Normal(), np.eye(2), [1, 1]):
        with pytest.raises(ig.NotDefinedError, match="no projection"):
            g.e_projection(p, g.fixed_moments(rows, values))
    with pytest.raises(ig.NotDefinedError, match="Shift the variable"):
        g.m_projection(g.Normal(1e5, 1e-2), g.fixed_moments([1, 0], 0))


def test_constraints():
    die = g.e_projection(g.Categorical(np.full(6, 1 / 6)), g.fixed_moments([1, 2, 3, 4, 5], 3.5))
    jaynes = [0.05435, 0.07877, 0.11416, 0.16545, 0.23977, 0.34749]  # a die whose mean is 4.5
    np.testing.assert_allclose(die.p, jaynes, atol=1e-5)
    mean = g.fixed_moments([[1, 0], [2, 0]], [3, 6])
    np.testing.assert_allclose(g.e_projection(g.Normal([0, 1], 2), mean).sigma, 2)
    assert g.m_projection(g.Normal(0, 4), mean).sigma == pytest.approx(5)
    q = g.m_projection(g.Gamma(3, 2), g.fixed_natural([1, 0], 1))
    assert (q.alpha, q.beta) == pytest.approx((1, 2 / 3))
    with pytest.raises(ValueError, match="contradict"):
        g.fixed_moments([[1, 0], [2, 0]], [3, 5])
    with pytest.raises(ValueError, match="not in the submanifold"):
        g.pythagoras(g.Normal(), g.Normal(1), mean)
    for p, value in (g.Poisson(2), -1), (g.Poisson(2), 0), (g.Bernoulli(0.5), 1.5):
        with pytest.raises(ig.NotDefinedError, match="no projection"):
            g.e_projection(p, g.fixed_moments([1], value))


@every
def test_the_distance_is_the_length_of_the_geodesic_and_the_least(name):
    p, q = members(name, 2, 3)
    distance, t = g.fisher_rao(p, q), np.linspace(0, 1, 201)

    def steps(kind):
        path = g.geodesic(p, q, t if kind == "fisher-rao" else t[::4], kind)
        assert g.kl(path[0], p) + g.kl(path[-1], q) < 1e-18
        return np.sqrt(g.kl(path[:-1], path[1:]) + g.kl(path[1:], path[:-1]))

    np.testing.assert_allclose(steps("fisher-rao"), distance.value / 200, 2e-3)
    assert steps("fisher-rao").sum() == pytest.approx(distance.value, rel=1e-4)
    assert distance.value < min(steps("e").sum(), steps("m").sum()) * (1 + 1e-9)
    assert abs(g.fisher_rao(q, p).value - distance.value) <= 2 * distance.error + 1e-14
    closed = name in ("Bernoulli", "Categorical", "Poisson", "Exponential", "Normal")
    assert (distance.method == "closed form") == closed == (distance.error == 0)


def test_separate_components_have_the_categoricals_distance():
    w, v, far = [0.1, 0.2, 0.7], [0.6, 0.399, 0.001], g.Normal([0, 100, 200])
    found = g.fisher_rao(g.Mixture(w, far), g.Mixture(v, far))
    assert abs(found.value - 2 * np.arccos(np.sqrt(w) @ np.sqrt(v))) <= found.error < 1e-6


@pytest.mark.parametrize("name", ["Gamma", "Beta", "Dirichlet"])
def test_the_solver_against_the_geodesic_equation(name):
    p, q = members(name, 2, 4)
    n = p.dimension

    def motion(t, y):
        """In natural coordinates Christoffel's symbols are half the third derivatives of A."""
        x, v = y[:n].T, y[n:].T
        up, at, down = (p.at("natural", x + h * v).metric() for h in (1e-5, 0, -1e-5))
        return np.r_[v.T, -np.linalg.solve(at, (up - down) @ v[..., None] / 4e-5)[..., 0].T]

    t = np.linspace(0, 1, 30)
    x = np.geomspace(p.natural, q.natural, 30).T
    found = integrate.solve_bvp(
        motion,
        lambda a, b: np.r_[a[:n] - p.natural, b[:n] - q.natural],
        t,
        np.r_[x, np.gradient(x, t, axis=1)],
        tol=1e-6,
    )
    v = found.y[n:, 0]
    assert g.fisher_rao(p, q).value == pytest.approx(np.sqrt(v @ p.metric() @ v), rel=1e-6)


def test_multivariate_normals():
    p, q = members("MvNormal", 2)
    equal_means = g.fisher_rao(p, g.MvNormal(p.mu, q.cov))
    logs = np.log(np.linalg.eigvals(p.precision @ q.cov))
    assert equal_means.method == "closed form"
    assert equal_means.value == pytest.approx(np.sqrt(logs @ logs / 2))
    # With equal covariances the path widens on the way, and is shorter than Mahalanobis's.
    equal_cov, squares = (
        g.fisher_rao(p, g.MvNormal(q.mu, p.cov)),
        2 * g.kl(p, g.MvNormal(q.mu, p.cov)),
    )
    assert equal_cov.method == "closed form" and equal_cov.value < np.sqrt(squares)
    assert equal_cov.value == pytest.approx(np.sqrt(2) * np.arccosh(1 + squares / 4))


def test_batches_broadcast():
    found = g.fisher_rao(g.Gamma([[1], [2]], 1), g.Gamma([2, 3, 4], 1))
    assert (
        found.value[1, 0] == 0
        and found.value[0, 2] == g.fisher_rao(g.Gamma(1, 1), g.Gamma(4, 1)).value
    )
    p = special.expit([-1.0, 2])
    np.testing.assert_allclose(
        g.fisher_rao(g.Bernoulli(p), g.Bernoulli(0.5)).value, abs(np.arcsin(2 * p - 1))
    )
    assert g.geodesic(g.Poisson([1, 2]), g.Poisson(3), [0, 0.5, 1]).shape == (3, 2)


def test_distant_multivariate_normals_are_as_far_one_way_as_the_other():
    rng = np.random.default_rng(0)
    for d, shift in (3, 1000), (10, 100), (20, 10):
        p = g.MvNormal(0, np.eye(d))
        q = g.MvNormal(shift * rng.normal(size=d), np.diag(rng.lognormal(0, 4, d)))
        there, back = g.fisher_rao(p, q), g.fisher_rao(q, p)
        assert abs(there.value - back.value) <= there.error + back.error < 1e-5


@pytest.mark.parametrize("d", [3, 6])
def test_a_path_reaches_its_ends_where_covariances_differ_by_low_rank(d):
    p, q = g.MvNormal(0, np.eye(d)), g.MvNormal(0.3 * np.arange(d), np.eye(d) + 0.5)
    path = g.geodesic(p, q, [0, 1], "fisher-rao")
    np.testing.assert_allclose(path.cov, [p.cov, q.cov], atol=1e-7)
    np.testing.assert_allclose(path.mu, [p.mu, q.mu], atol=1e-7)
