"""The table: LOO against ArviZ, the criteria against dense calculations, and its inputs."""

import json
from functools import cache

import arviz_stats as azs
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import pymc_ig as ig
from tests import datasets
from tests.comparison import cases
from tests.comparison.cases import fit, row, table, tree

pytestmark = pytest.mark.filterwarnings("ignore::pymc_ig.PoorFitWarning")
X, Y = cases.regression_data()


def location(*observed, dist=pm.Normal, names="yz"):
    with pm.Model() as model:
        mu = pm.HalfNormal("mu", 10)
        for name, y in zip(names, observed, strict=False):
            dist(name, mu, observed=y)
    return model


def with_log_likelihood(idata, mean, sd):
    log_lik = xr.DataArray(stats.norm(mean, sd).logpdf(Y), dims=["chain", "draw", "row"])
    return xr.DataTree.from_dict(idata.to_dict() | {"/log_likelihood": xr.Dataset({"y": log_lik})})


@cache
def mixed():
    with pm.Model() as flat:
        pm.Normal("y", pm.Flat("m"), 2, observed=Y)
    with pm.Model() as joint:
        pm.MvNormal("y", pm.Normal("m") * np.ones(60), np.eye(60) * 4, observed=Y)
    return table({"<b>$x$</b>": cases.regression()[0], "flat": flat, "joint": joint})


def test_loo_is_arvizs_and_the_draws_are_left_alone():
    rng = np.random.default_rng(0)
    draws = cases.regression_draws(rng)
    m = rng.normal(Y.sum() / 64, 0.25, (2, 1000))
    with pm.Model() as small:
        pm.Normal("y", pm.Normal("m"), 2, observed=Y)
    a, b = tree(chain=True, **draws), tree(chain=True, m=m)
    before = a.copy(deep=True)
    ours = table({"small": (small, b), "large": (cases.regression()[0], a)})
    a_, b_ = (
        with_log_likelihood(a, draws["b"] @ X.T, draws["v"][..., None] ** 0.5),
        with_log_likelihood(b, m[..., None], 2),
    )
    theirs = azs.compare({"small": b_, "large": a_}, round_to="none")
    pd.testing.assert_frame_equal(ours[list(theirs)], theirs, check_dtype=False, atol=1e-4)
    xr.testing.assert_identical(a, before)


def test_loo_of_a_fit_is_corrected_by_its_density():
    model = cases.regression()[0]
    idata = fit(model, family="mean_field")
    b, v = (idata["posterior"][name].to_numpy() for name in "bv")
    theirs = azs.loo_approximate_posterior(
        with_log_likelihood(idata, b @ X.T, v[..., None] ** 0.5),
        *(idata["sample_stats"][name] for name in ("log_p", "log_q")),
    )
    cells, _ = row((model, idata))
    assert [cells.elpd, cells.se, cells.p] == pytest.approx([theirs.elpd, theirs.se, theirs.p])


def test_an_influential_observation_is_named_as_such():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("m", 0, 10, shape=5), observed=np.arange(5.0))
    cells, _ = row(model)
    assert "k̂" in cells.diag_elpd and "elpd is unreliable" in cells.notes


def test_nearly_equal_weights_raise_no_alarm():
    floor, _, y = cases.grouped_data()
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a") + pm.Normal("b") * floor, pm.HalfNormal("s"), observed=y)
    assert all(row(model, draws=1000, random_seed=i)[0].diag_elpd == "" for i in range(3))


