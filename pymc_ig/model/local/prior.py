"""The priors' information P at a point, against which the data's share is measured.

Each variable contributes its own information along its standardised value z, such as
(x − μ)/σ. That is 1/σ² for a Normal with fixed parents, and it makes a centred hierarchy give the
same answer as its non-centred twin.
"""

from collections.abc import Collection, Sequence

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.multivariate import ZeroSumNormalRV, _LKJCholeskyCovRV
from pytensor.graph.basic import Variable
from scipy import sparse

from pymc_ig.core.layout import blocks
from pymc_ig.engine.analysis.dependence import dependence
from pymc_ig.engine.batches import Values
from pymc_ig.engine.derivatives.hessian import Hessian
from pymc_ig.engine.derivatives.reverse import NoGradientError
from pymc_ig.engine.program import evaluate
from pymc_ig.engine.rewrite import held, rebuild
from pymc_ig.model.charts import chart
from pymc_ig.model.distributions import families
from pymc_ig.model.distributions.families import Piece, squares
from pymc_ig.model.local.numerical import ScalarFactor
from pymc_ig.model.local.term import ClosedForm
from pymc_ig.model.reading import Reading, Var, stabilise
from pymc_ig.model.structure.dag import sources
from pymc_ig.numerics.linalg.gram import Gram


def _standardised(rv: Variable, x: Variable) -> Piece | None:
    """Return the information of one simple distribution along its standardised value."""
    op = rv.owner.op
    if isinstance(op, pm.MvNormal.rv_type):
        mean, cov = families.parameters(rv)
        return squares(1.0, families.whiten(pt.linalg.cholesky(cov), x - mean, 1), x)
    if isinstance(op, ZeroSumNormalRV):
        return squares(1.0, x / families.parameters(rv)[0], x)
    family = families.FAMILIES.get(type(op))
    if family is None or family.scale is None:
        return None
    params = families.parameters(rv)
    scale, along = params[family.scale], family.scale
    z = pt.log(x / scale)
    if family.location is not None:
        along = family.location
        z = ((pt.log(x) if family.of_log else x) - params[along]) / scale
    return Piece(lambda _, weight: [[weight, 0], [0, 0]], [
        z, held(family.form(*params)[along][along] * scale**2)
    ], x)  # fmt: skip


def _pieces(rv: Variable, x: Variable) -> list[Piece | None]:
    """Return a variable's information along standardised values; None for a part that has none."""
    if not isinstance(rv.owner.op, _LKJCholeskyCovRV):
        return [_standardised(*part) for part in families.split(rv.owner.op, rv, x)]
    # The density is not log-concave. But the sds and the partial correlations are independent,
    # and each of the latter is a symmetric Beta (Lewandowski, Kurowicka and Joe 2009).
    _, n, eta, sds = rv.owner.inputs
    k = int(evaluate([n])[0])
    root, (i, j) = pt.zeros((k, k))[np.tril_indices(k)].inc(x), np.tril_indices(k, -1)
    tails = root**2 @ np.tril(np.ones((k, k)))
    logits = 2 * pt.arcsinh(root[i, j] / pt.sqrt(tails[i, j + 1]))
    shape = held(eta + (k - 2 - j) / 2)
    partial = Piece(lambda _, b: [[b**2 / (2 * b + 1), 0], [0, 0]], [logits, shape], logits)
    return [partial, _standardised(sds, pt.sqrt(tails[:, 0]))]


def prior_information(
    reading: Reading, point: Values, potentials: Sequence[str], without: Collection[str] = ()
) -> tuple[sparse.csr_array, list[str], list[str]]:
    """Return P in the unconstrained coordinates, and the variables for which it falls short.

    Those are the parents whose role is left out, and the variables whose own prior is. The
    variables in `without` add nothing.
    """
    coordinates = chart(reading, "unconstrained")
    located, where = coordinates.locate(point), blocks(coordinates.layouts).values()
    pieces: list[Piece] = []
    own, blind, unknown = [], [], []
    for v, block in zip(reading.parameters, where, strict=True):
        rv, size = reading.distribution(v), block.stop - block.start
        value = v.rv if rv is v.rv else v.x
        own.append(sparse.csr_array((size, size)))
        if v.name in without:
            continue
        found = _pieces(rv, value)
        standardised = []
        if None not in found:
            pieces += filter(None, found)
            standardised = reading.on_values([p.params[0] for p in found if p], v.name)
        elif not isinstance(rv.owner.op, pm.Flat.rv_type | pm.HalfFlat.rv_type):
            try:
                own[-1] = own_information(reading, v, located, [v.u])[0]
            except NoGradientError:
                unknown.append(v.name)
        seen = [v, *sources(reading, standardised)]
        blind += [p.name for p in sources(reading, [reading.factors[v.name].logp]) if p not in seen]
    total = Gram([], sparse.csr_array((sum(v.layout.size for v in reading.parameters),) * 2))
    if pieces:
        total += ClosedForm(reading, pieces, "the priors", point)(point)
    if potentials:
        terms = stabilise([reading.factors[name].logp for name in potentials])
        total += Hessian(terms, [v.x for v in reading.parameters], point).negated(point)
    matrix = total.carried(coordinates.jacobian(point)).matrix
    return matrix + sparse.block_diag(own, format="csr"), blind, unknown


def own_information(
    reading: Reading, v: Var, point: Values, wrt: Sequence[Variable]
) -> tuple[sparse.csr_array, bool]:
    """Return E[t tᵀ] given the parents, t being the score of a variable's factor in some `u`.

    For a joint density, return its curvature instead. The flag is true for the expectation.
    """
    logp = reading.factors[v.name].logp
    if v.transform is not None:
        (logp,) = rebuild([logp], {v.x: reading.transformed(v, "backward", v.u)})
    terms = [logp, reading.transformed(v, "log_jac_det", v.u)]
    terms = stabilise(reading.unconstrained(terms) if len(wrt) > 1 else terms)
    if terms[0].ndim == v.u.ndim and terms[1].ndim in (0, v.u.ndim):
        (pattern,) = dependence([terms[0] + terms[1]], [v.u], point)
        if np.array_equal(pattern.matrix().indices, np.arange(np.size(point[v.u]))):
            shift = v.u.type()
            (shifted,) = rebuild([terms[0] + terms[1]], {v.u: v.u + shift})
            values = {**point, shift: np.zeros(np.shape(point[v.u]))}
            factor = ScalarFactor(shifted, v.u, [shift if u is v.u else u for u in wrt], values)
            if found := factor(values, handwritten=True):
                return found.matrix, True
    return Hessian(terms, wrt, point).negated(point).matrix, False
