"""The log evidence: whether its errors are honest, its time beside SMC's, and large models.

python benchmarks/evidence.py [errors [RUNS] | smc [RUNS] | cold [MODEL ...] | large]
"""

import logging
import sys
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pymc as pm
from common import fresh, glmm, run

import pymc_ig as ig

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from tests import datasets
from tests.comparison import cases


def radon(centred):
    county, floor, log_radon = datasets.radon()
    return cases.radon(centred, (floor, county, log_radon))


MODELS = {
    "regression": cases.regression,
    "beta-binomial": cases.beta_binomial,
    "schools, centred": partial(cases.schools, True),
    "schools, non-centred": partial(cases.schools, False),
    "radon, centred": partial(radon, True),
    "radon, non-centred": partial(radon, False),
}


def timed(work, *args, **kwargs):
    """Return the CPU seconds that a call takes, and its result."""
    start = time.process_time()
    result = work(*args, **kwargs)
    return time.process_time() - start, result


def evidence(entry, seed):
    return cases.row(entry, random_seed=seed)[0]


def errors(runs=40, *names):
    """Repeat everything, the sampling included, and count the errors within two standard errors."""
    import nutpie

    print("| Model | Draws | Bridged | Mean error | RMSE | Mean mcse | Within 2 mcse |")
    for name in names or MODELS:
        model, truth = MODELS[name]()
        sample = partial(nutpie.sample, nutpie.compile_pymc_model(model), chains=4, cores=1)
        for kind in ("NUTS", "ig.fit"):
            found = [
                evidence(
                    (model, sample(seed=seed + 1, progress_bar=False)) if kind == "NUTS" else model,
                    seed,
                )
                for seed in range(int(runs))
            ]
            error = np.array([row.log_evidence - truth for row in found])
            mcse = np.array([row.log_evidence_mcse for row in found])
            bridged = sum("bridge" in row.evidence_method for row in found)
            print(
                f"| {name} | {kind} | {bridged} | {error.mean():.4f} | {_rms(error):.4f} | "
                f"{mcse.mean():.4f} | {(abs(error) < 2 * mcse).sum()} of {len(error)} |",
                flush=True,
            )


def _rms(x):
    return np.sqrt(np.mean(np.square(x)))


def _ours(model, seed, criteria="log_evidence"):
    return cases.row(model, random_seed=seed, criteria=criteria)[0].log_evidence


def _smc(model, seed, draws=2000):
    idata = pm.sample_smc(
        draws, model=model, chains=4, cores=1, random_seed=seed, progressbar=False
    )
    stages = idata["sample_stats"]["log_marginal_likelihood"].to_numpy().reshape(4, -1)
    chains = [np.hstack(chain).astype(float) for chain in stages]
    return np.logaddexp.reduce([chain[np.isfinite(chain)][-1] for chain in chains]) - np.log(4)


def smc(runs=3, *names):
    """Time the evidence and the whole table from a new model, beside SMC on a warm cache.

    SMC runs with its default 2,000 particles a chain, and with more until it is as accurate or
    takes ten times as long.
    """
    ig.compare({"imports": cases.beta_binomial()[0]}, progressbar=False)

    def measure(name, work, *args):
        found = []
        for seed in range(int(runs)):
            model, truth = MODELS[name]()
            seconds, value = timed(work, model, seed, *args)
            found.append((seconds, value - truth))
        seconds, error = np.transpose(found)
        return np.median(seconds), _rms(error)

    print("| Model | Table, s | Evidence, s | RMSE | Particles | sample_smc, s | RMSE | Ratio |")
    for name in names or MODELS:
        whole, _ = measure(name, _ours, None)
        ours, error = measure(name, _ours)
        for draws in (2000, 8000, 32_000):
            theirs, other = measure(name, _smc, draws)
            print(
                f"| {name} | {whole:.2f} | {ours:.2f} | {error:.4f} | {draws:,} | {theirs:.1f} | "
                f"{other:.4f} | {theirs / ours:.0f} |",
                flush=True,
            )
            if other <= error or theirs > 10 * ours:
                break


def first_call(name, method):
    model, truth = MODELS[name]()
    seconds, value = timed({"ours": _ours, "smc": _smc}[method], model, 0)
    return {"seconds": seconds, "error": abs(value - truth)}


def cold(*names):
    """Time one call in a new process with an empty compile cache, and what that call imports."""
    print("| Model | Evidence, s | Error | sample_smc, s | Error | Ratio |")
    for name in names or MODELS:
        ours, theirs = (fresh(first_call, name, method) for method in ("ours", "smc"))
        cells = " | ".join(f"{x['seconds']:.1f} | {x['error']:.4f}" for x in (ours, theirs))
        print(f"| {name} | {cells} | {theirs['seconds'] / ours['seconds']:.0f} |", flush=True)


def large():
    """Time the table on 10⁵ rows and 10⁴ groups, after `ig.fit`."""
    floor, county, y = cases.grouped_data(100_000, 10_000)
    with pm.Model() as normal:
        a = pm.Normal("a0", pm.Normal("mu"), pm.HalfNormal("tau"), shape=10_000)
        pm.Normal("y", a[county] + pm.Normal("b") * floor, pm.HalfNormal("s"), observed=y)
    for name, model in {"normal": normal, "logistic": glmm(100_000, 10_000)[0]}.items():
        fitting, idata = timed(cases.fit, model)
        seconds, (row, _) = timed(cases.row, (model, idata), marginalize="a0")
        print(f"{name}: fit {fitting:.0f} s, compare {seconds:.0f} s\n{row}", flush=True)


def main():
    jobs = {"errors": errors, "smc": smc, "cold": cold, "large": large}
    for job in sys.argv[1:2] or jobs:
        jobs[job](*sys.argv[2:])


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.getLogger("pymc").setLevel(logging.ERROR)
    run(globals())
