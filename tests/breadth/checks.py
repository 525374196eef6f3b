"""For each public call, a function that makes it on a `Trial` and checks the answer.

A check returns, perhaps with a remark, or raises one of the outcomes in `trial.py`. Simulated
references allow five standard errors, so they find errors of a tenth or a third, and not of 1%.
"""

import tempfile
from functools import cache
from itertools import combinations
from pathlib import Path

import arviz as az
import numpy as np
import pymc as pm
import xarray as xr
from scipy import stats
from scipy.special import logsumexp, softmax

import pymc_ig as ig
from tests.breadth import cases
from tests.breadth.models import MODELS
from tests.breadth.reference import (
    Integral,
    curvature,
    inverse_form,
    mean_and_error,
    repeated,
    second_moments,
    slopes,
)
from tests.breadth.trial import Flagged, NotApplicable, Unchecked, require, require_close
from tests.peers import PYTHON

CHECKS = {}
GROUPS = {}
RAW = {"space": "unconstrained", "random_seed": 0}
QUIET = {"random_seed": 0, "progressbar": False}
# PyMC's term for the observed variable is not its likelihood, or does not follow simulated data.
NO_LIKELIHOOD = {"missing_mvnormal"}
NO_SIMULATION = {*NO_LIKELIHOOD, "statespace"}


def check(group):
    def register(function):
        CHECKS[function.__name__] = function
        GROUPS.setdefault(group, []).append(function.__name__)
        return function

    return register


def _flat(dataset, names):
    return np.concatenate([[], *(dataset[name].to_numpy().ravel() for name in names)])


def _owners(dataset, names):
    return [f"{name} #{i}" for name in names for i in range(dataset[name].size)]


def _scale(matrix):
    size = np.sqrt(abs(np.diag(matrix)))
    return np.outer(size, size)


def _dense(information):
    return information.matrix.toarray(), information.mcse.toarray()


def _not_for(t, names):
    if t.name in names:
        raise Unchecked("PyMC's density is no reference for this model")


def _latents(t):
    if not t.latents:
        raise NotApplicable
    return {"marginalize": t.latents, **t.roles}


def _parameters(t):
    return [name for name, x in t.case.parameters.items() if np.asarray(x).dtype.kind == "f"]


def _same_matrix(information, expected, error, share):
    matrix, mcse = _dense(information)
    allowed = 5 * np.hypot(error, mcse) + share * _scale(expected) + 1e-7
    require_close("matrix", matrix, expected, allowed, information.labels)


def _same_bound(t, information, bound, names, moving):
    """Compare a bound with the dense inverse of a matrix in PyMC's coordinates."""
    rows = t.reference.gradients(t.reference.truth, names, moving)
    rows[abs(rows).max(axis=1) < 1e-10] = 0  # the differences of a constant are rounding
    expected = inverse_form(information.matrix.toarray(), rows)
    allowed = 1e-3 * np.nan_to_num(expected, posinf=0) + 1e-12
    if information.mcse.nnz:  # the bound then has a correction for the bias of the inverse
        allowed = 100 * allowed
    require_close("crb", _flat(bound, names), expected, allowed, _owners(bound, names))


@cache
def _simulated(reference, random=()):
    return reference.simulate(random, 4000)


# ---- information


@check("Fisher")
def fisher_information(t):
    """Against the covariance of PyMC's score on PyMC's simulations."""
    found = t.call(ig.fisher_information, t.model, t.at, **t.roles, **RAW)
    _not_for(t, NO_SIMULATION)
    r = t.reference
    scores = r.scores(r.likelihood, *_simulated(r), r.continuous)
    _same_matrix(found, *second_moments(scores, scores), 0.01)


@check("Fisher")
def crb(t):
    """On the user's scale and with Deterministics, against a dense inverse."""
    r = t.reference
    found = t.call(ig.fisher_information, t.model, t.at, random_seed=0, **t.roles)
    bound, seen = t.call(found.crb, r.quantities), t.call(found.identifiability)
    t.call(lambda: [(repr(x), x._repr_html_()) for x in (found, bound, seen)])
    raw = ig.fisher_information(t.model, t.at, **t.roles, **RAW)
    _same_bound(t, raw, bound.variance, r.quantities, r.continuous)
    infinite = found.crb().summary().query("variance == inf").index
    require(set(infinite) == set(seen.unidentified), f"{seen.unidentified} are not {infinite}")


