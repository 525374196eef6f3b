import warnings

import cloudpickle
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pymc.distributions.transforms import ZeroSumTransform, ordered
from pymc.pytensorf import rewrite_pregrad
from pytensor.compile.mode import Mode
from pytensor.graph.replace import clone_replace
from scipy import special, stats

import pymc_ig as ig

RNG = np.random.default_rng(0)
X = np.c_[np.ones(30), RNG.normal(size=(30, 2))]
GROUP = np.arange(30) % 3
COUNTS, POSITIVE = RNG.poisson(2, 30), RNG.gamma(2, size=30)
BINARY = (RNG.random(30) < special.expit(X @ [0.3, 1, -1])).astype(int)


def firth(X, y):
    """Solve Firth's modified score equation by iterating on the leverages."""
    b = np.zeros(X.shape[1])
    for _ in range(2000):
        p = special.expit(X @ b)
        inverse = np.linalg.inv(X.T * (p * (1 - p)) @ X)
        h = p * (1 - p) * np.einsum("ij,jk,ik->i", X, inverse, X)
        b += 0.5 * inverse @ X.T @ (y - p + h * (0.5 - p))
    return b


def logistic(X, y):
    with pm.Model() as model:
        X, y = pm.Data("X", X), pm.Data("data", y)
        beta = pm.Flat("beta", shape=3)
        pm.Bernoulli("y", logit_p=X @ beta, observed=y)
        pm.Potential("jeffreys", ig.jeffreys_prior(["beta"]))
    return model


def term(model, at, gradient=False):
    """Evaluate the Potential, or its gradient, with PyMC and PyTensor alone."""
    inputs = {
        rv.name: pt.tensor(shape=np.shape(at[rv.name])) for rv in model.free_RVs if rv.name in at
    }
    values = {model[name]: model[name].type.filter_variable(x) for name, x in inputs.items()}
    logp = rewrite_pregrad(clone_replace(model["jeffreys"], values).sum())
    symbols = list(inputs.values())
    outputs = pytensor.grad(logp, symbols, disconnected_inputs="ignore") if gradient else logp
    function = pytensor.function(symbols, outputs, mode=Mode("py", None), on_unused_input="ignore")
    result = function(*(np.asarray(at[name], float) for name in inputs))
    return dict(zip(inputs, result, strict=True)) if gradient else result


def predictor():
    return X @ pm.Flat("b", shape=3)


def missing():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        y = np.where(GROUP == 0, np.nan, POSITIVE)
        pm.Normal("y", predictor(), pm.HalfFlat("s"), observed=y)


def correlated():
    s, r = pm.HalfFlat("s"), pm.Uniform("r", -1, 1)
    cov = pt.stack([[s**2, r * s], [r * s, 1.0]])
    pm.MvNormal(
        "y",
        pm.Flat("b", shape=3)[:2] * pm.math.constant(1.0)
        + pm.modelcontext(None)["b"][2] * X[:, 1:],
        cov,
        observed=X[:, 1:],
    )


def labelled():
    import pymc.dims as pmd

    pm.modelcontext(None).add_coords({"row": range(30), "column": range(3)})
    design, b = pmd.Data("X", X, dims=("row", "column")), pmd.Flat("b", dims="column")
    y = pmd.as_xtensor(POSITIVE, dims=("row",))
    pmd.Normal("y", design.dot(b), pmd.HalfFlat("s"), observed=y)


def with_dims():
    pm.modelcontext(None).add_coords({"column": list("abc")})
    eta = pm.Flat("a") + pm.Data("X", X + X**2 * GROUP[:, None]) @ pm.Flat("b", dims="column")
    pm.Poisson("y", pm.math.exp(eta), observed=COUNTS)


def zero_sum():
    z = pm.Flat("z", shape=3, default_transform=ZeroSumTransform([-1]))
    pm.Poisson("y", pm.math.exp(pm.Flat("a") + z[GROUP]), observed=COUNTS)


def ordinal():
    c = pm.Flat("c", shape=2, default_transform=ordered, initval=[-1, 1])
    pm.OrderedLogistic("y", pm.Flat("a") * X[:, 1], c, observed=GROUP, compute_p=False)


