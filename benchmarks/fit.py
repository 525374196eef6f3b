"""Time `ig.fit` and its peers from model to 1,000 draws, with accuracy beside time.

    python benchmarks/fit.py posteriors [--models kidiq arK] [--methods fit nutpie]
    python benchmarks/fit.py glmm [--rows 25000 100000] [--methods fit]

Each method runs in a fresh process with an empty compile cache, and then a second time. Times are
CPU seconds, child processes included. The posteriors need posteriordb's data beside the checkout.
"""

import argparse
import logging
import os
import sys
import warnings
from pathlib import Path

import common
import numpy as np

SHARED = Path(__file__).resolve().parents[2] / "shared" / "models"
METHODS = ["fit", "advi", "laplace", "pathfinder", "dadvi", "nutpie"]
RADON = ["radon_centred", "radon_noncentred"]


def posteriors():
    sys.path.insert(0, str(SHARED))
    import posteriors

    return posteriors


def radon(centred):
    import pymc as pm

    data = posteriors().load_data("radon_mn")
    county, n = data["county_idx"] - 1, int(data["county_idx"].max())
    with pm.Model() as model:
        mu, beta = pm.Normal("mu", 0, 10), pm.Normal("beta", 0, 10)
        tau, sigma = pm.HalfNormal("tau"), pm.HalfNormal("sigma")
        if centred:
            a = pm.Normal("a", mu, tau, shape=n)
        else:
            a = pm.Deterministic("a", mu + tau * pm.Normal("z", shape=n))
        mean = a[county] + beta * data["floor_measure"]
        pm.Normal("y", mean, sigma, observed=data["log_radon"])
    return model


def moments(draws, names):
    dims = ("chain", "draw")
    return {
        name: {
            "mean": draws[name].mean(dims).values.tolist(),
            "sd": draws[name].std(dims).values.tolist(),
        }
        for name in names
    }


def radon_reference():
    import pymc as pm

    draws = pm.sample(10_000, chains=2, model=radon(False), random_seed=0, progressbar=False)
    return moments(draws.posterior, ["mu", "beta", "tau", "sigma", "a"])


def runner(method):
    """Import what the method needs, and return a function from a model to its draws."""
    import pymc as pm

    quiet = {"random_seed": 0, "progressbar": False}
    if method == "fit":
        import pymc_ig as ig

        fit = ig.fit
        return lambda: fit(**quiet)
    import arviz  # noqa: F401  (its import is not charged to the peers)

    if method == "advi":
        return lambda: pm.fit(**quiet).sample(1000, random_seed=0)
    if method == "nutpie":
        import nutpie  # noqa: F401

        options = {"chains": 1, "nuts_sampler": "nutpie", "compute_convergence_checks": False}
        return lambda: pm.sample(1000, **options, **quiet)
    from pymc_extras import inference

    if method == "pathfinder":
        return lambda: inference.fit_pathfinder(num_draws=1000, **quiet)
    if method == "laplace":
        return lambda: inference.fit_laplace(draws=1000, **quiet)
    return lambda: inference.fit_dadvi(n_draws=1000, **quiet)


def timed(run, model):
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    start = sum(os.times()[:4])
    with model:
        result = run()
    return sum(os.times()[:4]) - start, result.posterior


def one_posterior(name, method):
    run, found = runner(method), {}
    if name in RADON:
        model, names = radon(name == RADON[0]), ["mu", "beta", "tau", "sigma", "a"]
    else:
        model, names = posteriors().load(name)
    try:
        found["cold"], draws = timed(run, model)
        found["moments"] = moments(draws, [n for n in names if n in draws])
        if method in ("fit", "nutpie"):
            found["second"] = timed(run, model)[0]
    except Exception as error:  # a peer's failure is a result
        return {"failed": type(error).__name__}
    return found


def errors(found, reference):
    """Return the largest error of a mean, in reference sds, and of an sd, as a share."""

    def joined(table, key):
        return np.concatenate([np.ravel(table[name][key]) for name in found])

    sd = joined(reference, "sd")
    shift = abs(joined(found, "mean") - joined(reference, "mean")) / sd
    return shift.max(), abs(joined(found, "sd") / sd - 1).max()


def compare_posteriors(models, methods):
    names = [n for n in (*posteriors().NAMES, *RADON) if not models or n.startswith(tuple(models))]
    long_run = common.fresh(radon_reference, cold=False) if set(names) & set(RADON) else None
    ratios = {"cold, against the fastest peer": [], "second call, against nutpie": []}
    print("| model | method | cold s | second s | mean error | sd error |\n" + "|---" * 6 + "|")
    for name in names:
        reference, rows = long_run if name in RADON else posteriors().load(name)[1], {}
        for method in methods:
            row, label = common.fresh(one_posterior, name, method), name.split("-")[0]
            if "failed" in row:
                print(f"| {label} | {method} | {row['failed']} | | | |", flush=True)
                continue
            rows[method], (mean, sd) = row, errors(row["moments"], reference)
            second = f"{row['second']:.2f}" if "second" in row else ""
            print(
                f"| {label} | {method} | {row['cold']:.2f} | {second} | {mean:.2f} | {sd:.0%} |",
                flush=True,
            )
        if (ours := rows.pop("fit", None)) and rows:
            cold, second = ratios.values()
            cold.append(min(row["cold"] for row in rows.values()) / ours["cold"])
            second.extend([rows["nutpie"]["second"] / ours["second"]] if "nutpie" in rows else [])
    for what, values in ratios.items():
        if values:
            print(f"Speed-up, {what}: median {np.median(values):.1f}, least {min(values):.1f}")


def one_glmm(rows, method):
    seconds, draws = timed(runner(method), common.glmm(rows, rows // 10)[0])
    return {"seconds": seconds, "moments": moments(draws, ["b", "tau0"])}


def compare_glmm(sizes, methods):
    print("| rows | method | s | GB | b[0] | tau |\n" + "|---" * 6 + "|")
    for rows in sizes:
        for method in methods:
            row = common.fresh(one_glmm, rows, method)
            shown = [
                f"{np.ravel(x['mean'])[0]:.4f} ± {np.ravel(x['sd'])[0]:.4f}"
                for x in row["moments"].values()
            ]
            cells = [f"{rows:,}", method, f"{row['seconds']:.1f}", f"{row['GB']:.2f}", *shown]
            print(f"| {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=["posteriors", "glmm"])
    parser.add_argument("--models", nargs="+", help="the beginnings of their names")
    parser.add_argument("--methods", nargs="+", choices=METHODS)
    parser.add_argument("--rows", nargs="+", type=int, default=[25_000, 50_000, 100_000])
    args = parser.parse_args()
    if args.suite == "glmm":
        compare_glmm(args.rows, args.methods or ["fit", "nutpie"])
    else:
        compare_posteriors(args.models, args.methods or METHODS)


if __name__ == "__main__":
    common.run(globals())
