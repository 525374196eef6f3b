"""Ten models, each with a Bayes risk found independently, and the comparison with the bound."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import pymc as pm
from scipy import stats

import pymc_ig as ig
from tests.bayesian import risks


class Case(NamedTuple):
    model: pm.Model
    losses: Callable  # of (effort, rng): by variable, (data set, element)
    scales: tuple[str, ...] = ()


def hierarchy(groups, each, centred):
    group = np.repeat(np.arange(groups), each)
    with pm.Model() as model:
        mu, tau, sigma = pm.Normal("mu"), pm.HalfNormal("tau"), pm.HalfNormal("sigma")
        if centred:
            a = pm.Normal("a", mu, tau, shape=groups)
        else:
            a = pm.Deterministic("a", mu + tau * pm.Normal("z", shape=groups))
        pm.Normal("y", a[group], sigma, observed=np.zeros(len(group)))

    def root(tau):
        out = tau * np.eye(groups + 1)
        out[:, 0] = 1
        return out

    def losses(effort, rng):
        design, prior = np.eye(groups + 1)[group + 1], risks.HALF_NORMAL
        theta, z, tau, sigma = risks.gaussian(design, root, prior, prior, 10 * effort, rng)
        found = {"mu": theta[:, :1], "a": theta[:, 1:], "tau": tau, "sigma": sigma}
        return found if centred else found | {"z": z[:, 1:]}

    return Case(model, losses, ("tau", "sigma"))


def design(n, columns):
    x = np.random.default_rng(n).normal(size=(n, columns))
    x[:, 0] = 1
    return x


def logistic():
    x = design(200, 3)
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=x @ pm.Normal("b", 0, 2.5, shape=3), observed=np.zeros(200))
    return Case(model, lambda effort, rng: {"b": risks.glm(x, 2.5, "logistic", effort, rng)})


def poisson():
    x = design(100, 3)
    with pm.Model() as model:
        pm.Poisson("y", pm.math.exp(x @ pm.Normal("b", shape=3)), observed=np.zeros(100))
    return Case(model, lambda effort, rng: {"b": risks.glm(x, 1, "poisson", 2 * effort, rng)})


def linear():
    x = design(50, 3)
    with pm.Model() as model:
        mean = x @ pm.Normal("b", 0, 10, shape=3)
        pm.Normal("y", mean, pm.Exponential("sigma", 0.1), observed=np.zeros(50))

    def losses(effort, rng):
        noise = stats.expon(scale=10)
        b, _, _, sigma = risks.gaussian(x, lambda _: 10 * np.eye(3), None, noise, 100 * effort, rng)
        return {"b": b, "sigma": sigma}

    return Case(model, losses, ("sigma",))


def uniform_mean(n=3):
    with pm.Model() as model:
        pm.Normal("y", pm.Uniform("theta"), 1, observed=np.zeros(n))
    prior = stats.uniform()
    return Case(
        model, lambda effort, rng: {"theta": risks.normal_mean(prior, n**-0.5, effort, rng)}
    )


def poisson_rate():
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", 2, 1), observed=np.zeros(10))
    # The posterior is Gamma(2 + Σy, 11), and E[Σy] = 20.
    return Case(model, lambda effort, rng: {"rate": np.full((2, 1), 22 / 11**2)}, ("rate",))


def local_level(steps=100):
    with pm.Model() as model:
        tau, sigma = pm.HalfNormal("tau"), pm.HalfNormal("sigma")
        x = pm.GaussianRandomWalk("x", sigma=tau, init_dist=pm.Normal.dist(), shape=steps)
        pm.Normal("y", x, sigma, observed=np.zeros(steps))

    def losses(effort, rng):
        def root(tau):
            return np.tri(steps) * np.append(1, np.full(steps - 1, tau))

        prior = risks.HALF_NORMAL
        x, _, tau, sigma = risks.gaussian(np.eye(steps), root, prior, prior, 5 * effort, rng)
        return {"x": x, "tau": tau, "sigma": sigma}

    return Case(model, losses, ("tau", "sigma"))


CASES = {
    "Hierarchy, 8 groups of 5, centred": partial(hierarchy, 8, 5, True),
    "Hierarchy, 8 groups of 5, non-centred": partial(hierarchy, 8, 5, False),
    "Hierarchy, 40 groups of 10, centred": partial(hierarchy, 40, 10, True),
    "Hierarchy, 40 groups of 10, non-centred": partial(hierarchy, 40, 10, False),
    "Logistic regression": logistic,
    "Poisson regression": poisson,
    "Linear regression": linear,
    "Normal mean, Uniform prior": uniform_mean,
    "Poisson rate, Gamma prior": poisson_rate,
    "Local level": local_level,
}


def compare(case, effort, seed=0, draws=None):
    """Return a row per element: bound ÷ risk, its standard error, and the textbook's ratio."""
    losses = case.losses(effort, np.random.default_rng(seed))
    names = list(losses)
    bound = ig.bayesian_crb(case.model, names, draws=draws, random_seed=seed, progressbar=False)
    textbook = ig.bayesian_information(case.model, draws=draws, random_seed=seed).crb(names)
    tables = []
    for name, loss in losses.items():
        risk, error = loss.mean(axis=0), loss.std(axis=0, ddof=1) / np.sqrt(len(loss))
        value, mcse = (x[name].to_numpy().ravel() for x in (bound.variance, bound.mcse))
        columns = {
            "variable": name,
            "scale": name in case.scales,
            "risk": risk,
            "ratio": value / risk,
            "error": np.hypot(mcse, error * value / risk) / risk,
            "textbook": textbook.variance[name].to_numpy().ravel() / risk,
        }
        tables.append(pd.DataFrame(columns))
    return pd.concat(tables, ignore_index=True)


def allowance(elements):
    """Three standard errors, widened to the same chance of a false alarm among so many elements."""
    return stats.norm.isf(stats.norm.sf(3) / elements)
