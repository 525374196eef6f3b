"""The marginal Fisher matrix of an AR(2) in noise, against simulating statsmodels' Kalman score.

Run `python benchmarks/latent.py`. Each figure is from a fresh process, from model to answer, after
the `import` lines. The last table times other kinds of latent.
"""

import time

import numpy as np
from common import fresh, run

THETA = np.array([1.2, -0.5, 0.1, 0.1])  # the coefficients, and the variances of steps and noise
DATA_SETS = 1000


def clocked(function):
    """Return the wall and CPU seconds that a call takes, and its result."""
    wall, cpu = time.perf_counter(), time.process_time()
    result = function()
    return {"wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu}, result


def ours(n):
    import pymc as pm

    import pymc_ig as ig

    def answer():
        with pm.Model():
            a, su, sw = pm.Normal("a", shape=2), pm.HalfNormal("su"), pm.HalfNormal("sw")
            rest = pm.Normal.dist(0, 1e-6, shape=2)
            x = pm.AR("x", a, sigma=pm.math.sqrt(su), init_dist=rest, shape=n + 2)
            pm.Normal("y", x[2:], pm.math.sqrt(sw), observed=np.zeros(n))
            at = {"a": THETA[:2], "su": THETA[2], "sw": THETA[3]}
            return ig.fisher_information(at=at, marginalize=["x"]).matrix.toarray()

    seconds, matrix = clocked(answer)
    return seconds | {"se": np.sqrt(np.linalg.inv(matrix).diagonal()).tolist()}


def kalman(n):
    from scipy import signal
    from statsmodels.tsa.statespace.sarimax import SARIMAX

    def answer():
        rng = np.random.default_rng(0)
        steps, noise = np.sqrt(THETA[2:, None, None]) * rng.normal(size=(2, DATA_SETS, n))
        scores = []
        for y in signal.lfilter([1], [1, *-THETA[:2]], steps) + noise:
            model = SARIMAX(y, order=(2, 0, 0), measurement_error=True)
            model.ssm.initialize_known(np.zeros(2), np.diag([THETA[2], 0]))
            scores.append(model.score(THETA[[0, 1, 3, 2]])[[0, 1, 3, 2]])
        return np.transpose(scores) @ scores / DATA_SETS

    seconds, matrix = clocked(answer)
    return seconds | {"se": np.sqrt(np.linalg.inv(matrix).diagonal()).tolist()}


def other(kind, n):
    import pymc as pm

    import pymc_ig as ig

    rng, g = np.random.default_rng(0), np.repeat(np.arange(n), 10)
    x = rng.normal(size=10 * n)
    with pm.Model():
        b, s = pm.Normal("b", shape=2), pm.HalfNormal("s")
        at = {"b": [0.0, 1.0], "s": 1.0}
        if kind == "random slopes":
            sds = pm.HalfNormal.dist(1, shape=2)
            chol = pm.LKJCholeskyCov("L", n=2, eta=1, sd_dist=sds)[0]
            z, (u, v) = pm.MvNormal("z", b, chol=chol, shape=(n, 2)), rng.normal(size=(2, n))
            y = u[g] + (1 + v[g]) * x + rng.normal(size=10 * n)
            pm.Normal("y", z[g, 0] + z[g, 1] * x, s, observed=y)
            at["L"] = [1.0, 0.0, 1.0]
        elif kind == "logistic groups":
            y = rng.normal(size=n)[g] + x + rng.logistic(size=10 * n) > 0
            pm.Bernoulli("y", logit_p=pm.Normal("z", b[0], s, shape=n)[g] + b[1] * x, observed=y)
        elif kind == "mixture labels":
            y = rng.integers(2, size=n) + rng.normal(size=n)
            pm.Normal("y", b[pm.Bernoulli("z", 0.5, shape=n)], s, observed=y)
        else:
            z = pm.AR("z", b / 2, s, constant=True, init_dist=pm.Normal.dist(), shape=n)
            pm.Poisson("y", pm.math.exp(z), observed=rng.poisson(np.exp(x[:n])))
        seconds, info = clocked(lambda: ig.observed_information(None, at, "z", random_seed=0))
    return seconds | {"how": info.notes[1]}


def main():
    print("AR(2) in noise: wall s, CPU s, GB, and roots of the bounds")
    times = {}
    for job, n in [(kalman, 1000), (ours, 1000), (ours, 10_000), (ours, 100_000)]:
        r = times[job, n] = fresh(job, n)
        figures = f"{r['wall']:7.2f} {r['cpu']:7.2f} {r['GB']:5.2f}"
        print(f"{job.__name__:7} N = {n:7,} {figures}", np.round(r["se"], 5))
    ratio = times[kalman, 1000]["cpu"] / times[ours, 1000]["cpu"]
    error = np.sqrt(2 / DATA_SETS)
    print(f"{ratio:.1f} times less CPU than a simulation whose diagonal is good to {error:.1%};")
    print(f"by extrapolation, {ratio * (error / 0.01) ** 2:.0f} times less than one good to 1%.")
    print("Observed information: wall s, CPU s, GB")
    for kind, n in [
        ("random slopes", 2000),
        ("random slopes", 100_000),
        ("logistic groups", 10_000),
        ("mixture labels", 100_000),
        ("Poisson AR", 1000),
    ]:
        r = fresh(other, kind, n)
        print(f"{kind:16} {n:7,} {r['wall']:7.2f} {r['cpu']:7.2f} {r['GB']:5.2f}  {r['how']}")


if __name__ == "__main__":
    run(globals())
