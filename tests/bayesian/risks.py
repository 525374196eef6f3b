"""Bayes risks in plain NumPy, with no use of the library or of PyMC.

Each function returns, by variable, the losses (data set, element) of the posterior mean.
"""

import numpy as np
from scipy import special, stats


def gaussian(design, root, scale, noise, n, rng):
    """y = design @ root(τ) @ z + σ e, with z and e standard Normal.

    Given τ and σ the posterior is Gaussian, and those two are summed over a grid in their logs.
    `scale` and `noise` are their priors; `scale` may be None. Returns the losses of root(τ) @ z,
    z, τ and σ.
    """

    def grid(prior, step):
        x = np.exp(np.arange(*np.log(prior.ppf([2e-4, 1 - 1e-6])), step))
        return x, prior.logpdf(x) + np.log(x)

    taus, tau_mass = grid(scale, 0.12) if scale else (np.ones(1), np.zeros(1))
    sigmas, sigma_mass = grid(noise, 0.05)
    base, slope = root(0.0), root(1.0) - root(0.0)  # root is affine in τ
    basis, reduced = np.linalg.qr(design)
    spare = len(design) - basis.shape[1]
    svds = [np.linalg.svd(reduced @ root(tau), full_matrices=False) for tau in taus]
    losses = []
    for _ in range(-(-n // 250)):
        z, sigma = rng.normal(size=(250, base.shape[1])), noise.rvs(250, random_state=rng)
        tau = scale.rvs(250, random_state=rng) if scale else np.ones(250)
        theta = z @ base.T + tau[:, None] * (z @ slope.T)
        y = theta @ design.T + sigma[:, None] * rng.normal(size=(250, len(design)))
        inside = y @ basis
        residual = ((y - inside @ basis.T) ** 2).sum(axis=1, keepdims=True)
        logs = np.empty((len(taus), 250, len(sigmas)))
        for i, (u, s, _) in enumerate(svds):
            variances = s[:, None] ** 2 + sigmas**2
            logs[i] = (
                tau_mass[i] - ((inside @ u) ** 2 @ (1 / variances) + np.log(variances).sum(0)) / 2
            )
        logs += sigma_mass - residual / sigmas**2 / 2 - spare * np.log(sigmas)
        weights = np.exp((logs - logs.max(axis=(0, 2), keepdims=True)).clip(-60))
        weights /= weights.sum(axis=(0, 2), keepdims=True)
        z_hat, theta_hat = 0, 0
        for t, w, (u, s, vt) in zip(taus, weights, svds, strict=True):
            part = (inside @ u * (w @ (s / (s**2 + sigmas[:, None] ** 2)))) @ vt
            z_hat, theta_hat = z_hat + part, theta_hat + part @ root(t).T
        scales = taus @ weights.sum(axis=2) - tau, weights.sum(axis=0) @ sigmas - sigma
        losses.append([theta_hat - theta, z_hat - z, *(x[:, None] for x in scales)])
    return [np.vstack(parts) ** 2 for parts in zip(*losses, strict=True)]


def glm(design, prior_sd, family, n, rng, samples=400):
    """Posterior variances of a logistic or Poisson regression, by importance sampling."""
    p, losses = design.shape[1], []
    link, cumulant = {
        "logistic": (special.expit, lambda x: np.maximum(x, 0) + np.log1p(np.exp(-abs(x)))),
        "poisson": (np.exp, np.exp),
    }[family]
    for _ in range(n):
        b = rng.normal(0, prior_sd, p)
        mean = link(design @ b)
        y = rng.poisson(mean) if family == "poisson" else rng.random(len(mean)) < mean
        for _ in range(8):  # Newton's method, to centre the proposal
            mean = link(design @ b)
            weight = mean if family == "poisson" else mean * (1 - mean)
            cov = np.linalg.inv(design.T * weight @ design + np.eye(p) / prior_sd**2)
            b = b + (cov @ (design.T @ (y - mean) - b / prior_sd**2)).clip(-1, 1)
        t = rng.normal(size=(samples, p)) / np.sqrt(rng.chisquare(8, (samples, 1)) / 8)
        draws = b + t @ np.linalg.cholesky(cov).T
        eta = draws @ design.T
        logs = eta @ y - cumulant(eta).sum(axis=1) - (draws**2).sum(axis=1) / prior_sd**2 / 2
        w = special.softmax(logs + (8 + p) / 2 * np.log1p((t**2).sum(axis=1) / 8))
        losses.append(w @ (draws - w @ draws) ** 2 / (1 - w @ w))
    return np.array(losses)


def scalar(prior, simulate, log_likelihood, n, rng, points=2000):
    """Posterior variances of one parameter, on a grid of its prior's quantiles."""
    grid = prior.ppf((np.arange(points) + 0.5) / points)
    data = simulate(prior.rvs(n, random_state=rng), rng)
    losses = []
    for y in np.array_split(data, -(-n // 500)):
        w = special.softmax(log_likelihood(y[:, None], grid), axis=1)
        losses.append(w @ grid**2 - (w @ grid) ** 2)
    return np.concatenate(losses)[:, None]


def normal_mean(prior, sd, n, rng):
    """The same for one observation N(θ, sd)."""
    return scalar(
        prior, lambda t, r: r.normal(t, sd), lambda y, t: -(((y - t) / sd) ** 2) / 2, n, rng
    )


HALF_NORMAL = stats.halfnorm()
