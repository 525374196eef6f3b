"""Graphs with ties, zeros, inner graphs and control flow, through the public calls."""

import arviz as az
import numpy as np
import pymc as pm
import pytensor
import pytensor.sparse as ps
import pytensor.tensor as pt
import pytest
import scipy.linalg
import scipy.optimize
import scipy.sparse
from pytensor.compile.builders import OpFromGraph
from pytensor.gradient import disconnected_grad, grad_scale
from pytensor.raise_op import Assert
from pytensor.scan import until
from scipy import special, stats

import pymc_ig as ig
from pymc_ig.engine.program import evaluate

QUIET = {"random_seed": 1, "progressbar": False}
X = np.array([1.0, 2.0, 3.0, 4.0])


def scan(*args, **kwargs):
    return pytensor.scan(*args, **kwargs, return_updates=False)


def regression(mean, y, sigma=1.0, prior=(0.0, 1.0)):
    with pm.Model() as model:
        pm.Normal("y", mean(pm.Normal("a", *prior)), sigma, observed=y)
    return model


def entry(information):
    i = list(information.labels).index("a")
    return information.matrix[i, i]


def fisher(model, a):
    return entry(ig.fisher_information(model, {"a": a}, random_seed=1))


def observed(model, a):
    return entry(ig.observed_information(model, {"a": a}))


def check_information(mean, plain, a, h=1e-4):
    """Set both matrices for y ~ Normal(mean(a), 1) against differences of its NumPy twin."""
    low, centre, high = (np.ravel(plain(a + step)) for step in (-h, 0, h))
    slope, bend = (high - low) / (2 * h), (high - 2 * centre + low) / h**2
    model = regression(lambda a: mean(a).ravel(), centre + 1)
    assert fisher(model, a) == pytest.approx(slope @ slope, rel=1e-4)
    assert observed(model, a) == pytest.approx(slope @ slope - bend.sum(), rel=1e-4)


class Posterior:
    """The posterior of one parameter on a grid, for y ~ Normal(mean(a), sigma)."""

    def __init__(self, mean, y, sigma, prior):
        grid = np.linspace(*prior.ppf([1e-9, 1 - 1e-9]), 100_001)
        each = stats.norm.logpdf(y, mean(grid[:, None]), sigma)
        joint = each.sum(1) + prior.logpdf(grid)
        self.grid, self.weights = grid, special.softmax(joint)
        self.mean = self.weights @ grid
        self.sd = np.sqrt(self.weights @ (grid - self.mean) ** 2)
        self.log_evidence = special.logsumexp(joint) + np.log(grid[1] - grid[0])
        self.elpd = -special.logsumexp(joint[:, None] - each, axis=0).sum()
        self.elpd += len(y) * special.logsumexp(joint)
        self.draws = np.random.default_rng(0).choice(grid, (2, 1000), p=self.weights)

    def idata(self):
        return az.from_dict({"posterior": {"a": self.draws}})


def check_fit(model, exact):
    result = ig.fit(model, **QUIET)
    assert result["fit"].verdict == "ok"
    assert float(result["posterior"]["a"].mean()) == pytest.approx(exact.mean, abs=0.2 * exact.sd)
    assert float(result["posterior"]["a"].std()) == pytest.approx(exact.sd, rel=0.1)


def check_elpd(model, exact):
    table = ig.compare({"m": (model, exact.idata())}, criteria="elpd", **QUIET)
    assert table["elpd"].item() == pytest.approx(exact.elpd, abs=0.15)


def check_no_alarm(model, exact):
    row = ig.summary(ig.diagnose(exact.idata(), model, random_seed=1)).loc["a"]
    assert row["verdict"] == "ok"
    assert row["posterior_mse"] == pytest.approx(exact.sd**2, rel=0.1)


# A loop that stops at a threshold


def first_multiple_above_one(a):
    steps = scan(lambda s, a: (s + a, until(s + a > 1)), None, pt.zeros(()), a, n_steps=500)
    return steps[-1]


def plain_multiple(a):
    return a * (np.floor(1 / a) + 1)


def stopped_loop():
    y = np.array([0.9, 1.2, 1.0, 1.3, 1.1, 0.8, 1.15, 1.05])
    with pm.Model() as model:
        last = pm.Deterministic("last", first_multiple_above_one(pm.Uniform("a", 0.1, 1)))
        pm.Normal("y", last, 0.5, observed=y)
    return model, Posterior(plain_multiple, y, 0.5, stats.uniform(0.1, 0.9))


