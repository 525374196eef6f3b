"""The Fisher matrix of one observation from each common family.

Each function returns nested lists, a row and a column per argument, with entries that broadcast.
Arguments are NumPy arrays or symbolic tensors. A count has no derivative, so its entries are 0.
"""

from typing import Any

import numpy as np

from pymc_ig.numerics.formulas.functions import functions

Matrix = list[list[Any]]


def _diagonal(*entries: Any) -> Matrix:
    return [[e if i == j else 0 for j in range(len(entries))] for i, e in enumerate(entries)]


def _reciprocal(p: Any) -> Any:
    """Return 1/p. A probability that was rounded to 0 counts as the rounding error."""
    return 1 / functions(p).where(p > 1e-300, p, 1e-16)


def normal(mu: Any, sigma: Any) -> Matrix:
    """Also LogNormal and HalfNormal: neither a logarithm nor folding loses information."""
    return _diagonal(1 / sigma**2, 2 / sigma**2)


def student_t(nu: Any, mu: Any, sigma: Any) -> Matrix:
    """Lange, Little and Taylor (1989), appendix B."""
    f = functions(nu)
    exact = (f.trigamma(nu / 2) - f.trigamma((nu + 1) / 2)) / 4
    exact -= (nu + 5) / (2 * nu * (nu + 1) * (nu + 3))
    series = (3.5 - (13 - (39.5 - 119 / nu) / nu) / nu) / nu**4  # where the above cancels
    cross = -2 / (sigma * (nu + 1) * (nu + 3))
    return [
        [f.where(nu < 400, exact, series), 0, cross],
        [0, (1 - 2 / (nu + 3)) / sigma**2, 0],
        [cross, 0, (2 - 6 / (nu + 3)) / sigma**2],
    ]


def half_student_t(nu: Any, sigma: Any) -> Matrix:
    return [row[::2] for row in student_t(nu, 0, sigma)[::2]]


def cauchy(location: Any, scale: Any) -> Matrix:
    return _diagonal(0.5 / scale**2, 0.5 / scale**2)


def half_cauchy(scale: Any) -> Matrix:
    return [[0.5 / scale**2]]


def laplace(mu: Any, b: Any) -> Matrix:
    return _diagonal(1 / b**2, 1 / b**2)


def logistic(mu: Any, s: Any) -> Matrix:
    return _diagonal(1 / (3 * s**2), (3 + np.pi**2) / (9 * s**2))


def gamma(shape: Any, scale: Any) -> Matrix:
    return [[functions(shape).trigamma(shape), 1 / scale], [1 / scale, shape / scale**2]]


def _excess(x: Any) -> Any:
    """Return ψ′(x) − 1/x, by its series where that cancels."""
    f = functions(x)
    return f.where(x < 1e3, f.trigamma(x) - 1 / x, (0.5 + (1 / 6 - 1 / (30 * x**2)) / x) / x**2)


def gamma_by_mean(shape: Any, log_mean: Any) -> Matrix:
    """These are orthogonal, so nothing cancels however large the shape is."""
    return _diagonal(_excess(shape), shape)


def inverse_gamma(shape: Any, scale: Any) -> Matrix:
    return [[functions(shape).trigamma(shape), -1 / scale], [-1 / scale, shape / scale**2]]


def exponential(scale: Any) -> Matrix:
    return [[1 / scale**2]]


def weibull(shape: Any, scale: Any) -> Matrix:
    c = 1 - np.euler_gamma
    return [[(c**2 + np.pi**2 / 6) / shape**2, -c / scale], [-c / scale, (shape / scale) ** 2]]


def beta(a: Any, b: Any) -> Matrix:
    trigamma = functions(a).trigamma
    total = trigamma(a + b)
    return [[trigamma(a) - total, -total], [-total, trigamma(b) - total]]


def beta_by_mean(a: Any, b: Any, logit: Any) -> Matrix:
    """With the part that grows with a + b put on the mean's logit, where it need not cancel."""
    total = _excess(a + b)
    return [
        [_excess(a) - total, -total, 0],
        [-total, _excess(b) - total, 0],
        [0, 0, a * b / (a + b)],
    ]


def dirichlet(a: Any, total: Any) -> Matrix:
    """One component's term, in its concentration and the sum of all."""
    trigamma = functions(a).trigamma
    return _diagonal(trigamma(a), -trigamma(total) / a.shape[-1])


def binomial(n: Any, p: Any) -> Matrix:
    return _diagonal(0, n * _reciprocal(p * (1 - p)))


def binomial_logit(n: Any, logit: Any) -> Matrix:
    """Accurate where 1 - p has rounded to 0."""
    sigmoid = functions(logit).sigmoid
    return _diagonal(0, n * sigmoid(logit) * sigmoid(-logit))


def multinomial(n: Any, p: Any) -> Matrix:
    """One cell's term. The cells add up to the information along the simplex."""
    return _diagonal(0, n * _reciprocal(p))


def poisson(mu: Any) -> Matrix:
    return [[_reciprocal(mu)]]


def geometric(p: Any) -> Matrix:
    return [[_reciprocal(1 - p) / p**2]]


def negative_binomial(n: Any, mu: Any) -> Matrix:
    """In the size and the mean, which are orthogonal.

    The size's entry is E[ψ′(n) − ψ′(n + y)] − 1/n + 1/(n + μ). With ψ′(x) = ∫ t e⁻ˣᵗ/(1 − e⁻ᵗ) dt
    the expectation is the generating function's, and the trapezoid rule in log t is exact to
    rounding. Past n = 10⁵ the terms cancel, and the leading term in 1/n takes over.
    """
    f, nodes = functions(mu), 96
    start = f.log(1e-10 / (n + 1))
    step = (f.log(45 / n) - start) / nodes

    def term(i: Any) -> Any:
        t = f.exp(start + i * step)
        gap = -f.expm1(-t)
        escape = -f.expm1(-n * f.log1p(mu / n * gap))
        return t * f.exp(-n * t) * (t / gap * escape + f.expm1(-mu * t))

    total = f.series(term, nodes + 1, n * mu)
    size = f.where(n < 1e5, total * step, 0.5 * (mu / (n * (n + mu))) ** 2)
    return _diagonal(size, _reciprocal(mu) * n / (n + mu))
