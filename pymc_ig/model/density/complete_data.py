"""The complete-data log density log p(y, z, k | theta), term by term, and its derivatives.

It is what every method of `latent/` integrates over the latents.

Inputs come in groups, each flattened and joined. Arrays may have any leading axes.

- "continuous": the continuous latents z, in PyMC's sampling coordinates.
- "discrete": the discrete latents k.
- "theta": all elements of the parameters, on the user's scale.
- "data": the observed values y.
- "terms": a weight for each term. A derivative in the weights gives each term's own.
- "continuous+data" and "continuous+theta": two groups, joined.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Literal

import numpy as np
from pytensor.graph.basic import Apply, Variable
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.linalg.solvers.triangular import SolveTriangular, solve_triangular
from scipy import sparse

from pymc_ig.engine.analysis.degree import degree
from pymc_ig.engine.analysis.dependence import dependence
from pymc_ig.engine.analysis.pattern import Pattern, concatenate
from pymc_ig.engine.batches import Values
from pymc_ig.engine.derivatives.reverse import pullback
from pymc_ig.engine.derivatives.transposed import without_cotangents
from pymc_ig.engine.program import Program, evaluate
from pymc_ig.engine.queries import depends, free_inputs
from pymc_ig.engine.rewrite import rebuild, summands
from pymc_ig.model.charts import Chart
from pymc_ig.model.checks.regularity import require_sound_gradients
from pymc_ig.model.checks.rounding import only_rounding
from pymc_ig.model.coordinates import coordinates
from pymc_ig.model.density.units import Units
from pymc_ig.model.distributions.missing import observed_logp
from pymc_ig.model.distributions.ranges import example_values
from pymc_ig.model.flat_vector import FlatVector
from pymc_ig.model.reading import Var, stabilise
from pymc_ig.model.reduced import Reduced
from pymc_ig.model.structure.terms import local_terms

type Group = Literal[
    "continuous", "discrete", "theta", "data", "terms", "continuous+data", "continuous+theta"
]
_ROUNDING = 1e-7  # the most that a gradient of only rounding errors is taken to be
_FORWARD_PARAMETERS = 12  # forward mode takes a sweep for each parameter, so it is for few
_FORWARD_SAVING = 16  # and it is chosen only where it narrows the arrays by this factor


class Integrand:
    """The log density under the integral over `latents`: the terms of the factors `names`.

    `real` and `discrete` are the latents of each kind. `groups`, `size` and `starts` describe the
    flat arrays, which `put` splits and `take` joins.
    """

    def __init__(self, reading: Reduced, latents: Sequence[Var], names: Sequence[str]) -> None:
        self.reading, self.names = reading, list(names)
        self.real = [v for v in latents if v.continuous]
        self.discrete = [v for v in latents if not v.continuous]
        self.observed = [v for v in reading.observed if v.name in names]
        transformed = [v for v in self.real if v.transform is not None]
        self._backward = _backward(reading, transformed)
        self.example = dict(example_values(reading.whole))
        for v in transformed:
            (u,) = evaluate([reading.transformed(v, "forward", v.x)], self.example)
            self.example[v.u] = np.zeros(u.shape)
        pairs = [(name, graph) for name in names for graph in self._graphs(name)]
        pairs += [(v.name, reading.transformed(v, "log_jac_det", v.u)) for v in transformed]
        self.owners = [name for name, _ in pairs]
        self.graphs = stabilise(rebuild([g.astype("float64") for _, g in pairs], self._backward))
        self._program = Program(self.graphs, reading.backend)
        weights = [g.type() for g in self.graphs]
        for w, x in zip(weights, self._program(self.example), strict=True):
            self.example[w] = np.broadcast_to(1.0, x.shape)
        self._ones = {w: self.example[w] for w in weights}
        self.groups: dict[Group, list[Variable]] = {
            "continuous": [v.u if v in transformed else v.x for v in self.real],
            "discrete": [v.x for v in self.discrete],
            "theta": [v.x for v in reading.parameters],
            "data": [v.x for v in self.observed],
            "terms": weights,
        }
        self.groups["continuous+data"] = self.groups["continuous"] + self.groups["data"]
        self.groups["continuous+theta"] = self.groups["continuous"] + self.groups["theta"]
        self._vectors = {
            group: FlatVector(symbols, (self.example[x].shape for x in symbols))
            for group, symbols in self.groups.items()
        }
        self.starts = {group: np.array(vector.starts) for group, vector in self._vectors.items()}
        self.size = {group: vector.size for group, vector in self._vectors.items()}
        self._choose_mode()
        checks = [c for name in names for c in reading.factors[name].checks]
        hidden = [v.x for v in reading.whole.free if v not in reading.free]
        self._checks = Program(
            [c.all() for c in checks if set(hidden).isdisjoint(free_inputs([c]))]
        )
        self.inputs = {*self._program.inputs, *self._checks.inputs, *self.groups["theta"]}
        self._gradients: dict[Group, list[Variable]] = {}
        self._programs: dict[tuple, Program] = {}
        differentiable = self.groups["continuous+data"] + self.groups["theta"]
        self._tangents = {x: x.type() for x in differentiable}

    def _choose_mode(self) -> None:
        """Find the widths of one parameter value and of one node, and which way to differentiate.

        Where the parameters alone make large arrays, as a Gaussian process's Cholesky factor is,
        going `forward` does that work once, and going backward once for every node.
        """
        least = max(self.size["terms"], self.size["continuous"])
        self.width = self.whole_width = max(self._program.width(self.example), least)
        if self.width > _FORWARD_SAVING * least and 0 < self.size["theta"] <= _FORWARD_PARAMETERS:
            fixed = {x: x.type.make_constant(self.example[x]) for x in self.groups["theta"]}
            narrow = max(Program(rebuild(self.graphs, fixed)).width(self.example), least)
            self.width = narrow if self.width > _FORWARD_SAVING * narrow else self.width
        self.forward = self.width < self.whole_width

    def _graphs(self, name: str) -> list[Variable]:
        """Return a factor's terms: single steps and edges only if a sum over states needs them."""
        reading = self.reading
        logp = reading.factors[name].logp
        dropped = [v.x for v in reading.hidden if v not in reading.latents]
        if depends([logp], dropped):
            return [observed_logp(reading.whole, next(v for v in self.observed if v.name == name))]
        if depends([logp], [v.x for v in self.discrete]):
            terms = local_terms(reading.whole).terms
            return [t.graph for t in terms if t.factor == name and t.kind in ("density", "check")]
        return summands(logp) if name in reading.potentials else [logp]

    def put(self, group: Group, flat: np.ndarray) -> dict[Variable, np.ndarray]:
        """Return the values of a group's variables from its flat array."""
        flat = np.broadcast_to(flat, (*flat.shape[:-1], self.size[group]))
        return self._vectors[group].split(flat)

    def take(self, group: Group, values: Values) -> np.ndarray:
        """Return a group's flat array."""
        return self._vectors[group].join([np.asarray(values[x]) for x in self.groups[group]])

    def allowed(self, values: Values) -> Any:
        """Say, for each batch member, whether the distributions' parameters are in range."""
        return np.all(np.broadcast_arrays(True, *self._checks(values)), axis=0)

    def terms(self, values: Values) -> np.ndarray:
        """Return the terms. NaN counts as −inf."""
        terms = self._vectors["terms"].join(self._program(values))
        return np.fmax(terms, -np.inf, out=terms)

    def terms_in(self, x: Variable) -> tuple[Program, list[slice]]:
        """Return the program of the tensors of terms that depend on an input, and their places."""
        used = [i for i, graph in enumerate(self.graphs) if depends([graph], [x])]
        if ("terms", x) not in self._programs:
            self._programs["terms", x] = Program([self.graphs[i] for i in used])
        return self._programs["terms", x], [self._vectors["terms"].blocks[i] for i in used]

    def prior_terms(self) -> np.ndarray:
        """Return weights that keep the latents' own terms."""
        own = [name in {v.name for v in self.real} for name in self.owners]
        return np.repeat(own, np.diff(self.starts["terms"])).astype(float)

    def out_of_range(self, values: Values) -> list[str]:
        """Return the factors with a parameter that these latents put outside its range."""
        real, known = [v.x for v in self.real], {*values, *self._backward}
        factors = [self.reading.factors[name] for name in self.names]
        checks = {
            f.name: [c for c in f.checks if depends([c], real) and known >= set(free_inputs([c]))]
            for f in factors
        }
        return [
            name
            for name, some in checks.items()
            if not all(map(np.all, evaluate(rebuild(some, self._backward), values)))
        ]

    def _gradient(self, group: Group) -> list[Variable]:
        if group not in self._gradients:
            require_sound_gradients(self.reading.whole)
            graphs = rebuild(self.graphs, visit=_one_solve) if "theta" in group else self.graphs
            self._gradients[group] = pullback(graphs, self.groups[group], self.groups["terms"])
        return self._gradients[group]

    def gradient(self, group: Group, values: Values) -> np.ndarray:
        """Return the gradient of the weighted sum of the terms. Weights are 1 unless given."""
        if (group,) not in self._programs:
            self._programs[group,] = Program(self._gradient(group), self.reading.backend)
        return self._vectors[group].join(
            self._programs[group,].derivatives({**self._ones, **values})
        )

    def _gradient_sizes(self, point: Values) -> np.ndarray:
        """Return the size of the gradient in the parameters, at arbitrary latents and weights."""
        z = np.sin(np.arange(1.0, self.size["continuous"] + 1))
        w = np.sin(np.arange(1.0, self.size["terms"] + 1))
        arbitrary = self.put("continuous", z / 3) | self.put("terms", 2 + w)
        return abs(self.gradient("theta", {**self.example, **point, **arbitrary}))

    @cached_property
    def _cancelling(self) -> np.ndarray:
        """The parameters whose gradient is only rounding errors at an arbitrary point."""
        if self.forward or not self.size["theta"]:
            return np.zeros(self.size["theta"], bool)
        space, wrt = coordinates(self.reading), self.groups["theta"]
        point = space.point(np.cos(np.arange(1.0, space.size + 1)) / 3, self.example)
        return only_rounding(
            self._gradient_sizes(point), self._gradient_sizes, point, wrt, _ROUNDING
        )

    def active(self, point: Values) -> np.ndarray:
        """Mark all parameters but those that cancel, as a shift of all a softmax's logits does.

        The derivatives in those are rounding errors, which must not pass for information.
        """
        if not self._cancelling.any():
            return ~self._cancelling
        return ~(self._cancelling & (self._gradient_sizes(point) < _ROUNDING))

    def tangents(self, chart: Chart, point: Values) -> sparse.csr_array:
        """Return `chart.jacobian`, with rows of zeros for the parameters that are not `active`."""
        return sparse.diags_array(1.0 * self.active(point), format="csr") @ chart.jacobian(point)

    def _second(self, along: Group, group: Group) -> Program:
        """Return the program of a Hessian-vector product."""
        if (along, group) in self._programs:
            return self._programs[along, group]
        tangents, weights = [self._tangents[x] for x in self.groups[along]], self.groups["terms"]
        if self.forward and along == "theta" and group in ("continuous", "continuous+data"):
            graphs = pullback(self._second(along, "terms").outputs, self.groups[group], weights)
        else:
            graphs = pullback(self._gradient(along), self.groups[group], tangents)
        if group == "terms":
            graphs = without_cotangents(graphs, weights, tangents, self.example)
        return self._programs.setdefault((along, group), Program(graphs, self.reading.backend))

    def second(self, along: Group, tangent: np.ndarray, group: Group, values: Values) -> np.ndarray:
        """Return a Hessian-vector product: the gradient in `group` of a directional derivative.

        For the group "terms" that is each term's own derivative.
        """
        seeds = {self._tangents[x]: t for x, t in self.put(along, tangent).items()}
        results = self._second(along, group).derivatives({**self._ones, **values, **seeds})
        return self._vectors[group].join(results)

    @cached_property
    def _bilinear(self) -> tuple[dict[Variable, Variable], Program]:
        wrt = self.groups["continuous+theta"]
        others = {x: x.type() for x in wrt}
        once, weights = self._second("continuous+theta", "terms").outputs, self.groups["terms"]
        twice = pullback(pullback(once, wrt, weights), weights, list(others.values()))
        example = self.example | {t: self.example[x] for x, t in self._tangents.items()}
        twice = without_cotangents(twice, weights, list(others.values()), example)
        return others, Program(twice, self.reading.backend)

    def bilinear(self, z: np.ndarray, values: Values) -> np.ndarray:
        """Return each term's second derivatives (i, j, node, batch, term), going forward.

        With parameter i the latents move by `z[i]`, which is (node, batch, element).
        """
        others, program = self._bilinear
        along = self.put("continuous", z) | self.put("theta", np.eye(len(z))[:, None, None])
        seeds = {self._tangents[x]: t[:, None] for x, t in along.items()}
        seeds |= {others[x]: t for x, t in along.items()}
        second = self._vectors["terms"].join(program.derivatives({**self._ones, **values, **seeds}))
        return np.broadcast_to(second, np.broadcast_shapes(second.shape, (len(z), len(z), 1, 1, 1)))

    def is_quadratic(self, group: Group) -> bool:
        """Say whether the density is Gaussian in a group, whatever the other values are."""
        real = all(x.type.dtype == "float64" for x in self.groups[group])
        linear = degree(list(self._backward.values()), self.groups[group]) <= 1
        return real and linear and degree(self.graphs, self.groups[group]) <= 2

    def _dependence(
        self, graphs: Sequence[Variable], wrt: Sequence[Variable], smooth: bool
    ) -> Pattern:
        return concatenate(dependence(graphs, wrt, self.example, smooth))

    def pattern(self, group: Group) -> sparse.csr_array:
        """Return the pattern of the Hessian in a group."""
        if group == "continuous":
            # Where no term has more than two latents, the terms say as much as the gradient.
            sets = self.touched.sets[:, : self.size["continuous"]]
            if np.diff(sets.indptr).max() <= 2:
                return sparse.csr_array(sets.T @ sets)
        return self._dependence(self._gradient(group), self.groups[group], smooth=True).matrix()

    @cached_property
    def theta_pattern(self) -> Pattern:
        """The elements of the parameters in which each term has a derivative."""
        return self._dependence(self.graphs, self.groups["theta"], smooth=True)

    def hessian_parameters(self, group: Group) -> np.ndarray:
        """Return the elements of the parameters on which the Hessian in a group may depend."""
        graphs = self._second(group, group).outputs
        used = [depends(graphs, [x]) for x in self.groups["theta"]]
        return np.flatnonzero(np.repeat(used, np.diff(self.starts["theta"])))

    @cached_property
    def touched(self) -> Pattern:
        """The continuous latents, discrete latents and data on which each term depends."""
        wrt = self.groups["continuous"] + self.groups["discrete"] + self.groups["data"]
        return self._dependence(self.graphs, wrt, smooth=False)

    @cached_property
    def units(self) -> Units:
        """The parts of the model that are independent given the parameters."""
        factors = [None if name in self.reading.potentials else name for name in self.owners]
        varies = [depends([graph], self.groups["theta"]) for graph in self.graphs]
        sizes = self.size["continuous"], self.size["discrete"], self.size["data"]
        return Units(self.touched, sizes, np.diff(self.starts["terms"]), factors, varies)

    @cached_property
    def _user_scale(self) -> Program:
        return Program([self._backward.get(v.x, v.x) for v in self.real + self.discrete])

    def latents(self, values: Values) -> dict[str, np.ndarray]:
        """Return the latents on the user's scale, by name."""
        names = [v.name for v in self.real + self.discrete]
        return dict(zip(names, self._user_scale(values), strict=True))

    def latent_units(self) -> dict[str, np.ndarray]:
        """Return the unit of each of the latents' elements on the user's scale."""
        wrt = self.groups["continuous"] + self.groups["discrete"]
        unit_of_coordinate = np.append(self.units.continuous, self.units.discrete)
        patterns = dependence(self._user_scale.outputs, wrt, self.example)
        units = {}
        for v, pattern in zip(self.real + self.discrete, patterns, strict=True):
            first_coordinate = np.append(pattern.sets.indices, 0)[
                pattern.sets.indptr[pattern.index]
            ]
            units[v.name] = unit_of_coordinate[first_coordinate]
        return units


def _one_solve(node: Apply) -> list[Variable] | None:
    """Solve for all rows at once, so that the gradient does not hold a matrix for each row."""
    op = node.op.core_op if isinstance(node.op, Blockwise) else None
    if not isinstance(op, SolveTriangular) or op.b_ndim != 1:
        return None
    a, b = node.inputs
    if a.ndim == 2 or not all(a.type.broadcastable[:-2]):
        return None
    columns = solve_triangular(
        a.squeeze(tuple(range(a.ndim - 2))),
        b.reshape((-1, b.shape[-1])).T,
        lower=op.lower,
        unit_diagonal=op.unit_diagonal,
    )
    return [columns.T.reshape(b.shape, ndim=b.ndim)]


def _backward(reading: Reduced, transformed: Sequence[Var]) -> dict[Variable, Variable]:
    """Return these variables as functions of their coordinates, and of the others as they are."""
    graphs: dict[Variable, Variable] = {}
    for v in transformed:  # parents come first
        graphs[v.x] = rebuild([reading.transformed(v, "backward", v.u)], graphs)[0]
    return graphs
