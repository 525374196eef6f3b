from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

from pymc_ig import geometry as g


@pytest.mark.parametrize("shape", [(4,), (2, 3), (2, 2, 2), (3, 1, 4, 2), (2,) * 6, (5, 4, 6)])
@pytest.mark.parametrize("mean", [0.4, 2, 50])
def test_orders_add_up_and_margins_match(shape, mean):
    for seed in range(3):
        rng = np.random.default_rng(seed)
        counts = rng.poisson(mean * rng.lognormal(size=shape))
        counts.flat[0] += 1
        found, p = g.interactions(counts), counts / counts.sum()
        assert found.total == pytest.approx(np.log(p.size) - stats.entropy(p.ravel()))
        assert found.orders.sum() == pytest.approx(found.total, abs=1e-8)
        assert found.orders.iloc[1:].sum() == pytest.approx(found.dependence, abs=1e-8)
        for k, table in enumerate(found.projections.values):
            for axes in combinations(range(p.ndim), p.ndim - k):
                np.testing.assert_allclose(table.sum(axes), p.sum(axes), atol=1e-9)


def test_orders_are_drops_in_the_deviance_of_log_linear_models():
    import statsmodels.api as sm

    counts = xr.DataArray(
        np.random.default_rng(0).poisson(9, (2, 3, 4)) + 1,
        {"a": ["no", "yes"], "b": list("xyz"), "c": list("pqrs")},
    )
    rows = counts.to_dataframe("n").reset_index()
    terms = ["1", "a + b + c", "(a + b + c)**2"]
    fits = [
        sm.GLM.from_formula(f"n ~ {t}", rows, family=sm.families.Poisson()).fit() for t in terms
    ]
    drops = -np.diff([*(fit.deviance for fit in fits), 0])
    found = g.interactions(counts)
    np.testing.assert_allclose(2 * rows["n"].sum() * found.orders, drops, 1e-7)
    assert found.projections.sel(order=1, a="yes").dims == ("b", "c")


def test_known_tables():
    x = np.indices((2, 2, 2)).sum(axis=0)
    np.testing.assert_allclose(g.interactions(x % 2).orders, [0, 0, np.log(2)], atol=1e-12)
    np.testing.assert_allclose(g.interactions(x % 3 == 0).orders, [0, np.log(4), 0], atol=1e-12)
    # No pairwise margin is zero, yet only the table itself has these margins.
    np.testing.assert_allclose(g.interactions(x % 3 > 0).orders, [0, np.log(8 / 6), 0], atol=1e-10)
    assert g.interactions(pd.DataFrame(np.eye(3))).dependence == pytest.approx(np.log(3))


@pytest.mark.parametrize("table", [[[1, -1]], [[0, 0]], [[1, np.nan]], 3])
def test_refusals(table):
    with pytest.raises(ValueError, match="table"):
        g.interactions(table)


def test_pandas_tables_have_an_axis_for_each_level():
    rows = pd.DataFrame([(a, b, a ^ b) for a in (0, 1) for b in (0, 1)], columns=list("abc"))
    for table in rows.value_counts(), pd.crosstab([rows["a"], rows["b"]], rows["c"]):
        found = g.interactions(table)
        assert set(found.projections.dims) == {"order", "a", "b", "c"}
        np.testing.assert_allclose(found.orders, [0, 0, np.log(2)], atol=1e-12)
