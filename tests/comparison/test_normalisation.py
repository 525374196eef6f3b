"""The evidence where a prior or a likelihood is written without its normalising constant."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc.distributions import transforms as tr
from scipy import special, stats

from tests.comparison.cases import row

NORM = stats.norm


@pytest.mark.slow_except("<lambda>[478]")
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
