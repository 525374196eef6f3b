"""Densities that users write themselves, and the distributions that a variable is built of."""

from collections.abc import Sequence
from itertools import permutations

import numpy as np
import pytensor.scalar as ps
from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pymc_ig.engine.program import evaluate
from pymc_ig.engine.queries import free_inputs, is_copy, scalar_op
from pymc_ig.model.reading import Reading, Var


def is_handwritten(rv: Variable) -> bool:
    """Say whether this is a CustomDist with its own `logp`."""
    op = getattr(rv.owner.op, "core_op", rv.owner.op)
    symbolic = isinstance(op, CustomSymbolicDistRV) and not op.inline_logprob
    return symbolic or isinstance(op, CustomDistRV)


def unweighted(logp: Variable) -> tuple[np.ndarray, Variable]:
    """Split a log density that is multiplied by an array of weights, which count as frequencies."""
    while is_copy(logp.owner):
        logp = logp.owner.inputs[0]
    if isinstance(scalar_op(logp.owner), ps.Mul) and len(logp.owner.inputs) == 2:
        for weights, rest in permutations(logp.owner.inputs):
            if not free_inputs([weights]):
                (values,) = evaluate([weights])
                if values.size > 1 and values.min() >= 0:
                    return values.astype(float), rest
    return np.ones(()), logp


def frequencies(reading: Reading, observed: Sequence[Var]) -> dict[Var, np.ndarray]:
    """Return the weights of the hand-written densities that have them."""
    all_weights = {
        v: unweighted(reading.factors[v.name].logp)[0] for v in observed if is_handwritten(v.rv)
    }
    return {v: weights for v, weights in all_weights.items() if weights.ndim}


def parts(reading: Reading, v: Var) -> list[Variable]:
    """Return the variable and all that it is built of, short of the model's other variables."""
    others = {w.rv for w in (*reading.free, *reading.observed) if w is not v}
    return [x for x in ancestors([v.rv], others) if x.owner and x not in others]


def with_insides(outer: list[Variable]) -> list[Variable]:
    """Add to some parts those inside each `CustomDist(dist=...)` among them."""
    every = list(outer)
    for x in every:
        if isinstance(x.owner.op, CustomSymbolicDistRV) and not is_handwritten(x):
            every += [y for y in ancestors(x.owner.op.inner_outputs[:1]) if y.owner]
    return every
