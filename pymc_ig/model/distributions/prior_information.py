"""A free variable's local information, E[t tᵀ | parents], in closed form.

t is the gradient of its log density in `u`, both its own and its parents'. In a location family,
moving the value is moving the location the other way; in a scale family the same holds for their
logarithms. So the Fisher matrix serves, with a difference for one of its parameters.
"""

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pymc_ig.model.checks.regularity import require_symmetric_precision
from pymc_ig.model.distributions.closed_form import (
    Cells,
    ClosedForm,
    ClosedForms,
    joined,
    parameters,
    squares,
)
from pymc_ig.model.distributions.continuous import LOGISTIC_INFORMATION
from pymc_ig.model.distributions.multivariate import shifted_normal_fisher
from pymc_ig.model.distributions.registry import is_multivariate_normal, rules, split
from pymc_ig.model.distributions.transforms import has_custom_transform, is_only_ascending
from pymc_ig.model.reading import Reading, Var
from pymc_ig.numerics.formulas import fisher


def prior_forms(reading: Reading, v: Var) -> ClosedForms:
    """Return the information in the factor of `v`, or None if it has no closed form."""
    require_symmetric_precision(reading, v)
    if has_custom_transform(v):
        return None
    rv = reading.distribution(v)
    known = rules(rv)
    if known.prior_information:
        lacks_its_transform = v.transform is None and v.support is not None
        return None if lacks_its_transform else known.prior_information(reading, v)
    if v.transform is None:
        return joined([_untransformed(*part) for part in split(rv, v.u)])
    if known.of_log:
        return _location_family(rv, v.u)
    return _scale_family(rv, v.u) if known.location is None else None


def approximate_prior_forms(reading: Reading, v: Var) -> ClosedForms:
    """Return closed forms near the information of a prior that has none.

    Only the metric of the weighted bound uses them, and any metric gives a valid bound.
    """
    rv = reading.distribution(v)
    known = rules(rv)
    if has_custom_transform(v):
        # An ordered variable is taken as unordered, with a floor for its log gaps.
        forms = _location_family(rv, v.x) if is_only_ascending(v) and not known.of_log else None
        return forms and [*forms, squares(LOGISTIC_INFORMATION, v.u[..., 1:], v.u[..., 1:])]
    if known.approximate_location is None:
        return None
    location, scale, *_ = parameters(rv)[known.approximate_location :]
    if rv.owner.op.ndim_supp:
        return shifted_normal_fisher(location, scale, v.x)
    edges = [] if v.u is v.x else [squares(LOGISTIC_INFORMATION, v.u, v.u)]
    return [ClosedForm(fisher.normal, [location - v.x, scale], v.x), *edges]


def _untransformed(rv: Variable, u: Variable) -> ClosedForms:
    if is_multivariate_normal(rv):
        mean, cov = parameters(rv)
        return shifted_normal_fisher(mean, cov, u)
    return None if rules(rv).of_log else _location_family(rv, u)


def _location_family(rv: Variable, u: Variable) -> ClosedForms:
    known = rules(rv)
    if known.formula is None or known.location is None:
        return None
    params = parameters(rv)
    params[known.location] -= u
    return [ClosedForm(known.formula, params, u)]


def _scale_family(rv: Variable, u: Variable) -> ClosedForms:
    formula, scale = rules(rv).formula, rules(rv).scale
    if formula is None or scale is None:
        return None

    def at_unit_scale(*values: np.ndarray) -> Cells:
        return formula(*values[:scale], 1.0, *values[scale + 1 :])

    params = parameters(rv)
    params[scale] = pt.log(pt.cast(params[scale], "float64")) - u
    return [ClosedForm(at_unit_scale, params, u)]