def reported_loop():
    with pm.Model() as model:
        a = pm.LogNormal("a", -1, 0.5)
        pm.Deterministic("last", first_multiple_above_one(a))
        pm.Normal("y", pt.log(a), 0.5, observed=[-1.0, -0.8])
    return model


def test_until_in_a_deterministic():
    """Each draw's loop stops on its own."""
    draws = ig.fit(reported_loop(), **QUIET)["posterior"]
    np.testing.assert_allclose(draws["last"], plain_multiple(draws["a"].values))


def test_until_in_a_fit():
    """The loop is in the likelihood."""
    model, exact = stopped_loop()
    result = ig.fit(model, **QUIET)
    if result["fit"].verdict == "poor":
        assert result["fit"].reason
    else:
        mean = float(result["posterior"]["a"].mean())
        assert mean == pytest.approx(exact.mean, abs=0.25 * exact.sd)


def test_until_in_leave_one_out():
    """LOO from exact draws of a model with a stopped loop."""
    check_elpd(*stopped_loop())


def test_until_in_the_evidence():
    """The evidence of that model."""
    model, exact = stopped_loop()
    table = ig.compare({"m": (model, exact.idata())}, criteria="log_evidence", **QUIET)
    if np.isnan(table["log_evidence"].item()):
        assert table.attrs["reasons"]["m"]["log_evidence"]
    else:
        assert table["log_evidence"].item() == pytest.approx(exact.log_evidence, abs=0.05)


def test_until_in_diagnose():
    """The posterior mean of the loop's last state."""
    a = np.random.default_rng(0).lognormal(-2.8 / 3, 0.5 / np.sqrt(3), (2, 500))  # conjugate
    idata = az.from_dict({"posterior": {"a": a}})
    found = ig.diagnose(idata, reported_loop(), var_names=["a", "last"])
    got = float(found["information/posterior_mean"]["last"])
    assert got == pytest.approx(plain_multiple(a).mean(), rel=1e-6)


# Ties in a maximum

DOSE = np.array([[1.0, 2, 2], [3, 3, 1], [2, 2, 2], [1, 0, 3]])
RESPONSE = np.array([2.3, 2.6, 1.9, 3.4])


def peak_response(a):
    return (a * DOSE).max(axis=1)


def peak_dose():
    exact = Posterior(lambda a: a * DOSE.max(1), RESPONSE, 0.2, stats.norm(1, 0.2))
    return regression(peak_response, RESPONSE, 0.2, (1, 0.2)), exact


def test_tied_max_information():
    """A row's largest dose is repeated."""
    model, _ = peak_dose()
    right = (DOSE.max(1) ** 2).sum() / 0.2**2
    assert [fisher(model, 1.0), observed(model, 1.0)] == pytest.approx([right, right])


def test_tied_max_estimate():
    """Least squares on the peak dose."""
    row, peak = ig.find_mle(peak_dose()[0]).summary().loc["a"], DOSE.max(1)
    assert row["estimate"] == pytest.approx(peak @ RESPONSE / (peak @ peak), rel=1e-5)
    assert row["se"] == pytest.approx(0.2 / np.linalg.norm(peak), rel=1e-4)
    assert row["status"] == "ok"


def test_tied_max_fit():
    """The posterior is Gaussian."""
    check_fit(*peak_dose())


def test_tied_max_diagnose():
    """Exact draws of that posterior."""
    check_no_alarm(*peak_dose())


def test_tied_min():
    """A row's smallest dose is repeated."""
    check_information(lambda a: (a * DOSE).min(axis=1), lambda a: a * DOSE.min(1), 0.7)


def test_tied_max_in_a_scan():
    """The tied maximum is taken row by row in a loop."""
    check_information(
        lambda a: scan(lambda row, a: (a * row).max(), pt.as_tensor(DOSE), None, a),
        lambda a: a * DOSE.max(1),
        0.7,
    )


# Equal eigenvalues

TRANSITIONS = np.kron(np.eye(2), 1 - np.eye(2))
TRANSVERSIONS = 1 - np.eye(4) - TRANSITIONS


def exponential_by_eigh(rates):
    values, vectors = pt.linalg.eigh(rates)
    return (vectors * pt.exp(values)) @ vectors.T