def two_likelihoods():
    a = pm.Flat("a")
    pm.Poisson("y", pm.math.exp(a), observed=COUNTS)
    pm.Normal("w", a * X[:, 1], pm.HalfFlat("s"), observed=POSITIVE)


MODELS = {
    "normal": lambda: pm.Normal("y", predictor(), pm.HalfFlat("s"), observed=POSITIVE),
    "probit": lambda: pm.Bernoulli("y", pm.math.invprobit(predictor()), observed=BINARY),
    "student": lambda: pm.StudentT(
        "y", pm.HalfFlat("n"), mu=pm.Flat("a"), sigma=pm.HalfFlat("s"), observed=POSITIVE
    ),
    "gamma": lambda: pm.Gamma("y", pm.HalfFlat("n"), pm.HalfFlat("s"), observed=POSITIVE),
    "negative binomial": lambda: pm.NegativeBinomial(
        "y", pm.math.exp(predictor()), pm.HalfFlat("n"), observed=COUNTS
    ),
    "zero-inflated": lambda: pm.ZeroInflatedPoisson(
        "y", pm.Uniform("r"), pm.math.exp(predictor()), observed=COUNTS
    ),
    "simplex": lambda: pm.Multinomial("y", 9, pm.Dirichlet("w", np.ones(3)), observed=[2, 3, 4]),
    "dirichlet": lambda: pm.Dirichlet(
        "y", pm.HalfFlat("v", shape=3), observed=special.softmax(X, 1)
    ),
    "groups": lambda: pm.Normal(
        "y",
        pm.Flat("b", shape=3)[pm.Data("g", GROUP)],
        pm.HalfFlat("v", shape=3)[GROUP],
        observed=POSITIVE,
    ),
    "softmax": lambda: pm.Categorical(
        "y",
        logit_p=pt.concatenate([np.zeros((30, 1)), X @ pm.Flat("m", shape=(3, 2))], 1),
        observed=GROUP,
    ),
    "nonlinear": lambda: pm.Normal(
        "y", pm.Flat("a") * pm.math.exp(-pm.HalfFlat("s") * POSITIVE), observed=POSITIVE
    ),
    "walk": lambda: pm.GaussianRandomWalk(
        "y", pm.Flat("a"), pm.HalfFlat("s"), init_dist=pm.Normal.dist(), observed=POSITIVE
    ),
} | {
    f.__name__: f
    for f in (missing, correlated, labelled, with_dims, zero_sum, ordinal, two_likelihoods)
}
AT = {"a": 0.4, "b": [0.2, -0.3, 0.5], "s": 1.3, "n": 3.5, "r": 0.6, "w": [0.2, 0.5, 0.3]}
AT |= {"v": [0.7, 2, 3], "z": [0.5, -0.2, -0.3], "c": [-0.4, 0.8], "m": X[:3, 1:]}


