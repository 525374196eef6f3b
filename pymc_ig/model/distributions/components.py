"""The components of a model's mixtures, whose labels may change places."""

from collections.abc import Iterator, Sequence
from itertools import combinations

from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pymc_ig.engine.program import evaluate
from pymc_ig.model.cache import per_reading
from pymc_ig.model.density.complete_data import Integrand
from pymc_ig.model.distributions.custom import parts
from pymc_ig.model.distributions.ranges import example_values, value_range
from pymc_ig.model.distributions.registry import rules
from pymc_ig.model.distributions.transforms import is_ordered
from pymc_ig.model.inputs.points import left_out
from pymc_ig.model.reading import Reading, Var

_MOST_STATES = 50  # a discrete latent with more is a count, not a label


def _mixtures(reading: Reading, v: Var) -> Iterator[tuple[Variable, Sequence[Variable]]]:
    """Yield the weights and the components of each mixture that a variable is built of."""
    for part in parts(reading, v):
        if rules(part).is_mixture:
            _, weights, *components = part.owner.inputs
            yield weights, components


def has_components(f: Integrand) -> bool:
    """Say whether there are discrete latents, or a mixture of like components."""
    if f.discrete:
        return True
    for v in (*f.real, *f.observed):
        for _, components in _mixtures(f.reading.whole, v):
            kinds = [type(c.owner.op) for c in components]
            if len(kinds) == 1 or len(set(kinds)) < len(kinds):
                return True
    return False


@per_reading
def component_counts(reading: Reading) -> list[int]:
    """Return the sizes of the mixtures, and the numbers of states of the discrete latents."""
    counts = []
    for v in (*reading.observed, *reading.free):
        for weights, _ in _mixtures(reading, v):
            (values,) = evaluate(reading.on_values([weights], v.name), example_values(reading))
            counts.append(values.shape[-1])
        if v.data is None and not v.continuous and v not in left_out(reading):
            low, high = value_range(reading, v)
            states = (high - low).max() + 1
            if states <= _MOST_STATES:
                counts.append(int(states))
    return [k for k in dict.fromkeys(counts) if k > 1]


@per_reading
def interchangeable(reading: Reading) -> list[str]:
    """Name variables of their own that two like, unordered components of a mixture could swap."""
    free = {v.rv: v for v in reading.free}
    for v in (*reading.observed, *reading.free):
        for _, components in _mixtures(reading, v):
            for a, b in combinations(components, 2):
                one, other = ({free[w] for w in ancestors([c], free) if w in free} for c in (a, b))
                alike = type(a.owner.op) is type(b.owner.op) and len(one) == len(other)
                if alike and one != other and not any(map(is_ordered, one | other)):
                    return sorted(w.name for w in one ^ other)
    return []
