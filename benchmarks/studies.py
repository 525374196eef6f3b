"""Time `mse_study` and `sample_size` against the loops that a user would write by hand.

    python benchmarks/studies.py [--cold] [CASE ...]

Each side runs in a new process, and is timed from the finished model to the MSE, compilation
included. By default PyTensor's cache is filled by a short run first; `--cold` starts it empty.
The loops compile once and swap a pm.Data, and do not compute the bound, which `mse_study` does.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time

import numpy as np
import pymc as pm
import pytensor
from pymc.blocking import DictToArrayBijection
from scipy.optimize import minimize

import pymc_ig as ig


def logistic(n=200):
    x = np.random.default_rng(0).normal(size=(n, 4))
    with pm.Model() as model:
        b = pm.Normal("b", 0, 2.5, shape=4)
        pm.Bernoulli("y", logit_p=x @ b, observed=pm.Data("data", np.zeros(n, int)))
    return model, {"b": np.array([1.0, -0.5, 0.0, 0.3])}


def groups(n=3000, k=100):
    rng = np.random.default_rng(0)
    x, group = rng.normal(size=(n, 4)), np.arange(n) % k
    with pm.Model() as model:
        a, b = pm.Normal("a", 0, 1, shape=k), pm.Normal("b", 0, 1, shape=4)
        sigma = pm.HalfNormal("sigma")
        pm.Normal("y", a[group] + x @ b, sigma, observed=pm.Data("data", np.zeros(n)))
    return model, {"a": rng.normal(size=k), "b": np.full(4, 0.5), "sigma": 0.7}


def simulate(model, at, replicates):
    return pm.draw(pm.do(model, at)["y"], replicates, random_seed=1)


def nutpie_loop(model, at, replicates):
    import nutpie

    compiled = nutpie.compile_pymc_model(model)
    options = {"draws": 500, "tune": 400, "chains": 2, "cores": 1, "progress_bar": False}
    fits = (
        nutpie.sample(compiled.with_data(data=y), seed=i, save_warmup=False, **options)
        for i, y in enumerate(simulate(model, at, replicates))
    )
    return [fit.posterior["b"].mean(("chain", "draw")).to_numpy() for fit in fits]


def pymc_loop(model, at, replicates):
    step, means = pm.NUTS(model=model), []
    options = {"draws": 500, "tune": 400, "chains": 2, "cores": 1, "progressbar": False}
    options |= {"compute_convergence_checks": False, "nuts_sampler": "pymc", "quiet": True}
    for i, y in enumerate(simulate(model, at, replicates)):
        pm.set_data({"data": y}, model=model)
        fit = pm.sample(step=step, model=model, random_seed=i, **options)
        means.append(fit.posterior["b"].mean(("chain", "draw")).to_numpy())
    return means


def scipy_loop(model, at, replicates):
    point = model.initial_point()
    (loss,), u = pm.pytensorf.join_nonshared_inputs(
        point, [-model.logp(jacobian=False)], model.value_vars
    )
    loss = pm.pytensorf.rewrite_pregrad(loss)
    function = pm.compile([u], [loss, pytensor.grad(loss, u)], trust_input=True)
    start, modes = DictToArrayBijection.map(point), []
    for y in simulate(model, at, replicates):
        pm.set_data({"data": y}, model=model)
        found = minimize(function, start.data, jac=True, method="L-BFGS-B")
        modes.append(DictToArrayBijection.rmap(start._replace(data=found.x))["b"])
    return modes


def hessian_bisection(sd):
    """The least n, by PyMC's Hessian: for a logistic model it is the Fisher information."""
    low, high = 8, 100_000
    design, (_, at) = np.random.default_rng(0).normal(size=(high, 4)), logistic()
    with pm.Model() as model:
        x, b = pm.Data("x", design), pm.Flat("b", shape=4)
        pm.Bernoulli("y", logit_p=x @ b, observed=pm.Data("data", np.zeros(high, int)))
    d2logp = model.compile_d2logp(negate_output=False)
    while high - low > 1:
        n = (low + high) // 2
        pm.set_data({"x": design[:n], "data": np.zeros(n, int)}, model=model)
        hessian = -d2logp(at)
        low, high = (low, n) if np.linalg.inv(hessian).diagonal().max() <= sd**2 else (n, high)
    return high


PYMC = {"sample_kwargs": {"nuts_sampler": "pymc"}}
CASES = {  # the model, the estimator, its options, the loop by hand, the replicates
    "mean": (logistic, "posterior_mean", {}, nutpie_loop, 200),
    "mean-large": (groups, "posterior_mean", {}, nutpie_loop, 20),
    "nuts": (logistic, "nuts", {}, nutpie_loop, 200),
    "nuts-pymc": (logistic, "posterior_mean", PYMC, pymc_loop, 30),
    "map": (logistic, "map", {}, scipy_loop, 1000),
    "map-large": (groups, "map", {}, scipy_loop, 1000),
    "sample-size": (logistic, None, {}, hessian_bisection, 0),
}


def answer(case, side, short):
    """Return the seconds on the clock and on the processor, and the mean MSE of b, or n."""
    build, estimator, options, loop, replicates = CASES[case]
    (model, at), replicates = build(), 2 if short else replicates
    common = {"at": at, "random_seed": 1, "progressbar": False}
    start = time.perf_counter(), time.process_time()
    if estimator is None and side == "ig":
        value = ig.sample_size(lambda n: build(n)[0], sd={"b": 0.05}, **common)["n"]
    elif estimator is None:
        value = loop(0.05)
    elif side == "ig":
        study = ig.mse_study(model, estimator, replicates=replicates, **common, **options)
        value = study["mse"]["b"].mean()
    else:
        value = np.mean((np.array(loop(model, at, replicates)) - at["b"]) ** 2)
    return time.perf_counter() - start[0], time.process_time() - start[1], float(value)


def measure(case, side, cold):
    with tempfile.TemporaryDirectory() as cache:
        env = os.environ | {"PYTENSOR_FLAGS": f"base_compiledir={cache}"}
        env |= {"OPENBLAS_NUM_THREADS": "1"}
        for short in [[]] if cold else [["--short"], []]:
            command = [sys.executable, __file__, case, "--side", side, *short]
            output = subprocess.run(command, env=env, stdout=subprocess.PIPE, check=True).stdout
    return json.loads(output.splitlines()[-1])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=CASES)
    parser.add_argument("--cold", action="store_true")
    parser.add_argument("--side", help=argparse.SUPPRESS)
    parser.add_argument("--short", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    for case in args.cases or CASES:
        if args.side:
            print(json.dumps(answer(case, args.side, args.short)))
            continue
        ours, theirs = (measure(case, side, args.cold) for side in ("ig", "hand"))
        print(
            f"{case:12} pymc_ig {ours[0]:6.2f} s, by hand {theirs[0]:6.2f} s: "
            f"{theirs[0] / ours[0]:5.1f}× (CPU {theirs[1] / ours[1]:.1f}×); "
            f"answers {ours[2]:.4g} and {theirs[2]:.4g}",
            flush=True,
        )
