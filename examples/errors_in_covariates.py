"""Logistic regression on a covariate that is measured with error, and is itself a mixture.

python examples/errors_in_covariates.py

This is figure 3 of Cheng's report on the information geometry of hierarchical models, on simulated
data. Each subject's true covariate x and its component z are integrated out.
"""

import numpy as np
import pandas as pd
import pymc as pm
from scipy.special import expit

import pymc_ig as ig

TRUTH = {"b": [-0.5, 1.2, 0.6], "w": [0.6, 0.4], "mu": [-1, 2], "sd": [0.6, 0.8], "error": 1.2}


def simulate(n, rng):
    """Return two measurements of x, a covariate known exactly, and the outcome."""
    z = rng.choice(2, n, p=TRUTH["w"])
    x, c = rng.normal(np.take(TRUTH["mu"], z), np.take(TRUTH["sd"], z)), rng.normal(size=n)
    u = rng.normal(x[:, None], TRUTH["error"], (n, 2))
    return u, c, rng.random(n) < expit(np.c_[np.ones(n), x, c] @ TRUTH["b"])


def outcome(x, c, y):
    b = pm.Normal("b", shape=3)
    pm.Bernoulli("y", logit_p=b[0] + b[1] * x + b[2] * c, observed=y)


def main():
    u, c, y = simulate(1000, np.random.default_rng(0))
    with pm.Model():
        outcome(u.mean(axis=1), c, y)
        naive = ig.find_mle()

    with pm.Model() as model:
        w, mu = pm.Dirichlet("w", np.ones(2)), pm.Normal("mu", [-1, 1], shape=2)
        sd, z = pm.HalfNormal("sd", shape=2), pm.Categorical("z", w, shape=len(y))
        x = pm.Normal("x", mu[z], sd[z])
        pm.Normal("u", x[:, None], pm.HalfNormal("error"), observed=u)
        outcome(x, c, y)
    found = ig.find_mle(model, marginalize=["x", "z"], restarts=0)
    print(found, end="\n\n")

    slopes = {"taking the measurements as exact": naive, "modelling their error": found}
    table = pd.DataFrame({name: e.summary().loc["b[1]"] for name, e in slopes.items()}).T
    print(f"The slope, which is truly {TRUTH['b'][1]}:")
    print(table[["estimate", "se"]].astype(float).round(3))
    share = float(found.missing_information["b"][1])
    print(f"\nKnowing x would take {share:.0%} off the variance of the slope's estimate.")


if __name__ == "__main__":
    main()
