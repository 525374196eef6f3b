"""Units, seeds, Deterministics, refusals, and every model of the zoo."""

import warnings

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import pymc_ig as ig
from tests.bayesian import cases
from tests.breadth import zoo

ZEROS = np.zeros(4)


@pytest.mark.parametrize("centred", [True, False])
def test_rescaling_units_changes_nothing(centred):
    def bounds(unit):
        group = np.arange(60) % 20
        with pm.Model() as model:
            mu, tau = pm.Normal("mu", 0, unit), pm.HalfNormal("tau", unit)
            if centred:
                a = pm.Normal("a", mu, tau, shape=20)
            else:
                a = pm.Deterministic("a", mu + tau * pm.Normal("z", shape=20))
            pm.Normal("y", a[group], pm.HalfCauchy("sigma", unit), observed=np.zeros(60))
        names, options = ["mu", "tau", "a", "sigma"], {"draws": 1000, "random_seed": 0}
        found = (
            ig.bayesian_crb(model, names, **options),
            ig.bayesian_information(model, **options).crb(names),
        )
        return np.array([b.summary()[["variance", "mcse"]] for b in found]) / unit**2

    for unit in (1e4, 1e-4):
        np.testing.assert_allclose(bounds(unit), bounds(1.0), rtol=1e-3)


def test_the_seed_fixes_the_answer_and_new_data_change_it():
    with pm.Model() as model:
        x = pm.Data("x", np.ones(4))
        pm.Bernoulli("y", logit_p=pm.Normal("b") * x, observed=ZEROS)
        first, again, other = (ig.bayesian_crb(random_seed=seed).summary() for seed in (1, 1, 2))
        pm.set_data({"x": np.zeros(4)})
    assert first.equals(again)
    assert not first.equals(other)
    assert ig.bayesian_crb(model).variance["b"] == pytest.approx(1)


def test_deterministics_short_long_and_kinked():
    n, x = 40, np.random.default_rng(0).normal(size=(3, 40))
    with pm.Model(coords={"row": list("abc")}) as model:
        b = pm.Normal("b", shape=n)
        pm.Normal("y", b, 1, observed=np.zeros(n))
        pm.Deterministic("long", x @ b, dims="row")
        pm.Deterministic("short", b[0] - b[1])
        pm.Deterministic("exp", pt.exp(b[0] / 2))
        pm.Deterministic("relu", pt.maximum(b[0], 0))
    bound = ig.bayesian_crb(model, ["long", "short", "exp", "relu"], draws=20_000, random_seed=0)
    assert list(bound.variance["long"].row) == list("abc")
    np.testing.assert_allclose(bound.variance["long"], (x**2).sum(axis=1) / 2, rtol=0.04)
    assert bound.variance["short"] == pytest.approx(1, rel=0.04)
    risk = np.exp(0.5) * (1 - np.exp(-1 / 8))
    assert 0.75 * risk < bound.variance["exp"] < risk + 3 * bound.mcse["exp"]
    assert bound.variance["relu"] == pytest.approx(0.5**2 / 2, rel=0.04)
    assert any("relu" in note for note in bound.notes)


def test_too_few_draws_are_said_to_be_so():
    model = cases.linear().model
    assert any(
        "Raise draws=" in note for note in ig.bayesian_crb(model, draws=200, random_seed=0).notes
    )
    rows = ig.bayesian_crb(model, random_seed=0).summary()
    assert (rows["mcse"] <= 0.03 * rows["variance"]).all()


def observe(mean, sigma=1.0):
    return pm.Normal("y", mean, sigma, observed=ZEROS)


def walled():
    def random(rng=None, size=None):
        return rng.exponential(size=size)

    observe(pm.CustomDist("t", logp=lambda t: -t, random=random))


