"""Arrays that are not finite, that are edited in place, or that are empty."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.sparse
import pytensor.tensor as pt
import pytest
from scipy import sparse, stats

import pymc_ig as ig
from tests.invariance.answers import QUIET

X = np.linspace(-1, 1, 12)
GROUP = np.arange(12) % 4
AT = {"b": 0.5, "z": 0}


def spoilt(value):
    return np.where(np.arange(len(X)) == 3, value, X)


def line(x=X, wrap=np.asarray):
    with pm.Model() as model:
        mean = pm.Normal("b") * wrap(x) + pm.Normal("z", shape=4)[GROUP]
        pm.Normal("y", mean, observed=np.cos(np.arange(12)))
    return model


CALLS = {
    "fisher": lambda m: ig.fisher_information(m, AT),
    "marginal": lambda m: ig.fisher_information(m, AT, marginalize="z"),
    "observed": lambda m: ig.observed_information(m, AT),
    "bayesian_crb": lambda m: ig.bayesian_crb(m, **QUIET),
    "bayesian": lambda m: ig.bayesian_information(m).matrix,
    "hybrid": lambda m: ig.hybrid_information(m, {"b": 0}).matrix,
    "hierarchy": lambda m: ig.hierarchy(m, AT),
    "latents": lambda m: ig.latent_marginals(m, {"b": 0}),
    "mle": lambda m: ig.find_mle(m),
    "em": lambda m: ig.em(m, "z"),
    "fit": lambda m: ig.fit(m, **QUIET),
    "diagnose": lambda m: ig.diagnose(ig.fit(line(), **QUIET), m),
    "compare": lambda m: ig.compare({"m": m}, **QUIET),
    "diff": lambda m: ig.diff(m, line(), **QUIET),
    "study": lambda m: ig.mse_study(m, lambda data: {"b": 0}, None, 3, **QUIET),
    "sweep": lambda m: ig.sweep(lambda n: m, {"n": [1]}, **QUIET),
    "sample_size": lambda m: ig.sample_size(lambda n: m, sd={"b": 0.1}, **QUIET),
    "kernel": lambda m: ig.FisherKernel(m, AT)(),
    "jeffreys": lambda m: ig.jeffreys_prior("b", model=m),
    "graph": lambda m: ig.factor_graph(m, elements=True),
}


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (np.inf, "inf")])
def test_a_bad_covariate_is_named(call, value, word):
    with pytest.raises(ValueError, match=rf"'y' depends on .*{word}.* at \[3\]"):
        CALLS[call](line(spoilt(value)))


def with_covariate(form, x):
    with pm.Model() as model:
        b = pm.HalfNormal("b") if form == "positive" else pm.Normal("b")
        match form:
            case "logistic":
                pm.Bernoulli("y", logit_p=b * x, observed=np.ones(12))
            case "offset":
                pm.Poisson("y", pt.exp(b + x), observed=np.ones(12))
            case "positive":
                pm.Normal("y", b * x, observed=X)
            case "matrix":
                pm.Normal("y", np.c_[X, x] @ pt.stack([b, b**2]), observed=X)
            case "sparse":
                design = pytensor.sparse.as_sparse_variable(sparse.csr_matrix(x[:, None]))
                pm.Normal(
                    "y", pytensor.sparse.structured_dot(design, b[None, None]), observed=X[:, None]
                )
            case "scale":
                pm.Normal("y", b, 1 + x**2, observed=X)
            case "potential":
                pm.Potential("y", -((b * x - 1) ** 2).sum())
            case "custom":
                pm.CustomDist("y", b, logp=lambda y, b: -((y - b * x) ** 2), observed=X)
            case "mixture":
                pm.Normal("y", b * x + pm.Bernoulli("k", 0.5, shape=12), observed=X)
            case "inside a scan":
                steps = pytensor.scan(
                    lambda s, b: s / 2 + b * x, None, pt.zeros(12), b, 2, return_updates=False
                )
                pm.Normal("y", steps[-1], observed=X)
            case "scan":
                states = pytensor.scan(
                    lambda u, s, b: b * s + u,
                    pt.as_tensor(x),
                    pt.zeros(()),
                    b,
                    return_updates=False,
                )
                pm.Normal("y", states, observed=X)
    return model


FORMS = [
    "logistic",
    "offset",
    "positive",
    "matrix",
    "sparse",
    "scale",
    "potential",
    "custom",
    "mixture",
    "scan",
    "inside a scan",
]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (np.inf, "inf"), (-np.inf, "inf")])
def test_wherever_the_covariate_is(form, value, word):
    model = with_covariate(form, spoilt(value))
    with pytest.raises(ValueError, match=rf"'y' depends on .*{word}"):
        ig.fit(model, **QUIET)


def test_data_are_named_and_can_be_mended():
    model = line(wrap=lambda x: pm.Data("x", x))
    before = ig.fisher_information(model, AT).matrix[0, 0]
    model["x"].set_value(spoilt(np.nan))
    with pytest.raises(ValueError, match="the data 'x', with NaN"):
        ig.fisher_information(model, AT)
    pm.set_data({"x": X}, model)
    assert ig.fisher_information(model, AT).matrix[0, 0] == before == pytest.approx(X @ X)


def test_a_prior_scale_that_is_nan():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("b", 0, spoilt(np.nan).std()), observed=X)
    with pytest.raises(ValueError, match="'b' depends on a constant, which is NaN"):
        ig.bayesian_crb(model, **QUIET)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("form", ["switch", "index", "imputed"])
def test_values_that_a_mask_removes(form, value):
    x, ok = pt.as_tensor(spoilt(value)), np.isfinite(spoilt(value))
    with pm.Model() as model:
        b = pm.Normal("b")
        if form == "index":
            pm.Normal("y", (b * x)[ok], observed=X[ok])
        else:
            mean = pt.switch(ok, b * x, 0) if form == "switch" else b * pt.switch(ok, x, 0)
            pm.Normal("y", mean, observed=X)
    for information in ig.fisher_information, ig.observed_information:
        assert information(model, {"b": 0.5}).matrix[0, 0] == pytest.approx(X[ok] @ X[ok])


@pytest.mark.slow_except("bayesian", "fisher", "fit", "graph", "study")
@pytest.mark.parametrize("call", sorted(CALLS.keys() - {"jeffreys"}))
def test_limits_copied_from_the_censored_rows(call):
    """What imagines other data sets refuses, and what takes the data as they are does not."""
    with pm.Model() as model:
        plain = pm.Normal.dist(pm.Normal("b") * X + pm.Normal("z", shape=4)[GROUP])
        y = np.cos(np.arange(12))
        pm.Censored("y", plain, None, np.where(y > 0.5, 0.5, np.inf), observed=np.minimum(y, 0.5))
    if call == "diagnose":
        table = ig.summary(ig.diagnose(ig.fit(model, **QUIET), model), reasons=True)
        assert table["reason"].str.contains("censoring limits").all()
    elif call in ("observed", "latents", "mle", "em", "fit", "compare", "diff", "graph"):
        assert CALLS[call](model) is not None
    else:
        with pytest.raises(ig.NotDefinedError, match="censoring limits"):
            CALLS[call](model)


def handwritten_counts(power, scale):
    with pm.Model() as model:
        rate = pt.exp(pm.Normal("b") * X + pm.Normal("z", 0, 0.5, shape=4)[GROUP])
        pm.CustomDist(
            "y",
            rate,
            logp=lambda y, rate: power * pm.logp(pm.Poisson.dist(rate), y),
            random=lambda rate, rng=None, size=None: rng.poisson(scale * rate, size),
            observed=GROUP,
            dtype="int64",
        )
    return model


@pytest.mark.slow_except("*-marginal")
@pytest.mark.parametrize("call", ["marginal", "hybrid", "bayesian"])
@pytest.mark.parametrize(("power", "scale"), [(3, 1), (1, 2)], ids=["tempered", "other draws"])
def test_draws_that_do_not_follow_a_handwritten_density(call, power, scale):
    with pytest.raises(ig.NotDefinedError, match="Draws of 'y' do not"):
        CALLS[call](handwritten_counts(power, scale))


@pytest.mark.slow
def test_draws_that_follow_a_handwritten_density():
    with pm.Model() as model:
        rate = pt.exp(pm.Normal("b") * X + pm.Normal("z", 0, 0.5, shape=4)[GROUP])
        pm.Poisson("y", rate, observed=GROUP)
    own, right = (
        ig.fisher_information(m, AT, marginalize="z", draws=1000, random_seed=0).matrix[0, 0]
        for m in (handwritten_counts(1, 1), model)
    )
    assert own == pytest.approx(right, rel=0.15)


@pytest.mark.parametrize("kind", [pm.Censored, pm.Truncated])
def test_infinite_limits(kind):
    def information(far):
        with pm.Model() as model:
            upper = pm.Data("upper", np.where(GROUP == 0, far, 2.0))
            kind("y", pm.Normal.dist(pm.Normal("b")), lower=None, upper=upper, observed=X)
        return ig.fisher_information(model, {"b": 0.5}, random_seed=0).matrix[0, 0]

    assert information(np.inf) == pytest.approx(information(30.0), rel=1e-4)


def test_no_exposure_and_choices_that_are_not_on_offer():
    with pm.Model() as model:
        b = pm.Normal("b")
        pm.Poisson("n", pt.exp(b + np.array([-np.inf, 0, 0])), observed=[0, 1, 2])
        logits = b * np.arange(3) + np.array([0, 0, -np.inf])
        pm.Categorical("choice", logit_p=logits, observed=[0, 1])
    assert ig.fisher_information(model, {"b": 0}).matrix[0, 0] == pytest.approx(2 + 2 / 4)


def test_open_intervals():
    low, high = np.array([-np.inf, 0, 1]), np.array([0, 1, np.inf])
    with pm.Model() as model:
        b = pm.Flat("b")
        pm.Potential("y", pt.log(pm.math.invprobit(high - b) - pm.math.invprobit(low - b)))
    estimate = ig.find_mle(model, potentials="likelihood")
    assert estimate.point["b"] == pytest.approx(0.5, abs=1e-4)
    masses = stats.norm.cdf(high - 0.5) - stats.norm.cdf(low - 0.5)
    assert estimate.log_likelihood == pytest.approx(np.log(masses).sum())


@pytest.mark.parametrize("form", ["positive", "custom", "potential"])
def test_an_array_edited_in_place(form):
    x, factor = X.copy(), 1 if form == "positive" else 2
    model = with_covariate(form, x)
    for _ in range(2):
        information = ig.observed_information(model, {"b": 0.5}, potentials="likelihood")
        assert information.matrix[0, 0] == pytest.approx(factor * x @ x)
        x /= 10


def test_an_edit_leaves_earlier_results_alone():
    x = X.copy()
    with pm.Model() as model:
        pm.Normal("y", pm.Deterministic("mean", pm.Normal("b") * x), observed=X)
    fisher = ig.fisher_information(model, {"b": 0.5})
    x /= 10
    np.testing.assert_allclose(fisher.crb("mean").variance["mean"], X**2 / (X @ X))


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
@pytest.mark.parametrize("y", [np.zeros(0), np.full(3, np.nan)], ids=["empty", "all missing"])
def test_no_rows(y, tmp_path):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), observed=y)
    table = ig.compare({"m": model}, **QUIET)
    assert np.isnan(table["elpd"].item())
    assert "no observed rows" in table.attrs["reasons"]["m"]["elpd"]
    assert table["log_evidence"].item() == pytest.approx(0, abs=0.02)
    assert ig.report(model, tmp_path / "report.html", **QUIET).exists()
