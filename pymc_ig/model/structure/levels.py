"""The levels of a hierarchy, as arrays in the unconstrained coordinates.

A level's factor has two parts. It ties each group to its mean, by a *residual* such as a − μ. And
its spread says something about the scales, of which the data reveal only a share.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from weakref import WeakSet

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from scipy import sparse

from pymc_ig.core.errors import NotDefinedError, listing
from pymc_ig.core.layout import Layout, blocks
from pymc_ig.core.memory import require_memory
from pymc_ig.engine.analysis.degree import degree
from pymc_ig.engine.batches import Values
from pymc_ig.engine.derivatives.jacobian import Jacobian
from pymc_ig.engine.program import Program
from pymc_ig.engine.queries import depends
from pymc_ig.model.cache import per_reading
from pymc_ig.model.charts import chart
from pymc_ig.model.distributions import families
from pymc_ig.model.distributions.families import Piece
from pymc_ig.model.distributions.prior_information import own_pieces
from pymc_ig.model.distributions.ranges import example_values
from pymc_ig.model.inputs.points import is_imputed
from pymc_ig.model.local.by_observation import owners
from pymc_ig.model.local.prior import own_information
from pymc_ig.model.local.term import form_at, grids, on_values
from pymc_ig.model.reading import Reading, Var
from pymc_ig.model.reduced import Reduced
from pymc_ig.model.structure.dag import sources
from pymc_ig.model.structure.effects import Root, named_layout
from pymc_ig.model.structure.non_centred import FixedScales, Scaled, scaled
from pymc_ig.numerics.formulas import fisher
from pymc_ig.numerics.linalg import factorise

_STEP = 1e-5  # of central differences in a covariance's root
GIVE_VALUES = (
    "Sum it out in the model, as pm.Mixture does, or pass at= as a dict with a value for each "
    "variable; the discrete values then count as data."
)


@dataclass
class Tie:
    """A factor's information, split into the tie to the mean and what is left for the scales."""

    matrix: sparse.csr_array  # the tie
    residuals: sparse.csr_array  # a row per element
    white: sparse.csr_array | None = None  # independent residuals: matrix = whiteᵀ white
    # What all residuals together would say about the scales, in one of three forms.
    spreads: list[sparse.csr_array] = field(default_factory=list)  # Σ GᵀG, with white's rows
    turns: dict[int, np.ndarray] = field(default_factory=dict)  # L⁻¹ ∂Σ L⁻ᵀ: (group, k, k)
    lumped: sparse.csr_array | None = None
    normal: bool = False  # the white residuals are Normal

    @property
    def has_scales(self) -> bool:
        parts = [*self.spreads, *([] if self.lumped is None else [self.lumped])]
        return bool(self.turns) or any(part.count_nonzero() for part in parts)


@dataclass
class Level:
    """A free variable whose distribution, or whose use, has other free variables above it."""

    variable: str
    layout: Layout  # of the effects, which a Deterministic may name
    centred: bool
    above: list[str]
    shiftable: bool  # it has a non-centred form
    imputed: bool
    tie: Tie

    @cached_property
    def axis(self) -> int:
        """The axis of the groups: the longest along which the scales are shared."""
        shape, tie = self.layout.shape or (1,), self.tie
        shared = np.array(shape) > 1
        if tie.turns:
            shared &= (
                self.layout.size // next(iter(tie.turns.values())).shape[-1] % np.array(shape) == 0
            )
        elif tie.spreads and tie.spreads[0].shape[0] == self.layout.size:
            used = sparse.hstack(tie.spreads) != 0
            marks = (used @ np.cos(np.arange(used.shape[1]))).reshape(shape)
            shared &= [not np.ptp(marks, axis=axis).any() for axis in range(len(shape))]
        return int(np.argmax(shape * shared if shared.any() else shape))

    @property
    def groups(self) -> int:
        return (self.layout.shape or (1,))[self.axis]


_visible = per_reading(Reduced)
_held = per_reading(FixedScales)
_alive = per_reading(lambda _: WeakSet["Levels"]())