REFUSED = {
    "'t' has a flat prior.*hybrid": lambda: observe(pm.Flat("t")),
    "'s' has a flat prior": lambda: observe(0, pm.HalfFlat("s")),
    "'z' is discrete.*pm.Mixture": lambda: observe(pm.Normal("t") * pm.Bernoulli("z", 0.5)),
    "'t' is bounded and has no transform": lambda: observe(pm.Uniform("t", default_transform=None)),
    "support of 'y' moves with t": lambda: pm.Uniform("y", 0, pm.HalfNormal("t"), observed=ZEROS),
    "'y' jumps.*as t moves": lambda: observe(pt.switch(pm.Normal("t") > 0.3, 1.0, 0.0), 1e-3),
    "'y' jumps.*as k moves": lambda: observe(
        pm.Normal("t") * (pm.Uniform("k", 0, 3) > np.arange(4))
    ),
    "parameter of 'y' leaves its range": lambda: pm.Poisson("y", pm.Normal("t", 2), observed=ZEROS),
    "Draws of 't' do not follow": walled,
    "'x' jumps or drops|Draws of 'x'": lambda: observe(
        pm.GaussianRandomWalk("x", init_dist=pm.HalfNormal.dist(), shape=4)
    ),
    "'t' wraps around": lambda: observe(pt.cos(pm.VonMises("t", 0, 1))),
    "'t' or its information overflows": lambda: observe(0, pm.Gamma("t", 0.001, 0.001)),
    "'b' or its information overflows": lambda: pm.Poisson(
        "y", pt.exp(pm.Normal("b", 0, 1e3)), observed=ZEROS
    ),
    "draws miss the values.*about b": lambda: pm.Bernoulli(
        "y", logit_p=pm.Normal("b", 0, 1e8), observed=ZEROS
    ),
    "Potential 'p' may be a prior or a likelihood": lambda: pm.Potential(
        "p", -(pm.Normal("t") ** 2)
    ),
}


@pytest.mark.parametrize("message", REFUSED)
def test_refusals(message):
    with pm.Model() as model:
        REFUSED[message]()
    for call in (ig.bayesian_crb, ig.bayesian_information):
        with pytest.raises(ig.NotDefinedError, match=message):
            call(model, random_seed=0)


def test_potentials():
    with pm.Model() as model:
        t = pm.Normal("t")
        pm.Potential("p", -(t**2))
        observe(t + pm.Normal("u"))
    with pytest.raises(ig.NotDefinedError, match="'p' changes the distribution of 't'"):
        ig.bayesian_crb(model, potentials={"p": "prior"})
    with pytest.raises(ig.NotDefinedError, match="'p' is a likelihood"):
        ig.hybrid_information(model, {"t": 0}, potentials={"p": "likelihood"})
    bound = ig.hybrid_information(model, {"t": 0}, potentials={"p": "prior"}).crb()
    assert bound.variance["t"] == pytest.approx(1 + 1 / 4)


def test_bad_arguments():
    with pm.Model() as model:
        top = pm.HalfNormal("top")
        t = pm.Uniform("t", 0, top)
        pm.Deterministic("step", pt.floor(10 * t))
        pm.Deterministic("root", pt.sqrt(top - 0.5))
        pm.Deterministic("residual", observe(t) - t)
    for name, message in {
        "step": "step function",
        "root": "undefined",
        "residual": "made of data",
    }.items():
        with pytest.raises(ig.NotDefinedError, match=message):
            ig.bayesian_crb(model, name)
    with pytest.raises(ValueError, match="Did you mean 'top'"):
        ig.bayesian_crb(model, "tpo")
    with pytest.raises(ValueError, match="at least 100"):
        ig.bayesian_crb(model, draws=5)
    with pytest.raises(TypeError, match="must be a dict"):
        ig.hybrid_information(model)
    with pytest.raises(ValueError, match="outside the support"):
        ig.hybrid_information(model, {"top": -1})
    with pytest.raises(ig.NotDefinedError, match="'t' moves with top"):
        ig.hybrid_information(model, {"t": 0.5})


