"""The graph analysis behind a non-centred effect: a standard z that is used only as scale · z.

`FixedScales` is the model with those scales constant inside the products. Its derivatives are
then those of the centred model, in which a scale does not move the effects.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pytensor.scalar as ps
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor.basic import Alloc
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.math import Dot, Sum
from pytensor.tensor.shape import Reshape, SpecifyShape
from pytensor.tensor.subtensor import BaseSubtensor
from scipy import sparse

from pymc_ig.engine.analysis.dependence import dependence
from pymc_ig.engine.batches import Values
from pymc_ig.engine.derivatives.jacobian import Jacobian
from pymc_ig.engine.program import evaluate
from pymc_ig.engine.queries import affine, depends, downstream, is_copy, scalar_op, value_inputs
from pymc_ig.engine.rewrite import clone, rebuild
from pymc_ig.model.cache import per_reading
from pymc_ig.model.charts import project
from pymc_ig.model.distributions.closed_form import parameters
from pymc_ig.model.distributions.registry import rules
from pymc_ig.model.distributions.transforms import is_unbounded
from pymc_ig.model.inputs.points import is_imputed
from pymc_ig.model.reading import Reading, Var
from pymc_ig.model.reduced import Reduced
from pymc_ig.model.structure.dag import factors_using, sources, used_values

# Linear Ops whose output is still proportional to their first input.
_REARRANGING = BaseSubtensor | DimShuffle | Reshape | SpecifyShape | Alloc | CumOp | Sum


@dataclass
class CentredForm:
    """The centred effects that z stands for: z scaled element by element, or else by a matrix."""

    log_scale_gradient: sparse.csr_array | None = None  # ∂ log scale / ∂ x, a row per element
    matrix_product: Variable | None = None  # the matrix times z


class _Graphs:
    """Some graphs in topological order, with the clients of each value."""

    def __init__(self, graphs: Sequence[Variable], parameters: Sequence[Var]) -> None:
        self.outputs, self.nodes = list(graphs), list(toposort(graphs))
        self.varying = downstream(graphs, [p.x for p in parameters])
        self.coefficients = affine(graphs, [p.x for p in parameters if p.support is None])
        self.clients = defaultdict[Variable, list[int]](list)  # places in `nodes`
        for place, node in enumerate(self.nodes):
            for v in value_inputs(node):
                self.clients[v].append(place)


@per_reading
def _factor_graphs(reading: Reading, names: tuple[str, ...]) -> _Graphs:
    return _Graphs([reading.factors[name].logp for name in names], reading.parameters)


class _Chain:
    """The values in some graphs that are proportional to `z`, and the products among them."""

    def __init__(self, graphs: _Graphs, z: Variable) -> None:
        self.nodes: list[Apply] = []  # those that take a member
        self.members: dict[Variable, Variable | None] = {z: None}  # each with the one before it
        self.products: dict[Variable, list[Variable]] = {}  # each with its scales
        waiting = set(graphs.clients[z])
        while waiting:
            place = min(waiting)
            waiting.remove(place)
            node = graphs.nodes[place]
            self.nodes.append(node)
            if self._extend(graphs, node, z):
                waiting.update(graphs.clients[node.outputs[0]])

    def _extend(self, graphs: _Graphs, node: Apply, z: Variable) -> bool:
        """Make the node's output a member if it is one, and say so."""
        inputs = list(value_inputs(node))
        member = next(v for v in inputs if v in self.members)
        inputs.remove(member)
        scales = [v for v in inputs if v in graphs.varying]
        multiplies = _multiplies(node, member) and graphs.coefficients.isdisjoint(scales)
        rearranges = _rearranges(node) and node.inputs[0] is member
        if not (multiplies or rearranges) or depends(scales, [z]):
            return False
        self.members[node.outputs[0]] = member
        if multiplies and scales:
            self.products[node.outputs[0]] = scales
        return True

    def before(self, v: Variable) -> Iterator[Variable]:
        """Yield the members from which `v` is made."""
        previous = self.members[v]
        while previous is not None:
            yield previous
            previous = self.members[previous]

    @property
    def ends(self) -> list[Variable]:
        """The products that are not scaled again."""
        inner = {v for product in self.products for v in self.before(product)}
        return [v for v in self.products if v not in inner]


