"""Variational EM's mean-field E-step: the e-projection onto independent latents.

Its `log_likelihood` is the lower bound (ELBO). Its "missing information" is how much the bound's
curvature falls short of Q's, because the projection moves with the parameters.
"""

from functools import cached_property, partial

import numpy as np
from scipy import sparse, special

from pymc_ig.core.errors import NotDefinedError, listing
from pymc_ig.engine.batches import Values
from pymc_ig.estimation.objective import Given
from pymc_ig.latent import Conditional, Marginal
from pymc_ig.latent.methods.discrete import Discrete, Messages
from pymc_ig.latent.methods.gaussian import GaussianConditional
from pymc_ig.latent.methods.loopy import Loopy
from pymc_ig.latent.precision import LatentPrecision
from pymc_ig.numerics.linalg.batched_precision import BatchedPrecision

_SWEEPS = 2000  # at most; stopping early only loosens the bound
_SETTLED = 1e-11  # a change in a probability, small enough to take differences of the result
_FLOOR = -1e6  # stands for an impossible entry while the projection moves off it


def mean_field(m: Marginal) -> Given:
    """Return the projection for these latents."""
    f = m.integrand
    if m.prior is None and not f.real:
        return partial(_discrete, Messages(f, _Sweeps))
    if m.prior is None and m.method.exactly_gaussian:
        return lambda values, near: _Independent(m.curvature, values)
    raise NotDefinedError(
        "form='mean_field' needs latents with a normalised density that are all discrete, or all "
        f"Gaussian given the rest, unlike {listing(repr(v.name) for v in m.reading.latents)}. "
        "Use form='exact'."
    )


class _Independent(GaussianConditional):
    """The best independent Gaussians keep the mean, and the diagonal of the precision."""

    def __init__(self, curvature: LatentPrecision, values: Values) -> None:
        mean, self._whole = curvature.gaussian(values)
        probes = curvature.probes
        diagonal = BatchedPrecision(probes, self._whole.entries * (probes.rows == probes.cols))
        super().__init__(curvature, values, mean, diagonal)

    @cached_property
    def missing_information(self) -> np.ndarray:
        curvature, diagonal = self.curvature, self.curvature.probes.diagonal
        slopes, changes = curvature.changes(self.values, self.mean, self._whole, self.packing)
        involved = curvature.varying_slots(self.packing)
        total = slopes[:, 0] @ self._whole.solve(slopes)[:, 0].T
        relative = changes[:, 0, diagonal] / self._whole.entries[0, diagonal]
        total[np.ix_(involved, involved)] += relative @ relative.T / 2
        return total[None]


class _Sweeps(Loopy):
    """Coordinate ascent. Latents of one colour share no table, and are updated together."""

    start: np.ndarray | None = None

    def __init__(self, sizes: np.ndarray, scopes: np.ndarray, *rest: np.ndarray) -> None:
        super().__init__(sizes, scopes, *rest)  # type: ignore[arg-type]
        self.members = sparse.csr_array(self.spread @ self.collect.T)  # entry × state
        self.colours = []
        for latents in scopes.T:
            own = np.isin(self.latents.run, latents)
            others = self.members @ sparse.diags_array((~own).astype(float))
            others.eliminate_zeros()
            self.colours.append((own[:, None], others))

    def __call__(self, tables: np.ndarray) -> "_Factorised":  # type: ignore[override]
        shape = len(self.latents.run), tables.shape[1]
        if self.start is not None and self.start.shape == shape:
            return _Factorised(self, tables, self.start)
        return _Factorised(self, tables, self.latents.normalised(np.zeros(shape)))


class _Factorised:
    """The probabilities of the `states`, and their products over the tables' `entries`."""

    error = 0.0  # the bound holds wherever the sweeps stop

    def __init__(self, plan: _Sweeps, tables: np.ndarray, states: np.ndarray) -> None:
        self._plan, self._tables, finite = plan, tables, np.maximum(tables, _FLOOR)
        with np.errstate(divide="ignore"):
            for _ in range(_SWEEPS):
                before = states
                for own, others in plan.colours:
                    field = plan.members.T @ (np.exp(others @ np.log(states)) * finite)
                    states = np.where(own, plan.latents.normalised(field), states)
                if not abs(states - before).max() > _SETTLED:
                    break
            self.states, self.entries = states, np.exp(plan.members @ np.log(states))

    @cached_property
    def log_mass(self) -> np.ndarray:
        energy = self.entries * np.where(self.entries > 0, self._tables, 0)
        return self._plan.to_unit[0] @ energy + self._plan.to_unit[1] @ special.entr(self.states)

    def response(self, change: np.ndarray) -> np.ndarray:
        """Return the derivative of `entries` along a change in the log tables, by differences."""
        h = 1e-3 / max(np.sqrt((self.entries * change**2).max()), 1e-300)
        up = _Factorised(self._plan, self._tables + h * change, self.states)
        down = _Factorised(self._plan, self._tables - h * change, self.states)
        return (up.entries - down.entries) / (2 * h)


def _discrete(messages: Messages, values: Values, near: Conditional | None) -> Discrete:
    """Start from the last projection, so that the bound cannot fall."""
    messages.plan.start = near.beliefs.states if isinstance(near, Discrete) else None
    return messages(values)
