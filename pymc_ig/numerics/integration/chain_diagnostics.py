"""Effective sample size and R̂ of arrays (..., chain, draw), as in Vehtari et al. (2021).

They are ArviZ's "mean" and "split" figures, for all elements at once and without its import.
"""

import numpy as np
from scipy import fft


def _halves(chains: np.ndarray) -> np.ndarray:
    half = chains.shape[-1] // 2
    return np.concatenate([chains[..., :half], chains[..., -half:]], axis=-2)


def _variances(halves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the variance within chains, and the estimate of the whole variance."""
    n, within = halves.shape[-1], halves.var(axis=-1, ddof=1).mean(axis=-1)
    return within, within * (n - 1) / n + halves.mean(axis=-1).var(axis=-1, ddof=1)


@np.errstate(all="ignore")
def split_rhat(chains: np.ndarray) -> np.ndarray:
    """Return R̂ over the halves of the chains; NaN for a constant."""
    within, whole = _variances(_halves(chains))
    return np.where(np.ptp(chains, axis=(-2, -1)) > 0, np.sqrt(whole / within), np.nan)


@np.errstate(all="ignore")
def effective_size(chains: np.ndarray) -> np.ndarray:
    """Return the effective sample size for the mean, by Geyer's initial monotone sequence.

    Where the draws are too few, constant or not finite, it is their number.
    """
    if chains.shape[-1] < 8:
        return np.full(chains.shape[:-2], float(np.prod(chains.shape[-2:])))
    halves = _halves(chains)
    (m, n), (within, whole) = halves.shape[-2:], _variances(halves)
    length = fft.next_fast_len(2 * n, real=True)
    waves = fft.rfft(halves - halves.mean(axis=-1, keepdims=True), length)
    covariance = fft.irfft((waves.real**2 + waves.imag**2).mean(axis=-2), length)[..., :n] / n
    rho = 1 - (within[..., None] - covariance) / whole[..., None]
    rho[..., 0] = 1
    even, odd = (rho[..., i : 2 * ((n - 1) // 2) : 2] for i in (0, 1))
    positive = np.logical_and.accumulate(even + odd > 0, axis=-1)
    positive[..., -1] = False
    last = np.take_along_axis(even, positive.sum(axis=-1, keepdims=True), -1)[..., 0]
    time = 2 * np.minimum.accumulate(even + odd, axis=-1).sum(axis=-1, where=positive) - 1
    size = m * n / np.maximum(time + np.maximum(last, 0), 1 / np.log10(m * n))
    varies = np.ptp(halves, axis=(-2, -1)) > 1e-12 * abs(halves[..., 0, 0])
    return np.where(varies & np.isfinite(size), size, m * n)
