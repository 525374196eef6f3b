"""Time find_mle and em beside other tools, from the model to estimates and standard errors.

    python benchmarks/estimation.py [mixedlm] [lme4] [gradient]

Each measurement runs in a new process with an empty compile cache. Imports and making the data are
not timed; building the model is. lme4 needs Rscript and Debian's r-cran-lme4.
"""

import json
import shutil
import subprocess
import sys
import tempfile
import time
import warnings

import numpy as np
import pandas as pd
from common import fresh, run

LME4 = """
suppressMessages(library(lme4)); d <- read.csv(commandArgs(TRUE)[1]); d$group <- factor(d$group)
t <- system.time({m <- lmer(y ~ x + (x | group), d, REML = FALSE); se <- sqrt(diag(vcov(m)))})
cat(sprintf('{"wall": %f, "cpu": %f, "log_likelihood": %.6f, "se": %.8f}',
            t[3], t[1] + t[2], logLik(m), se[2]))
"""


class Clock:
    def __init__(self):
        self.wall, self.cpu = time.perf_counter(), time.process_time()

    def read(self, **more):
        wall, cpu = time.perf_counter() - self.wall, time.process_time() - self.cpu
        return {"wall": wall, "cpu": cpu} | more


def slopes_data(groups, size=10):
    rng = np.random.default_rng(0)
    group, x = np.repeat(np.arange(groups), size), rng.normal(size=groups * size)
    ab = rng.multivariate_normal([2, -1], [[1.5, 0.3], [0.3, 0.5]], groups)[group]
    y = ab[:, 0] + ab[:, 1] * x + 0.8 * rng.normal(size=len(x))
    return pd.DataFrame({"group": group, "x": x, "y": y})


def ours(groups):
    import pymc as pm

    from pymc_ig import find_mle

    data = slopes_data(groups)
    clock = Clock()
    with pm.Model():
        chol, _, _ = pm.LKJCholeskyCov("L", n=2, eta=1, sd_dist=pm.HalfNormal.dist(shape=2))
        ab = pm.MvNormal("ab", pm.Normal("b", shape=2), chol=chol, shape=(groups, 2))
        group = pm.Data("group", data.group.values)
        mean = ab[group, 0] + ab[group, 1] * data.x.values
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=data.y.values)
        found = find_mle(marginalize="ab")
    return clock.read(log_likelihood=found.log_likelihood, se=float(found.se["b"][1]))


def mixedlm(groups):
    from statsmodels.formula.api import mixedlm

    data = slopes_data(groups)
    clock = Clock()
    found = mixedlm("y ~ x", data, groups="group", re_formula="~x").fit(reml=False)
    return clock.read(log_likelihood=found.llf, se=found.bse["x"])


def lme4(groups):
    with tempfile.NamedTemporaryFile(suffix=".csv") as file:
        slopes_data(groups).to_csv(file.name, index=False)
        out = subprocess.run(["Rscript", "-e", LME4, file.name], stdout=subprocess.PIPE, check=True)
    return json.loads(out.stdout)


def compare(groups, name, theirs):
    rows = pd.DataFrame({"find_mle": fresh(ours, groups), name: theirs}).T
    ratios = rows.loc[name] / rows.loc["find_mle"]
    print(f"\nRandom slopes, {groups:,} groups of 10")
    print(
        rows.round({"wall": 2, "cpu": 2, "log_likelihood": 4, "GB": 2}).to_string(
            float_format="{:.12g}".format
        )
    )
    print(
        f"{ratios['wall']:.1f} times as fast by the clock, {ratios['cpu']:.1f} by CPU time",
        flush=True,
    )


def ascent(noise, n=1000):
    """Count the iterations to come within 10⁻⁶ of the greatest log likelihood, from one start."""
    import pymc as pm
    from scipy import signal

    from pymc_ig import em, find_mle

    rng = np.random.default_rng(0)
    y = signal.lfilter([1], [1, -1.2, 0.5], rng.normal(0, 0.1**0.5, n)) + rng.normal(
        0, noise**0.5, n
    )
    with pm.Model() as model:
        a, su, sw = pm.Normal("a", shape=2), pm.HalfNormal("su"), pm.HalfNormal("sw")
        x = pm.AR("x", a, pm.math.sqrt(su), init_dist=pm.Normal.dist(0, 1e-6, shape=2), shape=n + 2)
        pm.Normal("y", x[2:], pm.math.sqrt(sw), observed=y)
    warnings.simplefilter("ignore", UserWarning)
    runs = {m: find_mle(model, "x", metric=m) for m in ("fisher", "identity")}
    runs["em"] = em(model, "x")
    best = max(found.log_likelihood for found in runs.values())
    near = {name: found.trace["log_likelihood"] > best - 1e-6 for name, found in runs.items()}
    return {name: f"{x.idxmax()}" if x.any() else f"> {len(x) - 1}" for name, x in near.items()}


def main():
    parts = sys.argv[1:] or ["mixedlm", "lme4", "gradient"]
    if "mixedlm" in parts:
        compare(2000, "MixedLM", fresh(mixedlm, 2000))
    if "lme4" in parts and not shutil.which("Rscript"):
        print("\nlme4 is left out: Rscript is not installed.")
    elif "lme4" in parts:
        for groups in 2000, 100_000:
            compare(groups, "lme4", lme4(groups))
    if "gradient" in parts:
        print("\nAR(2) in noise, 1,000 steps: iterations by metric, at each noise variance")
        print(
            pd.DataFrame({noise: fresh(ascent, noise) for noise in (0.001, 0.01, 0.1)}).drop("GB")
        )


if __name__ == "__main__":
    run(globals())
