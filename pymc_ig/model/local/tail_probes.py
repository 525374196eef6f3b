"""Pairs of points far out in a prior's tails, which show whether a mean over it diverges.

Draws cannot show that: E[1/σ²] is infinite under a Gamma(2) prior and finite under a LogNormal,
though their largest draws look alike.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from pytensor.graph.basic import Variable

from pymc_ig.core.errors import NotDefinedError
from pymc_ig.engine.batches import Values
from pymc_ig.engine.program import Program, rows
from pymc_ig.model.distributions.transforms import is_log_scale
from pymc_ig.model.local.joint import JointDistribution
from pymc_ig.model.reading import Var, stabilise
from pymc_ig.model.simulate import Simulator
from pymc_ig.numerics.passes import passes

_DISTANCES = 2.0 ** np.arange(-1, 40, 0.25)  # in prior spreads
_COPIES = 8  # simulations of what lies below the variable
_MOST_ELEMENTS = 8  # of a variable whose elements are probed one by one


class TailProbe(NamedTuple):
    """Copies of a near and then of a far point, and the log of the ratio of their prior masses."""

    name: str
    values: Values
    log_mass: float


def tail_probes(
    joint: JointDistribution,
    point: Values,
    centre: np.ndarray,
    spread: np.ndarray,
    inputs: set[Variable],
    depth: float,
) -> Iterator[TailProbe]:
    """Yield points where a prior behind `inputs` has fallen by `depth`, and by twice that."""
    behind = {a for v in joint.drawn if v.u in inputs for a in joint.ancestors(v)}
    for v in filter(behind.__contains__, joint.random):
        block, shape = joint.blocks[v.u], point[v.u].shape
        size, density = block.stop - block.start, Program(stabilise([joint.logp[v]]))
        below = [w for w in joint.drawn if w in behind and v in joint.ancestors(w)[1:]]
        if size <= _MOST_ELEMENTS:
            steps = np.eye(size)
        elif is_log_scale(v):  # many scales: move them all
            steps = np.ones((1, size))
        else:
            continue
        for step in (sign * step for step in steps for sign in (1, -1)):
            start = np.where(step, centre[block], point[v.u].ravel()).reshape(shape)
            step = (step * spread[block]).reshape(shape)
            descent = _descend(density, v, {**point, v.u: start}, step, depth)
            if descent:
                ends, log_mass = descent
                with suppress(NotDefinedError):  # nothing can be simulated that far out
                    yield TailProbe(
                        v.name, _with_descendants(joint, point, v, ends, below), log_mass
                    )


def _descend(
    density: Program, v: Var, start: Values, step: np.ndarray, depth: float
) -> tuple[np.ndarray, float] | None:
    """Return the two values of `u` along a ray, and their log mass ratio."""

    def at(distances: np.ndarray) -> np.ndarray:
        return start[v.u] + np.multiply.outer(distances, step)

    top, falls = rows(density, start)[0], np.zeros(0)
    for part in passes(len(_DISTANCES), 4 * step.size):
        fall = top - rows(density, {**start, v.u: at(_DISTANCES[part])})[0]
        falls = np.append(falls, fall.max(axis=1, initial=0))
        if not falls[-1] < 8 * depth:
            break
    near = np.argmax(falls > depth)
    far = np.argmax(falls > falls[near] + depth)
    if not (near < far and np.isfinite(falls[: far + 1]).all()):
        return None
    ends = _DISTANCES[[near, far]]
    return at(ends), falls[near] - falls[far] + np.log(ends[1] / ends[0])


def _with_descendants(
    joint: JointDistribution, point: Values, v: Var, ends: np.ndarray, below: list[Var]
) -> Values:
    """Return the two points, with the variables `below` drawn anew."""
    if not below:
        return {**point, v.u: ends}
    values = {**point, v.u: np.repeat(ends, _COPIES, axis=0)}
    given = joint.on_user_scale(values)
    drawn = Simulator(joint.reading, below)(given, 2 * _COPIES, np.random.default_rng(0))
    located = joint.locate(given | drawn)
    return values | {w.u: located[w.u] for w in below}