@check("Observed")
def observed_information(t):
    """Against second differences of PyMC's log likelihood."""
    found = t.call(ig.observed_information, t.model, t.at, **t.roles, **RAW)
    _not_for(t, NO_LIKELIHOOD)
    r = t.reference
    expected = curvature(r.logp(r.likelihood), r.truth, r.continuous)
    _same_matrix(found, expected, 1e-4, 1e-3)


@check("Jeffreys")
def jeffreys_prior(t):
    """With one variable's prior made flat, it is half the log determinant of its Fisher block."""
    model = t.reference.model.copy()
    plain = [name for name in _parameters(t) if not model.rvs_to_transforms[model[name]]]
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
    found = t.call(ig.hierarchy, t.model, _as_users_have_it(t), **t.roles)
    t.call(lambda: (repr(found), found._repr_html_()))
    leverage, effective = _flat(found.leverage, list(found.leverage)), found.effective_parameters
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


# ---- graphs


def _interactions(r):
    """Return the pairs of coordinates in which the log density is not additive."""
    w, logp = r.truth, r.logp()
    moves = np.diag(np.where(r.discrete, np.where(w > 0, -1, 1), 0.05))
    single = logp(w + moves)
    mixed = logp(w + moves + moves[:, None]) - single - single[:, None] + logp(w)
    return np.argwhere(np.triu(np.isfinite(mixed) & (abs(mixed) > 1e-7), 1))


def _coordinate_labels(r, graph):
    """Name each coordinate's element, or its whole variable where a transform mixes elements."""
    labels = []
    for name in r.free:
        own = [label for label in graph.labels if label.startswith(f"{name}[")]
        size, transform = np.sum(r.owner == name), r.model.rvs_to_transforms[r.model[name]]
        plain = transform is None or transform.name in ("log", "logodds", "interval")
        labels += own if plain and len(own) == size else [name] * size
    return labels


@check("Graph")
def markov_blanket(t):
    """Elements that interact in PyMC's density are members, and `.logp` moves as it does."""
    graph, r = t.call(ig.factor_graph, t.model, elements=True), t.reference
    labels = _coordinate_labels(r, graph)
    blankets = {x: t.call(ig.markov_blanket, x, t.case.pymc) for x in set(labels)}
    for i, j in _interactions(r):
        for a, b in [(labels[i], labels[j]), (labels[j], labels[i])]:
            known = blankets[a].members | blankets[a].variables | {a}
            require(b in known, f"{b} interacts with {a}, and is not in its blanket")
    for i in np.unique(r.owner, return_index=True)[1]:
        w = np.array([r.truth, r.truth])
        w[1, i] += (-1 if w[1, i] else 1) if r.discrete[i] else 0.05
        expected = np.diff(r.logp(jacobian=False)(w))
        points = [r.point(x) for x in w]
        moved = [name for name in r.free if np.any(points[0][name] != points[1][name])]
        if len(moved) == 1 and np.isfinite(expected):
            found = np.diff([t.call(blankets[labels[i]].logp, point) for point in points])
            require_close(f"change of logp in {labels[i]}", found, expected, 1e-6)


@check("Graph")
def d_separated(t):
    """Against networkx on PyMC's own graph; and a saved graph answers as before."""
    import networkx as nx

    graph, statements = t.call(ig.factor_graph, t.model), t.call(ig.independences, t.model)
    with tempfile.TemporaryDirectory() as folder:
        for suffix in ["graphml", "dot", "mmd", "json"]:
            t.call(graph.save, path := Path(folder) / f"graph.{suffix}")
        loaded = t.call(ig.load_graph, path)
    require(loaded.independences() == statements, "the loaded graph has other independences")
    model = t.case.pymc
    dag = nx.DiGraph(pm.model_graph.ModelGraph(model).make_compute_graph()).reverse()
    dag.remove_nodes_from(v.name for v in model.data_vars)
    always = {v.name for v in model.potentials}
    imputed = any("_unobserved" in name for name in model.named_vars)
    for a, b, given in statements:
        require(t.call(ig.d_separated, a, b, given, t.model), f"d_separated denies {a} ⟂ {b}")
        # PyMC's graph joins the parts of imputed variables that share no element.
        agreed = imputed or nx.is_d_separator(dag, a, b, {*given, *always})
        require(agreed, f"networkx denies {a} ⟂ {b}")
    r = t.reference
    for a, b in {tuple(r.owner[pair]) for pair in _interactions(r)}:
        rest = [v.name for v in model.basic_RVs if v.name not in (a, b)]
        require(a == b or not ig.d_separated(a, b, rest, model), f"{a} and {b} interact")
    for a, b in combinations(r.free, 2):
        if not always and not dag.in_degree(a) and not dag.in_degree(b):
            require(ig.d_separated(a, b, model=model), f"the roots {a} and {b} are not separate")


