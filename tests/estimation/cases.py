"""Models to estimate, written as users write them."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from scipy import linalg, signal

from tests import datasets


def radon(centred=True):
    county, floor, y = datasets.radon()
    with pm.Model() as model:
        mu, beta, tau = pm.Normal("mu"), pm.Normal("beta"), pm.HalfNormal("tau")
        a = pm.Normal("a", mu, tau, shape=85) if centred else mu + tau * pm.Normal("a", shape=85)
        pm.Normal("y", a[county] + beta * floor, pm.HalfNormal("sigma"), observed=y)
    return model


def radon_by_statsmodels():
    """Return the ML estimates of mu, beta, tau and sigma, and their bounds by dense algebra."""
    from statsmodels.api import MixedLM

    county, floor, y = datasets.radon()
    X = np.column_stack([np.ones(len(y)), floor])
    peer = MixedLM(y, X, county).fit(reml=False, gtol=1e-9)
    tau, sigma = np.sqrt([peer.cov_re.item(), peer.scale])
    together = county[:, None] == county
    precision = np.linalg.inv(tau**2 * together + sigma**2 * np.eye(len(y)))
    slopes = np.array([2 * tau * precision @ together, 2 * sigma * precision])
    fisher = linalg.block_diag(X.T @ precision @ X, np.einsum("iab,jba->ij", slopes, slopes) / 2)
    point = {"mu": peer.fe_params[0], "beta": peer.fe_params[1], "tau": tau, "sigma": sigma}
    return point, np.sqrt(np.linalg.inv(fisher).diagonal())


def sleepstudy(centred=True, scale=50):
    subject, days, y = datasets.sleepstudy()
    with pm.Model() as model:
        b = pm.Normal("b", shape=2)
        chol, _, _ = pm.LKJCholeskyCov("L", n=2, eta=1, sd_dist=pm.HalfNormal.dist(scale, shape=2))
        if centred:
            ab = pm.MvNormal("ab", b, chol=chol, shape=(18, 2))
        else:
            ab = b + pm.Normal("ab", shape=(18, 2)) @ chol.T
        mean = ab[subject, 0] + ab[subject, 1] * days
        pm.Normal("y", mean, pm.HalfNormal("sigma", scale), observed=y)
    return model


def cbpp():
    data = datasets.cbpp()
    herd, period = pd.factorize(data.herd)[0], data.period.values
    X = np.column_stack([np.ones(len(data)), *(period == k for k in (2, 3, 4))])
    with pm.Model() as model:
        eta = X @ pm.Normal("b", shape=4) + pm.Normal("a", 0, pm.HalfNormal("sd"), shape=15)[herd]
        pm.Binomial("y", data["size"].values, logit_p=eta, observed=data.incidence.values)
    return model


def local_level(y):
    with pm.Model() as model:
        noise, step = pm.HalfFlat("noise"), pm.HalfFlat("step")
        level = pm.GaussianRandomWalk(
            "x", sigma=pt.sqrt(step), init_dist=pm.Flat.dist(), shape=len(y)
        )
        pm.Normal("y", level, pt.sqrt(noise), observed=y)
    return model


def linkage():
    with pm.Model() as model:
        t = pm.Uniform("t")
        cells = pt.stack([2 + t, 1 - t, 1 - t, t]) / 4
        y = pm.Multinomial("y", 197, cells, observed=[125, 18, 20, 34])
        pm.Binomial("z", y[0], t / (2 + t))
    return model


def mixture(y, k=2, labels=True, centre=0, spread=1):
    """The default start is symmetric, and need not be near the data."""
    with pm.Model() as model:
        w, mu = pm.Dirichlet("w", np.ones(k)), pm.Normal("mu", centre, spread, shape=k)
        sd = pm.HalfNormal("sd", spread, shape=k)
        if labels:
            z = pm.Categorical("z", w, shape=len(y))
            pm.Normal("y", mu[z], sd[z], observed=y)
        else:
            pm.NormalMixture("y", w, mu, sd, observed=y)
    return model


def ar_data(n, noise=0.1, seed=0):
    rng = np.random.default_rng(seed)
    x = signal.lfilter([1], [1, -1.2, 0.5], rng.normal(0, 0.1**0.5, n))
    return x + rng.normal(0, noise**0.5, n)


def ar_in_noise(y):
    with pm.Model() as model:
        a, su, sw = pm.Normal("a", shape=2), pm.HalfNormal("su"), pm.HalfNormal("sw")
        rest = pm.Normal.dist(0, 1e-6, shape=2)
        x = pm.AR("x", a, sigma=pt.sqrt(su), init_dist=rest, shape=len(y) + 2)
        pm.Normal("y", x[2:], pt.sqrt(sw), observed=y)
    return model


def one_way(y, centred=True):
    """Random intercepts for the rows of y."""
    with pm.Model() as model:
        mu, tau, n = pm.Normal("mu"), pm.HalfNormal("tau"), len(y)
        a = pm.Normal("a", mu, tau, shape=n) if centred else mu + tau * pm.Normal("a", shape=n)
        pm.Normal("y", a[:, None], pm.HalfNormal("sigma"), observed=y)
    return model


def one_way_mle(y):
    """The closed form for balanced data (Searle, Casella and McCulloch)."""
    within, between = y.var(axis=1, ddof=1).mean(), y.mean(axis=1).var()
    tau2 = between - within / y.shape[1]
    sigma2 = within if tau2 > 0 else y.var()
    return {"mu": y.mean(), "tau": max(tau2, 0) ** 0.5, "sigma": sigma2**0.5}


def hidden_markov(y):
    """Two states; the chain starts in either with equal chances."""
    with pm.Model() as model:
        stay, mu = pm.Beta("stay", 2, 2, shape=2), pm.Normal("mu", shape=2)
        z = pm.Bernoulli("z", 0.5, shape=len(y))
        table = pt.stack([[stay[0], 1 - stay[0]], [1 - stay[1], stay[1]]])
        pm.Potential("moves", pt.log(2 * table[z[:-1], z[1:]]).sum())
        pm.Normal("y", mu[z], pm.HalfNormal("sd"), observed=y)
    return model


def logistic(X, y):
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=X @ pm.Normal("b", 0, 2, shape=X.shape[1]), observed=y)
    return model
