"""From a model to its factor graph, a Markov blanket, and a Gibbs sampler for its labels."""

import numpy as np
import pymc as pm

import pymc_ig as ig


def main() -> None:
    rng = np.random.default_rng(0)
    truth = rng.integers(2, size=300)
    data = rng.normal(np.array([-2.0, 2.0])[truth])

    with pm.Model(coords={"kind": ["low", "high"], "row": range(300)}):
        w = pm.Dirichlet("w", np.ones(2), dims="kind")
        mu = pm.Normal("mu", [-1, 1], 2, dims="kind")
        z = pm.Categorical("z", w, dims="row")
        pm.Normal("y", mu[z], pm.HalfNormal("sigma"), observed=data, dims="row")

        print(ig.factor_graph().variables)
        print(ig.factor_graph(elements=True))
        print(ig.markov_blanket("z[7]"))
        print(*ig.independences(), sep="\n")

        # Given the parameters the labels are independent, so one vectorised draw updates them all.
        print(ig.d_separated("z[0]", "z[1]", given=["w", "mu", "sigma", "y"]))
        idata = pm.sample(500, tune=500, chains=2, step=ig.BlanketGibbs([z]), random_seed=0)

    guessed = idata.posterior["z"].mean(["chain", "draw"]).to_numpy() > 0.5
    print(f"{np.mean(guessed == truth):.0%} of the labels are recovered.")


if __name__ == "__main__":
    main()
