"""The evidence lower bound (ELBO) of an approximate posterior, from its draws."""

import numpy as np

from pymc_ig.approximation.targets import target_of
from pymc_ig.comparison.evidence import affordable_pairs
from pymc_ig.comparison.fitted_model import FittedModel
from pymc_ig.core.errors import NotDefinedError
from pymc_ig.latent.methods.registry import draws_have_density
from pymc_ig.model.distributions.transforms import is_angle

_ONE_TURN = 0.7  # the mean resultant length of a Gaussian that stays within ±π


def elbo(source: FittedModel, rng: np.random.Generator) -> tuple[float, float]:
    """Return E_q[log p − log q] for the density as it is written, and its error."""
    fit, q = source.fit, source.approximation
    if q is None:
        raise NotDefinedError(
            "These draws are from a Markov chain, which has no density q. Use ig.fit for an ELBO."
            if source.is_chain
            else "These draws have no stored density, and are not independent ones from a "
            "Gaussian that they determine. Use ig.fit, or more draws of an ADVI fit."
        )
    for v in source.reading.parameters:
        if is_angle(v) and abs(np.exp(1j * source.draws[v.x]).mean(axis=0)).min() < _ONE_TURN:
            raise NotDefinedError(
                f"The Gaussian for the angle {v.name!r} spans several turns, so its ELBO is no "
                "bound. Use log_evidence."
            )
    ratios = q.log_p - q.log_q
    if fit is not None and not draws_have_density(fit.attrs["latent_method"]):
        raise NotDefinedError(
            f"The draws of {fit.attrs['marginalized']} have no known density, being made by the "
            f"method {fit.attrs['latent_method']!r}. Marginalise fewer variables."
        )
    if fit is not None and fit["resampled"]:  # which leaves the draws without a density
        ratios = _fresh_ratios(source, len(ratios), rng)
    if not np.isfinite(ratios).all():
        raise NotDefinedError("Some draws have no density under the model, so the ELBO is −∞.")
    return ratios.mean() - q.bias, np.sqrt(ratios.var() / len(ratios) + q.variance)


def _fresh_ratios(source: FittedModel, n: int, rng: np.random.Generator) -> np.ndarray:
    """Return log p − log q at new draws from the stored Gaussian, truncated to the support."""
    target = target_of(source.reading, source.fitted_latents)
    q = source.stored_gaussian(target)
    assert q is not None
    u, log_q = q.sample(min(n, affordable_pairs(target.cost)), rng)
    logp = target.logp(u)
    if not target.exact:
        _, logp, given = target.complete(u, logp, rng)
        log_q = log_q + given
    return (logp - log_q)[logp > -np.inf] + np.log(np.mean(logp > -np.inf))
