"""The check of a derivative against differences of its function, at the user's point."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import reduce
from operator import or_

import numpy as np
from pymc.ode import DifferentialEquation
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import toposort
from pytensor.scan.op import Scan
from pytensor.tensor.linalg.decomposition.eigen import Eigh
from pytensor.tensor.linalg.decomposition.svd import SVD

from pymc_ig.core.errors import NotDefinedError
from pymc_ig.engine.batches import Values, first
from pymc_ig.engine.derivatives.differences import (
    SCREENING_STEP,
    Line,
    agrees_closely,
    disagrees,
    magnitudes,
)
from pymc_ig.engine.derivatives.reverse import described
from pymc_ig.engine.kernels import at_users_point, common_batch, core_shape, spread
from pymc_ig.engine.program import Program
from pymc_ig.engine.queries import downstream, is_foreign
from pymc_ig.engine.rewrite import held, rebuild

# The relative errors of the differences that have stood in for derivatives, in this piece of work.
_errors: ContextVar[list[float] | None] = ContextVar("errors", default=None)
_EIGENVALUES = "It fails at equal eigenvalues: use pt.linalg.expm, or a closed form."
_NEARBY = 0.01  # a relative move that leaves a special point, and stays in range


@contextmanager
def checked_derivatives(notes: list[str]) -> Iterator[None]:
    """Check each Jacobian anew and honour each `Assert`, for work at a point that the user gave.

    If differences had to stand in for a derivative, add a line to `notes`.
    """
    errors: list[float] = []
    tokens = _errors.set(errors), at_users_point.set(True)
    try:
        yield
    finally:
        _errors.reset(tokens[0])
        at_users_point.reset(tokens[1])
    if errors:
        notes.append(
            "PyTensor's derivative is missing here, or disagrees with the model's own values, so "
            f"central differences stand in for it, to about {max(*errors, 1e-10):.0e}."
        )


def report_differences(error: float) -> None:
    """Record that differences with this relative error stood in for a derivative."""
    errors = _errors.get()
    if errors is not None:
        errors.append(error)


@contextmanager
def _elsewhere() -> Iterator[None]:
    token = at_users_point.set(False)
    try:
        yield
    finally:
        at_users_point.reset(token)


def is_suspect(node: Apply) -> bool:
    """Say whether a node may have a wrong derivative that no repair mends."""
    op = getattr(node.op, "core_op", node.op)
    if isinstance(op, Scan | OpFromGraph) and any(map(is_suspect, toposort(op.inner_outputs))):
        return True
    return is_foreign(node) or isinstance(op, Eigh | SVD)


class Guard:
    """Finds the rows of a Jacobian that are wrong, from one random direction.

    `derivative` is the program of the outputs' derivatives along `tangents`. It is checked when
    first used, once in each `checked_derivatives`, and at every use after it has been wrong.
    """

    def __init__(
        self,
        outputs: Sequence[Variable],
        wrt: Sequence[Variable],
        tangents: Sequence[Variable],
        derivative: Program | None,
    ) -> None:
        self._outputs, self._wrt = outputs, wrt
        self._tangents, self._derivative = tangents, derivative
        self._moved = [v.type() for v in wrt]
        nodes = list(toposort(outputs))
        # Each difference would cost a whole solve, and show only the solver's tolerance.
        self._solves_an_ode = any(isinstance(node.op, DifferentialEquation) for node in nodes)
        constant = {node.outputs[0]: node.outputs[0] for node in nodes if node.op == held}
        self._function = Program(
            rebuild(outputs, constant | dict(zip(wrt, self._moved, strict=True)))
        )
        self._checked_for: object = object()
        self.has_failed = derivative is None
        self.width = 0  # of the derivative's program, once that has run
        self._fails_everywhere = False

    def line(self, values: Values, direction: Sequence[np.ndarray]) -> Line:
        """Return the flattened, joined outputs on a line. What is `held` does not move."""

        def at(step: float) -> np.ndarray:
            parts = self._moved_by(values, [step * d for d in direction])
            return np.concatenate(parts, axis=-1, dtype=float)

        return lambda step: (at(step), at(-step))

    def _moved_by(self, values: Values, steps: Sequence[np.ndarray]) -> list[np.ndarray]:
        points = [values[v] + step for v, step in zip(self._wrt, steps, strict=True)]
        with _elsewhere():
            results = self._function({**values, **dict(zip(self._moved, points, strict=True))})
        return self._flattened(
            results, common_batch([*values.values(), *steps], [*values, *self._wrt])
        )

    def _flattened(self, results: list[np.ndarray], batch: tuple[int, ...]) -> list[np.ndarray]:
        return [
            spread(x, v, batch).reshape(*batch, np.prod(core_shape(x, v), dtype=int))
            for x, v in zip(results, self._outputs, strict=True)
        ]

    def wrong_rows(self, values: Values) -> np.ndarray | None:
        """Return which rows are wrong (batch, row), or None if none is."""
        if self._derivative is None:
            return np.ones((1, 1), bool)
        if not self.has_failed:
            work, self._checked_for = self._checked_for, _errors.get()
            if work is self._checked_for or self._solves_an_ode:
                return None
            point = first(values)
            if self._is_plainly_right(point) or not self._disagreements(point).any():
                return None
            self.has_failed = True
            moves = zip(self._wrt, self._direction(point, seed=1), strict=True)
            nearby = point | {v: point[v] + _NEARBY * direction for v, direction in moves}
            with _elsewhere():
                self._fails_everywhere = bool(self._disagreements(nearby).any())
        if not at_users_point.get():  # a search would follow the same wrong gradient
            self.require_sound_rules()
        wrong = self._disagreements(values)
        return np.atleast_2d(wrong) if wrong.any() else None

    def _is_plainly_right(self, point: Values) -> bool:
        """Screen all rows by one central difference, at the least cost."""
        assert self._derivative is not None
        direction = self._direction(point)
        tangents = dict(zip(self._tangents, direction, strict=True))
        slopes, self.width = self._derivative.measured({**point, **tangents})
        both_ways = [np.stack([d, -d]) * SCREENING_STEP for d in direction]
        ends = self._moved_by(point, both_ways)
        return all(map(agrees_closely, ends, self._flattened(slopes, ())))

    def _direction(self, values: Values, seed: int = 0) -> list[np.ndarray]:
        """Return a direction in which each element moves in proportion to its size."""
        rng, direction = np.random.default_rng(seed), []
        for v in self._wrt:
            shape = core_shape(values[v], v)
            weights = rng.uniform(0.5, 1, shape) * rng.choice([-1, 1], shape)
            direction.append(np.asarray(weights * magnitudes(values[v])))
        return direction

    def _disagreements(self, values: Values) -> np.ndarray:
        """Check the elements that are 0 on their own: their size, and so their part, is a guess."""
        pairs = [(values[v], d) for v, d in zip(self._wrt, self._direction(values), strict=True)]
        parts = [
            [np.asarray(d * (x == 0)) for x, d in pairs],
            [np.asarray(d * (x != 0)) for x, d in pairs],
        ]
        return reduce(or_, [self._along(values, part) for part in parts if any(map(np.any, part))])

    def _along(self, values: Values, direction: list[np.ndarray]) -> np.ndarray:
        assert self._derivative is not None
        tangents = dict(zip(self._tangents, direction, strict=True))
        results = self._derivative.derivatives({**values, **tangents})
        slopes = self._flattened(results, common_batch(values.values(), values))
        # A slope may cancel by chance, so it is judged beside the others of its output.
        sizes = [np.nan_to_num(abs(x), posinf=0) for x in slopes]
        scales = [
            np.maximum(x, 1e-3 * x.sum(-1, keepdims=True) / max(x.shape[-1], 1)) for x in sizes
        ]
        line = self.line(values, direction)
        return disagrees(line, np.concatenate(slopes, -1), np.concatenate(scales, -1))

    def require_sound_rules(self) -> None:
        """Refuse if the derivative is wrong not only at special points, such as ties and zeros."""
        if not self._fails_everywhere:
            return
        varying = downstream(self._outputs, self._wrt)
        nodes = [n for n in toposort(self._outputs) if n.outputs[0] in varying and is_suspect(n)]
        subject, remedy = "An Op in the model", "Write that step in another way."
        if nodes:
            subject = described(nodes[0], self._wrt)
            remedy = "Correct its `pullback`." if any(map(is_foreign, nodes)) else _EIGENVALUES
        raise NotDefinedError(
            f"{subject} has a gradient that disagrees with differences of its own values, which "
            f"misleads NUTS too. {remedy} Until then, ig.fisher_information uses differences."
        )
