"""The general path for a scalar distribution: its own log density, summed or integrated."""

from collections.abc import Callable, Sequence

import numpy as np
import pytensor.scalar as ps
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import toposort
from scipy import sparse

from pymc_ig.engine.analysis.dependence import dependence
from pymc_ig.engine.batches import Values
from pymc_ig.engine.derivatives.jacobian import Coloured, Jacobian
from pymc_ig.engine.program import Program
from pymc_ig.engine.queries import (
    INEQUALITIES,
    affine,
    downstream,
    is_float,
    scalar_op,
    value_inputs,
)
from pymc_ig.engine.rewrite import rebuild
from pymc_ig.numerics.integration.score_moments import ScoredDensity, ScoreMoments, integrate, total
from pymc_ig.numerics.linalg.batch_jacobian import BatchJacobian, Entries
from pymc_ig.numerics.linalg.gram import Gram
from pymc_ig.numerics.passes import passes

_SUPPORTS = [(-np.inf, np.inf), (0.0, np.inf), (0.0, 1.0), (-np.pi, np.pi)]


class ScalarFactor:
    """Information of a log density whose element i depends on element i of `value` alone.

    The density is cut at the values c that the parameters fix before the data enter. The few c
    that an element uses have a small score covariance I, and the information is Σ Dᵀ I D.
    """

    def __init__(
        self,
        logp: Variable,
        value: Variable,
        wrt: Sequence[Variable],
        point: Values,
        backend: str | None = None,
    ) -> None:
        self.value, self.graphs = value, [logp]
        self.frequencies: np.ndarray | float = 1.0  # how often each element counts
        heads = downstream([logp], wrt) - (data := downstream([logp], [value]))
        used = [v for n in toposort([logp]) if n.outputs[0] in data for v in value_inputs(n)]
        cuts = {v: v.type() for v in used if v in heads and is_float(v)}
        (local,) = rebuild([logp], cuts)
        self._cuts, self._heads = list(cuts.values()), Program(list(cuts), backend)
        self._jacobian = Jacobian(list(cuts), wrt, point, backend)
        self._logp = Program([local], backend)
        example = self._with_cuts(point)
        self._scores = Coloured([local], self._cuts, example, backend)
        rows, cols = self._scores.pattern.matrix().tocoo().coords
        self._slots = np.full((self._scores.n_colours, self._scores.shape[0]), -1)
        self._slots[self._scores.colours[cols], rows] = cols
        special = _special_points(local, value) if is_float(value) else ([], [])
        self._landmarks, self._atoms = (_Breakpoints(graphs, value, example) for graphs in special)

    def _with_cuts(self, point: Values) -> dict[Variable, np.ndarray]:
        return {**point, **dict(zip(self._cuts, self._heads(point), strict=True))}

    def _density(self, values: Values) -> ScoredDensity:
        shape, dtype = np.shape(values[self.value]), self.value.type.dtype

        def at(y: np.ndarray) -> Values:
            return {**values, self.value: y.reshape(len(y), *shape).astype(dtype)}

        def logp(y: np.ndarray) -> np.ndarray:
            parts = [self._logp(at(y[part]))[0] for part in passes(len(y), 4 * y.shape[1])]
            return np.concatenate(parts).reshape(y.shape)

        def scores(y: np.ndarray) -> np.ndarray:
            return np.concatenate([block for _, block in self._scores.compressed(at(y))], axis=1)

        return ScoredDensity(logp, scores, self._scores.width(values))

    def __call__(
        self, point: Values, handwritten: bool, tangents: sparse.csr_array | None = None
    ) -> Gram | None:
        """Return the information, or None where no sum or integral could be verified.

        A `handwritten` density may leave out its support, its constant, or that it is discrete.
        `tangents` spans the directions in which constrained parameters can move.
        """
        if not self._scores.n_colours:
            return Gram([], sparse.csr_array((self._jacobian.shape[1],) * 2))
        values = self._with_cuts(point)
        density, y = self._density(values), np.ravel(point[self.value]).astype(float)
        supports = [s for s in _SUPPORTS if np.all((s[0] <= y) & (y <= s[1]))]
        supports = supports if handwritten else supports[:1]
        attempts: list[tuple[Callable[..., ScoreMoments | None], tuple]] = []
        if is_float(self.value):
            marks, atoms = self._landmarks(values), self._atoms(values)
            for support in supports:
                for points in [atoms, atoms[:0]] if len(atoms) else [atoms]:
                    attempts.append((integrate, (marks, points, support)))
        if not is_float(self.value) or (handwritten and np.all(y == np.round(y))):
            attempts += [(total, (support,)) for support in supports[:3]]
        jacobian, unnormalised = self._jacobian(point), None
        for method, arguments in attempts:
            moments = method(density, y, *arguments)
            information = self._carry(moments, jacobian, tangents) if moments else None
            if moments and information is not None:
                if np.all(abs(moments.mass - 1) < 1e-6):
                    return information
                unnormalised = information if unnormalised is None else unnormalised
        return unnormalised if handwritten else None

    def _carry(
        self, moments: ScoreMoments, jacobian: BatchJacobian, tangents: sparse.csr_array | None
    ) -> Gram | None:
        """Return Σ Dᵀ I D, provided that the score has mean zero, as a regular density's has."""
        mean, covariance = moments.mean(), moments.covariance()
        rows, cols = np.broadcast_arrays(self._slots[:, None], self._slots[None])
        used, n = (rows >= 0) & (cols >= 0), self._jacobian.shape[0]
        counted = (covariance * self.frequencies)[None, used]
        weights = Entries(rows[used], cols[used], counted, (n, n))
        information = Gram.of(jacobian, weights)
        free = information if tangents is None else information.carried(tangents)
        spread = np.sqrt(np.maximum(free.matrix.diagonal(), 0))
        direction = np.cos(np.arange(len(spread))) / np.where(spread > 0, spread, 1)
        direction = direction if tangents is None else tangents @ direction
        step = np.append(jacobian.times(direction), 0)[self._slots]
        drift, size = (mean * step).sum(axis=0), abs(mean * step).sum(axis=0)
        variance = np.einsum("in,ijn,jn->n", step, covariance, step)
        limit = 1e-4 * np.sqrt(abs(variance) + variance.mean()) + 1e-8 * size
        return information if np.all(abs(drift) <= limit) else None


