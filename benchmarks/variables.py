"""The cost of a model whose variables are made one by one in a loop.

python benchmarks/variables.py [shape [call ...]]
"""

import gc
import sys
import time

import numpy as np
import pymc as pm

import pymc_ig as ig

SIZES = (100, 1000)


def separate(n):
    """Each mean has an observed variable of its own."""
    rng = np.random.default_rng(0)
    with pm.Model() as model:
        sigma = pm.Gamma("sigma", 9, 9)
        for i in range(n):
            pm.Normal(f"y{i}", pm.Normal(f"m{i}"), sigma, observed=rng.normal(size=3))
    return model


def stacked(n):
    """The means are stacked for one observed variable."""
    with pm.Model() as model:
        means = pm.math.stack([pm.Normal(f"m{i}") for i in range(n)])
        data = np.random.default_rng(0).normal(size=(3, n))
        pm.Normal("y", means, pm.Gamma("sigma", 9, 9), observed=data)
    return model


def summed(n):
    """A regression adds up a term for each slope."""
    rng = np.random.default_rng(0)
    with pm.Model() as model:
        mean = sum(pm.Normal(f"m{i}") * (np.arange(2 * n) // 2 == i) for i in range(n))
        pm.Normal("y", mean, pm.Gamma("sigma", 9, 9), observed=rng.normal(size=2 * n))
    return model


def grouped(n):
    """Each group has a non-centred effect, a Deterministic and an observed variable."""
    rng = np.random.default_rng(0)
    with pm.Model() as model:
        mu, tau = pm.Normal("mu"), pm.Gamma("tau", 9, 9)
        for i in range(n):
            effect = pm.Deterministic(f"a{i}", mu + tau * pm.Normal(f"z{i}"))
            pm.Normal(f"y{i}", effect, 1, observed=rng.normal(rng.normal(), size=3))
    return model


def chained(n):
    """Each scale is the median of the next, and has an observed variable of its own."""
    rng, scale = np.random.default_rng(0), 1.0
    with pm.Model() as model:
        for i in range(n):
            scale = pm.LogNormal(f"m{i}", pm.math.log(scale), 0.02)
            pm.Normal(f"y{i}", 0, scale, observed=rng.normal(size=3))
    return model


def point(model):
    return {rv.name: 1.0 for rv in model.free_RVs}


QUIET = {"progressbar": False}
SEEDED = {"random_seed": 0, **QUIET}
SHAPES = {shape.__name__: shape for shape in (separate, stacked, summed, grouped, chained)}
CALLS = {
    "crb": lambda m: ig.fisher_information(m, point(m), **QUIET).crb().summary(),
    "observed_information": lambda m: ig.observed_information(m, point(m), **QUIET),
    "factor_graph": lambda m: ig.factor_graph(m, elements=True, **QUIET),
    "hierarchy": lambda m: ig.hierarchy(m, point(m), **QUIET),
    "bayesian_crb": lambda m: ig.bayesian_crb(m, draws=1000, **SEEDED),
    "find_mle": lambda m: ig.find_mle(m, start=point(m), **QUIET),
    "fit": lambda m: ig.fit(m, **SEEDED),
    "diagnose": lambda m: ig.diagnose(ig.fit(m, **SEEDED), model=m, **SEEDED),
    "mse_study": lambda m: ig.mse_study(m, "map", at=point(m), replicates=4, **SEEDED),
}


def seconds(call, model):
    """Return the processor time of a first call on the model."""
    gc.collect()
    start = time.process_time()
    call(model)
    return time.process_time() - start


def main():
    print("| Model | Call |", *(f"{n:,} variables |" for n in SIZES), "Ratio |")
    print("|---" * (3 + len(SIZES)) + "|")
    for shape in sys.argv[1:2] or SHAPES:
        for name in sys.argv[2:] or CALLS:
            CALLS[name](SHAPES[shape](3))  # imports
            times = [seconds(CALLS[name], SHAPES[shape](n)) for n in SIZES]
            cells = (f"{t:.2f} s |" for t in times)
            print(f"| {shape} | `{name}` |", *cells, f"{times[-1] / times[0]:.0f} |", flush=True)


if __name__ == "__main__":
    main()
