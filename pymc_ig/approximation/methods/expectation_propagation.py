"""Expectation propagation (Minka 2001): the m-projection, one factor at a time, in parallel."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from pymc_ig.core.progress import count_iteration
from pymc_ig.model.structure.sites import Sites
from pymc_ig.numerics.integration.gaussian import Gaussian
from pymc_ig.numerics.integration.rules import sinh_trapezoid

TOLERANCE = 1e-4  # in standard deviations
_ITERATIONS = 300  # at most; heavily damped updates need many
# Nodes are dense in the bulk and reach far, since a cavity is wider than its marginal.
_RULE = sinh_trapezoid(67, reach=2.2, scale=3)
_NODES = _RULE[0][:, None]
_LOG_WIDTHS = _RULE[1][:, None]


class Propagated(NamedTuple):
    """The result of EP. It is known to be good where `concave`: every site adds precision."""

    q: Gaussian
    converged: bool
    concave: bool


class _SiteState:
    """q for the sites exp(−½ τ η² + ν η), and the marginals of their predictors η."""

    def __init__(self, sites: Sites, design: sparse.csr_array | np.ndarray, natural: np.ndarray):
        tau, nu = natural
        added = design.T @ (design * tau[:, None])
        q = Gaussian.of(sites.shift, sites.precision + (added + added.T) / 2)
        self.q = Gaussian(q.factor.solve(sites.shift + nu @ design), q.precision, q.factor)
        self.natural = natural
        self.mean, self.sd = _marginals(sites, self.q)


def _marginals(sites: Sites, q: Gaussian) -> tuple[np.ndarray, np.ndarray]:
    sd = np.sqrt(q.factor.variances(sites.design))
    return sites.design @ q.mean, np.where(sd > 0, sd, 1.0)  # a constant site has no effect


def _first_sites(sites: Sites, q: Gaussian) -> np.ndarray:
    """Return the sites that an e-projection implies: each factor's least-squares parabola."""
    mean, sd = _marginals(sites, q)
    logp = sites.logp(mean + sd * _NODES)
    logp -= logp.max(axis=0)
    logp = np.where(np.isfinite(logp), logp, logp.min(axis=0, where=np.isfinite(logp), initial=0))
    weights = np.exp(_LOG_WIDTHS - _NODES**2 / 2)
    weighted = logp * weights / weights.sum()
    tau = -((_NODES**2 - 1) * weighted).sum(axis=0) / sd**2
    return np.stack([tau, (_NODES * weighted).sum(axis=0) / sd + tau * mean])


def _changes(sites: Sites, state: _SiteState) -> np.ndarray:
    """Return the change in each site that gives its marginal the tilted moments."""
    (tau, nu), mean, sd = state.natural, state.mean, state.sd
    log_site = _NODES * (sd * (nu - tau * mean)) - _NODES**2 * (tau * sd**2 / 2)
    tilted = sites.logp(mean + sd * _NODES) - log_site + (_LOG_WIDTHS - _NODES**2 / 2)
    weights = np.exp(tilted - tilted.max(axis=0))
    first, second = (_NODES ** [1, 2]).T @ weights / weights.sum(axis=0)
    precision = 1 / np.maximum(second - first**2, 1e-2)
    d_tau = (precision - 1) / sd**2
    return np.stack([d_tau, precision * first / sd + d_tau * mean])


def propagate(sites: Sites, q: Gaussian) -> Propagated:
    """Iterate from the e-projection q, damping as much as it takes."""
    full = sites.design.nnz > 0.1 * np.prod(sites.design.shape)
    design = sites.design.toarray() if full else sites.design
    try:
        state = _SiteState(sites, design, _first_sites(sites, q))
    except np.linalg.LinAlgError:
        return Propagated(q, False, False)
    damping, before, changes = 1.0, np.inf, _changes(sites, state)
    for _ in range(_ITERATIONS):
        try:
            new = _SiteState(sites, design, state.natural + damping * changes)
        except np.linalg.LinAlgError:
            damping /= 2
            continue
        steps = np.append((new.mean - state.mean) / new.sd, np.log(new.sd / state.sd))
        moved, state = abs(steps).max(initial=0) / damping, new
        if moved < TOLERANCE:
            break
        damping = max(damping / 2, 0.05) if moved > before else min(1.1 * damping, 1.0)
        before, changes = moved, _changes(sites, state)
        count_iteration()
    else:
        return Propagated(state.q, False, False)
    return Propagated(state.q, True, bool((state.natural[0] * state.sd**2 > -1e-3).all()))
