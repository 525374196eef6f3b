"""Seeded members of every family."""

import numpy as np

from pymc_ig import geometry as g


def _cov(rng, d):
    root = rng.normal(size=(d, d + 3))
    return root @ root.T / d


def _mixture(*components):
    first = g.Mixture(np.full(len(components), 1 / len(components)), components)
    return lambda rng: first.with_weights(rng.dirichlet(np.full(len(components), 8)))


MAKERS = {
    "Bernoulli": lambda rng: g.Bernoulli(rng.uniform(0.05, 0.95)),
    "Categorical": lambda rng: g.Categorical(rng.dirichlet([3] * 5)),
    "Poisson": lambda rng: g.Poisson(rng.lognormal()),
    "Exponential": lambda rng: g.Exponential(rng.lognormal()),
    "Gamma": lambda rng: g.Gamma(*rng.lognormal(size=2)),
    "Beta": lambda rng: g.Beta(*rng.lognormal(0.5, 0.7, size=2)),
    "Dirichlet": lambda rng: g.Dirichlet(rng.lognormal(size=4)),
    "Normal": lambda rng: g.Normal(rng.normal(), rng.lognormal(0, 0.5)),
    "MvNormal": lambda rng: g.MvNormal(rng.normal(size=3), _cov(rng, 3)),
    "Normal mixture": _mixture(g.Normal(-2, 1), g.Normal(0, 0.05), g.Normal(3, 2)),
    "Gamma mixture": _mixture(g.Gamma(0.5, 1), g.Exponential(0.1), g.Gamma(40, 10)),
    "Beta mixture": _mixture(g.Beta(0.6, 3), g.Beta(20, 20), g.Beta(5, 1)),
    "discrete mixture": _mixture(g.Poisson(2), g.Poisson(15), g.Categorical([0.7, 0.1, 0.2])),
}


def members(name, n, seed=0):
    rng = np.random.default_rng(seed)
    return [MAKERS[name](rng) for _ in range(n)]