@check("Graph")
def blanket_gibbs(t):
    """A sweep from posterior draws moves them, and leaves their means and density as they were."""
    idata = t.nuts
    step = t.call(ig.BlanketGibbs, model=t.case.pymc, rng=np.random.default_rng(0))
    r = t.reference
    before = np.random.default_rng(0).permutation(r.unconstrain_draws(idata.posterior))

    def sweep(i):
        w = before[i]
        variables = zip(r.free, r.values, r.shapes, strict=True)
        point = {
            v.name: w[r.owner == n].reshape(shape).astype(v.dtype) for n, v, shape in variables
        }
        point = t.call(step.step, point)[0]
        return np.concatenate([np.ravel(point[v.name]) for v in r.values])

    after = np.array(repeated(sweep, 100, 1))
    before = before[: len(after)]
    require(np.all((after != before).any(0) | r.discrete), "some coordinates never move")
    if len(after) < 20:
        raise Unchecked(f"only {len(after)} sweeps in the time")
    change, error = mean_and_error(np.c_[after - before, r.logp()(after) - r.logp()(before)])
    require_close("mean change", change, 0 * change, 5 * error + 1e-9, [*r.owner, "logp"])


# ---- posteriors


def _as_users_have_it(t):
    idata = t.nuts.copy()
    if t.model is not t.case.pymc:  # Bambi leaves the offsets out by default
        offsets = [name for name in idata.posterior if name.endswith("_offset")]
        idata["posterior"] = idata.posterior.to_dataset().drop_vars(offsets)
    return idata


def _divergences(t):
    return int(t.nuts.sample_stats["diverging"].sum())


