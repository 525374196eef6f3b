"""Graphs, blankets and the sampler that uses them."""

import tempfile
from itertools import combinations
from pathlib import Path

import numpy as np
import pymc as pm

import pymc_ig as ig
from tests.breadth.checks.common import (
    check,
)
from tests.breadth.numerics import (
    mean_and_error,
    repeated,
)
from tests.breadth.trial import require, require_close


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

    after = np.array(repeated(sweep, 100, 1, 20))
    before = before[: len(after)]
    require(np.all((after != before).any(0) | r.discrete), "some coordinates never move")
    change, error = mean_and_error(np.c_[after - before, r.logp()(after) - r.logp()(before)])
    require_close("mean change", change, 0 * change, 5 * error + 1e-9, [*r.owner, "logp"])