@pytest.mark.slow_except("normal", "probit", "gamma", "simplex", "groups", "walk", "missing")
@pytest.mark.parametrize("name", MODELS)
def test_value_and_gradient_match_the_fisher_matrix(name):
    with pm.Model() as model:
        MODELS[name]()
        before = dict(model.named_vars)
        prior = ig.jeffreys_prior()
        assert model.named_vars == before and not model.potentials
        pm.Potential("jeffreys", prior)
    at = {v.name: np.array(AT[v.name]) for v in model.free_RVs if v.name in AT}

    def expected(at):
        found = ig.fisher_information(model, at)
        rows = ["unobserved" not in label for label in found.labels]
        return np.linalg.slogdet(found.matrix.toarray()[rows][:, rows])[1] / 2

    assert term(model, at) == pytest.approx(expected(at), abs=1e-9)
    way = {k: np.cos(1.0 + np.arange(x.size)).reshape(x.shape) for k, x in at.items()}
    way |= {k: way[k] - way[k].mean() for k in at if k in "wz"}
    up, down = (expected({k: at[k] + h * way[k] for k in at}) for h in (1e-5, -1e-5))
    slope = sum((g * way[k]).sum() for k, g in term(model, at, gradient=True).items())
    assert slope == pytest.approx((up - down) / 2e-5, rel=1e-5, abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("sampler", ["pymc", "nutpie"])
def test_binomial_gives_the_beta_posterior(sampler):
    pytest.importorskip(sampler)
    with pm.Model() as model:
        pm.Binomial("y", 7, pm.Uniform("p"), observed=1)
        pm.Potential("jeffreys", ig.jeffreys_prior())
        options = {"chains": 1, "tune": 300, "progressbar": False, "random_seed": 1}
        idata = pm.sample(3000, nuts_sampler=sampler, compute_convergence_checks=False, **options)
    grid = [0.01, 0.3, 0.9]
    gap = [term(model, {"p": p}) - stats.beta.logpdf(p, 0.5, 0.5) for p in grid]
    assert np.ptp(gap) < 1e-12
    draws = idata.posterior["p"].values.ravel()
    assert stats.kstest(draws[::5], stats.beta(1.5, 6.5).cdf).pvalue > 0.01
    assert stats.kstest(draws[::5], stats.beta(2, 7).cdf).pvalue < 0.01  # the flat prior's


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:`find_MAP`")
def test_mode_is_firths_estimate_and_follows_new_data():
    model = logistic(X, BINARY)
    separated = (X[:20, 1] > 0).astype(int)
    for design, y in (X, BINARY), (X[:20], separated):
        pm.set_data({"X": design, "data": y}, model=model)
        found = pm.find_MAP(model=model, progressbar=False, tol=1e-13)
        np.testing.assert_allclose(found["beta"], firth(design, y), atol=1e-4)


def test_other_calls_know_it_is_a_prior():
    model = logistic(X, BINARY)
    import statsmodels.api as sm

    mle = sm.Logit(BINARY, X).fit(disp=False)
    for same in model, model.copy():
        np.testing.assert_allclose(ig.find_mle(same).point["beta"], mle.params, atol=1e-4)
    idata = ig.fit(model, random_seed=0, progressbar=False)
    table = ig.summary(ig.diagnose(idata, model=model))
    assert np.isfinite(table["crb"]).all() and "unchecked" not in set(table["verdict"])
    # The posterior mean, by importance sampling from a wide Gaussian.
    wide = stats.multivariate_t(mle.params, 2 * mle.cov_params(), 5, seed=0)
    b = wide.rvs(40_000)
    p = special.expit(b @ X.T)
    log = stats.bernoulli.logpmf(BINARY, p).sum(1) - wide.logpdf(b)
    log += np.linalg.slogdet(X.T * (p * (1 - p))[:, None] @ X)[1] / 2
    mean = idata.posterior["beta"].mean(("chain", "draw"))
    np.testing.assert_allclose(mean, special.softmax(log) @ b, atol=0.06)


def test_dummies_in_a_container_may_come_to_overlap():
    with pm.Model() as model:
        design = pm.Data("X", np.eye(3)[GROUP])
        pm.Normal("y", design @ pm.Flat("b", shape=3), observed=POSITIVE)
        pm.Potential("jeffreys", ig.jeffreys_prior())
        pm.set_data({"X": X})
    assert term(model, {"b": np.zeros(3)}) == pytest.approx(np.linalg.slogdet(X.T @ X)[1] / 2)


def test_many_separate_elements_need_no_matrix():
    p = RNG.uniform(0.1, 0.9, 100_000)
    with pm.Model() as model:
        pm.Binomial("y", 5, pm.Uniform("p", shape=len(p)), observed=np.ones(len(p), int))
        pm.Potential("jeffreys", ig.jeffreys_prior())
    assert term(model, {"p": p}) == pytest.approx(np.log(5 / (p * (1 - p))).sum() / 2)


def test_a_block_warns_if_it_reaches_other_priors():
    with pm.Model() as model:
        pm.Normal("y", predictor(), pm.HalfFlat("s"), observed=POSITIVE)
        with pytest.warns(UserWarning, match="also changes the prior of 's'"):
            ig.jeffreys_prior("b")
        with warnings.catch_warnings():
            warnings.simplefilter("error", UserWarning)
            pm.Potential("jeffreys", ig.jeffreys_prior("s"))
        with pytest.raises(ig.NotDefinedError, match="already Jeffreys' prior for 's'"):
            ig.jeffreys_prior()
    assert term(model, {"b": np.ones(3), "s": 2.0}) == pytest.approx(np.log(60 / 4) / 2)


def random_effects():
    u = pm.Normal("u", 0, pm.HalfNormal("t"), shape=3)
    pm.Poisson("y", pm.math.exp(pm.Flat("a") + u[GROUP]), observed=COUNTS)


def potential():
    a = pm.Flat("a")
    pm.Normal("y", a, observed=POSITIVE)
    pm.Potential("extra", -(a**2))


REFUSED = {
    "'a' already has a prior": lambda: pm.Normal("y", pm.Normal("a", 0, 100), observed=POSITIVE),
    "No observed variable depends on 'a'": lambda: pm.Flat("a"),
    r"singular.*a\[0\] and a\[1\]": lambda: pm.Normal(
        "y", X[:, [1, 1, 2]] @ pm.Flat("a", shape=3), observed=POSITIVE
    ),
    r"singular.*a\[3\]": lambda: pm.Normal("y", pm.Flat("a", shape=4)[GROUP], observed=POSITIVE),
    "'y' has no Fisher information in closed form": lambda: pm.Gumbel(
        "y", pm.Flat("a"), 1, observed=POSITIVE
    ),
    "support of 'y' moves with a": lambda: pm.Uniform("y", 0, pm.HalfFlat("a"), observed=POSITIVE),
    "'y' depends on observed values": lambda: pm.AR(
        "y", pm.Flat("a", shape=1), init_dist=pm.Normal.dist(), observed=POSITIVE
    ),
    "'a' is a parameter of the latent 'u'": lambda: pm.Normal(
        "y", pm.Normal("u", pm.Flat("a")), observed=POSITIVE
    ),
    "step function of 'a'": lambda: pm.Normal(
        "y", 1.0 * (pm.Flat("a") > X[:, 1]), observed=POSITIVE
    ),
    "'a' is discrete": lambda: pm.Normal(
        "y", pm.Poisson("a", 2), pm.HalfFlat("s"), observed=POSITIVE
    ),
    "depends on the latent 'u'": random_effects,
    "Potential 'extra'": potential,
    "Unknown name 'a'": lambda: pm.Normal("y", pm.Flat("b"), observed=POSITIVE),
}


@pytest.mark.parametrize("message", REFUSED)
def test_refusals(message):
    with pm.Model():
        REFUSED[message]()
        with pytest.raises(ValueError, match=message):
            ig.jeffreys_prior("a")


def test_the_number_of_columns_may_change():
    with pm.Model(coords={"column": range(3)}) as model:
        design = pm.Data("X", X, dims=("row", "column"))
        pm.Normal("y", design @ pm.Flat("b", dims="column"), observed=POSITIVE)
        pm.Potential("jeffreys", ig.jeffreys_prior())
        pm.set_data({"X": X[:, :2]}, coords={"column": range(2)})
    expected = np.linalg.slogdet(X[:, :2].T @ X[:, :2])[1] / 2
    assert term(model, {"b": np.ones(2)}) == pytest.approx(expected)


def test_a_multinomial_gets_the_dirichlet_of_halves():
    with pm.Model():
        MODELS["simplex"]()
        pm.Potential("jeffreys", ig.jeffreys_prior())
        mean = ig.fit(random_seed=0, progressbar=False).posterior["w"].mean(("chain", "draw"))
    np.testing.assert_allclose(mean, np.array([2.5, 3.5, 4.5]) / 10.5, atol=0.005)


def test_data_declared_afterwards_are_named():
    with pm.Model() as model:
        rate = pm.HalfFlat("rate")
        pm.Poisson("y", rate, observed=[1, 2])
        pm.Potential("jeffreys", ig.jeffreys_prior())
        pm.Normal("unrelated", pm.Normal("mu"), observed=0.0)
        with warnings.catch_warnings(action="error"):
            model.dlogp()
        pm.Exponential("z", rate, observed=[1.0])
    with pytest.warns(UserWarning, match="information in 'z', declared after"):
        model.dlogp()
    with pytest.warns(UserWarning, match="information in 'z', declared after"):
        ig.find_mle(model, priors=True)
    assert "jeffreys" in cloudpickle.loads(cloudpickle.dumps(model)).named_vars
