"""Bambi models, with its default priors."""

import numpy as np
import pandas as pd
from scipy.special import expit

from .case import Case, case


def _built(formula, data, **options):
    import bambi as bmb

    model = bmb.Model(bmb.Formula(*formula), pd.DataFrame(data), **options)
    model.build()
    return model


@case
def bambi_slopes(size, rng):
    """Bambi: negative binomial counts with an offset, and a slope for each site"""
    sites, n = 8 * size, 120 * size
    site, x, effort = np.arange(n) % sites, rng.normal(1, 1, n), rng.uniform(1, 3, n)
    z = rng.normal(size=(2, sites))
    mu = effort * np.exp(1 + 0.5 * z[0, site] + (0.4 + 0.3 * z[1, site]) * x)
    data = {"y": rng.negative_binomial(6, 6 / (6 + mu)), "x": x, "effort": effort, "site": site}
    model = _built(["y ~ x + offset(log(effort)) + (x | site)"], data, family="negativebinomial")
    latents = {"1|site_offset": z[0], "x|site_offset": z[1]}
    at = {"Intercept": 1.0, "x": 0.4, "alpha": 6.0, "1|site_sigma": 0.5, "x|site_sigma": 0.3}
    return Case(model, at | latents, list(latents))


@case
def bambi_distributional(size, rng):
    """Bambi: beta regression with a factor, and a formula for the precision"""
    n = 120 * size
    x, arm = rng.normal(2, 1, n), np.arange(n) % 3
    mu, kappa = expit(-1 + 0.5 * x + np.array([0, 0.4, -0.3])[arm]), np.exp(2 + 0.3 * x)
    data = {"y": rng.beta(mu * kappa, (1 - mu) * kappa), "x": x, "arm": np.array(list("abc"))[arm]}
    model = _built(["y ~ x + arm", "kappa ~ x"], data, family="beta")
    at = {"Intercept": -1.0, "x": 0.5, "arm": np.array([0.4, -0.3])}
    return Case(model, at | {"kappa_Intercept": 2.0, "kappa_x": 0.3})


@case
def bambi_spline(size, rng):
    """Bambi: Gamma regression on a B-spline of the day of the year"""
    from formulae import design_matrices

    n, term = 100 * size, "bs(day, df=5)"
    day, w = rng.uniform(0, 365, n), np.array([0.5, 1.2, -0.4, 0.6, 0.1])
    basis = design_matrices(term, pd.DataFrame({"day": day})).common[term]
    data = {"y": rng.gamma(5, np.exp(1 + basis @ w) / 5), "day": day}
    model = _built([f"y ~ {term}"], data, family="gamma", link="log")
    return Case(model, {"Intercept": 1.0, term: w, "alpha": 5.0})
