"""The log likelihood of each observation, and its gradient."""

from functools import cached_property

import numpy as np
from scipy import sparse

from pymc_ig.core.memory import require_memory
from pymc_ig.engine.batches import Values, count, select
from pymc_ig.engine.derivatives.jacobian import Jacobian
from pymc_ig.engine.program import Program, rows
from pymc_ig.model.cache import per_reading
from pymc_ig.model.distributions.missing import observed_logp
from pymc_ig.model.distributions.ranges import example_values
from pymc_ig.model.reading import Reading, Var, stabilise
from pymc_ig.numerics.passes import passes


class Pointwise:
    """The pointwise log likelihood, on the user's scale, as LOO and WAIC need it.

    The terms of all observed variables are joined. A multivariate density is one term per event.
    """

    def __init__(self, reading: Reading) -> None:
        self.reading, self._example = reading, example_values(reading) | reading.data
        self._graphs = stabilise([observed_logp(reading, v) for v in reading.observed])
        self.program = Program(self._graphs, reading.backend)
        self.sizes = [x.size for x in self.program(self._example)]
        self.size = sum(self.sizes)

    @cached_property
    def term_of_value(self) -> np.ndarray:
        """For each observed value, the term that holds it."""
        starts, terms = np.cumsum([0, *self.sizes]), [np.zeros(0, int)]
        for v, start, size in zip(self.reading.observed, starts, self.sizes, strict=False):
            terms.append(start + np.arange(v.layout.size) * size // max(v.layout.size, 1))
        return np.concatenate(terms)

    def __call__(self, draws: Values) -> np.ndarray:
        """Return a row per term and a column per draw."""
        n, values = count(draws), {**self.reading.data, **draws}
        require_memory(9 * n * self.size, "The pointwise log likelihood", "Use fewer draws.")
        out = np.empty((n, self.size))
        for part in passes(n, self.program.width(values)):
            out[part] = np.hstack(rows(self.program, select(values, part)))
        return out.T

    def scores(self, point: Values, wrt: list[Var]) -> sparse.csr_array:
        """Return each term's gradient in the elements of some variables."""
        values = {**self._example, **point}
        return Jacobian(self._graphs, [v.x for v in wrt], values)(values).mean()


pointwise = per_reading(Pointwise)