def test_the_criteria_of_a_regression():
    with pm.Model() as model:
        pm.Normal("y", X @ pm.Normal("b", 0, 0.2, shape=3), pm.HalfFlat("s"), observed=Y)
    r = Y - X @ np.linalg.lstsq(X, Y)[0]
    v, hat = r.var() + r.mean() ** 2, np.diag(X @ np.linalg.pinv(X))
    deviance = -2 * stats.norm(0, v**0.5).logpdf(r).sum()
    trace = hat @ r**2 / v + ((r**2 / v - 1) ** 2).sum() / 120
    idata = fit(model)
    cells, reasons = row((model, idata))
    assert cells.bic == pytest.approx(deviance + 4 * np.log(60))
    assert (cells.tic, cells.p_tic) == pytest.approx((deviance + 2 * trace, trace), rel=1e-4)
    fisher = X.T @ X / float(idata["posterior"]["s"].mean()) ** 2
    ridge = np.trace(np.linalg.solve(fisher + 25 * np.eye(3), fisher))
    assert cells.p_eff == pytest.approx(1 + ridge, rel=1e-4)
    assert "'s' has a flat prior" in reasons["log_evidence"]


@pytest.mark.slow_except("True")
@pytest.mark.parametrize("centred", [True, False])
def test_a_hierarchy_needs_its_latents_marginalised(centred):
    sm, name = pytest.importorskip("statsmodels.api"), "a" if centred else "z"
    floor, county, y = data = cases.grouped_data(300, 30)
    model, truth = cases.radon(centred, data)
    idata = fit(model)
    found = table({"as is": (model, idata), "summed": (model, idata)}, marginalize={"summed": name})
    assert f"marginalize=['{name}']" in found.attrs["reasons"]["as is"]["bic"]
    assert found.loc["as is", "p_eff"] > 10 > 4 > found.loc["summed", "p_eff"] > 3.5
    cells, peer = found.loc["summed"], sm.MixedLM(y, sm.add_constant(floor), county).fit(reml=False)
    assert cells.bic == pytest.approx(-2 * peer.llf + 4 * np.log(300), abs=1e-3)
    assert cells.laplace_evidence == pytest.approx(truth, abs=0.1)
    assert 2 < cells.p_tic < 6


def test_missing_covariates_are_not_parameters():
    x, seen = X[:, 0], np.arange(60) >= 10
    with pm.Model() as model:
        imputed = pm.Normal("x", observed=np.where(seen, x, np.nan))
        pm.Normal("y", pm.Normal("b") * imputed, observed=Y)
    b = np.linspace(-3, 3, 6001)[:, None]
    log_lik = stats.norm(b * x * seen, np.sqrt(1 + b**2 * ~seen)).logpdf(Y).sum(axis=1).max()
    log_lik += stats.norm.logpdf(x[seen]).sum()
    cells, _ = row(model, criteria="bic")
    assert (cells.n_parameters, cells.marginalized) == (1, "x_unobserved")
    assert cells.bic == pytest.approx(-2 * log_lik + np.log(110), abs=1e-3)


def test_takeuchi_takes_the_observed_curvature():
    sm, y = pytest.importorskip("statsmodels.api"), X[:, 0] ** 3 > Y
    with pm.Model() as model:
        pm.Bernoulli("y", pm.math.invprobit(X[:, :2] @ pm.Normal("b", shape=2)), observed=y)
    peer = sm.Probit(y, X[:, :2]).fit(disp=0)
    scores = peer.model.score_obs(peer.params)
    trace = np.trace(peer.cov_params() @ scores.T @ scores)
    assert row(model, criteria="tic")[0].p_tic == pytest.approx(trace, rel=1e-3)


@pytest.mark.slow
def test_a_funnel_has_no_laplace_evidence_and_a_boundary_no_takeuchi():
    model, _ = cases.schools(True)
    assert "funnel" in row(model)[1]["laplace_evidence"]
    cells, reasons = row(model, marginalize="a")
    assert "boundary for tau" in reasons["tic"] and "boundary" in cells.notes


def test_takeuchi_needs_several_observations_of_each_parameter():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a", shape=2)[(np.arange(60) > 0) * 1], observed=Y)
    assert "bear on a[0]" in row(model)[1]["tic"]


def test_separation_has_no_bic():
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=pm.Normal("b") * X[:, 0], observed=X[:, 0] > 0)
    assert "infinity for b" in row(model)[1]["bic"]


