"""The Fisher information in a level's prior, in the unconstrained coordinates.

Completing the square splits it in two: that in each group's *residual*, such as a − μ, and that
about the scales, of which the data reveal only a fraction.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from scipy import sparse

from pymc_ig.core.errors import NotDefinedError
from pymc_ig.core.memory import require_memory
from pymc_ig.engine.batches import Values
from pymc_ig.engine.derivatives.jacobian import Jacobian
from pymc_ig.engine.program import Program
from pymc_ig.engine.queries import depends
from pymc_ig.model.distributions.closed_form import ClosedForm, parameters
from pymc_ig.model.distributions.prior_information import prior_forms
from pymc_ig.model.distributions.registry import is_multivariate_normal, scale_place
from pymc_ig.model.local.prior import own_information
from pymc_ig.model.local.term import LocalInformation, LocalTerm
from pymc_ig.model.reading import Var
from pymc_ig.model.structure.dag import sources
from pymc_ig.model.structure.non_centred import CentredForm
from pymc_ig.model.structure.scaled_effects import CovarianceRoot
from pymc_ig.numerics.formulas import fisher
from pymc_ig.numerics.linalg import factorise
from pymc_ig.numerics.linalg.gram import Gram

if TYPE_CHECKING:
    from pymc_ig.model.structure.levels import Levels

_STEP = 1e-5  # of central differences in a covariance's root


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


class LevelPrior:
    """The prior of one of a model's levels, from which its `LevelFactor` is computed."""

    def __init__(self, model: "Levels", v: Var, form: CentredForm | None) -> None:
        self.model, self.reading, self.point = model, model.reading, model.point
        self.v, self.elements = v, model.elements(v)
        self.closed_forms = prior_forms(self.reading, v) or []
        self.log_scale = None  # the gradient of the log of a non-centred level's scale
        if form and form.log_scale_gradient is not None:
            rows = form.log_scale_gradient
            if v.transform:  # each coordinate takes the scale of the element that it moves most
                rows = rows[abs(self.elements[:, model.blocks[v]]).argmax(axis=0)]
            self.log_scale = rows @ model.tangents

    def factor(self) -> LevelFactor:
        """Split the information by the first of three ways that applies."""
        rv = self.reading.distribution(self.v)
        if is_multivariate_normal(rv) and self.v.transform is None:
            return self._correlated(rv)
        independent = self._independent() if self.closed_forms else None
        return independent or self._joint()

    def _independent(self) -> LevelFactor | None:
        """Complete the square in each element's own coordinate."""
        parts = [self._cholesky_rows(closed) for closed in self.closed_forms]
        completed = [part for part in parts if part]
        owner = np.concatenate([part[0] for part in completed] or [np.zeros(0)])
        each_once = np.array_equal(np.sort(owner), np.arange(self.point[self.v.u].size))
        if len(completed) < len(parts) or not each_once:
            return None
        order = np.argsort(owner)
        most = max(len(rows) for _, rows in completed)
        padded = [rows + [0 * rows[0]] * (most - len(rows)) for _, rows in completed]
        whitened, *sd_slopes = (
            sparse.vstack(some, "csr")[order] for some in zip(*padded, strict=True)
        )
        same = len(order) == self.v.layout.size
        residuals = whitened if same else self.elements
        normal = all(closed.formula is fisher.normal for closed in self.closed_forms)
        return LevelFactor(
            whitened.T.tocsr() @ whitened, residuals, whitened, sd_slopes, normal=normal
        )

    def _cholesky_rows(
        self, closed: ClosedForm
    ) -> tuple[np.ndarray, list[sparse.csr_array]] | None:
        """Return the elements that a closed form covers, and the rows of its Cholesky factor."""
        term = LocalTerm(self.reading, closed, self.v.name, self.point, in_u=True)
        owner = term.owners(self.v.u, self.point).ravel()
        own = [i for i, graph in enumerate(term.params) if depends([graph], [self.v.u])]
        if len(own) != 1 or len(owner) > self.point[self.v.u].size:
            return None
        values, rows, matrix = LocalInformation([term], self.point).by_summand(self.point)
        scale = scale_place(closed.formula)
        if self.log_scale is not None and scale is not None:
            rows[scale] = rows[scale] + sparse.diags_array(values[scale]) @ self.log_scale[owner]
        order = own + [i for i, row in enumerate(rows) if i not in own and row.nnz]
        rest, roots = matrix[np.ix_(order, order)], []
        for i in range(len(order)):
            root = rest[i] / np.sqrt(np.where(rest[i, i] > 0, rest[i, i], np.inf))
            terms = [sparse.diags_array(root[j]) @ rows[order[j]] for j in range(i, len(order))]
            roots.append(sparse.csr_array(sum(terms[1:], terms[0])))
            left = rest - root[:, None] * root
            rest = np.where(abs(left) > 1e-12 * abs(rest), left, 0)
        return owner, roots

    def _information(self) -> tuple[sparse.csr_array, bool]:
        """Return the prior's information, and whether it is the expected one."""
        if not self.closed_forms:
            return own_information(self.reading, self.v, self.point, self.model.chart.symbols)
        terms = [
            LocalTerm(self.reading, c, self.v.name, self.point, in_u=True)
            for c in self.closed_forms
        ]
        return LocalInformation(terms, self.point).at(self.point).matrix, True

    def _correlated(self, rv: Variable) -> LevelFactor:
        """Split the information of an MvNormal."""
        mean, cov = parameters(rv)
        gap, root = self.reading.on_values([self.v.x - mean, pt.linalg.cholesky(cov)], self.v.name)
        wrt, shape, program = [p.x for p in self.model.blocks], self.v.layout.shape, Program([root])
        residuals = Jacobian([gap], wrt, self.point)(self.point).mean() @ self.model.tangents

        def roots(point: Values) -> np.ndarray:
            (x,) = program(point)
            x = x if x.size == shape[-1] ** 2 else np.broadcast_to(x, (*shape, shape[-1]))
            return x.reshape(-1, shape[-1], shape[-1])

        whitened = block_diagonal(np.linalg.inv(roots(self.point)), self.v.layout.size) @ residuals
        cov_slopes = self._cov_slopes(roots, sources(self.model.plain, [root]))
        sd_slopes = [] if self.log_scale is None else [np.sqrt(2) * self.log_scale]
        matrix = whitened.T.tocsr() @ whitened
        return LevelFactor(matrix, residuals, whitened, sd_slopes, cov_slopes, normal=True)

    def rotated(self, factor: LevelFactor, root: CovarianceRoot, scales: list[Var]) -> LevelFactor:
        """Express the factor of a standard z in the correlated effects L z."""
        residuals = root.matrix(self.point) @ self.elements
        if factor.whitened is None or factor.whitened.shape[0] != self.v.layout.size:
            return LevelFactor(factor.matrix, residuals)
        whitened = factor.whitened[root.columns.ravel()]
        cov_slopes = self._cov_slopes(root.blocks, scales)
        return LevelFactor(factor.matrix, residuals, whitened, [], cov_slopes, normal=factor.normal)

    def _cov_slopes(
        self, roots: Callable[[Values], np.ndarray], scales: Sequence[Var]
    ) -> dict[int, np.ndarray]:
        """Return L⁻¹ ∂Σ L⁻ᵀ for each coordinate of the scales, where Σ = L Lᵀ."""
        root, cov_slopes = roots(self.point), {}
        columns = np.r_[(*(self.model.blocks[v] for v in scales), slice(0, 0))]
        require_memory(
            24 * root.size * len(columns),
            "The information about this many covariance parameters",
            "Use a covariance with fewer parameters.",
        )
        for column in columns:
            step = self.model.tangents[:, [column]].toarray().ravel() * _STEP
            moves = {
                v.x: step[self.model.element_blocks[v.name]].reshape(v.layout.shape) for v in scales
            }
            up, down = (
                roots({**self.point, **{x: self.point[x] + sign * d for x, d in moves.items()}})
                for sign in (1, -1)
            )
            half = np.linalg.solve(root, up - down) / (2 * _STEP)
            cov_slopes[int(column)] = half + half.mT
        return cov_slopes

    def _joint(self) -> LevelFactor:
        """Complete the square in all the variable's coordinates at once."""
        whole, expected = self._information()
        own = self.model.selector(self.v)
        block, cross = own @ whole @ own.T, own @ whole - own @ whole @ own.T @ own
        parents = np.unique(cross.nonzero()[1])
        try:
            cholesky = factorise(block)
        except np.linalg.LinAlgError as error:
            raise NotDefinedError(
                f"The distribution of {self.v.name!r} has no definite curvature at this point, so "
                "there is no Gaussian approximation of it. Move at= to its bulk."
            ) from error
        if block.nnz == block.shape[0]:
            slopes = sparse.diags_array(1 / block.diagonal()) @ cross
        else:
            require_memory(
                32 * own.shape[0] * len(parents), f"The level {self.v.name!r}", "Use fewer."
            )
            place = sparse.eye_array(own.shape[1], format="csr")[parents]
            slopes = sparse.csr_array(cholesky.solve(cross[:, parents])) @ place
        shifted = sparse.csr_array(own + slopes)
        matrix = sparse.csr_array(shifted.T @ block @ shifted)
        scale_matrix = (
            0 * matrix if self.log_scale is None else 2 * self.log_scale.T @ self.log_scale
        )
        if expected:
            left = whole - matrix
            scale_matrix = scale_matrix + left.multiply(abs(left) > 1e-9 * abs(whole))
        return LevelFactor(
            matrix, self.elements @ own.T @ shifted, scale_matrix=sparse.csr_array(scale_matrix)
        )


def block_diagonal(blocks: np.ndarray, size: int) -> sparse.csr_array:
    """Return the matrix with these square blocks, or this one repeated, along its diagonal."""
    k = blocks.shape[-1]
    data, places = np.broadcast_to(blocks, (size // k, k, k)), np.arange(size // k + 1)
    return sparse.bsr_array((data.copy(), places[:-1], places), (size, size)).tocsr()
