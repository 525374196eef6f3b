from itertools import product

import arviz_stats as az
import cloudpickle
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import pymc_ig as ig
from tests.graph.models import asia, ising, pymc_logp

QUICK = {"mode": "FAST_COMPILE"}


def run(model, draws=2000, tune=100, **kwargs):
    """Return one chain of every free variable, in sampling coordinates."""
    step = ig.BlanketGibbs(model=model, rng=1, **kwargs)
    point, chain = model.initial_point(), []
    for i in range(tune + draws):
        if i == tune:
            step.stop_tuning()
        point, _ = step.step(point)
        chain.append(point)
    return {name: np.array([p[name] for p in chain[tune:]]) for name in point}


def assert_mean(draws, expected):
    """Test a mean within 4.5 standard errors, which must be small."""
    draws = np.asarray(draws, float)
    ess = az.ess(draws[None], chain_axis=0, draw_axis=1, method="mean")
    assert np.all(ess > 100)
    assert np.all(abs(draws.mean(0) - expected) <= 4.5 * draws.std(0) / np.sqrt(ess) + 1e-9)


def enumerate_states(model, name, values):
    """Return all states of a model's one free variable, flattened, and their probabilities."""
    shape, logp = model.initial_point()[name].shape, pymc_logp(model)
    states = np.array(list(product(values, repeat=np.prod(shape, dtype=int))))
    p = np.exp([logp({name: state.reshape(shape)}) for state in states])
    return states, p / p.sum()


def assert_matches_enumeration(model, name, values, draws=2000):
    states, p = enumerate_states(model, name, values)
    chain = run(model, draws)[name].reshape(draws, -1)
    for f in (lambda z: z, lambda z: z[:, 1:] == z[:, :-1]):
        assert_mean(f(chain), p @ f(states))


def test_asia():
    chain = run(asia(), 4000)
    for name, expected in {"tub": 0.087751, "lung": 0.099525, "bronc": 0.811402}.items():
        assert_mean(chain[name], expected)
    np.testing.assert_array_equal(chain["either"], chain["tub"] | chain["lung"])


def test_ising():
    assert ig.BlanketGibbs(model=ising()).n_colours == 2
    assert_matches_enumeration(ising(), "z", [0, 1])


@pytest.mark.slow
@pytest.mark.parametrize("first_row", [[0.7, 0.2, 0.1], [0.7, 0.3, 0.0]])
def test_hidden_markov_chain(first_row):
    chains = pytest.importorskip("pymc_extras.distributions")
    with pm.Model() as model:
        moves = np.array([first_row, [0.2, 0.6, 0.2], [0.1, 0.3, 0.6]])
        start = pm.Categorical.dist([0.5, 0.3, 0.2])
        z = chains.DiscreteMarkovChain("z", P=moves, init_dist=start, shape=5)
        pm.Normal("y", z, observed=[0.2, 1.8, 1.0, -0.3, 2.2])
    assert_matches_enumeration(model, "z", [0, 1, 2])


def test_a_point_mass_moves_with_its_parents():
    with pm.Model() as model:
        a, b = pm.Bernoulli("a", 0.3), pm.Binomial("b", 2, 0.5)
        pm.DiracDelta("total", pt.switch(a, 2 * b, b - 1))
    assert_mean(run(model, 500)["total"], 0.6)


def test_a_fixed_total_moves_as_a_block():
    with pm.Model() as model:
        pm.Normal("y", pm.Multinomial("z", 4, [0.2, 0.3, 0.5]), observed=[2.0, 1.0, 0.5])
    assert_matches_enumeration(model, "z", range(5))


def test_a_switchpoint_that_slices_the_data():
    y = pt.as_tensor([0.1, -0.4, 0.7, 0.9, 1.6])
    with pm.Model() as model:
        k = pm.DiscreteUniform("k", 0, 5)
        pm.Potential("fit", -(y[:k] ** 2).sum() - ((y[k:] - 1) ** 2).sum())
    states, p = enumerate_states(model, "k", range(6))
    assert_mean(run(model, 500)["k"], p @ states)


@pytest.mark.slow
def test_ranges_of_all_kinds():
    with pm.Model() as model:
        pm.Binomial("binomial", [1, 3, 40], 0.3)
        pm.Binomial("wide", 10**5, 0.3)
        k = pm.DiscreteUniform("uniform", [-2, 5], [1, 6])
        pm.Binomial("thinned", pm.DiscreteUniform("n", 2, 6), 0.5)
        pm.Geometric("wait", 0.25 + 0.25 * pm.Bernoulli("fast", 0.5))
        pm.Poisson("poisson", [0.5, 200])
        pm.Truncated("truncated", pm.Poisson.dist(2), lower=1, upper=3)
        pm.Censored("censored", pm.Poisson.dist(2), lower=None, upper=1)
        pm.ZeroInflatedBinomial("inflated", 0.5, 4, 0.5)
        pm.Potential("index", pt.zeros(2)[k[1] - 5])
    chain = run(model, 1000)
    expected = {
        "binomial": [0.3, 0.9, 12],
        "wide": 3e4,
        "uniform": [-0.5, 5.5],
        "n": 4,
        "wait": 3,
        "thinned": 2,
        "poisson": [0.5, 200],
        "truncated": (2 + 4 + 4) / (2 + 2 + 4 / 3),
        "censored": 1 - np.exp(-2),
        "inflated": 1,
    }
    for name, mean in expected.items():
        assert_mean(chain[name], mean)
    assert_mean((chain["poisson"] - [0.5, 200]) ** 2, [0.5, 200])


