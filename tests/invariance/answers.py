"""One hierarchical regression written in many ways, and what each call says of it."""

from functools import cache

import numpy as np
import pandas as pd
import pymc as pm

import pymc_ig as ig

QUIET = {"random_seed": 0, "progressbar": False}
TOP = ["mu", "tau", "b", "sigma"]
GROUPS = 6


def data(seed):
    rng = np.random.default_rng(seed)
    group = np.repeat(np.arange(GROUPS), rng.integers(3, 9, GROUPS))
    x = rng.integers(-3, 4, len(group)).astype(float)
    y = np.round(8 * rng.normal(1 + rng.normal(size=GROUPS)[group] + 0.3 * x, 0.7)) / 8
    return group, x, y


def regression(group, x, y, unit=1.0, form="centred", backwards=False, labels=range(GROUPS)):
    """Return the model and a point. `unit` multiplies the outcome and every parameter."""
    a = unit * np.linspace(0, 2, len(labels))
    at = {"mu": unit, "tau": 0.9 * unit, "b": 0.3 * unit, "sigma": 0.7 * unit, "a": a}

    def scale(name):
        if form != "log":
            return pm.LogNormal(name, np.log(unit), 0.4)
        at[f"log_{name}"] = np.log(at.pop(name))
        return pm.Deterministic(name, pm.math.exp(pm.Normal(f"log_{name}", np.log(unit), 0.4)))

    with pm.Model(coords={"group": labels}) as model:
        made = {
            name: scale(name) if name in ("tau", "sigma") else pm.Normal(name, 0, 2 * unit)
            for name in TOP[:: -1 if backwards else 1]
        }
        mu, tau, b, sigma = map(made.get, TOP)
        if form == "non-centred":
            at["z"] = (at.pop("a") - at["mu"]) / at["tau"]
            effect = pm.Deterministic("a", mu + tau * pm.Normal("z", dims="group"), dims="group")
        else:
            effect = pm.Normal("a", mu, tau, dims="group")
        pm.Normal("y", effect[group] + b * x, sigma, observed=y if unit == 1 else unit * y)
    return model, at


def _latent(at):
    return "z" if "z" in at else "a"


def _top(at):
    return {name: x for name, x in at.items() if name != _latent(at)}


def _bound(bound):
    return bound.summary()["variance"], bound.summary()["mcse"]


def _exact(values):
    return pd.Series(values), 0


def _fit(model, at):
    posterior = ig.fit(model, draws=4000, **QUIET)["posterior"]
    variance = pd.Series({name: posterior[name].var().item() for name in TOP})
    return variance, 0.025 * variance


def _diagnose(model, at):
    table = ig.summary(ig.diagnose(ig.fit(model, draws=4000, **QUIET), model, var_names=["b"]))
    return table["bound"], 0.01 * table["bound"]


def _evidence(model, at):
    table = ig.compare({"m": model}, **QUIET)
    return table["log_evidence"], table["log_evidence_mcse"]


def _study(model, at):
    table = ig.summary(ig.mse_study(model, "mle", _top(at), 30, var_names="b", **QUIET))
    return table["mse"], table["mse_mcse"]


def _mle(model, at):
    return _bound(ig.find_mle(model, _latent(at)).information.crb(TOP))


def _em(model, at):
    return _exact({"log_likelihood": ig.em(model, _latent(at), tolerance=1e-8).log_likelihood})


def _kernel(model, at):
    return _exact(np.linalg.eigvalsh(ig.FisherKernel(model, _top(at), _latent(at))())[-4:])


# By name: the call, which returns values and their errors, and the power of the unit in which they
# are. None marks a log density of the data, which falls by log(unit) for each observation.
ANSWERS = {
    "fisher": (lambda m, at: _bound(ig.fisher_information(m, at).crb(["a", "b", "sigma"])), 2),
    "marginal": (lambda m, at: _bound(ig.fisher_information(m, _top(at), _latent(at)).crb(TOP)), 2),
    "hybrid": (
        lambda m, at: _bound(ig.hybrid_information(m, _top(at), random_seed=0).crb(["b", "mu"])),
        2,
    ),
    "bayesian": (lambda m, at: _bound(ig.bayesian_crb(m, "b", **QUIET)), 2),
    "latents": (
        lambda m, at: _exact({"": ig.latent_marginals(m, _top(at))["log_likelihood"].item()}),
        None,
    ),
    "hierarchy": (lambda m, at: _exact(ig.hierarchy(m, at).groups["data_share"]), 0),
    "kernel": (_kernel, 0),
    "mle": (_mle, 2),
    "em": (_em, None),
    "fit": (_fit, 2),
    "diagnose": (_diagnose, 2),
    "evidence": (_evidence, None),
    "study": (_study, 2),
}


@cache
def plain(name, seed):
    return ANSWERS[name][0](*regression(*data(seed)))


def assert_same(name, seed, model_and_point, unit=1.0, rtol=1e-6):
    """The answer is that of the plainly written model, carried to `unit`."""
    (call, power), (expected, error) = ANSWERS[name], plain(name, seed)
    found, its_error = call(*model_and_point)
    if power is None:
        found = found + len(data(seed)[0]) * np.log(unit)
    else:
        found, its_error = found / unit**power, its_error / unit**power
    rtol = max(rtol, 5e-3) if name == "mle" else rtol  # a search stops near the optimum
    allowed = 4 * np.hypot(np.asarray(error), np.asarray(its_error)) + rtol * abs(expected.values)
    assert np.all(abs(found.values - expected.values) <= allowed), (found, expected)
