"""Every result pickles, copies and leaves a process, with the same numbers and its methods."""

import copy
import multiprocessing
import pickle
import threading
from concurrent.futures import ProcessPoolExecutor

import cloudpickle
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import pymc_ig as ig

SEED = {"random_seed": 0}
TOP = {"mu": 0.0, "tau": 1.0, "b": 1.0, "s": 1.0}
AT = TOP | {"a": np.array([-1.0, 0.0, 0.5, 1.0])}
geometry = ig.geometry


def groups():
    rng, group = np.random.default_rng(0), np.arange(24) % 4
    x = rng.normal(size=24)
    with pm.Model(coords={"g": list("wxyz")}) as model:
        a = pm.Normal("a", pm.Normal("mu"), pm.LogNormal("tau", 0, 0.3), dims="g")
        b = pm.Normal("b")
        pm.Deterministic("twice", 2 * b)
        y = AT["a"][group] + x + rng.normal(size=24)
        pm.Normal("y", a[group] + b * pm.Data("x", x), pm.LogNormal("s", 0, 0.3), observed=y)
    return model


def of_information(x):
    return x.crb("twice").summary(), x.marginal("b").crb().summary(), x.identifiability()


def of_estimate(x):
    return x.summary(), x.path, x.information.crb().summary()


# How to make each result, and what to ask of it.
RESULTS = {
    "fisher": (lambda m: ig.fisher_information(m, AT), of_information),
    "derived": (lambda m: ig.fisher_information(m, AT).given(["mu", "tau"]), of_information),
    "marginal": (lambda m: ig.observed_information(m, TOP, "a"), lambda x: x.to_xarray()),
    "bayesian": (lambda m: ig.bayesian_information(m, draws=200, **SEED), of_information),
    "bound": (lambda m: ig.fisher_information(m, AT).crb(), lambda x: x.variance),
    "identifiability": (lambda m: ig.fisher_information(m, AT).identifiability(), repr),
    "mle": (lambda m: ig.find_mle(m, marginalize="a", **SEED), of_estimate),
    "sampled": (
        lambda m: ig.find_mle(m, marginalize="a", method="sampling", max_iter=1, **SEED),
        lambda x: x.summary(),
    ),
    "hierarchy": (
        lambda m: ig.hierarchy(m, AT),
        lambda x: (x.groups, x.contributions("twice"), x.identifiability()),
    ),
    "diff": (lambda m: ig.diff(m, groups(), AT), lambda x: x.bounds),
    "graph": (
        lambda m: ig.factor_graph(m, elements=True),
        lambda x: (x.d_separated("twice", "mu"), x.markov_blanket("b").logp(AT), x.to_svg()),
    ),
    "blanket": (lambda m: ig.markov_blanket("b", m), lambda x: (sorted(x), x.logp(AT))),
    "independences": (
        lambda m: ig.independences(m),
        lambda x: [[sorted(part) for part in one] for one in x],
    ),
    "kernel": (
        lambda m: ig.FisherKernel(m, TOP, "a"),
        lambda x: (x.labels, x(), x.scores({"y": np.ones(24), "x": np.arange(24.0)})),
    ),
    "latents": (lambda m: ig.latent_marginals(m, TOP), lambda x: x["mean"].to_dataset()),
    "study": (
        lambda m: ig.mse_study(m, "map", at=AT, replicates=20, progressbar=False, **SEED),
        ig.summary,
    ),
    "gaussian": (
        lambda m: geometry.MvNormal(np.zeros(2), np.eye(2)),
        lambda x: geometry.kl(x, geometry.MvNormal(np.ones(2), np.eye(2))),
    ),
    "submanifold": (
        lambda m: geometry.e_span(geometry.Normal(0, 1), geometry.Normal(1, 2)),
        lambda x: geometry.m_projection(geometry.Normal(2, 1), x).parameters,
    ),
}


def plain(answer):
    """Return an answer with all its digits, in a form that == compares."""
    if isinstance(answer, tuple):
        return list(map(plain, answer))
    if isinstance(answer, pd.DataFrame):
        return answer.to_csv()
    if isinstance(answer, xr.Dataset | xr.DataArray):
        return repr(answer.to_dict())
    return answer.tolist() if isinstance(answer, np.ndarray) else repr(answer)


@pytest.mark.slow_except(
    "fisher",
    "bound",
    "identifiability",
    "hierarchy",
    "diff",
    "graph",
    "blanket",
    "independences",
    "latents",
    "gaussian",
    "submanifold",
)
@pytest.mark.filterwarnings("ignore:Not converged")
@pytest.mark.parametrize("kind", RESULTS)
def test_copies_answer_alike_after_the_data_change(kind):
    (make, ask), model = RESULTS[kind], groups()
    right, result = plain(ask(make(groups()))), make(model)
    pm.set_data({"x": np.linspace(0, 9, 24)}, model=model)
    unused = pickle.dumps(result)
    assert plain(ask(result)) == right
    copies = pickle.loads(unused), copy.deepcopy(result), copy.copy(result)
    for twin in (*copies, pickle.loads(cloudpickle.dumps(result))):
        assert type(twin) is type(result)
        assert plain(ask(twin)) == right


@pytest.mark.slow
def test_results_go_to_a_new_process_and_return():
    model = groups()
    results = {kind: make(model) for kind, (make, _) in RESULTS.items() if kind != "sampled"}
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        returned = pool.submit(copy.copy, results).result()
        bound = pool.submit(ig.Information.crb, results["fisher"], "twice").result()
    assert plain(bound.summary()) == plain(results["fisher"].crb("twice").summary())
    for kind, result in results.items():
        ask = RESULTS[kind][1]
        assert plain(ask(returned[kind])) == plain(ask(result)), kind


def test_other_work_on_the_model_stays_behind():
    model = groups()
    information = ig.fisher_information(model, AT)
    size = len(pickle.dumps(information))
    ig.fit(model, marginalize="a", draws=10, progressbar=False, **SEED)
    assert len(pickle.dumps(information)) < 1.2 * size


@pytest.mark.slow
def test_long_chain_of_operations():
    with pm.Model() as model:
        mean = mu = pm.Normal("mu")
        for _ in range(1000):
            mean = mean + mu
        pm.Normal("y", mean, observed=1.0)
    twin = pickle.loads(pickle.dumps(ig.factor_graph(model)))
    right = stats.norm.logpdf([0.001, 0.001]).sum()
    assert twin.markov_blanket("mu").logp({"mu": 0.001}) == pytest.approx(right)


def test_pickle_of_a_bound_holds_no_model():
    assert b"pytensor" not in pickle.dumps(ig.fisher_information(groups(), AT).crb())


def test_model_that_cannot_be_saved():
    model = groups()
    model["b"].tag.lock = threading.Lock()
    with pytest.raises(pickle.PicklingError, match="cloudpickle cannot save.*lock"):
        pickle.dumps(ig.factor_graph(model))
