"""The Fisher kernel, against closed forms and numerical derivatives."""

import cloudpickle
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import pymc_ig as ig
from tests.estimation.cases import local_level, mixture
from tests.latent.cases import gaussian_fisher, slopes

RNG = np.random.default_rng(0)
AT = {"mu": [1.0, -2.0], "sd": [0.5, 3.0]}


def independent_columns(n=7):
    with pm.Model() as model:
        mu, sd = pm.Normal("mu", shape=2), pm.HalfNormal("sd", shape=2)
        pm.Normal("y", mu, sd, observed=np.arange(2.0 * n).reshape(n, 2))
    return model


def normal_kernel(X, Y):
    a, b = ((x - AT["mu"]) / AT["sd"] for x in (X, Y))
    return a @ b.T + (a**2 - 1) @ (b**2 - 1).T / 2


@pytest.mark.parametrize("space", ["user", "unconstrained"])
@pytest.mark.parametrize("rows", [1, 3, 7, 20])
def test_any_number_of_new_rows(rows, space):
    kernel = ig.FisherKernel(independent_columns(), at=AT, space=space)
    X, Y = RNG.normal(size=(rows, 2)), RNG.normal(size=(4, 2))
    assert_allclose(kernel(X, Y), normal_kernel(X, Y))
    own = np.arange(14.0).reshape(7, 2)
    assert_allclose(kernel(), normal_kernel(own, own))


def test_a_mixture_with_its_labels_summed_out():
    at = {"w": [0.3, 0.7], "mu": [-1, 1.5], "sd": [0.7, 1.2]}
    theta = [0.3, -1, 1.5, 0.7, 1.2]

    def scores(y):
        def logp(t):
            return np.log(
                t[0] * stats.norm.pdf(y, t[1], t[3]) + (1 - t[0]) * stats.norm.pdf(y, t[2], t[4])
            )

        return slopes(logp, theta).T, np.exp(logp(theta))

    grid, h = np.linspace(-12, 12, 2001, retstep=True)
    s, p = scores(grid)
    F, y = (s.T * p * h) @ s, RNG.normal(size=25)
    s, groups = scores(y)[0], np.array([0, 1, 1, 2, 2])
    metrics = {
        "fisher": F,
        "block": F * (groups[:, None] == groups),
        "diagonal": np.diag(F.diagonal()),
        "identity": np.eye(5),
    }
    kernel = ig.FisherKernel(mixture(np.linspace(-1, 1, 10)), at=at, marginalize="z")
    assert kernel.labels == ["w[0]", "mu[0]", "mu[1]", "sd[0]", "sd[1]"]
    assert_allclose(kernel.scores(y[:, None]), s, atol=1e-7)
    for metric, matrix in metrics.items():
        assert_allclose(
            kernel.set_params(metric=metric)(y), s @ np.linalg.solve(matrix, s.T), atol=1e-4
        )


def ar1(y):
    with pm.Model() as model:
        y = pm.Data("series", y)
        rho, sd = pm.Uniform("rho", -1, 1), pm.HalfNormal("sd")
        x = pm.AR("x", [rho], 1.0, init_dist=pm.Normal.dist(), shape=tuple(y.shape))
        pm.Normal("y", x, sd, observed=y)
    return model


def ar1_cov(theta, n):
    root = np.linalg.inv(np.eye(n) - theta[0] * np.eye(n, k=-1))
    return root @ root.T + theta[1] ** 2 * np.eye(n)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(12,), (3, 12)])
def test_whole_sequences_of_any_length(shape):
    theta, at = [0.6, 0.8], {"rho": 0.6, "sd": 0.8}
    kernel = ig.FisherKernel(ar1(RNG.normal(size=shape)), at=at, marginalize="x")
    F = gaussian_fisher(lambda t: np.zeros(12), lambda t: ar1_cov(t, 12), theta)

    def score(y):
        return slopes(lambda t: stats.multivariate_normal.logpdf(y, cov=ar1_cov(t, len(y))), theta)

    batches = [RNG.normal(size=(5, 12)), RNG.normal(size=(2, 9))]
    batches.append([RNG.normal(size=n) for n in (4, 15)])
    for X in batches:
        s = np.array([score(y) for y in X])
        assert_allclose(kernel(X), s @ np.linalg.solve(F, s.T), rtol=1e-5)


def regression(wrap, hold=lambda y: y):
    with pm.Model() as model:
        x = wrap(np.linspace(-1, 2, 6))
        pm.Poisson("y", pm.math.exp(pm.Normal("b") * x), observed=hold(np.arange(6)))
    return model


def test_covariates_come_with_the_new_rows():
    model = regression(lambda x: pm.Data("x", x))
    kernel = ig.FisherKernel(model, at={"b": 0.5}, columns={"y": 1, "x": 0})
    x, y = RNG.normal(size=9), RNG.poisson(2, size=9)
    for X in np.c_[x, y], {"x": x, "y": y}:
        assert_allclose(kernel.scores(X)[:, 0], x * (y - np.exp(0.5 * x)))
    assert_allclose(model["x"].get_value(), np.linspace(-1, 2, 6))
    named = ig.FisherKernel(model, at={"b": 0.5})
    pm.set_data({"x": np.zeros(6)}, model=model)  # too late to matter
    assert_allclose(named.transform(pd.DataFrame({"y": y, "x": x})), kernel.transform(np.c_[x, y]))
    for rows in y, y[:6]:
        with pytest.raises(ValueError, match="values for 'x'"):
            named.scores(rows)