def _is_dot(node: Apply) -> bool:
    return isinstance(getattr(node.op, "core_op", node.op), Dot)


def _multiplies(node: Apply, v: Variable) -> bool:
    op = scalar_op(node)
    divides = isinstance(op, ps.TrueDiv) and node.inputs[0] is v
    return divides or isinstance(op, ps.Mul) or _is_dot(node)


def _rearranges(node: Apply) -> bool:
    return (
        isinstance(node.op, _REARRANGING)
        or is_copy(node)
        or isinstance(scalar_op(node), ps.Neg | ps.Cast)
    )


def _standard_scale(reading: Reading, v: Var, point: Values) -> np.ndarray | None:
    """Return the fixed scale of a variable that lies about zero, or None for any other."""
    if is_imputed(reading, v) or not is_unbounded(v):
        return None
    rv, logp = reading.distribution(v), reading.factors[v.name].logp
    family = rules(rv)
    if family.location is None or family.scale is None:
        used = sources(reading, [logp])
        if used != [v] and not family.is_autoregression:
            return None
        probe = project(v, np.cos(np.arange(v.layout.size)).reshape(v.layout.shape))
        up, down = (evaluate([logp], {**point, v.x: sign * probe})[0] for sign in (1, -1))
        return np.ones(()) if np.allclose(up, down) else None
    params = parameters(rv)
    graphs = reading.on_values([params[family.location], params[family.scale]], v.name)
    if sources(reading, graphs, reading.free + reading.observed):
        return None
    location, scale = evaluate(graphs, point)
    return None if location.any() else scale


@dataclass(frozen=True)
class Scaling:
    """The products in which a standard variable is used. No `scales` means a known scale."""

    reading: Reading
    variable: Var
    chain: _Chain
    scales: list[Var]

    def centred_form(self, point: Values) -> CentredForm | None:
        """Return None if an element has several scales, as a factor with loadings has."""
        v, chain = self.variable, self.chain
        if not chain.products:
            return CentredForm()
        if not any(_is_dot(product.owner) for product in chain.products):
            gradient = _log_scale_gradient(self.reading, v, chain.ends, point)
            if gradient is not None:
                return CentredForm(log_scale_gradient=gradient)
        last = [m for m in chain.members if {m, *chain.before(m)} >= {*chain.ends}] or chain.ends
        for member in [*last, *(_before_indexing(chain, end) for end in chain.ends)]:
            if member is not None and evaluate([member], point)[0].size == v.layout.size > 1:
                return CentredForm(matrix_product=member)
        return None


def find_scaling(reading: Reading, v: Var, point: Values) -> Scaling | None:
    """Return how `v` is scaled, or None if it is not the standard part of a non-centred effect."""
    own_scale = _standard_scale(reading, v, point)
    if own_scale is None:
        return None
    is_unit = np.all(own_scale == 1)
    if not is_unit and v.layout.size <= 1:
        return None
    graphs = _factor_graphs(reading, tuple(factors_using(reading, v)))
    chain = _Chain(graphs, v.x)
    if not chain.products:
        is_level = is_unit and v.layout.size > 1 and _is_shifted(reading, chain, v, point)
        return Scaling(reading, v, chain, []) if is_level else None
    without_products = rebuild(graphs.outputs, {end: end.type() for end in chain.ends})
    if depends(without_products, [v.x]):
        return None
    scales = sources(reading, [s for some in chain.products.values() for s in some])
    return Scaling(reading, v, chain, scales)


def _before_indexing(chain: _Chain, end: Variable) -> Variable | None:
    """Return z @ L for z[group] @ L: the effects of each group, not those of each observation."""
    path = [end, *chain.before(end)][::-1]
    if len(path) < 3 or not isinstance(path[1].owner.op, BaseSubtensor) or path[1].ndim != 2:
        return None
    steps = [v.owner for v in path[2:]]
    if path[0].ndim != 2 or not all(_is_dot(n) or isinstance(n.op, DimShuffle) for n in steps):
        return None
    value = path[0]
    try:
        for node, old in zip(steps, path[1:], strict=False):
            value = node.op(*(value if x is old else x for x in node.inputs))
    except (TypeError, ValueError):  # the index was along the axis that the matrix sums
        return None
    return value


