"""Find where a log density has a kink, a jump or a wall, among or near some points.

Graphs are full of comparisons that never switch, or switch smoothly. So each branch is watched at
the points and at stretched copies of them. One that switches is followed, by bisection, to where
it does, and the density and its gradient are compared on the two sides.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import toposort
from pytensor.scan.op import Scan
from pytensor.tensor.math import Max, Min
from pytensor.tensor.sort import SortOp

from pymc_ig.core import budget
from pymc_ig.engine.analysis.dependence import STEPS, dependence
from pymc_ig.engine.batches import Values, count, select, thinned
from pymc_ig.engine.kernels import spread
from pymc_ig.engine.program import Program, rows
from pymc_ig.engine.queries import INEQUALITIES, downstream, is_float, is_impossible, scalar_op
from pymc_ig.engine.ragged import is_ragged
from pymc_ig.numerics.passes import passes

_SPREADS = (1.25, 2.0, 3.5)  # factors by which the points are moved out from their mean
_TRIALS = 4  # crossings followed for each branch


@dataclass
class Discontinuities:
    """The terms that have a kink, and for each other term the coordinates with a jump or wall."""

    kinked: set[int]
    broken: dict[int, np.ndarray]


def _state(node: Apply, varying: set[Variable]) -> Variable | None:
    """Return what tells the branches of a node apart, or None if it has only one."""
    op, (x, *others), out = scalar_op(node), node.inputs, node.outputs[0]
    if not any(v in varying and is_float(v) for v in node.inputs) or out not in varying:
        return None
    if isinstance(op, ps.EQ | ps.NEQ | ps.IsNan | ps.IsInf) or isinstance(node.op, Scan):
        return None
    if not is_float(out) or isinstance(op, STEPS | ps.IntDiv):
        return out
    if isinstance(op, ps.Abs):
        return x > 0
    if isinstance(op, ps.Maximum | ps.Minimum):
        return x > others[0]
    if isinstance(op, ps.Clip):
        return 2 * (x < others[0]) + (x > others[1])
    if isinstance(op, ps.Mod):
        return x // others[0]
    if isinstance(op, ps.ArcTan2):
        return abs(out) // (np.pi / 2) * pt.sign(out)
    if isinstance(op, ps.Log | ps.Log1p | ps.Sqrt) or (
        isinstance(op, ps.Pow)
        and not (isinstance(others[0], Constant) and np.all(others[0].data == 2))
    ):
        return pt.isnan(out)
    if isinstance(node.op, Max | Min):
        return pt.argmax(x if isinstance(node.op, Max) else -x, axis=node.op.axis)
    return pt.argsort(x, axis=getattr(node.op, "axis", -1)) if isinstance(node.op, SortOp) else None


def _inside_loops(nodes: Sequence[Apply], varying: set[Variable]) -> tuple[bool, list[Variable]]:
    """Return whether a Scan may hide a kink, and the outputs of those that may hide a jump."""
    kink, jumps = False, []
    for node in nodes:
        if not isinstance(node.op, Scan) or varying.isdisjoint(node.inputs):
            continue
        outer = node.op.get_oinp_iinp_iout_oout_mappings()["outer_inp_from_inner_inp"]
        fed = [v for i, v in enumerate(node.op.inner_inputs) if node.inputs[outer[i]] in varying]
        states = node.op.inner_sitsot(node.op.inner_inputs) + node.op.inner_mitsot(
            node.op.inner_inputs
        )
        moving = downstream(node.op.inner_outputs, fed + list(states))
        for inner in toposort(node.op.inner_outputs):
            op = scalar_op(inner)
            if moving.isdisjoint(inner.inputs):
                continue
            kink |= isinstance(op, ps.Abs | ps.Maximum | ps.Minimum | ps.Clip)
            test = inner.inputs[0]
            if test in moving and (
                isinstance(op, STEPS)
                or (
                    isinstance(op, ps.Switch)
                    and isinstance(scalar_op(test.owner), INEQUALITIES)
                    and not any(map(is_impossible, inner.inputs[1:]))
                )
            ):
                jumps.append(node.outputs[0])
    return kink, jumps


class Branches:
    """The branches of terms of a log density, each term with the checks that make it −inf."""

    def __init__(
        self,
        terms: Sequence[Variable],
        checks: Sequence[Sequence[Variable]],
        wrt: Sequence[Variable],
        gradient: Callable[[Values], np.ndarray] | None = None,
    ) -> None:
        self._wrt, self._gradient, self._width = list(wrt), gradient, 1
        self._owners: dict[Variable, list[int]] = {}
        self._hidden: list[tuple[bool, list[Variable]]] = []
        states: dict[Apply, Variable | None] = {}
        for i, graphs in enumerate([t, *c] for t, c in zip(terms, checks, strict=True)):
            nodes, varying = list(toposort(graphs)), downstream(graphs, wrt)
            self._hidden.append(_inside_loops(nodes, varying))
            for node in nodes:
                if node not in states:
                    state = _state(node, varying) if node.inputs else None
                    # Elements that come and go cannot be followed, so their total is.
                    states[node] = state.sum() if state is not None and is_ragged(state) else state
                state = states[node]
                if state is not None:
                    self._owners.setdefault(state, []).append(i)
        self._states = list(self._owners)
        self._state_program, self._terms = Program(self._states), Program(terms)
        self._checks = Program([check for some in checks for check in some])

    def _watch(self, values: Values) -> list[np.ndarray]:
        return _in_passes(self._state_program, values, self._width)

    def near(self, points: Values) -> Discontinuities:
        """Return the discontinuities among a batch of points and within 3.5 times their spread."""
        discontinuities = Discontinuities(
            {i for i, (kink, _) in enumerate(self._hidden) if kink}, {}
        )
        for i, (_, jumps) in enumerate(self._hidden):
            if not jumps:
                continue
            for pattern in dependence(jumps, self._wrt, points):
                used = pattern.column_counts() > 0
                discontinuities.broken[i] = discontinuities.broken.get(i, False) | used
        self._width = max(p.width(points) for p in (self._state_program, self._terms))
        points = {**points, **{v: spread(points[v], v, (count(points),)) for v in self._wrt}}
        points = thinned(points, max(budget.KINK_SEARCH // self._width, 12))
        probes = [{v: np.roll(points[v], 1, axis=0) for v in self._wrt}] + [
            {v: points[v] + (k - 1) * (points[v] - points[v].mean(axis=0)) for v in self._wrt}
            for k in _SPREADS
        ]
        here = self._watch(points)
        flipped = [np.zeros(x.shape[1], bool) for x in here]
        trials: list[tuple[int, int, int, int]] = []  # branch, element, point, probe
        for p, probe in enumerate(probes):
            for b, there in enumerate(self._watch({**points, **probe})):
                change = there != here[b]
                flipped[b] |= change.any(axis=0)
                room = _TRIALS - sum(t[0] == b for t in trials)
                at = np.flatnonzero(change)
                for i in at[np.linspace(0, len(at) - 1, min(room, len(at)), dtype=int)]:
                    trials.append((b, i % change.shape[1], i // change.shape[1], p))
        if not trials:
            return discontinuities
        kinks, breaks = self._cross(points, probes, trials)
        for b in {t[0] for t, kink in zip(trials, kinks, strict=True) if kink}:
            discontinuities.kinked.update(self._owners[self._states[b]])
        for b in {t[0] for t, broken in zip(trials, breaks, strict=True) if broken}:
            (pattern,) = dependence([self._states[b]], self._wrt, points)
            used = pattern.moved(pattern.index.ravel()[flipped[b]]).column_counts() > 0
            for i in self._owners[self._states[b]]:
                discontinuities.broken[i] = discontinuities.broken.get(i, False) | used
        return discontinuities

    def _cross(
        self, points: Values, probes: Sequence[Values], trials: Sequence[tuple[int, int, int, int]]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return, for each trial, whether the gradient and whether the density is discontinuous."""
        start = select(points, np.array([i for _, _, i, _ in trials]))
        step = {
            v: np.array([probes[p][v][i] for _, _, i, p in trials]) - start[v] for v in self._wrt
        }

        def at(t: np.ndarray) -> Values:
            return start | {v: start[v] + (t * step[v].T).T for v in self._wrt}

        def state(t: np.ndarray) -> np.ndarray:
            states = self._watch(at(t))
            return np.array([states[b][row, e] for row, (b, e, _, _) in enumerate(trials)])

        low, high = np.zeros(len(trials)), np.ones(len(trials))
        before = state(low)
        for _ in range(40):
            middle = (low + high) / 2
            same = state(middle) == before
            low, high = np.where(same, middle, low), np.where(same, high, middle)
        origin, inner, outer = (self._logp(at(t)) for t in (0 * low, low, high))
        scale = np.hstack([points[v].std(axis=0).ravel() for v in self._wrt])
        with np.errstate(invalid="ignore"):
            # Where the density has vanished, as at an overflow, what follows does not matter.
            matters = (inner - origin).min(axis=1) > -15
            broken = ~(abs((outer - inner).sum(axis=1)) < 1e-3)
            slope = self._gradient or (lambda _: np.zeros((len(trials), 1)))
            bend = abs(slope(at(high)) - slope(at(low))) * scale
        return matters & ~broken & (bend.max(axis=1) > 1e-3), matters & broken

    def _logp(self, values: Values) -> np.ndarray:
        """Return every element of every term, a row per point; −inf where a check fails."""
        passed = [np.where(x, 0, -np.inf) for x in _in_passes(self._checks, values, self._width)]
        return np.hstack(_in_passes(self._terms, values, self._width) + passed)


def _in_passes(program: Program, values: Values, width: int) -> list[np.ndarray]:
    parts = [rows(program, select(values, part)) for part in passes(count(values), width // 4)]
    return [np.concatenate(x) for x in zip(*parts, strict=True)]
