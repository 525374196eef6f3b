"""Choose, on pilot draws, how to damp the weighted bound's field and how to take its divergence.

Every choice gives a valid bound. They differ in how tight it is, and in the draws that it needs.
"""

import numpy as np

from pymc_ig.bayesian.vector_field import FieldTerms
from pymc_ig.numerics.integration import pareto

HEAVY = 0.5  # the Pareto k̂ above which a mean has no variance
_CALM = 4.0  # a draw's relative variance, below which nothing is done about it
_CAUTION = 2500  # a cap is judged by its bound, less the error that so many draws would leave


def bound_and_noise(terms: FieldTerms) -> tuple[np.ndarray, np.ndarray]:
    """Return the weighted bound, and its relative variance for one draw."""
    square = terms.square
    a, b = terms.slope.mean(axis=1), square.mean(axis=1)
    return a * (a / b), (2 * terms.slope / a[:, None] - square / b[:, None]).var(axis=1)


def caps(terms: FieldTerms) -> tuple[np.ndarray, np.ndarray]:
    """Return each element's best cap on c·∇ψ, and whether its tails leave no choice but to damp."""
    # Damping acts where c·∇ψ is large, so it is of no use unless that has a tail.
    shape, of_square = pareto.pareto_shape(terms.slope), pareto.pareto_shape(abs(terms.square))
    heavy = (shape > HEAVY) | ((shape > HEAVY / 2) & (of_square > HEAVY))
    noise = bound_and_noise(terms)[1] + _unseen(terms.slope, terms.slope.max(axis=1))
    chosen = np.full(len(heavy), np.inf)
    tried = heavy | ~(noise < _CALM)
    if tried.any():
        terms = terms.of(tried)
        top, *lower = np.quantile(terms.slope, [0.99, 0.95, 0.85, 0.7, 0.5], axis=1)
        options = np.array([np.where(heavy[tried], 4 * top, np.inf), 4 * top, 2 * top, top, *lower])
        options[~(options > 0)] = np.inf
        merits = [_merit(terms.damped(cap), np.minimum(cap, 5 * top)) for cap in options]
        chosen[tried] = options[np.argmax(merits, axis=0), np.arange(len(top))]
    return chosen, heavy & np.isfinite(chosen)


def _merit(terms: FieldTerms, reach: np.ndarray) -> np.ndarray:
    """Return the bound less its likely error, by which caps are compared."""
    bound, noise = bound_and_noise(terms)
    return np.nan_to_num(bound / (1 + np.sqrt((noise + _unseen(terms.slope, reach)) / _CAUTION)))


def _unseen(slope: np.ndarray, reach: np.ndarray) -> np.ndarray:
    """Return the noise from one more draw, at which c·∇ψ is `reach` and g is two sds out."""
    return (4 * reach / slope.mean(axis=1)) ** 2 / slope.shape[1]


def probes_cost(terms: FieldTerms) -> float:
    """Return about how many times more draws the noisiest elements need because of the probes."""
    excess = ((terms.g[0] - terms.g[1]) ** 2).mean(axis=1) / 2 / terms.square.mean(axis=1)
    if (excess < 0).any():
        return np.inf
    noise, excess = np.nan_to_num([bound_and_noise(terms)[1], excess])
    return noise.max() / max((noise / (1 + excess) ** 2).max(), _CALM)
