from itertools import combinations, product

import networkx as nx
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import pymc_ig as ig
from tests.graph.models import asia, hierarchy, ising, pymc_logp


def random_dag(rng):
    """Return a DAG and a model of it, with mixed distributions, Deterministics and data."""
    n = rng.integers(3, 9)
    dag = nx.DiGraph()
    dag.add_nodes_from(f"v{i}" for i in range(n))
    density = rng.uniform(0.15, 0.6)
    dag.add_edges_from(edge for edge in combinations(list(dag), 2) if rng.random() < density)
    with pm.Model() as model:
        for name in dag:
            eta = sum(model[p] * rng.uniform(0.5, 1) for p in dag.predecessors(name)) + pt.zeros(())
            if rng.random() < 0.3:
                eta = pm.Deterministic(f"eta_{name}", pt.tanh(eta))
            make = [
                lambda eta=eta: (pm.Normal, {"mu": eta}),
                lambda eta=eta: (pm.Bernoulli, {"logit_p": eta}),
                lambda eta=eta: (pm.Uniform, {"lower": 0, "upper": 2 + eta**2}),
            ]
            family, parameters = make[rng.integers(3)]()
            family(name, **parameters, observed=1 if rng.random() < 0.25 else None)
    return dag, model


@pytest.mark.slow_except("8", "9")
@pytest.mark.parametrize("seed", range(10))
def test_random_dags_agree_with_networkx(seed):
    rng = np.random.default_rng(seed)
    for i in range(20):
        dag, model = random_dag(rng)
        graph, moral = ig.factor_graph(model, elements=i % 2), nx.moral_graph(dag)
        assert set(graph.dag().edges) == set(dag.edges)
        assert nx.utils.edges_equal(graph.moral_graph().edges, moral.edges)
        assert graph.is_tree() == nx.is_tree(dag)
        assert graph.is_forest() == nx.is_forest(dag)
        for v in dag:
            blanket = graph.markov_blanket(v)
            assert blanket.members == set(moral[v])
            assert (blanket.parents, blanket.children) == (set(dag.pred[v]), set(dag[v]))
            assert blanket.coparents == {p for c in dag[v] for p in dag.pred[c]} - {v}
        for _ in range(10):
            names, k = rng.permutation(list(dag)).tolist(), rng.integers(1, 3)
            a, b, given = set(names[:k]), {names[k]}, set(names[k + 1 : k + 1 + rng.integers(4)])
            assert graph.d_separated(a, b, given) == nx.is_d_separator(dag, a, b, given)
        listed = graph.independences()
        assert {frozenset(s[:2]) for s in listed} == set(
            map(frozenset, nx.non_edges(dag.to_undirected()))
        )
        assert all(nx.is_minimal_d_separator(dag, s.a, s.b, set(s.given)) for s in listed)


@pytest.mark.parametrize("seed", range(8))
def test_separation_with_potentials_holds_in_the_joint_table(seed):
    rng, n = np.random.default_rng(seed), 6
    with pm.Model() as model:
        xs = []
        for i in range(n):
            eta = sum(x * rng.normal(0, 2) for x in xs if rng.random() < 0.25)
            xs.append(pm.Bernoulli(f"x{i}", logit_p=eta + rng.normal()))
        i, j, k = rng.choice(n, 3, replace=False)
        pm.Potential("tie", 2.0 * xs[i] * xs[j] - 1.5 * xs[k])
    logp = pymc_logp(model)
    states = (
        {x.name: s for x, s in zip(xs, row, strict=True)} for row in product([0, 1], repeat=n)
    )
    joint = np.exp([logp(state) for state in states]).reshape((2,) * n)
    claims = 0
    for a, b in combinations(range(n), 2):
        rest = set(range(n)) - {a, b}
        for given in (g for size in range(5) for g in combinations(rest, size)):
            p = joint.sum(tuple(rest - set(given)), keepdims=True)
            apart = p.sum(a, keepdims=True) * p.sum(b, keepdims=True) / p.sum((a, b), keepdims=True)
            claim = ig.d_separated(xs[a], xs[b], [xs[g] for g in given], model)
            assert claim == np.allclose(p, apart, rtol=1e-12, atol=0)
            claims += claim
    assert claims


def test_elements_of_a_hierarchy_and_a_field():
    model = hierarchy()
    assert ig.d_separated("a[0]", "a[1]", ["mu", "tau"], model)
    assert not ig.d_separated("a[0]", "a[1]", ["mu", "tau", "y"], model)
    assert ig.d_separated("a[0]", "a[1]", ["mu", "tau", "y", "beta", "sigma"], model)
    assert ig.d_separated("mu", "tau", model=model)
    assert not ig.d_separated("mu", "tau", "y[0]", model)
    with ising():
        assert ig.d_separated("z[0, 0]", "z[2, 2]", ["z[0, 1]", "z[1, 0]"])
        assert not ig.d_separated("z[0, 0]", "z[2, 2]", "z[1, 1]")


