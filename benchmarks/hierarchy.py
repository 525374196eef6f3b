"""Time `hierarchy` and `Information.marginal`, and set the advice and the figures beside NUTS.

python benchmarks/hierarchy.py [size] [peer] [advice]
"""

import sys
import time

import numpy as np
import pymc as pm

import pymc_ig as ig


def seconds(f):
    start = time.process_time()
    result = f()
    return time.process_time() - start, result


def logistic(groups, rows, centred):
    rng = np.random.default_rng(0)
    group, x = rng.integers(groups, size=rows), rng.normal(size=(rows, 3))
    with pm.Model() as model:
        mu, tau, b = pm.Normal("mu"), pm.HalfNormal("tau"), pm.Normal("b", shape=3)
        if centred:
            a = pm.Normal("a", mu, tau, shape=groups)
        else:
            a = mu + tau * pm.Normal("a", shape=groups)
        pm.Bernoulli("y", logit_p=a[group] + x @ b, observed=rng.integers(2, size=rows))
    return model, {"mu": 0.0, "tau": 1.0, "b": 0.3, "a": rng.normal(size=groups)}


def size():
    print("groups rows form hierarchy contributions marginal")
    for groups in (10**3, 10**4, 10**5):
        for centred in (True, False):
            model, at = logistic(groups, 10 * groups, centred)
            whole, found = seconds(lambda: ig.hierarchy(model, at))  # noqa: B023
            one, _ = seconds(lambda: found.contributions("mu"))  # noqa: B023
            fisher = ig.fisher_information(model, at)
            marginal, _ = seconds(lambda: fisher.marginal("b"))  # noqa: B023
            form = found.levels["form"].item()
            print(f"{groups:,} {10 * groups:,} {form} {whole:.2f} {one:.2f} {marginal:.2f}")


def peer():
    """The effective number of parameters from PyMC's own Hessians, which are dense."""
    model, at = logistic(1000, 10_000, True)
    ours, found = seconds(lambda: ig.hierarchy(model, at))

    def dense():
        point = {"mu": 0.0, "tau_log__": 0.0, "b": np.full(3, 0.3), "a": at["a"]}
        effects = [model[name] for name in ("mu", "b", "a")]
        terms = (model.observedlogp, model.logp())
        hessians = [
            -pm.pytensorf.hessian(t, [model.rvs_to_values[v] for v in effects], negate_output=False)
            for t in terms
        ]
        data, both = model.compile_fn(hessians, inputs=model.value_vars, on_unused_input="ignore")(
            point
        )
        return np.trace(np.linalg.solve(both, data))

    theirs, trace = seconds(dense)
    print(f"hierarchy {ours:.2f} s: {found.effective_parameters:.4f}")
    print(f"PyMC's Hessians {theirs:.2f} s: {trace:.4f}")


def schools(groups, centred):
    with pm.Model() as model:
        y, noise = pm.Data("y", np.zeros(groups)), pm.Data("noise", 1.0)
        mu, tau = pm.Normal("mu", 0, 5), pm.HalfNormal("tau", 2)
        if centred:
            a = pm.Normal("a", mu, tau, shape=groups)
        else:
            a = pm.Deterministic("a", mu + tau * pm.Normal("z", shape=groups))
        pm.Normal("seen", a, noise, observed=y)
    return model


def advice():
    import arviz_stats
    import nutpie
    from scipy.stats import norm

    print("groups noise data_share suits | least ESS per 1,000 gradients, divergences: centred,")
    print("non-centred | pooling, and from draws | effective parameters, and from draws")
    for groups in (8, 50):
        models = [schools(groups, centred) for centred in (True, False)]
        compiled = [nutpie.compile_pymc_model(model) for model in models]
        for noise in (3, 1.5, 1, 0.7, 0.5, 0.35, 0.2, 0.1):
            y = norm.ppf((np.arange(groups) + 0.5) / groups)
            data = {"y": y / y.std(ddof=1) * np.hypot(1, noise), "noise": np.array(float(noise))}
            speeds = []
            for sampler in compiled:
                fit = nutpie.sample(
                    sampler.with_data(**data),
                    draws=2000,
                    chains=4,
                    cores=1,
                    seed=1,
                    progress_bar=False,
                )
                ess = arviz_stats.ess(fit, var_names=["mu", "tau", "a"])
                least = min(float(x.min()) for x in ess.data_vars.values())
                stats = fit.sample_stats
                speeds.append(f"{1000 * least / stats.n_steps.sum():.1f} {stats.diverging.sum():d}")
            pm.set_data(data, model=models[1])
            found = ig.hierarchy(models[1], fit)
            level, draws = found.levels.loc["a"], fit.posterior.dataset.stack(s=("chain", "draw"))
            errors = (draws.a - draws.mu).to_numpy()
            pooling = 1 - errors.mean(axis=1).var() / errors.var(axis=0).mean()
            effective = float(draws.a.var("s").sum()) / noise**2
            figures = f"{found.effective_parameters:.1f} {effective:.1f}"
            print(
                f"{groups} {noise} {level.data_share:.2f} {level.suits} | {', '.join(speeds)} | "
                f"{level.pooling:.2f} {pooling:.2f} | {figures}"
            )


if __name__ == "__main__":
    for part in (size, peer, advice):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
