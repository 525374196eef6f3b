"""A Gibbs sampler that updates each colour of the element graph at once."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np

from pymc_ig.core.errors import NotDefinedError, listing, unknown_name
from pymc_ig.graph.gibbs_constraints import tied_blocks
from pymc_ig.graph.gibbs_updates import Enumeration, slice_draw
from pymc_ig.graph.network import pairs
from pymc_ig.model.cache import per_reading, read
from pymc_ig.model.distributions.ranges import element_ranges
from pymc_ig.model.reading import Reading
from pymc_ig.model.sampling.step import StepMethod, starting_point
from pymc_ig.model.structure.terms import LocalTerms, Point, TermSums, conditionals, sampling_terms
from pymc_ig.numerics.linalg.colouring import colour_columns

MOST_STATES = 4096  # of an element or a block that is drawn exactly
_FREE_WORK = 2000  # array elements that cost less than the call which evaluates them


@dataclass(frozen=True)
class Colour:
    """Elements whose units share no factor. With no `exact` draw, each takes a slice step."""

    elements: np.ndarray
    logp: TermSums
    exact: Enumeration | None
    whole: np.ndarray  # which elements are integers
    low: np.ndarray
    high: np.ndarray


class BlanketGibbs(StepMethod):
    """Gibbs sampling from each element's own factors, many elements at a time.

    Elements that share no factor get one colour, and a sweep updates the colours in turn. Discrete
    elements with up to 4,096 values are drawn from their exact conditionals. All others take a
    slice step in PyMC's unconstrained coordinates, whose width is tuned.

    Parameters
    ----------
    vars
        The free variables to sample, or their names; by default all. `pm.sample` assigns the rest.
    model
        By default the one on the context stack.
    ties
        What to do with discrete elements that zero probabilities tie together. With "block" they
        are drawn jointly, or refused if they have too many states. With "ignore" they are updated
        one at a time, which is right only if such moves connect all possible states.
    rng
        A seed or generator for direct calls of `step`. `pm.sample` replaces it for each chain.
    """

    name = "blanket_gibbs"

    def __init__(
        self,
        vars: Any = None,
        *,
        model: Any = None,
        ties: Literal["block", "ignore"] = "block",
        rng: Any = None,
    ) -> None:
        if ties not in ("block", "ignore"):
            raise unknown_name(ties, ["block", "ignore"], "ties=")
        super().__init__(vars, model, rng)
        self.ties = ties
        self._colours()

    def _colours(self) -> list[Colour]:
        """Return the plan, which is made again after `pm.set_data` and in a new process."""
        return _plan(read(self.model).native, self.names, self.ties)

    @property
    def n_colours(self) -> int:
        """The number of updates in a sweep."""
        return len(self._colours())

    def step(self, point: Point) -> tuple[dict[str, np.ndarray], list[dict[str, float]]]:
        """Sweep once. The statistic `moved` is the share of the elements that changed."""
        colours, state = self._colours(), {name: np.asarray(x) for name, x in point.items()}
        n_sliced = sum(len(c.elements) for c in colours if c.exact is None)
        if len(self.widths) != n_sliced:
            self.widths = np.full(n_sliced, 2.0)
        moved = total = used = 0
        for colour in colours:
            old = colour.logp.read(state)
            if colour.exact is None:
                new = self._slice(colour, state, old, self.widths[used : used + len(old)])
                used += len(old)
            else:
                new = colour.exact.draw(colour.logp(state, colour.exact.states), old, self.rng)
            state = colour.logp.write(state, new)
            moved, total = moved + int(np.count_nonzero(new != old)), total + len(old)
        return state, [{"moved": moved / max(total, 1)}]

    def _slice(self, colour: Colour, state: Point, old: np.ndarray, widths: Any) -> np.ndarray:
        """Treat an integer k as spread evenly over [k, k + 1), so that one method serves all."""
        whole, logp, start = colour.whole, partial(colour.logp, state), old
        if whole.any():
            logp, start = partial(_rounded, colour, state), old + whole * self.rng.random(len(old))
        ahead = min(max(_FREE_WORK // colour.logp.width, 1), 6)
        end = slice_draw(logp, start, widths, ahead, self.rng)
        if self.tune:
            widths[:] = np.clip(0.9 * widths + 0.4 * abs(end - start), 2 * whole + 1e-100, 1e15)
        return np.where(whole, np.floor(end), end)


def _rounded(colour: Colour, state: Point, x: np.ndarray) -> np.ndarray:
    x = np.where(colour.whole, np.floor(x), x)
    inside = np.clip(x, colour.low, colour.high)
    return np.where(x == inside, colour.logp(state, inside), -np.inf)


@per_reading
def _plan(reading: Reading, names: tuple[str, ...], ties: str) -> list[Colour]:
    local = sampling_terms(reading, frozenset(v.name for v in reading.parameters) - set(names))
    owner = np.repeat(np.arange(len(reading.free)), np.diff(local.starts))
    mine = np.array([v.name in names for v in reading.free])[owner]
    whole, low, high = element_ranges(reading, local.starts, np.arange(len(owner)))
    units, (discrete,) = len(owner) + np.arange(len(owner)), np.nonzero(whole)
    if ties == "block" and np.any(mine & whole):
        point = starting_point(reading, local)
        units[discrete] = tied_blocks(local, point, discrete, low[discrete], high[discrete])
    bits = np.bincount(units, np.log2(high - low + 1))[units]
    exact = bits <= np.log2(MOST_STATES) + 1e-9
    _check_blocks([v.name for v in reading.free], owner, units, mine, exact)
    # Units with like numbers of states go together, so that few states are tried in vain.
    kinds, colours = np.where(exact, np.ceil(bits / 2), -1), []
    for kind in np.unique(kinds[mine])[::-1]:
        for elements, numbers in _colour(local, np.flatnonzero(mine & (kinds == kind)), units):
            ends = low[elements], high[elements]
            draws = Enumeration(numbers, *ends) if kind >= 0 else None
            logp = conditionals(local, elements, numbers)
            colours.append(Colour(elements, logp, draws, whole[elements], *ends))
    return colours


def _colour(
    local: LocalTerms, elements: np.ndarray, units: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each colour's elements, in the order of their units, and those units from 0."""
    distinct, unit = np.unique(units[elements], return_inverse=True)
    members = pairs(np.arange(len(unit)), unit, (len(unit), len(distinct)))
    colours = colour_columns((local.sets_by_element[:, elements] @ members).tocsr()).clip(0)[unit]
    order = np.lexsort([unit, colours])
    for part in np.split(order, np.flatnonzero(np.diff(colours[order])) + 1):
        yield elements[part], np.unique(unit[part], return_inverse=True)[1]


def _check_blocks(
    names: list[str], owner: np.ndarray, units: np.ndarray, mine: np.ndarray, exact: np.ndarray
) -> None:
    """Refuse a block that holds another step's variable, or that cannot be listed."""
    sizes, owned = np.bincount(units)[units], np.bincount(units, mine)[units]
    (wrong,) = np.nonzero(mine & (sizes > 1) & ((owned < sizes) | ~exact))
    if not len(wrong):
        return
    block = units == units[wrong[0]]
    tied, others = (
        listing(repr(names[i]) for i in np.unique(owner[at])) for at in (block, block & ~mine)
    )
    problem = (
        f"Zero probabilities tie {block.sum():,} elements of {tied} together, so changing one at a "
        "time may never reach some states"
    )
    remedy = f". Give {others} to BlanketGibbs too"
    if not exact[wrong[0]]:
        remedy = (
            f", and they have more than {MOST_STATES:,} joint states. Write a logical relation as "
            "a pm.Deterministic or sum the variables out"
        )
    raise NotDefinedError(
        f"{problem}{remedy}, or pass ties='ignore' if single changes do connect all states."
    )
