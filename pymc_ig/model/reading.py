"""A `pm.Model`, read once: its variables, and its log density as functions of their values.

Every random variable gets a symbol `x` for its value on the user's scale, and a free one a symbol
`u` for its value in unconstrained coordinates. Graphs are copies with the data frozen in.
"""

from collections.abc import Mapping, Sequence
from copy import copy, deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.transforms import _default_transform
from pymc.logprob.utils import CheckParameterValue
from pymc.pytensorf import pregrad_inner_graphs
from pymc.variational.minibatch_rv import MinibatchRandomVariable, get_scaling
from pytensor.compile import SharedVariable
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.replace import graph_replace
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors, walk
from pytensor.tensor.basic import MakeVector, ScalarFromTensor
from pytensor.tensor.math import All
from pytensor.tensor.random.type import RandomType
from scipy.sparse import issparse

from pymc_ig.core.errors import NotDefinedError, unknown_name
from pymc_ig.core.layout import Layout
from pymc_ig.core.progress import counted
from pymc_ig.engine.derivatives.repairs import open_special_cases, true_derivatives
from pymc_ig.engine.program import Program, evaluate
from pymc_ig.engine.queries import depends, free_inputs, is_float
from pymc_ig.engine.ragged import is_ragged
from pymc_ig.engine.rewrite import rebuild
from pymc_ig.engine.simplify import simplify
from pymc_ig.model import zero_sum
from pymc_ig.model.checks.finite import finite_density, suspects
from pymc_ig.model.density.logps import log_densities

Arrays = dict[str, np.ndarray]  # values by the variable's name


@dataclass(eq=False)
class Var:
    """A random variable of the model: PyMC's `rv`, the symbols for its value, and any `data`.

    Where there is no `transform`, `u` is `x` itself.
    """

    name: str
    rv: Variable
    layout: Layout
    x: Variable
    u: Variable
    transform: Any
    data: np.ndarray | None
    haar: tuple[int, ...] = ()  # the axes along which `u` is in the basis of `zero_sum.py`

    @property
    def continuous(self) -> bool:
        return is_float(self.x)

    @property
    def support(self) -> Any:
        """The transform that describes the support, even where the user switched it off."""
        return self.transform or _default_transform(self.rv.owner.op, self.rv)

    def sum_axes(self, transform: Any) -> tuple[int, ...]:
        """Return the axes along which a transform fixes the sum."""
        if _has_dims(self.rv):
            dims = getattr(transform, "dims", None) or [transform.core_dim]
            return tuple(self.rv.type.dims.index(dim) for dim in dims)
        return tuple(getattr(transform, "zerosum_axes", [-1]))


@dataclass(frozen=True)
class Factor:
    """A term of the log density. It is −inf wherever an element of a check is false."""

    name: str
    logp: Variable
    checks: list[Variable]


