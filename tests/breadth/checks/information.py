"""The information matrices, and what is read from them."""

import numpy as np
import pymc as pm

import pymc_ig as ig
from tests.breadth import cases
from tests.breadth.checks.common import (
    RAW,
    as_users_have_it,
    check,
    flat,
    parameter_names,
    same_bound,
    same_matrix,
    simulated,
)
from tests.breadth.models import MODELS
from tests.breadth.numerics import (
    curvature,
    second_moments,
)
from tests.breadth.trial import NotApplicable, require, require_close
from tests.peers import PYTHON


@check("Fisher")
def fisher_information(t):
    """Against the covariance of PyMC's score on PyMC's simulations."""
    found = t.call(ig.fisher_information, t.model, t.at, **t.roles, **RAW)
    r = t.reference
    scores = r.scores(r.likelihood, *simulated(r), r.continuous)
    same_matrix(found, *second_moments(scores, scores), 0.01)


@check("Fisher")
def crb(t):
    """On the user's scale and with Deterministics, against a dense inverse."""
    r = t.reference
    found = t.call(ig.fisher_information, t.model, t.at, random_seed=0, **t.roles)
    bound, seen = t.call(found.crb, r.quantities), t.call(found.identifiability)
    t.call(lambda: [(repr(x), x._repr_html_()) for x in (found, bound, seen)])
    raw = ig.fisher_information(t.model, t.at, **t.roles, **RAW)
    same_bound(t, raw, bound.variance, r.quantities, r.continuous)
    infinite = found.crb().summary().query("variance == inf").index
    require(set(infinite) == set(seen.unidentified), f"{seen.unidentified} are not {infinite}")


@check("Observed")
def observed_information(t):
    """Against second differences of PyMC's log likelihood."""
    found = t.call(ig.observed_information, t.model, t.at, **t.roles, **RAW)
    r = t.reference
    expected = curvature(r.logp(r.likelihood), r.truth, r.continuous)
    same_matrix(found, expected, 1e-4, 1e-3)


@check("Jeffreys")
def jeffreys_prior(t):
    """With one variable's prior made flat, it is half the log determinant of its Fisher block."""
    model = cases.build(t.name).pymc
    model.rvs_to_initial_values = dict.fromkeys(model.free_RVs)  # or PyMC cannot copy it
    plain = [name for name in parameter_names(t) if not model.rvs_to_transforms[model[name]]]
    if not plain or t.model is not t.case.pymc or hasattr(model[plain[0]].type, "dims"):
        raise NotApplicable
    name = plain[0]
    with model:
        flat = pm.Flat(f"{name}_flat", shape=np.shape(t.at[name]))
    model = pm.do(model, {name: flat})
    at = t.at | {flat.name: t.at[name]}
    model.rvs_to_initial_values = {rv: at[rv.name] for rv in model.free_RVs}
    term = t.call(ig.jeffreys_prior, flat.name, model, **t.roles)
    values = {rv: np.asarray(at[rv.name], rv.dtype) for rv in model.free_RVs}
    found = term.eval(values, mode=PYTHON, on_unused_input="ignore")
    fisher = ig.fisher_information(t.model, t.at, random_seed=0, **t.roles)
    block = fisher.blocks[name]
    expected = np.linalg.slogdet(fisher.matrix.toarray()[block, block])[1] / 2
    require_close("log prior", found, expected, 0.1 if fisher.mcse.nnz else 1e-3)


@check("Hierarchy")
def hierarchy(t):
    """Its parts add up, the data determine no more than F's rank, and an sd is near NUTS's."""
    found = t.call(ig.hierarchy, t.model, as_users_have_it(t), **t.roles)
    t.call(lambda: (repr(found), found._repr_html_()))
    leverage, effective = flat(found.leverage, list(found.leverage)), found.effective_parameters
    absent = [rv.name for rv in t.case.pymc.observed_RVs if rv.name not in found.leverage]
    require(all(name in str(found.notes) for name in absent), f"no leverage or note for {absent}")
    if not absent and not t.case.potentials:
        require_close("sum of leverages", np.nansum(leverage), effective, 1e-5 * effective)
    require(0 <= effective <= len(t.reference.continuous) + 1e-6, f"{effective} parameters")
    shares = np.r_[found.groups["data_share"], found.parameters["data_share"]]
    require(not np.any(abs(shares - 0.5) > 0.5 + 1e-6), f"shares outside 0 to 1: {shares}")
    r = t.reference
    label = found.parameters.index[0]
    sources = t.call(found.contributions, label)
    require_close("sum of shares", sources.factors["share"].sum(), 1.0, 1e-5)
    first = r.natural(r.unconstrain_draws(t.nuts.posterior), [found.parameters["variable"].iloc[0]])
    ratio = sources.variance**0.5 / first[:, 0].std()
    require(t.name not in MODELS or 1 / 3 < ratio < 3, f"sd of {label} is {ratio:.2f} of NUTS's")
    return f"sd of {label} is {ratio:.2f} of NUTS's"
