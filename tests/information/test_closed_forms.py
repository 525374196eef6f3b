"""The information of single distributions, against textbook formulas and integrals."""

import itertools

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import integrate, sparse, special, stats

import pymc_ig as ig
from tests import peers

# A distribution, a possible value, and parameters from ordinary to awkward.
CASES = [
    (pm.Normal, 0.3, {"mu": [0.5, 2000.0, 1e-8], "sigma": [2.0, 0.01, 1e-8]}),
    (pm.LogNormal, 0.3, {"mu": [0.5, 9.0, -4.0], "sigma": [2.0, 0.05, 1.0]}),
    (pm.StudentT, 0.3, {"nu": [0.8, 5.0, 450.0], "mu": [1.0, -30.0, 0.0], "sigma": [2, 0.1, 1]}),
    (pm.Cauchy, 0.3, {"alpha": [0.5, -100.0], "beta": [2.0, 0.01]}),
    (pm.Laplace, 0.3, {"mu": [0.5, 70.0], "b": [2.0, 0.03]}),
    (pm.Logistic, 0.3, {"mu": [0.5, -7.0], "s": [2.0, 0.1]}),
    (pm.Gamma, 0.3, {"alpha": [0.2, 3.0, 900.0], "beta": [2.0, 1e-4, 10.0]}),
    (pm.InverseGamma, 0.3, {"alpha": [0.5, 30.0], "beta": [2.0, 100.0]}),
    (pm.Exponential, 0.3, {"lam": [1e-6, 1.0, 1e5]}),
    (pm.Weibull, 0.3, {"alpha": [0.5, 8.0], "beta": [2.0, 0.4]}),
    (pm.Beta, 0.3, {"alpha": [0.4, 3.0, 200.0], "beta": [0.7, 1.0, 50.0]}),
    (pm.HalfNormal, 0.3, {"sigma": [0.01, 30.0]}),
    (pm.HalfCauchy, 0.3, {"beta": [0.01, 30.0]}),
    (pm.HalfStudentT, 0.3, {"nu": [1.5, 20.0], "sigma": [0.1, 30.0]}),
    (pm.Bernoulli, 1, {"p": [0.3, 1e-5]}),
    (pm.Bernoulli, 1, {"logit_p": [0.3, -8.0]}),
    (lambda **k: pm.Binomial.dist(n=40, **k), 3, {"p": [0.3, 0.999]}),
    (lambda **k: pm.Binomial.dist(n=40, **k), 3, {"logit_p": [0.3, -4.0]}),
    (pm.Poisson, 2, {"mu": [1e-3, 4.0, 3000.0]}),
    (pm.NegativeBinomial, 2, {"mu": [0.01, 4.0, 300.0, 5.0], "alpha": [1.0, 0.1, 2.0, 60.0]}),
    (pm.NegativeBinomial, 2, {"n": [3.0, 0.5], "p": [0.4, 0.9]}),
    (pm.ZeroInflatedPoisson, 2, {"psi": [0.3, 0.9, 0.3], "mu": [0.1, 4.0, 5000.0]}),
    (pm.ZeroInflatedNegativeBinomial, 0, {"psi": [0.3, 0.9], "mu": [1.0, 40.0], "alpha": [2, 0.5]}),
    (lambda **k: pm.ZeroInflatedBinomial.dist(n=9, **k), 2, {"psi": [0.6], "p": [0.2]}),
    (pm.HurdlePoisson, 2, {"psi": [0.3, 0.9], "mu": [0.1, 4.0]}),
    (pm.HurdleNegativeBinomial, 0, {"psi": [0.3, 0.9], "mu": [1.0, 40.0], "alpha": [2, 0.5]}),
    (pm.HurdleGamma, 0.0, {"psi": [0.3, 0.9], "alpha": [1.0, 4.0], "beta": [2, 0.5]}),
    (pm.Geometric, 2, {"p": [0.01, 0.7]}),
]


def information(distribution, value, at, **keywords):
    size = len(next(iter(at.values())))
    with pm.Model() as model:
        params = {name: pm.Flat(name, shape=size) for name in at}
        rv = getattr(distribution, "dist", distribution)(**params)
        model.register_rv(rv, "y", observed=np.full(size, value))
    return ig.fisher_information(model, at, **keywords)


def assert_close(actual, expected, tolerance):
    scale = np.sqrt(np.outer(np.diag(expected), np.diag(expected)))
    np.testing.assert_allclose(actual / scale, expected / scale, atol=tolerance)