def test_a_fixed_discrete_variable_is_known():
    with pm.Model() as model:
        observe(pm.Normal("t") * (1 + pm.Bernoulli("z", 0.5)))
    bound = ig.hybrid_information(model, {"z": 1}).crb()
    assert bound.variance["t"] == pytest.approx(1 / 17)
    assert "known: z" in bound.notes[0]


NO_BOUND = {
    "mixture_labels", "switchpoint", "markov_chain", "minibatch", "customdist_logp", "icar",
    "potential_likelihood", "potential_ising", "flat_priors", "uniform_bound", "blackbox",
}  # fmt: skip


@pytest.mark.slow_except("glm_normal", "centred", "icar", "mixture_labels")
@pytest.mark.parametrize("name", zoo.MODELS)
def test_the_zoos_models_are_answered_or_refused(name):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model = zoo.MODELS[name]()
    roles = {p.name: "likelihood" if p.name == "lik" else "prior" for p in model.potentials}
    options = {"potentials": roles, "draws": 200, "random_seed": 0}
    calls = [
        lambda: ig.bayesian_crb(model, **options),
        lambda: ig.bayesian_information(model, **options).crb(),
        lambda: ig.hybrid_information(model, {}, **options).crb(),
    ]
    for call in calls[: 1 if name == "statespace" else 3]:
        if name in NO_BOUND:
            with pytest.raises(ig.NotDefinedError):
                call()
        else:
            assert (call().summary() >= 0).all(axis=None)


def custom_normal(mu, weights=1.0, spread=1.0, n=3):
    pm.CustomDist(
        "y",
        mu,
        logp=lambda y, mu: weights * pm.logp(pm.Normal.dist(mu), y),
        random=lambda mu, rng, size: rng.normal(mu, spread, size),
        observed=np.zeros(n),
    )


@pytest.mark.parametrize("weights", [[1.0, 5, 10], [0, 0.5, 2, 3, 4, 6.5]])
def test_weights_count_as_frequencies(weights):
    with pm.Model() as model:
        custom_normal(pm.Normal("mu"), np.array(weights), n=len(weights))
    information = ig.bayesian_information(model, random_seed=0)
    assert abs(information.matrix[0, 0] - 17) < 4 * information.mcse[0, 0]
    found = ig.bayesian_crb(model, random_seed=0)
    assert abs(found.variance["mu"] - 1 / 17) < 4 * found.mcse["mu"]


@pytest.mark.parametrize("latent", [False, True])
@pytest.mark.parametrize("fault", [{"spread": 2.0}, {"spread": 0.5}, {"weights": 3.0}])
def test_draws_with_the_wrong_spread_are_refused(fault, latent):
    with pm.Model() as model:
        mu = pm.Normal("mu")
        custom_normal(pm.Normal("z", mu, shape=3) if latent else mu, **fault)
    with pytest.raises(ig.NotDefinedError, match="'y' do not have the spread"):
        ig.bayesian_crb(model, marginalize="z" if latent else None)


def test_weights_are_refused_with_latents_marginalised():
    with pm.Model() as model:
        custom_normal(pm.Normal("z", pm.Normal("mu"), shape=3), np.array([1.0, 5, 10]))
    with pytest.raises(ig.NotDefinedError, match="weights of 'y'"):
        ig.bayesian_crb(model, marginalize="z")


def test_an_icar_with_its_scale_held_fixed():
    """PyMC's density lacks the factor σ⁻³, without which the entry would be 15 and not 6."""
    path = np.eye(4, k=1, dtype=int) + np.eye(4, k=-1, dtype=int)
    with pm.Model() as model:
        pm.Normal("y", pm.ICAR("field", path, pm.HalfNormal("s")), observed=np.zeros(4))
    found = ig.hybrid_information(model, {"s": 0.7}, space="unconstrained", random_seed=0)
    assert abs(found.matrix[0, 0] - 6) < 4 * found.mcse[0, 0] < 1
