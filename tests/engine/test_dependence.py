"""Each rule of the dependence analysis against what perturbing the inputs reveals."""

import numpy as np
import pytensor
import pytensor.sparse
import pytensor.tensor as pt
import pytest
from pytensor.scan.utils import until
from scipy import sparse

from pymc_ig.engine.analysis.dependence import dependence
from pymc_ig.engine.analysis.pattern import Pattern

ONE_HOT = np.eye(4)[[0, 2, 2, 3, 1]]
SPARSE = pytensor.sparse.as_sparse_variable(sparse.csr_matrix(ONE_HOT))


def scan(step, **kwargs):
    return pytensor.scan(step, return_updates=False, **kwargs)


def recurrence(x):
    return scan(
        lambda u, a: pt.tanh(a + u), sequences=x.ravel(), outputs_info=pt.zeros((), "float64")
    )


# x is a 3 × 4 matrix of reals, and k a vector of three integers below 3.
EXACT = {
    "elemwise": lambda x, k: pt.exp(x) * x[0] + k[:, None],
    "fixed zeros": lambda x, k: x * np.tri(3, 4),
    "fixed switch": lambda x, k: pt.switch(np.tri(3, 4) > 0, x, x[::-1]),
    "varying switch": lambda x, k: pt.switch(k > 0, x[:, 0], x[:, 1]),
    "sum": lambda x, k: x.sum(0),
    "max": lambda x, k: x.max(1),
    "softmax": lambda x, k: pt.special.softmax(x, axis=1),
    "cumsum": lambda x, k: x.cumsum(1),
    "cumprod of shared sets": lambda x, k: (x[:, :1] + x[0]).cumprod(0),
    "one-hot dot": lambda x, k: ONE_HOT @ x.T,
    "dot on the right": lambda x, k: x @ ONE_HOT.T,
    "sparse dot": lambda x, k: pytensor.sparse.dot(SPARSE, x.T),
    "varying dot": lambda x, k: x[:2] @ x[1:].T,
    "blockwise": lambda x, k: pt.linalg.det(x.reshape((3, 2, 2))),
    "reshape": lambda x, k: x.T.reshape((2, 6))[:, ::-2],
    "join": lambda x, k: pt.concatenate([x[0], pt.ones(2), pt.stack([x[1, 1], x[2, 2]])]),
    "split": lambda x, k: pt.split(x, [1, 3], n_splits=2, axis=1)[1],
    "repeat": lambda x, k: pt.repeat(x[0], [1, 0, 2, 3]),
    "alloc": lambda x, k: pt.broadcast_to(x[0], (2, 4)),
    "diagonal": lambda x, k: pt.diagonal(x),
    "roll": lambda x, k: pt.roll(x, 1, 1),
    "shape": lambda x, k: x[0] / x.shape[0] + pt.ones_like(x[1]),
    "fixed gather": lambda x, k: x[[0, 0, 2], [1, 3, 3]],
    "fixed mask": lambda x, k: x[np.tri(3, 4) > 0],
    "varying gather": lambda x, k: x[k],
    "varying gather in rows": lambda x, k: x.T[np.arange(3), k],
    "varying scalar index": lambda x, k: x[k[0]],
    "set": lambda x, k: x[0, 1:].set(x[2, :3]),
    "increment": lambda x, k: pt.zeros(3)[[0, 0, 2, 2]].inc(x[0]),
    "varying increment": lambda x, k: pt.zeros(3)[k].inc(x[:, 0]),
    "scan": lambda x, k: recurrence(x),
    "scan's last step": lambda x, k: recurrence(x[0])[-1],
    "map": lambda x, k: scan(lambda row, c: row * c, sequences=x[1:], non_sequences=x[0]),
    "scan with taps": lambda x, k: scan(
        lambda u, a, b: a + u,
        sequences=x[1:].ravel(),
        outputs_info={"initial": x[0, :2], "taps": [-2, -1]},
    ),
    "scan of a vector": lambda x, k: scan(
        lambda u, a, w: w @ a + u,
        sequences=x[1:],
        outputs_info=x[0],
        non_sequences=pt.as_tensor(np.eye(4, k=1)),
    ),
    "scan with two outputs": lambda x, k: pt.stack(
        scan(lambda u, a: (u, a * u), sequences=x[0], outputs_info=[x[1, 0], None])
    ),
    "gradient of a scan": lambda x, k: pt.grad((recurrence(x[0]) * x[1]).sum(), x),
}
SOUND = {
    "sort": lambda x, k: pt.sort(x, axis=1),
    "varying slice": lambda x, k: x[: k[0]].sum(),
    "varying slice, then rows": lambda x, k: pt.exp(x[: k[0]]).sum(0),
    "varying mask": lambda x, k: x[x > 5].sum() + x[0][x[1] > 0].shape[0],
    "varying length": lambda x, k: (pt.arange(k[0]) * x[0, 0]).sum(),
    "varying steps": lambda x, k: scan(lambda a: a * a, outputs_info=x[0, 0], n_steps=k[0] + 1)[-1],
    "while": lambda x, k: scan(
        lambda u, a: (a + u, until(u > 0)), sequences=x[0], outputs_info=x[1, 0]
    )[-1],
}


