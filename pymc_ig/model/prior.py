"""The priors' information P at a point, against which the data's share is measured.

Each variable contributes its own information along its standardised value z, such as
(x − μ)/σ. That is 1/σ² for a Normal with fixed parents, and it makes a centred hierarchy give the
same answer as its non-centred twin.
"""

from collections.abc import Sequence

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.multivariate import ZeroSumNormalRV
from pytensor.gradient import disconnected_grad
from pytensor.graph.basic import Variable
from scipy import sparse

from pymc_ig.linalg.squares import Squares
from pymc_ig.model import families
from pymc_ig.model.charts import chart
from pymc_ig.model.engine.dependence import dependence
from pymc_ig.model.engine.differentiate import NoGradientError
from pymc_ig.model.engine.hessian import Hessian
from pymc_ig.model.engine.program import Values
from pymc_ig.model.engine.rewrite import rebuild
from pymc_ig.model.families import Piece, squares
from pymc_ig.model.layout import blocks
from pymc_ig.model.local import ClosedForm
from pymc_ig.model.reading import Reading, Var, stabilise
from pymc_ig.model.regularity import sources
from pymc_ig.model.scalar import ScalarFactor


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
        z, disconnected_grad(family.form(*params)[along][along] * scale**2)
    ], x)  # fmt: skip


def prior_information(
    reading: Reading, point: Values, potentials: Sequence[str]
) -> tuple[sparse.csr_array, list[str], list[str]]:
    """Return P in the unconstrained coordinates, and the variables for which it falls short.

    Those are the parents whose role is left out, and the variables whose own prior is.
    """
    coordinates = chart(reading, "unconstrained")
    located, where = coordinates.locate(point), blocks(coordinates.layouts).values()
    pieces: list[Piece] = []
    own, blind, unknown = [], [], []
    for v, block in zip(reading.parameters, where, strict=True):
        rv, size = reading.distribution(v), block.stop - block.start
        value = v.rv if rv is v.rv else v.x
        found = [_standardised(*part) for part in families.split(rv.owner.op, rv, value)]
        own.append(sparse.csr_array((size, size)))
        standardised = []
        if None not in found:
            pieces += filter(None, found)
            standardised = reading.on_values([p.params[0] for p in found if p], v.name)
        elif not isinstance(rv.owner.op, pm.Flat.rv_type | pm.HalfFlat.rv_type):
            try:
                own[-1] = _own_information(reading, v, located)
            except NoGradientError:
                unknown.append(v.name)
        seen = [v, *sources(reading, standardised)]
        blind += [p.name for p in sources(reading, [reading.factors[v.name].logp]) if p not in seen]
    total = Squares([], sparse.csr_array((sum(v.layout.size for v in reading.parameters),) * 2))
    if pieces:
        total += ClosedForm(reading, pieces, "the priors", point)(point)
    if potentials:
        terms = stabilise([reading.factors[name].logp for name in potentials])
        total += Hessian(terms, [v.x for v in reading.parameters], point).negated(point)
    matrix = total.carried(coordinates.jacobian(point)).matrix
    return matrix + sparse.block_diag(own, format="csr"), blind, unknown


def _own_information(reading: Reading, v: Var, point: Values) -> sparse.csr_array:
    """Return E[(∂ log p/∂u)²] given the parents, or for a joint density its curvature in u."""
    logp = reading.factors[v.name].logp
    if v.transform is not None:
        (logp,) = rebuild([logp], {v.x: reading.transformed(v, "backward", v.u)})
    terms = stabilise([logp, reading.transformed(v, "log_jac_det", v.u)])
    if terms[0].ndim == v.u.ndim and terms[1].ndim in (0, v.u.ndim):
        (pattern,) = dependence([terms[0] + terms[1]], [v.u], point)
        if np.array_equal(pattern.matrix().indices, np.arange(np.size(point[v.u]))):
            shift = v.u.type()
            (shifted,) = rebuild([terms[0] + terms[1]], {v.u: v.u + shift})
            values = {**point, shift: np.zeros(np.shape(point[v.u]))}
            if found := ScalarFactor(shifted, v.u, [shift], values)(values, handwritten=True):
                return found.matrix
    return Hessian(terms, [v.u], point).negated(point).matrix
