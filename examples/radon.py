"""Compare pooled, unpooled and partially pooled models of household radon, and write a report.

python examples/radon.py [folder for the report] [radon.csv]

The models are those of Gelman and Hill (2007, chapter 12). Their Minnesota survey is not included.
Pass it, as a CSV with the columns county, floor and log_radon, or a survey like it is simulated.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm

import pymc_ig as ig


def simulated_survey(houses=919, counties=85):
    """A few large counties and many small ones, with the estimates for Minnesota as the truth."""
    rng = np.random.default_rng(1)
    size = rng.lognormal(0, 1.2, counties)
    county = np.r_[:counties, rng.choice(counties, houses - counties, p=size / size.sum())]
    floor = (rng.random(houses) < 0.17).astype(int)
    log_radon = rng.normal(rng.normal(1.49, 0.31, counties)[county] - 0.66 * floor, 0.73)
    names = [f"county {i + 1:02}" for i in county]
    return pd.DataFrame({"county": names, "floor": floor, "log_radon": log_radon})


def radon(survey, pooling):
    county, names = pd.factorize(survey["county"], sort=True)
    with pm.Model(coords={"county": names}) as model:
        if pooling == "pooled":
            level = pm.Normal("mu", 0, 2)
        elif pooling == "unpooled":
            level = pm.Normal("a", 0, 2, dims="county")[county]
        else:
            mu, tau = pm.Normal("mu", 0, 2), pm.HalfNormal("tau", 1)
            level = pm.Normal("a", mu, tau, dims="county")[county]
        mean = level + pm.Normal("beta", 0, 2) * survey["floor"].to_numpy()
        pm.Normal("y", mean, pm.HalfNormal("sigma", 1), observed=survey["log_radon"].to_numpy())
    return model


def main(folder, survey, title):
    folder.mkdir(parents=True, exist_ok=True)
    models = {name: radon(survey, name) for name in ["pooled", "unpooled", "partially pooled"]}
    fits = {name: (m, ig.fit(m, draws=4000, random_seed=1)) for name, m in models.items()}

    table = ig.compare(fits, marginalize={"partially pooled": "a"}, random_seed=1)
    print(table[["elpd_diff", "dse", "log_evidence", "log_evidence_mcse", "bic"]].to_string())
    ig.plot_compare(table, backend="matplotlib").savefig(folder / "radon.png")
    print(ig.hierarchy(*fits["partially pooled"]))
    print(ig.diff(models["unpooled"], models["partially pooled"], random_seed=1))

    path = folder / "radon.html"
    ig.report(fits, path, title=title, marginalize={"partially pooled": "a"}, random_seed=1)
    print(f"The report is {path}")


if __name__ == "__main__":
    folder = Path(sys.argv[1] if sys.argv[1:] else "output")
    if sys.argv[2:]:
        main(folder, pd.read_csv(sys.argv[2]), "Radon")
    else:
        main(folder, simulated_survey(), "Radon, in a simulated survey")
