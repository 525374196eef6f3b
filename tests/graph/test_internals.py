"""The terms of the log density and the drawing's layout, which no call returns."""

import warnings
from itertools import combinations

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytest
from scipy import sparse

import pymc_ig as ig
from pymc_ig.engine.program import Program, rows
from pymc_ig.graph.export.layout import place
from pymc_ig.model.distributions.ranges import value_range
from pymc_ig.model.sampling.step import starting_point
from pymc_ig.model.structure.directions import read_whole
from pymc_ig.model.structure.terms import TermSums, local_terms, sampling_terms
from tests.breadth import zoo
from tests.graph.models import hierarchy, ising, pymc_logp
from tests.graph.test_elements import EXACT, SOUND, built


def states(reading, rng):
    """Return two nearby states of all elements on the user's scale, and where each variable is."""
    local, point = local_terms(reading), starting_point(reading, sampling_terms(reading))
    values = {v.u: point[v.u.name] for v in reading.free} | reading.data
    values = {u: x + rng.normal(0, 0.1, x.shape) if u.name in point and x.dtype == float else x
              for u, x in values.items()}  # fmt: skip
    variables = reading.free + reading.observed
    base = Program(reading.unconstrained([v.x for v in variables]))(values)
    other = []
    for v, x in zip(variables, base, strict=True):
        if v.continuous:
            other.append(np.where(x == 0, 0.3, x * rng.uniform(0.8, 0.95, x.shape)))
        else:
            other.append(np.where(x > value_range(reading, v)[0].clip(0), x - 1, x + 1))
    return local, *(np.concatenate([x.ravel() for x in xs]).astype(float) for xs in (base, other))


def interactions(model):
    """Return the pairs of elements whose effects on the unsplit log density do not add up."""
    reading = read_whole(model)
    local, base, other = states(reading, np.random.default_rng(0))
    n = len(base)
    i, j = np.array(list(combinations(range(n), 2))).T
    moved = np.vstack([np.zeros(n), np.eye(n), np.eye(n)[i] + np.eye(n)[j]])
    parts = np.split(np.where(moved, other, base), local.starts[1:-1], axis=1)
    values = {
        x: part.reshape(len(part), *layout.shape).astype(x.type.dtype)
        for x, layout, part in zip(local.symbols.values(), local.layouts, parts, strict=True)
    }
    logps = rows(Program([f.logp.sum() for f in reading.factors.values()]), values)
    f = np.hstack(logps).sum(axis=1)
    assert np.isfinite(f[0])
    with np.errstate(invalid="ignore"):
        mixed = np.abs(f[n + 1 :] - f[1 + i] - f[1 + j] + f[0])
    return {(a, b) for a, b in zip(i[mixed > 1e-9], j[mixed > 1e-9], strict=True)}


def joined(model):
    incidence = ig.factor_graph(model, elements=True).incidence
    return set(zip(*sparse.triu(incidence.T @ incidence, 1).nonzero(), strict=True))


def assert_terms_add_up(model):
    reading, rng = read_whole(model), np.random.default_rng(1)
    local = sampling_terms(reading)
    point = {
        name: x + rng.normal(0, 0.2, x.shape) if x.dtype == float else x
        for name, x in starting_point(reading, local).items()
    }
    total = TermSums(local, np.arange(local.starts[-1]), np.zeros(local.term_starts[-1], int), 1)
    expected = pymc_logp(model)(point)
    assert np.isfinite(expected)
    np.testing.assert_allclose(total(point, total.read(point)[None]), expected, rtol=1e-6)


@pytest.mark.parametrize("name", EXACT)
def test_graph_is_exact(name):
    model = built(EXACT[name])
    assert joined(model) == interactions(model)
    assert_terms_add_up(model)


@pytest.mark.parametrize("model", [hierarchy, lambda: hierarchy(centred=False), ising])
def test_hierarchies_and_fields_are_exact(model):
    assert joined(model()) == interactions(model())


@pytest.mark.parametrize("name", SOUND)
def test_graph_misses_nothing(name):
    model = built(SOUND[name])
    assert joined(model) >= interactions(model) != set()
    assert_terms_add_up(model)


@pytest.mark.slow_except("glm_normal", "centred", "ar_latent", "mixture_labels", "potential_ising")
@pytest.mark.parametrize("name", zoo.MODELS)
def test_zoo_graph_misses_nothing(name):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model = zoo.MODELS[name]()
        assert joined(model) >= interactions(model) != set()
        if name not in ("minibatch", "statespace"):  # one has no fixed density, one is slow
            assert_terms_add_up(model)


def test_constrained_variables_with_dims():
    with pm.Model(coords={"k": list("abc"), "row": range(2)}) as model:
        w = pmd.Dirichlet("w", pmd.as_xtensor(np.ones(3), dims=("k",)), core_dims="k")
        pmd.Categorical("z", p=w, core_dims="k", dims="row")
        pmd.ZeroSumNormal("q", core_dims="k")
        assert ig.markov_blanket("z[0]").members == {"w[a]", "w[b]", "w[c]"}
        assert ig.markov_blanket("q[a]").members == {"q[b]", "q[c]"}
    assert_terms_add_up(model)


@pytest.mark.parametrize("seed", range(20))
def test_layers_keep_nodes_apart_and_edges_forward(seed):
    rng = np.random.default_rng(seed)
    n = rng.integers(1, 30)
    edges = rng.permutation(n)[np.argwhere(np.triu(rng.random((n, n)) < 0.15, 1))].tolist()
    layer, at, paths = place([40] * n, edges, 10)
    assert [[path[0], path[-1]] for path in paths] == edges
    assert all(np.all(np.diff(layer[path]) == 1) for path in paths)
    half = np.where(np.arange(len(layer)) < n, 20, 5)
    clash = (layer[:, None] == layer) & (abs(at[:, None] - at) < half[:, None] + half - 1e-6)
    assert clash.sum() == len(layer)
