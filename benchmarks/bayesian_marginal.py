"""The Bayesian bound with latents marginalised, beside the joint one and the Bayes risk."""

import sys
import time
from pathlib import Path

import numpy as np

import pymc_ig as ig

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.bayesian import cases

LATENTS = {
    "Local level": "x",
    "Hierarchy, 8 groups of 5, centred": "a",
    "Hierarchy, 40 groups of 10, centred": "a",
}

if __name__ == "__main__":
    print("| Model | Variable | Joint | Marginal | Error | Time |\n|---|---|---|---|---|---|")
    for title, latents in LATENTS.items():
        model, losses, _ = cases.CASES[title]()
        start = time.process_time()
        bound = ig.bayesian_crb(model, marginalize=latents, random_seed=0, progressbar=False)
        seconds = f"{time.process_time() - start:.1f} s"
        joint = ig.bayesian_crb(model, list(bound.variance), random_seed=0, progressbar=False)
        losses = losses(4000, np.random.default_rng(0))
        for name, row in bound.summary().iterrows():
            risk = losses[name].mean()
            ratio, spread = row["variance"] / risk, losses[name].std() / len(losses[name]) ** 0.5
            error = np.hypot(row["mcse"], ratio * spread) / risk
            cells = (f"{x:.2f}" for x in (float(joint.variance[name]) / risk, ratio, error))
            print("|", " | ".join([title, f"`{name}`", *cells, seconds]), "|")
            title = seconds = ""