class Reading:
    """A model as it stood when it was read. Get one from `cache.read`.

    `free` and `observed` are its random variables, `parameters` the continuous free ones, and
    `factors` the terms of its log density. `shifts` gives, by name, what to add to a variable's
    reported value to get the model's, as Bambi's intercept needs.
    """

    def __init__(
        self, model: pm.Model, backend: str | None, shifts: Mapping[str, Variable], is_bambi: bool
    ) -> None:
        self.backend = backend
        self.is_bambi = is_bambi
        self.cache: dict[Any, Any] = {}  # work that later layers derive from this reading
        self.snapshot: dict[Variable, Any] = {}  # a constant copy of each of the model's arrays
        self.potentials = {v.name: v for v in model.potentials}
        self.deterministics = {v.name: v for v in model.deterministics}
        self.data_vars = {v.name: v for v in model.data_vars}
        self._dims, self._coords = dict(model.named_vars_to_dims), dict(model.coords)
        self._shifts = dict(shifts)
        self._loops: dict[str, Variable] = {}
        self.observed_graphs = {rv: model.rvs_to_values[rv] for rv in model.observed_RVs}
        graphs = [*model.named_vars.values(), *self.observed_graphs.values()]
        self._copy_constants(graphs)
        self.freeze(graphs)
        self.free = [self._variable(model, rv) for rv in model.free_RVs]
        self.observed = [self._variable(model, rv) for rv in model.observed_RVs]
        self.parameters = [v for v in self.free if v.continuous]
        self.data = {v.x: v.data for v in self.observed}
        self._values = self.values_of(self.free + self.observed)
        self.native = self  # the reading in which every `u` is PyMC's own

    def _share_model(self, whole: "Reading") -> None:
        """Start as a view of another reading: the same symbols and data, and nothing derived.

        The view then sets its own `free` and `parameters`.
        """
        self.cache = {}
        self.backend, self.is_bambi, self.native = whole.backend, whole.is_bambi, whole.native
        self.factors, self._loops = whole.factors, whole.loops
        self.potentials, self.deterministics = whole.potentials, whole.deterministics
        self.data_vars, self.snapshot = whole.data_vars, whole.snapshot
        self.observed, self.data = whole.observed, whole.data
        self.observed_graphs = whole.observed_graphs
        self._dims, self._coords = whole._dims, whole._coords
        self._shifts, self._values = whole._shifts, whole._values

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the work derived from the graphs: it is large, and a sampler cannot pickle."""
        state = {name: x for name, x in vars(self).items() if not isinstance(x, Program)}
        return state | {"cache": {}}

    def sparse(self) -> "Reading":
        """Return this reading with sparse coordinates for its large zero-sum variables."""
        free = list(map(_in_haar_basis, self.free))
        if free == self.free:
            return self
        other = copy(self)
        other.free = free
        other.parameters = [v for v in free if v.continuous]
        return other

    def _copy_constants(self, graphs: Sequence[Variable]) -> None:
        """Add the constants to the snapshot: they share memory with arrays that a user may edit."""
        for v in ancestors(graphs):
            if v.owner and isinstance(v.owner.op, HasInnerGraph):
                self._copy_constants(v.owner.op.inner_outputs)
            elif isinstance(v, Constant) and v not in self.snapshot and _is_array(v.data):
                self.snapshot[v] = v.type.make_constant(deepcopy(v.data), name=v.name)

    def _variable(self, model: pm.Model, rv: Variable) -> Var:
        data, transform = None, model.rvs_to_transforms.get(rv)
        if rv in self.observed_graphs:
            data, transform = self._observed_value(rv), None
        x = u = _symbol(rv, rv.name)
        if transform is not None or rv.name in self._shifts:
            u = _symbol(model.rvs_to_values[rv], model.rvs_to_values[rv].name)
        shape = self._shape(rv) if data is None else data.shape
        return Var(rv.name, rv, self.layout(rv.name, shape), x, u, transform, data)

    def _observed_value(self, rv: Variable) -> np.ndarray:
        (value,) = self.freeze([self.observed_graphs[rv]])
        if free_inputs([value]):
            raise _stochastic_error(rv.name)
        if isinstance(rv.owner.op, MinibatchRandomVariable):
            (weight,) = evaluate(self.freeze([get_scaling(rv.owner.inputs[1:], value.shape)]))
            if weight != 1:
                raise NotDefinedError(
                    f"total_size weights the log likelihood of {rv.name!r} by {weight:.4g}, so it "
                    "is no density of these data. Build the model on the full data, without "
                    "total_size."
                )
        (data,) = evaluate([value])
        if np.isnan(data).any():
            raise ValueError(
                f"The observed values of {rv.name!r} hold NaN. Drop those rows, or pass observed= "
                "a plain array, whose NaN PyMC imputes."
            )
        return np.asarray(data, float if is_float(rv) else rv.type.dtype)

    def _shape(self, rv: Variable) -> tuple[int, ...]:
        if None not in rv.type.shape:
            return rv.type.shape
        (shape,) = _lift_shapes(self.freeze([pt.as_tensor(_without_dims(rv).shape)]))
        return tuple(evaluate([shape])[0].tolist())

    def layout(self, name: str, shape: Sequence[int], like: str | None = None) -> Layout:
        """Return a layout with the model's dims for `like`, by default for `name`."""
        return Layout.of(name, shape, self._dims.get(like or name) or (), self._coords)

    def freeze(
        self, graphs: Sequence[Variable], replace: Mapping[Variable, Variable] | None = None
    ) -> list[Variable]:
        """Copy graphs as plain tensors, with `replace` applied and the data as constants."""
        graphs = [_without_dims(g) for g in graphs]
        known = dict(replace or {})
        for v in ancestors(graphs, blockers=list(known)):
            is_data = isinstance(v, SharedVariable) and not isinstance(v.type, RandomType)
            if is_data and v not in self.snapshot:
                self.snapshot[v] = v.type.make_constant(v.get_value(), name=v.name)
            if v in self.snapshot:
                known.setdefault(v, self.snapshot[v])
        return lower(rebuild(graphs, known, true_derivatives))

    def values_of(self, variables: Sequence[Var]) -> dict[Variable, Variable]:
        """Return what stands for each of these random variables in a graph on values."""
        plain = {v.rv: _like(v.x, v.rv) for v in variables}
        shifted = [v for v in variables if v.name in self._shifts]
        return plain | {v.rv: v.x + rebuild([self._shifts[v.name]], plain)[0] for v in shifted}

    def draws_of(
        self, variables: Sequence[Var], replace: Mapping[Variable, Variable]
    ) -> list[Variable]:
        """Return random graphs for the `x` of these variables, given the `x` of all others."""
        others = [v for v in self.free + self.observed if v not in variables]
        own = {v: v.x.type() for v in others if v.name in self._shifts}
        graphs = [
            v.rv - self._shifts[v.name] if v.name in self._shifts else v.rv for v in variables
        ]
        given = {v.rv: _like(own.get(v, v.x), v.rv) for v in others} | dict(replace)
        # A shift is copied with the rest, so that both see the same draws.
        graphs = self.freeze([*graphs, *(self._shifts[v.name] for v in own)], given)
        graphs, shifts = graphs[: len(variables)], graphs[len(variables) :]
        shifted = {x: v.x + shift for (v, x), shift in zip(own.items(), shifts, strict=True)}
        return graph_replace(graphs, shifted, strict=False) if own else graphs

    def on_values(self, graphs: Sequence[Variable], owner: str) -> list[Variable]:
        """Return graphs of the model's random variables as functions of the symbols `x`."""
        return _require_not_random(self.freeze(graphs, self._values), owner)

    def density(self, name: str, logp: Variable) -> Factor:
        """Return a log density written with the model's random variables as a factor."""
        graphs = self.on_values([logp], name)
        return _factor(name, open_special_cases(graphs, [p.x for p in self.parameters])[0])

    def distribution(self, v: Var) -> Variable:
        """Return the random variable itself, whose parameters `on_values` can take."""
        if isinstance(v.rv.owner.op, MinibatchRandomVariable) and v.data is not None:
            return v.rv.owner.inputs[0]  # its weight is 1
        if not _has_dims(v.rv):
            return v.rv
        others = dict(self._values)
        del others[v.rv]
        return self.freeze([v.rv], others)[0]

    def quantity(self, name: str) -> Variable:
        """Return a free variable or a Deterministic as a function of the symbols `x`."""
        free = {v.name: v.x for v in self.free}
        if name in self.deterministics:
            return self.on_values([self.deterministics[name]], name)[0]
        if name not in free:
            raise unknown_name(name, [*free, *self.deterministics], "var_names")
        return free[name]

    @cached_property
    def factors(self) -> dict[str, Factor]:
        """The log density on the user's scale, a factor per random variable and Potential."""
        variables = self.free + self.observed
        symbols = {v.rv: v.rv.type(name=v.name) for v in variables}
        logps = log_densities(symbols) if symbols else {}
        self._copy_constants(list(logps.values()))  # a CustomDist's function may bring its own
        replace = {symbols[rv]: value for rv, value in self._values.items()}
        factors, wrt = {}, [p.x for p in self.parameters]
        for v in counted("Reading the model", variables):
            logp, container = logps[symbols[v.rv]], self.observed_graphs.get(v.rv)
            loop = {}  # a state-space filter reads its container, and ignores the value it is given
            if isinstance(container, SharedVariable) and not depends([logp], [symbols[v.rv]]):
                self._loops[v.name], loop = container, {container: v.x}
            (logp,) = _require_not_random(
                self.freeze([logp], replace | loop if loop else replace), v.name
            )
            (logp,) = open_special_cases([logp], wrt)
            factors[v.name] = _factor(v.name, logp)
        factors |= {
            name: _of_one_shape(self.density(name, v)) for name, v in self.potentials.items()
        }
        for name, factor in factors.items():
            if suspects(factor.logp):
                logp = finite_density(name, factor.logp, self.trial_values)
                factors[name] = Factor(name, logp, factor.checks)
        return factors

    @cached_property
    def trial_values(self) -> list[dict[Variable, Any]]:
        """Two points in the support, and the data: the origin of `u`, and a point without ties."""
        rng, points = np.random.default_rng(0), []
        halves = {v.x: np.full(v.layout.shape, 0.5).astype(v.x.type.dtype) for v in self.free}
        shapes = [u.shape for u in self.forward(halves | self.data)]
        for scale in 0, 1:
            u = {
                v.u: np.asarray(scale * rng.uniform(0.2, 0.6, shape))
                for v, shape in zip(self.parameters, shapes, strict=True)
            }
            points.append(halves | self.data | self.on_user_scale(halves | self.data | u))
        return points

    @property
    def loops(self) -> dict[str, Variable]:
        """Data containers that a filter reads in place of its own value, by variable."""
        return self._loops if self.factors else {}

    def transformed(self, v: Var, method: str, value: Variable) -> Variable:
        """Apply a method of the variable's transform, with its parents on the user's scale."""
        if v.transform is None:
            return pt.zeros(()) if method == "log_jac_det" else value
        if v.haar:
            if method == "log_jac_det":
                return pt.zeros(np.delete(v.layout.shape, v.haar).tolist())
            graph = getattr(zero_sum, method)(value, v.layout.shape, v.haar)
            return pt.specify_shape(graph, (v.u if method == "forward" else v.x).type.shape)
        like = v.rv if method == "forward" else v.transform.forward(v.rv, *v.rv.owner.inputs)
        graph = getattr(v.transform, method)(_like(value, like), *v.rv.owner.inputs)
        return self.on_values([graph], v.name)[0]

    def _shift(self, v: Var, value: Variable, sign: int) -> Variable:
        if v.name not in self._shifts:
            return value
        return value + sign * self.on_values([self._shifts[v.name]], v.name)[0]

    @cached_property
    def forward(self) -> Program:
        """The parameters' `u` from the values `x`."""
        graphs = [self.transformed(v, "forward", self._shift(v, v.x, 1)) for v in self.parameters]
        return Program(graphs)

    def on_user_scale(self, values: Mapping[Variable, Any]) -> dict[Variable, np.ndarray]:
        """Return the parameters' values `x` from their `u`."""
        return dict(zip([v.x for v in self.parameters], self._to_user_scale(values), strict=True))

    @cached_property
    def _to_user_scale(self) -> Program:
        return Program(self.unconstrained([v.x for v in self.parameters]))

    @cached_property
    def _backward(self) -> dict[Variable, Variable]:
        """The values `x` of the transformed parameters as graphs of the `u`."""
        graphs = {
            v.x: self._shift(v, self.transformed(v, "backward", v.u), -1).astype("float64")
            for v in self.parameters
            if v.u is not v.x
        }
        for _ in list(graphs):  # a transform may use parents, which have transforms too
            if set(graphs).isdisjoint(free_inputs(list(graphs.values()))):
                break
            graphs = dict(zip(graphs, rebuild(list(graphs.values()), graphs), strict=True))
        return graphs

    def unconstrained(self, graphs: Sequence[Variable]) -> list[Variable]:
        """Return graphs on the symbols `x` as functions of the symbols `u`."""
        return rebuild(graphs, self._backward)


