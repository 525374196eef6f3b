"""`given`, `marginal` and `+`, against dense algebra and against models written out whole."""

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose

import pymc_ig as ig

RNG = np.random.default_rng(0)
X = RNG.normal(size=(40, 3)) + 0.5
AT = {"b": [0.1, 0.2, 0.3], "sigma": 0.8}


def regression(x=X, prior=None):
    with pm.Model() as model:
        b, sigma = (
            pm.Normal("b", shape=3),
            prior("sigma") if prior else pm.LogNormal("sigma", 0, 0.3),
        )
        pm.Deterministic("total", b[0] + b[1])
        pm.Normal("y", x @ b, sigma, observed=np.cos(np.arange(len(x))))
    return model


def schur(matrix, kept):
    rest = np.setdiff1d(np.arange(len(matrix)), kept)
    cross = matrix[np.ix_(rest, kept)]
    inverse = np.linalg.pinv(matrix[np.ix_(rest, rest)], rcond=1e-10)
    return matrix[np.ix_(kept, kept)] - cross.T @ inverse @ cross


def variances(information, *names):
    return information.crb(*names).summary()["variance"]


KINDS = {
    "fisher": lambda m: ig.fisher_information(m, AT),
    "observed": lambda m: ig.observed_information(m, {"b": 0.0, "sigma": 0.7}),
    "bayesian": lambda m: ig.bayesian_information(m, random_seed=0, draws=400),
    "hybrid": lambda m: ig.hybrid_information(m, {"b": AT["b"]}, random_seed=0, draws=400),
}


@pytest.mark.parametrize("kind", KINDS)
def test_given_and_marginal_agree_with_dense_algebra(kind):
    whole = KINDS[kind](regression())
    dense = whole.matrix.toarray()
    given, marginal = whole.given("b[1]"), whole.marginal(["sigma", "b[0]", "b[1]"])
    assert given.labels == ["b[0]", "b[2]", "sigma"]
    assert marginal.labels == ["b[0]", "b[1]", "sigma"]
    block = dense[np.ix_([0, 2, 3], [0, 2, 3])]
    assert_allclose(given.matrix.toarray(), block)
    assert_allclose(variances(given), np.insert(np.linalg.inv(block).diagonal(), 1, 0))
    assert_allclose(marginal.matrix.toarray(), schur(dense, [0, 1, 3]), atol=1e-10)
    names = ["b", "sigma", "total"]
    expected = whole.crb(names).summary().drop("b[2]")
    assert_allclose(marginal.crb(names).summary(), expected, rtol=1e-6, atol=1e-6)
    assert_allclose(
        given.mcse.toarray(), whole.mcse.toarray()[np.ix_([0, 2, 3], [0, 2, 3])], atol=1e-9
    )
    one, other = marginal.given("b[1]"), given.marginal(["b[0]", "sigma"])
    assert_allclose(one.matrix.toarray(), other.matrix.toarray(), atol=1e-10)
    assert_allclose(one.mcse.toarray(), other.mcse.toarray(), atol=1e-10)
    assert one.identifiability()
    assert "b[0]" in repr(one)
    with pytest.raises(ig.NotDefinedError, match="marginal"):
        whole.marginal("sigma").crb("total")


def test_the_unconstrained_space_takes_the_users_names():
    whole = ig.fisher_information(regression(), AT, space="unconstrained")
    assert whole.marginal("sigma").labels == ["sigma_log__"]
    assert_allclose(variances(whole.marginal("sigma")), 0.8**2 / 80)


def groups(names, counts=3):
    with pm.Model(coords={"g": list(names)}) as model:
        a, mu = pm.Normal("a", dims="g"), pm.Normal("mu")
        index = np.repeat(np.arange(len(names)), counts)
        pm.Normal("y", mu + a[index], pm.HalfNormal("sigma"), observed=0.0 * index)
    return ig.fisher_information(model, {"a": 0.1, "mu": 0.3, "sigma": 0.7})


def test_what_is_not_identified_stays_so():
    whole = groups("ABC")
    alone = whole.marginal(["mu", "sigma"])
    assert alone.matrix[0, 0] == 0
    assert_allclose(variances(alone), [np.inf, 0.49 / 18])
    assert alone.identifiability().unidentified == ["mu"]
    effects = whole.marginal("a").identifiability()
    assert (effects.rank, effects.unidentified) == (2, ["a[A]", "a[B]", "a[C]"])
    assert "a[A] - a[C]" in effects.findings[0]
    assert_allclose(variances(whole.given("a[A]"))["mu"], 0.49 / 3)
    assert whole.given("mu").identifiability()


def test_an_ill_conditioned_design_keeps_its_digits():
    year = np.arange(1990.0, 2021)
    with pm.Model() as model:
        pm.Normal("y", np.vander(year, 4) @ pm.Flat("b", shape=4), 1, observed=0 * year)
    found = ig.fisher_information(model, {"b": 0}).marginal("b[0]")
    exact = np.linalg.inv(np.vander(year - 2005, 4).T @ np.vander(year - 2005, 4))[0, 0]
    assert_allclose(variances(found), exact, rtol=1e-4)
    assert_allclose(found.matrix[0, 0], 1 / exact, rtol=1e-3)


