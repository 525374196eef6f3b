"""Diagnose three fits of the eight schools study (Rubin 1981).

python examples/eight_schools.py [folder for the plots]
"""

import sys
from pathlib import Path

import pymc as pm

import pymc_ig as ig

EFFECT = [28, 8, -3, 7, -1, 1, 18, 12]
ERROR = [15, 10, 16, 11, 9, 11, 10, 18]


def eight_schools(centred):
    with pm.Model(coords={"school": list("ABCDEFGH")}) as model:
        mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
        if centred:
            theta = pm.Normal("theta", mu, tau, dims="school")
        else:
            theta = mu + tau * pm.Normal("z", dims="school")
            pm.Deterministic("theta", theta, dims="school")
        pm.Normal("y", theta, ERROR, observed=EFFECT, dims="school")
    return model


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    centred, non_centred = eight_schools(True), eight_schools(False)
    quiet = {"random_seed": 1, "progressbar": False}
    with centred:
        advi = pm.fit(30_000, **quiet).sample(4000, random_seed=1)
    fits = {
        "centred": (centred, pm.sample(model=centred, chains=4, target_accept=0.95, **quiet)),
        "non_centred": (non_centred, pm.sample(model=non_centred, chains=4, **quiet)),
        "advi": (centred, advi),
    }
    for name, (model, idata) in fits.items():
        ig.diagnose(idata, model=model, var_names=["mu", "tau", "theta"])
        print(f"\n{name}\n{ig.summary(idata).round(2).to_string()}")
        ig.plot_crb(idata, backend="matplotlib").savefig(folder / f"{name}.png")

    fisher = ig.fisher_information(non_centred, at=fits["non_centred"][1])
    print(f"\nWithout the priors\n{ig.fisher_information(centred, at=advi).identifiability()}")
    ig.plot_information(fisher, backend="matplotlib").savefig(folder / "information.png")
    print(f"\nThe plots are in {folder}/")


if __name__ == "__main__":
    main(Path(sys.argv[1] if sys.argv[1:] else "output"))
