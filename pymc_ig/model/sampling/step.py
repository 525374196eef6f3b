"""The base of our PyMC step methods: what `pm.sample` asks of one, apart from the update."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import pymc as pm
from pymc.distributions.distribution import support_point
from pymc.step_methods.compound import BlockedStep, StepMethodState
from pymc.step_methods.state import dataclass_state
from pymc.util import get_random_generator

from pymc_ig.core.errors import NotDefinedError, unknown_name
from pymc_ig.engine.program import evaluate
from pymc_ig.model.distributions.ranges import example_values
from pymc_ig.model.reading import Reading
from pymc_ig.model.structure.terms import LocalTerms


@dataclass_state
class TunedState(StepMethodState):
    """All that differs from chain to chain."""

    tune: bool
    widths: np.ndarray


class StepMethod(BlockedStep):
    """A step method over some free variables, with a vector of widths that it may tune.

    It holds the model and plain arrays only, so it pickles whenever the model does.
    """

    _state_class = TunedState
    stats_dtypes_shapes: ClassVar[dict[str, Any]] = {"moved": (float, [])}

    def __init__(self, vars: Any = None, model: pm.Model | None = None, rng: Any = None) -> None:
        self.model = pm.modelcontext(model)
        self.vars = _value_variables(self.model, vars)
        self.names = tuple(self.model.values_to_rvs[v].name for v in self.vars)
        self.setup_chain(get_random_generator(rng), tune=1, draws=0)

    def setup_chain(self, rng: Any, tune: int, draws: int) -> None:
        """Start a chain afresh."""
        super().setup_chain(rng, tune, draws)
        self.tune, self.widths = tune > 0, np.zeros(0)


def starting_point(reading: Reading, local: LocalTerms) -> dict[str, np.ndarray]:
    """Return values typical of the prior, in sampling coordinates, with nothing compiled."""
    point, values = dict(local.example), dict(example_values(reading))
    for v in reading.free:
        try:
            graphs = reading.on_values([support_point(reading.distribution(v))], v.name)
        except (NotImplementedError, NotDefinedError):
            continue
        x = np.broadcast_to(evaluate(graphs, values)[0], v.layout.shape).astype(v.x.type.dtype)
        (u,) = evaluate([reading.transformed(v, "forward", v.x)], values | {v.x: x})
        if np.isfinite(u).all():
            values[v.x], point[v.u.name] = x, u
    return point


def _value_variables(model: pm.Model, given: Any) -> list[Any]:
    """Return PyMC's value variables for `vars=`, which takes variables or names."""
    if given is None:
        return list(model.value_vars)
    known = {v.name: v for v in model.value_vars}
    known |= {rv.name: model.rvs_to_values[rv] for rv in model.free_RVs}
    chosen = []
    if isinstance(given, str) or not isinstance(given, Sequence):
        given = [given]
    for v in given:
        name = getattr(v, "name", v)
        if name not in known and name in model.named_vars:
            raise ValueError(
                f"{name!r} is not a free random variable, so it cannot be sampled. Give the free "
                "variables behind it."
            )
        if name not in known:
            raise unknown_name(name, [rv.name for rv in model.free_RVs], "vars")
        if not isinstance(v, str) and v is not known[name] and v is not model.named_vars.get(name):
            raise ValueError(f"{name!r} belongs to another model. Pass that model as model=.")
        chosen.append(known[name])
    return list(dict.fromkeys(chosen))
