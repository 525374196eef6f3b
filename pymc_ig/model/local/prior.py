"""The priors' information P at a point, against which the data's share is measured.

Each variable contributes its own information along its standardised value z, such as
(x − μ)/σ. That is 1/σ² for a Normal with fixed parents, and it makes a centred hierarchy give the
same answer as its non-centred twin.
"""

from collections.abc import Collection, Sequence

import numpy as np
from pytensor.graph.basic import Variable
from scipy import sparse

from pymc_ig.core.layout import blocks
from pymc_ig.engine.analysis.dependence import dependence
from pymc_ig.engine.batches import Values
from pymc_ig.engine.derivatives.hessian import Hessian
from pymc_ig.engine.derivatives.reverse import NoGradientError
from pymc_ig.engine.rewrite import rebuild
from pymc_ig.model.charts import chart
from pymc_ig.model.checks.regularity import require_symmetric_precision
from pymc_ig.model.distributions.registry import rules, standardised_forms
from pymc_ig.model.local.numerical import ScalarFactor
from pymc_ig.model.local.term import LocalInformation, LocalTerm
from pymc_ig.model.reading import Reading, Var, stabilise
from pymc_ig.model.structure.dag import sources
from pymc_ig.numerics.linalg.gram import Gram


def prior_information(
    reading: Reading, point: Values, potentials: Sequence[str], without: Collection[str] = ()
) -> tuple[sparse.csr_array, list[str], list[str]]:
    """Return P in the unconstrained coordinates, and the variables for which it falls short.

    Those are the parents whose role is left out, and the variables whose own prior is. The
    variables in `without` add nothing.
    """
    coordinates = chart(reading, "unconstrained")
    located, where = coordinates.locate(point), blocks(coordinates.layouts).values()
    local: list[LocalTerm] = []
    own, ignored_parents, ignored_priors = [], [], []
    for v, block in zip(reading.parameters, where, strict=True):
        rv, size = reading.distribution(v), block.stop - block.start
        own.append(sparse.csr_array((size, size)))
        if v.name in without:
            continue
        require_symmetric_precision(reading, v)
        forms = standardised_forms(rv, v.rv if rv is v.rv else v.x) or []
        local += [LocalTerm(reading, form, "the priors", point) for form in forms]
        standardised = reading.on_values([form.params[0] for form in forms], v.name)
        if not forms and not rules(rv).is_flat:
            try:
                own[-1] = own_information(reading, v, located, [v.u])[0]
            except NoGradientError:
                ignored_priors.append(v.name)
        seen = [v, *sources(reading, standardised)]
        ignored_parents += [
            p.name for p in sources(reading, [reading.factors[v.name].logp]) if p not in seen
        ]
    total = Gram([], sparse.csr_array((sum(v.layout.size for v in reading.parameters),) * 2))
    if local:
        total += LocalInformation(local, point).at(point)
    if potentials:
        terms = stabilise([reading.factors[name].logp for name in potentials])
        total += Hessian(terms, [v.x for v in reading.parameters], point).negated(point)
    matrix = total.carried(coordinates.jacobian(point)).matrix
    return matrix + sparse.block_diag(own, format="csr"), ignored_parents, ignored_priors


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
            expected = factor(values, handwritten=True)
            if expected:
                return expected.matrix, True
    return Hessian(terms, wrt, point).negated(point).matrix, False
