"""Which elements each local term is a density of, as plain arrays for the factor graph.

Elements fall into groups whose terms together are one conditional density: a single element of a
Normal, a step of a series, a row of an MvNormal, a whole CAR field.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
from pymc.model.fgraph import fgraph_from_model, model_from_fgraph
from pymc.model.transform import remove_minibatched_nodes
from pymc.variational.minibatch_rv import MinibatchRandomVariable

from pymc_ig.core.layout import Layout
from pymc_ig.engine.analysis.pattern import Pattern, concatenate
from pymc_ig.engine.ragged import is_ragged
from pymc_ig.model.cache import per_reading, read
from pymc_ig.model.distributions.registry import rules
from pymc_ig.model.reading import Reading, Var
from pymc_ig.model.structure.terms import local_terms

UNDIRECTED = -1  # the head of a term that is no conditional density, such as a Potential's


def read_whole(model: Any = None) -> Reading:
    """Read a model, with the full data in place of any minibatches."""
    model = pm.modelcontext(None) if model is None else model
    observed = getattr(model, "observed_RVs", ())
    if any(isinstance(rv.owner.op, MinibatchRandomVariable) for rv in observed):
        fgraph, _ = fgraph_from_model(remove_minibatched_nodes(model))
        scaled = [n for n in fgraph.toposort() if isinstance(n.op, MinibatchRandomVariable)]
        fgraph.replace_all([(node.outputs[0], node.inputs[0]) for node in scaled])
        model = model_from_fgraph(fgraph)
    return read(model).native


@dataclass(frozen=True)
class Directions:
    """The arrows of a factor graph: from each term to the group whose density it is.

    `groups` has each element's group, known by its last element. `heads` has each term's, or
    UNDIRECTED.
    """

    groups: np.ndarray
    heads: np.ndarray


@per_reading
def directions(reading: Reading) -> Directions:
    """Return the group of every element and the head of every term of `local_terms`."""
    local, variables = local_terms(reading), reading.free + reading.observed
    groups, heads = np.arange(local.starts[-1]), np.full(local.term_starts[-1], UNDIRECTED)
    tensors: dict[str, list[int]] = {v.name: [] for v in variables}
    for i, term in enumerate(local.terms):
        if term.kind != "constraint":
            tensors.get(term.factor, []).append(i)
    # The observed and missing parts of a multivariate variable are outputs of one node.
    families: dict[Any, list[int]] = {}
    for i, v in enumerate(variables):
        families.setdefault(v.rv.owner, []).append(i)
    for family in families.values():
        own = np.concatenate([np.arange(*local.starts[i : i + 2]) for i in family])
        mine = [t for i in family for t in tensors[variables[i].name]]
        terms = np.concatenate([np.arange(*local.term_starts[t : t + 2]) for t in mine])
        if len(own):
            alone = len(family) == 1 and _groups(reading, variables[family[0]], mine, own[0])
            groups[own], heads[terms] = alone or (own[-1], own[-1])
    return Directions(groups, heads)


def _groups(
    reading: Reading, v: Var, tensors: list[int], start: int
) -> tuple[np.ndarray, np.ndarray] | None:
    """Return a variable's groups and its terms' heads, or None if it is all one group."""
    local, size = local_terms(reading), v.layout.size
    patterns = [local.patterns[t] for t in tensors]
    pattern = concatenate(patterns)
    first, last = _own_span(pattern, start, start + size)
    density = np.repeat(
        [local.terms[t].kind == "density" for t in tensors], [p.index.size for p in patterns]
    )
    batch = v.layout.shape[: reading.factors[v.name].logp.type.ndim]
    event = size // int(np.prod(batch))
    ends, head = np.arange(event - 1, size, event), last.copy()
    if rules(v.rv).is_series:
        ends = np.union1d(last[density & (last >= 0)], ends)
    elif patterns[0].index.shape == batch and density.sum() == len(ends):
        head[density] = ends  # one term for each event, which may lean on earlier events
    elif np.any(first // event != last // event):
        return None
    if np.any(last > head) or np.any((head < 0) & density & (pattern.counts() > 0)):
        return None
    spans_groups = np.searchsorted(ends, first) != np.searchsorted(ends, last)
    if np.any(~density & (first >= 0) & spans_groups):
        return None
    groups = start + ends[np.searchsorted(ends, np.arange(size))]
    return groups, groups[head]


def _own_span(pattern: Pattern, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each term's first and last element between `start` and `stop`, or −1."""
    own = pattern.sets[:, start:stop].sorted_indices()
    filled, padded = np.diff(own.indptr) > 0, np.append(own.indices, -1)
    first, last = (np.where(filled, padded[at], -1) for at in (own.indptr[:-1], own.indptr[1:] - 1))
    return first[pattern.index], last[pattern.index]


def is_normalised(v: Var) -> bool:
    """Say whether the density's integral is the same for all values of its parameters."""
    return rules(v.rv).log_normaliser is None


def distribution_name(reading: Reading, v: Var) -> str:
    """Return the name of the variable's distribution."""
    op = reading.distribution(v).owner.op
    if not hasattr(op, "_print_name"):
        return "Derived"
    name = op._print_name[0] if op._print_name[0] != "Unknown" else type(op).__name__
    name = "CustomDist" if name.startswith("CustomDist") else name.removesuffix("RV")
    return {"_lkjcholeskycov": "LKJCholeskyCov", "MultivariateNormal": "MvNormal"}.get(name, name)


@per_reading
def deterministic(reading: Reading, name: str) -> tuple[Layout, Pattern]:
    """Return the layout of a Deterministic and the elements from which it is computed."""
    graph, local = reading.quantity(name), local_terms(reading)
    (pattern,) = local.reach([graph.sum() if is_ragged(graph) else graph])
    return reading.layout(name, pattern.index.shape), pattern
