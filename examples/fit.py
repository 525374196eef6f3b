"""Fit the eight schools study (Rubin 1981) with and without its funnel, then start NUTS there.

python examples/fit.py
"""

import pymc as pm
from eight_schools import eight_schools

import pymc_ig as ig


def describe(title, result):
    tau = result.posterior["tau"]
    print(f"{title}: tau = {tau.mean():.2f} ± {tau.std():.2f}")
    if "fit" in result:
        print(f"  {result['fit'].verdict}. {result['fit'].reason}")


if __name__ == "__main__":
    with eight_schools(centred=True):
        describe("One Gaussian", ig.fit(marginalize=[], random_seed=0))  # warns
        describe("The default", ig.fit(random_seed=0))
    with eight_schools(centred=False):
        describe("Moment matching", ig.fit(projection="m", resample=True, random_seed=0))
        start = ig.nuts_start(ig.fit(random_seed=0), target_accept=0.9)
        describe("NUTS", pm.sample(**start, tune=300, chains=2, random_seed=0))
