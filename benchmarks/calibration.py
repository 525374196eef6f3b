"""How often `ig.diagnose` raises an alarm on healthy NUTS runs.

    python benchmarks/calibration.py [runs]

Each run has its own seed. A run is healthy if it has no divergence.
"""

import sys

import numpy as np
import nutpie
import pymc as pm

import pymc_ig as ig

rng = np.random.default_rng(0)


def eight_schools():
    with pm.Model() as model:
        theta = pm.Normal("mu", 0, 5) + pm.HalfCauchy("tau", 5) * pm.Normal("z", shape=8)
        sigma = [15, 10, 16, 11, 9, 11, 10, 18]
        pm.Normal("y", theta, sigma, observed=[28, 8, -3, 7, -1, 1, 18, 12])
    return model


def robust_lasso():
    X = rng.normal(size=(40, 5))
    with pm.Model() as model:
        mean = X @ pm.Laplace("b", 0, 0.3, shape=5)
        y = X[:, 0] + rng.standard_t(3, 40)
        pm.StudentT("y", pm.Gamma("nu", 2, 0.1), mu=mean, sigma=pm.HalfCauchy("s", 1), observed=y)
    return model


def poisson_hierarchy():
    """1,000 parameters with skewed posteriors."""
    g = np.repeat(np.arange(998), 2)
    y = rng.poisson(np.exp(0.5 + 0.8 * rng.normal(size=998))[g])
    with pm.Model() as model:
        a = pm.Normal("mu") + pm.HalfNormal("tau") * pm.Normal("z", shape=998)
        pm.Poisson("y", pm.math.exp(a[g]), observed=y)
    return model


def many_scales():
    """1,000 parameters whose scores have heavy tails."""
    y = rng.normal(size=(8, 500))
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", shape=500), pm.LogNormal("s", shape=500), observed=y)
    return model


def main(runs):
    print("| Model | Draws | Healthy runs | With an alarm |\n|---|---|---|---|")
    for build in (eight_schools, robust_lasso, poisson_hierarchy, many_scales):
        model = build()
        compiled = nutpie.compile_pymc_model(model)
        for chains, draws in ((4, 1000), (2, 200)):
            healthy = alarms = 0
            for seed in range(runs):
                idata = nutpie.sample(
                    compiled,
                    draws=draws,
                    chains=chains,
                    seed=seed,
                    target_accept=0.9,
                    progress_bar=False,
                    save_warmup=False,
                )
                if idata.sample_stats["diverging"].any():
                    continue
                verdicts = ig.summary(ig.diagnose(idata, model))["verdict"]
                healthy += 1
                alarms += verdicts.isin(["too_narrow", "mismatch"]).any()
            print(f"| {build.__name__} | {chains} × {draws} | {healthy} | {alarms} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 20)
