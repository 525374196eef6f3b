"""What happens where PyTensor's derivative is wrong, or the model leaves the real numbers."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.compile.builders import OpFromGraph
from pytensor.graph import Op
from pytensor.raise_op import Assert

import pymc_ig as ig

X = np.array([1.0, 2.0, 3.0, 4.0])
QUIET = {"random_seed": 1, "progressbar": False}


class Cube(Op):
    """x³, with the derivative of x³ / 3."""

    __props__ = ()
    itypes = otypes = (pt.dvector,)

    def perform(self, node, inputs, outputs):
        outputs[0][0] = inputs[0] ** 3

    def pullback(self, inputs, outputs, cotangents):
        return [cotangents[0] * inputs[0] ** 2]


def boxed_cube(x):
    inner = x.type()
    return OpFromGraph([inner], [inner**3], pullback=lambda x, _, g: [g[0] * x[0] ** 2])(x)


def regression(mean):
    with pm.Model() as model:
        pm.Normal("y", mean(pm.Normal("a", 0.5, 0.1)) + pm.Normal("b"), observed=X)
    return model


def cubic(cube):
    return regression(lambda a: cube(pt.as_tensor(pt.zeros(len(X)) + a * X).astype("float64")))


@pytest.fixture(params=[lambda x: Cube()(pt.specify_shape(x, None)), boxed_cube])
def misled(request):
    return cubic(request.param)


def test_differences_stand_in_for_a_wrong_pullback(misled):
    information = ig.fisher_information(misled, {"a": 0.5, "b": 0})
    slopes = np.array([3 * 0.5**2 * X**3, np.ones(4)])
    np.testing.assert_allclose(information.matrix.toarray(), slopes @ slopes.T, rtol=1e-8)
    assert any("central differences stand in" in note for note in information.notes)


@pytest.mark.parametrize(
    "call",
    [
        lambda model: ig.observed_information(model, {"a": 0.5, "b": 0}),
        lambda model: ig.fisher_information(model, {"a": 0.5}, marginalize="b"),
        lambda model: ig.find_mle(model),
        lambda model: ig.fit(model, **QUIET),
        lambda model: ig.bayesian_crb(model, **QUIET),
    ],
)
def test_no_search_follows_a_wrong_pullback(misled, call):
    with pytest.raises(ig.NotDefinedError, match="applied to a.* disagrees with differences"):
        call(misled)


def test_a_right_derivative_has_no_note():
    assert not ig.fisher_information(cubic(lambda x: x**3), {"a": 0.5, "b": 0}).notes


@pytest.mark.parametrize("unit", [1e-8, 1, 1e6])
def test_a_special_point_is_checked_after_an_ordinary_one(unit):
    model = regression(lambda a: (pt.maximum(a, 0) - pt.maximum(-a, 0)) * X / unit)
    for a in (0.7 * unit, 0):
        matrix = ig.fisher_information(model, {"a": a, "b": 1}).matrix
        assert matrix[0, 0] * unit**2 == pytest.approx(X @ X, rel=1e-5)


def test_a_deterministic_is_checked_too():
    with regression(lambda a: a * X) as model:
        pm.Deterministic("same", abs(model.a) * pt.sign(model.a))
    bound = ig.fisher_information(model, {"a": 0, "b": 0}).crb(["a", "same"]).summary()
    assert bound.loc["same", "variance"] == pytest.approx(bound.loc["a", "variance"])


def test_a_kink_keeps_the_slope_of_one_side():
    information = ig.fisher_information(regression(lambda a: pt.maximum(X, a)), {"a": 2, "b": 0})
    assert information.matrix[0, 0] in (1, 2)
    assert not information.notes


def test_complex_values_are_refused_by_name():
    model = regression(lambda a: abs(1 / (1 + 1j * a * X)))
    for call in (ig.fisher_information, ig.observed_information):
        with pytest.raises(ig.NotDefinedError, match="applied to a, gives complex values"):
            call(model, {"a": 0.5, "b": 0})


def test_complex_values_are_computed_rightly():
    with regression(lambda a: a * X) as model:
        pm.Deterministic("gain", abs(1 / (1 + 1j * model.a)))
    draws = ig.fit(model, **QUIET)["posterior"]
    np.testing.assert_allclose(draws["gain"], (1 + draws["a"] ** 2) ** -0.5)


def test_an_assertion_in_a_branch_that_is_not_taken_is_silent():
    def mean(a):
        return pytensor.ifelse(a > 0, pt.log(Assert("positive")(a, a > 0)), 2 * a) * X

    matrix = ig.fisher_information(regression(mean), {"a": -1, "b": 0}).matrix
    assert matrix[0, 0] == pytest.approx(4 * X @ X)


def test_a_search_steps_back_from_a_false_assertion():
    with pm.Model() as model:
        a = pm.Normal("a", 5, 10)
        pm.Normal("y", pt.log(Assert("positive")(a, a > 0)), observed=[-3.0, -5.0])
    assert ig.find_mle(model).point["a"] == pytest.approx(np.exp(-4), rel=1e-4)