def multivariate(kind):
    x = np.linspace(-1, 1, 3)[:, None]
    with pm.Model() as model:
        b, s = pm.Flat("b", shape=3), pm.Flat("s")
        p = pm.math.softmax(b * x + s * np.arange(3), axis=-1)
        if kind == "categorical":
            pm.Categorical("y", p, observed=[0, 1, 2])
        elif kind == "multinomial":
            pm.Multinomial("y", n=[2, 3, 4], p=p, observed=np.diag([2, 3, 4]))
        elif kind == "dirichlet":
            pm.Dirichlet("y", pt.exp(b * x + s), observed=np.full((3, 3), 1 / 3))
        else:
            cov = pt.exp(s) * np.eye(3) + pt.outer(b, b)
            pm.MvNormal("y", b * x + s, cov=cov, observed=np.zeros((3, 3)))
    return model, {"b": [0.5, -0.3, 0.9], "s": 0.4}


def scipy_information(logpdf, theta, pieces, atoms=()):
    """Integrate the outer product of differenced scores."""

    def outer(logp):
        score = peers.differences(logp, np.array(theta, float)).ravel()
        return np.exp(logp(theta)) * np.outer(score, score)

    total = sum(outer(atom) for atom in atoms)
    for a, b in itertools.pairwise(pieces):
        total = total + integrate.quad_vec(lambda y: outer(lambda t: logpdf(y, *t)), a, b)[0]
    return total


@pytest.mark.parametrize(
    ("distribution", "value", "at", "logpdf", "pieces", "atoms"),
    [
        (pm.Gumbel, 1.0, {"mu": 1, "beta": 2}, stats.gumbel_r.logpdf, [-9, 1, 70], ()),
        (
            pm.SkewNormal,
            1.0,
            {"alpha": 3, "mu": 1, "sigma": 2},
            stats.skewnorm.logpdf,
            [-5, 1, 20],
            (),
        ),
        (
            pm.VonMises,
            1.0,
            {"kappa": 2, "mu": 3},
            stats.vonmises.logpdf,
            [-np.pi, np.pi],
            (),
        ),
        (
            lambda mu, s: pm.Censored.dist(pm.Normal.dist(mu, s), lower=0, upper=1.5),
            1.0,
            {"mu": 1, "s": 2},
            stats.norm.logpdf,
            [0, 1.5],
            (lambda t: stats.norm.logcdf(0, *t), lambda t: stats.norm.logsf(1.5, *t)),
        ),
        (
            lambda k, s: pm.Censored.dist(pm.Gamma.dist(k, 1 / s), upper=3.0),
            1.0,
            {"k": 1, "s": 1},
            lambda y, k, s: stats.gamma.logpdf(y, k, scale=s),
            [0, 3],
            (lambda t: stats.gamma.logsf(3, t[0], scale=t[1]),),
        ),
        (
            lambda a, b: pm.Truncated.dist(pm.Beta.dist(a, b), upper=0.6),
            0.3,
            {"a": 2, "b": 3},
            lambda y, a, b: stats.beta.logpdf(y, a, b) - stats.beta.logcdf(0.6, a, b),
            [0, 0.6],
            (),
        ),
        (
            lambda w, a, b: pm.NormalMixture.dist(
                pt.stack([w, 1 - w], -1), pt.stack([a, b], -1), [1, 0.01]
            ),
            0.3,
            {"w": 0.999, "a": 0, "b": 500},
            lambda y, w, a, b: special.logsumexp(
                stats.norm.logpdf(y, [a, b], [1, 0.01]), b=[w, 1 - w]
            ),
            [-10, 10, 499.9, 500.1],
            (),
        ),
        (
            lambda psi, mu: pm.HurdleLogNormal.dist(psi, mu, 0.5),
            0.0,
            {"psi": 0.7, "mu": 1},
            lambda y, psi, mu: np.log(psi) + stats.lognorm.logpdf(y, 0.5, scale=np.exp(mu)),
            [0, 100],
            (lambda t: np.log(1 - t[0]),),
        ),
    ],
)
def test_general_path_equals_scipy(distribution, value, at, logpdf, pieces, atoms):
    ours = information(distribution, value, {k: [v] for k, v in at.items()})
    assert ours.mcse.nnz == 0
    expected = scipy_information(logpdf, list(at.values()), pieces, atoms)
    assert_close(ours.matrix.toarray(), expected, 1e-4 if "w" in at else 1e-6)


def test_zero_inflation_far_from_the_bulk():
    ours = information(pm.ZeroInflatedPoisson, 0, {"psi": [0.3], "mu": [5000.0]})
    assert_close(ours.matrix.toarray(), np.diag([1 / 0.21, 0.3 / 5000]), 1e-6)


