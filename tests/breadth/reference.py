"""PyMC's own density and simulator on flat vectors, and brute force on top of them.

Nothing here uses pymc_ig. JAX evaluates the density in batches, and steers NUTS. All derivatives
that are compared are differences.
"""

from functools import cached_property

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.graph.replace import clone_replace
from pytensor.xtensor import as_xtensor

from tests.breadth.families import family
from tests.breadth.integrals import Integral
from tests.breadth.numerics import curvature, repeated, slopes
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
        single = get_jaxified_graph(inputs, [output])
        function = jax.jit(jax.vmap(single))
    except NotImplementedError:
        single = None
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

    evaluate.single = single
    return evaluate


class Density:
    """Some terms of the log density of the data `y`, as a function of `w`."""

    def __init__(self, terms, y, keep):
        self.terms, self.y, self.keep = terms, y, keep

    def __call__(self, w):
        return self.terms(w, self.y)[..., self.keep].sum(-1)

    @cached_property
    def with_gradient(self):
        import jax

        single = self.terms.single
        return jax.jit(jax.value_and_grad(lambda w: single(w, self.y)[0][self.keep].sum()))


def _drawable(rv):
    """Return the Gaussian that an ICAR's density is, for PyMC cannot draw one."""
    adjacency, sigma, sum_sd = rv.owner.op.dist_params(rv.owner)
    laplacian, n = pt.diag(adjacency.sum(0)) - adjacency, adjacency.shape[0]
    cov = pt.linalg.inv(laplacian / sigma**2 + (sum_sd * n) ** -2)
    return pt.specify_shape(pm.MvNormal.dist(pt.zeros(n), cov), rv.type.shape)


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
        return Density(terms, y, keep)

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

    def simulate(self, random, most, seconds=1.2, data=True):
        """Return rows of `w` and `y`, with the variables in `random` drawn and the others true.

        Data that overflow NumPy's samplers are left out, up to 1 in 25.
        """
        model, at = self.model, self.point(self.truth)
        tilted = self.case.latents if self.penalties and random == tuple(self.case.latents) else []
        given = {model[name]: model[name].type() for name in tilted}
        fixed = {
            rv: rv.type.filter_variable(rv.type.make_constant(at[rv.name].astype(rv.dtype)))
            for rv in model.free_RVs
            if rv.name not in random
        }
        fields = [rv for rv in model.free_RVs if rv.owner.op.name == "icar" and rv not in fixed]
        fields = {rv: clone_replace(_drawable(rv), fixed) for rv in fields}
        outputs = [self._forward(), _join(model.observed_RVs if data else [])]
        outputs = clone_replace(outputs, fixed | fields | given)
        draw = pm.compile(list(given.values()), outputs, random_seed=1, mode=PYTHON)
        latents, lost = self._tilted(most) if tilted else None, []

        def allowed(i):  # an ordered prior is its distribution restricted to increasing values
            values = self.point(latents[i % most]) if tilted else {}
            try:
                w, y = draw(*(values[rv.name].astype(rv.dtype) for rv in given))
            except ValueError as error:
                lost.append(error)
                if len(lost) > 5 + i / 25:
                    raise
                return None
            return (w, y) if np.isfinite(w).all() else None

        w, y = map(np.array, zip(*repeated(allowed, most, seconds), strict=True))
        return w, y

    def _tilted(self, n):
        """Draw latents whose prior has a Potential: discrete ones, or Gaussian ones about 0."""
        logp, rng = self.logp([*self.case.latents, *self.penalties]), np.random.default_rng(0)
        if self.discrete[self.latent].any():
            states = Integral(logp, self.truth, self.latent, self.n_states)
            assert states.exact
            return rng.choice(states.w, n, p=states.weights)
        values, vectors = np.linalg.eigh(curvature(logp, self.truth, self.latent, 0.1))
        proper, w = values > 1e-8 * values.max(), np.tile(self.truth, (n, 1))
        root = vectors[:, proper] / np.sqrt(values[proper])
        w[:, self.latent] = rng.normal(size=(n, proper.sum())) @ root.T
        return w

    @cached_property
    def local_information(self):
        """The data's Fisher matrix at each row of `w`, if `families.py` has the distribution."""
        rv, *others = self.model.observed_RVs
        if others or not family(rv):
            return None
        (params, matrix), w = family(rv)(rv), pt.dvector()
        params = self._on(self.model.replace_rvs_by_values(params), w)
        function = batched([w], _join([x + np.zeros(self.data_shapes[0]) for x in params]))

        def information(w):
            rows = matrix(*np.split(function(w), len(params), axis=-1))
            d = np.split(slopes(function, w, self.continuous), len(params), axis=-1)
            return sum(
                (a * (entry * np.ones(a[:, 0].shape))[:, None]) @ b.mT
                for a, row in zip(d, rows, strict=True)
                for b, entry in zip(d, row, strict=True)
            )

        return information

    def scores(self, names, w, y, moving):
        return slopes(self.logp(names, y[..., None, :]), w, moving)

    @cached_property
    def n_states(self):
        """JAX gives an index out of range a finite density, so the range comes from simulation."""
        return 1 + int(self.simulate([*self.case.latents], 200)[0][:, self.latent].max())

    def integral(self, w, y=None, draws=8192, seed=0):
        """Integrate the latents out of the likelihood, at the parameters in `w`."""
        prior = [*self.case.latents, *self.penalties]
        states = self.n_states if self.discrete[self.latent].any() else 0
        joint = Integral(self.logp(prior + self.likelihood, y), w, self.latent, states, draws, seed)
        kinds = {self.model[name].owner.op.name for name in self.case.latents}
        if "flat" not in kinds and (self.penalties or "icar" in kinds):
            joint.normaliser = Integral(self.logp(prior), w, self.latent, states, draws, seed)
        return joint
