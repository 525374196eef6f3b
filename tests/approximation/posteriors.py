"""Eight models of posteriordb (Magnusson et al., 2025), and their moments by a long run of NUTS.

Data that no package ships are replaced by others of the same kind, or simulated.
"""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
from scipy import signal

from tests import datasets


def eight_schools():
    with pm.Model() as model:
        mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
        theta = pm.Deterministic("theta", mu + tau * pm.Normal("z", shape=8))
        pm.Normal("y", theta, datasets.SCHOOL_ERRORS, observed=datasets.SCHOOL_EFFECTS)
    return model


def interaction():
    """A regression of test scores with an uncentred interaction."""
    men = datasets.young_men()
    college, iq = (men["educ"] > 12).to_numpy(), men["IQ"].to_numpy()
    X = np.column_stack([np.ones(len(men)), college, iq, college * iq])
    with pm.Model() as model:
        mean = X @ pm.Flat("beta", shape=4)
        pm.Normal("y", mean, pm.HalfCauchy("sigma", 2.5), observed=men["KWW"].to_numpy(float))
    return model


def autoregression():
    """An AR(5), given its first five values."""
    shocks = np.random.default_rng(0).normal(0, 0.15, 200)
    y = signal.lfilter([1], [1, -0.7, -0.45, -0.1, 0.05, 0.3], shocks)
    lags = np.column_stack([y[5 - k : -k] for k in range(1, 6)])
    with pm.Model() as model:
        mean = pm.Normal("alpha", 0, 10) + lags @ pm.Normal("beta", 0, 10, shape=5)
        pm.Normal("y", mean, pm.HalfCauchy("sigma", 2.5), observed=y[5:])
    return model


def narrow_regression():
    """Correlated predictors so large that the slopes have sds near 0.001."""
    rng = np.random.default_rng(0)
    X = 100 * (rng.normal(size=(100, 5)) + 1.5 * rng.normal(size=(100, 1)))
    with pm.Model() as model:
        mean = X @ pm.Normal("beta", 0, 10, shape=5)
        pm.Normal("y", mean, pm.HalfNormal("sigma", 10), observed=rng.normal(X.sum(axis=1)))
    return model


def diamonds():
    """A regression of log prices on 24 centred, strongly correlated predictors."""
    stones = datasets.diamonds()
    carat, sides = stones[["carat"]].to_numpy(), np.log(stones[["x", "y", "z"]].to_numpy())
    grades = pd.get_dummies(stones[["cut", "color", "clarity"]], drop_first=True, dtype=float)
    X = np.column_stack([carat, sides, carat * sides, grades])
    with pm.Model() as model:
        intercept = pm.StudentT("intercept", nu=3, mu=8, sigma=10)
        mean = intercept + (X - X.mean(axis=0)) @ pm.Normal("b", shape=24)
        sigma = pm.HalfStudentT("sigma", nu=3, sigma=10)
        pm.Normal("y", mean, sigma, observed=np.log(stones["price"].to_numpy()))
    return model


def mixture():
    """Two normal components with ordered means."""
    rng = np.random.default_rng(0)
    y = rng.normal(rng.choice([-2.75, 2.75], 1000, p=[0.6, 0.4]))
    ordered = pm.distributions.transforms.ordered
    with pm.Model() as model:
        mu = pm.Normal("mu", 0, 2, shape=2, transform=ordered, initval=[-1.0, 1.0])
        sigma, share = pm.HalfNormal("sigma", 2, shape=2), pm.Beta("share", 5, 5)
        pm.NormalMixture("y", pt.stack([share, 1 - share]), mu, sigma, observed=y)
    return model


def poisson_process():
    """Counts over a whitened latent Gaussian process."""
    x = np.linspace(-10, 10, 11)
    counts = np.random.default_rng(0).poisson(np.exp(3 - 1.5 * np.cos(x / 3)))
    with pm.Model() as model:
        length, scale = pm.Gamma("length", 25, 4), pm.HalfNormal("scale", 2)
        cov = scale**2 * pm.gp.cov.ExpQuad(1, length)(x[:, None]) + 1e-10 * np.eye(11)
        f = pm.Deterministic("f", pt.linalg.cholesky(cov) @ pm.Normal("z", shape=11))
        pm.Poisson("y", pt.exp(f), observed=counts)
    return model


def garch():
    """A GARCH(1, 1), with a flat prior on the triangle where it is stationary."""
    y, variance = np.empty(200), 0.25
    for t, shock in enumerate(np.random.default_rng(0).normal(size=200)):
        y[t] = 5 + variance**0.5 * shock
        variance = 1.5 + 0.55 * (y[t] - 5) ** 2 + 0.25 * variance
    first = pt.constant(0.25, dtype="float64")
    with pm.Model() as model:
        mu, base, reaction = pm.Flat("mu"), pm.HalfFlat("base"), pm.Beta("reaction", 1, 2)
        later = pytensor.scan(
            lambda news, before, decay: news + decay * before,
            sequences=[base + reaction * (y[:-1] - mu) ** 2],
            outputs_info=[first],
            non_sequences=[pm.Uniform("decay", 0, 1 - reaction)],
            return_updates=False,
        )
        pm.Normal("y", mu, pt.sqrt(pt.concatenate([first[None], later])), observed=y)
    return model


def radon(centred):
    county, floor, log_radon = datasets.radon()
    with pm.Model() as model:
        mu, beta = pm.Normal("mu", 0, 10), pm.Normal("beta", 0, 10)
        tau, sigma = pm.HalfNormal("tau"), pm.HalfNormal("sigma")
        if centred:
            a = pm.Normal("a", mu, tau, shape=85)
        else:
            a = pm.Deterministic("a", mu + tau * pm.Normal("z", shape=85))
        pm.Normal("y", a[county] + beta * floor, sigma, observed=log_radon)
    return model


MODELS = {
    "eight_schools": eight_schools,
    "interaction": interaction,
    "autoregression": autoregression,
    "narrow_regression": narrow_regression,
    "diamonds": diamonds,
    "mixture": mixture,
    "poisson_process": poisson_process,
    "garch": garch,
}


def moments(posterior):
    """Return the mean and sd of each variable but the whitened effects `z`."""
    dims = ("chain", "draw")
    return {
        name: {"mean": x.mean(dims).values.tolist(), "sd": x.std(dims).values.tolist()}
        for name, x in posterior.data_vars.items()
        if name != "z"
    }


def reference(model, draws):
    """Return the moments of two chains of nutpie, with this many draws each."""
    import nutpie

    options = {"chains": 2, "cores": 1, "seed": 0, "progress_bar": False, "target_accept": 0.9}
    compiled = nutpie.compile_pymc_model(model)
    trace = nutpie.sample(compiled, draws=draws, adaptation="low_rank", **options)
    return moments(trace.posterior.dataset[[v.name for v in model.unobserved_RVs]])
