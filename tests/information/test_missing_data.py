"""Missing values carry no information, and cost no exactness."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import pymc_ig as ig

pytestmark = pytest.mark.filterwarnings("ignore:Data in y contains missing values")
X = np.array([[1.0, 2, 3], [4, 1, 2]])
GAPPY = np.array([[1, np.nan, 2], [np.nan, 0, 3]])
SCALAR = {
    "censored": lambda mu, x, y: pm.Censored("y", pm.Normal.dist(mu), 0, x + 1, observed=y),
    "truncated": lambda mu, x, y: pm.Truncated("y", pm.Logistic.dist(mu), -1, x + 2, observed=y),
    "mixture": lambda mu, x, y: pm.NormalMixture(
        "y", [0.3, 0.7], pt.stack([mu, -x], -1), 1, observed=y
    ),
    "hurdle": lambda mu, x, y: pm.HurdleGamma("y", 0.6, 2, mu, observed=y),
    "zero-inflated": lambda mu, x, y: pm.ZeroInflatedPoisson("y", 0.6, mu, observed=y),
}


def build(likelihood):
    with pm.Model() as model:
        likelihood(pm.HalfNormal("a"))
    return model


def entry(call, model, **options):
    return call(model, {"a": 0.7}, **options).to_xarray().loc["a", "a"].item()


def curvature(logp, a=0.7, h=1e-4):
    return (2 * logp(a) - logp(a - h) - logp(a + h)) / h**2


@pytest.mark.slow_except("truncated", "mixture", "hurdle")
@pytest.mark.parametrize("family", SCALAR)
def test_gaps_count_as_rows_left_out(family):
    seen = ~np.isnan(GAPPY)
    gappy = build(lambda a: SCALAR[family](a * X, X, GAPPY))
    short = build(lambda a: SCALAR[family](a * X[seen], X[seen], GAPPY[seen]))
    expected = entry(ig.fisher_information, short)
    assert entry(ig.fisher_information, gappy) == pytest.approx(expected, rel=1e-6)


def test_tobit_formula_with_gaps():
    model = build(lambda a: pm.Censored("y", pm.Normal.dist(a * X), None, X + 1, observed=GAPPY))
    x = X[~np.isnan(GAPPY)]
    z = x + 1 - 0.7 * x
    share = stats.norm.cdf(z) - z * stats.norm.pdf(z) + stats.norm.pdf(z) ** 2 / stats.norm.sf(z)
    assert entry(ig.fisher_information, model) == pytest.approx(x**2 @ share, rel=1e-6)


@pytest.mark.parametrize("first_row", [[np.nan] * 3, [1, np.nan, -0.4]])
def test_a_multivariate_t_counts_by_its_marginal(first_row):
    y, scale = np.array([first_row, [0.3, 0.7, 2]]), np.eye(3) + 0.5
    model = build(lambda a: pm.MvStudentT("y", 4, mu=a * np.ones(3), scale=scale, observed=y))
    rows = [(row[seen], scale[seen][:, seen]) for row in y if (seen := ~np.isnan(row)).any()]

    def logp(a):
        return sum(stats.multivariate_t.logpdf(row - a, shape=s, df=4) for row, s in rows)

    assert entry(ig.observed_information, model) == pytest.approx(curvature(logp), rel=1e-5)
    expected = sum((4 + len(s)) / (6 + len(s)) * np.linalg.inv(s).sum() for _, s in rows)
    assert entry(ig.fisher_information, model, random_seed=1) == pytest.approx(expected, rel=0.04)


def walk(y):
    start = pm.Normal.dist()
    return build(lambda a: pm.GaussianRandomWalk("y", 0, a, init_dist=start, observed=y))


def test_a_series_that_is_missing_whole_is_left_out():
    y = np.array([[np.nan] * 3, [0.3, 0.7, 2]])
    expected = curvature(lambda a: stats.norm.logpdf(np.diff(y[1]), 0, a).sum())
    assert entry(ig.observed_information, walk(y)) == pytest.approx(expected, rel=1e-5)


def test_gaps_in_a_series_are_marginalised_on_request():
    model = walk(GAPPY.ravel())
    with pytest.raises(ig.NotDefinedError, match=r"marginalize=\['y_unobserved'\]"):
        entry(ig.fisher_information, model)
    fisher = entry(ig.fisher_information, model, marginalize=["y_unobserved"])
    assert fisher == pytest.approx(3 * 2 / 0.7**2)
