"""plot_convergence, read back from each backend."""

from functools import cache

import numpy as np
import pytest

import pymc_ig as ig
from tests.estimation import cases
from tests.plots import drawn
from tests.plots.conftest import backend, close_figures  # noqa: F401

MODEL = cases.one_way(np.random.default_rng(0).normal(size=(6, 3)) + np.arange(6)[:, None])


@cache
def runs():
    with pytest.warns(UserWarning, match="Not converged"):
        return ig.find_mle(MODEL, "a"), ig.em(MODEL, "a", max_iter=3)


def test_gaps_names_and_flags(backend):  # noqa: F811
    best, short = runs()
    pc = ig.plot_convergence({"<b>": best, "em": short}, backend=backend)
    gap = best.log_likelihood - short.trace["log_likelihood"]
    assert np.allclose(drawn.groups(pc, "trace")[1], np.c_[range(4), gap])
    assert np.allclose(drawn.points(pc, "unconverged"), [[3, gap[3]]])
    assert drawn.legend(pc)[1:] == ["em (3)", "not converged"]
    assert drawn.ticks(pc, "x")["2"] == 2


def test_one_estimate_twins_and_refusals():
    best, _ = runs()
    assert len(drawn.groups(ig.plot_convergence(best, backend="matplotlib"), "trace")) == 1
    assert len(set(drawn.legend(ig.plot_convergence([best, best], backend="matplotlib")))) == 2
    with pytest.raises(ValueError, match="cannot be compared"):
        ig.plot_convergence([best, ig.find_mle(MODEL, "a", priors=True)])
    with pytest.raises(TypeError, match="result of ig.find_mle"):
        ig.plot_convergence([])
