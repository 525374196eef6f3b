"""`diff`, against the closed forms of linear models."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from arviz_base import from_dict
from numpy.testing import assert_allclose

import pymc_ig as ig
from tests.multilevel.levels import one_level

RNG = np.random.default_rng(0)
X = RNG.normal(size=(30, 2)) @ [[1, 0.8], [0, 0.6]]
Y = X[:, 0] + RNG.normal(size=30)


def regression(both=False, sd=1, y=Y, prior=pm.Normal, family=pm.Normal, sigma=1.0, square=False):
    with pm.Model() as model:
        b = prior("b") if prior is pm.Flat else prior("b", 0, sd)
        mean = (b**2 if square else b) * X[:, 0] + (pm.Normal("c") * X[:, 1] if both else 0)
        family("y", mean, sigma or pm.HalfNormal("sigma"), observed=y)
    return model


def test_a_correlated_predictor_inflates_the_standard_bound():
    found = ig.diff(regression(), regression(both=True), at={"b": 1, "c": 0})
    assert found.variables["change"].to_dict() == {"c": "added"}
    assert found.factors["detail"].to_dict() == {"c": "Normal(0, 1)", "y": "parents added: c"}
    gram = X.T @ X
    exact = [1 / gram[0, 0], np.linalg.inv(gram)[0, 0]]
    assert_allclose(found.bounds.loc["b", ["a", "b"]].astype(float), exact)
    assert_allclose(found.bounds["ratio"], exact[1] / exact[0])
    assert "standard" in found.bound
    assert "Variable c added" in repr(found)


def test_bare_models_get_the_bayesian_bound():
    found = ig.diff(regression(both=True), regression(), random_seed=0)
    gram = X.T @ X + np.eye(2)
    assert "Bayesian" in found.bound
    assert found.variables["change"].to_dict() == {"c": "removed"}
    assert_allclose(found.bounds["ratio"], 1 / gram[0, 0] / np.linalg.inv(gram)[0, 0], rtol=0.1)


def test_a_model_does_not_differ_from_its_copy():
    found = ig.diff(regression(sigma=None), regression(sd=1.0, sigma=None), random_seed=0)
    assert found.variables.empty
    assert found.factors.empty
    assert_allclose(found.bounds["ratio"], 1)
    assert (found.bounds["mcse_ratio"] > 0).all()


@pytest.mark.parametrize(
    ("change", "name", "words"),
    [
        ({"sd": 5}, "b", "other constants: Normal(0, 1) → Normal(0, 5)"),
        ({"prior": pm.Laplace}, "b", "distribution Normal → Laplace"),
        ({"y": Y + 1}, "y", "other data"),
        ({"square": True}, "y", "another formula"),
        ({"sigma": 2.0}, "y", "other constants: Normal(…, 1) → Normal(…, 2)"),
    ],
)
def test_each_kind_of_change_is_named(change, name, words):
    found = ig.diff(regression(), regression(**change), at={"b": 1})
    assert found.factors["detail"].to_dict() == {name: words}


def test_flat_priors_fall_back_on_the_maximum_likelihood_estimate():
    a, b = regression(prior=pm.Flat, sigma=None), regression(True, prior=pm.Flat, sigma=None)
    found = ig.diff(a, b)
    variance = np.linalg.lstsq(X[:, :1], Y)[1][0] / 30
    assert "maximum likelihood" in found.bound
    assert_allclose(found.bounds.loc["b", "b"], variance * np.linalg.inv(X.T @ X)[0, 0], rtol=1e-4)
    refused = ig.diff(a, b, bound="bayesian").bounds
    assert refused["ratio"].isna().all()
    assert refused["reason"].str.contains("'b'").all()


def test_shared_parameters_take_the_first_fit():
    def fit(**means):
        return from_dict({"posterior": {k: np.full((2, 50), x) for k, x in means.items()}})

    a, b = regression(sigma=None), regression(True, sigma=None)
    found = ig.diff((a, fit(b=1.0, sigma=2.0)), (b, fit(b=0.0, c=1.0, sigma=0.5)))
    assert_allclose(found.bounds.loc["sigma", ["a", "b"]].astype(float), 4 / 60)
    either = ig.diff(a, b, at=fit(b=0.0, c=1.0, sigma=0.5))
    assert_allclose(either.bounds.loc["sigma", "a"], 0.25 / 60)
    with pytest.raises(ValueError, match="no value for 'c' of model b"):
        ig.diff((a, fit(b=1.0, sigma=2.0)), b)


def groups(names, n):
    with pm.Model(coords={"g": list(names)}) as model:
        a = pm.Normal("a", pm.Normal("mu"), pm.HalfNormal("tau"), dims="g")
        pm.Poisson("y", np.exp(a), observed=np.ones((n, len(names))))
    return model


def test_groups_are_matched_by_label():
    values = pd.Series(np.log([1, 2, 3, 4]), list("ABCD"))
    found = ig.diff(groups("ABC", 2), groups("DCB", 4), at={"a": values, "mu": 0, "tau": 1})
    assert list(found.bounds.index) == ["mu", "tau", "a[B]", "a[C]"]
    assert_allclose(found.bounds["b"][2:], [1 / 8, 1 / 12])
    assert "elements added: a[D]; elements removed: a[A]" in found.variables.loc["a", "detail"]
    assert np.isnan(found.bounds.loc["tau", "ratio"])
    assert "tau reaches the data only through a" in found.bounds.loc["tau", "reason"]


def test_latents_are_marginalised_where_they_exist():
    with pm.Model() as pooled:
        pm.Normal("y", pm.Normal("mu"), 1, observed=np.zeros((4, 5)))
    with pm.Model() as partial:
        a = pm.Normal("a", pm.Normal("mu"), pm.HalfNormal("tau"), shape=5)
        pm.Normal("y", a, 1, observed=np.zeros((4, 5)))
    found = ig.diff(pooled, partial, at={"mu": 0, "tau": 2}, marginalize="a")
    assert_allclose(found.bounds["ratio"], 1 + 4 * 2**2)
    with pytest.raises(ValueError, match="marginalize="):
        ig.diff(pooled, partial, marginalize="b")


def test_names_stay_text():
    with pm.Model() as other:
        pm.Normal("y", pm.Normal("<script>"), observed=Y)
    found = ig.diff(regression(), other)
    assert found.bounds.empty
    assert "<script>" not in found._repr_html_()


@pytest.mark.slow
def test_centring_a_level_moves_little():
    """Left in the models, the two forms give tau bounds that differ by half."""
    twins = [one_level(form)[0] for form in ("centred", "named")]
    found = ig.diff(*twins, random_seed=0)
    assert list(found.bounds.index) == ["mu", "tau", "b", "sigma"]
    assert_allclose(found.bounds["ratio"], 1, rtol=0.2)
    assert "integrated out" in found.notes[0]
    assert len(ig.diff(*twins, var_names="a", draws=400, random_seed=0).bounds) == 8
