"""Time every public call on a small, a usual and a tenfold input, beside its peer.

python benchmarks/calls.py [--call NAME ...] [--model NAME ... | all] [--size 1 10 100] [--no-peers]

Each cell is a new process with an empty compile cache. The inputs are the models of tests/breadth.
"""

import argparse
import logging
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pymc as pm
from common import fresh, run

import pymc_ig as ig

sys.path.append(str(Path(__file__).parents[1]))
from tests.breadth.models import MODELS

SEED = {"random_seed": 0}
QUIET = SEED | {"progressbar": False}
JOBS = {}


def job(model, peer=None):
    """Register `prepare(case)`, which returns the call to time. `peer` is (name, the like)."""

    def register(prepare):
        JOBS[prepare.__name__] = model, prepare, peer
        return prepare

    return register


def roles(c):
    return {"potentials": c.potentials}


def drawn(c):
    """Draws from a copy of the model, so that the timed call is the first to read it."""
    return ig.fit(c.copy().model, **QUIET)


def diagnosed(c):
    return ig.diagnose(drawn(c), c.model, **roles(c))


def first(c):
    """The label of the first element of the largest variable."""
    name = max(c.at, key=lambda name: np.size(c.at[name]))
    labels = ig.factor_graph(c.copy().model, elements=True).labels
    return next(x for x in labels if x.split("[")[0] == name)


def hessian(c):
    compiled, point = [], c.pymc.initial_point()

    def call():
        compiled[:] = compiled or [c.pymc.compile_d2logp(negate_output=False)]
        return np.linalg.inv(-compiled[0](point)).diagonal()

    return call


def nuts(c):
    return lambda: pm.sample(model=c.pymc, chains=1, compute_convergence_checks=False, **QUIET)


def find_map(c):
    return lambda: pm.find_MAP(model=c.pymc, progressbar=False)


def az_loo(c):
    import arviz as az

    idata = drawn(c)
    return lambda: az.loo(pm.compute_log_likelihood(idata.copy(), model=c.pymc, progressbar=False))


def smc(c):
    return lambda: pm.sample_smc(model=c.pymc, chains=2, cores=1, **QUIET)


def pymc_gibbs(c):
    return lambda: pm.sample(100, tune=100, model=c.pymc, chains=1, **QUIET)


def forest(c):
    import arviz as az

    idata = drawn(c)
    return lambda: rendered(az.plot_forest(idata, var_names=list(c.at), backend="matplotlib"))


def rendered(plot):
    plot.get_viz("figure").canvas.draw()


HESSIAN = "compile_d2logp, inverted", hessian


@job("irt_graded", HESSIAN)
def fisher_information(c):
    return lambda: ig.fisher_information(c.model, c.at, **roles(c), **SEED).crb()


@job("frailty", HESSIAN)
def observed_information(c):
    return lambda: ig.observed_information(c.model, c.at, **roles(c))


@job("growth_curves")
def marginal_fisher(c):
    return lambda: ig.fisher_information(c.model, c.parameters, c.latents, **roles(c), **SEED).crb()


@job("irt_2pl")
def marginal_observed(c):
    return lambda: ig.observed_information(c.model, c.parameters, c.latents, **roles(c), **SEED)


@job("irt_2pl")
def given_marginal_sum(c):
    fisher, names = ig.fisher_information(c.model, c.at, **roles(c), **SEED), list(c.at)
    small = min(names, key=lambda name: np.size(c.at[name]))
    return lambda: [x.crb() for x in (fisher.given(small), fisher.marginal(small), fisher + fisher)]


@job("mrp")
def bayesian_information(c):
    return lambda: ig.bayesian_information(c.model, **roles(c), **SEED).crb()


@job("mrp")
def hybrid_information(c):
    return lambda: ig.hybrid_information(c.model, c.parameters, **roles(c), **SEED).crb()


@job("meta_analysis")
def bayesian_crb(c):
    return lambda: ig.bayesian_crb(c.model, **roles(c), **QUIET)


