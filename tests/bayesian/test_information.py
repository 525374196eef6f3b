"""Bayesian and hybrid information against closed forms and brute force."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import pymc_ig as ig
from tests.bayesian import cases


def close(bound, name, expected, errors=3.5):
    value, mcse = bound.variance[name].to_numpy(), bound.mcse[name].to_numpy()
    return np.all(abs(value - expected) <= errors * mcse + 1e-9 * np.abs(expected))


def test_gaussian_mean():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x", 0, 3), 2, observed=np.zeros(7))
    information = ig.bayesian_information(model)
    assert information.matrix.toarray() == pytest.approx(7 / 4 + 1 / 9)
    assert information.mcse.nnz == 0
    for bound in (information.crb(), ig.bayesian_crb(model)):
        assert bound.summary().loc["x"].tolist()[:2] == pytest.approx([1 / (7 / 4 + 1 / 9), 0])


def test_beta_binomial():
    with pm.Model() as model:
        pm.Binomial("y", 10, pm.Beta("p", 3, 3), observed=4)
    options = {"draws": 200_000, "random_seed": 0}
    for bound in (
        ig.bayesian_information(model, **options).crb(),
        ig.bayesian_crb(model, **options),
    ):
        assert 0.98 * 0.0133929 < bound.variance["p"] < 0.0133929 + 3 * bound.mcse["p"]
    assert close(ig.bayesian_information(model, **options).crb(), "p", 0.0133929)


def test_a_uniform_prior_is_bounded_in_the_logit():
    """On the user's scale the textbook formula would give 1/3, four times the prior variance."""
    information = ig.bayesian_information(cases.uniform_mean().model, random_seed=0)
    assert close(information.crb(), "theta", (1 / 6) ** 2 / (1 / 3 + 3 / 30))
    assert 1 / information.matrix[0, 0] == pytest.approx(float(information.crb().variance["theta"]))


@pytest.mark.parametrize("rho", [[1.0], [1.2, -0.5]])
def test_a_linear_gaussian_state_space_model_has_the_smoothed_variances(rho):
    from statsmodels.tsa.statespace.kalman_smoother import KalmanSmoother

    n, k = 300, len(rho)
    with pm.Model() as model:
        start = pm.Normal.dist(0, 2, shape=k)
        x = pm.AR("x", rho, sigma=0.3, init_dist=start, shape=n + k - 1)
        pm.Normal("y", x[k - 1 :], 0.7, observed=np.zeros(n))
    smoother = KalmanSmoother(1, k, 1, tolerance=0)
    smoother.bind(np.zeros(n))
    smoother["design"], smoother["selection"] = np.eye(1, k), np.eye(k, 1)
    smoother["transition"] = np.vstack([rho, np.eye(k - 1, k)])
    smoother["state_cov"], smoother["obs_cov"] = [[0.09]], [[0.49]]
    smoother.initialize_known(np.zeros(k), 4 * np.eye(k))
    expected = smoother.smooth().smoothed_state_cov[0, 0]
    for bound in (ig.bayesian_crb(model), ig.bayesian_information(model).crb()):
        np.testing.assert_allclose(bound.variance["x"][k - 1 :], expected, rtol=1e-9)
    assert ig.bayesian_information(model).matrix.nnz <= (2 * k + 1) * (n + k)


def test_hybrid_random_effects():
    groups, each, tau, sigma = 6, 4, 0.8, 1.5
    with pm.Model() as model:
        a = pm.Normal("a", pm.Flat("mu"), pm.HalfFlat("tau"), shape=groups)
        pm.Normal("y", a[:, None], pm.HalfCauchy("sigma", 1), observed=np.zeros((groups, each)))
    bound = ig.hybrid_information(model, at={"mu": 3.0, "tau": tau, "sigma": sigma}).crb()
    mean, precision = (tau**2 + sigma**2 / each) / groups, each / sigma**2 + 1 / tau**2
    assert close(bound, "mu", mean)
    assert close(bound, "a", 1 / precision + mean / (tau**2 * precision) ** 2)  # Henderson's BLUP
    assert close(bound, "tau", tau**2 / (2 * groups))
    assert close(bound, "sigma", sigma**2 / (2 * groups * each))
    assert not bound.summary()["mcse"].any()


def test_hybrid_with_a_random_gain():
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("t") * pm.Normal("h", 2, 0.5), 1, observed=np.zeros(5))
    exact = np.array([[5 * 4.25, 5 * 3 * 2], [5 * 3 * 2, 5 * 9 + 4]])
    information = ig.hybrid_information(model, at={"t": 3}, random_seed=0)
    assert (abs(information.matrix - exact) <= 3.5 * information.mcse + 1e-9 * exact).all()
    assert close(information.crb(), "t", np.linalg.inv(exact)[0, 0])


def test_hybrid_meets_fisher_and_bayesian_at_its_ends():
    model, at = cases.hierarchy(3, 4, centred=True).model, {"mu": 0, "tau": 1, "sigma": 2, "a": 0.5}
    hybrid, fisher = ig.hybrid_information(model, at), ig.fisher_information(model, at)
    np.testing.assert_allclose(hybrid.matrix.toarray(), fisher.matrix.toarray())
    np.testing.assert_allclose(hybrid.crb().summary(), fisher.crb().summary())
    hybrid, bayesian = (
        f(model, *a, random_seed=0)
        for f, a in [(ig.hybrid_information, [{}]), (ig.bayesian_information, [])]
    )
    np.testing.assert_array_equal(hybrid.matrix.toarray(), bayesian.matrix.toarray())


