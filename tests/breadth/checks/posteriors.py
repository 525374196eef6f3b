"""Calls that take or give draws of the posterior."""

import tempfile
from pathlib import Path

import arviz as az
import numpy as np
import pymc as pm
import xarray as xr
from scipy import stats
from scipy.special import logsumexp, softmax

import pymc_ig as ig
from tests.breadth import cases
from tests.breadth.checks.common import (
    QUIET,
    as_users_have_it,
    check,
    element_names,
    flat,
    standard_bound,
)
from tests.breadth.integrals import Integral, Product
from tests.breadth.numerics import (
    inverse_form,
    mean_and_error,
    slopes,
)
from tests.breadth.trial import Flagged, NotApplicable, Unchecked, require, require_close
from tests.peers import PYTHON


def _divergences(t):
    return int(t.nuts.sample_stats["diverging"].sum())


@check("Diagnose")
def diagnose(t):
    """NUTS raises no alarm, and the bound is that from the covariance of PyMC's scores."""
    idata = t.call(ig.diagnose, as_users_have_it(t), t.model, random_seed=0, **t.roles)
    table = t.call(ig.summary, idata, reasons=True)
    silent = table[table.isna().any(axis=1) & (table["reason"].fillna("") == "")]
    require(silent.empty, f"NaN with no reason:\n{silent.head(3)}")
    alarms = table[table["verdict"].isin(["too_narrow", "mismatch"])]
    if len(alarms) and _divergences(t):
        raise Flagged(f"an alarm on draws with {_divergences(t)} divergences")
    require(alarms.empty, f"an alarm on NUTS draws:\n{alarms.head(3).to_string()}")
    r, found = t.reference, idata["information"]
    names = [name for name in r.quantities if name in found["bound"]]
    w = r.unconstrain_draws(t.nuts.posterior)
    variance = r.natural(w, names).var(0)
    require_close("variance", flat(found["posterior_mse"], names), variance, 0.01 * variance)
    scores = slopes(r.logp(), w, r.continuous)
    if r.discrete.any() and (summed := _summed(r)):
        rowwise = np.vectorize(summed, signature="(n,d)->(n)")
        scores = slopes(rowwise, w[:: max(1, len(w) // 1000)][:1000], r.continuous)
        scores = scores[: len(scores) // 8 * 8]
    rows = np.mean([r.gradients(x, names, r.continuous).mean(0) for x in np.split(w, 8)], axis=0)
    expected = inverse_form(scores.T @ scores / len(scores), rows)
    error = mean_and_error(
        np.array([inverse_form(s.T @ s / len(s), rows) for s in np.split(scores, 8)])
    )[1]
    kept = flat(found["verdict"], names) != "unchecked"
    if not kept.any():
        raise Flagged(table["reason"].iloc[0])
    labels, allowed = np.array(element_names(found["bound"], names)), 5 * error + 0.15 * expected
    require_close(
        "bound", flat(found["bound"], names)[kept], expected[kept], allowed[kept], labels[kept]
    )
    return str(table["verdict"].value_counts().to_dict())


def _fit(t, **options):
    result = t.call(ig.fit, t.model, **options, **QUIET)
    r, fit = t.reference, result["fit"]
    found = r.natural(r.unconstrain_draws(result.posterior), r.free)
    require(np.isfinite(found).all(), "some draws are not finite")
    if t.name in cases.NO_NUTS:
        raise Unchecked("NUTS does not apply")
    w = r.natural(r.unconstrain_draws(t.nuts.posterior), r.free)
    owner = np.repeat(r.free, [np.size(t.at[name]) for name in r.free])
    discrete = np.isin(owner, r.owner[r.discrete])
    sd = np.maximum(w.std(0), 0.2 * discrete)
    shift = (found.mean(0) - w.mean(0)) / sd
    ratio = np.log(np.where(discrete, 1, found.std(0) / sd))
    remark = f"means within {abs(shift).max():.2f} sd, sds within ×{np.exp(abs(ratio).max()):.2f}"
    if fit.verdict != "ok":
        raise Flagged(f"{remark}. {fit.reason}")
    error = mean_and_error(np.array([x.mean(0) for x in np.split(w, 20)]))[1] / sd
    require_close("mean, in NUTS sds", shift, 0 * shift, 0.25 + 3 * error, owner)
    tails = np.sqrt(stats.kurtosis(w, fisher=False) / (4 * len(found)))  # the error of a log sd
    allowed = np.log(1.3) + 3 * np.hypot(error, np.nan_to_num(tails))
    require_close("log of sd ÷ NUTS sd", ratio, 0 * ratio, allowed, owner)
    return remark


@check("Fit")
def fit(t):
    """Against NUTS's means and sds, unless the fit calls itself poor."""
    return _fit(t)


@check("Fit")
def fit_m(t):
    """The same for the m-projection."""
    return _fit(t, projection="m")


@check("NUTS")
def nuts_start(t):
    """NUTS runs from it, and stays where the long run was."""
    if t.name in cases.NO_NUTS:
        raise NotApplicable
    start = t.call(ig.nuts_start, ig.fit(t.model, **QUIET), t.model)
    short = pm.sample(200, tune=100, chains=1, model=t.case.pymc, **start, **QUIET)
    r = t.reference
    found = r.unconstrain_draws(short.posterior) @ np.linalg.inv(r.centring)
    w = r.unconstrain_draws(t.nuts.posterior)
    require_close("mean", found.mean(0), w.mean(0), 1.5 * w.std(0) + r.discrete, r.owner)


def _summed(r):
    """Return the log density with any discrete variables summed out, or None if that is hard."""
    if not r.discrete.any():
        return r.logp()
    labels, w = np.flatnonzero(r.discrete), r.truth
    binary = all(r.model[name].owner.op.name == "bernoulli" for name in r.owner[labels])
    if binary and Product.applies(r.logp(), w, labels, 1):
        return Product(r.logp(), w, labels, np.arange(2)).at
    if not (states := Integral(r.logp(), w, labels, r.n_states, draws=1)).exact:
        return None

    def enumerated(points):
        points = np.where(r.discrete, states.w, points[:, None])
        return logsumexp(r.logp()(points), axis=1)

    return enumerated


def _log_evidence(r, logp, w):
    """Return it and its error, by importance sampling from a Student's t fitted to draws."""
    n, w = 2000 if r.discrete.any() else 20_000, w[:, r.continuous]
    proposal = stats.multivariate_t(w.mean(0), np.cov(w.T), df=8, seed=0)
    points = np.tile(r.truth, (n, 1))
    points[:, r.continuous] = draws = proposal.rvs(n).reshape(n, -1)
    weights = np.nan_to_num(logp(points) - proposal.logpdf(draws), nan=-np.inf)
    return logsumexp(weights) - np.log(len(weights)), np.sum(softmax(weights) ** 2) ** 0.5


@check("Compare")
def compare(t):
    """The evidence against importance sampling, and elpd against ArviZ on PyMC's likelihood."""
    idata = as_users_have_it(t).isel(draw=slice(None, None, 4), missing_dims="ignore")
    options = {"marginalize": t.latents or None, **t.roles, **QUIET}
    table = t.call(ig.compare, {"m": (t.model, idata)}, **options)
    row, r = table.loc["m"], t.reference
    main = ["elpd", "log_evidence", "laplace_evidence", "bic", "tic", "p_eff"]
    empty = {c: table.attrs["reasons"]["m"].get(c) for c in main if np.isnan(row[c])}
    require(all(empty.values()), f"NaN with no reason: {empty}")
    compared = []
    ordered = [
        v for v, x in r.model.rvs_to_transforms.items() if getattr(x, "name", "") == "ordered"
    ]
    icar = any(rv.owner.op.name == "icar" for rv in r.model.free_RVs)
    if "log_evidence" not in empty and not (r.penalties or icar) and (logp := _summed(r)):
        value, error = _log_evidence(r, logp, r.unconstrain_draws(t.nuts.posterior))
        if ordered:
            for x in pm.draw(ordered, 4000, random_seed=0, mode=PYTHON):  # sets are independent
                mass = np.all(np.diff(x) > 0, axis=-1).mean(axis=0)
                value -= np.log(mass).sum()
                error = np.sqrt(error**2 + np.sum((1 - mass) / mass) / 4000)
        if error < 0.15:
            allowed = 5 * np.hypot(error, row["log_evidence_mcse"]) + 0.05
            require_close("log evidence", row["log_evidence"], value, allowed)
            compared.append("evidence")
    plain = t.model is t.case.pymc and not r.discrete.any()
    if "elpd" not in empty and len(r.model.observed_RVs) == 1 and plain:
        options = {"progressbar": False, "compile_kwargs": {"mode": PYTHON}}
        pm.compute_log_likelihood(idata, model=r.model, **options)
        terms = idata.log_likelihood[r.likelihood[0]].to_numpy()
        if terms.ndim > 2:
            terms = terms.reshape(*terms.shape[:2], -1)
            fixed = np.ptp(terms, axis=(0, 1)) == 0  # as in an empty cell, on which ArviZ fails
            idata["log_likelihood"] = xr.Dataset(
                {"y": (("chain", "draw", "row"), terms[..., ~fixed])}
            )
            expected = az.loo(idata).elpd + terms[0, 0, fixed].sum()
            require_close("elpd", row["elpd"], expected, 0.2)
            compared.append("elpd")
    if not compared:
        raise (Flagged if empty else Unchecked)(str(empty))
    return f"{compared}; empty: {empty}"


@check("Compare")
def diff(t):
    """A model built twice has no changes, and both bounds are the one that `crb` checks."""
    twin = cases.build(t.name).model
    found = t.call(ig.diff, t.model, twin, t.at, **t.roles, **QUIET)
    t.call(repr, found)
    require(found.variables.empty and found.factors.empty, f"a copy differs:\n{found}")
    if found.bounds["a"].isna().any():
        require(all(found.bounds["reason"][found.bounds["a"].isna()]), "NaN with no reason")
        raise Flagged(found.bounds["reason"].iloc[0])
    expected = standard_bound(t, t.model, t.at).summary().loc[found.bounds.index]
    allowed = 1e-6 * np.nan_to_num(expected["variance"], posinf=0) + 7 * expected["mcse"]
    for side in "ab":
        require_close(side, found.bounds[side], expected["variance"], allowed, expected.index)


@check("Compare")
def report(t):
    """It is written, with no error and no bare NaN in its text."""
    with tempfile.TemporaryDirectory() as folder:
        pair, path = (t.model, as_users_have_it(t)), Path(folder) / "report.html"
        text = t.call(ig.report, pair, path, **t.roles, **QUIET).read_text()
    for word in ["Traceback", ">nan<", ">NaN<"]:
        require(word not in text, f"{word} in ...{text[: text.find(word)][-300:]}")