class Levels:
    """A model's levels at a point, and the reading in which their scales move no effect.

    Discrete latents that the point leaves out are `summed`, and `held` are those scales.
    """

    @classmethod
    def at(cls, whole: Reading, point: Values) -> "Levels":
        """Return those that someone still holds for this point, or else new ones."""
        given = [v.x for v in _visible(whole, ()).free if v.x in point]
        for found in (alive := _alive(whole)):
            same = (np.allclose(point[x], found.point[x], rtol=1e-10, atol=0) for x in given)
            if len(given) + len(found.summed) == len(found.plain.free) and all(same):
                return found
        alive.add(found := cls(whole, point))
        return found

    def __init__(self, whole: Reading, point: Values) -> None:
        self.plain = plain = _visible(whole, ())
        self.summed = [v for v in plain.free if v.x not in point]
        if tied := [v for v in plain.parameters if self._uses(v, self.summed)]:
            raise NotDefinedError(
                f"The prior of {tied[0].name!r} depends on the discrete "
                f"{listing(repr(v.name) for v in self.summed)}. {GIVE_VALUES}"
            )
        point = {**example_values(whole), **point} if self.summed else point
        self.chart = chart(plain, "unconstrained")
        self.blocks = dict(zip(plain.parameters, blocks(self.chart.layouts).values(), strict=True))
        self.tangents = self.chart.jacobian(point)
        self._elements = blocks([v.layout for v in plain.parameters])
        found = {v: how for v in plain.parameters if (how := scaled(plain, v, point))}
        self._roots = {
            v: root
            for v, how in found.items()
            if how.effects is not None and (root := Root.of(plain, v, how.effects, point))
        }
        found = {v: how for v, how in found.items() if how.effects is None or v in self._roots}
        self.held = list(dict.fromkeys(s for how in found.values() for s in how.scales))
        self.reading = _held(whole, tuple(v for v, how in found.items() if how.scales))
        self.point = self.chart.locate(self.reading.with_copies(point))
        self.levels: list[Level] = []
        for v in plain.parameters:
            if v in found or self._parents(v):
                self.levels.append(self._level(v, found.get(v)))

    def _uses(self, v: Var, others: list[Var]) -> bool:
        return bool(others and sources(self.plain, [self.plain.factors[v.name].logp], others))

    def _parents(self, v: Var) -> list[Var]:
        """Return what a distribution depends on, leaving out the slopes in Bambi's intercept."""
        used = sources(self.plain, [self.plain.factors[v.name].logp])
        written = set(ancestors(v.rv.owner.inputs))
        return [p for p in used if p is not v and p.rv in written]

    @property
    def has_coefficients(self) -> bool:
        """Whether levels and data are all Normal, with means that are not linear in the parameters.

        A loading or an autoregression then moves the data's covariance, as a scale does.
        """
        reading, means = self.reading, []
        names = {level.variable for level in self.levels}
        for v in [*(v for v in self.blocks if v.name in names), *reading.observed]:
            rv = reading.distribution(v)
            for part, _ in families.split(rv.owner.op, rv, v.x):
                if not isinstance(part.owner.op, pm.Normal.rv_type | pm.MvNormal.rv_type):
                    return False
                means += reading.on_values(families.parameters(part)[:1], v.name)
        return bool(names) and not self.summed and degree(means, [v.x for v in self.blocks]) > 1

    def gradients(self, v: Var) -> sparse.csr_array:
        """Return the gradients of a variable's elements."""
        return self.tangents[self._elements[v.name]]

    def elements(self, v: Var) -> sparse.csr_array:
        """Return the gradients of a variable's elements in its own coordinates."""
        return self.gradients(v) @ self._own(v).T @ self._own(v)

    def from_user(self) -> sparse.csr_array:
        """Return ∂u / ∂ the coordinates on the user's scale."""
        forward = Jacobian(self.plain.forward.outputs, [v.x for v in self.blocks], self.point)
        return forward(self.point).mean() @ chart(self.plain, "user").jacobian(self.point)

    def _own(self, v: Var) -> sparse.csr_array:
        block = self.blocks[v]
        return sparse.eye_array(
            block.stop - block.start, self.tangents.shape[1], k=block.start
        ).tocsr()

    def _level(self, v: Var, how: Scaled | None) -> Level:
        stretch = None
        if how and how.stretch is not None:
            nearest = (
                abs(self.elements(v)[:, self.blocks[v]]).argmax(axis=0) if v.transform else None
            )
            stretch = (how.stretch if nearest is None else how.stretch[nearest]) @ self.tangents
        rv, pieces = self.reading.distribution(v), own_pieces(self.reading, v)
        if isinstance(rv.owner.op, pm.MvNormal.rv_type) and v.transform is None:
            tie = self._correlated(v, rv)
            tie.spreads = [] if stretch is None else [np.sqrt(2) * stretch]
        else:
            tie = (pieces and self._independent(v, pieces, stretch)) or self._joint(
                v, pieces, stretch
            )
        layout, above = v.layout, self._parents(v)
        if how:
            above += how.scales
            if root := self._roots.get(v):
                layout, tie = root.layout, self._rotated(v, tie, root, how.scales)
            else:
                layout = named_layout(self.plain, v, self.point)
            if layout is not v.layout:
                above = sources(self.plain, [self.plain.quantity(layout.name)])
        shiftable = getattr(v.support, "name", None) in (None, "zerosum") or isinstance(
            rv.owner.op, pm.LogNormal.rv_type
        )
        names = [p.name for p in self.plain.parameters if p in above and p is not v]
        return Level(v.name, layout, not how, names, shiftable, is_imputed(self.plain, v), tie)

    def _independent(
        self, v: Var, pieces: Sequence[Piece], stretch: sparse.csr_array | None
    ) -> Tie | None:
        """Complete the square in each element's own coordinate."""
        parts = [self._completed(v, piece, stretch) for piece in pieces]
        found = [part for part in parts if part]
        owner = np.concatenate([part[0] for part in found] or [np.zeros(0)])
        if len(found) < len(parts) or not np.array_equal(
            np.sort(owner), np.arange(self.point[v.u].size)
        ):
            return None
        order = np.argsort(owner)
        most = max(len(rows) for _, rows in found)
        padded = [rows + [0 * rows[0]] * (most - len(rows)) for _, rows in found]
        white, *spreads = (sparse.vstack(some, "csr")[order] for some in zip(*padded, strict=True))
        same = len(order) == v.layout.size
        residuals = white if same else self.elements(v)
        normal = all(piece.form is fisher.normal for piece in pieces)
        return Tie(white.T.tocsr() @ white, residuals, white, spreads, normal=normal)

    def _completed(
        self, v: Var, piece: Piece, stretch: sparse.csr_array | None
    ) -> tuple[np.ndarray, list[sparse.csr_array]] | None:
        """Return the elements that a piece covers, and its rows by a Cholesky factorisation."""
        graphs, shape = on_values(self.reading, piece, v.name, self.point, in_u=True)
        owner = owners(self.reading, piece, v.u, shape, self.point)
        own = [i for i, graph in enumerate(graphs) if depends([graph], [v.u])]
        if len(own) != 1 or len(owner) > self.point[v.u].size:
            return None
        values, rows, form = self._terms(v, piece, graphs, shape)
        scale = next((f.scale for f in families.FAMILIES.values() if f.form is piece.form), None)
        if stretch is not None and scale is not None:
            rows[scale] = rows[scale] + sparse.diags_array(values[scale]) @ stretch[owner]
        order = own + [i for i, row in enumerate(rows) if i not in own and row.nnz]
        rest, roots = form[np.ix_(order, order)], []
        for i in range(len(order)):
            root = rest[i] / np.sqrt(np.where(rest[i, i] > 0, rest[i, i], np.inf))
            terms = [sparse.diags_array(root[j]) @ rows[order[j]] for j in range(i, len(order))]
            roots.append(sparse.csr_array(sum(terms[1:], terms[0])))
            left = rest - root[:, None] * root
            rest = np.where(abs(left) > 1e-12 * abs(rest), left, 0)
        return owner, roots

    def _terms(
        self, v: Var, piece: Piece, graphs: list[Variable], shape: tuple[int, ...]
    ) -> tuple[list[np.ndarray], list[sparse.csr_array], np.ndarray]:
        """Return a piece's parameters, their gradients and their information, term by term."""
        values = Program(graphs)(self.point)
        jacobian = Jacobian([g.astype("float64") for g in graphs], self.chart.symbols, self.point)
        slopes = jacobian(self.point).mean()

        def each(x: np.ndarray) -> np.ndarray:
            return np.broadcast_to(x, shape).ravel()

        form = np.array(
            [list(map(each, row)) for row in form_at(piece.form, values, v.name)], float
        )
        return [1.0 * each(x) for x in values], [slopes[each(g)] for g in grids(jacobian)], form

    def _whole(self, v: Var, pieces: Sequence[Piece] | None) -> tuple[sparse.csr_array, bool]:
        """Return what `own_information` does, from the closed form if there is one."""
        if not pieces:
            return own_information(self.reading, v, self.point, self.chart.symbols)
        parts = []
        for piece in pieces:
            graphs, shape = on_values(self.reading, piece, v.name, self.point, in_u=True)
            _, rows, form = self._terms(v, piece, graphs, shape)
            parts += [
                rows[i].T @ sparse.diags_array(form[i, j]) @ rows[j]
                for i, j in np.argwhere(form.any(axis=-1))
            ]
        return sparse.csr_array(sum(parts[1:], parts[0])), True

    def _correlated(self, v: Var, rv: Variable) -> Tie:
        mean, cov = families.parameters(rv)
        gap, root = self.reading.on_values([v.x - mean, pt.linalg.cholesky(cov)], v.name)
        wrt, shape, program = [p.x for p in self.blocks], v.layout.shape, Program([root])
        residuals = Jacobian([gap], wrt, self.point)(self.point).mean() @ self.tangents

        def roots(point: Values) -> np.ndarray:
            (x,) = program(point)
            x = x if x.size == shape[-1] ** 2 else np.broadcast_to(x, (*shape, shape[-1]))
            return x.reshape(-1, shape[-1], shape[-1])

        white = block_diagonal(np.linalg.inv(roots(self.point)), v.layout.size) @ residuals
        turns = self._turns(roots, sources(self.plain, [root]))
        return Tie(white.T.tocsr() @ white, residuals, white, turns=turns, normal=True)

    def _rotated(self, v: Var, tie: Tie, root: Root, scales: list[Var]) -> Tie:
        """Express a standard variable's tie in the correlated effects that are made of it."""
        if tie.white is None or tie.white.shape[0] != v.layout.size:
            return Tie(tie.matrix, root.matrix(self.point) @ self.elements(v))
        white = tie.white[root.columns.ravel()]
        residuals = root.matrix(self.point) @ self.elements(v)
        turns = self._turns(root.blocks, scales)
        return Tie(tie.matrix, residuals, white, turns=turns, normal=tie.normal)

    def _turns(
        self, roots: Callable[[Values], np.ndarray], scales: Sequence[Var]
    ) -> dict[int, np.ndarray]:
        """Return L⁻¹ ∂Σ L⁻ᵀ for each coordinate of the scales, where Σ = L Lᵀ."""
        root, turns = roots(self.point), {}
        columns = np.r_[(*(self.blocks[v] for v in scales), slice(0, 0))]
        require_memory(
            24 * root.size * len(columns),
            "The information about this many covariance parameters",
            "Use a covariance with fewer parameters.",
        )
        for column in columns:
            step = self.tangents[:, [column]].toarray().ravel() * _STEP
            moves = {v.x: step[self._elements[v.name]].reshape(v.layout.shape) for v in scales}
            up, down = (
                roots({**self.point, **{x: self.point[x] + sign * d for x, d in moves.items()}})
                for sign in (1, -1)
            )
            half = np.linalg.solve(root, up - down) / (2 * _STEP)
            turns[int(column)] = half + half.mT
        return turns

    def _joint(
        self, v: Var, pieces: Sequence[Piece] | None, stretch: sparse.csr_array | None
    ) -> Tie:
        """Complete the square in all the variable's coordinates at once."""
        whole, expected = self._whole(v, pieces)
        own = self._own(v)
        block, cross = own @ whole @ own.T, own @ whole - own @ whole @ own.T @ own
        parents = np.unique(cross.nonzero()[1])
        try:
            factor = factorise(block)
        except np.linalg.LinAlgError as error:
            raise NotDefinedError(
                f"The distribution of {v.name!r} has no definite curvature at this point, so there "
                "is no Gaussian approximation of it. Move at= to its bulk."
            ) from error
        if block.nnz == block.shape[0]:
            slopes = sparse.diags_array(1 / block.diagonal()) @ cross
        else:
            require_memory(32 * own.shape[0] * len(parents), f"The level {v.name!r}", "Use fewer.")
            place = sparse.eye_array(own.shape[1], format="csr")[parents]
            slopes = sparse.csr_array(factor.solve(cross[:, parents])) @ place
        shifted = sparse.csr_array(own + slopes)
        matrix = sparse.csr_array(shifted.T @ block @ shifted)
        lumped = 0 * matrix if stretch is None else 2 * stretch.T @ stretch
        if expected:
            left = whole - matrix
            lumped = lumped + left.multiply(abs(left) > 1e-9 * abs(whole))
        return Tie(matrix, self.elements(v) @ own.T @ shifted, lumped=sparse.csr_array(lumped))


def block_diagonal(blocks: np.ndarray, size: int) -> sparse.csr_array:
    """Return the matrix with these square blocks, or this one repeated, along its diagonal."""
    k = blocks.shape[-1]
    data, places = np.broadcast_to(blocks, (size // k, k, k)), np.arange(size // k + 1)
    return sparse.bsr_array((data.copy(), places[:-1], places), (size, size)).tocsr()
