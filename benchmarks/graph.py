"""Gibbs sweeps against PyMC's own step method, and the cost of large element graphs.

Run as `python benchmarks/graph.py [gibbs] [graph]`. Times are CPU times.
"""

import resource
import sys
import time
from collections.abc import Callable

import numpy as np
import pymc as pm

import pymc_ig as ig

MEANS = np.array([-3.0, 0.0, 3.0])


def seconds(call: Callable, repeats: int = 1, rounds: int = 1) -> float:
    """Return the median over rounds of the mean time of a call."""
    times = []
    for _ in range(rounds):
        start = time.process_time()
        for _ in range(repeats):
            call()
        times.append((time.process_time() - start) / repeats)
    return float(np.median(times))


def mixture(n: int) -> tuple[pm.Model, np.ndarray]:
    rng = np.random.default_rng(0)
    y = rng.normal(rng.choice(MEANS, n))
    with pm.Model() as model:
        z = pm.Categorical("z", pm.Dirichlet("w", np.ones(3)), shape=n)
        pm.Normal("y", pm.Normal("mu", MEANS, 2)[z], pm.HalfNormal("sigma"), observed=y)
    return model, y


def sweep(method: type, model: pm.Model, repeats: int) -> tuple[float, float]:
    """Return the time to set up and sweep once, and that of each later sweep."""
    point, start = model.initial_point(), time.process_time()
    step = method([model["z"]], model=model, rng=0)
    point.update(step.step(point)[0])
    first = time.process_time() - start
    return first, seconds(lambda: point.update(step.step(point)[0]), repeats, rounds=5)


def by_hand(y: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    weights = np.exp(np.log(1 / 3) - 0.5 * (y[:, None] - MEANS) ** 2).cumsum(1)
    return (weights < rng.random((len(y), 1)) * weights[:, -1:]).sum(1)


def gibbs() -> None:
    (model, y), rng = mixture(2000), np.random.default_rng(0)
    ours, theirs = (
        sweep(ig.BlanketGibbs, model, 200),
        sweep(pm.CategoricalGibbsMetropolis, model, 3),
    )
    print("2,000 labels of 3 classes: first sweep with set-up, later sweeps")
    for name, (first, later) in {
        "BlanketGibbs": ours,
        "CategoricalGibbsMetropolis": theirs,
    }.items():
        print(f"  {name:27} {first:6.2f} s {1e3 * later:8.2f} ms")
    print(f"  {'NumPy by hand':36} {1e3 * seconds(lambda: by_hand(y, rng), 200, 5):8.2f} ms")
    print(f"  ratio {theirs[1] / ours[1]:.0f}")
    for n in (10**3, 10**4, 10**5, 10**6):
        first, later = sweep(ig.BlanketGibbs, mixture(n)[0], max(10**5 // n, 1))
        print(f"{n:>9,} labels {first:6.2f} s {1e3 * later:8.2f} ms {1e9 * later / n:5.0f} ns each")


def hierarchy(n: int) -> pm.Model:
    """Groups of 10 observations, after one group of a tenth of them all."""
    rng, group = np.random.default_rng(0), (np.arange(n) // 10 - n // 100 + 1).clip(0)
    with pm.Model() as model:
        a = pm.Normal("a", pm.Normal("mu"), pm.HalfNormal("tau"), shape=int(group[-1]) + 1)
        mean = a[group] + pm.Normal("beta") * rng.normal(size=n)
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=rng.normal(size=n))
    return model


def graph_of(n: int) -> None:
    model = hierarchy(n)
    build = seconds(lambda: ig.factor_graph(model, elements=True))
    first = seconds(lambda: ig.markov_blanket("a[1]", model).members)
    small = seconds(lambda: ig.markov_blanket("a[2]", model).members, 200, 3)
    large = seconds(lambda: ig.markov_blanket("a[0]", model).members, 1, 3)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(
        f"{n:>9,} observations: graph {build:.2f} s, peak {peak:.2f} GiB; blankets: first "
        f"{1e3 * first:.1f} ms, of 14 {1e3 * small:.2f} ms, of {n // 10 + 4:,} {1e3 * large:.1f} ms"
    )


def graph() -> None:
    for n in (10**4, 10**5, 10**6):
        graph_of(n)


if __name__ == "__main__":
    for part in (graph, gibbs):  # the graph first, so that the peak of memory is its own
        if part.__name__ in (sys.argv[1:] or [part.__name__]):
            part()