@check("Diagnose")
def diagnose(t):
    """NUTS raises no alarm, and the bound is that from the covariance of PyMC's scores."""
    idata = t.call(ig.diagnose, _as_users_have_it(t), t.model, random_seed=0, **t.roles)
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
    require_close("variance", _flat(found["posterior_mse"], names), variance, 0.01 * variance)
    scores = slopes(r.logp(), w, r.continuous)
    rows = np.mean([r.gradients(x, names, r.continuous).mean(0) for x in np.split(w, 8)], axis=0)
    expected = inverse_form(scores.T @ scores / len(w), rows)
    error = mean_and_error(
        np.array([inverse_form(s.T @ s / len(s), rows) for s in np.split(scores, 8)])
    )[1]
    kept = _flat(found["verdict"], names) != "unchecked"
    if not kept.any():
        raise Flagged(table["reason"].iloc[0])
    labels, allowed = np.array(_owners(found["bound"], names)), 5 * error + 0.15 * expected
    require_close(
        "bound", _flat(found["bound"], names)[kept], expected[kept], allowed[kept], labels[kept]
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


def _log_evidence(r, w):
    """Return it and its error, by importance sampling from a Student's t fitted to draws."""
    proposal = stats.multivariate_t(w.mean(0), np.cov(w.T), df=8, seed=0)
    points = proposal.rvs(20_000).reshape(20_000, -1)
    weights = np.nan_to_num(r.logp()(points) - proposal.logpdf(points), nan=-np.inf)
    return logsumexp(weights) - np.log(len(weights)), np.sum(softmax(weights) ** 2) ** 0.5


@check("Compare")
def compare(t):
    """The evidence against importance sampling, and elpd against ArviZ on PyMC's likelihood."""
    idata = _as_users_have_it(t).isel(draw=slice(None, None, 4), missing_dims="ignore")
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
    if "log_evidence" not in empty and not (r.discrete.any() or r.penalties or icar):
        value, error = _log_evidence(r, r.unconstrain_draws(t.nuts.posterior))
        if ordered:
            for x in pm.draw(ordered, 4000, random_seed=0, mode=PYTHON):  # sets are independent
                mass = np.all(np.diff(x) > 0, axis=-1).mean(axis=0)
                value -= np.log(mass).sum()
                error = np.sqrt(error**2 + np.sum((1 - mass) / mass) / 4000)
        if error < 0.15:
            allowed = 5 * np.hypot(error, row["log_evidence_mcse"]) + 0.05
            require_close("log evidence", row["log_evidence"], value, allowed)
            compared.append("evidence")
    plain = t.model is t.case.pymc and t.name not in NO_LIKELIHOOD and not r.discrete.any()
    if "elpd" not in empty and len(r.model.observed_RVs) == 1 and plain:
        options = {"progressbar": False, "compile_kwargs": {"mode": PYTHON}}
        pm.compute_log_likelihood(idata, model=r.model, **options)
        if idata.log_likelihood[r.likelihood[0]].ndim > 2:
            require_close("elpd", row["elpd"], az.loo(idata).elpd, 0.2)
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
    expected = _bound(t, t.model, t.at).summary().loc[found.bounds.index]
    allowed = 1e-6 * np.nan_to_num(expected["variance"], posinf=0) + 7 * expected["mcse"]
    for side in "ab":
        require_close(side, found.bounds[side], expected["variance"], allowed, expected.index)


@check("Compare")
def report(t):
    """It is written, with no error and no bare NaN in its text."""
    with tempfile.TemporaryDirectory() as folder:
        pair, path = (t.model, _as_users_have_it(t)), Path(folder) / "report.html"
        text = t.call(ig.report, pair, path, **t.roles, **QUIET).read_text()
    for word in ["Traceback", ">nan<", ">NaN<"]:
        require(word not in text, f"{word} in ...{text[: text.find(word)][-300:]}")


# ---- latents and estimates


def _reliable(integral):
    if not integral.size > 100:
        raise Unchecked(f"importance sampling has only {integral.size:.0f} effective draws")
    return integral


@cache
def _at_truth(reference):
    return _reliable(reference.integral(reference.truth))


@cache
def _derivatives_at_truth(reference):
    return _at_truth(reference).derivatives(reference.parameters)


@check("Marginal")
def latent_marginals(t):
    """Against enumeration, or importance sampling."""
    found = t.call(ig.latent_marginals, t.model, t.case.parameters, random_seed=0, **_latents(t))
    integral = _at_truth(t.reference)
    value, error = integral.log_value()
    allowed = 5 * np.hypot(error, found["log_likelihood_mcse"].item()) + 0.06 * (not found.exact)
    require_close("log likelihood", found["log_likelihood"].item(), value, allowed + 1e-5)
    x, labels = t.reference.natural(integral.w, t.latents), _owners(found["mean"], t.latents)
    mean, error = integral.mean(x)
    variance, variance_error = integral.mean((x - mean) ** 2)
    share = 1e-5 if found.exact else 0.1
    allowed = 5 * error + share * variance**0.5 + 1e-9
    require_close("mean", _flat(found["mean"], t.latents), mean, allowed, labels)
    allowed = 6 * variance_error + 2 * share * variance + 1e-9
    require_close("variance", _flat(found["sd"], t.latents) ** 2, variance, allowed, labels)
    return found.method


@check("Marginal")
def observed_marginal(t):
    """Against Louis' identity on those weighted draws."""
    found = t.call(ig.observed_information, t.model, t.case.parameters, **_latents(t), **RAW)
    _same_matrix(found, *_derivatives_at_truth(t.reference)[2:], 0.03)


@check("Marginal")
def fisher_marginal(t):
    """Against products of two importance-sampled scores, on simulated data."""
    found = t.call(ig.fisher_information, t.model, t.case.parameters, **_latents(t), **RAW)
    names = _parameters(t)
    bound, r = t.call(found.crb, names), t.reference
    _same_bound(t, found, bound.variance, names, r.parameters)
    if r.penalties:
        raise Unchecked("PyMC's simulator ignores Potentials")
    w, y = _simulated(r, tuple(t.latents))
    pairs = repeated(lambda i: r.integral(w[i], y[i], 256, i).two_scores(r.parameters), 500, 3)
    if len(pairs) < 50:
        raise Unchecked(f"only {len(pairs)} data sets in the time")
    _same_matrix(found, *second_moments(*np.swapaxes(pairs, 0, 1)), 0.05)
    return f"{len(pairs)} data sets"


def _likelihood(r, w, y=None):
    """Return the log likelihood, its score and minus its Hessian, each followed by its error."""
    if r.case.latents:
        integral = _reliable(r.integral(w, y, 4096))
        return *integral.log_value(), *integral.derivatives(r.parameters)
    logp = r.logp(r.likelihood, y)
    return logp(w), 0, slopes(logp, w, r.parameters), 0, curvature(logp, w, r.parameters), 0


def _stationary(r, score, error, matrix, moving):
    allowed = 5 * error + 0.05 * np.sqrt(abs(np.diag(matrix))) + 0.01
    require_close("score at the optimum", score, 0 * score, allowed, r.owner[moving])


def _estimate(t, method):
    found = t.call(method, t.model, t.latents or None, **t.roles)
    table = t.call(found.summary)
    t.call(repr, found)
    if not found.converged:
        require(t.name not in MODELS, f"not converged after {found.iterations}: {found.notes}")
        raise Flagged(" ".join(found.notes))
    _not_for(t, NO_LIKELIHOOD)
    r = t.reference
    w = r.unconstrain(found.point)
    value, error, score, score_error, matrix, matrix_error = _likelihood(r, w)
    allowed = 5 * np.hypot(error, found.log_likelihood_mcse) + (0.06 if t.latents else 1e-5)
    require_close("log likelihood", found.log_likelihood, value, allowed)
    true = _at_truth(r).log_value()[0] if t.latents else r.logp(r.likelihood)(r.truth)
    require(value + allowed > true, f"the log likelihood is {value}, and {true} at the truth")
    if found.boundary or found.infinite:
        return f"on an edge: {found.boundary + found.infinite}"
    if t.name != "change_point":  # its optimum may be on a corner
        _stationary(r, score, score_error, matrix, r.parameters)
    if np.isfinite(table["se"]).all() and "Fisher" not in found.information.title:
        names = list(found.se)
        rows = r.gradients(w, names, r.parameters)
        solved = rows @ np.linalg.pinv(matrix, 1e-12)
        variance = np.sum(solved * rows, 1)
        error = np.sqrt(2 * np.sum(solved**2 @ (matrix_error + 0 * matrix) ** 2 * solved**2, 1))
        found_variance = _flat(found.se, names) ** 2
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
    _latents(t)
    return _estimate(t, ig.em)


@check("Kernel")
def fisher_kernel(t):
    """The units' scores add up to the reference's, and the kernel is their form in F⁻¹."""
    options = {"marginalize": t.latents or None, "space": "unconstrained", **t.roles}
    kernel = t.call(ig.FisherKernel, t.model, t.case.parameters, **options)
    scores, features = t.call(kernel.scores), t.call(kernel.transform, None)
    _not_for(t, NO_LIKELIHOOD)
    r = t.reference
    score, error, matrix, _ = _derivatives_at_truth(r) if t.latents else _likelihood(r, r.truth)[2:]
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


# ---- Bayesian bounds


def _same_mean_square(t, found, random):
    """Compare the entries that simulation can reach: those whose tails are light."""
    _not_for(t, {*NO_SIMULATION, "hurdle_gamma"})  # its Gamma draws underflow into the hurdle's 0
    r = t.reference
    matrix, mcse = _dense(found)
    require(not np.isnan(matrix).any(), "the matrix has NaN")
    w, y = _simulated(r, tuple(random))
    scores = r.scores([*random, *r.likelihood], w, y, r.continuous)
    finite = np.isfinite(scores).all(1)
    if finite.mean() < 0.99:
        raise Unchecked("PyMC's density is not finite at its own draws")
    expected, error = second_moments(scores[finite], scores[finite])
    light = np.diag(error) <= 0.1 * np.diag(expected)
    lost = [
        x for x, bad in zip(found.labels, light & np.isinf(np.diag(matrix)), strict=True) if bad
    ]
    light &= np.isfinite(np.diag(matrix))
    if not light.any():
        raise Unchecked("every score has a heavy tail")
    block, allowed = np.ix_(light, light), 5 * np.hypot(error, mcse) + 0.05 * _scale(expected)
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
    w, y = _simulated(r, tuple(r.free))

    def one(i):
        try:
            return w[i], Integral(r.logp(y=y[i]), np.median(w, 0), r.continuous, draws=256, seed=i)
        except (np.linalg.LinAlgError, ValueError):
            return None

    return [] if r.discrete.any() else repeated(one, 200, 3)


def _below_risks(t, bound):
    _not_for(t, NO_SIMULATION)
    r, names = t.reference, list(bound.variance)
    found, mcse = _flat(bound.variance, names), _flat(bound.mcse, names)
    labels = _owners(bound.variance, names)
    require(np.all(found >= 0), f"a bound is negative or NaN: {found.min()}")
    prior = r.natural(_simulated(r, tuple(r.free))[0], names)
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
    return _below_risks(t, t.call(ig.bayesian_crb, t.model, **_latents(t), **QUIET))


# ---- studies


def _study(t, estimators, at, replicates):
    """Run a study beside an estimator that keeps its data and is always 1 too high."""
    # A missing outcome is drawn anew in each replicate, whatever at= says.
    data, names = [], [name for name in _parameters(t) if name != "y_unobserved"]

    def spy(given):
        data.append({name: np.array(x) for name, x in given.items()})
        return {name: t.at[name] + 1.0 for name in names}

    estimators = {"spy": spy} | {name: name for name in estimators}
    options = {"var_names": names, **t.roles, **QUIET}
    study = t.call(ig.mse_study, t.model, estimators, at, replicates, **options)
    t.call(ig.summary, study)
    mse = _flat(study["mse"].sel(estimator="spy"), names)
    require_close("mse of a constant", mse, np.ones_like(mse), 1e-9)
    _not_for(t, NO_SIMULATION)
    return study, np.array([t.reference.flat_data(x) for x in data[-replicates:]]), names


@check("Studies")
def mse_study(t):
    """Its data have PyMC's distribution, by their scores, and its bound is the dense inverse."""
    study, y, names = _study(t, [], t.at, 400)
    r = t.reference
    mean, error = mean_and_error(
        r.scores(r.likelihood, np.tile(r.truth, (400, 1)), y, r.continuous)
    )
    if np.isnan(_flat(study["bound"], names)).any():
        require(t.warnings, "the bound is NaN, with no warning")
        raise Flagged(str(t.warnings[0].message))
    require_close("mean score", mean, 0 * mean, 5 * error + 1e-6, r.owner[r.continuous])
    raw = ig.fisher_information(t.model, t.at, **t.roles, **RAW)
    if not raw.mcse.nnz:
        _same_bound(t, raw, study["bound"], names, r.continuous)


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
        _stationary(r, *_likelihood(r, w, y[done[0]])[2:5], r.parameters)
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
        moves = np.kron(np.array([[1e-2], [-1e-2], [1e-3], [-1e-3]]), np.eye(len(w)))
        gain = np.nanmax(logp(w + moves)) - logp(w)
        require(gain < 0.01, f"replicate {i}: a small step from the mode gains {gain:.3g}")
    return f"{len(done)} of 10 succeeded"


@check("NUTS")
def study_posterior_mean(t):
    """The default estimator is the mean that importance sampling finds for the same data."""
    study, y, names = _study(t, ["posterior_mean"], t.at, 2)
    r, status = t.reference, study["replicates"].sel(estimator="posterior_mean")
    done = np.flatnonzero(status["status"] == "ok")
    if not len(done):
        raise Flagged(f"no replicate succeeded: {set(status['reason'].to_numpy().tolist())}")
    integral = _reliable(Integral(r.logp(y=y[done[0]]), r.truth, r.continuous))
    x = r.natural(integral.w, names)
    mean, error = integral.mean(x)
    sd = integral.mean((x - mean) ** 2)[0] ** 0.5
    estimate = study["estimate"].sel(estimator="posterior_mean").isel(replicate=done[0])
    require_close("mean", _flat(estimate, names), mean, 5 * error + 0.4 * sd)


def _sized(t):
    """Return builders of the model and of its point, by size."""
    if t.name not in MODELS:
        raise NotApplicable
    build = cache(lambda n: cases.build(t.name, int(n)))
    return (lambda n: build(n).model), (lambda n: build(n).at)


def _bound(t, model, at):
    return ig.fisher_information(model, at, random_seed=0, **t.roles).crb()


@check("Studies")
def sweep(t):
    """Each point is the bound that `crb` checks, over sizes or else over one true value."""
    if t.name in MODELS:
        model, at = _sized(t)
        found = t.call(ig.sweep, model, {"n": [1, 2]}, at=at, **t.roles, **QUIET)
        points = [(model(n), at(n)) for n in (1, 2)]
    else:
        name = next((name for name in _parameters(t) if not np.ndim(t.at[name])), None)
        if name is None:
            raise NotApplicable
        values = [float(t.at[name]), 1.01 * float(t.at[name])]
        rest = {key: x for key, x in t.at.items() if key != name}
        found = t.call(ig.sweep, t.model, {name: values}, at=rest, **t.roles, **QUIET)
        points = [(t.model, rest | {name: x}) for x in values]
    for i, point in enumerate(points):
        bound = _bound(t, *point)
        for name in found["bound"]:
            expected, row = bound.variance[name].to_numpy(), found["bound"][name][i].to_numpy()
            allowed = 1e-6 * np.nan_to_num(expected, posinf=0) + 7 * bound.mcse[name].to_numpy()
            require_close(name, row[tuple(map(slice, expected.shape))], expected, allowed)


@check("Studies")
def sample_size(t):
    """The size that it returns reaches the target, and the one before does not."""
    model, at = _sized(t)
    first, third = (_bound(t, model(n), at(n)).summary()["variance"] for n in (1, 3))
    falling = first.index[np.isfinite(first) & (third.reindex(first.index) < 0.7 * first)]
    fixed = [name for name in _parameters(t) if np.shape(at(1)[name]) == np.shape(at(3)[name])]
    falling = [label for label in falling if label.split("[")[0] in fixed]
    if not falling:
        raise NotApplicable
    label, target = falling[0], 1.02 * third[falling[0]]
    options = {"variance": {label: target}, "at": at, "n_range": (1, 6), **t.roles, **QUIET}
    n = t.call(ig.sample_size, model, **options)["n"].item()
    if np.isnan(n) and t.warnings:
        raise Flagged(str(t.warnings[-1].message))
    before, after = (_bound(t, model(k), at(k)).summary()["variance"][label] for k in (n - 1, n))
    require(after <= target < before, f"n = {n} has {after}, n − 1 {before}, target {target}")


# ---- plots


def _drawn(t, plot, *args, **kwargs):
    import matplotlib.pyplot as plt

    figure = t.call(plot, *args, backend="matplotlib", **kwargs).viz["figure"].item()
    t.call(figure.canvas.draw)
    require(any(axes.has_data() for axes in figure.axes), f"{plot.__name__} is empty")
    plt.close(figure)


@check("Plots")
def plots(t):
    """They are drawn, and are not empty."""
    _drawn(t, ig.plot_crb, ig.diagnose(_as_users_have_it(t), t.model, random_seed=0, **t.roles))
    information = ig.fisher_information(t.model, t.at, random_seed=0, **t.roles)
    _drawn(t, ig.plot_information, information)
    point = {name: 1.1 * t.at[name] for name in _parameters(t)}
    study = ig.mse_study(
        t.model, lambda data: point, t.at, 5, var_names=list(point), **t.roles, **QUIET
    )
    _drawn(t, ig.plot_mse, study)
    _drawn(t, ig.plot_convergence, ig.find_mle(t.model, t.latents or None, max_iter=3, **t.roles))
    with tempfile.TemporaryDirectory() as folder:
        t.call(study.to_netcdf, path := Path(folder) / "study.nc")
        require(
            ig.summary(xr.load_datatree(path)).equals(ig.summary(study)), "a stored study differs"
        )
