"""A small neural network that regresses noisy information matrices on the parameters.

It gives the smooth metric M where latents are integrated out, and no formula does.
F(x) = R Rᵀ with R = diag(exp a) (I + B) and B strictly lower. A network with one softplus layer
gives a and B, so far from the data log F is linear, as information is in the log of a scale.
"""

import numpy as np
from scipy import special

# Any M gives a valid bound, so these settings affect only its tightness and the time.
_HIDDEN = 24  # softplus units
_STEPS = 700  # of Adam
_BATCH = 128  # draws in one step
_RATE = 0.03  # Adam's first step size, which falls linearly to zero
_DECAY = 0.02  # the weight decay
_CLIP = 30.0  # the most that one draw's gradient counts, per row


class MetricNetwork:
    """F such that `base` + F(x) is near the mean of `base` + `noisy`, in Stein's loss.

    `x` is (draw, input), of order one. The matrices are (draw, row, row), and `base` is positive
    definite.
    """

    def __init__(
        self, x: np.ndarray, noisy: np.ndarray, base: np.ndarray, rng: np.random.Generator
    ) -> None:
        (n, inputs), self._size = x.shape, noisy.shape[-1]
        self._below = np.tril_indices(self._size, -1)
        own = _log_roots(noisy, base)
        self._limits = own.min(axis=0) - 10, own.max(axis=0) + 10
        self._first = rng.normal(size=(inputs + 1, _HIDDEN)) / np.sqrt(inputs)
        self._second = np.zeros((_HIDDEN + inputs + 1, self._size + len(self._below[0])))
        x = _inputs(x)
        self._second[_HIDDEN:, : self._size] = np.linalg.lstsq(x, own)[0]
        weights = self._first, self._second
        means, squares = ([np.zeros_like(w) for w in weights] for _ in range(2))
        for step in range(1, _STEPS + 1):
            rows, rate = rng.integers(n, size=_BATCH), _RATE * (1 - step / _STEPS)
            slopes = self._gradients(x[rows], noisy[rows], base[rows])
            for w, slope, mean, square in zip(weights, slopes, means, squares, strict=True):
                mean += 0.1 * (slope - mean)
                square += max(0.01, 1 / step) * (slope**2 - square)
                w -= rate * mean / (np.sqrt(square) + 1e-3)
                w[:-1] *= 1 - rate * _DECAY * inputs

    def _forward(self, x: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return the hidden layer's input, the features, exp a and R."""
        inner = x @ self._first
        features = np.hstack([np.logaddexp(0, inner) / 2, x])
        out = features @ self._second
        scale = np.exp(out[:, : self._size].clip(*self._limits))
        root = np.tile(np.eye(self._size), (len(x), 1, 1))
        root[:, *self._below] = out[:, self._size :] / np.sqrt(self._size)
        return inner, features, scale, scale[..., None] * root

    def _gradients(self, x: np.ndarray, noisy: np.ndarray, base: np.ndarray) -> list[np.ndarray]:
        """Return the gradient of tr(M⁻¹ S) + log det M, with S = `base` + `noisy`."""
        inner, features, scale, root = self._forward(x)
        fitted = root @ root.mT
        inverse = np.linalg.inv((base + fitted) * (1 + 1e-10 * np.eye(self._size)))
        to_root = inverse @ (fitted - noisy) @ inverse @ root
        to_lower = (scale[..., None] * to_root)[:, *self._below] / np.sqrt(self._size)
        to_out = np.nan_to_num(np.hstack([(to_root * root).sum(axis=2), to_lower]))
        to_out /= len(x) * np.maximum(abs(to_out).max(axis=1, keepdims=True) / _CLIP, 1)
        to_inner = to_out @ self._second[:_HIDDEN].T * special.expit(inner) / 2
        return [x.T @ to_inner, features.T @ to_out]

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """Return F: (draw, row, row)."""
        root = self._forward(_inputs(x))[-1]
        return root @ root.mT


def log_linear(x: np.ndarray, noisy: np.ndarray, base: np.ndarray) -> np.ndarray:
    """Return a quick fit of the roots of the diagonals: (draw, row)."""
    x = _inputs(x)
    fitted = np.exp(x @ np.linalg.lstsq(x, _log_roots(noisy, base))[0])
    return np.hypot(fitted, base.diagonal(0, 1, 2) ** 0.5)


def _log_roots(noisy: np.ndarray, base: np.ndarray) -> np.ndarray:
    return np.log(abs(noisy.diagonal(0, 1, 2)) + 0.1 * base.diagonal(0, 1, 2)) / 2


def _inputs(x: np.ndarray) -> np.ndarray:
    """Compress heavy tails, and add a column for the intercept."""
    return np.hstack([8 * np.arcsinh(x / 8), np.ones((len(x), 1))])
