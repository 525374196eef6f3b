"""Reference calculations made with PyMC and PyTensor alone."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.pytensorf import rewrite_pregrad
from pytensor.compile.mode import Mode
from pytensor.graph.replace import clone_replace

PYTHON = Mode("py", "fast_compile")


def some_point(model, seed=0):
    """Return a point near the initial one: in PyMC's coordinates, and on the user's scale."""
    rng = np.random.default_rng(seed)
    point = {
        name: x + 0.3 * rng.normal(size=np.shape(x)) if x.dtype.kind == "f" else x
        for name, x in model.initial_point(random_seed=seed).items()
    }
    natural = model.compile_fn(
        model.replace_rvs_by_values(model.free_RVs),
        inputs=model.value_vars,
        on_unused_input="ignore",
        mode=PYTHON,
    )
    return point, dict(zip([v.name for v in model.free_RVs], natural(point), strict=True))


def differences(function, x, step=1e-5):
    """Return the Jacobian by central differences."""
    moves = step * np.eye(len(x))
    return np.array([np.ravel(function(x + h) - function(x - h)) for h in moves]).T / (2 * step)


def flat_function(model, graph, point):
    """Return `graph` as a function of the flat continuous coordinates, and those at `point`."""
    function = model.compile_fn(
        graph, inputs=model.value_vars, on_unused_input="ignore", mode=PYTHON
    )
    names = [v.name for v in model.continuous_value_vars]
    ends = np.cumsum([point[name].size for name in names])[:-1]

    def flat(u):
        parts = zip(names, np.split(u, ends), strict=True)
        return function(point | {name: x.reshape(point[name].shape) for name, x in parts})

    return flat, np.concatenate([point[name].ravel() for name in names])


def hessian(function, u, step=1e-4):
    return differences(lambda x: differences(function, x, step), u, step)


def simulated_scores(model, point, at, draws, seed=0):
    """Return PyMC's own score of the observed variables on data that PyMC simulates."""
    fixed = {
        rv: rv.type.filter_variable(rv.type.make_constant(at[rv.name])) for rv in model.free_RVs
    }
    simulate = pm.compile(
        [], clone_replace(model.observed_RVs, fixed), random_seed=seed, mode=PYTHON
    )
    data = {rv: rv.type() for rv in model.observed_RVs}
    terms = pm.logprob.basic.transformed_conditional_logp(
        model.observed_RVs,
        rvs_to_values=model.rvs_to_values | data,
        rvs_to_transforms=model.rvs_to_transforms,
    )
    total = sum(pt.as_tensor(term, allow_xtensor_conversion=True).sum() for term in terms)
    gradient = pytensor.grad(
        rewrite_pregrad(total), model.continuous_value_vars, disconnected_inputs="ignore"
    )
    score = pytensor.function(
        [*model.value_vars, *data.values()],
        pt.concatenate([pt.as_tensor(g, allow_xtensor_conversion=True).ravel() for g in gradient]),
        on_unused_input="ignore",
        mode=PYTHON,
    )
    values = [point[v.name] for v in model.value_vars]
    return np.array([score(*values, *simulate()) for _ in range(draws)])
