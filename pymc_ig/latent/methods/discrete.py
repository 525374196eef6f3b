"""Discrete latents, summed out by messages on the tables of the density's terms."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from pymc_ig.core import budget
from pymc_ig.core.errors import MethodFailed, listing
from pymc_ig.core.memory import require_memory
from pymc_ig.engine.batches import Values
from pymc_ig.latent.conditional import Conditional, Moments, Nodes, chunks
from pymc_ig.latent.method import ConditionalSolver, LatentMethod
from pymc_ig.latent.methods.sum_product import SumProduct, TooWideError
from pymc_ig.latent.methods.tables import States, Tables
from pymc_ig.model.density.complete_data import Integrand


class Messages(ConditionalSolver):
    """The solver for discrete latents: the density's tables, and a `SumProduct` or `Loopy` plan."""

    def __init__(self, integrand: Integrand, planner: Callable[..., Any]) -> None:
        super().__init__(integrand)
        self._planner, self.states = planner, States(integrand)
        self._plan()

    @property
    def width(self) -> int:
        return max(self.plan.width, self.tables.gather.shape[1])

    def _plan(self) -> None:
        f, states = self.integrand, self.states
        if (
            states.shape(states.colours).prod(dtype=float) * f.size["terms"]
            > budget.DISCRETE_TABLES
        ):
            raise TooWideError
        tables = Tables(f, states)
        units = f.units.discrete, tables.units
        self.plan = self._planner(states.sizes, tables.scopes, tables.starts, units)
        self.tables = tables

    def __call__(self, values: Values, near: Conditional | None = None) -> "Discrete":
        while True:
            conditional = Discrete(self, values)
            wider = self.states.widened(lambda: conditional.beliefs.states, conditional.empty())  # noqa: B023
            if wider is None:
                return conditional
            before, self.states = self.states, wider
            try:
                self._plan()
            except TooWideError:
                self.states = before
                raise MethodFailed(
                    f"The sum over {listing(repr(v.name) for v in self.integrand.discrete)} does "
                    f"not settle within {before.sizes.max():,} values. Truncate it to a range."
                ) from None


class Discrete(Conditional):
    """The conditional of discrete latents, from the beliefs that message passing gives."""

    def __init__(self, messages: Messages, values: Values) -> None:
        super().__init__(messages.integrand, values)
        self.states, self._tables = messages.states, messages.tables
        require_memory(40 * messages.width * self.batch, "Sum-product", "Use a smaller batch.")
        tables = np.zeros((self._tables.gather.shape[0], self.batch))
        for latents, gather, n in self._passes(1):
            tables += gather @ self._columns(self.integrand.terms({**values, **latents}), n)
        self.beliefs = messages.plan(np.fmax(tables, -np.inf))
        self.error = self.beliefs.error

    def empty(self) -> np.ndarray:
        """Mark the latents of units that found no mass, though their parameters are in range."""
        f = self.integrand
        massless = np.isinf(self.beliefs.log_mass) & f.allowed(self.values)
        return massless.any(axis=1)[f.units.discrete]

    def _passes(self, copies: int) -> Any:
        """Yield the latents at some nodes, their columns of `gather`, and their number."""
        f, gather, total = self.integrand, self._tables.gather, self._tables.n_nodes
        for part in chunks(total, f.width * self.batch * copies):
            states = self.states.joint(self.states.colours, np.arange(part.start, part.stop))
            columns = slice(part.start * f.size["terms"], part.stop * f.size["terms"])
            latents = f.put("discrete", self.states.values(states)[:, None])
            yield latents, gather if len(states) == total else gather[:, columns], len(states)

    def _columns(self, terms: np.ndarray, n: int) -> np.ndarray:
        """Arrange (node, batch, term) as `gather` takes it."""
        terms = np.broadcast_to(terms, (n, self.batch, terms.shape[-1]))
        return terms.transpose(0, 2, 1).reshape(-1, self.batch)

    def _unit_log_likelihood(self) -> np.ndarray:
        return self.beliefs.log_mass.T

    def nodes(self, copies: int = 1) -> Nodes:
        for latents, gather, n in self._passes(copies):
            weights = (gather.T @ self.beliefs.entries).reshape(n, -1, self.batch)
            yield latents, weights.transpose(0, 2, 1)

    @cached_property
    def _missing(self) -> np.ndarray:
        entries, packing = self.beliefs.entries, self.packing
        require_memory(24 * entries.size * packing.k, "The missing information", "Use less data.")
        slopes = np.zeros((packing.k, *entries.shape))
        axes = (packing.slots == np.arange(packing.k)[:, None]).astype(float)
        for latents, gather, n in self._passes(packing.k):
            for part, derivatives in self.along(axes, "terms", {**self.values, **latents}):
                shape = len(slopes[part]), *derivatives.shape[1:]
                for i, one in enumerate(np.broadcast_to(derivatives, shape)):
                    slopes[part.start + i] += gather @ self._columns(one, n)
        slopes[:, entries == 0] = 0
        responses = np.array([self.beliefs.response(change) for change in slopes])
        unit = np.repeat(self._tables.units, np.diff(self._tables.starts))
        return packing.gram(slopes.mT[:, None], responses.mT[:, None], unit)

    def moments(self) -> Moments:
        return self.states.moments(self.integrand, self.beliefs.states)

    def draw(self, n: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        f = self.integrand
        return f.latents(f.put("discrete", self.states.values(self.beliefs.draw(n, rng))))


def planned(integrand: Integrand, planner: Callable[..., Any]) -> Messages | None:
    """Return the messages, unless their tables are too large."""
    try:
        return Messages(integrand, planner)
    except TooWideError:
        return None


SUM_PRODUCT = LatentMethod(
    name="sum-product",
    wording="exactly, by sum-product",
    accuracy="exact",
    applies=lambda f: not f.real,
    build=lambda f: planned(f, SumProduct),
    relative_cost=2,
)
