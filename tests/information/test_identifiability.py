from fractions import Fraction

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special

import pymc_ig as ig


def regression(X):
    with pm.Model() as model:
        pm.Normal("y", X @ pm.Normal("b", shape=X.shape[1]), 1, observed=np.zeros(len(X)))
    return ig.fisher_information(model, {"b": 0})


def exact_variances(X):
    """Invert XᵀX in rational arithmetic."""
    X = np.array([[Fraction(x) for x in row] for row in X.tolist()])
    n = X.shape[1]
    table = np.hstack([X.T @ X, np.eye(n, dtype=int).astype(object)])
    for i in range(n):
        table[i] /= table[i, i]
        for j in set(range(n)) - {i}:
            table[j] -= table[j, i] * table[i]
    return np.diag(table[:, n:]).astype(float)


def test_a_sum_is_named_and_keeps_its_bound():
    with pm.Model() as model:
        a, b, _ = pm.Normal("a"), pm.Normal("b"), pm.Normal("idle")
        total = pm.Deterministic("total", a + b)
        pm.Deterministic("gap", a - b)
        pm.Normal("y", total, pm.HalfNormal("s"), observed=np.zeros(4))
    fisher = ig.fisher_information(model, {"a": 0, "b": 1, "idle": 0, "s": 1})
    found = fisher.identifiability()
    assert not found
    assert found.findings == ["idle does not reach the data", "only a + b is determined"]
    assert (found.rank, found.unidentified) == (2, ["a", "b", "idle"])
    bound = fisher.crb(["a", "s", "total", "gap"])
    np.testing.assert_allclose(bound.summary()["variance"], [np.inf, 1 / 8, 1 / 4, np.inf])
    assert "only a + b is determined" in repr(bound)


@pytest.mark.parametrize(("groups", "rows"), [(3, 12), (5, 200_000), (3000, 20_000)])
def test_an_intercept_beside_all_groups(groups, rows):
    g, x = np.arange(rows) % groups, 2000 + np.random.default_rng(0).normal(size=rows)
    with pm.Model() as model:
        mu, a = pm.Normal("mu"), pm.Normal("a", shape=groups + 1)
        pm.Deterministic("contrast", a[0] - a[1])
        pm.Normal("y", mu + a[g] + pm.Normal("slope") * x, 0.3, observed=np.zeros(rows))
    fisher = ig.fisher_information(model, {"mu": 0, "a": 0, "slope": 0})
    empty, tied = fisher.identifiability().findings
    assert empty == f"no observation responds to a[{groups}] at this point"
    assert "only mu + a[0], mu + a[1]" in tied
    within = x - (np.bincount(g, x) / np.bincount(g))[g]
    variance = fisher.crb(["slope", "mu", "contrast"]).variance
    assert variance["slope"] == pytest.approx(0.09 / (within @ within), rel=1e-5)
    assert np.isinf(variance["mu"])
    assert np.isfinite(variance["contrast"])


@pytest.mark.parametrize(
    "design",
    [
        lambda t: [t**0, 2000 + t / 1000],
        lambda t: [t**0, 1.7e9 + t],
        lambda t: [t**0, 1e-8 * t, 1e8 * t**2],
        lambda t: [t**0, 2015 + t % 6, (2015 + t % 6) ** 2],
        lambda t: [(1990 + t) ** k for k in range(4)],
    ],
)
def test_bad_scaling_is_not_singularity(design):
    X = np.column_stack(design(np.arange(31.0)))
    fisher = regression(X)
    assert fisher.identifiability()
    np.testing.assert_allclose(fisher.crb().variance["b"], exact_variances(X), rtol=1e-6)


def test_a_true_singularity_beside_bad_scaling():
    t, z = 2015 + np.arange(31.0) % 6, np.cos(np.arange(31))
    X = np.column_stack([t**0, t, t**2, z, 2 * z])
    fisher = regression(X)
    assert fisher.identifiability().findings == ["only b[3] + 2 b[4] is determined"]
    expected = [*exact_variances(X[:, :4])[:3], np.inf, np.inf]
    np.testing.assert_allclose(fisher.crb().variance["b"], expected, rtol=1e-5)


@pytest.mark.parametrize("seed", range(25))
def test_random_singular_designs_in_random_units(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rng.integers(3, 40), 8)) * (rng.random(8) < 0.9)
    for j in rng.choice(8, rng.integers(3), replace=False):
        X[:, j] = np.delete(X, j, 1) @ (rng.integers(-2, 3, 7) * (rng.random(7) < 0.3))
    units = 2.0 ** rng.integers(-27, 27, 8)
    inverse = np.linalg.pinv(X, rcond=1e-10)
    expected = np.where(np.diag(inverse @ X) > 1 - 1e-9, (inverse**2).sum(axis=1), np.inf)
    fisher = regression(X * units)
    assert fisher.identifiability().rank == np.linalg.matrix_rank(X, tol=1e-9)
    np.testing.assert_allclose(fisher.crb().variance["b"] * units**2, expected, rtol=1e-6)


def test_the_last_element_of_a_simplex_is_listed_too():
    with pm.Model():
        w = pm.Dirichlet("w", np.ones(3))
        pm.Bernoulli("y", w[0], observed=[0, 1])
        found = ig.fisher_information(at={"w": [0.2, 0.3, 0.5]}).identifiability()
    assert found.unidentified == ["w[1]", "w[2]"]


