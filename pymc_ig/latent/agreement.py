"""Test an approximate conditional against a sample. docs/latent.md lists the tolerances."""

import numpy as np

from pymc_ig.latent.conditional import Conditional
from pymc_ig.latent.methods.sampling import Sampled

_SHIFT = 0.05  # in standard errors: how far an approximation may move an estimate
_RELATIVE = 0.03  # the error allowed in the information, and in a latent's mean relative to its sd


def agrees(approximate: Conditional, sampled: Sampled, order: int, value: bool) -> bool:
    """Say whether the differences are too small to matter, or within the sample's error.

    Derivatives are compared up to `order`, or at order 0 the latents' moments; with `value`, the
    log likelihood too.
    """
    if not np.isfinite(approximate.log_likelihood).all():
        return False
    close = _derivatives(approximate, sampled, order) if order else _moments(approximate, sampled)
    return close and (not value or _log_likelihood(approximate, sampled))


def _derivatives(approximate: Conditional, sampled: Sampled, order: int) -> bool:
    se = np.sqrt(abs(approximate.observed_information.diagonal(0, 1, 2)))
    if not (abs(approximate.score - sampled.score) <= _SHIFT * se + 2 * sampled.score_mcse).all():
        return False
    if order == 1:
        return True
    mcse = sampled.information_batches.std(axis=0) / np.sqrt(sampled.sampler.chains - 1)
    gap = abs(approximate.observed_information - sampled.observed_information) - 3 * mcse
    return bool((gap <= _RELATIVE * se[:, None] * se[..., None]).all())


def _moments(approximate: Conditional, sampled: Sampled) -> bool:
    ours, theirs = approximate.moments(), sampled.moments()
    for name, mean in theirs["mean"].items():
        sd, mcse = theirs["sd"][name], theirs["mcse"][name]
        gap = np.maximum(abs(ours["mean"][name] - mean), abs(ours["sd"][name] - sd) / 2)
        if (gap > 5 * mcse + (_RELATIVE * sd if sampled.integrand.real else 0.005)).any():
            return False
    return True


def _log_likelihood(approximate: Conditional, sampled: Sampled) -> bool:
    size = sampled.integrand.size
    gap = abs(approximate.log_likelihood - sampled.log_likelihood) - 2 * sampled.log_likelihood_mcse
    return bool((gap <= 0.05 + 2e-4 * (size["continuous"] + size["discrete"])).all())
