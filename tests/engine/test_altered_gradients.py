"""Information is the density's, whatever the user has done to its gradient."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor import gradient

import pymc_ig as ig


def running_sum(a):
    more = {"n_steps": 3, "truncate_gradient": 1, "return_updates": False}
    return pytensor.scan(
        lambda total, a: total + gradient.zero_grad(a) / 3, None, pt.zeros_like(a), a, **more
    )[-1]


BENT = [
    gradient.disconnected_grad,
    gradient.zero_grad,
    lambda a: gradient.grad_clip(a, -0.1, 0.1),
    lambda a: gradient.grad_scale(a, 5),
    running_sum,
]


@pytest.mark.parametrize("call", [ig.fisher_information, ig.observed_information])
@pytest.mark.parametrize("bend", BENT)
def test_the_derivative_is_the_true_one(bend, call):
    with pm.Model() as model:
        a = pm.Normal("a")
        pm.Normal("y", a + bend(a), 1, observed=np.zeros(5))
    assert call(model, {"a": 0.3}).matrix[0, 0] == pytest.approx(5 * 2**2)
