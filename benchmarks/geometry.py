"""Jeffreys' prior, Fisher-Rao distances and orders of interaction, beside the alternatives.

python benchmarks/geometry.py

Times are CPU seconds. Each prior is built and compiled in a new process with an empty cache.
"""

import time
from itertools import combinations

import numpy as np
from common import fresh, run


def cpu(function, *args):
    start = time.process_time()
    result = function(*args)
    return time.process_time() - start, result


def prior(way, rows, columns):
    """A logistic regression, where the Hessian of the likelihood happens to be the right matrix."""
    import pymc as pm
    import pytensor.tensor as pt
    from pytensor.gradient import hessian

    from pymc_ig import jeffreys_prior

    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(rows, columns)), rng.integers(2, size=rows)
    with pm.Model() as model:
        beta = pm.Flat("beta", shape=columns)
        p = pt.sigmoid(X @ beta)
        observed = pm.Bernoulli("y", p, observed=y)
        start = time.process_time()
        if way == "jeffreys_prior":
            term = jeffreys_prior()
        elif way == "by hand":
            term = pt.linalg.slogdet(X.T * (p * (1 - p)) @ X)[1] / 2
        else:
            term = pt.linalg.slogdet(-hessian(pm.logp(observed, y).sum(), beta))[1] / 2
        pm.Potential("jeffreys", term)
        function = model.logp_dlogp_function(ravel_inputs=True)
    function.set_extra_values({})
    value = function(x := np.full(columns, 0.1))[0]
    first = time.process_time() - start
    each = cpu(lambda: [function(x) for _ in range(100)])[0] / 100
    return {"first": first, "each": each, "logp": float(value)}


def boundary_value(p, q):
    """The geodesic equation in natural coordinates, by SciPy's collocation."""
    from scipy.integrate import solve_bvp

    n, t = p.dimension, np.linspace(0, 1, 30)

    def motion(t, y):
        x, v = np.maximum(y[:n].T, 1e-3), y[n:].T
        up, at, down = (p.at("natural", abs(x + h * v)).metric() for h in (1e-6, 0, -1e-6))
        return np.r_[v.T, -np.linalg.solve(at, (up - down) @ v[..., None] / 4e-6)[..., 0].T]

    def ends(a, b):
        return np.r_[a[:n] - p.natural, b[:n] - q.natural]

    x = np.geomspace(p.natural, q.natural, len(t)).T
    found = solve_bvp(motion, ends, t, np.r_[x, np.gradient(x, t, axis=1)], tol=1e-5)
    v = found.y[n:, 0]
    return np.sqrt(v @ p.metric() @ v) if found.success else np.nan


def log_linear(counts):
    """The drops in deviance of statsmodels' Poisson regressions, in nats."""
    import statsmodels.api as sm

    cells = np.indices(counts.shape).reshape(counts.ndim, -1)
    columns, deviances = [], []
    for order in range(counts.ndim):
        for axes in map(list, combinations(range(counts.ndim), order)):
            for levels in np.ndindex(*(counts.shape[a] - 1 for a in axes)):
                columns.append(np.all(levels == cells[axes].T - 1, axis=1))
        glm = sm.GLM(counts.ravel(), 1.0 * np.transpose(columns), sm.families.Poisson())
        deviances.append(glm.fit().deviance)
    return -np.diff([*deviances, 0]) / (2 * counts.sum())


def main():
    import statsmodels.api  # noqa: F401  (outside the timings)
    from scipy import integrate  # noqa: F401

    from pymc_ig import geometry as g

    rng = np.random.default_rng(0)
    pairs = [(g.Beta(2, 3), g.Beta(8, 1)), (g.Beta(300, 20), g.Beta(20, 300))]
    for p, q in [*pairs, g.Dirichlet(rng.lognormal(1, size=(2, 10)))]:
        (ours, found), (theirs, other) = cpu(g.fisher_rao, p, q), cpu(boundary_value, p, q)
        print(f"{repr(p)[:30]:31}{ours:.3f} s {found}; solve_bvp {theirs:.3f} s {other:.8f}")
    for shape in (4, 4, 4), (2,) * 10, (6, 6, 6, 6):
        counts = rng.poisson(10 * rng.lognormal(size=shape)) + 1
        (ours, found), (theirs, other) = cpu(g.interactions, counts), cpu(log_linear, counts)
        gap = abs(found.orders - other).max()
        print(f"orders of {shape}: {ours:.3f} s; statsmodels {theirs:.3f} s; differ by {gap:.0e}")
    for way in "jeffreys_prior", "by hand", "Hessian":
        found = fresh(prior, way, 5000, 20)
        print(
            f"{way:15} first gradient {found['first']:.1f} s, then {1e3 * found['each']:.2f} ms; "
            f"logp {found['logp']:.6f}"
        )


if __name__ == "__main__":
    run(globals())
