"""Marginal likelihoods, their maxima and their scores."""

from functools import cache

import numpy as np

import pymc_ig as ig
from tests.breadth.checks.common import (
    RAW,
    check,
    element_names,
    flat,
    marginalised,
    parameter_names,
    same_bound,
    same_matrix,
    simulated,
)
from tests.breadth.integrals import Chain, Product
from tests.breadth.models import MODELS
from tests.breadth.numerics import (
    inverse_form,
    repeated,
    second_moments,
)
from tests.breadth.trial import Flagged, Unchecked, require, require_close


def reliable(integral):
    if not integral.size > 100:
        raise Unchecked(f"the reference has only {integral.size:.0f} effective draws")
    return integral


@cache
def _at_truth(reference):
    return reliable(reference.integral(reference.truth))


@cache
def _derivatives_at_truth(reference):
    return _at_truth(reference).derivatives(reference.parameters)


@check("Marginal")
def latent_marginals(t):
    """Against enumeration, or importance sampling."""
    found = t.call(
        ig.latent_marginals, t.model, t.case.parameters, random_seed=0, **marginalised(t)
    )
    integral = _at_truth(t.reference)
    value, error = integral.log_value()
    allowed = 5 * np.hypot(error, found["log_likelihood_mcse"].item()) + 0.06 * (not found.exact)
    require_close("log likelihood", found["log_likelihood"].item(), value, allowed + 1e-5)
    x, labels = t.reference.natural(integral.w, t.latents), element_names(found["mean"], t.latents)
    mean, error = integral.mean(x)
    variance, variance_error = integral.mean((x - mean) ** 2)
    share = 1e-5 if found.exact else 0.1
    allowed = 5 * error + share * variance**0.5 + 1e-9
    require_close("mean", flat(found["mean"], t.latents), mean, allowed, labels)
    allowed = 6 * variance_error + 2 * share * variance + 1e-9
    require_close("variance", flat(found["sd"], t.latents) ** 2, variance, allowed, labels)
    return found.method


@check("Marginal")
def observed_marginal(t):
    """Against Louis' identity on those weighted draws."""
    found = t.call(ig.observed_information, t.model, t.case.parameters, **marginalised(t), **RAW)
    r = t.reference
    listed = [name for name, v in zip(r.free, r.values, strict=True) if v.name in found.blocks]
    kept = np.isin(r.owner[r.parameters], listed)  # imputed outcomes have no rows
    require(all("_unobserved" in x for x in r.owner[r.parameters][~kept]), "rows are missing")
    matrix, error = (x[np.ix_(kept, kept)] for x in _derivatives_at_truth(r)[2:])
    same_matrix(found, matrix, error, 0.03)


@check("Marginal")
def fisher_marginal(t):
    """Against products of two importance-sampled scores, on simulated data."""
    found = t.call(ig.fisher_information, t.model, t.case.parameters, **marginalised(t), **RAW)
    names = parameter_names(t)
    bound, r = t.call(found.crb, names), t.reference
    same_bound(t, found, bound.variance, names, r.parameters)
    w, y = simulated(r, tuple(t.latents))
    pairs = repeated(lambda i: r.integral(w[i], y[i], 256, i).two_scores(r.parameters), 500, 3, 80)
    same_matrix(found, *second_moments(*np.swapaxes(pairs, 0, 1)), 0.05)
    return f"{len(pairs)} data sets"


def log_likelihood(r, w, y=None):
    """Return the likelihood at `w`, as an integral with `log_value` and `derivatives`."""
    if r.case.latents and (integral := r.integral(w, y, 4096)).size > 100:
        return integral
    logp = r.logp([*r.case.latents, *r.likelihood], y)
    if r.penalties and r.case.latents:
        return reliable(integral)
    if Product.applies(logp, w, r.latent, 0.1):  # with no latents, it is the density itself
        return Product(logp, w, r.latent, np.linspace(-8, 8, 1601), 0.01)
    return reliable(Chain(logp, w, r.latent))


