"""The curvature that summing discrete latents out takes from a posterior (Louis 1982)."""

import numpy as np
from scipy import sparse

from pymc_ig.errors import NotDefinedError
from pymc_ig.latent import marginal
from pymc_ig.model.charts import chart
from pymc_ig.model.engine.program import Values, count, passes, select
from pymc_ig.model.points import discrete_latents
from pymc_ig.model.reading import Reading

_MOST_WORK = 3 * 10**6  # array elements for one draw


class Summed:
    """The discrete latents of a model, summed out exactly."""

    def __init__(self, reading: Reading) -> None:
        names = discrete_latents(reading)
        self._marginal = m = marginal(reading, names, method="sum-product", posterior=True)
        self._chart, self._data = chart(m.reading, "unconstrained"), reading.data
        self._kept = [v.x for v in m.reading.free]
        # Imputed values that the marginal leaves out have coordinates too.
        layouts = chart(reading, "unconstrained").layouts
        kept = [v in m.reading.parameters for v in reading.parameters]
        own = np.repeat(kept, [layout.size for layout in layouts])
        self._place = sparse.eye_array(len(own), format="csr")[own]

    @classmethod
    def of(cls, reading: Reading) -> "Summed | None":
        """Return None if there are none, or if the sum would be approximate or slow."""
        try:
            found = cls(reading) if discrete_latents(reading) else None
        except NotDefinedError:
            return None
        m = found and found._marginal
        return found if m and 0 < m.size * (m.width + m.size) <= _MOST_WORK else None

    def missing(self, draws: Values) -> sparse.csr_array:
        """Return the mean over draws of the score's covariance given all that is continuous."""
        m, n, total = self._marginal, count(draws), 0.0
        values = {**self._data, **{x: draws[x] for x in self._kept}}
        for part in passes(n, m.width * m.size // 4):
            some = select(values, part)
            for i, matrix in enumerate(m.given(some).missing_information):
                slopes = self._chart.jacobian(select(some, i))
                total += slopes.T @ matrix @ slopes
        return self._place.T @ sparse.csr_array(total / n) @ self._place
