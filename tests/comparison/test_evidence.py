"""The evidence and the ELBO, against closed forms and quadrature."""

from functools import partial
from itertools import product

import numpy as np
import pymc as pm
import pytest
from scipy import signal, special, stats

import pymc_ig as ig
from tests.comparison import cases
from tests.comparison.cases import fit, row, table, tree

pytestmark = pytest.mark.filterwarnings("ignore::pymc_ig.PoorFitWarning")


def assert_right(cells, truth, most=0.015):
    assert abs(cells.log_evidence - truth) < 4 * cells.log_evidence_mcse + 1e-4
    assert cells.log_evidence_mcse < most


@pytest.mark.parametrize(
    "case",
    [
        cases.regression,
        cases.beta_binomial,
        *(partial(case, c) for case in (cases.schools, cases.radon) for c in (True, False)),
    ],
)
def test_a_bare_model(case):
    model, truth = case()
    cells, _ = row(model)
    assert_right(cells, truth)
    assert cells.elbo < truth + 3 * cells.elbo_mcse
    assert cells.elbo_gap == pytest.approx(cells.log_evidence - cells.elbo)


@pytest.mark.slow
def test_the_error_of_bridge_sampling_allows_for_autocorrelation():
    (model, truth), rng, z = cases.beta_binomial(), np.random.default_rng(0), []
    for _ in range(60):
        chains = signal.lfilter([0.6], [1, -0.8], rng.normal(size=(4, 1050)))[:, 50:]
        idata = tree(chain=True, p=stats.beta(4, 29).ppf(special.ndtr(chains)))
        cells, _ = row((model, idata), random_seed=rng)
        assert cells.evidence_method == "bridge sampling"
        z.append((cells.log_evidence - truth) / cells.log_evidence_mcse)
    assert 0.7 < np.sqrt(np.mean(np.square(z))) < 1.3


@pytest.mark.slow_except("shifted", "diverged")
@pytest.mark.parametrize("fault", ["none", "narrow", "shifted", "apart", "diverged", "unmarked"])
def test_draws_that_are_not_the_posterior_are_not_bridged(fault):
    model, truth = cases.regression()
    draws = cases.regression_draws(np.random.default_rng(0))
    b, mean = draws["b"], draws["b"].mean(axis=(0, 1))
    apart = b + np.r_[0, 0.4][:, None, None]
    draws["b"] = {"narrow": (b + mean) / 2, "shifted": b + 0.15, "apart": apart}.get(fault, b)
    idata = tree(chain=fault != "unmarked", **draws)
    if fault == "diverged":
        idata["sample_stats"]["diverging"][0, 0] = True
    cells, _ = row((model, idata))
    assert_right(cells, truth)
    assert cells.evidence_method.startswith("bridge") == (fault == "none")
    assert ("doubtful" in cells.notes) == (fault not in ("none", "unmarked"))


def test_approximations_of_one_model_compare_by_their_gaps():
    X, y = cases.regression_data()
    with pm.Model() as model:
        pm.Normal("y", X @ pm.Normal("b", shape=3), 1, observed=y)
    precision, rng = X.T @ X + np.eye(3), np.random.default_rng(0)
    mean, sd = np.linalg.solve(precision, X.T @ y), np.diag(precision) ** -0.5
    gap = -np.log(sd).sum() - np.linalg.slogdet(precision)[1] / 2
    full = rng.multivariate_normal(mean, np.linalg.inv(precision) / 2, (1, 2000))
    found = table(
        {
            "full": (model, fit(model)),
            "mean field": (model, fit(model, family="mean_field")),
            "like ADVI": (model, tree(b=rng.normal(mean, sd, (1, 2000, 3)))),
            "too narrow": (model, tree(b=full)),
            "no Gaussian": (model, tree(b=mean + sd * rng.laplace(size=(1, 2000, 3)))),
        }
    )
    truth = stats.multivariate_normal(cov=np.eye(60) + X @ X.T).logpdf(y)
    gaps = {"full": 0, "mean field": gap, "like ADVI": gap, "too narrow": 1.5 * np.log(2) - 0.75}
    for name, cells in found.iterrows():
        assert_right(cells, truth)
        assert cells.laplace_evidence == pytest.approx(truth, abs=1e-6)
        if name in gaps:
            assert abs(cells.elbo_gap - gaps[name]) < 4 * cells.elbo_gap_mcse + 1e-6 < 0.1
    assert "no stored density" in found.attrs["reasons"]["no Gaussian"]["elbo"]


def test_the_elbo_of_gaussian_draws_has_no_bias_in_many_dimensions():
    with pm.Model() as model:
        pm.Normal("x", shape=40)
    cov, rng = (np.eye(40) + 0.02), np.random.default_rng(0)
    cells, _ = row((model, tree(x=rng.multivariate_normal(np.zeros(40), cov * 1.0, (1, 2000)))))
    truth = (np.linalg.slogdet(cov)[1] - np.trace(cov) + 40) / 2
    assert abs(cells.elbo - truth) < 4 * cells.elbo_mcse < 0.12


