"""`fit`, `compare` and `hierarchy` take the same variables for random effects."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from arviz_base import from_dict

import pymc_ig as ig
from tests.multilevel.levels import GROUP, X, correlated, nested, one_level


def scaled_by(scale):
    with pm.Model() as model:
        effects = scale()(pm.Normal("z", shape=8))
        pm.Normal("y", effects[GROUP], 1, observed=X)
    return model, {v.name: 0.6 for v in model.free_RVs}


def precision():
    tau = pm.Gamma("tau", 2, 1)
    return lambda z: z / pt.sqrt(tau)


def log_scale():
    log_tau = pm.Normal("log_tau")
    return lambda z: pt.exp(log_tau) * z


def local_scales():
    scales = pm.HalfNormal("tau") * pm.LogNormal("local", shape=8)
    return lambda z: scales * z


def compared(model, at):
    """Return the table of BIC, from draws about a point."""
    jitter = 1 + 0.01 * np.random.default_rng(0).normal(size=(2, 100))
    draws = {
        name: np.multiply.outer(jitter, np.broadcast_to(value, model[name].shape.eval()))
        for name, value in at.items()
    }
    fitted = {"m": (model, from_dict({"posterior": draws}))}
    return ig.compare(fitted, criteria="bic", random_seed=0)


CASES = [
    (one_level, "centred", ["a"]),
    (one_level, "inline", ["z"]),
    (correlated, "indexed", ["z"]),
    (nested, "centred", ["b", "a"]),
    (nested, "non-centred", ["zb", "za"]),
    (scaled_by, precision, ["z"]),
    (scaled_by, log_scale, ["z"]),
    (scaled_by, local_scales, ["z"]),
]


@pytest.mark.parametrize(("build", "form", "effects"), CASES)
def test_all_calls_name_the_same_effects(build, form, effects):
    model, at = build(form)
    assert list(ig.hierarchy(model, at).levels["variable"]) == effects
    reason = compared(model, at).attrs["reasons"]["m"]["bic"]
    assert "latent level" in reason and f"marginalize={effects!r}" in reason


def test_amplitudes_of_a_decay_are_parameters():
    """Each is multiplied by several functions of the rate, so the likelihood identifies both."""
    time = np.linspace(0, 2, 20)
    y = np.outer([2, 3, 4], np.exp(-time)) + np.random.default_rng(0).normal(0, 0.1, (3, 20))
    with pm.Model() as model:
        decay = pt.exp(-pm.HalfNormal("rate") * time)
        pm.Normal("y", pm.Normal("size", 0, 10, shape=3)[:, None] * decay, 0.1, observed=y)
    at = {"rate": 1.0, "size": [2.0, 3.0, 4.0]}
    assert ig.hierarchy(model, at).levels.empty
    assert compared(model, at).loc["m", "n_parameters"] == 4
