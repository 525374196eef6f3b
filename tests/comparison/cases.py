"""Models with their log evidence, from a closed form or from quadrature in NumPy."""

import numpy as np
import pymc as pm
import xarray as xr
from scipy import integrate, special, stats

import pymc_ig as ig

EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


def table(models, **kwargs):
    return ig.compare(models, **{"random_seed": 1, "progressbar": False} | kwargs)


def row(entry, **kwargs):
    """Return the cells of one model, and the reasons for those that are empty."""
    found = table({"m": entry}, **kwargs)
    return found.loc["m"], found.attrs["reasons"]["m"]


def fit(model, **kwargs):
    return ig.fit(model, **{"random_seed": 1, "progressbar": False} | kwargs)


def tree(chain=False, **draws):
    """Return draws (chain, draw, ...) as a DataTree, marked as a Markov chain's if asked."""
    variables = {
        name: (("chain", "draw", *(f"{name}_dim_{i}" for i in range(x.ndim - 2))), x)
        for name, x in draws.items()
    }
    shape = next(iter(draws.values())).shape[:2]
    coords = {"chain": np.arange(shape[0]), "draw": np.arange(shape[1])}
    groups = {"posterior": xr.Dataset(variables, coords)}
    if chain:
        diverging = (("chain", "draw"), np.zeros(shape, bool))
        groups["sample_stats"] = xr.Dataset({"diverging": diverging}, coords)
    return xr.DataTree.from_dict(groups)


def regression_data(n=60, k=3):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, k)) + 0.5
    return X, X @ rng.normal(size=k) + rng.normal(size=n)


def regression(n=60, k=3):
    """Normal-inverse-gamma, whose evidence is Student's t."""
    X, y = regression_data(n, k)
    with pm.Model() as model:
        sd = pm.math.sqrt(pm.InverseGamma("v", 3, 2))
        pm.Normal("y", X @ pm.Normal("b", 0, 2 * sd, shape=k), sd, observed=y)
    return model, stats.multivariate_t(shape=2 / 3 * (np.eye(n) + 4 * X @ X.T), df=6).logpdf(y)


def regression_draws(rng, shape=(2, 1000), n=60, k=3):
    """Return exact draws of that posterior."""
    X, y = regression_data(n, k)
    cov = np.linalg.inv(X.T @ X + np.eye(k) / 4)
    mean = cov @ X.T @ y
    v = (2 + (y @ y - mean @ X.T @ y) / 2) / rng.gamma(3 + n / 2, size=shape)
    return {"v": v, "b": mean + v[..., None] ** 0.5 * rng.multivariate_normal([0] * k, cov, shape)}


def beta_binomial():
    with pm.Model() as model:
        pm.Binomial("y", 10, pm.Beta("p", 1, 2), observed=[1, 0, 2])
    choices = np.log(special.comb(10, [1, 0, 2])).sum()
    return model, choices + special.betaln(4, 29) - special.betaln(1, 2)


def _effects(mu, tau, n, centred):
    if centred:
        return pm.Normal("a", mu, tau, shape=n)
    return mu + tau * pm.Normal("z", shape=n)


def schools(centred):
    with pm.Model() as model:
        a = _effects(pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5), 8, centred)
        pm.Normal("y", a, ERRORS, observed=EFFECTS)

    def density(tau):
        y = stats.multivariate_normal(cov=np.diag(ERRORS**2 + tau**2) + 25).logpdf(EFFECTS)
        return np.exp(y + 31) * stats.halfcauchy(scale=5).pdf(tau)

    return model, np.log(integrate.quad(density, 0, np.inf)[0]) - 31


def grouped_data(n=919, groups=85):
    """Simulate data like the radon survey's: a floor, a county and a log level for each house."""
    rng = np.random.default_rng(0)
    county = np.r_[:groups, rng.choice(groups, n - groups, p=rng.dirichlet(np.ones(groups) / 2))]
    floor = (rng.random(n) < 0.17).astype(float)
    return floor, county, rng.normal(1.5, 0.32, groups)[county] + rng.normal(-0.66 * floor, 0.73)


def radon(centred, data=None):
    """Varying intercepts. The two scales are integrated on a grid, and the rest in closed form."""
    floor, county, y = data or grouped_data()
    with pm.Model() as model:
        a = _effects(pm.Normal("mu", 0, 5), pm.HalfNormal("tau", 1), int(county.max()) + 1, centred)
        pm.Normal("y", a[county] + pm.Normal("b", 0, 5) * floor, pm.HalfNormal("s", 1), observed=y)
    columns = np.c_[np.ones(len(y)), floor, y]
    counts, sums = np.bincount(county), np.stack([np.bincount(county, x) for x in columns.T], 1)
    taus, ss, grid = (np.arange(300) + 0.5) / 200, np.linspace(0.4, 1.1, 351), []
    for tau in taus:
        shrink = tau**2 / (ss[:, None] ** 2 + counts * tau**2)
        gram = (columns.T @ columns - (shrink[:, None] * sums.T) @ sums) / ss[:, None, None] ** 2
        A, c = gram[:, :2, :2] + np.eye(2) / 25, gram[:, :2, 2:]
        square = gram[:, 2, 2] - (c * np.linalg.solve(A, c)).sum(axis=(1, 2))
        logdet = len(y) * np.log(2 * np.pi * ss**2) - np.log1p(-counts * shrink).sum(axis=1)
        logdet += np.linalg.slogdet(25 * A)[1]
        grid.append(stats.halfnorm.logpdf(tau) + stats.halfnorm.logpdf(ss) - (square + logdet) / 2)
    return model, special.logsumexp(grid) + np.log(0.005 * 0.002)