@pytest.mark.slow
@pytest.mark.parametrize(("means", "labels"), [(0, False), ([-0.5, 0.5], False), (0, True)])
def test_every_order_of_a_mixtures_labels_counts(means, labels):
    y, means = np.array([-3.2, -2.9, -3.5, -2.4, 2.6, 3.1, 3.3]), np.zeros(2) + means
    with pm.Model() as model:
        w, mu = pm.Dirichlet("w", np.ones(2)), pm.Normal("mu", means, 3, initval=[-1, 1])
        if labels:
            pm.Normal("y", mu[pm.Categorical("z", w, shape=7)], 1, observed=y)
        else:
            pm.NormalMixture("y", w, mu, 1, observed=y)
    terms = []
    for z in map(np.array, product([0, 1], repeat=7)):
        cov = np.eye(7) + 9 * (z[:, None] == z)
        weight = special.betaln(1 + z.sum(), 8 - z.sum())
        terms.append(weight + stats.multivariate_normal(means[z], cov).logpdf(y))
    cells, _ = row(model)
    assert_right(cells, special.logsumexp(terms))
    assert cells.laplace_evidence == pytest.approx(special.logsumexp(terms), abs=0.15)


def test_a_mode_at_the_other_sign_leaves_the_evidence_empty():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a") ** 2, 0.1, observed=[4.0, 4.0])
    a = np.random.default_rng(0).normal(1.9994, 0.0177, (2, 500))
    _, reasons = row((model, tree(chain=True, a=a)))
    assert all("opposite sign of 'a'" in reasons[c] for c in ("log_evidence", "laplace_evidence"))


def test_a_centred_funnel_with_counts_agrees_with_simulation_from_the_prior():
    y, rng = np.array([0, 2, 1, 0, 3, 1]), np.random.default_rng(0)
    with pm.Model() as model:
        sd = pm.HalfNormal("sd")
        z = pm.GaussianRandomWalk("z", sigma=sd, init_dist=pm.Normal.dist(), shape=6)
        pm.Poisson("y", pm.math.exp(z), observed=y)
    steps = rng.normal(size=(10**6, 6))
    steps[:, 1:] *= abs(rng.normal(size=(10**6, 1)))
    z = steps.cumsum(axis=1)
    terms = (y * z - np.exp(z) - special.gammaln(y + 1)).sum(axis=1)
    cells, reasons = row(model)
    assert cells.log_evidence == pytest.approx(special.logsumexp(terms, b=1e-6), abs=0.025)
    assert "marginalize=['z']" in reasons["laplace_evidence"]


def test_discrete_variables_alone_are_summed_exactly():
    with pm.Model() as model:
        pm.Poisson("y", 1 + 2 * pm.Bernoulli("z", 0.3), observed=[2, 4])
    truth = np.log([0.7, 0.3] @ stats.poisson([[1], [3]]).pmf([2, 4]).prod(axis=1))
    cells, _ = row(model)
    assert (cells.log_evidence, cells.log_evidence_mcse) == (pytest.approx(truth), 0)


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
def test_missing_values_are_integrated_out():
    with pm.Model() as gaps:
        pm.Normal("y", pm.Normal("m"), observed=[1.0, np.nan, 2.0, 0.5])
    with pm.Model() as dropped:
        pm.Normal("y", pm.Normal("m"), observed=[1.0, 2.0, 0.5])
    truth = stats.multivariate_normal(cov=np.eye(3) + 1).logpdf([1, 2, 0.5])
    found = table({"gaps": gaps, "dropped": dropped})
    for column in ("log_evidence", "laplace_evidence", "elbo"):
        np.testing.assert_allclose(found[column], truth, atol=0.01)
    assert np.ptp(found["bic"]) < 1e-6


def test_bambis_prior_is_on_the_centred_intercept():
    bambi, pd = pytest.importorskip("bambi"), pytest.importorskip("pandas")
    X, y = cases.regression_data(k=1)
    x, normal = X[:, 0] + 3, bambi.Prior("Normal", mu=0, sigma=1)
    priors = {"Intercept": normal, "x": normal, "sigma": 1.0}
    model = bambi.Model("y ~ x", pd.DataFrame({"x": x, "y": y}), priors=priors)
    model.build()
    cov = np.eye(60) + 1 + np.outer(x - x.mean(), x - x.mean())
    assert_right(row(model)[0], stats.multivariate_normal(cov=cov).logpdf(y))


def test_heavy_tailed_weights_are_not_averaged():
    with pm.Model() as model:
        pm.Cauchy("x", 0, 1, shape=60)
    cells, reasons = row(model, draws=500)
    assert np.isnan(cells.log_evidence) and "too uneven" in reasons["log_evidence"]


def test_the_fit_of_another_model_is_refused():
    with pm.Model() as other:
        pm.Binomial("y", 10, pm.Beta("p", 5, 2), observed=[1, 0, 2])
    with pytest.raises(ValueError, match="another model"):
        ig.compare({"m": (cases.beta_binomial()[0], fit(other))}, progressbar=False)