def check_rate_matrix(rates, a):
    h, expm = 1e-5, scipy.linalg.expm
    slope = (expm(rates(a + h)) - expm(rates(a - h))).ravel() / (2 * h)
    model = regression(lambda a: exponential_by_eigh(rates(a)).ravel(), 0 * slope)
    assert fisher(model, a) == pytest.approx(slope @ slope, rel=1e-4)


def test_eigh_of_three_equal_rates():
    """exp(Q) by eigh."""
    check_rate_matrix(lambda a: a * (1 - 3 * np.eye(3)), 0.3)


def test_eigh_of_jukes_cantor():
    """Eigenvalues equal at every point."""
    check_rate_matrix(lambda a: a * (1 - 4 * np.eye(4)), 0.7)


def test_eigh_of_kimura():
    """One pair of equal eigenvalues."""
    fixed = 0.1 * (TRANSVERSIONS - 2 * np.eye(4))
    check_rate_matrix(lambda a: a * (TRANSITIONS - np.eye(4)) + fixed, 1.1)


# Gradients that are not derivatives, inside inner graphs


def boxed(function, a):
    inner = pt.dscalar()
    return OpFromGraph([inner], [function(inner)])(a)


def test_disconnected_grad_in_an_op_from_graph():
    """The stopped gradient is still part of the function."""
    check_information(
        lambda a: boxed(lambda s: disconnected_grad(s) * s, a) * X, lambda a: a**2 * X, 0.7
    )


def test_grad_scale_in_an_op_from_graph():
    """A scaled gradient does not change the function."""
    check_information(
        lambda a: boxed(lambda s: grad_scale(s, 0.5) ** 2, a) * X, lambda a: a**2 * X, 0.7
    )


def test_set_with_duplicates_under_vectorize():
    """Of two writes to one place only the last counts."""
    overwrite = pt.vectorize(lambda v: v[[0, 0]].set(v**2), "(n)->(n)")
    check_information(
        lambda a: overwrite(a * X.reshape(2, 2)),
        lambda a: [(2 * a) ** 2, 2 * a, (4 * a) ** 2, 4 * a],
        0.7,
    )


def test_set_with_duplicates_in_a_scan():
    """The same in a loop."""
    check_information(
        lambda a: scan(lambda v, a: v[[0, 0]].set(v * a), None, pt.as_tensor(X[:2]), a, n_steps=2),
        lambda a: [2 * a, 2, 2 * a, 2],
        0.7,
    )


@pytest.mark.parametrize("container", [np.asarray, pytensor.shared])
def test_reading_back_a_set_with_duplicates(container):
    """Both reads of a place that was set twice give the last value."""
    index = pt.as_tensor(container(np.array([0, 0, 1])))
    check_information(
        lambda a: pt.zeros(2)[index].set(a**2 * X[:3])[index], lambda a: a**2 * X[[1, 1, 2]], 0.7
    )


def test_inc_that_ignores_duplicates():
    """With ignore_duplicates=True only the last increment counts."""
    check_information(
        lambda a: pt.inc_subtensor(pt.zeros(2)[[0, 0]], a * X[:2], ignore_duplicates=True),
        lambda a: [2 * a, 0],
        0.7,
    )


# Products with an exact zero

FACTORS = np.array([[0, 1e5, 1e5], [1, 1, 1.0]])


def test_prod_with_a_zero():
    """A zero among large factors leaves the product at zero."""
    check_information(lambda a: (a * FACTORS).prod(axis=1), lambda a: [0, a**3], 1.0)


def test_cumprod_with_a_zero():
    """The same for a running product."""
    check_information(lambda a: pt.cumprod(a * FACTORS, axis=1)[:, -1], lambda a: [0, a**3], 1.0)


# Symmetric matrices of which only the triangle that is read is filled in


def triangle(a, lower=True):
    matrix = np.diag([2.0, 3.0]) + a * np.array([[0.0, 0.0], [1.0, 0.0]])
    return matrix if lower else matrix.T


def plain_solution(a):
    return np.linalg.solve([[2, a], [a, 3]], X[:2])


def test_positive_solve_of_a_triangle():
    """solve(assume_a="pos", lower=True) reads one triangle."""
    check_information(
        lambda a: pt.linalg.solve(triangle(a), X[:2], assume_a="pos", lower=True),
        plain_solution,
        1.0,
    )


