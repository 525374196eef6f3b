"""Optimisers, on functions whose maxima are known."""

import numpy as np

from pymc_ig.numerics.optimize.lbfgs import maximise


def test_modes_whose_curvatures_differ_by_orders_of_magnitude():
    rng = np.random.default_rng(0)
    h = 10.0 ** rng.uniform(-6, 6, (60, 3))
    h[:30] = h[0]
    modes = rng.normal(size=h.shape) / np.sqrt(h)

    def objective(x, which):
        z = (x - modes[which]) * np.sqrt(h[which])
        return -np.cosh(z).sum(axis=1), -np.sinh(z) * np.sqrt(h[which])

    def curvature(x, which):
        return h[which] * np.cosh((x - modes[which]) * np.sqrt(h[which]))

    x, _, converged = maximise(objective, curvature, np.zeros(h.shape), np.full(3, np.inf))
    assert converged.all() and abs((x - modes) * np.sqrt(h)).max() < 1e-3