@pytest.mark.parametrize("kind", ["simplex", "zero-sum"])
def test_any_element_of_a_constrained_variable(kind):
    with pm.Model() as model:
        if kind == "simplex":
            pm.Multinomial("y", 10, pm.Dirichlet("p", np.ones(4)), observed=[1, 2, 3, 4])
            p = np.array([0.1, 0.2, 0.3, 0.4])
            cov = (np.diag(p) - np.outer(p, p)) / 10
        else:
            pm.Normal("y", pm.ZeroSumNormal("p", shape=4), 1, observed=np.zeros(4))
            p, cov = np.array([1, 2, -4, 1]), np.eye(4) - 0.25
    whole = ig.fisher_information(model, {"p": p})
    for i in range(4):
        known = cov.diagonal() - cov[i] ** 2 / cov[i, i]
        assert_allclose(variances(whole.given(f"p[{i}]")), known, atol=1e-12)
        assert whole.marginal(f"p[{i}]").labels == [f"p[{i}]"]
        assert_allclose(whole.marginal(f"p[{i}]").matrix.toarray(), 1 / cov[i, i])
    assert_allclose(variances(whole.marginal([f"p[{i}]" for i in range(4)])), cov.diagonal())
    assert_allclose(variances(whole + whole), cov.diagonal() / 2)


def test_infinite_entries_survive():
    whole = ig.bayesian_information(regression(prior=pm.HalfNormal), random_seed=0, draws=400)
    assert np.isinf(whole.matrix.diagonal()[:3]).all()
    for part in (whole.marginal(["b[0]", "sigma"]), whole.given(["b[1]", "b[2]"])):
        assert np.isinf(part.matrix[0, 0])
        assert not np.isnan(part.matrix.data).any()
        assert np.isfinite(part.mcse.data).all()
        assert_allclose(variances(part)[["b[0]", "sigma"]], variances(whole)[["b[0]", "sigma"]])
        assert part.partial_correlations()[0, 0] == 1


def test_a_prior_without_a_mean_keeps_its_infinite_bound():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("m") + np.log(pm.HalfCauchy("s", 1)), 1, observed=[0.0, 1.0])
    whole = ig.bayesian_information(model, random_seed=0, draws=400)
    assert variances(whole.given("m"))["s"] == variances(whole)["s"] == np.inf
    assert_allclose(variances(whole.marginal("m")), variances(whole)["m"])


def test_experiments_add_up_to_the_whole():
    parts = [ig.fisher_information(regression(x), AT) for x in (X[:2], X[2:15], X[15:])]
    whole, total = ig.fisher_information(regression(), AT), sum(parts)
    assert not parts[0].identifiability()
    assert_allclose(total.matrix.toarray(), whole.matrix.toarray())
    assert_allclose(variances(total, ["b", "total"]), variances(whole, ["b", "total"]))


def test_rows_are_matched_by_label():
    total = (groups("AB", 2) + groups("CB", 5)).given("mu")
    assert total.labels == ["a[A]", "a[B]", "a[C]", "sigma"]
    assert_allclose(variances(total), 0.49 / np.array([2, 7, 5, 28]))


def test_what_was_marginalised_is_each_experiments_own():
    first, second = (
        ig.fisher_information(regression(x), AT).marginal("b[0]") for x in (X[:9], X[9:])
    )
    assert_allclose(1 / variances(first + second), 1 / variances(first) + 1 / variances(second))


def test_hybrid_matrices_add_in_their_fixed_parameters():
    whole = KINDS["hybrid"](regression()).marginal("b")
    twice = (whole + whole).crb().summary()
    assert_allclose(twice[["variance", "mcse"]], whole.crb().summary()[["variance", "mcse"]] / 2)


def test_marginalised_information():
    with pm.Model() as model:
        a = pm.Normal("a", pm.Normal("mu"), pm.HalfNormal("tau"), shape=6)
        pm.Normal("y", a, 1, observed=np.zeros(6))
    whole = ig.fisher_information(model, {"mu": 0, "tau": 2}, marginalize="a")
    assert_allclose(variances((whole + whole).given("tau")), 5 / 12)


def test_sums_that_mean_nothing_are_refused():
    model = regression()
    fisher, bayesian = ig.fisher_information(model, AT), KINDS["bayesian"](model)
    for a, b, words in [
        (fisher, ig.fisher_information(model, AT, space="unconstrained"), "space="),
        (fisher, ig.fisher_information(model, AT | {"sigma": 1}), "different values of sigma"),
        (bayesian, bayesian, "twice"),
        (fisher, bayesian, "average over the prior"),
        (fisher.given("sigma"), fisher, "known in one"),
    ]:
        with pytest.raises(ig.NotDefinedError, match=words):
            a + b
    with pytest.raises(TypeError):
        fisher + 1


def test_bad_names_are_refused():
    fisher = ig.fisher_information(regression(), AT)
    for step, names, words in [
        (fisher.given, "sigm", "Did you mean 'sigma'"),
        (fisher.marginal, "b[7]", "Unknown name"),
        (fisher.marginal, "total", "Deterministic"),
        (fisher.marginal, [], "keeps no"),
        (fisher.given, ["b", "sigma"], "leaves no"),
    ]:
        with pytest.raises(ValueError, match=words):
            step(names)


def test_a_large_dense_marginal_is_refused_and_a_small_one_is_not():
    whole = groups([f"g{i}" for i in range(100_000)], 1)
    with pytest.raises(MemoryError, match="marginal information"):
        whole.marginal("a")
    assert_allclose(variances(whole.given("mu").marginal("a")), 0.49)


def test_the_result_can_be_plotted():
    pytest.importorskip("matplotlib").use("agg")
    collection = ig.plot_information(sum([groups("AB"), groups("BC")]).marginal(["a[C]", "mu"]))
    assert collection.viz["figure"].item().axes
