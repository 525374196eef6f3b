"""Studies of estimators, sweeps and sample sizes."""

from functools import cache

import numpy as np

import pymc_ig as ig
from tests.breadth import cases
from tests.breadth.checks.common import (
    QUIET,
    RAW,
    check,
    flat,
    parameter_names,
    same_bound,
    standard_bound,
)
from tests.breadth.checks.latents import log_likelihood, reliable, stationary
from tests.breadth.integrals import Chain, Integral, mode
from tests.breadth.models import MODELS
from tests.breadth.numerics import (
    mean_and_error,
)
from tests.breadth.trial import Flagged, NotApplicable, require, require_close


def _study(t, estimators, at, replicates):
    """Run a study beside an estimator that keeps its data and is always 1 too high."""
    # A missing outcome is drawn anew in each replicate, whatever at= says.
    data, names = [], [name for name in parameter_names(t) if name != "y_unobserved"]

    def spy(given):
        data.append({name: np.array(x) for name, x in given.items()})
        return {name: t.at[name] + 1.0 for name in names}

    estimators = {"spy": spy} | {name: name for name in estimators}
    options = {"var_names": names, **t.roles, **QUIET}
    study = t.call(ig.mse_study, t.model, estimators, at, replicates, **options)
    t.call(ig.summary, study)
    mse = flat(study["mse"].sel(estimator="spy"), names)
    require_close("mse of a constant", mse, np.ones_like(mse), 1e-9)
    return study, np.array([t.reference.flat_data(x) for x in data[-replicates:]]), names


@check("Studies")
def mse_study(t):
    """Its data have PyMC's distribution, by their scores, and its bound is the dense inverse."""
    study, y, names = _study(t, [], t.at, 400)
    r = t.reference
    mean, error = mean_and_error(
        r.scores(r.likelihood, np.tile(r.truth, (400, 1)), y, r.continuous)
    )
    if np.isnan(flat(study["bound"], names)).any():
        require(t.warnings, "the bound is NaN, with no warning")
        raise Flagged(str(t.warnings[0].message))
    require_close("mean score", mean, 0 * mean, 5 * error + 1e-6, r.owner[r.continuous])
    raw = ig.fisher_information(t.model, t.at, **t.roles, **RAW)
    if not raw.mcse.nnz:
        same_bound(t, raw, study["bound"], names, r.continuous)


@check("Studies")
def study_mle(t):
    """The estimator "mle" returns optima of the reference's likelihood for the simulated data."""
    study, y, names = _study(t, ["mle"], t.case.parameters, 4)
    r, status = t.reference, study["replicates"].sel(estimator="mle")
    done = np.flatnonzero(status["status"] == "ok")
    reasons = set(status["reason"].to_numpy().tolist()) - {""}
    if not len(done):
        raise Flagged(f"no replicate succeeded: {reasons}")
    estimate = study["estimate"].sel(estimator="mle").isel(replicate=done[0])
    w = r.unconstrain({name: estimate[name].to_numpy() for name in names})
    if t.name != "change_point":
        stationary(r, *log_likelihood(r, w, y[done[0]]).derivatives(r.parameters)[:3], r.parameters)
    return f"{len(done)} of 4 succeeded {reasons or ''}"


@check("Studies")
def study_map(t):
    """The estimator "map" returns optima of PyMC's density on the user's scale."""
    if t.latents:  # a joint mode with latents seldom exists
        raise NotApplicable
    study, y, names = _study(t, ["map"], t.at, 10)
    r, status = t.reference, study["replicates"].sel(estimator="map")
    done = np.flatnonzero(status["status"] == "ok")
    if not len(done):
        raise Flagged(f"no replicate succeeded: {set(status['reason'].to_numpy().tolist())}")
    for i in done:
        estimate = study["estimate"].sel(estimator="map").isel(replicate=i)
        w, logp = (
            r.unconstrain({n: estimate[n].to_numpy() for n in names}),
            r.logp(None, y[i], False),
        )
        if imputed := np.flatnonzero(r.owner == "y_unobserved").tolist():  # not in the study
            w = mode(logp, w, imputed, 1e-6)[0]
        moves = np.kron(np.array([[1e-2], [-1e-2], [1e-3], [-1e-3]]), np.eye(len(w)))
        gain = np.nanmax(logp(w + moves)) - logp(w)
        require(gain < 0.01, f"replicate {i}: a small step from the mode gains {gain:.3g}")
    return f"{len(done)} of 10 succeeded"


