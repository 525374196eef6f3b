"""Arguments in the forms that PyMC and ArviZ users pass."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest

import pymc_ig as ig
from tests.invariance.answers import QUIET

AT = {"mu": 0.5, "s": 1.2}


@pytest.fixture(scope="module")
def model():
    with pm.Model(coords={"g": ["A", "B"]}) as model:
        mu, s = pm.Normal("mu", dims="g"), pm.LogNormal("s", 0, 0.3)
        pm.Normal("y", mu, s, observed=np.random.default_rng(0).normal(size=(9, 2)))
    return model


@pytest.fixture(scope="module")
def draws(model):
    return ig.diagnose(ig.fit(model, **QUIET), model)


def perfect(data):
    return {"mu": [0.5, 0.5], "s": 1.2}


AT_A_POINT = {
    "fisher": lambda m, at: ig.fisher_information(m, at).matrix.toarray(),
    "marginal": lambda m, at: ig.fisher_information(m, at, marginalize=m["mu"]).matrix.toarray(),
    "observed": lambda m, at: ig.observed_information(m, at).matrix.toarray(),
    "hierarchy": lambda m, at: ig.hierarchy(m, at).effective_parameters,
    "latents": lambda m, at: ig.latent_marginals(m, at, "mu")["sd"]["mu"],
    "kernel": lambda m, at: ig.FisherKernel(m, at)(),
    "diff": lambda m, at: ig.diff(m, m, at).bounds["a"],
    "start": lambda m, at: ig.find_mle(m, start=at, max_iter=30).log_likelihood,
    "study": lambda m, at: ig.mse_study(m, perfect, at, 3, **QUIET)["mse"]["s"],
    "sweep": lambda m, at: ig.sweep(lambda n: m, {"n": [1]}, at=at, **QUIET)["bound"]["s"],
}


@pytest.mark.slow_except("marginal", "observed", "latents", "sweep")
@pytest.mark.parametrize("call", AT_A_POINT)
def test_forms_of_a_point(call, model, draws):
    mean = draws.posterior.mean(["chain", "draw"])
    mu, s = mean["mu"].values, mean["s"].item()
    forms = [
        {model["mu"]: mu, model["s"]: s},
        {"mu": mu, "s": s, "s_log__": np.log(s)},
        pd.Series({"s": s, "mu[B]": mu[1], "mu[A]": mu[0]}),
        mean,
        mean.to_dataset(),
        draws.posterior,
        draws.posterior.to_dataset(),
        draws.posterior.sel(chain=0),
        az.extract(draws),
    ]
    right = AT_A_POINT[call](model, {"mu": mu, "s": s})
    for at in forms:
        np.testing.assert_allclose(AT_A_POINT[call](model, at), right, rtol=1e-9)


def test_an_estimate_as_the_point(model):
    estimate = ig.find_mle(model)
    information = ig.fisher_information(model, estimate)
    assert information.matrix[0, 0] == pytest.approx(9 / estimate.point["s"] ** 2)


def test_variables_as_keys_of_a_part(model):
    hybrid = ig.hybrid_information(model, {model["s"]: 1}, random_seed=0)
    assert hybrid.matrix[0, 0] == pytest.approx(10)
    assert ig.latent_marginals(model, {model["s"]: 1})["sd"]["mu"][0] == pytest.approx(0.1**0.5)
    with pytest.raises(ValueError, match="'s' twice"):
        ig.fisher_information(model, {**AT, model["s"]: 1})


def test_the_posterior_group_for_the_draws(model, draws):
    table = ig.summary(draws)
    for group in draws.copy().posterior, draws.posterior.to_dataset():
        pd.testing.assert_series_equal(
            ig.summary(ig.diagnose(group, model))["bound"], table["bound"]
        )
    elpd = [ig.compare({"m": (model, x)}, **QUIET)["elpd"].item() for x in (draws, draws.posterior)]
    assert elpd[0] == elpd[1]


def rows(result):
    return {str(label).partition("[")[0] for label in result.index}


WITH_NAMES = {
    "fisher": lambda m, d, v: rows(ig.fisher_information(m, AT).crb(v).summary()),
    "sum": lambda m, d, v: rows(sum([ig.fisher_information(m, AT)] * 2).crb(v).summary()),
    "bayesian": lambda m, d, v: rows(ig.bayesian_information(m, draws=100).crb(v).summary()),
    "bayesian_crb": lambda m, d, v: rows(ig.bayesian_crb(m, v, draws=100, **QUIET).summary()),
    "diagnose": lambda m, d, v: rows(ig.summary(ig.diagnose(d.copy(), m, var_names=v))),
    "summary": lambda m, d, v: rows(ig.summary(d, v)),
    "fit": lambda m, d, v: set(ig.fit(m, var_names=v, **QUIET).posterior.data_vars),
    "diff": lambda m, d, v: rows(ig.diff(m, m, AT, var_names=v).bounds),
    "study": lambda m, d, v: set(
        ig.mse_study(m, perfect, AT, 3, var_names=v, **QUIET)["mse"].data_vars
    ),
    "sweep": lambda m, d, v: set(
        ig.sweep(m, {"s": [1]}, at=AT, var_names=v, **QUIET)["bound"].data_vars
    ),
}


@pytest.mark.slow_except("fisher", "summary", "diagnose", "fit")
@pytest.mark.parametrize("call", WITH_NAMES)
def test_forms_of_var_names(call, model, draws):
    for names in "mu", "~s", ["~s"], model["mu"], [model["mu"]] * 2, np.array(["mu"]), {"mu"}:
        assert WITH_NAMES[call](model, draws, names) == {"mu"}
    with pytest.raises(ValueError, match="Unknown name '~?sd'"):
        WITH_NAMES[call](model, draws, "~sd")
    with pytest.raises(TypeError, match="for var_names"):
        WITH_NAMES[call](model, draws, AT)


def test_one_role_for_all_potentials():
    with pm.Model() as model:
        mu = pm.Normal("mu")
        pm.Normal("y", mu, observed=[0.0, 1])
        extra = pm.Potential("extra", -1.5 * mu**2)
    for roles, right in ("prior", 2), ("likelihood", 5), ({extra: "likelihood"}, 5):
        information = ig.observed_information(model, {"mu": 0}, potentials=roles)
        assert information.matrix[0, 0] == pytest.approx(right)
    for roles in "prior", {extra: "prior"}:
        hierarchy = ig.hierarchy(model, {"mu": 0}, potentials=roles)
        assert hierarchy.effective_parameters == pytest.approx(2 / 6)
        assert ig.compare({"m": model}, potentials=roles, **QUIET)["log_evidence"].notna().all()
    with pytest.raises(TypeError, match="potentials= takes"):
        ig.fisher_information(model, {"mu": 0}, potentials=["extra"])


@pytest.mark.parametrize(("library", "table"), [("polars", "DataFrame"), ("pyarrow", "table")])
def test_tables_that_are_not_pandas(library, table):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("b") * pm.Data("x", np.arange(4.0)), 1, observed=np.ones(4))
    x, y = np.array([1.0, 2, 3]), np.array([0.0, 1, 1])
    make = getattr(pytest.importorskip(library), table)
    scores = ig.FisherKernel(model, {"b": 0.5}).scores(make({"y": y, "id": list("abc"), "x": x}))
    np.testing.assert_allclose(scores.ravel(), x * (y - 0.5 * x), atol=1e-12)
    kernel = ig.FisherKernel(model, {"b": 0.5}, columns={model["x"]: "dose", "y": "effect"})
    np.testing.assert_allclose(kernel.scores(make({"effect": y, "dose": x})), scores)


def test_mistakes_are_named(model, draws, tmp_path):
    with pytest.raises(TypeError, match="model="):
        ig.d_separated("mu", "s", model)
    with pytest.raises(ValueError, match="'Z' in coords"):
        ig.summary(draws, coords={"g": ["Z"]})
    with pytest.raises(TypeError, match=r"\.crb\(\)\.summary\(\)"):
        ig.summary(ig.fisher_information(model, AT))
    with pytest.raises(ValueError, match="graph is empty"):
        ig.factor_graph(pm.Model()).to_svg()
    with pytest.raises(ValueError, match="HTML"):
        ig.report((model, draws), tmp_path / "report.pdf")
    assert not list(tmp_path.iterdir())
