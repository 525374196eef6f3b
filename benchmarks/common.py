"""What the benchmarks share: a model, and a fresh process for each measurement."""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time

import numpy as np


def glmm_data(rows, *levels):
    """Simulate a logistic model with 8 slopes and an effect for each factor."""
    rng = np.random.default_rng(0)
    X, b = rng.normal(size=(rows, 8)), rng.normal(size=8) / 3
    groups = [rng.permutation(np.arange(rows) % n) for n in levels]
    effects = [rng.normal(size=n) / 2 for n in levels]
    eta = X @ b + sum(a[g] for a, g in zip(effects, groups, strict=True))
    return X, groups, (rng.random(rows) < 1 / (1 + np.exp(-eta))).astype(int), b, effects


def glmm(rows, *levels):
    """Return the PyMC model, centred, and the true point."""
    import pymc as pm

    X, groups, y, b, effects = glmm_data(rows, *levels)
    at = {"b": b}
    with pm.Model() as model:
        eta = X @ pm.Normal("b", shape=8)
        for i, (g, a) in enumerate(zip(groups, effects, strict=True)):
            mu = 0 if i else pm.Normal("mu")
            eta += pm.Normal(f"a{i}", mu, pm.HalfNormal(f"tau{i}"), shape=len(a))[g]
            at |= {f"a{i}": a, f"tau{i}": 0.5, "mu": 0.0}
        pm.Bernoulli("y", logit_p=eta, observed=y)
    return model, at


def timed(function, *args):
    """Return the seconds that a call takes, and its result."""
    start = time.perf_counter()
    result = function(*args)
    return time.perf_counter() - start, result


def fresh(job, *args, cold=True, timeout=None):
    """Run a function of the calling script in a new process; `cold` empties the compile cache."""
    with tempfile.TemporaryDirectory() as cache:
        flags = {"PYTENSOR_FLAGS": f"base_compiledir={cache}", "NUMBA_CACHE_DIR": cache}
        command = [sys.executable, sys.argv[0], "--job", job.__name__, json.dumps(args)]
        env = os.environ | (flags if cold else {})
        out = subprocess.run(command, env=env, stdout=subprocess.PIPE, check=True, timeout=timeout)
    return json.loads(out.stdout.splitlines()[-1])


def run(names):
    """Run the script's `main`, or the job that `fresh` asked for, adding its peak memory."""
    if sys.argv[1:2] != ["--job"]:
        return names["main"]()
    result = names[sys.argv[2]](*json.loads(sys.argv[3]))
    return print(json.dumps(result | {"GB": resource.getrusage(0).ru_maxrss / 1e6}))
