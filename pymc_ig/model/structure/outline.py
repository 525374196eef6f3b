"""An outline of a model's variables and factors, from which `diff` tells what changed."""

from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import blake2b

import numpy as np
import pytensor.scalar as ps
from pymc.distributions.distribution import SymbolicRandomVariable
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.shape import SpecifyShape
from scipy import sparse

from pymc_ig.core.errors import NotDefinedError
from pymc_ig.core.layout import Layout
from pymc_ig.engine.program import evaluate
from pymc_ig.engine.queries import free_inputs, is_copy, is_float, scalar_op
from pymc_ig.model.distributions.closed_form import parameters
from pymc_ig.model.distributions.transforms import transform_name
from pymc_ig.model.reading import Reading, Var
from pymc_ig.model.structure.dag import sources


@dataclass(frozen=True)
class Formula:
    """A factor or a Deterministic. Digests are equal where the graphs are."""

    distribution: str
    written: str  # the distribution with its parameters
    parents: frozenset[str]
    structure: bytes  # without the constants
    whole: bytes


@dataclass(frozen=True)
class Entry:
    """A named variable. `layout` is None for a Deterministic, whose shape needs values."""

    kind: str
    layout: Layout | None = None
    transform: str = ""
    data: bytes = b""
    formula: Formula | None = None


def variables(reading: Reading) -> dict[str, Entry]:
    """Describe the free and observed variables, the Deterministics and the data containers."""
    entries = {v.name: Entry("free", v.layout, transform_name(v)) for v in reading.free}
    entries |= {v.name: Entry("observed", v.layout, data=_values(v.data)) for v in reading.observed}
    for name in reading.deterministics:
        try:
            formula = _formula(reading, name, reading.quantity(name), "Deterministic")
        except NotDefinedError:  # it is random
            formula = None
        entries[name] = Entry("Deterministic", formula=formula)
    for name, container in reading.data_vars.items():
        graphs = reading.freeze([container])
        if not free_inputs(graphs):
            (value,) = evaluate(graphs)
            entries[name] = Entry("data", reading.layout(name, value.shape), data=_values(value))
    return entries


def factors(reading: Reading) -> dict[str, Formula]:
    """Describe the factor of each random variable and Potential."""
    own = {v.name: v for v in reading.free + reading.observed}
    return {
        name: _formula(reading, name, factor.logp, "Potential", own.get(name))
        for name, factor in reading.factors.items()
    }


def _formula(
    reading: Reading, name: str, graph: Variable, kind: str, v: Var | None = None
) -> Formula:
    every = reading.free + reading.observed
    parents = frozenset(p.name for p in sources(reading, [graph], every)) - {name}
    written = kind
    if v is not None:
        rv = reading.distribution(v)
        kind = _distribution(rv, {other.rv for other in every})
        written = kind + _arguments(reading, rv)
    return Formula(kind, written, parents, _digest([graph], False), _digest([graph], True))


def _distribution(rv: Variable, named: set[Variable]) -> str:
    """Name a distribution, with those that it is built of."""
    op = rv.owner.op
    inner = [
        _distribution(x, named)
        for x in rv.owner.inputs
        if x not in named and x.owner and hasattr(x.type, "dtype")
        if isinstance(x.owner.op, RandomVariable | SymbolicRandomVariable)
    ]
    name = getattr(op, "_print_name", ("Unknown",))[0]
    name = type(op).__name__.removesuffix("RV") if name == "Unknown" else name
    return f"{name}[{', '.join(inner)}]" if inner else name


def _arguments(reading: Reading, rv: Variable) -> str:
    """Write the parameters that are numbers or variables, as PyMC holds them."""
    if not isinstance(rv.owner.op, RandomVariable):
        return ""
    words = []
    for parameter in parameters(rv):
        try:
            graphs = reading.on_values([parameter], "")
        except NotDefinedError:
            return ""
        if free_inputs(graphs):
            words.append("…")
        else:
            values = np.unique(evaluate(graphs)[0])
            words.append(f"{values[0]:.6g}" if len(values) == 1 else "…")
    return f"({', '.join(words)})"


def _values(data: object) -> bytes:
    """Digest an array by its values, whatever their type."""
    if sparse.issparse(data):
        matrix = sparse.csr_array(data).sorted_indices()
        return b"".join(map(_values, (matrix.data, matrix.indices, matrix.indptr)))
    array = np.asarray(data)
    if array.dtype.kind not in "biuf":
        return _hash(repr(array.tolist()).encode())
    return _hash(str(array.shape).encode(), np.ascontiguousarray(array + 0.0, float).tobytes())


def _hash(*parts: bytes) -> bytes:
    return blake2b(b"|".join(parts), digest_size=16).digest()


def _digest(graphs: Sequence[Variable], constants: bool, inputs: Sequence[Variable] = ()) -> bytes:
    """Digest a graph. Its inputs go by name, or inside an Op by position."""
    known = {v: str(i).encode() for i, v in enumerate(inputs)}

    def of(v: Variable) -> bytes:
        if v not in known:
            constant = isinstance(v, Constant)
            known[v] = (_values(v.data) if constants else b"") if constant else str(v.name).encode()
        return known[v]

    for node in toposort(graphs):
        op, parts = scalar_op(node), [of(v) for v in node.inputs]
        cast = isinstance(op, ps.Cast) and is_float(node.outputs[0])
        keeps_value = cast or is_copy(node) or isinstance(node.op, SpecifyShape)
        if keeps_value or not any([*parts, constants]):
            known |= dict.fromkeys(node.outputs, parts[0] if parts else b"")
            continue
        name = str(node.op).encode()
        if hasattr(node.op, "inner_outputs"):
            name = _digest(node.op.inner_outputs, constants, node.op.inner_inputs)
        parts = sorted(parts) if isinstance(op, ps.Add | ps.Mul) else parts
        known |= {v: _hash(name, bytes([i % 256]), *parts) for i, v in enumerate(node.outputs)}
    return _hash(*map(of, graphs))