@job("irt_2pl")
def marginal_bayesian_crb(c):
    return lambda: ig.bayesian_crb(c.model, marginalize=c.latents, **roles(c), **QUIET)


@job("pharmacokinetics", ("the pm.sample that it checks", nuts))
def diagnose(c):
    idata = drawn(c)
    return lambda: ig.summary(ig.diagnose(idata, c.model, **roles(c), **SEED))


@job("growth_curves")
def hierarchy(c):
    return lambda: ig.hierarchy(c.model, c.at, **roles(c))


@job("mrp")
def diff(c):
    other = c.copy().model
    return lambda: ig.diff(c.model, other, **roles(c), **QUIET)


@job("marketing_mix", ("pm.sample", nuts))
def fit(c):
    return lambda: ig.fit(c.model, **QUIET)


@job("weibull_aft", ("pm.find_MAP", find_map))
def find_mle(c):
    return lambda: ig.find_mle(c.model, c.latents or None, **roles(c))


@job("occupancy")
def em(c):
    return lambda: ig.em(c.model, c.latents, **roles(c))


@job("frailty")
def latent_marginals(c):
    return lambda: ig.latent_marginals(c.model, c.parameters, c.latents, **roles(c), **SEED)


@job("meta_analysis")
def FisherKernel(c):
    return lambda: ig.FisherKernel(c.model, c.parameters, c.latents or None, **roles(c)).transform()


@job("discrete_choice")
def jeffreys_prior(c):
    with pm.Model() as model:  # it takes flat priors, which no case has
        x = np.random.default_rng(0).normal(size=(150 * c.size, 5))
        pm.Bernoulli("y", logit_p=x @ pm.Flat("b", shape=5), observed=x[:, 0] > 0)
    return lambda: ig.jeffreys_prior(model=model)


@job("discrete_choice")
def mse_study(c):
    return lambda: ig.mse_study(c.model, "map", c.at, 100, **roles(c), **QUIET)


@job("weibull_aft")
def sweep(c):
    sizes = {"n": [c.size, 2 * c.size]}
    return lambda: ig.sweep(lambda n: c.copy(n).model, sizes, at=c.at, **roles(c), **QUIET)


@job("weibull_aft")
def sample_size(c):
    bound = ig.fisher_information(c.copy().model, c.at).crb().summary()["sd"]
    asked = {"sd": {bound.index[0]: bound.iloc[0]}, "at": c.at, "n_range": (1, 4 * c.size)}
    return lambda: ig.sample_size(lambda n: c.copy(n).model, **asked, **QUIET)


@job("bambi_distributional", ("pm.sample_smc", smc))
def compare(c):
    return lambda: ig.compare({"model": c.model}, **roles(c), **QUIET)


@job("bradley_terry")
def compare_fitted(c):
    idata = drawn(c)
    return lambda: ig.compare({"model": (c.model, idata)}, **roles(c), **QUIET)


@job("bradley_terry", ("compute_log_likelihood and az.loo", az_loo))
def compare_elpd(c):
    given = {"model": (c.model, drawn(c))}
    return lambda: ig.compare(given, criteria="elpd", **roles(c), **QUIET)


@job("growth_curves")
def report(c):
    idata, path = drawn(c), Path(tempfile.mkdtemp()) / "report.html"
    return lambda: ig.report((c.model, idata), path, **roles(c), **QUIET)


@job("stochastic_volatility", ("pm.model_to_graphviz", lambda c: c.pymc.to_graphviz))
def factor_graph(c):
    return lambda: ig.factor_graph(c.model).to_graphviz()


@job("bym2")
def markov_blanket(c):
    label = first(c)
    return lambda: ig.markov_blanket(label, c.model).members


@job("irt_2pl")
def d_separated(c):
    label, given = first(c), [v.name for v in c.pymc.observed_RVs]
    other = next(name for name in c.at if not label.startswith(name))
    return lambda: ig.d_separated(label, other, given, c.model)