def stationary(r, score, error, matrix, moving):
    allowed = 5 * error + 0.05 * np.sqrt(abs(np.diag(matrix))) + 0.01
    require_close("score at the optimum", score, 0 * score, allowed, r.owner[moving])


def _estimate(t, method):
    found = t.call(method, t.model, t.latents or None, **t.roles)
    table = t.call(found.summary)
    t.call(repr, found)
    if not found.converged:
        require(t.name not in MODELS, f"not converged after {found.iterations}: {found.notes}")
        raise Flagged(" ".join(found.notes))
    r = t.reference
    w = r.unconstrain(found.point)
    likelihood = log_likelihood(r, w)
    value, error = likelihood.log_value()
    allowed = 5 * np.hypot(error, found.log_likelihood_mcse) + (0.06 if t.latents else 1e-5)
    require_close("log likelihood", found.log_likelihood, value, allowed)
    true = _at_truth(r).log_value()[0] if t.latents else r.logp(r.likelihood)(r.truth)
    require(value + allowed > true, f"the log likelihood is {value}, and {true} at the truth")
    if found.boundary or found.infinite:
        return f"on an edge: {found.boundary + found.infinite}"
    score, score_error, matrix, matrix_error = likelihood.derivatives(r.parameters)
    if t.name != "change_point":  # its optimum may be on a corner
        stationary(r, score, score_error, matrix, r.parameters)
    if np.isfinite(table["se"]).all() and "Fisher" not in found.information.title:
        names = list(found.se)
        rows = r.gradients(w, names, r.parameters)
        solved = rows @ np.linalg.pinv(matrix, 1e-12)
        variance = np.sum(solved * rows, 1)
        error = np.sqrt(2 * np.sum(solved**2 @ (matrix_error + 0 * matrix) ** 2 * solved**2, 1))
        found_variance = flat(found.se, names) ** 2
        error = np.hypot(error, 2 * (table["se"] * table.get("se_mcse", 0)).fillna(0).to_numpy())
        share = 0.1 if t.latents else 0.02
        allowed = np.where(error <= variance / 2, 5 * error + share * variance, np.inf)
        require_close("se²", found_variance, variance, allowed, table.index)
    return f"{found.iterations} iterations"


@check("Estimate")
def find_mle(t):
    """The reference has that value there, no slope, and the curvature of the standard errors."""
    return _estimate(t, ig.find_mle)


@check("Estimate")
def em(t):
    """The same for em."""
    marginalised(t)
    return _estimate(t, ig.em)


@check("Kernel")
def fisher_kernel(t):
    """The units' scores add up to the reference's, and the kernel is their form in F⁻¹."""
    options = {"marginalize": t.latents or None, "space": "unconstrained", **t.roles}
    kernel = t.call(ig.FisherKernel, t.model, t.case.parameters, **options)
    scores, features = t.call(kernel.scores), t.call(kernel.transform, None)
    r = t.reference
    score, error, matrix, _ = (
        _derivatives_at_truth(r)
        if t.latents
        else log_likelihood(r, r.truth).derivatives(r.parameters)
    )
    allowed = 5 * error + (0.1 if t.latents else 1e-4) * np.sqrt(abs(np.diag(matrix))) + 1e-6
    blocks, columns = kernel.information.blocks, np.arange(len(score))
    order = np.concatenate([columns[blocks[v.name]] for v in r.values if v.name in blocks])
    scored = [name for name, v in zip(r.free, r.values, strict=True) if v.name in blocks]
    kept = np.isin(r.owner[r.parameters], scored)  # imputed values get no score
    require_close("score", scores.sum(0)[order], score[kept], allowed[kept])
    expected = inverse_form(kernel.information.matrix.toarray() / len(scores), scores)
    kept = np.isfinite(expected)
    require_close(
        "kernel", (features**2).sum(1)[kept], expected[kept], 1e-3 * expected[kept] + 1e-9
    )
    return f"{len(scores)} units"
