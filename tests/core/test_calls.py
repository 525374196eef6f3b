"""Progress, threads and Ctrl-C around the public calls."""

import inspect
import signal
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pymc as pm
import pytensor
import pytest

import pymc_ig as ig
from tests.interrupts import ctrl_c_enabled

AT = {"mu": 0.0, "s": 1.0}


def normal(n=4):
    with pm.Model() as model:
        mu, s = pm.Normal("mu"), pm.Gamma("s", 9, 9)
        pm.Normal("y", mu, s, observed=np.linspace(-1, 2, n))
    return model


def mean(data):
    return {"mu": data["y"].mean()}


CALLS = {
    "fisher_information": lambda m, **k: ig.fisher_information(m, AT, **k),
    "bayesian_information": ig.bayesian_information,
    "bayesian_crb": ig.bayesian_crb,
    "factor_graph": ig.factor_graph,
    "find_mle": ig.find_mle,
    "compare": lambda m, **k: ig.compare({"m": m}, **k),
    "mse_study": lambda m, **k: ig.mse_study(m, ["map", mean], at=AT, replicates=20, **k),
}


def test_every_function_that_computes_on_a_model_shows_progress_by_default():
    functions = [getattr(ig, name) for name in ig.__all__ if name != "nuts_start"]
    for function in filter(inspect.isfunction, functions):
        parameters = inspect.signature(function).parameters
        if {"model", "models"} & set(parameters):
            assert parameters["progressbar"].default is True, function
            assert parameters["progressbar"].kind is inspect.Parameter.KEYWORD_ONLY


@pytest.mark.slow
def test_threads_agree_and_leave_no_global_state():
    def everything(model):
        for call in CALLS.values():
            call(model)
        return ig.compare({"m": model}, random_seed=0).loc["m", "log_evidence"]

    def state():
        flags = ("traceback__limit", "cxx", "optdb__max_use_ratio", "warn_float64")
        return list(warnings.filters), np.geterr(), [getattr(pytensor.config, f) for f in flags]

    alone = everything(normal())  # imports add filters of their own
    models, before, interval = [normal(), normal()] * 2, state(), sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    try:
        with ThreadPoolExecutor(4) as pool:
            together = list(pool.map(everything, models))
    finally:
        sys.setswitchinterval(interval)
    assert state() == before
    assert together == pytest.approx([alone] * 4)


def test_a_model_builder_cannot_swallow_an_interrupt():
    def build(n):
        with suppress(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
        return normal(n)

    with ctrl_c_enabled():
        with pytest.raises(KeyboardInterrupt):
            ig.sample_size(build, sd={"mu": 0.1}, at=AT)
        with pytest.raises(KeyboardInterrupt):
            ig.sweep(build, {"n": [2, 4]}, at=AT)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_a_warning_points_at_the_caller():
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=pm.Normal("b"), observed=[1, 1, 1])
    with pytest.warns(UserWarning) as caught:
        ig.find_mle(model)
    assert caught[0].filename == __file__
