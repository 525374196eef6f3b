"""A model with its draws: where they came from (MCMC, `fit`, ADVI), and whether to trust them."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from scipy import sparse, special

from pymc_ig.approximation.methods.m_projection import match_draws
from pymc_ig.approximation.targets import JointPosterior
from pymc_ig.core.layout import labels
from pymc_ig.engine.batches import Values, thinned
from pymc_ig.engine.derivatives.reverse import NoGradientError
from pymc_ig.model.density.log_density import log_density
from pymc_ig.model.density.posterior_draws import irregularities, locate, require_possible
from pymc_ig.model.inputs.draws import OTHER_MODEL, read_draws
from pymc_ig.model.reading import Reading
from pymc_ig.numerics.integration.chain_diagnostics import effective_size, split_rhat
from pymc_ig.numerics.integration.gaussian import Gaussian
from pymc_ig.numerics.integration.stein import centre_and_spread, off_zero, stein_terms

_CHAIN_STATS = {"diverging", "accept", "accepted", "nstep_in", "beta", "energy", "p_jump", "tune"}
_LEAST_DRAWS = 100  # fewer leave no tail for Pareto smoothing
_MOST_CHECKED = 300  # elements whose R̂ and effective sample size are computed
_RHAT_LIMIT = 1.05  # above which the chains have not mixed


class Approximation(NamedTuple):
    """The log densities of the draws under the model and under what they were drawn from.

    `bias` and `variance` are what estimating q from the same draws adds to the ELBO's estimate.
    """

    log_p: np.ndarray
    log_q: np.ndarray
    bias: float = 0.0
    variance: float = 0.0


@dataclass(frozen=True)
class FittedModel:
    model: Any
    reading: Reading
    idata: xr.DataTree
    second_modes: list[str] = field(default_factory=list)  # the result of a search, once made

    @cached_property
    def draws(self) -> Values:
        """The free variables on the user's scale."""
        return read_draws(self.reading, self.idata)

    @cached_property
    def located(self) -> Values:
        """The draws in unconstrained coordinates."""
        if not self.reading.parameters:
            return self.draws
        return locate(self.reading, self.draws)[0]

    @property
    def shape(self) -> tuple[int, int]:
        sizes = self.idata["posterior"].sizes
        return sizes["chain"], sizes["draw"]

    @property
    def fit(self) -> xr.DataTree | None:
        """The group that `ig.fit` adds."""
        return self.idata.children.get("fit") if "log_q" in self._stats else None

    @property
    def fitted_latents(self) -> list[str]:
        """The variables that `ig.fit` marginalised."""
        names = f", {self.fit.attrs['marginalized']}, " if self.fit is not None else ""
        return [v.name for v in self.reading.free if f", {v.name}, " in names]

    def stored_gaussian(self, target: JointPosterior) -> Gaussian | None:
        """Return the Gaussian that `fit` found, if it is in this target's coordinates."""
        if self.fit is None or not target.size:
            return None
        group = {str(key): x.to_numpy() for key, x in self.fit.to_dataset().variables.items()}
        (kept,) = np.nonzero(group["projected"])
        if list(group["coordinate"][kept]) != labels(target.density.layouts):
            return None
        row, column = (np.searchsorted(kept, group[f"precision_{k}"]) for k in ("row", "column"))
        upper = sparse.csr_array((group["precision"], (row, column)), shape=(len(kept),) * 2)
        return Gaussian.of(group["mean"][kept], sparse.csr_array(upper + sparse.triu(upper, 1).T))

    @property
    def _stats(self) -> Any:
        return self.idata["sample_stats"].data_vars if "sample_stats" in self.idata.children else {}

    @property
    def is_chain(self) -> bool:
        sampled = "tuning_steps" in self.idata["posterior"].attrs
        return self.fit is None and (sampled or not _CHAIN_STATS.isdisjoint(self._stats))

    def check(self) -> None:
        """Refuse draws that are too few, or that belong to another model."""
        _ = self.draws
        n = int(np.prod(self.shape))
        if n < _LEAST_DRAWS:
            raise ValueError(f"{n} draws are too few to compare by. Make at least {_LEAST_DRAWS}.")
        require_possible(self.reading, thinned(self.located, 16))
        if self.fit is not None:
            stored = self._stats["log_p"].to_numpy().ravel()[[0, -1]]
            own = log_density(self.reading).logp_of(thinned(self.located, 2))
            if not np.allclose(own, stored, rtol=1e-5, atol=1e-3):
                raise ValueError(f"The fit's log_p is not this model's. {OTHER_MODEL}")

    def coordinates(self, target: JointPosterior) -> np.ndarray:
        """Return the draws of a target's coordinates, a row each."""
        return target.density.vector.rows(self.located)

    @cached_property
    def _chains(self) -> np.ndarray:
        """Some elements of each stored variable, as (element, chain, draw)."""
        arrays = [
            x.transpose("chain", "draw", ...).to_numpy().reshape(*self.shape, -1)
            for x in self.idata["posterior"].data_vars.values()
            if {"chain", "draw"} <= set(x.dims) and x.dtype.kind in "fiub" and x.size
        ]
        step = -(-sum(x.shape[-1] for x in arrays) // _MOST_CHECKED)
        return np.concatenate([x[..., ::step] for x in arrays], -1, dtype=float).transpose(2, 0, 1)

    @cached_property
    def efficiency(self) -> float:
        """The effective sample size over the number of draws, as ArviZ takes it for LOO."""
        if self.shape[0] == 1:
            return 1.0
        return float(effective_size(self._chains).mean() / np.prod(self.shape))

    @cached_property
    def doubt(self) -> str:
        """Why these draws are not taken for the posterior's, if they are not."""
        if self.fit is not None:
            return "ig.fit calls this fit poor" if self.fit.attrs["verdict"] == "poor" else ""
        diverged = int(self._stats["diverging"].sum()) if "diverging" in self._stats else 0
        if diverged:
            return f"{diverged:,} transitions diverged"
        rhat = self._rhat() if self.is_chain else 1.0
        if rhat > _RHAT_LIMIT:
            return f"R̂ reaches {rhat:.2f}"
        return "the draws fail the posterior's score identities" if self._fails_stein() else ""

    def _rhat(self) -> float:
        rhat = split_rhat(self._chains)
        return np.inf if np.isnan(rhat).all() else float(np.nanmax(rhat))

    def _fails_stein(self) -> bool:
        """Say whether the draws fail Stein's identities, E[s] = 0 and Cov(u, s) = −1."""
        density = log_density(self.reading)
        if not density.size:
            return False
        some = thinned(self.located, 400 if density.size < 2000 else 100)
        try:
            score = density.score(some)
        except NoGradientError:
            return False
        u = density.vector.rows(some).T
        terms = stein_terms(score.T, 1.0, u, *centre_and_spread(u))
        off = off_zero(terms.sum(axis=-1), (terms**2).sum(axis=-1))
        # Where the density has an edge or a jump, true draws fail them too.
        return bool(
            off.any() and (off & (irregularities(self.reading, thinned(some, 32))[1] == "")).any()
        )

    @cached_property
    def approximation(self) -> Approximation | None:
        """The draws' own density: stored by `fit`, or matched to them if they are Gaussian."""
        if self.fit is not None:
            return Approximation(*(self._stats[k].to_numpy().ravel() for k in ("log_p", "log_q")))
        if self.is_chain or len(self.reading.parameters) < len(self.reading.free):
            return None
        native = self.reading.native  # in whose coordinates a mean-field fit is independent
        whole = log_density(native)
        u = whole.vector.rows(
            self.located if native is self.reading else locate(native, self.draws)[0]
        )
        matched = _gaussian(u)
        if matched is None:
            return None
        q, bias, fitted = matched
        return Approximation(whole.logp(u), q.logp(u), bias, fitted / 2 / len(u) ** 2)


def _gaussian(u: np.ndarray) -> tuple[Gaussian, float, int] | None:
    """Match a Gaussian to draws that pass for independent ones from it, as ADVI's do.

    Return it, the bias of the entropy that it gives them, and the count of what was estimated.
    """
    from scipy import stats

    n, size = u.shape
    z = (u - u.mean(axis=0)) / u.std(axis=0)
    some = z[:, :: -(-size // 1000)]
    pairs = (some.T @ some / np.sqrt(n))[np.triu_indices(some.shape[1], 1)]
    independent = _is_noise(pairs)
    if not np.isfinite(z).all() or not (independent or n > 4 * size):
        return None
    try:
        q = match_draws(u, sparse.eye_array(size, format="csr") if independent else None)
    except np.linalg.LinAlgError:
        return None
    offsets = u - q.mean
    radii = stats.chi2.cdf(np.vecdot(offsets, offsets @ q.precision), size)
    tests = [stats.skewtest(z).statistic, stats.kurtosistest(z).statistic]
    tests.append((z[1:] * z[:-1]).sum(axis=0) / np.sqrt(n))
    even = stats.kstest(radii, "uniform").pvalue > 1e-5 or (not independent and n < 30 * size)
    if not (even and all(_is_noise(t, jointly=False) for t in tests)):
        return None
    freedom = np.full(size, n - 1) if independent else n - 1 - np.arange(size)
    bias = (special.digamma(freedom / 2) - np.log((n - 1) / 2)).sum() / 2 - size / (2 * n)
    return q, float(bias), size + (size if independent else size * (size + 1) // 2)


def _is_noise(z: np.ndarray, jointly: bool = True) -> bool:
    """Say whether these pass for standard normal statistics."""
    if not z.size:
        return True
    together = not jointly or special.chdtrc(z.size, z @ z) > 1e-4
    return bool(together and abs(z).max() < -special.ndtri(1e-5 / z.size))
