"""How many components a model's mixtures have, whose labels may change places."""

import pymc as pm

from pymc_ig.model.cache import per_reading
from pymc_ig.model.domains import example_values, value_range
from pymc_ig.model.engine.program import evaluate
from pymc_ig.model.handwritten import parts
from pymc_ig.model.points import left_out
from pymc_ig.model.reading import Reading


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
