"""Random expressions over the Ops that models use. Each step maps four numbers to four."""

import numpy as np
import pytensor
import pytensor.sparse
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.gradient import disconnected_grad, grad_clip, grad_scale, zero_grad
from pytensor.raise_op import Assert
from pytensor.scan.utils import until
from scipy import sparse

WEIGHTS = np.array([[1, 0, -0.5, 0], [0, 0.7, 0, 0], [0.3, 0, 0, 1], [0, 0, 0.6, 0.2]])
REPEATS = np.array([0, 2, 0, 1])
LOWER = np.tri(4)


def scan(*args, **keywords):
    return pytensor.scan(*args, **keywords, return_updates=False)


def definite(v):
    """Return a matrix that is positive definite whichever triangle is read, and not symmetric."""
    return np.diag([4.0, 5, 6, 7]) + pt.sin(pt.outer(v, v[::-1]) + WEIGHTS)


def until_past_three(v):
    gain = 1 + pt.sigmoid(v[0])
    return v * scan(lambda s, g: (s * g, until(s * g > 3)), None, pt.ones(()), gain, 500)[-1] / 4


def sparse_product(v):
    weights = pytensor.sparse.as_sparse_variable(sparse.csr_matrix(WEIGHTS)) * v[0]
    return pytensor.sparse.structured_dot(weights, v[:, None])[:, 0]


def eigenfunction(v):
    values, vectors = pt.linalg.eigh(definite(v))
    return (vectors * pt.log(values)) @ vectors.T @ v


def solver(**keywords):
    return lambda v: pt.linalg.solve(definite(v), v + 1, **keywords)


