"""Bambi's sparse design matrices change no result."""

import numpy as np
import pandas as pd
import pytest

import pymc_ig as ig

QUIET = {"random_seed": 1, "progressbar": False}


@pytest.fixture(scope="module")
def twins():
    """A model with a dense design, the same with a sparse one, and Bambi's draws."""
    bmb = pytest.importorskip("bambi")
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"y": rng.normal(size=30), "x": rng.normal(2, 1, 30), "g": [*"abc"] * 10})
    models = []
    for sparse in (False, True):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(bmb.config, "SPARSE_DOT", sparse)
            models.append(bmb.Model("y ~ x + (1|g)", data))
            models[-1].build()
    draws = ig.fit(models[0], **QUIET)
    draws["posterior"].attrs["modeling_interface"] = "bambi"
    return models, draws


def test_diagnose(twins):
    models, draws = twins
    dense, sparse = (ig.summary(ig.diagnose(draws.copy(), m, **QUIET)) for m in models)
    np.testing.assert_allclose(sparse["bound"].loc[dense.index], dense["bound"], rtol=1e-3)


def test_bound_at_a_fit(twins):
    models, draws = twins
    dense, sparse = (ig.fisher_information(m, draws).crb("x").variance["x"] for m in models)
    assert float(sparse) == pytest.approx(float(dense), rel=1e-6)


def test_compare_beside_the_dense_twin(twins):
    (dense, sparse), draws = twins
    entries = {"dense": (dense, draws), "sparse": (sparse, draws)}
    elpd = ig.compare(entries, criteria="elpd", **QUIET)["elpd"]
    assert elpd["sparse"] == pytest.approx(elpd["dense"], abs=0.01)
