"""The graph of elements: its trees, and its blankets against the Hessian."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc.blocking import DictToArrayBijection
from scipy import sparse

import pymc_ig as ig
from tests.graph.models import COUNTY, hierarchy, ising

PATH = np.eye(6, k=1, dtype=int) + np.eye(6, k=-1, dtype=int)
START = {"init_dist": pm.Normal.dist(0, 1)}


def field(energy, shape=(6,)):
    def build():
        pm.Potential("p", energy(2 * pm.Bernoulli("z", 0.5, shape=shape) - 1, pm.Normal("b")))

    return build


def car(adjacency):
    mean = pm.Normal("m") * np.ones(6)
    pm.CAR("x", mean, adjacency, pm.Uniform("alpha"), pm.HalfNormal("tau"))


def batched_car():
    pm.CAR("x", np.zeros(6), PATH, 0.9, 1.0, shape=(2, 6))


EXACT = {
    "one-hot": lambda: pm.Normal("y", np.eye(3)[COUNTY] @ pm.Normal("a", shape=3), observed=COUNTY),
    "AR": lambda: pm.AR(
        "x", pm.Normal("r", shape=2), pm.HalfNormal("s"), init_dist=pm.Normal.dist(shape=2), shape=7
    ),
    "batched AR": lambda: pm.AR(
        "x", pm.Normal("r", shape=(2, 1)), pm.HalfNormal("s", shape=2), **START, shape=(2, 4)
    ),
    "random walk": lambda: pm.GaussianRandomWalk("x", sigma=pm.HalfNormal("s"), **START, shape=6),
    "batched walk": lambda: pm.GaussianRandomWalk(
        "x", sigma=pm.HalfNormal("s", shape=2), **START, shape=(2, 4)
    ),
    "summed walk": lambda: pm.Normal("y", pm.Normal("e", shape=6).cumsum(), observed=COUNTY),
    "SDE": lambda: pm.EulerMaruyama(
        "x", 0.1, lambda x, r: (r * x, 1.0), (pm.Normal("r"),), **START, shape=5
    ),
    "CAR": lambda: car(PATH),
    "sparse CAR": lambda: car(sparse.csr_matrix(PATH.astype(float))),
    "batched CAR": batched_car,
    "edge list": field(lambda s, b: b * (s[[0, 1, 4]] * s[[1, 2, 5]]).sum()),
    "quadratic form": field(lambda s, b: b * (s @ PATH @ s) / 2),
    "form on the left": field(lambda s, b: -pt.dot(s, pt.dot(PATH, s * b))),
    "inner product": field(lambda s, b: pt.dot(s[1:], s[:-1]) + b),
    "torus": field(lambda s, b: (s * (pt.roll(s, 1, 0) + pt.roll(s, 1, 1))).mean(), (3, 4)),
    "unsummed torus": field(lambda s, b: s * pt.roll(s, 1, 0) - b * s * pt.roll(s, 1, 1), (3, 4)),
    "neighbour sums": field(lambda s, b: s * s[(np.arange(6)[:, None] + [1, -1]) % 6].sum(1)),
    "list of sums": field(lambda s, b: pt.sum([(s[1:] * s[:-1]).sum(), b * s[0], 1.0])),
    "broadcast scalar": field(lambda s, b: s[1:] * s[:-1] + b**2),
    "loop": field(lambda s, b: sum(s[i] * s[i + 1] for i in range(5))),
}
SOUND = {
    "GARCH": lambda: pm.GARCH11("x", pm.HalfNormal("w"), 0.3, 0.4, 1.0, shape=5),
    "ICAR": lambda: pm.ICAR("x", PATH, pm.HalfNormal("s")),
    "mean field": field(lambda s, b: (s * s.sum()).sum() * b),
}


def built(build):
    with pm.Model() as model:
        build()
    return model


def test_a_parameter_check_is_a_dependence():
    def logp(value, a, b):
        return pm.distributions.dist_math.check_parameters(-(value**2), a < b)

    with pm.Model():
        pm.CustomDist("x", pm.Normal("a", shape=3), pm.Normal("b", shape=3), logp=logp, shape=3)
        assert ig.markov_blanket("a[1]").members == {"b[1]"}


@pytest.mark.parametrize("name", ["AR", "CAR", "one-hot", "hierarchy"])
def test_the_hessian_vanishes_outside_the_blanket(name):
    model = hierarchy() if name == "hierarchy" else built(EXACT[name])
    rng = np.random.default_rng(0)
    point = {k: rng.normal(0, 0.5, x.shape) for k, x in model.initial_point().items()}
    flat, gradient = DictToArrayBijection.map(point), model.compile_dlogp(mode="FAST_COMPILE")
    moved = (flat._replace(data=x) for x in flat.data + 1e-3 * np.eye(len(flat.data)))
    hessian = np.array([gradient(DictToArrayBijection.rmap(x)) for x in moved]) - gradient(point)
    assert np.diag(hessian).all()
    labels = ig.factor_graph(model, elements=True).labels[: len(hessian)]
    inside = np.array(
        [[b in ig.markov_blanket(a, model) or a == b for b in labels] for a in labels]
    )
    assert not inside.all()
    np.testing.assert_allclose(hessian[~inside], 0, atol=1e-12)


def test_trees():
    chain = built(lambda: pm.Normal("y", pm.GaussianRandomWalk("x", **START, shape=5)))
    assert ig.factor_graph(chain, elements=True).is_tree()
    assert ig.factor_graph(built(lambda: pm.CAR("x", np.zeros(6), PATH, 0.9, 1)), True).is_tree()
    assert ig.factor_graph(hierarchy()).is_tree()
    assert not ig.factor_graph(hierarchy(), elements=True).is_forest()
    assert not ig.factor_graph(ising(), elements=True).is_forest()


def test_a_potential_of_many_pieces():
    with pm.Model():
        a, b, c = (pm.Normal(name) for name in "abc")
        pm.Potential("p", sum([a * b, b * c, a] * 400))
        assert ig.factor_graph().factors == ["p(a)", "p(b)", "p(c)", "p[0]", "p[1]"]
        assert ig.markov_blanket("a").neighbours == {"b"}


def test_new_data_give_a_new_graph():
    with pm.Model():
        pm.Normal("y", pm.Normal("a", shape=2)[pm.Data("g", [0, 1])], observed=[0.0, 1.0])
        assert ig.markov_blanket("a[0]").members == {"y[0]"}
        pm.set_data({"g": [1, 0]})
        assert ig.markov_blanket("a[0]").members == {"y[1]"}