def test_sleepstudy_has_its_published_bic():
    subject, days, y = datasets.sleepstudy()
    with pm.Model() as model:
        root, *_ = pm.LKJCholeskyCov("L", n=2, eta=2, sd_dist=pm.HalfNormal.dist(30))
        ab = pm.MvNormal("ab", pm.Normal("b", [250, 0], 50), chol=root, shape=(18, 2))
        ab = ab[subject]
        pm.Normal("y", ab[:, 0] + ab[:, 1] * days, pm.HalfNormal("s", 50), observed=y)
    cells, _ = row(model, marginalize="ab")
    assert cells.bic == pytest.approx(2 * 875.96967 + 6 * np.log(180), abs=1e-3)


def test_every_empty_cell_has_a_reason():
    found = mixed()
    for name, cells in found.select_dtypes("number").iterrows():
        assert set(cells.index[cells.isna()]) == set(found.attrs["reasons"][name])
    assert found.index[-1] == "joint" and "single term" in found.loc["joint", "notes"]
    assert list(json.loads(json.dumps(found.attrs))["columns"]) == list(found)


def test_some_criteria_alone():
    (model, truth), small = cases.regression(), location(Y)
    found = table({"small": small, "large": model}, criteria=["log_evidence", "bic"])
    assert list(found.index) == ["large", "small"] and list(found.attrs["columns"]) == list(found)
    assert found.loc["large", "log_evidence"] == pytest.approx(truth, abs=0.01)
    assert "bic" in found and not {"elpd", "tic", "elbo", "p_eff"} & set(found)
    assert len(ig.plot_compare(found, backend="matplotlib").get_viz("estimate")) == 3


def test_the_same_seed_gives_the_same_table():
    model = cases.schools(False)[0]
    pd.testing.assert_frame_equal(table({"m": model}), table({"m": model}))


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (Y + 1e-3, "values differ"),
        (np.exp(Y), "transformed outcome"),
        (Y[1:], "60 and 59"),
    ],
)
def test_different_data_are_refused(other, cause):
    with pytest.raises(ig.NotDefinedError, match=f"different data.*{cause}"):
        table({"a": location(Y), "b": location(other)})


def test_the_same_data_are_accepted_however_they_are_held():
    found = table(
        {
            "one": location(Y),
            "renamed": location(Y.astype("float32"), names="w"),
            "swapped": location(Y[20:], Y[:20]),
            "split": location(Y[::2], Y[1::2]),
        }
    )
    assert np.ptp(found["log_evidence"]) < 0.03 and found["dse"].max() < 0.3


def logistic(x, y):
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=pm.Normal("b", shape=x.shape[1]) @ x.T, observed=y)
    return model


def with_draws(x, y, rows=slice(None)):
    return logistic(x[rows], y[rows]), fit(logistic(x, y)).drop_nodes("observed_data")


def test_whole_rows_in_another_order_give_the_same_table():
    y, order = np.median(Y) < Y, np.random.default_rng(0).permutation(60)
    plain, moved = (
        table({"a": with_draws(X[:, :1], y), "b": with_draws(X, y, rows)})
        for rows in (slice(None), order)
    )
    figures = ["elpd", "dse", "weight", "log_evidence", "bic"]
    pd.testing.assert_frame_equal(plain[figures], moved[figures], atol=1e-4)
    assert table({"a": location(Y), "b": location(Y[order])})["dse"].max() < 0.3


@pytest.mark.parametrize("columns", [slice(None), slice(1, None)])
def test_other_outcomes_with_the_same_counts_are_refused(columns):
    y = np.median(Y) < Y
    with pytest.raises(ig.NotDefinedError, match=r"different data.*another order"):
        table({"a": logistic(X[:, :1], y), "b": logistic(X[:, columns], y[::-1])})


def test_ties_hide_which_row_is_which_only_if_both_models_tell_them_apart():
    y = np.round(3 * Y)

    def slope(x, y):
        with pm.Model() as model:
            pm.Normal("y", pm.Normal("b") * x, 2, observed=y)
        return model

    found = table({"a": slope(X[:, 0], y), "b": slope(X[::-1, 1], y[::-1])})
    assert found["elpd"].notna().all() and found["weight"].isna().all()
    assert np.isnan(found["dse"].iloc[1])
    assert table({"a": location(y), "b": slope(X[::-1, 1], y[::-1])})["dse"].notna().all()