def test_a_chain_in_one_of_several_modes_gives_no_evidence():
    with pm.Model() as model:
        pm.Normal("y", pm.math.sin(pm.Uniform("a", 0, 20)), 0.1, observed=[0.5] * 3)
    a = np.random.default_rng(0).normal(13 * np.pi / 6, 0.067, (2, 500))
    _, reasons = row((model, tree(chain=True, a=a)))
    assert all("second mode" in reasons[c] for c in ("log_evidence", "laplace_evidence"))


def test_the_weight_of_two_components_changes_places_with_them():
    y = np.array([-4.0, -3.5, *np.linspace(1, 3, 30)])
    with pm.Model() as model:
        z = pm.Bernoulli("z", pm.Beta("w", 1, 1), shape=32)
        pm.Normal("y", pm.Normal("mu", 0, 5, shape=2, initval=[0, 1])[z], 0.5, observed=y)
    parts = [
        stats.multivariate_normal(cov=np.eye(len(x)) / 4 + 25).logpdf(x) for x in (y[:2], y[2:])
    ]
    assert_right(row(model)[0], np.log(2) + special.betaln(3, 31) + sum(parts))


def test_components_in_separate_variables_are_refused():
    with pm.Model() as model:
        parts = [pm.Normal.dist(pm.Normal(name, initval=i)) for i, name in enumerate("ab")]
        pm.Mixture("y", [0.5, 0.5], parts, observed=[-3.0, 3.0])
    assert "'a' and 'b' can change places" in row(model)[1]["log_evidence"]


def two_clusters():
    """Return rows of two far clusters in the plane, and the evidence for either labelling."""
    rng = np.random.default_rng(0)
    parts = [rng.normal(centre, 1, (n, 2)) for centre, n in [([-5, 2], 900), ([6, 9], 400)]]
    means = np.array([x.mean(axis=0) for x in parts])
    truth = special.betaln(901, 401)
    for x, mean in zip(parts, means, strict=True):
        truth += stats.norm(mean).logpdf(x).sum() + np.log(2 * np.pi / len(x))
        truth += stats.norm(0, np.sqrt(100 + 1 / len(x))).logpdf(mean).sum()
    return np.vstack(parts), means, truth


@pytest.mark.slow
@pytest.mark.parametrize("by_hand", [False, True])
def test_labels_are_told_from_other_axes_of_their_length(by_hand):
    y, means, truth = two_clusters()
    with pm.Model() as model:
        w = pm.Dirichlet("w", np.ones(2))
        mu = pm.Normal("mu", 0, 10, shape=(2, 2), initval=means)
        pm.Normal("other", pm.Normal("b", shape=2), observed=[3.0, -3.0])
        if by_hand:
            each = pm.logp(pm.Normal.dist(mu), y[:, None]).sum(axis=2) + pm.math.log(w)
            pm.Potential("y", pm.math.logsumexp(each, axis=1))
        else:
            pm.Mixture("y", w, pm.MvNormal.dist(mu, np.eye(2)), observed=y)
    cells, _ = row(model, potentials={"y": "likelihood"} if by_hand else None)
    assert_right(cells, truth + np.log(2) + 2 * stats.norm(0, 2**0.5).logpdf(3))


def test_two_mixtures_are_refused():
    y = np.r_[np.linspace(-6, -4, 20), np.linspace(4, 6, 20)]
    with pm.Model() as model:
        for name in "ab":
            mu = pm.Normal(name, 0, 5, shape=2, initval=[-5, 5])
            pm.NormalMixture(f"y{name}", [0.5, 0.5], mu, 1, observed=y)
    assert "More than one set of labels" in row(model)[1]["log_evidence"]


def test_the_sign_of_one_element_is_tried_in_a_large_model():
    rng = np.random.default_rng(0)
    x = rng.normal(size=5000)
    with pm.Model() as model:
        b = pm.Normal("b", 0, 3, shape=2, initval=[1, 1])
        pm.Normal("y", b[0] ** 2 + b[1] * x, observed=rng.normal(4 + x))
    assert "opposite sign of 'b'" in row(model)[1]["log_evidence"]


@pytest.mark.parametrize("frequency", [0.7, 4.1])
def test_a_narrow_mode_far_from_the_start_is_found(frequency):
    t, grid = np.linspace(0, 20, 400), np.linspace(0, 5, 5001)
    y = np.random.default_rng(0).normal(np.sin(frequency * t))
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a") * pm.math.sin(pm.Uniform("f", 0, 5) * t), observed=y)
    waves = np.sin(grid[:, None] * t)
    precision = 1 + (waves**2).sum(axis=1)
    gain = special.logsumexp((waves @ y) ** 2 / precision / 2 - np.log(precision) / 2)
    assert_right(row(model)[0], gain - np.log(5000) + stats.norm.logpdf(y).sum())


def test_a_beta_prior_keeps_the_mass_that_rounds_to_one():
    with pm.Model() as model:
        pm.Binomial("y", 10, pm.Beta("p", 0.05, 0.05), observed=10)
    assert_right(row(model)[0], stats.betabinom.logpmf(10, 10, 0.05, 0.05), most=0.02)
