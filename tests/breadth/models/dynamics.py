"""Series in time."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt

from .case import Case, case


@case
def marketing_mix(size, rng):
    """Weekly sales with geometric adstock, logistic saturation and yearly seasons"""
    weeks, lags = 104 * size, 6
    dates = pd.date_range("1900-01-01", periods=weeks, freq="W-MON")
    spend = rng.gamma(2, 0.25, (weeks, 2)) * (rng.random((weeks, 2)) < 0.6)
    angle = 2 * np.pi * dates.dayofyear.to_numpy() / 365.25
    seasons = np.column_stack([np.sin(angle), np.cos(angle)])

    def response(x, alpha, lam, xp):
        padded = xp.concatenate([xp.zeros((lags - 1, 2)), x])
        shifted = xp.stack([padded[lags - 1 - k : lags - 1 - k + weeks] for k in range(lags)])
        w = alpha ** np.arange(lags)[:, None]
        stock = (shifted * (w / w.sum(0))[:, None]).sum(0)
        return (1 - xp.exp(-lam * stock)) / (1 + xp.exp(-lam * stock))

    at = {"alpha": [0.5, 0.25], "lam": [3.0, 2.0], "beta": [1.0, 0.7], "season": [0.2, -0.1]}
    at = {name: np.array(x) for name, x in at.items()} | {"intercept": 1.0, "sigma": 0.1}
    y = 1 + response(spend, at["alpha"], at["lam"], np) @ at["beta"] + seasons @ at["season"]
    with pm.Model(coords={"date": dates, "channel": ["tv", "search"]}) as model:
        x = pm.Data("spend", spend, dims=("date", "channel"))
        alpha, lam = pm.Beta("alpha", 1, 3, dims="channel"), pm.Gamma("lam", 3, 1, dims="channel")
        lift = response(x, alpha, lam, pt) * pm.HalfNormal("beta", 1, dims="channel")
        pm.Deterministic("roas", lift.sum(0) / x.sum(0), dims="channel")
        season = pt.dot(seasons, pm.Laplace("season", 0, 0.3, shape=2))
        mu = pm.Normal("intercept", 1, 1) + lift.sum(-1) + season
        sales = y + 0.1 * rng.normal(size=weeks)
        pm.Normal("sales", mu, pm.HalfNormal("sigma", 0.5), observed=sales, dims="date")
    return Case(model, at)


@case
def stochastic_volatility(size, rng):
    """Returns whose log variance is a stationary AR(1)"""
    n, phi, sigma = 40 * size, 0.85, 0.5
    h = sigma * rng.normal(size=n)
    h[0] /= np.sqrt(1 - phi**2)
    for t in range(1, n):
        h[t] += phi * h[t - 1]
    y = np.exp((h - 1) / 2) * rng.normal(size=n)
    with pm.Model(coords={"day": pd.bdate_range("2000-01-03", periods=n)}) as model:
        rho = pm.Deterministic("phi", 2 * pm.Beta("phi_raw", 20, 1.5) - 1)
        s = pm.Gamma("sigma", 4, 8)
        first = pm.Normal.dist(0, s / pt.sqrt(1 - rho**2))
        path = pm.AR("h", rho=pt.stack([rho]), sigma=s, init_dist=first, ar_order=1, dims="day")
        pm.Normal("returns", 0, pt.exp((pm.Normal("mu", 0, 2) + path) / 2), observed=y, dims="day")
    return Case(model, {"phi_raw": (phi + 1) / 2, "sigma": sigma, "h": h, "mu": -1.0}, ["h"])


@case
def sir(size, rng):
    """An epidemic ODE stepped by scan, with negative binomial case counts"""
    steps, dt, population = 30 * size, 1.5 / size, 50_000 * size

    def step(s, i, beta, gamma):
        ds, di = -beta * s * i, beta * s * i - gamma * i
        sm, im = s + dt / 2 * ds, i + dt / 2 * di  # the midpoint rule
        new = dt * beta * sm * im
        return s - new, i + new - dt * gamma * im, new

    s, i, y = 0.998, 0.002, []
    for _ in range(steps):
        s, i, new = step(s, i, 0.5, 0.2)
        y.append(rng.negative_binomial(15, 15 / (15 + 0.3 * population * new)))
    with pm.Model() as model:
        beta, gamma = pm.LogNormal("beta", np.log(0.5), 0.2), pm.LogNormal("gamma", -1.6, 0.2)
        i0 = pm.LogNormal("i0", -6, 0.5)
        pm.Deterministic("R0", beta / gamma)
        *_, new = pytensor.scan(
            step,
            outputs_info=[1 - i0, i0, None],
            non_sequences=[beta, gamma],
            n_steps=steps,
            return_updates=False,
        )
        mu = pm.Beta("reported", 6, 14) * population * new
        pm.NegativeBinomial("cases", mu=mu, alpha=pm.Gamma("phi", 4, 0.25), observed=y)
    return Case(model, {"beta": 0.5, "gamma": 0.2, "i0": 0.002, "reported": 0.3, "phi": 15.0})


@case
def change_point(size, rng):
    """A broken stick with an unknown knot and Student's t errors"""
    n = 80 * size
    t = np.sort(rng.uniform(0, 10, n))
    y = 1 + 0.2 * t - 0.9 * np.maximum(t - 6, 0) + 0.3 * rng.standard_t(5, n)
    with pm.Model() as model:
        bend = pm.Normal("change") * pt.maximum(t - pm.Uniform("knot", 2, 9), 0)
        mu = pm.Normal("level", 0, 3) + pm.Normal("slope") * t + bend
        nu, sigma = pm.Gamma("nu", 2, 0.1), pm.HalfStudentT("sigma", nu=3, sigma=1)
        pm.StudentT("y", nu=nu, mu=mu, sigma=sigma, observed=y)
    at = {"level": 1.0, "slope": 0.2, "change": -0.9, "knot": 6.0, "nu": 5.0, "sigma": 0.3}
    return Case(model, at)
