"""Loopy belief propagation, for graphs too wide to eliminate: Bethe's approximation."""

from functools import cached_property

import numpy as np
import scipy
from scipy import sparse

from pymc_ig.core.errors import MethodFailed
from pymc_ig.latent.method import LatentMethod
from pymc_ig.latent.methods.discrete import planned
from pymc_ig.latent.methods.sum_product import segment_max
from pymc_ig.latent.methods.tables import runs, strides
from pymc_ig.numerics.linalg.batched_ldl import adder

_SWEEPS = 1000  # of damped message passing, before it is given up
_SETTLED = 1e-11  # a change in probability; small, since derivatives are taken by differences
_FLOOR = -700.0  # of a log message, just above where its exponential underflows


class _Segments:
    """Runs of rows, each of which is one distribution."""

    def __init__(self, lengths: np.ndarray) -> None:
        self.starts, self.run = np.cumsum(lengths) - lengths, runs(lengths)[0]
        self.sum = adder(self.run, len(lengths))

    def normalised(self, log_p: np.ndarray) -> np.ndarray:
        p = np.exp(log_p - np.maximum(segment_max(log_p, self.starts), -1e300)[self.run])
        return p / np.maximum(self.sum @ p, 1)[self.run]


class Loopy:
    """The plan for tables with these `scopes` and `starts`. A slot is a state on an edge."""

    def __init__(
        self,
        sizes: np.ndarray,
        scopes: np.ndarray,
        starts: np.ndarray,
        units: tuple[np.ndarray, np.ndarray],
    ) -> None:
        table, axis = np.nonzero(scopes >= 0)
        latent, shape = scopes[table, axis], np.append(sizes, 1)[scopes]
        self.tables = _Segments(np.diff(starts))
        self.edges, self.latents = _Segments(sizes[latent]), _Segments(sizes)
        edge, entry = runs(np.diff(starts)[table])
        state = entry // strides(shape)[table, axis][edge] % sizes[latent][edge]
        slot = self.edges.starts[edge] + state
        self.spread = sparse.csr_array(
            (np.ones(len(slot)), (starts[table[edge]] + entry, slot)),
            (starts[-1], len(self.edges.run)),
        )
        edge, state = runs(sizes[latent])
        self.state = self.latents.starts[latent[edge]] + state
        self.collect, n = adder(self.state, sizes.sum()), units[1].max() + 1
        self.excess = np.repeat(np.bincount(latent, minlength=len(sizes)) - 1, sizes)[:, None]
        self.to_unit = adder(units[1][self.tables.run], n), adder(units[0][self.latents.run], n)
        self.width = len(slot)

    def __call__(self, tables: np.ndarray) -> "LoopyBeliefs":
        return LoopyBeliefs(self, tables, np.zeros((len(self.state), tables.shape[1])))


class LoopyBeliefs:
    """The fixed point for log tables (entry, batch), from these messages to the latents."""

    def __init__(self, plan: Loopy, tables: np.ndarray, messages: np.ndarray) -> None:
        self._plan, self._tables, states = plan, tables, np.zeros(1)
        with np.errstate(divide="ignore"):
            for _ in range(_SWEEPS):
                total = plan.collect @ messages
                before, states = states, plan.latents.normalised(total)
                back = total[plan.state] - messages
                self.entries = plan.tables.normalised(tables + plan.spread @ back)
                local = plan.spread.T @ self.entries
                change = max(abs(local - states[plan.state]).max(), abs(states - before).max())
                if not change > _SETTLED:
                    break
                new = np.log(plan.edges.normalised(np.log(local) - back)).clip(min=_FLOOR)
                messages = 0.3 * messages + 0.7 * new
        self._messages, self.states, self.error = messages, states, 0.0 if change < 1e-8 else np.inf

    @cached_property
    def log_mass(self) -> np.ndarray:
        plan, p = self._plan, self.entries
        by_table = p * np.where(p > 0, self._tables, 0) + scipy.special.entr(p)
        overcounted = plan.excess * scipy.special.entr(self.states)
        total = plan.to_unit[0] @ by_table - plan.to_unit[1] @ overcounted
        empty = (plan.tables.sum @ p == 0)[plan.tables.run]
        return np.where(plan.to_unit[0] @ empty > 0, -np.inf, total)

    def response(self, change: np.ndarray) -> np.ndarray:
        """Return the derivative of `entries` along a change in the log tables, by differences."""
        step = 1e-3 / np.maximum(np.sqrt((self.entries * change**2).max(axis=0)), 1e-300)
        up = LoopyBeliefs(self._plan, self._tables + step * change, self._messages)
        down = LoopyBeliefs(self._plan, self._tables - step * change, self._messages)
        return (up.entries - down.entries) / (2 * step)

    def draw(self, n: int, rng: np.random.Generator) -> np.ndarray:
        raise MethodFailed("Iterative sum-product has no joint draws. Use method='sampling'.")


LOOPY = LatentMethod(
    name="loopy",
    wording="by iterative sum-product, an approximation",
    accuracy="approximate",
    applies=lambda f: not f.real,
    build=lambda f: planned(f, Loopy),
    draws_have_density=False,
)