@pytest.mark.slow
def test_a_point_mass_does_not_compare_with_a_density():
    y = np.maximum(Y, 0)

    with pm.Model() as hurdle:
        pm.HurdleGamma("y", psi=pm.Beta("p", 1, 1), alpha=2, beta=1, observed=y)
    with pm.Model() as tobit:
        pm.Censored("y", pm.Normal.dist(pm.Normal("mu")), 0, None, observed=y)
    assert table({"hurdle": hurdle, "tobit": tobit})["log_evidence"].notna().all()
    for model in (hurdle, tobit):
        with pytest.raises(ig.NotDefinedError, match=f"{(y == 0).sum()} of the values a prob"):
            table({"lumpy": model, "normal": location(y)})


def test_a_stored_log_likelihood_that_is_not_the_models_is_named():
    draws, model = cases.regression_draws(np.random.default_rng(0)), cases.regression()[0]
    for scale in (1, 2):
        sd = scale * draws["v"][..., None] ** 0.5
        idata = with_log_likelihood(tree(chain=True, **draws), draws["b"] @ X.T, sd)
        assert ("az.loo will differ" in row((model, idata))[0].notes) == (scale == 2)


def test_a_density_stands_for_a_probability_only_where_it_is_wide():
    y = np.array([3, 5, 4, 4, 6])
    found = table({"normal": location(y), "poisson": location(y, dist=pm.Poisson)})
    assert "taken as that number's probability" in found.loc["normal", "notes"]
    with pm.Model() as narrow:
        pm.Normal("y", 4, pm.HalfNormal("s", 0.2), observed=y)
    with pytest.raises(ig.NotDefinedError, match="a density and 'poisson' a probability"):
        table({"narrow": narrow, "poisson": location(y, dist=pm.Poisson)})


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"marginalize": "nu"}, "Did you mean 'mu'"),
        ({"marginalize": {"n": "mu"}}, "Unknown name 'n'"),
        ({"potentials": {"t": "prior"}}, "Unknown name 't'"),
        ({"criteria": "aic"}, "Unknown name 'aic'"),
        ({"draws": 3}, "at least 100"),
    ],
)
def test_bad_arguments(kwargs, message):
    with pytest.raises(ValueError, match=message):
        table({"m": location(Y)}, **kwargs)


def test_draws_need_their_model():
    with pytest.raises(TypeError, match="needs its model"):
        table({"m": tree(mu=np.ones((1, 200)))})
    with pytest.raises(TypeError, match="Expected a dict"):
        table({})


@pytest.mark.parametrize("backend", ["matplotlib", "plotly", "bokeh"])
def test_plots(backend):
    pytest.importorskip(backend)
    arviz_plots, found = pytest.importorskip("arviz_plots"), mixed()
    assert isinstance(arviz_plots.plot_compare(found, backend=backend), arviz_plots.PlotCollection)
    collection = ig.plot_compare(found, backend=backend)
    assert len(collection.get_viz("missing")) == 2  # joint's LOO, and flat's evidence
    if backend == "matplotlib":
        collection.get_viz("figure").canvas.draw()
        x = collection.get_viz("estimate")[0].get_offsets()[:, 0]
        np.testing.assert_allclose(x, found["elpd_diff"][:2], atol=1e-9)


@pytest.mark.parametrize("column", ["bic", "log_evidence"])
def test_criterion_of_one_model_is_not_drawn_as_the_best(column):
    models = {"small": location(Y), "large": cases.regression()[0]}
    both = table(models, criteria=["log_evidence", "bic"])
    one = both.assign(**{column: [np.nan, both[column].iloc[1]]})
    drawn = [ig.plot_compare(t, backend="matplotlib").get_viz("estimate") for t in (both, one)]
    assert len(drawn[1]) == len(drawn[0]) - 1
    assert all(len(marks.get_offsets()) == 2 for marks in drawn[1])