class _Breakpoints:
    """The zeros of affine functions of the value, each filed under the element that it tests."""

    def __init__(self, graphs: list[Variable], value: Variable, example: Values) -> None:
        self._program, self._value = Program(graphs), value
        # For each function, its entries that test each element: (root, element), padded with −1.
        self._tables = []
        for pattern in dependence(graphs, [value], example) if graphs else ():
            uses = pattern.matrix().tocsc()
            counts = np.diff(uses.indptr)
            element = np.repeat(np.arange(len(counts)), counts)
            table = np.full((counts.max(initial=0), len(counts)), -1)
            table[np.arange(uses.nnz) - uses.indptr[element], element] = uses.indices
            self._tables.append(table)

    @np.errstate(all="ignore")
    def __call__(self, values: Values) -> np.ndarray:
        """Return the zeros as (root, element), with NaN where an element has fewer."""
        y = np.asarray(values[self._value])
        at_0, at_1 = (
            self._program({**values, self._value: np.full(y.shape, c)}) for c in (0.0, 1.0)
        )
        roots = [np.zeros((0, y.size))]
        for a, b, table in zip(at_0, at_1, self._tables, strict=True):
            # A plain comparison has slope ±1, and its threshold must come out exactly.
            slope = np.where(abs(abs(b - a) - 1) < 1e-6, np.sign(b - a), b - a)
            roots.append(np.append(-a / slope, np.nan)[table])
        return np.concatenate(roots)


def _special_points(logp: Variable, value: Variable) -> tuple[list[Variable], list[Variable]]:
    """Return affine functions of the value that are zero at its edges, kinks and centres; atoms."""
    linear = affine([logp], [value])
    landmarks, atoms = [], []
    for node in toposort([logp]):
        op, test = scalar_op(node), node.inputs[0].owner if node.inputs else None
        if isinstance(op, INEQUALITIES | ps.EQ | ps.Maximum | ps.Minimum):
            landmarks.append(node.inputs[0] - node.inputs[1])
        elif op is not None and node.outputs[0] not in linear:
            landmarks += [v for v in node.inputs if v in linear and v is not value]
        if isinstance(op, ps.Switch) and isinstance(scalar_op(test), ps.EQ | ps.NEQ) and test:
            atoms.append(test.inputs[0] - test.inputs[1])
    linear = affine(landmarks + atoms, [value])
    return [v for v in landmarks if v in linear], [v for v in atoms if v in linear]