@pytest.mark.parametrize(
    ("logp", "data", "expected"),
    [
        (lambda y, t: -0.5 * (y - t) ** 2, [0.3, 1.2], 1),  # no constant
        (lambda y, t: pt.log(t) - t * y, [0.3, 1.2], 1 / 1.5**2),  # no support
        (lambda y, t: pt.log(t) + (t - 1) * pt.log(y), [0.3, 0.6], 1 / 1.5**2),  # on (0, 1)
        (lambda y, t: y * pt.log(t) - t - pt.gammaln(y + 1), [0.0, 2.0], 1 / 1.5),  # float counts
    ],
)
def test_handwritten_densities(logp, data, expected):
    with pm.Model() as model:
        pm.CustomDist("y", pm.Flat("t"), logp=logp, observed=data)
    assert ig.fisher_information(model, {"t": 1.5}).matrix[0, 0] == pytest.approx(2 * expected)


def test_a_density_whose_constant_depends_on_the_parameter_is_refused():
    with pm.Model() as model:
        pm.CustomDist("y", pm.Flat("t"), logp=lambda y, t: -t * y**2, observed=[0.3])
    with pytest.raises(ig.NotDefinedError, match="'y' does not sum or integrate to 1"):
        ig.fisher_information(model, {"t": 1.5})


def test_random_that_disagrees_with_logp_is_refused():
    with pm.Model() as model:
        pm.CustomDist(
            "y",
            pm.Flat("mu", shape=2),
            logp=lambda y, mu: pm.logp(pm.Normal.dist(mu), y).sum(-1),
            random=lambda mu, rng, size: rng.normal(mu + 1, size=(*size, 2)),
            signature="(n)->(n)",
            observed=np.zeros((3, 2)),
        )
    with pytest.raises(ig.NotDefinedError, match="do not follow the log density"):
        ig.fisher_information(model, {"mu": 0}, random_seed=0)


def test_only_the_lower_triangle_of_a_covariance_counts():
    with pm.Model() as model:
        cov = np.diag([2.0, 3.0]) + pm.Normal("a") * np.array([[0.0, 5.0], [1.0, 0.0]])
        pm.MvNormal("y", np.zeros(2), cov=cov, observed=[1.0, 2.0])
    change = np.linalg.solve([[2, 1], [1, 3]], [[0, 1], [1, 0]])
    fisher = ig.fisher_information(model, {"a": 1.0})
    assert fisher.matrix[0, 0] == pytest.approx(np.trace(change @ change) / 2)
    converted = ig.from_pymc(pm.MvNormal.dist(np.zeros(2), cov=np.array([[2.0, 0], [1, 3]])))
    np.testing.assert_allclose(converted.parameters["cov"], [[2, 1], [1, 3]])


def with_precision(link, where):
    """Return a model with an MvNormal whose precision has `a` times `link` off its diagonal."""
    with pm.Model() as model:
        tau = np.diag([2.0, 3.0]) + pm.Uniform("a", -1, 1) * np.array(link)
        if where == "mixture":
            parts = [pm.MvNormal.dist(mean, tau=tau) for mean in np.eye(2)]
            pm.Mixture("x", [0.5, 0.5], parts, observed=np.ones((3, 2)))
        elif where == "latent":
            pm.Normal("y", pm.MvNormal("x", np.zeros(2), tau=tau), observed=[1.0, 2.0])
        else:
            pm.MvNormal("x", np.zeros(2), tau=tau, observed=np.ones(where))
    return model


@pytest.mark.parametrize("where", [(2,), (3, 2), "mixture", "latent"], ids=str)
def test_a_precision_that_is_not_symmetric_is_refused(where):
    model = with_precision([[0, 0], [1, 0]], where)
    latents, at = (["x"], {"a": 0.0, "x": [0, 1]}) if where == "latent" else (None, {"a": 0.0})
    for call in (  # at 0 the matrix is symmetric, and its derivative is not
        lambda: ig.fisher_information(model, {"a": 0.0}, latents),
        lambda: ig.bayesian_information(model),
        lambda: ig.hierarchy(model, at),
    ):
        with pytest.raises(ig.NotDefinedError, match=r"\(tau\) of 'x' is not symmetric"):
            call()


def test_a_symmetric_precision():
    information = ig.fisher_information(with_precision([[0, 1], [1, 0]], (2,)), {"a": 0.5})
    change = np.linalg.solve([[2, 0.5], [0.5, 3]], [[0, 1], [1, 0]])
    assert information.matrix[0, 0] == pytest.approx(np.trace(change @ change) / 2)


def test_a_car_with_sparse_weights():
    with pm.Model() as model:
        weights = sparse.csr_matrix([[0, 1, 0], [1, 0, 1], [0, 1, 0.0]])
        pm.CAR("y", np.zeros(3), weights, 0.5, pm.HalfNormal("tau"), observed=[0.1, -0.3, 0.4])
    fisher = ig.fisher_information(model, {"tau": 1.0}, random_seed=1)
    assert fisher.matrix[0, 0] == pytest.approx(3 / 2, rel=0.05)
