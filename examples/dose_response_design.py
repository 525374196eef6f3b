"""Plan a dose-response trial: compare designs, choose n, and check estimators against the bound.

python examples/dose_response_design.py [picture.png]
"""

import sys

import numpy as np
import pymc as pm

import pymc_ig as ig

DESIGNS = {"narrow": [-0.5, 0, 0.5], "wide": [-1.5, 0, 1.5], "extreme": [-5, 0, 5]}
TRUTH = {"intercept": 0.0, "slope": 1.0}
OPTIONS = {"random_seed": 1, "progressbar": False}


def trial(n=30, doses=DESIGNS["wide"]):
    """n subjects at each log dose. The observed zeros give only the shape of the data."""
    with pm.Model() as model:
        dose = pm.Data("dose", np.array(doses, float))
        subjects = pm.Data("subjects", np.array(n))
        intercept, slope = pm.Normal("intercept", 0, 1), pm.Normal("slope", 1, 0.5)
        logit = intercept + slope * dose
        pm.Binomial("responders", subjects, logit_p=logit, observed=np.zeros(len(doses), int))
    return model


def empirical_logit(data):
    responders = data["responders"]
    logit = np.log((responders + 0.5) / (data["subjects"] - responders + 0.5))
    slope, intercept = np.polyfit(data["dose"], logit, 1)
    return {"intercept": intercept, "slope": slope}


def main(picture=None):
    designs = ig.sweep(trial, {"doses": DESIGNS}, at=TRUTH, var_names="slope", **OPTIONS)
    print(ig.summary(designs), end="\n\n")

    for at in (TRUTH, None):  # at these true values, then on average over the prior
        needed = ig.sample_size(trial, sd={"slope": 0.15}, at=at, **OPTIONS)
        print(needed.attrs["notes"], end="\n\n")

    curves = ig.sweep(
        trial,
        {"n": [5, 15, 50, 150, 500]},
        estimator=["map", empirical_logit],
        at=TRUTH,
        replicates=1000,
        **OPTIONS,
    )
    print(ig.summary(curves, var_names="slope")[["bias", "mse", "mse_mcse", "bound", "verdict"]])
    if picture:
        ig.plot_mse(curves, backend="matplotlib").savefig(picture)


if __name__ == "__main__":
    main(*sys.argv[1:])
