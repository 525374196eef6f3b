"""Models with latents, and dense calculations that know nothing of the library."""

import numpy as np
import pymc as pm

import pymc_ig as ig


def se(information):
    """Return the standard errors, flattened in the order of the variables."""
    return np.sqrt(np.hstack([x.to_numpy().ravel() for x in information.crb().variance.values()]))


def latent_draws(model, at, names, n):
    """Return joint draws of the latents, given the data and these values of the rest."""
    options = {"draws": n, "resample": False, "random_seed": 0}
    fit = ig.fit(pm.do(model, at), marginalize=names, **options)
    return {name: x.values[0] for name, x in fit.posterior.data_vars.items()}


def slopes(function, theta, h=1e-5):
    theta = np.asarray(theta, float)
    steps = h * np.eye(len(theta))
    return np.array([(function(theta + e) - function(theta - e)) / (2 * h) for e in steps])


def curvature(function, theta, h=2e-4):
    return -slopes(lambda t: slopes(function, t, h), theta, h)


def gaussian_fisher(mean, cov, theta):
    """Return the Fisher matrix of N(mean(θ), cov(θ))."""
    precision, dm = np.linalg.inv(cov(np.asarray(theta, float))), slopes(mean, theta)
    dc = precision @ slopes(cov, theta)
    return dm @ precision @ dm.T + np.einsum("iab,jba->ij", dc, dc) / 2


def ar_in_noise(n):
    """Dauwels' AR(2), started at rest, with variances as parameters."""
    with pm.Model() as model:
        a, su, sw = pm.Normal("a", shape=2), pm.HalfNormal("su"), pm.HalfNormal("sw")
        rest = pm.Normal.dist(0, 1e-6, shape=2)
        x = pm.AR("x", a, sigma=pm.math.sqrt(su), init_dist=rest, shape=n + 2)
        pm.Normal("y", x[2:], pm.math.sqrt(sw), observed=np.zeros(n))
    return model


def glmm(groups, size, family, tau=1.0, seed=0, centred=True):
    """Return a random-intercept model, the true point, and the data as (group, row)."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(groups, size))
    eta = -0.5 + 0.7 * x + tau * rng.normal(size=(groups, 1))
    y = rng.poisson(np.exp(eta)) if family == "poisson" else rng.binomial(1, 1 / (1 + np.exp(-eta)))
    with pm.Model() as model:
        b, scale = pm.Normal("b", shape=2), pm.HalfNormal("tau")
        if centred:
            effect = pm.Normal("a", b[0], scale, shape=groups)
        else:
            effect = b[0] + scale * pm.Normal("a", shape=groups)
        eta = effect[:, None] + b[1] * x
        if family == "poisson":
            pm.Poisson("y", pm.math.exp(eta), observed=y)
        else:
            pm.Bernoulli("y", logit_p=eta, observed=y)
    return model, {"b": [-0.5, 0.7], "tau": tau}, x, y


def glmm_units(theta, x, y, family):
    """Return each group's log likelihood, on a fine fixed grid."""
    from scipy import special, stats

    z, h = np.linspace(-9, 9, 1201, retstep=True)
    eta = theta[0] + theta[1] * x + theta[2] * z[:, None, None]
    if family == "poisson":
        logp = y * eta - np.exp(eta) - special.gammaln(y + 1)
    else:
        logp = y * eta - np.logaddexp(0, eta)
    return special.logsumexp(logp.sum(-1) + stats.norm.logpdf(z)[:, None], axis=0) + np.log(h)


def ising(shape, seed=0, coupling=None):
    """Return a noisy picture of an Ising field, whose coupling is a parameter unless given."""
    y = np.random.default_rng(seed).normal(size=shape) + 0.3
    with pm.Model() as model:
        beta = pm.Normal("beta") if coupling is None else coupling
        s = 2 * pm.Bernoulli("z", 0.5, shape=shape) - 1
        pm.Potential("field", beta * ((s[1:] * s[:-1]).sum() + (s[:, 1:] * s[:, :-1]).sum()))
        pm.Normal("y", pm.HalfNormal("amp") * s, 1, observed=y)
    return model, y


def item_response(y):
    """Return the two-parameter logistic model of these answers (person, item)."""
    with pm.Model() as model:
        a, b = pm.LogNormal("a", shape=y.shape[1]), pm.Normal("b", shape=y.shape[1])
        pm.Bernoulli("y", logit_p=a * (pm.Normal("z", shape=(len(y), 1)) - b), observed=y)
    return model


def item_response_units(theta, y):
    """Return each person's log likelihood, on a fine grid."""
    (a, b), (z, step) = np.split(theta, 2), np.linspace(-8, 8, 1601, retstep=True)
    logit = a * (z[:, None] - b)
    logp = y @ logit.T - np.logaddexp(0, logit).sum(axis=1) - z**2 / 2
    return np.logaddexp.reduce(logp, axis=1) + np.log(step / np.sqrt(2 * np.pi))