@check("NUTS")
def study_posterior_mean(t):
    """The default estimator is the mean that the reference finds for the same data."""
    study, y, names = _study(t, ["posterior_mean"], t.at, 2)
    r, status = t.reference, study["replicates"].sel(estimator="posterior_mean")
    done = np.flatnonzero(status["status"] == "ok")
    if not len(done):
        raise Flagged(f"no replicate succeeded: {set(status['reason'].to_numpy().tolist())}")
    posterior = r.logp(y=y[done[0]]), r.truth, r.continuous
    if not (integral := Integral(*posterior)).size > 100:
        integral = reliable(Chain(*posterior))
    x = r.natural(integral.w, names)
    mean, error = integral.mean(x)
    sd = integral.mean((x - mean) ** 2)[0] ** 0.5
    estimate = study["estimate"].sel(estimator="posterior_mean").isel(replicate=done[0])
    require_close("mean", flat(estimate, names), mean, 5 * error + 0.4 * sd)


def _sized(t):
    """Return builders of the model and of its point, by size."""
    if t.name not in MODELS:
        raise NotApplicable
    build = cache(lambda n: cases.build(t.name, int(n)))
    return (lambda n: build(n).model), (lambda n: build(n).at)


@check("Studies")
def sweep(t):
    """Each point is the bound that `crb` checks, over sizes or else over one true value."""
    if t.name in MODELS:
        model, at = _sized(t)
        found = t.call(ig.sweep, model, {"n": [1, 2]}, at=at, **t.roles, **QUIET)
        points = [(model(n), at(n)) for n in (1, 2)]
    else:
        name = next((name for name in parameter_names(t) if not np.ndim(t.at[name])), None)
        if name is None:
            raise NotApplicable
        values = [float(t.at[name]), 1.01 * float(t.at[name])]
        rest = {key: x for key, x in t.at.items() if key != name}
        found = t.call(ig.sweep, t.model, {name: values}, at=rest, **t.roles, **QUIET)
        points = [(t.model, rest | {name: x}) for x in values]
    for i, point in enumerate(points):
        bound = standard_bound(t, *point)
        for name in found["bound"]:
            expected, row = bound.variance[name].to_numpy(), found["bound"][name][i].to_numpy()
            allowed = 1e-6 * np.nan_to_num(expected, posinf=0) + 7 * bound.mcse[name].to_numpy()
            require_close(name, row[tuple(map(slice, expected.shape))], expected, allowed)


@check("Studies")
def sample_size(t):
    """The size that it returns reaches the target, and the one before does not."""
    model, at = _sized(t)
    first, third = (standard_bound(t, model(n), at(n)).summary()["variance"] for n in (1, 3))
    falling = first.index[np.isfinite(first) & (third.reindex(first.index) < 0.7 * first)]
    fixed = [name for name in parameter_names(t) if np.shape(at(1)[name]) == np.shape(at(3)[name])]
    falling = [label for label in falling if label.split("[")[0] in fixed]
    if not falling:
        raise NotApplicable
    label, target = falling[0], 1.02 * third[falling[0]]
    options = {"variance": {label: target}, "at": at, "n_range": (1, 6), **t.roles, **QUIET}
    n = t.call(ig.sample_size, model, **options)["n"].item()
    if np.isnan(n) and t.warnings:
        raise Flagged(str(t.warnings[-1].message))
    before, after = (
        standard_bound(t, model(k), at(k)).summary()["variance"][label] for k in (n - 1, n)
    )
    require(after <= target < before, f"n = {n} has {after}, n − 1 {before}, target {target}")