def test_symmetric_solve_of_a_triangle():
    """solve(assume_a="sym") reads the upper triangle."""
    check_information(
        lambda a: pt.linalg.solve(triangle(a, lower=False), X[:2], assume_a="sym"),
        plain_solution,
        1.0,
    )


# Sparse matrices


NEIGHBOURS = np.array([[0, 1, 0], [1, 0, 1], [0, 1, 0.0]])


def spatial_lag(a):
    weights = ps.as_sparse_variable(scipy.sparse.csr_matrix(NEIGHBOURS)) * a
    return ps.structured_dot(weights, pt.as_tensor(X[:3, None]))[:, 0]


def lagged():
    y = np.array([1.0, 2.0, 1.0])
    exact = Posterior(lambda a: a * (NEIGHBOURS @ X[:3]), y, 1.0, stats.norm())
    return regression(spatial_lag, y), exact


def test_scaled_sparse_matrix_fisher():
    """The mean is (a W) v with W sparse."""
    assert fisher(lagged()[0], 0.5) == pytest.approx(24)


def test_scaled_sparse_matrix_observed():
    """The observed information of that model is 24 too."""
    assert observed(lagged()[0], 0.5) == pytest.approx(24)


def test_scaled_sparse_matrix_diagnose():
    """Exact draws of that model."""
    check_no_alarm(*lagged())


def test_scaled_sparse_matrix_compare():
    """LOO of that model."""
    check_elpd(*lagged())


# A mask that depends on a parameter


def hinge(z):
    return z[z < 0].set(0)


def broken_stick():
    x = np.linspace(0, 1, 12)
    y = np.maximum(x - 0.5, 0) + 0.05 * np.cos(9 * x)
    exact = Posterior(lambda a: np.maximum(x - a, 0), y, 0.1, stats.norm(0.5, 0.3))
    return regression(lambda a: hinge(x - a), y, 0.1, (0.5, 0.3)), exact


def test_moving_mask_fit():
    """A hinge written as z[z < 0].set(0)."""
    check_fit(*broken_stick())


def test_moving_mask_diagnose():
    """Exact draws of that model."""
    check_no_alarm(*broken_stick())


def test_moving_mask_compare():
    """LOO of that model."""
    check_elpd(*broken_stick())


# A vectorised scan

INPUTS = np.arange(6.0).reshape(2, 3)
SMOOTHED = INPUTS @ np.array([[1, 0.5, 0.25], [0, 1, 0.5], [0, 0, 1]])


def smooth_rows(a):
    def smooth(row):
        return scan(lambda u, s: 0.5 * s + u, row, pt.zeros(()))

    return pt.vectorize(smooth, "(n)->(n)")(a * INPUTS)


def test_vectorised_scan_information():
    """One recursion for each row, by pt.vectorize."""
    check_information(smooth_rows, lambda a: a * SMOOTHED, 1.0)


def test_vectorised_scan_blanket():
    """The graph of elements and the blanket's density of that model."""
    model = regression(smooth_rows, INPUTS)
    assert "y[1, 2]" in ig.factor_graph(model, elements=True).labels
    right = stats.norm.logpdf(INPUTS, 0.8 * SMOOTHED).sum() + stats.norm.logpdf(0.8)
    got = ig.markov_blanket(["a", "y"], model).logp({"a": 0.8, "y": INPUTS})
    assert got == pytest.approx(right)


# Empty reductions, lazy branches, singular matrices and assertions


def test_logsumexp_of_an_empty_group():
    """An empty group's total is 0."""

    def totals(a):
        return pt.exp(pt.stack([pt.logsumexp((a * X)[np.flatnonzero(c < X)]) for c in (2, 9)]))

    check_information(totals, lambda a: [np.exp(a * X[2:]).sum(), 0], 1.0)


def test_max_with_an_initial_value():
    """max(initial=-inf) of nothing is -inf."""
    check_information(
        lambda a: pt.maximum(pt.max((a * X)[:0], initial=-np.inf), a), lambda a: a, 1.0
    )


def test_ifelse_that_guards_an_index():
    """The branch that is not taken would index out of range."""
    k = pytensor.shared(9)
    check_information(lambda a: pytensor.ifelse(k < 4, (a * X)[k], a * a), lambda a: a * a, 1.0)


def test_det_of_a_singular_matrix():
    """A determinant is a polynomial, smooth where it is 0."""
    check_information(
        lambda a: pt.linalg.det(a * np.eye(2) + 1 - np.eye(2)), lambda a: a**2 - 1, 1.0
    )


