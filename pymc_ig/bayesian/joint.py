"""The joint distribution of parameters and data, as the Bayesian bounds see it.

Throughout this package u is the unconstrained parameters, s the joint score ∇ log p(u, y),
J = E[s sᵀ] the Bayesian information, M(u) a smooth local metric, and ψ(u) a quantity to bound.

Batches of draws are opaque, and every array has the draws on its last axis. The two sources are
`model.local.prior_predictive.PriorPredictive` and, with latents integrated out, `MarginalJoint`.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from pymc_ig.core.errors import listing
from pymc_ig.core.layout import Layout, blocks
from pymc_ig.core.progress import stage
from pymc_ig.engine.batches import count

Draws = Mapping[Any, np.ndarray]
_DRAWN_AT_ONCE = 2**22  # elements; many, since a simulation may loop over time in Python


class Quantities(Protocol):
    """The quantities ψ to be bounded, and their Jacobian in the coordinates."""

    layouts: list[Layout]
    size: int
    rows: np.ndarray
    cols: np.ndarray
    smooth: np.ndarray  # which elements have a continuous gradient
    gradient_inputs: set[Any]  # the blocks on which the gradient depends
    width: int

    def __call__(self, values: Draws) -> np.ndarray: ...
    def gradient(self, values: Draws) -> np.ndarray: ...


class JointSource(Protocol):
    """A joint distribution of coordinates u and data, with its local information."""

    layouts: list[Layout]
    size: int
    blocks: dict[Any, slice]  # the coordinates of each variable
    keys: np.ndarray  # the pattern of J and M, as `batched_ldl.keys` numbers it
    centre: np.ndarray  # of each coordinate's prior
    spread: np.ndarray
    varying: set[Any]  # what J's integrand depends on; empty if it is J itself
    width: int  # array elements that one draw needs
    overhead: int  # and the time that it takes besides, in the same unit

    @property
    def metric_inputs(self) -> set[Any]:
        """The blocks on which M depends."""

    def draw(self, n: int, rng: np.random.Generator) -> Draws: ...
    def in_passes(self, values: Draws, width: int = 0) -> Iterator[Draws]: ...
    def moved(self, values: Draws, step: np.ndarray) -> tuple[Draws, set[Hashable]]: ...
    def targets(self, names: Sequence[str] | None) -> Quantities: ...
    def overflow(self, coordinates: np.ndarray) -> Exception: ...

    def score(self, values: Draws) -> np.ndarray:
        """Return ∇ log p(u, y), less the part that `data_variance` stands for."""

    def data_variance(
        self, values: Draws, rng: np.random.Generator, project: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """Estimate the variance of a linear map of the rest of the score: (element, draw).

        `project` takes (coordinate, column, draw) to (element, column, draw).
        """

    def information(self, values: Draws) -> np.ndarray:
        """Return entries whose mean is J."""

    def local(self, values: Draws) -> Any:
        """Return `.information`, and `.metric`, which is positive definite and continuous in u."""

    def metric_after(self, before: Any, values: Draws, moved: set[Any]) -> np.ndarray | None:
        """Return the metric after a step, or None if the step cannot change it."""

    def tail_probes(self, inputs: set[Any], depth: float) -> Iterator[tuple[str, Draws, float]]:
        """Yield a variable's name, near and far points in its tail, and their log mass ratio."""

    def middle(self) -> np.ndarray:
        """Return J's integrand in the middle of the prior, or as much of it as is known."""


def stream(
    source: JointSource, n: int, rng: np.random.Generator, width: int = 0
) -> Iterator[Draws]:
    """Yield `n` new draws, a few at a time."""
    at_once = max(_DRAWN_AT_ONCE // source.width, 16)
    with stage("Prior draws", n) as advance:
        for start in range(0, n, at_once):
            for values in source.in_passes(source.draw(min(at_once, n - start), rng), width):
                yield values
                advance(count(values))


def check_draws(draws: int | None) -> None:
    """Refuse too few draws for an error."""
    if draws is not None and not (isinstance(draws, int | np.integer) and draws >= 100):
        raise ValueError(f"draws must be a whole number, at least 100, got {draws!r}.")


def named(layouts: Sequence[Layout], marked: np.ndarray) -> str:
    """List the marked elements for a note, a variable by its name if all of it is marked."""
    names = []
    for layout, block in zip(layouts, blocks(layouts).values(), strict=True):
        at = np.flatnonzero(marked[block])
        names += [layout.name] if len(at) == layout.size > 0 else [layout.labels[i] for i in at]
    return listing(names)