def stabilise(graphs: Sequence[Variable]) -> list[Variable]:
    """Rewrite for accuracy, as PyMC does before it takes gradients."""
    if not graphs:
        return []
    # `rewrite_pregrad`, less a rule that prints a traceback where its argument broadcasts.
    stable = rewrite_graph(
        rebuild(graphs),
        include=("canonicalize", "stabilize"),
        exclude=("local_view_op", "local_sign_div"),
        custom_rewrite=pregrad_inner_graphs,
    )
    return simplify(stable)


def _in_haar_basis(v: Var) -> Var:
    """Return the variable with sparse coordinates if it is a large zero-sum one."""
    axes = v.sum_axes(v.transform) if getattr(v.transform, "name", None) == "zerosum" else ()
    lengths = [v.layout.shape[axis] for axis in axes]
    if not axes or max(lengths) <= zero_sum.SMALL or min(lengths) < 2:
        return v
    return replace(v, u=v.u.type(f"{v.name}_haar__"), haar=axes)


def _is_array(data: Any) -> bool:
    return issparse(data) or (isinstance(data, np.ndarray) and data.ndim > 0)


def _has_dims(v: Variable) -> bool:
    """Say whether this is a tensor of `pymc.dims`."""
    return hasattr(v.type, "dims")


def _without_dims(v: Variable) -> Variable:
    return v.values if _has_dims(v) else v


