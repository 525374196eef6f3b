"""The rules of the multivariate normal, ZeroSumNormal, Dirichlet and LKJCholeskyCov."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.tensor.elemwise import DimShuffle

from pymc_ig.engine.program import evaluate
from pymc_ig.engine.rewrite import held
from pymc_ig.model.distributions.closed_form import (
    ClosedForm,
    ClosedForms,
    InformationRule,
    joined,
    parameters,
    squares,
)
from pymc_ig.model.reading import Reading, Var
from pymc_ig.numerics.formulas import fisher


def from_lower_triangle(matrix: Variable) -> Variable:
    """Return the symmetric matrix that a density sees through its Cholesky factor."""
    index = pt.arange(matrix.shape[-1])
    return pt.where(index[:, None] >= index, matrix, matrix.mT)


def _whiten(root: Variable, x: Variable, ndim: int) -> Variable:
    """Return root⁻¹ x for a lower triangular root."""
    return pt.linalg.solve_triangular(root, x, lower=True, b_ndim=ndim)


def normal_fisher(rv: Variable, value: Variable) -> ClosedForms:
    """Return ∂μᵀ Σ⁻¹ ∂μ + ½ tr(Σ⁻¹ ∂Σ Σ⁻¹ ∂Σ), as squares after whitening by a fixed root of Σ."""
    mean, cov = parameters(rv)
    cov = from_lower_triangle(cov)
    root = held(pt.linalg.cholesky(cov))
    mean = mean + pt.zeros(cov.shape[-1:])
    return [
        squares(1.0, _whiten(root, mean, 1), value),
        squares(0.5, _whiten(root, _whiten(root, cov, 2).mT, 2), value[..., None]),
    ]


def shifted_normal_fisher(mean: Variable, cov: Variable, value: Variable) -> ClosedForms:
    """Return a multivariate normal's information in its own value, as well as its parameters."""
    return normal_fisher(pm.MvNormal.dist(mean - value, cov), value)


def normal_standardised(rv: Variable, x: Variable) -> ClosedForms:
    mean, cov = parameters(rv)
    return [squares(1.0, _whiten(pt.linalg.cholesky(cov), x - mean, 1), x)]


def normal_precision(rv: Variable) -> Variable | None:
    """Return the matrix that an MvNormal was given as `tau`, if it was."""
    _, cov = parameters(rv)
    while cov.owner and isinstance(cov.owner.op, DimShuffle):
        cov = cov.owner.inputs[0]
    is_inverse = cov.owner and cov.owner.op == pt.linalg.inv
    return cov.owner.inputs[0] if is_inverse else None


def zero_sum_prior(reading: Reading, v: Var) -> ClosedForms:
    """Return the information of u, which is Normal with the same scale."""
    if reading.distribution(v) is not v.rv:  # `pymc.dims` has another transform
        return None
    return [ClosedForm(fisher.normal, [-v.u, parameters(v.rv)[0]], v.u)]


def zero_sum_standardised(rv: Variable, x: Variable) -> ClosedForms:
    return [squares(1.0, x / parameters(rv)[0], x)]


def dirichlet_fisher(rv: Variable, value: Variable) -> ClosedForms:
    (a,) = parameters(rv)
    return [ClosedForm(fisher.dirichlet, [a, a.sum(axis=-1, keepdims=True)], value)]


def dirichlet_prior(reading: Reading, v: Var) -> ClosedForms:
    """Return a Dirichlet's information in its own centred logarithms and its concentrations."""
    if reading.distribution(v) is not v.rv:  # `pymc.dims` has another transform
        return None

    def formula(centred: np.ndarray, a: np.ndarray, total: np.ndarray) -> fisher.Matrix:
        (own, _), (_, shared) = fisher.dirichlet(a, total)
        return [[a * total / (total + 1), -1.0, 0], [-1.0, own, 0], [0, 0, shared]]

    logs = pt.concatenate([v.u, -v.u.sum(axis=-1, keepdims=True)], axis=-1)
    (a,) = parameters(v.rv)
    total = a.sum(axis=-1, keepdims=True)
    centred = logs - (held(a / total) * logs).sum(axis=-1, keepdims=True)
    return [ClosedForm(formula, [centred, a, total], logs)]


def lkj_standardised(of_part: InformationRule, rv: Variable, x: Variable) -> ClosedForms:
    """Return the information in the partial correlations, and by `of_part` that in the sds.

    The density is not log-concave. But the sds and the partial correlations are independent, and
    each of the latter is a symmetric Beta (Lewandowski, Kurowicka and Joe 2009).
    """
    _, n, eta, sds = rv.owner.inputs
    k = int(evaluate([n])[0])
    root = pt.zeros((k, k))[np.tril_indices(k)].inc(x)
    tails = root**2 @ np.tril(np.ones((k, k)))
    i, j = np.tril_indices(k, -1)
    logits = 2 * pt.arcsinh(root[i, j] / pt.sqrt(tails[i, j + 1]))
    shape = held(eta + (k - 2 - j) / 2)
    partial = ClosedForm(lambda _, b: [[b**2 / (2 * b + 1), 0], [0, 0]], [logits, shape], logits)
    return joined([[partial], of_part(sds, pt.sqrt(tails[:, 0]))])
