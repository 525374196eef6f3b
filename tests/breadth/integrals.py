"""Integrals of a log density over some of its coordinates, by brute force."""

from itertools import product

import numpy as np
from scipy import stats
from scipy.special import logsumexp, softmax

from tests.breadth.numerics import curvature, mean_and_error, slopes


def mode(logp, w, moving, tolerance=1e-2):
    """Return a maximum by Newton's method, and a root of the inverse curvature there."""
    for _ in range(60):
        gradient = slopes(logp, w, moving)
        values, vectors = np.linalg.eigh(curvature(logp, w, moving))
        root = vectors / np.sqrt(np.maximum(abs(values), 1e-2))
        if np.sum((gradient @ root) ** 2) < tolerance:
            break
        trials = np.tile(w, (16, 1))
        trials[:, moving] += 0.5 ** np.arange(16)[:, None] * (root @ (gradient @ root))
        w = trials[np.nanargmax(logp(trials))]
    return w, root


class Integral:
    """Weighted draws of the coordinates `moving`: an enumeration, or importance sampling."""

    normaliser = None

    def __init__(self, logp, w, moving, states=0, draws=8192, seed=0):
        self.logp, self.rng, self.exact = logp, np.random.default_rng(seed), False
        if states:
            z, log_q = self._states(w, moving, draws, states)
        else:
            z, log_q = self._around_mode(w, moving, draws)
        self.w = np.tile(w, (len(z), 1))
        self.w[:, moving] = z
        self.log_weights = np.nan_to_num(logp(self.w) - log_q, nan=-np.inf, neginf=-np.inf)
        self.weights = softmax(self.log_weights)
        self.size = np.inf if self.exact else 1 / np.sum(self.weights**2)

    def _around_mode(self, w, moving, draws):
        w, root = mode(self.logp, w, moving)
        t = self.rng.standard_t(8, (draws, len(moving)))
        log_q = stats.t.logpdf(t, 8).sum(1) - np.linalg.slogdet(root)[1]
        return w[moving] + t @ root.T, log_q + np.log(draws)

    def _states(self, w, moving, draws, states):
        if not np.isfinite(self.logp(w)):  # other data may rule the true states out
            w = w.copy()
            w[moving] = states - 1
        trials = np.tile(w, (len(moving), states, 1))
        trials[np.arange(len(moving)), :, moving] = np.arange(states)
        logp = self.logp(trials)
        own = softmax(np.where(np.isnan(logp), -np.inf, logp), axis=1)  # each, given the others
        if np.prod((own != 0).sum(1), dtype=float) <= 1024:
            self.exact = True
            return np.array(list(product(*map(np.flatnonzero, own)))), 0
        z = (self.rng.random((draws, len(moving), 1)) > own.cumsum(1)).sum(-1)
        return z, np.log(own[np.arange(len(moving)), z]).sum(1) + np.log(draws)

    def log_value(self):
        value, error = logsumexp(self.log_weights), self.size**-0.5
        if self.normaliser:
            other, other_error = self.normaliser.log_value()
            return value - other, np.hypot(error, other_error)
        return value, error

    def mean(self, x, rows=slice(None)):
        """Return the weighted mean of `x`, a row for each draw, and its standard error."""
        weights = softmax(self.log_weights[rows])
        x, weights = x[rows][weights > 0], weights[weights > 0]
        mean = np.tensordot(weights, x, 1)
        return mean, np.sqrt(np.tensordot(weights**2, (x - mean) ** 2, 1)) * (not self.exact)

    def two_scores(self, moving):
        """Return two independent estimates of the gradient of the log integral."""
        scores = slopes(self.logp, self.w, moving)
        halves = [slice(None)] * 2 if self.exact else [slice(0, None, 2), slice(1, None, 2)]
        found = np.array([self.mean(scores, rows)[0] for rows in halves])
        return found - self.normaliser.two_scores(moving) if self.normaliser else found

    def derivatives(self, moving):
        """Return the score, its error, minus the Hessian by Louis' identity, and its error."""
        scores = slopes(self.logp, self.w, moving)
        score, score_error = self.mean(scores)
        spread, spread_error = self.mean((scores - score)[:, None] * (scores - score)[:, :, None])
        if self.exact:
            bend, error = self.mean(curvature(self.logp, self.w, moving))
        else:
            some = self.rng.choice(self.w, 400, p=self.weights)
            bend, error = mean_and_error(curvature(self.logp, some, moving))
            error = error * np.sqrt(1 + 400 / self.size)
        found = score, score_error, bend - spread, np.hypot(error, spread_error)
        if not self.normaliser:
            return found
        (a, b, c, d), (e, f, g, h) = found, self.normaliser.derivatives(moving)
        return a - e, np.hypot(b, f), c - g, np.hypot(d, h)


class Chain(Integral):
    """Draws of NUTS, where importance sampling fails. They give means, and no integral."""

    def __init__(self, logp, w, moving, draws=2000):
        import nutpie
        from nutpie.compiled_pyfunc import from_pyfunc

        self.logp, self.rng, self.exact = logp, np.random.default_rng(0), False

        def density(z):
            point = w.copy()
            point[moving] = z
            value, gradient = logp.with_gradient(point)
            return float(value), np.asarray(gradient)[moving]

        model = from_pyfunc(
            len(moving),
            lambda: density,
            lambda *seeds: lambda z: {"z": np.array(z)},
            [np.dtype(float)],
            [(len(moving),)],
            ["z"],
            make_initial_point_fn=lambda seed: w[moving],
        )
        options = {"tune": 400, "chains": 1, "seed": 0, "target_accept": 0.9, "progress_bar": False}
        self.w = np.tile(w, (draws, 1))
        self.w[:, moving] = nutpie.sample(model, draws=draws, **options).posterior["z"][0]
        self.weights = np.full(draws, 1 / draws)
        z = self.w[:, moving]
        self.size = np.min(z.var(0) / self.mean(z)[1] ** 2)

    def mean(self, x):
        return mean_and_error(np.array([part.mean(0) for part in np.split(x, 20)]))

    def log_value(self):
        return np.nan, np.nan


class Product:
    """An integral over coordinates that do not interact, as a sum over `nodes` for each one."""

    size = np.inf

    def __init__(self, logp, w, moving, nodes, width=1.0):
        self.logp, self.w, self.moving, self.nodes, self.width = logp, w, moving, nodes, width

    @staticmethod
    def applies(logp, w, moving, other):
        """Say whether moving them all to `other` adds up the effects of moving each."""
        trials = np.tile(w, (len(moving) + 1, 1))
        trials[np.arange(len(moving)), moving] = trials[-1, moving] = other
        changes = logp(trials) - logp(w)
        return np.isclose(changes[:-1].sum(), changes[-1], rtol=1e-9, atol=1e-9)

    def at(self, w):
        """Return the log integral at each row of `w`."""
        base = self.logp(w)
        total = np.array(base)
        for i in self.moving:
            trials = np.repeat(w[..., None, :], len(self.nodes), axis=-2)
            trials[..., i] = self.nodes
            terms = np.nan_to_num(self.logp(trials), nan=-np.inf, neginf=-np.inf)
            total += logsumexp(terms, axis=-1) - base + np.log(self.width)
        return total

    def log_value(self):
        return self.at(self.w), 0

    def derivatives(self, moving):
        """Return the score and minus the Hessian, from a tenth of the nodes."""
        coarse = Product(self.logp, self.w, self.moving, self.nodes[::10]).at
        return slopes(coarse, self.w, moving), 0, curvature(coarse, self.w, moving), 0
