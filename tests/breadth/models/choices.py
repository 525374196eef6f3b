"""Tests, surveys, contests and counts of categories."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.special import expit, softmax

from .case import Case, case, centred, choose

ordered = pm.distributions.transforms.ordered


def _levels(eta, cuts):
    return np.diff(expit(cuts - eta[..., None]), prepend=0, append=1)


@case
def irt_2pl(size, rng):
    """Two-parameter logistic item response, persons by items"""
    persons, items = 30 * size, 6
    theta, a, b = rng.normal(size=persons), rng.lognormal(0, 0.2, items), np.linspace(-1, 1, items)
    y = rng.binomial(1, expit(a * (theta[:, None] - b)))
    coords = {"person": range(persons), "item": [f"Q{i + 1}" for i in range(items)]}
    with pm.Model(coords=coords) as model:
        ability = pm.Normal("ability", dims="person")
        slope = pm.LogNormal("discrimination", 0, 0.5, dims="item")
        logit = slope * (ability[:, None] - pm.Normal("difficulty", 0, 1.5, dims="item"))
        pm.Bernoulli("correct", logit_p=logit, observed=y, dims=("person", "item"))
    return Case(model, {"ability": theta, "discrimination": a, "difficulty": b}, ["ability"])


@case
def irt_graded(size, rng):
    """Graded response in long form, with ordered thresholds for each item"""
    persons, items = 30 * size, 4
    who, item = np.divmod(np.arange(persons * items), items)
    theta, a = rng.normal(size=persons), rng.lognormal(0.2, 0.2, items)
    cuts = np.array([-1.2, 0, 1.2]) + 0.3 * rng.normal(size=(items, 1))
    y = choose(rng, _levels(a[item] * theta[who], cuts[item]))
    with pm.Model(
        coords={"person": range(persons), "item": range(items), "cut": range(3)}
    ) as model:
        trait, slope = pm.Normal("trait", dims="person"), pm.LogNormal("a", 0, 0.5, dims="item")
        kappa = pm.Normal("kappa", [-1, 0, 1], 1, dims=("item", "cut"), transform=ordered)
        pm.OrderedLogistic("y", slope[item] * trait[who], kappa[item], compute_p=False, observed=y)
    return Case(model, {"trait": theta, "a": a, "kappa": cuts}, ["trait"])


@case
def monotonic_ordinal(size, rng):
    """Ordered probit with a monotonic effect of education, by a cumulated simplex"""
    n = 150 * size
    education, x = rng.integers(5, size=n), rng.normal(size=n)
    delta, cuts = np.array([0.4, 0.3, 0.2, 0.1]), np.array([-0.3, 0.7, 1.6])
    latent = 1.2 * np.r_[0, delta.cumsum()][education] + 0.5 * x + rng.normal(size=n)
    with pm.Model() as model:
        steps = pt.concatenate([pt.zeros(1), pm.Dirichlet("delta", np.full(4, 2.0))])
        eta = pm.Normal("b_edu") * pt.cumsum(steps)[education] + pm.Normal("b_x") * x
        kappa = pm.Normal("kappa", 0, 1.5, shape=3, transform=ordered, initval=[-1, 0, 1])
        pm.OrderedProbit("y", eta=eta, cutpoints=kappa, observed=np.searchsorted(cuts, latent))
    return Case(model, {"delta": delta, "b_edu": 1.2, "b_x": 0.5, "kappa": cuts})


@case
def bradley_terry(size, rng):
    """Paired comparisons with zero-sum abilities and a home advantage"""
    teams, games = 8 * size, 140 * size
    home = rng.integers(teams, size=games)
    away = (home + rng.integers(1, teams, size=games)) % teams
    skill = centred(0.8 * rng.normal(size=teams))
    won = rng.random(games) < expit(0.3 + skill[home] - skill[away])
    with pm.Model(coords={"team": [f"team {i}" for i in range(teams)]}) as model:
        ability = pm.ZeroSumNormal("ability", pm.HalfNormal("spread", 1), dims="team")
        logit = pm.Normal("home", 0, 0.5) + ability[home] - ability[away]
        pm.Bernoulli("won", logit_p=logit, observed=won)
    return Case(model, {"ability": skill, "spread": 0.8, "home": 0.3}, ["ability"])


@case
def discrete_choice(size, rng):
    """Conditional logit with a reference alternative and a willingness to pay"""
    n, modes = 150 * size, ["car", "bus", "rail"]
    cost, time = rng.uniform(1, 6, (n, 3)), rng.uniform(10, 60, (n, 3))
    y = choose(rng, softmax(np.array([0, -0.5, 0.3]) - 0.5 * cost - 0.04 * time, axis=1))
    with pm.Model(coords={"mode": modes, "other": modes[1:], "trip": range(n)}) as model:
        asc = pt.set_subtensor(pt.zeros(3)[1:], pm.Normal("asc", dims="other"))
        b_cost, b_time = pm.Normal("b_cost", -0.5, 0.5), pm.Normal("b_time", 0, 0.05)
        utility = asc + b_cost * pm.Data("cost", cost) + b_time * pm.Data("time", time)
        p = pm.Deterministic("p", pm.math.softmax(utility, axis=1), dims=("trip", "mode"))
        pm.Deterministic("value_of_time", 60 * b_time / b_cost)
        pm.Categorical("choice", p, observed=y, dims="trip")
    return Case(model, {"asc": np.array([-0.5, 0.3]), "b_cost": -0.5, "b_time": -0.04})


@case
def mrp(size, rng):
    """Multilevel regression on survey cells, some empty, and poststratification"""
    states, ages = 8 * size, 4
    state, age, male = (i.ravel() for i in np.indices((states, ages, 2)))
    census = rng.dirichlet(np.full(len(state), 2.0))
    n = rng.multinomial(900 * size, census) * (rng.random(len(state)) > 0.05)
    zs, za = rng.normal(size=states), rng.normal(size=ages)
    yes = rng.binomial(n, expit(-0.2 + 0.3 * male + 0.5 * zs[state] + 0.4 * za[age]))
    coords = {"state": range(states), "age": ["18-29", "30-44", "45-64", "65+"]}
    with pm.Model(coords=coords) as model:
        by_state = pm.Normal("z_state", dims="state") * pm.Exponential("sd_state", 2)
        by_age = pm.Normal("z_age", dims="age") * pm.Exponential("sd_age", 2)
        eta = pm.Normal("intercept") + pm.Normal("male") * male + by_state[state] + by_age[age]
        p = pm.math.sigmoid(eta)
        pm.Deterministic("support", pt.dot(census, p))
        pm.Binomial("yes", n, p, observed=yes)
    at = {"intercept": -0.2, "male": 0.3, "sd_state": 0.5, "sd_age": 0.4}
    return Case(model, at | {"z_state": zs, "z_age": za}, ["z_state", "z_age"])


@case
def dirichlet_multinomial(size, rng):
    """Overdispersed counts of species in forests"""
    forests, frac = 20 * size, np.array([0.45, 0.3, 0.15, 0.1])
    total = rng.integers(30, 70, forests)
    counts = rng.multinomial(total, rng.dirichlet(8 * frac, forests))
    coords = {"tree": ["pine", "oak", "ebony", "rosewood"], "forest": range(forests)}
    with pm.Model(coords=coords) as model:
        a = pm.Dirichlet("frac", np.ones(4), dims="tree") * pm.LogNormal("conc", 2, 1)
        pm.DirichletMultinomial("counts", n=total, a=a, observed=counts, dims=("forest", "tree"))
    return Case(model, {"frac": frac, "conc": 8.0})
