"""Time `ig.fit` and its peers from model to 1,000 draws, with accuracy beside time.

    python benchmarks/fit.py posteriors [--models diamonds garch] [--methods fit nutpie]
    python benchmarks/fit.py glmm [--rows 25000 100000] [--methods fit]

Each method runs in a fresh process with an empty compile cache, and then a second time. Times are
CPU seconds, child processes included.
"""

import argparse
import logging
import os
import sys
import warnings
from pathlib import Path

import common
import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from functools import partial

from tests.approximation import posteriors

METHODS = ["fit", "advi", "laplace", "pathfinder", "dadvi", "nutpie"]


MODELS = posteriors.MODELS | {
    "radon_centred": partial(posteriors.radon, True),
    "radon_noncentred": partial(posteriors.radon, False),
}


def long_run(name):
    return posteriors.reference(MODELS[name.replace("_centred", "_noncentred")](), 10_000)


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
    model = MODELS[name]()
    try:
        found["cold"], draws = timed(run, model)
        found["moments"] = posteriors.moments(draws)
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
    names = [n for n in MODELS if not models or n.startswith(tuple(models))]
    ratios = {"cold, against the fastest peer": [], "second call, against nutpie": []}
    print("| model | method | cold s | second s | mean error | sd error |\n" + "|---" * 6 + "|")
    for name in names:
        reference, rows = common.fresh(long_run, name, cold=False), {}
        for method in methods:
            row = common.fresh(one_posterior, name, method)
            if "failed" in row:
                print(f"| {name} | {method} | {row['failed']} | | | |", flush=True)
                continue
            rows[method], (mean, sd) = row, errors(row["moments"], reference)
            second = f"{row['second']:.2f}" if "second" in row else ""
            print(
                f"| {name} | {method} | {row['cold']:.2f} | {second} | {mean:.2f} | {sd:.0%} |",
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
    return {"seconds": seconds, "moments": posteriors.moments(draws.dataset[["b", "tau0"]])}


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
