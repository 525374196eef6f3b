"""Initial values: PyMC's own, and those that a fit gives NUTS, with its mass matrix."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.initial_point import make_initial_point_expression
from pymc.step_methods.hmc.quadpotential import QuadPotentialDiagAdapt
from pytensor.graph.basic import Apply, Variable
from pytensor.tensor.random.type import RandomType

from pymc_ig.core.layout import blocks, labels
from pymc_ig.engine.kernels import Stream
from pymc_ig.engine.program import Program, evaluate
from pymc_ig.engine.queries import scalar_op
from pymc_ig.engine.rewrite import rebuild
from pymc_ig.model.cache import pymc_model, read
from pymc_ig.model.checks.regularity import require_parameters
from pymc_ig.model.density.log_density import log_density
from pymc_ig.model.reading import Reading, Var

_WEIGHT = 50  # draws that the fitted variances count for, as after PyMC's own ADVI start
_LEAST_DRAWS = (
    50  # with fewer, one variance for all of a variable's coordinates is the better guess
)


def initial_values(model: Any, reading: Reading) -> dict[str, np.ndarray]:
    """Return PyMC's initial point, by the names of the value variables, with no compilation."""
    model = pymc_model(model)
    graphs = make_initial_point_expression(
        free_rvs=model.free_RVs,
        rvs_to_transforms=model.rvs_to_transforms,
        initval_strategies=model.rvs_to_initial_values,
        jitter_rvs=set(),
        return_transformed=True,
    )
    shapes = {v.name: v.layout.shape for v in reading.free}

    def without_draw(node: Apply) -> list[Variable] | None:
        """A support point written as `zeros_like(rv)` needs the shape, and no draw."""
        if not (isinstance(scalar_op(node), ps.Second) and node.inputs[0].name in shapes):
            return None
        like, value = node.inputs
        return [node.outputs[0].type.filter_variable(pt.broadcast_to(value, shapes[like.name]))]

    program = Program(rebuild(reading.freeze(graphs), visit=without_draw))
    random = [v for v in program.inputs if isinstance(v.type, RandomType)]
    values = program(dict.fromkeys(random, Stream(np.random.default_rng(0), ())))
    point = dict(zip(reading.native.free, values, strict=True))
    return {
        v.u.name: _from_native(reading, v, w, point[w])
        for v, w in zip(reading.free, point, strict=True)
    }


def _from_native(reading: Reading, v: Var, native: Var, u: np.ndarray) -> np.ndarray:
    """Carry a value in PyMC's coordinates to the reading's."""
    if not v.haar:
        return u
    x = reading.native.transformed(native, "backward", native.u)
    return evaluate([reading.transformed(v, "forward", x)], {native.u: u})[0]


def nuts_arguments(
    model: Any,
    names: list[str],
    mean: np.ndarray,
    variance: np.ndarray,
    draws: Mapping[str, np.ndarray],
    options: Mapping[str, Any],
) -> dict[str, Any]:
    """Return `initvals` and `step` from moments in the coordinates `names`.

    Discrete variables start at the last of the `draws`.
    """
    model = pymc_model(model)
    for reading in (require_parameters(read(model)), read(model).native):
        discrete = tuple(v for v in reading.free if not v.continuous)
        density = log_density(reading, discrete)
        if names == labels(density.layouts):
            break
    else:
        raise ValueError("This fit is of another model: pass the one that was fitted.")
    point = density.point(mean[None])
    initvals = {v.name: np.array(point[v.x][0], v.rv.dtype) for v in reading.parameters}
    initvals |= {v.name: draws[v.name][-1] for v in discrete if v.name in draws}
    mean, variance, where = mean.copy(), variance.copy(), blocks(density.layouts)
    for v, native in zip(reading.free, reading.native.free, strict=True):
        if v.haar:  # NUTS needs its moments in PyMC's coordinates
            at, x = where[v.u.name], draws.get(v.name, point[v.x])
            forward = reading.native.transformed(native, "forward", v.x)
            (u,) = evaluate([forward], {v.x: np.concatenate([point[v.x], x])})
            mean[at] = u[0].ravel()
            variance[at] = (
                u[1:].var(axis=0).ravel() if len(x) > _LEAST_DRAWS else variance[at].mean()
            )
    potential = QuadPotentialDiagAdapt(len(mean), mean, variance, _WEIGHT)
    step = pm.NUTS([v.rv for v in reading.parameters], model=model, potential=potential, **options)
    return {"initvals": initvals, "step": step}