def test_own_assert_is_honoured():
    """The model asserts a > 0, and PyMC raises at a = -1."""
    model = regression(lambda a: Assert("the rate must be positive")(a, a > 0) * X, X)
    assert fisher(model, 1.0) == pytest.approx(X @ X)
    with pytest.raises(ValueError, match="must be positive"):
        fisher(model, -1.0)


def masked_potential(total):
    x = np.linspace(-1, 1, 7)
    with pm.Model() as model:
        a = pm.Normal("a")
        above = (x - a)[x > a]
        pm.Deterministic("above", above)
        pm.Potential("p", total(-(above**3) - abs(above - 0.5) ** 3))
        pm.Normal("y", a, 1, observed=x)
    return model, x


@pytest.mark.parametrize("total", [pt.sum, lambda terms: terms], ids=["summed", "terms"])
def test_a_potential_whose_terms_come_and_go(total):
    model, x = masked_potential(total)
    roles = {"potentials": {"p": "likelihood"}, "progressbar": False}
    for a in 0.1, 2.0, -0.5:
        above = x[x > a] - a
        information = entry(ig.observed_information(model, {"a": a}, **roles))
        assert information == pytest.approx(7 + 6 * (above + abs(above - 0.5)).sum())
    idata = ig.fit(model, draws=200, var_names="a", **QUIET)
    assert list(ig.summary(ig.diagnose(idata, model, **roles)).index) == ["a"]


def test_a_deterministic_that_changes_shape_is_refused_by_name():
    with pytest.raises(ig.NotDefinedError, match="shape of 'above' differs"):
        ig.fit(masked_potential(pt.sum)[0], draws=50, **QUIET)


def test_a_stopped_loop_does_not_run_off_its_table():
    a, table = pt.dscalar(), pt.as_tensor(X)

    def step(i, total, a):
        following = i + pt.switch(a > 0, 2, 1)
        return [following, total + a * table[i]], until(following >= 4)

    start = [pt.constant(0, dtype="int64"), pt.zeros(())]
    totals = scan(step, outputs_info=start, non_sequences=[a], n_steps=9)[1]
    assert evaluate([totals[-1]], {a: np.array([1.0, -1.0])})[0] == pytest.approx([4, -10])


def test_ifelse_that_guards_an_index_in_a_scan():
    def step(i, state, a):
        return pytensor.ifelse(i < 4, state / 2 + (a * X)[i] ** 2, state * a)

    def mean(a):
        indices = pt.as_tensor([0, 9, 2])
        return scan(step, sequences=[indices], outputs_info=[pt.zeros(())], non_sequences=[a])

    check_information(mean, lambda a: [a**2, a**3, a**3 / 2 + 9 * a**2], 0.7)


def test_a_latent_that_breaks_an_assertion_is_not_simulated():
    with pm.Model() as model:
        a = pm.Normal("a")
        pm.Normal("y", Assert("positive")(a, a > 0) + pm.Normal("b"), observed=X)
    with pytest.raises(ig.NotDefinedError, match="'y' are NaN"):
        ig.fisher_information(model, {"b": 0.0}, "a", **QUIET)


def test_eigh_where_a_slope_is_zero_and_its_formula_nan():
    with pm.Model() as model:
        t = pm.Normal("t", shape=2)
        values, vectors = pt.linalg.eigh(t[0] * np.eye(2) + t[1] * np.eye(2)[::-1])
        pm.Normal("y", ((vectors * pt.exp(values)) @ vectors.T).ravel(), observed=X)
    information = ig.fisher_information(model, {"t": [1.0, 0.0]})
    np.testing.assert_allclose(information.matrix.toarray(), 2 * np.e**2 * np.eye(2), atol=1e-6)


def squared_by_svd(a):
    left, values, right = pt.linalg.svd(np.eye(2) + a * np.eye(2)[::-1], full_matrices=False)
    return ((left * values**2) @ right).ravel()


def test_differences_stop_before_a_step_is_lost_in_rounding():
    check_information(squared_by_svd, lambda a: [1 + a**2, 2 * a, 2 * a, 1 + a**2], 0.0)


def test_a_search_leaves_equal_singular_values():
    model = regression(squared_by_svd, [1.09, 0.6, 0.6, 1.09])
    assert ig.find_mle(model, progressbar=False).point["a"] == pytest.approx(0.3, abs=1e-4)
