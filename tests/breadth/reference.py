"""PyMC's own density and simulator on flat vectors, and brute force on top of them.

Nothing here uses pymc_ig. JAX only evaluates the density in batches: derivatives are differences.
"""

import time
from functools import cached_property
from itertools import product

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.graph.replace import clone_replace
from pytensor.xtensor import as_xtensor
from scipy import stats
from scipy.special import logsumexp, softmax

from tests.peers import PYTHON

CHUNK = 256


def _tensor(x):
    return pt.as_tensor(x, allow_xtensor_conversion=True)


def _join(parts):
    return pt.concatenate([pt.zeros(0), *(_tensor(x).ravel().astype(float) for x in parts)])


def _split(flat, variables, shapes):
    """Map each variable to its part of `flat`."""
    parts, start = {}, 0
    for v, shape in zip(variables, shapes, strict=True):
        size = int(np.prod(shape))
        part = flat[start : start + size].reshape(tuple(shape)).astype(v.type.dtype)
        parts[v] = as_xtensor(part, dims=v.type.dims) if hasattr(v.type, "dims") else part
        start += size
    return parts


def batched(inputs, output):
    """Compile a function of vectors into one of rows of vectors."""
    import jax
    from pymc.sampling.jax import get_jaxified_graph

    try:
        function = jax.jit(jax.vmap(get_jaxified_graph(inputs, [output])))
    except NotImplementedError:
        one = pytensor.function(inputs, output, mode=PYTHON, on_unused_input="ignore")

        def function(*rows):
            return [[one(*row) for row in zip(*rows, strict=True)]]

    def evaluate(*arrays):
        lead = np.broadcast_shapes(*(a.shape[:-1] for a in arrays))
        n = int(np.prod(lead))
        arrays = [np.broadcast_to(a, (*(lead or [1]), a.shape[-1])) for a in arrays]
        found = []
        for start in range(0, n, CHUNK):
            rows = np.unravel_index(np.minimum(np.arange(start, start + CHUNK), n - 1), lead or [1])
            found.append(np.asarray(function(*(a[rows] for a in arrays))[0]))
        return np.concatenate(found)[:n].reshape(*lead, -1)

    return evaluate


def slopes(function, w, moving, step=1e-5):
    """Return central differences along the coordinates `moving`, on a new second-last axis."""
    moves = step * np.eye(w.shape[-1])[moving]
    return (function(w[..., None, :] + moves) - function(w[..., None, :] - moves)) / (2 * step)


def curvature(function, w, moving, step=1e-4):
    """Return minus the Hessian at each row of `w`."""
    moves = step * np.eye(w.shape[-1])[moving]
    i, j = np.triu_indices(len(moves), 1)
    moves, w = np.concatenate([moves, moves[i] + moves[j]]), w[..., None, :]
    bend = (2 * function(w) - function(w + moves) - function(w - moves)) / step**2
    own, pairs = np.split(bend, [len(moving)], axis=-1)
    matrix = own[..., None] * np.eye(len(moving))
    matrix[..., i, j] = matrix[..., j, i] = (pairs - own[..., i] - own[..., j]) / 2
    return matrix


def mean_and_error(x):
    return x.mean(0), x.std(0, ddof=1) / np.sqrt(len(x))


def second_moments(a, b):
    """Return the symmetrised mean of a bᵀ over rows, and a bound on its standard error."""
    mean, square = a.T @ b / len(a), (a * a).T @ (b * b) / len(a)
    error = np.sqrt(np.maximum(square - mean**2, 0) / len(a))
    return (mean + mean.T) / 2, (error + error.T) / 2


def repeated(job, most, seconds):
    """Collect `job(i)` until there are `most` results or the time is up. None is skipped."""
    found, end = [], time.process_time() + seconds
    for i in range(1000 * most):
        if (result := job(i)) is not None:
            found.append(result)
        if len(found) == most or time.process_time() > end:
            break
    return found


