import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_ig as ig
from tests import datasets
from tests.graph.models import hierarchy, ising


@pytest.mark.parametrize("centred", [True, False])
@pytest.mark.parametrize("radon", [False, True])
def test_one_county(radon, centred):
    county = np.repeat([0, 1], 4)
    if radon:
        county = datasets.radon()[0]
    blanket = ig.markov_blanket("a[0]" if centred else "z[0]", hierarchy(centred, county))
    rows = {f"y[{i}]" for i in range(4)}
    assert blanket.members == {"mu", "tau", "beta", "sigma"} | rows
    assert blanket.children == rows
    assert blanket.parents == ({"mu", "tau"} if centred else set())
    assert blanket.coparents == blanket.members - rows - blanket.parents


def test_variables_sets_and_levels():
    model = hierarchy()
    assert ig.markov_blanket(model["mu"], model).members == {"tau", "a[0]", "a[1]", "a[2]"}
    assert ig.markov_blanket("mu", model).variables == {"tau", "a"}
    assert ig.markov_blanket("mu", model, elements=False).members == {"tau", "a"}
    both = ig.markov_blanket(["a[2]", "y[5]", "tau"], model)
    assert set(both) == {"mu", "a[0]", "a[1]", "beta", "sigma"}
    assert both.children == {"a[0]", "a[1]"}
    assert "beta" in both and len(both) == 5


def test_roles_in_a_series_and_a_field():
    with pm.Model():
        pm.AR(
            "x",
            [0.5, 0.2],
            pm.HalfNormal("s"),
            init_dist=pm.Normal.dist(shape=2),
            observed=np.ones(9),
        )
        blanket = ig.markov_blanket("x[4]")
    assert blanket.parents == {"s", "x[2]", "x[3]"}
    assert blanket.children == {"x[5]", "x[6]"}
    blanket = ig.markov_blanket("z[0,1]", ising())
    assert blanket.neighbours == {"z[0, 0]", "z[0, 2]", "z[1, 1]"}
    assert (blanket.parents, blanket.children) == (set(), {"y[0, 1]"})


def test_labels_follow_coords():
    with pm.Model(coords={"a": ["x, y", "z]"], "b": ["p", "q, r"], "twice": ["k", "k"]}):
        v = pm.Normal("v[1]", dims=("a", "b"))
        pm.Normal("w", v[0], dims="twice")
        assert ig.markov_blanket("v[1][x, y, q, r]").members == {"w[1]"}
        assert ig.markov_blanket("w[0]").members == {"v[1][x, y, p]"}


@pytest.mark.parametrize(
    ("label", "error", "message"),
    [
        ("sigm", ValueError, "Did you mean 'sigma'"),
        ("z[3]", ValueError, r"from 'z\[0\]' to 'z\[2\]'"),
        ("mu[0]", ValueError, "none to index"),
        ("a[1]", ValueError, r"Deterministic.*mu, tau, z\[1\]"),
        ([], ValueError, "empty"),
        (3, TypeError, "Expected a label"),
    ],
)
def test_bad_targets(label, error, message):
    with pytest.raises(error, match=message):
        ig.markov_blanket(label, hierarchy(centred=False))


def test_conditional_density():
    y = np.array([0.5, 1.5, -1.0])
    with pm.Model():
        a = pm.Normal("a", pm.Normal("mu"), pm.HalfNormal("tau"), shape=2)
        pm.Normal("y", a[[0, 0, 1]], 2, observed=y)
        pm.Normal("unrelated")
        blanket, scale = ig.markov_blanket("a[0]"), ig.markov_blanket("tau", elements=False)
    grid = np.linspace(-2, 2, 5)
    expected = stats.norm.logpdf(grid, 0.3, 1.2) + stats.norm.logpdf(y[:2, None], grid, 2).sum(0)
    np.testing.assert_allclose(blanket.logp({"a[0]": grid, "mu": 0.3, "tau": 1.2}), expected)
    assert blanket.logp({"a": [1, np.nan], "mu": 0.3, "tau": 1.2}) == pytest.approx(expected[3])
    expected = stats.halfnorm.logpdf(2) + 2 * stats.norm.logpdf(1, 0, 2)
    assert scale.logp({"tau": 2, "mu": 0, "a": 1}) == pytest.approx(expected)
    assert scale.logp({"tau": -2, "mu": 0, "a": 1}) == -np.inf
    with pytest.raises(ValueError, match="also needs values for tau"):
        blanket.logp({"a": 0, "mu": 0})
    with pytest.raises(ValueError, match="shape"):
        blanket.logp({"a": [0, 1, 2], "mu": 0, "tau": 1})


def test_conditional_density_keeps_an_order():
    with pm.Model():
        pm.Normal("c", [0, 1, 2], transform=pm.distributions.transforms.ordered)
        logp = ig.markov_blanket("c[1]").logp({"c": [0, 1, 2], "c[1]": [-1, 1, 3]})
    np.testing.assert_allclose(logp, [-np.inf, stats.norm.logpdf(0), -np.inf])


def test_conditional_density_outside_a_discrete_range():
    with pm.Model():
        z = pm.Categorical("z", [0.2, 0.8])
        pm.Normal("y", pm.math.constant([0.0, 1.0])[z], observed=0.0)
        logp = ig.markov_blanket("z").logp({"z": [0, 1, 2]})
    np.testing.assert_allclose(logp, [*np.log([0.2, 0.8]) + stats.norm.logpdf([0, 1]), -np.inf])
