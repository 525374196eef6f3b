"""Bounds on a logistic GLMM with 8 slopes, beside the alternatives.

python benchmarks/information.py
"""

import numpy as np
import pymc as pm
from common import fresh, glmm, glmm_data, run, timed
from scipy import linalg

import pymc_ig as ig


def ours(model, at):
    variance = ig.fisher_information(model, at).crb().variance
    return np.concatenate([variance["b"], variance["a0"]])


def inverse_diagonal(matrix):
    """The quickest dense way: LAPACK's Cholesky inverse."""
    return np.diag(linalg.lapack.dpotri(linalg.cholesky(np.asarray(matrix)))[0])


def with_d2logp(model):
    """PyMC's own call. It includes the priors, so its answer is not compared."""
    hessian = model.compile_d2logp(negate_output=False)
    point = model.initial_point()
    return lambda at: np.diag(np.linalg.inv(-hessian(point | {"b": at["b"], "a0": at["a0"]})))


def with_jax(rows, groups, sparse):
    import asdex
    import jax

    jax.config.update("jax_enable_x64", True)
    X, (g,), y, *_ = glmm_data(rows, groups)

    def loss(theta):
        eta = X @ theta[:8] + theta[8:][g]
        return (jax.nn.softplus(eta) - y * eta).sum()

    if sparse:
        entries = asdex.hessian(loss, np.zeros(8 + groups))
        hessian = jax.jit(lambda theta: entries(theta).todense())
    else:
        hessian = jax.jit(jax.hessian(loss))
    return lambda at: inverse_diagonal(hessian(np.concatenate([at["b"], at["a0"]])))


def first_call(who, rows, *levels):
    model, at = glmm(rows, *levels)
    call = {"ours": lambda: ours(model, at), "pymc": lambda: with_d2logp(model)(at)}[who]
    return {"s": timed(call)[0]}


def again(rows, groups):
    model, at = glmm(rows, groups)
    calls = {
        "pymc_ig": lambda at: ours(model, at),
        "compile_d2logp": with_d2logp(model),
        "jax.hessian": with_jax(rows, groups, sparse=False),
        "asdex": with_jax(rows, groups, sparse=True),
    }
    for name, call in calls.items():
        first = call(at)
        if name != "compile_d2logp":
            np.testing.assert_allclose(first, ours(model, at), rtol=1e-8)
    points = [at | {"b": at["b"] + 0.01 * i} for i in range(1, 10)]
    return {name: np.median([timed(f, at)[0] for at in points]) for name, f in calls.items()}


def diagnosis(rows, groups):
    model, _ = glmm(rows, groups)
    sampling, idata = timed(
        lambda: pm.sample(model=model, chains=4, random_seed=0, progressbar=False)
    )
    return {"sample": sampling, "diagnose": timed(ig.diagnose, idata, model)[0]}


def row(job, mine, other, theirs):
    print(f"| {job} | {mine:.3g} s | {other} | {theirs:.3g} s | {theirs / mine:.1f} |", flush=True)


def main():
    print("| Job | pymc_ig | Beside | Its time | Ratio |\n|---|---|---|---|---|")
    mine = fresh(first_call, "ours", 1000, 85)["s"]
    for cold, cache in ((True, "empty"), (False, "warm")):
        if not cold:
            fresh(first_call, "pymc", 1000, 85, cold=False)
        theirs = fresh(first_call, "pymc", 1000, 85, cold=cold)["s"]
        row("1,000 rows, 85 groups, fresh process", mine, f"compile_d2logp, {cache} cache", theirs)
    times = fresh(again, 20_000, 1000, cold=False)
    for peer in ("compile_d2logp", "jax.hessian", "asdex"):
        row("20,000 rows, 1,000 groups, new point", times["pymc_ig"], peer, times[peer])
    for size in ((1000, 85), (20_000, 1000)):
        times = fresh(diagnosis, *size)
        job = "diagnose, {:,} rows, {:,} groups".format(*size)
        row(job, times["diagnose"], "first pm.sample", times["sample"])
    print("\n| Rows | Levels | Fresh process | Peak memory |\n|---|---|---|---|")
    for rows, *levels in ((10**5, 10**4), (10**6, 10**5), (70_000, 3000, 1000)):
        found = fresh(first_call, "ours", rows, *levels)
        sizes = " × ".join(f"{n:,}" for n in levels)
        print(f"| {rows:,} | {sizes} | {found['s']:.3g} s | {found['GB']:.2f} GB |", flush=True)


if __name__ == "__main__":
    run(globals())
