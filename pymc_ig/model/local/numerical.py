"""Local information without a closed form: by quadrature or a sum, or from simulated scores."""

from collections.abc import Callable, Iterator, Sequence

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
from pymc_ig.model.local.term import ObservationTerm, unit_weights
from pymc_ig.model.reading import Reading
from pymc_ig.numerics.integration.score_moments import ScoredDensity, ScoreMoments, integrate, total
from pymc_ig.numerics.linalg.batch_jacobian import BatchJacobian, Entries
from pymc_ig.numerics.linalg.gram import Gram
from pymc_ig.numerics.passes import passes

# Those that are tried for a hand-written density, which need not say which it means.
_SUPPORTS = [(-np.inf, np.inf), (0.0, np.inf), (0.0, 1.0), (-np.pi, np.pi)]
_MASS_ERROR = 1e-6  # a sum or integral this near 1 has found the whole support
_MEAN_SCORE = 1e-4  # in the score's sds: a mean beyond this is more than the quadrature's error


class SimulatedScores:
    """The mean over simulated data of the scores' outer products, summed over independent rows."""

    def __init__(self, reading: Reading, rows: Variable, point: Values) -> None:
        self.jacobian = Jacobian([rows], [v.x for v in reading.parameters], point, reading.backend)

    def __call__(self, values: Values) -> tuple[sparse.csr_array, np.ndarray]:
        """Return the information, and the mean score, which is zero for true draws."""
        scores = self.jacobian(values)
        return scores.gram(unit_weights(self.jacobian.shape[0])), scores.mean().sum(axis=0)


class ScalarFactor:
    """Information of a log density whose element i depends on element i of `value` alone.

    Its local parameters φ are the values that the model's parameters fix before the data enter.
    The few that an element uses have a small score covariance I, and the information is Σ Dᵀ I D.
    """

    def __init__(
        self,
        logp: Variable,
        value: Variable,
        wrt: Sequence[Variable],
        point: Values,
        backend: str | None = None,
    ) -> None:
        self.value = value
        self.frequencies: np.ndarray | float = 1.0  # how often each element counts
        with_data = downstream([logp], [value])
        without_data = downstream([logp], wrt) - with_data
        used = [v for n in toposort([logp]) if n.outputs[0] in with_data for v in value_inputs(n)]
        symbols = {v: v.type() for v in used if v in without_data and is_float(v)}
        (local,) = rebuild([logp], symbols)
        self._phi_symbols, self._phi = list(symbols.values()), Program(list(symbols), backend)
        self._jacobian = Jacobian(list(symbols), wrt, point, backend)
        self._logp = Program([local], backend)
        example = self._with_phi(point)
        self._scores = Coloured([local], self._phi_symbols, example, backend)
        rows, cols = self._scores.pattern.matrix().tocoo().coords
        # The elements of φ that each element of the density uses, padded with −1.
        self._slots = np.full((self._scores.n_colours, self._scores.shape[0]), -1)
        self._slots[self._scores.colours[cols], rows] = cols
        special = _special_points(local, value) if is_float(value) else ([], [])
        self._landmarks, self._atoms = (_Breakpoints(graphs, value, example) for graphs in special)

    def _with_phi(self, point: Values) -> dict[Variable, np.ndarray]:
        return {**point, **dict(zip(self._phi_symbols, self._phi(point), strict=True))}

    def _density(self, values: Values) -> ScoredDensity:
        """Return the log density and its scores in φ, as functions of the value."""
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
        values = self._with_phi(point)
        density, y = self._density(values), np.ravel(point[self.value]).astype(float)
        jacobian, unnormalised = self._jacobian(point), None
        for method, arguments in self._attempts(values, y, handwritten):
            moments = method(density, y, *arguments)
            information = self._information(moments, jacobian, tangents) if moments else None
            if moments and information is not None:
                if np.all(abs(moments.mass - 1) < _MASS_ERROR):
                    return information
                unnormalised = information if unnormalised is None else unnormalised
        return unnormalised if handwritten else None

    def _attempts(
        self, values: Values, y: np.ndarray, handwritten: bool
    ) -> Iterator[tuple[Callable[..., ScoreMoments | None], tuple]]:
        """Yield the integrals and sums that may cover the support, each with its arguments."""
        supports = [s for s in _SUPPORTS if np.all((s[0] <= y) & (y <= s[1]))]
        supports = supports if handwritten else supports[:1]
        if is_float(self.value):
            marks, atoms = self._landmarks(values), self._atoms(values)
            for support in supports:
                yield integrate, (marks, atoms, support)
                if len(atoms):  # they may be special cases that hold no mass
                    yield integrate, (marks, atoms[:0], support)
        if not is_float(self.value) or (handwritten and np.all(y == np.round(y))):
            for support in supports[:3]:
                yield total, (support,)

    def by_observation(self, information: Gram) -> list[ObservationTerm]:
        """Return the weights of the information that a call returned, by observation."""
        used = self._slots >= 0
        owner = np.nonzero(used[:, None] & used)[-1]
        return [ObservationTerm(owner, w.rows, w.cols, w.values[0]) for _, w in information.parts]

    def _information(
        self, moments: ScoreMoments, jacobian: BatchJacobian, tangents: sparse.csr_array | None
    ) -> Gram | None:
        """Return Σ Dᵀ I D, provided that the score has mean zero, as a regular density's has."""
        mean, covariance = moments.mean(), moments.covariance()
        rows, cols = np.broadcast_arrays(self._slots[:, None], self._slots[None])
        used, n = (rows >= 0) & (cols >= 0), self._jacobian.shape[0]
        counted = (covariance * self.frequencies)[None, used]
        weights = Entries(rows[used], cols[used], counted, (n, n))
        information = Gram.of(jacobian, weights)
        # The mean is tested along one generic direction in which the parameters can move.
        free = information if tangents is None else information.carried(tangents)
        spread = np.sqrt(np.maximum(free.matrix.diagonal(), 0))
        direction = np.cos(np.arange(len(spread))) / np.where(spread > 0, spread, 1)
        direction = direction if tangents is None else tangents @ direction
        step = np.append(jacobian.times(direction), 0)[self._slots]
        drift, size = (mean * step).sum(axis=0), abs(mean * step).sum(axis=0)
        variance = np.einsum("in,ijn,jn->n", step, covariance, step)
        limit = _MEAN_SCORE * np.sqrt(abs(variance) + variance.mean()) + 1e-8 * size
        return information if np.all(abs(drift) <= limit) else None


class _Breakpoints:
    """The zeros of affine functions of the value, each filed under the element that it tests."""

    def __init__(self, graphs: list[Variable], value: Variable, example: Values) -> None:
        self._program, self._value = Program(graphs), value
        # For each function, its entries that test each element: (root, element), padded with −1.
        self._tables = []
        if not graphs:
            return
        for pattern in dependence(graphs, [value], example):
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
    """Return affine functions of the value: zero at its edges, kinks and centres, and at atoms."""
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
