"""The registry of checks, and the comparisons that several of them make."""

from functools import cache

import numpy as np

import pymc_ig as ig
from tests.breadth.numerics import (
    inverse_form,
)
from tests.breadth.trial import NotApplicable, require_close

CHECKS = {}
GROUPS = {}
RAW = {"space": "unconstrained", "random_seed": 0}
QUIET = {"random_seed": 0, "progressbar": False}


def check(group):
    def register(function):
        CHECKS[function.__name__] = function
        GROUPS.setdefault(group, []).append(function.__name__)
        return function

    return register


def flat(dataset, names):
    return np.concatenate([[], *(dataset[name].to_numpy().ravel() for name in names)])


def element_names(dataset, names):
    return [f"{name} #{i}" for name in names for i in range(dataset[name].size)]


def entry_scale(matrix):
    size = np.sqrt(abs(np.diag(matrix)))
    return np.outer(size, size)


def dense(information):
    return information.matrix.toarray(), information.mcse.toarray()


def marginalised(t):
    if not t.latents:
        raise NotApplicable
    return {"marginalize": t.latents, **t.roles}


def parameter_names(t):
    return [name for name, x in t.case.parameters.items() if np.asarray(x).dtype.kind == "f"]


def same_matrix(information, expected, error, share):
    matrix, mcse = dense(information)
    allowed = 5 * np.hypot(error, mcse) + share * entry_scale(expected) + 1e-7
    require_close("matrix", matrix, expected, allowed, information.labels)


def same_bound(t, information, bound, names, moving):
    """Compare a bound with the dense inverse of a matrix in PyMC's coordinates."""
    rows = t.reference.gradients(t.reference.truth, names, moving)
    rows[abs(rows).max(axis=1) < 1e-10] = 0  # the differences of a constant are rounding
    expected = inverse_form(information.matrix.toarray(), rows)
    allowed = 1e-3 * np.nan_to_num(expected, posinf=0) + 1e-12
    if information.mcse.nnz:  # the bound then has a correction for the bias of the inverse
        allowed = 100 * allowed
    require_close("crb", flat(bound, names), expected, allowed, element_names(bound, names))


@cache
def simulated(reference, random=()):
    return reference.simulate(random, 4000)


def as_users_have_it(t):
    idata = t.nuts.copy()
    if t.model is not t.case.pymc:  # Bambi leaves the offsets out by default
        offsets = [name for name in idata.posterior if name.endswith("_offset")]
        idata["posterior"] = idata.posterior.to_dataset().drop_vars(offsets)
    return idata


def standard_bound(t, model, at):
    return ig.fisher_information(model, at, random_seed=0, **t.roles).crb()
