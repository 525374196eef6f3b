import numpy as np
import pytest

import pymc_ig as ig
from pymc_ig import geometry as g
from tests.geometry.members import MAKERS, members
from tests.plots import drawn
from tests.plots.conftest import backend, close_figures  # noqa: F401


def test_marks_lie_on_the_geodesics(backend):  # noqa: F811
    p, q = g.Normal(-1, 0.5), g.Normal(2, 1)
    pc = ig.plot_geodesics(p, q, kinds="m", charts="expectation", backend=backend)
    line = np.linspace(p.expectation, q.expectation, 11)[1:-1]
    np.testing.assert_allclose(drawn.points(pc, "step"), line, atol=1e-12)
    pc = ig.plot_geodesics(p, q, backend=backend)
    assert len(pc.get_viz("path")) == 9 and "Fisher-Rao geodesic" in drawn.legend(pc)


@pytest.mark.slow_except("Normal", "Dirichlet", "Bernoulli")
@pytest.mark.parametrize("name", [n for n in MAKERS if n not in ("Gamma mixture", "Beta mixture")])
def test_every_family(name):
    p, q = members(name, 2)
    data = ig.plot_geodesics(p, q, backend="matplotlib").data
    np.testing.assert_allclose(data["natural"].sel(t=1), [q.natural] * 3, 1e-7)
    assert data["parameters"].shape[-1] == p.dimension


def test_refusals():
    with pytest.raises(ValueError, match="Did you mean 'fisher-rao'"):
        ig.plot_geodesics(g.Normal(), g.Normal(1), kinds="fisher")
    with pytest.raises(ValueError, match="from 0 to 1"):
        ig.plot_geodesics(g.Normal(), g.Normal(1), coordinates=(0, 2))
