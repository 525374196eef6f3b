"""Smooths, fields and factors."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.interpolate import BSpline

from .case import Case, case, centred


@case
def p_spline(size, rng):
    """A cubic B-spline whose second differences are penalised by a Potential"""
    n, k = 80 * size, 10 + 2 * (size - 1)
    x = rng.random(n)
    basis = BSpline.design_matrix(x, np.arange(-3, k + 1) / (k - 3), 3).toarray()
    w = np.sin(np.linspace(0, 7, k))
    y = basis @ w + 0.3 * rng.normal(size=n)
    with pm.Model() as model:
        weights, tau = pm.Flat("w", shape=k), pm.HalfNormal("tau", 1)
        pm.Potential("penalty", pm.logp(pm.Normal.dist(0, tau), pt.diff(weights, n=2)).sum())
        mu = pm.Deterministic("mu", pm.math.dot(basis, weights))
        pm.Normal("y", mu, pm.Exponential("sigma", 1), observed=y)
    at = {"w": w, "tau": np.diff(w, 2).std(), "sigma": 0.3}
    return Case(model, at, ["w"], {"penalty": "prior"})


@case
def bym2(size, rng):
    """Disease mapping on a lattice with a scaled ICAR and independent effects"""
    rows, columns = round(4 * size**0.5), round(4 * size**0.5)
    n = rows * columns
    i, j = np.divmod(np.arange(n), columns)
    W = (abs(i[:, None] - i) + abs(j[:, None] - j) == 1).astype(int)
    values, vectors = np.linalg.eigh(np.diag(W.sum(1)) - W)
    root = vectors[:, 1:] / np.sqrt(values[1:])
    scaling = np.exp(np.log((root**2).sum(1)).mean())
    phi, theta = centred(root @ rng.normal(size=n - 1)), rng.normal(size=n)
    expected, x = rng.uniform(10, 60, n), rng.normal(size=n)
    field = 0.5 * (np.sqrt(0.4) * theta + np.sqrt(0.6 / scaling) * phi)
    y = rng.poisson(expected * np.exp(0.1 + 0.3 * x + field))
    with pm.Model(coords={"area": range(n)}) as model:
        rho = pm.Beta("rho", 0.5, 0.5)
        mixed = pt.sqrt(1 - rho) * pm.Normal("theta", dims="area")
        mixed += pt.sqrt(rho / scaling) * pm.ICAR("phi", W=W, dims="area")
        eta = pm.Normal("b0") + pm.Normal("b1") * x + pm.HalfNormal("sigma") * mixed
        pm.Poisson("cases", pt.exp(np.log(expected) + eta), observed=y, dims="area")
    at = {"rho": 0.6, "theta": theta, "phi": phi, "b0": 0.1, "b1": 0.3, "sigma": 0.5}
    return Case(model, at, ["theta", "phi"])


@case
def geostatistics(size, rng):
    """Counts at sites in a plane, with a Hilbert-space Gaussian process"""
    n, m = 70 * size, round(4 * size**0.25)
    sites = rng.uniform(-1, 1, (n, 2))
    # The Matérn 3/2 field, in the basis that the model uses.
    edge = 1.5 * np.ptp(sites, axis=0) / 2
    middle = (sites.max(0) + sites.min(0)) / 2
    omega = np.pi * (1 + np.indices((m, m)).reshape(2, -1).T) / (2 * edge)
    basis = (np.sin(omega * (sites - middle + edge)[:, None]) / np.sqrt(edge)).prod(-1)
    density = 0.8**2 * 6 * np.pi * 3**1.5 * 0.7**2 * (3 + 0.7**2 * (omega**2).sum(1)) ** -2.5
    z = rng.normal(size=m * m)
    y = rng.poisson(np.exp(1.5 + basis @ (np.sqrt(density) * z)))
    with pm.Model() as model:
        amplitude, length = pm.HalfNormal("eta", 1), pm.InverseGamma("ell", mu=0.7, sigma=0.25)
        gp = pm.gp.HSGP(m=[m, m], c=1.5, cov_func=amplitude**2 * pm.gp.cov.Matern32(2, ls=length))
        pm.Poisson("y", pt.exp(pm.Normal("b0", 1, 1) + gp.prior("f", X=sites)), observed=y)
    at = {"eta": 0.8, "ell": 0.7, "b0": 1.5, "f_hsgp_coeffs": z}
    return Case(model, at, ["f_hsgp_coeffs"])


@case
def factor_analysis(size, rng):
    """Two factors with triangular loadings, integrated out into an MvNormal"""
    n, d = 100 * size, 6
    below = np.tril_indices(d, -1, 2)
    loadings = np.zeros((d, 2))
    loadings[[0, 1], [0, 1]] = diagonal = np.array([1.0, 0.9])
    loadings[below] = free = np.array([0.3, 0.9, -0.5, 0.2, 0.9, -0.7, 0.6, 0.8, 0.5])
    psi = rng.uniform(0.5, 0.8, d)
    y = rng.normal(size=(n, 2)) @ loadings.T + psi * rng.normal(size=(n, d))
    with pm.Model(coords={"row": range(n), "measure": list("abcdef")}) as model:
        L = pt.zeros((d, 2))[[0, 1], [0, 1]].set(pm.HalfNormal("diagonal", 1, shape=2))
        L = L[below].set(pm.Normal("below", 0, 1, shape=len(free)))
        cov = L @ L.T + pt.diag(pm.Gamma("psi", 4, 6, dims="measure") ** 2)
        pm.MvNormal("y", pt.zeros(d), cov=cov, observed=y, dims=("row", "measure"))
    return Case(model, {"diagonal": diagonal, "below": free, "psi": psi})


@case
def growth_curves(size, rng):
    """Correlated intercepts and slopes, centred, under an LKJ prior, with missed visits"""
    children, age = 12 * size, np.linspace(-1, 1, 5)
    chol, mean = np.array([[1.0, 0], [0.25, 0.5]]), np.array([5.0, 1.5])
    effects = mean + rng.normal(size=(children, 2)) @ chol.T
    y = effects[:, :1] + effects[:, 1:] * age + 0.4 * rng.normal(size=(children, 5))
    child, visit = np.nonzero(rng.random(y.shape) > 0.1)
    with pm.Model(coords={"child": range(children), "term": ["intercept", "slope"]}) as model:
        L, _, _ = pm.LKJCholeskyCov("chol", n=2, eta=2, sd_dist=pm.Exponential.dist(1, shape=2))
        mu = pm.Normal("mu", [5, 0], 2, dims="term")
        ab = pm.MvNormal("ab", mu, chol=L, dims=("child", "term"))
        line = ab[child, 0] + ab[child, 1] * age[visit]
        pm.Normal("y", line, pm.HalfNormal("sigma"), observed=y[child, visit])
    at = {"chol": chol[np.tril_indices(2)], "mu": mean, "ab": effects, "sigma": 0.4}
    return Case(model, at, ["ab"])