def found_and_revealed(build):
    x, k = pt.tensor("x", shape=(3, 4)), pt.tensor("k", shape=(3,), dtype="int64")
    out = build(x, k)
    (pattern,) = dependence([out], [x, k], {x: np.ones((3, 4)), k: np.zeros(3, int)})
    function = pytensor.function([x, k], out, mode="FAST_COMPILE", on_unused_input="ignore")
    rng, revealed = np.random.default_rng(0), np.zeros((pattern.index.size, 15), bool)

    def value(flat):
        return function(flat[:12].reshape(3, 4), flat[12:].astype(int)).ravel()

    for _ in range(20):
        base, other = (np.append(rng.normal(size=12), rng.integers(3, size=3)) for _ in range(2))
        before = value(base)
        for j in range(15):
            revealed[:, j] |= value(np.where(np.arange(15) == j, other, base)) != before
    return pattern.matrix().toarray(), revealed


@pytest.mark.parametrize("name", EXACT)
def test_rule_is_exact(name):
    np.testing.assert_array_equal(*found_and_revealed(EXACT[name]))


@pytest.mark.parametrize("name", SOUND)
def test_rule_misses_nothing(name):
    found, revealed = found_and_revealed(SOUND[name])
    assert revealed.any()
    assert not np.any(revealed & ~found)


def test_smooth_paths_leave_out_steps():
    x = pt.vector("x", shape=(3,))
    out = pt.switch(x[0] > 0, x[1], pt.floor(x[2]))
    for smooth, expected in [(True, [0, 1, 0]), (False, [1, 1, 1])]:
        (pattern,) = dependence([out], [x], {x: np.ones(3)}, smooth)
        assert pattern.matrix().toarray().tolist() == [expected]


@pytest.mark.parametrize("smooth", [False, True])
def test_long_loops_stay_local(smooth):
    x = pt.dvector("x")
    out = scan(lambda a, b: a * b, sequences=[x[1:], x[:-1]])
    (pattern,) = dependence([out], [x], {x: np.ones(5000)}, smooth)
    assert np.all(pattern.counts() == 2)


def test_long_cumsum_is_triangular():
    x = pt.dvector("x")
    (pattern,) = dependence([x.cumsum()], [x], {x: np.ones(4000)})
    np.testing.assert_array_equal(pattern.counts(), np.arange(1, 4001))


def test_a_large_shared_set_is_not_copied_for_each_element():
    x = pt.dvector("x")
    (pattern,) = dependence([x / x[1:].sum()], [x], {x: np.ones(10**5)})
    assert pattern.sets.nnz < 3 * 10**5
    assert pattern.counts()[:3].tolist() == [10**5, 10**5 - 1, 10**5 - 1]


def test_accumulation_past_its_limit_takes_the_whole_axis():
    pattern = Pattern.of_rows(sparse.eye_array(20, dtype=bool, format="csr"), (2, 10))
    assert np.all(pattern.accumulate(1, limit=50).counts() == 10)
