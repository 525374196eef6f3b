"""Conversion between PyMC's distributions and those of `geometry`."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
import pytensor.scalar as ps
from pymc.distributions.mixture import MixtureRV
from pytensor.compile import SharedVariable
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.type import RandomType

from pymc_ig import geometry
from pymc_ig.core.errors import NotDefinedError, listing
from pymc_ig.engine.program import evaluate
from pymc_ig.engine.queries import free_inputs, scalar_op
from pymc_ig.geometry.distribution import Distribution, require_one_family
from pymc_ig.model.distributions.closed_form import parameters
from pymc_ig.model.distributions.multivariate import from_lower_triangle
from pymc_ig.model.local.symbolic import simplified

# From the parameters of the Op, which holds scales where the user gave rates.
_FAMILIES: dict[str, Callable[..., Distribution]] = {
    "Bernoulli": geometry.Bernoulli,
    "Categorical": geometry.Categorical,
    "Poisson": geometry.Poisson,
    "Exponential": lambda scale: geometry.Exponential(1 / scale),
    "Gamma": lambda alpha, scale: geometry.Gamma(alpha, 1 / scale),
    "Beta": geometry.Beta,
    "Dirichlet": geometry.Dirichlet,
    "Normal": geometry.Normal,
    "MvNormal": geometry.MvNormal,
}


def from_pymc(distribution: Any) -> Distribution:
    """Return a PyMC distribution as one of `ig.geometry`.

    Parameters
    ----------
    distribution
        The result of `.dist(...)`, or a variable of a model, whose parameters are constants or
        `pm.Data`. Its shape becomes the batch's. A `pm.Mixture` keeps its components.
    """
    node = getattr(distribution, "owner", None) if isinstance(distribution, Variable) else None
    if node is None or not hasattr(node.op, "dist_params"):
        raise TypeError(
            f"Expected a PyMC distribution such as pm.Normal.dist(0, 1), got {distribution!r}."
        )
    op = node.op
    if type(op) is MixtureRV:
        return _mixture(distribution)
    name = next((n for n in _FAMILIES if type(op) is getattr(pm, n).rv_type), None)
    if name is None:
        raise NotDefinedError(
            f"{type(op).__name__.removesuffix('RV').lstrip('_')} is not a family of ig.geometry. "
            f"They are {listing([*_FAMILIES, 'Mixture'], 10)}."
        )
    graphs, make = parameters(distribution), _FAMILIES[name]
    if name == "Bernoulli" and isinstance(scalar_op(graphs[0].owner), ps.Sigmoid):
        graphs, make = graphs[0].owner.inputs, lambda x: geometry.Bernoulli(logit_p=x)
    if name == "MvNormal":
        graphs[1] = from_lower_triangle(graphs[1])
    values = [np.asarray(x, float) for x in _values(graphs)]
    size = op.size_param(node)
    size = _values([size])[0] if hasattr(size.type, "dtype") else ()
    events = getattr(geometry, name).event_axes.values()
    shapes = [(*size, *x.shape[x.ndim - n :]) for x, n in zip(values, events, strict=True)]
    return make(*(x * np.ones(shape) for x, shape in zip(values, shapes, strict=True)))


def _values(graphs: list[Variable]) -> list[np.ndarray]:
    graphs = simplified(graphs) if _unknown(graphs) else graphs
    if _unknown(graphs):
        named = [v for v in ancestors(graphs) if v.name and v.owner]
        names = [repr(v.name) for v in named if hasattr(v.owner.op, "dist_params")]
        raise NotDefinedError(
            f"The parameters depend on {listing(names or ['a variable'])}, so this is not one "
            "distribution. Give them fixed values, as pm.do does."
        )
    return evaluate(graphs, {v: v.get_value() for v in free_inputs(graphs)})


def _unknown(graphs: list[Variable]) -> bool:
    inputs = free_inputs(graphs)
    return any(isinstance(v.type, RandomType) or not isinstance(v, SharedVariable) for v in inputs)


def _mixture(rv: Variable) -> geometry.Mixture:
    _, weights, *given = rv.owner.inputs
    (w,), parts = _values([weights]), [from_pymc(c) for c in given]
    if any(isinstance(p, geometry.Mixture) for p in parts):
        raise NotDefinedError("A component is itself a mixture. List all components in one.")
    parts = parts if len(parts) > 1 else [parts[0][..., k] for k in range(parts[0].shape[-1])]
    firsts = [p[(0,) * len(p.shape)] for p in parts]
    if any(np.any(p.natural != first.natural) for p, first in zip(parts, firsts, strict=True)):
        raise NotDefinedError(
            "The components differ between this mixture's elements, and a mixture family's are "
            "fixed. Convert one element at a time."
        )
    shape = np.broadcast_shapes(w.shape[:-1], *(p.shape for p in parts))
    return geometry.Mixture(np.broadcast_to(w, (*shape, w.shape[-1])), firsts)


def to_pymc(distribution: Distribution, name: str | None = None, **kwargs: Any) -> Variable:
    """Return a distribution of `ig.geometry` as PyMC's.

    Parameters
    ----------
    distribution
        One distribution or a batch.
    name
        With a name, it is a variable of the model on the context stack; else a `.dist(...)`.
    **kwargs
        Passed to PyMC, such as `shape`, `dims` or `observed`.
    """
    require_one_family([distribution])
    family = getattr(pm, type(distribution).__name__)
    given = dict[str, Any](distribution.parameters)
    if isinstance(distribution, geometry.Mixture):
        given["comp_dists"] = [to_pymc(c) for c in distribution.components]
    if isinstance(distribution, geometry.Bernoulli):
        given = {"logit_p": distribution.natural[..., 0]}  # p may have rounded to 1
    return family.dist(**given, **kwargs) if name is None else family(name, **given, **kwargs)
