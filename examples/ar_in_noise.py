"""Dauwels' study: bounds for an AR(2) process seen through noise, against maximum likelihood.

python examples/ar_in_noise.py [picture.png] [replicates]

The variances are those of his talk "On information-geometric aspects of graphical models and kernel
machines" (2005), which gives no coefficients.
"""

import sys
from itertools import product

import numpy as np
import pandas as pd
import pymc as pm

import pymc_ig as ig

LENGTHS, NOISES = [100, 300, 1000], [0.001, 0.01, 0.1]


def autoregression(y):
    """x[k] = a[0] x[k − 1] + a[1] x[k − 2] + u[k], started at rest, and y[k] = x[k] + w[k]."""
    with pm.Model() as model:
        a = pm.Normal("a", shape=2)
        var_u, var_w = pm.HalfNormal("var_u", 0.2), pm.HalfNormal("var_w", 0.2)
        rest = pm.Normal.dist(0, 1e-6, shape=2)
        x = pm.AR("x", a, pm.math.sqrt(var_u), init_dist=rest, shape=len(y) + 2)
        pm.Normal("y", x[2:], pm.math.sqrt(var_w), observed=y)
    return model


def errors(n, noise, replicates):
    """Return the MSE and two bounds for each parameter, and their means over the states."""
    model, truth = autoregression(np.zeros(n)), {"a": [1.2, -0.5], "var_u": 0.1, "var_w": noise}
    # The states are left out of at=, so they are random, and "mle" integrates them out.
    study = ig.mse_study(model, "mle", truth, replicates, random_seed=1, progressbar=False)
    table = ig.summary(study).reset_index("estimator", drop=True)
    table = table[["mse", "mse_mcse", "bound"]].rename(columns={"bound": "hybrid"})
    squares = (study["estimate"]["x"] - study["truth"]["x"])[..., 2:] ** 2
    each = squares.mean("x_dim_0").to_numpy().ravel()
    states = [each.mean(), each.std(ddof=1) / len(each) ** 0.5, table["hybrid"].iloc[-n:].mean()]
    table = table.loc[["a[0]", "a[1]", "var_u", "var_w"]]
    table.loc["states"] = states
    standard = ig.fisher_information(model, truth, marginalize="x").crb().summary()["variance"]
    return table.assign(standard=standard)


def draw(table, picture):
    from matplotlib import pyplot

    figure, panels = pyplot.subplots(2, 3, figsize=(12, 7), layout="constrained")
    for panel, name in zip(panels.flat, table.index.unique("element"), strict=False):
        for i, noise in enumerate(NOISES):
            rows, look = table.xs((noise, name), level=("noise", "element")), {"color": f"C{i}"}
            x = rows.index * 1.04 ** (i - 1)
            panel.errorbar(
                x, rows["mse"], 2 * rows["mse_mcse"], fmt="o", label=f"MSE, var_w = {noise}", **look
            )
            panel.plot(rows["standard"], label="standard bound" if i == 2 else "", **look)
            panel.plot(rows["hybrid"], ":", label="hybrid bound" if i == 2 else "", **look)
        panel.set(xscale="log", yscale="log", title=name, xlabel="N")
    panels[1, 2].legend(*panels[0, 0].get_legend_handles_labels(), loc="center", frameon=False)
    panels[1, 2].set_axis_off()
    figure.savefig(picture)


def main(picture=None, replicates=20):
    parts = {(noise, n): errors(n, noise, int(replicates)) for noise, n in product(NOISES, LENGTHS)}
    table = pd.concat(parts, names=["noise", "N", "element"])
    print(table.to_string(float_format="{:.3g}".format))
    print(
        "\nThe standard bound, with the states integrated out, is the tighter for the parameters."
        "\nBoth hold for unbiased estimators. At low noise var_w is often estimated as 0, and that"
        "\nbias takes the MSE below the standard bound."
    )
    if picture:
        draw(table, picture)


if __name__ == "__main__":
    main(*sys.argv[1:])