def test_a_series_is_directed_in_time():
    with pm.Model():
        start = pm.Normal.dist(shape=2)
        pm.AR("x", pm.Normal("rho", shape=2), sigma=pm.HalfNormal("s"), init_dist=start, shape=8)
        pm.MvGaussianRandomWalk(
            "w",
            mu=pm.Normal("m", shape=2),
            cov=np.eye(2),
            init_dist=pm.MvNormal.dist(0, np.eye(2)),
            steps=4,
        )
        assert ig.d_separated("x[0]", "x[1]")
        assert ig.d_separated("x[1]", "rho")
        assert not ig.d_separated("x[0]", "x[1]", "x[5]")
        assert ig.d_separated("x[2]", "x[5]", ["x[3]", "x[4]", "rho", "s"])
        assert not ig.d_separated("x[2]", "x[5]", ["x[3]", "x[4]"])
        assert ig.d_separated("w[1, 0]", "w[3, 1]", ["w[2, 0]", "w[2, 1]", "m"])
        assert not ig.d_separated("w[2, 0]", "w[2, 1]", ["w[1, 0]", "w[1, 1]", "m"])


def test_joint_densities_and_constraints_tie_elements():
    ring = np.roll(np.eye(5, dtype=int), 1, 0) + np.roll(np.eye(5, dtype=int), -1, 0)
    with pm.Model():
        pm.MvNormal("v", pm.Normal("m", shape=2), [[1, 0.5], [0.5, 1]], shape=(3, 2))
        assert not ig.d_separated("v[0, 0]", "v[0, 1]", "m")
        assert ig.d_separated("v[0, 0]", "v[1, 1]", "m")
        pm.ZeroSumNormal("zero", shape=3)
        pm.Dirichlet("simplex", np.ones(3))
        assert not ig.d_separated("zero[0]", "zero[1]")
        assert not ig.d_separated("simplex[0]", "simplex[1]")
        # The chance of being in order depends on both means, which ties even them.
        means = [pm.Normal("low"), pm.Normal("high"), 0]
        pm.Normal("cuts", pt.stack(means), transform=pm.distributions.transforms.ordered)
        assert not ig.d_separated("low", "high")
        assert ig.markov_blanket("cuts[0]").members == {"low", "cuts[1]"}
        # ICAR leaves out its normaliser, so it is a likelihood for the parents of its scale.
        pm.ICAR("field", ring, sigma=pm.HalfNormal("s1") * pm.HalfNormal("s2"))
        assert not ig.d_separated("s1", "s2")
        pm.CAR("car", np.zeros(5), ring, pm.Uniform("alpha"), pm.HalfNormal("tau"))
        assert ig.d_separated("alpha", "tau")
        assert not ig.d_separated("car[0]", "alpha")
        assert ig.d_separated("car[0]", "car[2]", ["car[1]", "car[4]", "alpha", "tau"])


def test_missing_parts_share_the_joint_density():
    data = np.array([[0.1, np.nan], [0.3, 0.2]])
    with pm.Model(), pytest.warns(pm.exceptions.ImputationWarning):
        pm.MvNormal("y", pm.Normal("mu", shape=2), np.eye(2), observed=data)
        for elements in (False, True):
            assert not ig.factor_graph(elements=elements).d_separated("y_unobserved", "mu")


def test_deterministics_are_answered_soundly_or_refused():
    with hierarchy(centred=False):
        assert not ig.d_separated("a[0]", "a[1]")
        assert ig.d_separated("a[0]", "a[1]", ["mu", "tau"])
        assert ig.d_separated("a", "beta")
        assert ig.d_separated("y[0]", "y[5]", ["a[0]", "mu", "tau", "z[0]", "beta", "sigma"])
        with pytest.raises(ig.NotDefinedError, match=r"Deterministic.*mu, tau, z\[0\]"):
            ig.d_separated("mu", "tau", "a[0]")


def test_listing_independences():
    found = list(map(str, ig.independences(asia())))
    assert "smoke ⟂ tub" in found
    assert "lung ⟂ bronc | smoke" in found
    listed = ig.independences(hierarchy(), elements=True, among=["a[0]", "a[1]"])
    assert listed == [("a[0]", "a[1]", ("mu", "tau"))]
    with pytest.raises(ValueError, match="among="):
        ig.independences(ising(20), elements=True)
