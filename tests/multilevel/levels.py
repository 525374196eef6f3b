"""Hierarchies, each written in several ways, with the same point for all."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

COUNTS = np.array([1, 2, 3, 5, 8, 13, 21, 4])
GROUP = np.repeat(np.arange(8), COUNTS)
X = np.random.default_rng(0).normal(size=len(GROUP))
Z = np.random.default_rng(1).normal(size=(8, 2))
MU, TAU, SIGMA = 0.3, 0.7, 1.2


def marginal(parts, coefficients=0):
    """Return the information about log scales, given each one's part of the data's covariance."""
    shares = [np.linalg.solve(sum(parts) + coefficients, part) for part in parts]
    return np.array([[2 * np.sum(a * b.T) for a in shares] for b in shares])


def shares(information):
    """A HalfNormal's information in its logarithm is 2."""
    return 1 - 2 * np.linalg.inv(information + 2 * np.eye(len(information))).diagonal()


def same(index):
    return index[:, None] == index


def one_level(form, family="normal"):
    at = {"mu": MU, "tau": TAU, "b": 0.4}
    with pm.Model(coords={"g": list("ABCDEFGH")}) as model:
        mu, tau, b = pm.Normal("mu", 0, 5), pm.HalfNormal("tau", 2), pm.Normal("b", 0, 2)
        if form == "centred":
            effect, at["a"] = pm.Normal("a", mu, tau, dims="g")[GROUP], MU + TAU * Z[:, 0]
        elif form == "offset":
            effect, at["a"] = mu + pm.Normal("a", 0, tau, dims="g")[GROUP], TAU * Z[:, 0]
        else:
            z, at["z"] = pm.Normal("z", dims="g"), Z[:, 0]
            effect = {
                "named": lambda: pm.Deterministic("a", mu + tau * z, dims="g")[GROUP],
                "unnamed": lambda: (z * tau + mu)[GROUP],
                "inline": lambda: mu + z[GROUP] * tau,
                "matrix": lambda: mu + pt.dot(np.eye(8)[GROUP], z) * tau,
            }[form]()
        eta = effect + b * X
        if family == "normal":
            pm.Normal("y", eta, pm.HalfNormal("sigma"), observed=X)
            at["sigma"] = SIGMA
        elif family == "poisson":
            pm.Poisson("y", pt.exp(eta), observed=GROUP)
        else:
            pm.Gumbel("y", eta, 1.0, observed=X)
    return model, at


def correlated(form):
    packed = np.array([0.9, 0.2, 0.4])
    effects = Z @ np.array([[0.9, 0], [0.2, 0.4]]).T
    at = {"mu": 0.0, "chol": packed}
    with pm.Model() as model:
        mu = pm.Normal("mu", 0, 5, shape=2)
        chol, _, _ = pm.LKJCholeskyCov("chol", n=2, eta=2, sd_dist=pm.Exponential.dist(1))
        if form == "centred":
            ab, at["ab"] = pm.MvNormal("ab", mu, chol=chol, shape=(8, 2)), effects
        elif form == "named":
            z, at["z"] = pm.Normal("z", shape=(2, 8)), Z.T
            ab = pm.Deterministic("ab", mu + pt.dot(chol, z).T)
        else:
            ab, at["z"] = mu + pm.Normal("z", shape=(8, 2)) @ chol.T, Z
        rows = mu + model["z"][GROUP] @ chol.T if form == "indexed" else ab[GROUP]
        pm.Normal("y", rows[:, 0] + rows[:, 1] * X, SIGMA, observed=X)
    return model, at


SCHOOL = np.array([0, 0, 0, 1, 1, 2, 2, 2])


def nested(form):
    at = {"mu": 0.0, "s": 0.9, "tau": TAU}
    with pm.Model() as model:
        mu, s, tau = pm.Normal("mu", 0, 5), pm.HalfNormal("s"), pm.HalfNormal("tau")
        if form == "centred":
            a = pm.Normal("a", pm.Normal("b", mu, s, shape=3)[SCHOOL], tau)
            at |= {"a": Z[:, 0], "b": Z[:3, 1]}
        else:
            b = pm.Deterministic("b", mu + s * pm.Normal("zb", shape=3))
            a = pm.Deterministic("a", b[SCHOOL] + tau * pm.Normal("za", shape=8))
            at |= {"za": Z[:, 0], "zb": Z[:3, 1]}
        pm.Normal("y", a[GROUP], SIGMA, observed=X)
    return model, at


def simple(form, kind):
    """A level about zero, of another distribution."""
    at = {"tau": TAU, "mu": 0.0}
    with pm.Model() as model:
        mu, tau = pm.Normal("mu", 0, 5), 0.7 if kind == "known" else pm.HalfNormal("tau")
        scale, values = tau if form == "centred" else 1.0, Z[:, 0] - Z[:, 0].mean()
        mean = mu if form == "centred" else 0.0
        if kind == "zero-sum":
            a, mean = pm.ZeroSumNormal("a", scale, shape=8), 0.0
        elif kind == "student":
            a, at["nu"] = pm.StudentT("a", pm.Gamma("nu", 2, 0.1), mu=mean, sigma=scale, shape=8), 5
        else:
            a = pm.Normal("a", mean, scale, shape=8)
        a = a if form == "centred" else tau * a
        pm.Normal("y", (a if mean is mu else mu + a)[GROUP], SIGMA, observed=X)
    at["a"] = values * (TAU if form == "centred" else 1)
    return model, {name: value for name, value in at.items() if name in model.named_vars}