def test_new_rows_are_not_paired_with_old_constants():
    model = regression(lambda x: x, lambda y: pm.Data("counts", y))
    for X in [1, 2, 3], [1]:
        with pytest.raises(ValueError, match="every covariate in pm.Data"):
            ig.FisherKernel(model, at={"b": 0.5}).scores(X)


def test_groups_are_units():
    with pm.Model() as model:
        group, y = pm.Data("group", [1, 0, 1, 2]), pm.Data("data", [0.1, 0.2, 0.3, 0.4])
        a = pm.Normal("a", pm.Normal("mu"), 1, shape=group.max() + 1)
        pm.Normal("y", a[group], 1, observed=y)
    kernel = ig.FisherKernel(model, at={"mu": 0}, marginalize="a")
    assert_allclose(kernel.scores()[:, 0], [0.4 / 3, 0.1, 0.2])  # Σ y / (n + 1), by first row
    new = {"group": [0, 0, 0, 1, 1], "y": [1, 2, 3, 4, 5]}
    assert_allclose(kernel.scores(new)[:, 0], [6 / 4, 9 / 3])


def test_a_singular_information_gives_the_kernel_of_the_identified_model():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a") + 3 * pm.Normal("b"), 2, observed=np.zeros(4))
    y = RNG.normal(size=5)
    assert_allclose(ig.FisherKernel(model, at={"a": 0, "b": 0})(y), np.outer(y, y) / 4)


def test_refusals():
    model = independent_columns()
    with pytest.raises(TypeError, match="needs at="):
        ig.FisherKernel(model)
    with pytest.raises(ValueError, match="Did you mean 'fisher'"):
        ig.FisherKernel(model, at=AT, metric="fischer")
    kernel = ig.FisherKernel(model, at=AT)
    for X, message in ([[np.nan, 1]], "NaN"), (np.ones((3, 5)), "shape"), ({"z": 1}, "Unknown"):
        with pytest.raises(ValueError, match=message):
            kernel.transform(X)
    with pytest.raises(ValueError, match="zero density to unit 2"):
        ig.FisherKernel(regression(lambda x: x), at={"b": 0}).scores([0, 1, -1, 0, 0, 0])
    with pytest.raises(ValueError, match="fixed size"):
        at = {"noise": 1, "step": 1}
        ig.FisherKernel(local_level(np.arange(5.0)), at=at, marginalize="x").scores(np.ones((2, 7)))


def test_in_scikit_learn():
    pytest.importorskip("sklearn")
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import GridSearchCV
    from sklearn.pipeline import make_pipeline
    from sklearn.svm import SVC

    label = np.arange(120) % 2
    X = AT["mu"] + RNG.normal(size=(120, 2)) * AT["sd"] * (0.2 + 2 * label[:, None])
    kernel = ig.FisherKernel(independent_columns(), at=AT)
    pipeline = make_pipeline(kernel, LogisticRegression())
    search = GridSearchCV(pipeline, {"fisherkernel__metric": ["fisher", "identity"]}, cv=3)
    assert search.fit(X, label).best_score_ > 0.9  # no line separates these classes
    assert SVC(kernel=kernel).fit(X, label).score(X, label) > 0.9
    frame = pipeline.set_output(transform="pandas")[:-1].fit_transform(X)
    assert list(frame) == ["mu[0]", "mu[1]", "sd[0]", "sd[1]"]
    assert_allclose(cloudpickle.loads(cloudpickle.dumps(kernel))(X), normal_kernel(X, X))


def test_features_are_in_the_order_of_the_model():
    x, y = RNG.normal(size=(2, 6))
    with pm.Model() as model:
        sd, a, b = pm.HalfNormal("sd"), pm.Normal("a"), pm.Normal("b")
        pm.Normal("y", b * pm.Data("x", x) + a, sd, observed=y)
    kernel = ig.FisherKernel(model, {"sd": 1, "a": 0, "b": 0})
    assert kernel.labels == kernel.information.labels == ["sd", "a", "b"]
    assert_allclose(kernel.scores({"x": x[:4], "y": y[:4]}), np.c_[y**2 - 1, y, x * y][:4])


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
def test_imputed_values_are_no_features():
    y, cov = np.array([[0.5, 1], [np.nan, -1], [2, 0]]), np.array([[1, 0.5], [0.5, 1]])
    with pm.Model() as model:
        pm.MvNormal("y", pm.Normal("mu", shape=2), cov=cov, observed=y)
    scores = np.nan_to_num(y) @ np.linalg.inv(cov)
    scores[1] = 0, -1
    F = (2 * np.linalg.inv(cov) + np.diag([0, 1])) / 3
    for at in {"mu": 0}, {"mu": 0, "y_unobserved": 3}:
        kernel = ig.FisherKernel(model, at)
        assert_allclose(kernel(), scores @ np.linalg.solve(F, scores.T), atol=1e-12)


def test_sampled_scores_have_standard_errors():
    rng = np.random.default_rng(0)
    own, new = rng.poisson(2, (2, 60, 3))
    with pm.Model() as model:
        z = pm.Normal("z", pm.Normal("mu"), pm.HalfNormal("tau"), shape=(60, 1))
        pm.Poisson("y", pm.math.exp(z), observed=own)
    options = {"at": {"mu": 0.5, "tau": 0.7}, "marginalize": "z", "space": "unconstrained"}
    exact, sampled = (ig.FisherKernel(model, method=m, **options) for m in (None, "sampling"))
    for X in (None, new, np.array([own, new])):
        errors = (sampled.scores(X) - exact.scores(X)) / sampled.scores_mcse(X)
        assert abs(errors).max() < 5 and (errors.size < 10 or 0.8 < errors.std() < 1.3)
        assert not exact.scores_mcse(X).any()