class Reference:
    """A case as functions of `w`, all of PyMC's coordinates, and `y`, all observed values."""

    def __init__(self, case):
        self.case, self.model = case, case.pymc
        model = self.model
        self.free = [rv.name for rv in model.free_RVs]
        self.values = [model.rvs_to_values[rv] for rv in model.free_RVs]
        initial = model.initial_point()
        model.rvs_to_initial_values = dict.fromkeys(model.free_RVs)  # or PyMC cannot copy it
        self.shapes = [initial[v.name].shape for v in self.values]
        self.owner = np.repeat(self.free, [initial[v.name].size for v in self.values])
        discrete = [rv.name for rv in model.free_RVs if not rv.dtype.startswith("float")]
        self.discrete = np.isin(self.owner, discrete)
        self.continuous = np.flatnonzero(~self.discrete)
        self.latent = np.flatnonzero(np.isin(self.owner, case.latents))
        self.parameters = np.setdiff1d(self.continuous, self.latent)
        self.initial = np.concatenate([initial[v.name].ravel() for v in self.values]).astype(float)
        data = [_tensor(model.rvs_to_values[rv]).eval(mode=PYTHON) for rv in model.observed_RVs]
        self.data_shapes = [x.shape for x in data]
        self.y = self.flat_data(
            dict(zip([rv.name for rv in model.observed_RVs], data, strict=True))
        )
        roles = case.potentials or {}
        self.penalties = [name for name, role in roles.items() if role == "prior"]
        self.likelihood = [rv.name for rv in model.observed_RVs]
        self.likelihood += [name for name, role in roles.items() if role == "likelihood"]
        self.terms = [v.name for v in model.basic_RVs + model.potentials]

    def flat_data(self, data):
        parts = [np.ravel(data[rv.name]) for rv in self.model.observed_RVs]
        return np.concatenate([np.zeros(0), *parts])

    @cached_property
    def centring(self):
        """The matrix from Bambi's reported intercept to that of centred predictors, in `w`."""
        matrix = np.eye(len(self.owner))
        for part in getattr(self.case.model, "distributional_components", {}).values():
            for term in part.common_terms.values():
                where = self.owner == term.name, self.owner == part.intercept_term.name
                matrix[np.ix_(*where)] = np.reshape(term.data.mean(0), (-1, 1))
        return matrix

    def _on(self, graphs, w):
        return clone_replace(graphs, _split(w, self.values, self.shapes), rebuild_strict=False)

    def _density(self, jacobian):
        model, w, y = self.model, pt.dvector(), pt.dvector()
        data = {rv: rv.type() for rv in model.observed_RVs}
        terms = pm.logprob.basic.transformed_conditional_logp(
            model.basic_RVs,
            rvs_to_values=model.rvs_to_values | data,
            rvs_to_transforms=model.rvs_to_transforms,
            jacobian=jacobian,
        )
        terms += model.replace_rvs_by_values(model.potentials) if model.potentials else []
        sums = self._on(pt.stack([_tensor(t).sum() for t in terms]), w)
        parts = _split(y, list(data.values()), self.data_shapes)
        return batched([w, y], clone_replace(sums, parts, rebuild_strict=False))

    _with_jacobian = cached_property(lambda self: self._density(True))
    _without_jacobian = cached_property(lambda self: self._density(False))

    def logp(self, names=None, y=None, jacobian=True):
        """Return the sum of these terms, by default all, as a function of `w`."""
        terms = self._with_jacobian if jacobian else self._without_jacobian
        keep, y = np.isin(self.terms, names or self.terms), self.y if y is None else y
        return lambda w: terms(w, y)[..., keep].sum(-1)

    @cached_property
    def quantities(self):
        """The names of the continuous variables and Deterministics that get bounds."""
        names = [name for name in self.free if name in self.owner[self.continuous]]
        return names + [d.name for d in self.model.deterministics]

    @cached_property
    def _natural(self):
        model, w = self.model, pt.dvector()
        parts = self._on(
            model.replace_rvs_by_values(model.free_RVs), w @ np.linalg.inv(self.centring)
        )
        if model.deterministics:
            parts += self._on(model.replace_rvs_by_values(model.deterministics), w)
        once = pytensor.function([w], [_tensor(x) for x in parts], mode=PYTHON)(self.initial)
        names = [v.name for v in model.free_RVs + model.deterministics]
        shapes = {name: x.shape for name, x in zip(names, once, strict=True)}
        return batched([w], _join(parts)), np.repeat(names, [x.size for x in once]), shapes

    def natural(self, w, names):
        """Return the named variables on the user's scale, joined."""
        function, owner, _ = self._natural
        return function(w)[..., np.concatenate([np.flatnonzero(owner == n) for n in names])]

    def point(self, w):
        """Return the values of the PyMC model's own variables."""
        w, shapes = w @ self.centring, self._natural[2]
        return {name: self.natural(w, [name]).reshape(shapes[name]) for name in self.free}

    def gradients(self, w, names, moving):
        """Return a row for each element of the named variables."""
        return slopes(lambda w: self.natural(w, names), w, moving).mT

    def _forward(self):
        pairs = [(rv, self.model.rvs_to_transforms[rv]) for rv in self.model.free_RVs]
        return _join([t.forward(rv, *rv.owner.inputs) if t else rv for rv, t in pairs])

    @cached_property
    def _unconstrain(self):
        x, shapes = pt.dvector(), [np.shape(self.case.at[name]) for name in self.free]
        parts = _split(x, self.model.free_RVs, shapes)
        w = clone_replace(self._forward(), parts, rebuild_strict=False)
        return batched([x], w @ self.centring)

    def unconstrain(self, point):
        """Return `w` for values on the user's scale; what they leave out keeps its true value."""
        return self._unconstrain(
            np.concatenate([np.ravel((self.case.at | point)[n]) for n in self.free]).astype(float)
        )

    def unconstrain_draws(self, posterior):
        n = posterior.sizes["chain"] * posterior.sizes["draw"]
        parts = [posterior[name].to_numpy().reshape(n, -1) for name in self.free]
        return self._unconstrain(np.hstack(parts).astype(float))

    @cached_property
    def truth(self):
        return self.unconstrain({})

    def simulate(self, random, most, seconds=1.2):
        """Return rows of `w` and `y`, with the variables in `random` drawn and the others true."""
        model, at = self.model, self.point(self.truth)
        fixed = {
            rv: rv.type.filter_variable(rv.type.make_constant(at[rv.name].astype(rv.dtype)))
            for rv in model.free_RVs
            if rv.name not in random
        }
        outputs = clone_replace([self._forward(), _join(model.observed_RVs)], fixed)
        draw = pm.compile([], outputs, random_seed=1, mode=PYTHON)

        def allowed(_):  # an ordered prior is its distribution restricted to increasing values
            w, y = draw()
            return (w, y) if np.isfinite(w).all() else None

        w, y = map(np.array, zip(*repeated(allowed, most, seconds), strict=True))
        return w, y

    def scores(self, names, w, y, moving):
        return slopes(self.logp(names, y[..., None, :]), w, moving)

    @cached_property
    def _n_states(self):
        """JAX gives an index out of range a finite density, so the range comes from simulation."""
        return 1 + int(self.simulate(self.case.latents, 200)[0][:, self.latent].max())

    def integral(self, w, y=None, draws=8192, seed=0):
        """Integrate the latents out of the likelihood, at the parameters in `w`."""
        prior = [*self.case.latents, *self.penalties]
        states = self._n_states if self.discrete[self.latent].any() else 0
        joint = Integral(self.logp(prior + self.likelihood, y), w, self.latent, states, draws, seed)
        kinds = {self.model[name].owner.op.name for name in self.case.latents}
        if "flat" not in kinds and (self.penalties or "icar" in kinds):
            joint.normaliser = Integral(self.logp(prior), w, self.latent, states, draws, seed)
        return joint


def mode(logp, w, moving):
    """Return a maximum by Newton's method, and a root of the inverse curvature there."""
    for _ in range(60):
        gradient = slopes(logp, w, moving)
        values, vectors = np.linalg.eigh(curvature(logp, w, moving))
        root = vectors / np.sqrt(np.maximum(abs(values), 1e-2))
        if np.sum((gradient @ root) ** 2) < 1e-2:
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


def inverse_form(matrix, rows, tolerance=1e-9):
    """Return each row's quadratic form in the inverse, densely: inf outside the matrix's range."""
    scale = np.where(np.diag(matrix) > 0, np.diag(matrix), 1) ** -0.5
    values, vectors = np.linalg.eigh(matrix * scale * scale[:, None])
    parts, seen = ((rows * scale) @ vectors) ** 2, values > tolerance
    hidden = parts[:, ~seen].sum(1) > 1e-10 * parts.sum(1)
    return np.where(hidden, np.inf, parts[:, seen] @ (1 / values[seen]))
