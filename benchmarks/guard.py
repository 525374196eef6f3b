"""What the check of derivatives adds to a first Fisher call: the best of 25, with and without."""

import time
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

import pymc_ig as ig
from pymc_ig.engine.derivatives.jacobian import Coloured

NO_GUARD = SimpleNamespace(wrong_rows=lambda values: None, has_failed=False, width=0)


def logistic(n):
    rng = np.random.default_rng(0)
    x, group = rng.normal(size=(n, 8)), rng.integers(50, size=n)
    eta = x @ pm.Normal("beta", shape=8) + pm.HalfNormal("tau") * pm.Normal("z", shape=50)[group]
    pm.Bernoulli("y", logit_p=eta, observed=rng.integers(2, size=n))
    return {"beta": 0.1, "tau": 1, "z": 0}


def censored(n):
    mean = pm.Normal("a") * pt.exp(-pm.HalfNormal("k") * np.linspace(0, 3, n))
    pm.Censored("y", pm.Normal.dist(mean, pm.HalfNormal("s")), 0, None, observed=np.ones(n))
    return {"a": 2, "k": 0.5, "s": 1}


def recursion(n):
    rate = pm.HalfNormal("r")
    path = pytensor.scan(
        lambda x, r: x + r * x * (1 - x), None, pm.Beta("x", 1, 1), rate, n, return_updates=False
    )
    pm.Normal("y", path, observed=np.zeros(n))
    return {"r": 0.05, "x": 0.1}


def first_call(build, n):
    with pm.Model():
        point = build(n)
        start = time.process_time()
        ig.fisher_information(at=point, progressbar=False)
        return time.process_time() - start


def main():
    for build, n in [(logistic, 500), (logistic, 200_000), (censored, 200), (recursion, 300)]:
        checked, unchecked = [], []
        for _ in range(25):
            checked.append(first_call(build, n))
            with patch.object(Coloured, "guard", NO_GUARD):
                unchecked.append(first_call(build, n))
        cost = min(checked) / min(unchecked) - 1
        print(f"{build.__name__:10} n={n:<7} {min(checked):6.3f} s, of which the check {cost:5.1%}")


if __name__ == "__main__":
    main()
