"""Natural against plain gradient ascent, and em, on an AR(2) process seen through noise.

python examples/natural_gradient.py [picture.png]
"""

import sys

import numpy as np
from ar_in_noise import autoregression
from scipy import signal

import pymc_ig as ig


def main(picture=None):
    rng = np.random.default_rng(0)
    states = signal.lfilter([1], [1, -1.2, 0.5], rng.normal(0, 0.1**0.5, 500))
    model = autoregression(states + rng.normal(0, 0.1**0.5, 500))

    metrics = ["fisher", "block", "diagonal", "identity"]
    runs = [ig.find_mle(model, marginalize="x", metric=metric) for metric in metrics]
    runs.append(ig.em(model, marginalize="x"))
    print(runs[0], end="\n\n")
    for run in runs:
        print(f"{run.method:32}{run.iterations:5} iterations, to {run.log_likelihood:.6f}")
    if picture:
        ig.plot_convergence(runs, backend="matplotlib").savefig(picture)


if __name__ == "__main__":
    main(*sys.argv[1:])
