"""Jobs that need over 1 GB. `python -m tests.limits.jobs` runs each with only that much free."""

import json
import resource
import sys
import warnings

import numpy as np
import psutil
import pymc as pm
from arviz_base import from_dict

import pymc_ig as ig

JOBS = {}
QUIET = {"random_seed": 0, "progressbar": False}


def job(function):
    JOBS[function.__name__] = function
    return function


def groups(n):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a", pm.Normal("mu"), shape=n), observed=np.zeros(n))
    return model


def all_in_each(n):
    """Every observation depends on every parameter."""
    with pm.Model() as model:
        a = pm.Normal("a", shape=n)
        pm.Normal("y", a * pm.math.exp(a.mean()), observed=np.zeros(n))
    return model


def crossed(n):
    rows = np.random.default_rng(0).integers(n, size=(2, 20 * n))
    with pm.Model() as model:
        mean = pm.Normal("a", shape=n)[rows[0]] + pm.Normal("b", shape=n)[rows[1]]
        pm.Normal("y", mean, observed=np.zeros(20 * n))
    return model


def zero_sum(n):
    with pm.Model() as model:
        pm.Normal("y", pm.ZeroSumNormal("a", shape=n), observed=np.zeros(n))
    return model


def draws(n):
    return from_dict({"posterior": {"a": np.random.default_rng(0).normal(size=(1, 100, n))}})


@job
def fisher_with_a_dense_jacobian():
    ig.fisher_information(all_in_each(20_000), {"a": 0.1})


@job
def observed_with_a_dense_jacobian():
    ig.observed_information(all_in_each(20_000), {"a": 0.1})


@job
def bound_of_crossed_effects():
    ig.fisher_information(crossed(20_000), {"a": 0, "b": 0}).crb()


@job
def bound_of_a_zero_sum():
    ig.fisher_information(zero_sum(20_000), {"a": 0}).crb()


@job
def dense_matrix():
    ig.fisher_information(groups(20_000), {"a": 0, "mu": 0}).to_xarray()


@job
def diagnose_a_dense_posterior():
    ig.diagnose(draws(20_000), all_in_each(20_000))


@job
def hierarchy_with_a_dense_jacobian():
    ig.hierarchy(all_in_each(20_000), {"a": 0.1})


@job
def graph_of_dense_elements():
    ig.factor_graph(all_in_each(30_000), elements=True)


@job
def moral_graph():
    with pm.Model():
        pm.Normal("y", pm.math.exp(pm.Normal("a", shape=20_000).sum()), observed=0.0)
        ig.factor_graph(elements=True).moral_graph()


@job
def networkx_graph():
    ig.factor_graph(groups(400_000), elements=True).to_networkx()


@job
def hierarchy_of_one_sum():
    with pm.Model():
        pm.Normal("y", pm.Normal("b", shape=30_000).sum(), observed=0.0)
        ig.hierarchy(at={"b": 0})


@job
def jeffreys_prior():
    with pm.Model():
        pm.Normal("y", pm.Flat("b", shape=30_000).sum(), observed=np.zeros(5))
        ig.jeffreys_prior()


@job
def fisher_rao_distance():
    ig.geometry.fisher_rao(*(ig.geometry.Dirichlet(np.full(5000, a)) for a in (1, 2)))


@job
def metric():
    ig.geometry.Dirichlet(np.ones(30_000)).metric()


@job
def orders_of_interaction():
    ig.geometry.interactions(np.ones((2,) * 23))


def many_means():
    with pm.Model() as model:
        mean = pm.Normal("a", shape=(2, 1)) + pm.Normal("mu", shape=8000)
        pm.Normal("y", mean, observed=np.zeros((2, 8000)))
    return model


@job
def marginal_observed():
    ig.observed_information(many_means(), {"mu": 0}, "a")


@job
def marginal_fisher():
    ig.fisher_information(many_means(), {"mu": 0}, "a")


@job
def find_mle():
    ig.find_mle(many_means(), "a")


@job
def em():
    ig.em(many_means(), "a")


@job
def sampled_latents():
    with pm.Model():
        pm.Poisson("y", pm.math.exp(pm.Normal("a", shape=100_000)), observed=np.ones(100_000, int))
        ig.latent_marginals(at={}, method="sampling")


@job
def kernel_matrix():
    with pm.Model():
        pm.Normal("y", pm.Normal("mu"), observed=np.zeros(20_000))
        ig.FisherKernel(at={"mu": 0})()


@job
def bayesian_information():
    ig.bayesian_information(groups(10**6))


@job
def hybrid_information():
    ig.hybrid_information(groups(10**6), {"mu": 0})


@job
def bayesian_crb():
    ig.bayesian_crb(groups(10**6), **QUIET)


@job
def many_replicates():
    ig.mse_study(groups(1000), "map", replicates=10**5, **QUIET)


@job
def nuts_in_a_study():
    ig.mse_study(groups(30_000), replicates=2, **QUIET)


@job
def many_settings():
    settings = {"mu": np.linspace(1, 2, 1000)}
    ig.sweep(groups(1000), settings, estimator=lambda data: {"a": data["y"]}, **QUIET)


@job
def sample_size():
    ig.sample_size(groups, sd={"mu": 1e-4}, n_range=(10**6, 10**7), **QUIET)


@job
def fit():
    ig.fit(groups(100_000), **QUIET)


@job
def compare():
    ig.compare({"large": groups(100_000)}, **QUIET)


def main(names):
    warnings.simplefilter("ignore")
    outcomes, (_, hard) = {}, resource.getrlimit(resource.RLIMIT_AS)
    for name in names or JOBS:
        resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 10**9, hard))
        try:
            JOBS[name]()
            outcomes[name] = "finished"
        except Exception as error:
            outcomes[name] = f"{type(error).__name__}: {error}"
    print(json.dumps(outcomes))


if __name__ == "__main__":
    main(sys.argv[1:])
