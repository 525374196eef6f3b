"""How many components a model's mixtures have, whose labels may change places."""

from itertools import combinations

import pymc as pm
from pytensor.graph.traversal import ancestors

from pymc_ig.engine.program import evaluate
from pymc_ig.model.cache import per_reading
from pymc_ig.model.distributions.custom import parts
from pymc_ig.model.distributions.ranges import example_values, value_range
from pymc_ig.model.inputs.points import left_out
from pymc_ig.model.reading import Reading, Var


@per_reading
def component_counts(reading: Reading) -> list[int]:
    """Return the sizes of the mixtures, and the numbers of states of the discrete latents."""
    counts = []
    for v in (*reading.observed, *reading.free):
        for x in parts(reading, v):
            if isinstance(x.owner.op, pm.Mixture.rv_type):
                weights = reading.on_values([x.owner.inputs[1]], v.name)
                counts.append(evaluate(weights, example_values(reading))[0].shape[-1])
        if v.data is None and not v.continuous and v not in left_out(reading):
            low, high = value_range(reading, v)
            counts += [int(span) + 1] if (span := (high - low).max()) < 50 else []
    return [k for k in dict.fromkeys(counts) if k > 1]


@per_reading
def interchangeable(reading: Reading) -> list[str]:
    """Name variables of their own that two like, unordered components of a mixture could swap."""
    free = {v.rv: v for v in reading.free}
    for v in (*reading.observed, *reading.free):
        for x in parts(reading, v):
            listed = x.owner.inputs[2:] if isinstance(x.owner.op, pm.Mixture.rv_type) else []
            for a, b in combinations(listed, 2):
                one, other = ({free[w] for w in ancestors([c], free) if w in free} for c in (a, b))
                ordered = any("ordered" in transform_names(w) for w in one | other)
                alike = type(a.owner.op) is type(b.owner.op) and len(one) == len(other)
                if alike and one != other and not ordered:
                    return sorted(w.name for w in one ^ other)
    return []


def transform_names(v: Var) -> list[str]:
    """Name the links of a variable's transform."""
    return [t.name for t in getattr(v.transform, "transform_list", [v.transform]) if t]