SMOOTH = {
    "elementwise": lambda v: pt.tanh(v) * pt.softplus(v[::-1]) + pt.erf(v) / (1 + v**2),
    "special": lambda v: pt.gammaln(1.5 + v**2) + pt.log1mexp(-1 - pt.exp(v[0])),
    "power": lambda v: (1 + v**2) ** pt.sin(v[::-1]) - v**3 / 9,
    "dot": lambda v: WEIGHTS @ v,
    "einsum": lambda v: pt.einsum("i,j,ij->i", v, pt.cos(v), WEIGHTS),
    "cumsum": lambda v: v.cumsum() / 2,
    "softmax": lambda v: pt.special.softmax(v) + pt.special.log_softmax(v) / 3,
    "logsumexp": lambda v: pt.logsumexp(pt.stack([v, v, v[::-1]]), axis=0),
    "gather": lambda v: v[REPEATS] + v / 2,
    "moves": lambda v: pt.roll(v, 1) + v.reshape((2, 2)).T.ravel() * pt.tile(v[:2], 2),
    "pad": lambda v: pt.diff(pt.pad(v, (1, 0), mode="edge")) + v,
    "moments": lambda v: v - v.mean() + v.var(),
    "convolve": lambda v: pt.signal.convolve1d(v, v[:2], mode="full")[:4],
}
TIES_AND_ZEROS = {
    "tied max": lambda v: pt.stack([v, v - 1, v]).max(axis=0),
    "tied min": lambda v: v + pt.min(v[0] + np.array([0, 1, 0, 0])),
    "max": lambda v: v - v.max() / 2,
    "tied maximum": lambda v: pt.maximum(v, v * 1) + pt.minimum(v, v + 0) / 2,
    "both sides": lambda v: pt.maximum(v, 0) - pt.maximum(-v, 0),
    "signed": lambda v: abs(v) * pt.sign(v),
    "special case": lambda v: pt.switch(pt.eq(v, 0), v * 0, v),
    "clip": lambda v: pt.clip(v, -0.7, 0.9) + v / 3,
    "tied sort": lambda v: pt.sort(v[REPEATS]) + v,
    "median": lambda v: v + pt.median(v[REPEATS]),
    "prod": lambda v: v + pt.stack([v, v[::-1], v * np.array([0, 1, 1, 0])]).prod(axis=0),
    "large prod": lambda v: v + (v * np.array([0, 1e5, 1e5, 1])).prod(),
    "cumprod": lambda v: pt.cumprod(v) + pt.cumprod(v * np.array([1, 1, 0, 1e6])),
    "empty": lambda v: pt.maximum(pt.max(v[:0], initial=-np.inf), v) + v[:0].sum(),
    "det": lambda v: v + pt.linalg.det(v.reshape((2, 2))),
}
WRITES = {
    "set": lambda v: v[REPEATS].set(pt.sin(v)),
    "inc": lambda v: v[REPEATS].inc(v**2 / 3),
    "inc once": lambda v: pt.inc_subtensor(v[REPEATS], pt.sin(v), ignore_duplicates=True),
    "set slice": lambda v: v[1:3].set(v[0] * v[3]),
    "diagonal": lambda v: pt.fill_diagonal(pt.outer(v, v), v[0]).sum(axis=0) / 3,
}
CONTROL = {
    "mask": lambda v: v[v < 0.3].set(v[0] / 2),
    "masked sum": lambda v: v + pt.sin(v[v > 0.2]).sum(),
    "ifelse": lambda v: pytensor.ifelse(v[0] > 0.1, pt.sin(v), v**2 / 2),
    "argmax": lambda v: v + v[pt.argmax(v + np.arange(4) / 7)],
    "until": until_past_three,
    "recursion": lambda v: scan(lambda a, p: pt.tanh(a + p / 2), v, v[0]),
    "assert": lambda v: Assert("bounded")(v, pt.all(abs(v) < 1e9)),
    "altered": lambda v: (
        disconnected_grad(v) * zero_grad(v) / 2 + grad_scale(grad_clip(v, 0, 0), 3)
    ),
}
MATRICES = {
    "solve": solver(),
    "solve sym": solver(assume_a="sym"),
    "solve pos": solver(assume_a="pos", lower=True),
    "solve diagonal": solver(assume_a="diagonal"),
    "solve tridiagonal": solver(assume_a="tridiagonal"),
    "triangular": lambda v: pt.linalg.solve_triangular(definite(v), v, lower=True),
    "unit triangular": lambda v: pt.linalg.solve_triangular(definite(v), v, unit_diagonal=True),
    "cholesky": lambda v: pt.linalg.cholesky(definite(v)) @ v / 2,
    "upper cholesky": lambda v: pt.linalg.cholesky(definite(v), lower=False) @ v / 2,
    "cho_solve": lambda v: pt.linalg.cho_solve((definite(v), True), 9 * v),
    "inverse": lambda v: pt.linalg.inv(definite(v)) @ v + pt.linalg.slogdet(definite(v))[1] / 7,
    "eigh": eigenfunction,
    "expm": lambda v: pt.linalg.expm(WEIGHTS * pt.sin(v)) @ v / 2,
    "kron": lambda v: pt.linalg.kron(v[:2, None], pt.cos(v[2:, None]))[:, 0],
    "sparse": sparse_product,
}
STEPS = SMOOTH | TIES_AND_ZEROS | WRITES | CONTROL | MATRICES
# PyTensor itself cannot vectorise a step whose shapes or branches differ between rows.
RAGGED = {"mask", "masked sum", "until", "sparse", "ifelse", "median"}


def boxed(step, v):
    inner = v.type()
    return OpFromGraph([inner], [step(inner)])(v)


def looped(step, v):
    return scan(step, pt.stack([v, v[::-1]])).mean(axis=0)


def vectorised(step, v):
    return pt.vectorize(step, "(n)->(n)")(pt.stack([v, v[::-1]])).mean(axis=0)


def random_expression(rng):
    """Return a function of a vector of four, and a description of it."""
    plan = []
    for name in rng.choice(list(STEPS), rng.integers(1, 4)):
        wrappers = [None, None, None, boxed, looped, *([] if name in RAGGED else [vectorised])]
        plan.append((str(name), wrappers[rng.integers(len(wrappers))]))

    def function(v):
        for name, wrapper in plan:
            v = pt.specify_shape(wrapper(STEPS[name], v) if wrapper else STEPS[name](v), (4,))
        return v

    return function, [(name, wrapper and wrapper.__name__) for name, wrapper in plan]