@pytest.mark.parametrize("seed", range(3))
def test_the_diagonal_of_a_correlation_has_a_bound_of_zero(seed):
    with pm.Model():
        pm.LKJCholeskyCov("L", n=3, eta=2, sd_dist=pm.HalfNormal.dist())
        pm.Normal("y", pm.Normal("mu"), observed=0.0)
        at = {"L": np.random.default_rng(seed).uniform(0.2, 2, 6), "mu": 0}
        bound = ig.fisher_information(at=at).crb("L_corr").variance["L_corr"]
    np.testing.assert_array_equal(bound, np.where(np.eye(3), 0, np.inf))


def walk(n, order, anchors):
    """Return the information in a walk's unit innovations, and in its first `anchors` ones."""
    with pm.Model() as model:
        x = pm.Flat("x", shape=n)
        steps = pt.diff(pt.concatenate([np.zeros(order), x]), order)
        pm.Deterministic("steps", steps[order:])
        pm.Normal("y", steps[order - anchors :], observed=np.zeros(n - order + anchors))
    return ig.fisher_information(model, {"x": 0})


@pytest.mark.parametrize(("n", "order"), [(2000, 2), (10_000, 2), (1000, 3), (500, 4)])
def test_a_long_anchored_walk_has_its_bound(n, order):
    fisher = walk(n, order, anchors=order)
    response = special.comb(np.arange(n) + order - 1, order - 1)
    np.testing.assert_allclose(fisher.crb().variance["x"], np.cumsum(response**2), rtol=1e-5)
    assert fisher.identifiability()


@pytest.mark.parametrize("n", [300, 10_000])
@pytest.mark.parametrize("anchors", [0, 1])
def test_a_long_walk_that_lacks_an_anchor_is_singular(n, anchors):
    fisher = walk(n, 2, anchors)
    assert fisher.identifiability().rank == n - 2 + anchors
    variance = fisher.crb(["x", "steps"]).variance
    assert np.isinf(variance["x"]).all()
    np.testing.assert_allclose(variance["steps"], 1, rtol=1e-5)


def test_dead_reckoning_is_identified():
    n, dt, sd_x, sd_v, sd_start = 18_000, 0.1, 1e-3, 1e-2, 1e-3
    with pm.Model() as model:
        x, v = pm.Flat("x", shape=n), pm.Flat("v", shape=n)
        pm.Normal("dv", v[1:] - v[:-1], sd_v, observed=np.zeros(n - 1))
        pm.Normal("dx", x[1:] - x[:-1] - dt * v[:-1], sd_x, observed=np.zeros(n - 1))
        pm.Normal("v0", v[0], sd_start, observed=0.0)
        pm.Normal("x0", x[0], sd_start, observed=0.0)
    # The last position is a sum of independent increments.
    drift = (n - 1) ** 2 * sd_start**2 + sd_v**2 * (np.arange(1.0, n - 1) ** 2).sum()
    right = sd_start**2 + (n - 1) * sd_x**2 + dt**2 * drift
    fisher = ig.fisher_information(model, {"x": 0, "v": 0})
    assert float(fisher.crb().variance["x"][-1]) == pytest.approx(right, rel=1e-5)
    assert fisher.identifiability()


@pytest.mark.parametrize(
    ("x", "degree"), [(1990 + np.arange(31.0), 4), (np.linspace(0, 1, 40), 12)]
)
def test_raw_polynomials_have_their_bound(x, degree):
    X = np.vander(x, degree + 1, increasing=True)
    np.testing.assert_allclose(regression(X).crb().variance["b"], exact_variances(X), rtol=1e-5)


def test_a_cubic_in_the_year_for_each_of_many_groups():
    X = np.vander(1990 + np.arange(31.0), 4, increasing=True)
    bound = regression(np.kron(np.eye(70), X)).crb()
    np.testing.assert_allclose(bound.variance["b"], np.tile(exact_variances(X), 70), rtol=1e-4)


@pytest.mark.parametrize(("start", "degree"), [(1990, 5), (1990, 7), (1.7e9, 2)])
def test_lost_precision_is_no_finding(start, degree):
    fisher = regression(np.vander(start + np.arange(31.0), degree + 1, increasing=True))
    for call in (fisher.crb, fisher.identifiability):
        with pytest.raises(ig.NotDefinedError, match="precision ran out.*Centre"):
            call()


def test_lost_precision_in_a_marginal_matrix_is_no_finding():
    X = np.vander(1990 + np.arange(60.0) % 31, 4, increasing=True)
    with pm.Model() as model:
        mean = X @ pm.Flat("b", shape=4) + pm.Normal("u", shape=6)[np.arange(60) % 6]
        pm.Normal("y", mean, observed=np.zeros(60))
    with pytest.raises(ig.NotDefinedError, match="precision ran out"):
        ig.fisher_information(model, {"b": 0}, "u").crb()


def test_the_marginal_information_about_the_end_of_a_long_walk():
    end = walk(5000, 2, anchors=2).marginal("x[4999]")
    variance = (np.arange(1.0, 5001) ** 2).sum()
    assert end.crb().summary()["variance"].item() == pytest.approx(variance, rel=1e-5)
    assert end.matrix[0, 0] * variance == pytest.approx(1, rel=1e-5)


def test_the_hierarchy_of_a_long_second_order_walk():
    with pm.Model() as model:
        start = pm.Normal.dist(shape=2)
        x = pm.AR("x", [2.0, -1.0], pm.HalfNormal("s"), init_dist=start, shape=3000)
        pm.Normal("y", x, observed=np.zeros(3000))
    assert "free" not in repr(ig.hierarchy(model, {"x": 0, "s": 0.1}))