@pytest.mark.slow
def test_continuous_variables_with_transforms():
    with pm.Model() as model:
        pm.Poisson("counts", pm.Gamma("rate", 2, 1, shape=2)[[0, 0, 1]], observed=[3, 5, 0])
        pm.Categorical("labels", pm.Dirichlet("w", np.ones(3)), observed=[0, 0, 0, 1])
        pm.Normal("pair", [0, 0], transform=pm.distributions.transforms.ordered, initval=[-1, 1])
        pm.Uniform("under", 0, pm.Beta("top", 3, 2), shape=2)
        pm.Normal("scales", 0, [1e-4, 1e4])
    chain = run(model, 1000)
    assert_mean(np.exp(chain["rate_log__"]), [10 / 3, 1])
    assert_mean(np.exp(2 * chain["rate_log__"]), [110 / 9, 1.5])
    u = chain["w_simplex__"]
    w = np.exp(np.column_stack([u, -u.sum(1)]))
    assert_mean(w / w.sum(1, keepdims=True), np.array([4, 2, 1]) / 7)
    assert_mean(chain["pair_ordered__"][:, 0], -1 / np.sqrt(np.pi))
    top = stats.logistic.cdf(chain["top_logodds__"])
    assert_mean(top, 0.6)
    assert_mean(top[:, None] * stats.logistic.cdf(chain["under_interval__"]), 0.3)
    assert_mean(chain["scales"] ** 2, [1e-8, 1e8])


Y = np.array([-0.3, 0.4, 1.1, 2.0, 2.6])


def mixture():
    with pm.Model() as model:
        z = pm.Bernoulli("z", pm.Beta("w", 2, 2), shape=5)
        pm.Normal("y", z * pm.HalfNormal("shift", 2), observed=Y)
    return model


def mixture_posterior():
    """Return the means of w, shift and z, on a grid."""
    w, shift = np.meshgrid(np.linspace(0, 1, 401)[1::2], np.linspace(0, 10, 801)[1::2])
    on = w[..., None] * stats.norm.pdf(Y, shift[..., None])
    total = on + (1 - w[..., None]) * stats.norm.pdf(Y)
    p = total.prod(-1) * w * (1 - w) * stats.norm.pdf(shift, 0, 2)
    p /= p.sum()
    return {"w": np.sum(p * w), "shift": np.sum(p * shift), "z": np.tensordot(p, on / total, 2)}


def sample(model, step, **kwargs):
    options = {"progressbar": False, "compute_convergence_checks": False, "random_seed": 3}
    return pm.sample(model=model, step=step, compile_kwargs=QUICK, **options | kwargs).posterior


@pytest.mark.slow_except("None")
@pytest.mark.parametrize("names", [["z"], None])
def test_mixed_model_alone_and_beside_nuts(names):
    model = mixture()
    posterior = sample(model, ig.BlanketGibbs(names, model=model), draws=1000, tune=200, chains=1)
    for name, mean in mixture_posterior().items():
        assert_mean(posterior[name][0], mean)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork")
def test_chains_cores_and_seeds():
    model = mixture()
    step, short = ig.BlanketGibbs(["z", "w"], model=model), {"draws": 10, "tune": 10, "chains": 2}
    serial = sample(model, step, cores=1, **short)
    assert serial.equals(sample(model, step, cores=2, **short))
    assert not serial["w"][0].equals(serial["w"][1])
    assert not serial.equals(sample(model, step, cores=1, random_seed=4, **short))


@pytest.mark.slow
def test_spawned_processes_and_the_progress_bar():
    model = ising()
    step, short = ig.BlanketGibbs(model=model), {"draws": 10, "tune": 10, "chains": 2}
    spawned = sample(model, step, cores=2, mp_ctx="spawn", progressbar=True, **short)
    assert spawned.equals(sample(model, step, cores=1, **short))


def test_a_pickled_step_carries_on_and_touches_only_its_variables():
    model = mixture()
    step, point = (
        ig.BlanketGibbs([model["z"], model["w"]], model=model, rng=0),
        model.initial_point(),
    )
    assert [v.name for v in step.vars] == ["z", "w_logodds__"]
    step.step(point)
    copy = cloudpickle.loads(cloudpickle.dumps(step))
    new = step.step(point)[0]
    np.testing.assert_equal(copy.step(point)[0], new)
    np.testing.assert_equal(point, model.initial_point())
    assert new["shift_log__"] == point["shift_log__"]
    assert all(new[name].dtype == point[name].dtype for name in point)


def test_new_data_are_seen():
    with pm.Model() as model:
        pm.Normal("y", 100 * pm.Bernoulli("z", 0.5), observed=pm.Data("data", 0.0))
        step = ig.BlanketGibbs()
        assert step.step(model.initial_point())[0]["z"] == 0
        pm.set_data({"data": 100.0})
        assert step.step(model.initial_point())[0]["z"] == 1


def test_refusals():
    with pytest.raises(ig.NotDefinedError, match="Give 'tub' and 'lung' to BlanketGibbs"):
        ig.BlanketGibbs(["either"], model=asia())
    assert ig.BlanketGibbs(["smoke"], model=asia()).n_colours == 1
    with pm.Model():
        z = pm.Bernoulli("z", 0.5, shape=40)
        pm.Potential("three", pt.switch(pt.eq(z.sum(), 3), 0, -np.inf))
        with pytest.raises(ig.NotDefinedError, match=r"40 elements of 'z'.*joint states"):
            ig.BlanketGibbs([z])
        assert ig.BlanketGibbs([z], ties="ignore").n_colours == 40
    with mixture() as model:
        with pytest.raises(ValueError, match="not a free random variable"):
            ig.BlanketGibbs([model["y"]])
        with pytest.raises(ValueError, match="another model"):
            ig.BlanketGibbs([z])
