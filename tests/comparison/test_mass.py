"""The prior's mass, against closed forms and against integrals of PyMC's own compiled density."""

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

RING = np.roll(np.eye(4, dtype=int), 1, 0) + np.roll(np.eye(4, dtype=int), -1, 0)
RING[0, 2] = RING[2, 0] = 1
NORM = stats.norm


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


@pytest.mark.parametrize(
    "build",
    [
        lambda: pm.LKJCholeskyCov("x", n=3, eta=2.5, sd_dist=pm.LogNormal.dist(0, 0.3)),
        lambda: pm.LKJCholeskyCov("x", n=2, eta=1, sd_dist=pm.Gamma.dist(9, 3, shape=2)),
        lambda: pm.LKJCorr("x", n=3, eta=4),
        lambda: pm.Wishart("x", nu=9, V=np.eye(2)),
        lambda: pm.Dirichlet("x", [2, 3, 4, 5]),
        lambda: pm.StickBreakingWeights("x", alpha=2, K=2),
        lambda: pm.VonMises("x", 3, 0.5),
        lambda: pm.TruncatedNormal("x", 1, 2, lower=0),
        lambda: pm.AR("x", [0.5], init_dist=pm.Normal.dist(), shape=4),
    ],
)
def test_a_model_without_data_has_evidence_one(build):
    with pm.Model() as model:
        build()
    cells, _ = row(model)
    assert abs(cells.log_evidence) < 4 * cells.log_evidence_mcse + 1e-6 < 0.05
    assert not cells.elbo > 4 * cells.elbo_mcse + 1e-6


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


def test_the_role_of_a_potential_decides_the_evidence():
    with pm.Model() as model:
        x = pm.Normal("x")
        pm.Potential("t", pm.logp(pm.Normal.dist(x, 1), 0.0))
        pm.Normal("y", x, observed=[1.0, 2.0])
    cells, reasons = row(model)
    assert np.isnan(cells[["log_evidence", "elbo", "laplace_evidence"]].astype(float)).all()
    assert "potentials={'t': 'prior'}" in reasons["log_evidence"]
    assert cells.elbo_gap == pytest.approx(0, abs=1e-3)
    both = stats.multivariate_normal(cov=np.eye(3) + 1).logpdf([0, 1, 2])
    for role, truth in {"likelihood": both, "prior": both - NORM(0, 2**0.5).logpdf(0)}.items():
        cells, _ = row(model, potentials={"t": role})
        for column in ("log_evidence", "elbo", "laplace_evidence"):
            assert cells[column] == pytest.approx(truth, abs=0.015)


def test_an_ordered_pair_against_a_grid():
    with pm.Model() as model:
        x = pm.Normal("x", shape=2, transform=tr.ordered, initval=[-1, 1])
        pm.Normal("y", x, observed=[0.5, 0.2])
    t = np.linspace(-7, 7, 700)
    a, b = (NORM.pdf(t) * NORM.pdf(y - t) * (t[1] - t[0]) for y in (0.5, 0.2))
    truth = np.log(2 * b @ (np.cumsum(a) - a / 2))
    assert row(model)[0].log_evidence == pytest.approx(truth, abs=0.02)


@pytest.mark.parametrize(
    ("logp", "y", "whole"),
    [
        (lambda y, m: -((y - m) ** 2) / 2, [0.3, -1.2], False),
        (lambda y, m: -((y - m) ** 2) / 2 - np.log(2 * np.pi) / 2, [0.3, -1.2], True),
        (lambda y, m: m - pt.exp(m) * y, [0.3, 1.2], True),
        (lambda y, m: m * y - pt.exp(m), [0.0, 3.0], False),
        (lambda y, m: m * y - pt.exp(m) - pt.gammaln(y + 1), [0.0, 3.0], True),
    ],
)
def test_a_hand_written_likelihood_must_integrate_to_one(logp, y, whole):
    with pm.Model() as model:
        pm.CustomDist("y", pm.Normal("m"), logp=logp, observed=y)
    cells, reasons = row(model)
    if whole:
        m = np.linspace(-8, 8, 801)
        terms = logp(pt.as_tensor(y)[:, None], pt.as_tensor(m)).eval(mode="FAST_COMPILE")
        truth = special.logsumexp(terms.sum(axis=0) + NORM.logpdf(m), b=0.02)
        assert cells.log_evidence == pytest.approx(truth, abs=0.02)
    else:
        assert all("normalising constant" in reasons[c] for c in ("log_evidence", "elpd", "bic"))
