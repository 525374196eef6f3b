"""Survival, pharmacokinetics, evidence synthesis and ecology."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.special import expit

from .case import Case, case


@case
def weibull_aft(size, rng):
    """Weibull accelerated failure time, right-censored by staggered entry"""
    n = 80 * size
    X = np.column_stack([rng.integers(2, size=n), rng.normal(size=n)])
    at = {"intercept": 2.5, "beta": np.array([0.5, -0.3]), "shape": 1.4}
    follow_up = rng.uniform(10, 36, n)
    time = np.exp(2.5 + X @ at["beta"]) * rng.weibull(1.4, n)
    with pm.Model(coords={"covariate": ["treated", "age"], "patient": range(n)}) as model:
        design = pm.Data("X", X, dims=("patient", "covariate"))
        beta = pm.Normal("beta", 0, 1, dims="covariate")
        shape = pm.Gamma("shape", 4, 3)
        scale = pt.exp(pm.Normal("intercept", 2, 1) + design @ beta)
        pm.Deterministic("hazard_ratio", pt.exp(-shape * beta), dims="covariate")
        latent = pm.Weibull.dist(alpha=shape, beta=scale)
        seen = np.minimum(time, follow_up)
        pm.Censored("time", latent, lower=None, upper=follow_up, observed=seen, dims="patient")
    return Case(model, at)


@case
def frailty(size, rng):
    """Piecewise-exponential hazards as Poisson counts, with a Gamma frailty for each clinic"""
    clinics, n, edges = 8 * size, 96 * size, np.arange(5.0)
    clinic, x = np.arange(n) % clinics, rng.normal(size=n)
    base, z = np.array([0.2, 0.3, 0.4, 0.3]), rng.gamma(4, 1 / 4, clinics)
    rate = base * (z[clinic] * np.exp(0.5 * x))[:, None]
    wait = rng.exponential(1 / rate)
    time = np.where(wait < 1, edges[:-1] + wait, np.inf).min(1)
    exposure = np.clip(time[:, None] - edges[:-1], 0, 1)
    death = ((exposure > 0) & (exposure < 1)).astype(int)
    with pm.Model(coords={"interval": edges[:-1], "clinic": range(clinics)}) as model:
        lambda0 = pm.Gamma("lambda0", 1, 2, dims="interval")
        theta = pm.Gamma("theta", 3, 0.75)
        frail = pm.Gamma("frailty", theta, theta, dims="clinic")
        hazard = pt.outer(frail[clinic] * pt.exp(pm.Normal("beta", 0, 1) * x), lambda0)
        pm.Poisson("death", exposure * hazard, observed=death)
    return Case(model, {"lambda0": base, "theta": 4.0, "frailty": z, "beta": 0.5}, ["frailty"])


@case
def pharmacokinetics(size, rng):
    """One compartment with oral absorption, and subject effects on clearance and volume"""
    subjects, times, dose = 8 * size, np.array([0.25, 0.5, 1, 2, 4, 8, 12, 24]), 320.0
    who, t = np.repeat(np.arange(subjects), len(times)), np.tile(times, subjects)

    def curve(ka, cl, v, exp):
        ke = cl / v
        return dose * ka / (v * (ka - ke)) * (exp(-ke * t) - exp(-ka * t))

    eta, omega = rng.normal(size=(subjects, 2)), np.array([0.3, 0.2])
    each = np.array([2.8, 32]) * np.exp(eta * omega)
    y = curve(1.5, *each[who].T, np.exp) * np.exp(0.15 * rng.normal(size=len(t)))
    with pm.Model(coords={"subject": range(subjects), "effect": ["CL", "V"]}) as model:
        ka = pm.LogNormal("ka", np.log(1.5), 0.4)
        cl, v = pm.LogNormal("CL", np.log(3), 0.4), pm.LogNormal("V", np.log(30), 0.4)
        spread = pm.HalfNormal("omega", 0.3, dims="effect")
        effect = pt.exp(pm.Normal("eta", dims=("subject", "effect")) * spread)
        pm.Deterministic("half_life", np.log(2) * v / cl)
        level = curve(ka, cl * effect[who, 0], v * effect[who, 1], pt.exp)
        pm.LogNormal("conc", pt.log(level), pm.HalfNormal("sigma", 0.3), observed=y)
    at = {"ka": 1.5, "CL": 2.8, "V": 32.0, "omega": omega, "eta": eta, "sigma": 0.15}
    return Case(model, at, ["eta"])


@case
def meta_analysis(size, rng):
    """Random-effects meta-analysis of two-arm trials with binomial outcomes"""
    k = 10 * size
    n = rng.integers(40, 300, (k, 2))
    base, delta = rng.normal(-1.5, 0.5, k), rng.normal(-0.4, 0.4, k)
    events = rng.binomial(n, expit(np.column_stack([base, base + delta])))
    with pm.Model(coords={"study": [f"trial {i}" for i in range(k)]}) as model:
        d, tau = pm.Normal("d", 0, 1), pm.HalfNormal("tau", 0.5)
        mu, effect = (
            pm.Normal("mu", -1, 1.5, dims="study"),
            pm.Normal("delta", d, tau, dims="study"),
        )
        pm.Deterministic("odds_ratio", pt.exp(d))
        pm.Binomial("control", n[:, 0], logit_p=mu, observed=events[:, 0], dims="study")
        pm.Binomial("treated", n[:, 1], logit_p=mu + effect, observed=events[:, 1], dims="study")
    return Case(model, {"d": -0.4, "tau": 0.4, "mu": base, "delta": delta}, ["delta"])


@case
def occupancy(size, rng):
    """Site occupancy with imperfect detection and a discrete state for each site"""
    sites, visits = 40 * size, 4
    forest, wind = rng.normal(size=sites), rng.normal(size=(sites, visits))
    beta, alpha = np.array([0.3, 1.0]), np.array([0.2, -0.7])
    z = rng.binomial(1, expit(beta[0] + beta[1] * forest))
    y = rng.binomial(1, z[:, None] * expit(alpha[0] + alpha[1] * wind))
    with pm.Model(coords={"site": range(sites), "visit": range(visits)}) as model:
        b, a = pm.Normal("beta", 0, 1.5, shape=2), pm.Normal("alpha", 0, 1.5, shape=2)
        psi = pm.math.invlogit(b[0] + b[1] * forest)
        present = pm.Bernoulli("z", psi, dims="site", initval=np.ones(sites, int))
        p = present[:, None] * pm.math.invlogit(a[0] + a[1] * wind)
        pm.Bernoulli("y", p, observed=y, dims=("site", "visit"))
    return Case(model, {"beta": beta, "alpha": alpha, "z": z}, ["z"])


@case
def extremes(size, rng):
    """Annual maxima from a generalised extreme value distribution with a trend"""
    from pymc_extras.distributions import GenExtreme

    n = 60 * size
    year = np.linspace(-1, 1, n)
    y = 3.9 + 0.1 * year + 0.2 * (rng.exponential(size=n) ** -0.1 - 1) / 0.1
    with pm.Model() as model:
        mu, sigma = pm.Normal("mu", 3.8, 0.3), pm.HalfNormal("sigma", 0.3)
        xi = pm.TruncatedNormal("xi", 0, 0.2, lower=-0.6, upper=0.6, initval=0.05)
        trend = pm.Normal("trend", 0, 0.2)
        GenExtreme("level", mu=mu + trend * year, sigma=sigma, xi=xi, observed=y)
        pm.Deterministic("level_100", mu - sigma / xi * (1 - (-np.log(0.99)) ** -xi))
    return Case(model, {"mu": 3.9, "sigma": 0.2, "xi": 0.1, "trend": 0.1})