@pytest.mark.parametrize(
    ("prior", "mean_precision"),
    [
        (lambda: pm.HalfNormal("s"), np.inf),
        (lambda: pm.Exponential("s", 0.001), np.inf),
        (lambda: pm.Uniform("s", 0, 5), np.inf),
        (lambda: pm.Gamma("s", 2, 1), np.inf),
        (lambda: abs(pm.Normal("s")), np.inf),
        (lambda: pm.Gamma("s", 6, 1), 1 / 20),
        (lambda: pm.InverseGamma("s", 3, 2), 3),
        (lambda: pm.LogNormal("s", 0, 0.7), np.exp(2 * 0.49)),
    ],
)
def test_infinite_entries_are_found(prior, mean_precision):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), prior(), observed=np.zeros(4))
        pm.Normal("w", pm.Normal("other"), observed=0.0)
    information = ig.bayesian_information(model, random_seed=0)
    bound = information.crb()
    assert np.isinf(information.matrix[0, 0]) == np.isinf(mean_precision)
    assert not np.isnan(information.matrix.data).any()
    assert np.isfinite(information.mcse.data).all()
    assert close(bound, "mu", 1 / (1 + 4 * mean_precision))
    assert close(bound, "other", 0.5)
    assert any("infinite" in note for note in bound.notes) == np.isinf(mean_precision)


def test_a_risk_is_infinite_only_where_that_follows():
    with pm.Model() as model:
        pm.Normal("y", 0, pm.HalfCauchy("scale", 1), observed=np.zeros(4))
        pm.Normal("w", pm.HalfCauchy("mean", 1), 1, observed=np.zeros(4))
    bound = ig.bayesian_information(model, random_seed=0).crb()
    assert bound.variance["scale"] == np.inf
    assert bound.variance["mean"] == 0


def positive(name):
    return pm.Gamma(name, 30, 10)


def hierarchical(kind):
    return lambda: kind("x", positive("a"), positive("b"), shape=2)


def lkj():
    root, _, _ = pm.LKJCholeskyCov("L", n=2, eta=20, sd_dist=pm.Gamma.dist(30, 10, shape=2))
    pm.MvNormal("x", pm.Normal("m", shape=2), chol=root)


KINDS = "Normal LogNormal Laplace Logistic Cauchy Gamma InverseGamma Weibull Beta Gumbel Pareto"
MODELS = {
    **{kind: hierarchical(getattr(pm, kind)) for kind in [*KINDS.split(), "HalfStudentT"]},
    "StudentT": lambda: pm.StudentT("x", positive("nu"), mu=positive("a"), sigma=positive("b")),
    "scales": lambda: pm.HalfNormal("x", pm.HalfCauchy("c", pm.Exponential("e", positive("a")))),
    "Uniform": lambda: pm.Normal("y", pm.Uniform("x", -1, positive("b")), observed=0.0),
    "Dirichlet": lambda: pm.Dirichlet(
        "x", pt.stack([positive("a"), positive("b"), 2.0]), shape=(2, 3)
    ),
    "ZeroSum": lambda: pm.ZeroSumNormal("x", positive("s"), shape=(2, 3), n_zerosum_axes=2),
    "walk": lambda: pm.GaussianRandomWalk(
        "x", positive("a"), positive("b"), init_dist=pm.Normal.dist(), shape=(2, 3)
    ),
    "AR": lambda: pm.AR(
        "x",
        pm.Normal("r", 0, 0.3, shape=2),
        sigma=positive("s"),
        init_dist=pm.Normal.dist(),
        shape=5,
    ),
    "ordered": lambda: pm.Normal(
        "x", pt.stack([pm.Normal("m"), 0.0]), transform=pm.distributions.transforms.ordered
    ),
    "data on data": lambda: pm.Normal(
        "y", pm.Normal("b") * pm.Normal("x", 1, 2, observed=[0.0, 0]), observed=[0.0, 0]
    ),
    "LKJ": lkj,
}


def test_inverting_the_users_matrix_gives_the_bound_of_the_free_elements():
    with pm.Model(coords={"kind": list("abc")}) as model:
        p = pm.Dirichlet("p", [2, 3, 4], dims="kind")
        pm.Multinomial("y", 10, p, observed=[3, 3, 4])
        pm.Normal("w", pm.Uniform("x", 0, pm.Gamma("top", 5, 1)) + p[0], observed=0.0)
    information = ig.bayesian_information(model, random_seed=0)
    assert information.labels == ["p[a]", "p[b]", "top", "x"]
    expected = information.crb().summary()["variance"][information.labels]
    np.testing.assert_allclose(np.linalg.inv(information.matrix.toarray()).diagonal(), expected)
    other = ig.bayesian_information(model, space="unconstrained", random_seed=0)
    np.testing.assert_allclose(other.crb().summary(), information.crb().summary())


@pytest.mark.filterwarnings("ignore:invalid value encountered in cast")
def test_imputed_values_are_latent_and_a_discrete_leaf_is_left_out():
    with pm.Model() as model, pytest.warns(pm.exceptions.ImputationWarning):
        m = pm.Normal("m")
        pm.Normal("x", m, observed=[0.0, np.nan, 0.0])
        pm.Poisson("count", 3, observed=[np.nan, 1])
    bound = ig.bayesian_crb(model)
    assert close(bound, "m", 1 / 3)
    assert close(bound, "x_unobserved", 1 + 1 / 3)