def _is_shifted(reading: Reading, chain: _Chain, v: Var, point: Values) -> bool:
    """Say whether the variable is used as mean + number · z, a level whose scale is known."""
    for node in chain.nodes:
        terms = [x for x in node.inputs if x in chain.members]
        if not (isinstance(scalar_op(node), ps.Add) and len(terms) == 1):
            continue
        steps = [m.owner for m in (terms[0], *chain.before(terms[0])) if m.owner]
        numbers = [
            all(x in chain.members or all(x.type.broadcastable) for x in step.inputs)
            for step in steps
            if not _rearranges(step)
        ]
        means = [p.layout.size for p in sources(reading, node.inputs) if p is not v]
        if not (all(numbers) and 0 < max(means, default=0) < v.layout.size):
            continue
        (pattern,) = dependence(terms, [v.x], point)
        counts = pattern.column_counts()
        if counts.max() == counts.min() == 1 or (numbers and np.count_nonzero(counts) > 1):
            return True
    return False


def _log_scale_gradient(
    reading: Reading, v: Var, ends: list[Variable], point: Values
) -> sparse.csr_array | None:
    """Return ∂ log scale / ∂ x per element, or None if an element has several scales."""
    probe = 1.5 + np.cos(np.arange(v.layout.size)).reshape(v.layout.shape)
    fixed = v.x.type()
    products, values = rebuild(ends, {v.x: fixed}), {**point, fixed: probe}
    size = np.concatenate([x.ravel() for x in evaluate(products, values)])
    slopes = Jacobian(products, [p.x for p in reading.parameters], values)(values).mean()
    slopes = sparse.diags_array(1 / np.where(size == 0, np.inf, size)) @ slopes
    uses = sparse.vstack([p.matrix() for p in dependence(products, [fixed], values)])
    rows, elements = (index[size[uses.tocoo().row] != 0] for index in uses.tocoo().coords)
    chosen = np.full(v.layout.size, -1)
    chosen[elements] = rows
    # Rows that agree along one generic direction are taken to be equal.
    trace = slopes @ (2 + np.cos(np.arange(slopes.shape[1])))
    if not np.allclose(trace[rows], trace[chosen[elements]], rtol=1e-6, atol=0):
        return None
    return sparse.csr_array(sparse.diags_array(1.0 * (chosen >= 0)) @ slopes.tocsr()[chosen])


class FixedScales(Reduced):
    """A reading in which the scales of the `standard` variables are copies that do not move."""

    def __init__(self, whole: Reading, standard: tuple[Var, ...]) -> None:
        self._standard: tuple[Var, ...] = ()  # the base class already builds graphs
        super().__init__(whole, ())
        self._standard = standard
        self._copies = {v.x: v.x.type() for v in self.parameters}
        self.factors = {
            name: replace(factor, logp=self._with_fixed_scales([factor.logp])[0])
            for name, factor in whole.factors.items()
        }

    def _with_fixed_scales(self, graphs: list[Variable]) -> list[Variable]:
        used = used_values(graphs)
        parameters = [v for v in self.parameters if v.x in used]
        for v in [v for v in self._standard if v.x in used]:
            products = _Chain(_Graphs(graphs, parameters), v.x).products
            if not products:
                continue
            scales = list({s: None for some in products.values() for s in some})
            constant = dict(zip(scales, rebuild(scales, self._copies), strict=True))
            new: dict[Variable, Variable] = {}
            for node in toposort(graphs):
                swap = constant if node.outputs[0] in products else {}
                copy = clone(node, [swap.get(x, new.get(x, x)) for x in node.inputs])
                new.update(zip(node.outputs, copy.outputs, strict=True))
            graphs = [new.get(g, g) for g in graphs]
        return graphs

    def on_values(self, graphs: Sequence[Variable], owner: str) -> list[Variable]:
        return self._with_fixed_scales(self.whole.on_values(graphs, owner))

    def quantity(self, name: str) -> Variable:
        return self._with_fixed_scales([super().quantity(name)])[0]

    def with_copies(self, point: Values) -> dict[Variable, np.ndarray]:
        """Add the values of the copies."""
        return {**point, **{copy: point[x] for x, copy in self._copies.items()}}


fixed_scales = per_reading(FixedScales)
