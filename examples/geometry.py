"""Three ways between two Normals, the orders of a table, and a prior for separated data.

python examples/geometry.py [output folder]
"""

import sys
from pathlib import Path

import numpy as np
import pymc as pm

import pymc_ig as ig
from pymc_ig import geometry as g


def paths(folder):
    p, q = g.Normal(-2, 0.7), g.Normal(2, 1.2)
    print("Halfway from", p, "to", q)
    for kind in "e", "m", "fisher-rao":
        print(f"  {kind:11}", g.geodesic(p, q, 0.5, kind))
    print(g.fisher_rao(p, q), g.fisher_rao(g.Gamma(2, 1), g.Gamma(5, 3)))
    ig.plot_geodesics(p, q, backend="matplotlib").savefig(folder / "geodesics.png")


def projections():
    p = g.MvNormal([0, 0], [[1, 0.9], [0.9, 1]])
    independent = g.independence(g.MvNormal, [1, 1])
    print("\nIndependent approximations of two unit variances with a correlation of 0.9")
    print("  m-projection:", g.m_projection(p, independent).cov.diagonal().round(3))
    print("  e-projection:", g.e_projection(p, independent).cov.diagonal().round(3))


def orders():
    parity = np.indices((2, 2, 2)).sum(axis=0) % 2
    print("\nTwo coins and a noisy copy of their parity: every pair is independent")
    print(g.interactions(1 + 8 * parity))


def separated():
    x = np.linspace(-2, 2, 12)
    with pm.Model() as model:
        beta = pm.Flat("beta", shape=2)
        pm.Bernoulli("y", logit_p=beta[0] + beta[1] * x, observed=x > 0.5)
        pm.Potential("jeffreys", ig.jeffreys_prior("beta"))
    print("\nSeparated data have no maximum likelihood estimate. Firth's is the posterior mode:")
    print(ig.find_mle(model, priors=True).point["beta"].round(3))


if __name__ == "__main__":
    folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
    folder.mkdir(parents=True, exist_ok=True)
    paths(folder)
    projections()
    orders()
    separated()
