"""The Bayesian bound against Bayes risks, against refitting, and as models grow.

    python benchmarks/bayesian.py [table] [radon] [scaling]

Times are CPU times, from the finished model to the answer.
"""

import sys
import time
from pathlib import Path

import numpy as np
import pymc as pm

import pymc_ig as ig

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests import datasets
from tests.bayesian import cases


def table():
    """Print bound ÷ risk for ten models, as the docs show it."""
    print("| Model | Variable | Risk | Textbook | `bayesian_crb` | Least, greatest | Error |")
    print("|---|---|---|---|---|---|---|")
    worst = -np.inf
    for name, build in cases.CASES.items():
        rows = cases.compare(build(), effort=3000)
        worst = max(worst, ((rows.ratio - 1) / rows.error).max() / cases.allowance(len(rows)))
        for i, (variable, x) in enumerate(rows.groupby("variable", sort=False)):
            spread = f"{x.ratio.min():.2f}, {x.ratio.max():.2f}" if len(x) > 1 else ""
            print(
                f"| {'' if i else name} | `{variable}` | {x.risk.mean():.3g} | "
                f"{x.textbook.mean():.2f} | {x.ratio.mean():.2f} | {spread} | "
                f"{x.error.mean():.2f} |",
                flush=True,
            )
    print(f"The greatest excess of a bound over its risk is {worst:.2f} of what error allows.")


def hierarchy(group, x):
    with pm.Model() as model:
        a = pm.Normal("a", pm.Normal("mu"), pm.HalfNormal("tau"), shape=int(group.max()) + 1)
        mean = a[group] + pm.Normal("beta") * np.asarray(x, float)
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=pm.Data("data", np.zeros(len(x))))
    return model


def chain(steps):
    with pm.Model() as model:
        start = pm.Normal.dist()
        x = pm.GaussianRandomWalk("x", sigma=pm.HalfNormal("tau"), init_dist=start, shape=steps)
        pm.Normal("y", x, pm.HalfNormal("sigma"), observed=np.zeros(steps))
    return model


def timed_bound(model, **options):
    """Return the seconds, and each element's relative error."""
    start = time.process_time()
    bound = ig.bayesian_crb(model, random_seed=0, progressbar=False, **options)
    seconds, rows = time.process_time() - start, bound.summary()
    return seconds, (rows["mcse"] / rows["variance"]).to_numpy()


def radon(replicates=40):
    """Time short single-chain refits, and scale them to the error that the bound reaches."""
    import nutpie

    (group, floor, _), rng = datasets.radon(), np.random.default_rng(0)
    ours, error = timed_bound(hierarchy(group, floor))
    print(f"bayesian_crb: {ours:.2f} s, median error {np.median(error):.1%}, max {error.max():.1%}")

    compiled, names = (
        nutpie.compile_pymc_model(hierarchy(group, floor)),
        ["mu", "tau", "a", "beta", "sigma"],
    )
    start, squared, variances = time.process_time(), [], []
    for seed in range(replicates):
        (mu, beta), (tau, sigma) = rng.normal(size=2), abs(rng.normal(size=2))
        a = rng.normal(mu, tau, 85)
        data = compiled.with_data(data=rng.normal(a[group] + beta * floor, sigma))
        options = {"chains": 1, "tune": 300, "draws": 300, "progress_bar": False}
        fit = nutpie.sample(data, seed=seed, save_warmup=False, **options).posterior
        draws = np.hstack([fit[name].to_numpy().reshape(300, -1) for name in names])
        squared.append((draws.mean(axis=0) - np.r_[mu, tau, a, beta, sigma]) ** 2)
        variances.append(draws.var(axis=0))
    each = (time.process_time() - start) / replicates
    print(f"nutpie, compilation left out: {each:.3f} s for each of {replicates} refits")
    for name, losses in {"squared errors": squared, "posterior variances": variances}.items():
        spread = np.std(losses, axis=0, ddof=1) / np.mean(losses, axis=0)
        needed = (np.median(spread) / np.median(error)) ** 2
        print(
            f"  the same median error from {name}: {needed:,.0f} refits, {needed * each:,.0f} s, "
            f"{needed * each / ours:,.0f} times as long"
        )


def scaling(draws=400):
    """Time a fixed number of draws, the pilot and the reading of the model included."""
    rng = np.random.default_rng(0)
    jobs = [
        ("groups of 5", n, lambda n: hierarchy(np.arange(5 * n) % n, rng.normal(size=5 * n)))
        for n in (10**2, 10**3, 10**4)
    ]
    jobs += [("steps", n, chain) for n in (10**3, 10**4, 10**5)]
    timed_bound(chain(10), draws=100)
    for unit, n, build in jobs:
        seconds, error = timed_bound(build(n), draws=draws)
        print(
            f"{n:>7,} {unit}: {seconds:6.2f} s, {1e6 * seconds / n:5.0f} µs each, "
            f"median error {np.median(error):.1%}",
            flush=True,
        )


if __name__ == "__main__":
    for job in (table, radon, scaling):
        if job.__name__ in sys.argv[1:] or not sys.argv[1:]:
            job()
