"""The levels of a hierarchy at a point, as arrays in the unconstrained coordinates.

A level is a random effect in its centred form. Completing the square splits its prior's Fisher
information in two: that in each group's *residual*, such as a − μ, and that about the scales, of
which the data reveal only a fraction.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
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
from pymc_ig.model.distributions.closed_form import ClosedForm, parameters
from pymc_ig.model.distributions.prior_information import prior_forms
from pymc_ig.model.distributions.ranges import example_values
from pymc_ig.model.distributions.registry import is_multivariate_normal, rules, scale_place, split
from pymc_ig.model.distributions.transforms import is_unbounded
from pymc_ig.model.inputs.points import is_imputed
from pymc_ig.model.local.prior import own_information
from pymc_ig.model.local.term import LocalInformation, LocalTerm
from pymc_ig.model.reading import Reading, Var
from pymc_ig.model.reduced import Reduced
from pymc_ig.model.structure.dag import sources
from pymc_ig.model.structure.effects import Effect, random_effects
from pymc_ig.model.structure.non_centred import CentredForm, fixed_scales
from pymc_ig.model.structure.scaled_effects import CovarianceRoot, named_layout
from pymc_ig.numerics.formulas import fisher
from pymc_ig.numerics.linalg import factorise
from pymc_ig.numerics.linalg.gram import Gram

_STEP = 1e-5  # of central differences in a covariance's root
GIVE_VALUES = (
    "Sum it out in the model, as pm.Mixture does, or pass at= as a dict with a value for each "
    "variable; the discrete values then count as data."
)


@dataclass
class LevelFactor:
    """The Fisher information in a level's prior, split between its residuals and its scales.

    Attributes
    ----------
    matrix
        The information in the residuals.
    residuals
        Their gradients, a row per element.
    whitened
        The gradients of independent standard residuals, if any: matrix = whitenedᵀ whitened.
    normal
        Whether those are Normal.
    sd_slopes, cov_slopes, scale_matrix
        The information about the scales if the residuals were known, in one of three forms:
        matrices G with the rows of `whitened`, for Σ GᵀG (of a Normal, G is √2 ∇ log sd);
        L⁻¹ ∂Σ L⁻ᵀ by coordinate, with the shape (group, k, k); or one matrix for all groups.
    """

    matrix: sparse.csr_array
    residuals: sparse.csr_array
    whitened: sparse.csr_array | None = None
    sd_slopes: list[sparse.csr_array] = field(default_factory=list)
    cov_slopes: dict[int, np.ndarray] = field(default_factory=dict)
    scale_matrix: sparse.csr_array | None = None
    normal: bool = False

    @property
    def gram(self) -> Gram:
        """`matrix`, with its square root where that is known."""
        return Gram([], self.matrix) if self.whitened is None else Gram.of_rows(self.whitened)

    @property
    def has_scales(self) -> bool:
        parts = [*self.sd_slopes, *([] if self.scale_matrix is None else [self.scale_matrix])]
        return bool(self.cov_slopes) or any(part.count_nonzero() for part in parts)


@dataclass
class Level:
    """A random effect, with what `hierarchy` reports of it."""

    variable: str
    layout: Layout  # of the effects, which a Deterministic may name
    centred: bool
    above: list[str]  # its hyperparameters
    can_uncentre: bool  # its distribution has a non-centred form
    imputed: bool
    factor: LevelFactor

    @cached_property
    def axis(self) -> int:
        """The axis of the groups: the longest along which the scales are shared."""
        shape, factor = self.layout.shape or (1,), self.factor
        shared = np.array(shape) > 1
        if factor.cov_slopes:
            k = next(iter(factor.cov_slopes.values())).shape[-1]
            shared &= (self.layout.size // k) % np.array(shape) == 0
        elif factor.sd_slopes and factor.sd_slopes[0].shape[0] == self.layout.size:
            used = sparse.hstack(factor.sd_slopes) != 0
            marks = (used @ np.cos(np.arange(used.shape[1]))).reshape(shape)
            shared &= [not np.ptp(marks, axis=axis).any() for axis in range(len(shape))]
        return int(np.argmax(shape * shared if shared.any() else shape))

    @property
    def groups(self) -> int:
        return (self.layout.shape or (1,))[self.axis]


_visible = per_reading(Reduced)


class Levels:
    """A model's levels at a point.

    Attributes
    ----------
    plain, reading
        The model as written, and the same with the `scales` constant where they multiply an effect.
    summed
        The discrete latents that the point leaves out, which are to be summed out.
    scales
        The scales of the non-centred levels.
    blocks, tangents
        Each parameter's unconstrained coordinates, and ∂ elements / ∂ those coordinates.
    """

    def __init__(self, whole: Reading, point: Values) -> None:
        self.plain = plain = _visible(whole, ())
        self.summed = [v for v in plain.free if v.x not in point]
        for v in plain.parameters:
            if self.summed and sources(plain, [plain.factors[v.name].logp], self.summed):
                raise NotDefinedError(
                    f"The prior of {v.name!r} depends on the discrete "
                    f"{listing(repr(z.name) for z in self.summed)}. {GIVE_VALUES}"
                )
        point = {**example_values(whole), **point} if self.summed else point
        self.chart = chart(plain, "unconstrained")
        self.blocks = dict(zip(plain.parameters, blocks(self.chart.layouts).values(), strict=True))
        self.tangents = self.chart.jacobian(point)
        self._elements = blocks([v.layout for v in plain.parameters])
        effects = {v: effect for v, effect in random_effects(whole).items() if v in self.blocks}
        forms: dict[Var, CentredForm] = {}
        self._roots: dict[Var, CovarianceRoot] = {}
        for v, effect in effects.items():
            form = effect.centred_form(point)
            if form and form.matrix_product is not None:
                root = CovarianceRoot.of(plain, v, form.matrix_product, point)
                if root:
                    forms[v], self._roots[v] = form, root
            elif form:
                forms[v] = form
        self.scales = list(dict.fromkeys(scale for v in forms for scale in effects[v].scales))
        self.reading = fixed_scales(whole, tuple(v for v in forms if effects[v].scales))
        self.point = self.chart.locate(self.reading.with_copies(point))
        self.levels = [
            self._level(v, effect, forms.get(v))
            for v, effect in effects.items()
            if v in forms or effect.parents
        ]

    def is_at(self, point: Values) -> bool:
        """Say whether this is the point at which the levels were found."""
        given = [v.x for v in self.plain.free if v.x in point]
        same = (np.allclose(point[x], self.point[x], rtol=1e-10, atol=0) for x in given)
        return len(given) + len(self.summed) == len(self.plain.free) and all(same)

    @property
    def has_nonlinear_means(self) -> bool:
        """Whether levels and data are all Normal, with means that are not linear in the parameters.

        A loading or an autoregression then moves the data's covariance, as a scale does.
        """
        reading, means = self.reading, []
        names = {level.variable for level in self.levels}
        for v in [*(v for v in self.blocks if v.name in names), *reading.observed]:
            rv = reading.distribution(v)
            for part, _ in split(rv, v.x):
                if not rules(part).is_normal:
                    return False
                means += reading.on_values(parameters(part)[:1], v.name)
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
        """Return the rows of the identity that select a variable's coordinates."""
        block = self.blocks[v]
        return sparse.eye_array(
            block.stop - block.start, self.tangents.shape[1], k=block.start
        ).tocsr()

    def _level(self, v: Var, effect: Effect, form: CentredForm | None) -> Level:
        log_scale = None
        if form and form.log_scale_gradient is not None:
            rows = form.log_scale_gradient
            if v.transform:  # each coordinate takes the scale of the element that it moves most
                rows = rows[abs(self.elements(v)[:, self.blocks[v]]).argmax(axis=0)]
            log_scale = rows @ self.tangents
        rv, closed_forms = self.reading.distribution(v), prior_forms(self.reading, v)
        if is_multivariate_normal(rv) and v.transform is None:
            factor = self._correlated(v, rv)
            factor.sd_slopes = [] if log_scale is None else [np.sqrt(2) * log_scale]
        else:
            factor = (
                closed_forms and self._independent(v, closed_forms, log_scale)
            ) or self._joint(v, closed_forms, log_scale)
        layout, above = v.layout, list(effect.parents)
        if form:
            above += effect.scales
            if v in self._roots:
                root = self._roots[v]
                layout, factor = root.layout, self._rotated(v, factor, root, effect.scales)
            else:
                layout = named_layout(self.plain, v, self.point)
            if layout is not v.layout:
                above = sources(self.plain, [self.plain.quantity(layout.name)])
        can_uncentre = is_unbounded(v) or rules(rv).of_log
        names = [p.name for p in self.plain.parameters if p in above and p is not v]
        return Level(
            v.name, layout, not form, names, can_uncentre, is_imputed(self.plain, v), factor
        )

    def _independent(
        self, v: Var, closed_forms: Sequence[ClosedForm], log_scale: sparse.csr_array | None
    ) -> LevelFactor | None:
        """Complete the square in each element's own coordinate."""
        parts = [self._completed(v, closed, log_scale) for closed in closed_forms]
        completed = [part for part in parts if part]
        owner = np.concatenate([part[0] for part in completed] or [np.zeros(0)])
        each_once = np.array_equal(np.sort(owner), np.arange(self.point[v.u].size))
        if len(completed) < len(parts) or not each_once:
            return None
        order = np.argsort(owner)
        most = max(len(rows) for _, rows in completed)
        padded = [rows + [0 * rows[0]] * (most - len(rows)) for _, rows in completed]
        whitened, *sd_slopes = (
            sparse.vstack(some, "csr")[order] for some in zip(*padded, strict=True)
        )
        same = len(order) == v.layout.size
        residuals = whitened if same else self.elements(v)
        normal = all(closed.formula is fisher.normal for closed in closed_forms)
        return LevelFactor(
            whitened.T.tocsr() @ whitened, residuals, whitened, sd_slopes, normal=normal
        )

    def _completed(
        self, v: Var, closed: ClosedForm, log_scale: sparse.csr_array | None
    ) -> tuple[np.ndarray, list[sparse.csr_array]] | None:
        """Return the elements that a closed form covers, and the rows of its Cholesky factor."""
        term = LocalTerm(self.reading, closed, v.name, self.point, in_u=True)
        owner = term.owners(v.u, self.point).ravel()
        own = [i for i, graph in enumerate(term.params) if depends([graph], [v.u])]
        if len(own) != 1 or len(owner) > self.point[v.u].size:
            return None
        values, rows, matrix = LocalInformation([term], self.point).by_summand(self.point)
        scale = scale_place(closed.formula)
        if log_scale is not None and scale is not None:
            rows[scale] = rows[scale] + sparse.diags_array(values[scale]) @ log_scale[owner]
        order = own + [i for i, row in enumerate(rows) if i not in own and row.nnz]
        rest, roots = matrix[np.ix_(order, order)], []
        for i in range(len(order)):
            root = rest[i] / np.sqrt(np.where(rest[i, i] > 0, rest[i, i], np.inf))
            terms = [sparse.diags_array(root[j]) @ rows[order[j]] for j in range(i, len(order))]
            roots.append(sparse.csr_array(sum(terms[1:], terms[0])))
            left = rest - root[:, None] * root
            rest = np.where(abs(left) > 1e-12 * abs(rest), left, 0)
        return owner, roots

    def _prior_information(
        self, v: Var, closed_forms: Sequence[ClosedForm] | None
    ) -> tuple[sparse.csr_array, bool]:
        """Return what `own_information` does, from the closed form if there is one."""
        if not closed_forms:
            return own_information(self.reading, v, self.point, self.chart.symbols)
        terms = [LocalTerm(self.reading, c, v.name, self.point, in_u=True) for c in closed_forms]
        return LocalInformation(terms, self.point).at(self.point).matrix, True

    def _correlated(self, v: Var, rv: Variable) -> LevelFactor:
        """Split the information of an MvNormal."""
        mean, cov = parameters(rv)
        gap, root = self.reading.on_values([v.x - mean, pt.linalg.cholesky(cov)], v.name)
        wrt, shape, program = [p.x for p in self.blocks], v.layout.shape, Program([root])
        residuals = Jacobian([gap], wrt, self.point)(self.point).mean() @ self.tangents

        def roots(point: Values) -> np.ndarray:
            (x,) = program(point)
            x = x if x.size == shape[-1] ** 2 else np.broadcast_to(x, (*shape, shape[-1]))
            return x.reshape(-1, shape[-1], shape[-1])

        whitened = block_diagonal(np.linalg.inv(roots(self.point)), v.layout.size) @ residuals
        cov_slopes = self._cov_slopes(roots, sources(self.plain, [root]))
        return LevelFactor(
            whitened.T.tocsr() @ whitened, residuals, whitened, cov_slopes=cov_slopes, normal=True
        )

    def _rotated(
        self, v: Var, factor: LevelFactor, root: CovarianceRoot, scales: list[Var]
    ) -> LevelFactor:
        """Express the factor of a standard z in the correlated effects L z."""
        if factor.whitened is None or factor.whitened.shape[0] != v.layout.size:
            return LevelFactor(factor.matrix, root.matrix(self.point) @ self.elements(v))
        whitened = factor.whitened[root.columns.ravel()]
        residuals = root.matrix(self.point) @ self.elements(v)
        cov_slopes = self._cov_slopes(root.blocks, scales)
        return LevelFactor(
            factor.matrix, residuals, whitened, cov_slopes=cov_slopes, normal=factor.normal
        )

    def _cov_slopes(
        self, roots: Callable[[Values], np.ndarray], scales: Sequence[Var]
    ) -> dict[int, np.ndarray]:
        """Return L⁻¹ ∂Σ L⁻ᵀ for each coordinate of the scales, where Σ = L Lᵀ."""
        root, cov_slopes = roots(self.point), {}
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
            cov_slopes[int(column)] = half + half.mT
        return cov_slopes

    def _joint(
        self, v: Var, closed_forms: Sequence[ClosedForm] | None, log_scale: sparse.csr_array | None
    ) -> LevelFactor:
        """Complete the square in all the variable's coordinates at once."""
        whole, expected = self._prior_information(v, closed_forms)
        own = self._own(v)
        block, cross = own @ whole @ own.T, own @ whole - own @ whole @ own.T @ own
        parents = np.unique(cross.nonzero()[1])
        try:
            cholesky = factorise(block)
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
            slopes = sparse.csr_array(cholesky.solve(cross[:, parents])) @ place
        shifted = sparse.csr_array(own + slopes)
        matrix = sparse.csr_array(shifted.T @ block @ shifted)
        scale_matrix = 0 * matrix if log_scale is None else 2 * log_scale.T @ log_scale
        if expected:
            left = whole - matrix
            scale_matrix = scale_matrix + left.multiply(abs(left) > 1e-9 * abs(whole))
        return LevelFactor(
            matrix, self.elements(v) @ own.T @ shifted, scale_matrix=sparse.csr_array(scale_matrix)
        )


def block_diagonal(blocks: np.ndarray, size: int) -> sparse.csr_array:
    """Return the matrix with these square blocks, or this one repeated, along its diagonal."""
    k = blocks.shape[-1]
    data, places = np.broadcast_to(blocks, (size // k, k, k)), np.arange(size // k + 1)
    return sparse.bsr_array((data.copy(), places[:-1], places), (size, size)).tocsr()