def _symbol(like: Variable, name: str) -> Variable:
    dtype = "float64" if is_float(like) else like.type.dtype
    return pt.TensorType(dtype, like.type.shape)(name)


def _like(value: Variable, like: Variable) -> Variable:
    """Give a tensor the type of `like`: its precision, and its dims if it has them."""
    value = value.astype(like.type.dtype)  # for PyTensor's rewrites; values stay double
    if not _has_dims(like):
        return value
    from pytensor.xtensor import as_xtensor

    return as_xtensor(value, dims=like.type.dims)


def lower(graphs: list[Variable]) -> list[Variable]:
    """Rewrite graphs with dims as plain tensors."""
    if not any(map(_has_dims, ancestors(graphs))):
        return graphs
    return rewrite_graph(rebuild(graphs), include=("lower_xtensor", "canonicalize"))


def _lift_shapes(graphs: list[Variable]) -> list[Variable]:
    """Remove random variables that are there only for their shapes."""
    if not _is_random(graphs):
        return graphs
    return rewrite_graph(rebuild(graphs), include=("ShapeOpt", "canonicalize"))


def _is_random(graphs: Sequence[Variable]) -> bool:
    return any(isinstance(v.type, RandomType) for v in free_inputs(graphs))


def _require_not_random(graphs: list[Variable], owner: str) -> list[Variable]:
    graphs = _lift_shapes(graphs)
    if _is_random(graphs):
        raise _stochastic_error(owner)
    return graphs


