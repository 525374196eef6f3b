"""Discrete latents, summed out where that is exact and quick."""

import numpy as np
from scipy import sparse

from pymc_ig.core import budget
from pymc_ig.core.errors import NotDefinedError, listing
from pymc_ig.engine.batches import Values, count, select
from pymc_ig.information.fisher import require_sampling_distribution
from pymc_ig.information.marginal import require_roles
from pymc_ig.latent import expected_information, marginal
from pymc_ig.model.cache import per_reading
from pymc_ig.model.charts import chart
from pymc_ig.model.inputs.points import discrete_latents
from pymc_ig.model.potentials import Roles
from pymc_ig.model.reading import Reading
from pymc_ig.model.structure.dag import sources
from pymc_ig.model.structure.levels import GIVE_VALUES, Levels
from pymc_ig.numerics.passes import passes


class SummedLatents:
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

    @property
    def is_quick(self) -> bool:
        m = self._marginal
        return 0 < m.size * (m.width + m.size) <= budget.DISCRETE_SUM

    def missing(self, draws: Values) -> sparse.csr_array:
        """Return the mean over draws of the score's covariance given all that is continuous.

        It is the curvature that summing the latents out takes from a posterior (Louis 1982).
        """
        m, n, total = self._marginal, count(draws), 0.0
        values = {**self._data, **{x: draws[x] for x in self._kept}}
        for part in passes(n, m.width * m.size // 4):
            some = select(values, part)
            for i, matrix in enumerate(m.given(some).missing_information):
                slopes = self._chart.jacobian(select(some, i))
                total += slopes.T @ matrix @ slopes
        return self._place.T @ sparse.csr_array(total / n) @ self._place


@per_reading
def summed_out(reading: Reading) -> SummedLatents | None:
    """Return None if there are no discrete latents, or if the sum would be approximate or slow."""
    try:
        summed = SummedLatents(reading) if discrete_latents(reading) else None
    except NotDefinedError:
        return None
    return summed if summed and summed.is_quick else None


def summed_information(
    model: Levels, potentials: Roles | None
) -> tuple[sparse.csr_array, list[str], list[str]]:
    """Return the data's Fisher matrix in a hierarchy's elements, the factors in it, and notes."""
    whole, names = model.plain.whole, [v.name for v in model.summed]
    who = f"The discrete {listing(map(repr, names))}"
    if summed_out(whole) is None:
        raise NotDefinedError(f"{who} cannot be summed out exactly and quickly. {GIVE_VALUES}")
    require_sampling_distribution(whole, potentials)
    m = marginal(whole, names, potentials, method="sum-product")
    require_roles(m, potentials)
    # A scale that only multiplies its effects adds no information once the effects are centred.
    inside = [model.reading.factors[name].logp for name in m.integrand.names]
    both = sources(model.reading, inside, model.scales)
    if both:
        raise NotDefinedError(
            f"{who} cannot be summed out where {both[0].name!r} scales a non-centred level and has "
            f"another use. {GIVE_VALUES}"
        )
    point = {x: model.point[x] for x in (*whole.data, *(v.x for v in m.reading.free))}
    fisher = expected_information(m, point, np.random.default_rng(0), tolerance=0.02)
    parameters, notes = m.reading.parameters, list(m.notes)
    moves = np.repeat(
        [v not in model.scales for v in parameters], [v.layout.size for v in parameters]
    )
    if fisher.batches:
        diagonals = np.array([batch.diagonal() for batch in fisher.batches])
        error = diagonals.std(axis=0, ddof=1) / np.maximum(diagonals.mean(axis=0), 1e-300)
        notes.append(
            "The data's information was simulated, with a Monte Carlo error of up to "
            f"{error.max() / np.sqrt(len(diagonals)):.1%} on its diagonal."
        )
    return sparse.csr_array(fisher.matrix * np.outer(moves, moves)), m.integrand.names, notes
