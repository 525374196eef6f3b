"""Find the effects of a non-centred hierarchy, whose scale the likelihood cannot tell from them."""

from typing import Any

import numpy as np

from pymc_ig.engine.program import rows
from pymc_ig.model.cache import per_reading
from pymc_ig.model.density.pointwise import pointwise
from pymc_ig.model.distributions.ranges import example_values
from pymc_ig.model.reading import Reading

_SCALES = ("log", "interval", "cholesky-cov-packed")


@per_reading
def standardised_effects(reading: Reading) -> list[str]:
    """Name the vectors that can be doubled, and a scale halved, with no change in likelihood."""
    vectors = [v for v in reading.parameters if v.layout.size > 1]
    scales = [v for v in reading.parameters if getattr(v.transform, "name", "") in _SCALES]
    if not (vectors and scales and reading.observed):
        return []
    rng, program = np.random.default_rng(0), pointwise(reading).program
    point: dict[Any, Any] = example_values(reading) | reading.data
    point |= {v.x: rng.normal(0, 0.3, v.layout.shape) for v in vectors if v.transform is None}

    def terms(changes: dict) -> np.ndarray:
        return np.hstack(rows(program, point | changes))

    base, found = terms({}), []
    for v in (v for v in vectors if v.transform is None):
        doubled = {v.x: 2 * point[v.x]}
        if np.isfinite(base).all() and not np.allclose(terms(doubled), base, 1e-9, 0):
            halved = (terms(doubled | {s.x: point[s.x] / 2}) for s in scales)
            found += [v.name] * any(np.allclose(x, base, 1e-9, 0) for x in halved)
    return found
