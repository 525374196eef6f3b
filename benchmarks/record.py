"""Record what the public calls return on the breadth models, or compare with such a record.

    python benchmarks/record.py before.pickle            # writes it
    python benchmarks/record.py before.pickle --compare  # after a change that should alter nothing

A record holds each call's seeded numbers, its notes, verdicts or refusal, and its CPU time.
"""

import argparse
import pickle
import re
import signal
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

import pymc_ig as ig

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.breadth import cases

SEEDED = {"random_seed": 0, "progressbar": False}
LONGEST = 2  # CPU seconds; a call that takes longer is left out of a new record


class Timeout(BaseException):
    """A call ran out of time."""


def calls(case):
    """Return the calls by name. Those that need draws share those of one fit."""
    model, at, latents, fits = case.model, case.at, case.latents, []
    roles = {"potentials": case.potentials}
    options = SEEDED | roles

    def fitted():
        fits[:] = fits or [ig.fit(model, draws=400, **SEEDED)]
        return fits[0].copy()

    always = {
        "fisher": lambda: ig.fisher_information(model, at, **options),
        "crb": lambda: ig.fisher_information(model, at, **options).crb(),
        "observed": lambda: ig.observed_information(model, at, space="unconstrained", **options),
        "graph": lambda: ig.factor_graph(model).labels,
        "hierarchy": lambda: ig.hierarchy(model, at, **roles),
        "bayesian": lambda: ig.bayesian_information(model, draws=200, **SEEDED),
        "bayesian_crb": lambda: ig.bayesian_crb(model, **SEEDED),
        "mle": lambda: ig.find_mle(model, marginalize=latents or None, **options),
        "fit": fitted,
        "diagnose": lambda: ig.summary(ig.diagnose(fitted(), model, **SEEDED)),
        "compare": lambda: ig.compare({"m": (model, fitted())}, **options),
        "study": lambda: ig.mse_study(model, at=at, estimator="map", replicates=20, **SEEDED),
    }
    marginal = {
        "marginal_fisher": lambda: ig.fisher_information(model, at, latents, **options),
        "marginal_observed": lambda: ig.observed_information(model, at, latents, **options),
        "latents": lambda: ig.latent_marginals(model, case.parameters, **options),
        "em": lambda: ig.em(model, marginalize=latents, **options),
    }
    return always | (marginal if latents else {})


def contents(result):
    """Return a result's arrays and texts, by name."""
    if isinstance(result, xr.DataTree):
        return {
            f"{node.path}/{key}": x
            for node in result.subtree
            for key, x in contents(node.to_dataset()).items()
        }
    if isinstance(result, xr.Dataset):
        kept = {k: np.asarray(x) for k, x in result.attrs.items() if not re.search("_at|time", k)}
        return {name: x.values for name, x in result.items()} | kept
    if isinstance(result, pd.DataFrame):
        return {name: np.asarray(x) for name, x in result.items()} | {"attrs": str(result.attrs)}
    if isinstance(result, list | tuple):
        return {"labels": np.asarray(result)}
    table = contents(result.summary()) if hasattr(result, "summary") else {}
    matrix = {"matrix": result.matrix.data} if isinstance(result, ig.Information) else {}
    return table | matrix | {"notes": " ".join(getattr(result, "notes", ()))}


def run(call, limit):
    start = time.process_time()
    signal.setitimer(signal.ITIMER_PROF, limit, 1)
    try:
        result = contents(call())
    except Timeout:
        result = {"timeout": ""}
    except Exception as error:
        result = {"refusal": str(error)}
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    return result, time.process_time() - start


def differences(old, new, tolerance):
    """Yield what has changed or gone. A part that is only new is no change."""
    for key in sorted(old):
        if key not in new:
            yield f"{key} is gone. {new.get('refusal', '')[:200]}"
            continue
        a, b = np.asarray(old[key]), np.asarray(new[key])
        if a.shape == b.shape and a.dtype.kind == b.dtype.kind == "f":
            size = abs(a[np.isfinite(a)]).max(initial=0)
            if not np.allclose(a, b, rtol=0, atol=tolerance * size, equal_nan=True):
                yield f"{key} moved by {np.nanmax(abs(a - b), initial=0) / size:.1e} of its size"
        elif str(a.tolist()) != str(b.tolist()):
            yield f"{key} was {str(a)[:200]!r} and is {str(b)[:200]!r}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("record", type=Path)
    parser.add_argument("--compare", action="store_true")
    parser.add_argument("--models", nargs="+", default=cases.names())
    parser.add_argument("--calls", nargs="+")
    parser.add_argument("--tolerance", type=float, default=1e-10)
    args = parser.parse_args()

    def expire(*_):
        raise Timeout

    signal.signal(signal.SIGPROF, expire)
    warnings.simplefilter("ignore")
    record = pickle.loads(args.record.read_bytes()) if args.compare else {}
    seconds, changed = [], 0
    for model in args.models:
        for name, call in calls(cases.build(model)).items():
            if args.calls and name not in args.calls:
                continue
            if not args.compare:
                has_draws = name not in ("diagnose", "compare") or (model, "fit") in record
                result, spent = run(call, LONGEST) if has_draws else ({"timeout": ""}, 0)
                if "timeout" not in result:
                    record[model, name] = result, spent
            elif (model, name) in record:
                (old, before), (new, after) = record[model, name], run(call, 15 * LONGEST)
                seconds.append((before, after))
                lines = list(differences(old, new, args.tolerance))
                changed += bool(lines)
                for line in lines[:3]:
                    print(f"{model}, {name}: {line}", flush=True)
    if args.compare:
        before, after = np.sum(seconds, axis=0)
        print(f"{changed} of {len(seconds)} results changed; {after:.0f} s against {before:.0f} s.")
    else:
        args.record.write_bytes(pickle.dumps(record))
        print(f"Recorded {len(record)} results.")


if __name__ == "__main__":
    with np.errstate(all="ignore"):
        main()
