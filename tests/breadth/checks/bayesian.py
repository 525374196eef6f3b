"""The Bayesian and hybrid matrices and bounds."""

from functools import cache

import numpy as np

import pymc_ig as ig
from tests.breadth.checks.common import (
    QUIET,
    RAW,
    check,
    dense,
    element_names,
    entry_scale,
    flat,
    marginalised,
    simulated,
)
from tests.breadth.integrals import Integral
from tests.breadth.numerics import (
    mean_and_error,
    repeated,
    second_moments,
    slopes,
)
from tests.breadth.trial import Flagged, NotApplicable, Unchecked, require, require_close


def _simulated_scores(t, random):
    """Return the mean square of PyMC's score and its error, if that is finite at its own draws."""
    r = t.reference
    w, y = simulated(r, tuple(random))
    scores = r.scores([*random, *r.likelihood], w, y, r.continuous)
    finite = np.isfinite(scores).all(1)
    if finite.mean() < 0.99 or t.name == "hurdle_gamma":  # its draws underflow into the hurdle's 0
        return None
    if any(r.model[name].owner.op.name == "icar" for name in random):
        # PyMC omits its normaliser, whose slope in a fixed scale is minus the mean score.
        scores = scores - scores[finite].mean(0)
    return second_moments(scores[finite], scores[finite])


def _averaged_forms(r, random):
    """Return the priors' squared scores plus a textbook Fisher matrix, for each prior draw."""
    w = r.simulate(random, 20_000, 2, data=False)[0]
    scores = slopes(r.logp(random), w, r.continuous)
    parts = np.array_split(w, 20)
    return scores[:, None] * scores[..., None] + np.concatenate([*map(r.local_information, parts)])


def _tail_index(x):
    """Return Hill's estimate for each column. From 1 up, there is no mean."""
    top = np.log(np.sort(np.nan_to_num(x, nan=np.inf, posinf=np.inf), axis=0)[-51:])
    return np.nan_to_num((top[1:] - top[0]).mean(0), nan=np.inf)


def _same_mean_square(t, found, random):
    """Compare the entries that simulation can reach: those whose tails are light."""
    r = t.reference
    matrix, mcse = dense(found)
    require(not np.isnan(matrix).any(), "the matrix has NaN")
    moments, infinite = _simulated_scores(t, random), np.isinf(np.diag(matrix))
    usable = moments and np.any(~infinite & (np.diag(moments[1]) <= 0.1 * np.diag(moments[0])))
    if r.local_information and (infinite.any() or not usable):
        draws = _averaged_forms(r, random)
        tails = _tail_index(np.diagonal(draws, axis1=1, axis2=2))
        wrong = np.array(found.labels)[infinite & (tails < 0.4)]
        require(not len(wrong), f"{wrong} are infinite, and their draws have light tails")
        if infinite.all():
            return f"every row is infinite, with tail indices from {tails.min():.2f}"
        moments = mean_and_error(draws)
    if not moments:
        raise Unchecked("PyMC's density is not finite at its own draws")
    expected, error = moments
    light = np.diag(error) <= 0.1 * np.diag(expected)
    lost = [
        x for x, bad in zip(found.labels, light & np.isinf(np.diag(matrix)), strict=True) if bad
    ]
    light &= np.isfinite(np.diag(matrix))
    if not light.any():
        if "probably too small" in str(found.notes):
            raise Flagged(found.notes[-1])
        raise Unchecked("every score has a heavy tail")
    block, allowed = np.ix_(light, light), 5 * np.hypot(error, mcse) + 0.05 * entry_scale(expected)
    labels = np.array(found.labels)[light]
    require_close("matrix", matrix[block], expected[block], allowed[block] + 1e-7, labels)
    return f"{light.sum()} of {len(light)} rows" + bool(lost) * f"; infinite: {lost[:4]}"


@check("Bayesian")
def bayesian_information(t):
    """Against the mean square of PyMC's score over its prior predictive draws."""
    found = t.call(ig.bayesian_information, t.model, **t.roles, **RAW)
    require(not t.call(found.crb).summary()["variance"].isna().any(), "the bound has NaN")
    return _same_mean_square(t, found, t.reference.free)


@check("Hybrid")
def hybrid_information(t):
    """The same, with the latents random, or else one variable."""
    random = t.latents or [t.case.pymc.free_RVs[-1 if t.model is t.case.pymc else 0].name]
    at = {name: x for name, x in t.at.items() if name not in random}
    if not at:
        raise NotApplicable
    found = t.call(ig.hybrid_information, t.model, at, **t.roles, **RAW)
    require(not t.call(found.crb).summary()["variance"].isna().any(), "the bound has NaN")
    return _same_mean_square(t, found, random)


@cache
def _posterior_samples(r):
    """Return the truth and an importance sample of the posterior, for simulated data sets."""
    w, y = simulated(r, tuple(r.free))

    def one(i):
        try:
            return w[i], Integral(r.logp(y=y[i]), np.median(w, 0), r.continuous, draws=256, seed=i)
        except (np.linalg.LinAlgError, ValueError):
            return None

    return [] if r.discrete.any() else repeated(one, 200, 3)


def _below_risks(t, bound):
    r, names = t.reference, list(bound.variance)
    found, mcse = flat(bound.variance, names), flat(bound.mcse, names)
    labels = element_names(bound.variance, names)
    require(np.all(found >= 0), f"a bound is negative or NaN: {found.min()}")
    prior = r.natural(simulated(r, tuple(r.free))[0], names)
    squares = {"the prior variance": (prior - prior.mean(0)) ** 2}
    spread = squares["the prior variance"]
    light = spread.max(0) < 0.3 * spread.sum(0)  # simulation cannot reach the others' risks
    if len(samples := _posterior_samples(r)) >= 30:
        errors = [s.mean(r.natural(s.w, names))[0] - r.natural(w, names) for w, s in samples]
        squares["a simulated risk"] = np.square(errors)
    for what, values in squares.items():
        risk, error = mean_and_error(values)
        finite = np.isfinite(found) & light
        excess = np.where(finite, np.maximum(found, risk), risk)
        # A mean of few skewed squares is usually low, and then so is its error.
        allowed = 5 * np.hypot(error, np.where(finite, mcse, 0)) + 8 * risk / np.sqrt(len(values))
        require_close(f"bound above {what}", excess, risk, allowed + 1e-12, labels)
    low, middle, high = np.nanquantile(found / risk, [0, 0.5, 1])
    return f"bound ÷ {what} ({len(values)}): median {middle:.2f}, {low:.2f} to {high:.2f}"


@check("Bayesian")
def bayesian_crb(t):
    """It is below the prior variance, and below the simulated risk of a posterior mean."""
    return _below_risks(t, t.call(ig.bayesian_crb, t.model, **t.roles, **QUIET))


@check("Bayesian")
def bayesian_marginal(t):
    """The same with the latents integrated out."""
    return _below_risks(t, t.call(ig.bayesian_crb, t.model, **marginalised(t), **QUIET))