@job("frailty")
def independences(c):
    return lambda: ig.independences(c.model)


@job("irt_2pl")
def load_graph(c):
    path = Path(tempfile.mkdtemp()) / "graph.json"
    ig.factor_graph(c.model, elements=True).save(path)
    return lambda: ig.load_graph(path)


@job("occupancy", ("pm.sample's own steps", pymc_gibbs))
def BlanketGibbs(c):
    def call():
        step = ig.BlanketGibbs(model=c.pymc)
        return pm.sample(100, tune=100, model=c.pymc, step=step, chains=1, **QUIET)

    return call


@job("bradley_terry", ("az.plot_forest", forest))
def plot_crb(c):
    idata = diagnosed(c)
    return lambda: rendered(ig.plot_crb(idata, backend="matplotlib"))


@job("irt_2pl")
def plot_information(c):
    fisher = ig.fisher_information(c.model, c.at, **roles(c), **SEED)
    return lambda: rendered(ig.plot_information(fisher, backend="matplotlib"))


@job("bradley_terry")
def plot_mse(c):
    study = ig.mse_study(c.model, "map", c.parameters, 20, **roles(c), **QUIET)
    return lambda: rendered(ig.plot_mse(study, backend="matplotlib"))


@job("occupancy")
def plot_convergence(c):
    found = ig.em(c.model, c.latents, **roles(c))
    return lambda: rendered(ig.plot_convergence(found, backend="matplotlib"))


@job("discrete_choice")
def plot_compare(c):
    table = ig.compare({"a": c.model, "b": c.copy().model}, **roles(c), **QUIET)
    return lambda: rendered(ig.plot_compare(table, backend="matplotlib"))


def measure(name, model, size, peer):
    warnings.simplefilter("ignore")
    logging.disable()
    if name.startswith("plot"):  # which the peers' times leave out too
        import arviz  # noqa: F401
    case = MODELS[model](size)
    case.size, case.copy = size, lambda n=size: MODELS[model](n)
    _, prepare, other = JOBS[name]
    if not case.latents and name in ("em", "latent_marginals"):
        return {"refused": "no latents"}
    try:
        call, seconds = (other[1] if peer else prepare)(case), []
        for _ in range(2):
            start = time.perf_counter()
            call()
            seconds.append(time.perf_counter() - start)
    except (ig.NotDefinedError, MemoryError) as error:
        return {"refused": str(error)[:60]}
    return {"seconds": seconds}


def cell(*args, timeout):
    try:
        found = fresh(measure, *args, timeout=timeout)
    except subprocess.TimeoutExpired:
        return f"over {timeout} s in all"
    except subprocess.CalledProcessError:
        return "failed"
    if "refused" in found:
        return f"refused: {found['refused']}"
    return "{:g}, {:g} s; {:.2f} GB".format(
        *(float(f"{x:.2g}") for x in found["seconds"]), found["GB"]
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--call", nargs="+", choices=JOBS, default=JOBS)
    parser.add_argument("--model", nargs="+", choices=[*MODELS, "all"])
    parser.add_argument("--size", nargs="+", type=int, default=[1, 10, 100])
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--timeout", type=int, default=150)
    given = parser.parse_args()
    print("| Call | Model |", *(f"× {size} |" for size in given.size))
    print("|---|---|" + "---|" * len(given.size))
    for name in given.call:
        usual, _, peer = JOBS[name]
        for model in MODELS if given.model == ["all"] else given.model or [usual]:
            for theirs in [False, True][: 1 + bool(peer and not given.no_peers)]:
                cells = [cell(name, model, n, theirs, timeout=given.timeout) for n in given.size]
                who = f"beside {peer[0]} |" if theirs else f"`{name}` | {model}"
                print(f"| {who} |", *(f"{x} |" for x in cells), flush=True)


if __name__ == "__main__":
    run(globals())