def _stochastic_error(name: str) -> NotDefinedError:
    return NotDefinedError(
        f"{name!r} changes at random from call to call, as with Minibatch or Simulator, so it has "
        "no fixed density. Build the model on the full data, with an explicit density, and "
        "give a scan each random variable that it uses in non_sequences."
    )


def _of_one_shape(factor: Factor) -> Factor:
    """Join the terms, and the checks, whose number changes with the parameters."""
    logp = factor.logp.sum() if is_ragged(factor.logp) else factor.logp
    return Factor(factor.name, logp, [c.all() if is_ragged(c) else c for c in factor.checks])


def _factor(name: str, logp: Variable) -> Factor:
    """Take the parameter checks out of a density: each would make all its elements dependent."""
    checks: list[Variable] = []

    def joins(v: Variable) -> bool:
        return v.owner is not None and isinstance(v.owner.op, All | MakeVector | ScalarFromTensor)

    def visit(node: Apply) -> Sequence[Variable] | None:
        if not isinstance(node.op, CheckParameterValue):
            return None
        parts = walk(node.inputs[1:], lambda v: v.owner.inputs if joins(v) else ())
        checks.extend(pt.as_tensor(v) for v in parts if not joins(v))
        return node.inputs[:1]

    return Factor(name, rebuild([logp], visit=visit)[0], checks)
