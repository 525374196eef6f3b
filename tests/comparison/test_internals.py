"""The prior's mass, which only enters the evidence, and a branch for models that take minutes."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc.distributions import transforms as tr
from scipy import special, stats

import pymc_ig as ig
from pymc_ig.model.cache import read
from pymc_ig.model.distributions.prior_mass import prior_mass
from tests.comparison.cases import row
from tests.comparison.test_evidence import assert_right
from tests.comparison.test_normalisation import NORM

RING = np.roll(np.eye(4, dtype=int), 1, 0) + np.roll(np.eye(4, dtype=int), -1, 0)
RING[0, 2] = RING[2, 0] = 1


def mass(build, **roles):
    with pm.Model() as model:
        build()
    return prior_mass(read(model), roles, np.random.default_rng(0))


def ordered(dist, *args, **kwargs):
    return lambda: dist("x", *args, transform=tr.ordered, **kwargs)


def generative(dist):
    return pm.CustomDist("x", dist=dist)


def tilted(tilt):
    return lambda: pm.Potential("t", tilt(pm.Normal("x")))


KNOWN = {
    "ordered": (ordered(pm.Normal, shape=(2, 4), initval=[range(4)] * 2), 1 / 24**2),
    "ordered, positive": (ordered(pm.HalfNormal, shape=3, initval=[1, 2, 3]), 1 / 6),
    "ordered, unlike": (ordered(pm.Normal, [-1, 1], 2), NORM.cdf(2 / 8**0.5)),
    "ordered and cut": (
        lambda: pm.Normal("x", shape=2, transform=tr.Ordered(positive=True), initval=[1, 2]),
        1 / 8,
    ),
    "ordered, with a parent": (
        lambda: pm.Normal("x", pm.Normal("m", 1) * np.r_[0, 1], 1, transform=tr.ordered),
        NORM.cdf(1 / 3**0.5),
    ),
    "log": (lambda: pm.Normal("x", 1, 2, shape=50, transform=tr.log), NORM.cdf(0.5) ** 50),
    "log, with a scale": (
        lambda: pm.Normal("x", 0, pm.HalfNormal("s"), shape=50, transform=tr.log, initval=[1] * 50),
        0.5**50,
    ),
    "log, with a mean": (
        lambda: pm.Normal("x", pm.Normal("m", 1), transform=tr.log),
        NORM.cdf(0.5**0.5),
    ),
    "interval": (
        lambda: pm.Normal("x", transform=tr.Interval(-1, 2)),
        NORM.cdf(2) - NORM.cdf(-1),
    ),
    "circular": (lambda: pm.Normal("x", 0, 2, transform=tr.circular), 1 - 2 * NORM.sf(np.pi / 2)),
    "clipped parent": (lambda: pm.Normal("x", pt.clip(pm.Normal("m"), 0, 1)), 1),
    "no transform": (lambda: pm.HalfNormal("x", default_transform=None), 1),
    "hand-written": (
        lambda: pm.CustomDist("x", logp=lambda x: -((x - 3) ** 2) / 8, shape=2),
        8 * np.pi,
    ),
    "hand-written, positive": (
        lambda: pm.CustomDist("x", logp=lambda x: -2 * x, transform=tr.log, initval=1),
        0.5,
    ),
    "generative": (
        lambda: pm.CustomDist("x", 1.0, dist=lambda m, size: pm.Normal.dist(m, size=size) * 2),
        1,
    ),
    "sd_dist": (
        lambda: pm.LKJCholeskyCov("x", n=3, eta=2, sd_dist=pm.Normal.dist(1, 1)),
        NORM.cdf(1) ** 3,
    ),
    "Potential": (tilted(lambda x: -(x**2)), 3**-0.5),
    "wall": (tilted(lambda x: pt.switch(x > 1, 0, -np.inf)), NORM.sf(1)),
    "constant": (tilted(lambda x: pt.constant(2.0)), np.exp(2)),
}


@pytest.mark.parametrize("name", KNOWN)
def test_known_masses(name):
    build, truth = KNOWN[name]
    found = mass(build, t="prior")
    assert abs(found.log - np.log(truth)) < 4 * found.mcse + 1e-4
    assert found.mcse < 0.005


@pytest.mark.parametrize(
    "build",
    [
        lambda: pm.ICAR("x", W=RING, sigma=0.7, zero_sum_stdev=0.02),
        lambda: pm.CAR("x", np.zeros(4), RING, alpha=0.6, tau=2.0),
        lambda: pm.ZeroSumNormal("x", 2.0, shape=(2, 3), n_zerosum_axes=2),
    ],
)
def test_gaussian_fields_against_the_curvature_of_pymcs_density(build):
    with pm.Model() as model:
        build()
    ((name, zero),) = model.initial_point().items()
    function = model.compile_logp(mode="FAST_COMPILE")

    def logp(u):
        return function({name: u.reshape(zero.shape)})

    axes, top = np.eye(zero.size), logp(0 * zero)
    precision = [[logp(a) + logp(b) - logp(a + b) - top for a in axes] for b in axes]
    truth = top - np.linalg.slogdet(np.array(precision) / (2 * np.pi))[1] / 2
    assert mass(build).log == pytest.approx(truth, abs=1e-6)


REFUSED = {
    "flat prior": lambda: pm.HalfFlat("x"),
    "init_dist": lambda: pm.GaussianRandomWalk("x", init_dist=pm.Flat.dist(), shape=4),
    "sigma=1": lambda: pm.ICAR("x", W=RING, sigma=pm.HalfNormal("s")),
    "no edge joins": lambda: pm.ICAR("x", W=np.kron(np.eye(2, dtype=int), RING)),
    "unknown share": lambda: pm.Normal("x", shape=3, transform=tr.ZeroSumTransform([-1])),
    "hand-written": lambda: pm.CustomDist("x", logp=lambda x: -pt.log1p(abs(x))),
    "free parent": lambda: pm.CustomDist("x", pm.Normal("m"), logp=lambda x, m: -((x - m) ** 2)),
    "infinite": tilted(lambda x: -pt.log(abs(x))),
    "too few": tilted(lambda x: x**2),
    "point mass": lambda: pm.Censored("x", pm.Normal.dist(), 0, 1),
    "has a point": lambda: pm.HurdleGamma("x", psi=0.5, alpha=2, beta=1),
    "no draw can": lambda: generative(lambda size: pt.clip(pm.Normal.dist(size=size), -1, 1)),
    "flat prior, which": lambda: generative(lambda size: pm.Flat.dist(size=size) + 1),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_unknown_masses_are_refused(cause):
    with pytest.raises(ig.NotDefinedError, match=cause):
        mass(REFUSED[cause], t="prior")


def test_a_good_fit_of_many_effects_spares_their_costly_integral(monkeypatch):
    monkeypatch.setattr("pymc_ig.core.budget.EVIDENCE_COSTLY_DRAW", 0)
    y = np.random.default_rng(0).normal(0, 1.05, 600)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a", 0, pm.HalfNormal("t"), shape=600), 0.3, observed=y)
    t, step = np.linspace(0.5, 1.5, 400, retstep=True)
    terms = stats.norm.logpdf(y, 0, np.hypot(t, 0.3)[:, None]).sum(1) + stats.halfnorm.logpdf(t)
    cells, _ = row((model, ig.fit(model, marginalize=[], random_seed=0, progressbar=False)))
    assert cells.evidence_method == "importance sampling"
    assert_right(cells, special.logsumexp(terms) + np.log(step))
